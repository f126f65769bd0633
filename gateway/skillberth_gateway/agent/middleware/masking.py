"""Keeps the run's secrets out of what is stored and of what the model is shown."""

from langchain.agents.middleware import ToolCallRequest
from langchain_core.messages import AIMessage

from skillberth_gateway.agent.middleware.base import (
    CallModel,
    CallTool,
    Middleware,
    Request,
    Response,
    ToolOutcome,
    context_of,
)
from skillberth_gateway.agent.rules import history
from skillberth_gateway.agent.run import current
from skillberth_gateway.agent.tools.base import MaskedCall


class Masking(Middleware):
    """Masks the user's message, the model's reply and each tool's output."""

    async def awrap_model_call(self, request: Request, handler: CallModel) -> Response:
        hide, messages = request.runtime.context.secrets.mask_json, list(request.messages)
        if (at := history.latest_user_message(messages)) is not None:
            messages[at] = messages[at].model_copy(update={"content": hide(messages[at].content)})
        response = await handler(request.override(messages=messages))
        # The reply is masked too, because a model can piece a secret together from fragments.
        for reply in response.result:
            if isinstance(reply, AIMessage):
                reply.content, reply.additional_kwargs = hide(reply.content), hide(reply.additional_kwargs)
                for call in reply.tool_calls:
                    call["args"] = hide(call["args"])
        return response

    async def awrap_tool_call(self, request: ToolCallRequest, handler: CallTool) -> ToolOutcome:
        run, step = current(context_of(request))
        tool = step.tools[request.tool_call["name"]]
        return await handler(request.override(tool=MaskedCall.of(tool, run, request.tool_call)))
