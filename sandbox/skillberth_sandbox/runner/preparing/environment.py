"""An environment: the folder into which one installer has put one list of packages."""

from __future__ import annotations

import os
import shutil
import sys
import threading
import time
from collections.abc import Callable, Sequence
from typing import Any

from ..log import warn
from .attempt import Attempts
from .failures import OF_ALL_PACKAGES, TEMPORARY, Cause, Failure, from_system_error
from .installers import Installer

LONGEST_SECONDS = 900.0
# After a failure, commands run without the packages for this many times as long as the failure took.
_RETRY_FACTOR = 10
_NAMED_PACKAGES = 4


class Environment:
    """Each attempt fills a new folder, and commands get only the folder of one that succeeded.

    So an install that is interrupted leaves nothing that a command could see.
    """

    def __init__(
        self,
        installer: Installer,
        tool: str | None,
        requirements: Sequence[str],
        root: str,
        attempts: Attempts,
    ) -> None:
        self.installer = installer
        self.folder: str | None = None
        self.failures: dict[str, Failure] = {}  # The key is a requirement.
        self.progress = ""
        self.done = threading.Event()
        self.done.set()
        self._tool = tool
        self._requirements = requirements
        self._root = f"{root}/{installer.tool}-{os.urandom(4).hex()}"
        self._attempts = attempts
        self._held: list[str] = []
        self._versions: list[str] = []
        self._has_route = True
        self._tries = 0
        self._retry_at = 0.0
        self._room_at_failure = 0

    def start_if_due(
        self, turn: threading.Lock, has_route: bool, on_end: Callable[[dict[str, Any]], None]
    ) -> bool:
        """Installs in the background, so it goes on if the command that asked is cancelled.

        Returns whether there is an outcome to wait for.
        """
        if not self.done.is_set():
            return True
        self._has_route = has_route
        if not (wanted := self._due()):
            return False
        self.progress = _installing(wanted)
        self.done.clear()
        try:
            threading.Thread(target=self._prepare, args=(wanted, turn, on_end), daemon=True).start()
        except RuntimeError:  # The sandbox is at its limit of processes.
            self.failures.update(dict.fromkeys(wanted, Failure(Cause.INTERRUPTED)))
            self.done.set()
        return True

    def remove(self) -> None:
        shutil.rmtree(self._root, ignore_errors=True)

    def _due(self) -> list[str]:
        if self.folder and not os.path.isdir(self.folder):  # A command has deleted it.
            self.folder, self._held, self._versions = None, [], []
        return [
            requirement
            for requirement in self._requirements
            if requirement not in self._held and self._may_try(self.failures.get(requirement))
        ]

    def _may_try(self, failure: Failure | None) -> bool:
        if failure is None or failure.cause is Cause.INTERRUPTED:
            return True
        if failure.cause is Cause.NO_DISK:
            return self._attempts.room(0) > 1.25 * self._room_at_failure
        return failure.cause in TEMPORARY and self._has_route and time.monotonic() >= self._retry_at

    def _prepare(
        self, wanted: list[str], turn: threading.Lock, on_end: Callable[[dict[str, Any]], None]
    ) -> None:
        try:
            with turn:
                started = time.monotonic()
                self.failures = {key: value for key, value in self.failures.items() if key not in wanted}
                self._install_most(wanted, started + LONGEST_SECONDS)
                seconds = time.monotonic() - started
                self._tries += 1
                self._retry_at = time.monotonic() + _RETRY_FACTOR * self._tries * seconds
            failed = {
                requirement: failure.cause.name.lower() for requirement, failure in self.failures.items()
            }
            on_end({"installed": sorted(self._versions), "failed": failed, "seconds": round(seconds, 3)})
        finally:
            self.done.set()

    def _install_most(self, wanted: list[str], deadline: float) -> None:
        """Halves a list that fails, so that a package that cannot be installed does not stop the others."""
        groups, earlier = [wanted], self.folder
        while groups:
            group, replaced = groups.pop(), self.folder
            failure = self._install(group, deadline)
            if failure is None:
                if replaced and replaced != earlier:  # A running command may still use the earlier one.
                    shutil.rmtree(replaced, ignore_errors=True)
            elif failure.cause in OF_ALL_PACKAGES:
                left = [requirement for each in (group, *groups) for requirement in each]
                self.failures = {**self.failures, **dict.fromkeys(left, failure)}
                return
            elif len(group) == 1:
                self.failures = {**self.failures, group[0]: failure}
            else:
                groups += [group[len(group) // 2 :], group[: len(group) // 2]]

    def _install(self, group: list[str], deadline: float) -> Failure | None:
        if not self._has_route:
            return Failure(Cause.NO_ROUTE)
        if not self._tool:
            return Failure(Cause.NO_TOOL)
        installer, folder = self.installer, f"{self._root}/{os.urandom(2).hex()}"
        self.progress = title = _installing(group)

        def on_step(step: str) -> None:
            self.progress = f"{title}: {step}"

        try:
            os.makedirs(self._root, exist_ok=True)
            argv = [self._tool, *installer.arguments(folder, [*self._held, *group])]
            if (failure := self._attempts.run(installer, argv, deadline, on_step)) is None:
                self._versions = installer.finish(folder)
                self.folder, self._held = folder, [*self._held, *group]
                return None
        except OSError as error:
            failure = from_system_error(error)
        except Exception as error:  # Install scripts can leave anything in the folder.
            warn(f"could not install packages: {error!r}")
            failure = Failure(Cause.OTHER)
        shutil.rmtree(folder, ignore_errors=True)
        if failure.cause is Cause.NO_DISK:
            shutil.rmtree(installer.cache, ignore_errors=True)
            self._room_at_failure = self._attempts.room(sys.maxsize)  # Wanting so much forces a measurement.
        return failure


def _installing(requirements: Sequence[str]) -> str:
    more = len(requirements) - _NAMED_PACKAGES
    return f"Installing {', '.join(requirements[:_NAMED_PACKAGES])}" + (
        f" and {more} more" if more > 0 else ""
    )
