"""Pure rules that turn what the cluster holds, or what a trial found, into a verdict and a fix."""

import re
import ssl
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from ipaddress import ip_address, ip_network
from typing import Literal

from skillberth.helm_values import HelmValues
from skillberth.kube import Obj
from skillberth.net.hosts import is_public
from skillberth.resources.base import condition, is_observed, is_ready

OLDEST_KUBERNETES = (1, 31)  # the CRDs' rules use isCIDR
REINSTALL = "run `skillberth install`, or `helm upgrade`, again"

_SHOWN = 5
_DAY = 86400
_CA_WARNING_DAYS = 90
_CLOCK_SKEW_SECONDS = 30
_FIXES_BY_WAITING_REASON = {
    "ErrImagePull": "check the Helm values imageRegistry, imageTag and imagePullSecrets",
    "ImagePullBackOff": "check the Helm values imageRegistry, imageTag and imagePullSecrets",
    "InvalidImageName": "check the Helm values imageRegistry, imageTag and images",
    "CreateContainerConfigError": "create the Secret that it names, or correct the Helm value that names it",
}
_FIXES_BY_NEED = {
    "dns": "check the cluster's DNS; if sandboxes use another resolver than the operator does, add"
    " its address to the Helm value networkPolicy.dnsCidrs",
    "hosts": "see `kubectl logs deployment/skillberth-egress`",
    "proxy": "a private address needs an entry in egress.allow of the profile `default`",
    "mirrors": "a private address needs an entry in egress.allow of the profile `default`, and a private CA"
    " needs the Helm value caBundle",
}


@dataclass(frozen=True, slots=True)
class CheckResult:
    status: Literal["ok", "warning", "failed", "skipped"]
    message: str
    fix: str | None = None


def kubernetes(version: str) -> CheckResult:
    if tuple(map(int, re.findall(r"\d+", version)[:2])) < OLDEST_KUBERNETES:
        oldest = ".".join(map(str, OLDEST_KUBERNETES))
        return CheckResult("failed", f"Kubernetes {version} is too old", f"upgrade to {oldest} or later")
    return CheckResult("ok", f"Kubernetes {version}")


def service(name: str, deployment: Obj | None, pods: Sequence[Obj]) -> CheckResult:
    if deployment is None:
        return CheckResult("failed", f"there is no Deployment {name}", REINSTALL)
    status = deployment.get("status", {})
    wanted, available = deployment["spec"]["replicas"], status.get("availableReplicas", 0)
    if wanted == 0:
        return CheckResult("failed", "it is scaled to 0", f"kubectl scale deployment {name} --replicas=1")
    count = f"{available} of {wanted} replicas are available"
    live = (pod for pod in pods if "deletionTimestamp" not in pod["metadata"])
    problem = next(filter(None, map(pod_problem, live)), None)
    refused = condition(deployment, "ReplicaFailure")
    if available >= wanted and not problem and not refused:
        return CheckResult("ok", count)
    cause, fix = problem or (
        refused["message"] if refused else "",
        f"see `kubectl describe deployment {name}`",
    )
    return CheckResult("warning" if available else "failed", f"{count}; {cause}" if cause else count, fix)


def audit_volume(used: float) -> CheckResult:
    fix = "raise the Helm value audit.persistence.size, or set audit.retentionDays"
    if used >= 1:
        return CheckResult("failed", "the store's volume is full, so it takes no events", fix)
    if used > 0.8:
        return CheckResult("warning", f"the store's volume is {used:.0%} full", fix)
    return CheckResult("ok", "the store answers, and has room")


def pod_problem(pod: Obj) -> tuple[str, str] | None:
    """The cause and the fix if the Pod is not ready, or else None."""
    name, status = pod["metadata"]["name"], pod.get("status", {})
    if status.get("phase") in ("Succeeded", "Failed") or (condition(pod) or {}).get("status") == "True":
        return None  # a finished Pod has been replaced, and only waits to be collected
    scheduled = condition(pod, "PodScheduled")
    if scheduled and scheduled["status"] == "False":
        fix = "make room, or change its resources, nodeSelector, tolerations or storage class"
        return f"{name} cannot be scheduled: {scheduled.get('message')}", fix
    for container in status.get("containerStatuses", ()):
        waiting = container["state"].get("waiting", {})
        ended = container["state"].get("terminated") or container.get("lastState", {}).get("terminated")
        if fix := _FIXES_BY_WAITING_REASON.get(waiting.get("reason"), ""):
            return f"{name}: {waiting['reason']}: {waiting.get('message', container['image'])}", fix
        if ended and ended.get("reason") == "OOMKilled":
            return f"{name} ran out of memory", "raise its resources.limits.memory in the Helm values"
        if ended:
            last_line = ended.get("message", "").strip().rpartition("\n")[2][:300]
            return f"{name} exited with {ended['exitCode']} {last_line}", f"see `kubectl logs -p {name}`"
    return f"{name} is not ready", f"see `kubectl describe pod {name}` and its log"


