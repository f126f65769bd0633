"""One client's connection to the proxy: a tunnel, plain HTTP requests, or inspected requests inside TLS."""

import asyncio
import zlib
from contextlib import suppress

import h11

from skillberth.net.dialer import CONNECT_SECONDS, DialError
from skillberth.net.hosts import HTTPS_PORT, Endpoint
from skillberth.net.http1 import IDLE_SECONDS, Peer, Streams
from skillberth.net.relay import Relay, first_of
from skillberth_broker.approvals import REVOKED
from skillberth_broker.policy.verdicts import Allowed, Refused, RefusedError
from skillberth_broker.proxy import messages
from skillberth_broker.proxy.context import ProxyContext
from skillberth_broker.proxy.exchange import Exchange, ServerGoneError, request_body
from skillberth_broker.proxy.inspection import Inspection
from skillberth_broker.proxy.key_calls import KeyCalls
from skillberth_broker.proxy.records import CallRecord
from skillberth_broker.proxy.routes import Direct, Inspected, Route, Routes
from skillberth_broker.proxy.server_names import ServerNameCheck

_KEEP_ALIVE_SECONDS = 120
_DISCARD_SECONDS = 30
_DEPARTURE_SECONDS = 1
_STATUSES = {"Malformed": 400, "Limit": 429}


