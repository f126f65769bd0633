"""The folders of one call. They start empty, are shared with nobody, and are removed afterwards."""

import os
import stat
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Self

from skillberth_broker.execution.folders import entries, make_folder, remove_folder

MOST_FILES = 10_000


class CallFolders:
    """The working folder, home and temporary folder of one run of the CLI."""

    def __init__(self, root: Path) -> None:
        self.folder = make_folder(root)
        self.work = self.folder / "work"
        self.size = 0  # These are the bytes last measured, or reserved for files on their way in.
        self.file_count = 0
        self._given: dict[str, tuple[int, ...]] = {}
        for name in ("work", "home", "tmp"):
            (self.folder / name).mkdir()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        remove_folder(self.folder)

    def add_folder(self, path: str) -> None:
        (self.work / path).mkdir(parents=True, exist_ok=True)

    def add_file(self, path: str, modified_ns: int, chunks: Iterable[bytes]) -> None:
        self.add_folder(os.path.dirname(path))
        with open(self.work / path, "xb") as file:
            file.writelines(chunks)
        os.utime(self.work / path, ns=(modified_ns, modified_ns))

    def remember_inputs(self) -> None:
        """Remembers the files that came from the sandbox, so that they are sent back only if they change."""
        self._given = {path: _identity(status) for path, status in entries(self.work)}

    def results(self) -> Iterator[tuple[str, os.stat_result]]:
        return (
            (path, status)
            for path, status in entries(self.work)
            if self._given.get(path) != _identity(status)
        )

    def measure(self) -> None:
        size = count = 0
        for _, status in entries(self.folder):
            size, count = size + status.st_size, count + 1
            if count > MOST_FILES:
                break
        self.size, self.file_count = size, count


def _identity(status: os.stat_result) -> tuple[int, ...]:
    if stat.S_ISDIR(status.st_mode):
        return ()
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
