"""Reads a Pod's status: why it does not start, and what happened to it."""

from collections.abc import Iterable
from dataclasses import dataclass

from skillberth.kube import Obj
from skillberth.resources.base import condition
from skillberth_operator.status import parse_time

_REJECTION_PAUSE = 10
_PULL_FAILURES = {"ErrImagePull", "ImagePullBackOff", "ErrImageNeverPull", "InvalidImageName"}
_START_FAILURES = {"CreateContainerConfigError", "CreateContainerError", "RunContainerError"}


@dataclass(frozen=True)
class Cause:
    reason: str
    message: str
    fatal: bool = True  # False: waiting may be enough


def is_live(pod: Obj) -> bool:
    return "deletionTimestamp" not in pod["metadata"] and not has_ended(pod)


def has_ended(pod: Obj) -> bool:
    return pod.get("status", {}).get("phase") in ("Failed", "Succeeded")


def fresh_rejection(pods: Iterable[Obj], now: float) -> Cause | None:
    """Why a node turned a new Pod away. Its replacement waits, as it would most likely fare the same."""
    for pod in filter(has_ended, pods):
        metadata = pod["metadata"]
        deleted = "deletionTimestamp" in metadata  # such a Pod ends as Failed too
        if not deleted and now - parse_time(metadata["creationTimestamp"]) < _REJECTION_PAUSE:
            status = pod["status"]
            return Cause(
                "StartFailed", f"the node ended the Pod: {status.get('message') or status.get('reason')}"
            )
    return None


def start_problem(pod: Obj) -> Cause | None:
    scheduled = condition(pod, "PodScheduled")
    if scheduled and scheduled["status"] == "False":
        # Not fatal: an autoscaler or a volume provisioner may be on its way.
        return Cause(
            "Unschedulable", f"the Pod cannot be scheduled: {scheduled.get('message', '')}", fatal=False
        )
    status = pod.get("status", {})
    containers = (*status.get("initContainerStatuses", ()), *status.get("containerStatuses", ()))
    return next(filter(None, map(_container_problem, containers)), None)


def _container_problem(container: Obj) -> Cause | None:
    name, image, state = container["name"], container["image"], container.get("state", {})
    waiting = state.get("waiting", {})
    if waiting.get("reason") in _PULL_FAILURES:
        return Cause("ImagePull", f"the image {image} cannot be pulled; check its name and the pull secrets")
    if waiting.get("reason") in _START_FAILURES and not _last_end(container):
        return Cause("StartFailed", f"the {name} container cannot start: {waiting.get('message', '')}")
    ended = _last_end(container)
    if "running" in state or not ended or ended["exitCode"] == 0:
        return None
    said = ended.get("message", "").strip()[-500:]
    if name == "sandbox" and ("Python" in said or "/bin/sh" in said):
        return Cause("NoPython", f"the image {image} needs /bin/sh and Python 3.9 or later: {said}")
    if ended.get("reason") == "OOMKilled":
        return Cause("StartFailed", f"the {name} container ran out of memory while starting; raise its limit")
    return Cause("StartFailed", f"the {name} container exited with code {ended['exitCode']}: {said}")


def _last_end(container: Obj) -> Obj | None:
    ended: Obj | None = container.get("state", {}).get("terminated")
    return ended or container.get("lastState", {}).get("terminated")


def sandbox_restart(pod: Obj) -> tuple[str, Cause] | None:
    """The latest end of the sandbox container, with an id that tells it from earlier ones."""
    containers = pod.get("status", {}).get("containerStatuses", ())
    ended = next((_last_end(container) for container in containers if container["name"] == "sandbox"), None)
    if not ended:
        return None
    identity = f"{pod['metadata']['name']}/{ended.get('containerID', '')[-12:]}"
    if ended.get("reason") == "OOMKilled":
        return identity, Cause("OutOfMemory", "The sandbox ran out of memory and was restarted.")
    return identity, Cause(
        "Restarted", f"The sandbox stopped with code {ended['exitCode']} and was restarted."
    )


def loss(pod: Obj | None) -> Cause:
    """Why a session's Pod is gone or going."""
    status = pod.get("status", {}) if pod else {}
    if status.get("reason") == "Evicted":
        return Cause("Evicted", f"The sandbox was evicted and replaced: {status.get('message', '').strip()}")
    return Cause("PodLost", "The sandbox's Pod was lost and replaced.")
