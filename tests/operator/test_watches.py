"""That a broken watch is noticed, and that the operator never stops following a keeper."""

from types import SimpleNamespace

import pytest

from skillberth import audit
from skillberth.kube import kinds
from skillberth_operator import process
from skillberth_operator.sandboxes import keeper_client
from skillberth_operator.sandboxes.keeper_client import KeeperClient, KeeperError
from skillberth_operator.watch_progress import WatchProgress
from skillberth_operator.watching import Watcher
from tests.support.stub_api import MovedClock
from tests.support.waiting import eventually


@pytest.mark.parametrize(
    ("steps", "stale"),
    [
        ([("listed", 10, 1)], 0),
        ([("delivered", 12), ("listed", 12, 1)], 0),
        ([("listed", 12, 1)], 99),
        ([("listed", 12, 1), ("delivered", 11), ("listed", 13, 16)], 99),
        ([("listed", 12, 1), ("delivered", 12)], 0),
        ([("list_failed", 1), ("list_failed", 2)], 99),
        ([("list_failed", 1), ("listed", 10, 2)], 0),
    ],
)
def test_a_watch_is_stale_from_when_a_list_shows_what_it_has_not_delivered(steps, stale):
    progress = WatchProgress()
    progress.start_at(10)
    for step, *arguments in steps:
        getattr(progress, step)(*arguments)
    assert progress.stale_seconds(100) == stale


class ListedPacks:
    """An API server that has only SkillPacks, and only lists."""

    namespace = "skillberth"

    def __init__(self, version, interval="10m"):
        self.set(version, interval)

    def set(self, version, interval):
        self.pack = {
            "metadata": {"name": "tides", "uid": "tides", "resourceVersion": str(version)},
            "spec": {"interval": interval},
        }

    def api(self, kind, namespace=None):
        async def snapshot(**_):
            return [self.pack] if kind == kinds.SKILL_PACK else [], self.pack["metadata"]["resourceVersion"]

        return SimpleNamespace(kind=kind, snapshot=snapshot)


async def test_a_broken_watch_makes_the_operator_unready_until_it_has_caught_up():
    kube, clock = ListedPacks(10), MovedClock()
    watcher = Watcher(kube, clock)
    await watcher.fill()

    def probe():
        return process.readiness({"skillpacks": watcher.stale_seconds()["skillpacks"]})

    kube.set(11, interval="1m")
    await watcher._compare_with_list(kinds.SKILL_PACK)
    assert probe().status == 200
    clock.elapsed += 31
    assert (probe().status, "skillpacks" in probe().text) == (503, True)

    await watcher._seen({"type": "MODIFIED", "object": kube.pack}, kinds.SKILL_PACK)
    assert probe().status == 200


async def test_the_cache_follows_a_restore_of_etcd_to_older_versions():
    kube = ListedPacks(10)
    watcher = Watcher(kube, MovedClock())
    await watcher.fill()
    kube.set(5, interval="1m")
    await watcher._compare_with_list(kinds.SKILL_PACK)
    assert watcher.cache.packs.get("tides")["spec"]["interval"] == "1m"


async def test_neither_a_bad_event_nor_a_bad_reply_ends_a_pods_audit_trail(monkeypatch):
    def reply(*events):
        return {
            "report": {"boot": "b", "revision": len(replies), "binding": None},
            "last": 0,
            "events": list(events),
        }

    async def call(*_):
        if not replies:
            raise KeeperError("the keeper does not answer")
        return replies.pop(0)

    recorded, replies = [], []
    first, second = (audit.AuditEvent(action).to_json() for action in ("first", "second"))
    replies += [reply({"action": "no other keys"}, first), {"no": "report"}, reply(second)]
    monkeypatch.setattr(KeeperClient, "_call", call)
    monkeypatch.setattr(keeper_client, "_PAUSE_AFTER_ERROR", 0)
    monkeypatch.setattr(audit, "record", lambda event: recorded.append(event.action))

    link = KeeperClient(
        SimpleNamespace(polling=True, outbox=None, observe=lambda event: None),
        "pod",
        "192.0.2.1",
        lambda: None,
    )
    try:
        await eventually(lambda: recorded == ["first", "second"], timeout=10)
    finally:
        link.close()
