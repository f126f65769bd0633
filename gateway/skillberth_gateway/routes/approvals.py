"""The calls that wait for their user's approval. The sandboxes hold them, so any replica can answer."""

from typing import Any, Literal

from fastapi import APIRouter

from skillberth.client import ProvisionerError
from skillberth_gateway.errors import NotFoundError
from skillberth_gateway.routes.dependencies import Gateway, User
from skillberth_gateway.routes.parameters import PathId, StrictModel
from skillberth_gateway.runs.input import Identifier
from skillberth_gateway.runs.wire import approval_json

router = APIRouter(prefix="/approvals", tags=["approvals"])


class Decision(StrictModel):
    decision: Literal["approve", "reject"]


@router.get("")
async def list_approvals(
    caller: User, services: Gateway, thread_id: Identifier | None = None
) -> dict[str, Any]:
    """The calls that wait in the caller's sandboxes, or in one thread's. Show `summary` as plain text."""
    if thread_id:
        approvals = await services.agents.sandboxes.approvals(caller.user, thread_id)
    else:
        approvals = await services.provisioner.user_approvals(caller.user)
    return {"approvals": [approval_json(approval) for approval in approvals]}


@router.post("/{approval_id}", status_code=204)
async def decide(approval_id: PathId, body: Decision, caller: User, services: Gateway) -> None:
    """Lets the call go ahead once, or refuses it. Not even an admin may decide for another user."""
    not_waiting = NotFoundError("no such call is waiting for you; it was decided, timed out or withdrawn")
    own = await services.provisioner.user_approvals(caller.user)
    if not (approval := next((each for each in own if each.id == approval_id), None)):
        raise not_waiting
    try:
        await services.provisioner.decide(approval.sandbox_id, approval.id, body.decision, by=caller.user)
    except ProvisionerError as error:
        if error.status == 404:
            raise not_waiting from None
        raise
