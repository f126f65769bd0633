"""Builds one graph for each configured agent."""

import functools
import logging
from collections.abc import Sequence
from typing import Any, Literal, cast

from langchain.agents import create_agent
from langchain.chat_models import BaseChatModel
from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.graph.state import CompiledStateGraph

from skillberth.chat_model import ModelError, chat_model
from skillberth.client import Provisioner
from skillberth.helm_values import DEFAULT_AGENT, AgentSettings, HelmValues
from skillberth_gateway.agent.context import RunContext
from skillberth_gateway.agent.middleware import middlewares
from skillberth_gateway.agent.ports import CustomSkills, KeyLibrary, SkillLibrary
from skillberth_gateway.agent.rules import history, slash
from skillberth_gateway.agent.rules.active import ActiveSkills
from skillberth_gateway.agent.rules.instructions import served_name
from skillberth_gateway.agent.rules.keys import MissingKey
from skillberth_gateway.agent.run import AgentDefinition
from skillberth_gateway.agent.sandboxes import ThreadSandboxes
from skillberth_gateway.agent.state import ActiveSkill, ThreadState, read_folders
from skillberth_gateway.agent.tools.base import Tool
from skillberth_gateway.agent.tools.built_in import built_in_tools
from skillberth_gateway.agent.tools.questions import ask_user
from skillberth_gateway.agent.tools.subagents import GENERAL_SUBAGENT, task_tool
from skillberth_gateway.workers.pool import SkillWorkers

Graph = CompiledStateGraph[Any, RunContext, Any, Any]

_log = logging.getLogger(__name__)


class AgentRuntime:
    """The agents of one install. Without a model it still serves threads, and runs say what is missing."""

    def __init__(
        self,
        values: HelmValues,
        *,
        library: SkillLibrary,
        provisioner: Provisioner,
        checkpointer: BaseCheckpointSaver[Any],
        workers: SkillWorkers,
        custom_skills: CustomSkills | None = None,
        keys: KeyLibrary | None = None,
    ) -> None:
        self.settings = values
        self.sandboxes = ThreadSandboxes(provisioner)
        self._library = library
        self._keys = keys
        self._checkpointer = checkpointer
        self._workers = workers
        self._tools = built_in_tools(self.settings, custom_skills)
        # The models are made now, because importing a provider's package would hold up every run for a
        # second.
        names = {agent.model for agent in self.settings.agents.values()}
        names |= {subagent.model for subagent in self.settings.subagents.values() if subagent.model}
        self._models = {name: self._model(name) for name in names}
        self._graphs: dict[str, Graph] = {}

    def graph(self, agent: str = DEFAULT_AGENT) -> Graph:
        """All graphs have the same nodes and state, so any of them can read any thread."""
        if agent not in self._graphs:
            settings, named = self.settings.agent(agent), self.settings.subagents
            kinds = {GENERAL_SUBAGENT: settings, **{name: named[name].under(settings) for name in named}}
            graphs = {name: self._build(agent, each, self._tools, False) for name, each in kinds.items()}
            tools = [*self._tools, task_tool(graphs, named), ask_user]
            self._graphs[agent] = self._build(agent, settings, tools, self._checkpointer)
        return self._graphs[agent]

    async def skill_context(self, thread: str) -> list[ActiveSkill]:
        state = await self.graph().aget_state({"configurable": {"thread_id": thread}})
        return list(state.values.get("skill_context", ()))

    async def missing_keys(
        self, user: str, thread: str, agent: AgentSettings, groups: frozenset[str] = frozenset()
    ) -> tuple[MissingKey, ...]:
        """The keys that the user lacks now, for the skills that were active in the thread's last run."""
        state = await self.graph().aget_state({"configurable": {"thread_id": thread}})
        catalog, messages = self._library.catalog, state.values.get("messages", ())
        named = None
        at = history.latest_user_message(messages)
        if at is not None and (command := slash.command_of_run(messages[: at + 1])):
            winner = functools.partial(catalog.winner, user=user, groups=groups)
            named = winner(served_name(command.skill, winner))
        read = read_folders(state.values)
        viewer = self._library.viewer(user, agent.profile, agent.skills, groups)
        active = ActiveSkills.resolve(catalog, viewer, named.path if named else None, read)
        return self._keys.of(user, agent.profile, groups).status(active.entries).missing if self._keys else ()

    async def clear_skill_context(self, thread: str) -> None:
        """Empties the thread's skill context. Call it only while the thread has no run."""
        if await self.skill_context(thread):
            config: Any = {"configurable": {"thread_id": thread}}
            await self.graph().aupdate_state(config, {"skill_context": []}, as_node="model")

    def _model(self, name: str) -> BaseChatModel | ModelError:
        try:
            model = chat_model(self.settings.model, name)
        except ModelError as error:
            _log.warning("%s", error)
            return error
        if not (model.profile or {}).get("max_input_tokens"):
            _log.warning(
                "The window of the model %s is unknown. State it as model.options.profile.max_input_tokens",
                name or self.settings.model.name,
            )
        return model

    def _build(
        self,
        name: str,
        settings: AgentSettings,
        tools: Sequence[Tool],
        checkpointer: BaseCheckpointSaver[Any] | Literal[False],
    ) -> Graph:
        model = self._models[settings.model]
        by_name = {tool.name: tool for tool in tools}
        agent = AgentDefinition(
            name,
            settings,
            self.settings,
            model,
            self._library,
            self._keys,
            self.sandboxes,
            self._workers,
            by_name,
        )
        return create_agent(
            cast(BaseChatModel, model),  # If this is a ModelError, each run ends before the model is used.
            middleware=middlewares(agent),
            state_schema=ThreadState,
            context_schema=RunContext,
            checkpointer=checkpointer,
        )
