"""One run on this replica, from its first event to its stored outcome."""

import asyncio
import contextlib
import functools
import logging
import time
import traceback
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any

from langchain_core.runnables import RunnableConfig
from prometheus_client import Counter, Gauge, Histogram

from skillberth.client import Approval, Preparing
from skillberth.client.approval_watch import ApprovalWatch
from skillberth.errors import SkillberthError
from skillberth_gateway.agent.context import RunContext
from skillberth_gateway.agent.rules.keys import MissingKey
from skillberth_gateway.agent.runtime import AgentRuntime
from skillberth_gateway.errors import NoRoomError
from skillberth_gateway.runs.deadline import RunDeadline
from skillberth_gateway.runs.events import EventLog
from skillberth_gateway.runs.metering import TokenMeter
from skillberth_gateway.runs.request import CheckedRequest
from skillberth_gateway.runs.values_events import with_stored_messages
from skillberth_gateway.runs.wire import EventTranslator, approval_json, encode
from skillberth_gateway.storage.database import Database, StorageError
from skillberth_gateway.storage.quota import ThreadQuota
from skillberth_gateway.storage.runs import GATEWAY_STOPPED, Failure, RunStore, Status
from skillberth_gateway.storage.threads import ThreadRecord

_STORE_INTERVAL_SECONDS = 0.25
_UNWIND_SECONDS = 10

_RUNS = Counter("skillberth_runs", "Runs that have ended.", ["agent", "status"])
_ACTIVE = Gauge("skillberth_runs_active", "Runs in progress on this replica.")
_SECONDS = Histogram(
    "skillberth_run_seconds", "How long runs took.", buckets=(0.1, 0.5, 1, 2.5, 5, 15, 60, 300, 900, 3600)
)

_log = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True)
class RunEnding:
    """How a run ended, and whether its messages are to be taken out of the thread."""

    status: Status
    error: Failure | None = None
    roll_back: bool = False


CANCELLED = {"interrupt": RunEnding("interrupted"), "rollback": RunEnding("interrupted", roll_back=True)}
SHUT_DOWN = RunEnding("error", GATEWAY_STOPPED)
LEASE_LOST = RunEnding(
    "error",
    {
        "error": "StorageError",
        "message": "the gateway lost its database during this run; send the message again",
    },
)


