"""What every call of the runner works with."""

from __future__ import annotations

import contextlib
import os
from functools import partial

from . import names
from .job import Ending, Job
from .limits import Limits
from .other_hosts import OtherHosts
from .output import OutputDiscarder
from .preparing.preparer import Preparer
from .processes import Processes
from .request import CallError, CommandRequest

DEADLINE_EXIT_CODE = 124


class RunnerContext:
    """The environment, folders, processes and limits that all calls share."""

    def __init__(self, env: dict[str, str], workspace: str, skills: str, limits: str, cgroup: str) -> None:
        self.env = env
        self.workspace = workspace
        self.skills = skills
        self.other_hosts = OtherHosts(env["HOME"], skills)
        self.processes = Processes()
        self.limits = Limits(self.processes, limits, cgroup, [workspace, env["HOME"], "/tmp", "/dev/shm"])
        self.preparer = Preparer(env, skills, workspace, self.processes, self.limits)
        self._discarder = OutputDiscarder()
        shells = [f"{folder}/bash" for folder in ("/bin", "/usr/bin", "/usr/local/bin")]
        bash = next((shell for shell in shells if os.access(shell, os.X_OK)), None)
        # Bash takes a socket on standard input for a remote login, and would read ~/.bashrc.
        self.shell = [bash, "--norc"] if bash else ["/bin/sh"]

    def start(
        self,
        argv: list[str],
        env: dict[str, str],
        folder: str,
        *,
        socket_input: bool = False,
        merged: bool = False,
    ) -> Job:
        start = partial(
            Job, self.processes, self._discarder, argv, env, folder, socket_input=socket_input, merged=merged
        )
        try:
            return start()
        except BlockingIOError:  # At the process limit no `kill` can start, so only the runner can help.
            self.limits.process_limit.make_room()
            return start()

    def path(self, given: str) -> str:
        if given == "~" or given.startswith("~/"):
            given = self.env["HOME"] + given[1:]
        return names.resolve(os.path.join(self.workspace, given)) if given else self.workspace

    def working_folder(self, given: str) -> str:
        if not given:
            with contextlib.suppress(OSError):  # A command may have removed it.
                os.makedirs(self.workspace, exist_ok=True)
            return self.workspace if os.access(self.workspace, os.X_OK) else "/"
        if not os.path.isdir(folder := self.path(given)) or not os.access(folder, os.X_OK):
            raise CallError(400, f"`exec_dir` {folder} is not a folder that a command can enter.")
        return folder


def remarks(command: CommandRequest, ending: Ending, notes: list[str]) -> str:
    """Lines for the end of the error output, which is all that some clients show their model."""
    if ending is Ending.DEADLINE:
        notes = [*notes, f"The command was killed at its deadline of {command.deadline:g} s."]
    elif ending is Ending.SILENCE:
        notes = [*notes, f"The command was killed after {command.silence:g} s without output."]
    return "".join(f"\nskillberth: {note}" for note in notes) + "\n" * bool(notes)
