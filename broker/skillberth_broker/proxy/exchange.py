"""Carries one request to a server and its reply back, with credentials masked on the way back."""

import asyncio
import copy
import zlib
from collections.abc import AsyncIterator, Sequence
from contextlib import suppress

import h11

from skillberth.masking import LineMasker
from skillberth.net.dialer import DialError
from skillberth.net.http1 import BUFFER_BYTES, IDLE_SECONDS, Headers, Peer
from skillberth.net.relay import Filter, Relay, first_of
from skillberth_broker.proxy.messages import Request, header, reply_headers
from skillberth_broker.proxy.records import CallRecord

_SWITCHING_PROTOCOLS = 101
_SMALL_BODY = 16 * 1024  # Such a reply goes out in one write, which saves a wake-up of the client.
_GZIP_OR_ZLIB = 32 + zlib.MAX_WBITS


class ServerGoneError(Exception):
    """The server closed the connection without a reply."""


class ReplySecrets:
    """What to mask in replies. A connection keeps it, because building a masker costs more than a reply."""

    def __init__(self, values: Sequence[str] = ()) -> None:
        self.values = values
        # Masks as long as what they hide keep Content-Length and Content-Range true.
        self._unused_masker = LineMasker(values, keep_length=True)

    def updated(self, values: Sequence[str]) -> "ReplySecrets":
        return self if values == self.values else ReplySecrets(values)

    def new_masker(self) -> LineMasker:
        return copy.copy(self._unused_masker)


NO_SECRETS = ReplySecrets()


