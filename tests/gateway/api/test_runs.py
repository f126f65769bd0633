"""Runs on one replica, through the stock SDK."""

import asyncio

import pytest
from langgraph_sdk.errors import ConflictError, NotFoundError, RateLimitError

from tests.support.chats import AGENT, new_thread, said, stuck_run, texts, turn
from tests.support.gateway_server import gateway
from tests.support.model_server import fail, hang, say
from tests.support.waiting import eventually

pytestmark = pytest.mark.slow
both_databases = pytest.mark.parametrize("storage", ["sqlite", "postgres"], indirect=True)


async def test_tokens_arrive_while_the_model_is_still_writing(alice, model):
    reply, created, parts = hang("High tide at noon"), [], []
    model.script("tides", reply)
    thread = await new_thread(alice)
    modes = ["messages-tuple", "values"]
    async for part in alice.runs.stream(
        thread, AGENT, input=said("tides"), stream_mode=modes, on_run_created=created.append
    ):
        parts.append(part)
        if part.event == "messages":
            reply.gate.set()

    assert (parts[0].event, parts[-1].event) == ("metadata", "end")
    assert created == [{"run_id": parts[0].data["run_id"], "thread_id": thread}]
    tokens = [part.data[0]["content"] for part in parts if part.event == "messages"]
    assert [token for token in tokens if token] == ["High", " tide", " at", " noon"]
    assert texts(parts[-2].data) == ["tides", "High tide at noon"]


async def test_the_agent_may_ask_only_where_a_next_message_can_answer(alice, model):
    await alice.runs.wait(await new_thread(alice), AGENT, input=said("go"))
    await alice.runs.wait(None, AGENT, input=said("go"))
    await turn(alice, await new_thread(alice), "go", context={"disable_clarification": True})
    assert ["ask_user" in request.tools for request in model.requests[-3:]] == [True, False, False]


async def test_the_sdk_resumes_a_stream_whose_connection_broke(served, alice, model):
    reply, tokens = hang("High tide at noon"), []
    model.script("tides", reply)
    thread = await new_thread(alice)
    async for part in alice.runs.stream(thread, AGENT, input=said("tides"), stream_mode="messages-tuple"):
        if part.event == "messages":
            tokens.append(part.data[0]["content"])
        if tokens == ["High"]:
            for connection in list(served.connections):
                connection.transport.abort()
            reply.gate.set()
    assert "".join(tokens) == "High tide at noon"


async def test_every_stream_mode_speaks_of_the_thread_by_its_own_id(served, alice, model):
    model.script("tides", say("High tide at noon"))
    thread = await new_thread(alice)
    modes = ["updates", "messages", "tasks", "checkpoints", "debug", "custom"]
    parts = [part async for part in alice.runs.stream(thread, AGENT, input=said("tides"), stream_mode=modes)]

    assert {"updates", "messages/metadata", "tasks", "checkpoints", "debug"} < {part.event for part in parts}
    partial = [part.data[0] for part in parts if part.event == "messages/partial"][-1]
    assert (partial["type"], partial["content"]) == ("ai", "High tide at noon")
    assert (await served.services.threads.get("alice", thread)).storage_id not in repr(parts)


@both_databases
async def test_a_background_run_can_be_listed_joined_and_replayed(alice, model):
    thread = await new_thread(alice)
    run, release = await stuck_run(alice, model, thread, stream_mode=["values", "messages-tuple"])
    assert (await alice.threads.get(thread))["status"] == "busy"
    assert [each["run_id"] for each in await alice.runs.list(thread, status="running")] == [run]
    with pytest.raises(ConflictError):
        await alice.runs.delete(thread, run)

    release()
    assert texts(await alice.runs.join(thread, run)) == ["take your time", "Thinking it over"]
    assert (await alice.runs.get(thread, run))["status"] == "success"
    assert (await alice.threads.get(thread))["status"] == "idle"
    whole = [part async for part in alice.runs.join_stream(thread, run)]
    assert [part async for part in alice.runs.join_stream(thread, run, last_event_id=whole[2].id)] == whole[
        3:
    ]
    only = {part.event async for part in alice.runs.join_stream(thread, run, stream_mode="values")}
    assert only == {"metadata", "values", "end"}

    with pytest.raises(ConflictError):
        await alice.runs.cancel(thread, run)
    await alice.runs.delete(thread, run)
    assert await alice.runs.list(thread) == []


