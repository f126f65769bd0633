"""What a thread stores beside its messages. It is a stored format: keys are only ever added."""

import posixpath
from collections.abc import Mapping
from typing import Annotated, Any, NotRequired

from langchain.agents import AgentState
from langchain.agents.middleware.types import OmitFromInput, PrivateStateAttr
from typing_extensions import TypedDict

SKILL_CONTEXT_SIZE = 8
FOUND_TOOLS_SIZE = 32


class ActiveSkill(TypedDict):
    """Only `path` has any effect. The rest is for people who look at the thread."""

    name: str
    path: str  # of the SKILL.md
    description: str
    loaded_at: str


class FoundTool(TypedDict):
    """A tool of an MCP server that `tool_search` has shown."""

    name: str
    server: str
    remote_name: str
    description: str
    parameters: dict[str, Any]


class Summary(TypedDict):
    """What the model is shown in place of the older messages."""

    text: str
    first_kept: str  # the id of the first message that the summary does not cover


def merge_skill_context(current: list[ActiveSkill], added: list[ActiveSkill]) -> list[ActiveSkill]:
    """Reading a skill again makes it the newest. An empty update clears the list."""
    if not added:
        return []
    paths = {entry["path"] for entry in added}
    return [*(entry for entry in current if entry["path"] not in paths), *added][-SKILL_CONTEXT_SIZE:]


def read_folders(state: Mapping[str, Any]) -> list[str]:
    """The folders of the skills that the agent has read in the thread, the oldest first."""
    return [posixpath.dirname(entry["path"]) for entry in state.get("skill_context", ())]


def merge_artifacts(current: list[str], added: list[str]) -> list[str]:
    return list(dict.fromkeys([*current, *added]))


def merge_found_tools(current: list[FoundTool], added: list[FoundTool]) -> list[FoundTool]:
    """An empty update clears the list."""
    if not added:
        return []
    names = {tool["name"] for tool in added}
    return [*(tool for tool in current if tool["name"] not in names), *added][-FOUND_TOOLS_SIZE:]


class ThreadState(AgentState[Any]):
    skill_context: NotRequired[Annotated[list[ActiveSkill], OmitFromInput, merge_skill_context]]
    artifacts: NotRequired[Annotated[list[str], OmitFromInput, merge_artifacts]]
    found_tools: NotRequired[Annotated[list[FoundTool], PrivateStateAttr, merge_found_tools]]
    summary: NotRequired[Annotated[Summary, PrivateStateAttr]]
