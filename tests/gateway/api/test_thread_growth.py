"""A thread stores each message once, keeps its whole history, and goes when its retention ends."""

import pytest
from langchain_core.messages import HumanMessage

from tests.support.chats import AGENT, new_thread, said, stuck_run, texts, turn
from tests.support.gateway_server import gateway
from tests.support.model_server import say
from tests.support.waiting import eventually

pytestmark = pytest.mark.slow
on_both = pytest.mark.parametrize("storage", ["sqlite", "postgres"], indirect=True)


async def stored_texts(served):
    rows = await served.services.database.query("SELECT body FROM gateway_messages")
    return b"".join(row["body"] for row in rows)


@on_both
async def test_a_thread_with_its_events_takes_a_few_times_its_text(served, alice, model):
    thread, turns, size = await new_thread(alice), 20, 4000
    for number in range(turns):
        model.script(f"question {number}.", say("a" * size))
        await turn(alice, thread, f"question {number}." + "q" * size)

    (row,) = await served.services.database.query("SELECT stored_bytes FROM gateway_threads")
    assert 1 < row["stored_bytes"] / (2 * turns * size) < 5


@on_both
async def test_every_earlier_state_is_whole_after_forks_replacements_and_a_restart(storage, model):
    async def history(client):
        return [texts(state["values"]) for state in await client.threads.get_history(thread, limit=100)]

    async with gateway(storage, model.url) as served:
        alice = served.sdk("alice")
        thread = await new_thread(alice)
        await turn(alice, thread, "one")
        first = await alice.threads.get_state(thread)
        await turn(alice, thread, "two")
        await turn(alice, thread, "fork", checkpoint=first["checkpoint"])
        edited = {"role": "user", "content": "edited", "id": first["values"]["messages"][0]["id"]}
        await alice.threads.update_state(thread, {"messages": [edited]})
        before = await history(alice)

    assert before[0] == ["edited", "ok", "fork", "ok"]
    assert ["one", "ok", "fork", "ok"] in before
    assert ["one", "ok", "two", "ok"] in before
    async with gateway(storage, model.url) as served:
        assert await history(served.sdk("alice")) == before


@on_both
async def test_a_rollback_deletes_the_messages_of_its_run_and_no_others(served, alice, model):
    thread = await new_thread(alice)
    await turn(alice, thread, "one")
    await alice.threads.update_state(thread, {"messages": ["an addition"]})
    run, _ = await stuck_run(alice, model, thread, "a regret")
    assert b"a regret" in await stored_texts(served)

    await alice.runs.cancel(thread, run, wait=True, action="rollback")

    assert b"a regret" not in await stored_texts(served)
    assert [part.event async for part in alice.runs.join_stream(thread, run)] == ["metadata", "end"]
    assert await turn(alice, thread, "two") == ["one", "ok", "an addition", "two", "ok"]


async def test_a_message_that_another_replica_rolled_back_is_stored_again(postgres, model):
    url = postgres.new_database()
    async with gateway(url, model.url) as one, gateway(url, model.url) as other:
        await new_thread(one.sdk("alice"))
        (row,) = await one.services.database.query("SELECT storage_id FROM gateway_threads")
        ours, theirs = one.services.database.messages, other.services.database.messages
        await ours.save(row["storage_id"], [HumanMessage("again", id="1")])
        await theirs.drop_after(row["storage_id"], "")

        list_id = await ours.save(row["storage_id"], [HumanMessage("again", id="1")])

        assert await theirs.load(row["storage_id"], list_id) == [HumanMessage("again", id="1")]


@on_both
async def test_a_late_reader_gets_each_state_of_the_run_and_not_of_later_ones(storage, model):
    async with gateway(storage, model.url) as served:
        alice = served.sdk("alice")
        thread = await new_thread(alice)
        run = await alice.runs.create(thread, AGENT, input=said("one"), stream_mode="values")
        await alice.runs.join(thread, run["run_id"])
        await turn(alice, thread, "two")
    async with gateway(storage, model.url) as served:
        parts = served.sdk("alice").runs.join_stream(thread, run["run_id"])
        assert [texts(part.data) async for part in parts if part.event == "values"] == [
            ["one"],
            ["one", "ok"],
        ]


@on_both
async def test_retention_deletes_unused_threads_but_none_that_is_recent_or_busy(storage, model):
    async with gateway(storage, model.url, values={"gateway": {"threadRetentionDays": 30}}) as served:
        alice, database = served.sdk("alice"), served.services.database
        for name in ("old", "recent", "busy"):
            await turn(alice, await new_thread(alice, thread_id=name), f"the {name} thread")
        await stuck_run(alice, model, "busy")
        for name, days in {"recent": 29, "busy": 31, "old": 31}.items():
            await database.query(
                "UPDATE gateway_threads SET updated_at = {now} - ? WHERE thread_id = ?", days * 86_400, name
            )

        async def old_is_gone():
            return b"the old thread" not in await stored_texts(served)

        await eventually(old_is_gone)
        assert {thread["thread_id"] for thread in await alice.threads.search()} == {"recent", "busy"}
