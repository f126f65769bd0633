"""Signing in to an Integration with OAuth, and disconnecting. No route returns a token."""

from typing import Annotated, Any
from urllib.parse import urlencode

from fastapi import APIRouter, Request
from fastapi.responses import RedirectResponse
from pydantic import BaseModel, Field

from skillberth.resources.integration import IntegrationSpec
from skillberth.skills.groups import is_open_to
from skillberth_gateway.auth.caller import Caller
from skillberth_gateway.errors import ConflictError, NotFoundError
from skillberth_gateway.integrations import oauth_sign_in, providers
from skillberth_gateway.integrations.connection_status import Connection
from skillberth_gateway.integrations.sign_in import CODE_FLOW_SECONDS, Disconnection, Returned, SignIn
from skillberth_gateway.routes.dependencies import Gateway, User
from skillberth_gateway.routes.parameters import IntegrationName
from skillberth_gateway.services import Services

_CALLBACK = "/oauth/callback"
_RETURNED = ("state", "code", "iss", "error", "error_description")
_LOOPBACK = ("localhost", "127.0.0.1", "::1")

router = APIRouter(prefix="/integrations", tags=["integrations"])
callback_router = APIRouter(include_in_schema=False)

Text = Annotated[str, Field(max_length=8192)]


class Begun(BaseModel):
    flow: str = Field(description="code or device.")
    url: str = Field(description="Where to send the user's browser.")
    user_code: str | None = Field(
        default=None, description="What the user confirms there, in the device flow."
    )
    state: str = Field(description="Names this sign-in for `complete`.")
    expires_in: int


class Completion(BaseModel):
    """`code`, `iss` and the errors are what the provider sent the browser back with."""

    state: str = Field(min_length=1, max_length=64)
    code: Text | None = Field(default=None, repr=False)
    iss: Text | None = None
    error: Text | None = None
    error_description: Text | None = None
    wait_seconds: float = Field(default=20, ge=0, le=45)


@router.post("/{name}/connection")
async def begin(name: IntegrationName, request: Request, caller: User, services: Gateway) -> Begun:
    """Begins a sign-in. An earlier one stays in use until this one is complete."""
    spec, sign_in = await _find(services, name, caller)
    services.library.changes.count(caller.user)
    if providers.flow_of(spec) == "code":
        url, state = await sign_in.begin_code_flow(f"{_console(services, request)}{_CALLBACK}/{name}")
        return Begun(flow="code", url=url, state=state, expires_in=CODE_FLOW_SECONDS)
    flow, state = await sign_in.begin_device_flow()
    return Begun(
        flow="device", url=flow.url, user_code=flow.user_code, state=state, expires_in=int(flow.expires_in)
    )


@router.post("/{name}/connection/complete")
async def complete(
    name: IntegrationName, body: Completion, caller: User, services: Gateway
) -> dict[str, Connection]:
    """Finishes the caller's own sign-in, or waits for it. 504 means not yet: call again."""
    spec, sign_in = await _find(services, name, caller)
    returned = Returned(body.code, body.iss, body.error, body.error_description)
    await sign_in.finish(body.state, body.wait_seconds, returned if body.code or body.error else None)
    return {"connection": await providers.status(spec, sign_in)}


@router.delete("/{name}/connection")
async def disconnect(name: IntegrationName, caller: User, services: Gateway) -> Disconnection:
    """Removes the caller's tokens, even if the Integration is gone, and has the provider revoke them."""
    sign_in = await providers.sign_in(services, name, await providers.spec_of(services, name), caller.user)
    return await (sign_in or await oauth_sign_in.of_user(services, name, None, caller.user)).disconnect()


@callback_router.get(_CALLBACK + "/{name}")
async def return_to_console(name: IntegrationName, request: Request) -> RedirectResponse:
    """This request names no user. So it only passes the answer to the console, which signs its user in."""
    answer = {key: value for key, value in request.query_params.items() if key in _RETURNED}
    place = f"../../#/integrations?{urlencode({'returned': name, **answer})}"
    return RedirectResponse(place, 303, {"Referrer-Policy": "no-referrer"})


async def _find(services: Services, name: str, caller: Caller) -> tuple[IntegrationSpec, SignIn[Any]]:
    spec = await providers.spec_of(services, name)
    spec = spec if spec and is_open_to(spec.groups, caller.groups) else None
    if not spec or not (sign_in := await providers.sign_in(services, name, spec, caller.user)):
        raise NotFoundError(f"{name} is no Integration with a sign-in; `skillberth connect` lists those")
    return spec, sign_in


def _console(services: Services, request: Request) -> str:
    """The caller chooses the Host header, so it could name a server that collects other users' codes."""
    if services.settings.url:
        return services.settings.url.rstrip("/")
    if request.url.hostname in _LOOPBACK:
        return str(request.base_url).rstrip("/")
    raise ConflictError(
        "the provider needs an address to return to; an admin has to set the Helm value gateway.url"
    )
