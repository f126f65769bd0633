"""Keys, OIDC, files, removing a user, `skillberth chat`, and a gateway that is killed."""

import json
import os
import random
import subprocess
import sys
from urllib.parse import quote

import httpx
import pytest

from skillberth import api_keys, naming
from skillberth.credentials.naming import credential_secret_name
from tests.e2e.harness import install
from tests.e2e.harness.release import skill_md, unique
from tests.support.chats import said
from tests.support.gateway_users import ok
from tests.support.model_server import call, hang, say
from tests.support.oidc_provider import OidcProvider
from tests.support.waiting import wait_for


@pytest.fixture
def alice(users):
    return users.new()


@pytest.fixture
def keys(release):
    return lambda *arguments, **options: release.cli("keys", *arguments, "-n", release.namespace, **options)


def sessions_of(release, user):
    return release.list("SandboxSession", f"{naming.USER_LABEL}={naming.user_key(user.id)}")


def test_a_gateway_key_works_at_once_is_stored_hashed_and_can_be_revoked(release, keys):
    user = f"{unique('ann')}@example.com"
    key = keys("create", user, "--group", "admins", "--days", "1", "--note", "\x1b[2Jlaptop").stdout.strip()
    name = api_keys.secret_name(api_keys.key_id(key))
    release.created.append(("Secret", name, release.users_namespace))
    http = release.client("gateway", key)

    me = ok(http.get("/api/me"))
    assert (me["user"], me["admin"], "restricted" in me["agents"]) == (user, False, True)
    stored = api_keys.StoredKey.from_secret(release.get("Secret", name, namespace=release.users_namespace))
    assert key[-64:] not in repr(stored)
    (row,) = keys("list", "--user", user).stdout.splitlines()[1:]
    assert (row.split()[:4], row.split()[-1]) == ([stored.id, user, "-", "admins"], "laptop")

    keys("revoke", stored.id)
    wait_for(lambda: http.get("/api/me").status_code == 401)
    assert "no such key" in keys("revoke", stored.id, check=False).stderr


def test_a_named_provisioner_key_sees_only_its_own_sessions(release, keys):
    name, box = unique("ci"), release.sandbox()
    http = release.client("provisioner", keys("create", name, "--provisioner").stdout.strip())
    try:
        assert wait_for(lambda: ok(http.get("/api/sandboxes")))["sandboxes"] == []
        assert http.get(f"/api/sandboxes/{box.id}").status_code == 404
        assert {"name": name} in json.loads(keys("list", "--provisioner", "-o", "json").stdout)["keys"]
        assert "already" in keys("create", name, "--provisioner", check=False).stderr
    finally:
        keys("revoke", name, "--provisioner")
    wait_for(lambda: http.get("/api/sandboxes").status_code == 401)


def test_an_oidc_tokens_groups_grant_the_admin_role_and_named_agents(release, host_ip):
    with OidcProvider((), host_ip, install.OIDC_PORT) as issuer, release.client("gateway", "") as http:
        assert ok(http.get("/api/auth/config"))["oidc"]["issuer"] == issuer.url

        ann = unique("ann")  # The gateway remembers which groups a user has left.

        def me(**claims):
            return http.get("/api/me", headers={"Authorization": f"Bearer {issuer.token(ann, **claims)}"})

        plain, admin = ok(me()), ok(me(groups=["admins"]))
        assert (plain["user"], plain["admin"], "restricted" in plain["agents"]) == (ann, False, False)
        assert (admin["admin"], "restricted" in admin["agents"]) == (True, True)
        assert me(aud="another-app").status_code == 401


