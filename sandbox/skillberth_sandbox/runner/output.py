"""Where the output of commands goes: into a capped buffer, or nowhere."""

from __future__ import annotations

import contextlib
import os
import re
import select
import threading
from collections.abc import Iterable

READ_SIZE = 64 * 1024
_FIRST_WORD = re.compile(rb"\S{0,8192}")


class CappedOutput:
    """Keeps the start and the end of a stream."""

    def __init__(self, limit: int, secrets: Iterable[str] = ()) -> None:
        self._head_limit = limit // 2
        self._tail_limit = limit - self._head_limit
        self._secrets = [secret.encode("utf-8", "surrogateescape") for secret in secrets]
        self._head = bytearray()
        self._tail = bytearray()
        self.size = 0

    def add(self, data: bytes) -> None:
        self.size += len(data)
        room = self._head_limit - len(self._head)
        self._head += data[:room]
        self._tail += data[room:]
        del self._tail[: -self._tail_limit]

    @property
    def truncated(self) -> bool:
        return self.size > self._head_limit + self._tail_limit

    def text(self) -> str:
        if not self.truncated:
            return (self._head + self._tail).decode(errors="replace")
        head = _after_cut(bytes(self._head[::-1]), [secret[::-1] for secret in self._secrets])[::-1]
        tail = _after_cut(bytes(self._tail), self._secrets)
        marker = f"\n[skillberth: {self.size - len(head) - len(tail)} bytes left out]\n"
        return head.decode(errors="replace") + marker + tail.decode(errors="replace")


def _after_cut(data: bytes, secrets: list[bytes]) -> bytes:
    """Drops what may be the end of a secret that was cut. The caller can mask only whole secrets."""
    data = _FIRST_WORD.sub(b"", data, count=1)
    if any(data in secret for secret in secrets):
        return b""
    rests = [
        len(secret) - start
        for secret in secrets
        for start in range(1, len(secret))
        if data.startswith(memoryview(secret)[start:])
    ]
    return data[max(rests, default=0) :]


class OutputDiscarder:
    """Reads pipes that no call is reading, so that background processes neither block nor get SIGPIPE."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._poll = select.epoll()
        self._pipes: dict[int, object] = {}
        threading.Thread(target=self._run, daemon=True).start()

    def adopt(self, pipe: int, owner: object = None) -> None:
        """Takes over a non-blocking pipe, and closes it at its end."""
        with self._lock:
            self._pipes[pipe] = owner
            self._poll.register(pipe, select.EPOLLIN)

    def release(self, owner: object) -> None:
        """Stops reading the pipes of this owner, who holds a duplicate."""
        with self._lock:
            for pipe in [pipe for pipe, its_owner in self._pipes.items() if its_owner is owner]:
                self._close(pipe)

    def _close(self, pipe: int) -> None:
        del self._pipes[pipe]
        self._poll.unregister(pipe)
        os.close(pipe)

    def _run(self) -> None:
        while True:
            for pipe, _ in self._poll.poll():
                with self._lock, contextlib.suppress(BlockingIOError):
                    if pipe in self._pipes and not os.read(pipe, READ_SIZE):
                        self._close(pipe)
