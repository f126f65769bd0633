"""Starting, streaming, joining and cancelling runs."""

import asyncio
import contextlib
import dataclasses
import uuid
from collections.abc import AsyncIterator, Awaitable, Callable
from dataclasses import dataclass
from typing import Annotated, Any

from fastapi import APIRouter, Header, Query, Response
from fastapi.responses import StreamingResponse
from starlette.types import Receive, Scope, Send

from skillberth.client import ProvisionerError
from skillberth.kube import ApiError
from skillberth_gateway.auth.caller import Caller
from skillberth_gateway.errors import ConflictError, NotFoundError, RequestError, UnprocessableError
from skillberth_gateway.routes.dependencies import Gateway, OwnThread, User, agent_for, json_list
from skillberth_gateway.routes.parameters import PageSize, PathId
from skillberth_gateway.routes.threads import create_if_missing, merge_metadata, state_of
from skillberth_gateway.runs.input import Identifier
from skillberth_gateway.runs.request import CheckedRequest, RunRequest, prepare
from skillberth_gateway.runs.wire import encode, run_json
from skillberth_gateway.services import Services
from skillberth_gateway.storage.runs import CancelAction, RunRecord, Status
from skillberth_gateway.storage.threads import ThreadRecord

router = APIRouter(tags=["runs"])

_UNBUFFERED = {"X-Accel-Buffering": "no"}
_LOOKUP_SECONDS = 10
_RUNS_AT_ONCE = 10
_RUN = "/threads/{thread_id}/runs/{run_id}"

_Key = Annotated[
    str | None,
    Header(
        alias="Idempotency-Key",
        pattern=r"^[!-~]{1,256}$",
        description="A request that repeats a key in one thread gets the first one's run, and starts none.",
    ),
]


@dataclass(frozen=True, slots=True)
class _FollowedRun:
    """A run that has started, and the responses through which a caller can follow it."""

    services: Services
    thread: ThreadRecord
    run: RunRecord
    cancel_on_disconnect: bool = False

    def stream(self, after: int = 0, modes: frozenset[str] = frozenset()) -> Response:
        async def frames() -> AsyncIterator[bytes]:
            names = {"messages" if mode == "messages-tuple" else mode for mode in modes}
            async for events in self.services.runs.follow(self.thread, self.run.run_id, after):
                wanted = [
                    event.frame()
                    for event in events
                    if not names or event.name.partition("/")[0] in {*names, "metadata", "error", "end"}
                ]
                yield b"".join(wanted) or b": heartbeat\n\n"

        return self._response(frames(), "text/event-stream", "stream")

    def result(self) -> Response:
        async def body() -> AsyncIterator[bytes]:
            try:
                while not (run := await self.services.runs.ended(self.thread, self.run.run_id)):
                    yield b"\n"  # This keeps proxies from closing the connection, and JSON ignores it.
                values = (
                    {"__error__": run.error}
                    if run.error
                    else (await state_of(self.services, self.thread)).values
                )
            except RequestError as error:  # The HTTP status has been sent already.
                values = {"__error__": {"error": type(error).__name__, "message": str(error)}}
            yield encode(values, self.thread)

        return self._response(body(), "application/json", "join")

    def _response(self, content: AsyncIterator[bytes], media_type: str, resume_at: str) -> Response:
        path = _RUN.format(thread_id=self.thread.thread_id, run_id=self.run.run_id)
        # The SDK appends Location to its base URL, which ends in /api.
        headers = {**_UNBUFFERED, "Content-Location": f"/api{path}", "Location": f"{path}/{resume_at}"}
        return _ResponseWithCleanup(content, media_type, headers, self._on_disconnect)

    async def _on_disconnect(self) -> None:
        if self.cancel_on_disconnect:
            # This does nothing once the run is over.
            await self.services.runs.cancel(self.run.run_id, "interrupt")


class _ResponseWithCleanup(StreamingResponse):
    """Calls `cleanup` however the response ends, even if its body was never started."""

    def __init__(
        self,
        content: AsyncIterator[bytes],
        media_type: str,
        headers: dict[str, str],
        cleanup: Callable[[], Awaitable[None]],
    ) -> None:
        super().__init__(content, headers=headers, media_type=media_type)
        self._cleanup = cleanup

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            await super().__call__(scope, receive, send)
        finally:
            await self._cleanup()


