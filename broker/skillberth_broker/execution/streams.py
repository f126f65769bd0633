"""Carries stdin, signals and masked output between a caller and the running CLI."""

import copy
import fcntl
import os
import select
import signal
import sys
import termios
from collections.abc import Callable, Sequence
from concurrent.futures import wait
from contextlib import suppress
from pathlib import Path
from typing import IO, cast

from skillberth.masking import LineMasker
from skillberth_broker.callers import BrokerCaller, CallerGoneError
from skillberth_broker.execution import threads
from skillberth_broker.execution.launcher import Process, signal_group
from skillberth_broker.shim import shim

_GRACE_SECONDS = 1


class Streams:
    """The stdin, stdout and stderr of one running CLI."""

    def __init__(
        self,
        process: Process,
        caller: BrokerCaller,
        secrets: Sequence[str],
        folder: Path,
        stored_stdin: IO[bytes] | None = None,
    ) -> None:
        """With `stored_stdin`, the CLI reads that file and nothing more from the caller."""
        stdin, stdout, stderr = cast("list[IO[bytes]]", [process.stdin, process.stdout, process.stderr])
        self._process, self._caller = process, caller
        self._folder = bytes(folder)
        self._poll = select.poll()
        self._has_stored_stdin = stored_stdin is not None
        next_input = (lambda first: stored_stdin.read(shim.CHUNK)) if stored_stdin else caller.next_input
        self._input = _Input(stdin, next_input, self._poll)
        masker = LineMasker(secrets)
        self._outputs = {
            stdout.fileno(): (shim.STDOUT, masker),
            stderr.fileno(): (shim.STDERR, copy.copy(masker)),
        }

    def relay(self) -> None:
        """Returns once the CLI has exited and its output is passed on. The process is not reaped yet."""
        exited, exit_writer = os.pipe()
        waiter = threads.start(lambda: self._await_exit(exit_writer))
        try:
            self._relay_until(exited)
            self._input.finish()
            self._drain()
        except CallerGoneError:
            signal_group(self._process, signal.SIGTERM)
            wait([waiter], _GRACE_SECONDS)
            raise
        finally:
            signal_group(self._process, signal.SIGKILL)
            waiter.result()
            os.close(exited)

    def _await_exit(self, exit_writer: int) -> None:
        with suppress(ChildProcessError):
            os.waitid(os.P_PID, self._process.pid, os.WEXITED | os.WNOWAIT)
        os.close(exit_writer)

    def _relay_until(self, exited: int) -> None:
        connection = [self._caller.connection.fileno()] if self._caller.connection else []
        for descriptor in (exited, *self._outputs, *connection):
            self._poll.register(descriptor, select.POLLIN)
        self._caller.started()
        self._input.start()
        while exited not in (ready := dict(self._poll.poll())):
            for descriptor, events in ready.items():
                if descriptor in self._outputs:
                    if not self._forward(descriptor):
                        self._poll.unregister(descriptor)
                elif descriptor in connection:
                    self._handle_frame(*self._caller.receive())
                else:
                    self._input.writable(events)

    def _handle_frame(self, kind: bytes, payload: bytes) -> None:
        if kind == shim.DATA:
            if not self._has_stored_stdin:
                self._input.take(payload)
        elif kind == shim.SIGNAL and len(payload) == 1 and payload[0] in shim.FORWARDED_SIGNALS:
            signal_group(self._process, payload[0])
        else:
            raise CallerGoneError

    def _forward(self, descriptor: int) -> int:
        kind, masker = self._outputs[descriptor]
        chunk = os.read(descriptor, shim.CHUNK)
        self._pass_on(kind, masker.feed(chunk))
        return len(chunk)

    def _pass_on(self, kind: bytes, masked: bytes) -> None:
        # "Saved to <folder>/x" should name the file where the caller will find it.
        self._caller.output(kind, masked.replace(self._folder, b"."))

    def _drain(self) -> None:
        """Reads what is in the pipes now. A child of the CLI may hold them open for ever."""
        signal_group(self._process, signal.SIGKILL)
        for descriptor, (kind, masker) in self._outputs.items():
            left = _unread(descriptor)
            while left > 0:
                left -= self._forward(descriptor)
            self._pass_on(kind, masker.flush())


class _Input:
    """Feeds the caller's stdin to the CLI, but consumes it only if the CLI reads it.

    Most CLIs never read stdin, and in `while read line; do cli; done` the loop still needs it. So the shim
    sends only a copy of the first piece. That goes into a pipe of one page, which turns writable again once
    the CLI has read from it.
    """

    def __init__(self, pipe: IO[bytes], next_input: Callable[..., bytes | None], poll: select.poll) -> None:
        self._pipe, self._next_input, self._poll = pipe, next_input, poll
        self._pending = b""
        self._expecting = False
        self._offered = 0  # This is the size of the first piece, until the CLI has read it.
        self._first = True
        os.set_blocking(pipe.fileno(), False)
        self._resize(shim.PEEK)

    def start(self) -> None:
        self._ask()

    def take(self, data: bytes) -> None:
        if not self._expecting:
            raise CallerGoneError
        self._expecting = False
        if not data:
            self._pipe.close()
            return
        self._pending = data
        self._poll.register(self._pipe, select.POLLOUT)

    def writable(self, events: int) -> None:
        if events & select.POLLERR:  # The CLI has closed its stdin.
            self._poll.unregister(self._pipe)
        elif self._pending:
            with suppress(BlockingIOError, BrokenPipeError):
                written = os.write(self._pipe.fileno(), self._pending)
                self._pending = self._pending[written:]
                self._offered += written if self._first else 0
        else:
            self._poll.unregister(self._pipe)
            if self._first:
                self._first, self._offered = False, 0
                self._resize(shim.CHUNK)
            self._ask()

    def finish(self) -> None:
        if self._offered and _unread(self._pipe.fileno()) < self._offered:
            self._next_input(first=False)  # The shim now consumes what it had only copied.

    def _ask(self) -> None:
        self._expecting = True
        if (data := self._next_input(first=self._first)) is not None:
            self.take(data)

    def _resize(self, size: int) -> None:
        with suppress(OSError):
            fcntl.fcntl(self._pipe, fcntl.F_SETPIPE_SZ, size)


def _unread(pipe: int) -> int:
    return int.from_bytes(fcntl.ioctl(pipe, termios.FIONREAD, bytes(4)), sys.byteorder)
