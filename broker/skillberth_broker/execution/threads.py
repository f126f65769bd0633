"""Runs jobs in threads that are used again, because starting one delays a call.

ThreadPoolExecutor would not do. Once it has failed to start a thread, which sandbox code can bring about,
it makes later jobs wait for running ones. A call could then run with nothing watching it.
"""

import threading
from collections.abc import Callable
from concurrent.futures import Future
from queue import SimpleQueue

_MOST_IDLE = 4  # Idle threads count against the Pod's limit of processes.

_Inbox = SimpleQueue[tuple[Callable[[], None], Future[None]]]
_idle: list[_Inbox] = []


def start(job: Callable[[], None]) -> Future[None]:
    """The job never waits for another. If no thread can be started, this raises RuntimeError."""
    try:
        inbox = _idle.pop()
    except IndexError:
        inbox = _Inbox()
        threading.Thread(target=_work, args=(inbox,), daemon=True).start()
    ended: Future[None] = Future()
    inbox.put((job, ended))
    return ended


def _work(inbox: _Inbox) -> None:
    while True:
        _run(*inbox.get())
        if len(_idle) >= _MOST_IDLE:
            return
        _idle.append(inbox)


def _run(job: Callable[[], None], ended: Future[None]) -> None:
    try:
        job()
    except Exception as error:
        ended.set_exception(error)
    else:
        ended.set_result(None)
