"""Kills a command just before the memory limit. Under cgroup v2 the kernel would kill the whole container."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping
from typing import NamedTuple

from .limit_errors import MEMORY_ADVICE, size_text
from .notes import Notes
from .process_table import Process, counters, descendants
from .processes import Processes
from .request import MIB

_FASTEST_GROWTH = 4096 * MIB  # Bytes a second. Checks are spaced so that this cannot pass unseen.
_SHORTEST_WAIT, _STEADY_WAIT, _LONGEST_WAIT = 0.002, 0.01, 0.25
_NO_LIMIT = 2**60  # Cgroup v1 shows a number above this when there is no limit.


class MemoryUse(NamedTuple):
    used: int  # Without the caches that the kernel can drop.
    limit: int

    @property
    def margin(self) -> int:
        """Room for what a command allocates between two checks."""
        return min(max(self.limit // 16, 32 * MIB), self.limit // 4, 256 * MIB)

    @property
    def room(self) -> int:
        return self.limit - self.margin - self.used


def memory_use(cgroup: str, stated_limit: int | None) -> MemoryUse | None:
    """Reads cgroup v2, else v1, else the processes themselves, since gVisor may show neither."""
    with contextlib.suppress(OSError, KeyError, ValueError):
        limit, stat = int(_read(f"{cgroup}/memory.max")), counters(_read(f"{cgroup}/memory.stat"))
        caches = stat["active_file"] + stat["inactive_file"] + stat.get("slab_reclaimable", 0)
        return MemoryUse(int(_read(f"{cgroup}/memory.current")) - caches, limit)
    with contextlib.suppress(OSError, KeyError, ValueError):
        if (limit := int(_read(f"{cgroup}/memory/memory.limit_in_bytes"))) < _NO_LIMIT:
            stat = counters(_read(f"{cgroup}/memory/memory.stat"))
            return MemoryUse(stat["total_rss"] + stat.get("total_shmem", 0), limit)
    if not stated_limit:
        return None
    use = MemoryUse(sum(process.memory for process in descendants()), stated_limit)
    if use.room < 0:
        # That sum counts mapped files, and shared pages once for each process. The kernel's total does not.
        with contextlib.suppress(OSError, KeyError):
            total = counters(_read("/proc/meminfo"))
            use = MemoryUse(min(use.used, 1024 * (total["AnonPages"] + total.get("Shmem", 0))), stated_limit)
    return use


def choose_to_kill(
    commands: Mapping[str, list[Process]], use: MemoryUse
) -> tuple[str, Process | None] | None:
    """The command that holds most memory, with its largest process, or None for all if they are small.

    Spares commands whose end would free next to nothing, such as the `rm` that empties /dev/shm.
    """
    sizes = {command: sum(process.memory for process in found) for command, found in commands.items()}
    command = max(sizes, key=sizes.__getitem__, default="")
    if sizes.get(command, 0) < use.margin // 4:
        return None
    largest = max(commands[command], key=lambda process: process.memory)
    return command, largest if largest.memory >= use.limit // 8 else None


class MemoryLimit:
    """Kills the largest process or command when less than the margin is left."""

    def __init__(self, processes: Processes, notes: Notes, cgroup: str, stated_limit: int | None) -> None:
        self._processes = processes
        self._notes = notes
        self._cgroup = cgroup
        self._stated_limit = stated_limit
        self._last_used = 0

    def check(self) -> float:
        """Returns the seconds until the next check."""
        if (use := memory_use(self._cgroup, self._stated_limit)) is None:
            return _LONGEST_WAIT
        growing, self._last_used = use.used > self._last_used, use.used
        if use.room < 0:
            with self._processes.paused():
                if not self._kill_largest():
                    return _LONGEST_WAIT
        return min(
            max(use.room / _FASTEST_GROWTH, _SHORTEST_WAIT if growing else _STEADY_WAIT), _LONGEST_WAIT
        )

    def _kill_largest(self) -> bool:
        """False if memory is short and no command is worth killing."""
        commands = self._processes.by_command()
        use = memory_use(self._cgroup, self._stated_limit)
        if use is None or use.room >= 0:
            return True
        if (chosen := choose_to_kill(commands, use)) is None:
            return False
        command, process = chosen
        killed = self._notes.subject(command)
        if process:
            place = "" if self._notes.is_running(command) else " in the background"
            killed = f"`{process.name}`, which held {size_text(process.memory)}{place}"
        cause = f"The sandbox ran out of memory (its limit is {size_text(use.limit)})"
        self._notes.add(f"{cause}, so it killed {killed}. {MEMORY_ADVICE}", command)
        if process:
            self._processes.kill_process(process.pid)
        else:
            self._processes.kill_commands({command})
        return True


def _read(path: str) -> bytes:
    with open(path, "rb", buffering=0) as file:
        return file.read()
