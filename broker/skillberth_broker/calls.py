"""Takes one call through its steps: decide, queue, copy files in, ask, run, copy files out, and audit."""

import logging
import os
import signal
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO

from skillberth.audit import Action
from skillberth.masking import mask
from skillberth.protocol import BrokerState, Credentials, IntegrationState
from skillberth_broker.answers import provider_answer
from skillberth_broker.approvals import ABANDONED, REVOKED
from skillberth_broker.callers import BrokerCaller, CallerGoneError, PathLookup
from skillberth_broker.cli_network import CliNetwork
from skillberth_broker.execution import held_calls, threads, transfer
from skillberth_broker.execution.call_folders import CallFolders
from skillberth_broker.execution.disk import disk_excess
from skillberth_broker.execution.launcher import Launcher, Process, signal_group
from skillberth_broker.execution.private_files import PrivateFiles
from skillberth_broker.execution.streams import Streams
from skillberth_broker.keeper_link import KeeperConnection
from skillberth_broker.limits import PARALLEL_CALLS, QUEUE_SECONDS, CallLimits
from skillberth_broker.policy import decision
from skillberth_broker.policy.arguments import summary
from skillberth_broker.policy.revocation import withdraws_access
from skillberth_broker.policy.verdicts import Allowed, Refused, RefusedError
from skillberth_broker.shim import shim

TIMED_OUT, REFUSED, BROKEN = 124, 126, 127

_STATE_SECONDS = 5
_WATCH_SECONDS = 0.1
_NO_CREDENTIALS: Credentials = {"env": {}, "files": {}, "mask": []}

_log = logging.getLogger(__name__)


@dataclass(eq=False)
class _Call:
    """One command line from the sandbox, and what the broker has learnt about it so far."""

    arguments: Sequence[str]
    caller: BrokerCaller
    id: str = field(default_factory=lambda: os.urandom(6).hex())
    secrets: Sequence[str] = ()
    judged: tuple[IntegrationState, Allowed | Refused] | None = None  # It holds until the state changes.
    asked_under: IntegrationState | None = None  # An approval holds for this state's account only.
    approved_stdin: IO[bytes] | None = None  # It is set once the user has approved the call.
    stopped: tuple[int, str] | None = None  # The exit code and cause, if the broker ended the CLI.


