"""One HTTP exchange, and what its failures mean. Messages never hold a URL: sandbox URLs hold tokens."""

import asyncio
import json
import time
from collections.abc import AsyncIterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import aiohttp
from yarl import URL

from skillberth.client.errors import GONE, ProvisionerError, SandboxGoneError

# A replica that has not read the cluster yet sets this on its refusal. A sandbox cannot set it.
NOT_READY_HEADER = "X-Skillberth-Not-Ready"
_FIRST_PAUSE, _LONGEST_PAUSE = 0.1, 1.0
_LARGEST_REPLY = 128 * 2**20


@dataclass(frozen=True, slots=True)
class HttpCall:
    """One request, before it is sent."""

    method: str
    target: str  # path and query, percent-encoded
    timeout: float  # the longest silence, in seconds
    headers: Mapping[str, str] = field(default_factory=dict, repr=False)
    body: bytes | AsyncIterable[bytes] | None = field(default=None, repr=False)
    idempotent: bool = False  # making the call twice has the same effect as making it once


class Connections:
    """Keeps connections to one provisioner open."""

    def __init__(self, url: str, retry_seconds: float) -> None:
        self._retry_seconds = retry_seconds
        try:
            self._url = URL(url)
        except ValueError:
            self._url = URL()
        if self._url.scheme not in ("http", "https") or not self._url.host:
            raise ProvisionerError(
                0, "the provisioner's URL must look like http://skillberth-provisioner:8002"
            )
        self._http: aiohttp.ClientSession | None = None

    async def send(self, call: HttpCall) -> aiohttp.ClientResponse:
        """Tries again while the provisioner is being replaced, where that cannot make a call act twice."""
        waited, pause = 0.0, _FIRST_PAUSE
        while waited < self._retry_seconds:
            began = time.monotonic()
            try:
                response = await self._send_once(call)
            except aiohttp.ClientError as error:
                if not _may_retry_after(error, call):
                    raise
                if isinstance(error, aiohttp.ConnectionTimeoutError):
                    waited += time.monotonic() - began
            else:
                if NOT_READY_HEADER not in response.headers or isinstance(call.body, AsyncIterable):
                    return response
                response.release()
            await asyncio.sleep(pause)
            waited, pause = waited + pause, min(2 * pause, _LONGEST_PAUSE)
        return await self._send_once(call)

    async def close(self) -> None:
        if self._http:
            await self._http.close()
            self._http = None

    async def _send_once(self, call: HttpCall) -> aiohttp.ClientResponse:
        if self._http is None:  # made on first use, because it needs a running loop
            # Commands run long, so a cap on connections would queue calls behind them.
            self._http = aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0))
        return await self._http.request(
            call.method,
            URL(str(self._url).rstrip("/") + call.target, encoded=True),
            headers=call.headers,
            data=call.body,
            allow_redirects=False,
            timeout=aiohttp.ClientTimeout(sock_connect=10, sock_read=call.timeout),
        )


def _may_retry_after(error: aiohttp.ClientError, call: HttpCall) -> bool:
    if isinstance(error, aiohttp.ClientConnectorDNSError | aiohttp.ClientSSLError):
        return False  # the address is wrong, and waiting will not cure that
    if isinstance(error, aiohttp.ClientConnectorError | aiohttp.ConnectionTimeoutError):
        return True  # nothing was sent
    broke = isinstance(error, aiohttp.ClientConnectionError) and not isinstance(error, TimeoutError)
    return broke and call.idempotent


@contextmanager
def transport_errors() -> Iterator[None]:
    try:
        yield
    except aiohttp.ClientConnectorError as error:
        message = f"cannot reach the provisioner at {error.host}:{error.port}: {error.os_error}"
        raise ProvisionerError(0, message, "Unreachable") from None
    except TimeoutError:
        raise ProvisionerError(0, "the provisioner did not answer in time", "TimedOut") from None
    except aiohttp.ClientError as error:
        message = f"the connection broke ({type(error).__name__}); the call may have taken effect"
        raise ProvisionerError(0, message, "Interrupted") from None


async def read_body(response: aiohttp.ClientResponse, limit: int = _LARGEST_REPLY) -> bytes:
    body = bytearray()
    async for chunk in response.content.iter_any():
        body += chunk
        if len(body) > limit:
            raise ProvisionerError(413, f"the reply is over {limit:,} bytes; download it as a file instead")
    return bytes(body)


async def read_json(response: aiohttp.ClientResponse, limit: int = _LARGEST_REPLY) -> dict[str, Any]:
    """Raises the error that the reply describes, if it describes one."""
    body = await read_body(response, limit)
    try:
        reply = json.loads(body)
    except ValueError:
        reply = None
    if not isinstance(reply, dict):
        raise ProvisionerError(response.status, body[:300].decode(errors="replace") or "the reply is empty")
    if response.status >= 300 or reply.get("success") is False:
        raise refusal(response.status, reply)
    return reply


def refusal(status: int, reply: Mapping[str, Any]) -> ProvisionerError:
    message = str(reply.get("message") or reply.get("detail") or f"HTTP {status}")
    reason = reply.get("reason")
    return (SandboxGoneError if reason == GONE else ProvisionerError)(status, message, reason)
