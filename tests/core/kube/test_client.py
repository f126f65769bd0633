"""The client and the informer before a scripted API server, for answers that a real one rarely gives."""

import asyncio
import contextlib
import json
from types import SimpleNamespace

import aiohttp
import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer as Server
from kubernetes.aio.client import Configuration

from skillberth.kube import ApiError, Informer, Kube, client, health, kinds


def secret(name, version):
    return {"metadata": {"name": name, "uid": name, "resourceVersion": str(version)}}


def listing(version, *items):
    return web.json_response({"items": items, "metadata": {"resourceVersion": str(version)}})


def refusal(status, **headers):
    return web.json_response({"message": f"refused with {status}"}, status=status, headers=headers)


@pytest.fixture
async def cluster():
    """`answer` is called for each request. `requests` yields them as they arrive."""
    script = SimpleNamespace(answer=None, requests=asyncio.Queue())

    async def handle(request):
        script.requests.put_nowait((request.query, await request.read()))
        answer = script.answer(request)
        return await answer if asyncio.iscoroutine(answer) else answer

    app = web.Application()
    app.router.add_route("*", "/{path:.*}", handle)
    async with Server(app) as server, Kube(Configuration(host=str(server.make_url(""))), "test") as kube:
        script.secrets = kube.api(kinds.SECRET)
        yield script


@contextlib.asynccontextmanager
async def running(informer):
    task = asyncio.create_task(informer.run())
    try:
        async with asyncio.timeout(30):
            yield
    finally:
        task.cancel()


async def silent_watch(request, *events):
    response = web.StreamResponse()
    await response.prepare(request)
    for obj in events:
        await response.write(json.dumps({"type": "ADDED", "object": obj}).encode() + b"\n")
    await asyncio.Future()


async def test_a_throttled_write_is_sent_again(cluster):
    answers = [refusal(429, **{"Retry-After": "0"}), web.json_response(secret("a", 1))]
    cluster.answer = lambda _: answers.pop(0)
    assert await cluster.secrets.create({"metadata": {"name": "a"}}) == secret("a", 1)
    assert cluster.requests.get_nowait() == cluster.requests.get_nowait()


@pytest.mark.parametrize(("status", "retry_after"), [(429, "3600"), (504, "1")])
async def test_a_call_that_must_wait_long_or_may_have_run_is_not_repeated(cluster, status, retry_after):
    cluster.answer = lambda _: refusal(status, **{"Retry-After": retry_after})
    with pytest.raises(ApiError, match=f"refused with {status}"):
        await cluster.secrets.create({"metadata": {"name": "a"}})
    assert cluster.requests.qsize() == 1


@pytest.mark.parametrize("retry_after", ["", "0", "1", "8", "-1", "nan", "Fri, 31 Dec 2100 23:59:59 GMT"])
@pytest.mark.parametrize("chance", [0, 1])
def test_the_waits_for_a_throttling_server_obey_it_and_are_bounded(retry_after, chance):
    pauses = []
    while (pause := client.throttle_pause(retry_after, sum(pauses), chance)) is not None:
        pauses.append(pause)
    assert min(pauses) >= (int(retry_after) if retry_after.isdigit() else 0.25)
    assert 2 <= len(pauses) <= 12
    assert sum(pauses) <= 20


async def test_a_watch_without_bookmarks_is_resumed_and_not_listed_again(cluster, monkeypatch):
    monkeypatch.setattr(client, "_WATCH_TIMEOUT", aiohttp.ClientTimeout(sock_read=0.5))
    cluster.answer = lambda r: silent_watch(r, secret("a", 7)) if "watch" in r.query else listing(5)
    informer = Informer(cluster.secrets)
    async with running(informer):
        asked = [(await cluster.requests.get())[0].get("resourceVersion") for _ in range(3)]
    assert (asked, informer.stale_seconds) == ([None, "5", "7"], 0)


async def test_a_watch_starts_from_an_earlier_list_and_lists_again_only_if_that_is_too_old(cluster):
    cluster.answer = lambda request: refusal(410) if "watch" in request.query else listing(5)
    informer = Informer(cluster.secrets)
    await informer.refresh()
    async with running(informer):
        asked = [(await cluster.requests.get())[0].get("resourceVersion") for _ in range(3)]
    assert asked == [None, "5", None]


async def test_a_restore_of_etcd_takes_the_store_back_with_it(cluster):
    informer, changes = Informer(cluster.secrets), []
    cluster.answer = lambda _: listing(10, secret("edited", 8), secret("deleted", 9), secret("same", 2))
    await informer.refresh()
    informer.store.put(secret("edited", 50))
    informer.store.put(secret("added", 51))
    informer.store.remove(secret("deleted", 52))
    informer.store.subscribe(lambda old, new: changes.append((old or new)["metadata"]["name"]))
    changes.clear()
    # The backup is newer than the first list, and older than what was seen since.
    cluster.answer = lambda _: listing(20, secret("edited", 8), secret("deleted", 9), secret("same", 2))
    await informer.refresh()
    versions = {
        obj["metadata"]["name"]: obj["metadata"]["resourceVersion"] for obj in informer.store.values()
    }
    assert versions == {"edited": "8", "deleted": "9", "same": "2"}
    assert sorted(changes) == ["added", "deleted", "edited"]
    assert informer.store.put(secret("added", 21)) is informer.store.get("added")


async def test_a_write_during_a_list_is_not_taken_for_a_restore(cluster):
    informer = Informer(cluster.secrets)
    cluster.answer = lambda _: (informer.store.put(secret("a", 11)), listing(10))[1]
    await informer.refresh()
    assert informer.store.get("a")


@pytest.mark.parametrize(
    ("answer", "unready"),
    [
        (lambda _: refusal(503), False),
        (lambda _: refusal(403), True),
        (lambda _: web.json_response({"unexpected": True}), True),
    ],
    ids=["an outage", "a missing right", "an error in our own code"],
)
async def test_a_broken_watch_shows_and_only_an_outage_leaves_the_replica_ready(cluster, answer, unready):
    now = [0.0]
    informer, cluster.answer = Informer(cluster.secrets, clock=lambda: now[0]), answer
    async with running(informer):
        for _ in range(2):
            await cluster.requests.get()
        assert health.unready_reason([informer]) is None
        now[0] = 61
        assert health.stale_seconds([informer]) == 61
        assert "watch on secrets is broken" in health.ready_status([informer])
        assert bool(health.unready_reason([informer])) == unready
        cluster.answer = lambda request: silent_watch(request) if "watch" in request.query else listing(1)
        while "watch" not in (await cluster.requests.get())[0]:
            pass
        assert (health.unready_reason([informer]), health.ready_status([informer])) == (None, "ok")
