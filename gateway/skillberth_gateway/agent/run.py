"""The working state of one run. It lives in memory only, so no caller and no checkpoint can supply it."""

import asyncio
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any

from langchain.chat_models import BaseChatModel

from skillberth import audit
from skillberth.chat_model import ModelError
from skillberth.client import Sandbox, SandboxGoneError
from skillberth.errors import SkillberthError
from skillberth.helm_values import AgentSettings, HelmValues
from skillberth.skills.catalog import CatalogEntry, Viewer
from skillberth_gateway.agent.context import RunContext
from skillberth_gateway.agent.ports import KeyLibrary, SkillLibrary
from skillberth_gateway.agent.rules import prompts, window
from skillberth_gateway.agent.rules.active import ActiveSkills, BoundSecrets
from skillberth_gateway.agent.rules.images import ViewedImages
from skillberth_gateway.agent.rules.instructions import served_name
from skillberth_gateway.agent.rules.keys import KeyStatus, MissingKey, UserKeys
from skillberth_gateway.agent.rules.policy import ToolPolicy
from skillberth_gateway.agent.rules.questions import Question
from skillberth_gateway.agent.sandboxes import ThreadSandboxes
from skillberth_gateway.workers.pool import SkillWorkers

if TYPE_CHECKING:
    from skillberth_gateway.agent.tools.base import Tool

PARALLEL_SUBAGENTS = 3


@dataclass(frozen=True, slots=True, repr=False)
class AgentDefinition:
    """What all runs of one named agent share."""

    name: str
    settings: AgentSettings
    values: HelmValues
    model: BaseChatModel | ModelError
    library: SkillLibrary
    keys: KeyLibrary | None
    sandboxes: ThreadSandboxes
    workers: SkillWorkers
    tools: "Mapping[str, Tool]"


@dataclass(slots=True, repr=False)
class Step:
    """The decision of one model call, which also governs the tool calls that it makes."""

    active: ActiveSkills
    policy: ToolPolicy = field(default_factory=lambda: ToolPolicy(()))
    binding: BoundSecrets = field(default_factory=BoundSecrets)
    keys: KeyStatus = field(default_factory=KeyStatus)
    tools: "Mapping[str, Tool]" = field(default_factory=dict)
    malformed_calls: dict[str, str] = field(default_factory=dict)  # why not to run it, by the call's id


