"""Adds what the model is told about skills."""

from langchain_core.messages import SystemMessage

from skillberth_gateway.agent.middleware.base import CallModel, Middleware, Request, Response
from skillberth_gateway.agent.rules import history, prompts, replay
from skillberth_gateway.agent.run import current


class Prompt(Middleware):
    """Sets the system prompt, and puts a slash skill's text before the user's message.

    What changes from step to step goes at the end, where it leaves the cached prefix as it is.
    """

    async def awrap_model_call(self, request: Request, handler: CallModel) -> Response:
        run, step = current(request.runtime.context)
        messages = list(request.messages)
        if step.active.slash and (at := history.latest_user_message(messages)) is not None:
            messages[at] = history.with_preface(messages[at], run.slash_text)
        status = prompts.status(step.policy, step.binding, step.keys)
        messages, has_changed = replay.with_status(messages, status)
        system = SystemMessage(run.system_prompt)
        response = await handler(request.override(system_message=system, messages=messages))
        if has_changed:
            replay.mark(response.result[-1], replay.STATUS, status)
        return response
