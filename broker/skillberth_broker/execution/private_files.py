"""The folder that holds a CLI's credential files, and what it keeps between calls."""

import base64
import threading
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from skillberth_broker.execution.folders import make_folder, remove_folder

WRITABLE = ("data", "locks", "config/locks")


class PrivateFiles:
    """Writes a folder for each set of files, so that a running call keeps those that it started with."""

    def __init__(self, root: Path) -> None:
        self._root = root
        self._lock = threading.Lock()
        self._files: Mapping[str, str] = {}
        self._current: Path | None = None
        self._running_calls: Counter[Path] = Counter()

    @contextmanager
    def use(self, files: Mapping[str, str]) -> Iterator[Path]:
        with self._lock:
            if self._current is None or self._files != files:
                self._drop_current()
                self._current, self._files = _write(self._root, files), files
            folder = self._current
            self._running_calls[folder] += 1
        try:
            yield folder
        finally:
            with self._lock:
                self._running_calls[folder] -= 1
                if folder != self._current:
                    self._remove_if_unused(folder)

    def forget(self) -> None:
        """Drops the files, and `data` too, since it may hold what the CLI derived from the old credential."""
        with self._lock:
            self._drop_current()

    def _drop_current(self) -> None:
        folder, self._current, self._files = self._current, None, {}
        if folder:
            self._remove_if_unused(folder)

    def _remove_if_unused(self, folder: Path) -> None:
        if not self._running_calls[folder]:
            del self._running_calls[folder]
            remove_folder(folder)


def _write(root: Path, files: Mapping[str, str]) -> Path:
    folder = make_folder(root)
    try:
        for name in WRITABLE:
            (folder / name).mkdir(parents=True)
        for name, content in files.items():
            path = folder / name
            if not path.resolve().is_relative_to(folder.resolve()):
                raise OSError(f"the credential file {name} is not below its folder")
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(base64.b64decode(content))
            path.chmod(0o400)
    except (OSError, ValueError):
        remove_folder(folder)
        raise
    return folder
