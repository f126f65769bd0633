"""Skills, always in the caller's own view."""

import contextlib
import io
from collections.abc import AsyncIterator
from dataclasses import asdict
from typing import IO, Annotated, Any, Literal

from fastapi import APIRouter, Query, Request
from fastapi.exceptions import RequestValidationError
from pydantic import BaseModel, Field, StrictBool, ValidationError

from skillberth import audit
from skillberth.kube import Obj
from skillberth.needs.obstacles import obstacles_of
from skillberth.needs.offer import Offer
from skillberth.skills.bundle import MAX_PACKED_BYTES
from skillberth.skills.catalog import CatalogEntry, Viewer
from skillberth_gateway.auth.caller import Caller
from skillberth_gateway.errors import (
    ConflictError,
    ForbiddenError,
    NotFoundError,
    RequestError,
    TooLargeError,
    UpstreamError,
)
from skillberth_gateway.routes.dependencies import Admin, Gateway, User, agents_of
from skillberth_gateway.routes.files import file_reader, sandbox_path
from skillberth_gateway.routes.parameters import StrictModel
from skillberth_gateway.routes.uploads import multipart_schema, receiving, upload_slot
from skillberth_gateway.runs.input import Identifier
from skillberth_gateway.services import Services
from skillberth_gateway.skills import views
from skillberth_gateway.skills.switches import switch_for_everyone, switch_for_user

router = APIRouter(prefix="/skills", tags=["skills"])


class Toggle(StrictModel):
    enabled: StrictBool
    scope: Literal["user", "global", "shared"] | None = Field(
        default=None,
        description="Default: global for a public skill, and user for any other."
        " `shared` is global, for the shared skill of that name even if the caller's own hides it.",
    )


class SandboxFile(StrictModel):
    thread_id: Identifier
    path: str = Field(max_length=4096)


class Edit(StrictModel):
    content: str = Field(min_length=1)
    digest: str | None = Field(default=None, description="Refuse with 409 unless this is the current one.")


class Rollback(StrictModel):
    history_index: int = Field(default=-1, description="The change to undo.")
    digest: str | None = Field(default=None, description="The revision to restore, instead of an index.")


class Listing(BaseModel):
    skills: list[views.Skill]


class Detailed(views.Skill):
    findings: list[views.Finding]
    warnings: list[str]
    obstacles: list[views.Obstacle]
    hides: views.Skill | None  # the shared skill whose name the user's own has taken


class WithContent(Detailed, views.Content):
    pass


def _viewer(services: Services, caller: Caller) -> Viewer:
    return services.library.own_viewer(caller.user, caller.groups)


async def _skills_of(services: Services, caller: Caller) -> dict[str, Obj]:
    """The skill that the user sees under each name.

    An own skill that is not served is included, unless a shared skill has its name.
    """
    library, user = services.library, caller.user
    await library.current_for(user)
    entries = library.catalog.listing(user, _viewer(services, caller).groups)
    served = {entry.name: library.skills.store.get(entry.resource) for entry in entries}
    return services.user_skills.owned(user) | {name: skill for name, skill in served.items() if skill}


async def _read_skill(services: Services, caller: Caller, name: str) -> Obj:
    known = (await _skills_of(services, caller)).get(name)
    skill = await services.library.skills.api.get(known["metadata"]["name"]) if known else None
    if skill is None or skill["spec"].get("owner") not in (None, caller.user):
        raise NotFoundError(f"you have no skill {name!r}")
    return skill


def _listing(services: Services, caller: Caller, skills: dict[str, Obj]) -> Listing:
    viewer = _viewer(services, caller)
    return Listing(
        skills=[views.describe(skills[name], viewer, services.library.catalog) for name in sorted(skills)]
    )


def _obstacles(services: Services, caller: Caller, skill: Obj) -> list[views.Obstacle]:
    """They are judged in the profile of the caller's first agent that may use the skill."""
    library, user = services.library, caller.user
    if (entry := CatalogEntry.of(skill)) is None:
        return []
    agents = agents_of(caller, services).values()
    able = (
        each.profile
        for each in agents
        if library.viewer(user, each.profile, each.skills, caller.groups).may_use(entry)
    )
    profile = next(able, "default")
    spec, integrations = library.profile_spec(profile), services.keys.integrations_of(profile, caller.groups)
    keys = services.keys.of(user, profile, caller.groups)
    stored = {*keys.placeholders, *keys.given_to([entry])}
    found = obstacles_of(entry, Offer.of(profile, spec, integrations, services.values), stored)
    return [views.Obstacle(**obstacle._asdict()) for obstacle in found]


