"""Nothing is lost, leaked or served twice when a part fails. These run on a release of their own, with two
operators and two provisioners."""

import json
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import httpx
import pytest

from hack.demo import github as demo_github
from skillberth.credentials.naming import credential_secret_name
from skillberth.resources.base import condition
from tests.e2e.harness.cluster import run
from tests.e2e.harness.release import ROOT, Box, temporary_release, unique
from tests.support.waiting import wait_for

pytestmark = pytest.mark.own_release

FILE = "/mnt/user-data/workspace/notes.txt"
VALUES = {
    "operator": {"replicas": 2},
    "provisioner": {"replicas": 2},
    "defaultProfile": {"spec": {"warmPool": {"size": 1}}},
    "skills": {"bundled": False},
}


@pytest.fixture(scope="module")
def faulty(host_ip):
    # The tests that run alone install it again, perhaps before the first namespace has gone.
    with temporary_release(unique("e2e-faults"), VALUES) as release:
        demo_github.install(release.namespace)
        yield release


@pytest.fixture
def release(faulty):
    faulty.wait_serving()
    yield faulty
    faulty.clean_up()


def leader(release):
    return release.get("Lease", "skillberth-operator")["spec"].get("holderIdentity")


def pods_of(release, session):
    pods = release.list("Pod", f"skillberth.dev/session={session}")
    return [pod["metadata"]["name"] for pod in pods if "deletionTimestamp" not in pod["metadata"]]


def start_without_waiting(release, **body):
    name = unique("box")
    return Box(release, name, release.create(name, wait=False, **body).json()["sandbox_url"])


def assert_nothing_leaks(release):
    """Every Pod, certificate and workspace has an owner that exists."""

    def all_owned():
        made = [
            *release.list("Pod", "app.kubernetes.io/component=sandbox"),
            *release.list("PersistentVolumeClaim", "app.kubernetes.io/component=sandbox"),
            *(each for each in release.list("Secret") if each["metadata"]["name"].startswith("sandbox-")),
        ]
        for child in made:
            (owner,) = child["metadata"]["ownerReferences"]
            assert (release.get(owner["kind"], owner["name"]) or {}).get("metadata", {}).get("uid") == owner[
                "uid"
            ]
        return True

    wait_for(all_owned, 90, interval=0.5)


@contextmanager
def operator_down(release):
    replicas = release.get("Deployment", "skillberth-operator")["spec"]["replicas"]
    release.kubectl("scale", "deployment/skillberth-operator", "--replicas=0")
    try:
        wait_for(lambda: not release.list("Pod", "app.kubernetes.io/component=operator"))
        yield
    finally:
        # Under Helm's name, or its next upgrade would meet a conflict.
        patch = ["-p", json.dumps({"spec": {"replicas": replicas}}), "--field-manager=helm"]
        release.kubectl("patch", "deployment/skillberth-operator", *patch)


@contextmanager
def operator_cannot_patch(release, resource):
    """Holds the operator at the step that patches the resource."""
    role = release.get("Role", "skillberth-operator")
    rules = [
        {
            **rule,
            "resources": [name],
            "verbs": [v for v in rule["verbs"] if (name, v) != (resource, "patch")] or ["get"],
        }
        for rule in role["rules"]
        for name in rule["resources"]
    ]
    as_helm = {"params": {"fieldManager": "helm"}}
    release.call("PUT", "Role", "skillberth-operator", json={**role, "rules": rules}, **as_helm)
    try:
        yield
    finally:
        del role["metadata"]["resourceVersion"]
        release.call("PUT", "Role", "skillberth-operator", json=role, **as_helm)


@contextmanager
def keeper_frozen(release, pod):
    release.signal_container(pod, "keeper", "STOP")
    try:
        yield
    finally:
        release.signal_container(pod, "keeper", "CONT")


