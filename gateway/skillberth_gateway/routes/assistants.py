"""The named agents, as the SDK's assistants. They come from the Helm values, so they are read-only."""

from operator import itemgetter
from typing import Any, Literal

from fastapi import APIRouter, Response
from pydantic import BaseModel, Field

from skillberth.helm_values import AgentSettings
from skillberth.logs import timestamp
from skillberth_gateway.routes.dependencies import Gateway, User, agent_for, agents_of
from skillberth_gateway.routes.parameters import PageSize, PathId
from skillberth_gateway.runs.input import RunInput

router = APIRouter(prefix="/assistants", tags=["assistants"])


class AssistantSearch(BaseModel):
    graph_id: str | None = None
    name: str = ""
    metadata: dict[str, Any] | None = None
    sort_by: Literal["assistant_id", "graph_id", "name", "created_at", "updated_at"] | None = None
    sort_order: Literal["asc", "desc"] | None = None
    limit: PageSize = 10
    offset: int = Field(default=0, ge=0)


def _assistant(name: str, agent: AgentSettings) -> dict[str, Any]:
    return {
        "assistant_id": name,
        "graph_id": name,
        "name": name,
        "description": agent.description,
        "config": {},
        "context": {},
        "metadata": {"created_by": "system"},
        "version": 1,
        "created_at": timestamp(0),
        "updated_at": timestamp(0),
    }


def _matching(search: AssistantSearch, agents: dict[str, AgentSettings]) -> list[dict[str, Any]]:
    assistants = (_assistant(name, agent) for name, agent in agents.items())
    return [
        assistant
        for assistant in assistants
        if search.graph_id in (None, assistant["graph_id"])
        and search.name.casefold() in assistant["name"].casefold()
        and (search.metadata or {}).items() <= assistant["metadata"].items()
    ]


@router.post("/search")
async def search_assistants(
    search: AssistantSearch, caller: User, services: Gateway, response: Response
) -> list[dict[str, Any]]:
    found, end = _matching(search, agents_of(caller, services)), search.offset + search.limit
    if key := search.sort_by:
        found.sort(key=itemgetter(key), reverse=search.sort_order == "desc")
    if len(found) > end:
        response.headers["X-Pagination-Next"] = str(end)
    return found[search.offset : end]


@router.post("/count")
async def count_assistants(search: AssistantSearch, caller: User, services: Gateway) -> int:
    return len(_matching(search, agents_of(caller, services)))


@router.get("/{assistant_id}")
async def get_assistant(assistant_id: PathId, caller: User, services: Gateway) -> dict[str, Any]:
    return _assistant(assistant_id, agent_for(caller, services, assistant_id))


@router.get("/{assistant_id}/graph")
async def get_graph(assistant_id: PathId, caller: User, services: Gateway) -> dict[str, Any]:
    agent_for(caller, services, assistant_id)
    return services.agents.graph(assistant_id).get_graph().to_json()


@router.get("/{assistant_id}/schemas")
async def get_schemas(assistant_id: PathId, caller: User, services: Gateway) -> dict[str, Any]:
    agent_for(caller, services, assistant_id)
    state = services.agents.graph(assistant_id).get_output_jsonschema()
    secrets = {"type": "object", "additionalProperties": {"type": "string"}}
    return {
        "graph_id": assistant_id,
        "input_schema": RunInput.model_json_schema(),
        "output_schema": state,
        "state_schema": state,
        "config_schema": None,
        "context_schema": {"type": "object", "properties": {"secrets": secrets}},
    }
