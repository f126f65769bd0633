"""The body of a run, and the rules that separate its secrets from everything that is stored."""

import json
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from itertools import islice
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field, field_validator, model_validator

from skillberth.helm_values import DEFAULT_AGENT, GatewayLimits
from skillberth.masking import MASK, MOST_LINES
from skillberth_gateway.agent.context import Secrets
from skillberth_gateway.errors import TooLargeError, UnprocessableError
from skillberth_gateway.runs.input import Identifier, Message, RunInput

GraphMode = Literal["values", "updates", "messages", "custom", "tasks", "checkpoints", "debug"]
# React's `useStream` adds modes by itself. So `events` and `lifecycle` are taken, although they send nothing.
StreamMode = Literal[GraphMode, "messages-tuple", "tools", "events", "lifecycle"]

_MOST_VALUES = 10_000
_DEEPEST = 32
_VARIABLE = re.compile(r"[A-Za-z_][A-Za-z0-9_]{0,127}")
_SENSITIVE = re.compile("key|secret|token|pass|credential|dsn|authorization|cookie", re.IGNORECASE)


class Checkpoint(BaseModel):
    """Names a state of a thread. The JavaScript SDK can wrap these fields in `configurable`."""

    checkpoint_id: Identifier | None = None
    checkpoint_ns: str | None = Field(default=None, description="It names a subgraph, and none is stored.")

    @model_validator(mode="before")
    @classmethod
    def _unwrapped(cls, given: object) -> object:
        return given.get("configurable", given) if isinstance(given, dict) else given


class RunRequest(BaseModel):
    """Secrets go in `context.secrets` or `config.context.secrets`."""

    model_config = ConfigDict(extra="forbid", hide_input_in_errors=True)

    assistant_id: str = Field(default=DEFAULT_AGENT, max_length=128)
    input: RunInput | None = Field(
        default=None, repr=False, description="Without it, the agent goes on from the checkpoint."
    )
    context: dict[str, Any] | None = Field(default=None, repr=False)
    config: dict[str, Any] | None = Field(default=None, repr=False)
    metadata: dict[str, Any] | None = Field(default=None, repr=False)
    stream_mode: list[StreamMode] = Field(default=["values"])
    multitask_strategy: Literal["reject", "interrupt", "rollback"] | None = None
    if_not_exists: Literal["create", "reject"] | None = None
    on_disconnect: Literal["cancel", "continue"] | None = None
    on_completion: Literal["delete", "keep"] | None = None
    checkpoint_id: Identifier | None = None
    checkpoint: Checkpoint | None = None
    stream_resumable: bool | None = None  # Every stream can be resumed, whatever this says.
    # These are accepted and have no effect: every step is stored, and subagents do not stream.
    stream_subgraphs: bool | None = None
    durability: Literal["sync", "async", "exit"] | None = None
    checkpoint_during: bool | None = None

    @model_validator(mode="before")
    @classmethod
    def _without_nulls(cls, given: object) -> object:
        """Clients send null for the options that they do not use, supported or not."""
        if not isinstance(given, dict):
            return given
        return {name: value for name, value in given.items() if value is not None}

    @field_validator("stream_mode", mode="before")
    @classmethod
    def _one_or_many(cls, given: object) -> object:
        return [given] if isinstance(given, str) else given or ["values"]


@dataclass(frozen=True, slots=True)
class CheckedRequest:
    """A request that has been checked. Only `secrets` holds secrets."""

    agent: str
    messages: list[dict[str, Any]]  # empty if the run goes on from a stored state
    modes: frozenset[StreamMode]
    checkpoint_id: str | None
    multitask_strategy: Literal["reject", "interrupt", "rollback"]
    can_ask: bool
    record: dict[str, Any]  # what is stored and echoed
    secrets: dict[str, str] = field(repr=False)
    groups: frozenset[str] = frozenset()  # the caller's


def prepare(request: RunRequest, limits: GatewayLimits) -> CheckedRequest:
    config, context = dict(request.config or {}), dict(request.context or {})
    _refuse_auth_token(config.get("metadata"), "config.metadata")
    secrets: dict[str, str] = {}
    if isinstance(config.get("context"), dict):
        config["context"] = dict(config["context"])
        secrets |= _secrets(config["context"].pop("secrets", None), limits)
    secrets |= _secrets(context.pop("secrets", None), limits)
    if len(secrets) > limits.secrets:
        raise TooLargeError(f"a run takes at most {limits.secrets} secrets; send only those that it needs")
    if sum(len(value.splitlines()) for value in secrets.values()) > MOST_LINES:
        raise TooLargeError(f"the secrets have over {MOST_LINES} lines; send long files in base64")

    messages = checked_messages(request.input.messages if request.input else [], limits)
    _check_json(config, "config", limits.metadata_bytes)
    _check_json(context, "context", limits.metadata_bytes)
    contents = [message["content"] for message in messages]
    given = [contents, _redacted(config), _redacted(context), checked_metadata(request.metadata, limits)]
    contents, config, context, metadata = _masked(given, secrets)
    if messages and _slash_word(messages[-1]["content"]) not in (None, _slash_word(contents[-1])):
        # Once masked, the command would run as ordinary text, without the skill's limits.
        raise UnprocessableError(
            "a secret's value is part of the slash command; send that value as plain text"
        )
    messages = [{**message, "content": content} for message, content in zip(messages, contents, strict=True)]
    kwargs = {
        "input": {"messages": messages} if messages else None,
        "config": config,
        "context": context,
        "stream_mode": request.stream_mode,
    }
    strategy = request.multitask_strategy or "reject"
    return CheckedRequest(
        agent=_agent(request.assistant_id, context),
        messages=messages,
        modes=frozenset(request.stream_mode),
        checkpoint_id=request.checkpoint_id
        or (request.checkpoint and request.checkpoint.checkpoint_id)
        or None,
        multitask_strategy=strategy,
        can_ask=not context.get("disable_clarification"),  # This is DeerFlow's name for it.
        record={"metadata": metadata, "kwargs": kwargs, "multitask_strategy": strategy},
        secrets=secrets,
    )


