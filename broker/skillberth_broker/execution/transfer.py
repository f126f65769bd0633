"""Copies the files that arguments name into a call's folder, and what the CLI wrote back out."""

import os
import stat
from collections.abc import Iterator, Sequence

from skillberth.masking import BlindMasker
from skillberth_broker.callers import BrokerCaller, PathLookup
from skillberth_broker.execution.call_folders import CallFolders
from skillberth_broker.policy.arguments import named_paths, quoted_paths
from skillberth_broker.policy.verdicts import Refused
from skillberth_broker.shim import shim

_MOST_PATHS = 8192


def find_inputs(arguments: Sequence[str], caller: BrokerCaller) -> list[PathLookup] | Refused:
    """Asks the sandbox about each path that the arguments could name."""
    named = dict.fromkeys(named_paths(arguments))
    paths = list(named | dict.fromkeys(quoted_paths(arguments)))
    if len(paths) > _MOST_PATHS:
        return Refused("Limit", f"One call may have at most {_MOST_PATHS} different values. Split it.")
    inputs = []
    for found in caller.look_up(paths) if paths else ():
        reason = _reason_to_refuse(found)
        if reason and found.path in named:
            return Refused("Path", f"{found.path} {reason}")
        # A path in quotes may be a mere mention, so it is never a reason to refuse.
        if found.path in named or (found.kind == shim.IS_FILE and not reason):
            inputs.append(found)
    return inputs


def _reason_to_refuse(found: PathLookup) -> str | None:
    if found.kind == shim.IS_LINK:
        return "is, or lies behind, a symbolic link. Copy the file here instead."
    if found.kind == shim.IS_SPECIAL:
        return "is no regular file. Send its content on stdin instead."
    # CLIs obey .git/config, .npmrc and the like in their folder without being asked.
    if found.kind == shim.IS_FILE and any(part.startswith(".") for part in found.path.split("/")):
        return "is a hidden file. Copy it to a name without a leading dot."
    return None


def copy_in(found: Sequence[PathLookup], caller: BrokerCaller, folders: CallFolders) -> None:
    for entry in found:
        if entry.kind == shim.IS_FILE:
            folders.add_file(entry.path, entry.modified_ns, caller.fetch(entry))
        elif entry.kind == shim.IS_EMPTY_FOLDER:
            folders.add_folder(entry.path)
        elif entry.kind == shim.IS_NEW:
            folders.add_folder(os.path.dirname(entry.path))
    folders.remember_inputs()


def copy_out(
    found: Sequence[PathLookup], caller: BrokerCaller, folders: CallFolders, secrets: Sequence[str]
) -> list[str]:
    """Sends new and changed files to the sandbox, and returns notices about those that need one."""
    notices, written = [], []
    for path, status in folders.results():
        written.append(path)
        masker = BlindMasker(secrets)
        if stat.S_ISDIR(status.st_mode):
            caller.return_folder(path)
        elif not stat.S_ISREG(status.st_mode):
            notices.append(f"{path} was not copied back, because it is no regular file.")
        elif masker.feed(os.fsencode(path)) + masker.flush() != os.fsencode(path):
            notices.append(f"{path} was not copied back, because its name holds the credential.")
        elif not caller.return_file(
            path, status.st_mode & 0o777, status.st_mtime_ns, _read(folders, path, masker)
        ):
            notices.append(f"{path} was discarded, because /v1/exec returns no files. Use the shim.")
        elif masker.count:
            notices.append(f"{path} held the credential, which is masked in your copy.")
    for entry in found:
        inside = "" if entry.path == "." else f"{entry.path}/"
        if entry.kind == shim.IS_FOLDER and not any(path.startswith(inside) for path in written):
            notices.append(
                f"The files in the folder {entry.path} were not passed on. Name each, or an archive."
            )
    return notices


def _read(folders: CallFolders, path: str, masker: BlindMasker) -> Iterator[bytes]:
    with open(os.open(folders.work / path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb") as file:
        while chunk := file.read(shim.CHUNK):
            yield masker.feed(chunk)
    yield masker.flush()