class Exchange:
    def __init__(
        self,
        client: Peer,
        server: Peer,
        record: CallRecord,
        secrets: ReplySecrets = NO_SECRETS,
        *,
        keep_cookies: bool = False,
    ) -> None:
        self._client, self._server, self._record = client, server, record
        self._secrets, self._masker = secrets.values, secrets.new_masker()
        self._keep_cookies = keep_cookies or not secrets.values

    async def run(
        self, request: Request, head: h11.Request, body: AsyncIterator[bytes], seconds: float
    ) -> None:
        """The reply must begin within `seconds` of the end of the request."""
        if request.has_body:
            # Both directions run at once, because a server may reply before it has read the whole body.
            await first_of(self._send_and_keep_time(head, body, seconds), self._pass_reply(request))
        else:
            await self._send_request(head, body)
            await self._pass_reply(request, seconds)
            await asyncio.sleep(0)  # uvloop writes the reply only now, and it need not wait for the audit.
        if self._record.status == _SWITCHING_PROTOCOLS:
            await self._relay_websocket()
        elif request.has_body and request.method in ("GET", "HEAD"):
            # A server that ignores such a body would read it as the start of the next request.
            self._server.close()

    async def _send_and_keep_time(
        self, head: h11.Request, body: AsyncIterator[bytes], seconds: float
    ) -> None:
        """Never returns, so that only the reply or a failure ends the exchange."""
        await self._send_request(head, body)
        await asyncio.sleep(seconds)
        if self._record.status is None:
            raise TimeoutError
        await asyncio.Future()

    async def _send_request(self, head: h11.Request, body: AsyncIterator[bytes]) -> None:
        await self._send(head)
        async for piece in body:
            self._record.sent += len(piece)
            await self._send(h11.Data(piece))
        await self._send(h11.EndOfMessage())

    async def _send(self, event: h11.Event) -> None:
        with suppress(ConnectionError):  # A server that stops reading says why in its reply.
            await self._server.send(event)

    async def _pass_reply(self, request: Request, seconds: float | None = None) -> None:
        async with asyncio.timeout(seconds):
            reply = await self._receive_reply(request)
        # A session cookie is a credential as well, and one that could not be masked.
        dropped = [] if self._keep_cookies else [b"set-cookie"]
        if isinstance(reply, h11.InformationalResponse):
            headers = [*self._masked(reply_headers(reply, dropped)), (b"Connection", b"Upgrade")]
            headers.append((b"Upgrade", b"websocket"))
            await self._client.send(h11.InformationalResponse(status_code=reply.status_code, headers=headers))
            self._record.status = reply.status_code
            return
        body = self._server.receive_body()
        if self._secrets and _is_compressed(reply):
            body, dropped = _inflated(body), [*dropped, b"content-encoding", b"content-length"]
        headers, reason = self._masked(reply_headers(reply, dropped)), self._masked_whole(reply.reason)
        self._record.status = reply.status_code
        head = h11.Response(status_code=reply.status_code, reason=reason, headers=headers)
        if 0 < int(header(headers, b"content-length") or 0) <= _SMALL_BODY:
            whole = self._masked_whole(b"".join([piece async for piece in body]))
            self._record.received = len(whole)
            await self._client.send(head, h11.Data(whole), h11.EndOfMessage())
            return
        await self._client.send(head)
        async for piece in body:
            self._record.received += len(piece)
            if masked := self._masker.feed(piece):
                await self._client.send(h11.Data(masked))
        rest = self._masker.flush()
        await self._client.send(*([h11.Data(rest)] if rest else []), h11.EndOfMessage())

    async def _receive_reply(self, request: Request) -> h11.Response | h11.InformationalResponse:
        while True:
            try:
                reply = await self._server.receive_head(IDLE_SECONDS)
            except (OSError, h11.RemoteProtocolError):
                raise ServerGoneError from None
            if isinstance(reply, h11.Response):
                return reply
            if not isinstance(reply, h11.InformationalResponse):
                raise ServerGoneError
            # h11 takes this status only if the request asked for an upgrade, which only a WebSocket may.
            if reply.status_code == _SWITCHING_PROTOCOLS and request.websocket:
                return reply

    async def _relay_websocket(self) -> None:
        incoming: Filter = bytes
        if self._secrets:
            from skillberth_broker.proxy.websocket import WebSocketMasker  # Few sandboxes need its memory.

            incoming = WebSocketMasker(self._secrets)
        relay = Relay(self._client.streams, self._server.streams)
        with self._record.counting(relay):
            await relay.run(incoming=incoming)

    def _masked(self, headers: Headers) -> Headers:
        if not self._secrets:
            return headers
        # One pass for all of them costs far less than one for each.
        lines = self._masked_whole(b"".join(b"%s\0%s\0" % item for item in headers)).split(b"\0")
        return list(zip(lines[::2], lines[1::2], strict=False))

    def _masked_whole(self, data: bytes) -> bytes:
        if self._masker.finds_nothing_in(data):
            return data
        return self._masker.feed(data) + self._masker.flush()


async def request_body(client: Peer) -> AsyncIterator[bytes]:
    if client.http.they_are_waiting_for_100_continue:
        await client.send(h11.InformationalResponse(status_code=100, headers=[]))
    async for piece in client.receive_body():
        yield piece


def _is_compressed(reply: h11.Response) -> bool:
    """A server may compress although it was asked not to, as with a file that it stores compressed."""
    codings = [value.lower() for name, value in reply.headers if name == b"content-encoding"]
    if codings in ([], [b"identity"], [b""]):
        return False
    if codings in ([b"gzip"], [b"x-gzip"], [b"deflate"]) and not header(
        list(reply.headers), b"content-range"
    ):
        return True
    raise DialError("the server compressed its reply in a way that cannot be checked for the credential")


async def _inflated(body: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
    """Gives bounded pieces, however much a piece of the body expands."""
    inflater = zlib.decompressobj(_GZIP_OR_ZLIB)
    started = False
    async for data in body:
        started, full = True, False
        while data or full:
            if inflater.eof:  # A gzip file may consist of several members.
                inflater = zlib.decompressobj(_GZIP_OR_ZLIB)
            piece = inflater.decompress(data, BUFFER_BYTES)
            yield piece
            data = inflater.unused_data if inflater.eof else inflater.unconsumed_tail
            full = len(piece) == BUFFER_BYTES and not inflater.eof
            await asyncio.sleep(0)
    if started and not inflater.eof:
        raise zlib.error("the compressed reply is cut short")
