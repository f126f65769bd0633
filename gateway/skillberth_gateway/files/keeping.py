"""Copies a thread's uploads and outputs out of its sandbox, and puts them back into the next one.

While a sandbox runs, its files are the true ones, and the copies follow them, deletions included. An empty
marker file says that the copies have been put back. A sandbox without it is new, so a file that is missing
there has not been deleted.
"""

import asyncio
import itertools
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Iterable, Mapping
from contextlib import aclosing
from dataclasses import replace
from typing import TypeVar
from weakref import WeakValueDictionary

from prometheus_client import Counter, Gauge

from skillberth.client import FileInfo, Listing, ProvisionerError, Sandbox, SandboxGoneError
from skillberth.errors import SkillberthError
from skillberth.helm_values import GatewayLimits
from skillberth.protocol import USER_DATA_ROOT
from skillberth_gateway.agent.rules.paths import WORKSPACE
from skillberth_gateway.errors import ConflictError, NoRoomError, NotFoundError
from skillberth_gateway.files import rules
from skillberth_gateway.files.objects import FileStoreError, Objects
from skillberth_gateway.storage.database import Database
from skillberth_gateway.storage.files import FileRecords, KeptFile

T = TypeVar("T")

MARKER = f"{USER_DATA_ROOT}/.skillberth-thread"

_COPIES_AT_ONCE = 4
_MOST_UNKEPT = 100
# With these statuses a sandbox refuses one file, and can still take or give the others.
_FILE_REFUSALS = frozenset({400, 403, 404, 409, 413, 422, 507})

_KEPT_BYTES = Gauge("skillberth_gateway_file_bytes", "Size of all kept uploads and outputs.", ["store"])
_UNKEPT = Counter("skillberth_gateway_files_not_kept", "Uploads and outputs that could not be kept.")


class FileStore:
    """The kept files of all threads. Without `objects` it keeps none, and only reports what is lost."""

    def __init__(self, database: Database, objects: Objects | None, limits: GatewayLimits) -> None:
        self.records = FileRecords(database)
        self.objects = objects
        self._limits = limits
        self._locks: WeakValueDictionary[tuple[str, str], asyncio.Lock] = WeakValueDictionary()

    def of(self, user: str, storage_id: str) -> "ThreadFiles":
        return ThreadFiles(self, user, storage_id)

    def lock(self, kind: str, name: str) -> asyncio.Lock:
        return self._locks.setdefault((kind, name), asyncio.Lock())

    async def room(self, user: str) -> rules.Room:
        free = self.objects.free_bytes() if self.objects else None
        return rules.room(
            used=await self.records.bytes_of(user),
            allowed=self._limits.file_bytes_per_user,
            # Files stop at twice the reserve, so that chat still has room when they have filled the volume.
            on_volume=None if free is None else free - 2 * self._limits.volume_reserve_bytes,
        )

    async def erase(self, storage_id: str) -> None:
        """Deletes the contents. The records go with the thread's own."""
        if self.objects and await self.records.sandbox(storage_id):
            await self.objects.erase(storage_id)

    async def update_gauges(self) -> None:
        size = await self.records.measure(self._limits.file_bytes_per_user)
        _KEPT_BYTES.labels(self.objects.kind if self.objects else "none").set(size)


