"""A release is filled, backed up, lost and restored. The tests are the steps of that story, in order."""

import json
import os
import random
import signal
import subprocess
import sys
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from types import SimpleNamespace

import httpx
import pytest

from skillberth.naming import CONTENT_LABEL, REFRESH_ANNOTATION
from skillberth.resources.base import condition
from skillberth.skills.resource_names import resource_name
from tests.e2e.harness import install
from tests.e2e.harness.cluster import run
from tests.e2e.harness.reader import Reader
from tests.e2e.harness.release import ROOT, skill_md, temporary_release
from tests.support.chats import said, texts
from tests.support.gateway_users import User, ok
from tests.support.model_server import ModelServer, call, say
from tests.support.source_servers import WebServer
from tests.support.waiting import wait_for
from tests.test_docs import blocks

pytestmark = pytest.mark.own_release

BACK_UP, RESTORE = blocks(ROOT / "docs/reference/backup.md", "sh")
PASSPHRASE = {"SKILLBERTH_BACKUP_PASSPHRASE": "correct horse"}
RESOURCES = ("Skill", "SkillPack", "SkillBlock", "Integration", "SandboxProfile")
UPLOAD = random.Random(5).randbytes(3 * 2**20)
SIGNING_KEY = "a key for one skill"


def bea(release, key):
    http = release.client("gateway", key)
    http.base_url = http.base_url.join("/api")
    return User("bea", key, http)


def audit_store(release, path, **params):
    url, headers = f"http://{release.address('skillberth-audit')}:8000/v1/{path}", {}
    headers["X-API-Key"] = release.key("audit-read")
    return ok(httpx.get(url, params=params, headers=headers, timeout=30, trust_env=False))


def trail(release, **params):
    return audit_store(release, "events", limit=1000, **params)["events"]


def named(release, kind, labels="", **options):
    return {obj["metadata"]["name"]: obj for obj in release.list(kind, labels, **options)}


def specs(release):
    return {(kind, name): obj["spec"] for kind in RESOURCES for name, obj in named(release, kind).items()}


def served(release):
    fields = ("digest", "path", "history")
    return {name: [obj["status"].get(key) for key in fields] for name, obj in named(release, "Skill").items()}


def secrets(release):
    own = {
        name: release.get("Secret", name) for name in ("skillberth-ca", "skillberth-keys", "model", "tickets")
    }
    users = named(release, "Secret", "skillberth.dev/integration", namespace=release.users_namespace)
    return {name: secret["data"] for name, secret in (own | users).items()}


def values(release):
    return json.loads(release.helm("get", "values", "skillberth", "-o", "json").stdout)


def restore(file, *arguments, **env):
    command = [Path(sys.executable).with_name("skillberth"), "restore", file, *arguments]
    return {"args": command, "env": {**os.environ, **PASSPHRASE, **env}, "text": True}


def refusal(file, *arguments, **env):
    done = subprocess.run(**restore(file, *arguments, **env), capture_output=True, timeout=120)
    assert done.returncode == 1, done
    return done.stderr


def kill_restore(release, step, file, *arguments):
    """Kills the command, and all that it has started, once it has noted that step."""
    with subprocess.Popen(**restore(file, *arguments), start_new_session=True) as process:

        def noted():
            return step in (release.get("ConfigMap", "skillberth-restore") or {}).get("data", {})

        try:
            wait_for(lambda: noted() or process.poll() is not None, 200, f"the step {step}", 0.05)
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
    assert noted()


@contextmanager
def watching_skills(release, log):
    """Gives a list, which afterwards has every state that a Skill was in."""
    states, path = [], f"/apis/skillberth.dev/v1alpha1/namespaces/{release.namespace}/skills?watch=true"
    with log.open("w") as output, subprocess.Popen(["kubectl", "get", "--raw", path], stdout=output) as watch:
        try:
            yield states
        finally:
            watch.kill()
    states += [json.loads(line)["object"] for line in log.read_text().split("\n")[:-1]]


