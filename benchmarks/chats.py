"""Thirty users chat at once for ten minutes, each turn with a skill, a secret and a command."""

import asyncio
import collections
import sys
import time
from collections.abc import AsyncIterator

from langgraph_sdk import get_client

from benchmarks import processor_time
from benchmarks.figures import Row
from benchmarks.rig import Rig
from tests.e2e.harness import install
from tests.e2e.harness.release import skill_md
from tests.support.model_server import ModelServer, call

_USERS = 30
_TURNS_A_THREAD = 25
_PAUSE = 2  # Seconds in which a user reads the answer.
_SERVICES = ("gateway", "provisioner", "operator")


async def measure(rig: Rig) -> AsyncIterator[Row]:
    release, seconds = rig.release, 60 if rig.quick else 600
    release.skill("chatty", {"SKILL.md": skill_md("chatty", required_secrets=["CHAT_KEY"])})
    keys = [
        release.cli("keys", "create", f"user-{n}", "-n", release.namespace).stdout.strip()
        for n in range(_USERS)
    ]
    outcomes: collections.Counter[str] = collections.Counter()

    def memory() -> list[float]:
        return [rig.resident_mib(release.pods(name)[0]["metadata"]["name"], name) for name in _SERVICES]

    with ModelServer(install.host_ip(), install.MODEL_PORT) as model, processor_time.printed("the chats"):
        ends = time.monotonic() + seconds
        chatting = asyncio.gather(*(_chat(rig, model, key, ends, outcomes) for key in keys))
        await asyncio.sleep(seconds * 0.3)
        early = await asyncio.to_thread(memory)
        await asyncio.sleep(max(ends - time.monotonic() - 5, 0))
        late = await asyncio.to_thread(memory)
        await chatting

    for _ in range(120):
        if not (left := len(release.list("SandboxSession") + release.pods("sandbox"))):
            break
        await asyncio.sleep(0.5)
    release.delete("Skill", "chatty")
    grown = ", ".join(f"{name} {a:.0f} to {b:.0f}" for name, a, b in zip(_SERVICES, early, late, strict=True))
    yield Row(
        f"{_USERS} concurrent chats for {seconds // 60} minutes",
        f"{outcomes['turns']} turns, {outcomes['errors']} errors, {left} objects left; "
        f"MiB over the last 70% of the time: {grown}",
        "",
        "no errors, nothing left, memory within 10%",
        not outcomes["errors"] and not left and all(b <= a * 1.1 for a, b in zip(early, late, strict=True)),
    )


async def _chat(
    rig: Rig, model: ModelServer, key: str, ends: float, outcomes: collections.Counter[str]
) -> None:
    client = get_client(url=f"{rig.release.url('gateway')}/api", api_key=key, timeout=300)
    while time.monotonic() < ends:
        thread = (await client.threads.create())["thread_id"]
        for _ in range(_TURNS_A_THREAD):
            if time.monotonic() >= ends:
                break
            mark = rig.name("turn") + "."
            model.script(
                mark, call("bash", command="echo length ${#CHAT_KEY}"), lambda asked: asked.tool_results[-1]
            )
            last = None
            async for part in client.runs.stream(
                thread,
                "lead_agent",
                input={"messages": [{"role": "user", "content": f"/chatty {mark}"}]},
                context={"secrets": {"CHAT_KEY": "0123456789abcdef"}},
                stream_mode=["messages-tuple", "updates"],
            ):
                if part.event == "error" or (part.event == "updates" and "model" in part.data):
                    last = part
            outcomes["turns"] += 1
            if not last or last.event == "error" or "length 16" not in str(last.data):
                outcomes["errors"] += 1
                print(f"a turn ended with {last}", file=sys.stderr)
            model.requests.clear()
            await asyncio.sleep(_PAUSE)
        await client.threads.delete(thread)
