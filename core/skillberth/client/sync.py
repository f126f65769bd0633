"""The client for programs without asyncio. It runs the asynchronous client in a thread of its own."""

import asyncio
import builtins
import contextlib
import functools
import threading
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Coroutine, Generator, Iterable
from concurrent.futures import Future
from queue import SimpleQueue
from typing import Any, Concatenate, Generic, ParamSpec, Self, TypeVar

from skillberth.client.errors import ProvisionerError
from skillberth.client.provisioner import Provisioner
from skillberth.client.sandbox import Sandbox

P = ParamSpec("P")
T = TypeVar("T")
AsyncT = TypeVar("AsyncT")

_Callbacks = SimpleQueue[Callable[[], object]]  # A waiting caller runs these in its own thread.


class _Loop:
    """An event loop in another thread. Any number of threads may wait for it."""

    def __init__(self) -> None:
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, name="skillberth", daemon=True)
        self._thread.start()
        self._lock = threading.RLock()  # The garbage collector can close a generator while this is held.
        self._closing = False

    @property
    def is_open(self) -> bool:
        return self._thread.is_alive() and not self._closing  # A forked process has no copy of the thread.

    def submit(self, work: Coroutine[Any, Any, T]) -> Future[T]:
        with self._lock:
            if self.is_open:
                return asyncio.run_coroutine_threadsafe(work, self._loop)
        work.close()
        raise ProvisionerError(
            0, "this SyncProvisioner is closed, or was made before a fork; make a new one", "Closed"
        )

    def wait(self, work: Coroutine[Any, Any, T], callbacks: _Callbacks | None = None) -> T:
        callbacks = callbacks or SimpleQueue()
        future = self.submit(work)
        future.add_done_callback(lambda _: callbacks.put(lambda: None))
        try:
            while not (future.done() and callbacks.empty()):
                callbacks.get()()
        except BaseException:  # After Ctrl-C, this closes the connection and so kills the command.
            future.cancel()
            raise
        if future.cancelled():
            raise ProvisionerError(
                0, "the client was closed during the call, which may have taken effect", "Closed"
            )
        return future.result()

    def close(self, last: Callable[[], Coroutine[Any, Any, None]]) -> None:
        """Cancels the calls that are running, and then runs `last`."""

        async def finish() -> None:
            others = asyncio.all_tasks() - {asyncio.current_task()}
            for task in others:
                task.cancel()
            await asyncio.gather(*others, return_exceptions=True)
            await self._loop.shutdown_asyncgens()
            await last()

        with self._lock:
            if not self.is_open:
                return
            self._closing = True
        asyncio.run_coroutine_threadsafe(finish(), self._loop).result()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()


class _Wrapper(Generic[AsyncT]):
    def __init__(self, wrapped: AsyncT, loop: _Loop) -> None:
        self._wrapped = wrapped
        self._loop = loop


def _blocking(
    method: Callable[Concatenate[AsyncT, P], Coroutine[Any, Any, T]],
) -> Callable[Concatenate[_Wrapper[AsyncT], P], T]:
    @functools.wraps(method)
    def call(self: _Wrapper[AsyncT], /, *arguments: P.args, **options: P.kwargs) -> T:
        return self._loop.wait(method(self._wrapped, *arguments, **options))

    return call


def _iterating(
    method: Callable[Concatenate[AsyncT, P], AsyncGenerator[T, None]],
) -> Callable[Concatenate[_Wrapper[AsyncT], P], Generator[T, None, None]]:
    """Callbacks among the options run in the caller's thread, where they can use the client themselves."""

    @functools.wraps(method)
    def call(self: _Wrapper[AsyncT], /, *arguments: P.args, **options: P.kwargs) -> Generator[T, None, None]:
        callbacks: _Callbacks = SimpleQueue()

        def postpone(callback: Callable[..., object], *given: object) -> None:
            callbacks.put(functools.partial(callback, *given))

        for name, value in options.items():
            if callable(value):
                options[name] = functools.partial(postpone, value)
        items = method(self._wrapped, *arguments, **options)

        async def step() -> T | None:
            return await anext(items, None)

        async def finish() -> None:
            if not getattr(items, "ag_running", False):  # A step that is being cancelled closes it.
                await items.aclose()

        try:
            while (item := self._loop.wait(step(), callbacks)) is not None:
                yield item
        finally:
            with contextlib.suppress(ProvisionerError):  # Closing the client has closed it already.
                self._loop.submit(finish())

    return call


