"""Builds a sandbox Pod from a profile. Nothing about a user goes in, so any session can claim the Pod."""

import json
import posixpath
import shlex
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

from skillberth import protocol
from skillberth.helm_values import HelmValues
from skillberth.kube import Obj
from skillberth.mirrors import endpoint_of, open_mirrors
from skillberth.naming import (
    CONFIG_MAP,
    NO_MESH_ANNOTATIONS,
    NO_MESH_LABELS,
    PROFILE_LABEL,
    SANDBOX_ACCOUNT,
    short_hash,
)
from skillberth.net.hosts import Endpoint, literal
from skillberth.resources.integration import IntegrationSpec
from skillberth.resources.profile import SandboxProfileSpec
from skillberth_operator.pods import deerflow, labels, limits, tls_secrets
from skillberth_operator.pods.security import container_security, pod_security

# Only the keeper uses this time, and only if no operator is there to fetch its last audit events.
_GRACE_SECONDS = 30
_SANDBOX_UID, _KEEPER_UID, _FIRST_BROKER_UID = 1000, 10001, 10002
_HTTP_BROKER_UID = 10100
_RUNNER_DIR = "/opt/skillberth"
_KEEPER_SOCKET_DIR = "/run/skillberth/keeper"
_TRUST_DIR = "/etc/skillberth/trust"
_POD_CA_DIR = "/etc/skillberth/pod-ca"
# The keeper fills the folder `skills` of this volume. The sandbox mounts the whole volume one level above
# /mnt/skills, because Kata and gVisor give a `subPath` mount other files than the keeper's.
_SKILLS_VOLUME_IN_KEEPER = "/var/lib/skillberth/skills"
_SKILLS_VOLUME_IN_SANDBOX = posixpath.dirname(protocol.SKILLS_ROOT)
# gVisor shares a Unix socket between containers only on a volume that is annotated like this.
_GVISOR_SHARED_MOUNT = {"share": "pod", "type": "tmpfs", "options": "rw,rprivate"}


