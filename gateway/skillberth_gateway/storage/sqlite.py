"""One file on a volume, for one replica."""

import asyncio
import fcntl
import sqlite3
from collections.abc import AsyncIterator, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, closing, contextmanager
from pathlib import Path

import aiosqlite
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver

from skillberth_gateway.storage.database import (
    MIGRATIONS,
    STATEMENT_SECONDS,
    Database,
    Row,
    StorageError,
    pending_migrations,
)

_NOW = "((julianday('now') - 2440587.5) * 86400.0)"


class _Sqlite(Database):
    shared = False
    checkpoint_writes_table = "writes"

    def __init__(
        self, connection: sqlite3.Connection, worker: ThreadPoolExecutor, checkpointer: AsyncSqliteSaver
    ) -> None:
        self.checkpointer = checkpointer
        self._connection = connection
        self._worker = worker

    async def _run(self, statement: str, parameters: tuple[object, ...]) -> list[Row]:
        def run() -> list[Row]:
            return [dict(row) for row in self._connection.execute(statement.format(now=_NOW), parameters)]

        try:
            return await asyncio.get_running_loop().run_in_executor(self._worker, run)
        except sqlite3.Error as error:
            raise StorageError(f"SQLite failed: {error}; check the gateway's volume") from None


@asynccontextmanager
async def open_sqlite(folder: Path) -> AsyncIterator[Database]:
    path = folder / "gateway.sqlite"
    with _sole_user(folder), closing(_connect(path)) as connection, ThreadPoolExecutor(1) as worker:
        # In autocommit mode a cancelled run cannot leave a transaction open, holding the write lock.
        async with aiosqlite.connect(path, timeout=STATEMENT_SECONDS, isolation_level=None) as checkpoints:
            await checkpoints.execute("PRAGMA synchronous = NORMAL")
            checkpointer = AsyncSqliteSaver(checkpoints)
            await checkpointer.setup()
            yield _Sqlite(connection, worker, checkpointer)


@contextmanager
def _sole_user(folder: Path) -> Iterator[None]:
    try:
        folder.mkdir(parents=True, exist_ok=True)
        lock = (folder / "gateway.lock").open("w")
    except OSError as error:
        raise StorageError(f"cannot write to {folder}: {error.strerror}; mount a volume there") from None
    with lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            message = f"another gateway is using {folder}; several replicas need gateway.database"
            raise StorageError(message) from None
        yield


def _connect(path: Path) -> sqlite3.Connection:
    connection = sqlite3.connect(path, STATEMENT_SECONDS, isolation_level=None, check_same_thread=False)
    connection.row_factory = sqlite3.Row
    try:
        for setting in ("journal_mode = WAL", "synchronous = FULL", "foreign_keys = ON"):
            connection.execute(f"PRAGMA {setting}")
        with connection:
            connection.execute("BEGIN")
            for statement in pending_migrations(connection.execute("PRAGMA user_version").fetchone()[0]):
                connection.execute(statement)
            connection.execute(f"PRAGMA user_version = {len(MIGRATIONS)}")
    except (sqlite3.DatabaseError, StorageError) as error:
        connection.close()
        raise StorageError(f"cannot open {path}: {error}") from None
    return connection
