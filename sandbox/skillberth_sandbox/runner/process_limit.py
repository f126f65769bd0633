"""Keeps room below the Pod's process limit, which keeper, brokers and runner share with the commands.

A container cannot read the Pod's limit, and RLIMIT_NPROC would count every sandbox of the node, since
all have one uid. So whenever more processes run than before, the runner starts idle threads to learn
how many more would fit. Killing needs no new process or thread.
"""

from __future__ import annotations

import _thread
import contextlib
import os
import threading
from collections import Counter
from collections.abc import Callable, Mapping

from .notes import Notes
from .process_table import Process, descendants
from .processes import Processes

RESERVE = 32  # Enough for a brokered CLI with its threads, or for a sidecar that restarts.
_FEW = 64
_CHECK_SECONDS, _IDLE_CHECK_SECONDS = 0.1, 0.5
_TRIAL_SECONDS = 5.0


def commands_to_kill(
    commands: Mapping[str, list[Process]], is_running: Callable[[str], bool]
) -> dict[str, int]:
    """The fewest commands that free the reserve, with their thread counts. Of equals, ended ones go first."""
    sizes = {command: sum(process.threads for process in found) for command, found in commands.items()}
    chosen: dict[str, int] = {}
    for command in sorted(sizes, key=lambda command: (-sizes[command], is_running(command))):
        if sum(chosen.values()) >= RESERVE:
            break
        chosen[command] = sizes[command]
    return chosen


class ProcessLimit:
    """Kills the command with most threads when fewer than RESERVE more can be started."""

    def __init__(self, processes: Processes, notes: Notes, cgroup: str) -> None:
        self._processes = processes
        self._notes = notes
        self._count_files = [f"{cgroup}/pids.current", f"{cgroup}/pids/pids.current"]
        self._lock = threading.Lock()
        self._safe_count = _FEW  # Up to this many threads, the reserve is taken to be free.

    def check(self, *, in_call: bool) -> float:
        """Returns the seconds until the next check."""
        count = self._count()
        if count <= _FEW:  # The sidecars' share may have changed by the time that many run again.
            self._safe_count = _FEW
        elif count > self._safe_count:
            self._keep_reserve(count)
        return _CHECK_SECONDS if in_call or count > _FEW else _IDLE_CHECK_SECONDS

    def make_room(self) -> None:
        """For when a process could not be started."""
        self._keep_reserve(self._count())

    def _keep_reserve(self, count: int) -> None:
        with self._lock, contextlib.ExitStack() as trial:
            room = _start_threads(2 * RESERVE, trial)
            self._safe_count = min(count + room, self._count()) - RESERVE
            if room < RESERVE:
                with self._processes.paused():
                    trial.close()
                    self._kill_largest(count)

    def _kill_largest(self, count: int) -> None:
        commands = self._processes.by_command()
        if self._count() < count - RESERVE:  # The command that filled the table has ended by itself.
            return
        chosen = commands_to_kill(commands, self._notes.is_running)
        for command, threads in chosen.items():
            name = Counter(process.name for process in commands[command]).most_common(1)[0][0]
            self._notes.add(
                f"The sandbox reached its limit of processes, so it killed {self._notes.subject(command)} "
                f"({threads} processes and threads, mostly `{name}`). Start fewer at once.",
                command,
            )
        self._processes.kill_commands(set(chosen))

    def _count(self) -> int:
        for path in self._count_files:
            with contextlib.suppress(OSError), open(path, "rb", buffering=0) as file:
                return int(file.read())
        return len(os.listdir("/proc/self/task")) + sum(process.threads for process in descendants())


def _start_threads(most: int, stack: contextlib.ExitStack) -> int:
    """Returns how many could be started. They end when the stack closes.

    `threading` would wait for each to run, which takes seconds beside a thousand busy processes.
    """
    release, ended = threading.Event(), threading.Semaphore(0)

    def hold() -> None:
        release.wait()
        ended.release()

    started = 0
    with contextlib.suppress(RuntimeError):
        while started < most:
            _thread.start_new_thread(hold, ())
            stack.callback(ended.acquire, timeout=_TRIAL_SECONDS)
            started += 1
    stack.callback(release.set)
    return started
