"""What belongs to one run. LangGraph passes it as `context`, which it neither stores nor traces."""

import uuid
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

from skillberth.masking import StreamMasker, mask

if TYPE_CHECKING:
    from skillberth_gateway.agent.run import Run

_SHORTEST_LINE = 16


class Secrets:
    """A run's secrets. A plain class, because serialisers open dataclasses and models."""

    __slots__ = ("_hidden", "_values")

    def __init__(self, values: Mapping[str, str]) -> None:
        self._values = dict(values)
        self._hidden = set(values.values())
        # A search or a read of some lines shows a key file's lines one at a time.
        for value in values.values():
            self._hidden.update(line for line in value.splitlines() if len(line.strip()) >= _SHORTEST_LINE)

    def __repr__(self) -> str:
        return f"Secrets({len(self._values)} hidden)"

    def __contains__(self, name: str) -> bool:
        return name in self._values

    def reveal(self, names: Iterable[str]) -> dict[str, str]:
        return {name: self._values[name] for name in names}

    def withheld(self) -> "Secrets":
        """Gives no value and masks them all: a subagent shares files with commands that had them."""
        other = Secrets({})
        other._hidden = self._hidden
        return other

    def mask(self, text: str) -> str:
        return mask(text, self._hidden) if self._hidden else text

    def mask_start(self, text: str) -> str:
        """For text that another has cut short: an end that may begin a secret is dropped."""
        return self.stream_masker().feed(text.encode(errors="replace")).decode(errors="ignore")

    def stream_masker(self) -> StreamMasker:
        return StreamMasker(self._hidden)

    def mask_json(self, value: Any) -> Any:
        if not self._hidden:
            return value
        if isinstance(value, dict):
            return {self.mask_json(key): self.mask_json(item) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [self.mask_json(item) for item in value]
        return self.mask(value) if isinstance(value, str) else value


class RunContext:
    """Who runs the agent, and with which secrets. Make a new one for each run.

    After the run, `failure` is None, or the message with which a failure or a limit ended it.
    """

    __slots__ = ("failure", "parent", "run", "run_id", "secrets", "skills", "thread", "user")

    def __init__(
        self, *, user: str, thread: str, run_id: str | None = None, secrets: Mapping[str, str] | None = None
    ) -> None:
        self.user = user
        self.thread = thread
        self.run_id = run_id or str(uuid.uuid4())
        self.secrets = Secrets(secrets or {})
        self.failure: str | None = None
        self.run: Run | None = None
        self.parent: Run | None = None
        self.skills: frozenset[str] | None = None  # a subagent's own list

    def __repr__(self) -> str:
        return f"RunContext(user={self.user!r}, thread={self.thread!r}, run_id={self.run_id!r})"

    def mask(self, text: str) -> str:
        """The text without this run's secrets, plain or encoded."""
        return self.secrets.mask(text)

    def for_subagent(self, skills: Iterable[str] | None) -> "RunContext":
        child = RunContext(user=self.user, thread=self.thread, run_id=self.run_id)
        child.secrets = self.secrets.withheld()
        child.parent = self.run
        child.skills = None if skills is None else frozenset(skills)
        return child
