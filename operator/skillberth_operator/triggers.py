"""Decides which sessions, pools and warm Pods each change concerns, and how soon."""

import asyncio
from collections.abc import Callable, Iterator

from skillberth.kube import Obj
from skillberth.naming import USER_LABEL, user_key
from skillberth.skills.catalog import CatalogEntry
from skillberth_operator import internal_errors
from skillberth_operator.context import Context
from skillberth_operator.pods import labels
from skillberth_operator.pools.reconciler import ProfileReconciler
from skillberth_operator.sandboxes.delivery import StateSender
from skillberth_operator.sandboxes.pod_index import PodIndex
from skillberth_operator.sandboxes.templates import Templates, spec_changed
from skillberth_operator.sessions.reconciler import SessionReconciler
from skillberth_operator.workqueue import WorkQueue

# Work on a pool waits this many seconds, so that it does not slow the claim or revocation that caused it.
_POOL_DELAY = 0.3
# While skills arrive in bulk, sandboxes take them in batches. A revocation never waits.
_BURST_SIZE = 10
_BURST_DELAY = 1.0
_SWEEP_INTERVAL = 120


class Triggers:
    """Owns the work queues of sessions, profiles and warm Pods, and fills them as the cache changes."""

    def __init__(self, context: Context, pod_index: PodIndex) -> None:
        self._cache = cache = context.cache
        self._clock = context.clock
        self._pod_index = pod_index
        templates, sender = Templates(context), StateSender(context.bundles)
        profiles = ProfileReconciler(context, pod_index, templates, sender)
        self._sessions = SessionReconciler(context, pod_index, templates, profiles, sender)
        self._profiles = profiles
        # There are many workers, because one can wait seconds for a dead keeper.
        self._session_queue = WorkQueue("sessions", self._sessions.reconcile, workers=256, longest_backoff=5)
        self._profile_queue = WorkQueue("profiles", profiles.reconcile, workers=4, longest_backoff=5)
        self._warm_queue = WorkQueue("warm-pods", self._load_warm_pod, workers=8, longest_backoff=5)
        self._burst_started, self._burst_count = 0.0, 0
        self._listening = False  # it is false while `subscribe` replays the objects that exist already

        self._pod_index.subscribe(self._or_wake_everything(self._on_pod))
        cache.sessions.subscribe(self._or_wake_everything(self._on_session))
        cache.profiles.subscribe(self._or_wake_everything(self._on_profile))
        cache.integrations.subscribe(self._or_wake_everything(self._on_integration))
        cache.skills.subscribe(self._or_wake_everything(self._on_skill))
        cache.blocks.subscribe(self._or_wake_everything(self._on_block))
        cache.secrets.subscribe(self._or_wake_everything(self._on_shared_object))
        cache.services.subscribe(self._or_wake_everything(self._on_shared_object))
        cache.user_secrets.subscribe(self._or_wake_everything(self._on_user_object))
        cache.user_states.subscribe(self._or_wake_everything(self._on_user_object))
        self._listening = True

    async def run(self) -> None:
        async with asyncio.TaskGroup() as group:
            for queue in (self._session_queue, self._profile_queue, self._warm_queue):
                group.create_task(queue.run())
            while True:
                self._wake_everything()
                await asyncio.sleep(_SWEEP_INTERVAL)

    def _wake_everything(self) -> None:
        for session in self._cache.sessions.values():
            self._session_queue.add(session["metadata"]["name"])
        for profile in self._cache.profiles.values():
            self._wake_pool(profile["metadata"]["name"], 0)

    def _or_wake_everything(self, trigger: Callable[..., None]) -> Callable[..., None]:
        """If a trigger fails, nobody knows whom the change concerns, and it may be a revocation."""

        def guarded(*change: Obj | None) -> None:
            try:
                trigger(*change)
            except Exception as error:
                internal_errors.report("finding the sessions that a change concerns", error)
                self._wake_everything()

        return guarded

    async def _load_warm_pod(self, name: str) -> float | None:
        again = await self._profiles.load(name)
        if (pod := self._cache.pods.get(name)) and (profile := labels.profile_of(pod)):
            self._profile_queue.add_after(profile, _POOL_DELAY)  # its count of warm Pods may have changed
        return again

    def _on_pod(self, pod: Obj) -> None:
        if session := labels.session_of(pod):
            self._session_queue.add(session["name"])
        else:
            self._warm_queue.add(pod["metadata"]["name"])
        self._profile_queue.add_after(labels.profile_of(pod) or "", _POOL_DELAY)

    def _on_session(self, old: Obj | None, new: Obj | None) -> None:
        if new:
            self._session_queue.add(new["metadata"]["name"])
        elif old:
            self._profile_queue.add_after(old["spec"]["profile"], _POOL_DELAY)

    def _on_profile(self, old: Obj | None, new: Obj | None) -> None:
        if (profile := new or old) and spec_changed(old, new):
            self._wake_profile(profile["metadata"]["name"])

    def _on_integration(self, old: Obj | None, new: Obj | None) -> None:
        if (integration := new or old) and spec_changed(old, new):
            for profile in self._cache.profiles.values():
                if integration["metadata"]["name"] in profile["spec"].get("integrations", ()):
                    self._wake_profile(profile["metadata"]["name"])

    def _on_block(self, old: Obj | None, new: Obj | None) -> None:
        if self._listening and spec_changed(old, new):
            self._wake_everything()

    def _on_shared_object(self, old: Obj | None, new: Obj | None) -> None:
        if self._listening:
            for session in self._cache.sessions.values():
                self._session_queue.add(session["metadata"]["name"])

    def _on_user_object(self, old: Obj | None, new: Obj | None) -> None:
        if (obj := new or old) and self._listening:
            key = obj["metadata"].get("labels", {}).get(USER_LABEL)
            for session in self._cache.sessions.values():
                if key in (None, user_key(session["spec"]["user"])):
                    self._session_queue.add(session["metadata"]["name"])

    def _on_skill(self, old: Obj | None, new: Obj | None) -> None:
        if not self._listening:  # `run` starts by waking everything
            return
        before, after = (CatalogEntry.of(skill) if skill else None for skill in (old, new))
        entry = after or before
        if not entry or before == after:
            return
        # A skill that is not for everyone can hide another of its name, so its arrival may be a revocation.
        only_adds = before is None and entry.enabled and entry.category == "public" and entry.groups is None
        delay = _BURST_DELAY if self._in_burst() and only_adds else 0
        for session in self._sessions_of(entry.owner):
            self._sessions.skills_changed(session)
            if delay:
                self._session_queue.add_after(session["metadata"]["name"], delay)
            else:
                self._session_queue.add(session["metadata"]["name"])
        if entry.owner is None:
            for profile in self._cache.profiles.values():
                self._wake_pool(profile["metadata"]["name"], delay + _POOL_DELAY)

    def _in_burst(self) -> bool:
        now = self._clock.monotonic()
        if now - self._burst_started > _BURST_DELAY:
            self._burst_started, self._burst_count = now, 0
        self._burst_count += 1
        return self._burst_count > _BURST_SIZE

    def _sessions_of(self, user: str | None) -> Iterator[Obj]:
        return (each for each in self._cache.sessions.values() if user in (None, each["spec"]["user"]))

    def _wake_profile(self, name: str) -> None:
        self._wake_pool(name, 0)
        for session in self._cache.sessions.values():
            if session["spec"]["profile"] == name:
                self._sessions.limits_changed(session)
                self._session_queue.add(session["metadata"]["name"])

    def _wake_pool(self, profile: str, delay: float) -> None:
        self._profile_queue.add_after(profile, delay)
        for pod in self._pod_index.pool(profile):
            self._warm_queue.add_after(pod["metadata"]["name"], delay)
