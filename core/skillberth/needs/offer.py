"""What a SandboxProfile offers to skills, as far as resources tell. Nothing is resolved or dialled."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Self

from skillberth.helm_values import HelmValues
from skillberth.needs.model import Installer
from skillberth.net.hosts import HTTPS_PORT, Endpoint, HostPattern, is_internal_name, named_hosts
from skillberth.resources.profile import dependencies_mode


@dataclass(frozen=True, slots=True)
class Offer:
    profile: str
    image: str
    dependencies: str
    internet: bool
    hosts: tuple[HostPattern, ...]
    has_address_rules: bool  # They may open a host, but only resolving its name would tell.
    installers: frozenset[Installer]  # those that may reach a registry
    commands: frozenset[str]  # of its Integrations
    variables: frozenset[str]  # that its Integrations set
    takes_stored_keys: bool
    has_writable_copies: bool

    @classmethod
    def of(
        cls, name: str, spec: Mapping[str, Any], integrations: Iterable[Mapping[str, Any]], values: HelmValues
    ) -> Self:
        """`integrations` are the specs of those that the sandbox holds."""
        held, egress, mirrors = list(integrations), spec.get("egress", {}), values.package_mirrors
        internet = egress.get("internet", True) or not values.network_policy.enabled
        brokered = [host for each in held for host in each.get("http", {}).get("hosts", ())]
        filled = [variable for each in held for variable in each.get("credentials", {}).get("env", ())]
        # Any rule may be the one that opens a registry.
        has_way_out = internet or bool(egress.get("hosts") or egress.get("allow"))
        mirrored: dict[Installer, str] = {"python": mirrors.pypi, "npm": mirrors.npm, "conda": mirrors.conda}
        return cls(
            profile=name,
            image=spec.get("image") or values.images.sandbox,
            dependencies=dependencies_mode(spec.get("dependencies")),
            internet=internet,
            hosts=named_hosts([*egress.get("hosts", ()), *brokered]),
            has_address_rules=bool(egress.get("allow")),
            installers=frozenset(installer for installer, url in mirrored.items() if url or has_way_out),
            commands=frozenset(each["command"] for each in held if "command" in each),
            variables=frozenset(filled),
            takes_stored_keys=spec.get("userSecrets", False),
            has_writable_copies=spec.get("writableSkills", True),
        )

    @property
    def has_office_image(self) -> bool:
        """Only the image's name can tell, since its content is not known here."""
        return "office" in self.image.rpartition("/")[2]

    def opens(self, entry: str) -> bool:
        try:
            host, port = Endpoint.parse(entry, HTTPS_PORT)
        except ValueError:
            return False
        is_named = any(pattern.matches(host, port) for pattern in self.hosts)
        return is_named or (self.internet and not is_internal_name(host))
