"""Starts the real CLI without a shell, in a new environment, and with access to its own files only."""

import os
import signal
import subprocess
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from queue import SimpleQueue

from skillberth.ca_bundle import CA_VARIABLES, NETWORK_VARIABLES
from skillberth_broker.execution import landlock
from skillberth_broker.execution.private_files import WRITABLE

FILES_PLACEHOLDER = "$(FILES)"

_SYSTEM_FOLDERS = ("/usr", "/bin", "/sbin", "/lib", "/lib64", "/opt", "/nix/store")
_SETTINGS = ("/etc", "/dev/urandom", "/dev/random", "/dev/zero")
_PR_SET_DUMPABLE, _PR_SET_CHILD_SUBREAPER = 4, 36

Process = subprocess.Popen[bytes]


class Launcher:
    """Nothing else in the broker may start a process, because this class kills any child that it finds."""

    def __init__(self, executable: str) -> None:
        self._executable = executable
        self._lock = threading.Lock()
        self._running = 0
        self._shared_rules = [
            *landlock.open_rules((*_SYSTEM_FOLDERS, executable), landlock.RUN),
            *landlock.open_rules(_SETTINGS, landlock.READ),
            *landlock.open_rules(["/dev/null"], landlock.WRITE),
        ]
        # The CLI has our uid. Without Landlock, this still keeps it out of our memory.
        landlock.prctl(_PR_SET_DUMPABLE, 0)
        landlock.prctl(_PR_SET_CHILD_SUBREAPER, 1)

    @contextmanager
    def run(
        self,
        arguments: Sequence[str],
        folder: Path,
        private: Path,
        settings: Mapping[str, str],
        secrets: Mapping[str, str],
    ) -> Iterator[Process]:
        """`folder` must hold `work`, `home` and `tmp`. Leaving the block kills the CLI's process group."""
        environment = {
            "PATH": os.environ.get("PATH", os.defpath),
            "LANG": "C.UTF-8",
            "HOME": f"{folder}/home",
            "TMPDIR": f"{folder}/tmp",
            "XDG_CONFIG_HOME": f"{private}/config",
            "XDG_DATA_HOME": f"{private}/data",
            **{name: os.environ[name] for name in NETWORK_VARIABLES if name in os.environ},
            **{name: value.replace(FILES_PLACEHOLDER, str(private)) for name, value in settings.items()},
            **secrets,
        }
        with self._lock:
            self._running += 1
        try:
            with self._start(arguments, folder, private, environment) as process:
                try:
                    yield process
                finally:
                    signal_group(process, signal.SIGKILL)
        finally:
            with self._lock:
                self._running -= 1
                if not self._running:
                    _kill_orphans()

    def _start(
        self, arguments: Sequence[str], folder: Path, private: Path, environment: Mapping[str, str]
    ) -> Process:
        own_rules: list[landlock.Rule] = []
        readable = [str(private), *{os.environ[name] for name in CA_VARIABLES if name in os.environ}]
        writable = [str(folder), *(f"{private}/{name}" for name in WRITABLE)]
        result: SimpleQueue[Process | Exception] = SimpleQueue()

        # Landlock confines one thread and its children, so a short-lived thread starts the CLI. That is
        # safer and faster than running code between fork and exec.
        def start() -> None:
            try:
                own_rules.extend(landlock.open_rules(readable, landlock.READ))
                own_rules.extend(landlock.open_rules(writable, landlock.WRITE))
                landlock.confine_thread([*self._shared_rules, *own_rules])
                pipe = subprocess.PIPE
                result.put(
                    subprocess.Popen(
                        [self._executable, *arguments],
                        bufsize=0,
                        stdin=pipe,
                        stdout=pipe,
                        stderr=pipe,
                        cwd=folder / "work",
                        env=environment,
                        start_new_session=True,
                    )
                )
            except Exception as error:
                result.put(error)

        threading.Thread(target=start, daemon=True).start()
        started = result.get()
        for rule in own_rules:
            os.close(rule.descriptor)
        if isinstance(started, Exception):
            raise started
        return started


def signal_group(process: Process, number: int) -> None:
    if process.returncode is None:  # Once it is reaped, another process may have its id.
        with suppress(ProcessLookupError):
            os.killpg(process.pid, number)


def _kill_orphans() -> None:
    """Kills processes that left their call's process group. The broker inherits them as the subreaper."""
    with suppress(ChildProcessError):
        os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)  # This raises if there is no child.
        while children := _children():
            for child in children:
                os.kill(child, signal.SIGKILL)
                os.waitpid(child, 0)


def _children() -> list[int]:
    found = []
    for status in Path("/proc").glob("[0-9]*/stat"):
        with suppress(OSError, IndexError):
            if int(status.read_bytes().rpartition(b")")[2].split()[1]) == os.getpid():
                found.append(int(status.parent.name))
    return found
