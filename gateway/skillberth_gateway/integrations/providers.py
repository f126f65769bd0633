"""Finds a user's sign-in to an Integration, by the value of `credentials.provider`."""

import asyncio
import logging
import time
from typing import Any

from pydantic import ValidationError

from skillberth.credentials.oauth import account as accounts
from skillberth.credentials.oauth.account import UnreadableAccountError
from skillberth.credentials.providers.lark import account as lark_accounts
from skillberth.kube import Obj, kinds
from skillberth.naming import INTEGRATION_LABEL, USER_LABEL, user_key
from skillberth.resources.integration import IntegrationSpec
from skillberth_gateway.errors import RequestError
from skillberth_gateway.integrations import connection_status, lark_sign_in, oauth_sign_in
from skillberth_gateway.integrations.connection_status import Connection
from skillberth_gateway.integrations.sign_in import Disconnection, SignIn
from skillberth_gateway.services import Services

_log = logging.getLogger(__name__)


def readable_spec(integration: Obj) -> IntegrationSpec | None:
    """None for a spec that this release cannot read, such as one that a later release has stored."""
    try:
        return IntegrationSpec.model_validate(integration["spec"])
    except ValidationError:
        _log.warning("this release cannot read the Integration %s", integration["metadata"]["name"])
        return None


async def spec_of(services: Services, name: str) -> IntegrationSpec | None:
    """An Integration that cannot be read counts as absent, so that its users can still disconnect."""
    integration = await services.kube.api(kinds.INTEGRATION).get(name)
    return readable_spec(integration) if integration else None


async def sign_in(
    services: Services, name: str, spec: IntegrationSpec | None, user: str
) -> SignIn[Any] | None:
    """None if users do not sign in to this Integration."""
    match spec.credentials.provider if spec and spec.credentials else None:
        case "oauth":
            return await oauth_sign_in.of_user(services, name, spec, user)
        case "lark":
            return lark_sign_in.of_user(services, user)
    return None


def flow_of(spec: IntegrationSpec) -> str:
    """A provider with code of its own uses the device flow."""
    return spec.oauth.flow if spec.oauth else "device"


async def status(spec: IntegrationSpec, signed_in: SignIn[Any]) -> Connection:
    try:
        account = await signed_in.account()
        found = connection_status.of_grant(account.grant, signed_in.client(account).app, time.time())
    except UnreadableAccountError as error:
        found = connection_status.of_fault(error, connected=True)
    except RequestError as error:
        found = connection_status.of_fault(error, connected=account.grant is not None)
    return found.model_copy(update={"flow": flow_of(spec)})


async def revoke_all(services: Services, user: str) -> dict[str, Disconnection]:
    """Removes the user's sign-ins, and has their providers revoke them. The outcomes are by Integration."""
    sign_ins: dict[str, SignIn[Any]] = {}
    for secret in await services.user_secrets.list(
        labels=f"{USER_LABEL}={user_key(user)}", metadata_only=True
    ):
        if secret["metadata"]["name"].startswith(accounts.PREFIX):
            name = secret["metadata"]["labels"][INTEGRATION_LABEL]
            sign_ins[name] = await oauth_sign_in.of_user(services, name, await spec_of(services, name), user)
        elif secret["metadata"]["name"] == lark_accounts.secret_name(user):
            sign_ins["Lark"] = lark_sign_in.of_user(services, user)
    outcomes = await asyncio.gather(*(signed_in.forget() for signed_in in sign_ins.values()))
    return dict(zip(sign_ins, outcomes, strict=True))