class SyncSandbox(_Wrapper[Sandbox]):
    """A Sandbox whose methods block. `SyncProvisioner` returns it."""

    def __init__(self, wrapped: Sandbox, loop: _Loop) -> None:
        super().__init__(wrapped, loop)
        self.id = wrapped.id
        self.url = wrapped.url
        self.status = wrapped.status
        self.session = wrapped.session
        self.user = wrapped.user
        self.thread = wrapped.thread
        self.profile = wrapped.profile
        self.reason = wrapped.reason
        self.message = wrapped.message

    def __repr__(self) -> str:
        return f"Sync{self._wrapped!r}"

    run = _blocking(Sandbox.run)
    stream = _iterating(Sandbox.stream)
    read_text = _blocking(Sandbox.read_text)
    write_text = _blocking(Sandbox.write_text)
    download = _iterating(Sandbox.download)
    list_dir = _blocking(Sandbox.list_dir)
    glob = _blocking(Sandbox.glob)
    grep = _blocking(Sandbox.grep)
    skills = _blocking(Sandbox.skills)

    def upload(self, path: str, content: bytes | Iterable[bytes]) -> None:
        self._loop.wait(
            self._wrapped.upload(path, content if isinstance(content, bytes) else _pieces(content))
        )

    def take_notice(self) -> str | None:
        return self._wrapped.take_notice()


async def _pieces(content: Iterable[bytes]) -> AsyncIterator[bytes]:
    pieces = iter(content)
    # Reading may block, and may be a download that needs this very loop.
    while (piece := await asyncio.to_thread(next, pieces, None)) is not None:
        yield piece


def in_background(sandbox: SyncSandbox, work: Callable[[Sandbox], Coroutine[Any, Any, T]]) -> Future[T]:
    """Starts work with the asynchronous client. Cancelling the future cancels the work."""
    return sandbox._loop.submit(work(sandbox._wrapped))


class SyncProvisioner(_Wrapper[Provisioner]):
    """A Provisioner whose methods block. Threads may share it. Use it in `with`, or call `close`."""

    def __init__(self, url: str, api_key: str, *, retry_seconds: float = 30) -> None:
        super().__init__(Provisioner(url, api_key, retry_seconds=retry_seconds), _Loop())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._loop.close(self._wrapped.close)

    def create(
        self,
        sandbox_id: str,
        *,
        user: str = "default",
        thread: str | None = None,
        profile: str | None = None,
        skills: Iterable[str] | None = None,
        wait: bool = True,
        groups: Iterable[str] | None = None,
    ) -> SyncSandbox:
        creating = self._wrapped.create(
            sandbox_id, user=user, thread=thread, profile=profile, skills=skills, wait=wait, groups=groups
        )
        return SyncSandbox(self._loop.wait(creating), self._loop)

    def get(self, sandbox_id: str) -> SyncSandbox | None:
        found = self._loop.wait(self._wrapped.get(sandbox_id))
        return SyncSandbox(found, self._loop) if found else None

    def list(self, user: str | None = None) -> builtins.list[SyncSandbox]:
        return [SyncSandbox(each, self._loop) for each in self._loop.wait(self._wrapped.list(user))]

    def attach(self, sandbox_url: str) -> SyncSandbox:
        return SyncSandbox(self._wrapped.attach(sandbox_url), self._loop)

    delete = _blocking(Provisioner.delete)
    approvals = _blocking(Provisioner.approvals)
    user_approvals = _blocking(Provisioner.user_approvals)
    decide = _blocking(Provisioner.decide)
    audit = _blocking(Provisioner.audit)
    session_users = _blocking(Provisioner.session_users)
    end_sessions_of = _blocking(Provisioner.end_sessions_of)
