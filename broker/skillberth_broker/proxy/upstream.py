"""Opens the connection to a server: through the egress proxy for a named host, and otherwise directly."""

import asyncio
import os
import ssl
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

import h11

from skillberth import protocol
from skillberth.net import dialer
from skillberth.net.dialer import CONNECT_SECONDS, DialError, PlainConnection, ProxyRefusedError
from skillberth.net.hosts import Endpoint
from skillberth.net.http1 import Streams
from skillberth.tls import Identity
from skillberth_broker.policy.verdicts import Refused, RefusedError
from skillberth_broker.proxy.routes import Direct, Inspected, Route, Routes, closed

# A Service can send a connection to a replica that has just died, and the next one to another.
_RETRY_PAUSES = (0.05, 0.25, 1.0)
_PROXY_CONNECT_SECONDS = 3


class Upstream:
    """`certificate` is the folder with this sidecar's client certificate for the egress proxy."""

    def __init__(self, certificate: Path) -> None:
        self._identity = Identity(certificate)

    async def tunnel(self, routes: Routes, route: Route, destination: Endpoint) -> Streams:
        if isinstance(route, Direct):
            return await dialer.tunnel(destination, await _direct_targets(routes, "https", destination))
        assert routes.egress is not None
        try:
            return await dialer.request_tunnel(await self._egress_proxy(routes.egress), destination, [])
        except ProxyRefusedError as error:
            message = error.reply.reason.decode("latin-1")
            if error.reply.status_code == 403:
                raise RefusedError(Refused("Host", message)) from None
            raise DialError(message) from None
        except (OSError, h11.ProtocolError):
            raise DialError("the egress proxy ended the connection; try again") from None

    async def plain(self, routes: Routes, route: Route, destination: Endpoint) -> PlainConnection:
        if isinstance(route, Direct):
            return await dialer.plain(destination, await _direct_targets(routes, "http", destination))
        return PlainConnection(await self.tunnel(routes, route, destination), "", [])

    async def verified(self, routes: Routes, route: Route, destination: Endpoint, ca_bundle: str) -> Streams:
        """A connection to a server that has proved to be this host, whatever DNS said of its address."""
        reader, writer = await self.tunnel(routes, route, destination)
        try:
            await writer.start_tls(
                _trusting(ca_bundle), server_hostname=destination.host, ssl_handshake_timeout=CONNECT_SECONDS
            )
            if await _has_sent_data(reader):
                raise DialError(f"{destination} sent data before it was asked; that may be forged")
        except BaseException as error:
            writer.close()
            if isinstance(error, ssl.SSLCertVerificationError):
                is_integration = isinstance(route, Inspected)
                setting = "the Integration's http.caBundle" if is_integration else "the Helm value caBundle"
                raise DialError(
                    f"the certificate of {destination} is not trusted ({error.verify_message}); "
                    f"for a private CA, an admin can set {setting}"
                ) from None
            raise dialer.unreachable(destination, error) if isinstance(error, OSError) else error from None
        return reader, writer

    async def _egress_proxy(self, egress: protocol.Egress) -> Streams:
        fix = "an admin should look at the Deployment skillberth-egress"
        if not egress["proxy"]:
            raise DialError(f"the egress proxy has no address; {fix}")
        address = Endpoint.parse(egress["proxy"], protocol.EGRESS_PORT)
        for pause in (0, *_RETRY_PAUSES):
            await asyncio.sleep(pause)
            try:
                async with asyncio.timeout(_PROXY_CONNECT_SECONDS):
                    return await dialer.connect(address, self._identity.context(), protocol.EGRESS_NAME)
            except OSError:
                continue
        raise DialError(f"the egress proxy does not answer; try again, or {fix}")


async def _has_sent_data(reader: asyncio.StreamReader) -> bool:
    """Bytes from before a handshake stay in the reader, where they would pass for the server's own."""
    with suppress(TimeoutError):
        async with asyncio.timeout(0):
            return bool(await reader.read(1))
    return False


async def _direct_targets(routes: Routes, scheme: str, destination: Endpoint) -> list[str]:
    if routes.egress and routes.egress["internet"] and dialer.proxy_for(scheme, destination):
        # The sandbox could ask the company's proxy itself, and often only that proxy can resolve a name.
        return [destination.host]
    if addresses := routes.open_among(await dialer.resolve(destination)):
        return dialer.in_dialling_order(addresses)
    raise RefusedError(closed(destination))


@lru_cache(maxsize=32)
def _trusting(ca_bundle: str) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
    context.set_alpn_protocols(["http/1.1"])
    # The folder's certificates are read when they are needed. Reading all of them takes tens of milliseconds.
    context.load_verify_locations(
        cafile=os.environ.get("SKILLBERTH_CA_BUNDLE"),
        capath=ssl.get_default_verify_paths().openssl_capath,
        cadata=ca_bundle or None,
    )
    return context
