"""Calls to a provider, and how its replies are read. No error that leaves this module holds a secret."""

import asyncio
import json
import re
from collections.abc import Iterable
from http.cookiejar import CookieJar, DefaultCookiePolicy
from typing import Any

import httpx

from skillberth.errors import SkillberthError
from skillberth.masking import mask

CALL_SECONDS = 10

_LARGEST_REPLY = 2**20
_LONGEST_QUOTE = 300
# A token goes into headers and variables, where any other character could do harm.
_TEXT = re.compile(r"[ -~]{1,16384}")
_NUMBER = re.compile(r"[0-9]{1,12}(\.[0-9]+)?")
# After these refusals of a refresh, only a new sign-in helps. All but the first are providers' own names.
_FINAL_ERRORS = frozenset(
    {
        "invalid_grant",
        "bad_refresh_token",  # GitHub
        *("invalid_refresh_token", "token_revoked", "token_expired", "account_inactive"),  # Slack
        *("interaction_required", "consent_required"),  # Microsoft
    }
)
_TEMPORARY_ERRORS = frozenset({"server_error", "temporarily_unavailable", "internal_error", "ratelimited"})

Reply = dict[str, Any]


class ProviderUnavailableError(SkillberthError):
    """The provider gave no usable answer, so the call may be tried again."""


class ProviderRefusedError(SkillberthError):
    """The provider answered with an error of its own."""

    def __init__(self, error: str, description: str = "") -> None:
        self.error = error  # This is OAuth's name for the error, such as authorization_pending.
        self.description = description
        super().__init__(f"the provider refused ({error}){description and ': '}{description}")

    @property
    def ends_the_grant(self) -> bool:
        """Whether the user must sign in again. A mistyped client secret, for example, signs nobody out."""
        return self.error in _FINAL_ERRORS

    @property
    def summary(self) -> str:
        """Names a refused refresh, in the same words at each retry. Descriptions often hold a time."""
        return f"The provider refused to renew the sign-in ({self.error})."

    @property
    def cause(self) -> str:
        """The summary, and what the provider said."""
        return f"{self.summary} {self.description}".rstrip()


def http_client() -> httpx.AsyncClient:
    """One client serves all users, so it keeps no cookies."""
    return httpx.AsyncClient(cookies=CookieJar(DefaultCookiePolicy(allowed_domains=[])))


class Calls:
    """Sends requests to a provider. It follows no redirect, which would carry secrets to another host."""

    def __init__(self, http: httpx.AsyncClient) -> None:
        self._http = http

    async def send(
        self,
        method: str,
        url: str,
        *,
        hidden: Iterable[str] = (),
        seconds: float = CALL_SECONDS,
        **request: Any,
    ) -> Reply:
        """`hidden` lists the secrets that were sent, because providers repeat them in errors."""
        headers = {"Accept": "application/json", **request.pop("headers", {})}
        host, content = httpx.URL(url).host, b""
        try:
            async with (
                asyncio.timeout(seconds),
                self._http.stream(method, url, headers=headers, timeout=seconds, **request) as response,
            ):
                async for piece in response.aiter_bytes():
                    if len(content := content + piece) > _LARGEST_REPLY:
                        raise ProviderUnavailableError(f"{host} gave an answer of over 1 MiB; check the URL")
        except (httpx.HTTPError, TimeoutError) as error:
            cause = type(error).__name__
            raise ProviderUnavailableError(f"{host} cannot be reached ({cause}); try again") from None
        status, reply = response.status_code, _parsed(content, response.is_success)
        if (
            reply is None
            or status >= 500
            or status == 429
            or response.is_redirect
            or self._is_temporary(reply)
        ):
            raise ProviderUnavailableError(f"{host} gave no usable answer (HTTP {status}); try again")
        if refusal := self._refusal(status, reply, [secret for secret in hidden if secret]):
            raise refusal
        return reply

    def _is_temporary(self, reply: Reply) -> bool:
        """Whether the reply reports a fault of the provider's that will pass."""
        return str(reply.get("error")) in _TEMPORARY_ERRORS

    def _refusal(self, status: int, reply: Reply, hidden: list[str]) -> ProviderRefusedError | None:
        """GitHub and Slack report errors with status 200."""
        if status < 400 and not reply.get("error") and reply.get("ok") is not False:
            return None
        error = reply["error"] if isinstance(reply.get("error"), str) else f"HTTP {status}"
        said = reply.get("error_description") or reply.get("message") or ""
        return ProviderRefusedError(quoted(error, hidden), quoted(said, hidden))


def _parsed(content: bytes, succeeded: bool) -> Reply | None:
    if succeeded and not content.strip():
        return {}  # A revocation is answered so.
    try:
        reply = json.loads(content)
    except (ValueError, RecursionError):
        return None
    return reply if isinstance(reply, dict) else None


def quoted(said: object, hidden: Iterable[str] = ()) -> str:
    """A provider's words as one short line, for users, logs and models to read."""
    printable = "".join(each if each.isprintable() else " " for each in mask(str(said), hidden))
    return " ".join(printable.split())[:_LONGEST_QUOTE]


def text_in(reply: Reply, name: str) -> str:
    if not (isinstance(value := reply.get(name), str) and _TEXT.fullmatch(value)):
        raise ProviderUnavailableError(
            f"the provider's answer has no usable {name}; an admin has to check its URLs and settings"
        )
    return value


def seconds_in(reply: Reply, name: str) -> float | None:
    """Some providers write the number as text. None stands for one that is absent, or zero."""
    written = str(reply.get(name))
    return (float(written) or None) if _NUMBER.fullmatch(written) else None
