"""The kopf adapter: watch events go into the cache, and controllers subscribe to that.

Only `on.event` is used. kopf's other handlers would add finalizers, or copy each spec into an annotation.
"""

import asyncio
import contextlib
import logging
from typing import Any

import kopf

from skillberth.kube import ApiError, Informer, Kube, Store, kinds
from skillberth.kube.kinds import Kind
from skillberth.kube.store import version
from skillberth.kube.writers import with_writers
from skillberth.naming import CONTENT_LABEL, users_namespace
from skillberth.skills import user_state
from skillberth_operator.clock import Clock
from skillberth_operator.context import Cache
from skillberth_operator.integrations import egress_proxy
from skillberth_operator.pods import labels
from skillberth_operator.watch_progress import WatchProgress

_SWEEP_INTERVAL = 60
_SWEEP_AFTER_RELIST = 1

_log = logging.getLogger(__name__)


class _NoDiffBase(kopf.DiffBaseStorage):
    """kopf would copy each object three times for every event, for a diff that no handler here reads."""

    def build(self, **_: Any) -> kopf.BodyEssence:
        return {}

    def fetch(self, **_: Any) -> None:
        return None

    def store(self, **_: Any) -> None:
        return None


class Watcher:
    """Keeps the cache current, and knows for how long each part of it has not been."""

    def __init__(self, kube: Kube, clock: Clock) -> None:
        self._clock = clock
        self._kube = kube
        users = users_namespace(kube.namespace)
        self._informers = {
            # With kopf, a start would list thousands of Skills three times, and a sweep again each minute.
            "skills": Informer(kube.api(kinds.SKILL)),
            # kopf allows only one namespace and selector for a kind.
            "secrets": Informer(kube.api(kinds.SECRET), fields="type=Opaque"),
            "user_secrets": Informer(kube.api(kinds.SECRET, users), labels=f"{CONTENT_LABEL}=credential"),
            "user_states": Informer(kube.api(kinds.CONFIG_MAP, users), labels=user_state.SELECTOR),
            "services": Informer(kube.api(kinds.SERVICE), fields=f"metadata.name={egress_proxy.SERVICE}"),
        }
        self.cache = Cache()
        for name, informer in self._informers.items():
            informer.store = getattr(self.cache, name)
        self._watched: dict[Kind, tuple[Store, str]] = {
            kinds.SKILL_PACK: (self.cache.packs, ""),
            kinds.SKILL_BLOCK: (self.cache.blocks, ""),
            kinds.INTEGRATION: (self.cache.integrations, ""),
            kinds.PROFILE: (self.cache.profiles, ""),
            kinds.SESSION: (self.cache.sessions, ""),
            kinds.POD: (self.cache.pods, labels.MANAGED_SELECTOR),
        }
        self._relisted = {kind: asyncio.Event() for kind in self._watched}
        self._progress = {kind: WatchProgress() for kind in self._watched}
        self.kopf_started = asyncio.Event()

    def stale_seconds(self) -> dict[str, float]:
        """How long each watch has been broken; 0 for one that works."""
        now = self._clock.monotonic()
        return {
            **{kind.plural: progress.stale_seconds(now) for kind, progress in self._progress.items()},
            **{name: informer.stale_seconds for name, informer in self._informers.items()},
        }

    async def fill(self) -> None:
        """Lists everything once. kopf does not tell when its own lists are complete."""
        for kind in self._watched:
            await self._load(kind)
        for informer in self._informers.values():
            await informer.refresh()

    async def run(self) -> None:
        async with asyncio.TaskGroup() as group:
            for informer in self._informers.values():
                group.create_task(informer.run())
            for kind in self._watched:
                group.create_task(self._sweep(kind))
            await kopf.operator(
                registry=self._registry(),
                settings=self._settings(),
                namespaces=[self._kube.namespace],
                standalone=True,
                ready_flag=self.kopf_started,
            )
            raise RuntimeError("kopf stopped watching")

    async def _load(self, kind: Kind) -> None:
        store, selector = self._watched[kind]
        objects, listed_at = await self._kube.api(kind).snapshot(labels=selector)
        store.reset(objects, listed_at)
        self._progress[kind].start_at(int(listed_at))

    def _settings(self) -> kopf.OperatorSettings:
        settings = kopf.OperatorSettings()
        settings.scanning.disabled = True  # so that a Role is enough
        settings.posting.enabled = False
        settings.persistence.diffbase_storage = _NoDiffBase()
        settings.networking.request_timeout = 30
        settings.networking.connect_timeout = 10
        settings.watching.server_timeout = 270
        settings.watching.client_timeout = 300
        settings.watching.label_selectors["", "v1", "pods"] = labels.MANAGED_SELECTOR
        return settings

    def _registry(self) -> kopf.OperatorRegistry:
        registry = kopf.OperatorRegistry()
        kopf.on.login(registry=registry)(kopf.login_with_service_account)
        for kind in self._watched:
            group, _, api_version = kind.api_version.rpartition("/")
            kopf.on.event(group, api_version, kind.plural, id=kind.plural, param=kind, registry=registry)(
                self._seen
            )
        return registry

    async def _seen(self, event: Any, param: Any = None, **_: Any) -> None:
        store, obj = self._watched[param][0], with_writers(event["object"])
        self._progress[param].delivered(version(obj))
        if event["type"] == "DELETED":
            store.remove(obj)
        else:
            store.put(obj)
        if event["type"] is None:
            self._relisted[param].set()

    async def _sweep(self, kind: Kind) -> None:
        """After a broken watch kopf lists again, but says nothing of what was deleted in the gap."""
        store, relisted = self._watched[kind][0], self._relisted[kind]
        while True:
            with contextlib.suppress(TimeoutError):
                # An empty list brings no event at all, so a kind with few objects is checked more often.
                await asyncio.wait_for(relisted.wait(), _SWEEP_INTERVAL if len(store) > 100 else 15)
            while relisted.is_set():
                relisted.clear()
                await asyncio.sleep(_SWEEP_AFTER_RELIST)
            try:
                await self._compare_with_list(kind)
            except ApiError as error:
                _log.warning("%s were not swept: %s", kind.plural, error)
                self._progress[kind].list_failed(self._clock.monotonic())
                relisted.set()

    async def _compare_with_list(self, kind: Kind) -> None:
        store, selector = self._watched[kind]
        seen_before = store.newest
        present, listed_at = await self._kube.api(kind).snapshot(labels=selector, metadata_only=True)
        if int(listed_at) < seen_before:
            _log.warning("%s went back to an older version, as after a restore of etcd", kind.plural)
            await self._load(kind)
        else:
            store.retain((obj["metadata"]["name"] for obj in present), listed_at)
        self._progress[kind].listed(max(map(version, present), default=0), self._clock.monotonic())