def add_pack(release, web):
    """Of its skills, `off` is disabled, `banned` is blocked, and `pinned` is held at its first revision."""
    repository = web.repository("skills")
    names = ("moved", "off", "banned", "pinned")
    repository.commit({f"{name}/SKILL.md": skill_md(name, "One.") for name in names})
    release.apply("SkillPack", "team", spec={"source": {"git": {"url": repository.url}}})
    release.wait_ready("SkillPack", "team")
    first = release.get("Skill", "team.pinned")["status"]["digest"]
    repository.commit({f"{name}/SKILL.md": skill_md(name, "Two.") for name in ("moved", "pinned")})
    release.patch("SkillPack", "team", {"metadata": {"annotations": {REFRESH_ANNOTATION: "1"}}})
    wait_for(lambda: release.get("SkillPack", "team")["status"].get("observedRefresh") == "1")
    release.patch("SkillPack", "team", {"spec": {"pins": {"pinned": first}}})
    wait_for(lambda: release.get("Skill", "team.pinned")["status"].get("digest") == first)
    release.patch("Skill", "team.off", {"spec": {"enabled": False}})
    release.apply("SkillBlock", "ban", spec={"name": "banned", "reason": "It leaks."})
    release.wait_reason("Skill", "team.banned", "Blocked")


def add_namesakes(release):
    """The older is disabled and holds the name. In a tie of ages, the other would win by its own name."""
    older = release.skill("twin", resource="twin-z", enabled=False)["metadata"]["creationTimestamp"]

    def newer():
        release.delete("Skill", "twin-a")
        return release.skill("twin", resource="twin-a", wait=False)["metadata"]["creationTimestamp"] > older

    wait_for(newer, 30, "a later second", 0.3)
    release.wait_reason("Skill", "twin-a", "NameConflict")


def add_admins_settings(release):
    release.wait_ready("SkillPack", "bundled")
    release.patch("Skill", "bundled.skill-reviewer", {"spec": {"enabled": False}})
    release.patch("SandboxProfile", "default", {"spec": {"idleTimeout": "7m"}})
    release.apply("Secret", "tickets", stringData={"token": "shared"})
    credentials = {"provider": "secret", "secretRef": {"name": "tickets"}, "env": {"TOKEN": "token"}}
    http = {"http": {"hosts": ["tickets.example.com"]}, "policy": {"allow": ["GET /**"]}}
    release.apply("Integration", "tickets", spec={**http, "credentials": credentials})
    release.apply("SandboxProfile", "support", spec={"integrations": ["tickets"]})
    release.store_credential("tickets", "bea", token="her own")
    role = {"apiGroup": "rbac.authorization.k8s.io", "kind": "Role", "name": "skillberth-auditor"}
    release.apply("RoleBinding", "auditors", roleRef=role, subjects=[{"kind": "User", "name": "cy"}])


def add_user(release):
    key = release.cli("keys", "create", "bea", "-n", release.namespace).stdout.strip()
    user = bea(release, key)
    for name in ("signer", "unwanted"):
        ok(user.upload(name, "Uploaded."))
    ok(user.http.put("/skills/unwanted", json={"enabled": False}))
    ok(user.http.put("/secrets/SIGNING_KEY", json={"value": SIGNING_KEY, "skills": ["signer"]}))
    thread = user.thread()
    ok(user.http.post(f"/threads/{thread}/uploads", files={"files": ("data.bin", UPLOAD)}))
    assert user.say(thread, "Hello") == ["Hello", "ok"]
    return key, thread


@pytest.fixture(scope="module")
def story(installed, host_ip, authority, tmp_path_factory):
    home = tmp_path_factory.mktemp("backup")
    given = install.server_values(installed)
    given["model"]["secretName"] = "model"
    given |= {"defaultProfile": {"spec": {"warmPool": {"size": 0}}}, "egress": {"replicas": 1}}
    with ExitStack() as stack:
        old, new = (stack.enter_context(temporary_release(f"e2e-{name}")) for name in ("lost", "restored"))
        model = stack.enter_context(ModelServer(host_ip, install.OWN_MODEL_PORT))
        run("kubectl", "create", "namespace", old.namespace)
        old.apply("Secret", "model", stringData={"OPENAI_API_KEY": "unused"})
        old.install(given)
        with WebServer(tmp_path_factory.mktemp("git"), host_ip, authority) as web:
            add_pack(old, web)
        add_namesakes(old)
        add_admins_settings(old)
        key, thread = add_user(old)
        wait_for(lambda: trail(old, action="session.started"))
        before = SimpleNamespace(
            specs=specs(old), served=served(old), secrets=secrets(old), values=values(old)
        )
        before.trail, before.head = trail(old), audit_store(old, "verify")["head"]
        printed = Reader(old, home).shell(BACK_UP, **PASSPHRASE)
        found = {"file": home / "monday.age", "home": home, "printed": printed, "key": key, "thread": thread}
        yield SimpleNamespace(old=old, new=new, model=model, before=before, **found)


