"""The time from `POST /api/sandboxes` to the first command's output, warm and cold."""

import asyncio
import copy
import time
from collections.abc import AsyncIterator
from statistics import median

from benchmarks import processor_time
from benchmarks.figures import Row, duration, percentile
from benchmarks.rig import Rig
from skillberth.kube import Obj, kinds
from skillberth.resources.base import condition

_AT_ONCE = 20


async def measure(rig: Rig) -> AsyncIterator[Row]:
    cold = []
    async for _ in _across_a_second(rig):
        seconds, box = await rig.first_output("cold")
        cold.append(seconds)
        model = rig.release.get("Pod", rig.release.get("SandboxSession", box.id)["status"]["podName"])
        await rig.provisioner.delete(box.id)
    same_shape = _sleeping(model["spec"])
    alone = {
        **same_shape,
        "initContainers": [],
        "volumes": [],
        "containers": [{**same_shape["containers"][0], "volumeMounts": []}],
    }
    shaped = median([await _pod_start(rig, same_shape) async for _ in _across_a_second(rig)])
    single = median([await _pod_start(rig, alone) async for _ in _across_a_second(rig)])
    (warm,) = await warm_claims(rig, len(rig.samples(24)), {"integrations": ["noop"]})

    typical, slow = median(warm), percentile(warm, 0.95)
    yield Row(
        "Warm create to first output, 100 skills and a credential",
        f"{duration(typical)} (p95 {duration(slow)}), {single / typical:.0f} times faster",
        f"a one-container Pod, {duration(single)}",
        "18 times faster, and a p95 of 200 ms",
        slow <= 0.2 and single / typical >= 18,
    )
    last = await _claims_at_once(rig)
    yield Row(
        f"The last of {_AT_ONCE} claims at once on a full pool",
        f"{duration(last)}, {last / typical:.1f} times",
        f"one claim, {duration(typical)}",
        "at most 10 times",
        last / typical <= 10,
    )
    yield Row(
        "Cold create to first output",
        f"{duration(median(cold))}, {median(cold) / shaped:.2f} times",
        f"a Pod of the same shape that sleeps, {duration(shaped)}",
        "at most 1.75 times",
        median(cold) / shaped <= 1.75,
    )


async def warm_claims(rig: Rig, count: int, *specs: Obj) -> list[list[float]]:
    """Times warm claims for each profile's spec, in turns, with full pools on an idle machine."""
    samples = {rig.release.profile(warm=2, maxSessionsPerUser=100, **spec): [] for spec in specs}
    for _ in range(count):
        for profile, times in samples.items():
            times.append(await _warm_claim(rig, profile))
    for profile in samples:
        rig.release.delete("SandboxProfile", profile)
    await rig.end_sessions()
    return list(samples.values())


async def _warm_claim(rig: Rig, profile: str) -> float:
    await rig.settle()
    seconds, box = await rig.first_output(profile)
    status = rig.release.get("SandboxSession", box.id)["status"]
    assert (status["start"], {each["ready"] for each in status["integrations"]}) == ("Warm", {True}), status
    await rig.provisioner.delete(box.id)
    # The profile's status must show the claim before it can show a full pool again.
    await asyncio.sleep(1)
    rig.release.wait_warm(profile, 2)
    return seconds


async def _claims_at_once(rig: Rig) -> float:
    """The time until the last claim has its first output, as the median of three rounds."""
    profile = rig.release.profile(warm=_AT_ONCE, maxSessionsPerUser=100, integrations=["noop"])
    rounds = []
    for _ in range(1 if rig.quick else 3):
        rig.release.wait_warm(profile, _AT_ONCE, timeout=400)
        await rig.settle()
        with processor_time.printed("one of the claims at once", _AT_ONCE):
            started = time.perf_counter()
            await asyncio.gather(*(rig.first_output(profile) for _ in range(_AT_ONCE)))
            rounds.append(time.perf_counter() - started)
        assert {each["status"]["start"] for each in rig.release.list("SandboxSession")} == {"Warm"}
        await rig.end_sessions()
    rig.release.delete("SandboxProfile", profile)
    return median(rounds)


async def _across_a_second(rig: Rig) -> AsyncIterator[None]:
    """Spreads the samples evenly over one second.

    The kubelet looks at its containers once a second, and a start waits for that. Samples at a fixed
    distance would all get the same wait, which may be the shortest or the longest.
    """
    samples = rig.samples(11)
    for number in samples:
        await rig.settle()
        await asyncio.sleep((number / len(samples) - time.monotonic()) % 1)
        yield


def _sleeping(spec: Obj) -> Obj:
    """The same containers, images and volumes, running none of our code."""
    spec = copy.deepcopy(spec)
    del spec["nodeName"]
    for container in spec["initContainers"]:
        container["command"] = ["true"]
    for container in spec["containers"]:
        container["command"] = ["sleep", "600"]
        for mount in container["volumeMounts"]:
            mount.pop("readOnly", None)  # Without our init container, the runtime has to make mount points.
    for volume in spec["volumes"]:
        if "secret" in volume:
            volume["secret"] = {"secretName": "noop"}
    return {**spec, "terminationGracePeriodSeconds": 0}


async def _pod_start(rig: Rig, spec: Obj) -> float:
    pods, started = rig.kube.api(kinds.POD), time.perf_counter()
    pod = await pods.create({"metadata": {"name": rig.name("baseline")}, "spec": spec})
    await rig.watch_until(kinds.POD, pod, lambda now: (condition(now) or {}).get("status") == "True")
    seconds = time.perf_counter() - started
    await pods.delete(pod["metadata"]["name"])
    return seconds
