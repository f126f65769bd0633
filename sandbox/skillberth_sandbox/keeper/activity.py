"""The calls in flight: they decide whether a session is idle, and whose run a broker event belongs to."""

import contextlib
import time
from collections.abc import Iterator
from dataclasses import dataclass, field

from skillberth.masking import mask


@dataclass(eq=False, slots=True)
class Visit:
    run: str | None
    is_command: bool = False
    secrets: list[str] = field(default_factory=list, repr=False)


class Activity:
    def __init__(self) -> None:
        self._visits: set[Visit] = set()
        self.touch()

    def touch(self) -> None:
        self._last = time.monotonic()

    def idle_seconds(self) -> float:
        return 0.0 if self._visits else time.monotonic() - self._last

    @contextlib.contextmanager
    def visit(self, run: str | None) -> Iterator[Visit]:
        visit = Visit(run)
        self._visits.add(visit)
        try:
            yield visit
        finally:
            self._visits.remove(visit)
            self.touch()

    def run(self) -> str | None:
        """The run that all running commands belong to. A guess between two would blame the wrong one."""
        runs = {visit.run for visit in self._visits if visit.is_command}
        return runs.pop() if len(runs) == 1 else None

    def mask(self, text: str) -> str:
        secrets = [secret for visit in self._visits for secret in visit.secrets]
        return mask(text, secrets) if secrets else text
