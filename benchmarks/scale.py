"""A large pack, a catalog of 5,000 Skills, and a restart of the operator over all that."""

import asyncio
import json
import sys
import tempfile
import time
from collections import Counter
from collections.abc import AsyncIterator
from datetime import datetime
from statistics import median

import httpx
from prometheus_client.parser import text_string_to_metric_families

from benchmarks import packs, processor_time, projection, start
from benchmarks.figures import Row, duration
from benchmarks.rig import SHARED_SKILLS, Rig
from skillberth.client import Sandbox
from skillberth.kube import kinds

_CATALOG = 5000
_LARGE_PACKS = ["large", "busy", *(f"filler-{index}" for index in range(3))]
_IDLE_SECONDS = 30
_WRITTEN_KINDS = (
    *(kinds.SKILL, kinds.SKILL_PACK, kinds.INTEGRATION, kinds.PROFILE, kinds.SESSION),
    *(kinds.POD, kinds.CONFIG_MAP, kinds.SECRET, kinds.NETWORK_POLICY, kinds.VOLUME_CLAIM),
)


async def measure(rig: Rig) -> AsyncIterator[Row]:
    small = await projection.apply_and_disable(rig, [await rig.sandbox()], 11)
    await rig.end_sessions()
    yield await _large_pack(rig)
    yield await _claims_during_a_pack(rig)

    remaining = _CATALOG - SHARED_SKILLS - 2000
    for index, first in enumerate(range(0, remaining, 1000)):
        count = min(1000, remaining - first)
        await rig.apply_pack(f"filler-{index}", packs.archive(f"filler-{index}", count, small=True), count)
    # Sandboxes of the profile `cold` go on holding the 100 skills; one of `everything` holds them all.
    rig.release.patch("SandboxProfile", "cold", {"spec": _without(_LARGE_PACKS)})
    everything = rig.release.profile(integrations=["noop"])
    for profile, holding in ((everything, "all"), ("cold", "100")):
        cold_start, box = await rig.first_output(profile)
        print(f"a cold start with {holding} of the skills took {duration(cold_start)}", file=sys.stderr)
        large = await projection.apply_and_disable(rig, [box], 11)
        await rig.end_sessions()
        ratios = [many / few for many, few in zip(large, small, strict=True)]
        yield Row(
            f"Applied and disabled with 5,000 Skills, {holding} of them in the sandbox",
            " and ".join(
                f"{duration(each)} ({ratio:.2f} times)" for each, ratio in zip(large, ratios, strict=True)
            ),
            f"with 100, {duration(small[0])} and {duration(small[1])}",
            "at most 1.5 times",
            max(ratios) <= 1.5,
        )
    async for row in _restart(rig, await rig.sandboxes(40)):
        yield row


async def _large_pack(rig: Rig) -> Row:
    content = packs.archive("large", 1000)
    await rig.settle()
    checked = _check(rig, content)
    await rig.settle()
    with processor_time.printed("the pack"):
        started = time.perf_counter()
        await rig.apply_pack("large", content, 1000)
        seconds = time.perf_counter() - started
    return Row(
        "A pack of 1,000 skills, applied to all Ready",
        f"{duration(seconds)}, {seconds / checked:.1f} times",
        f"`skillberth check` of that pack, {duration(checked)}",
        "at most 2 times",
        seconds / checked <= 2,
    )


async def _claims_during_a_pack(rig: Rig) -> Row:
    """A claim comes every 7 s. Its session is ended at once, because each sandbox that stayed would
    unpack the whole pack on the same few cores."""
    content, spec = packs.archive("busy", 1000), {"integrations": ["noop"], **_without(["large"])}
    undisturbed = median(*await start.warm_claims(rig, 5, spec))
    profile = rig.release.profile(warm=2, **spec)
    await rig.settle()
    started = time.perf_counter()
    applying = asyncio.create_task(rig.apply_pack("busy", content, 1000))
    claims = []
    spent: Counter[str] = Counter()
    while not (await asyncio.wait([applying], timeout=7))[0]:
        with processor_time.added_to(spent):
            claim, box = await rig.first_output(profile)
        claims.append(claim)
        await rig.provisioner.delete(box.id)
    await applying
    seconds = time.perf_counter() - started
    processor_time.show("a claim during the pack", spent, len(claims))
    rig.release.delete("SandboxProfile", profile)
    await rig.end_sessions()
    return Row(
        "Warm claims while another such pack is applied",
        f"{duration(median(claims))}, {median(claims) / undisturbed:.1f} times;"
        f" the pack takes {duration(seconds)}",
        f"before, {duration(undisturbed)}",
        "at most 3 times",
        median(claims) / undisturbed <= 3,
    )


