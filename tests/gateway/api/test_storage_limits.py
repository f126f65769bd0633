"""What one user can keep in the gateway's database, and finding threads among many."""

import asyncio
import contextlib
import random
import shutil
import sqlite3

import psycopg
import pytest
from langgraph.checkpoint.base import empty_checkpoint
from prometheus_client import REGISTRY

from skillberth.helm_values import GatewayLimits
from skillberth.naming import user_key
from skillberth_gateway.errors import NoRoomError
from skillberth_gateway.runs.events import unpacked
from skillberth_gateway.storage import threads as thread_storage
from skillberth_gateway.storage.database import MIGRATIONS
from skillberth_gateway.storage.postgres import open_postgres
from skillberth_gateway.storage.quota import ThreadQuota
from skillberth_gateway.storage.sqlite import open_sqlite
from tests.support.chats import AGENT, new_thread, said, stuck_run, turn
from tests.support.gateway_server import gateway
from tests.support.model_server import call
from tests.support.waiting import eventually

pytestmark = pytest.mark.slow
on_both = pytest.mark.parametrize("storage", ["sqlite", "postgres"], indirect=True)

MIB = 2**20


def limited(storage, model, **limits):
    return gateway(storage, model.url, values={"gateway": {"limits": limits}})


async def stored_bytes(served):
    await served.services.runs.quota.update_gauges()
    return REGISTRY.get_sample_value("skillberth_gateway_stored_bytes")


async def store_checkpoint(database, storage_id, size):
    checkpoint = {**empty_checkpoint(), "channel_values": {"data": [b"x" * size]}}
    checkpoint["channel_versions"] = versions = {"data": checkpoint["id"]}
    config = {"configurable": {"thread_id": storage_id, "checkpoint_ns": ""}}
    await database.checkpointer.aput(config, checkpoint, {}, versions)


@on_both
async def test_a_user_at_the_byte_limit_can_read_and_delete_and_others_go_on(storage, model):
    async with limited(storage, model, threadBytesPerUser=100_000) as served:
        alice, http = served.sdk("alice"), served.http("alice")
        small, large = await new_thread(alice), await new_thread(alice)
        await alice.threads.update_state(large, {"messages": ["x" * 100_000]})
        for reply in (
            await http.post(f"/threads/{small}/runs", json={"input": said("more")}),
            await http.post("/runs/wait", json={"input": said("more")}),
            await http.post(f"/threads/{small}/state", json={"values": {"messages": ["more"]}}),
            await http.patch(f"/threads/{small}", json={"metadata": {"a": "more"}}),
            await http.post("/threads", json={}),
        ):
            assert (reply.status_code, "the limit is 100,000; delete threads" in reply.text) == (507, True)
        assert await stored_bytes(served) > 100_000
        fullest = {"limit": "threadBytesPerUser"}
        assert REGISTRY.get_sample_value("skillberth_gateway_fullest_user_ratio", fullest) > 1
        assert await turn(served.sdk("bob"), "t1", "hello", if_not_exists="create") == ["hello", "ok"]

        assert (await alice.threads.get(large))["values"]["messages"]
        await alice.threads.delete(large)
        assert await turn(alice, small, "hello") == ["hello", "ok"]


@on_both
async def test_a_run_ends_soon_after_its_steps_fill_the_users_room(storage, model):
    model.script("go on", *(call("describe_skill", name="x" * 20_000) for _ in range(60)))
    async with limited(storage, model, threadBytesPerUser=MIB) as served:
        http = served.http("alice")
        body = {"input": said("go on"), "if_not_exists": "create", "stream_mode": "custom"}
        ended = (await http.post("/threads/t1/runs/wait", json=body)).json()
        assert ended["__error__"]["error"] == "NoRoomError"
        assert MIB <= await stored_bytes(served) < 1.6 * MIB


@on_both
async def test_runs_and_events_count_until_they_are_dropped(storage, model):
    async with gateway(storage, model.url) as served:
        alice = served.sdk("alice")
        run = await alice.runs.create(
            "t1", AGENT, input=said("x" * 50_000), stream_mode="checkpoints", if_not_exists="create"
        )
        await alice.runs.join("t1", run["run_id"])
        with_events = await stored_bytes(served)
        await served.services.database.query("UPDATE gateway_runs SET updated_at = updated_at - 3600")

        async def events_are_dropped():
            return await stored_bytes(served) < with_events - 50_000

        await eventually(events_are_dropped)
        with_run = await stored_bytes(served)
        await alice.runs.delete("t1", run["run_id"])
        assert await stored_bytes(served) < with_run - 50_000


