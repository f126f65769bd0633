"""Reconciles a SandboxSession: expire, suspend, obtain a Pod, serve it, and end it when it is idle.

Every step can be repeated, and each starts from what the API holds, so the operator may die between any
two writes. A Pod belongs to a session from the moment that its owner reference says so; status follows.
"""

import time
from dataclasses import dataclass, field

from prometheus_client import Counter, Histogram

from skillberth import audit
from skillberth.audit import Action
from skillberth.kube import ApiError, Obj, kinds
from skillberth.protocol import DesiredState
from skillberth.resources.base import condition, seconds
from skillberth_operator.context import Context
from skillberth_operator.pods import diagnosis, labels
from skillberth_operator.pods.diagnosis import Cause
from skillberth_operator.pods.template import Template
from skillberth_operator.sessions import grants, session_status, templates
from skillberth_operator.sessions.delivery import RETRY_SECONDS, Courier
from skillberth_operator.sessions.fleet import Fleet, age_order
from skillberth_operator.sessions.keeper import KeeperError, KeeperLink
from skillberth_operator.sessions.profiles import Profiles, refusal
from skillberth_operator.sessions.session_status import Draft, has_run
from skillberth_operator.status import parse_time

_REVOCATION_DEADLINE = 30
_BLOCKED_RETRY = 3
_FAILED_KEPT_AT_LEAST = 600
_CLAIM_ATTEMPTS = 5
_SHORT_BUCKETS = (0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60)

_starts = Histogram(
    "skillberth_session_start_seconds", "From first sight to Running.", ["start"], buckets=_SHORT_BUCKETS
)
_lag = Histogram(
    "skillberth_projection_lag_seconds",
    "From a change of skills to a sandbox holding it.",
    buckets=_SHORT_BUCKETS,
)
_disruptions = Counter("skillberth_session_disruptions_total", "Sandboxes restarted or replaced.", ["reason"])


@dataclass
class _Memo:
    """What is worth knowing between two passes, and harmless to forget."""

    starting_since: float | None = field(default_factory=time.monotonic)
    changed_at: float | None = None
    revoking_since: float | None = None
    idle_check_at: float = 0.0
    acquiring: bool = False
    end_reason: str = "Deleted"


