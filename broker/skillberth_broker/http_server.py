"""The broker's HTTP server. It asks for no key, because it listens on loopback, inside the sandbox's Pod."""

import base64
import json
import logging
import socket
import socketserver
import threading
from contextlib import suppress
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from typing import Any

from skillberth_broker.callers import EXEC_OUTPUT_LIMIT, BufferedCaller, CallerGoneError, ShimCaller
from skillberth_broker.calls import Broker
from skillberth_broker.execution import threads
from skillberth_broker.limits import PARALLEL_CALLS, QUEUE_SECONDS
from skillberth_broker.shim import shim

_REQUEST_LIMIT = 1 << 20
_MOST_CONNECTIONS = 128

_log = logging.getLogger(__name__)


class Server(socketserver.ThreadingTCPServer):
    allow_reuse_address = True
    request_queue_size = 1024

    def __init__(self, port: int, broker: Broker) -> None:
        super().__init__(("127.0.0.1", port), _Handler)
        self.broker = broker
        # Each buffered reply can be megabytes, and is held until its caller has read it.
        self.buffers = threading.Semaphore(PARALLEL_CALLS)
        self._connections = threading.Semaphore(_MOST_CONNECTIONS)

    def process_request(self, request: Any, client_address: Any) -> None:
        self._connections.acquire()  # Further callers wait in the kernel's backlog.
        threads.start(lambda: self.process_request_thread(request, client_address))

    def shutdown_request(self, request: Any) -> None:
        super().shutdown_request(request)
        self._connections.release()

    def handle_error(self, request: Any, client_address: Any) -> None:
        _log.exception("a request failed")


class _Handler(BaseHTTPRequestHandler):
    server: Server
    timeout = 30
    disable_nagle_algorithm = True

    def handle(self) -> None:
        with suppress(CallerGoneError, ConnectionError, TimeoutError):
            super().handle()
            self._discard_unread_input()

    def do_GET(self) -> None:
        if self.path == "/v1/health":
            self._reply(HTTPStatus.OK, {"ok": True})
        else:
            self._reply(HTTPStatus.NOT_FOUND, {"error": "no such path; use POST /v1/exec"})

    def do_POST(self) -> None:
        length = self.headers.get("Content-Length", "0")
        if self.path not in ("/v1/exec", shim.PATH):
            self._reply(HTTPStatus.NOT_FOUND, {"error": "no such path; use POST /v1/exec"})
        elif "Origin" in self.headers:  # A web page in the sandbox's browser must not act as the user.
            self._reply(HTTPStatus.FORBIDDEN, {"error": "calls from web pages are refused"})
        elif not (length.isascii() and length.isdigit() and len(length) < 20):
            self._reply(HTTPStatus.BAD_REQUEST, {"error": "Content-Length must be a number"})
        elif int(length) > _REQUEST_LIMIT or (int(length) == 0 and self.path != shim.PATH):
            problem = "the request must be 1 byte to 1 MiB; the shim takes files and stdin of any size"
            self._reply(HTTPStatus.REQUEST_ENTITY_TOO_LARGE, {"error": problem})
        elif len(body := self.rfile.read(int(length))) < int(length):
            raise CallerGoneError
        elif self.path == shim.PATH:
            self._stream(body)
        else:
            self._exec(body)

    def _stream(self, body: bytes) -> None:
        arguments = body.decode("utf-8", "surrogateescape").split("\0")[:-1]
        self.wfile.write(shim.ACCEPTED)
        caller = ShimCaller(self.connection)
        caller.finish(self.server.broker.handle(arguments, caller))

    def _exec(self, body: bytes) -> None:
        try:
            arguments, stdin = _parse_exec(body)
        except (ValueError, TypeError, KeyError, RecursionError):
            problem = 'send JSON like {"args": ["strings without NUL"], "stdin_b64": "optional base64"}'
            self._reply(HTTPStatus.BAD_REQUEST, {"error": problem})
            return
        if not self.server.buffers.acquire(timeout=QUEUE_SECONDS):
            self._reply(HTTPStatus.SERVICE_UNAVAILABLE, {"error": "the broker is busy; try again"})
            return
        try:
            caller = BufferedCaller(stdin, self.connection)
            code = self.server.broker.handle(arguments, caller)
            if caller.truncated:
                caller.notice(
                    b"\n(broker): Output was cut at %d MiB. Use the shim.\n" % (EXEC_OUTPUT_LIMIT >> 20)
                )
            # The JSON is put together by hand, because json.dumps would copy megabytes twice more.
            stdout, stderr = (
                base64.b64encode(caller.streams.pop(kind)) for kind in (shim.STDOUT, shim.STDERR)
            )
            head = json.dumps({"exit_code": code, "truncated": caller.truncated})[:-1].encode()
            self._send(
                HTTPStatus.OK, head + b', "stdout_b64": "', stdout, b'", "stderr_b64": "', stderr, b'"}'
            )
        finally:
            self.server.buffers.release()

    def _reply(self, status: HTTPStatus, body: dict[str, Any]) -> None:
        self._send(status, json.dumps(body).encode())

    def _send(self, status: HTTPStatus, *pieces: bytes) -> None:
        self.send_response_only(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(sum(map(len, pieces))))
        self.end_headers()
        self.wfile.writelines(pieces)

    def _discard_unread_input(self) -> None:
        """Closing with unread input would reset the connection, and the caller could lose the reply."""
        with suppress(OSError):
            self.connection.shutdown(socket.SHUT_WR)
            while self.connection.recv(shim.CHUNK):
                pass

    def log_message(self, *_: Any, **__: Any) -> None:
        """Logs nothing, because untrusted code in the sandbox writes the requests."""


def _parse_exec(body: bytes) -> tuple[list[str], bytes]:
    request = json.loads(body)
    arguments = request["args"]
    if not isinstance(arguments, list) or b"\0" in "".join(arguments).encode():
        raise ValueError
    return arguments, base64.b64decode("".join(str(request.get("stdin_b64") or "").split()), validate=True)
