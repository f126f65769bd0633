"""Puts the kernel's errors and counters into words, so that a caller learns which limit it met."""

from __future__ import annotations

import contextlib
import errno
import os
from collections.abc import Sequence

from .request import MIB, CallError

_ASK_ADMIN = "or ask an admin for a larger SandboxProfile"
MEMORY_ADVICE = f"Work on less data at a time, {_ASK_ADMIN}."
DISK_ADVICE = f"Delete files, {_ASK_ADMIN}."
NO_MEMORY = f"The sandbox ran out of memory. {MEMORY_ADVICE}"
NO_PROCESSES = (
    "The sandbox reached its limit of processes. Stop background processes, or start fewer at once."
)
NO_DISK = f"The sandbox's disk is full. {DISK_ADVICE}"
DISK_ERRORS = (errno.ENOSPC, errno.EDQUOT)

# Each row has a file of cgroup v2 or v1, the counter in it, and what a rise of that counter means.
_COUNTERS = (
    ("memory.events", b"oom_kill", NO_MEMORY),
    ("memory/memory.oom_control", b"oom_kill", NO_MEMORY),
    ("pids.events", b"max", NO_PROCESSES),
    ("pids/pids.events", b"max", NO_PROCESSES),
)
_CALL_ERRORS = {
    **dict.fromkeys(DISK_ERRORS, (507, NO_DISK)),
    errno.EAGAIN: (507, NO_PROCESSES),
    errno.ENOMEM: (507, NO_MEMORY),
    errno.E2BIG: (413, "The command and its variables are too large. Write the data to a file instead."),
}
_STATUSES = {errno.ENOENT: 404, errno.EACCES: 403, errno.EPERM: 403, errno.EROFS: 403, errno.EFBIG: 413}


class KernelCounters:
    """Finds the limits that the kernel enforced itself while a command ran."""

    def __init__(self, folders: list[str], cgroup: str = "/sys/fs/cgroup") -> None:
        self._folders = folders
        self._counters: list[tuple[int, bytes, str]] = []
        for name, key, message in _COUNTERS:
            with contextlib.suppress(OSError):
                self._counters.append((os.open(f"{cgroup}/{name}", os.O_RDONLY), key, message))

    def counts(self) -> list[int]:
        counts = []
        for file, key, _ in self._counters:
            words = os.pread(file, 4096, 0).split()
            counts.append(int(words[words.index(key) + 1]) if key in words else 0)
        return counts

    def notes(self, before: list[int], exit_code: int | None, told: Sequence[str] = ()) -> list[str]:
        """Names the limits that were met since `before` was counted, unless a note in `told` does."""
        notes = [
            message
            for (_, _, message), earlier, now in zip(self._counters, before, self.counts())
            if now > earlier
        ]
        if exit_code and any(map(_is_full, self._folders)):
            notes.append(NO_DISK)
        return [note for note in notes if not any(text.startswith(note.partition(".")[0]) for text in told)]


def size_text(size: int) -> str:
    return f"{size / 1024 / MIB:.2f} GiB" if size >= 1024 * MIB else f"{size / MIB:.1f} MiB"


def explain(error: OSError) -> CallError:
    if error.errno in _CALL_ERRORS:
        return CallError(*_CALL_ERRORS[error.errno])
    status = _STATUSES.get(error.errno or 0, 400)
    place = f"{error.filename}: " if error.filename else ""
    advice = " Commands can write to /mnt/user-data, /tmp and the home folder." * (error.errno == errno.EROFS)
    return CallError(status, f"{place}{error.strerror}.{advice}")


def _is_full(folder: str) -> bool:
    try:
        usage = os.statvfs(folder)
    except OSError:
        return False
    return usage.f_bavail * usage.f_frsize < MIB // 4 or (usage.f_files > 0 and usage.f_favail == 0)
