"""The identity behind a request."""

from dataclasses import dataclass

from skillberth_gateway.errors import ForbiddenError


@dataclass(frozen=True, slots=True)
class Caller:
    """An authenticated user, with the roles that the credential gives."""

    user: str
    admin: bool = False
    groups: frozenset[str] = frozenset()
    name: str | None = None  # for display only
    # A series is all API keys, or all tokens of one client and audience. If the newest credential of a
    # series lacks a group that an older one has, the user has left that group.
    series: str = "keys"
    issued: float = 0  # when the credential was made, in seconds since 1970


class EntryRefusedError(ForbiddenError):
    """The token is valid, and its user may not enter. What it says of their groups still counts."""

    def __init__(self, message: str, caller: Caller) -> None:
        super().__init__(message)
        self.caller = caller
