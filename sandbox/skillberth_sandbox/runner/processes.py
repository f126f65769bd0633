"""Starts, reaps and kills processes. As process 1, the runner also inherits every orphan."""

from __future__ import annotations

import contextlib
import os
import signal
import subprocess
import threading

# Blocked in every thread, so that the main thread can wait for them and learn who sent them.
AWAITED_SIGNALS = {signal.SIGCHLD, signal.SIGTERM}
_KILL_ROUNDS = 20


class Child:
    """The leader of a session of its own. `ended` becomes readable when it has exited."""

    def __init__(self, process: subprocess.Popen[bytes], ended: int) -> None:
        self._process = process
        self.ended = ended

    @property
    def exit_code(self) -> int | None:
        code = self._process.returncode
        return 128 - code if code is not None and code < 0 else code

    def kill(self) -> None:
        """Kills the whole session: `timeout` and job control move processes out of the group."""
        groups = {self._process.pid}
        for _ in range(_KILL_ROUNDS):
            for group in groups:
                with contextlib.suppress(OSError):
                    os.killpg(group, signal.SIGKILL)
            if not (groups := _live_groups(self._process.pid)):
                return


class Processes:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._running: dict[int, tuple[subprocess.Popen[bytes], int]] = {}

    def start(self, argv: list[str], env: dict[str, str], folder: str, stdio: tuple[int, int, int]) -> Child:
        ended, notifier = os.pipe()
        with self._lock:
            signal.pthread_sigmask(signal.SIG_UNBLOCK, AWAITED_SIGNALS)  # a child inherits the mask
            try:
                stdin, stdout, stderr = stdio
                process = subprocess.Popen(
                    argv,
                    stdin=stdin,
                    stdout=stdout,
                    stderr=stderr,
                    env=env,
                    cwd=folder,
                    start_new_session=True,
                )
                self._running[process.pid] = process, notifier
            except BaseException:
                os.close(ended)
                os.close(notifier)
                raise
            finally:
                signal.pthread_sigmask(signal.SIG_BLOCK, AWAITED_SIGNALS)
                self._reap()  # this thread may just have swallowed a SIGCHLD
        return Child(process, ended)

    def kill_all(self) -> bool:
        """Kills every other process of the container. Anywhere but as its process 1, does nothing."""
        if os.getpid() != 1:
            return False
        with contextlib.suppress(ProcessLookupError):
            os.kill(-1, signal.SIGKILL)
        return True

    def reap_until_stopped(self) -> None:
        while True:
            received = signal.sigwaitinfo(AWAITED_SIGNALS)
            if received.si_signo == signal.SIGCHLD:
                with self._lock:
                    self._reap()
            # Only the kubelet, whose pid is not visible here, stops process 1. `pkill python` does not.
            elif os.getpid() != 1 or received.si_pid == 0:
                return

    def _reap(self) -> None:
        with contextlib.suppress(ChildProcessError):
            while (result := os.waitpid(-1, os.WNOHANG))[0]:
                if known := self._running.pop(result[0], None):
                    process, notifier = known
                    process.returncode = os.waitstatus_to_exitcode(result[1])
                    os.close(notifier)


def _live_groups(session: int) -> set[int]:
    groups = set()
    for name in filter(str.isdigit, os.listdir("/proc")):
        with contextlib.suppress(OSError, ValueError), open(f"/proc/{name}/stat", "rb") as stat:
            state, _parent, group, its_session = stat.read().rpartition(b")")[2].split()[:4]
            if int(its_session) == session and state != b"Z":
                groups.add(int(group))
    return groups