def test_files_go_in_and_come_out_unchanged_and_never_run_in_a_browser(release, alice, model):
    thread, content = alice.thread(), random.Random(1).randbytes(6 * 2**20)
    root = f"/threads/{thread}"
    assert ok(alice.http.get(f"{root}/files")) == {"files": [], "truncated": False}
    assert sessions_of(release, alice) == []

    (stored,) = ok(alice.http.post(f"{root}/uploads", files={"files": ("潮汐 #1.bin", content)}))["files"]
    assert (stored["path"], stored["size"]) == ("/mnt/user-data/uploads/潮汐 #1.bin", len(content))
    other_profile = alice.http.post(f"{root}/runs", json={"assistant_id": "github", "input": said("hello")})
    assert (other_profile.status_code, "new thread" in other_profile.text) == (409, True)
    command = (
        "mkdir ../outputs/a; cp ../uploads/*.bin ../outputs/a; echo '<script>1</script>' >../outputs/p.html"
        "; touch draft"
    )
    model.script("copy it", call("bash", command=command), say("Done."))
    alice.say(thread, "copy it")

    listed = {file["path"]: file["size"] for file in ok(alice.http.get(f"{root}/files"))["files"]}
    assert listed == {
        "/mnt/user-data/outputs/a/潮汐 #1.bin": len(content),
        "/mnt/user-data/outputs/p.html": 19,
    }
    assert alice.http.get(f"{root}/files/outputs/a/潮汐 %231.bin").content == content
    page = alice.http.get(f"{root}/artifacts/mnt/user-data/outputs/p.html").headers
    assert (page["content-type"], page["x-content-type-options"]) == ("application/octet-stream", "nosniff")
    assert page["content-disposition"].startswith("attachment")
    assert page["content-security-policy"].startswith("sandbox")
    for path, status in (("outputs/none", 404), ("outputs/a", 400), ("%2E%2E/skills/public", 400)):
        assert alice.http.get(f"{root}/files/{path}").status_code == status, path

    (session,) = sessions_of(release, alice)
    release.delete("SandboxSession", session["metadata"]["name"])
    wait_for(lambda: not sessions_of(release, alice))
    wait_for(lambda: "workspace/draft" in alice.http.get(f"{root}/files").json().get("notice", ""))
    assert alice.http.get(f"{root}/files/outputs/a/潮汐 %231.bin").content == content
    compare = call("bash", command="cmp ../uploads/*.bin ../outputs/a/*.bin && echo same")
    model.script("compare them", compare, say("Done."))
    result = alice.say(thread, "compare them")[-2]
    assert ('Lost with it: "workspace/draft"' in result, result.split()[-1]) == (True, "same")

    ok(alice.http.delete(root))
    wait_for(lambda: not sessions_of(release, alice))


def test_files_with_odd_names_are_listed_read_and_downloaded(alice, model):
    thread, outputs = alice.thread(), "/mnt/user-data/outputs"
    make = rf"cd {outputs}; echo tide | tee $'caf\xe9' $'two\nlines'"
    rewrite = call("str_replace", path=rf"{outputs}/caf\xe9", old_str="tide", new_str="ebb")
    model.script("unpack it", call("bash", command=make), call("ls", path=outputs), rewrite, say("Done."))
    alice.say(thread, "unpack it")
    listed = ok(alice.http.get(f"/threads/{thread}/files"))["files"]
    assert {
        file["name"]: alice.http.get(f"/threads/{thread}/files{quote(file['path'])}").text for file in listed
    } == {r"caf\xe9": "ebb\n", "two\nlines": "tide\n"}


def test_one_call_removes_all_of_a_user_and_nothing_of_another(release, users, alice, model):
    bob = users.new()
    for user in (alice, bob):
        ok(user.upload("tides"))
        ok(user.http.put("/skills/tides", json={"enabled": False}))
        ok(user.http.post(f"/threads/{user.thread()}/uploads", files={"files": ("a.txt", b"a")}))
        labels = {naming.CONTENT_LABEL: "credential", naming.USER_LABEL: naming.user_key(user.id)}
        name = credential_secret_name("some-cli", user.id)
        release.apply("Secret", name, namespace=release.users_namespace, labels=labels, stringData={"a": "b"})
    release.skill("by-admin", resource=unique("by-admin"), category="custom", owner=alice.id)
    running = model.script("take your time", hang())
    ok(alice.http.post("/runs", json={"input": said("take your time")}))
    running.wait_for()

    def holdings(user):
        own = f"{naming.USER_LABEL}={naming.user_key(user.id)}"
        stored = [
            release.list(kind, own, namespace=release.users_namespace) for kind in ("Secret", "ConfigMap")
        ]
        skills = [skill for skill in release.list("Skill") if skill["spec"].get("owner") == user.id]
        return [len(found) for found in (*stored, skills, sessions_of(release, user))]

    removed = ok(release.gateway.delete(f"/api/users/{alice.id}"))["removed"]

    assert removed == {"keys": 1, "threads": 2, "credentials": 1, "sessions": 1, "packs": 0, "skills": 2}
    # Bob's two ConfigMaps hold his switches and the record of his groups.
    assert (holdings(alice), holdings(bob)) == ([0, 0, 0, 0], [2, 2, 1, 1])
    assert alice.http.get("/me").status_code == 401
    assert ok(bob.http.post("/threads/count", json={})) == 1
    assert not any(ok(release.gateway.delete(f"/api/users/{alice.id}"))["removed"].values())
    assert any(
        e["action"] == "user.removed" and e["user"] == alice.id for e in release.audit_events("gateway")
    )


