"""The identity behind a request."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Caller:
    user: str
    admin: bool = False
    groups: frozenset[str] = frozenset()
    name: str | None = None  # for display only
