"""Every user's own skills, for admins. A skill is named here by its resource, since users share names."""

from typing import Any

from fastapi import APIRouter
from pydantic import BaseModel, StrictBool

from skillberth import audit
from skillberth.kube import Obj
from skillberth_gateway.errors import NotFoundError
from skillberth_gateway.routes.dependencies import Admin, Gateway
from skillberth_gateway.routes.parameters import StrictModel
from skillberth_gateway.services import Services
from skillberth_gateway.skills import views
from skillberth_gateway.skills.custom import editable
from skillberth_gateway.skills.switches import switch_for_everyone

router = APIRouter(prefix="/user-skills", tags=["skills"])


class UserSkill(views.Skill):
    resource: str
    owner: str


class UserSkillContent(UserSkill, views.Content):
    findings: list[views.Finding]


class UserSkillListing(BaseModel):
    skills: list[UserSkill]


class Switch(StrictModel):
    enabled: StrictBool


def _described(services: Services, skill: Obj) -> UserSkill:
    """`enabled` is as the owner sees it, and `globally_enabled` is the admins' switch."""
    library, owner = services.library, skill["spec"]["owner"]
    described = views.describe(skill, library.own_viewer(owner), library.catalog)
    return UserSkill(**dict(described), resource=skill["metadata"]["name"], owner=owner)


async def _read(services: Services, resource: str) -> Obj:
    known = services.library.skills.store.get(resource)
    skill = await services.library.skills.api.get(resource) if known else None
    if skill is None or "owner" not in skill["spec"]:
        raise NotFoundError(f"no user has a Skill {resource!r}; GET /api/user-skills lists them")
    return skill


@router.get("")
async def list_user_skills(caller: Admin, services: Gateway, user: str | None = None) -> UserSkillListing:
    await services.library.current_for(caller.user)
    owned = (skill for skill in services.library.skills.store.values() if "owner" in skill["spec"])
    found = (_described(services, skill) for skill in owned if user in (None, skill["spec"]["owner"]))
    return UserSkillListing(skills=sorted(found, key=lambda skill: (skill.owner, skill.name)))


@router.get("/{resource}")
async def get_user_skill(resource: str, _: Admin, services: Gateway) -> UserSkillContent:
    skill = await _read(services, resource)
    content = views.content_of(await services.user_skills.files(skill))
    return UserSkillContent(
        **dict(_described(services, skill)), **dict(content), findings=views.findings_of(skill)
    )


@router.put("/{resource}")
async def switch_user_skill(resource: str, switch: Switch, caller: Admin, services: Gateway) -> UserSkill:
    """While it is off, its owner can neither switch it on nor delete it."""
    skill = await _read(services, resource)
    await switch_for_everyone(services.library, resource, enabled=switch.enabled)
    _audit(audit.Action.SKILL_TOGGLED, skill, actor=caller.user, enabled=switch.enabled, scope="global")
    return _described(services, await _read(services, resource))


@router.delete("/{resource}", status_code=204)
async def delete_user_skill(resource: str, caller: Admin, services: Gateway) -> None:
    library, skill = services.library, editable(await _read(services, resource))
    await library.skills.api.delete(resource, uid=skill["metadata"]["uid"])
    await library.announce(None, library.skills, resource)
    _audit(audit.Action.SKILL_CHANGED, skill, actor=caller.user, change="delete")


def _audit(action: audit.Action, skill: Obj, *, actor: str, **details: Any) -> None:
    owner, name = skill["spec"]["owner"], views.name_of(skill)
    audit.emit(action, user=owner, session=None, run=None, actor=actor, skill=name, **details)
