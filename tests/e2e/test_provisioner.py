"""The provisioner as its clients see it: a stock DeerFlow, an MCP agent, the Python client, and the CLI."""

import asyncio
import base64
import hashlib
import json
from concurrent.futures import ThreadPoolExecutor

import agent_sandbox
import httpx
import mcp
import pytest

from skillberth.client import Provisioner, ProvisionerError, SandboxGoneError
from skillberth.naming import CLIENT_LABEL, PROVISIONER_KEYS_SECRET
from tests.e2e.harness.release import skill_md, unique
from tests.support.waiting import wait_for

DEERFLOW_MOUNTS = [
    {"host_path": f"/.deer-flow{target}", "container_path": target, "read_only": not target.endswith("locks")}
    for target in (
        "/mnt/acp-workspace",
        "/mnt/skills/custom",
        "/mnt/skills/integrations",
        "/mnt/integrations/lark-cli/config",
        "/mnt/integrations/lark-cli/config/locks",
        "/mnt/integrations/lark-cli/data",
    )
]


@pytest.fixture(scope="module")
def box(module_release):
    return module_release.sandbox()


@pytest.fixture
async def client(release):
    async with Provisioner(release.url("provisioner"), release.key("provisioner")) as provisioner:
        yield provisioner


def test_a_stock_deerflow_finds_creates_uses_and_deletes_a_sandbox(release):
    api, thread = release.provisioner, unique("thread")
    sandbox_id = hashlib.sha256(f"alice:{thread}".encode()).hexdigest()[:16]
    release.created.append(("SandboxSession", sandbox_id, None))
    assert api.get("/health").json() == {"status": "ok"}
    assert {"lark_cli_init_image", "lark_cli_broker_image"} <= api.get("/api/capabilities").json().keys()
    assert api.get(f"/api/sandboxes/{sandbox_id}").status_code == 404
    body = {
        "sandbox_id": sandbox_id,
        "thread_id": thread,
        "user_id": "alice",
        "extra_mounts": DEERFLOW_MOUNTS,
        "include_legacy_skills": True,
        "provision_lark_cli_runtime": False,
        "provision_lark_cli_broker": False,
    }
    created = api.post("/api/sandboxes", json=body).raise_for_status().json()
    url = created["sandbox_url"]
    assert (created["warnings"], api.post("/api/sandboxes", json=body).json()["sandbox_url"]) == ([], url)

    with httpx.Client(trust_env=False, timeout=120) as keyless:
        assert keyless.get(f"{url}/v1/sandbox").status_code == 200
        assert api.get(f"/api/sandboxes/{sandbox_id}").json()["status"] == "Running"
        assert sandbox_id in [found["sandbox_id"] for found in api.get("/api/sandboxes").json()["sandboxes"]]
        sdk, work = agent_sandbox.Sandbox(base_url=url, httpx_client=keyless), "/mnt/user-data/workspace"
        sdk.shell.exec_command(command=f"cd {work}; KEPT=yes", no_change_timeout=600)
        assert (
            sdk.shell.exec_command(command="echo $KEPT", no_change_timeout=600).data.output.strip() == "yes"
        )
        assert sdk.bash.exec(command="echo $A", env={"A": "1"}, hard_timeout=600.0).data.stdout == "1\n"
        sdk.file.write_file(file=f"{work}/a.txt", content="one\ntwo\n")
        sdk.file.write_file(
            file=f"{work}/b.bin", content=base64.b64encode(b"\0\xff").decode(), encoding="base64"
        )
        assert (
            sdk.file.read_file(file=f"{work}/a.txt", start_line=1, end_line=2).data.content.strip() == "two"
        )
        assert sdk.file.find_files(path=work, glob="*.txt").data.files == [f"{work}/a.txt"]
        listed = sdk.file.list_path(path=work, recursive=True, show_hidden=False).data.files
        assert sorted(file.name for file in listed) == ["a.txt", "b.bin"]
        assert (
            sdk.file.grep_files(path=work, pattern="two", max_file_size="1M").data.matches[0].line_number == 2
        )
        assert b"".join(sdk.file.download_file(path=f"{work}/b.bin")) == b"\0\xff"
        assert sdk.shell.create_session(id="recovery").data.session_id == "recovery"
        sdk.shell.cleanup_session("recovery")

        for _ in range(2):
            assert api.delete(f"/api/sandboxes/{sandbox_id}").json() == {"ok": True, "sandbox_id": sandbox_id}
        assert keyless.get(f"{url}/v1/sandbox").status_code == 404
    assert release.get("SandboxSession", sandbox_id) is None


