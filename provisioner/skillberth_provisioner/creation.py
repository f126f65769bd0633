"""What a create request means: the session to make or the change to one, and what it will not get."""

from collections.abc import Callable, Mapping
from typing import Any

from skillberth.client import ProvisionerError
from skillberth.kube import Obj
from skillberth.naming import CLIENT_LABEL, SANDBOX_ID_ANNOTATION, USER_LABEL, user_key
from skillberth.resources.base import is_ready
from skillberth_provisioner.bodies import Capabilities, CreateSandbox
from skillberth_provisioner.identity import session_name

DEFAULT_PROFILE = "default"
LARK_COMMAND = "lark-cli"

# What a stock DeerFlow sends. Skills and credentials arrive by other means here, so nothing is lost.
_DEERFLOW_MOUNTS = {
    "/mnt/acp-workspace",
    "/mnt/skills/custom",
    "/mnt/skills/integrations",
    *(f"/mnt/integrations/lark-cli/{part}" for part in ("config", "config/locks", "data", "runtime")),
}

# A profile's Integrations by name; None for one that does not exist.
Integrations = Mapping[str, Obj | None]


def new_session(client: str, request: CreateSandbox, integrations: Integrations) -> Obj:
    spec = {
        "profile": request.profile or DEFAULT_PROFILE,
        "user": request.user_id,
        "thread": request.thread_id or request.sandbox_id,
        "skills": _skills(request),
        "integrations": _granted(request, integrations),
        "ttl": request.ttl,
    }
    return {
        "metadata": {
            "name": session_name(client, request.sandbox_id),
            "labels": {CLIENT_LABEL: client, USER_LABEL: user_key(request.user_id)},
            "annotations": {SANDBOX_ID_ANNOTATION: request.sandbox_id},
        },
        "spec": {name: value for name, value in spec.items() if value is not None},
    }


def spec_change(session: Obj, request: CreateSandbox) -> dict[str, Any]:
    """What a repeated create changes. Only limits that it states can; who and what it is cannot."""
    spec = session["spec"]
    fix = "delete it first, or use another id"
    if "user_id" in request.model_fields_set and request.user_id != spec["user"]:
        raise ProvisionerError(409, f"this sandbox id is in use for another user; {fix}", "Conflict")
    if request.profile not in (None, spec["profile"]):
        raise ProvisionerError(409, f"this sandbox has the profile {spec['profile']}; {fix}", "Conflict")
    wanted = {"skills": _skills(request), "integrations": request.integrations}
    return {
        name: value
        for name, value in wanted.items()
        if name in request.model_fields_set and value != spec.get(name)
    }


def check_mounts(request: CreateSandbox) -> None:
    for mount in request.extra_mounts or ():
        if mount.container_path.rstrip("/") not in _DEERFLOW_MOUNTS:
            raise ProvisionerError(
                400,
                f"cannot mount {mount.container_path!r}: sandboxes take no host paths;"
                " put the files in a Skill or in the profile's image, or upload them",
                "MountRefused",
            )


def warnings(
    request: CreateSandbox, integrations: Integrations, has_skill: Callable[[str], bool]
) -> list[str]:
    found = [f"the field {name!r} is unknown and was ignored" for name in request.model_extra or ()]
    found += [f"no enabled skill is named {name!r}" for name in _skills(request) or () if not has_skill(name)]
    found += [
        f"the profile has no Integration {name}"
        for name in request.integrations or ()
        if name not in integrations
    ]
    if _asks_for_lark(request) and not _lark(integrations):
        found.append("the profile has no lark-cli Integration; install with lark.enabled=true")
    return found


def capabilities(integrations: Integrations) -> Capabilities:
    lark = next(iter(_lark(integrations).values()), None)
    mode = lark["spec"].get("mode", "broker") if lark else "none"
    ready = lark is not None and is_ready(lark)
    return Capabilities(
        lark_cli_init_image=ready and mode == "init-container",
        lark_cli_broker_image=ready and mode == "broker",
        sandbox_runtime_mode=mode,
        sandbox_runtime_ready=ready,
    )


def _skills(request: CreateSandbox) -> list[str] | None:
    return None if request.skills is None else sorted(set(request.skills))


def _asks_for_lark(request: CreateSandbox) -> bool | None:
    """None if the request does not speak of it."""
    flags = (request.provision_lark_cli_runtime, request.provision_lark_cli_broker)
    return None if flags == (None, None) else any(flags)


def _granted(request: CreateSandbox, integrations: Integrations) -> list[str] | None:
    asks, lark = _asks_for_lark(request), _lark(integrations)
    if request.integrations is not None:
        return list(dict.fromkeys([*request.integrations, *(lark if asks else ())]))
    if asks is False and lark:
        return [name for name in integrations if name not in lark]
    return None


def _lark(integrations: Integrations) -> dict[str, Obj]:
    return {
        name: found
        for name, found in integrations.items()
        if found and found["spec"]["command"] == LARK_COMMAND
    }
