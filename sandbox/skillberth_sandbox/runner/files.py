"""Reading and writing one file: /v1/file/{read,write,upload,download}."""

from __future__ import annotations

import binascii
import contextlib
import errno
import os
import stat
import sys
from collections.abc import Iterable, Iterator
from typing import BinaryIO

from . import names, wire
from .call import RunnerCall
from .context import RunnerContext
from .limit_errors import DISK_ERRORS
from .request import MIB, CallError, Fields

MAX_READ = 16 * MIB
MAX_WRITE_REQUEST = 72 * MIB  # This fits a 50 MiB file in base64.
_NO_ROOT = "A sandbox has no root user."


def read(context: RunnerContext, call: RunnerCall) -> None:
    fields = call.fields()
    fields.refuse("sudo", instead=_NO_ROOT)
    path = context.path(fields.system_text("file"))
    start, end = fields.count("start_line", 0), fields.count("end_line", sys.maxsize)
    content = bytearray()
    with open_regular(path) as file:
        line = 0
        while line < end and (piece := file.readline(MIB)):
            if line >= start:
                content += piece
            line += piece.endswith(b"\n")
            if len(content) > MAX_READ:
                raise CallError(
                    413,
                    f"{path}: over {MAX_READ // MIB} MiB. Ask for a range of lines, or download the file.",
                )
    try:
        text, lossy = content.decode(), False
    except UnicodeDecodeError:
        text, lossy = content.decode(errors="replace"), True
    call.succeed({"file": names.spell_path(path), "content": text, "lossy": lossy})


def write(context: RunnerContext, call: RunnerCall) -> None:
    fields = call.fields(MAX_WRITE_REQUEST)
    fields.refuse("sudo", instead=_NO_ROOT)
    path = context.path(fields.system_text("file"))
    data = _content(fields)
    with context.limits.call():
        context.limits.disk.admit(os.path.realpath(path), len(data))
        size = _append(path, data) if fields.flag("append") else _replace(path, [data])
    call.succeed({"file": names.spell_path(path), "bytes_written": size})


def upload(context: RunnerContext, call: RunnerCall) -> None:
    path = _query_path(context, call)
    target = os.path.realpath(path)

    def admitted() -> Iterator[bytes]:
        for chunk in call.chunks():
            context.limits.disk.admit(target, len(chunk))
            yield chunk

    with context.limits.call():
        size = _replace(path, admitted())
    call.succeed({"file": names.spell_path(path), "bytes_written": size})


def download(context: RunnerContext, call: RunnerCall) -> None:
    with open_regular(_query_path(context, call)) as file:
        left = os.fstat(file.fileno()).st_size
        call.begin(wire.BYTES, left)
        while left:
            if not (chunk := file.read(min(left, wire.MAX_FRAME))):
                return  # The file shrank. The reply gets no end mark, so the caller sees it fail.
            call.write(chunk)
            left -= len(chunk)
    call.end()


def open_regular(path: str) -> BinaryIO:
    """Refuses all but regular files: a named pipe could block for ever, and a device may never end."""
    descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
    try:
        _require_regular(path, os.fstat(descriptor))
    except CallError:
        os.close(descriptor)
        raise
    return open(descriptor, "rb")


def _require_regular(path: str, status: os.stat_result) -> None:
    if not stat.S_ISREG(status.st_mode):
        kind = "a folder" if stat.S_ISDIR(status.st_mode) else "a device, pipe or socket"
        raise CallError(400, f"{path} is {kind}, not a file.")


def _query_path(context: RunnerContext, call: RunnerCall) -> str:
    path = call.query.get("path")
    if not path or "\0" in path:
        raise CallError(422, "Name the file in the query, as `?path=`.")
    return context.path(path)


def _content(fields: Fields) -> bytes:
    content, encoding = fields.text("content"), fields.text("encoding", "utf-8")
    if encoding not in ("utf-8", "base64"):
        raise CallError(422, "`encoding` must be utf-8 or base64.")
    try:
        if encoding == "utf-8":
            lead, trail = ("\n" * fields.flag(name) for name in ("leading_newline", "trailing_newline"))
            return (lead + content + trail).encode()
        data = binascii.a2b_base64(content)
        # The decoder skips what it does not know, which would write a damaged file.
        if (len(data) + 2) // 3 * 4 != len(content) - content.count("\n") - content.count("\r"):
            raise ValueError
    except ValueError:
        raise CallError(422, f"`content` is not valid {encoding}.") from None
    return data


def _prepare(path: str) -> os.stat_result | None:
    """Makes the file's folder. Returns the status of the file, if it exists."""
    if path.endswith("/"):
        raise CallError(400, f"{path} names a folder, not a file.")
    try:
        status = os.stat(path)
    except FileNotFoundError:
        os.makedirs(os.path.dirname(path), exist_ok=True)
        return None
    _require_regular(path, status)
    os.close(os.open(path, os.O_WRONLY))  # The rename alone would replace a read-only file.
    return status


def _append(path: str, data: bytes) -> int:
    existing = _prepare(path)
    try:
        with open(path, "ab") as file:
            return file.write(data)
    except OSError as error:
        if error.errno in DISK_ERRORS:
            os.truncate(path, existing.st_size if existing else 0)
        raise


def _replace(path: str, chunks: Iterable[bytes]) -> int:
    existing = _prepare(path)
    target = os.path.realpath(path)
    partial = os.path.join(os.path.dirname(target), f".skillberth-{os.urandom(6).hex()}")
    try:
        # The disk limit may cut the file meanwhile. Appending keeps it short then, instead of leaving a hole.
        with open(os.open(partial, os.O_WRONLY | os.O_CREAT | os.O_EXCL | os.O_APPEND, 0o666), "ab") as file:
            size = sum(map(file.write, chunks))
        if os.path.getsize(partial) != size:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        if existing:
            os.chmod(partial, stat.S_IMODE(existing.st_mode))
        os.replace(partial, target)
    except BaseException as error:
        with contextlib.suppress(OSError):
            os.unlink(partial)
        if isinstance(error, OSError):
            error.filename = path
        raise
    return size
