"""What a policy says of one call, whether that is a command line or an HTTP request."""

from dataclasses import dataclass
from typing import Literal

Reason = Literal[
    "NotAllowed",
    "DeniedCommand",
    "DeniedFlag",
    "DeniedArgument",
    "DeniedRequest",
    "Path",
    "Host",
    "Handshake",
    "Malformed",
    "MisplacedCredential",
    "NotApproved",
    "Unavailable",
    "Limit",
]


@dataclass(frozen=True, slots=True)
class Allowed:
    """The call may run. With `ask`, it must first be approved by its user."""

    rule: str
    words: int = 0  # This many arguments of a command line are the command's name.
    ask: bool = False

    @property
    def verdict(self) -> str:
        return "ask" if self.ask else "allow"


@dataclass(frozen=True, slots=True)
class Refused:
    """`rule` is the rule that refused the call, and `missing_rule` one that would have allowed it."""

    reason: Reason
    message: str
    rule: str | None = None
    missing_rule: str | None = None


class RefusedError(Exception):
    def __init__(self, refusal: Refused) -> None:
        super().__init__(refusal.message)
        self.refusal = refusal
