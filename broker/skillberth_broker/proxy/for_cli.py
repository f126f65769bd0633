"""The proxy through which a brokered CLI reaches the hosts that are open to it alone.

The sandbox shares the Pod's loopback interface, so each call of the CLI gets a password of its own.
"""

import asyncio
import base64
import secrets
import ssl
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from skillberth.protocol import Egress
from skillberth_broker.keeper_link import KeeperConnection
from skillberth_broker.limits import CallLimits
from skillberth_broker.proxy.context import ProxyContext
from skillberth_broker.proxy.routes import Routes
from skillberth_broker.proxy.server import ProxyServer
from skillberth_broker.proxy.upstream import Upstream


class CliProxy:
    """It runs on a thread of its own, and its methods are for the broker's other threads."""

    def __init__(self, link: KeeperConnection, certificate: Path) -> None:
        self._logins: set[bytes] = set()
        context = ProxyContext(
            link, CallLimits(link), Upstream(certificate), self._logins.__contains__, _no_tls
        )
        self._proxy = ProxyServer(context)
        self._loop = asyncio.new_event_loop()
        self._server = self._loop.run_until_complete(self._proxy.listen(0))
        threading.Thread(target=self._loop.run_forever, daemon=True).start()

    def take(self, egress: Egress | None) -> None:
        asyncio.run_coroutine_threadsafe(self._proxy.take(Routes(egress, {})), self._loop).result()

    @contextmanager
    def login(self) -> Iterator[tuple[dict[str, str], str]]:
        """The CLI's proxy variables, and the password in them, which works until the block is left."""
        password = secrets.token_hex(20)
        url = f"http://cli:{password}@127.0.0.1:{self._server.sockets[0].getsockname()[1]}"
        variables = {"http_proxy": url, "https_proxy": url, "no_proxy": ""}
        header = b"Basic " + base64.b64encode(f"cli:{password}".encode())
        self._logins.add(header)
        try:
            yield variables | {name.upper(): value for name, value in variables.items()}, password
        finally:
            self._logins.discard(header)


async def _no_tls(host: str) -> ssl.SSLContext:
    raise AssertionError("these routes have no Integration, so nothing is inspected")
