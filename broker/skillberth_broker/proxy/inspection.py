"""The requests of one TLS connection to an Integration's host: judge, ask, add the credential, send."""

import asyncio
import tempfile
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import ExitStack
from typing import IO

import h11

from skillberth.net.hosts import Endpoint
from skillberth.net.http1 import BUFFER_BYTES, Peer
from skillberth.protocol import HttpAccess, IntegrationState
from skillberth_broker.approvals import ABANDONED, MOST_CONTENT_BYTES, REVOKED, PendingCall, describe_content
from skillberth_broker.policy import requests
from skillberth_broker.policy.revocation import withdraws_access
from skillberth_broker.policy.verdicts import Allowed, Refused, RefusedError
from skillberth_broker.proxy import messages
from skillberth_broker.proxy.context import ProxyContext
from skillberth_broker.proxy.exchange import NO_SECRETS, Exchange, request_body
from skillberth_broker.proxy.kept_server import KeptServer
from skillberth_broker.proxy.messages import Request
from skillberth_broker.proxy.records import CallRecord
from skillberth_broker.proxy.routes import Inspected

_TOO_LARGE = Refused("Limit", f"A call that needs approval may send {MOST_CONTENT_BYTES >> 20} MiB at most.")


class Inspection:
    def __init__(self, context: ProxyContext, route: Inspected, destination: Endpoint) -> None:
        self.integration, self.destination = route.integration, destination
        self._context, self._route = context, route
        self._server = KeptServer(context, route, destination)
        self._secrets = NO_SECRETS
        self._opened_under: IntegrationState | None = None
        self._call: tuple[Request, Allowed] | None = None
        self._pending: PendingCall | None = None

    async def call(self, client: Peer, event: h11.Request, record: CallRecord) -> None:
        request = messages.inspected_request(event, self.destination)
        record.path = request.path
        state, http = self._granted()
        messages.refuse_placeholders(request, http["variables"])
        if isinstance(verdict := requests.decide(state["policy"], request.method, request.path), Refused):
            raise RefusedError(verdict)
        self._context.limits.admit(self.integration, state["policy"])
        if http["auth"]:
            request = messages.without_credentials(request, http["auth"])
        self._opened_under, self._call = state, (request, verdict)
        try:
            with ExitStack() as stack:
                body = request_body(client)
                if verdict.ask:
                    stack.enter_context(self._context.link.approvals.place())
                    stored = stack.enter_context(tempfile.TemporaryFile())
                    await self._await_approval(request, body, stored, state, record)
                    body = _stored_body(stored, when_sent=stack.close)
                record.verdict = verdict
                await self._send(client, request, body, record)
        finally:
            self._call = None
            self._server.end_call()

    def is_revoked(self) -> bool:
        if self._opened_under is None:
            return False
        state = self._context.routes.integrations[self.integration]
        if withdraws_access(self._opened_under, state):
            return True
        if self._call is None:
            return False
        request, before = self._call
        now = requests.decide(state["policy"], request.method, request.path)
        return isinstance(now, Refused) or (now.ask and not before.ask)

    def revoke(self) -> bool:
        """Drops the server. True if a call was only waiting for approval, and its caller is now told why."""
        self._server.abort()
        self._opened_under = None
        return self._pending is not None and self._pending.settle(REVOKED)

    def close(self) -> None:
        self._server.close()

    def _granted(self) -> tuple[IntegrationState, HttpAccess]:
        routes = self._context.routes
        if routes.to(self.destination) != self._route:
            raise RefusedError(REVOKED)
        state = routes.integrations[self.integration]
        if state["refusal"]:
            raise RefusedError(Refused("Unavailable", state["refusal"]))
        return state, state["http"]

    async def _await_approval(
        self,
        request: Request,
        body: AsyncIterator[bytes],
        stored: IO[bytes],
        state: IntegrationState,
        record: CallRecord,
    ) -> None:
        """The whole body is stored first, so that what is sent is exactly what the user approved."""
        if request.length > MOST_CONTENT_BYTES:
            raise RefusedError(_TOO_LARGE)
        async for piece in body:
            if stored.tell() + len(piece) > MOST_CONTENT_BYTES:
                raise RefusedError(_TOO_LARGE)
            stored.write(piece)
        summary = messages.describe(request)
        if stored.tell():
            summary += "\n" + describe_content("Body", _pieces(stored))
        seconds = state["policy"].get("askSeconds", 0)
        self.close()  # A connection can die unnoticed while it is idle, and would take the approval with it.
        with self._context.link.approvals.ask(record.id, self.integration, summary, seconds) as pending:
            self._pending = pending
            try:
                async with asyncio.timeout(seconds):
                    refusal = await asyncio.wrap_future(pending.answer)
            except TimeoutError:
                raise pending.expired() from None
            except asyncio.CancelledError:
                record.refused(ABANDONED, None)
                raise
            finally:
                self._pending = None
            if refusal:
                raise RefusedError(refusal)

    async def _send(
        self, client: Peer, request: Request, body: AsyncIterator[bytes], record: CallRecord
    ) -> None:
        server = await self._server.connected(record, self._granted()[1]["caBundle"])
        # A token may have been renewed while the call waited, and its client may have been cut off or left.
        state, http = self._granted()
        if not client.is_open:
            raise ConnectionResetError
        secrets = []
        if http["auth"] and (credentials := state["credentials"]):
            request = messages.with_credential(request, http["auth"], credentials["env"])
            secrets = credentials["mask"]
        self._secrets = self._secrets.updated(secrets)
        record.begin()
        exchange = Exchange(client, server, record, self._secrets)
        await exchange.run(request, request.to_event(), body, state["policy"]["timeoutSeconds"])


def _pieces(file: IO[bytes]) -> Iterator[bytes]:
    file.seek(0)
    return iter(lambda: file.read(BUFFER_BYTES), b"")


async def _stored_body(file: IO[bytes], when_sent: Callable[[], None]) -> AsyncIterator[bytes]:
    """A reply may stream for hours, so the call gives up its place among the waiting ones before that."""
    for piece in _pieces(file):
        yield piece
    when_sent()
