"""Shows the model its earlier steps as it saw them then, so that each request extends the one before.

Providers cache such a prefix, and Claude refuses its own reasoning once anything before it has changed.
What the gateway did to a request is therefore noted on the reply, and done again at every later call.
"""

from collections.abc import Sequence
from typing import Any, TypeGuard

from langchain_core.messages import AIMessage, AnyMessage, BaseMessage, ToolMessage

from skillberth_gateway.agent.rules import history, prompts

# This is in the response_metadata of a reply, and a stored format: {"version": 1, ...}.
MARK = "skillberth_request"
STATUS = "status"  # the notes on the active skills that ended the request
PLAIN = "plain"  # true if the request held the earlier replies without their reasoning


def mark(reply: BaseMessage, key: str, value: Any) -> None:
    reply.response_metadata[MARK] = {**reply.response_metadata.get(MARK, {}), "version": 1, key: value}


def _marked(message: AnyMessage, key: str) -> Any:
    return message.response_metadata.get(MARK, {}).get(key) if isinstance(message, AIMessage) else None


def with_status(messages: Sequence[AnyMessage], status: str) -> tuple[list[AnyMessage], bool]:
    """Puts earlier notes back, and adds `status` at the end if it has changed. The flag says if it has."""
    view: list[AnyMessage] = []
    told = prompts.NO_STATUS
    for message in messages:
        if view and (earlier := _marked(message, STATUS)):
            view[-1], told = history.with_ending(view[-1], earlier), earlier
        # A page or a file must not pass for the gateway's notes.
        if isinstance(message, ToolMessage) and prompts.STATUS_TAG in message.text:
            escaped = message.text.replace(f"<{prompts.STATUS_TAG}", f"&lt;{prompts.STATUS_TAG}")
            message = history.with_text(message, escaped)
        view.append(message)
    if view and status != told:
        view[-1] = history.with_ending(view[-1], status)
    return view, status != told


def as_sent_before(messages: Sequence[AnyMessage]) -> list[AnyMessage]:
    """Reasoning that was left out once stays out, because later reasoning is bound to its absence."""
    last = next((at for at in reversed(range(len(messages))) if _marked(messages[at], PLAIN)), 0)
    return [*plain(messages[:last]), *messages[last:]]


def plain(messages: Sequence[AnyMessage]) -> list[AnyMessage]:
    """Keeps only the text and the tool calls of each reply, which any provider takes."""
    return [
        AIMessage(each.text, tool_calls=each.tool_calls, id=each.id) if is_provider_specific(each) else each
        for each in messages
    ]


def is_provider_specific(message: AnyMessage) -> TypeGuard[AIMessage]:
    """Whether it is a reply with more than text and tool calls, such as reasoning or a signature."""
    return isinstance(message, AIMessage) and (
        isinstance(message.content, list) or any(message.additional_kwargs.values())
    )
