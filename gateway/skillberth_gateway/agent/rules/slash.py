"""Recognises a message of the form `/skill-name task`."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from langchain_core.messages import AnyMessage, HumanMessage

from skillberth_gateway.agent.rules import history, questions

RESERVED = frozenset({"new", "help", "bootstrap", "status", "models", "memory", "goal"})

_NAME = "[a-z0-9][a-z0-9_-]{0,127}"
_COMMAND = re.compile(rf"/((?:{_NAME}:)?{_NAME})(?:\s|\Z)")


@dataclass(frozen=True, slots=True)
class SlashCommand:
    skill: str  # as the user wrote it, perhaps as `plugin:skill`
    arguments: str


def requested_skill(text: str) -> str | None:
    found = _COMMAND.match(text)
    return found[1] if found and found[1] not in RESERVED else None


def command_of_run(messages: Sequence[AnyMessage]) -> SlashCommand | None:
    """The command in the message that starts this run.

    An answer to the agent's question goes on with the command of the run that asked. Otherwise a skill would
    lose its instructions, and the agent would shed the skill's limits, just by asking.
    """
    at: int | None = len(messages) - 1
    while at is not None and isinstance(messages[at], HumanMessage):
        text = messages[at].text
        if skill := requested_skill(text):
            return SlashCommand(skill, text[len(skill) + 1 :].strip())
        is_answer = at > 0 and questions.asked_in(messages[at - 1])
        at = history.latest_user_message(messages[:at]) if is_answer else None
    return None
