"""Runs the checks in order. One that cannot be made says so, and never counts as passed."""

import asyncio
import base64
import contextlib
import json
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from functools import partial

from skillberth import audit_store
from skillberth.errors import SkillberthError
from skillberth.helm_values import HelmValues
from skillberth.inventory.snapshot import read_values
from skillberth.kube import ApiError, Kube, Obj, kinds
from skillberth.naming import API_VERSION, AUDIT_KEYS, SERVICE_KEYS, users_namespace
from skillberth_cli import cluster
from skillberth_cli.auditing import events
from skillberth_cli.diagnosis import rules
from skillberth_cli.diagnosis.rules import REINSTALL, CheckResult
from skillberth_cli.diagnosis.trials import model, network, sandbox
from skillberth_cli.workloads import deployment_of, pods_of

PREREQUISITES = ("cluster", "crds", "release")  # without one of these, no later check can be made

_KINDS = (kinds.PROFILE, kinds.INTEGRATION, kinds.SKILL_PACK, kinds.SKILL, kinds.SESSION)
_ADMISSION = [
    kinds.Kind("admissionregistration.k8s.io/v1", name, plural, namespaced=False)
    for name, plural in (
        ("ValidatingAdmissionPolicy", "validatingadmissionpolicies"),
        ("ValidatingAdmissionPolicyBinding", "validatingadmissionpolicybindings"),
    )
]


async def run(kube: Kube, *, with_trials: bool) -> AsyncIterator[tuple[str, CheckResult]]:
    for name, prerequisite in zip(PREREQUISITES, (_cluster, _crds, _release), strict=True):
        result = await _attempt(prerequisite(kube))
        yield name, result
        if result.status != "ok":
            return
    values = await read_values(kube)
    failed = set()
    for name, check in _parts(values).items():
        result = await _attempt(check(kube))
        if result.status == "failed":
            failed.add(name)
        yield name, result
    for kind in _KINDS:
        yield kind.plural, await _attempt(_resources(kube, kind))
    yield kinds.SKILL_BLOCK.plural, await _attempt(_blocks(kube))
    profiles = await kube.api(kinds.PROFILE).list()
    yield "reachability", rules.reachability(profiles)
    for result in rules.settings(values, profiles):
        yield "settings", result
    if with_trials:
        default = next((profile for profile in profiles if profile["metadata"]["name"] == "default"), None)
        async with contextlib.AsyncExitStack() as cleanup:
            async for outcome in _sandbox_trials(kube, values, default, failed, cleanup):
                yield outcome
        if values.gateway.enabled and values.model.name:
            blocked = _blocked(failed & {"gateway", "keys"})
            yield "model", blocked or await _attempt(model.model(kube))


async def _sandbox_trials(
    kube: Kube, values: HelmValues, profile: Obj | None, failed: set[str], cleanup: contextlib.AsyncExitStack
) -> AsyncIterator[tuple[str, CheckResult]]:
    trial = sandbox.TrialSandbox(kube, cleanup)
    if profile is None:
        started = CheckResult("skipped", "not tried, because it uses the profile `default`")
    else:
        blocked = _blocked(failed & {"operator", "leader", "provisioner", "keys", "certificates"})
        started = blocked or await _attempt(trial.start())
    yield "sandbox", started
    running = trial if started.status == "ok" else None

    async def reaches(check: str, targets: sandbox.Targets) -> CheckResult:
        if running is None or profile is None:
            return CheckResult("skipped", "not tried, because there is no sandbox to try it from")
        return rules.need(check, await running.problems(targets), profile)

    for check, targets in sandbox.needs(values, kube.namespace, profile).items():
        yield check, await _attempt(reaches(check, targets))
    try:
        results = await network.network_policy(kube, values, running)
    except SkillberthError as error:
        results = {"network": _result_of(error)}
    yield "network", results["network"]
    untried = CheckResult(
        "skipped", "not tried, because it needs a sandbox and the Pods of the check `network`"
    )
    yield "isolation", results.get("isolation", untried)
    yield "hostLists", results.get("hostLists", rules.host_lists(values, enforced=None))


def _blocked(failed: set[str]) -> CheckResult | None:
    return CheckResult("skipped", f"not tried, because of: {', '.join(sorted(failed))}") if failed else None


def _parts(values: HelmValues) -> dict[str, Callable[[Kube], Awaitable[CheckResult]]]:
    parts: dict[str, Callable[[Kube], Awaitable[CheckResult]]] = {
        "operator": partial(_service, "operator"),
        "leader": _leader,
        "provisioner": partial(_service, "provisioner"),
        "gateway": partial(_service, "gateway"),
        "egress": partial(_service, "egress"),
        "audit": _audit_store,
        "keys": partial(_keys, values),
        "certificates": _certificates,
        "users": _users,
        "admissionPolicy": _admission,
        "addresses": partial(_addresses, values),
    }
    switched_off = [
        name
        for name, part in (
            ("gateway", values.gateway),
            ("audit", values.audit),
            ("admissionPolicy", values.admission_policy),
        )
        if not part.enabled
    ]
    if "egress" not in values.model_fields_set or not values.egress.enabled:  # Version 0.1.0 has none.
        switched_off.append("egress")
    return {name: check for name, check in parts.items() if name not in switched_off}


