"""What Lark adds to a sign-in: the user's own app, scopes that add up, and the user's name."""

import contextlib
import logging
import os
import secrets

from skillberth.credentials.oauth.account import Grant, PendingFlow, Tokens
from skillberth.credentials.oauth.calls import ProviderRefusedError, ProviderUnavailableError
from skillberth.credentials.oauth.client import DeviceFlow, OAuthClient
from skillberth.credentials.providers.lark import account as accounts
from skillberth.credentials.providers.lark.account import App, LarkAccount, LarkFlow, LarkGrant
from skillberth.credentials.providers.lark.api import LarkApi, RegistrationMovedError
from skillberth.credentials.providers.lark.settings import NAME, Brand
from skillberth.kube import Api
from skillberth_gateway.errors import ConflictError, RequestError
from skillberth_gateway.integrations.sign_in import NO_SUCH_FLOW, OUTDATED, Returned, SignIn, device_flow
from skillberth_gateway.services import Services

_log = logging.getLogger(__name__)


class LarkSignIn(SignIn[LarkAccount]):
    def __init__(self, store: Api, lark: LarkApi, user: str, organisation_app: App | None) -> None:
        super().__init__(store, LarkAccount, accounts.secret_name(user), NAME, user)
        self._lark = lark
        self.organisation_app = organisation_app

    def app(self, account: LarkAccount) -> App | None:
        return self.organisation_app or account.app

    def client(self, account: LarkAccount) -> OAuthClient:
        return self._lark.client(self._require_app(account))

    async def begin_registration(self, brand: Brand) -> tuple[DeviceFlow, str]:
        self._require_own_app()
        begun = await self._lark.begin_registration(brand)
        return begun, await self._begin(LarkFlow(**dict(device_flow(begun)), kind="app", brand=brand), None)

    async def finish_registration(self, device_code: str, generation: str, seconds: float) -> None:
        self._require_own_app()
        if not (flow := await self._flow("app", generation, device_code)):
            raise RequestError(NO_SUCH_FLOW)

        async def get_app(account: LarkAccount, _: PendingFlow) -> None:
            polled = (account.flow or flow).polled_brand
            try:
                app = await self._lark.poll_registration(device_code, flow.brand, polled)
            except RegistrationMovedError:
                # This is stored at once, because Feishu need not say it again.
                await self._change_flow(generation, polled_brand="lark")
                app = await self._lark.poll_registration(device_code, flow.brand, "lark")
            await self._change(generation, app=app, grant=None, flow=None)
            self._audit("app set")

        await self._poll_until_finished(generation, seconds, get_app)

    async def set_app(self, app: App) -> str:
        """Tries the id and secret before storing them, so that a typing error does not end a sign-in."""
        self._require_own_app()
        await self._lark.bot_token(app)
        generation = secrets.token_hex(16)
        await self._change(None, generation=generation, app=app, grant=None, flow=None)
        self._audit("app set")
        return generation

    async def published_scopes(self) -> dict[str, set[str]]:
        """Returns Lark's current scopes by domain, or none if that list cannot be had."""
        app = self._require_app(await self.account())
        try:
            return await self._lark.published_scopes(app.brand)
        except (ProviderUnavailableError, ProviderRefusedError) as error:
            _log.warning("only the built-in scopes are known: %s", error)
            return {}

    async def finish(self, generation: str, seconds: float, returned: Returned | None = None) -> bool:
        await self._flow("user", generation)
        return await super().finish(generation, seconds, returned)

    async def finish_and_verify(self, device_code: str, generation: str, seconds: float) -> bool:
        """Waits for the user to confirm, and returns whether Lark accepted the new token in a first call."""
        await self._flow("user", generation, device_code)
        if not await super().finish(generation, seconds):
            return False  # The sign-in was done, and the client is repeating its request.
        return bool((grant := (await self.account()).grant) and grant.open_id)

    def _pending(self, account: LarkAccount, flow: PendingFlow) -> LarkFlow:
        brand = self._require_app(account).brand
        return LarkFlow(**dict(super()._pending(account, flow)), kind="user", brand=brand)

    def _more_scopes(self, account: LarkAccount, asked: set[str]) -> set[str]:
        """Adding scopes keeps those already granted."""
        grant = account.grant_for(self.app(account))
        return asked | set(grant.tokens.scope.split() if grant and grant.tokens else ())

    async def _completed(self, account: LarkAccount, grant: Grant, tokens: Tokens) -> LarkGrant:
        open_id = name = ""
        # The name is only for display, so failing to get it must not lose the sign-in.
        with contextlib.suppress(ProviderUnavailableError, ProviderRefusedError):
            open_id, name = await self._lark.user(self._require_app(account).brand, tokens.access.value)
        return LarkGrant(**dict(grant), open_id=open_id, name=name)

    def _require_own_app(self) -> None:
        if self.organisation_app:
            raise ConflictError("this install uses the organisation's Lark app; just sign in")

    def _require_app(self, account: LarkAccount) -> App:
        if not (app := self.app(account)):
            raise RequestError("no Lark app is set up yet; register one or give its credentials first")
        return app

    async def _flow(self, kind: str, generation: str, device_code: str | None = None) -> LarkFlow | None:
        """The flow under way, if there is one. It must be the one that the caller means."""
        account = await self.account()
        if generation != account.generation:
            raise ConflictError(OUTDATED)
        if (flow := account.flow) and (flow.kind != kind or device_code not in (None, flow.device_code)):
            raise RequestError(NO_SUCH_FLOW)
        return flow


def of_user(services: Services, user: str) -> LarkSignIn:
    settings = services.values.lark
    app_id, secret = (os.environ.get(f"SKILLBERTH_LARK_APP_{part}", "").strip() for part in ("ID", "SECRET"))
    organisation_app = App(id=app_id, secret=secret, brand=settings.brand) if app_id else None
    return LarkSignIn(services.user_secrets, LarkApi(services.http, settings), user, organisation_app)