@pytest.mark.parametrize(
    "step", ["claiming the Pod", "binding the keeper", "taking the volume", "writing status"]
)
def test_operator_killed_at_a_step_of_a_claim(release, step):
    profile = release.profile(warm=1, workspace={"persistent": True})
    (warm,) = (pod["metadata"]["name"] for pod in release.list("Pod", f"skillberth.dev/profile={profile}"))

    def owner(kind):
        return release.get(kind, warm)["metadata"]["ownerReferences"][0]["kind"]

    hold, reached = {
        "claiming the Pod": (operator_cannot_patch(release, "pods"), lambda: condition(box.session)),
        "binding the keeper": (keeper_frozen(release, warm), lambda: owner("Pod") == "SandboxSession"),
        "taking the volume": (
            operator_cannot_patch(release, "persistentvolumeclaims"),
            lambda: "skills.projected" in release.log(warm, "keeper"),
        ),
        "writing status": (
            operator_cannot_patch(release, "sandboxsessions/status"),
            lambda: owner("PersistentVolumeClaim") == "SandboxSession",
        ),
    }[step]
    with hold:
        box = start_without_waiting(release, profile=profile)
        wait_for(reached)
        assert box.session.get("status", {}).get("phase") != "Running"
        release.kill_container(leader(release), "operator")

    release.wait_ready("SandboxSession", box.id)
    assert box.out("echo served") == "served"
    assert pods_of(release, box.id) == [box.pod]
    assert box.pod == warm or step == "claiming the Pod"
    claim = release.get("PersistentVolumeClaim", box.session["status"]["volumeClaim"])
    assert claim["metadata"]["ownerReferences"][0]["name"] == box.id
    release.clean_up()
    assert_nothing_leaks(release)
    release.kubectl(
        "delete", "pods", "-l", "app.kubernetes.io/component=operator"
    )  # ends their restart backoff


@pytest.mark.alone
def test_leader_changing_under_thirty_racing_claims(release):
    profile = release.profile(warm=8)
    first = leader(release)
    with ThreadPoolExecutor(30) as threads:
        starting = [
            threads.submit(start_without_waiting, release, user=f"user-{n}", profile=profile)
            for n in range(30)
        ]
        wait_for(
            lambda: release.list("Pod", f"skillberth.dev/profile={profile},skillberth.dev/session"),
            interval=0,
        )
        release.signal_container(first, "operator", "KILL")
        release.delete("Pod", first, now=True)
        boxes = [future.result() for future in starting]

    for box in boxes:
        release.wait_ready("SandboxSession", box.id, 240)
    assert leader(release) != first
    assert len({box.pod for box in boxes}) == 30
    for box in boxes:
        assert box.out(f"echo {box.id} >> {FILE}; cat {FILE}") == box.id
        wait_for(lambda box=box: pods_of(release, box.id) == [box.pod])
    release.wait_warm(profile, 8)
    assert len(release.list("Pod", f"skillberth.dev/profile={profile},!skillberth.dev/session")) == 8
    release.clean_up()
    assert_nothing_leaks(release)


def test_session_deleted_and_skill_disabled_while_the_operator_is_down(release):
    release.skill("disabled-later")
    release.skill("deleted-later")
    kept, doomed = release.sandbox(), release.sandbox()
    doomed_pod = doomed.pod

    with operator_down(release):
        release.patch("Skill", "disabled-later", {"spec": {"enabled": False}})
        release.delete("Skill", "deleted-later")
        release.delete("SandboxSession", doomed.id)
        waiting = start_without_waiting(release)
        assert kept.out(f"echo still > {FILE}; cat {FILE}") == "still"
        # Only the keeper stays, to give the next operator its audit events.
        wait_for(
            lambda: release.kubectl("exec", doomed_pod, "-c", "sandbox", "--", "true", check=False).returncode
        )

    release.wait_gone("Pod", doomed_pod)
    wait_for(lambda: kept.out("ls /mnt/skills/public") == "", 90)
    assert kept.out(f"cat {FILE}") == "still"
    assert waiting.out("ls /mnt/skills/public") == ""
    assert_nothing_leaks(release)


@pytest.mark.parametrize("persistent", [False, True], ids=["ephemeral", "persistent"])
def test_pod_deleted(release, persistent):
    release.skill("comes-back")
    box = release.sandbox(profile=release.profile(workspace={"persistent": persistent}))
    box.out(f"echo kept > {FILE}")
    lost = box.pod

    release.delete("Pod", lost)
    wait_for(lambda: box.session["status"].get("podName") not in (None, lost))
    after = box.run(f"ls /mnt/skills/public; cat {FILE}")

    assert after.stdout == ("comes-back\nkept\n" if persistent else "comes-back\n")
    assert ("intact" if persistent else "gone") in after.notice
    assert box.session["status"]["disruption"]["filesLost"] is not persistent
    assert box.run("true").notice is None
    assert_nothing_leaks(release)