async def _start(
    services: Services,
    caller: Caller,
    thread_id: str | None,
    request: RunRequest,
    *,
    caller_waits: bool = True,
    key: str | None = None,
) -> _FollowedRun:
    services.runs.refuse_if_draining()
    if request.stream_resumable and not request.multitask_strategy:
        # The Stop button of such a client only disconnects, and leaves its run in the way of the next.
        request.multitask_strategy = services.settings.resumable_multitask_strategy
    checked = await asyncio.to_thread(prepare, request, services.settings.limits)
    checked = dataclasses.replace(checked, groups=caller.groups)
    agent_for(caller, services, checked.agent)
    # Chat goes on while Kubernetes is away: the agent then stops trusting the catalog.
    with contextlib.suppress(ApiError, TimeoutError):
        async with asyncio.timeout(_LOOKUP_SECONDS):
            await services.library.catch_up(caller.user)
    temporary = thread_id is None and caller_waits and request.on_completion != "keep"
    created = None
    if thread_id is None or request.if_not_exists == "create":
        thread_id = thread_id or str(uuid.uuid4())
        created = await create_if_missing(services, caller.user, thread_id, {"assistant_id": checked.agent})
    thread = created or await services.threads.get(caller.user, thread_id)
    try:
        await _check_checkpoint_and_profile(services, caller, thread, checked)
        run = await services.runs.start(
            caller.user, thread, checked, temporary=temporary, idempotency_key=key
        )
    except RequestError:
        # The caller never learns this thread's id, so it must not stay.
        if created and not request.if_not_exists:
            await services.threads.erase(created.storage_id)
        raise
    if thread.metadata.get("assistant_id") != checked.agent:
        with contextlib.suppress(RequestError):  # The run has begun, so the caller must get its id.
            await merge_metadata(services, caller.user, thread, {"assistant_id": checked.agent})
    return _FollowedRun(services, thread, run, temporary or request.on_disconnect == "cancel")


async def _check_checkpoint_and_profile(
    services: Services, caller: Caller, thread: ThreadRecord, checked: CheckedRequest
) -> None:
    if checked.checkpoint_id or not checked.messages:
        state = await state_of(services, thread, checked.checkpoint_id)
        if not (checked.messages or state.next):
            raise UnprocessableError(
                "the agent has nothing left to do in that state; send input.messages,"
                " or the checkpoint before the reply that is to be made again"
            )
    agents = services.agents.settings.agents
    profile, sandbox = agents[checked.agent].profile, None
    if any(agent.profile != profile for agent in agents.values()):
        with contextlib.suppress(ProvisionerError, TimeoutError):  # The run may not need a sandbox at all.
            async with asyncio.timeout(_LOOKUP_SECONDS):
                sandbox = await services.agents.sandboxes.find(caller.user, thread.thread_id)
    if sandbox and sandbox.profile != profile:
        raise ConflictError(
            f"this thread's sandbox has the profile {sandbox.profile}, and {checked.agent} needs {profile};"
            " start a new thread, and set its metadata.assistant_id before you upload files"
        )


def _started(followed: _FollowedRun, response: Response) -> dict[str, Any]:
    thread, run = followed.thread, followed.run
    response.headers["Content-Location"] = "/api" + _RUN.format(thread_id=thread.thread_id, run_id=run.run_id)
    return run_json(run, thread)


@router.post("/threads/{thread_id}/runs")
async def create_run(
    thread_id: Identifier,
    request: RunRequest,
    caller: User,
    services: Gateway,
    response: Response,
    key: _Key = None,
) -> dict[str, Any]:
    """Starts a run in the background."""
    return _started(await _start(services, caller, thread_id, request, caller_waits=False, key=key), response)


@router.post("/threads/{thread_id}/runs/stream")
async def stream_run(
    thread_id: Identifier, request: RunRequest, caller: User, services: Gateway, key: _Key = None
) -> Response:
    """Starts a run and sends its events: `metadata` first, `error` if it fails, `end` last."""
    return (await _start(services, caller, thread_id, request, key=key)).stream()


@router.post("/threads/{thread_id}/runs/wait")
async def wait_run(
    thread_id: Identifier, request: RunRequest, caller: User, services: Gateway, key: _Key = None
) -> Response:
    """Starts a run and answers with the thread's values, or with `__error__`."""
    return (await _start(services, caller, thread_id, request, key=key)).result()


