"""Reconciles a SandboxProfile: its NetworkPolicy, its warm pool and its status."""

from collections import Counter
from pathlib import Path

from prometheus_client import Gauge

from skillberth.kube import ApiError, Obj, kinds
from skillberth.resources.base import is_ready
from skillberth_operator import internal_errors
from skillberth_operator.context import Context
from skillberth_operator.pods import diagnosis, labels
from skillberth_operator.pods.diagnosis import Cause
from skillberth_operator.pods.network import name_servers, network_policy, policy_name
from skillberth_operator.pods.template import Template
from skillberth_operator.pools.proxy_addresses import ProxyAddresses
from skillberth_operator.pools.refill_pause import RefillPause
from skillberth_operator.sandboxes import grants
from skillberth_operator.sandboxes.delivery import RETRY_SECONDS, StateSender
from skillberth_operator.sandboxes.keeper_client import KeeperError
from skillberth_operator.sandboxes.pod_index import PodIndex
from skillberth_operator.sandboxes.templates import Templates, spec_changed
from skillberth_operator.status import next_condition, owner_reference

_POLICY_RECHECK = 300
_LONGEST_SILENCE = 30

_warm = Gauge("skillberth_pool_ready", "Warm Pods that can be claimed.", ["profile"])
_wanted = Gauge("skillberth_pool_size", "Warm Pods that the profile asks for.", ["profile"])
_sessions = Gauge("skillberth_sessions", "Sessions that hold a Pod.", ["profile"])
_busiest = Gauge("skillberth_sessions_of_busiest_user", "The most Pods that one user holds.", ["profile"])
_limit = Gauge("skillberth_sessions_per_user_limit", "The profile's maxSessionsPerUser.", ["profile"])
_silent = Gauge("skillberth_pods_unreachable", "Running Pods that do not answer the operator.", ["profile"])
_GAUGES = (_warm, _wanted, _sessions, _busiest, _limit, _silent)


def refusal(error: ApiError) -> Cause:
    """Why the API server refused a Pod or its dependents. An error that may pass is raised again."""
    if error.status not in (400, 403, 422):
        raise error
    return Cause("QuotaExceeded" if "quota" in str(error) else "StartFailed", str(error))