def _without(pack_names: list[str]) -> dict:
    excluded = {"key": "skillberth.dev/pack", "operator": "NotIn", "values": pack_names}
    return {"skillSelector": {"matchExpressions": [excluded]}}


def _check(rig: Rig, content: bytes) -> float:
    with tempfile.NamedTemporaryFile(suffix=".tar.gz") as archive:
        archive.write(content)
        archive.flush()
        started = time.perf_counter()
        rig.release.cli("check", "-q", archive.name)
        return time.perf_counter() - started


async def _restart(rig: Rig, boxes: list[Sandbox]) -> AsyncIterator[Row]:
    """Serving means that a skill disabled after the new leader's first list has left a sandbox."""
    release = rig.release
    to_disable = release.list("Skill", "skillberth.dev/pack=shared")[0]
    await rig.settle()
    fetched = rig.archives.requests
    (old,) = release.pods("operator")
    release.delete("Pod", old["metadata"]["name"])
    while not (held := _logged(rig, old, "holding the Lease")) or not _logged(rig, old, "serving"):
        await asyncio.sleep(0.25)
    release.patch("Skill", to_disable["metadata"]["name"], {"spec": {"enabled": False}})
    gone = f"while [ -e {to_disable['status']['path']} ]; do sleep 0.05; done"
    assert (await boxes[-1].run(gone, timeout=120)).exit_code == 0
    serving = time.time() - held

    await asyncio.sleep(5)  # The operator still writes the statuses that follow from that change.
    await rig.settle()
    before = await _versions(rig)
    await asyncio.sleep(_IDLE_SECONDS)
    writes = len(await _versions(rig) - before)
    (operator,) = release.pods("operator")
    scans = _counted(operator, "skillberth_scans_total")
    fetches = rig.archives.requests - fetched
    yield Row(
        "Operator restart with 5,000 Skills and 40 sessions",
        f"serving after {duration(serving)}; {fetches} fetches, {scans:.0f} scans; "
        f"{writes} writes in {_IDLE_SECONDS} idle s",
        "",
        "8 s after it holds the Lease; none of the others",
        serving <= 8 and not (fetches or scans or writes),
    )
    memory = rig.resident_mib(operator["metadata"]["name"], "operator")
    yield Row(
        "Memory of the operator and its workers, 5,000 Skills",
        f"{memory:.0f} MiB",
        "",
        "500 MiB",
        memory <= 500,
    )


def _logged(rig: Rig, old: dict, message: str) -> float | None:
    for name, text in rig.release.logs("app.kubernetes.io/component=operator").items():
        for line in text.splitlines():
            if not name.startswith(old["metadata"]["name"]) and f'"message": "{message}"' in line:
                return datetime.fromisoformat(json.loads(line)["time"]).timestamp()
    return None


async def _versions(rig: Rig) -> set[tuple[str, str]]:
    lists = [await rig.kube.api(kind).list(metadata_only=True) for kind in _WRITTEN_KINDS]
    return {(obj["metadata"]["uid"], obj["metadata"]["resourceVersion"]) for each in lists for obj in each}


def _counted(pod: dict, metric: str) -> float:
    text = httpx.get(f"http://{pod['status']['podIP']}:8000/metrics", timeout=30, trust_env=False).text
    assert metric.removesuffix("_total") in text
    samples = (sample for family in text_string_to_metric_families(text) for sample in family.samples)
    return sum(sample.value for sample in samples if sample.name == metric)
