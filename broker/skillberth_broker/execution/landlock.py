"""Confines a thread, and the processes that it starts, to a few folders. See landlock(7)."""

import ctypes
import os
import stat
import struct
from collections.abc import Iterable, Iterator
from functools import cache
from typing import NamedTuple

_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446  # amd64 and arm64 use the same numbers.
_ASK_VERSION = _PATH_BENEATH = 1
_PR_SET_NO_NEW_PRIVS = 38

_EXECUTE, _WRITE_FILE, _READ_FILE, _READ_DIR, _REMOVE_DIR, _REMOVE_FILE = (1 << bit for bit in range(6))
_MAKE_DIR, _MAKE_REGULAR, _REFER, _TRUNCATE = (1 << bit for bit in (7, 8, 13, 14))
_FILE_RIGHTS = _EXECUTE | _WRITE_FILE | _READ_FILE | _TRUNCATE
# The key is a version of the kernel's interface, and the value is how many rights it knows.
_KNOWN_RIGHTS = {1: 13, 2: 14, 3: 15, 5: 16}
_SCOPES_VERSION, _SIGNALS_AND_ABSTRACT_SOCKETS = 6, 3

READ = _READ_FILE | _READ_DIR
RUN = READ | _EXECUTE
# WRITE leaves out making links and running files, so that a download cannot reach the credentials.
WRITE = READ | _WRITE_FILE | _TRUNCATE | _MAKE_DIR | _MAKE_REGULAR | _REMOVE_DIR | _REMOVE_FILE | _REFER

_libc = ctypes.CDLL(None, use_errno=True)


@cache
def version() -> int:
    """Returns 0 if the kernel, or the container's seccomp profile, has no Landlock."""
    try:
        return _call(_CREATE_RULESET, None, 0, _ASK_VERSION)
    except OSError:
        return 0


class Rule(NamedTuple):
    """Rights on an open file, or on everything below an open folder."""

    descriptor: int
    rights: int


def open_rules(paths: Iterable[str], rights: int) -> Iterator[Rule]:
    """Paths that do not exist are skipped. The caller owns the descriptors."""
    for path in paths:
        try:
            descriptor = os.open(path, os.O_PATH)
        except (FileNotFoundError, NotADirectoryError, PermissionError):
            continue
        is_folder = stat.S_ISDIR(os.fstat(descriptor).st_mode)
        yield Rule(descriptor, rights if is_folder else rights & _FILE_RIGHTS)


def confine_thread(rules: Iterable[Rule]) -> None:
    """Limits this thread to what the rules grant, for good."""
    prctl(_PR_SET_NO_NEW_PRIVS, 1)
    if not version():
        return
    handled = (1 << max(count for since, count in _KNOWN_RIGHTS.items() if since <= version())) - 1
    scopes = _SIGNALS_AND_ABSTRACT_SOCKETS if version() >= _SCOPES_VERSION else 0
    attributes = struct.pack("=QQQ", handled, 0, scopes)
    ruleset = _call(_CREATE_RULESET, attributes, len(attributes), 0)
    try:
        for descriptor, rights in rules:
            _call(_ADD_RULE, ruleset, _PATH_BENEATH, struct.pack("=Qi", rights & handled, descriptor), 0)
        _call(_RESTRICT_SELF, ruleset, 0)
    finally:
        os.close(ruleset)


def prctl(option: int, value: int) -> None:
    if _libc.prctl(option, *map(ctypes.c_ulong, (value, 0, 0, 0))) < 0:
        raise _last_error()


def _call(*arguments: int | bytes | None) -> int:
    result: int = _libc.syscall(*(ctypes.c_long(a) if isinstance(a, int) else a for a in arguments))
    if result < 0:
        raise _last_error()
    return result


def _last_error() -> OSError:
    return OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
