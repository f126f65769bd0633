"""Keeps a Store current by listing and then watching."""

import asyncio
import logging
import random
import time
from collections.abc import Callable

from skillberth.kube.client import Api, Obj
from skillberth.kube.errors import ApiError
from skillberth.kube.store import Store

_LONGEST_BACKOFF = 2.0
_SHORTEST_WATCH_SECONDS = 1.0

_log = logging.getLogger(__name__)


class Informer:
    """Owns the Store of one kind, and knows how long that has been out of date."""

    def __init__(
        self,
        api: Api,
        *,
        labels: str = "",
        fields: str = "",
        trim: Callable[[Obj], Obj] = lambda obj: obj,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        """`trim` drops what the owner never reads, before the object is kept."""
        self.api = api
        self.store = Store()
        self.synced = asyncio.Event()
        self._selectors = {"labels": labels, "fields": fields}
        self._trim = trim
        self._clock = clock
        self._broken_since: float | None = clock()
        self._refused_since: float | None = None
        self._listed_at: str | None = None

    @property
    def stale_seconds(self) -> float:
        """How long the watch has been broken; 0 while it works."""
        return 0.0 if self._broken_since is None else self._clock() - self._broken_since

    @property
    def refused_seconds(self) -> float:
        """How long the watch has been broken although the API server answers; 0 during an outage."""
        return 0.0 if self._refused_since is None else self._clock() - self._refused_since

    async def refresh(self) -> str:
        """Lists now, so that the store holds every write that finished before this call."""
        seen_before = self.store.newest
        objects, listed_at = await self.api.snapshot(metadata_only=False, **self._selectors)
        objects = [self._trim(obj) for obj in objects]
        if int(listed_at) < seen_before:
            _log.warning("%s went back to an older version, as after a restore of etcd", self.api.kind.plural)
            self.store.reset(objects, listed_at)
        else:
            self.store.replace(objects, listed_at)
        self.synced.set()
        self._listed_at = listed_at
        return listed_at

    async def run(self) -> None:
        """Runs until it is cancelled. It starts from an earlier `refresh`, if there was one."""
        backoff, position = 0.1, self._listed_at
        while True:
            try:
                position = position or await self.refresh()
                while True:
                    self._broken_since = self._refused_since = None
                    position = await self._follow(position)
                    backoff = 0.1
            except Exception as error:  # if this task ended, the store would look current for ever
                self._note_failure(error)
                position = None
                await asyncio.sleep(backoff * random.uniform(0.5, 1))
                backoff = min(backoff * 2, _LONGEST_BACKOFF)

    def _note_failure(self, error: Exception) -> None:
        expected = isinstance(error, ApiError)
        _log.warning("the watch on %s broke: %s", self.api.kind.plural, error, exc_info=not expected)
        if self._broken_since is None:
            self._broken_since = self._clock()
        if isinstance(error, ApiError) and (error.status in (0, 410, 429) or error.status >= 500):
            self._refused_since = None
        elif self._refused_since is None:
            self._refused_since = self._clock()

    async def _follow(self, start: str) -> str:
        position, began = start, self._clock()
        async for change, obj in self.api.watch(position, **self._selectors):
            position = obj["metadata"]["resourceVersion"]
            if change == "DELETED":
                self.store.remove(obj)
            elif change != "BOOKMARK":
                self.store.put(self._trim(obj))
        if position == start and self._clock() - began < _SHORTEST_WATCH_SECONDS:
            raise ApiError(0, "the server closed it at once")  # the backoff then prevents a busy loop
        return position