class Connection:
    def __init__(self, context: ProxyContext, streams: Streams) -> None:
        self._context = context
        self._client = Peer(h11.SERVER, streams)
        self._server: Peer | None = None  # Only a tunnel or a plain request sets it.
        self._inspection: Inspection | KeyCalls | None = None
        self._permitted: tuple[Routes, Endpoint] | None = None  # These routes opened this destination.
        self._record: CallRecord | None = None

    async def serve(self) -> None:
        try:
            while await self._serve_request():
                pass
        finally:
            if self._inspection:
                self._inspection.close()

    def apply_routes(self) -> None:
        """Cuts the connection off unless the present routes still permit what it does."""
        kept = not self._permitted or self._context.routes.still_permit(*self._permitted)
        if kept and not (self._inspection and self._inspection.is_revoked()):
            return
        if self._inspection and self._inspection.revoke():
            return
        if self._record:
            self._record.error = "Revoked"
        for peer in filter(None, (self._client, self._server)):
            peer.abort()

    async def _serve_request(self) -> bool:
        """Whether another request may follow."""
        try:
            event = await self._client.receive_head(_KEEP_ALIVE_SECONDS)
        except h11.RemoteProtocolError:
            # h11's own message may quote the request, so it is neither shown nor recorded.
            await self._refuse(
                self._new_record(""), Refused("Malformed", "This is no valid HTTP/1.1 request.")
            )
            return False
        if not isinstance(event, h11.Request):
            return False
        record = self._record = self._new_record(event.method.decode(), event.target)
        try:
            if self._inspection:
                await self._inspection.call(self._client, event, record)
            elif not self._context.knows_login(messages.header(list(event.headers), b"proxy-authorization")):
                await self._ask_for_login()
            elif event.method == b"CONNECT":
                return await self._connect(event, record)
            else:
                await self._plain_call(event, record)
        except RefusedError as error:
            await self._refuse(record, error.refusal)
        except (DialError, ServerGoneError, TimeoutError, h11.ProtocolError, zlib.error) as error:
            await self._fail(record, error)
        finally:
            if self._server:
                self._server.close()
            self._server = self._record = None
            if not self._inspection:
                self._permitted = None
            record.end()
        await self._discard_body()
        return self._client.start_next()

    def _new_record(self, method: str, target: bytes = b"") -> CallRecord:
        record = CallRecord(self._context.link, method)
        if inspection := self._inspection:
            record.destination, record.integration = inspection.destination, inspection.integration
            record.path = target.partition(b"?")[0].decode("latin-1") if target.startswith(b"/") else None
        return record

    def _route_to(self, destination: Endpoint) -> Route:
        routes = self._context.routes
        if isinstance(route := routes.to(destination), Refused):
            raise RefusedError(route)
        self._context.limits.require_audit()
        self._permitted = routes, destination
        return route

    async def _connect(self, event: h11.Request, record: CallRecord) -> bool:
        destination = record.destination = messages.endpoint(event.target.decode("latin-1"), HTTPS_PORT)
        route = self._route_to(destination)
        if not isinstance(self._client.http.next_event(), h11.EndOfMessage):
            raise RefusedError(Refused("Malformed", "CONNECT takes no body."))
        if isinstance(route, Inspected):
            return await self._begin_inspection(Inspection(self._context, route, destination), record)
        if self._context.routes.keys_for(destination):
            return await self._begin_inspection(KeyCalls(self._context, route, destination), record)
        record.verdict = Allowed(route.rule)
        server = await self._context.upstream.tunnel(self._context.routes, route, destination)
        self._server = Peer(h11.CLIENT, server)
        record.begin()
        await self._client.accept_tunnel()
        record.status = 200
        relay = Relay(self._client.streams, server)
        with record.counting(relay):
            await relay.run(bytes if isinstance(route, Direct) else ServerNameCheck(destination.host))
        return False

    async def _begin_inspection(self, inspection: Inspection | KeyCalls, record: CallRecord) -> bool:
        tls = await self._context.tls_for(inspection.destination.host)
        await self._client.accept_tunnel()
        try:
            await self._client.writer.start_tls(tls, ssl_handshake_timeout=CONNECT_SECONDS)
        except OSError:
            # The client named another host in its greeting, or it does not trust this Pod's CA.
            record.integration = inspection.integration
            record.refused(Refused("Handshake", "The client's TLS handshake failed."), None)
            return False
        self._client = Peer(h11.SERVER, self._client.streams)
        self._inspection = inspection
        return True

    async def _plain_call(self, event: h11.Request, record: CallRecord) -> None:
        record.destination, target = messages.plain_address(event)
        record.path = target.partition("?")[0]
        route = self._route_to(record.destination)
        # The sandbox could dial a direct destination itself, so nothing is gained by checking its Host.
        request = messages.plain_request(
            event, record.destination, target, any_host=isinstance(route, Direct)
        )
        if isinstance(route, Inspected):
            record.integration = route.integration
            message = f"{request.destination} belongs to an Integration, which takes HTTPS only."
            raise RefusedError(Refused("MisplacedCredential", message))
        record.verdict = Allowed(route.rule)
        server = await self._context.upstream.plain(self._context.routes, route, request.destination)
        self._server = Peer(h11.CLIENT, server.streams)
        record.begin()
        head = request.to_event(server.origin, server.headers)
        exchange = Exchange(self._client, self._server, record)
        call = exchange.run(request, head, request_body(self._client), IDLE_SECONDS)
        await first_of(call, self._await_departure())

    async def _await_departure(self) -> None:
        """Without TLS, a client's end of file does not close the connection, and nothing announces it."""
        while self._client.is_open:  # noqa: ASYNC110
            await asyncio.sleep(_DEPARTURE_SECONDS)

    async def _ask_for_login(self) -> None:
        headers = [("Proxy-Authenticate", 'Basic realm="broker"'), ("Content-Length", "0")]
        await self._client.send(h11.Response(status_code=407, headers=headers), h11.EndOfMessage())

    async def _refuse(self, record: CallRecord, refusal: Refused) -> None:
        status = _STATUSES.get(refusal.reason, 403)
        record.refused(refusal, status)
        await asyncio.sleep(self._context.limits.pause_for_refusal())
        details = {
            "integration": record.integration,
            "rule": refusal.rule,
            "missingRule": refusal.missing_rule,
        }
        await self._reply(status, refusal.reason, refusal.message, **details)
        if refusal is REVOKED:
            self._client.close()  # The host may take another route now, which only a new connection gets.

    async def _fail(self, record: CallRecord, error: Exception) -> None:
        record.error = record.error or type(error).__name__.removesuffix("Error")
        if isinstance(error, ServerGoneError) and record.reused_connection:
            # The server closed an idle connection just as it was used. Clients know this, and try again.
            self._client.close()
            return
        status, message = 502, "The connection broke, or one side sent something that is no HTTP."
        if isinstance(error, TimeoutError):
            limit = "within the Integration's policy.timeout" if record.integration else "in time"
            status, message = 504, f"The server did not answer {limit}."
        elif isinstance(error, DialError):
            message = f"The call failed: {error}."
        record.status = record.status or status
        await self._reply(status, "Unreachable", message, integration=record.integration)

    async def _reply(self, status: int, reason: str, message: str, **details: str | None) -> None:
        if self._client.http.our_state not in (h11.IDLE, h11.SEND_RESPONSE):
            # A part of the server's reply has gone out, and must not pass for the whole.
            self._client.abort()
            return
        body = {
            "error": reason,
            "message": message,
            **{key: value for key, value in details.items() if value},
        }
        is_unread = self._client.http.they_are_waiting_for_100_continue
        close = is_unread or status == _STATUSES["Malformed"] or not self._inspection
        await self._client.send_json(status, body, "" if self._inspection else message, close=close)
        if is_unread:
            self._client.close()

    async def _discard_body(self) -> None:
        """Many clients read no reply before they have sent the whole request."""
        if self._client.http.their_state is h11.SEND_BODY and self._client.is_open:
            with suppress(h11.ProtocolError, TimeoutError):
                async with asyncio.timeout(_DISCARD_SECONDS):
                    async for _ in self._client.receive_body():
                        pass
