"""Finds one page of events through the index.

The index is one table of hashed terms, so that every filter is the same range scan on both databases.
"""

import heapq
import json
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, fields
from datetime import datetime
from typing import Any, NamedTuple, Self

from skillberth.audit import Action, AuditEvent
from skillberth.audit_store import LARGEST_PAGE, EventFilter
from skillberth.inventory.reach import HostQuery
from skillberth_audit.database import Transaction
from skillberth_audit.entries import milliseconds, term

_PAGE_BYTES = 2 * 2**20
_ROWS_AT_ONCE = 100
_FAR = 2**62
_APPROVALS = (Action.APPROVAL_REQUESTED, Action.APPROVAL_ENDED)
_TIMES = ("since", "until")

_Key = tuple[int, int]  # When an event happened, and its number.


class _Match(NamedTuple):
    key: _Key
    body: str
    event: dict[str, Any]


@dataclass(frozen=True, slots=True)
class Question:
    wanted: EventFilter
    host: HostQuery | None
    after: _Key  # Neither this key nor the next is included.
    before: _Key
    limit: int
    newest_first: bool

    @classmethod
    def parse(cls, parameters: Mapping[str, str]) -> Self:
        """Raises ValueError. An unknown filter is refused, because ignoring it would give wrong events."""
        given: dict[str, Any] = dict(parameters)
        cursor, limit, order = (
            given.pop("cursor", ""),
            given.pop("limit", "100"),
            given.pop("order", "oldest"),
        )
        if unknown := given.keys() - {field.name for field in fields(EventFilter)}:
            raise ValueError(f"there is no filter {min(unknown)!r}")
        if not (re.fullmatch(r"[0-9]{1,4}", limit) and 1 <= int(limit) <= LARGEST_PAGE):
            raise ValueError(f"limit must be between 1 and {LARGEST_PAGE}")
        if order not in ("oldest", "newest"):
            raise ValueError("order must be oldest or newest")
        given |= {name: _time(name, given[name]) for name in _TIMES if name in given}
        wanted = EventFilter(**given)
        after = (milliseconds(wanted.since) if wanted.since else -_FAR, 0)
        before = (milliseconds(wanted.until) if wanted.until else _FAR, 0)
        if cursor and order == "newest":
            before = min(before, _key(cursor))
        elif cursor:
            after = max(after, _key(cursor))
        host = None if wanted.host is None else HostQuery.parse(wanted.host)
        return cls(wanted, host, after, before, int(limit), order == "newest")


def page(transaction: Transaction, question: Question) -> str:
    """The reply, as JSON. It holds the stored bodies as they are."""
    bodies: list[str] = []
    size, last, cursor = 0, (0, 0), None
    for match in _matches(transaction, question):
        if len(bodies) == question.limit or size >= _PAGE_BYTES:
            cursor = f"{last[0]}.{last[1]}"
            break
        bodies.append(match.body)
        size, last = size + len(match.body), match.key
    return f'{{"events":[{",".join(bodies)}],"cursor":{json.dumps(cursor)}}}'


def _matches(transaction: Transaction, question: Question) -> Iterator[_Match]:
    """A session and a host can each match in several ways, and every combination is one scan."""
    wanted, host = question.wanted, question.host
    # A scan follows its first term, so the rarer kinds come first.
    names = ("skill", "actor", "user", "integration", "action")
    common = [term(name, value) for name in names if (value := getattr(wanted, name)) is not None]
    scans: list[Iterator[_Match]] = []
    for of_session in _session_terms(transaction, wanted.session):
        if host is None:
            scans.append(_scan(transaction, [*of_session, *common], question))
            continue
        at_host = term("host", host.host, host.port) if host.port else term("host", host.host)
        scans.append(_scan(transaction, [*of_session, *common[:-1], at_host, *common[-1:]], question))
        for action in _APPROVALS:
            approvals = _scan(transaction, [term("action", action), *of_session, *common], question)
            scans.append(match for match in approvals if _approves_call_to(transaction, match.event, host))
    merged = heapq.merge(*scans, key=lambda match: match.key, reverse=question.newest_first)
    return (match for match in merged if wanted.uid is None or match.event.get("uid") in (None, wanted.uid))


def _session_terms(transaction: Transaction, session: str | None) -> list[list[int]]:
    """The gateway's events name no session until a run has a sandbox, so those of its thread count too."""
    if session is None:
        return [[]]
    named = (match.event for match in _scan(transaction, [term("thread of", session)], _EVERYTHING))
    threads = {term("thread", event["user"], event["details"].get("thread")) for event in named}
    return [[each] for each in (term("session", session), *threads)]


def _approves_call_to(transaction: Transaction, approval: dict[str, Any], host: HostQuery) -> bool:
    """An approval names only its call. One that names a host as well is found by that."""
    details = approval["details"]
    call = term("call", approval["session"], details.get("call"))
    calls = (match.event["details"] for match in _scan(transaction, [call], _EVERYTHING))
    return not details.get("host") and any(host.is_at(each.get("host"), each.get("port")) for each in calls)


def _scan(transaction: Transaction, terms: list[int], question: Question) -> Iterator[_Match]:
    """The events that have all the terms. Unlike joins, subqueries keep the order in which they are tried."""
    same_event = "other.term = ? AND other.happened = first.happened AND other.number = first.number"
    conditions = ["term = ?"] if terms else []
    conditions += [f"(SELECT 1 FROM audit_terms other WHERE {same_event}) = 1" for _ in terms[1:]]
    conditions += ["(happened, number) > (?, ?)", "(happened, number) < (?, ?)"]
    order = "DESC" if question.newest_first else "ASC"
    statement = (
        "SELECT happened, number, (SELECT body FROM audit_events event WHERE event.number = first.number)"
        f" FROM {'audit_terms' if terms else 'audit_events'} first WHERE {' AND '.join(conditions)}"
        f" ORDER BY happened {order}, number {order} LIMIT {_ROWS_AT_ONCE}"
    )
    after, before = question.after, question.before
    while True:
        rows = transaction.run(statement, *terms, *after, *before)
        for happened, number, body in rows:
            if event := _event(body):
                yield _Match((happened, number), body, event)
        if len(rows) < _ROWS_AT_ONCE:
            return
        after, before = (after, rows[-1][:2]) if question.newest_first else (rows[-1][:2], before)


def _event(body: Any) -> dict[str, Any] | None:
    """None if someone has removed or destroyed the row. The others must stay readable."""
    try:
        event: dict[str, Any] = json.loads(body)
        AuditEvent.from_json(event).to_json()
    except (KeyError, TypeError, ValueError):
        return None
    return event


def _time(name: str, text: str) -> datetime:
    with suppress(ValueError):
        if (moment := datetime.fromisoformat(text)).tzinfo:
            return moment
    raise ValueError(f"{name} must be a time with a zone, such as 2026-01-31T09:00:00Z")


def _key(cursor: str) -> _Key:
    if not (found := re.fullmatch(r"(-?[0-9]{1,18})\.([0-9]{1,18})", cursor)):
        raise ValueError("cursor must be that of an earlier page")
    return int(found[1]), int(found[2])


_EVERYTHING = Question.parse({})
