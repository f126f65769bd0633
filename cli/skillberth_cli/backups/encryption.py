"""Files in the age format, encrypted with a passphrase and handled in chunks of 64 KiB.

The library is age-rt, because pyrage holds the whole file in memory when the key is a passphrase, and the
`age` program reads a passphrase only from a terminal.
"""

import contextlib
import io
import os
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

import age_rt
import typer

from skillberth.errors import SkillberthError

PASSPHRASE_VARIABLE = "SKILLBERTH_BACKUP_PASSPHRASE"

_OPENING = b"age-encryption.org/v1\n"
_PASSPHRASE_OPENING = _OPENING + b"-> scrypt "


class DamagedError(SkillberthError):
    def __init__(self) -> None:
        super().__init__("the backup is cut off or damaged; copy it again, or use an earlier one")


def ask_passphrase(*, twice: bool) -> str:
    # It is taken out of the environment, so that Helm, kubectl and their plugins do not get it.
    if (given := os.environ.pop(PASSPHRASE_VARIABLE, None)) is None:
        if not sys.stdin.isatty():
            raise SkillberthError(f"there is no terminal to ask for a passphrase; set {PASSPHRASE_VARIABLE}")
        given = typer.prompt("Passphrase", hide_input=True, confirmation_prompt=twice, err=True)
    # A passphrase from a file often ends in a line break, which nobody could type at a prompt.
    if not (passphrase := given.rstrip("\r\n")):
        raise SkillberthError(f"{PASSPHRASE_VARIABLE} is empty; set it, or unset it to be asked")
    return passphrase


@contextlib.contextmanager
def writing(path: Path, passphrase: str) -> Iterator[IO[bytes]]:
    """The file gets its last chunk, and takes the place of an earlier one, only if the block succeeds."""
    try:
        path = path.resolve()
        if path.exists() and not _may_replace(path):
            raise SkillberthError(f"{path} exists and is not a backup; choose another name")
        descriptor, partial = tempfile.mkstemp(prefix=f".{path.name}.", suffix=".partial", dir=path.parent)
        try:
            with open(descriptor, "wb") as file:
                encrypting = _Encrypting(file, passphrase)
                yield encrypting  # type: ignore[misc]
                encrypting.finish()
                file.flush()
                os.fsync(descriptor)
            os.replace(partial, path)
        finally:
            Path(partial).unlink(missing_ok=True)
    except OSError as error:
        raise SkillberthError(f"cannot write {path}: {error.strerror}") from None


def reading(file: IO[bytes], passphrase: str) -> IO[bytes]:
    """The plain content, from the start. A read raises DamagedError before it gives a changed byte."""
    file.seek(0)
    opening = file.read(len(_PASSPHRASE_OPENING))
    if opening != _PASSPHRASE_OPENING:
        if _PASSPHRASE_OPENING.startswith(opening):
            raise DamagedError
        if opening.startswith((_OPENING, b"-----BEGIN AGE")):
            raise SkillberthError(
                "the file is encrypted to a key, or as text; decrypt it with `age -d`, and use `age -p`"
            )
        raise SkillberthError("the file is not a backup, or was changed on its way; copy it as a binary file")
    file.seek(0)
    return io.BufferedReader(_Decrypting(file, passphrase))


def _may_replace(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(len(_OPENING)) in (_OPENING, b"")


class _Encrypting(io.RawIOBase):
    def __init__(self, file: IO[bytes], passphrase: str) -> None:
        self._file = file
        self._encoder = age_rt.AgeEncoder.from_passphrase(passphrase)
        self._pending = bytearray()
        file.write(self._encoder.get_header())

    def write(self, data: Any) -> int:
        self._pending += data
        # A full chunk waits for more, because the format does not allow the last chunk to be empty.
        while len(self._pending) > age_rt.CHUNK_SIZE:
            chunk = bytes(self._pending[: age_rt.CHUNK_SIZE])
            self._file.write(self._encoder.encode_chunk(chunk, is_final=False))
            del self._pending[: age_rt.CHUNK_SIZE]
        return len(data)

    def finish(self) -> None:
        self._file.write(self._encoder.encode_chunk(bytes(self._pending), is_final=True))


class _Decrypting(io.RawIOBase):
    def __init__(self, file: IO[bytes], passphrase: str) -> None:
        self._file = file
        self._decoder = age_rt.AgeDecoder(passphrase)
        self._pending = b""

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        while not self._pending and not self._decoder.is_done():
            wanted = self._decoder.bytes_wanted
            try:
                self._pending = self._decoder.feed(self._file.read(wanted)) or b""
            except (age_rt.DecodeError, ValueError) as error:
                # The header is read byte by byte, and its last byte is where the passphrase is tried.
                if wanted == 1 and isinstance(error, age_rt.ChunkAuthenticationError):
                    raise SkillberthError("the passphrase is wrong") from None
                raise DamagedError from None
        taken, self._pending = self._pending[: len(buffer)], self._pending[len(buffer) :]
        buffer[: len(taken)] = taken
        return len(taken)
