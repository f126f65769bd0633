"""The caller's stored keys. No route returns a value, and none shows one user's keys to another."""

from typing import Any

from fastapi import APIRouter
from pydantic import Field

from skillberth.credentials.default_hosts import DEFAULT_HOSTS
from skillberth_gateway.agent.rules.keys import MissingKey
from skillberth_gateway.auth.caller import Caller
from skillberth_gateway.keys import views
from skillberth_gateway.keys.rules import MOST_RECEIVERS
from skillberth_gateway.routes.dependencies import Gateway, OwnThread, User, agent_of_thread, agents_of
from skillberth_gateway.routes.parameters import StrictModel
from skillberth_gateway.services import Services

router = APIRouter(tags=["secrets"])


class NewKey(StrictModel):  # A misspelt `hosts` must not send the key to its default hosts.
    value: str = Field(repr=False)
    hosts: list[str] | None = Field(
        default=None, max_length=MOST_RECEIVERS, description="Where it is sent. Sandboxes cannot read it."
    )
    skills: list[str] | None = Field(
        default=None, max_length=MOST_RECEIVERS, description="The skills whose commands can read it."
    )


@router.get("/secrets")
async def list_secrets(caller: User, services: Gateway) -> dict[str, list[views.KeyView]]:
    await services.library.current_for(caller.user)
    keys = await services.keys.read(caller.user)
    return {"secrets": [views.view(key, caller, services.library.catalog) for key in keys.values()]}


@router.put("/secrets/{name}")
async def set_secret(name: str, body: NewKey, caller: User, services: Gateway) -> views.StoredKeyView:
    """Without `hosts` or `skills`, the key keeps its hosts, or gets the default ones for its name."""
    await services.library.current_for(caller.user)
    key = await services.keys.put(
        caller.user, name, body.value, body.hosts or (), body.skills or (), caller.groups
    )
    warnings = [views.READABLE_WARNING] if key.skills else []
    if not _enabled(caller, services):
        warnings.append(views.UNUSED_WARNING)
    shown = views.view(key, caller, services.library.catalog)
    return views.StoredKeyView(**shown.model_dump(), warning=" ".join(warnings) or None)


@router.delete("/secrets/{name}", status_code=204)
async def delete_secret(name: str, caller: User, services: Gateway) -> None:
    await services.keys.delete(caller.user, name)


@router.get("/secret-settings")
async def get_secret_settings(caller: User, services: Gateway) -> dict[str, Any]:
    """What a form for keys has to know."""
    return {
        "enabled": _enabled(caller, services),
        "default_hosts": DEFAULT_HOSTS,
        "most_bytes": services.settings.limits.secret_bytes,
        "readable_warning": views.READABLE_WARNING,
    }


@router.get("/threads/{thread_id}/missing-keys")
async def get_missing_keys(thread: OwnThread, caller: User, services: Gateway) -> dict[str, list[MissingKey]]:
    """The keys that the thread's active skills read, and that the caller has not stored for them."""
    await services.library.current_for(caller.user)
    agent = agent_of_thread(caller, services, thread)
    return {
        "keys": list(await services.agents.missing_keys(caller.user, thread.storage_id, agent, caller.groups))
    }


def _enabled(caller: Caller, services: Services) -> bool:
    return any(services.keys.taken_by(agent.profile) for agent in agents_of(caller, services).values())
