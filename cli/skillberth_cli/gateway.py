"""Reaches the gateway as one of its users, at its address or through a port-forward."""

import asyncio
import contextlib
import os
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from typing import Annotated, Any

import httpx
import typer

from skillberth.errors import SkillberthError
from skillberth_cli import cluster

_KEY_VARIABLE = "SKILLBERTH_API_KEY"
_TIMEOUT = httpx.Timeout(60, connect=10)  # A quiet stream sends a heartbeat well within this time.

Url = Annotated[
    str | None,
    typer.Option(
        envvar="SKILLBERTH_URL", help=f"The gateway, instead of a port-forward. Set {_KEY_VARIABLE} too."
    ),
]


class UnavailableError(SkillberthError):
    """The gateway answered 503, and said after how many seconds to try again."""

    def __init__(self, message: str, seconds: int) -> None:
        super().__init__(message)
        self.seconds = seconds


def own_key() -> str:
    """The caller's key. Without one, a port-forward uses the release's admin key."""
    return os.environ.get(_KEY_VARIABLE, "").strip()


@contextlib.asynccontextmanager
async def connect(
    url: str | None, namespace: str | None, context: str | None
) -> AsyncIterator[tuple[httpx.AsyncClient, Callable[[], Awaitable[None]] | None]]:
    """Yields the client, and for a port-forward, which ends with its Pod, a function that opens a new one."""
    key, forwarded = own_key(), not url
    if not (key.isascii() and key.isprintable()):
        raise SkillberthError(f"{_KEY_VARIABLE} holds characters that no key has; copy the key again")
    async with contextlib.AsyncExitStack() as stack:

        async def forward() -> str:
            return await stack.enter_async_context(cluster.gateway_url(kube))

        async def forward_again() -> None:
            http.base_url = httpx.URL(f"{await forward()}/api")

        if not url:
            async with cluster.connect(namespace, context) as kube:
                key = key or await cluster.read_key(kube, "gateway-admin")
            url = await forward()
        elif not key:
            raise SkillberthError(
                f"--url needs a key in {_KEY_VARIABLE}; `skillberth keys create` issues one"
            )
        if not url.startswith(("http://", "https://")):
            raise SkillberthError("--url must look like https://skillberth.example.com")
        try:
            http = httpx.AsyncClient(
                base_url=url.rstrip("/").removesuffix("/api") + "/api",
                headers={"X-API-Key": key},
                timeout=_TIMEOUT,
                trust_env=not forwarded,  # A proxy could not reach the forwarded local port.
            )
        except httpx.InvalidURL as error:
            raise SkillberthError(f"--url is not valid: {error}") from None
        yield await stack.enter_async_context(http), forward_again if forwarded else None


def call(
    url: str | None, namespace: str | None, context: str | None, method: str, path: str, **options: Any
) -> Any:
    """Makes one request, and returns its JSON. `options` go to httpx."""

    async def request() -> Any:
        async with connect(url, namespace, context) as (http, _):
            with reaching(http):
                response = await checked(await http.request(method, path, **options))
        return response.content and response.json()

    return asyncio.run(request())


@contextlib.contextmanager
def reaching(http: httpx.AsyncClient) -> Iterator[None]:
    """Turns a failure of the connection into an error for the user."""
    try:
        yield
    except httpx.HTTPError as error:
        cause, address = str(error) or type(error).__name__, http.base_url.netloc.decode()
        raise SkillberthError(f"no answer from the gateway at {address}: {cause}") from None


async def checked(response: httpx.Response) -> httpx.Response:
    kind = response.headers.get("content-type", "")
    if response.is_success and not kind.startswith("text/html"):
        return response
    await response.aread()
    try:
        detail = response.json()["detail"]
    except (ValueError, KeyError, TypeError):
        raise SkillberthError(
            f"the reply (HTTP {response.status_code}) is not a gateway's; check --url"
        ) from None
    retry_after = response.headers.get("Retry-After", "")
    if response.status_code == 503 and retry_after.isdecimal():
        raise UnavailableError(f"the gateway refused: {detail}", max(1, int(retry_after)))
    raise SkillberthError(f"the gateway refused: {detail}")
