"""Lark's error codes, which it sends beside OAuth's names for errors or in their place."""

from typing import cast

from skillberth.credentials.oauth.calls import Calls, ProviderRefusedError, Reply, quoted
from skillberth.credentials.providers.lark.settings import Brand

_SERVER_FAULT = 20050
# After these refusals of a refresh, only a new sign-in helps.
_FINAL_REFUSALS = {
    20008: "the user does not exist",
    20024: "the sign-in belongs to another app",
    20026: "the refresh token is invalid",
    20037: "the refresh token has expired",
    20064: "the refresh token was revoked",
    20073: "the refresh token was already used",
}
# An admin can undo these, and the same refresh token then works.
_UNDOABLE_REFUSALS = {
    20002: "the app secret is wrong",
    20009: "the app is not installed in the tenant",
    20010: "the user may not use the app",
    20048: "the app does not exist",
    20066: "the user's account is not active",
    20069: "the app is disabled",
    20074: "refreshing is switched off in the app's security settings; switch it on and publish the app",
}


class LarkRefusedError(ProviderRefusedError):
    def __init__(self, said: str, error: str, code: int = 0, tenant_brand: Brand | None = None) -> None:
        super().__init__(error)
        self.args = (f"Lark refused: {said}",)
        self.code = code
        self.tenant_brand = tenant_brand

    @property
    def ends_the_grant(self) -> bool:
        return self.code in _FINAL_REFUSALS or super().ends_the_grant

    @property
    def summary(self) -> str:
        known = _FINAL_REFUSALS.get(self.code) or _UNDOABLE_REFUSALS.get(self.code)
        return f"Lark refused to renew the sign-in (code {self.code}): {known or 'the operator logs why'}."


class LarkCalls(Calls):
    def _is_temporary(self, reply: Reply) -> bool:
        return _code(reply) == _SERVER_FAULT

    def _refusal(self, status: int, reply: Reply, hidden: list[str]) -> LarkRefusedError | None:
        code = _code(reply)
        if status < 400 and not reply.get("error") and not code:
            return None
        error = reply["error"] if isinstance(reply.get("error"), str) else ""
        said = quoted(reply.get("error_description") or reply.get("msg") or error or code, hidden)
        return LarkRefusedError(said, error, code, tenant_brand(reply))


def _code(reply: Reply) -> int:
    """Lark's manual shows the code both as a number and as text. 0 means success."""
    code = str(reply.get("code") or 0)
    return int(code) if code.isdecimal() else -1


def tenant_brand(reply: Reply) -> Brand | None:
    match reply:
        case {"user_info": {"tenant_brand": "feishu" | "lark" as brand}}:
            return cast("Brand", brand)
    return None
