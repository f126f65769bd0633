"""The requests of OAuth: the code flow with PKCE, the device flow, refreshing and revoking.

Authlib is not used, because it has no client for the device flow, and every flow needs the same checks and
limits on a provider's replies.
"""

import base64
import contextlib
import hashlib
import time
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, ClassVar
from urllib.parse import quote

import httpx

from skillberth.credentials.oauth.account import Token, Tokens
from skillberth.credentials.oauth.app import OAuthApp
from skillberth.credentials.oauth.calls import (
    Calls,
    ProviderRefusedError,
    ProviderUnavailableError,
    Reply,
    quoted,
    seconds_in,
    text_in,
)

_DEVICE_GRANT = "urn:ietf:params:oauth:grant-type:device_code"
_DEFAULT_INTERVAL = 5
_SECRET_FIELDS = ("code", "code_verifier", "device_code", "refresh_token", "token")


@dataclass(frozen=True)
class DeviceFlow:
    """A flow that the provider has begun. The user confirms at `url`, while we poll with `device_code`."""

    device_code: str = field(repr=False)
    user_code: str
    url: str
    expires_in: float
    interval: float

    @classmethod
    def of(cls, reply: Reply, url: str, expires_in: float) -> "DeviceFlow":
        if not url.startswith(("https://", "http://")):  # The user's browser will be sent there.
            raise ProviderUnavailableError("the provider's answer has no web address to sign in at")
        interval = seconds_in(reply, "interval") or _DEFAULT_INTERVAL
        return cls(
            text_in(reply, "device_code"), quoted(reply.get("user_code", "")), url, expires_in, interval
        )


class OAuthClient:
    """Speaks to one provider as one client."""

    # These are the seconds that each thing lasts if the provider does not say. None means without end.
    access_seconds: ClassVar[float | None] = None
    refresh_seconds: ClassVar[float | None] = None
    device_code_seconds: ClassVar[float] = 600

    def __init__(self, calls: Calls, app: OAuthApp) -> None:
        self.app = app
        self._calls = calls
        self._urls, self._dialect = app.endpoints, app.dialect

    def authorization_url(self, state: str, verifier: str, redirect_uri: str) -> str:
        """Where the user's browser begins the code flow."""
        # OpenID Connect ignores offline_access unless the user is asked for consent.
        query = {"prompt": "consent"} if "offline_access" in self._dialect.scopes else {}
        query |= self._wanted(())
        query |= {
            "response_type": "code",
            "client_id": self.app.id,
            "redirect_uri": redirect_uri,
            "state": state,
        }
        if self._dialect.pkce:
            challenge = base64.urlsafe_b64encode(hashlib.sha256(verifier.encode()).digest()).rstrip(b"=")
            query |= {"code_challenge": challenge.decode(), "code_challenge_method": "S256"}
        return str(httpx.URL(self._urls.authorization).copy_merge_params(query))

    async def redeem(self, code: str, verifier: str, redirect_uri: str) -> Tokens:
        form = {"grant_type": "authorization_code", "code": code, "redirect_uri": redirect_uri}
        if self._dialect.pkce:
            form["code_verifier"] = verifier
        return self._tokens(self._users_part(await self._post(self._urls.token, form)))

    async def begin_device_flow(self, more_scopes: Iterable[str] = ()) -> DeviceFlow:
        reply = await self._post(self._urls.device, self._wanted(more_scopes))
        # Google calls the address verification_url.
        named = [name for name in ("verification_uri_complete", "verification_url") if reply.get(name)]
        url = text_in(reply, named[0] if named else "verification_uri")
        return DeviceFlow.of(reply, url, seconds_in(reply, "expires_in") or self.device_code_seconds)

    async def poll(self, device_code: str) -> Tokens:
        form = {"grant_type": _DEVICE_GRANT, "device_code": device_code}
        return self._tokens(self._users_part(await self._post(self._urls.token, form)))

    async def refresh(self, refresh_token: str) -> Tokens:
        """Many providers accept a refresh token once, so it may be used up even if the reply is lost."""
        reply = await self._post(
            self._urls.token, {"grant_type": "refresh_token", "refresh_token": refresh_token}
        )
        # Slack nests the user's tokens in the reply to a sign-in, and not in the reply to a refresh.
        return self._tokens(reply if "access_token" in reply else self._users_part(reply))

    async def revoke(self, tokens: Tokens) -> None:
        """Raises if the provider did not take back the token that lasts longest."""
        url, access = self._urls.revocation, tokens.access.value
        if self._dialect.revocation_style == "github":
            await self._calls.send(
                "DELETE",
                url.replace("{clientId}", quote(self.app.id, safe="")),
                hidden=(access, self.app.secret),
                json={"access_token": access},
                auth=(self.app.id, self.app.secret),
            )
        elif tokens.refresh:
            await self._post(url, {"token": tokens.refresh.value, "token_type_hint": "refresh_token"})
            # Some providers have ended the access token too by now, and refuse to hear of it.
            with contextlib.suppress(ProviderRefusedError, ProviderUnavailableError):
                await self._post(url, {"token": access, "token_type_hint": "access_token"})
        else:
            await self._post(url, {"token": access, "token_type_hint": "access_token"})

    def _wanted(self, more_scopes: Iterable[str]) -> dict[str, str]:
        dialect = self._dialect
        scopes = sorted({*dialect.scopes, *more_scopes})
        written = ("," if dialect.scope_separator == "comma" else " ").join(scopes)
        return {**dialect.parameters, **({dialect.scope_parameter: written} if scopes else {})}

    async def _post(self, url: str, form: dict[str, str]) -> Reply:
        fields, request = self._authentication(url)
        request["json" if self._dialect.body_format == "json" else "data"] = form | fields
        hidden = [self.app.secret, *(form.get(name, "") for name in _SECRET_FIELDS)]
        return await self._calls.send("POST", url, hidden=hidden, **request)

    def _authentication(self, url: str) -> tuple[dict[str, str], dict[str, Any]]:
        """Returns what the client adds to the body, and to the request."""
        app = self.app
        if not app.secret:
            return {"client_id": app.id}, {}
        if self._dialect.client_authentication == "body":
            return {"client_id": app.id, "client_secret": app.secret}, {}
        return {}, {"auth": (quote(app.id, safe=""), quote(app.secret, safe=""))}  # RFC 6749, section 2.3.1

    def _users_part(self, reply: Reply) -> Reply:
        """With a token path, a token at the top is someone else's, such as that of Slack's bot."""
        part = reply.get(self._dialect.token_path) if self._dialect.token_path else reply
        return part if isinstance(part, dict) else {}

    def _tokens(self, reply: Reply) -> Tokens:
        access = issued(
            text_in(reply, "access_token"), seconds_in(reply, "expires_in") or self.access_seconds
        )
        refresh = None
        if reply.get("refresh_token"):
            lifetime = seconds_in(reply, "refresh_token_expires_in") or self.refresh_seconds
            refresh = issued(text_in(reply, "refresh_token"), lifetime)
        scope = reply.get("scope") or ""
        scopes = map(str, scope) if isinstance(scope, list) else str(scope).replace(",", " ").split()
        return Tokens(access=access, refresh=refresh, scope=" ".join(filter(str.isprintable, scopes)))


def issued(value: str, lifetime: float | None) -> Token:
    now = time.time()
    return Token(value=value, issued_at=now, expires_at=lifetime and now + lifetime)