class ProfileReconciler:
    """Keeps each pool full of started Pods that hold the shared skills, and says which can be claimed."""

    def __init__(
        self, context: Context, pod_index: PodIndex, templates: Templates, sender: StateSender
    ) -> None:
        self._context = context
        self._pod_index = pod_index
        self._templates = templates
        self._clock = context.clock
        self._sender = sender
        self._policies = context.kube.api(kinds.NETWORK_POLICY)
        self._name_servers = name_servers(Path("/etc/resolv.conf").read_text(encoding="utf-8"))
        self._proxy = ProxyAddresses(context.values)
        self._written_policies: dict[str, tuple[Obj, float]] = {}
        self._loaded: set[str] = set()  # warm Pods that have held all the shared skills
        self._reported: set[str] = set()
        self._refill_pause = RefillPause()
        context.cache.pods.subscribe(self._on_pod)

    def claimable(self, template: Template) -> list[Obj]:
        """Pods that are current, started, loaded and never bound, the oldest first."""
        return [
            pod
            for pod in self._pod_index.pool(template.profile_name)
            if _is_current(pod, template)
            and pod["metadata"]["name"] in self._loaded
            and not self._pod_index.is_busy(pod)
            and (link := self._pod_index.link(pod))
            and link.report
            and link.report["binding"] is None
            and grants.has_started(link.report, pod)
        ]

    async def reconcile(self, name: str) -> float | None:
        if not (profile := self._context.cache.profiles.get(name)):
            self._drop(name)  # its Pods and policy go with it, by owner reference
            return None
        try:
            template = self._templates.of(profile)
            if not isinstance(template, Cause):
                return await self._maintain(profile, template)
            problem = template
        except ApiError:
            raise
        except Exception as error:
            problem = Cause("OperatorError", internal_errors.report(f"the profile {name}", error))
        await self._write_status(profile, problem, {**profile.get("status", {}), "warm": 0, "conditions": []})
        return RETRY_SECONDS

    async def _maintain(self, profile: Obj, template: Template) -> float:
        await self._proxy.refresh(self._clock.monotonic())  # A claim never waits for this.
        # A failing profile does not pause, because only a try to make a Pod shows whether it still fails.
        pause = self._refill_pause.seconds_left(self._clock.monotonic()) if is_ready(profile) else 0
        try:
            await self.ensure_network_policy(profile, template)
            problem = await self._fill_pool(profile, template, may_add=not pause)
        except ApiError as error:
            problem = refusal(error)
        # The count can be a second old, so a Pod that it calls silent may be answering by now.
        silent = await self._report(profile, template, problem)
        unsure = problem or silent or self._pod_index.has_unanswered(template.profile_name)
        return pause or (RETRY_SECONDS if unsure else _POLICY_RECHECK)

    async def load(self, pod_name: str) -> float | None:
        """Gives a warm Pod the shared skills, so that a claim sends only the user's own."""
        pod = self._context.cache.pods.get(pod_name)
        if not pod or labels.session_of(pod) or self._pod_index.is_busy(pod):
            return None
        profile = self._context.cache.profiles.get(labels.profile_of(pod) or "")
        link = self._pod_index.link(pod)
        if not (profile and link and link.report):
            return None
        try:
            delivered = await self._sender.deliver(link, grants.warm_state(profile, self._context.catalog))
        except KeeperError as error:
            current = self._context.cache.pods.get(pod_name)
            if error.status not in (409, 412):
                raise
            # A Pod that is bound but has no session must never serve again. Otherwise a claim came first.
            if error.status == 409 and current and not labels.session_of(current):
                await self._pod_index.delete(current)
            return None
        if not delivered.complete:
            return 0
        if pod_name not in self._loaded and self._context.cache.pods.get(pod_name):
            self._loaded.add(pod_name)
            await link.refresh()  # this opens a spare connection, which makes the claim faster
        return RETRY_SECONDS if delivered.failed else None

    async def ensure_network_policy(self, profile: Obj, template: Template) -> None:
        """Call it before making a Pod. The policy is read now and then, and written only if it differs."""
        name = template.profile_name
        desired = network_policy(template, self._name_servers, self._proxy.endpoints)
        desired["metadata"]["ownerReferences"] = [owner_reference(profile)]
        last, checked = self._written_policies.get(name, (None, 0.0))
        if desired == last and self._clock.monotonic() - checked < _POLICY_RECHECK:
            return
        existing = await self._policies.get(policy_name(name))
        if not template.settings.network_policy.enabled:
            if existing:
                await self._policies.delete(policy_name(name))
        elif not existing or _compared_fields(existing) != _compared_fields(desired):
            await self._policies.apply(desired)
        self._written_policies[name] = desired, self._clock.monotonic()

    async def _fill_pool(self, profile: Obj, template: Template, *, may_add: bool) -> Cause | None:
        problem, now = self._templates.problem(template), self._clock.now()
        size = 0 if problem else template.profile.warm_pool.size
        ready = {pod["metadata"]["name"] for pod in self.claimable(template)}
        pool = [
            pod for pod in self._pod_index.pool(template.profile_name) if not self._pod_index.is_busy(pod)
        ]
        if rejected := diagnosis.fresh_rejection(pool, now):
            return rejected
        current = [
            pod for pod in pool if _is_current(pod, template) and self._silence(pod) < _LONGEST_SILENCE
        ]
        kept = sorted(current, key=lambda pod: pod["metadata"]["name"] not in ready)[:size]
        for pod in pool:
            if pod not in kept and not self._pod_index.is_busy(pod):
                await self._pod_index.delete(pod)
        for pod in kept:
            await self._pod_index.create_dependents(pod, template)
        if may_add:
            await self._add_pods(profile, template, size)
        return problem or next(filter(None, (diagnosis.start_problem(pod, now) for pod in kept)), None)

    async def _add_pods(self, profile: Obj, template: Template, size: int) -> None:
        """Pods can end as fast as they are made, as those of a deleted profile do, so one pass is bounded."""
        name = template.profile_name
        # The pool is counted anew, because a Pod that is being claimed or deleted is still in it.
        for _ in range(size - sum(map(diagnosis.is_live, self._pod_index.pool(name)))):
            if spec_changed(profile, self._context.cache.profiles.get(name)):
                return
            await self._pod_index.drop_managed_fields(await self._pod_index.create(template, profile))

    def _silence(self, pod: Obj) -> float:
        """How long a Pod that once answered has been silent. Kubernetes takes minutes to see a dead node."""
        link = self._pod_index.link(pod)
        return link.silent_seconds if link and pod["metadata"]["name"] in self._loaded else 0

    async def _report(self, profile: Obj, template: Template, problem: Cause | None) -> int:
        """Returns how many Pods it has reported as silent."""
        name, spec = template.profile_name, template.profile
        by_user = Counter(
            session["spec"]["user"]
            for session in self._context.cache.sessions.values()
            if session["spec"]["profile"] == name and self._pod_index.is_running(session)
        )
        warm = len(self.claimable(template))
        answering, silent = self._pod_index.reachability().of_profile(name)
        self._reported.add(name)
        for gauge, value in {
            _warm: warm,
            _wanted: spec.warm_pool.size,
            _sessions: by_user.total(),
            _busiest: max(by_user.values(), default=0),
            _limit: spec.max_sessions_per_user,
            _silent: silent,
        }.items():
            gauge.labels(name).set(value)
        reachable = _reachable_condition(profile, answering, silent)
        status = {"warm": warm, "sessions": by_user.total(), "conditions": [reachable]}
        await self._write_status(profile, problem, status, _availability(template))
        return silent

    async def _write_status(
        self, profile: Obj, problem: Cause | None, status: Obj, if_ready: str = ""
    ) -> None:
        """Puts Ready before the conditions given, and records an Event for each new failure."""
        cause, reporter = problem or Cause("Available", if_ready), self._context.reporter
        conditions = [
            next_condition(profile, not problem, cause.reason, cause.message),
            *status["conditions"],
        ]
        for each in conditions:
            if each["status"] == "False" and each not in profile.get("status", {}).get("conditions", ()):
                reporter.event(profile, each["reason"], each["message"], warning=True)
        store = self._context.cache.profiles
        await reporter.write_status(kinds.PROFILE, store, profile, {**status, "conditions": conditions})

    def _drop(self, name: str) -> None:
        self._written_policies.pop(name, None)
        if name in self._reported:
            self._reported.remove(name)
            for gauge in _GAUGES:
                gauge.remove(name)

    def _on_pod(self, old: Obj | None, new: Obj | None) -> None:
        if old and not new:
            self._loaded.discard(old["metadata"]["name"])
        elif old and new and labels.session_of(new) and not labels.session_of(old):
            self._refill_pause.claimed(self._clock.monotonic())


def _availability(template: Template) -> str:
    unreadable = [name for name in template.profile.integrations if name not in template.integrations]
    without = f", but new ones start without {', '.join(unreadable)}, which cannot be read"
    return "sessions can use this profile" + (without if unreadable else "")


def _reachable_condition(profile: Obj, answering: int, silent: int) -> Obj:
    if silent <= answering:
        return next_condition(profile, True, "Reachable", kind="PodsReachable")
    message = (
        "most Pods of this profile run but do not answer the operator. They are kept, unless one has a"
        " revocation to take. Check NetworkPolicies, the network plugin and the release's CA"
    )
    return next_condition(profile, False, "PodsUnreachable", message, kind="PodsReachable")


def _is_current(pod: Obj, template: Template) -> bool:
    return (
        diagnosis.is_live(pod) and pod["metadata"]["labels"].get(labels.TEMPLATE_LABEL) == template.revision
    )


def _compared_fields(policy: Obj) -> tuple[Obj, list[Obj]]:
    return policy["spec"], policy["metadata"].get("ownerReferences", [])