async def test_a_follower_who_comes_late_gets_events_that_have_left_memory(alice, model):
    thread, text = await new_thread(alice), "long " * 100_000
    run, release = await stuck_run(alice, model, thread, text, stream_mode=["values", "messages-tuple"])
    numbers = []
    async for part in alice.runs.join_stream(thread, run):
        if part.event == "messages":
            release()
        if part.event != "end":
            numbers.append(int(part.id))
    assert numbers == list(range(1, len(numbers) + 1))


@both_databases
@pytest.mark.parametrize(("action", "kept"), [("interrupt", ["take your time"]), ("rollback", [])])
async def test_a_cancelled_run_frees_its_thread(alice, model, action, kept):
    thread = await new_thread(alice)
    await turn(alice, thread, "first")
    run, _ = await stuck_run(alice, model, thread)
    with pytest.raises(ConflictError, match="busy"):
        await alice.runs.create(thread, AGENT, input=said("too soon"))

    await alice.runs.cancel(thread, run, wait=True, action=action)

    assert (await alice.runs.get(thread, run))["status"] == "interrupted"
    assert await turn(alice, thread, "next") == ["first", "ok", *kept, "next", "ok"]


async def test_a_question_that_reuses_an_id_is_still_the_one_answered(alice, model):
    thread = await new_thread(alice)
    for identifier, text in (("m1", "one"), ("m2", "two"), ("m1", "three")):
        message = {"role": "user", "content": text, "id": identifier}
        values = await alice.runs.wait(thread, AGENT, input={"messages": [message]})
    assert texts(values) == ["one", "ok", "two", "ok", "three", "ok"]
    assert [message["id"] for message in values["messages"][:3:2]] == ["m1", "m2"]


@both_databases
async def test_a_rollback_that_is_accepted_as_the_run_ends_is_carried_out(served, alice, model, monkeypatch):
    monkeypatch.setattr(served.services.runs, "_check_leases", lambda live: asyncio.sleep(0))
    thread = await new_thread(alice)
    run, release = await stuck_run(alice, model, thread)
    assert await served.services.runs.store.request_cancel(run, "rollback")  # as another replica would
    release()
    assert await alice.runs.join(thread, run) == {}
    assert (await alice.runs.get(thread, run))["status"] == "interrupted"


async def test_a_run_that_is_refused_does_not_end_the_one_it_would_replace(served, alice, model):
    thread = await new_thread(alice)
    run, _ = await stuck_run(alice, model, thread)
    served.services.runs.draining = True
    body = {"input": said("instead"), "multitask_strategy": "rollback"}
    assert (await served.http("alice").post(f"/threads/{thread}/runs", json=body)).status_code == 503
    assert (await alice.runs.get(thread, run))["status"] == "running"


async def test_a_new_run_can_take_the_place_of_a_running_one(alice, model):
    thread = await new_thread(alice)
    await stuck_run(alice, model, thread)
    assert await turn(alice, thread, "instead", multitask_strategy="rollback") == ["instead", "ok"]
    assert [run["status"] for run in await alice.runs.list(thread)] == ["success", "interrupted"]