class Sessions:
    def __init__(
        self, context: Context, fleet: Fleet, built: templates.Templates, profiles: Profiles, courier: Courier
    ) -> None:
        self._context = context
        self._cache = context.cache
        self._fleet = fleet
        self._templates = built
        self._profiles = profiles
        self._courier = courier
        self._memos: dict[str, _Memo] = {}
        self._cache.sessions.subscribe(self._on_session)

    def skills_changed(self, session: Obj) -> None:
        memo = self._memo(session)
        memo.changed_at = memo.changed_at or time.monotonic()

    def limits_changed(self, session: Obj) -> None:
        self._memo(session).idle_check_at = 0

    async def reconcile(self, name: str) -> float | None:
        session = self._cache.sessions.get(name)
        if not session or "deletionTimestamp" in session["metadata"]:
            return None
        profile = self._cache.profiles.get(session["spec"]["profile"])
        expires = session_status.expiry(session, profile)
        if time.time() >= expires:
            await self._end(session, "Expired")
            return None
        again = await self._advance(Draft(session, expires), profile)
        remaining = max(expires - time.time(), 0)
        return remaining if again is None else min(again, remaining)

    async def _advance(self, draft: Draft, profile: Obj | None) -> float | None:
        session = draft.session
        if not profile:
            message = f"there is no SandboxProfile named {session['spec']['profile']}"
            draft.leave_pod(Cause("PodLost", "The sandbox was stopped because its profile was deleted."))
            await self._give_up_pods(draft, "Failed", Cause("ProfileNotFound", message))
            return None
        if cause := session_status.suspension(session):
            await self._suspend(draft, cause)
            return None
        template = self._templates.of(profile)
        pod = await self._present_pod(draft, template)
        if pod is None and draft.before.get("podName"):
            # Recorded before anything else, while an evicted Pod is still there to say why.
            draft.leave_pod(diagnosis.loss(self._cache.pods.get(draft.before["podName"])))
            await self._give_up_pods(draft, "Pending", Cause("Starting", "the Pod is being replaced"))
            return 0
        try:
            found = pod or await self._obtain_pod(draft, profile, template)
            if not isinstance(found, Cause):
                await self._fleet.equip(found, template)
        except ApiError as error:
            found = refusal(error)
        if isinstance(found, Cause):
            await self._write(draft, draft.without_pod("Failed" if found.fatal else "Pending", found))
            return await self._retry_start(draft, template)
        return await self._serve(draft, profile, template, found)

    async def _present_pod(self, draft: Draft, template: Template) -> Obj | None:
        """The one Pod that serves the session. Any other that it holds is deleted."""
        named = draft.before.get("podName")
        live = sorted(filter(diagnosis.is_live, self._fleet.held_by(draft.session)), key=age_order)
        pod = next((each for each in live if named in (None, each["metadata"]["name"])), None)
        outdated = pod and pod["metadata"]["labels"].get(labels.TEMPLATE_LABEL) != template.revision
        if pod and outdated and not has_run(draft.before) and diagnosis.start_problem(pod):
            pod = None  # the profile was changed, perhaps to fix just this
        for other in live:
            if other is not pod:
                await self._fleet.delete(other)
        return pod

    async def _obtain_pod(self, draft: Draft, profile: Obj, template: Template) -> Obj | Cause:
        session, claim = draft.session, draft.fields["volumeClaim"]
        if problem := templates.problem(template) or self._over_limit(session, template):
            return problem
        memo = self._memo(session)
        memo.acquiring = True  # counts toward the user's limit while the calls below are under way
        try:
            for leftover in self._fleet.held_by(session):
                await self._fleet.delete(leftover)
            if claim and self._fleet.held_by(session):
                return Cause(
                    "Starting", "waiting for the previous Pod to let go of the workspace", fatal=False
                )
            if claim and not (template.profile.workspace.persistent and await self._fleet.has_volume(claim)):
                cause = Cause("PodLost", "The workspace's volume was deleted or is no longer in the profile.")
                draft.disrupted(claim, cause, files_lost=True)
                draft.fields["volumeClaim"] = claim = None
            await self._profiles.fence(profile, template)
            for _ in range(0 if claim else _CLAIM_ATTEMPTS):
                warm = self._profiles.claimable(template)
                if warm and (pod := await self._fleet.claim(warm[0], session)):
                    return pod
            return await self._fleet.create(template, session, claim)
        finally:
            memo.acquiring = False

    def _over_limit(self, session: Obj, template: Template) -> Cause | None:
        spec, limit = session["spec"], template.profile.max_sessions_per_user
        holding = sum(
            self._memo(other).acquiring or any(map(diagnosis.is_live, self._fleet.held_by(other)))
            for other in self._cache.sessions.values()
            if other["spec"]["user"] == spec["user"] and other["spec"]["profile"] == spec["profile"]
        )
        if holding < limit:
            return None
        message = (
            f"the user already has {limit} sandboxes of this profile; end one or raise maxSessionsPerUser"
        )
        return Cause("UserLimit", message)

    async def _serve(self, draft: Draft, profile: Obj, template: Template, pod: Obj) -> float | None:
        session, memo = draft.session, self._memo(draft.session)
        served_before = has_run(draft.before)
        if served_before and (restart := diagnosis.sandbox_restart(pod)):
            draft.disrupted(*restart, files_lost=False)
        link = self._fleet.link(pod)
        if not served_before and not (link and link.report):
            return await self._wait_for_start(draft, template, pod)
        context = self._context
        state = grants.session_state(session, profile, pod, context.catalog, self._cache, context.values)
        if disruption := draft.fields["disruption"]:
            state["notice"] = {"id": disruption["id"], "message": disruption["message"]}
        changed_at = memo.changed_at
        try:
            if not link:
                raise KeeperError("the Pod has no address")
            delivered = await self._courier.deliver(link, state)
        except KeeperError as error:
            return await self._undelivered(draft, pod, link, state, error)
        memo.revoking_since = None
        if not delivered.complete:
            return 0
        if changed_at:
            _lag.observe(time.monotonic() - changed_at)
            memo.changed_at = None
        if not served_before and not grants.has_started(delivered.report, pod):
            return await self._wait_for_start(draft, template, pod)
        if (claim := labels.claim_of(pod)) and claim != draft.fields["volumeClaim"]:
            await self._fleet.hand_over_volume(claim, session)
            draft.fields["volumeClaim"] = claim
        await self._write(draft, draft.running(pod, state, delivered))
        idle_in = await self._end_if_idle(draft, template, link)
        return min(idle_in, RETRY_SECONDS) if delivered.failed else idle_in

    async def _wait_for_start(self, draft: Draft, template: Template, pod: Obj) -> float | None:
        await self._write(draft, draft.starting(pod))
        return await self._retry_start(draft, template)

    async def _retry_start(self, draft: Draft, template: Template) -> float | None:
        """A session that cannot start ends once someone has had time to read why, unless it has files."""
        ready = condition(draft.session)
        patience = max(seconds(template.profile.idle_timeout), _FAILED_KEPT_AT_LEAST)
        waited = time.time() - parse_time(ready["lastTransitionTime"]) if ready else 0
        if waited > patience and not draft.fields["volumeClaim"]:
            await self._end(draft.session, "NeverStarted")
            return None
        return _BLOCKED_RETRY

    async def _undelivered(
        self, draft: Draft, pod: Obj, link: KeeperLink | None, state: DesiredState, error: KeeperError
    ) -> float:
        memo, now = self._memo(draft.session), time.monotonic()
        held = link.accepted if link else None
        revoking = grants.revokes(held, state) if held else grants.may_revoke(draft.before, state)
        memo.revoking_since = (memo.revoking_since or now) if revoking and has_run(draft.before) else None
        overdue = memo.revoking_since is not None and now - memo.revoking_since >= _REVOCATION_DEADLINE
        if overdue or error.status == 409:
            why = f"took no revocation for {_REVOCATION_DEADLINE} s" if overdue else "served another session"
            draft.leave_pod(Cause("PodLost", f"The sandbox was replaced because it {why}."))
            await self._give_up_pods(draft, "Pending", Cause("Starting", "the Pod is being replaced"))
            memo.revoking_since = None
            return 0
        if has_run(draft.before):
            await self._write(
                draft, draft.interrupted(Cause("KeeperUnreachable", "the keeper does not answer"))
            )
        else:
            await self._write(draft, draft.starting(pod))
        return 1

    async def _end_if_idle(self, draft: Draft, template: Template, link: KeeperLink) -> float:
        memo, timeout = self._memo(draft.session), seconds(template.profile.idle_timeout)
        if not has_run(draft.before):
            memo.idle_check_at = time.monotonic() + timeout
        if time.monotonic() >= memo.idle_check_at:
            idle = (await link.refresh())["idleSeconds"]
            memo.idle_check_at = time.monotonic() + max(timeout - idle, 0.2)
            if idle >= timeout and draft.fields["volumeClaim"]:
                message = f"idle for {template.profile.idle_timeout}; the next request wakes it"
                await self._suspend(draft, Cause("Idle", message))
            elif idle >= timeout:
                await self._end(draft.session, "Idle")
        return max(memo.idle_check_at - time.monotonic(), 0)

    async def _suspend(self, draft: Draft, cause: Cause) -> None:
        draft.leave_pod(Cause("Suspended", "The sandbox was suspended and started anew."))
        await self._give_up_pods(draft, "Suspended", cause)

    async def _give_up_pods(self, draft: Draft, phase: str, cause: Cause) -> None:
        """Status first, so that no caller is sent to a Pod that is going."""
        await self._write(draft, draft.without_pod(phase, cause))
        for pod in self._fleet.held_by(draft.session):
            await self._fleet.delete(pod)

    async def _end(self, session: Obj, reason: str) -> None:
        self._memo(session).end_reason = reason
        metadata = session["metadata"]
        await self._context.kube.api(kinds.SESSION).delete(metadata["name"], uid=metadata["uid"])
        self._cache.sessions.remove(session)

    async def _write(self, draft: Draft, status: Obj) -> None:
        reporter, name = self._context.reporter, draft.session["metadata"]["name"]
        before = draft.session
        if await reporter.write_status(kinds.SESSION, self._cache.sessions, before, status):
            self._announce(before, status)
            after = self._cache.sessions.get(name)
            if after and after["metadata"]["uid"] == before["metadata"]["uid"]:
                # A later step of this pass compares with what was just written, under the spec that it read.
                draft.session = {**before, "status": after["status"]}

    def _announce(self, session: Obj, status: Obj) -> None:
        before, memo = session.get("status", {}), self._memo(session)
        ready, was = status["conditions"][0], condition(session) or {}
        who = {"user": session["spec"]["user"], "session": session["metadata"]["name"]}
        if has_run(status) and not has_run(before):
            details = {key: status[key] for key in ("podName", "image", "start", "skillCount")}
            audit.emit(Action.SESSION_STARTED, profile=session["spec"]["profile"], **who, **details)
            if memo.starting_since:
                _starts.labels(status["start"].lower()).observe(time.monotonic() - memo.starting_since)
                memo.starting_since = None
        if status["phase"] == "Suspended" and before.get("phase") != "Suspended":
            audit.emit(Action.SESSION_SUSPENDED, reason=ready["reason"], **who)
        if ready["reason"] not in (was.get("reason"), "Starting"):
            warning = status["phase"] != "Suspended" and ready["status"] == "False"
            self._context.reporter.event(session, ready["reason"], ready["message"], warning=warning)
        disruption = status["disruption"]
        if disruption and disruption != before.get("disruption") and disruption["reason"] != "Suspended":
            _disruptions.labels(disruption["reason"]).inc()
            self._context.reporter.event(session, disruption["reason"], disruption["message"], warning=True)

    def _memo(self, session: Obj) -> _Memo:
        return self._memos.get(session["metadata"]["uid"]) or _Memo()  # a throwaway once the session is gone

    def _on_session(self, old: Obj | None, new: Obj | None) -> None:
        if new and not old:
            self._memos[new["metadata"]["uid"]] = _Memo()
        elif old and not new:
            reason = self._memos.pop(old["metadata"]["uid"]).end_reason
            audit.emit(
                Action.SESSION_ENDED, user=old["spec"]["user"], session=old["metadata"]["name"], reason=reason
            )
