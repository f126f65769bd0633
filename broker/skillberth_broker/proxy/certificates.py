"""Certificates for the hosts whose connections are opened, signed by a CA that only this Pod trusts."""

import asyncio
import logging
import ssl
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from skillberth.net.dialer import DialError
from skillberth_broker.proxy.server_names import agrees

_CACHED_HOSTS = 64
_ISSUE_SECONDS = 30

_log = logging.getLogger(__name__)


class HostCertificates:
    """`folder` has the CA's `tls.crt` and `tls.key`."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._contexts: dict[str, ssl.SSLContext] = {}
        # With one thread, a flood of new hosts starts only one process at a time.
        self._issuing = ThreadPoolExecutor(max_workers=1)
        self._issuing.submit(int)  # This starts the thread, before commands can use up the Pod's processes.

    async def context_for(self, host: str) -> ssl.SSLContext:
        if known := self._contexts.get(host):
            return known
        return await asyncio.wrap_future(self._issuing.submit(self._add, host))

    def _add(self, host: str) -> ssl.SSLContext:
        if host not in self._contexts:  # Another connection may have asked for the same host just before.
            self._contexts[host] = self._new_context(host)
            if len(self._contexts) > _CACHED_HOSTS:
                del self._contexts[next(iter(self._contexts))]
        return self._contexts[host]

    def _new_context(self, host: str) -> ssl.SSLContext:
        def check_name(_: object, name: str | None, __: object) -> int | None:
            return None if agrees(name, host) else ssl.ALERT_DESCRIPTION_UNRECOGNIZED_NAME

        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.set_alpn_protocols(["http/1.1"])
        context.sni_callback = check_name
        context.num_tickets = 0
        command = [sys.executable, "-m", "skillberth_broker.proxy.issuer", str(self._folder), host]
        try:
            with tempfile.NamedTemporaryFile() as file:  # Python loads a certificate only from a file.
                subprocess.run(command, stdout=file, check=True, timeout=_ISSUE_SECONDS)
                context.load_cert_chain(file.name)
        except (OSError, subprocess.SubprocessError) as error:
            _log.error("no certificate was made: %s", error)
            raise DialError(
                f"no certificate for {host} could be made; the http-broker's log says why"
            ) from None
        return context