def test_chat_forwards_a_port_and_sends_a_secret_from_the_environment(release, alice, model):
    content = skill_md("tides", required_secrets=["TIDE_KEY"])
    ok(alice.http.post("/skills/install", files={"file": ("SKILL.md", content)}))
    script = model.script(
        "measure", call("bash", command="echo ${#TIDE_KEY} $TIDE_KEY"), say("High at noon.")
    )
    env = {"SKILLBERTH_API_KEY": alice.key, "TIDE_KEY": "tide-9f2c41d7e8"}

    done = release.cli("chat", "/tides measure", "--secret", "TIDE_KEY", "-n", release.namespace, env=env)

    assert (done.stdout, done.stderr.split()[:2]) == ("High at noon.\n", [">", "bash"])
    assert "15 [redacted]" in script.requests[1].tool_results[0]


def test_a_user_whose_stored_id_holds_a_line_break_can_be_removed(release):
    user, key = f"{unique('two')}\nlines", api_keys.new_gateway_key()
    secret = api_keys.StoredKey(api_keys.key_id(key), api_keys.hashed(key), user).to_secret()
    release.call("POST", "Secret", namespace=release.users_namespace, json=secret)
    assert ok(release.gateway.delete("/api/users/" + user.replace("\n", "%0A")))["removed"]["keys"] == 1
    assert release.create(unique("box"), user).status_code == 422


def test_a_restarting_gateway_serves_reads_and_chat_waits_for_its_successor(release, alice, model):
    def fresh(method, path, **options):
        """On a new connection through the Service, as a user who arrives now."""
        url, headers = f"{release.url('gateway')}/api{path}", {"X-API-Key": alice.key}
        return httpx.request(method, url, headers=headers, trust_env=False, **options)

    thread, slow = alice.thread(), hang()
    script = model.script("slowly", slow)
    model.script("patiently", say("Here again."))
    run = ok(alice.http.post(f"/threads/{thread}/runs", json={"input": said("slowly")}))["run_id"]
    script.wait_for()

    release.kubectl("delete", "pod", release.pods("gateway")[0]["metadata"]["name"], "--wait=false")

    new_run = {"input": said("new")}  # The thread is busy, so this gets 409 until the gateway drains.
    wait_for(lambda: fresh("POST", f"/threads/{thread}/runs", json=new_run).status_code == 503)
    env = {
        **os.environ,
        "SKILLBERTH_API_KEY": alice.key,
        "SKILLBERTH_URL": release.url("gateway"),
        "no_proxy": "*",
    }
    command = [sys.executable, "-m", "skillberth_cli", "chat", "patiently"]
    with subprocess.Popen(
        command, env=env, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
    ) as chat:
        assert "restarting" in chat.stderr.readline()
        assert ok(fresh("GET", f"/threads/{thread}"))["status"] == "busy"
        slow.gate.set()
        assert chat.communicate(timeout=120) == ("Here again.\n", "")
    release.wait_serving()
    assert ok(fresh("GET", f"/threads/{thread}/runs/{run}"))["status"] == "success"
    assert release.pods("gateway")[0]["status"]["containerStatuses"][0]["restartCount"] == 0


def test_killing_the_gateway_mid_run_loses_no_finished_turn(release, alice, model):
    thread = alice.thread()
    alice.say(thread, "first")
    script = model.script("second", call("bash", command="echo kept >note; sleep 300"))
    run = ok(alice.http.post(f"/threads/{thread}/runs", json={"input": said("second")}))["run_id"]
    script.wait_for()
    wait_for(lambda: alice.http.get(f"/threads/{thread}/files/workspace/note").text == "kept\n")

    release.kill_container(release.pods("gateway")[0]["metadata"]["name"], "gateway")

    def outcome():
        try:
            return ok(alice.http.get(f"/threads/{thread}/runs/{run}", timeout=2))
        except httpx.TransportError:
            return None

    assert wait_for(outcome, 180, interval=0.2)["error"]["error"] == "GatewayStopped"
    release.wait_serving()
    model.script("third", call("bash", command="cat note"), say("Still here."))
    messages = alice.say(thread, "third")
    assert (messages[:3], messages[-2].strip(), messages[-1]) == (
        ["first", "ok", "second"],
        "kept",
        "Still here.",
    )
