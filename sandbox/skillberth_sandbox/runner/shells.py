"""Shells that keep their state between calls: /v1/shell/*."""

from __future__ import annotations

import os
import select
import shlex
import threading

from . import names
from .call import RunnerCall
from .context import DEADLINE_EXIT_CODE, RunnerContext, remarks
from .job import Ending, Job
from .output import CappedOutput
from .preparing.variables import NO_VARIABLES, SkillVariables
from .process_table import COMMAND_VARIABLE
from .request import DEFAULT_SHELL, CallError, CommandRequest

MAX_SHELLS = 32
_LONGEST_FOLDER = 256  # The keeper is told this much of a shell's folder, to see which skill it is in.
_STATUSES = {
    Ending.ANSWERED: "completed",
    Ending.EXITED: "terminated",
    Ending.DEADLINE: "hard_timeout",
    Ending.SILENCE: "no_change_timeout",
}


class _Shell:
    """One kept shell. Its process starts with its first command. Only the holder of `turn` may use it."""

    def __init__(self, context: RunnerContext, folder: str) -> None:
        self._context = context
        self._job: Job | None = None
        self.folder = folder
        self.turn = threading.Lock()
        self.removed = False

    def run(
        self,
        call: RunnerCall,
        command: CommandRequest,
        command_id: str,
        output: CappedOutput,
        added: SkillVariables,
    ) -> tuple[Ending, int | None]:
        context = self._context
        folder = context.working_folder(command.folder) if command.folder else ""
        if self._job and self._job.child.exit_code is not None:
            self.close()
        if not self._job:
            start = self.folder if os.access(self.folder, os.X_OK) else context.working_folder("")
            self._job = context.start(context.shell, context.env, start, socket_input=True, merged=True)
        job = self._job
        context.processes.assign(job.child, command_id)
        env = {**call.integration_env, COMMAND_VARIABLE: command_id}
        script = _script(command.text, folder, env, added, context.other_hosts.variables(call))
        try:
            ending = job.wait(call, [output.add], command.deadline, silence=command.silence, feed=script)
        except BaseException:
            self.close()
            raise
        code, _, where = os.fsdecode(job.answer[:-1]).partition(" ")
        if ending is Ending.ANSWERED:
            self.folder = where
            # The shell must survive if this command's background jobs are killed later.
            context.processes.assign(job.child, f"shell-{job.child.pid}")
            job.discard_output()
            return ending, int(code) if code.isdecimal() else None
        self.close()
        return ending, job.child.exit_code if ending is Ending.EXITED else DEADLINE_EXIT_CODE

    def kill(self) -> None:
        if job := self._job:
            job.child.kill()

    def close(self) -> None:
        if self._job:
            self._job.close()
            self._job = None


def _script(
    command: str,
    folder: str,
    env: dict[str, str],
    added: SkillVariables = NO_VARIABLES,
    defaults: dict[str, str] | None = None,
) -> bytes:
    """Runs the command, then answers on the shell's input with its exit code and folder.

    `command eval` survives a syntax error in any POSIX shell. The braces keep our part out of `set -x`.
    After an unclosed quote, bash recognises the next brace only after an empty line.
    """
    env = {**added.whole, **env}
    exported = [name for name in env if name.isascii() and name.isidentifier()]
    before = [f"export {name}={shlex.quote(env[name])}" for name in exported]
    enter = f"\\command cd -- {shlex.quote(folder)} && " if folder else ""
    after = ['\\command printf \'%s %s\\0\' "$?" "${PWD-}" >&0', *(f"unset {name}" for name in exported)]
    # The command may change such a variable for later ones, so only the added text is taken out again.
    for name, text in added.before.items():
        before.append(f'export {name}={shlex.quote(text)}"${{{name}-}}"')
        after.append(_removal(name, text))
    for name, text in added.after.items():
        before.append(f'export {name}="${{{name}-}}"{shlex.quote(text)}')
        after.append(_removal(name, text))
    # A default neither replaces a value that the shell has, nor takes away one that the command sets.
    for name, value in (defaults or {}).items():
        ours = f"_skillberth_{name}"
        before.append(
            f'[ -n "${{{name}+x}}" ] || {{ {ours}={shlex.quote(value)}; export {name}="${ours}"; }}'
        )
        after.append(f'[ "${{{name}-}}" != "${{{ours}-.}}" ] || unset {name}; unset {ours}')
    # The command names a skill, whose folder may have been replaced since the shell entered it.
    if added.whole:
        before.append('[ . -ef "${PWD-.}" ] || \\command cd -- "$PWD" || :')
    return os.fsencode(
        f"{{ {'; '.join([':', *before])}; }} 2>/dev/null\n"
        f"{enter}\\command eval {shlex.quote(command)} </dev/null\n\n"
        f"{{ {'; '.join(after)}; }} 2>/dev/null\n"
    )