def test_a_backup_is_one_encrypted_file_and_is_on_the_audit_trail(story):
    assert sorted(path.name for path in story.home.glob("*age*")) == ["monday.age"]
    content = story.file.read_bytes()
    assert content.startswith(b"age-encryption.org/v1\n")
    assert len(content) > len(UPLOAD)
    assert all(part in story.printed for part in ("1 SkillBlock", "audit trail", "1 session")), story.printed
    (event,) = trail(story.old, action="backup.created")
    assert event["actor"].startswith("kubernetes:")


def test_a_backup_with_values_that_the_chart_refuses_fails_and_leaves_the_earlier_one(story, tmp_path):
    (tmp_path / "values.yaml").write_text("modle: {}\n")
    earlier, options = story.file.read_bytes(), ("-n", story.old.namespace, "-f", tmp_path / "values.yaml")
    assert "modle" in story.old.cli("backup", story.file, *options, env=PASSPHRASE, check=False).stderr
    assert story.file.read_bytes() == earlier


def test_a_wrong_passphrase_a_cut_file_and_a_namespace_in_use_change_nothing(story, tmp_path):
    (tmp_path / "cut.age").write_bytes(story.file.read_bytes()[:-1])
    target = ("-n", story.new.namespace)
    assert "passphrase is wrong" in refusal(story.file, *target, SKILLBERTH_BACKUP_PASSPHRASE="wrong")
    assert "cut off" in refusal(tmp_path / "cut.age", *target)
    assert "would be lost" in refusal(story.file, *target, "--set", "audit.enabled=false")
    assert story.new.get("Namespace", story.new.namespace) is None
    assert f"namespace {story.old.namespace} is not empty" in refusal(story.file)
    assert story.old.get("ConfigMap", "skillberth-restore") is None


def kept_data(release):
    return {
        *(name for kind in (*RESOURCES, "PersistentVolumeClaim") for name in named(release, kind)),
        *named(release, "ConfigMap", CONTENT_LABEL),
        *named(release, "Secret"),
        *named(release, "Secret", CONTENT_LABEL, namespace=release.users_namespace),
    }


def lasting_objects(release):
    """The identities of objects that stay while other tests use the release."""
    names = {
        "SandboxProfile": "default",
        "SkillPack": "bundled",
        "Skill": "bundled.skill-creator",
        "Deployment": "skillberth-operator",
        "PersistentVolumeClaim": "skillberth-gateway",
        "Secret": "skillberth-keys",
        "Namespace": release.users_namespace,
    }
    found = [release.get(kind, name)["metadata"] for kind, name in names.items()]
    return [(metadata["uid"], metadata.get("deletionTimestamp")) for metadata in found]


def test_uninstall_keeps_the_data_and_purge_removes_it_and_no_other_releases(story, installed):
    old = story.old
    others = lasting_objects(installed), installed.key("gateway-admin")
    said_kept = old.cli("uninstall", "-n", old.namespace).stdout.partition("Kept")[2]
    assert old.get("Deployment", "skillberth-operator") is None
    assert old.pods("sandbox") == []
    names = {"team", "ban", "tickets", "support", "skillberth-gateway", "skillberth-audit", "skillberth-keys"}
    assert [name for name in names if name not in said_kept] == [], said_kept
    signer = resource_name("signer", category="custom", owner="bea")
    assert kept_data(old) >= {*names, signer, "team.off", *story.before.secrets}
    assert named(old, "ConfigMap", f"{CONTENT_LABEL}=bundle")

    old.cli("uninstall", "--purge", "--yes", "-n", old.namespace)
    assert kept_data(old) == {"model", "tickets"}  # An admin made these two Secrets.
    assert old.get("Namespace", old.users_namespace) is None
    assert (lasting_objects(installed), installed.key("gateway-admin")) == others


