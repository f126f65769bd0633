"""The Integrations of the install, and the caller's own credentials for them. No route returns one."""

import asyncio
import base64
from typing import Any

from fastapi import APIRouter
from pydantic import BaseModel, Field

from skillberth import audit, naming
from skillberth.credentials.naming import credential_metadata, credential_secret_name
from skillberth.kube import Obj, kinds
from skillberth.resources.base import condition, is_ready
from skillberth.resources.integration import IntegrationSpec
from skillberth.skills.groups import is_open_to
from skillberth_gateway.errors import NotFoundError, RequestError, TooLargeError
from skillberth_gateway.integrations import connection_status, providers
from skillberth_gateway.routes.dependencies import Gateway, User
from skillberth_gateway.routes.parameters import IntegrationName
from skillberth_gateway.services import Services

_LARGEST_CREDENTIAL = 64 * 1024

router = APIRouter(prefix="/integrations", tags=["integrations"])


class Credential(BaseModel):
    values: dict[str, str] = Field(repr=False, description="One value for each of the Integration's `keys`.")


@router.get("")
async def list_integrations(caller: User, services: Gateway) -> dict[str, Any]:
    """`connection` is null where the caller has nothing to connect, and `connected` where nothing to set."""
    own = f"{naming.USER_LABEL}={naming.user_key(caller.user)}"
    held = {
        secret["metadata"]["name"]
        for secret in await services.user_secrets.list(labels=own, metadata_only=True)
    }
    listed = await services.kube.api(kinds.INTEGRATION).list()
    described = (
        _described(services, integration, spec, caller.user, held)
        for integration in listed
        if (spec := providers.readable_spec(integration)) and is_open_to(spec.groups, caller.groups)
    )
    return {"integrations": await asyncio.gather(*described)}


@router.put("/{name}/credential", status_code=204)
async def set_credential(name: IntegrationName, body: Credential, caller: User, services: Gateway) -> None:
    """It reaches the caller's running sandboxes at once."""
    spec = await providers.spec_of(services, name)
    credentials = spec.credentials if spec and is_open_to(spec.groups, caller.groups) else None
    if not credentials or not credentials.per_user:
        raise NotFoundError(f"no Integration named {name} takes a credential from each user")
    if sorted(body.values) != credentials.keys or not all(value.strip() for value in body.values.values()):
        raise RequestError(f"give a value for exactly these: {', '.join(credentials.keys)}")
    # A pasted token often brings a space along. A file is kept as it is.
    texts = {
        key: text if key in credentials.files.values() else text.strip() for key, text in body.values.items()
    }
    if any("\0" in text for text in texts.values()):
        raise RequestError("a value holds a NUL character; give it as text")
    data = {key: text.encode("utf-8", "replace") for key, text in texts.items()}
    if sum(map(len, data.values())) > _LARGEST_CREDENTIAL:
        raise TooLargeError(f"a credential can have {_LARGEST_CREDENTIAL // 1024} KiB at most")
    metadata = credential_metadata(credential_secret_name(name, caller.user), name, caller.user)
    encoded = {key: base64.b64encode(value).decode() for key, value in data.items()}
    services.library.changes.count(caller.user)
    await services.user_secrets.apply({"metadata": metadata, "data": encoded})
    audit.emit(audit.Action.CREDENTIAL_CHANGED, user=caller.user, integration=name, change="set")


@router.delete("/{name}/credential", status_code=204)
async def delete_credential(name: IntegrationName, caller: User, services: Gateway) -> None:
    """It works after the Integration is gone, too."""
    if await services.user_secrets.delete(credential_secret_name(name, caller.user)):
        audit.emit(audit.Action.CREDENTIAL_CHANGED, user=caller.user, integration=name, change="removed")


async def _described(
    services: Services, integration: Obj, spec: IntegrationSpec, user: str, held: set[str]
) -> dict[str, Any]:
    name = integration["metadata"]["name"]
    personal = spec.credentials if spec.credentials and spec.credentials.per_user else None
    connected = credential_secret_name(name, user) in held if personal else None
    connection = None if connected is None else connection_status.of_own_value(connected)
    if sign_in := await providers.sign_in(services, name, spec, user):
        connection = await providers.status(spec, sign_in)
    return {
        "name": name,
        "command": spec.command,
        "mode": spec.pod_mode,
        "hosts": spec.http.hosts if spec.http else [],
        "provider": spec.credentials.provider if spec.credentials else None,
        "ready": is_ready(integration),
        "reason": (condition(integration) or {}).get("reason"),
        "allow": spec.policy.allow,
        "ask": spec.policy.ask,
        "keys": personal.keys if personal else [],
        "file_keys": sorted(set(personal.files.values())) if personal else [],
        "connected": connected,
        "connection": connection,
    }