class Broker:
    """Serves the calls of one Integration, under the policy and credential that the keeper last sent."""

    def __init__(
        self,
        integration: str,
        command: str,
        launcher: Launcher,
        link: KeeperConnection,
        match: decision.Match,
        calls: Path,
        private: Path,
        network: CliNetwork,
    ) -> None:
        self._integration, self._command = integration, command
        self._launcher, self._link, self._match = launcher, link, match
        self._calls_root, self._network = calls, network
        self._private = PrivateFiles(private)
        self._root_entries = {*os.listdir("/"), "proc", "mnt", "home", "root"}
        self._state: IntegrationState | None = None
        self._configured = threading.Event()
        self._slots = threading.Semaphore(PARALLEL_CALLS)
        self._running_folders: set[CallFolders] = set()
        self._limits = CallLimits(link)

    def take_state(self, message: BrokerState) -> None:
        old, new = self._state, message["integration"] if message["binding"] else None
        self._state = new
        self._network.take(new, message.get("egress"))
        self._configured.set()
        if (old and old["credentials"]) != (new and new["credentials"]):
            self._private.forget()

    def handle(self, arguments: Sequence[str], caller: BrokerCaller) -> int:
        """Returns the exit code. Raises CallerGoneError if the caller has disconnected."""
        call = _Call(arguments, caller)
        try:
            self._configured.wait(_STATE_SECONDS)
            if (code := self._answer_without_cli(call)) is not None:
                return code
            state, allowed = self._admit(call, may_ask=True)
            self._limits.admit(self._integration, state["policy"])
            with (self._approved if allowed.ask else self._queued)(call) as (folders, found):
                code = self._run(call, folders, found)
                caller.finish(code)  # The caller need not wait while its folders are removed.
                return code
        except RefusedError as error:
            return self._refuse(call, error.refusal)
        except (OSError, ValueError) as error:
            _log.error("a call failed: %s", getattr(error, "strerror", None) or type(error).__name__)
            self._notify(call, f"The broker could not complete the call: {error}")
            return BROKEN

    def _decide(
        self, call: _Call, state: IntegrationState | None, may_ask: bool = False
    ) -> Allowed | Refused:
        if not self._configured.is_set():
            return Refused("Unavailable", "The broker has not been given its policy yet. Try again shortly.")
        if state is None:
            return Refused("Unavailable", f"This session may not use the Integration {self._integration}.")
        if state["refusal"]:
            return Refused("Unavailable", state["refusal"])
        if call.judged is None or call.judged[0] is not state:
            verdict = decision.decide(state["policy"], call.arguments, self._root_entries, self._match)
            call.judged = state, verdict
        verdict = call.judged[1]
        if isinstance(verdict, Allowed) and verdict.ask and not (may_ask or call.approved_stdin):
            return Refused(
                "NotApproved", "The policy has changed, and this call now needs approval.", verdict.rule
            )
        return verdict

    def _admit(self, call: _Call, *, may_ask: bool = False) -> tuple[IntegrationState, Allowed]:
        state = self._state
        verdict = self._decide(call, state, may_ask)
        if isinstance(verdict, Refused):
            raise RefusedError(verdict)
        assert state is not None
        if call.asked_under and withdraws_access(call.asked_under, state):
            raise RefusedError(REVOKED)
        return state, verdict

    def _answer_without_cli(self, call: _Call) -> int | None:
        state = self._state
        answer = provider_answer(state, call.arguments) if state else None
        if state is None or answer is None or decision.denial(state["policy"], call.arguments, self._match):
            return None
        self._limits.admit(self._integration, state["policy"])
        self._audit(Action.BROKER_ALLOWED, call, answered=True)
        call.caller.output(shim.STDOUT, answer.stdout.encode())
        return answer.exit_code

    @contextmanager
    def _queued(self, call: _Call) -> Iterator[tuple[CallFolders, list[PathLookup]]]:
        with self._slot(call.caller), self._folders() as folders:
            yield folders, self._copy_in(call, folders)

    @contextmanager
    def _approved(self, call: _Call) -> Iterator[tuple[CallFolders, list[PathLookup]]]:
        """A call takes no slot while it waits for its user, so it keeps no other call from running."""
        approvals = self._link.approvals
        with approvals.place(), self._folders() as folders, TemporaryFile(dir=self._calls_root) as stdin:
            found = self._copy_in(call, folders, may_ask=True)
            held_calls.store_stdin(call.caller, stdin)
            shown = held_calls.describe([self._command, *call.arguments], found, folders, stdin)
            call.asked_under = self._admit(call, may_ask=True)[0]
            seconds = call.asked_under["policy"].get("askSeconds", 0)
            try:
                with approvals.ask(call.id, self._integration, shown, seconds) as pending:
                    held_calls.await_approval(pending, call.caller, lambda: self._admit(call, may_ask=True))
            except CallerGoneError:
                self._audit_refusal(call, ABANDONED)
                raise
            call.approved_stdin = stdin
            with self._slot(call.caller):
                call.caller.has_sent_input()  # This raises if the caller left while the call was queued.
                yield folders, found

    @contextmanager
    def _slot(self, caller: BrokerCaller) -> Iterator[None]:
        if not self._slots.acquire(blocking=False):
            caller.allow_time(QUEUE_SECONDS)
            if not self._slots.acquire(timeout=QUEUE_SECONDS):
                message = f"{PARALLEL_CALLS} other calls have kept the broker busy for {QUEUE_SECONDS} s."
                raise RefusedError(Refused("Limit", message))
        try:
            yield
        finally:
            self._slots.release()

    @contextmanager
    def _folders(self) -> Iterator[CallFolders]:
        with CallFolders(self._calls_root) as folders:
            self._running_folders.add(folders)
            try:
                yield folders
            finally:
                self._running_folders.discard(folders)

    def _run(self, call: _Call, folders: CallFolders, found: Sequence[PathLookup]) -> int:
        # The policy and the credential may have changed while the files were copied.
        state, allowed = self._admit(call)
        credentials = state["credentials"] or _NO_CREDENTIALS
        if call.approved_stdin:
            call.caller.allow_time(state["policy"]["timeoutSeconds"])
        asked = {"verdict": "ask"} if call.approved_stdin else {}
        self._audit(Action.BROKER_ALLOWED, call, rule=allowed.rule, bytesIn=folders.size, **asked)
        began, code = time.monotonic(), None
        try:
            with (
                self._private.use(credentials["files"]) as private,
                self._network.access() as (proxy_variables, passwords),
                self._launcher.run(
                    call.arguments,
                    folders.folder,
                    private,
                    state["env"],
                    credentials["env"] | proxy_variables,
                ) as process,
                self._watched(call, process, folders, state),
            ):
                call.secrets = [*credentials["mask"], *passwords]
                Streams(process, call.caller, call.secrets, folders.work, call.approved_stdin).relay()
            code = self._finish(call, process, folders, found)
            return code
        finally:
            self._audit(Action.BROKER_ENDED, call, exitCode=code, seconds=round(time.monotonic() - began, 3))

    def _copy_in(self, call: _Call, folders: CallFolders, *, may_ask: bool = False) -> list[PathLookup]:
        state, allowed = self._admit(call, may_ask=may_ask)
        call.caller.allow_time(state["policy"]["timeoutSeconds"])
        found = transfer.find_inputs(call.arguments[allowed.words :], call.caller)
        if isinstance(found, Refused):
            raise RefusedError(found)
        folders.size = sum(max(entry.size, 0) for entry in found)
        if excess := disk_excess(folders, list(self._running_folders)):
            raise RefusedError(Refused("Limit", excess))
        transfer.copy_in(found, call.caller, folders)
        return found

    @contextmanager
    def _watched(
        self, call: _Call, process: Process, folders: CallFolders, state: IntegrationState
    ) -> Iterator[None]:
        """Stops the CLI when it runs too long, writes too much or loses its permission.

        This needs its own thread, because a caller that does not read its output blocks the call's thread.
        """
        timeout = state["policy"]["timeoutSeconds"]
        deadline, ended = time.monotonic() + timeout, threading.Event()

        def watch() -> None:
            checked_state: IntegrationState | None = state
            while not call.stopped and not ended.wait(_WATCH_SECONDS):
                if checked_state is not self._state:
                    checked_state = self._state
                    if isinstance(verdict := self._decide(call, checked_state), Refused):
                        call.stopped = REFUSED, verdict.message
                if time.monotonic() > deadline:
                    call.stopped = TIMED_OUT, f"The policy lets a call run for {timeout:g} s."
                self._check_disk(call, folders)
            if call.stopped:
                signal_group(process, signal.SIGKILL)

        watcher = threads.start(watch)
        try:
            yield
        finally:
            ended.set()
            watcher.result()

    def _check_disk(self, call: _Call, folders: CallFolders) -> None:
        try:
            folders.measure()
            excess = disk_excess(folders, list(self._running_folders))
        except OSError as error:
            excess = f"Its files cannot be measured: {error.strerror}."
        if excess:
            call.stopped = REFUSED, excess

    def _finish(
        self, call: _Call, process: Process, folders: CallFolders, found: Sequence[PathLookup]
    ) -> int:
        if not call.stopped:
            self._check_disk(call, folders)
        if call.stopped:  # Its files may be half written.
            self._notify(call, f"The command was stopped, and no files were copied back. {call.stopped[1]}")
            return call.stopped[0]
        for notice in transfer.copy_out(found, call.caller, folders, call.secrets):
            self._notify(call, notice)
        if process.returncode == -signal.SIGKILL:
            self._notify(
                call, "The command was killed. If it ran out of memory, raise the Integration's resources."
            )
        return process.returncode if process.returncode >= 0 else 128 - process.returncode

    def _refuse(self, call: _Call, refusal: Refused) -> int:
        if pause := self._limits.pause_for_refusal():
            time.sleep(pause)
        self._audit_refusal(call, refusal)
        self._notify(call, f"Refused. {refusal.message}")
        return REFUSED

    def _audit_refusal(self, call: _Call, refusal: Refused) -> None:
        if not self._link.congested:
            self._audit(Action.BROKER_DENIED, call, reason=refusal.reason, rule=refusal.rule)

    def _notify(self, call: _Call, message: str) -> None:
        line = mask(f"{self._command} (broker): {message}\n", call.secrets)
        call.caller.notice(line.encode("utf-8", "replace"))

    def _audit(self, action: Action, call: _Call, **details: object) -> None:
        self._link.audit(
            action, integration=self._integration, call=call.id, **summary(call.arguments), **details
        )
