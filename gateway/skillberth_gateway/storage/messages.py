"""Threads' messages, each stored once, however many checkpoints and events hold it.

A row names the message before it, and its id is a hash of both. So the id of the last row stands for a whole
list of messages, and lists that begin alike share their rows.

The checkpointer would copy the whole thread at each step. LangGraph's `DeltaChannel` is not used, because its
format is in beta, and it still copies the thread at intervals.
"""

import hashlib
import itertools
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from cachetools import TTLCache
from langchain_core.messages import AnyMessage
from langgraph.checkpoint.serde.base import SerializerProtocol

_EMPTY_LIST = ""
_CACHE_BYTES = 32 * 2**20
_CACHE_SECONDS = 120
_OBJECT_BYTES = 1024  # This is about what a message takes in memory beside its text.
_ROWS_AT_ONCE = 100

_Query = Callable[..., Awaitable[list[dict[str, Any]]]]


class _Stored(NamedTuple):
    id: str
    message: AnyMessage
    size: int


class MessageStore:
    """Saves and loads lists of messages.

    Each thread's latest list is cached, so that a step encodes only what it has added. Callers share the
    cached messages, and must copy one before they change it.
    """

    def __init__(self, query: _Query, serializer: SerializerProtocol) -> None:
        self._query = query
        self._serializer = serializer
        self._cache = TTLCache[str, list[_Stored]](_CACHE_BYTES, _CACHE_SECONDS, getsizeof=_size_in_memory)

    async def save(self, storage_id: str, messages: Sequence[AnyMessage]) -> str:
        """Returns the id of the list."""
        # An equal message would not prove that its row exists, since another replica may have rolled it back.
        pairs = zip(self._cache.get(storage_id, ()), messages, strict=False)
        chain = [known for known, _ in itertools.takewhile(lambda pair: pair[0].message is pair[1], pairs)]
        rows = []
        for message in messages[len(chain) :]:
            previous, (encoding, body) = _last_id(chain), self._serializer.dumps_typed(message)
            chain.append(_Stored(hashlib.sha256(previous.encode() + body).hexdigest(), message, len(body)))
            rows.append((chain[-1].id, previous, encoding, body))
        for start in range(0, len(rows), _ROWS_AT_ONCE):
            await self._insert(storage_id, rows[start : start + _ROWS_AT_ONCE])
        if rows:
            self._remember(storage_id, chain)
        return _last_id(chain)

    async def load(self, storage_id: str, list_id: str) -> list[AnyMessage] | None:
        """Returns None if the list has been deleted or rolled back."""
        cached = self._cache.get(storage_id, [])
        for length in range(len(cached), 0, -1):
            if cached[length - 1].id == list_id:
                return [known.message for known in cached[:length]]
        rows = await self._query("SELECT * FROM gateway_messages WHERE storage_id = ?", storage_id)
        try:
            chain = list(self._backwards_from(list_id, {row["id"]: row for row in rows}, cached))[::-1]
        except KeyError:
            return None
        self._remember(storage_id, chain)
        return [known.message for known in chain]

    async def drop_after(self, storage_id: str, checkpoint_id: str) -> None:
        """Deletes what was saved while that checkpoint, or a later one, was the thread's newest."""
        self._cache.pop(storage_id, None)
        await self._query(
            "DELETE FROM gateway_messages WHERE storage_id = ? AND saved_after >= ?",
            storage_id,
            checkpoint_id,
        )

    def _backwards_from(
        self, row_id: str, rows: dict[str, dict[str, Any]], cached: list[_Stored]
    ) -> Iterator[_Stored]:
        decoded = {known.id: known for known in cached}
        while row_id != _EMPTY_LIST:
            row = rows[row_id]
            yield decoded.get(row_id) or _Stored(
                row_id, self._serializer.loads_typed((row["encoding"], row["body"])), len(row["body"])
            )
            row_id = row["previous_id"]

    async def _insert(self, storage_id: str, rows: list[tuple[str, str, str, bytes]]) -> None:
        await self._query(
            "INSERT INTO gateway_messages SELECT storage_id, column1, column2, column3, column4,"
            " (SELECT COALESCE(MAX(checkpoint_id), '') FROM checkpoints"
            " WHERE thread_id = ? AND checkpoint_ns = '')"
            f" FROM (VALUES {', '.join(['(?, ?, ?, ?)'] * len(rows))}) AS added, gateway_threads"
            " WHERE storage_id = ? ON CONFLICT DO NOTHING",
            storage_id,
            *itertools.chain.from_iterable(rows),
            storage_id,
        )

    def _remember(self, storage_id: str, chain: list[_Stored]) -> None:
        with suppress(ValueError):  # The list is larger than the whole cache.
            self._cache[storage_id] = chain


def _last_id(chain: list[_Stored]) -> str:
    return chain[-1].id if chain else _EMPTY_LIST


def _size_in_memory(chain: list[_Stored]) -> int:
    return sum(known.size for known in chain) + _OBJECT_BYTES * len(chain)
