"""What a command, a brokered call and the sidecars cost."""

import json
import time
from collections.abc import AsyncIterator
from statistics import median

from benchmarks import processor_time
from benchmarks.figures import Row, duration
from benchmarks.rig import Rig

# This runs in the sandbox. The two commands take turns, so that noise affects both alike.
_BROKER_AND_BARE = """
import json, statistics, subprocess, time
commands = [["/mnt/integrations/noop/runtime/bin/true", "noop"], ["python3", "-IS", "-c", "import _socket"]]
times = [[], []]
for _ in range(200):
    for command, samples in zip(commands, times):
        started = time.perf_counter()
        subprocess.run(command, stdin=subprocess.DEVNULL, check=True)
        samples.append(time.perf_counter() - started)
print(json.dumps([statistics.median(samples) for samples in times]))
"""


async def measure(rig: Rig) -> AsyncIterator[Row]:
    box = await rig.sandbox()
    pod = rig.release.get("SandboxSession", box.id)["status"]["podName"]
    await rig.settle()
    ours, theirs = [], []
    for _ in rig.samples(300):
        started = time.perf_counter()
        assert (await box.run("true")).exit_code == 0
        ours.append(time.perf_counter() - started)
    for _ in rig.samples(15):
        started = time.perf_counter()
        rig.release.kubectl("exec", pod, "--", "true")
        theirs.append(time.perf_counter() - started)
    yield Row(
        "`true` through the provisioner",
        duration(median(ours)),
        f"`kubectl exec`, {duration(median(theirs))}",
        "15 ms",
        median(ours) <= 0.015,
    )

    with processor_time.printed("a broker call", 200):
        result = await box.run('python3 -c "$CODE"', env={"CODE": _BROKER_AND_BARE})
    assert result.exit_code == 0, result
    brokered, bare = json.loads(result.stdout)
    yield Row(
        "Broker call",
        f"{duration(brokered)}, {duration(brokered - bare)} more",
        f"bare Python start, {duration(bare)}",
        "at most 6 ms more",
        brokered - bare <= 0.006,
    )

    memory = [rig.resident_mib(pod, container) for container in ("keeper", "noop-broker", "sandbox")]
    parts = " + ".join(f"{each:.0f}" for each in memory)
    yield Row(
        "Memory of keeper, broker and runner",
        f"{sum(memory):.0f} MiB ({parts})",
        "",
        "90 MiB",
        sum(memory) <= 90,
    )
    await rig.end_sessions()
