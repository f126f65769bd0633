"""The changes to a session that several steps make, with the Events, audit events and metrics of each."""

from typing import Any

from prometheus_client import Counter, Histogram

from skillberth import audit
from skillberth.audit import Action
from skillberth.kube import Obj, kinds
from skillberth.resources.base import condition
from skillberth_operator.context import Context
from skillberth_operator.pods.diagnosis import Cause
from skillberth_operator.pods.template import Template
from skillberth_operator.sandboxes.pod_index import PodIndex
from skillberth_operator.sessions import lifetime
from skillberth_operator.sessions.attempt import Attempt, SessionNotes, Stop
from skillberth_operator.sessions.failed_pushes import FailedPushes
from skillberth_operator.sessions.status import has_run

SHORT_BUCKETS = (0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60)
_START_RETRY = 3

_starts = Histogram(
    "skillberth_session_start_seconds", "From first sight to Running.", ["start"], buckets=SHORT_BUCKETS
)
_disruptions = Counter("skillberth_session_disruptions_total", "Sandboxes restarted or replaced.", ["reason"])


class Transitions:
    """Writes a session's status, gives up its Pods, or ends it."""

    def __init__(self, context: Context, pod_index: PodIndex) -> None:
        self._context = context
        self._sessions = context.cache.sessions
        self._pod_index = pod_index

    async def not_started(self, attempt: Attempt, status: Obj, template: Template) -> Stop:
        """Says why the session does not run yet, and ends it if that has gone on too long."""
        draft = attempt.draft
        await self.write(attempt, status)
        if lifetime.has_failed_too_long(draft.session, template.profile.idle_timeout, draft.now):
            return await self.end(attempt, "NeverStarted")
        return Stop(_START_RETRY)

    async def replace_pod(self, attempt: Attempt, why: Cause) -> Stop:
        attempt.draft.leave_pod(why)
        await self.give_up_pods(attempt, "Pending", Cause("Starting", "the Pod is being replaced"))
        return Stop(0)

    async def suspend(self, attempt: Attempt, cause: Cause) -> Stop:
        attempt.draft.leave_pod(Cause("Suspended", "The sandbox was suspended and started anew."))
        await self.give_up_pods(attempt, "Suspended", cause)
        return Stop()

    async def suspend_or_end(self, attempt: Attempt, why: str, end_reason: str) -> Stop:
        """A session that nobody needs now is kept only if it has a persistent workspace."""
        if attempt.draft.fields["volumeClaim"]:
            return await self.suspend(attempt, Cause("Idle", f"{why}; the next request wakes it"))
        return await self.end(attempt, end_reason)

    async def give_up_pods(self, attempt: Attempt, phase: str, cause: Cause) -> None:
        """The status comes first, so that no caller is sent to a Pod that is going."""
        try:
            await self.write(attempt, attempt.draft.without_pod(phase, cause))
        finally:
            # Deleting may be what enforces a revocation, so a status that was not written cannot stop it.
            for pod in self._pod_index.held_by(attempt.draft.session):
                await self._pod_index.delete(pod)
            attempt.notes.failed_pushes, attempt.notes.assumed_state = FailedPushes(), None

    async def end(self, attempt: Attempt, reason: str) -> Stop:
        attempt.notes.end_reason = reason
        metadata = attempt.draft.session["metadata"]
        await self._context.kube.api(kinds.SESSION).delete(metadata["name"], uid=metadata["uid"])
        self._sessions.remove(attempt.draft.session)
        return Stop()

    async def write(self, attempt: Attempt, status: Obj, *, observed: bool = True) -> None:
        before, reporter = attempt.draft.session, self._context.reporter
        # The event comes first, so that an operator which dies in between repeats it and does not lose it.
        _audit_status(before, status)
        if await reporter.write_status(kinds.SESSION, self._sessions, before, status, observed=observed):
            self._announce(before, status, attempt.notes)
            after = self._sessions.get(before["metadata"]["name"])
            if after and after["metadata"]["uid"] == before["metadata"]["uid"]:
                # Later steps compare with the new status, but still act on the spec that was read first.
                attempt.draft.session = {**before, "status": after["status"]}

    def _announce(self, session: Obj, status: Obj, notes: SessionNotes) -> None:
        before, reporter = session.get("status", {}), self._context.reporter
        ready, was = status["conditions"][0], condition(session) or {}
        if has_run(status) and not has_run(before) and not notes.has_started:
            waited = self._context.clock.monotonic() - notes.first_seen
            _starts.labels(status["start"].lower()).observe(waited)
            notes.has_started = True
        if ready["reason"] not in (was.get("reason"), "Starting"):
            warning = status["phase"] != "Suspended" and ready["status"] == "False"
            reporter.event(session, ready["reason"], ready["message"], warning=warning)
        disruption = status["disruption"]
        if disruption and disruption != before.get("disruption") and disruption["reason"] != "Suspended":
            _disruptions.labels(disruption["reason"]).inc()
            reporter.event(session, disruption["reason"], disruption["message"], warning=True)


def audit_session(action: Action, session: Obj, *occasion: str, **details: Any) -> None:
    """`occasion` tells this event from the session's other events of that action."""
    metadata = session["metadata"]
    who = {"user": session["spec"]["user"], "session": metadata["name"], "uid": metadata["uid"]}
    audit.emit(action, event_id=audit.derived_id(metadata["uid"], action, *occasion), **who, **details)


def _audit_status(session: Obj, status: Obj) -> None:
    """This comes before the status is written. An operator that dies in between then repeats the event."""
    before = session.get("status", {})
    if has_run(status) and not has_run(before):
        details = {key: status[key] for key in ("podName", "image", "start", "skillCount")}
        details |= {key: session["spec"].get(key) for key in ("profile", "thread", "groups")}
        audit_session(Action.SESSION_STARTED, session, status["podName"], **details)
    if status["phase"] == "Suspended" and before.get("phase") != "Suspended":
        occasion = before.get("podName") or session["metadata"]["resourceVersion"]
        audit_session(Action.SESSION_SUSPENDED, session, occasion, reason=status["conditions"][0]["reason"])
