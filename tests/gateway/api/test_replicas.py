"""Several gateways on one PostgreSQL, and gateways or databases that go away."""

import asyncio
import contextlib
import signal
import sqlite3

import psycopg
import pytest
from langgraph_sdk.errors import ConflictError

from skillberth_gateway.storage.database import StorageError
from skillberth_gateway.storage.postgres import open_postgres
from skillberth_gateway.storage.sqlite import open_sqlite
from skillberth_gateway.storage.writes import RecentWrites
from tests.support import gateway_server
from tests.support.chats import AGENT, new_thread, said, stuck_run, texts, turn
from tests.support.gateway_server import gateway
from tests.support.waiting import eventually

pytestmark = pytest.mark.slow


@pytest.fixture
async def pair(postgres, model):
    """Both start at once on an empty database, as a new Deployment's do."""
    url = postgres.new_database()
    async with contextlib.AsyncExitStack() as stack:
        replicas = await asyncio.gather(*(stack.enter_async_context(gateway(url, model.url)) for _ in "ab"))
        yield [replica.sdk("alice") for replica in replicas]


@contextlib.asynccontextmanager
async def gateway_process(storage, model):
    async with gateway_server.gateway_process(storage, model.url) as (process, served):
        yield process, served.sdk("alice")


async def test_of_racing_runs_on_two_replicas_exactly_one_gets_the_thread(pair, model):
    thread = await new_thread(pair[0])
    racing = [stuck_run(pair[number % 2], model, thread, f"racer {number}.") for number in range(10)]
    results = await asyncio.gather(*racing, return_exceptions=True)
    assert sum(isinstance(result, ConflictError) for result in results) == 9
    assert len(model.requests) == 1


async def test_a_run_is_followed_and_joined_from_another_replica(pair, model):
    here, there = pair
    thread = await new_thread(here)
    run, release = await stuck_run(here, model, thread, stream_mode="messages-tuple")
    joined, tokens = asyncio.create_task(there.runs.join(thread, run)), []
    async for part in there.runs.join_stream(thread, run):
        if part.event == "messages":
            tokens.append(part.data[0]["content"])
            release()
    assert "".join(tokens) == "Thinking it over"
    assert texts(await joined) == ["take your time", "Thinking it over"]


async def test_a_run_is_cancelled_from_another_replica(pair, model):
    here, there = pair
    thread = await new_thread(here)
    run, _ = await stuck_run(here, model, thread)
    await there.runs.cancel(thread, run, wait=True, action="rollback")
    assert (await here.runs.get(thread, run))["status"] == "interrupted"
    assert await turn(there, thread, "next") == ["next", "ok"]


@pytest.mark.parametrize("storage", ["sqlite", "postgres"], indirect=True)
async def test_killing_the_gateway_mid_run_loses_no_finished_turn(storage, model):
    async with gateway_process(storage, model) as (process, doomed):
        thread = await new_thread(doomed)
        await turn(doomed, thread, "first")
        run, _ = await stuck_run(doomed, model, thread)
        process.send_signal(signal.SIGKILL)

    async with gateway(storage, model.url, lease=6) as served:
        alice = served.sdk("alice")
        assert (await alice.runs.join(thread, run))["__error__"]["error"] == "GatewayStopped"
        assert await turn(alice, thread, "next") == ["first", "ok", "take your time", "next", "ok"]


async def test_a_run_keeps_its_thread_for_longer_than_one_lease(postgres, model):
    async with gateway(postgres.new_database(), model.url, lease=6) as served:
        alice = served.sdk("alice")
        thread = await new_thread(alice)
        run, release = await stuck_run(alice, model, thread)
        await eventually(
            lambda: served.services.database.query("SELECT 1 FROM gateway_runs WHERE created_at < {now} - 7")
        )
        release()
        assert texts(await alice.runs.join(thread, run))[-1] == "Thinking it over"


async def test_a_replica_that_has_lost_the_lease_stops_its_run(served, alice, model):
    thread = await new_thread(alice)
    run, _ = await stuck_run(alice, model, thread)
    await served.services.runs.store.end_abandoned(0)
    assert "__error__" in await alice.runs.join(thread, run)  # join returns only once the work has stopped


async def test_shutting_down_lets_short_runs_finish_and_ends_the_rest(served, alice, model):
    short, long = await new_thread(alice), await new_thread(alice)
    short_run, release = await stuck_run(alice, model, short, "short")
    long_run, _ = await stuck_run(alice, model, long, "long")
    draining = asyncio.create_task(served.services.runs.drain(60))
    http = served.http("alice")
    assert (await http.get(f"{served.url}/ready")).status_code == 200
    assert (await http.post("/runs", json={"assistant_id": AGENT, "input": said("new")})).status_code == 503

    release()
    assert texts(await alice.runs.join(short, short_run))[-1] == "Thinking it over"
    await served.services.runs.drain(0)
    await draining
    assert (await alice.runs.get(long, long_run))["error"]["error"] == "GatewayStopped"


async def test_a_restart_of_the_database_needs_no_restart_of_the_gateway(postgres, model):
    async with gateway(postgres.new_database(), model.url) as served:
        alice = served.sdk("alice")
        await turn(alice, "t1", "before", if_not_exists="create")
        await asyncio.to_thread(postgres.stop)
        try:
            reply = await served.http("alice").get("/threads/t1")
        finally:
            await asyncio.to_thread(postgres.start)
        assert (reply.status_code, "PostgreSQL" in reply.text) == (503, True)

        async def ready():
            return (await served.http().get(f"{served.url}/ready")).is_success

        await eventually(ready)
        assert await turn(alice, "t1", "after") == ["before", "ok", "after", "ok"]


async def test_a_replica_learns_of_writes_for_its_user_and_for_everyone(postgres):
    url = postgres.new_database()
    async with open_postgres(url) as one, open_postgres(url) as other:
        await RecentWrites(one).note("alice", "skills/a")
        latest = await RecentWrites(one).note("alice", "skills/a")
        await RecentWrites(one).note("bob", "skills/b")
        shared = await RecentWrites(one).note(None, "skills/c")
        assert await RecentWrites(other).concerning("alice") == {"skills/a": latest, "skills/c": shared}


async def refusal(opening):
    with pytest.raises(StorageError) as refused:
        async with opening:
            pass
    return str(refused.value)


async def test_storage_of_a_newer_format_is_refused(postgres, tmp_path):
    with contextlib.closing(sqlite3.connect(tmp_path / "gateway.sqlite")) as connection:
        connection.execute("PRAGMA user_version = 99")
    assert "has format 99" in await refusal(open_sqlite(tmp_path))

    url = postgres.new_database()
    async with open_postgres(url):
        with psycopg.connect(url) as connection:
            connection.execute("INSERT INTO gateway_format VALUES (99)")
    assert "has format 99" in await refusal(open_postgres(url))


async def test_a_second_gateway_on_one_sqlite_file_is_refused(tmp_path):
    async with open_sqlite(tmp_path):
        assert "gateway.database" in await refusal(open_sqlite(tmp_path))


async def test_a_bad_database_url_is_refused_without_its_password(tmp_path):
    for url in ("postgres//user:hunter2@db", f"postgresql://user:hunter2@/name?host={tmp_path}"):
        assert "hunter2" not in await refusal(open_postgres(url))
