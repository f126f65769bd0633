"""The provider `lark`. A sandbox gets access tokens, never the app's secret or the refresh token."""

from typing import Any

import httpx

from skillberth.credentials.oauth.account import Token, Tokens, UnreadableAccountError
from skillberth.credentials.oauth.client import OAuthClient
from skillberth.credentials.providers.lark import account as accounts
from skillberth.credentials.providers.lark.account import App, LarkAccount, LarkGrant
from skillberth.credentials.providers.lark.api import LarkApi
from skillberth.credentials.providers.lark.settings import NAME, LarkSettings
from skillberth.helm_values import HelmValues
from skillberth.kube import Obj
from skillberth.naming import short_hash
from skillberth.protocol import Credentials
from skillberth.resources.integration import IntegrationSpec
from skillberth_operator.context import Cache, Context
from skillberth_operator.integrations.credentials import UserCredentials, secret_text
from skillberth_operator.integrations.refresh import Refresher, RefreshMetrics


def app_of(account: LarkAccount, settings: LarkSettings, cache: Cache) -> App | None:
    if not settings.app.secret_name:
        return account.app
    stored = cache.secrets.get(settings.app.secret_name)
    app_id, secret = secret_text(stored, "appId"), secret_text(stored, "appSecret")
    return App(id=app_id, secret=secret, brand=settings.brand) if app_id and secret else None


def has_bot(settings: LarkSettings) -> bool:
    """Whether sandboxes get a bot token. The organisation's bot has wide access, so it is opt-in."""
    return settings.app.bot_identity or not settings.app.secret_name


def access(name: str, spec: IntegrationSpec, user: str, cache: Cache, values: HelmValues) -> UserCredentials:
    """All Integrations of this provider share the user's one account. `identity` answers `auth status`."""
    settings = values.lark
    console = values.gateway.url.rstrip("/")
    facts: dict[str, Any] = {"connectUrl": f"{console}/?connect=lark" if console else None}
    where = f"at {facts['connectUrl']}" if console else "on the Connections page of the console"
    try:
        account = LarkAccount.from_secret(cache.user_secrets.get(accounts.secret_name(user)))
    except UnreadableAccountError as error:
        return UserCredentials(None, f"Lark cannot be used: {error}.", facts)
    app = app_of(account, settings, cache)
    if not app or not (grant := account.grant_for(app)):
        return UserCredentials(None, f"Lark is not connected. The user can connect it {where}.", facts)
    if not grant.tokens:
        return UserCredentials(
            None,
            f"The Lark sign-in has run out. The user has to reconnect {where}. {grant.refusal}".rstrip(),
            facts | {"tokenStatus": "expired"},
        )
    credentials = _credentials(app, grant, grant.tokens, settings)
    return UserCredentials(credentials, None, facts | _facts(app, grant, grant.tokens))


def _credentials(app: App, grant: LarkGrant, tokens: Tokens, settings: LarkSettings) -> Credentials:
    secrets = {"LARKSUITE_CLI_USER_ACCESS_TOKEN": tokens.access.value}
    if grant.bot and has_bot(settings):
        secrets["LARKSUITE_CLI_TENANT_ACCESS_TOKEN"] = grant.bot.value
    env = {"LARKSUITE_CLI_APP_ID": app.id, "LARKSUITE_CLI_BRAND": app.brand, **secrets}
    sign_in = short_hash(grant.generation, app.id, str(has_bot(settings)))
    return {"env": env, "files": {}, "mask": sorted(secrets.values()), "signIn": sign_in}


def _facts(app: App, grant: LarkGrant, tokens: Tokens) -> dict[str, Any]:
    return {
        "appId": app.id,
        "brand": app.brand,
        "identity": "user",
        "userName": grant.name,
        "userOpenId": grant.open_id,
        "tokenStatus": "valid",
        "scope": tokens.scope,
        "expiresAt": _expiry_milliseconds(tokens.access),
        "refreshExpiresAt": _expiry_milliseconds(tokens.refresh),
    }


def _expiry_milliseconds(token: Token | None) -> int | None:
    return int(token.expires_at * 1000) if token and token.expires_at else None


class LarkRefresher(Refresher[LarkAccount]):
    """It also renews the bot's token, which Lark issues for the app's secret alone."""

    metrics = RefreshMetrics("lark", "skillberth_lark_refreshes_total", "skillberth_lark_unstored_refreshes")

    def __init__(self, context: Context, http: httpx.AsyncClient) -> None:
        super().__init__(context, LarkAccount, accounts.PREFIX)
        self._settings = context.values.lark
        self._api = LarkApi(http, self._settings)
        self._cache.secrets.subscribe(self._on_secret)

    def _on_secret(self, _: Obj | None, new: Obj | None) -> None:
        if new and new["metadata"]["name"] == self._settings.app.secret_name:
            self._wake_users_of(NAME)

    def _client(self, integration: str, account: LarkAccount) -> OAuthClient | None:
        app = app_of(account, self._settings, self._cache)
        return self._api.client(app) if app else None

    async def _renew_other_tokens(self, name: str, account: LarkAccount) -> float | None:
        app, grant = app_of(account, self._settings, self._cache), account.grant
        if not (app and grant and has_bot(self._settings)):
            return None
        if grant.bot and (wait := grant.bot.renew_at - self._clock.now()) > 0:
            return wait
        bot = await self._api.bot_token(app)
        await self._change_grant(name, grant, lambda held: held.but(bot=bot))
        return 1
