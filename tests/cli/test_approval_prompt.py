"""The question that `chat` and `exec` ask about a call that waits, on a real pseudo-terminal."""

import asyncio
import contextlib
import json
import os
import pty
import sys

import httpx
import pytest

from skillberth.client import Preparing
from skillberth_cli import approval_prompt
from skillberth_cli.commands import exec as exec_command
from skillberth_cli.conversation import Conversation
from skillberth_cli.sessions import Target
from tests.support.asking_sandboxes import AskingSandboxes
from tests.support.gateway_server import gateway
from tests.support.model_server import ModelServer, call, calls, say
from tests.support.waiting import eventually

QUESTION = "Approve? [y/N] "


class Terminal:
    def __init__(self, outer):
        self._outer = outer
        self.screen = ""

    def read(self):
        self.screen += os.read(self._outer, 65536).decode()

    def type(self, text):
        os.write(self._outer, text.encode())

    async def question(self, number):
        await eventually(lambda: self.screen.count(QUESTION) == number)


@contextlib.contextmanager
def terminal():
    outer, inner = pty.openpty()
    made, loop = Terminal(outer), asyncio.get_running_loop()
    loop.add_reader(outer, made.read)
    with open(inner) as reader, open(os.dup(inner), "w") as writer, pytest.MonkeyPatch.context() as patch:
        for name, stream in (("stdin", reader), ("stdout", writer), ("stderr", writer)):
            patch.setattr(sys, name, stream)
        patch.setattr(approval_prompt, "_AFTER_WITHDRAWAL_SECONDS", 0)
        try:
            yield made
        finally:
            loop.remove_reader(outer)
            os.close(outer)


@pytest.fixture
def sandboxes():
    return AskingSandboxes()


async def start_exec(sandboxes, line, own_id="box"):
    target = Target(sandboxes, await sandboxes.create("box", user="alice"), own_id)
    return asyncio.create_task(exec_command._run(target, line, {}, [], 60))


@pytest.mark.parametrize(("typed", "decision"), [("Yes\n", "approve"), ("\n", "reject"), ("\x04", "reject")])
async def test_exec_asks_in_plain_text_and_ignores_what_was_typed_before(sandboxes, typed, decision):
    with terminal() as user:
        user.type("y\n")
        await eventually(lambda: user.screen)
        running = await start_exec(sandboxes, "DELETE /tickets/7\x1b[2J\nbody")
        await user.question(1)
        user.type(typed)
        assert await running == 0
    assert "    DELETE /tickets/7\r\n    body\r\n" in user.screen
    assert [made for _, made, _ in sandboxes.decisions] == [decision]


async def test_exec_holds_output_back_until_a_question_that_was_decided_elsewhere_is_closed(sandboxes):
    with terminal() as user:
        running = await start_exec(sandboxes, "DELETE /tickets/7")
        await user.question(1)
        sandboxes.sandboxes["box"].tell_progress(Preparing("tide", "I mean GET", False))
        (approval,) = await sandboxes.approvals("box")
        await sandboxes.decide("box", approval.id, "reject")
        await running
        await eventually(lambda: "outcome" in user.screen)
    assert (
        user.screen.index("no longer waits")
        < user.screen.index("I mean")
        < user.screen.index("outcome: reject")
    )


@pytest.mark.parametrize(
    ("own_id", "advice"), [("box", "POST /api/sandboxes/box/approvals/"), (None, "only the session's maker")]
)
async def test_exec_says_how_to_decide_where_it_cannot_ask_and_keeps_waiting(
    sandboxes, capsys, own_id, advice
):
    running = await start_exec(sandboxes, "DELETE /tickets/7", own_id)
    await eventually(lambda: advice in capsys.readouterr().err)
    (approval,) = await sandboxes.approvals("box")
    await sandboxes.decide("box", approval.id, "approve")
    assert (await running, capsys.readouterr().out) == (0, "outcome: approve\n")


@pytest.mark.slow
async def test_chat_asks_about_two_calls_one_after_the_other(sandboxes, tmp_path):
    with ModelServer() as model:
        model.script("tidy", calls(call("bash", command="one"), call("bash", command="two")), say("Done."))
        async with gateway(tmp_path, model.url, provisioner=sandboxes) as served:
            with terminal() as user:
                sending = asyncio.create_task(
                    Conversation(served.http("alice"), "lead_agent", None, {}).send("tidy")
                )
                for number, typed in enumerate(("y\n", "n\n"), 1):
                    await user.question(number)
                    user.type(typed)
                assert await sending
    asked = [before.split()[-1] for before in user.screen.split(QUESTION)[:2]]
    assert sandboxes.decisions == [(asked[0], "approve", "alice"), (asked[1], "reject", "alice")]


@pytest.mark.parametrize("run_fails", [False, True])
async def test_chat_holds_the_models_text_back_until_the_question_is_closed(run_fails):
    def frame(event, data):
        return f"event: {event}\ndata: {json.dumps(data)}\n\n".encode()

    async def run():
        approval = {"id": "a", "integration": "tickets", "summary": "DELETE /tickets", "expires_at": "noon"}
        yield frame("custom", {"type": "approval", "approval": approval})
        await user.question(1)
        yield frame("messages", [{"type": "ai", "id": "m", "content": "I mean GET /tickets."}])
        if run_fails:
            yield frame("error", {"message": "It broke."})
        else:
            yield frame("custom", {"type": "approval_ended", "id": "a"})
            await eventually(lambda: "I mean" in user.screen)
        yield frame("end", None)

    transport = httpx.MockTransport(lambda _: httpx.Response(200, content=run()))
    async with httpx.AsyncClient(base_url="http://gateway.test", transport=transport) as http:
        with terminal() as user:
            assert await Conversation(http, "lead_agent", None, {}).send("tidy") != run_fails
            await eventually(lambda: "I mean" in user.screen)
    closing = "" if run_fails else "That call no longer waits.\r\n"
    assert f"{QUESTION}\r\n{closing}I mean" in user.screen