def leader(lease: Obj | None, now: float) -> CheckResult:
    spec = lease["spec"] if lease else {}
    fix = "see `kubectl logs deployment/skillberth-operator`; running sandboxes keep working meanwhile"
    if not spec.get("holderIdentity"):
        return CheckResult("failed", "no operator holds the Lease, so nothing starts or changes", fix)
    age = now - datetime.fromisoformat(spec["renewTime"]).timestamp()
    if age > spec["leaseDurationSeconds"] + _CLOCK_SKEW_SECONDS:
        return CheckResult("failed", f"{spec['holderIdentity']} last renewed the Lease {age:.0f} s ago", fix)
    return CheckResult("ok", f"{spec['holderIdentity']} leads")


def authority(pem: str, now: float) -> CheckResult:
    fix = "replace the CA, as docs/reference/operating.md describes"
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    try:
        context.load_verify_locations(cadata=pem)
        expires = max(ssl.cert_time_to_seconds(str(found["notAfter"])) for found in context.get_ca_certs())
    except (ssl.SSLError, ValueError, TypeError):
        return CheckResult("failed", "the CA certificate cannot be read", fix)
    days = int((expires - now) // _DAY)
    if days < 0:
        return CheckResult("failed", "the CA has expired, so no sandbox can be reached", fix)
    if days < _CA_WARNING_DAYS:
        return CheckResult("warning", f"the CA expires in {days} days", fix)
    return CheckResult("ok", f"the CA is valid for {days} more days")


def readiness(plural: str, objects: Sequence[Obj], *, vital: bool) -> CheckResult:
    """A resource that is not Ready is a failure only if nobody can work without it."""
    unready = [obj for obj in objects if not is_ready(obj) and not _is_off_on_purpose(obj)]
    if not unready:
        return CheckResult("ok", f"{len(objects)} found, none with a problem")
    causes = [f"{obj['metadata']['name']}: {_why(obj)}" for obj in unready[:_SHOWN]]
    causes += [f"and {len(unready) - _SHOWN} more"] * (len(unready) > _SHOWN)
    return CheckResult(
        "failed" if vital and len(unready) == len(objects) else "warning",
        "\n".join([f"{len(unready)} of {len(objects)} are not ready", *causes]),
        f"see `kubectl describe {plural} {unready[0]['metadata']['name']}`",
    )


def reachability(profiles: Sequence[Obj]) -> CheckResult:
    for profile in profiles:
        if (reachable := condition(profile, "PodsReachable")) and reachable["status"] == "False":
            return CheckResult("failed", f"{profile['metadata']['name']}: {reachable['message']}")
    return CheckResult("ok", "no profile reports that its Pods are out of the operator's reach")


def settings(values: HelmValues, profiles: Sequence[Obj]) -> Iterator[CheckResult]:
    if values.gateway.enabled and not values.model.name:
        yield CheckResult(
            "warning", "no model is set, so chat does not work", "set the Helm value model.name"
        )
    if all(profile["metadata"]["name"] != "default" for profile in profiles):
        message = "there is no SandboxProfile `default`, so every caller must name a profile"
        yield CheckResult("warning", message, "set the Helm value defaultProfile.enabled to true")
    for name, enabled, consequence in (
        ("skillScan", values.skill_scan.enabled, "skills are admitted without a scan"),
        ("networkPolicy", values.network_policy.enabled, "nothing limits where sandboxes connect"),
        (
            "admissionPolicy",
            values.admission_policy.enabled,
            "any author can waive findings and assign skills to users",
        ),
    ):
        if not enabled:
            yield CheckResult("warning", consequence, f"set the Helm value {name}.enabled to true")


def network(reached: Mapping[str, bool]) -> CheckResult:
    """`reached` says which of the trial's ports answered: allowed, ingress and egress."""
    if not reached["allowed"]:
        message = "two Pods cannot reach each other on a port that their policies allow"
        return CheckResult("failed", message, "check the network plugin and any cluster-wide policy")
    if leaks := [direction for direction in ("ingress", "egress") if reached[direction]]:
        return CheckResult(
            "warning",
            f"NetworkPolicy is not enforced for {' or '.join(leaks)}: a forbidden connection got through",
            "use a network plugin that enforces it, such as Cilium or Calico, and no allow-all policy;"
            " until then sandbox code can reach whatever its node can",
        )
    return CheckResult("ok", "NetworkPolicy is enforced for ingress and egress")


def host_lists(values: HelmValues, enforced: bool | None) -> CheckResult:
    """`enforced` is what the trial found for connections that leave a Pod, or None without a trial."""
    advisory = "named hosts are only advisory: code that ignores the proxy variables can reach others"
    if not values.network_policy.enabled:
        return CheckResult("warning", advisory, "set the Helm value networkPolicy.enabled to true")
    if enforced is None:
        return CheckResult("skipped", "not known, because it follows from the check `network`")
    if not enforced:
        return CheckResult("warning", advisory, "see the check `network`; keys stay safe meanwhile")
    return CheckResult("ok", "named hosts are enforced for profiles that have `internet: false`")


def isolation(*, reached_a_pod: bool) -> CheckResult:
    if not reached_a_pod:
        return CheckResult("ok", "a sandbox cannot reach another Pod")
    return CheckResult(
        "warning",
        "a sandbox reached a Pod that is open to all, so it may reach other private addresses too",
        "if the checks `network` and `addresses` passed, and egress.allow of the profile `default` does"
        " not open this namespace, the network plugin ignores `except` in an ipBlock: upgrade it, or set"
        " egress.internet to false",
    )


def need(check: str, problems: Mapping[str, str | None], profile: Obj) -> CheckResult:
    """`problems` says what went wrong with each thing that a sandbox tried to reach for this check."""
    causes = [f"a sandbox cannot use {name}: {problem}" for name, problem in problems.items() if problem]
    if not causes:
        return CheckResult("ok", f"a sandbox reaches {', '.join(problems)}")
    egress = profile["spec"].get("egress", {})
    # A profile without the internet may be meant to have no packages either.
    intended = check in ("proxy", "mirrors") and not egress.get("internet", True)
    return CheckResult("warning" if intended else "failed", "\n".join(causes), _FIXES_BY_NEED[check])


def addresses(pods: Sequence[Obj], service: Obj | None, values: HelmValues) -> CheckResult:
    """Sandboxes and sources may reach every public address, so none of the cluster's own must be one."""
    statuses = [pod.get("status", {}) for pod in pods]
    own = {
        "Pod": [entry["ip"] for status in statuses for entry in status.get("podIPs", ())],
        "node": [entry["ip"] for status in statuses for entry in status.get("hostIPs", ())],
        "Service": service["spec"].get("clusterIPs", []) if service else [],
    }
    if not own["Pod"] or not own["Service"]:
        return CheckResult("skipped", "not checked, because the provisioner has no address")
    ranges = [ip_network(cidr, strict=False) for cidr in values.network_policy.cluster_cidrs]
    public = [
        f"{kind} {address}"
        for kind, listed in own.items()
        for address in map(ip_address, dict.fromkeys(listed))
        if is_public(address, ranges)
    ]
    if not public:
        return CheckResult("ok", "the addresses of Pods, nodes and Services count as private")
    return CheckResult(
        "warning",
        f"these count as public, so sandboxes and sources can reach their like: {', '.join(public)}",
        "add the cluster's ranges for Pods, nodes and Services to the Helm value networkPolicy.clusterCidrs",
    )


def _is_off_on_purpose(obj: Obj) -> bool:
    """Whether the resource was switched off, blocked or suspended on purpose."""
    is_off = obj["spec"].get("enabled") is False or obj.get("status", {}).get("phase") == "Suspended"
    is_off |= (condition(obj) or {}).get("reason") in ("Blocked", "UserUploadsOff")
    return is_off and is_observed(obj)


def _why(obj: Obj) -> str:
    ready = condition(obj)
    if ready is None or not is_observed(obj):
        return "the operator has not acted on it yet"
    return f"{ready['reason']}: {ready.get('message', '')}".replace("\n", " ")
