"""Builds the gateway from its cluster and environment, and serves it until it is told to stop."""

import asyncio
import contextlib
import functools
import logging
import signal
import socket
import time
from collections.abc import AsyncIterator
from pathlib import Path

import httpx
import uvicorn
from prometheus_client import Gauge

from skillberth.audit_handover import Handover
from skillberth.audit_outbox import Outbox
from skillberth.audit_store import AuditStore
from skillberth.client import Provisioner
from skillberth.credentials.oauth.calls import http_client
from skillberth.errors import SkillberthError
from skillberth.helm_values import HelmValues
from skillberth.kube import Kube, health, kinds
from skillberth.naming import users_namespace
from skillberth_gateway.agent.runtime import AgentRuntime
from skillberth_gateway.app import create_app
from skillberth_gateway.auth.authenticator import Authenticator
from skillberth_gateway.auth.keys import KeyDirectory, mounted_key
from skillberth_gateway.auth.memberships import Memberships
from skillberth_gateway.auth.oidc import OidcVerifier
from skillberth_gateway.files.keeping import FileStore
from skillberth_gateway.files.objects import Objects
from skillberth_gateway.keys.store import KeyStore
from skillberth_gateway.runs.supervisor import Supervisor
from skillberth_gateway.services import Services
from skillberth_gateway.settings import Environment, bucket_settings
from skillberth_gateway.skills.custom import UserSkills
from skillberth_gateway.skills.library import ClusterLibrary
from skillberth_gateway.skills.reload import Reloader
from skillberth_gateway.storage.database import Database
from skillberth_gateway.storage.threads import ThreadStore
from skillberth_gateway.storage.writes import RecentWrites
from skillberth_gateway.workers.pool import SkillWorkers

_DRAIN_SECONDS = 20  # This is well within the Pod's grace period.
_LAST_REPLIES_SECONDS = 3
# A deleted Pod's successor starts at once. It waits for the volume, because exiting would make it back off.
_PREDECESSOR_SECONDS = 75
# Common proxies drop idle connections sooner, so they never send on one that we have closed.
_KEEP_ALIVE_SECONDS = 75

_STALE = Gauge("skillberth_gateway_cache_stale_seconds", "How long a watch on Kubernetes has been broken.")

_log = logging.getLogger(__name__)


class Server(uvicorn.Server):
    """Uvicorn's server, with a shutdown that lets runs finish."""

    def __init__(self, services: Services, host: str, port: int) -> None:
        super().__init__(
            uvicorn.Config(
                create_app(services),
                host=host,
                port=port,
                log_config=None,
                access_log=False,
                server_header=False,
                lifespan="off",
                ws="none",
                timeout_keep_alive=_KEEP_ALIVE_SECONDS,
            )
        )
        self._runs = services.runs

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        """Keeps listening until the runs have ended, so that only new runs are refused meanwhile."""
        began = time.monotonic()
        await self._runs.drain(_DRAIN_SECONDS)
        left = max(0, _DRAIN_SECONDS - round(time.monotonic() - began))
        self.config.timeout_graceful_shutdown = left + _LAST_REPLIES_SECONDS
        await super().shutdown(sockets)


async def serve(values: HelmValues, environment: Environment) -> None:
    async with _assembled(values, environment) as services, services.runs.running():
        # Uvicorn sends itself the signal again when it has stopped, which would skip our clean-up.
        signal.signal(signal.SIGTERM, lambda *_: None)
        _log.info("serving", extra={"port": environment.listen_port})
        await Server(services, environment.listen_host, environment.listen_port).serve()


@contextlib.asynccontextmanager
async def _assembled(values: HelmValues, environment: Environment) -> AsyncIterator[Services]:
    settings = values.gateway
    if settings.oidc.issuer and not (settings.oidc.audience or settings.oidc.client_id):
        raise SkillberthError("gateway.oidc.issuer needs clientId or audience, or any app's token would do")
    async with contextlib.AsyncExitStack() as stack:
        enter = stack.enter_async_context
        database = await enter(_open_database(environment))
        kube = await enter(await Kube.connect(environment.namespace))
        if audit_store := AuditStore.from_environment():
            # With PostgreSQL, the data folder ends with the Pod.
            handover = Handover(kube, socket.gethostname(), "gateway") if database.shared else None
            folder = environment.data_dir / "audit-outbox"
            await enter(Outbox(await enter(audit_store), folder, "gateway", handover).running())
        provisioner_key = mounted_key(environment.keys_dir / "gateway")
        provisioner = await enter(Provisioner(environment.provisioner_url, provisioner_key))
        writes = RecentWrites(database) if database.shared else None
        library = await enter(ClusterLibrary(kube, values, writes).watching(wait=False))
        workers = await enter(SkillWorkers().running())
        user_skills = UserSkills(library, values, workers)
        stored_keys = KeyStore(kube, library, settings.limits)
        agents = AgentRuntime(
            values,
            library=library,
            provisioner=provisioner,
            checkpointer=database.checkpointer,
            workers=workers,
            custom_skills=user_skills,
            keys=stored_keys,
        )
        keys = KeyDirectory(kube.api(kinds.SECRET, users_namespace(kube.namespace)))
        for informer in (keys.informer, *stored_keys.informers):
            stack.callback(asyncio.create_task(informer.run()).cancel)
        informers = (*library.informers, keys.informer, *stored_keys.informers)
        _STALE.set_function(lambda: health.stale_seconds(informers))
        oidc = None
        if settings.oidc.issuer:
            secret = environment.oidc_client_secret.get_secret_value()
            oidc = OidcVerifier(settings.oidc, await enter(httpx.AsyncClient()), secret)
        admin_key = functools.partial(mounted_key, environment.keys_dir / "gateway-admin")
        objects = open_objects(settings.files.url, None if database.shared else environment.data_dir)
        files = FileStore(database, objects, settings.limits)
        yield Services(
            values=values,
            authenticator=Authenticator(admin_key, keys.find, oidc, Memberships(library)),
            kube=kube,
            provisioner=provisioner,
            library=library,
            user_skills=user_skills,
            keys=stored_keys,
            reloader=Reloader(library),
            agents=agents,
            database=database,
            threads=ThreadStore(database),
            files=files,
            informers=informers,
            audit_store=audit_store,
            http=await enter(http_client()),
            runs=Supervisor(
                database, agents, files, settings.limits, retention_days=settings.thread_retention_days
            ),
        )


def open_objects(url: str, volume: Path | None) -> Objects | None:
    """With PostgreSQL there is no volume, and a folder in the Pod would lose its files at each restart."""
    if url:
        return Objects.at(url, bucket_settings())
    if volume:
        return Objects.in_folder(volume / "files")
    # Refusing to start would break the installs that have PostgreSQL and no bucket.
    _log.warning("uploads and outputs end with their sandbox; set gateway.files.url to keep them")
    return None


def _open_database(environment: Environment) -> contextlib.AbstractAsyncContextManager[Database]:
    """Imports only the driver that is needed."""
    if environment.database_url:
        from skillberth_gateway.storage.postgres import open_postgres

        return open_postgres(environment.database_url.get_secret_value())
    from skillberth_gateway.storage.sqlite import open_sqlite

    return open_sqlite(environment.data_dir, _PREDECESSOR_SECONDS)
