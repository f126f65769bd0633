"""The operator's environment, and the Helm values that shape sandbox Pods."""

import socket
from pathlib import Path

from pydantic import Field
from pydantic_settings import BaseSettings, SettingsConfigDict

from skillberth.resources.base import Model, SecretRef


class Environment(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="SKILLBERTH_")

    namespace: str | None = None
    pod_name: str = Field(default_factory=socket.gethostname)
    port: int = 8000
    tls_dir: Path = Path("/etc/skillberth/tls")
    ca_dir: Path = Path("/etc/skillberth/ca")


class Images(Model):
    runtime: str
    sandbox: str


class PackageMirrors(Model):
    pypi: str = ""
    npm: str = ""


class NetworkSettings(Model):
    enabled: bool = True
    cluster_cidrs: tuple[str, ...] = ()
    dns_cidrs: tuple[str, ...] = ()


class PodSettings(Model):
    images: Images
    image_pull_policy: str = "IfNotPresent"
    image_pull_secrets: tuple[SecretRef, ...] = ()
    log_level: str = "info"
    proxy_variables: dict[str, str] = Field(default_factory=dict)
    ca_bundle: str = ""
    package_mirrors: PackageMirrors = Field(default_factory=PackageMirrors)
    network_policy: NetworkSettings = Field(default_factory=NetworkSettings)
