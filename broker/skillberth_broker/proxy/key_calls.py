"""The requests of one TLS connection to a host for which the user has stored a key."""

import h11

from skillberth.net.hosts import Endpoint
from skillberth.net.http1 import IDLE_SECONDS, Peer
from skillberth.protocol import KeyState
from skillberth_broker.policy.verdicts import Allowed
from skillberth_broker.proxy import messages, swapping
from skillberth_broker.proxy.context import ProxyContext
from skillberth_broker.proxy.exchange import NO_SECRETS, Exchange, request_body
from skillberth_broker.proxy.kept_server import KeptServer
from skillberth_broker.proxy.records import CallRecord
from skillberth_broker.proxy.routes import Direct, Named


class KeyCalls:
    """The host is reached by the route that it has without a key, so storing a key opens nothing.

    No rules apply, and a request without a placeholder goes on with its own credentials.
    """

    integration = None

    def __init__(self, context: ProxyContext, route: Named | Direct, destination: Endpoint) -> None:
        self.destination = destination
        self._context, self._route = context, route
        self._server = KeptServer(context, route, destination)
        self._secrets = NO_SECRETS
        self._in_use: dict[str, KeyState] = {}

    async def call(self, client: Peer, event: h11.Request, record: CallRecord) -> None:
        request = messages.opened_request(event, self.destination)
        self._context.limits.require_audit()
        keys = self._context.routes.keys_for(self.destination)
        request, used = swapping.with_keys(request, {name: key["value"] for name, key in keys.items()})
        self._in_use = {name: keys[name] for name in sorted(used)}
        record.keys = {name: key["id"] for name, key in self._in_use.items()}
        record.verdict = Allowed(self._route.rule)
        try:
            server = await self._server.connected(record)
            if not client.is_open:  # A key may have been deleted meanwhile, which cuts the client off.
                raise ConnectionResetError
            record.begin()
            # Every key of the host is masked, because a reply can repeat what an earlier call carried.
            self._secrets = self._secrets.updated([key["value"] for key in keys.values()])
            exchange = Exchange(client, server, record, self._secrets, keep_cookies=not used)
            await exchange.run(request, request.to_event(), request_body(client), IDLE_SECONDS)
        finally:
            self._in_use = {}
            self._server.end_call()

    def is_revoked(self) -> bool:
        keys = self._context.routes.keys_for(self.destination)
        return any(keys.get(name) != key for name, key in self._in_use.items())

    def revoke(self) -> bool:
        """Drops the server. No call here waits for approval, so there is no caller to tell why."""
        self._server.abort()
        return False

    def close(self) -> None:
        self._server.close()
