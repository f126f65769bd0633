"""Keeps a Store current by listing and then watching."""

import asyncio
import logging
import random
import time
from collections.abc import Callable

from skillberth.kube.client import Api, ApiError, Obj
from skillberth.kube.store import Store

_LONGEST_BACKOFF = 2.0

_log = logging.getLogger(__name__)


class Informer:
    def __init__(
        self, api: Api, *, labels: str = "", fields: str = "", trim: Callable[[Obj], Obj] = lambda obj: obj
    ) -> None:
        """`trim` drops what the owner never reads, before the object is kept."""
        self.api = api
        self.store = Store()
        self.synced = asyncio.Event()
        self._selectors = {"labels": labels, "fields": fields}
        self._trim = trim
        self._broken_since: float | None = time.monotonic()

    @property
    def stale_seconds(self) -> float:
        """How long the watch has been broken; 0 while it works."""
        return 0.0 if self._broken_since is None else time.monotonic() - self._broken_since

    async def refresh(self) -> str:
        """Lists now, so that the store holds every write that finished before this call."""
        objects, listed_at = await self.api.snapshot(metadata_only=False, **self._selectors)
        self.store.replace([self._trim(obj) for obj in objects], listed_at)
        self.synced.set()
        return listed_at

    async def run(self) -> None:
        """Runs until it is cancelled."""
        backoff = 0.1
        while True:
            try:
                position = await self.refresh()
                while True:
                    self._broken_since = None
                    position = await self._follow(position)
                    backoff = 0.1
            except (ApiError, ValueError) as error:
                if self._broken_since is None:
                    self._broken_since = time.monotonic()
                _log.warning("the watch on %s broke: %s", self.api.kind.plural, error)
                await asyncio.sleep(backoff * random.uniform(0.5, 1))
                backoff = min(backoff * 2, _LONGEST_BACKOFF)

    async def _follow(self, position: str) -> str:
        async for change, obj in self.api.watch(position, **self._selectors):
            position = obj["metadata"]["resourceVersion"]
            if change == "DELETED":
                self.store.remove(obj)
            elif change != "BOOKMARK":
                self.store.put(self._trim(obj))
        return position
