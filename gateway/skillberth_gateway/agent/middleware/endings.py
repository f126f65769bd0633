"""Begins a run, and sees to it that a question, a limit or a failure ends it with a message."""

import asyncio
import logging
import re
import traceback
import uuid
from collections.abc import Awaitable
from typing import Any

from langchain.agents.middleware import ExtendedModelResponse, ModelResponse
from langchain_core.messages import AIMessage, ToolCall
from langgraph.types import Command

from skillberth.chat_model import CALL_SECONDS
from skillberth.errors import SkillberthError
from skillberth_gateway.agent.context import RunContext
from skillberth_gateway.agent.middleware.base import CallModel, Middleware, Request, Response
from skillberth_gateway.agent.rules import history, questions, tool_names
from skillberth_gateway.agent.rules.failures import Cause, cause_of
from skillberth_gateway.agent.rules.text import clip
from skillberth_gateway.agent.run import AgentDefinition, AgentRun, Step

_log = logging.getLogger(__name__)

_AGAIN = "Send a message to try again."
# A provider's own words can quote its key or an internal address, so they go to the log only.
_EXPLANATIONS = {
    Cause.OVERFLOW: (
        "This is more than the model can take in at once. Send less text, or upload it as a file. "
        "With many skills, an admin can set the Helm value skills.deferredDiscovery."
    ),
    Cause.KEY: (
        "The model's provider refused the API key. An admin should check the Helm value model.secretName."
    ),
    Cause.PAYMENT: "The account at the model's provider is out of credit. An admin should add some.",
    Cause.UNKNOWN_MODEL: (
        "The provider does not know the model. An admin should check the Helm values under model."
    ),
    Cause.RATE_LIMIT: f"The model's rate limit or quota is used up. {_AGAIN}",
    Cause.BUSY: f"The model's provider is overloaded or out of service. {_AGAIN}",
    Cause.TIMEOUT: f"The model did not answer in time. {_AGAIN}",
    Cause.CONNECTION: f"The connection to the model failed. {_AGAIN}",
    Cause.INVALID_REQUEST: f"The model refused the request; the gateway's log says why. {_AGAIN}",
}
_ATTACHMENTS = (
    "The model failed on this message, and may not take such attachments. They are left out from now on. "
    "Upload them as files instead, or send them again."
)
_DECLINED = "The model declined this under its provider's content rules. Ask in another way, or for less."


class Endings(Middleware):
    """Counts a run's steps, and turns each failure of the model into a last message."""

    def __init__(self, agent: AgentDefinition) -> None:
        self._agent = agent

    async def awrap_model_call(
        self, request: Request, handler: CallModel
    ) -> Response | ExtendedModelResponse[Any]:
        run = self._run(request)
        if run.asked:
            return ModelResponse([questions.reply(run.asked)])
        limit = self._agent.settings.max_steps
        if run.steps >= limit:
            return _fail(run, f"I stopped at the limit of {limit} steps. Send a message to go on.", "limit")
        run.steps += 1
        try:
            # The client's own timeout is not enough: it restarts with every token.
            async with asyncio.timeout(CALL_SECONDS):
                response = await _surely_cancellable(handler(request))
        except SkillberthError as error:
            return _fail(run, str(error))
        except Exception as error:
            return _model_failure(run, error, history.has_attachments(request.messages[-1]))
        reply = response.result[-1]
        if isinstance(reply, AIMessage) and run.step:
            if reply.response_metadata.get("normalized_finish_reason") in ("refusal", "content_filter"):
                return _fail(run, _DECLINED, history.DECLINED)
            _repair_calls(reply, run.step)
            if not (reply.tool_calls or reply.text.strip()):
                return _fail(run, f"The model gave an empty answer. {_AGAIN}")
            if not reply.tool_calls and _was_cut_off(reply):
                run.context.failure = (
                    "The answer broke off at the model's output limit. Send a message to go on."
                )
                reply.content = f"{reply.text}\n\n[{run.context.failure}]"
        return response

    def _run(self, request: Request) -> AgentRun:
        context = request.runtime.context
        if not isinstance(context, RunContext):
            raise TypeError("Run the agent with context=RunContext(user=..., thread=...).")
        at = history.latest_user_message(request.messages)
        message_id = None if at is None else request.messages[at].id
        # A context that is used again must not carry one turn's slash skill into the next.
        if context.run is None or context.run.message_id != message_id:
            context.run, context.failure = AgentRun(self._agent, context, message_id), None
        return context.run


async def _surely_cancellable(call: Awaitable[Response]) -> Response:
    """The providers' packages await each token with `wait_for`, which in Python 3.11 drops a cancellation
    that comes at the same moment as the token. So it is repeated until the call has ended."""
    task = asyncio.ensure_future(call)
    try:
        return await asyncio.shield(task)
    finally:
        while task.cancel():
            await asyncio.wait([task], timeout=0.1)


def _was_cut_off(reply: AIMessage) -> bool:
    keys = ("finish_reason", "stop_reason", "done_reason", "status")
    reasons = ("length", "max_tokens", "model_context_window", "incomplete")
    return any(str(reply.response_metadata.get(key)).lower().startswith(reasons) for key in keys)


def _repair_calls(reply: AIMessage, step: Step) -> None:
    """Turns calls that must not run into ones that get an error, so that the model can try again."""
    for broken in reply.invalid_tool_calls:
        call_id = broken["id"] or uuid.uuid4().hex
        reply.tool_calls.append(ToolCall(name=broken["name"] or "", args={}, id=call_id, type="tool_call"))
        step.malformed_calls[call_id] = "The arguments were not valid JSON, so nothing ran. Call it again."
    reply.invalid_tool_calls = []
    for call in reply.tool_calls:
        call["id"] = call["id"] or uuid.uuid4().hex
        call["name"], call["args"] = tool_names.our_call(call["name"], call["args"])
        # Providers refuse a history that holds a name outside their alphabet.
        call["name"] = re.sub(r"[^A-Za-z0-9_-]", "_", call["name"])[:64] or "unnamed"
    # LangChain completes JSON that breaks off, and `rm -r build/tmp` would run as `rm -r build`.
    if reply.tool_calls and _was_cut_off(reply):
        step.malformed_calls[str(reply.tool_calls[-1]["id"])] = (
            "The call was cut off at your output limit, so nothing ran. Do it in smaller parts."
        )


def _model_failure(
    run: AgentRun, error: Exception, has_attachments: bool
) -> Response | ExtendedModelResponse[Any]:
    cause = cause_of(error)
    known = cause is not Cause.UNEXPLAINED
    detail = f"{type(error).__name__}: {error}" if known else "".join(traceback.format_exception(error))
    _log.warning(
        "The model call failed",
        extra={"run": run.context.run_id, "error": clip(run.context.mask(detail), 4000)},
    )
    text = _EXPLANATIONS.get(cause, f"The model failed. {_AGAIN}")
    if has_attachments and cause in (Cause.INVALID_REQUEST, Cause.SERVER, Cause.UNEXPLAINED):
        text = _ATTACHMENTS
    if cause in (Cause.INVALID_REQUEST, Cause.OVERFLOW):
        # The cause may be the schema of a tool that was found, and it would be sent at every later call.
        return ExtendedModelResponse(_fail(run, text, history.REJECTED), Command(update={"found_tools": []}))
    return _fail(run, text) if cause in _EXPLANATIONS else _fail(run, text, history.UNEXPLAINED)


def _fail(run: AgentRun, text: str, kind: str = "error") -> Response:
    run.context.failure = run.context.mask(text)
    return ModelResponse([history.notice(run.context.failure, kind)])
