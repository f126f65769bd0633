"""Holds a CLI call until its user decides. Its files and stdin are stored first, so they cannot change."""

import shlex
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import wait
from pathlib import Path
from typing import IO

from skillberth_broker.approvals import MOST_CONTENT_BYTES, PendingCall, describe_content, visible
from skillberth_broker.callers import BrokerCaller, PathLookup
from skillberth_broker.execution.call_folders import CallFolders
from skillberth_broker.policy.verdicts import Refused, RefusedError
from skillberth_broker.shim import shim

# A caller may leave stdin open and never write to it, which looks the same as a slow writer.
_FIRST_INPUT_SECONDS = 5
_NEXT_INPUT_SECONDS = 60
_CHECK_SECONDS = 0.1
_LATE_INPUT = Refused(
    "NotApproved",
    "This call needs approval, so all of its stdin must be known first, and that came too slowly. "
    "Save it to a file, and redirect stdin from there.",
)


def store_stdin(caller: BrokerCaller, file: IO[bytes]) -> None:
    while piece := caller.read_input(_NEXT_INPUT_SECONDS if file.tell() else _FIRST_INPUT_SECONDS):
        if file.tell() + len(piece) > MOST_CONTENT_BYTES:
            message = f"A call that needs approval may have {MOST_CONTENT_BYTES >> 20} MiB of stdin at most."
            raise RefusedError(Refused("Limit", message))
        file.write(piece)
    if piece is None and file.tell():
        raise RefusedError(_LATE_INPUT)


def describe(
    command: Sequence[str], found: Sequence[PathLookup], folders: CallFolders, stdin: IO[bytes]
) -> str:
    """What the user is shown: the whole command line, and everything that the CLI can read."""
    parts = [visible(shlex.join(command))]
    if stdin.tell():
        stdin.seek(0)
        parts.append(describe_content("Stdin", iter(lambda: stdin.read(shim.CHUNK), b"")))
    files = [entry.path for entry in found if entry.kind == shim.IS_FILE]
    parts += [describe_content(f"File {path}", _pieces(folders.work / path), len(files)) for path in files]
    stdin.seek(0)
    return "\n".join(parts)


def await_approval(pending: PendingCall, caller: BrokerCaller, check_policy: Callable[[], object]) -> None:
    """Returns only if the user approved while the caller was there and the policy still permitted it."""
    caller.allow_time(pending.seconds)
    deadline = time.monotonic() + pending.seconds
    while True:
        decided = wait([pending.answer], _CHECK_SECONDS).done
        if caller.has_sent_input():
            raise RefusedError(_LATE_INPUT)
        check_policy()
        if decided:
            break
        if time.monotonic() > deadline:
            raise pending.expired()
    if refusal := pending.answer.result():
        raise RefusedError(refusal)


def _pieces(path: Path) -> Iterator[bytes]:
    with path.open("rb") as file:
        yield from iter(lambda: file.read(shim.CHUNK), b"")