@pytest.mark.parametrize("container", ["keeper", "sandbox", "demo-gh-broker"])
def test_container_killed(release, container):
    release.skill("stays", category="custom", owner="alice")
    box = release.sandbox(profile=release.profile(integrations=["demo-gh"]))
    box.out(f"echo kept > {FILE}")
    pod = box.pod

    release.kill_container(pod, container)

    def works():
        result = box.run(f"gh api user && cat {FILE} && ls /mnt/skills/custom")
        return result.exit_code == 0 and result.stdout

    assert wait_for(works, interval=0.2).split()[-1] == "stays"
    assert box.pod == pod
    if container == "sandbox":
        assert wait_for(lambda: box.session["status"].get("disruption"))["reason"] == "Restarted"


def test_pod_that_cannot_take_a_revocation_is_deleted(release):
    release.skill("revoked")
    box = release.sandbox()
    stuck = box.pod
    release.signal_container(stuck, "keeper", "STOP")

    release.patch("Skill", "revoked", {"spec": {"enabled": False}})

    release.wait_gone("Pod", stuck)
    after = box.run("ls /mnt/skills/public")
    assert after.stdout == ""
    assert "revocation" in after.notice


def test_operator_that_cannot_reach_its_pods_deletes_only_one_with_a_revocation(release):
    profile = release.profile(integrations=["demo-gh"])
    kept = release.sandbox(profile=profile)
    narrowed = release.sandbox(profile=release.profile(integrations=["demo-gh"]))
    kept.out(f"echo kept > {FILE}")
    kept_pod, narrowed_pod = kept.pod, narrowed.pod

    def reachable():
        return condition(release.get("SandboxProfile", profile), "PodsReachable")["status"]

    release.signal_container(narrowed_pod, "keeper", "STOP")
    with keeper_frozen(release, kept_pod):
        release.skill("only-adds")
        release.delete("Pod", leader(release))  # the next leader knows only what the statuses say
        release.wait_reason("SandboxSession", kept.id, "KeeperUnreachable")
        release.patch("SandboxSession", narrowed.id, {"spec": {"integrations": []}})
        wait_for(lambda: reachable() == "False")
        release.wait_gone("Pod", narrowed_pod)  # by now, a deadline for the other Pod would have passed too

    release.wait_ready("SandboxSession", kept.id)
    assert (kept.pod, kept.out(f"cat {FILE}")) == (kept_pod, "kept")
    wait_for(lambda: reachable() == "True")


def test_bad_image(release):
    profile = unique("profile")
    release.apply("SandboxProfile", profile, spec={"image": "localhost/absent:1", "warmPool": {"size": 1}})
    name = unique("box")

    refused = release.create(name, profile=profile)

    assert refused.is_error
    assert "localhost/absent:1" in refused.text
    release.wait_reason("SandboxProfile", profile, "ImagePull")
    release.patch("SandboxProfile", profile, {"spec": {"image": None}})
    release.wait_warm(profile, 1)
    assert wait_for(lambda: release.create(name, profile=profile).is_success)
    assert len(pods_of(release, name)) == 1


def test_exhausted_quota(release):
    profile = release.profile()
    release.apply("ResourceQuota", "no-pods", spec={"hard": {"pods": "0"}})
    wait_for(lambda: release.get("ResourceQuota", "no-pods").get("status"))
    name = unique("box")

    refused = release.create(name, profile=profile)

    assert refused.is_error
    assert "exceeded quota" in refused.text
    assert "sandbox-profile" not in refused.text, "a Pod's name would make each try a change of status"
    release.delete("ResourceQuota", "no-pods")
    assert wait_for(lambda: release.create(name, profile=profile).is_success, interval=0.5)
    assert_nothing_leaks(release)


def test_a_broken_certificate_is_renewed(release):
    pod = release.sandbox().pod
    release.patch("Secret", pod, {"data": {"tls.crt": "YnJva2Vu"}})

    release.delete("Pod", leader(release))  # a new leader checks at once, and then hourly

    wait_for(lambda: release.get("Secret", pod)["data"]["tls.crt"] != "YnJva2Vu")


