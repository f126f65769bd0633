"""The client of the audit store, the service that keeps audit events."""

import json
import os
from collections.abc import AsyncIterator, Iterable, Iterator
from dataclasses import dataclass, fields
from datetime import datetime
from pathlib import Path
from typing import Any, Self

import aiohttp

from skillberth.audit import AuditEvent
from skillberth.errors import SkillberthError

POD = "skillberth-audit-0"
PORT = 8000  # It is open to the network, so each call needs a key.
LOOPBACK_PORT = 8001  # It only reads, and needs no key, because only a port-forward reaches it.
KEYS_DIR = Path("/etc/skillberth/audit")
LONGEST_EVENT_BYTES = 2**19
LONGEST_BATCH_BYTES = 2**20
LARGEST_PAGE = 1000
EXCERPT_CHARACTERS = 4096  # This much is kept of what cannot be stored whole.

_APPEND_TIMEOUT = aiohttp.ClientTimeout(total=20, sock_connect=3)
_READ_TIMEOUT = aiohttp.ClientTimeout(total=70, sock_connect=3)
_VERIFY_TIMEOUT = aiohttp.ClientTimeout(sock_connect=3, sock_read=60)  # The store sends spaces meanwhile.


class AuditStoreError(SkillberthError):
    """The store did not do it. `status` is 400 for a wrong filter or cursor, and 0 if nothing answered."""

    def __init__(self, message: str, status: int = 0) -> None:
        super().__init__(message)
        self.status = status


@dataclass(frozen=True, slots=True, kw_only=True)
class EventFilter:
    """An event must match every field that is set. Times need a time zone."""

    user: str | None = None
    actor: str | None = None
    session: str | None = None  # It also finds what the gateway did in the session's thread.
    uid: str | None = None  # It leaves out the events of other sessions that had the same name.
    skill: str | None = None
    integration: str | None = None
    host: str | None = None  # NAME or NAME:PORT. It also finds the approvals of calls to that host.
    action: str | None = None
    since: datetime | None = None
    until: datetime | None = None  # An event at exactly this time is left out.

    def to_parameters(self) -> dict[str, str]:
        values = {field.name: getattr(self, field.name) for field in fields(self)}
        return {name: str(value) for name, value in values.items() if value is not None}


def named(event: AuditEvent, kind: str) -> list[str]:
    """The skills or the Integrations that an event names, alone or in a list. `kind` is in the singular."""
    listed = event.details.get(f"{kind}s")
    names = [event.details.get(kind), *(listed if isinstance(listed, list) else ())]
    return [name for name in names if isinstance(name, str)]


@dataclass(frozen=True, slots=True)
class Page:
    events: list[AuditEvent]
    cursor: str | None  # It gives the next page, and is None on the last.


@dataclass(frozen=True, slots=True)
class Verification:
    """The result of checking the chain. Without problems, it is whole."""

    events: int
    expired: int  # So many older events were removed by retention.
    head: str  # NUMBER:HASH of the newest event
    problems: list[str]


class AuditStore:
    """It may be made outside an event loop. Close it, or use it with `async with`."""

    def __init__(self, url: str, keys_dir: Path | None = None, *, key: str = "") -> None:
        """A service has its keys in `keys_dir`. The command line gives the one `key` that it needs."""
        self._url = url
        self._keys_dir = keys_dir
        self._key = key
        self._session: aiohttp.ClientSession | None = None

    @classmethod
    def from_environment(cls) -> Self | None:
        """The store that the chart gave this service, or None if the Helm value audit.enabled is false."""
        url = os.environ.get("SKILLBERTH_AUDIT_URL")
        return cls(url, Path(os.environ.get("SKILLBERTH_AUDIT_KEYS_DIR", KEYS_DIR))) if url else None

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        if self._session:
            await self._session.close()
            self._session = None

    async def append(self, events: Iterable[AuditEvent]) -> None:
        """Returns once all are committed. After an error, send them all again: a repeat is stored once.

        No event's content causes an error, so one bad event cannot hold up the others.
        """
        for batch in _batches(map(_line, events)):
            await self._call("POST", "/v1/events", "append", data=batch, timeout=_APPEND_TIMEOUT)

    async def query(
        self, wanted: EventFilter, cursor: str | None = None, limit: int = 100, *, newest_first: bool = False
    ) -> Page:
        """One page, in the order of the events' times. Large events make it shorter than `limit`."""
        paging = {"limit": str(limit), "order": "newest" if newest_first else "oldest"}
        parameters = wanted.to_parameters() | paging | ({"cursor": cursor} if cursor else {})
        page = await self._call("GET", "/v1/events", "read", params=parameters, timeout=_READ_TIMEOUT)
        return Page([AuditEvent.from_json(event) for event in page["events"]], page["cursor"])

    async def pages(self, wanted: EventFilter) -> AsyncIterator[list[AuditEvent]]:
        """Every match, oldest first."""
        cursor = None
        while True:
            page = await self.query(wanted, cursor, LARGEST_PAGE)
            yield page.events
            if not (cursor := page.cursor):
                return

    async def verify(self, head: str | None = None) -> Verification:
        """`head` is that of an earlier verification, which the chain must still hold."""
        parameters = {"head": head} if head else {}
        found = await self._call("GET", "/v1/verify", "read", params=parameters, timeout=_VERIFY_TIMEOUT)
        return Verification(*(found[field.name] for field in fields(Verification)))

    async def volume_used(self) -> float:
        """The share of its room that the store has used. It is 0 with PostgreSQL."""
        return float((await self._call("GET", "/ready", "read", timeout=_APPEND_TIMEOUT))["volumeUsed"])

    async def _call(self, method: str, path: str, right: str, **options: Any) -> Any:
        self._session = self._session or aiohttp.ClientSession()
        try:
            # The key is read for each call, so that a new one needs no restart.
            key = (self._keys_dir / right).read_text().strip() if self._keys_dir else self._key
            headers = {"X-API-Key": key} if key else {}
            async with self._session.request(method, self._url + path, headers=headers, **options) as reply:
                if reply.status != 200:
                    raise AuditStoreError(f"the audit store says: {(await reply.text())[:500]}", reply.status)
                answer = await reply.json()
        except (aiohttp.ClientError, OSError, ValueError) as error:
            cause = str(error) or "it did not answer in time"
            raise AuditStoreError(f"cannot use the audit store: {cause}; try `skillberth doctor`") from None
        if "error" in answer:  # A long answer has begun before its outcome is known.
            raise AuditStoreError(f"the audit store says: {answer['error']}", 503)
        return answer


def _line(event: AuditEvent) -> bytes:
    """Details that are too large, or that JSON cannot express, give way to an excerpt."""
    data = event.to_json()
    try:
        if len(line := json.dumps(data, default=str, allow_nan=False)) <= LONGEST_EVENT_BYTES:
            return line.encode()
        excerpt = json.dumps(data["details"], default=str)
    except (TypeError, ValueError):
        excerpt = ascii(data["details"])
    except RecursionError:
        excerpt = "The details were nested too deeply."
    data["details"] = {"excerpt": excerpt[:EXCERPT_CHARACTERS]}
    return json.dumps(data, default=str)[:LONGEST_EVENT_BYTES].encode()


def _batches(lines: Iterable[bytes]) -> Iterator[bytes]:
    batch = bytearray()
    for line in lines:
        if batch and len(batch) + len(line) >= LONGEST_BATCH_BYTES:
            yield bytes(batch)
            batch.clear()
        batch += line + b"\n"
    if batch:
        yield bytes(batch)
