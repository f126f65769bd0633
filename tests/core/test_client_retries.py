"""The provisioner's client while the only replica is replaced."""

import asyncio
import json

import pytest

from skillberth.client import Provisioner, ProvisionerError, exchange
from tests.support.waiting import eventually

URL = "http://provisioner.test/s/box/token"
DATA = {"status": "completed", "exit_code": 0, "content": "text"}
REPLY = json.dumps({"sandbox_id": "box", "sandbox_url": URL, "status": "Running", "data": DATA}).encode()


async def replica(port, requests, *, drops=0):
    """A server that dies during its first `drops` calls, and answers the rest."""

    async def serve(reader, writer):
        requests.append(await reader.readuntil(b"}"))
        if len(requests) > drops:
            writer.write(b"HTTP/1.1 200 OK\r\nConnection: close\r\n\r\n" + REPLY)
        writer.close()

    return await asyncio.start_server(serve, "127.0.0.1", port)


async def test_a_command_waits_for_the_next_replica_and_runs_once(unused_tcp_port, monkeypatch):
    attempts, requests, send = [], [], exchange.Connections._send_once
    monkeypatch.setattr(exchange, "_LONGEST_PAUSE", 0.01)
    monkeypatch.setattr(exchange.Connections, "_send_once", lambda *given: attempts.append(1) or send(*given))
    async with Provisioner(f"http://127.0.0.1:{unused_tcp_port}", "key") as client:
        call = asyncio.create_task(client.attach(URL).run("true"))
        await eventually(lambda: len(attempts) > 10 or call.done())
        async with await replica(unused_tcp_port, requests):
            assert ((await call).exit_code, len(requests)) == (0, 1)


async def test_a_provisioner_that_stays_away_is_reported(unused_tcp_port):
    async with Provisioner(f"http://127.0.0.1:{unused_tcp_port}", "key", retry_seconds=0.1) as client:
        with pytest.raises(ProvisionerError, match="cannot reach the provisioner"):
            await client.list()


@pytest.mark.parametrize(
    ("call", "repeated"),
    [
        (lambda client: client.create("box"), True),
        (lambda client: client.attach(URL).read_text("file"), True),
        (lambda client: client.attach(URL).run("true"), False),
        (lambda client: client.attach(URL).write_text("file", "more", append=True), False),
    ],
    ids=["create", "read", "command", "append"],
)
async def test_a_call_that_broke_off_is_repeated_only_if_that_is_harmless(unused_tcp_port, call, repeated):
    requests = []
    async with (
        await replica(unused_tcp_port, requests, drops=1),
        Provisioner(f"http://127.0.0.1:{unused_tcp_port}", "key") as client,
    ):
        [result] = await asyncio.gather(call(client), return_exceptions=True)
    assert (len(requests), isinstance(result, ProvisionerError)) == (1 + repeated, not repeated)


@pytest.mark.parametrize("url", ["provisioner:8002", "http://provisioner:port", "http://[::1"])
def test_a_malformed_url_is_refused_with_an_example(url):
    with pytest.raises(ProvisionerError, match="must look like"):
        Provisioner(url, "key")
