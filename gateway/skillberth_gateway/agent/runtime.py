"""Builds one graph for each configured agent."""

from collections.abc import Mapping
from typing import Any

from langchain.agents import create_agent
from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.graph.state import CompiledStateGraph
from skillberth.client import Provisioner

from skillberth.models import chat_model
from skillberth_gateway.agent.context import RunContext
from skillberth_gateway.agent.ports import CustomSkills, SkillLibrary
from skillberth_gateway.agent.sandboxes import ThreadSandboxes
from skillberth_gateway.agent.settings import DEFAULT_AGENT, Settings
from skillberth_gateway.agent.state import ActiveSkill, ThreadState

Graph = CompiledStateGraph[Any, RunContext, Any, Any]


class AgentRuntime:
    def __init__(
        self,
        values: Mapping[str, Any],
        *,
        library: SkillLibrary,
        provisioner: Provisioner,
        checkpointer: BaseCheckpointSaver[Any],
        custom_skills: CustomSkills | None = None,
    ) -> None:
        self.settings = Settings.model_validate(values)
        self.sandboxes = ThreadSandboxes(provisioner)
        self._checkpointer = checkpointer
        self._graphs: dict[str, Graph] = {}

    def graph(self, agent: str = DEFAULT_AGENT) -> Graph:
        if agent not in self._graphs:
            self._graphs[agent] = create_agent(
                chat_model(self.settings.model, self.settings.agent(agent).model),
                state_schema=ThreadState,
                context_schema=RunContext,
                checkpointer=self._checkpointer,
            )
        return self._graphs[agent]

    async def skill_context(self, thread: str) -> list[ActiveSkill]:
        state = await self.graph().aget_state({"configurable": {"thread_id": thread}})
        return list(state.values.get("skill_context", ()))

    async def clear_skill_context(self, thread: str) -> None:
        await self.graph().aupdate_state({"configurable": {"thread_id": thread}}, {"skill_context": []})
