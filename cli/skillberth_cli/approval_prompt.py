"""Asks in the terminal about calls that wait for approval, for `skillberth chat` and `skillberth exec`."""

import asyncio
import contextlib
import os
import sys
from collections import deque
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Literal, Self

from skillberth.client import Approval
from skillberth.errors import SkillberthError
from skillberth_cli.terminal import one_line, plain

Decision = Literal["approve", "reject"]

# Sandbox code can withdraw a call and make another. An answer meant for the first must not reach the second.
_AFTER_WITHDRAWAL_SECONDS = 2


class ApprovalPrompt:
    """Asks about one call at a time. Without a terminal it shows each call, and says how else to decide."""

    def __init__(
        self, decide: Callable[[Approval, Decision], Awaitable[None]], elsewhere: Callable[[Approval], str]
    ) -> None:
        self._decide = decide
        self._elsewhere = elsewhere
        self._has_terminal = sys.stdin.isatty() and sys.stderr.isatty()
        self._queue: asyncio.Queue[Approval] = asyncio.Queue()
        self._ended: dict[str, asyncio.Event] = {}
        self._not_asking = asyncio.Event()
        self._not_asking.set()
        self._held: deque[Callable[[], None]] = deque()

    @contextlib.asynccontextmanager
    async def running(self) -> AsyncIterator[Self]:
        asking = asyncio.create_task(self._ask_in_turn())
        try:
            yield self
        finally:
            asking.cancel()
            await asyncio.wait([asking])

    def approval_requested(self, approval: Approval) -> None:
        if self._has_terminal:
            self._ended[approval.id] = asyncio.Event()
            self._queue.put_nowait(approval)
        else:
            _write(f"{_described(approval)}{self._elsewhere(approval)}\n")

    def approval_ended(self, approval_id: str) -> None:
        if ended := self._ended.pop(approval_id, None):
            ended.set()

    def outside_question(self, show: Callable[[], None]) -> None:
        """Holds a sandbox's or a model's text while a question is open, or it could pose as part of it."""
        if self._not_asking.is_set():
            show()
        else:
            self._held.append(show)

    async def wait_for_answer(self) -> None:
        """Serves the same purpose for a command's output, of which there can be too much to hold."""
        while not self._not_asking.is_set():
            await self._not_asking.wait()

    async def _ask_in_turn(self) -> None:
        while True:
            approval = await self._queue.get()
            while (ended := self._ended.get(approval.id)) and not await self._ask(approval, ended):
                pass

    async def _ask(self, approval: Approval, ended: asyncio.Event) -> bool:
        """Returns False if the answer could not be delivered, so that the question is asked again."""
        import termios  # Only Unix has it, and the other commands do not need it.

        termios.tcflush(sys.stdin, termios.TCIFLUSH)  # What was typed earlier is no answer to this question.
        self._not_asking.clear()
        _write(f"{_described(approval)}Approve? [y/N] ")
        answer = None
        try:
            answer = await _read_line(unless=ended)
        finally:
            if answer is None:
                _write("\nThat call no longer waits.\n" if ended.is_set() else "\n")
            self._not_asking.set()
            while self._held:
                self._held.popleft()()
        if answer is None:
            await asyncio.sleep(_AFTER_WITHDRAWAL_SECONDS)
            return True
        try:
            await self._decide(approval, "approve" if answer.strip().lower() in ("y", "yes") else "reject")
        except SkillberthError as error:
            _write(f"error: {one_line(str(error))}\n")
            await asyncio.sleep(_AFTER_WITHDRAWAL_SECONDS)
            return False
        return True


async def _read_line(unless: asyncio.Event) -> str | None:
    """A line from the terminal, or None if the event comes first. Unlike `input`, it can be cancelled."""
    loop, typed = asyncio.get_running_loop(), asyncio.Event()
    loop.add_reader(sys.stdin, typed.set)
    waits = [asyncio.create_task(each.wait()) for each in (typed, unless)]
    try:
        await asyncio.wait(waits, return_when=asyncio.FIRST_COMPLETED)
    finally:
        loop.remove_reader(sys.stdin)
        for wait in waits:
            wait.cancel()
    return None if unless.is_set() else os.read(sys.stdin.fileno(), 4096).decode(errors="replace")


def _described(approval: Approval) -> str:
    heading = one_line(f"A call to {approval.integration} needs your approval by {approval.expires_at}:")
    lines = "".join(f"    {line}\n" for line in plain(approval.summary).split("\n"))
    return f"\n{heading}\n{lines}"


def _write(text: str) -> None:
    sys.stderr.write(text)
    sys.stderr.flush()
