"""Stops a writer before the kubelet evicts the Pod for what it has written, which would lose every file.

Measuring reads every folder, so it is done rarely. In between, the runner adds up how much the free
space of the file systems has shrunk, which costs one system call each. Other Pods write there too, so
that estimate only says when to measure. Their deletions can hide growth, so the estimate is never less
than what the runner and ended commands wrote, and use also leads to a measurement now and then.
"""

from __future__ import annotations

import contextlib
import os
import resource
import threading
import time
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from . import names
from .disk_usage import Usage, add_up, plan_cuts, shorten, statuses
from .limit_errors import DISK_ADVICE, size_text
from .notes import Notes
from .process_table import Process, bytes_written, open_files
from .processes import Processes
from .request import MIB, CallError

_WARN_PERCENT, _STEP_PERCENT, _STOP_PERCENT = 80, 5, 95
_LARGE_FILES = 4096  # A file is large if no more than this many of its size fit the smallest limit.
_BLOCK = 4096
_FASTEST_WRITER = 2048 * MIB  # Bytes a second.
_SHORTEST_WAIT, _LONGEST_WAIT = 0.01, 0.25
_FALSE_ALARM_WAIT = 1.0  # This is the longest pause after a measurement that found no growth.
_UNCHECKED_SECONDS = 2.0  # An estimate that is older shows that the checks had stopped.
_ROUTINE_SECONDS = 5.0
_ROUTINE_FACTOR = 50  # Routine measurements take at most one part in this many of the time.
_IDLE_FACTOR = 1000  # The same, for measurements while no process seems to have run.
_SLOW_SECONDS = 0.01
_CLOCK_SLACK_SECONDS = 0.02  # The times of files come from a coarser clock.


class Quota(NamedTuple):
    """Folders that together may hold `limit` bytes."""

    folders: Sequence[str]
    limit: int

    def share(self, percent: int) -> int:
        return self.limit * percent // 100

    @property
    def stop(self) -> int:
        return self.share(_STOP_PERCENT)

    def next_level(self, used: int) -> int:
        """The use above which there would be something new to say or do."""
        step = max(self.share(_WARN_PERCENT), used + self.share(_STEP_PERCENT))
        return max(used, min(step, self.stop))

    def describe(self, used: int) -> str:
        return f"{size_text(used)} of {size_text(self.limit)} in {', '.join(self.folders)}"


class _Activity(NamedTuple):
    """What a command's processes have done since they started."""

    written: int
    work: int