@pytest.mark.parametrize(("on_disconnect", "status"), [(None, "success"), ("cancel", "interrupted")])
async def test_a_run_outlives_its_caller_unless_told_otherwise(served, alice, model, on_disconnect, status):
    thread, reply = await new_thread(alice), hang()
    script = model.script("tides", reply)
    body = {"input": said("tides"), "on_disconnect": on_disconnect}
    async with served.http("alice").stream("POST", f"/threads/{thread}/runs/stream", json=body):
        await asyncio.to_thread(script.wait_for)
    (run,) = await alice.runs.list(thread)
    if not on_disconnect:
        reply.gate.set()
    await alice.runs.join(thread, run["run_id"])
    assert (await alice.runs.get(thread, run["run_id"]))["status"] == status


async def test_a_failing_model_ends_the_run_with_an_error_and_the_thread_goes_on(alice, model):
    model.script("tides", fail(400), fail(400))
    thread = await new_thread(alice)
    events = [part.event async for part in alice.runs.stream(thread, AGENT, input=said("tides"))]
    assert events[-2:] == ["error", "end"]
    with pytest.raises(Exception, match="AgentError"):
        await turn(alice, thread, "tides")
    assert (await alice.threads.get(thread))["status"] == "error"
    assert (await turn(alice, thread, "again"))[-1] == "ok"


async def test_a_run_without_a_thread_leaves_nothing(storage, model):
    async with gateway(storage, model.url) as served:
        alice, threads = served.sdk("alice"), served.services.threads
        assert await turn(alice, None, "hello") == ["hello", "ok"]
        assert await alice.threads.search() == []
        assert len(await threads.left_hidden(0)) == 1
        assert len(served.services.provisioner.deleted) == 1

        run = await alice.runs.create(None, AGENT, input=said("later"))
        assert texts(await alice.runs.join(run["thread_id"], run["run_id"])) == ["later", "ok"]
        with pytest.raises(NotFoundError):
            await alice.runs.create("missing", AGENT, input=said("hello"))


async def test_the_sweep_finishes_a_deletion_that_was_cut_short(storage, model):
    async with gateway(storage, model.url) as served:
        await turn(served.sdk("alice"), "t1", "hello", if_not_exists="create")
        database = served.services.database
        await database.query("UPDATE gateway_threads SET thread_id = NULL, updated_at = 0")

        async def gone():
            return not await database.query("SELECT 1 FROM gateway_threads")

        await eventually(gone)
        assert await database.query("SELECT 1 FROM checkpoints") == []


async def test_runs_past_a_limit_are_refused(storage, model):
    values = {"gateway": {"limits": {"runsPerUser": 1, "runs": 2}}}
    async with gateway(storage, model.url, values=values) as served:
        alice, bob = served.sdk("alice"), served.sdk("bob")
        await stuck_run(alice, model, await new_thread(alice), "first")
        with pytest.raises(RateLimitError, match="you have 1 runs"):
            await alice.runs.create(None, AGENT, input=said("hello"))
        assert await alice.threads.count() == 1
        await stuck_run(bob, model, await new_thread(bob), "second")
        with pytest.raises(RateLimitError, match="limit of 2 runs"):
            await served.sdk("admin").runs.create(None, AGENT, input=said("hello"))


async def test_a_run_that_takes_too_long_is_ended(storage, model):
    model.script("tides", hang())
    async with gateway(storage, model.url, values={"gateway": {"limits": {"runSeconds": 0.3}}}) as served:
        alice = served.sdk("alice")
        with pytest.raises(Exception, match=r"limit of 0\.3 s"):
            await turn(alice, "t1", "tides", if_not_exists="create")
        assert [run["status"] for run in await alice.runs.list("t1")] == ["timeout"]


async def test_without_a_model_the_gateway_serves_and_says_what_is_missing(storage):
    async with gateway(storage) as served:
        alice, http = served.sdk("alice"), served.http("alice")
        assert (await http.get(f"{served.url}/ready")).status_code == 200
        assert (await http.get("/me")).json()["model_configured"] is False
        with pytest.raises(Exception, match=r"model\.name"):
            await turn(alice, await new_thread(alice), "hello")
