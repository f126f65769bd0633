"""`skillberth audit`, and the operator's memory, with a hundred running sessions."""

import asyncio
import json
import time
from collections.abc import AsyncIterator
from statistics import median

from benchmarks import processor_time
from benchmarks.figures import Row, duration
from benchmarks.rig import Rig

_IDLE_SECONDS = 20  # The operator polls each keeper once in this time.


async def measure(rig: Rig) -> AsyncIterator[Row]:
    """The sessions have no broker, so that a hundred Pods fit a small node."""
    count = 20 if rig.quick else 100
    profile = rig.release.profile(idleTimeout="1h", maxSessionsPerUser=count)
    operator = rig.release.pods("operator")[0]["metadata"]["name"]
    before = rig.resident_mib(operator, "operator")
    for _ in range(count // 10):
        await asyncio.gather(*(rig.sandbox(profile) for _ in range(10)))
    await rig.settle()
    with processor_time.printed(f"one second with {count} idle sessions", _IDLE_SECONDS):
        await asyncio.sleep(_IDLE_SECONDS)
    samples = []
    for _ in range(5):
        started = time.perf_counter()
        report = rig.release.cli("audit", "-n", rig.release.namespace, "-o", "json").stdout
        samples.append(time.perf_counter() - started)
    assert len(json.loads(report)["sessions"]) == count
    memory = rig.resident_mib(operator, "operator")
    await rig.end_sessions()
    yield Row(
        f"`skillberth audit` of {count} sessions of 100 skills",
        duration(median(samples)),
        "",
        "2 s",
        median(samples) < 2,
    )
    yield Row(
        f"Memory of the operator and its workers, {count} sessions",
        f"{memory:.0f} MiB",
        f"with none, {before:.0f} MiB",
        "500 MiB",
        memory <= 500,
    )
