"""Everything that a route can use. `server` builds it from a cluster; tests build it from parts."""

from dataclasses import dataclass

import httpx

from skillberth.audit_store import AuditStore
from skillberth.client import Provisioner
from skillberth.helm_values import GatewaySettings, HelmValues
from skillberth.kube import Api, Informer, Kube, kinds
from skillberth.naming import users_namespace
from skillberth_gateway.agent.runtime import AgentRuntime
from skillberth_gateway.auth.authenticator import Authenticator
from skillberth_gateway.files.keeping import FileStore
from skillberth_gateway.keys.store import KeyStore
from skillberth_gateway.runs.supervisor import Supervisor
from skillberth_gateway.skills.custom import UserSkills
from skillberth_gateway.skills.library import ClusterLibrary
from skillberth_gateway.skills.reload import Reloader
from skillberth_gateway.storage.database import Database
from skillberth_gateway.storage.threads import ThreadStore


@dataclass(frozen=True, slots=True)
class Services:
    values: HelmValues
    authenticator: Authenticator
    kube: Kube
    provisioner: Provisioner
    library: ClusterLibrary
    user_skills: UserSkills
    keys: KeyStore
    reloader: Reloader
    agents: AgentRuntime
    database: Database
    threads: ThreadStore
    files: FileStore
    runs: Supervisor
    http: httpx.AsyncClient  # for the providers that users sign in at
    informers: tuple[Informer, ...] = ()  # all the watches, for readiness
    audit_store: AuditStore | None = None  # None if the Helm value audit.enabled is false

    @property
    def settings(self) -> GatewaySettings:
        return self.values.gateway

    @property
    def user_secrets(self) -> Api:
        """The Secrets that hold users' keys, credentials and sign-ins."""
        return self.kube.api(kinds.SECRET, users_namespace(self.kube.namespace))