def checked_messages(messages: list[Message], limits: GatewayLimits) -> list[dict[str, Any]]:
    plain = [message.model_dump(exclude_none=True) for message in messages]
    _check_json(plain, "messages", limits.body_bytes)
    return plain


def checked_metadata(metadata: Mapping[str, Any] | None, limits: GatewayLimits) -> dict[str, Any]:
    """The metadata of a run or a thread, as it may be stored."""
    _refuse_auth_token(metadata, "metadata")
    kept = {name: value for name, value in (metadata or {}).items() if not name.startswith("__")}
    if "secrets" in kept:
        raise UnprocessableError("metadata is stored, so it takes no secrets; send them in context.secrets")
    _check_json(kept, "metadata", limits.metadata_bytes)
    return kept


def _slash_word(content: str | list[dict[str, Any]]) -> str | None:
    text = content if isinstance(content, str) else "".join(str(block.get("text", "")) for block in content)
    found = re.match(r"/[a-z0-9_:-]+(?!\S)", text)
    return found[0] if found else None


def _agent(assistant_id: str, context: Mapping[str, Any]) -> str:
    named = context.get("agent_name")  # DeerFlow's clients choose an agent this way.
    return named if assistant_id == DEFAULT_AGENT and named and isinstance(named, str) else assistant_id


def _refuse_auth_token(metadata: object, where: str) -> None:
    if isinstance(metadata, Mapping) and "auth_token" in metadata:
        raise UnprocessableError(f"{where}.auth_token would be stored; send the value in context.secrets")


def _secrets(given: object, limits: GatewayLimits) -> dict[str, str]:
    """Checks the secrets. An error never quotes an invalid name, because it may be a misplaced value."""
    if given is None:
        return {}
    if not isinstance(given, dict):
        raise UnprocessableError('secrets must be an object, such as {"TIDE_API_KEY": "..."}')
    secrets = {name: value for name, value in given.items() if not name.startswith("__")}
    for name, value in secrets.items():
        if not _VARIABLE.fullmatch(name):
            raise UnprocessableError("a secret's name must be that of an environment variable, like API_KEY")
        if not isinstance(value, str) or re.search("[\0\ud800-\udfff]", value):
            raise UnprocessableError(f"the secret {name} must be a string of valid Unicode without NUL")
        if len(value.encode()) > limits.secret_bytes:
            raise TooLargeError(f"the secret {name} is over the limit of {limits.secret_bytes:,} bytes")
    return secrets


def _check_json(value: object, name: str, most_bytes: int) -> None:
    level, count = [value], 0
    for _ in range(_DEEPEST):
        count += len(level)
        containers = [item for item in level if isinstance(item, dict | list)]
        level = [
            inner for item in containers for inner in (item.values() if isinstance(item, dict) else item)
        ]
    if level or count > _MOST_VALUES:
        raise TooLargeError(f"{name} may hold {_MOST_VALUES:,} values, nested {_DEEPEST} deep; send less")
    try:
        size = len(json.dumps(value, ensure_ascii=False, allow_nan=False).encode())
    except ValueError:
        raise UnprocessableError(f"{name} holds NaN, Infinity or half of a surrogate pair") from None
    if size > most_bytes:
        raise TooLargeError(f"{name} is over the limit of {most_bytes:,} bytes; send less")


def _redacted(value: Any) -> Any:
    if isinstance(value, list):
        return [_redacted(item) for item in value]
    if not isinstance(value, dict):
        return value
    return {
        name: MASK if _SENSITIVE.search(name) else _redacted(item)
        for name, item in value.items()
        if not name.startswith("__")
    }


def _masked(value: Any, secrets: Mapping[str, str]) -> Any:
    """Masks all texts in one pass, because each pass costs time for every secret.

    The texts are joined with NUL, which no secret holds.
    """
    texts: list[str] = []
    _map_texts(value, texts.append)
    pieces = iter(Secrets(secrets).mask("\0".join(texts)).split("\0"))
    return _map_texts(value, lambda text: "\0".join(islice(pieces, text.count("\0") + 1)))


def _map_texts(value: Any, change: Callable[[str], object]) -> Any:
    if isinstance(value, list):
        return [_map_texts(item, change) for item in value]
    if isinstance(value, dict):
        return {change(name): _map_texts(item, change) for name, item in value.items()}
    return change(value) if isinstance(value, str) else value
