"""Starts the provisioner, and stops it without dropping a call."""

import asyncio
import contextlib
import gc
import logging
import signal
from collections.abc import Iterator
from pathlib import Path

import uvicorn
import uvloop
from pydantic_settings import BaseSettings, SettingsConfigDict
from starlette.middleware.body_limit import RequestBodyLimitMiddleware

from skillberth import install, logs
from skillberth.kube import Kube
from skillberth.tls import Identity
from skillberth_provisioner import api, mcp_tools, metrics
from skillberth_provisioner.audit_route import add_audit_route
from skillberth_provisioner.cache import Cache
from skillberth_provisioner.front import Front
from skillberth_provisioner.keepers import Keepers
from skillberth_provisioner.keys import Keys
from skillberth_provisioner.relay import Relay
from skillberth_provisioner.sessions import Sessions

_DRAIN_SECONDS = 3.0  # for every node to learn that this replica has left the Service
_FINISH_SECONDS = 610  # a command's default deadline, and a little more
_KEEP_ALIVE_SECONDS = 620  # above that of clients and load balancers, so that they close first
_LARGEST_API_BODY = 2**20

_log = logging.getLogger("skillberth_provisioner")


class Settings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="SKILLBERTH_")

    namespace: str | None = None
    keys_dir: Path = Path("/etc/skillberth/keys")
    tls_dir: Path = Path("/etc/skillberth/tls")
    listen_host: str = ""  # every address, IPv4 and IPv6
    listen_port: int = 8002


class _Server(uvicorn.Server):
    @contextlib.contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield  # uvicorn would stop listening at once, while the Service still sends callers here


async def serve(settings: Settings) -> None:
    values = install.values()
    async with await Kube.connect(settings.namespace) as kube:
        keys, cache = Keys(settings.keys_dir), Cache(kube)
        cache.keys.store.subscribe(keys.on_secret)
        metrics.STALE_SECONDS.set_function(
            lambda: max(informer.stale_seconds for informer in cache.informers)
        )
        sessions = Sessions(cache, keys)
        keepers = Keepers(sessions, Identity(settings.tls_dir))
        mcp = mcp_tools.manager(keepers, cache.catalog)
        app, router = api.application()
        api.add_session_routes(router, cache, sessions, keys, values.get("provisioner", {}).get("url", ""))
        add_audit_route(router, kube, cache, values)
        app.include_router(router)
        front = Front(
            RequestBodyLimitMiddleware(app, _LARGEST_API_BODY),
            Relay(sessions, keepers, mcp.handle_request),
            keys,
            lambda: cache.synced,
        )
        gc.freeze()  # what is imported lives for ever, and walking it would stall calls
        async with contextlib.AsyncExitStack() as stack:
            stack.push_async_callback(keepers.close)
            await stack.enter_async_context(mcp.run())
            tasks = await stack.enter_async_context(asyncio.TaskGroup())
            for informer in cache.informers:
                stack.callback(tasks.create_task(informer.run()).cancel)
            await _listen(front, settings)


async def _listen(front: Front, settings: Settings) -> None:
    server = _Server(
        uvicorn.Config(
            front,
            host=settings.listen_host,
            port=settings.listen_port,
            interface="asgi3",
            lifespan="off",
            ws="none",
            log_config=None,
            access_log=False,  # paths hold tokens
            server_header=False,
            proxy_headers=False,
            timeout_keep_alive=_KEEP_ALIVE_SECONDS,
            timeout_graceful_shutdown=_FINISH_SECONDS,
        )
    )
    loop = asyncio.get_running_loop()

    def drain() -> None:
        _log.info("shutting down once running calls have finished")
        front.draining = True
        loop.call_later(_DRAIN_SECONDS, setattr, server, "should_exit", True)

    for stop in (signal.SIGTERM, signal.SIGINT):
        loop.add_signal_handler(stop, drain)
    _log.info("listening", extra={"port": settings.listen_port})
    await server.serve()


if __name__ == "__main__":
    logs.configure("provisioner")
    uvloop.run(serve(Settings()))
