"""Keeps each SkillPack's Skills and status in step with its source."""

from skillberth.kube import Obj, kinds
from skillberth.resources.base import condition, seconds
from skillberth.resources.sources import PackSource
from skillberth_operator.packs import plan as pack_plan
from skillberth_operator.packs import state as pack_state
from skillberth_operator.packs.state import SyncResult
from skillberth_operator.packs.sync import PackSync
from skillberth_operator.skills import state as skill_state
from skillberth_operator.skills.membership import pack_of
from skillberth_operator.skills.state import has_failed
from skillberth_operator.sources.base import Version
from skillberth_operator.sources.fetch import is_pinned
from skillberth_operator.workers.attempts import Attempts
from skillberth_operator.workers.lanes import WorkerLanes, remote_source
from skillberth_operator.workqueue import WorkQueue


class PackController:
    """Starts a PackSync when one is due, and sums the pack's Skills up in its status."""

    def __init__(self, lanes: WorkerLanes) -> None:
        self._lanes = lanes
        self._store = lanes.context.cache.packs
        self._reporter = lanes.context.reporter
        self._queue = WorkQueue("packs", self._reconcile, workers=2)
        self._attempts: Attempts[SyncResult] = Attempts(self._queue.add)
        self._members: dict[str, dict[str, Obj]] = {}
        self._store.subscribe(self._on_pack)
        lanes.context.cache.skills.subscribe(self._on_skill)

    async def run(self) -> None:
        try:
            await self._queue.run()
        finally:
            self._attempts.cancel_all()

    def _on_pack(self, old: Obj | None, new: Obj | None) -> None:
        name = (new or old or {})["metadata"]["name"]
        if new is None:
            self._attempts.forget(name)
            self._forget_if_unused(name)
        if old and new and _differs_in_status_alone(old, new):
            self._sum_up_soon(name)
        else:
            self._queue.add(name)

    def _on_skill(self, old: Obj | None, new: Obj | None) -> None:
        name = (new or old or {})["metadata"]["name"]
        was, now = (pack_of(skill) if skill else None for skill in (old, new))
        if was and was != now:
            del self._members[was][name]
            self._forget_if_unused(was)
        if now and new:
            self._members.setdefault(now, {})[name] = new
            if old and _lacks_bundle(new) and not _lacks_bundle(old):
                self._attempts.make_due(now)
        for pack in filter(None, {was, now}):
            self._sum_up_soon(pack)

    def _sum_up_soon(self, pack: str) -> None:
        """Summing up takes time in proportion to the pack, so a large one is summed up less often."""
        self._queue.add_after(pack, 0.05 + len(self._members.get(pack, ())) / 1000)

    def _forget_if_unused(self, pack: str) -> None:
        if not self._members.get(pack) and not self._store.get(pack):
            self._members.pop(pack, None)

    async def _reconcile(self, name: str) -> float | None:
        stored = self._store.get(name)
        if stored is None or stored["metadata"].get("deletionTimestamp"):
            self._attempts.forget(name)
            return None
        members, inputs = self._members.setdefault(name, {}), pack_state.inputs(stored)
        attempt = self._attempts.current(name, inputs)
        if attempt and not attempt.done():
            return None
        if attempt:
            pack = pack_state.with_outcome(stored, self._attempts.result(name))
            await self._publish(stored, pack, members)
            self._attempts.finish(name, backoff=skill_state.longest_backoff(pack))
            return 0
        known = Version()
        if stored.get("status", {}).get("observedSpec") == inputs and not _has_drifted(stored, members):
            await self._publish(stored, stored, members)
            # A Skill fails if its bundle is lost, and only the pack can store it again.
            needs_bundles = any(_lacks_bundle(skill) for skill in members.values())
            backoff = skill_state.FETCH_BACKOFF if has_failed(stored) or needs_bundles else None
            if (
                delay := self._attempts.seconds_to_next(name, backoff=backoff, interval=_interval(stored))
            ) != 0:
                return delay
            if not needs_bundles and not pack_state.failed_pins(stored):
                known = skill_state.known_version(stored)
        self._attempts.start(name, inputs, PackSync(self._lanes, stored, members).run(known))
        return None

    async def _publish(self, stored: Obj, pack: Obj, members: dict[str, Obj]) -> None:
        pack = pack_state.with_skill_results(pack, members, self._lanes.settings)
        if not await self._reporter.write_status(kinds.SKILL_PACK, self._store, stored, pack["status"]):
            return
        before, now = condition(stored) or {}, condition(pack) or {}
        if now["reason"] == "Syncing" or all(now[key] == before.get(key) for key in ("reason", "message")):
            return
        message = now["message"] or f"{pack['status']['readyCount']} skills at {pack['status']['revision']}."
        self._reporter.event(pack, now["reason"], message, warning=now["reason"] != "Admitted")


def _differs_in_status_alone(old: Obj, new: Obj) -> bool:
    return all(old["metadata"].get(key) == new["metadata"].get(key) for key in ("generation", "annotations"))


def _has_drifted(pack: Obj, members: dict[str, Obj]) -> bool:
    """Whether the Skills differ from what the last sync wrote. After a failed sync, the retry covers that."""
    if has_failed(pack) and "latest" not in pack["status"]:
        return False
    return bool(pack["status"].get("observedSkills") != pack_plan.skills_fingerprint(members))


def _lacks_bundle(skill: Obj) -> bool:
    return (condition(skill, "Checked") or {}).get("reason") == "FetchFailed"


def _interval(pack: Obj) -> float | None:
    source = remote_source(PackSource.model_validate(pack["spec"]["source"]))
    return None if source and is_pinned(source) else seconds(pack["spec"].get("interval", "10m"))