async def test_a_user_at_the_limit_of_threads_can_go_on_in_those_that_exist(storage, model):
    async with limited(storage, model, threadsPerUser=1) as served:
        alice, http = served.sdk("alice"), served.http("alice")
        await new_thread(alice, thread_id="t1")
        for reply in (
            await http.post("/threads", json={}),
            await http.post("/runs", json={"assistant_id": AGENT, "input": said("x")}),
        ):
            assert (reply.status_code, "1 threads" in reply.text) == (507, True)
        assert await turn(alice, "t1", "hello", if_not_exists="create") == ["hello", "ok"]
        await alice.threads.delete("t1")
        await new_thread(alice)


async def test_a_full_volume_refuses_growth_and_deleting_needs_little_room(tmp_path, monkeypatch):
    usage = shutil.disk_usage(tmp_path)._replace(free=20 * MIB)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)
    async with open_sqlite(tmp_path) as database:
        await database.query("PRAGMA secure_delete = ON")
        quota = ThreadQuota(database, GatewayLimits(volume_reserve_bytes=32 * MIB))
        for _ in range(40):
            await store_checkpoint(database, "large", MIB)
        with pytest.raises(NoRoomError, match="volume is full"):
            await quota.check("bob")
        await database.erase_thread("large")
        assert (tmp_path / "gateway.sqlite-wal").stat().st_size < 20 * MIB
        await quota.check("bob")


async def test_threads_of_the_first_format_are_kept_and_measured(tmp_path, model):
    with contextlib.closing(sqlite3.connect(tmp_path / "gateway.sqlite")) as first, first:
        for statement in (*MIGRATIONS[0], "PRAGMA user_version = 1"):
            first.execute(statement)
        row = (user_key("alice"), '{"title": "Tides"}')
        first.execute("INSERT INTO gateway_threads VALUES ('s1', ?, 't1', ?, 1, 1)", row)
    async with gateway(tmp_path, model.url) as served:
        assert (await served.sdk("alice").threads.get("t1"))["metadata"] == {"title": "Tides"}
        assert await eventually(lambda: stored_bytes(served)) == len(row[1])


@on_both
async def test_a_search_reads_only_its_page_in_every_order(served, alice, model, monkeypatch):
    chance = random.Random(1)
    for number in chance.sample(range(12), 12):
        await new_thread(alice, thread_id=f"{'aB'[number % 2]}{number}", metadata={"third": number % 3})
    await stuck_run(alice, model, "a0")
    everything = await alice.threads.search(limit=100)
    monkeypatch.setattr(thread_storage, "_ROWS_AT_ONCE", 5)
    for key in ("thread_id", "status", "created_at", "updated_at"):
        for order in ("asc", "desc"):
            for metadata in ({}, {"third": 0}):
                wanted = [each[key] for each in everything if metadata.items() <= each["metadata"].items()]
                found = await alice.threads.search(
                    metadata=metadata, sort_by=key, sort_order=order, offset=1, limit=3
                )
                assert [each[key] for each in found] == sorted(wanted, reverse=order == "desc")[1:4]
    assert await alice.threads.count(metadata={"third": 0}) == 4
    assert await alice.threads.count(status="idle") == 11
    assert len(await alice.threads.search(ids=["a0", "B1", "none", "\0"])) == 2

    read, as_record = [], thread_storage._thread
    monkeypatch.setattr(thread_storage, "_thread", lambda row: read.append(row) or as_record(row))
    await alice.threads.search(limit=2, offset=5)
    assert len(read) == 2


async def test_a_slow_checkpoint_write_holds_up_no_other_thread(postgres):
    url = postgres.new_database()
    async with open_postgres(url) as database, await psycopg.AsyncConnection.connect(url) as blocker:
        await store_checkpoint(database, "slow", 1)
        await blocker.execute("SELECT 1 FROM checkpoints FOR UPDATE")
        stuck = asyncio.create_task(database.checkpointer.adelete_thread("slow"))
        await eventually(lambda: database.query("SELECT 1 FROM pg_locks WHERE NOT granted"))
        await asyncio.wait_for(store_checkpoint(database, "other", 1), 30)
        await blocker.rollback()
        await stuck


def test_a_batch_of_events_that_was_stored_twice_is_sent_once():
    batches = [b"1 a x\n2 a x", b"1 a x\n2 a x\n3 a x"]
    assert [event.id for event in unpacked(batches, 0)] == [1, 2, 3]