class Execution:
    """Streams the agent's graph into the event log, and stores how the run ended."""

    def __init__(
        self,
        checked: CheckedRequest,
        thread: ThreadRecord,
        context: RunContext,
        agents: AgentRuntime,
        database: Database,
        quota: ThreadQuota,
        meter: TokenMeter,
        seconds: float,
    ) -> None:
        self.log = EventLog(RunStore(database), context.run_id)
        self.renewed = time.monotonic()
        self._checked = checked
        self._thread = thread
        self._context = context
        self._agents = agents
        self._database = database
        self._quota = quota
        self._meter = meter
        self._stop: asyncio.Future[RunEnding] = asyncio.get_running_loop().create_future()
        self._work: asyncio.Task[RunEnding] | None = None
        self._began_after: str | None = None
        message = f"the run reached its limit of {seconds:g} s; send another message to go on"
        self._timed_out = RunEnding("timeout", {"error": "RunTimeout", "message": message})
        self._deadline = RunDeadline(time.monotonic() + seconds)
        self._timer = asyncio.get_running_loop().call_later(seconds, self.stop, self._timed_out)
        self._awaited_approvals: set[str] = set()
        fetch = functools.partial(agents.sandboxes.approvals, context.user, context.thread)
        context.approvals = ApprovalWatch(fetch, self)
        context.on_missing_keys = self._show_missing_keys
        context.on_preparing = self._show_preparing
        self._emit("metadata", {"run_id": context.run_id, "thread_id": thread.thread_id, "attempt": 1})

    def stop(self, outcome: RunEnding) -> None:
        if not self._stop.done():
            self._stop.set_result(outcome)
            if self._work:  # Cancel it here, because `_supervise` may be waiting for the database.
                self._work.cancel()

    def _show_preparing(self, progress: Preparing) -> None:
        if "custom" in self._checked.modes:
            self._emit("custom", {"type": "preparing", **self._context.secrets.mask_json(asdict(progress))})

    def _show_missing_keys(self, keys: Sequence[MissingKey]) -> None:
        if "custom" in self._checked.modes:
            self._emit("custom", {"type": "missing_keys", "keys": keys})

    def approval_requested(self, approval: Approval) -> None:
        self._awaited_approvals.add(approval.id)
        # Events are stored, and the call may carry one of the run's secrets.
        shown = {**approval_json(approval), "summary": self._context.mask(approval.summary)}
        self._approvals_changed({"type": "approval", "approval": shown})

    def approval_ended(self, approval_id: str) -> None:
        self._awaited_approvals.discard(approval_id)
        self._approvals_changed({"type": "approval_ended", "id": approval_id})

    def _approvals_changed(self, event: object) -> None:
        if "custom" in self._checked.modes:
            self._emit("custom", event)
        self._deadline.set_paused(bool(self._awaited_approvals), now := time.monotonic())
        self._timer.cancel()
        self._timer = asyncio.get_running_loop().call_later(
            self._deadline.ends_at - now, self.stop, self._timed_out
        )

    async def run(self) -> None:
        """Executes the run.

        End it with `stop` and never by cancelling, because its outcome has to be stored.
        """
        with _ACTIVE.track_inprogress(), _SECONDS.time():
            outcome = await self._supervise()
        self._timer.cancel()
        await self._context.mcp.aclose()
        _RUNS.labels(self._checked.agent, outcome.status).inc()
        details = {"run": self._context.run_id, "user": self._context.user, "agent": self._checked.agent}
        _log.info(
            "run ended", extra={**details, "thread_id": self._thread.thread_id, "status": outcome.status}
        )
        try:
            await self._store_ending(outcome)
        except Exception as error:  # The run's lease will run out, which frees the thread.
            _log.warning("cannot store the end of a run: %s", self._context.mask(str(error)), extra=details)

    async def _supervise(self) -> RunEnding:
        if self._stop.done():
            return self._stop.result()
        work = self._work = asyncio.create_task(self._stream())
        either: list[asyncio.Future[RunEnding]] = [work, self._stop]
        while not (work.done() or self._stop.done()):
            if (is_full := self.log.is_full) or self._database.shared:
                with contextlib.suppress(StorageError):  # The next batch will include these events.
                    await self.log.store()
                    if is_full:  # One long step can produce many events, such as requests for approval.
                        await self._stop_if_full()
            await asyncio.wait(either, timeout=_STORE_INTERVAL_SECONDS, return_when=asyncio.FIRST_COMPLETED)
        if not self._stop.done():
            return SHUT_DOWN if work.cancelled() else work.result()
        # The first wait lets the graph finish a write. Cancelling again ends a write that hangs.
        for _ in range(2):
            await asyncio.wait([work], timeout=_UNWIND_SECONDS)
            work.cancel()
        return self._stop.result()

    async def _stream(self) -> RunEnding:
        config: RunnableConfig = {"configurable": {"thread_id": self._thread.storage_id}}
        if self._checked.checkpoint_id:
            config["configurable"] |= {"checkpoint_ns": "", "checkpoint_id": self._checked.checkpoint_id}
        translator = EventTranslator(self._checked.modes)
        try:
            self._began_after = await self._database.latest_checkpoint(self._thread.storage_id)
            async for mode, data in self._agents.graph(self._checked.agent).astream(
                {"messages": await self._messages(config)} if self._checked.messages else None,
                {**config, "callbacks": [self._meter]},
                context=self._context,
                stream_mode=translator.graph_modes,
                durability="sync",
            ):
                for name, content in translator.events(mode, data):
                    if name == "values":
                        name, content = await with_stored_messages(content, self._database, self._thread)
                    self._emit(name, content)
                if mode == "updates":
                    await self._stop_if_full()
        except Exception as error:
            return RunEnding("error", self._describe(error))
        if self._context.failure and self._meter.refusal:
            return RunEnding("error", self._describe(self._meter.refusal))
        if self._context.failure:
            return RunEnding("error", {"error": "AgentError", "message": self._context.failure})
        return RunEnding("success")

    async def _stop_if_full(self) -> None:
        """The graph waits for this check after each step, so a run passes the limit by about one step."""
        try:
            await self._quota.check_growing(self._thread.storage_id)
        except NoRoomError as error:
            self.stop(RunEnding("error", self._describe(error)))

    async def _messages(self, config: RunnableConfig) -> list[dict[str, Any]]:
        """The run's input.

        The last message loses an id that is taken: it would replace the older message, and the agent would
        then answer another one.
        """
        *earlier, last = self._checked.messages
        if "id" in last:
            state = await self._agents.graph().aget_state(config)
            taken = [message.id for message in state.values.get("messages", ())]
            if last["id"] in (*taken, *(message.get("id") for message in earlier)):
                last = {name: value for name, value in last.items() if name != "id"}
        return [*earlier, last]

    def _emit(self, name: str, content: object) -> None:
        self.log.add(name, encode(content, self._thread))

    def _describe(self, error: Exception) -> Failure:
        if isinstance(error, SkillberthError):
            return {"error": type(error).__name__, "message": self._context.mask(str(error))}
        trace = self._context.mask("".join(traceback.format_exception(error)))
        _log.error("a run failed", extra={"run": self._context.run_id, "exception": trace})
        message = f"the run failed with {type(error).__name__}; look for its id in the gateway's log"
        return {"error": "InternalError", "message": message}

    async def _store_ending(self, outcome: RunEnding) -> None:
        runs, run_id = RunStore(self._database), self._context.run_id
        await self.log.store()
        await self._quota.measure(self._thread.storage_id, touch=True)
        if not outcome.roll_back and await runs.finish(run_id, outcome.status, outcome.error):
            return
        # Roll back only while holding the lease. Without it, the later checkpoints may belong to another run.
        if await runs.leases([run_id], renew=True):
            if self._began_after is not None:
                await self._database.drop_checkpoints_after(self._thread.storage_id, self._began_after)
                await self._quota.measure(self._thread.storage_id)
            await runs.finish(run_id, "interrupted", None, rolled_back=True)
