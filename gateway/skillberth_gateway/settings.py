"""What the gateway is told: the Helm value `gateway`, and its environment."""

from pathlib import Path

from pydantic import ConfigDict, Field, PositiveFloat, PositiveInt, SecretStr
from pydantic_settings import BaseSettings, SettingsConfigDict

from skillberth.resources.base import Model

MIB = 2**20


class Limits(Model):
    model_config = ConfigDict(extra="forbid")  # a misspelt limit must not be ignored

    body_bytes: PositiveInt = 4 * MIB
    page_bytes: PositiveInt = 32 * MIB
    upload_bytes: PositiveInt = 100 * MIB
    concurrent_uploads: PositiveInt = 4
    secrets: PositiveInt = 32
    secret_bytes: PositiveInt = 16 * 1024
    metadata_bytes: PositiveInt = 16 * 1024
    runs: PositiveInt = 100
    runs_per_user: PositiveInt = 10
    run_seconds: PositiveFloat = 3600
    skills_per_user: PositiveInt = 200


class OidcSettings(Model):
    issuer: str = ""
    client_id: str = ""
    audience: str = ""
    scopes: tuple[str, ...] = ("openid", "profile", "email")
    user_claim: str = "sub"
    groups_claim: str = "groups"
    admin_groups: frozenset[str] = frozenset()


class GatewaySettings(Model):
    url: str = ""
    oidc: OidcSettings = Field(default_factory=OidcSettings)
    limits: Limits = Field(default_factory=Limits)


class Environment(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="SKILLBERTH_", env_ignore_empty=True)

    namespace: str | None = None
    provisioner_url: str = "http://skillberth-provisioner:8002"
    database_url: SecretStr | None = None
    data_dir: Path = Path("/var/lib/skillberth")
    keys_dir: Path = Path("/etc/skillberth/keys")
    # Not SKILLBERTH_GATEWAY_PORT, which Kubernetes sets for the Service of that name.
    listen_host: str = "0.0.0.0"
    listen_port: int = 8001
