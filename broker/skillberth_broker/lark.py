"""Answers `auth status`, `auth check` and `auth login` of lark-cli, which has no sign-in of its own here.

The facts are IntegrationState.identity: `connectUrl`, and those of _STATUS_FIELDS that are known.
"""

import json
from collections.abc import Sequence
from itertools import pairwise
from typing import Any, NamedTuple
from urllib.parse import urlencode

from skillberth.protocol import IntegrationState

_STATUS_FIELDS = (
    "appId",
    "brand",
    "identity",
    "userName",
    "userOpenId",
    "tokenStatus",
    "scope",
    "expiresAt",
    "refreshExpiresAt",
)
_NOT_AUTHORISED = 3  # as lark-cli's own


class Answer(NamedTuple):
    exit_code: int
    text: str


def answer(state: IntegrationState, arguments: Sequence[str]) -> Answer | None:
    if state["provider"] != "lark" or len(arguments) < 2 or arguments[0] != "auth":
        return None
    identity = state["identity"]
    connected = state["refusal"] is None and state["credentials"] is not None
    scopes = _flag_values(arguments, "--scope")
    if arguments[1] == "status":
        known = {name: identity[name] for name in _STATUS_FIELDS if identity.get(name) is not None}
        note = state["refusal"] or "This is what the broker knows; Lark was not asked."
        status = {"ok": connected, "identity": "none", **known, "verified": False, "note": note}
        return _reply(0 if connected else _NOT_AUTHORISED, status)
    if arguments[1] == "check":
        held = (identity.get("scope") or "").split() if connected else []
        missing = [scope for scope in scopes if scope not in held]
        granted = [scope for scope in scopes if scope in held]
        ok = connected and not missing
        return _reply(0 if ok else 1, {"ok": ok, "granted": granted, "missing": missing})
    if arguments[1] == "login":
        return _login(identity.get("connectUrl"), scopes, arguments)
    return None


def _login(url: str | None, scopes: list[str], arguments: Sequence[str]) -> Answer:
    wanted = {
        "scope": " ".join(scopes),
        "domain": ",".join(_flag_values(arguments, "--domain")),
        "recommend": "true" if "--recommend" in arguments else "",
    }
    wanted = {name: value for name, value in wanted.items() if value}
    if url and wanted:
        url += ("&" if "?" in url else "?") + urlencode(wanted)
    step = "Give the user this link" if url else "Ask the user to connect Lark in the Skillberth console"
    hint = f"Nothing is signed in yet. {step}, and run your command again when they have finished."
    return _reply(0, {"verification_url": url, "requested": wanted, "hint": hint})


def _flag_values(arguments: Sequence[str], flag: str) -> list[str]:
    given = [value for name, value in pairwise(arguments) if name == flag]
    given += [argument.partition("=")[2] for argument in arguments if argument.startswith(f"{flag}=")]
    return " ".join(given).replace(",", " ").split()


def _reply(exit_code: int, body: dict[str, Any]) -> Answer:
    return Answer(exit_code, json.dumps(body, indent=2) + "\n")