@dataclass(frozen=True)
class Template:
    """Everything that a profile's Pods are built from."""

    profile_name: str
    profile: SandboxProfileSpec
    integrations: Mapping[str, IntegrationSpec]
    settings: HelmValues

    @cached_property
    def revision(self) -> str:
        """Changes when Pods must be built anew. A policy, a credential or a timeout does not change it."""
        profile = self.profile
        metadata = [profile.pod_labels, profile.pod_annotations]
        inputs = [self._spec("", None), metadata, profile.workspace.to_json(), self.settings.ca_bundle]
        return short_hash(json.dumps(inputs, sort_keys=True))

    @cached_property
    def names_hosts(self) -> bool:
        return bool(self.profile.egress.hosts) or any(spec.http for spec in self.integrations.values())

    @cached_property
    def has_http_broker(self) -> bool:
        return self.names_hosts or self.profile.user_secrets or self._needs_proxy_for_mirrors

    @cached_property
    def mirrors(self) -> list[Endpoint]:
        return open_mirrors(self.settings.package_mirrors, self.profile.dependencies)

    @cached_property
    def proxied_mirrors(self) -> list[Endpoint]:
        """The egress proxy dials these. The NetworkPolicy opens the others, if they have an address."""
        if not (self.has_http_broker and self.settings.egress.enabled):
            return []
        return [each for each in self.mirrors if not (self.profile.egress.internet and literal(each.host))]

    @cached_property
    def unproxied_npm_mirror(self) -> Endpoint | None:
        """Through any proxy, npm cannot verify a certificate for an address. So it dials that one itself."""
        url = self.settings.package_mirrors.npm
        mirror = endpoint_of(url) if url.startswith("https:") else None
        return mirror if mirror and literal(mirror.host) else None

    @cached_property
    def _needs_proxy_for_mirrors(self) -> bool:
        """A NetworkPolicy cannot follow a name, and the company's proxy would open the internet as well."""
        behind_closed_proxy = bool(self.settings.proxy_variables) and not self.profile.egress.internet
        return self.settings.egress.enabled and any(
            behind_closed_proxy or not literal(each.host) for each in self.mirrors
        )

    @cached_property
    def egress_brokers(self) -> list[str]:
        """The brokers that dial the egress proxy, each with a certificate that only it can read."""
        return [name for name in self._ports if name == protocol.HTTP_BROKER or self.integrations[name].hosts]

    def pod(self, name: str, volume_claim: str | None) -> Obj:
        modes = ",".join(f"{key}={spec.mode}" for key, spec in self._clis.items())
        egress = {labels.EGRESS_BROKERS_ANNOTATION: ",".join(self.egress_brokers)}
        return {
            "metadata": {
                "name": name,
                "labels": {
                    **self.profile.pod_labels,
                    **NO_MESH_LABELS,
                    **labels.SANDBOX,
                    PROFILE_LABEL: self.profile_name,
                    labels.TEMPLATE_LABEL: self.revision,
                },
                "annotations": {
                    "kubectl.kubernetes.io/default-container": "sandbox",
                    **labels.WHILE_WARM_ANNOTATIONS,
                    **self._gvisor_annotations(),
                    **self.profile.pod_annotations,
                    **NO_MESH_ANNOTATIONS,
                    labels.INTEGRATIONS_ANNOTATION: modes,
                    **(egress if self.egress_brokers else {}),
                },
            },
            "spec": self._spec(name, volume_claim),
        }

    def volume_claim(self, name: str) -> Obj:
        workspace = self.profile.workspace
        return {
            "metadata": {"name": name, "labels": {**labels.SANDBOX, PROFILE_LABEL: self.profile_name}},
            "spec": {
                "accessModes": ["ReadWriteOnce"],
                "storageClassName": workspace.storage_class_name,
                "resources": {"requests": {"storage": workspace.size}},
            },
        }

    @cached_property
    def _clis(self) -> dict[str, IntegrationSpec]:
        """An HTTP Integration leaves no trace in the Pod, so a running http-broker can take on a new one."""
        return {name: spec for name, spec in self.integrations.items() if not spec.http}

    @cached_property
    def _ports(self) -> dict[str, int]:
        """The port of every broker, the http-broker included."""
        http = {protocol.HTTP_BROKER: protocol.HTTP_BROKER_PORT} if self.has_http_broker else {}
        return {**self._cli_ports, **http}

    @cached_property
    def _cli_ports(self) -> dict[str, int]:
        brokered = [name for name, spec in self._clis.items() if spec.mode == "broker"]
        brokered.sort(key=lambda name: deerflow.port_order(self.integrations[name]))
        return {name: protocol.FIRST_BROKER_PORT + index for index, name in enumerate(brokered)}

    @cached_property
    def _unbrokered(self) -> list[str]:
        return [name for name in self._clis if name not in self._cli_ports]

    @cached_property
    def _socket_volumes(self) -> list[str]:
        return ["runner-socket", *map(self._socket_volume, self._ports)]

    def _socket_volume(self, broker: str) -> str:
        # The port stands for the name, which could be too long for the key of gVisor's annotations.
        return f"socket-{self._ports[broker]}"

    def _egress_volume(self, broker: str) -> str:
        return f"egress-{self._ports[broker]}"

    def _gvisor_annotations(self) -> dict[str, str]:
        """A RuntimeClass can have any name, so all of them get these. Other runtimes ignore them."""
        volumes = self._socket_volumes if self.profile.runtime_class_name else []
        return {
            f"dev.gvisor.spec.mount.{volume}.{field}": value
            for volume in volumes
            for field, value in _GVISOR_SHARED_MOUNT.items()
        }

    def _spec(self, name: str, volume_claim: str | None) -> Obj:
        profile = self.profile
        pull_secrets = (*self.settings.image_pull_secrets, *profile.image_pull_secrets)
        return {
            "serviceAccountName": SANDBOX_ACCOUNT,
            "automountServiceAccountToken": False,
            "enableServiceLinks": False,
            "terminationGracePeriodSeconds": _GRACE_SECONDS,
            "securityContext": pod_security(_SANDBOX_UID),
            "runtimeClassName": profile.runtime_class_name,
            "priorityClassName": profile.priority_class_name,
            "nodeSelector": profile.node_selector,
            "tolerations": [toleration.to_json() for toleration in profile.tolerations],
            "affinity": profile.affinity.to_json() if profile.affinity else None,
            "imagePullSecrets": [secret.to_json() for secret in pull_secrets],
            # One init container installs the runner and all shims, because each adds a second to the start.
            # A native sidecar would too, so the keeper and the brokers are ordinary containers.
            "initContainers": [self._installer(), *map(self._runtime_installer, self._unbrokered)],
            # The kubelet starts them in this order, and the keeper takes longest to come up.
            "containers": [
                self._keeper(),
                *map(self._cli_broker, self._cli_ports),
                *([self._http_broker()] if self.has_http_broker else []),
                self._sandbox(),
            ],
            "volumes": self._volumes(name, volume_claim),
        }

    def _installer(self) -> Obj:
        mount_points = [
            *(
                f"{_SKILLS_VOLUME_IN_KEEPER}/{posixpath.basename(root)}"
                for root in (protocol.INTEGRATIONS_ROOT, protocol.USER_DATA_ROOT)
            ),
            *map(_integration_dir, self._unbrokered),
        ]
        script = shlex.join(["python", "-m", "skillberth_sandbox.install", _RUNNER_DIR, *mount_points])
        shims = [f"{name}={self.integrations[name].command}={port}" for name, port in self._cli_ports.items()]
        if shims:
            script += f' && python -m skillberth_broker install-shims {protocol.INTEGRATIONS_ROOT} "$@"'
        mounts = [
            _mount("runner", _RUNNER_DIR),
            _mount("integrations", protocol.INTEGRATIONS_ROOT),
            _mount("skills", _SKILLS_VOLUME_IN_KEEPER),
        ]
        command = ["/bin/sh", "-c", script, "install", *shims]
        return self._init_container("install", self.settings.images.runtime, command, mounts)

    def _runtime_installer(self, name: str) -> Obj:
        spec = self.integrations[name]
        command = ["python", "-m", "skillberth_broker", "install-runtime", _runtime_dir(name), spec.command]
        # It has a volume of its own, so that this image cannot replace another Integration's shim.
        mount = _mount(f"runtime-{name}", _integration_dir(name))
        return self._init_container(f"{name}-runtime", spec.image, command, [mount])

    def _init_container(self, name: str, image: str, command: list[str], mounts: list[Obj]) -> Obj:
        return {
            **self._container(name, image, _KEEPER_UID, command, mounts),
            "resources": limits.sidecar_resources(self.profile.installer_resources),
        }

    def _keeper(self) -> Obj:
        mounts = [
            _mount("tls", "/etc/skillberth/tls", read_only=True),
            _mount("skills", _SKILLS_VOLUME_IN_KEEPER),
            _mount("keeper-state", "/var/lib/skillberth/state"),
            _mount("runner-socket", "/run/skillberth/runner"),
            *(_mount(self._socket_volume(name), f"/run/skillberth/brokers/{name}") for name in self._ports),
        ]
        command = ["python", "-m", "skillberth_sandbox.keeper", f"--collect-seconds={_GRACE_SECONDS - 2}"]
        env = {
            "SKILLBERTH_BROKERS": ",".join(self._ports),
            "SKILLBERTH_LOG_LEVEL": self.settings.log_level,
        }
        return {
            **self._container("keeper", self.settings.images.runtime, _KEEPER_UID, command, mounts, env),
            "resources": limits.sidecar_resources(self.profile.keeper_resources),
            "ports": [{"name": "keeper", "containerPort": protocol.PORT}],
        }

    def _broker_env(self, name: str) -> dict[str, str]:
        return {
            "SKILLBERTH_BROKER_PORT": str(self._ports[name]),
            "SKILLBERTH_LOG_LEVEL": self.settings.log_level,
        }

    def _egress_mounts(self, broker: str) -> list[Obj]:
        folder = f"/run/skillberth/{protocol.EGRESS_CERTIFICATE_FOLDER}"
        return (
            [_mount(self._egress_volume(broker), folder, read_only=True)]
            if broker in self.egress_brokers
            else []
        )

    def _http_broker(self) -> Obj:
        name, image = protocol.HTTP_BROKER, self.settings.images.runtime
        mounts = [
            _mount(self._socket_volume(name), _KEEPER_SOCKET_DIR, read_only=True),
            _mount("http-broker-tmp", "/tmp"),
            _mount("pod-ca", f"/run/skillberth/{protocol.POD_CA_FOLDER}", read_only=True),
            *self._egress_mounts(name),
            *self._trust_mounts(),
        ]
        command = ["python", "-m", "skillberth_broker", "serve-http"]
        env = {**self._network_env(), **self._broker_env(name)}
        return {
            **self._container("http-broker", image, _HTTP_BROKER_UID, command, mounts, env),
            "resources": limits.sidecar_resources(self.profile.http_broker_resources),
        }

    def _cli_broker(self, name: str) -> Obj:
        spec, port = self.integrations[name], self._cli_ports[name]
        env = {
            **self._network_env(),
            "SKILLBERTH_INTEGRATION": name,
            "SKILLBERTH_COMMAND": spec.command,
            **self._broker_env(name),
        }
        mounts = [
            _mount(self._socket_volume(name), _KEEPER_SOCKET_DIR, read_only=True),
            _mount(f"tmp-{name}", "/tmp"),
            _mount(f"private-{name}", "/run/skillberth/private"),
            *self._egress_mounts(name),
            *self._trust_mounts(),
        ]
        uid = _FIRST_BROKER_UID + port - protocol.FIRST_BROKER_PORT
        command = ["python", "-m", "skillberth_broker", "serve"]
        # A CLI's Integration may itself be called `http`.
        container = "http-broker-cli" if name == "http" and self.has_http_broker else f"{name}-broker"
        return {
            **self._container(container, spec.image, uid, command, mounts, env),
            "resources": limits.sidecar_resources(spec.resources),
        }

    def _sandbox(self) -> Obj:
        mirrors = self.settings.package_mirrors
        optional = {
            "SKILLBERTH_PATH": ":".join(f"{_runtime_dir(name)}/bin" for name in self._clis),
            "PIP_INDEX_URL": mirrors.pypi,
            "UV_DEFAULT_INDEX": mirrors.pypi,
            "npm_config_registry": mirrors.npm,
            "CONDA_CHANNELS": mirrors.conda,
        }
        env = {
            "HOME": "/home/sandbox",
            **{name: value for name, value in optional.items() if value},
            **deerflow.variables(self._cli_ports.values()),
            **self._network_env(),
            **(
                _http_broker_variables(self.profile.env, self.unproxied_npm_mirror)
                if self.has_http_broker
                else {}
            ),
            **self.profile.env,
            "SKILLBERTH_LIMITS": limits.runner_limits(self.profile),
        }
        mounts = [
            _mount("runner", _RUNNER_DIR, read_only=True),
            _mount("runner-socket", _KEEPER_SOCKET_DIR, read_only=True),
            _mount("skills", _SKILLS_VOLUME_IN_SANDBOX, read_only=True),
            _mount("integrations", protocol.INTEGRATIONS_ROOT, read_only=True),
            *(_mount(f"runtime-{name}", _integration_dir(name), read_only=True) for name in self._unbrokered),
            _mount("user-data", protocol.USER_DATA_ROOT),
            _mount("home", "/home/sandbox"),
            _mount("tmp", "/tmp"),
            *([_mount("pod-ca-certificate", _POD_CA_DIR, read_only=True)] if self.has_http_broker else []),
            *self._trust_mounts(),
        ]
        image = self.profile.image or self.settings.images.sandbox
        return {
            **self._container("sandbox", image, _SANDBOX_UID, ["/bin/sh", f"{_RUNNER_DIR}/run"], mounts, env),
            "resources": limits.sandbox_resources(self.profile),
        }

    def _volumes(self, name: str, volume_claim: str | None) -> list[Obj]:
        workspace = self.profile.workspace
        user_data: Obj = {"emptyDir": {"sizeLimit": workspace.size}}
        if volume_claim:
            user_data = {"persistentVolumeClaim": {"claimName": volume_claim}}
        on_disk = ["runner", "integrations", "skills", "keeper-state", "home", "tmp", *self._socket_volumes]
        on_disk += [f"tmp-{broker}" for broker in self._cli_ports]
        on_disk += [f"runtime-{integration}" for integration in self._unbrokered]
        volumes: list[Obj] = [
            {"name": "tls", "secret": {"secretName": name}},
            {"name": "user-data", **user_data},
            *({"name": volume, "emptyDir": {}} for volume in on_disk),
            *(
                {"name": f"private-{broker}", "emptyDir": {"medium": "Memory", "sizeLimit": "16Mi"}}
                for broker in self._cli_ports
            ),
        ]
        for broker in self.egress_brokers:
            secret = {"secretName": tls_secrets.egress_client_name(name, broker)}
            volumes.append({"name": self._egress_volume(broker), "secret": secret})
        if self.has_http_broker:
            authority = {"secretName": tls_secrets.pod_ca_name(name)}
            without_key = {**authority, "items": [{"key": "tls.crt", "path": "ca.crt"}]}
            volumes += [
                {"name": "pod-ca", "secret": authority},
                {"name": "pod-ca-certificate", "secret": without_key},
                {"name": "http-broker-tmp", "emptyDir": {}},
            ]
        if self.settings.ca_bundle:
            items = [{"key": "ca-bundle.pem", "path": "ca-bundle.pem"}]
            volumes.append({"name": "trust", "configMap": {"name": CONFIG_MAP, "items": items}})
        return volumes

    def _network_env(self) -> dict[str, str]:
        trust = {"SKILLBERTH_CA_BUNDLE": f"{_TRUST_DIR}/ca-bundle.pem"} if self.settings.ca_bundle else {}
        return {**self.settings.proxy_variables, **trust}

    def _trust_mounts(self) -> list[Obj]:
        return [_mount("trust", _TRUST_DIR, read_only=True)] if self.settings.ca_bundle else []

    def _container(
        self,
        name: str,
        image: str,
        uid: int,
        command: list[str],
        mounts: list[Obj],
        env: Mapping[str, str] | None = None,
    ) -> Obj:
        return {
            "name": name,
            "image": image,
            "imagePullPolicy": self.settings.image_pull_policy,
            "command": command,
            # The kubelet expands $(NAME) and shortens $$, so each $ is doubled to keep a value as written.
            "env": [{"name": key, "value": value.replace("$", "$$")} for key, value in (env or {}).items()],
            "volumeMounts": mounts,
            "securityContext": container_security(uid),
            "terminationMessagePolicy": "FallbackToLogsOnError",
        }


