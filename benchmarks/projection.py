"""The time from a write to the API server until a running sandbox sees it."""

import asyncio
import time
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable
from statistics import median

from benchmarks import processor_time
from benchmarks.figures import Row, duration
from benchmarks.rig import RUNTIME_IMAGE, Rig
from skillberth.client import Output, Sandbox
from skillberth.kube import kinds
from skillberth_operator.pods.security import container_security, pod_security
from tests.e2e.harness.release import skill_md

# This runs in the sandbox, on the benchmark's own clock. It sleeps on inotify, so forty of them cost nothing.
_OBSERVER = """
import ctypes, os, time
libc, path, wanted = ctypes.CDLL(None), os.environ["FILE"], os.environ["WANTED"] == "True"
changes = libc.inotify_init()
assert libc.inotify_add_watch(changes, b"/mnt/skills/public", 0x3C0) >= 0
assert os.path.exists(path) != wanted
print("watching", flush=True)
while os.path.exists(path) != wanted:
    os.read(changes, 65536)
print(time.time(), flush=True)
time.sleep(1)  # Exiting now would take processor time from the sandboxes that are not done yet.
"""


async def measure(rig: Rig) -> AsyncIterator[Row]:
    baseline = None if rig.quick else asyncio.create_task(_projected_volume(rig))
    applied, disabled = await apply_and_disable(rig, [await rig.sandbox()], 21)
    await rig.end_sessions()
    _, everywhere = await apply_and_disable(rig, await rig.sandboxes(40), 5)
    volume = f"a `projected` ConfigMap, {duration(await baseline)}" if baseline else "not measured"
    yield Row(
        "Skill applied to readable in a running sandbox", duration(applied), volume, "250 ms", applied <= 0.25
    )
    yield Row("Skill disabled to gone", duration(disabled), "the same", "100 ms", disabled <= 0.1)
    yield Row(
        "Skill disabled to gone from all of 40 sandboxes",
        duration(everywhere),
        "the same",
        "1 s",
        everywhere <= 1,
    )
    await rig.end_sessions()


async def apply_and_disable(rig: Rig, boxes: list[Sandbox], count: int) -> tuple[float, float]:
    skills = rig.kube.api(kinds.SKILL)
    applied, disabled = [], []
    spent: Counter[str] = Counter()
    for _ in rig.samples(count):
        name = rig.name("timed")
        files = {"SKILL.md": skill_md(name), "scripts/run.sh": "#!/bin/sh\ndate\n"}
        skill = {"metadata": {"name": name}, "spec": {"source": {"inline": {"files": files}}}}
        applied.append(await _lag(rig, boxes, name, True, lambda skill=skill: skills.create(skill), spent))
        off = {"spec": {"enabled": False}}
        disabled.append(
            await _lag(rig, boxes, name, False, lambda name=name, off=off: skills.patch(name, off), spent)
        )
        await skills.delete(name)
    processor_time.show("a change of a skill and the second after", spent, len(applied + disabled))
    return median(applied), median(disabled)


async def _lag(
    rig: Rig,
    boxes: list[Sandbox],
    name: str,
    wanted: bool,
    write: Callable[[], Awaitable[object]],
    spent: Counter[str],
) -> float:
    env = {"CODE": _OBSERVER, "FILE": f"/mnt/skills/public/{name}/SKILL.md", "WANTED": str(wanted)}
    streams = [box.stream('exec python3 -IS -c "$CODE"', env=env, timeout=120) for box in boxes]
    for first in await asyncio.gather(*map(anext, streams)):
        assert isinstance(first, Output), first
        assert first.text.startswith("watching"), first
    await rig.settle()
    with processor_time.added_to(spent):
        started = time.time()
        await write()
        seen = [
            float("".join([part.text async for part in stream if isinstance(part, Output)]))
            for stream in streams
        ]
    return max(seen) - started


async def _projected_volume(rig: Rig) -> float:
    release, name = rig.release, rig.name("projected")
    release.apply("ConfigMap", name, data={"value": "old"})
    script = "until grep -q new /data/value; do sleep 0.5; done; date +%s.%N; sleep 600"
    container = {
        "name": "reader",
        "image": RUNTIME_IMAGE,
        "command": ["sh", "-c", script],
        "securityContext": container_security(1000),
        "volumeMounts": [{"name": "data", "mountPath": "/data"}],
    }
    volume = {"name": "data", "projected": {"sources": [{"configMap": {"name": name}}]}}
    spec = {"securityContext": pod_security(1000), "containers": [container], "volumes": [volume]}
    pod = release.apply("Pod", name, spec={**spec, "terminationGracePeriodSeconds": 0})
    await rig.watch_until(kinds.POD, pod, lambda now: now["status"]["phase"] == "Running")
    await asyncio.sleep(5)  # The kubelet syncs a new Pod a few times, and would see the change early.
    started = time.time()
    release.patch("ConfigMap", name, {"data": {"value": "new"}})
    while not (seen := await rig.kube.api(kinds.POD).logs(name, "reader")):
        await asyncio.sleep(5)
    release.delete("Pod", name)
    return float(seen) - started