@router.post("/runs")
async def create_run_in_new_thread(
    request: RunRequest, caller: User, services: Gateway, response: Response
) -> dict[str, Any]:
    return _started(await _start(services, caller, None, request, caller_waits=False), response)


@router.post("/runs/stream")
async def stream_run_without_thread(request: RunRequest, caller: User, services: Gateway) -> Response:
    return (await _start(services, caller, None, request)).stream()


@router.post("/runs/wait")
async def wait_run_without_thread(request: RunRequest, caller: User, services: Gateway) -> Response:
    return (await _start(services, caller, None, request)).result()


@router.post("/threads/{thread_id}/commands", include_in_schema=False)
@router.post("/threads/{thread_id}/stream/events", include_in_schema=False)
async def refuse_command_protocol(_: User) -> None:
    raise NotFoundError(
        "the gateway does not speak the protocol of threads.stream and @langchain/react; use runs.stream,"
        " or import useStream from @langchain/langgraph-sdk/react"
    )


@router.get("/threads/{thread_id}/runs")
async def list_runs(
    thread: OwnThread,
    services: Gateway,
    status: Status | None = None,
    limit: PageSize = 10,
    offset: Annotated[int, Query(ge=0, le=10**9)] = 0,
) -> Response:
    """The newest comes first."""

    async def runs() -> AsyncIterator[bytes]:
        # Read few at a time, because each run holds its whole input.
        for start in range(0, limit, _RUNS_AT_ONCE):
            count = min(_RUNS_AT_ONCE, limit - start)
            found = await services.runs.store.of_thread(thread, status, count, offset + start)
            for run in found:
                yield encode(run_json(run, thread), thread)
            if len(found) < count:
                return

    return await json_list(runs(), services)


@router.get(_RUN)
async def get_run(thread: OwnThread, run_id: PathId, services: Gateway) -> dict[str, Any]:
    return run_json(await services.runs.store.get(thread, run_id), thread)


@router.delete(_RUN, status_code=204)
async def delete_run(thread: OwnThread, run_id: PathId, services: Gateway) -> None:
    """Forgets the run's record. Its messages stay in the thread."""
    if (await services.runs.store.get(thread, run_id)).status == "running":
        raise ConflictError("the run is still going; cancel it first")
    await services.runs.store.delete(run_id)
    await services.runs.quota.measure(thread.storage_id)


@router.post(f"{_RUN}/cancel", status_code=202)
async def cancel_run(
    thread: OwnThread,
    run_id: PathId,
    services: Gateway,
    wait: bool = False,
    action: CancelAction = "interrupt",
) -> Response:
    """`rollback` also takes the run's messages out of the thread. It does not undo what tools did."""
    await services.runs.store.get(thread, run_id)
    if not await services.runs.cancel(run_id, action):
        raise ConflictError("the run has ended already")
    if wait:
        await services.runs.await_stop(thread.storage_id, run_id)
    return Response(status_code=204 if wait else 202)


@router.get(f"{_RUN}/join")
async def join_run(thread: OwnThread, run_id: PathId, services: Gateway) -> Response:
    """Waits for the run, and answers with the thread's values or with `__error__`."""
    return _FollowedRun(services, thread, await services.runs.store.get(thread, run_id)).result()


@router.get(f"{_RUN}/stream")
async def join_stream(
    thread: OwnThread,
    run_id: PathId,
    services: Gateway,
    stream_mode: Annotated[list[str] | None, Query()] = None,
    cancel_on_disconnect: bool = False,
    last_event_id: Annotated[int, Header(ge=-1, le=2**31 - 1)] = 0,
) -> Response:
    """The run's events after Last-Event-ID, or all of them. `stream_mode` picks among the run's own modes."""
    run = await services.runs.store.get(thread, run_id)
    modes = frozenset(filter(None, stream_mode or ()))
    if missing := modes - set(run.request["kwargs"]["stream_mode"]):
        raise UnprocessableError(f"the run was started without stream_mode {', '.join(sorted(missing))}")
    return _FollowedRun(services, thread, run, cancel_on_disconnect).stream(max(0, last_event_id), modes)
