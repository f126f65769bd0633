"""The view of a thread that the model gets. The stored messages are never changed."""

import json
from collections.abc import Sequence

from langchain_core.messages import AIMessage, AnyMessage, HumanMessage, ToolMessage

from skillberth_gateway.agent.rules.text import clip, escape
from skillberth_gateway.agent.rules.window import size
from skillberth_gateway.agent.state import Summary

NOTICE = "skillberth_notice"  # in response_metadata of a reply that the model did not write
DECLINED = "declined"
REJECTED = "rejected"
UNEXPLAINED = "unexplained"
INTERRUPTED = "The run was interrupted before this call returned. It may or may not have taken effect."

_EXCERPT = 4000
_MESSAGES_WITH_MEDIA = 3


def notice(text: str, kind: str) -> AIMessage:
    return AIMessage(text, response_metadata={NOTICE: kind})


def latest_user_message(messages: Sequence[AnyMessage]) -> int | None:
    """Where the user's latest message is."""
    return next((at for at in reversed(range(len(messages))) if isinstance(messages[at], HumanMessage)), None)


def with_preface(message: AnyMessage, preface: str) -> AnyMessage:
    """Puts the preface inside the message, because some chat templates refuse two user messages in a row."""
    if isinstance(message.content, str):
        return message.model_copy(update={"content": f"{preface}\n\n{message.content}"})
    return message.model_copy(update={"content": [{"type": "text", "text": preface}, *message.content]})


def with_ending(message: AnyMessage, ending: str) -> AnyMessage:
    if isinstance(message.content, str):
        return with_text(message, f"{message.content}\n\n{ending}")
    return message.model_copy(update={"content": [*message.content, {"type": "text", "text": ending}]})


def repaired(messages: Sequence[AnyMessage]) -> list[AnyMessage]:
    """Repairs what would make a provider refuse every later turn: a tool call that has no result, a result
    that has no call, an empty message, and content that the provider has refused before."""
    view: list[AnyMessage] = []
    awaited: dict[str | None, str | None] = {}

    def close_calls() -> None:
        view.extend(
            ToolMessage(INTERRUPTED, tool_call_id=call_id, name=name, status="error")
            for call_id, name in awaited.items()
        )
        awaited.clear()

    for message in messages:
        if isinstance(message, ToolMessage):
            if message.tool_call_id in awaited:
                del awaited[message.tool_call_id]
                view.append(message)
            continue
        close_calls()
        if isinstance(message, AIMessage):
            awaited.update({call["id"]: call["name"] for call in message.tool_calls})
            awaited.update({call["id"]: call["name"] for call in message.invalid_tool_calls})
        ending = message.response_metadata.get(NOTICE)
        if ending in (REJECTED, UNEXPLAINED) and view and isinstance(view[-1], HumanMessage):
            text = _text_alone(view[-1])
            view[-1] = with_text(view[-1], clip(text, _EXCERPT) if ending == REJECTED else text)
        if ending == DECLINED and view:
            view[-1] = with_text(view[-1], "[left out, because the model declined it]")
        blank = not (message.content.strip() if isinstance(message.content, str) else message.content)
        view.append(with_text(message, "(no text)") if blank and not awaited else message)
    close_calls()
    return _with_recent_media_only(view)


def _with_recent_media_only(view: list[AnyMessage]) -> list[AnyMessage]:
    """Drops older attachments.

    They count as few tokens, so the request would grow too large without ever being summarised.
    """
    holders = [at for at, message in enumerate(view) if has_attachments(message)]
    for at in holders[:-_MESSAGES_WITH_MEDIA]:
        view[at] = with_text(view[at], _text_alone(view[at]))
    return view


def has_attachments(message: AnyMessage) -> bool:
    return isinstance(message, HumanMessage) and _media(message) > 0


def _media(message: AnyMessage) -> int:
    blocks = message.content if isinstance(message.content, list) else []
    return sum(isinstance(block, dict) and block.get("type") != "text" for block in blocks)


def _text_alone(message: AnyMessage) -> str:
    return (message.text + "\n[attachment left out]" * _media(message)).strip() or "(no text)"


def start_of_rest(messages: Sequence[AnyMessage], summary: Summary | None) -> int:
    """The index of the first message that the summary does not cover, or 0 if no summary applies."""
    if summary is None:
        return 0
    return next((at for at, message in enumerate(messages) if message.id == summary["first_kept"]), 0)


def condensed(messages: Sequence[AnyMessage], summary: Summary | None) -> list[AnyMessage]:
    """The summary, the user's message that the rest belongs to, and the rest."""
    start = start_of_rest(messages, summary)
    if summary is None or start == 0:
        return list(messages)
    preface = f"<earlier_conversation>\n{escape(summary['text'])}\n</earlier_conversation>"
    at = latest_user_message(messages[: start + 1])
    opening = HumanMessage(preface) if at is None else with_preface(messages[at], preface)
    return [opening, *messages[start + (at == start) :]]


def cut_point(messages: Sequence[AnyMessage], keep_tokens: int) -> int:
    """The index from which the messages fit `keep_tokens`. A tool call is never parted from its results."""
    cut, tokens = None, 0
    for at in reversed(range(len(messages))):
        tokens += size([messages[at]])
        if cut is not None and tokens > keep_tokens:
            break
        if not isinstance(messages[at], ToolMessage):
            cut = at
    # A finished turn is summarised whole. Otherwise the user's message would have to be kept too.
    later = range(cut or 0, len(messages))
    return next((at for at in later if isinstance(messages[at], HumanMessage)), cut or 0)


def with_short_results(messages: Sequence[AnyMessage], characters: int) -> list[AnyMessage]:
    share = characters // max(sum(isinstance(message, ToolMessage) for message in messages), 1)
    return [
        with_text(message, clip(message.text, share)) if isinstance(message, ToolMessage) else message
        for message in messages
    ]


def transcript(messages: Sequence[AnyMessage], characters: int) -> str:
    """The messages as plain text, so that summarising needs no tool definitions.

    The longest are cut first.
    """
    lines = []
    for message in messages:
        calls = message.tool_calls if isinstance(message, AIMessage) else []
        called = "".join(
            f"\n{call['name']}({json.dumps(call['args'], ensure_ascii=False)})" for call in calls
        )
        lines.append(f"{message.type}: {message.text}{called}")
    share = characters
    while share > 200 and sum(min(len(line), share) for line in lines) > characters:
        share = share * 3 // 4
    return clip("\n\n".join(clip(line, share) for line in lines), characters)


def with_text(message: AnyMessage, text: str) -> AnyMessage:
    return message.model_copy(update={"content": text})
