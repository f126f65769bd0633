"""Offers the keeper connections, and serves one call on each."""

from __future__ import annotations

import contextlib
import os
import socket
import sys
import threading
import time
from functools import partial
from typing import Callable

from . import commands, files, names, search, wire
from .call import CallerGoneError, RunnerCall
from .context import RunnerContext
from .limit_errors import NO_MEMORY, explain
from .request import CallError
from .shells import Shells
from .skill_copies import SkillCopies

API_VERSION = "1"
# These threads stay even when idle, because none can be started once the process limit is reached.
_SPARE_WORKERS = 4
_RECONNECT_SECONDS = 0.02
_SHELL_PATH = "/v1/shell/sessions/"


class Server:
    """A pool of threads. Each connects to the keeper, waits for a call and answers it."""

    def __init__(self, context: RunnerContext, address: str) -> None:
        self._address = address
        self._lock = threading.Lock()
        self._workers = 0
        self._idle = 0
        shells = Shells(context)
        self._routes: dict[tuple[str, str], Callable[[RunnerCall], None]] = {
            ("GET", "/v1/sandbox"): partial(_describe, context),
            ("POST", "/v1/bash/exec"): partial(commands.execute, context),
            ("POST", "/v1/bash/stream"): partial(commands.stream, context),
            ("POST", "/v1/shell/exec"): shells.execute,
            ("POST", "/v1/shell/sessions/create"): shells.create,
            ("DELETE", _SHELL_PATH): shells.remove,
            ("POST", "/v1/file/read"): partial(files.read, context),
            ("POST", "/v1/file/write"): partial(files.write, context),
            ("PUT", "/v1/file/upload"): partial(files.upload, context),
            ("GET", "/v1/file/download"): partial(files.download, context),
            ("POST", "/v1/file/list"): partial(search.list_folder, context),
            ("POST", "/v1/file/find"): partial(search.find, context),
            ("POST", "/v1/file/grep"): partial(search.grep, context),
            ("PUT", wire.SKILL_COPIES): SkillCopies(context).update,
        }

    def start(self) -> None:
        with self._lock:
            for _ in range(_SPARE_WORKERS):
                self._add_worker()

    def _add_worker(self) -> None:
        with contextlib.suppress(RuntimeError):  # Without room for a thread, the others take turns.
            threading.Thread(target=self._work, daemon=True).start()
            self._workers += 1
            self._idle += 1

    def _work(self) -> None:
        while True:
            try:
                with socket.socket(socket.AF_UNIX) as connection:
                    connection.connect(self._address)
                    self._serve(RunnerCall(connection))
            except (OSError, MemoryError, CallerGoneError):
                time.sleep(_RECONNECT_SECONDS)
            with self._lock:
                if self._idle > _SPARE_WORKERS:
                    self._idle -= 1
                    self._workers -= 1
                    return

    def _serve(self, call: RunnerCall) -> None:
        with self._lock:
            self._idle -= 1
            if self._idle < 2 and self._workers < wire.MAX_CALLS:
                self._add_worker()
        try:
            self._route(call)
        except CallerGoneError:
            pass
        except Exception as error:
            if not call.answered:
                refusal = _refusal(error)
                call.reply(refusal.status, {"success": False, "message": names.spell_message(str(refusal))})
        finally:
            with self._lock:
                self._idle += 1

    def _route(self, call: RunnerCall) -> None:
        path = _SHELL_PATH if call.method == "DELETE" and call.path.startswith(_SHELL_PATH) else call.path
        if (handler := self._routes.get((call.method, path))) is None:
            offered = ", ".join(" ".join(route) for route in self._routes if route[1] != wire.SKILL_COPIES)
            raise CallError(404, f"The sandbox API has no {call.method} {call.path}. It has: {offered}.")
        handler(call)


def _refusal(error: Exception) -> CallError:
    if isinstance(error, CallError):
        return error
    if isinstance(error, OSError):
        return explain(error)
    if isinstance(error, MemoryError):
        return CallError(507, NO_MEMORY)
    # The text of an exception may quote a secret, so only its kind and place are told.
    trace = error.__traceback__
    while trace and trace.tb_next:
        trace = trace.tb_next
    place = f"{trace.tb_frame.f_code.co_filename}:{trace.tb_lineno}" if trace else "an unknown place"
    return CallError(500, f"The runner failed with {type(error).__name__} at {place}.")


def _describe(context: RunnerContext, call: RunnerCall) -> None:
    kernel = os.uname()
    folders = {"home_dir": context.env["HOME"], "workspace": context.workspace}
    system = {
        **folders,
        "os": kernel.sysname,
        "os_version": kernel.release,
        "arch": kernel.machine,
        "user": context.env["USER"],
        "timezone": time.tzname[0],
        "occupied_ports": [],
    }
    python = {"ver": ".".join(map(str, sys.version_info[:3])), "bin": sys.executable}
    detail = {"system": system, "runtime": {"python": [python], "nodejs": []}, "utils": []}
    call.reply(200, {"success": True, **folders, "version": API_VERSION, "detail": detail})
