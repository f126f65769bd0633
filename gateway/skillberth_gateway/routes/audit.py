"""For admins: the inventory of sessions, skills and Integrations, and the audit events."""

import json
from typing import Annotated

from fastapi import APIRouter, Query, Response
from fastapi.responses import JSONResponse
from pydantic import AwareDatetime, Field

from skillberth.audit_store import AuditStoreError, EventFilter
from skillberth_gateway.errors import NotFoundError, RequestError, UnavailableError
from skillberth_gateway.routes.dependencies import Admin, Gateway
from skillberth_gateway.routes.parameters import PageSize, StrictModel

router = APIRouter(tags=["audit"])

_Text = Annotated[str | None, Field(min_length=1, max_length=1024)]


class EventQuery(StrictModel):
    """A misspelt filter is refused, because ignoring it would show more than was asked for."""

    user: _Text = None
    actor: _Text = None
    session: _Text = None
    skill: _Text = None
    integration: _Text = None
    host: _Text = None
    action: _Text = None
    since: AwareDatetime | None = None
    until: AwareDatetime | None = None
    cursor: _Text = None
    limit: PageSize = 100


@router.get("/audit")
async def get_audit(_: Admin, services: Gateway) -> Response:
    """What `skillberth audit -o json` prints. The gateway may not read sessions, so the provisioner does."""
    return JSONResponse(await services.provisioner.audit())


@router.get("/audit/events")
async def get_events(_: Admin, services: Gateway, query: Annotated[EventQuery, Query()]) -> Response:
    """One page of audit events, newest first. Pass the reply's `cursor` to get the next."""
    if not services.audit_store:
        raise NotFoundError("this release has no audit store; set the Helm value audit.enabled to true")
    wanted = EventFilter(**query.model_dump(exclude={"cursor", "limit"}))
    try:
        page = await services.audit_store.query(wanted, query.cursor, query.limit, newest_first=True)
    except AuditStoreError as error:
        raise (RequestError if error.status == 400 else UnavailableError)(str(error)) from None
    # An event may hold half a surrogate pair from a sandbox, which only ASCII escapes can carry.
    reply = {"events": [event.to_json() for event in page.events], "cursor": page.cursor}
    return Response(json.dumps(reply), media_type="application/json")
