"""Who is signed in, and listing and removing users."""

from typing import Annotated, Any

from fastapi import APIRouter, Path

from skillberth.user_ids import LONGEST_USER_ID
from skillberth_gateway import removal
from skillberth_gateway.routes.dependencies import Admin, Gateway, User, agents_of
from skillberth_gateway.routes.parameters import ANY_TEXT

router = APIRouter(tags=["users"])

_USER = f"/users/{{user:{ANY_TEXT}}}"

UserId = Annotated[str, Path(min_length=1, max_length=LONGEST_USER_ID)]


@router.get("/me")
async def me(caller: User, services: Gateway) -> dict[str, Any]:
    agents, settings = agents_of(caller, services), services.agents.settings
    return {
        "user": caller.user,
        "name": caller.name or caller.user,
        "admin": caller.admin,
        "groups": sorted(caller.groups),
        "agents": list(agents),
        "user_uploads": services.values.skills.user_uploads,
        "model_configured": bool(settings.model.name) or any(agent.model for agent in agents.values()),
        "limits": services.settings.limits.model_dump(),
    }


@router.get("/users")
async def list_users(_: Admin, services: Gateway) -> dict[str, Any]:
    """Everyone of whom the release holds something, and what."""
    return {"users": [found.to_json() for found in await removal.list_users(services)]}


@router.get(_USER)
async def get_user(user: UserId, _: Admin, services: Gateway) -> dict[str, Any]:
    """What a removal of the user would remove and keep."""
    return (await removal.preview(services, user)).to_json(services)


@router.delete(_USER)
async def delete_user(user: UserId, caller: Admin, services: Gateway) -> dict[str, Any]:
    """Removes the user's keys, threads, credentials, sessions and skills. It is safe to repeat."""
    done = await removal.remove_user(services, user, caller.user)
    return done.to_json(services) | {"removed": done.removed}
