"""Which way a connection to a host takes. Pure."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from ipaddress import ip_network

from skillberth.net.hosts import Address, Endpoint, is_public, literal, named_hosts
from skillberth.protocol import Egress, IntegrationState, KeyState
from skillberth_broker.policy.verdicts import Refused


@dataclass(frozen=True)
class Inspected:
    """The host belongs to an HTTP Integration, so each request to it is opened and judged."""

    integration: str


@dataclass(frozen=True)
class Named:
    """An admin has listed the host, and the egress proxy dials it."""

    rule = "egress.hosts"


@dataclass(frozen=True)
class Direct:
    """The Pod dials the host itself, at addresses that its NetworkPolicy opens.

    The broker shares the sandbox's network, so this opens nothing more, and closes nothing that worked.
    """

    rule = "egress"


Route = Inspected | Named | Direct


class Routes:
    """Without `egress`, nothing can be reached."""

    def __init__(
        self,
        egress: Egress | None,
        integrations: Mapping[str, IntegrationState],
        keys: Mapping[str, KeyState] | None = None,
    ) -> None:
        self.egress, self.integrations = egress, integrations
        self._keys = [(name, key, named_hosts(key["hosts"])) for name, key in (keys or {}).items()]
        self._internet = bool(egress and egress["internet"])
        self._named = named_hosts(egress["hosts"] if egress else ())
        self._ranges = [ip_network(cidr, strict=False) for cidr in egress["cidrs"]] if egress else []
        owned = [
            (pattern, name)
            for name, state in sorted(integrations.items())
            for pattern in named_hosts(state.get("hosts", ()))
        ]
        self._owned = sorted(owned, key=lambda entry: entry[0].precision, reverse=True)

    def to(self, destination: Endpoint) -> Route | Refused:
        if self.egress is None:
            return Refused(
                "Unavailable", "This sandbox has not been granted any host yet. Try again shortly."
            )
        for pattern, name in self._owned:
            if pattern.matches(*destination):
                return Inspected(name)
        if any(pattern.matches(*destination) for pattern in self._named):
            return Named()
        if address := literal(destination.host):
            return Direct() if self.open_among([address]) else closed(destination)
        return Direct() if self._internet or self._ranges else closed(destination)

    def keys_for(self, destination: Endpoint) -> dict[str, KeyState]:
        """The stored keys that name this host. They have no say in whether it can be reached."""
        return {
            name: key
            for name, key, patterns in self._keys
            if any(pattern.matches(*destination) for pattern in patterns)
        }

    def still_permit(self, earlier: "Routes", destination: Endpoint) -> bool:
        """Whether a connection that the earlier routes permitted may stay open."""
        route = self.to(destination)
        if route != earlier.to(destination):
            return False
        # A direct connection was permitted for its address, which only the dialler knew.
        return not isinstance(route, Direct) or (
            self._internet >= earlier._internet and set(self._ranges) >= set(earlier._ranges)
        )

    def open_among(self, addresses: Sequence[Address]) -> list[Address]:
        """The addresses that the Pod may dial itself."""
        return [
            address
            for address in addresses
            if (self._internet and is_public(address)) or any(address in cidr for cidr in self._ranges)
        ]


def closed(destination: Endpoint) -> Refused:
    message = f"This sandbox may not reach {destination}. An admin can add it to the profile's egress.hosts."
    return Refused("Host", message, missing_rule=str(destination))
