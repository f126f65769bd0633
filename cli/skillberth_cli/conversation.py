"""One chat with the gateway, shown in the terminal. Replies go to stdout, and all else to stderr."""

import asyncio
import json
import sys
import time
import uuid
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import quote

import httpx

from skillberth.client import Approval
from skillberth.errors import SkillberthError
from skillberth_cli.approval_prompt import ApprovalPrompt, Decision
from skillberth_cli.gateway import UnavailableError, checked, reaching
from skillberth_cli.terminal import one_line, plain, preparing_line
from skillberth_cli.thread_files import ThreadFiles

_SHOWN_CHARACTERS = 160
_RESTART_SECONDS = 90  # how long a message waits for a gateway that answers 503


def note(text: str) -> None:
    sys.stderr.write(one_line(text) + "\n")
    sys.stderr.flush()


class Conversation:
    """One thread, and the calls that `skillberth chat` makes on it."""

    def __init__(
        self,
        http: httpx.AsyncClient,
        agent: str,
        thread: str | None,
        secrets: Mapping[str, str],
        reconnect: Callable[[], Awaitable[None]] | None = None,
    ) -> None:
        """`reconnect` makes `http` lead to the gateway again after the gateway's Pod was replaced."""
        self._reconnect = reconnect
        self.agent = agent
        self.thread = thread or str(uuid.uuid4())
        self._http = http
        self._secrets = dict(secrets)
        self._run: str | None = None
        self.can_answer = True  # whether the agent may end a reply with a question
        self.attachments: list[Path] = []  # These go with the next message.
        self.presented: list[str] = []  # the files that the agent offered in its last reply

    def start_anew(self) -> None:
        self.thread = str(uuid.uuid4())

    @property
    def files(self) -> ThreadFiles:
        return ThreadFiles(self._http, self.thread)

    async def adopt_threads_agent(self) -> None:
        thread = await self._call("GET", self._root, if_new={"metadata": {}})
        self.agent = thread["metadata"].get("assistant_id", self.agent)

    async def skills(self) -> dict[str, str]:
        """The descriptions of the skills that a slash can activate."""
        listed = (await self._call("GET", "/skills"))["skills"]
        return {skill["name"]: skill["description"] for skill in listed if skill["enabled"]}

    async def active_skills(self) -> list[str]:
        reply = await self._call("GET", f"{self._root}/skill-context", if_new={"skill_context": []})
        return [entry["name"] for entry in reply["skill_context"]]

    async def clear_active_skills(self) -> None:
        await self._call("DELETE", f"{self._root}/skill-context", if_new={})

    async def send(self, text: str) -> bool:
        """Shows the reply as it comes, waiting out a restart. Returns False if the run fails."""
        if self.attachments:
            text = "\n\n".join(filter(None, [text, await self._upload_attachments()]))
        deadline, has_waited = time.monotonic() + _RESTART_SECONDS, False
        while True:
            try:
                return await self._send_once(text)
            except UnavailableError as refusal:
                if not has_waited:
                    note(f"{refusal}. Waiting…")
                has_waited = True
                await self._await_gateway(refusal, deadline)

    async def _upload_attachments(self) -> str:
        """Returns the lines that tell the agent where they are, as the console writes them."""
        stored = await self.files.upload(self.attachments, self.agent)
        self.attachments = []
        for file in stored:
            if reason := file.get("not_kept_because"):
                note(f"{file['name']} will end with the sandbox: {reason}")
        return "\n".join(f"Attached: {file['path']}" for file in stored)

    async def _await_gateway(self, refusal: UnavailableError, deadline: float) -> None:
        """Probes with a read, because a message whose connection breaks may have started a run."""
        pause = refusal.seconds
        while time.monotonic() + pause < deadline:
            await asyncio.sleep(pause)
            pause = 1
            try:
                if not (await self._http.get("/me")).is_server_error:
                    return
            except httpx.TransportError:
                if self._reconnect:
                    with suppress(SkillberthError):  # The new Pod is not running yet.
                        await self._reconnect()
        raise refusal

    async def _send_once(self, text: str) -> bool:
        body = {
            "assistant_id": self.agent,
            "input": {"messages": [{"role": "user", "content": text}]},
            "context": {"secrets": self._secrets, "disable_clarification": not self.can_answer},
            "stream_mode": ["messages-tuple", "updates", "custom"],
            "if_not_exists": "create",
            "on_disconnect": "cancel",
        }
        request: dict[str, Any] = {
            "content": json.dumps(body),
            "headers": {"Content-Type": "application/json"},
        }
        screen = _Screen()
        self.presented = screen.presented
        try:
            with reaching(self._http):
                async with (
                    self._http.stream("POST", f"{self._root}/runs/stream", **request) as response,
                    ApprovalPrompt(self._decide, _how_to_decide).running() as prompt,
                ):
                    await checked(response)
                    async for event, data in _events(response):
                        if event == "end":
                            break
                        if event == "metadata":
                            self._run = data["run_id"]
                        elif event == "custom":
                            _pass_on(data, prompt)
                        prompt.outside_question(partial(screen.show, event, data))
                    else:
                        raise SkillberthError(
                            f"the gateway went away mid-reply; go on with --thread {self.thread}"
                        )
        finally:
            screen.end_line()
        self._run = None
        return not screen.failed

    async def _decide(self, approval: Approval, decision: Decision) -> None:
        with reaching(self._http):
            path = f"/approvals/{quote(approval.id, safe='')}"
            await checked(await self._http.post(path, json={"decision": decision}))

    async def await_cancellation(self) -> None:
        """Waits for a cancelled run to end, so that the next message does not find the thread busy."""
        if run := self._run:
            self._run = None
            # The reply is ignored: 409 means that closing the stream has ended the run.
            with reaching(self._http):
                await self._http.post(f"{self._root}/runs/{run}/cancel", params={"wait": 1})

    @property
    def _root(self) -> str:
        return f"/threads/{quote(self.thread, safe='')}"

    async def _call(self, method: str, path: str, if_new: object = None) -> Any:
        """`if_new` is the answer for a thread that no message has created yet."""
        with reaching(self._http):
            response = await self._http.request(method, path)
            if response.status_code == 404 and if_new is not None:
                return if_new
            return (await checked(response)).content and response.json()