class DiskLimit:
    """Keeps the last measurement of each quota, and an estimate of what was written since."""

    def __init__(self, processes: Processes, notes: Notes, quotas: Sequence[Quota]) -> None:
        self._processes = processes
        self._notes = notes
        self._quotas = quotas
        self._folders = list(dict.fromkeys(folder for quota in quotas for folder in quota.folders))
        self._file_systems = list({_device(folder): folder for folder in self._folders}.values())
        self._large = max(_BLOCK, min((quota.limit for quota in quotas), default=0) // _LARGE_FILES)
        self._measuring = threading.Lock()
        self._estimating = threading.Lock()  # Held only for moments, so no command waits for a measurement.
        self._free, self._estimated_at = self._free_space(), time.monotonic()
        self._growth = 0  # The estimate of what was written since the last measurement.
        self._output = _known_output()  # As of the last measurement.
        self._safe_at = time.time()  # When the estimate last showed that no writer had to be stopped.
        self._activities: dict[str, _Activity] = {}
        self._unexplained = False  # The last growth past a limit had no writer that could be found.
        self._used_since = False
        self._measured_at, self._duration = time.monotonic(), 0.0
        self._usage = self._measure()
        self._warned = [0] * len(quotas)

    @property
    def settled(self) -> bool:
        """Whether no call has come since the last measurement."""
        return not self._used_since

    def begin_call(self) -> None:
        self._used_since = bool(self._quotas)
        with self._estimating:
            # Checks stop while nothing runs here, so what was written since then came from other Pods.
            if time.monotonic() > self._estimated_at + _UNCHECKED_SECONDS and not self._measuring.locked():
                self._free, self._estimated_at = self._free_space(), time.monotonic()

    def end_command(self, command: str) -> None:
        """`fallocate` can fill any limit and exit between two checks."""
        self._used_since = bool(self._quotas)
        if self._estimate() < 0:
            with self._measuring:
                if self._estimate() < 0:
                    self._enforce(command)
        self._unexplained = False

    def admit(self, path: str, size: int) -> None:
        """Refuses a write of the file API that does not fit. An empty one always does."""
        if not size:
            return
        size += _BLOCK
        for index, quota in enumerate(self._quotas):
            if not any(path.startswith(f"{folder}/") for folder in quota.folders):
                continue
            self._estimate()
            if self._usage[index].total + self._growth + size > quota.stop:
                with self._measuring:
                    self._enforce()
                if (used := self._usage[index].total) + size > quota.stop:
                    raise CallError(
                        507,
                        f"The sandbox's disk is full ({quota.describe(used)}, and writing stops at "
                        f"{_STOP_PERCENT}%), so the file was not written. {DISK_ADVICE}",
                    )

    def room(self, path: str, wanted: int) -> int:
        """The bytes that may still be written there. It measures only if the estimate is below `wanted`."""

        def estimated() -> int:
            self._estimate()
            rooms = (
                quota.stop - usage.total - self._growth
                for quota, usage in zip(self._quotas, self._usage)
                if any(f"{path}/".startswith(f"{folder}/") for folder in quota.folders)
            )
            return min([_free_bytes(path), *rooms])

        if estimated() <= wanted:
            with self._measuring:
                self._enforce()
        return estimated()

    def check(self, *, in_call: bool) -> float:
        """Returns the seconds until the next check."""
        if not self._quotas:
            return _LONGEST_WAIT
        self._used_since |= in_call
        earlier, room = self._growth, self._estimate()
        growing = self._growth > earlier
        waited = time.monotonic() - self._measured_at
        routine = waited > max(_ROUTINE_SECONDS, _ROUTINE_FACTOR * self._duration)
        if room < 0 or routine:
            active = self._used_since or _activities(self._processes.by_command()) != self._activities
            if active or (room < 0 and waited > _IDLE_FACTOR * self._duration):
                with self._measuring:
                    fullest = self._least_room()
                    self._enforce()
                if self._least_room() < fullest:
                    return _SHORTEST_WAIT
                # Another Pod is writing. Measuring without a break would take a whole processor.
                return min(max(2 * self._duration, _SHORTEST_WAIT), _FALSE_ALARM_WAIT)
            if routine and room >= 0:
                self._measured_at = time.monotonic()
            return _LONGEST_WAIT
        if not (in_call or growing):
            return _LONGEST_WAIT
        return min(max(room / _FASTEST_WRITER, _SHORTEST_WAIT), _LONGEST_WAIT)

    def _least_room(self) -> int:
        return min(quota.limit - use.total for quota, use in zip(self._quotas, self._usage))

    def _estimate(self) -> int:
        """Updates the estimate. Returns the bytes that may still be written before a measurement is due."""
        with self._estimating:
            now, free = time.time(), self._free_space()
            self._growth += sum(max(0, before - after) for before, after in zip(self._free, free))
            self._growth = max(self._growth, _known_output() - self._output)
            self._free, self._estimated_at = free, time.monotonic()
            levels = (
                quota.next_level(use.total) - use.total for quota, use in zip(self._quotas, self._usage)
            )
            room = min(levels, default=0) - self._growth
            if room >= 0:
                self._safe_at = now
            return room

    def _free_space(self) -> list[int]:
        return [_free_bytes(folder) for folder in self._file_systems]

    def _enforce(self, command: str = "") -> None:
        """Measures, then warns, kills and cuts as needed. Notes go to the writer, or else to `command`."""
        output = _known_output()
        room, counted = self._estimate(), self._growth
        self._used_since = False
        since = self._safe_at - _CLOCK_SLACK_SECONDS
        activities = _activities(self._processes.by_command())
        written = sum(activity.written for activity in _since(self._activities, activities).values())
        with contextlib.ExitStack() as pause:
            # A fast writer that is near a limit would pass it while many files are being measured.
            usage = self._measure(since, pause if room < 0 and written >= max(MIB, counted // 2) else None)
            for index, quota in enumerate(self._quotas):
                if usage[index].total > max(quota.stop, self._usage[index].total):
                    pause.enter_context(self._processes.paused())
                    usage = self._stop_growth(index, usage[index], since, command)
                    self._warned[index] = usage[index].total
        for index, quota in enumerate(self._quotas):
            used, warned = usage[index].total, self._warned[index]
            if used > quota.next_level(warned):
                self._notes.add(
                    f"The sandbox's disk is nearly full: {quota.describe(used)}. A command that writes past "
                    f"{_STOP_PERCENT}% is killed. {DISK_ADVICE}",
                    command,
                )
            self._warned[index] = used if used > quota.next_level(warned) else min(used, warned)
        with self._estimating:
            self._usage, self._activities, self._output = usage, activities, output
            self._growth -= counted

    def _stop_growth(self, index: int, now: Usage, since: float, command: str) -> list[Usage]:
        """Kills the writer, and cuts what it wrote past the limit. Returns the usage after that."""
        quota, before = self._quotas[index], self._usage[index]
        done = []
        if (writer := self._find_writer(now, before)) is not None:
            command = writer
            done.append(f"killed {self._notes.subject(writer)}")
            self._processes.kill_commands({writer})
        # The first cut does not wait for a new measurement, because the kubelet may measure meanwhile.
        cut = self._cut(quota, now, before, since)
        usage = self._measure(since)
        if later := self._cut(quota, usage[index], before, since):
            cut, usage = list(dict.fromkeys(cut + later)), self._measure(since)
        if cut:
            more = f" and {len(cut) - 3} more files" if len(cut) > 3 else ""
            done.append(f"cut the end off {', '.join(map(names.spell_path, cut[:3]))}{more}")
        action = f" To keep the other files, it {' and '.join(done)}." if done else ""
        state = quota.describe(usage[index].total)
        self._notes.add(f"The sandbox's disk is full: {state}.{action} {DISK_ADVICE}", command)
        return usage

    def _cut(self, quota: Quota, now: Usage, before: Usage, since: float) -> list[str]:
        """Returns the files that were shortened."""
        if now.total <= quota.limit:
            return []
        cuts = plan_cuts(now, before, limit=quota.limit, target=quota.stop, large=self._large, since=since)
        return [path for path, length in cuts.items() if shorten(path, length)]

    def _find_writer(self, now: Usage, before: Usage) -> str | None:
        """The writer may have exited, so another command is blamed only for a good part of the growth."""
        commands = self._processes.by_command()
        activities = _since(self._activities, _activities(commands))
        grown = Counter({key: file.size for key, file in now.files.items()})
        grown.subtract({key: file.size for key, file in before.files.items()})
        holding, written = {}, {}
        for command, found in commands.items():
            opened = {key: size for process in found for key, size in open_files(process.pid).items()}
            holding[command] = sum(grown[key] for key in opened)
            # The kernel counts writes to every volume, and a download to another one is not at fault.
            elsewhere = sum(size for key, size in opened.items() if key not in now.files)
            written[command] = activities[command].written - elsewhere
        enough = max(1, (now.total - before.total) // 4)
        evidence = [(holding, enough), (written, enough)]
        if self._unexplained:  # A loop around `fallocate` or `mkdir` shows only by the work that it does.
            evidence.append(({name: activity.work for name, activity in activities.items()}, 1))
        for amounts, least in evidence:
            if max(amounts.values(), default=0) >= least:
                self._unexplained = False
                return max(amounts, key=amounts.__getitem__)
        self._unexplained = True
        return None

    def _measure(self, since: float = float("inf"), pause: contextlib.ExitStack | None = None) -> list[Usage]:
        """With `pause`, commands are stopped once the measurement turns out to be slow."""
        started = time.monotonic()

        def watched(folder: str) -> Iterator[tuple[str, os.stat_result]]:
            nonlocal pause
            for found in statuses(folder):
                if pause and time.monotonic() > started + _SLOW_SECONDS:
                    pause.enter_context(self._processes.paused())
                    pause = None
                yield found

        folders = {folder: add_up(watched(folder), self._large, since) for folder in self._folders}
        self._measured_at = time.monotonic()
        self._duration = self._measured_at - started
        return [
            Usage(
                sum(folders[folder].total for folder in quota.folders),
                {key: file for folder in quota.folders for key, file in folders[folder].files.items()},
            )
            for quota in self._quotas
        ]


def _activities(commands: Mapping[str, list[Process]]) -> dict[str, _Activity]:
    return {
        command: _Activity(sum(bytes_written(p.pid) for p in found), sum(p.work for p in found))
        for command, found in commands.items()
    }


def _since(before: Mapping[str, _Activity], now: Mapping[str, _Activity]) -> dict[str, _Activity]:
    earlier = {command: before.get(command, _Activity(0, 0)) for command in now}
    return {
        command: _Activity(activity.written - earlier[command].written, activity.work - earlier[command].work)
        for command, activity in now.items()
    }


def _known_output() -> int:
    """The bytes that the runner and its ended commands have written to any disk."""
    writers = (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN)
    return sum(resource.getrusage(writer).ru_oublock for writer in writers) * 512


def _device(folder: str) -> int:
    try:
        return os.stat(folder).st_dev
    except OSError:
        return 0


def _free_bytes(folder: str) -> int:
    try:
        status = os.statvfs(folder)
    except OSError:
        return 0
    return status.f_bfree * status.f_frsize