class ThreadFiles:
    """The kept files of one thread."""

    def __init__(self, store: FileStore, user: str, storage_id: str) -> None:
        self._store = store
        self._records = store.records
        self._user = user
        self._id = storage_id

    async def check_room(self, sizes: Mapping[str, int]) -> None:
        """Raises NoRoomError unless files of these paths and sizes can all be kept."""
        if self._store.objects:
            kept, room = await self._records.files(self._id), await self._store.room(self._user)
            if sum(rules.growth(size, kept.get(path)) for path, size in sizes.items()) > max(room.bytes, 0):
                raise NoRoomError(room.refusal)

    async def paths(self) -> set[str]:
        """The thread's known files, kept or not."""
        record, kept = await self._records.sandbox(self._id), await self._records.files(self._id)
        return {*kept, *(record.unkept if record else ())}

    async def problems(self, paths: Iterable[str]) -> dict[str, str | None]:
        """Those of the files that the last `keep` has left out, each with the reason if it gave one."""
        record, kept = await self._records.sandbox(self._id), await self._records.files(self._id)
        unkept = record.unkept if record else {}
        return {path: unkept.get(path) for path in paths if path in unkept or path not in kept}

    def content(self, file: KeptFile) -> AsyncGenerator[bytes, None]:
        if self._store.objects is None:
            raise NotFoundError(rules.NO_STORE)
        return self._store.objects.get(self._id, file.object_id)

    async def take_notice(self) -> str | None:
        return await self._records.take_notice(self._id)

    async def put_back(self, sandbox: Sandbox) -> None:
        """Does nothing unless the sandbox is new. It never overwrites a file."""
        if await self._is_filled(sandbox):
            return
        async with self._store.lock("thread", self._id):
            if await self._is_filled(sandbox):
                return
            earlier, kept = await self._records.sandbox(self._id), await self._records.files(self._id)
            left_out = await self._fill(sandbox, kept) if kept else {}
            lost, notice = rules.loss_notice(earlier.unkept if earlier else (), kept), None
            if earlier:
                if await self.take_notice():  # No tool used the last sandbox, so nobody has read this.
                    lost = lost or earlier.lost
                notice = rules.new_sandbox_notice(lost, put_back=len(kept) > len(left_out), left_out=left_out)
            await self._records.begin_sandbox(self._id, lost, notice)
            await sandbox.upload(MARKER, b"")

    async def _is_filled(self, sandbox: Sandbox) -> bool:
        """The marker alone is not enough, because a sandbox can outlast a thread of the same id."""
        return await has_marker(sandbox) and await self._records.sandbox(self._id) is not None

    async def _fill(self, sandbox: Sandbox, kept: Mapping[str, KeptFile]) -> dict[str, str]:
        """Returns why files were left out. They stay kept, and the next sandbox is offered them again."""
        present, _ = await _found(sandbox)
        missing = [file for path, file in kept.items() if path not in present]
        left_out = {}

        async def send(file: KeptFile) -> None:
            try:
                async with aclosing(await begun(self.content(file))) as pieces:
                    await sandbox.upload(file.path, pieces)
            except NotFoundError as error:
                left_out[file.path] = str(error)
            except ProvisionerError as error:
                if not _refuses_one_file(error):
                    raise
                left_out[file.path] = (
                    "the sandbox is full" if error.status == 507 else "the sandbox refused it"
                )

        try:
            await _for_each(missing, send)
        except FileStoreError as error:
            raise FileStoreError(f"the thread's files could not be put back: {error}; try again") from None
        found, _ = await _found(sandbox)
        for file in missing:
            version = rules.version(found[file.path]) if file.path in found else None
            await self._records.put(self._id, replace(file, version=version), file)
        await asyncio.sleep(rules.settling_seconds(found.values()))
        return left_out

    async def keep(self, sandbox: Sandbox) -> str | None:
        """Makes the copies follow the sandbox. Returns a notice of the files that are newly left out."""
        async with self._store.lock("thread", self._id):
            # Read the records first. A file that another replica adds is then not taken for deleted.
            record, kept = await self._records.sandbox(self._id), await self._records.files(self._id)
            found, unkept = await _found(sandbox)
            others = await listed(sandbox, WORKSPACE, hidden=True)
            # Check the marker last, because the Pod can be replaced between any two calls.
            if record is None or not await has_marker(sandbox):
                raise ConflictError("the sandbox was replaced before its files were copied")
            for path, file in kept.items():
                is_uncertain = any(path.startswith(f"{folder}/") for folder in unkept)
                if path not in found and file.version is not None and not is_uncertain:
                    await self._forget(file)
            changed = [file for file in found.values() if not is_current(kept.get(file.path), file)]
            # The record is written even if the copying is cancelled, so that no file is lost in silence.
            waiting = dict.fromkeys(sorted(file.path for file in changed), rules.CUT_SHORT)
            try:
                await self._copy_changed(sandbox, changed, kept, waiting)
            finally:
                unkept = dict(itertools.islice((unkept | waiting).items(), _MOST_UNKEPT))
                outside = {str(file.path)[:300]: rules.OUTSIDE for file in others[:_MOST_UNKEPT]}
                if unkept | outside != record.unkept:
                    await self._records.set_unkept(self._id, unkept | outside)
        told = {path for path, reason in record.unkept.items() if reason != rules.CUT_SHORT}
        new = {path: reason for path, reason in unkept.items() if path not in told}
        _UNKEPT.inc(len(new))
        return rules.unkept_notice(new)

    async def _forget(self, file: KeptFile) -> None:
        await self._records.delete(self._id, file)
        if self._store.objects:
            await self._store.objects.delete(self._id, file.object_id)

    async def _copy_changed(
        self, sandbox: Sandbox, changed: list[FileInfo], kept: Mapping[str, KeptFile], waiting: dict[str, str]
    ) -> None:
        """Takes each copied file out of `waiting`, and gives the others their reason. Earlier copies stay."""
        objects = self._store.objects
        if objects is None or not changed:
            waiting.update(dict.fromkeys(waiting, rules.NO_STORE))
            return

        async def copy(file: FileInfo) -> None:
            try:
                await self._copy(objects, sandbox, file, kept.get(file.path))
                del waiting[file.path]
            except ConflictError:
                waiting[file.path] = rules.STILL_WRITTEN
            except ProvisionerError as error:
                if not _refuses_one_file(error):
                    raise
                waiting[file.path] = "it cannot be read as a file"

        try:
            room = await self._store.room(self._user)
            if rules.fitting(changed, kept, room.bytes):
                await asyncio.sleep(rules.settling_seconds(changed))
                # A user's threads take turns here, so that they cannot all count on the same free room.
                async with self._store.lock("user", self._user):
                    room = await self._store.room(self._user)
                    await _for_each(rules.fitting(changed, kept, room.bytes), copy)
            reason = room.refusal
        except (FileStoreError, ProvisionerError) as error:
            reason = str(error)[:200]
        waiting.update({path: reason for path, earlier in waiting.items() if earlier == rules.CUT_SHORT})

    async def _copy(self, objects: Objects, sandbox: Sandbox, file: FileInfo, old: KeptFile | None) -> None:
        size = file.size or 0
        async with aclosing(sandbox.download(file.path)) as pieces:
            object_id = await objects.put(self._id, _exactly(size, pieces), size)
        new = KeptFile(file.path, object_id, size, str(file.modified_time), rules.version(file))
        if unused := old if await self._records.put(self._id, new, old) else new:
            await objects.delete(self._id, unused.object_id)