class _Screen:
    """Prints a run's events."""

    def __init__(self) -> None:
        self.failed = False
        self.presented: list[str] = []
        self._message: str | None = None
        self._written = ""  # of that message
        self._line_open = False

    def show(self, event: str, data: Any) -> None:
        if event == "messages" and data[0]["type"] in ("ai", "AIMessageChunk"):
            self._write(data[0]["id"], _text(data[0]))
        elif event == "updates":
            # Tools that ran side by side can give a list of updates.
            for update in (each for value in data.values() for each in _listed(value) if each):
                self.presented += [path for path in update.get("artifacts", ()) if path not in self.presented]
                for message in update.get("messages", ()):
                    self._show_tools(message)
        elif event == "custom" and isinstance(data, dict) and data.get("type") == "preparing":
            self._note(preparing_line(data["skill"], data["message"]))
        elif event == "custom" and isinstance(data, dict) and data.get("type") == "missing_keys":
            for key in data["keys"]:
                self._note(_how_to_store(key))
        elif event == "error":
            self.failed = True
            if data["message"] != self._written:  # The agent reports its own failures as its last reply.
                self._note(f"error: {data['message']}")

    def end_line(self) -> None:
        if self._line_open:
            self._line_open = False
            sys.stdout.write("\n")
            sys.stdout.flush()

    def _write(self, message: str | None, text: str) -> None:
        if not text:
            return
        if message != self._message:
            self.end_line()
            self._message, self._written = message, ""
        self._written += text
        self._line_open = not text.endswith("\n")
        sys.stdout.write(plain(text))
        sys.stdout.flush()

    def _show_tools(self, message: Mapping[str, Any]) -> None:
        for call in message.get("tool_calls") or ():
            if call["name"] == "ask_user":  # The reply that follows shows the questions.
                continue
            self._note(_short(f"> {call['name']} {json.dumps(call['args'], ensure_ascii=False)}"))
        if "skillberth_questions" in message.get("response_metadata", ()):
            self._note("Answer in this thread's next message, with numbers or in your own words.")
        if notice := message.get("additional_kwargs", {}).get("skillberth_notice"):
            self._note(notice)
        if message.get("type") == "tool" and message.get("status") == "error":
            self._note(_short(f"! {_text(message)}"))

    def _note(self, text: str) -> None:
        self.end_line()
        note(text)


def _pass_on(event: Any, prompt: ApprovalPrompt) -> None:
    match event:
        case {"type": "approval", "approval": shown}:
            prompt.approval_requested(
                Approval(shown["id"], "", shown["integration"], shown["summary"], shown["expires_at"])
            )
        case {"type": "approval_ended", "id": approval_id}:
            prompt.approval_ended(approval_id)


def _how_to_store(key: Mapping[str, Any]) -> str:
    """A host that only a skill names is never put into the command."""
    start = f"{key['name']} is read by {', '.join(key['skills'])}. `skillberth secrets set {key['name']}"
    if key["default_hosts"]:
        return f"{start}` stores it for {', '.join(key['default_hosts'])}."
    named = f" The skill mentions {', '.join(key['suggested_hosts'])}." if key["suggested_hosts"] else ""
    return f"{start} --host HOST` stores it for a host of its provider.{named}"


def _how_to_decide(approval: Approval) -> str:
    return one_line(
        'Waiting. Decide in the console, or send {"decision": "approve"} or "reject"'
        f" to the gateway's POST /api/approvals/{approval.id}"
    )


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _short(text: str) -> str:
    return text if len(text) <= _SHOWN_CHARACTERS else text[: _SHOWN_CHARACTERS - 1] + "…"


def _text(message: Mapping[str, Any]) -> str:
    content = message["content"]
    blocks = [content] if isinstance(content, str) else content
    return "".join(block if isinstance(block, str) else block.get("text", "") for block in blocks)


async def _events(response: httpx.Response) -> AsyncIterator[tuple[str, Any]]:
    event = ""
    async for line in response.aiter_lines():
        if line.startswith("event: "):
            event = line.removeprefix("event: ")
        elif line.startswith("data: "):
            yield event, json.loads(line.removeprefix("data: "))