class AgentRun:
    """What middlewares and tools share during one run of an agent or a subagent."""

    def __init__(self, agent: AgentDefinition, context: RunContext, message_id: str | None) -> None:
        self.agent = agent
        self.context = context
        self.message_id = message_id  # of the user's message that the run answers
        self.steps = 0
        self.step: Step | None = None
        self.slash_folder: str | None = None
        self.slash_text = ""
        self.audited_binding = BoundSecrets()
        self.announced_keys: tuple[MissingKey, ...] = ()
        self.asked: list[Question] = []  # these end the run after the current step
        self.images = ViewedImages()
        self.subagents = 0
        self.subagent_slots = asyncio.Semaphore(PARALLEL_SUBAGENTS)
        # Tool calls of one step run side by side, and an edit is a read followed by a write.
        self.editing: asyncio.Lock = context.parent.editing if context.parent else asyncio.Lock()
        # A model can ask for many reviews or images in one step, and each holds a large file in memory.
        self.loading: asyncio.Lock = context.parent.loading if context.parent else asyncio.Lock()
        self._sandbox: Sandbox | None = None
        self._sandbox_checked = False
        self._notices: list[str] = []
        self._acquiring = asyncio.Lock()

    @cached_property
    def system_prompt(self) -> str:
        """It is kept for the whole run, whatever the catalog does."""
        values = self.agent.values
        return prompts.system_prompt(
            role=self.agent.settings.prompt,
            skills=self.agent.library.catalog.visible(self.viewer()),
            deferred=values.skills.deferred_discovery,
            mcp_servers=list(values.mcp_servers),
            subagent=self.context.parent is not None,
            can_ask=self.context.can_ask,
            aliases=values.skills.tool_aliases,
        )

    @cached_property
    def system_prompt_size(self) -> int:
        """The prompt can be megabytes long, so it is not measured at every call."""
        return window.text_size(self.system_prompt)

    def viewer(self) -> Viewer:
        allowed, narrowed = self.agent.settings.skills, self.context.skills
        if narrowed is not None:
            allowed = narrowed if allowed is None else allowed & narrowed
        return self.agent.library.viewer(
            self.context.user, self.agent.settings.profile, allowed, self.context.groups
        )

    def user_keys(self) -> UserKeys:
        keys = self.agent.keys
        return (
            keys.of(self.context.user, self.agent.settings.profile, self.viewer().groups)
            if keys
            else UserKeys()
        )

    def skill_name(self, written: str) -> str:
        """The catalog's name for a skill that the user or the model has named."""
        return served_name(written, self.skill_named)

    def skill_named(self, name: str) -> CatalogEntry | None:
        """The user's skill of that name, even if it cannot be used."""
        return self.agent.library.catalog.winner(name, self.context.user, self.viewer().groups)

    async def sandbox(self) -> Sandbox:
        """The thread's sandbox, with its kept files in place."""
        if self.context.parent:
            return await self.context.parent.sandbox()
        async with self._acquiring:
            try:
                return await self._filled_sandbox()
            except SandboxGoneError:  # Its session has ended since the last call.
                self._sandbox_checked = False
                return await self._filled_sandbox()

    async def _filled_sandbox(self) -> Sandbox:
        if self._sandbox is None or not self._sandbox_checked:
            self._sandbox = await self.agent.sandboxes.acquire(
                self.context.user, self.context.thread, self.agent.settings, self.viewer().groups
            )
            self._sandbox_checked = True
        if files := self.context.files:
            # This is checked at each use, because a session's Pod can be replaced between two calls.
            await files.put_back(self._sandbox)
            if notice := await files.take_notice():
                self.keep_notice(notice)
        return self._sandbox

    async def keep_files(self) -> None:
        """Copies the uploads and outputs that have changed. A failure becomes a notice."""
        lead = self.context.parent or self
        if lead.context.files and lead._sandbox:
            try:
                notice = await lead.context.files.keep(lead._sandbox)
            except SkillberthError as error:
                notice = f"New uploads and outputs may not have been kept: {error}"
            if notice:
                self.keep_notice(notice)

    def recheck_sandbox(self) -> None:
        """Makes the next use acquire the sandbox again. After a failed call its session may have ended."""
        (self.context.parent or self)._sandbox_checked = False

    def keep_notice(self, notice: str) -> None:
        """Adds the notice to the next result of one of the lead agent's tools."""
        (self.context.parent or self)._notices.append(notice)

    def take_notice(self) -> str | None:
        """Returns what has happened to the sandbox and its files, and only once.

        A subagent leaves the notice for its parent.
        """
        notices = [self._sandbox.take_notice() if self._sandbox else None, *self._notices]
        self._notices = []
        return " ".join(filter(None, notices)) or None

    def audit(self, action: audit.Action, **details: Any) -> None:
        """Emits an audit event. It names the session only once the run has used the sandbox."""
        sandbox = (self.context.parent or self)._sandbox
        audit.emit(
            action,
            user=self.context.user,
            actor=self.context.user,
            session=sandbox.session if sandbox else None,
            run=self.context.run_id,
            thread=self.context.thread,
            agent=self.agent.name,
            subagent=self.context.parent is not None,
            **details,
        )


def current(context: RunContext) -> tuple[AgentRun, Step]:
    """The run and its step, for middlewares and tools, which are called only after a step has begun."""
    assert context.run is not None
    assert context.run.step is not None
    return context.run, context.run.step
