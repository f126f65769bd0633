"""Holds calls until their user decides. CLI calls and HTTP calls wait here alike.

A request goes up to the keeper, and the decision comes down from it. The sandbox has no part in
either, so its code cannot approve itself.
"""

import hashlib
import json
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import Future, InvalidStateError
from contextlib import contextmanager
from typing import Any

from skillberth.protocol import ApprovalDecision, ApprovalRequest, ApprovalWithdrawal
from skillberth_broker.policy.verdicts import Refused, RefusedError

MOST_WAITING = 8
MOST_CONTENT_BYTES = 64 << 20  # This limits the body, or the stdin, of one waiting call.
LONGEST_SUMMARY = 128 << 10  # It is counted in bytes of JSON.

_SHOWN_BYTES = 8 << 10

REJECTED = Refused("NotApproved", "The user rejected this call. Do not try it again unless they ask for it.")
REVOKED = Refused("Unavailable", "The Integration was changed or withdrawn before this call was sent.")
ABANDONED = Refused("NotApproved", "The caller left before the user had decided.")
_NO_KEEPER = Refused("NotApproved", "The sandbox restarted a part of itself, so the call was not approved.")


class PendingCall:
    """`answer` becomes None if the call is approved, and otherwise the refusal."""

    def __init__(self, seconds: float) -> None:
        self.seconds = seconds
        self.answer: Future[Refused | None] = Future()

    def settle(self, answer: Refused | None) -> bool:
        """Only the first answer counts."""
        try:
            self.answer.set_result(answer)
        except InvalidStateError:
            return False
        return True

    def expired(self) -> RefusedError:
        message = f"This call needs the user's approval, and no answer came within {self.seconds:g} s."
        return RefusedError(Refused("NotApproved", message, "askTimeout"))


class Approvals:
    def __init__(self, send: Callable[[Mapping[str, Any]], bool]) -> None:
        self._send = send
        self._lock = threading.Lock()
        self._pending: dict[str, PendingCall] = {}
        self._places = threading.Semaphore(MOST_WAITING)

    @contextmanager
    def place(self) -> Iterator[None]:
        """Taken before a call's content is stored, so that the waiting calls together fit on the disk."""
        if not self._places.acquire(blocking=False):
            message = f"{MOST_WAITING} other calls are waiting for approval. Try again when they are decided."
            raise RefusedError(Refused("Limit", message))
        try:
            yield
        finally:
            self._places.release()

    @contextmanager
    def ask(self, call: str, integration: str, summary: str, seconds: float) -> Iterator[PendingCall]:
        """The request is withdrawn if the block is left before it is decided."""
        if len(json.dumps(summary)) > LONGEST_SUMMARY:
            message = (
                "This call needs approval, and is too long to show. Send long text as a body or on stdin."
            )
            raise RefusedError(Refused("Limit", message))
        pending = PendingCall(seconds)
        with self._lock:
            self._pending[call] = pending
        request = ApprovalRequest(
            type="approval",
            id=call,
            integration=integration,
            summary=summary,
            expiresAt=time.time() + seconds,
        )
        if not self._send(request):
            self._settle(call, _NO_KEEPER)
        withdrawal = ApprovalWithdrawal(type="withdrawal", id=call, outcome="abandoned")
        try:
            yield pending
        except RefusedError as error:
            withdrawal["outcome"] = "expired" if error.refusal.rule == "askTimeout" else "revoked"
            raise
        finally:
            with self._lock:
                undecided = self._pending.pop(call, None)
            if undecided:
                self._send(withdrawal)

    def take(self, decision: ApprovalDecision) -> None:
        self._settle(decision["id"], None if decision["approved"] is True else REJECTED)

    def refuse_all(self) -> None:
        """A keeper that restarts has forgotten the requests, so nobody could decide them."""
        for call in list(self._pending):
            self._settle(call, _NO_KEEPER)

    def _settle(self, call: str, answer: Refused | None) -> None:
        with self._lock:
            pending = self._pending.pop(call, None)
        if pending:
            pending.settle(answer)


def visible(text: str) -> str:
    """Spells out the characters that could hide text or move it about on a screen."""
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)


def describe_content(label: str, pieces: Iterable[bytes], among: int = 1) -> str:
    """Shows a body, stdin or one `among` several files.

    Its lines are indented, so that they cannot pass for the call itself.
    """
    shown = _SHOWN_BYTES // among
    digest, size, start = hashlib.sha256(), 0, b""
    for piece in pieces:
        digest.update(piece)
        size += len(piece)
        start += piece[: shown - len(start)]
    heading = f"{visible(label)}, {size:,} bytes, SHA-256 {digest.hexdigest()}"
    if size > shown:
        heading += f". ONLY THE FIRST {shown:,} BYTES ARE SHOWN"
    lines = start.decode(errors="backslashreplace").removesuffix("\n").split("\n")
    return "\n".join([f"{heading}:", *(f"  | {visible(line)}" for line in lines)])
