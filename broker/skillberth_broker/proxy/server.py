"""The proxy's port, on loopback only, and the connections that are open on it."""

import asyncio
import logging
from contextlib import suppress

import h11

from skillberth.net.http1 import BUFFER_BYTES, Peer
from skillberth.net.relay import first_of
from skillberth_broker.proxy.connection import Connection
from skillberth_broker.proxy.context import ProxyContext
from skillberth_broker.proxy.routes import Routes

MOST_CONNECTIONS = 256

_log = logging.getLogger(__name__)


class ProxyServer:
    def __init__(self, context: ProxyContext) -> None:
        self._context = context
        self._connections: set[Connection] = set()

    async def listen(self, port: int) -> asyncio.Server:
        return await asyncio.start_server(self._serve, "127.0.0.1", port, limit=BUFFER_BYTES, backlog=1024)

    async def take(self, routes: Routes) -> None:
        """When this returns, nothing that the new routes forbid is open any more."""
        self._context.routes = routes
        for connection in self._connections:
            connection.apply_routes()

    async def _serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        connection = Connection(self._context, (reader, writer))
        try:
            if len(self._connections) >= MOST_CONNECTIONS:
                await _refuse_as_too_many(Peer(h11.SERVER, (reader, writer)))
                return
            self._connections.add(connection)
            # A client that leaves takes its call with it, also one that is still waiting for approval.
            await first_of(connection.serve(), writer.wait_closed())
        except OSError:
            pass  # The client sees its broken connection, and the audit event says how far the call came.
        except Exception as error:
            # The exception's text could hold a credential, so only its kind is logged.
            _log.error("a connection failed with %s", type(error).__name__)
            writer.transport.abort()
        finally:
            self._connections.discard(connection)
            writer.close()


async def _refuse_as_too_many(client: Peer) -> None:
    message = f"The sandbox has {MOST_CONNECTIONS} connections open through its proxy. Close some first."
    with suppress(h11.ProtocolError):
        await client.receive_head(1)
        await client.send_json(429, {"error": "Limit", "message": message}, message, close=True)
