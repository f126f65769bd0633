"""The inventory of sessions, skills and Integrations, for admins."""

from fastapi import APIRouter, Response
from fastapi.responses import JSONResponse

from skillberth_gateway.routes.dependencies import Admin, Gateway

router = APIRouter(tags=["audit"])


@router.get("/audit")
async def get_audit(_: Admin, services: Gateway) -> Response:
    """What `skillberth audit -o json` prints. The gateway may not read sessions, so the provisioner does."""
    return JSONResponse(await services.provisioner.audit())
