"""What an HTTP Integration costs: a call, a connection, a download, a warm claim, and memory."""

import json
import os
from collections.abc import AsyncIterator
from pathlib import Path
from statistics import median

import trustme

from benchmarks import mitmproxy_baseline, processor_time, start
from benchmarks.figures import Row, duration
from benchmarks.mitmproxy_baseline import Mitmproxy
from benchmarks.rig import Rig
from skillberth.client import Sandbox
from tests.e2e.harness import install
from tests.support.api_server import ApiServer

_CLIENT = Path(__file__).with_name("http_client.py").read_text()
_INTEGRATIONS = ["noop", "api"]
_FLAT_MIB = 16  # Memory counts as flat if a download raises its peak by no more than this.


async def measure(rig: Rig) -> AsyncIterator[Row]:
    release, host, token = rig.release, install.host_ip(), os.urandom(20).hex()
    authority = trustme.CA()
    ca = authority.cert_pem.bytes().decode()
    with (
        ApiServer(authority.issue_cert(host), host) as api,
        mitmproxy_baseline.running(host, ca, token) as mitmproxy,
    ):
        address = f"{host}:{api.port}"
        release.apply("Secret", "api", stringData={"token": token})
        spec = {
            "http": {"hosts": [address], "caBundle": ca},
            "credentials": {
                "provider": "secret",
                "secretRef": {"name": "api"},
                "env": {"API_TOKEN": "token"},
            },
            "policy": {"allow": ["GET /**"], "callsPerMinute": 1_000_000},
        }
        release.apply("Integration", "api", spec=spec)
        for name in _INTEGRATIONS:
            release.wait_ready("Integration", name)
        # This lets the sandbox make the baselines' calls. The http-broker still uses the egress proxy.
        egress = {"allow": [{"cidr": f"{host}/32", "ports": [api.port, mitmproxy.port]}]}
        box = await rig.sandbox(release.profile(integrations=_INTEGRATIONS, egress=egress))
        client = _Client(rig, box, api, token, routes(address, ca, f"{host}:{mitmproxy.port}", mitmproxy.ca))
        pod = release.get("SandboxSession", box.id)["status"]["podName"]

        direct, brokered, baseline = await client.seconds("first-call", 1)
        yield Row(
            "First HTTP call to a host",
            duration(brokered),
            f"directly, {duration(direct)}; mitmproxy, {duration(baseline)}",
            "",
            None,
        )
        yield await _latency(client, "HTTP call on a kept-alive connection", "kept-alive", 1000, 0.002)
        yield await _latency(client, "HTTP call on a new TLS connection", "new-connection", 100, 0.025)
        yield await _download(client, pod, mitmproxy)
        yield _memory(rig, pod)
        await rig.end_sessions()
        yield await _warm_claim(rig)


def routes(api: str, ca: str, mitmproxy: str, mitmproxy_ca: str) -> str:
    """The variable ROUTES of http_client.py."""
    ways = {
        "direct": {"proxy": None, "ca": ca},
        "brokered": {"proxy": "$HTTPS_PROXY", "ca": None},
        "mitmproxy": {"proxy": f"http://{mitmproxy}", "ca": mitmproxy_ca},
    }
    return json.dumps({"api": api, "routes": ways})


class _Client:
    """Runs http_client.py in the sandbox."""

    def __init__(self, rig: Rig, box: Sandbox, api: ApiServer, token: str, ways: str) -> None:
        self.rig = rig
        self._box, self._api, self._token, self._ways = box, api, token, ways

    async def seconds(self, measure: str, count: int) -> tuple[float, float, float]:
        """The median time directly, through the http-broker, and through mitmproxy."""
        self._api.seen.clear()
        await self.rig.settle()
        env = {"CODE": _CLIENT, "ROUTES": self._ways}
        result = await self._box.run(f'python3 -c "$CODE" {measure} {count}', env=env)
        assert result.exit_code == 0, result
        signed = sum(seen.headers.get("Authorization") == f"Bearer {self._token}" for seen in self._api.seen)
        assert signed * 3 == len(self._api.seen) * 2, "each of the two proxies must add the credential"
        times = json.loads(result.stdout)
        return median(times["direct"]), median(times["brokered"]), median(times["mitmproxy"])


async def _latency(client: _Client, title: str, measure: str, count: int, target: float) -> Row:
    count = len(client.rig.samples(count))
    with processor_time.printed(f"one {title}", count):
        direct, brokered, mitmproxy = await client.seconds(measure, count)
    return Row(
        title,
        f"{_ms(brokered)}, {_ms(brokered - direct)} more",
        f"directly, {_ms(direct)}; mitmproxy, {_ms(mitmproxy)}",
        f"at most {target * 1000:.0f} ms more",
        brokered - direct <= target,
    )


def _ms(seconds: float) -> str:
    return f"{seconds * 1000:.2f} ms"


async def _download(client: _Client, pod: str, mitmproxy: Mitmproxy) -> Row:
    rig, mib = client.rig, 128 if client.rig.quick else 1024
    replicas = [each["metadata"]["name"] for each in rig.release.pods("egress")]

    def peaks() -> tuple[float, float, float]:
        egress = sum(rig.resident_mib(name, "egress", peak=True) for name in replicas)
        return rig.resident_mib(pod, "http-broker", peak=True), egress, mitmproxy.peak_mib()

    before = peaks()
    with processor_time.printed("the three downloads"):
        direct, brokered, baseline = (mib / seconds for seconds in await client.seconds("download", mib))
    broker, egress, theirs = (after - earlier for after, earlier in zip(peaks(), before, strict=True))
    return Row(
        f"Download of {mib:,} MiB",
        f"{brokered:.0f} MiB/s; peak memory grew {broker:.0f} MiB in the http-broker, "
        f"{egress:.0f} MiB in the egress proxy",
        f"directly, {direct:.0f} MiB/s; mitmproxy, {baseline:.0f} MiB/s and {theirs:.0f} MiB",
        f"100 MiB/s; at most {_FLAT_MIB} MiB each",
        brokered >= 100 and max(broker, egress) <= _FLAT_MIB,
    )


def _memory(rig: Rig, pod: str) -> Row:
    memory = [rig.resident_mib(pod, name) for name in ("keeper", "sandbox", "noop-broker", "http-broker")]
    return Row(
        "Memory of keeper, runner, one CLI broker and the http-broker",
        f"{sum(memory):.0f} MiB ({' + '.join(f'{each:.0f}' for each in memory)})",
        f"without the http-broker, {sum(memory[:3]):.0f} MiB",
        "115 MiB",
        sum(memory) <= 115,
    )


async def _warm_claim(rig: Rig) -> Row:
    specs = ({"integrations": names} for names in (["noop"], _INTEGRATIONS))
    without, with_http = map(median, await start.warm_claims(rig, len(rig.samples(15)), *specs))
    return Row(
        "Warm create to first output, with an HTTP Integration",
        f"{duration(with_http)}, {with_http / without:.2f} times",
        f"without it, {duration(without)}",
        "at most 1.1 times",
        with_http / without <= 1.1,
    )