def is_current(copy: KeptFile | None, file: FileInfo) -> bool:
    return copy is not None and copy.version == rules.version(file)


async def has_marker(sandbox: Sandbox) -> bool:
    return any(file.path == MARKER for file in await listed(sandbox, USER_DATA_ROOT, hidden=True))


async def listed(
    sandbox: Sandbox, folder: str, *, recursive: bool = False, hidden: bool = False
) -> Listing[FileInfo]:
    """A folder that a command has removed counts as empty."""
    try:
        return await sandbox.list_dir(folder, recursive=recursive, hidden=hidden)
    except ProvisionerError as error:
        if error.status != 404 or isinstance(error, SandboxGoneError):
            raise
        return Listing((), truncated=False)


async def begun(pieces: AsyncGenerator[bytes, None]) -> AsyncGenerator[bytes, None]:
    """Reads the first piece now, so that a refusal is raised before anything has been sent on."""
    first = await anext(pieces, b"")

    async def all_pieces() -> AsyncGenerator[bytes, None]:
        async with aclosing(pieces):
            yield first
            async for piece in pieces:
                yield piece

    return all_pieces()


async def _found(sandbox: Sandbox) -> tuple[dict[str, FileInfo], dict[str, str]]:
    """The files of the kept folders by path, and for a folder that has further ones, why they are missing."""
    found, incomplete = {}, {}
    for folder in rules.KEPT_FOLDERS:
        try:
            listing = await listed(sandbox, folder, recursive=True, hidden=True)
        except ProvisionerError as error:
            if not _refuses_one_file(error):
                raise
            incomplete[folder] = "it cannot be read as a folder"
            continue
        for file in filter(rules.is_content, listing):
            if rules.is_storable(file, folder):
                found[file.path] = file
            else:
                incomplete[folder] = rules.ODD_PATH
        if listing.truncated:
            incomplete[folder] = rules.TOO_MANY
    return found, incomplete


def _refuses_one_file(error: ProvisionerError) -> bool:
    return error.status in _FILE_REFUSALS and not isinstance(error, SandboxGoneError)


async def _exactly(size: int, pieces: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
    """The user's room was reckoned with the listed size, so no other size may be stored."""
    async for piece in pieces:
        if (size := size - len(piece)) < 0:
            break
        yield piece
    if size:
        raise ConflictError(rules.STILL_WRITTEN)


async def _for_each(items: Iterable[T], act: Callable[[T], Awaitable[None]]) -> None:
    """Works on a few items at once, and stops at the first error."""
    remaining = iter(items)

    async def work() -> None:
        for item in remaining:
            await act(item)

    try:
        async with asyncio.TaskGroup() as group:
            for _ in range(_COPIES_AT_ONCE):
                group.create_task(work())
    except* SkillberthError as errors:
        raise errors.exceptions[0] from None