async def test_an_mcp_client_follows_a_skill_and_sees_it_go(release, box):
    name = unique("mcp")
    files = {
        "SKILL.md": skill_md(name, "Run scripts/hello.sh."),
        "scripts/hello.sh": "#!/bin/sh\necho hello\n",
    }
    release.skill(name, files, executable=["scripts/hello.sh"])
    release.skill(f"{name}-bob", category="custom", owner="bob")
    wait_for(lambda: box.has(f"/mnt/skills/public/{name}"))
    async with mcp.Client(f"{box.url}/mcp") as agent:

        async def call(tool, **arguments):
            return await agent.call_tool(tool, arguments)

        listed = [skill["name"] for skill in (await call("list_skills")).structured_content["skills"]]
        assert (name in listed, f"{name}-bob" in listed) == (True, False)
        described = (await call("describe_skill", name=name)).structured_content
        assert "Run scripts/hello.sh." in described["instructions"]
        ran = await call("bash", command=f"{described['path']}/scripts/hello.sh | tee said.txt")
        assert ran.structured_content["stdout"] == "hello\n"
        for tool, arguments in (("ls", {}), ("glob", {"pattern": "*.txt"}), ("grep", {"pattern": "hel+o"})):
            assert "said.txt" in (await call(tool, **arguments)).content[0].text
        release.patch("Skill", name, {"spec": {"enabled": False}})
        wait_for(lambda: not box.has(described["path"]))
        assert (await call("describe_skill", name=name)).is_error


async def test_a_named_key_sees_only_its_own_sessions_and_can_be_revoked(release, client, box):
    key = unique("key")
    release.apply(
        "Secret", PROVISIONER_KEYS_SECRET, stringData={"ci": hashlib.sha256(key.encode()).hexdigest()}
    )
    http = release.client("provisioner", key)
    wait_for(lambda: http.get("/api/sandboxes").status_code == 200)
    async with Provisioner(release.url("provisioner"), key) as ci:
        assert await ci.get(box.id) is None
        await ci.delete(box.id)
        same_id = await ci.create(box.id, user="alice", wait=False)
        release.created.append(("SandboxSession", same_id.session, None))
        assert same_id.session != box.id
        assert [found.session for found in await ci.list()] == [same_id.session]
        assert await client.get(same_id.session) is None
    assert box.out("echo alive") == "alive"
    release.delete("Secret", PROVISIONER_KEYS_SECRET)
    wait_for(lambda: http.get("/api/sandboxes").status_code == 401)


async def test_any_text_is_an_id_and_racing_creates_make_one_session(release, client):
    sandbox_id, user = f"{unique('Ünï')}/../a b?c#%2F", f"{unique('ann')}@example.test"
    made = await asyncio.gather(*(client.create(sandbox_id, user=user, wait=False) for _ in range(5)))
    release.created.append(("SandboxSession", made[0].session, None))
    assert len({sandbox.url for sandbox in made}) == 1
    assert [found.id for found in await client.list(user)] == [sandbox_id]
    with pytest.raises(ProvisionerError, match="another user"):
        await client.create(sandbox_id, user="mallory")
    await client.delete(sandbox_id)
    assert await client.get(sandbox_id) is None
    again = await client.create(sandbox_id, user=user, wait=False)
    assert again.url != made[0].url
    with pytest.raises(SandboxGoneError):
        await made[0].run("true")


async def test_a_session_made_with_kubectl_answers_to_the_key_that_its_label_names(release, client):
    labelled, bare, spec = unique("made"), unique("made"), {"user": "alice", "suspended": True}
    release.apply("SandboxSession", labelled, labels={CLIENT_LABEL: "provisioner"}, spec=spec)
    release.apply("SandboxSession", bare, spec=spec)
    with pytest.raises(ProvisionerError, match="suspended on request"):
        await (await client.get(labelled)).run("true")
    assert await client.get(bare) is None
    with pytest.raises(ProvisionerError, match="not made with this key"):
        await client.create(bare, user="alice")


async def test_a_repeated_create_answers_once_its_skill_list_holds(release, client, box):
    kept, dropped = unique("kept"), unique("dropped")
    release.skill(kept), release.skill(dropped)
    narrowed = await client.create(box.id, user="alice", skills=[kept])
    assert list(await narrowed.skills()) == [f"public/{kept}"]
    widened = await client.create(box.id, user="alice")
    assert f"public/{dropped}" in await widened.skills()


def test_a_create_that_cannot_succeed_says_why(release):
    missing = release.create(unique("box"), profile="no-such-profile")
    assert (missing.status_code, missing.json()["reason"]) == (400, "ProfileNotFound")
    too_short = release.create(unique("box"), ttl="1ms")
    assert (too_short.status_code, "at least 1s" in too_short.text) == (422, True)


