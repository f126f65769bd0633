"""A Secret that outlives a service's Pod, and holds the audit events that the store has not taken from it.

It exists only while the store is away. It holds the oldest events, as many as fit, and counts the others.
The operator takes it over once the Pod is gone.

With it the operator needs no volume, and etcd takes no writes for ordinary events.
"""

import asyncio
import base64
import contextlib
import gzip
import json
import logging
import time

from skillberth.audit import FORMAT_VERSION, Action, AuditEvent, derived_id
from skillberth.audit_spool import Segment, Spool, parsed
from skillberth.kube import ApiError, Kube, Obj, kinds
from skillberth.logs import timestamp
from skillberth.naming import CONTENT_LABEL, FORMAT_ANNOTATION, users_namespace

_CONTENT = "audit-handover"
SELECTOR = f"{CONTENT_LABEL}={_CONTENT}"
MOST_BYTES = 900_000  # A Secret holds 1 MiB.
_CALL_SECONDS = 5

_log = logging.getLogger(__name__)


class Handover:
    """The Secret of one Pod. It is in the users' namespace, where both operator and gateway may write."""

    def __init__(self, kube: Kube, pod: str, source: str) -> None:
        self._secrets = kube.api(kinds.SECRET, users_namespace(kube.namespace))
        self._name = f"{_CONTENT}-{pod}"
        self._pod = pod
        self._source = source
        self._may_exist = True  # An earlier process of this Pod may have made it.
        self._written: tuple[int, int, int] | None = None
        self._full_from: int | None = None  # It is full, and begins at this position of the spool.

    async def update(self, spool: Spool, *, final: bool = False) -> None:
        """`final` says that the process ends in order, so that no later event can be missing."""
        overflowed = spool.overflow["count"] if spool.overflow else 0
        state = (spool.added, spool.removed, overflowed)
        if not (waiting := spool.added - spool.removed + overflowed):
            await self.withdraw()
        # Rewriting a full Secret would save no event, and would load etcd for as long as the store is away.
        elif final or (state != self._written and spool.removed != self._full_from):
            first = spool.removed
            packed, is_full = await asyncio.to_thread(_packed, spool.segments())
            about = {"pod": self._pod, "source": self._source, "waiting": waiting}
            about |= {"final": final, "time": timestamp(time.time())}
            files = {"about.json": json.dumps(about).encode(), "events.jsonl.gz": packed}
            metadata = {
                "name": self._name,
                "labels": {CONTENT_LABEL: _CONTENT},
                "annotations": {FORMAT_ANNOTATION: str(FORMAT_VERSION)},
            }
            data = {name: base64.b64encode(content).decode() for name, content in files.items()}
            self._may_exist = True
            try:
                async with asyncio.timeout(_CALL_SECONDS):
                    await self._secrets.apply({"metadata": metadata, "data": data})
                self._written, self._full_from = state, first if is_full else None
            except (ApiError, TimeoutError) as error:
                _log.warning("waiting audit events would end with this Pod: %s", error)

    async def withdraw(self) -> None:
        if self._may_exist:
            with contextlib.suppress(ApiError, TimeoutError):
                async with asyncio.timeout(_CALL_SECONDS):
                    await self._secrets.delete(self._name)
                self._may_exist, self._written, self._full_from = False, None, None


def _packed(segments: list[Segment]) -> tuple[bytes, bool]:
    """The oldest events, and whether others did not fit."""
    packed = b""
    for segment in segments:
        with contextlib.suppress(FileNotFoundError):  # The store has taken it meanwhile.
            more = gzip.compress(segment.path.read_bytes(), compresslevel=3)
            if len(packed) + len(more) > MOST_BYTES:
                return packed, True
            packed += more
    return packed, False


def pod_of(secret: Obj) -> str:
    return str(secret["metadata"]["name"]).removeprefix(f"{_CONTENT}-")


def left_in(secret: Obj, *, now: float) -> tuple[list[AuditEvent], AuditEvent | None]:
    """What a Pod that is gone has left, and an `events.dropped` for what it could not leave."""
    about = json.loads(base64.b64decode(secret["data"]["about.json"]))
    events = parsed(gzip.decompress(base64.b64decode(secret["data"].get("events.jsonl.gz") or "")))
    missing = max(about["waiting"] - len(events), 0)
    if missing or not about["final"]:
        details = {
            "reason": "pod-lost",
            "source": about["source"],
            "pod": about["pod"],
            "count": missing if about["final"] else None,
            "atLeast": missing,
            "since": events[-1].time if missing and events else about["time"],
            "until": about["time"] if about["final"] else timestamp(now),
        }
        identifier = derived_id(secret["metadata"]["uid"], Action.EVENTS_DROPPED)
        return events, AuditEvent(Action.EVENTS_DROPPED, details=details, id=identifier)
    return events, None