async def _attempt(check: Awaitable[CheckResult]) -> CheckResult:
    try:
        return await check
    except SkillberthError as error:
        return _result_of(error)


def _result_of(error: SkillberthError) -> CheckResult:
    if not isinstance(error, ApiError):
        return CheckResult("failed", str(error))
    if error.status == 403 and "exceeded quota" in str(error):
        return CheckResult("failed", str(error), "raise the namespace's ResourceQuota")
    if error.status == 403:
        return CheckResult("skipped", f"not checked: {error}", "run it with more rights")
    return CheckResult("failed", str(error), "check that `kubectl get pods` works with the same kubeconfig")


async def _cluster(kube: Kube) -> CheckResult:
    return rules.kubernetes(json.loads(await kube.call("GET", "/version"))["gitVersion"])


async def _crds(kube: Kube) -> CheckResult:
    try:
        served = {
            found["name"] for found in json.loads(await kube.call("GET", f"/apis/{API_VERSION}"))["resources"]
        }
    except ApiError as error:
        if error.status != 404:
            raise
        served = set()
    if missing := [kind.name for kind in _KINDS if kind.plural not in served]:
        return CheckResult(
            "failed", f"the cluster does not know {', '.join(missing)}", "run `skillberth install`"
        )
    return CheckResult("ok", f"the kinds of {API_VERSION} are served")


async def _release(kube: Kube) -> CheckResult:
    values = await read_values(kube)
    return CheckResult("ok", f"version {values.version} in namespace {kube.namespace}")


async def _service(component: str, kube: Kube) -> CheckResult:
    deployment, pods = await asyncio.gather(deployment_of(kube, component), pods_of(kube, component))
    return rules.service(f"skillberth-{component}", deployment, pods)


async def _audit_store(kube: Kube) -> CheckResult:
    pod = await kube.api(kinds.POD).get(audit_store.POD)
    if pod is None:
        fix = "see `kubectl describe statefulset skillberth-audit`"
        return CheckResult("failed", f"there is no Pod {audit_store.POD}, so no event is stored", fix)
    if problem := rules.pod_problem(pod):
        return CheckResult("failed", *problem)
    try:
        async with events.store(kube) as store:
            return rules.audit_volume(await store.volume_used())
    except SkillberthError as error:
        return CheckResult("skipped", f"it is ready, but its volume was not checked: {error}")


async def _leader(kube: Kube) -> CheckResult:
    return rules.leader(await kube.api(kinds.LEASE).get("skillberth-operator"), time.time())


async def _keys(values: HelmValues, kube: Kube) -> CheckResult:
    names = SERVICE_KEYS + (AUDIT_KEYS if values.audit.enabled else ())
    if empty := [name for name in names if not await cluster.read_key(kube, name)]:
        fix = f"remove those entries from the Secret skillberth-keys, and {REINSTALL}"
        return CheckResult("failed", f"these keys are empty, and open nothing: {', '.join(empty)}", fix)
    return CheckResult("ok", "every key is set")


async def _certificates(kube: Kube) -> CheckResult:
    pem = ""
    for name in ("skillberth-operator-tls", "skillberth-provisioner-tls"):
        secret = await kube.api(kinds.SECRET).get(name)
        if secret is None:
            return CheckResult("failed", f"there is no Secret {name}", REINSTALL)
        pem = base64.b64decode(secret.get("data", {}).get("ca.crt", "")).decode(errors="replace")
    return rules.authority(pem, time.time())


async def _users(kube: Kube) -> CheckResult:
    name = users_namespace(kube.namespace)
    namespace = await kube.api(kinds.NAMESPACE).get(name)
    if namespace is None or "deletionTimestamp" in namespace["metadata"]:
        message = f"the namespace {name}, which holds users' keys and credentials, is gone"
        return CheckResult("failed", message, f"{REINSTALL}, and restore it from a backup")
    return CheckResult("ok", f"the namespace {name} exists")


async def _admission(kube: Kube) -> CheckResult:
    name = f"skillberth-{kube.namespace}"
    for kind in _ADMISSION:
        if await kube.api(kind).get(name) is None:
            return CheckResult(
                "failed", f"the {kind.name} {name} is missing, so any author can waive findings", REINSTALL
            )
    return CheckResult("ok", "the policy for the verbs `waive` and `assign` is in place")


async def _resources(kube: Kube, kind: kinds.Kind) -> CheckResult:
    return rules.readiness(kind.plural, await kube.api(kind).list(), vital=kind is kinds.PROFILE)


async def _blocks(kube: Kube) -> CheckResult:
    """Release 0.1.0 works without the kind, so its absence must not stop the other checks."""
    try:
        return await _resources(kube, kinds.SKILL_BLOCK)
    except ApiError as error:
        if error.status != 404:
            raise
        fix = "upgrade the release; with crds.upgrade=false, apply its folder crds/ first"
        return CheckResult("warning", "the cluster does not know SkillBlock, so no skill can be banned", fix)


async def _addresses(values: HelmValues, kube: Kube) -> CheckResult:
    service = await kube.api(kinds.SERVICE).get("skillberth-provisioner")
    return rules.addresses(await pods_of(kube, "provisioner"), service, values)