def _shared(services: Services, caller: Caller, name: str) -> Obj | None:
    entry = services.library.catalog.winner(name, None, caller.groups)
    return services.library.skills.store.get(entry.resource) if entry else None


def _detailed(services: Services, caller: Caller, skill: Obj) -> Detailed:
    hidden = _shared(services, caller, views.name_of(skill)) if skill["spec"].get("owner") else None
    catalog = services.library.catalog
    return Detailed(
        hides=views.describe(hidden, Viewer(caller.user, groups=caller.groups), catalog) if hidden else None,
        **dict(views.describe(skill, _viewer(services, caller), catalog)),
        findings=views.findings_of(skill),
        warnings=skill.get("status", {}).get("warnings", []),
        obstacles=_obstacles(services, caller, skill),
    )


async def _with_content(services: Services, caller: Caller, skill: Obj) -> WithContent:
    content = views.content_of(await services.user_skills.files(skill))
    return WithContent(**dict(_detailed(services, caller, skill)), **dict(content))


@contextlib.asynccontextmanager
async def _package(request: Request, services: Services, user: str) -> AsyncIterator[tuple[IO[bytes], str]]:
    if not request.headers.get("content-type", "").lower().startswith("multipart/"):
        yield await _from_sandbox(request, services, user)
        return
    most_bytes = min(MAX_PACKED_BYTES, services.settings.limits.upload_bytes)
    async with receiving(request, most_bytes) as (upload, *more):
        if more:
            raise RequestError("send one file: the skill's folder as a zip, or its SKILL.md alone")
        yield upload.file, upload.filename or ""


async def _from_sandbox(request: Request, services: Services, user: str) -> tuple[io.BytesIO, str]:
    try:
        wanted = SandboxFile.model_validate_json(await request.body())
    except ValidationError as error:
        raise RequestValidationError([{**e, "loc": ("body", *e["loc"])} for e in error.errors()]) from None
    thread, path = await services.threads.get(user, wanted.thread_id), sandbox_path(wanted.path)
    content = io.BytesIO()
    async with contextlib.aclosing(await file_reader(services, user, thread).download(path)) as pieces:
        async for piece in pieces:
            content.write(piece)
            if content.tell() > MAX_PACKED_BYTES:
                raise TooLargeError(
                    f"a packed skill may have {MAX_PACKED_BYTES:,} bytes; remove large assets"
                )
    content.seek(0)
    return content, path


@router.get("")
async def list_skills(caller: User, services: Gateway) -> Listing:
    """Disabled ones included."""
    return _listing(services, caller, await _skills_of(services, caller))


@router.post(
    "/install",
    openapi_extra={
        "requestBody": {
            "content": {
                **multipart_schema("file", many=False),
                "application/json": {"schema": SandboxFile.model_json_schema()},
            }
        }
    },
)
async def install_skill(
    request: Request, caller: User, services: Gateway, replace: bool = False
) -> dict[str, Any]:
    """Adds a custom skill: an uploaded archive or SKILL.md, or such a file in a thread's sandbox."""
    user = caller.user
    services.user_skills.check_allowed()
    async with upload_slot(request, user), _package(request, services, user) as (content, filename):
        skill = await services.user_skills.install(user, content, filename, replace=replace)
    detailed = _detailed(services, caller, skill)
    return {
        "success": True,
        "skill_name": detailed.name,
        "message": f"{detailed.name} is installed.",
        "skill": detailed,
    }


@router.post("/reload")
async def reload_skills(
    _: Admin, services: Gateway, timeout: Annotated[float, Query(gt=0, le=300)] = 30
) -> dict[str, Any]:
    """Reads every source again, for all replicas. `timeout` limits the wait, not the refresh."""
    audit.emit(audit.Action.SKILLS_RELOADED)
    refreshed = await services.reloader.reload(timeout)
    if failed := refreshed.failed:
        first = f"{failed[0]['source']}: {failed[0]['message']}"
        message = (
            f"{len(failed)} of {refreshed.sources} sources failed, and keep serving what they did. {first}"
        )
        raise UpstreamError(message, **asdict(refreshed))
    return {
        "success": True,
        "scope": "cluster",
        "message": "Every source was read again.",
        **asdict(refreshed),
    }