@pytest.mark.alone
def test_an_idle_sandbox_wakes_with_its_files_and_a_second_is_past_the_limit(release):
    profile = release.profile(idleTimeout="3s", workspace={"persistent": True}, maxSessionsPerUser=1)
    sleeper = release.sandbox(profile=profile)
    with ThreadPoolExecutor() as pool:
        busy = pool.submit(sleeper.out, "echo kept > file; until [ -e done ]; do sleep 0.1; done")
        second = unique("box")
        refused = release.create(second, profile=profile)
        assert release.get("SandboxSession", second) is None
        sleeper.out("touch done")
        busy.result()
    assert (refused.status_code, refused.json()["reason"]) == (429, "UserLimit")
    release.wait_reason("SandboxSession", sleeper.id, "Idle")
    assert release.provisioner.get(f"/api/sandboxes/{sleeper.id}").json()["status"] == "Suspended"
    woken = sleeper.run("cat file")
    assert (woken.stdout, "intact" in woken.notice) == ("kept\n", True)


def test_a_create_whose_caller_hangs_up_leaves_no_session(release):
    name = unique("box")
    body = {"sandbox_id": name, "profile": release.profile(nodeSelector={"no": "such-node"}), "wait": True}
    release.created.append(("SandboxSession", name, None))
    with ThreadPoolExecutor() as pool:
        call = pool.submit(release.provisioner.post, "/api/sandboxes", json=body, timeout=5)
        wait_for(lambda: release.get("SandboxSession", name))
        assert isinstance(call.exception(), httpx.ReadTimeout)
    wait_for(lambda: release.get("SandboxSession", name) is None, timeout=15)


async def test_a_command_whose_container_dies_is_told_why_and_the_next_one_runs(release, client):
    victim = release.sandbox()
    sandbox = await client.get(victim.id)
    running = asyncio.create_task(sandbox.run("touch began; sleep 100"))
    await sandbox.run("until [ -e began ]; do sleep 0.05; done")
    await asyncio.to_thread(release.kill_container, victim.pod, "sandbox")
    with pytest.raises(ProvisionerError, match="intact") as raised:
        await running
    assert raised.value.status == 502
    assert (await sandbox.run("ls began")).stdout == "began\n"


def test_replacing_the_provisioner_drops_no_running_command(release, box):
    (old, *_) = release.pods("provisioner")
    name, address = old["metadata"]["name"], f"http://{old['status']['podIP']}:8002"
    direct = f"{address}/s/{box.url.split('/s/')[1]}/v1/bash/exec"
    command = {"command": "touch waiting; until [ -e go ]; do sleep 0.1; done; echo finished"}

    def has_stopped_listening():
        try:
            httpx.get(f"{address}/health", trust_env=False)
        except httpx.TransportError:
            return True

    with ThreadPoolExecutor() as pool:
        running = pool.submit(httpx.post, direct, json=command, timeout=90, trust_env=False)
        wait_for(lambda: box.has("waiting"))
        release.delete("Pod", name)
        wait_for(has_stopped_listening, interval=0.2)
        release.kubectl("exec", box.pod, "-c", "sandbox", "--", "touch", "/mnt/user-data/workspace/go")
        assert running.result().json()["data"]["stdout"] == "finished\n"
    release.wait_gone("Pod", name)
    release.wait_serving()
    assert box.out("echo the same URL") == "the same URL"


def test_exec_streams_a_command_and_exits_with_its_code(release, box):
    line = 'echo "${#TIDE_KEY}" "$1"; echo warned >&2; exit 7'
    arguments = ("-n", release.namespace, "--secret", "TIDE_KEY", "--", "sh", "-c", line, "sh", "a $b")
    done = release.cli("exec", box.id, *arguments, env={"TIDE_KEY": "12345678"}, check=False)
    assert (done.stdout, done.stderr, done.returncode) == ("8 a $b\n", "warned\n", 7)
    env = {"SKILLBERTH_PROVISIONER_KEY": release.key("provisioner")}
    late = ("--url", release.url("provisioner"), "--timeout", "0.2", "--", "sleep 60")
    assert release.cli("exec", box.id, *late, env=env, check=False).returncode == 124


def test_cp_makes_a_session_of_a_profile_and_exec_reads_its_file_and_standard_input(release, box, tmp_path):
    name, profile = unique("copied"), release.get("SandboxSession", box.id)["spec"]["profile"]
    (tmp_path / "a.txt").write_text("high ")
    options = ("-n", release.namespace, "--user", unique("copier"), "--profile", profile)
    try:
        release.cli("cp", str(tmp_path / "a.txt"), f"{name}:", *options)
        assert release.get("SandboxSession", name)["spec"]["profile"] == profile
        assert (
            release.cli("exec", name, "-i", *options, "--", "cat a.txt -", stdin="tide").stdout == "high tide"
        )
    finally:
        release.delete("SandboxSession", name)


def test_logs_are_json_and_hold_no_token_or_key(release, box):
    assert box.post("/v1/file/read", file="absent").status_code == 404
    assert box.post("/mcp", broken=True).is_error
    lines = "".join(release.logs("app.kubernetes.io/component=provisioner").values())
    assert {json.loads(line)["component"] for line in lines.splitlines()} == {"provisioner"}
    assert box.url.rpartition("/")[2] not in lines
    assert release.key("provisioner") not in lines
