"""Threads, their state and history, and their active skills."""

import contextlib
import uuid
from collections.abc import AsyncIterator, Mapping
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Response
from langchain_core.runnables import RunnableConfig
from langgraph.types import StateSnapshot
from pydantic import BaseModel, Field

from skillberth.client import ProvisionerError
from skillberth_gateway.errors import ConflictError, NotFoundError, UnprocessableError
from skillberth_gateway.routes.dependencies import Gateway, OwnThread, User, json_list, json_reply
from skillberth_gateway.routes.parameters import PageSize, PathId, StrictModel
from skillberth_gateway.runs.input import MOST_MESSAGES, Identifier, Message
from skillberth_gateway.runs.request import Checkpoint, checked_messages, checked_metadata
from skillberth_gateway.runs.wire import encode, state_json, thread_json
from skillberth_gateway.services import Services
from skillberth_gateway.storage.threads import SortKey, Status, ThreadQuery, ThreadRecord

router = APIRouter(prefix="/threads", tags=["threads"])

_Step = Annotated[int, Field(ge=-1, le=10**9)]


class ThreadPatch(StrictModel):
    metadata: dict[str, Any] | None = None


class NewThread(ThreadPatch):
    thread_id: Identifier | None = None
    assistant_id: str | None = None
    if_exists: Literal["raise", "do_nothing"] | None = None


class ThreadSearch(StrictModel):
    metadata: dict[str, Any] | None = None
    ids: list[str] | None = Field(default=None, max_length=1000)
    status: Status | None = None
    sort_by: SortKey = "updated_at"
    sort_order: Literal["asc", "desc"] = "desc"
    select: list[str] | None = Field(default=None, description="Leave out `values` for a quick listing.")
    limit: PageSize = 10
    offset: int = Field(default=0, ge=0)


class StateValues(StrictModel):
    messages: list[Message] | None = Field(default=None, min_length=1, max_length=MOST_MESSAGES)
    skill_context: list[Any] | None = Field(default=None, max_length=0, description="It can only be cleared.")


class StateUpdate(StrictModel):
    values: StateValues


class StateQuery(BaseModel):
    checkpoint: Checkpoint


class HistoryQuery(BaseModel):
    limit: PageSize = 10
    checkpoint: Checkpoint | None = Field(default=None, description="It limits the history to that state.")
    before: Checkpoint | Identifier | None = None
    metadata: dict[Literal["source", "step"], Identifier | _Step] | None = None


def _config(thread: ThreadRecord, checkpoint_id: str | None = None) -> RunnableConfig:
    chosen = {"checkpoint_id": checkpoint_id} if checkpoint_id else {}
    return {"configurable": {"thread_id": thread.storage_id, "checkpoint_ns": "", **chosen}}


async def state_of(
    services: Services, thread: ThreadRecord, checkpoint_id: str | None = None
) -> StateSnapshot:
    state = await services.agents.graph().aget_state(_config(thread, checkpoint_id))
    if checkpoint_id and state.created_at is None:
        raise NotFoundError(f"thread {thread.thread_id!r} has no checkpoint {checkpoint_id!r}")
    return state


async def merge_metadata(
    services: Services, user: str, thread: ThreadRecord, added: Mapping[str, Any]
) -> None:
    limits = services.settings.limits
    while not await services.threads.replace_metadata(
        thread, checked_metadata({**thread.metadata, **added}, limits)
    ):
        thread = await services.threads.get(user, thread.thread_id)


async def _reply_with_values(services: Services, thread: ThreadRecord) -> Response:
    return json_reply(thread_json(thread, (await state_of(services, thread)).values), thread)


async def create_if_missing(
    services: Services, user: str, thread_id: str, metadata: Mapping[str, Any]
) -> ThreadRecord | None:
    """Returns None if the user has that thread already. Only a new thread is checked against the limits."""
    if await services.threads.find(user, thread_id):
        return None
    await services.runs.quota.check(user, new_thread=True)
    return await services.threads.create(user, thread_id, metadata)


def _query(user: str, search: ThreadSearch) -> ThreadQuery:
    descending = search.sort_order == "desc"
    return ThreadQuery(
        user, search.ids or (), search.status, search.metadata or {}, search.sort_by, descending
    )


@router.post("")
async def create_thread(body: NewThread, caller: User, services: Gateway) -> Response:
    chosen = {"assistant_id": body.assistant_id} if body.assistant_id else {}
    metadata = checked_metadata({**(body.metadata or {}), **chosen}, services.settings.limits)
    thread_id = body.thread_id or str(uuid.uuid4())
    if thread := await create_if_missing(services, caller.user, thread_id, metadata):
        return json_reply(thread_json(thread, {}), thread)
    if body.if_exists != "do_nothing":
        raise ConflictError(f"you have a thread {thread_id!r} already; choose another id, or set if_exists")
    return await _reply_with_values(services, await services.threads.get(caller.user, thread_id))


