"""A running process with its pipes, and the loop that waits for it."""

from __future__ import annotations

import contextlib
import enum
import os
import select
import socket
import time
from typing import Callable

from .call import RunnerCall
from .output import READ_SIZE, OutputDiscarder
from .processes import Processes

Sink = Callable[[bytes], None]

HEARTBEAT_SECONDS = 15.0
# In `cmd > >(filter)`, the filter writes just after the command has ended.
_LATE_OUTPUT_SECONDS = 0.1
# This many reads empty the largest pipe. A background process could keep filling it for ever.
_PIPE_READS = 16


class Ending(enum.Enum):
    """Why the wait for a job ended."""

    EXITED = enum.auto()
    ANSWERED = enum.auto()
    DEADLINE = enum.auto()
    SILENCE = enum.auto()


class Job:
    """A process and its output pipes.

    With `socket_input`, standard input is a socket, and the process may write an answer back on it.
    """

    def __init__(
        self,
        processes: Processes,
        discarder: OutputDiscarder,
        argv: list[str],
        env: dict[str, str],
        folder: str,
        *,
        socket_input: bool = False,
        merged: bool = False,
    ) -> None:
        self._discarder = discarder
        self.answer = b""
        self._input: socket.socket | None = None
        self._pipes: list[int] = []
        with contextlib.ExitStack() as theirs, contextlib.ExitStack() as ours:
            if socket_input:
                self._input, peer = socket.socketpair()
                ours.enter_context(self._input).setblocking(False)
                ends = [peer.detach()]
            else:
                ends = [os.open(os.devnull, os.O_RDONLY)]
            theirs.callback(os.close, ends[0])
            for _ in range(1 if merged else 2):
                reader, writer = os.pipe()
                ours.callback(os.close, reader)
                theirs.callback(os.close, writer)
                os.set_blocking(reader, False)
                self._pipes.append(reader)
                ends.append(writer)
            self.child = processes.start(argv, env, folder, (ends[0], ends[1], ends[-1]))
            ours.pop_all()
        self._finished: set[int] = set()

    def wait(
        self,
        call: RunnerCall,
        sinks: list[Sink],
        deadline: float,
        *,
        silence: float | None = None,
        feed: bytes = b"",
    ) -> Ending:
        """Passes output to the sinks, and an empty piece after each heartbeat of silence.

        `deadline` and `silence` are measured on the call's clock.
        An answer ends with a NUL byte. Unless the process exited or answered, it is killed.
        """
        self._discarder.release(self)
        self.answer = b""
        outputs = dict(zip(self._pipes, sinks))
        try:
            ending = self._run_until_ending(call, outputs, deadline, silence, memoryview(feed))
        except BaseException:
            self.child.kill()
            raise
        if ending in (Ending.DEADLINE, Ending.SILENCE):
            self.child.kill()
        self._read_rest(outputs, 0 if ending is Ending.ANSWERED else _LATE_OUTPUT_SECONDS)
        return ending

    def discard_output(self) -> None:
        """Discards output until the next `wait`."""
        for pipe in self._pipes:
            self._discarder.adopt(os.dup(pipe), self)

    def close(self) -> None:
        self._discarder.release(self)
        os.close(self.child.ended)
        if self._input:
            self._input.close()
        for pipe in self._pipes:
            if pipe in self._finished:
                os.close(pipe)
            else:
                self._discarder.adopt(pipe)

    def _run_until_ending(
        self,
        call: RunnerCall,
        outputs: dict[int, Sink],
        deadline: float,
        silence: float | None,
        feed: memoryview,
    ) -> Ending:
        poll = select.poll()
        for file in (*outputs, self.child.ended, call.connection.fileno()):
            poll.register(file, select.POLLIN)
        if self._input:
            poll.register(self._input, select.POLLIN | select.POLLOUT)
        clock = call.clock
        last_output = clock.elapsed()
        while not self.answer.endswith(b"\0"):
            now = clock.elapsed()
            limit = min(deadline, last_output + silence) if silence else deadline
            if now >= limit:
                return Ending.DEADLINE if now >= deadline else Ending.SILENCE
            events = dict(poll.poll(1000 * min(clock.seconds_until(limit), HEARTBEAT_SECONDS)))
            if call.connection.fileno() in events:
                call.take_update()
            if not events:
                outputs[self._pipes[0]](b"")
            for pipe in events.keys() & outputs.keys():
                last_output = clock.elapsed()
                if not self._read(pipe, outputs[pipe]):
                    poll.unregister(pipe)
            if self._input and self._input.fileno() in events:
                feed = self._exchange_input(self._input, poll, feed)
            if self.child.ended in events:
                return Ending.EXITED
        return Ending.ANSWERED

    def _exchange_input(self, channel: socket.socket, poll: select.poll, feed: memoryview) -> memoryview:
        try:
            if feed:
                with contextlib.suppress(BlockingIOError):
                    feed = feed[channel.send(feed) :]
            if not feed:
                poll.modify(channel, select.POLLIN)
            with contextlib.suppress(BlockingIOError):
                if not (piece := channel.recv(READ_SIZE)):
                    raise ConnectionResetError
                self.answer = (self.answer + piece)[-READ_SIZE:]
        except ConnectionError:
            poll.unregister(channel)
        return feed

    def _read(self, pipe: int, sink: Sink) -> bool:
        """Returns whether the pipe is still open."""
        with contextlib.suppress(BlockingIOError):
            if not (data := os.read(pipe, READ_SIZE)):
                self._finished.add(pipe)
                return False
            sink(data)
        return True

    def _read_rest(self, outputs: dict[int, Sink], seconds: float) -> None:
        poll = select.poll()
        remaining = outputs.keys() - self._finished
        for pipe in remaining:
            poll.register(pipe, select.POLLIN)
        until = time.monotonic() + seconds
        late_reads = 0
        while remaining and late_reads < _PIPE_READS:
            left = max(0.0, until - time.monotonic())
            late_reads += not left
            if not (events := poll.poll(1000 * left)):
                return
            for pipe, _ in events:
                if not self._read(pipe, outputs[pipe]):
                    poll.unregister(pipe)
                    remaining.remove(pipe)