def _removal(name: str, text: str) -> str:
    quoted = shlex.quote(text)
    return f"case ${{{name}-}} in *{quoted}*) {name}=${{{name}%%{quoted}*}}${{{name}#*{quoted}}};; esac"


class Shells:
    """The kept shells by name, and the calls that use them."""

    def __init__(self, context: RunnerContext) -> None:
        self._context = context
        self._lock = threading.Lock()
        self._shells: dict[str, _Shell] = {}

    def execute(self, call: RunnerCall) -> None:
        command = CommandRequest(call.body(), kept_shell=True)
        name = command.shell or DEFAULT_SHELL
        command_id = os.urandom(8).hex()
        output = CappedOutput(command.max_output)
        prepared = self._context.preparer.prepare(call)
        shell = self._take_turn(name, call, command.deadline)
        try:
            folder = self._context.path(command.folder) if command.folder else shell.folder
            links = self._context.other_hosts.links(call, folder)
            with links, self._context.limits.command(command_id) as notes:
                ending, exit_code = shell.run(call, command, command_id, output, prepared.variables)
                last_lines = remarks(command, ending, [*prepared.notes(exit_code), *notes(exit_code)])
        finally:
            shell.turn.release()
        outcome = {"status": _STATUSES[ending], "exit_code": exit_code}
        result = {
            **outcome,
            "session_id": name,
            "command": command.text,
            "output": output.text() + last_lines,
            "truncated": output.truncated,
        }
        call.succeed(result, {**outcome, "folder": os.path.realpath(shell.folder)[:_LONGEST_FOLDER]})

    def create(self, call: RunnerCall) -> None:
        fields = call.fields()
        name = fields.text("id", "") or os.urandom(8).hex()
        shell = self._shell(name, fields.system_text("exec_dir", ""))
        call.succeed({"session_id": name, "working_dir": names.spell_path(shell.folder)})

    def remove(self, call: RunnerCall) -> None:
        name = call.path.split("/", 4)[4]
        with self._lock:
            shell = self._shells.pop(name, None)
        if shell:
            shell.removed = True
            shell.kill()
            while not shell.turn.acquire(timeout=0.1):  # A call may just be starting the process.
                shell.kill()
            shell.close()
            shell.turn.release()
        call.succeed({"session_id": name})

    def _shell(self, name: str, folder: str = "") -> _Shell:
        with self._lock:
            if name not in self._shells:
                if len(self._shells) >= MAX_SHELLS:
                    raise CallError(
                        429, f"The sandbox keeps {MAX_SHELLS} shells. DELETE /v1/shell/sessions/ID frees one."
                    )
                self._shells[name] = _Shell(self._context, self._context.working_folder(folder))
            return self._shells[name]

    def _take_turn(self, name: str, call: RunnerCall, deadline: float) -> _Shell:
        keeper = select.poll()
        keeper.register(call.connection, select.POLLIN)
        while call.clock.elapsed() < deadline:
            shell = self._shell(name)
            mine = shell.turn.acquire(timeout=0.1)
            has_update = bool(keeper.poll(0))
            if mine and not has_update and not shell.removed:
                return shell
            if mine:
                shell.turn.release()
            if has_update:
                call.take_update()
        raise CallError(408, "The shell was busy until the deadline, and nothing ran. Use another `id`.")