@router.post("/search")
async def search_threads(search: ThreadSearch, caller: User, services: Gateway) -> Response:
    found = await services.threads.search(_query(caller.user, search), search.limit, search.offset)
    with_values = not search.select or "values" in search.select

    async def page() -> AsyncIterator[bytes]:
        for thread in found:
            whole = thread_json(thread, (await state_of(services, thread)).values if with_values else None)
            yield encode({name: whole[name] for name in search.select or whole if name in whole}, thread)

    return await json_list(page(), services)


@router.post("/count")
async def count_threads(search: ThreadSearch, caller: User, services: Gateway) -> int:
    return await services.threads.count(_query(caller.user, search))


@router.get("/{thread_id}")
async def get_thread(thread: OwnThread, services: Gateway) -> Response:
    return await _reply_with_values(services, thread)


@router.patch("/{thread_id}")
async def update_thread(body: ThreadPatch, thread: OwnThread, caller: User, services: Gateway) -> Response:
    """Merges the metadata."""
    await services.runs.quota.check(caller.user)
    await merge_metadata(services, caller.user, thread, body.metadata or {})
    return await _reply_with_values(services, await services.threads.get(caller.user, thread.thread_id))


@router.delete("/{thread_id}", status_code=204)
async def delete_thread(thread: OwnThread, caller: User, services: Gateway) -> None:
    """Cancels its run and ends its sandbox, files included."""
    await services.runs.stop_thread(thread.storage_id)
    # The sandbox goes before the thread, so that the caller can try again if this fails.
    await services.agents.sandboxes.release(caller.user, thread.thread_id)
    await services.threads.hide(thread)
    await services.runs.erase(thread.storage_id)
    # A run that began just before the hiding may have started a new sandbox.
    with contextlib.suppress(ProvisionerError):
        await services.agents.sandboxes.release(caller.user, thread.thread_id)


@router.get("/{thread_id}/state")
async def get_state(thread: OwnThread, services: Gateway) -> Response:
    return json_reply(state_json(await state_of(services, thread)), thread)


@router.post("/{thread_id}/state")
async def update_state(update: StateUpdate, thread: OwnThread, caller: User, services: Gateway) -> Response:
    """Adds messages, replacing those with the same id, or clears the skill context."""
    messages = checked_messages(update.values.messages or [], services.settings.limits)
    if messages:
        await services.runs.quota.check(caller.user)
    async with services.runs.holding(thread):
        if messages:
            await services.agents.graph().aupdate_state(
                _config(thread), {"messages": messages}, as_node="model"
            )
        if update.values.skill_context is not None:
            await services.agents.clear_skill_context(thread.storage_id)
        state = state_json(await state_of(services, thread))
    await services.runs.quota.measure(thread.storage_id, touch=True)
    return json_reply({"checkpoint": state["checkpoint"]}, thread)


@router.get("/{thread_id}/state/{checkpoint_id}")
async def get_state_by_id(thread: OwnThread, checkpoint_id: PathId, services: Gateway) -> Response:
    return json_reply(state_json(await state_of(services, thread, checkpoint_id)), thread)


@router.post("/{thread_id}/state/checkpoint")
async def get_state_at(query: StateQuery, thread: OwnThread, services: Gateway) -> Response:
    if query.checkpoint.checkpoint_ns:
        raise NotFoundError("the states of subagents are not stored; leave checkpoint_ns empty")
    return json_reply(state_json(await state_of(services, thread, query.checkpoint.checkpoint_id)), thread)


@router.post("/{thread_id}/history")
async def get_history(query: HistoryQuery, thread: OwnThread, services: Gateway) -> Response:
    """The newest state comes first."""
    wanted = {str(name): value for name, value in (query.metadata or {}).items()}
    chosen = query.checkpoint or Checkpoint()
    start = query.before.checkpoint_id if isinstance(query.before, Checkpoint) else query.before
    if query.before and not start:  # The caller would get the first page for ever.
        raise UnprocessableError("before names no checkpoint_id; pass the `checkpoint` of the last state")

    async def states() -> AsyncIterator[bytes]:
        if chosen.checkpoint_ns:
            return
        before = start
        for _ in range(query.limit):  # Read one state at a time, because each holds all the messages.
            history = services.agents.graph().aget_state_history(
                _config(thread, chosen.checkpoint_id),
                filter=wanted,
                before=_config(thread, before) if before else None,
                limit=1,
            )
            if not (found := [state_json(state) async for state in history]):
                return
            before = found[0]["checkpoint_id"]
            yield encode(found[0], thread)

    return await json_list(states(), services)


@router.get("/{thread_id}/skill-context")
async def get_skill_context(thread: OwnThread, services: Gateway) -> Response:
    """The skills that the agent has read in this thread, and that now limit its tools."""
    return json_reply({"skill_context": await services.agents.skill_context(thread.storage_id)}, thread)


@router.delete("/{thread_id}/skill-context", status_code=204)
async def clear_skill_context(thread: OwnThread, services: Gateway) -> None:
    async with services.runs.holding(thread):
        await services.agents.clear_skill_context(thread.storage_id)
