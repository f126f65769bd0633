"""What belongs to one run. LangGraph passes it as `context`, which it neither stores nor traces."""

import uuid
from collections.abc import Mapping

from skillberth.masking import mask


class RunContext:
    """Make a new one for each run.

    A plain class, because serialisers open dataclasses and models and would find the secrets.
    """

    __slots__ = ("_secrets", "failure", "run_id", "thread", "user")

    def __init__(
        self, *, user: str, thread: str, run_id: str | None = None, secrets: Mapping[str, str] | None = None
    ) -> None:
        self.user = user
        self.thread = thread
        self.run_id = run_id or str(uuid.uuid4())
        self.failure: str | None = None
        self._secrets = dict(secrets or {})

    def __repr__(self) -> str:
        return f"RunContext(user={self.user!r}, thread={self.thread!r}, run_id={self.run_id!r})"

    def mask(self, text: str) -> str:
        """The text without this run's secrets, plain or encoded."""
        return mask(text, self._secrets.values()) if self._secrets else text
