"""The real gateway for a browser test, with an API server in memory and a folder in place of the sandbox."""

import contextlib
from dataclasses import dataclass

import httpx

from skillberth.kube import kinds
from tests.support import objects
from tests.support.agent_world import FolderSandbox
from tests.support.gateway_server import NoSandboxes, gateway, key_of
from tests.support.stored_keys import put_profile
from tests.support.stub_api import AdmittingKube, MovedClock


class _OneSandbox(NoSandboxes):
    def __init__(self, sandbox):
        super().__init__()
        self._sandbox = sandbox

    async def get(self, sandbox_id, **_):
        return self._sandbox

    create = get


@dataclass
class Site:
    url: str
    kube: AdmittingKube
    sandbox: FolderSandbox
    api: httpx.Client  # calls the gateway as alice
    _library: object
    _portal: object

    def serve_skill(self, name, **status):
        """Stores a public Skill, and has the gateway see it as its watch would."""
        skill = self.kube.put(kinds.SKILL, objects.skill(name, status=status))
        self._portal.call(self._library.remember_skill, skill)

    def block(self, **spec):
        block = self.kube.put(kinds.SKILL_BLOCK, objects.stored("ban", spec))
        self._portal.call(self._library.blocks.store.put, block)


@contextlib.contextmanager
def console_site(portal, folder, model_url, values=None, provisioner=None):
    """`portal` runs the gateway in another thread."""
    kube, sandbox = AdmittingKube(MovedClock()), FolderSandbox(folder)
    provisioner = provisioner or _OneSandbox(sandbox)
    serving = gateway(folder, model_url, values=values, kube=kube, provisioner=provisioner)
    options = {"headers": {"X-API-Key": key_of("alice")}, "trust_env": False, "timeout": 60}
    with (
        portal.wrap_async_context_manager(serving) as served,
        httpx.Client(base_url=f"{served.url}/api", **options) as api,
    ):
        put_profile(served, userSecrets=True)
        yield Site(served.url, kube, sandbox, api, served.services.library, portal)
