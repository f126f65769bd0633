"""Notices from a user's credentials that they have left a group, and stores that for every part to obey."""

import asyncio
import logging
from dataclasses import replace
from typing import Protocol
from weakref import WeakValueDictionary

from skillberth import audit
from skillberth.kube import ApiError, Informer
from skillberth.skills import groups
from skillberth.skills.groups import GroupRecord, Statement
from skillberth_gateway.auth.caller import Caller
from skillberth_gateway.storage.database import StorageError

_STORE_SECONDS = 3

_log = logging.getLogger(__name__)


class RecordLibrary(Protocol):
    """The part of the gateway's library that follows users' records."""

    user_states: Informer

    @property
    def follows_user_states(self) -> bool: ...

    def group_record(self, user: str) -> GroupRecord | None: ...

    async def announce(self, user: str | None, informer: Informer, name: str = "") -> None: ...


class Memberships:
    """Compares each credential with its user's record. It writes only when a credential changes that."""

    def __init__(self, library: RecordLibrary) -> None:
        self._library = library
        self._states = library.user_states
        self._storing: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()
        # What Kubernetes has not taken yet, by user and series. The user's next request tries again.
        self._unstored: dict[str, dict[str, Statement]] = {}

    def knows(self, user: str) -> bool:
        return self._states.store.get(groups.config_map_name(user)) is not None

    async def confirmed(self, caller: Caller) -> Caller:
        """The caller, without the groups that a newer credential has shown them to have left."""
        user, seen = caller.user, Statement(caller.groups, caller.issued)
        pending = self._unstored.get(user, {})
        record = self._library.group_record(user)
        if pending or record is None or record.after(caller.series, seen) != record:
            known = pending.get(caller.series, seen)
            pending = self._unstored[user] = {
                **pending,
                caller.series: max(seen, known, key=lambda s: s.issued),
            }
            await self._try_to_store(user, [*pending.items(), (caller.series, seen)])
            record = _after(self._library.group_record(user), [*pending.items(), (caller.series, seen)])
        return replace(caller, groups=groups.still_held(caller.groups, record))

    async def _try_to_store(self, user: str, statements: list[tuple[str, Statement]]) -> None:
        """A failure refuses nobody, because chat has to go on while Kubernetes is away."""
        if not self._library.follows_user_states:
            return
        pending = self._unstored[user]
        try:
            async with asyncio.timeout(_STORE_SECONDS), self._storing.setdefault(user, asyncio.Lock()):
                while not await self._store(user, statements):
                    pass
        except (ApiError, StorageError, TimeoutError) as error:
            _log.warning("a user's groups were not stored: %r", error, extra={"user": user})
        else:
            if self._unstored.get(user) is pending:
                del self._unstored[user]

    async def _store(self, user: str, statements: list[tuple[str, Statement]]) -> bool:
        """Returns False if another replica wrote first."""
        api, name = self._states.api, groups.config_map_name(user)
        stored = await api.get(name)
        before = GroupRecord.from_config_map(stored)
        record = _after(before, statements)
        if stored and record == before:
            self._states.store.put(stored)
            return True
        wanted = record.to_config_map(user)
        if stored:
            wanted["metadata"]["resourceVersion"] = stored["metadata"]["resourceVersion"]
        try:
            self._states.store.put(await (api.replace(wanted) if stored else api.create(wanted)))
        except ApiError as error:
            if error.status == 409:
                return False
            raise
        if (had_left := before.left.keys() if before else set()) != record.left.keys():
            left, rejoined = sorted(record.left.keys() - had_left), sorted(had_left - record.left.keys())
            audit.emit(audit.Action.GROUPS_CHANGED, user=user, left=left, rejoined=rejoined)
            await self._library.announce(user, self._states, name)
        return True


def _after(record: GroupRecord | None, statements: list[tuple[str, Statement]]) -> GroupRecord:
    """A record that cannot be read is begun anew."""
    record = record or GroupRecord()
    for series, statement in statements:
        record = record.after(series, statement)
    return record