def _http_broker_variables(profile_env: Mapping[str, str], npm_mirror: Endpoint | None) -> dict[str, str]:
    """These replace the company's proxy in the sandbox. The http-broker uses that one in turn."""
    proxy = f"http://127.0.0.1:{protocol.HTTP_BROKER_PORT}"
    # Many servers print 0.0.0.0 as their own address, and it leads to the sandbox itself too.
    lower = {"http_proxy": proxy, "https_proxy": proxy, "no_proxy": "localhost,127.0.0.1,::1,0.0.0.0"}
    # Clients differ in which spelling they prefer, so one that the profile sets must hold for both.
    lower |= {name.lower(): value for name, value in profile_env.items() if name.lower() in lower}
    upper = {name.upper(): value for name, value in lower.items()}
    npm = {"npm_config_noproxy": f"{lower['no_proxy']},{npm_mirror.host}"} if npm_mirror else {}
    return {**lower, **upper, **npm, "SKILLBERTH_POD_CA": f"{_POD_CA_DIR}/ca.crt"}


def _integration_dir(integration: str) -> str:
    return f"{protocol.INTEGRATIONS_ROOT}/{integration}"


def _runtime_dir(integration: str) -> str:
    return f"{_integration_dir(integration)}/runtime"


def _mount(volume: str, path: str, *, read_only: bool = False) -> Obj:
    return {"name": volume, "mountPath": path, "readOnly": read_only}