@router.get("/custom")
async def list_custom_skills(caller: User, services: Gateway) -> Listing:
    await services.library.current_for(caller.user)
    return _listing(services, caller, services.user_skills.owned(caller.user))


@router.get("/custom/{name}")
async def get_custom_skill(name: str, caller: User, services: Gateway) -> WithContent:
    if skill := await services.user_skills.find(caller.user, name):
        return await _with_content(services, caller, skill)
    raise NotFoundError(f"you have no custom skill {name!r}")


@router.put("/custom/{name}")
async def edit_custom_skill(name: str, edit: Edit, caller: User, services: Gateway) -> WithContent:
    """Replaces SKILL.md. The other files stay."""
    skill = await services.user_skills.edit(caller.user, name, edit.content, edit.digest)
    return await _with_content(services, caller, skill)


@router.delete("/custom/{name}")
async def delete_custom_skill(name: str, caller: User, services: Gateway) -> dict[str, bool]:
    await services.user_skills.delete(caller.user, name)
    return {"success": True}


@router.get("/custom/{name}/history")
async def get_history(name: str, caller: User, services: Gateway) -> dict[str, list[views.Revision]]:
    """The oldest revision comes first."""
    if skill := await services.user_skills.find(caller.user, name):
        return {"history": views.history_of(skill)}
    raise NotFoundError(f"you have no custom skill {name!r}")


@router.get("/custom/{name}/history/{digest}")
async def get_revision(name: str, digest: str, caller: User, services: Gateway) -> views.Content:
    """The SKILL.md and the list of files of a revision in the history."""
    skill = await services.user_skills.find(caller.user, name)
    if not skill or all(revision.digest != digest for revision in views.history_of(skill)):
        raise NotFoundError(f"that version of {name} is no longer kept")
    return views.content_of(await services.library.files(digest))


@router.post("/custom/{name}/rollback")
async def roll_back(name: str, caller: User, services: Gateway, to: Rollback | None = None) -> WithContent:
    """Restores the whole package, after judging it again."""
    to = to or Rollback()
    skill = await services.user_skills.roll_back(caller.user, name, to.history_index, to.digest)
    return await _with_content(services, caller, skill)


@router.get("/{name}")
async def get_skill(name: str, caller: User, services: Gateway) -> Detailed:
    return _detailed(services, caller, await _read_skill(services, caller, name))


@router.put("/{name}")
async def toggle_skill(name: str, toggle: Toggle, caller: User, services: Gateway) -> Detailed:
    """Anyone may switch a skill that is not public for themselves. An admin may switch any for everyone."""
    skill = await _read_skill(services, caller, name)
    public = skill["spec"].get("category", "public") == "public"
    scope = toggle.scope or ("global" if public else "user")
    if toggle.enabled and scope == "user" and (ban := services.library.catalog.ban(skill)):
        raise ConflictError(f"{name} cannot be switched on. {ban[1]}")
    if scope != "user":
        if not caller.admin:
            raise ForbiddenError(f"only an admin may switch {name} for everyone")
        if not (target := _shared(services, caller, name) if scope == "shared" else skill):
            raise NotFoundError(f"no shared skill is named {name}")
        await switch_for_everyone(services.library, target["metadata"]["name"], enabled=toggle.enabled)
    elif public:
        raise RequestError(f"{name} is public, so it is on or off for everyone")
    elif toggle.enabled and not skill["spec"].get("enabled", True):
        raise ConflictError(f"{name} was switched off by an admin, and only an admin can switch it on")
    else:
        if toggle.enabled:  # Switching off is never refused, and repeating it writes nothing.
            services.library.changes.count(caller.user)
        await switch_for_user(services.library, caller.user, name, enabled=toggle.enabled)
    audit.emit(audit.Action.SKILL_TOGGLED, user=caller.user, skill=name, enabled=toggle.enabled, scope=scope)
    return _detailed(services, caller, await _read_skill(services, caller, name))
