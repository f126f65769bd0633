"""Commands that get a process of their own: /v1/bash/exec and /v1/bash/stream."""

from __future__ import annotations

import codecs
import contextlib
import json
import os
from collections.abc import Callable, Iterator
from typing import Any

from . import wire
from .call import RunnerCall
from .context import DEADLINE_EXIT_CODE, RunnerContext, remarks
from .job import Ending, Job, Sink
from .output import CappedOutput
from .preparing.preparer import OnProgress, Prepared
from .process_table import COMMAND_VARIABLE
from .request import MAX_ARGUMENT, CommandRequest

# Even when escaped, this much fits one frame, so a runner that dies never leaves half a line.
_LINE_INPUT = 32 * 1024
_SLOW_READER_SECONDS = 5.0


class _Execution:
    """One command, from its request to its outcome."""

    _notes: Callable[[int | None], list[str]]
    _prepared: Prepared

    def __init__(self, context: RunnerContext, call: RunnerCall) -> None:
        self._context = context
        self._call = call
        self.command = CommandRequest(call.body(), kept_shell=False)
        self._script = os.fsencode(self.command.text)
        self._too_long = len(self._script) > MAX_ARGUMENT
        self.id = os.urandom(8).hex()

    @contextlib.contextmanager
    def started(self, on_progress: OnProgress = lambda _: None) -> Iterator[Job]:
        context = self._context
        with context.other_hosts.links(self._call, context.path(self.command.folder)):
            yield from self._start(on_progress)

    def _start(self, on_progress: OnProgress) -> Iterator[Job]:
        context = self._context
        folder = context.working_folder(self.command.folder)
        self._prepared = context.preparer.prepare(self._call, on_progress)
        variables = {
            **context.other_hosts.variables(self._call),
            **context.env,
            **self._call.integration_env,
            **self.command.env,
            COMMAND_VARIABLE: self.id,
        }
        env = {name: value for name, value in variables.items() if value is not None}
        env = self._prepared.variables.extend(env)
        from_input = f'eval "$(head -c {len(self._script)})" </dev/null'
        argv = [*context.shell, "-c", from_input if self._too_long else self.command.text]
        with context.limits.command(self.id) as self._notes:
            job = context.start(argv, env, folder, socket_input=self._too_long)
            try:
                yield job
            except BaseException:
                job.child.kill()
                raise
            finally:
                job.close()

    def finish(self, job: Job, stdout: Sink, stderr: Sink) -> tuple[dict[str, Any], str]:
        """Returns the outcome, and remarks for the error output."""
        feed = self._script if self._too_long else b""
        ending = job.wait(self._call, [stdout, stderr], self.command.deadline, feed=feed)
        late = ending is Ending.DEADLINE
        exit_code = DEADLINE_EXIT_CODE if late else job.child.exit_code
        outcome = {"status": "timed_out" if late else "completed", "exit_code": exit_code}
        notes = [*self._prepared.notes(exit_code), *self._notes(exit_code)]
        return outcome, remarks(self.command, ending, notes)


def execute(context: RunnerContext, call: RunnerCall) -> None:
    execution = _Execution(context, call)
    command = execution.command
    secrets = [value for value in command.env.values() if value]
    stdout, stderr = CappedOutput(command.max_output, secrets), CappedOutput(command.max_output, secrets)
    with execution.started() as job:
        outcome, last_lines = execution.finish(job, stdout.add, stderr.add)
    result = {
        **outcome,
        "session_id": execution.id,
        "command_id": execution.id,
        "command": command.text,
        "stdout": stdout.text(),
        "stderr": stderr.text() + last_lines,
        "offset": stdout.size,
        "stderr_offset": stderr.size,
        "truncated": stdout.truncated or stderr.truncated,
    }
    call.succeed(result, outcome)


class _Lines:
    """Sends one stream as JSON lines, never splitting a character."""

    def __init__(self, send: Callable[[dict[str, Any]], None], name: str) -> None:
        self._send = send
        self._name = name
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")

    def add(self, data: bytes) -> None:
        for start in range(0, len(data) or 1, _LINE_INPUT):
            self._send({self._name: self._decoder.decode(data[start : start + _LINE_INPUT])})

    def close(self, last_lines: str = "") -> None:
        if text := self._decoder.decode(b"", final=True) + last_lines:
            self._send({self._name: text})


def stream(context: RunnerContext, call: RunnerCall) -> None:
    execution = _Execution(context, call)

    def begin() -> None:
        if not call.answered:
            call.begin(wire.JSON_LINES)

    def send(line: dict[str, Any]) -> None:
        begin()
        # A caller that stops reading must not carry the command past its deadline.
        seconds = call.clock.seconds_until(execution.command.deadline)
        call.connection.settimeout(seconds + _SLOW_READER_SECONDS)
        call.write(json.dumps(line).encode() + b"\n")

    stdout, stderr = _Lines(send, "stdout"), _Lines(send, "stderr")
    call.on_approvals = lambda waiting: send({"approvals": waiting})
    with execution.started(lambda progress: send({"preparing": progress})) as job:
        begin()
        outcome, last_lines = execution.finish(job, stdout.add, stderr.add)
    stdout.close()
    stderr.close(last_lines)
    send(outcome)
    call.end(outcome)