@pytest.mark.alone  # It changes a CRD, which all releases share.
def test_helm_upgrade_under_live_sessions(release):
    release.skill("stays")
    box = release.sandbox()
    box.out(f"echo kept > {FILE}")
    pod = box.pod
    secrets = {name: release.get("Secret", name)["data"] for name in ("skillberth-keys", "skillberth-ca")}
    crd = "sandboxprofiles.skillberth.dev"
    outdate = json.dumps([{"op": "remove", "path": "/spec/versions/0/additionalPrinterColumns"}])
    run("kubectl", "patch", "crd", crd, "--type=json", "-p", outdate)
    client = release.client("provisioner", release.key("provisioner"))
    upgraded = threading.Event()

    def keep_calling():
        replies = []
        while not upgraded.wait(0.1):
            # A new connection each time, as a client that arrives mid-upgrade has.
            reply = client.post(
                f"{box.url}/v1/bash/exec", json={"command": "true"}, headers={"Connection": "close"}
            )
            replies.append(reply.status_code)
        return replies

    with ThreadPoolExecutor(2) as threads:
        calls = threads.submit(keep_calling)
        long_call = threads.submit(box.out, "until [ -e /tmp/go ]; do sleep 0.1; done; echo finished")
        try:
            release.install({**VALUES, "packageMirrors": {"pypi": "https://mirror.example/simple"}})
        finally:
            upgraded.set()
            box.out("touch /tmp/go")
        assert set(calls.result()) == {200}
        assert long_call.result() == "finished"

    assert (box.pod, box.out(f"cat {FILE}")) == (pod, "kept")
    assert secrets == {name: release.get("Secret", name)["data"] for name in secrets}
    assert release.get("CustomResourceDefinition", crd)["spec"]["versions"][0]["additionalPrinterColumns"]
    release.patch("Skill", "stays", {"spec": {"enabled": False}})
    wait_for(lambda: not box.has("/mnt/skills/public/stays"))
    assert release.sandbox().out("echo $PIP_INDEX_URL") == "https://mirror.example/simple"


def test_helm_uninstall_and_a_new_install(release):
    release.skill("mine", category="custom", owner="alice")
    integration = release.get("Integration", "demo-gh")["spec"]
    shared = release.get("Secret", "demo-github")["data"]
    credentials = {**integration["credentials"], "perUser": True}
    del credentials["secretRef"]
    release.apply("Integration", "own-gh", spec={**integration, "credentials": credentials})
    labels = {"skillberth.dev/content": "credential"}
    name = credential_secret_name("own-gh", "alice")
    release.apply("Secret", name, namespace=release.users_namespace, labels=labels, data=shared)
    thread = release.gateway.post("/api/threads", json={}).json()["thread_id"]
    profile = release.profile(integrations=["own-gh"], workspace={"persistent": True})
    box = release.sandbox(profile=profile)
    box.out(f"echo kept > {FILE}")

    release.helm("uninstall", "skillberth")
    wait_for(lambda: not release.list("Pod", "app.kubernetes.io/name=skillberth"), 120)
    release.install(VALUES)

    box = Box(release, box.id, release.create(box.id, profile=profile).json()["sandbox_url"])
    assert box.out(f"cat {FILE}; ls /mnt/skills/custom") == "kept\nmine"
    assert "demo-user" in box.out("gh api user")
    assert release.gateway.get(f"/api/threads/{thread}").status_code == 200
    assert_nothing_leaks(release)


def reachable(call):
    """After an outage the node is NotReady for a while, and Services have no endpoints then."""
    try:
        return call()
    except httpx.TransportError:
        return None


@pytest.mark.alone
@pytest.mark.last
@pytest.mark.timeout(600)
def test_api_server_away_for_thirty_seconds(installed):
    release = installed
    release.skill("outlasts")
    box = release.sandbox()
    box.out(f"echo kept > {FILE}")
    pod = box.pod

    run(ROOT / "hack/cluster", "api", "stop")
    try:
        outage_ends = time.monotonic() + 30
        while time.monotonic() < outage_ends:
            assert box.out(f"sleep 1; cat {FILE}") == "kept"
    finally:
        run(ROOT / "hack/cluster", "api", "start")
    wait_for(lambda: run("kubectl", "get", "--raw", "/readyz", check=False).returncode == 0, 120, interval=1)

    release.patch("Skill", "outlasts", {"spec": {"enabled": False}})
    wait_for(lambda: "outlasts" not in str(box.session["status"]["skills"]), 240, interval=0.5)
    wait_for(lambda: reachable(lambda: not box.has("/mnt/skills/public/outlasts")), 240, interval=1)
    assert box.pod == pod
    assert wait_for(lambda: reachable(lambda: release.sandbox().out("echo new")), 240, interval=1) == "new"
    release.clean_up()
    assert_nothing_leaks(release)
