"""What all connections of one proxy work with."""

import ssl
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field

from skillberth_broker.keeper_link import KeeperConnection
from skillberth_broker.limits import CallLimits
from skillberth_broker.proxy.routes import Routes
from skillberth_broker.proxy.upstream import Upstream


@dataclass
class ProxyContext:
    link: KeeperConnection
    limits: CallLimits
    upstream: Upstream
    knows_login: Callable[[bytes | None], bool]  # It is given the header Proxy-Authorization.
    tls_for: Callable[[str], Awaitable[ssl.SSLContext]]  # It gives the certificate to answer with for a host.
    routes: Routes = field(default_factory=lambda: Routes(None, {}))
