"""Takes a service's audit events to the store. Nothing that records an event waits for the store."""

import asyncio
import contextlib
import logging
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from pathlib import Path
from typing import Protocol

from prometheus_client import Gauge

from skillberth import audit
from skillberth.audit import Action, AuditEvent
from skillberth.audit_handover import Handover
from skillberth.audit_spool import Spool, parsed
from skillberth.audit_store import AuditStoreError

MOST_BYTES = 256 * 2**20
# Beyond this, events that can wait elsewhere do so, which leaves room for those that cannot.
_CROWDED = 0.9
# A commit costs the same for one event as for many, and would compete with the call that made the event.
_BATCH_SECONDS = 0.2
_FIRST_RETRY, _LONGEST_RETRY = 0.1, 2.0
_HANDOVER_SECONDS = 3.0
_FLUSH_SECONDS = 3.0

_log = logging.getLogger(__name__)
_waiting = Gauge("skillberth_audit_events_waiting", "Audit events that the store has yet to commit.")


class Store(Protocol):
    async def append(self, events: Iterable[AuditEvent]) -> None: ...


class Outbox:
    """Keeps each event on disk until the store has committed it."""

    def __init__(
        self,
        store: Store,
        folder: Path,
        source: str,
        handover: Handover | None = None,
        *,
        most_bytes: int = MOST_BYTES,
        sleep: Callable[[float], Awaitable[None]] = asyncio.sleep,
    ) -> None:
        """`source` names the service. A `handover` is needed if the folder ends with the Pod."""
        self._store = store
        self._spool = Spool(folder, most_bytes)
        self._source = source
        self._handover = handover
        self._sleep = sleep
        self._loop = asyncio.get_running_loop()
        self._arrived = asyncio.Event()
        self._unspooled: list[AuditEvent] = []  # A full disk has no room for the report of an overflow.
        _waiting.set_function(lambda: self.added - self.committed)

    @property
    def added(self) -> int:
        """An event is committed once `committed` has reached what this was just after it was added."""
        return self._spool.added

    @property
    def committed(self) -> int:
        return self._spool.removed

    @property
    def crowded(self) -> bool:
        return self._spool.fullness > _CROWDED

    def add(self, event: AuditEvent) -> None:
        """Any thread may call this."""
        self._spool.add(event)
        if not self._arrived.is_set():
            self._loop.call_soon_threadsafe(self._arrived.set)

    @contextlib.asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        """Sends every event that this process records. At the end, it flushes or hands over the rest."""
        unsubscribe = audit.subscribe(self.add)
        tasks = [asyncio.create_task(work) for work in (self._send_forever(), self._hand_over_forever())]
        try:
            yield
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.wait(tasks)
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(_FLUSH_SECONDS):
                    await self._send_all()
            unsubscribe()
            if self._handover:
                await self._handover.update(self._spool, final=True)

    async def _send_forever(self) -> None:
        while True:
            self._arrived.clear()
            await self._send_all()
            await self._arrived.wait()

    async def _send_all(self) -> None:
        pause = 0.0
        while self._spool.segments() or self._spool.overflow or self._unspooled:
            is_behind = len(self._spool.segments()) > 1
            await self._sleep(pause or (0 if is_behind else _BATCH_SECONDS))
            try:
                await self._send_oldest()
            except Exception as error:  # If this task ended, no event would reach the store again.
                if not pause:
                    expected = isinstance(error, AuditStoreError)
                    _log.warning("audit events wait on disk: %s", error, exc_info=not expected)
                pause = min(pause * 2 or _FIRST_RETRY, _LONGEST_RETRY)
            else:
                pause = 0.0

    async def _send_oldest(self) -> None:
        if segment := self._spool.oldest():
            events = []
            with contextlib.suppress(FileNotFoundError):
                events = parsed(segment.path.read_bytes())
            if (damaged := segment.count - len(events)) > 0:
                details = {"reason": "damaged", "source": self._source, "count": damaged}
                identifier = audit.derived_id(details, segment.path.name, [event.id for event in events])
                events.append(AuditEvent(Action.EVENTS_DROPPED, details=details, id=identifier))
            await self._store.append(events)
            self._spool.remove_oldest()
        if self._unspooled:
            await self._store.append(self._unspooled)
            self._unspooled.clear()
        if (lost := self._spool.overflow) and not self.crowded:
            details = {name: lost[name] for name in ("count", "since", "until", "actions", "sessions")}
            details |= {"reason": "overflow", "source": self._source}
            event = AuditEvent(Action.EVENTS_DROPPED, details=details, id=lost["id"])
            audit.log(event)
            before = self._spool.added
            self._spool.add(event)
            if self._spool.added == before:
                self._unspooled.append(event)
            self._spool.forget_overflow()

    async def _hand_over_forever(self) -> None:
        while self._handover:
            added = self.added
            await self._sleep(_HANDOVER_SECONDS)
            if self.committed < added:
                await self._handover.update(self._spool)
            else:
                await self._handover.withdraw()