def test_a_restore_that_is_killed_goes_on_and_never_serves_what_was_off(story, tmp_path):
    new = story.new
    with watching_skills(new, tmp_path / "watch") as states:
        kill_restore(new, "filling-audit", story.file, "-n", new.namespace)
        # Everything that decides what is served is there, and nothing that could serve it has started.
        assert specs(new) == story.before.specs
        running = {pod["metadata"]["labels"]["app.kubernetes.io/component"] for pod in new.list("Pod")}
        assert running <= {"restore", "bootstrap", "crds"}
        assert (
            "has not finished"
            in new.cli("backup", tmp_path / "b", "-n", new.namespace, env=PASSPHRASE, check=False).stderr
        )

        printed = Reader(new, story.home).shell(RESTORE, **PASSPHRASE)
        assert printed.endswith(f"Restored into {new.namespace}.\n"), printed
        assert "Different" not in printed
        assert "warning" not in printed
        new.wait_serving()
        new.wait_ready("Integration", "tickets")
    assert new.get("ConfigMap", "skillberth-restore") is None
    assert {state["metadata"]["name"] for state in states} == story.before.served.keys()
    for state in states:
        name = state["metadata"]["name"]
        assert state["spec"] == story.before.specs["Skill", name]
        assert state.get("status", {}).get("digest") in (None, story.before.served[name][0]), state


def test_resources_histories_secrets_and_values_are_back_while_the_source_is_out_of_reach(story):
    new, before = story.new, story.before
    assert (specs(new), secrets(new), values(new)) == (before.specs, before.secrets, before.values)
    pack = new.get("SkillPack", "team")["metadata"]
    assert [owner["uid"] for owner in new.get("Skill", "team.off")["metadata"]["ownerReferences"]] == [
        pack["uid"]
    ]
    new.patch("SkillPack", "team", {"metadata": {"annotations": {REFRESH_ANNOTATION: "2"}}})
    new.wait_reason("SkillPack", "team", "FetchFailed")
    assert served(new) == before.served
    assert len(before.served["team.moved"][2]) == 2
    assert condition(new.get("Skill", "twin-a"))["reason"] == "NameConflict"
    assert new.get("RoleBinding", "auditors")["subjects"][0]["name"] == "cy"
    labels = new.get("Namespace", new.namespace)["metadata"]["labels"]
    assert labels["pod-security.kubernetes.io/enforce"] == "restricted"


def test_a_user_goes_on_with_her_key_thread_file_skills_and_stored_key(story):
    user = bea(story.new, story.key)
    assert user.http.get(f"/threads/{story.thread}/files/uploads/data.bin").content == UPLOAD
    command = (
        "cd /mnt/skills; echo public/* custom/*; tail -qn 1 public/{moved,pinned}/SKILL.md;"
        " wc -c </mnt/user-data/uploads/data.bin; echo ${#SIGNING_KEY}"
    )
    story.model.script("again", call("bash", command=command), say("Done."))
    reply = ok(user.http.post(f"/threads/{story.thread}/runs/wait", json={"input": said("/signer again")}))
    assert texts(reply)[:2] == ["Hello", "ok"]
    assert texts(reply)[-2].strip().splitlines()[-5:] == [
        "public/moved public/pinned public/skill-creator custom/signer",
        "Two.",
        "One.",
        str(len(UPLOAD)),
        str(len(SIGNING_KEY)),
    ]


def test_the_audit_trail_is_back_and_its_chain_goes_on(story):
    new = story.new
    events = trail(new)
    assert [event for event in story.before.trail if event not in events] == []
    assert audit_store(new, "verify", head=story.before.head)["problems"] == []
    (restored,) = trail(new, action="backup.restored")
    assert restored["details"]["namespace"] == story.old.namespace
    assert trail(new, action="key.revoked") == []


def test_a_purged_namespace_takes_a_restore_which_can_be_given_up(story):
    old = story.old
    kill_restore(old, "backup", story.file)
    old.cli("uninstall", "--purge", "--yes", "-n", old.namespace)
    assert kept_data(old) == {"model", "tickets"}
