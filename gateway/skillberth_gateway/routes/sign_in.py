"""What a browser needs in order to sign in. These routes are open to all."""

from typing import Annotated, Any, Literal

from fastapi import APIRouter, Body
from pydantic import Field

from skillberth_gateway.errors import NotFoundError
from skillberth_gateway.routes.dependencies import Gateway
from skillberth_gateway.routes.parameters import StrictModel

router = APIRouter(tags=["users"])

_Text = Annotated[str, Field(pattern=r"^[ -~]+$", max_length=16_384)]


class CodeGrant(StrictModel):
    grant_type: Literal["authorization_code"]
    code: _Text
    code_verifier: _Text
    redirect_uri: _Text


class RefreshGrant(StrictModel):
    grant_type: Literal["refresh_token"]
    refresh_token: _Text


@router.get("/auth/config")
async def auth_config(services: Gateway) -> dict[str, Any]:
    """`oidc` is null if only keys work. It has `authorization_endpoint` if /auth/token gives the tokens."""
    settings, issuer = services.settings.oidc, services.authenticator.oidc
    if not issuer:
        return {"oidc": None}
    offered = settings.model_dump(include={"issuer", "client_id", "scopes", "authorization_parameters"})
    if issuer.has_client_secret:
        offered["authorization_endpoint"] = (await issuer.discovery()).get("authorization_endpoint", "")
    return {"oidc": offered}


@router.post("/auth/token")
async def auth_token(
    grant: Annotated[CodeGrant | RefreshGrant, Body(discriminator="grant_type")], services: Gateway
) -> dict[str, str | None]:
    """Gets the console's tokens from an issuer that wants a client secret, which a browser cannot keep."""
    issuer = services.authenticator.oidc
    if not (issuer and issuer.has_client_secret):
        raise NotFoundError("the gateway has no client secret; an admin sets gateway.oidc.secretName")
    async with services.authenticator.noting_refusals():
        return await issuer.redeem(grant.model_dump())
