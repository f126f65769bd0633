"""Sessions, pools and the objects around a Pod. test_faults.py breaks things."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from hack.demo import github as demo_github
from skillberth.resources.base import condition
from tests.e2e.harness.cluster import RefusedError
from tests.e2e.harness.release import ROOT, unique
from tests.support.waiting import wait_for

FILE = "/mnt/user-data/workspace/notes.txt"
CLI = {"command": "x", "image": "x"}


def children(release, pod):
    return [kind for kind in ("Pod", "Secret", "PersistentVolumeClaim") if release.get(kind, pod)]


def pool(release, profile):
    pods = release.list("Pod", f"skillberth.dev/profile={profile},!skillberth.dev/session")
    return {pod["metadata"]["name"]: pod for pod in pods if "deletionTimestamp" not in pod["metadata"]}


def test_a_warm_pod_is_handed_over_with_that_users_skills_and_nobody_elses(release):
    release.skill("for-all")
    release.skill("for-alice", category="custom", owner="alice@example.com")
    release.skill("for-bob", category="custom", owner="bob")
    profile = release.profile(warm=1)
    (waiting,) = pool(release, profile)

    box = release.sandbox("alice@example.com", profile=profile)

    assert (box.pod, box.session["status"]["start"]) == (waiting, "Warm")
    assert box.out("ls /mnt/skills/custom") == "for-alice"
    assert box.has("/mnt/skills/public/for-all/SKILL.md")
    assert "alice" not in str(release.get("Pod", box.pod))
    assert release.get("Pod", box.pod)["metadata"]["annotations"]["karpenter.sh/do-not-disrupt"] == "true"
    release.wait_warm(profile, 1)


def test_a_session_and_a_profile_can_only_narrow_the_skills(release):
    for name, team in (("red-one", "red"), ("red-two", "red"), ("blue-one", "blue")):
        release.skill(name, labels={"team": team})
    profile = release.profile(warm=1, skillSelector={"matchLabels": {"team": "red"}})

    box = release.sandbox(profile=profile, skills=["red-one", "blue-one"])
    assert box.out("ls /mnt/skills/public") == "red-one"

    release.patch("SandboxSession", box.id, {"spec": {"skills": []}})
    wait_for(lambda: box.out("ls /mnt/skills/public") == "")


def test_the_pod_keeps_its_containers_apart_and_the_token_out(release, github):
    box = release.sandbox(profile=github.profile)
    spec = release.get("Pod", box.pod)["spec"]

    assert [each["name"] for each in spec["initContainers"]] == ["install"]
    assert {each["name"] for each in spec["containers"]} == {"keeper", "sandbox", "demo-gh-broker"}
    assert len({each["securityContext"]["runAsUser"] for each in spec["containers"]}) == 3
    assert all(each["resources"]["requests"] and each["resources"]["limits"] for each in spec["containers"])
    assert not box.has("/var/run/secrets/kubernetes.io")
    assert "demo-user" in box.out("gh api user")

    box.post("/v1/file/write", file="/tmp/search.py", content=(ROOT / "hack/demo/search.py").read_text())
    search = f"python3 /tmp/search.py {demo_github.fingerprint(github.token)}"
    assert box.run(search).exit_code == 0
    assert box.run(search, env={"PLANTED": github.token}).exit_code == 1  # the search can find it


def test_narrowing_integrations_refuses_calls_in_a_running_sandbox(release, github):
    box = release.sandbox(profile=github.profile)
    assert box.run("gh api user").exit_code == 0

    release.patch("SandboxSession", box.id, {"spec": {"integrations": []}})

    assert release.wait_ready("SandboxSession", box.id)["status"]["integrations"] == []
    assert box.run("gh api user").exit_code == 126


def test_an_unreadable_policy_stops_no_revocation_and_no_new_session(release, github):
    integration = unique("gh")
    release.apply("Integration", integration, spec=release.get("Integration", github.integration)["spec"])
    release.skill("revoked")
    profile = release.profile(integrations=[integration])
    box = release.sandbox(profile=profile)
    assert box.run("gh api user").exit_code == 0

    release.patch("Integration", integration, {"spec": {"policy": {"denyArgs": ["(?a)(?u)x"]}}})
    release.patch("Skill", "revoked", {"spec": {"enabled": False}})

    wait_for(lambda: not box.has("/mnt/skills/public/revoked"))
    release.wait_reason("Integration", integration, "InvalidPolicy")
    for each in (box, release.sandbox(profile=profile)):
        refused = each.run("gh api user")
        assert (refused.exit_code, "denyArgs" in refused.stderr) == (126, True)


def test_a_pool_rolls_with_its_profile_and_running_sessions_stay(release):
    profile = release.profile(warm=1, env={"EDITION": "first $(HOME)"})
    old = release.sandbox(profile=profile)
    old_pod = old.pod
    (outdated,) = wait_for(lambda: pool(release, profile))

    release.patch("SandboxProfile", profile, {"spec": {"env": {"EDITION": "second"}}})

    def rolled():
        pods = pool(release, profile)
        assert len(pods) <= 1
        return pods and outdated not in pods

    wait_for(rolled)
    assert release.sandbox(profile=profile).out("echo $EDITION") == "second"
    assert (old.pod, old.out('echo "$EDITION"')) == (old_pod, "first $(HOME)")


@pytest.mark.alone
def test_an_idle_persistent_session_is_suspended_and_wakes_with_its_files(release):
    profile = release.profile(warm=1, idleTimeout="3s", workspace={"persistent": True})
    box = release.sandbox(profile=profile)
    box.out(f"echo kept > {FILE}")
    first = box.pod
    claim = box.session["status"]["volumeClaim"]

    assert release.wait_reason("SandboxSession", box.id, "Idle")["status"]["phase"] == "Suspended"
    release.wait_gone("Pod", first)
    release.patch("SandboxProfile", profile, {"spec": {"workspace": {"persistent": False}}})
    woken = box.run(f"cat {FILE}")

    assert woken.stdout == "kept\n"
    assert "intact" in woken.notice
    release.delete("SandboxSession", box.id)
    release.wait_gone("PersistentVolumeClaim", claim)


@pytest.mark.alone
def test_a_running_command_is_activity_and_an_idle_session_then_ends_leaving_nothing(release):
    box = release.sandbox(profile=release.profile(idleTimeout="2s"))
    pod = box.pod

    assert box.out("sleep 5; echo survived") == "survived"

    release.wait_gone("SandboxSession", box.id)
    wait_for(lambda: not children(release, pod))
    ended = [e for e in release.audit_events() if e["session"] == box.id and e["action"] == "session.ended"]
    assert [event["details"]["reason"] for event in ended] == ["Idle"]


def test_a_session_ends_at_the_sooner_of_ttl_and_lifetime(release):
    profile = release.profile(maxLifetime="3s")
    release.apply("SandboxSession", "past-lifetime", spec={"user": "a", "profile": profile, "ttl": "1h"})
    release.apply("SandboxSession", "past-ttl", spec={"user": "a", "ttl": "2s"})

    for name in ("past-lifetime", "past-ttl"):
        release.wait_gone("SandboxSession", name)
        wait_for(lambda name=name: not release.list("Pod", f"skillberth.dev/session={name}"))


def test_a_suspended_spec_gives_up_the_pod_until_it_is_lifted(release):
    box = release.sandbox()
    first = box.pod

    release.patch("SandboxSession", box.id, {"spec": {"suspended": True}})
    release.wait_gone("Pod", first)
    assert box.post("/v1/bash/exec", command="true").status_code == 409

    release.patch("SandboxSession", box.id, {"spec": {"suspended": False}})
    release.wait_ready("SandboxSession", box.id)
    assert "gone" in box.run("true").notice


def test_racing_sessions_of_one_user_stop_at_the_limit(release):
    profile = release.profile(maxSessionsPerUser=2)
    with ThreadPoolExecutor(5) as threads:
        replies = list(threads.map(lambda _: release.create(unique("box"), profile=profile), range(5)))

    assert sum(reply.status_code == 200 for reply in replies) == 2
    assert all("maxSessionsPerUser" in reply.text for reply in replies if reply.status_code != 200)
    assert len(release.list("Pod", f"skillberth.dev/profile={profile}")) == 2


def test_a_refused_session_does_not_take_the_place_that_its_user_frees(release):
    profile = release.profile(maxSessionsPerUser=1)
    first, refused = release.sandbox(profile=profile), unique("box")
    release.create(refused, profile=profile, wait=False)
    release.wait_reason("SandboxSession", refused, "UserLimit")

    release.delete("SandboxSession", first.id)

    release.wait_gone("SandboxSession", refused)
    assert release.sandbox(profile=profile).out("echo served") == "served"


@pytest.mark.parametrize(
    ("profile", "reason"),
    [
        ({"integrations": ["absent"]}, "IntegrationNotFound"),
        ({"nodeSelector": {"no": "such-node"}}, "Unschedulable"),
        ({"runtimeClassName": "absent"}, "StartFailed"),
        ({"env": {"PATH": "/nowhere"}, "image": "localhost/skillberth/pause:1"}, "NoPython"),
        (None, "ProfileNotFound"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_session_that_cannot_start_says_why(release, profile, reason):
    name = unique("stuck")
    spec = {"user": "alice", "profile": release.profile(**profile) if profile else "absent"}
    release.apply("SandboxSession", name, spec=spec)

    assert condition(release.wait_reason("SandboxSession", name, reason))["message"]
    wait_for(lambda: reason in [event["reason"] for event in release.events(name)])


def test_a_profile_has_a_network_policy_that_follows_it_and_goes_with_it(release, github):
    profile = release.profile(integrations=[github.integration])

    def destinations():
        policy = release.get("NetworkPolicy", f"sandbox-{profile}")
        assert policy
        return [peer for rule in policy["spec"]["egress"] for peer in rule["to"]]

    assert {"podSelector": {"matchLabels": {"app": "demo-github"}}} in wait_for(destinations)
    assert "0.0.0.0/0" in str(destinations())

    release.patch("SandboxProfile", profile, {"spec": {"egress": {"internet": False}}})
    wait_for(lambda: "0.0.0.0/0" not in str(destinations()))

    release.delete("SandboxProfile", profile)
    release.wait_gone("NetworkPolicy", f"sandbox-{profile}")


@pytest.mark.parametrize(
    ("kind", "spec", "says"),
    [
        ("Skill", {"source": {}}, "exactly one of"),
        ("Skill", {"category": "custom", "source": {"git": {"url": "https://example.com/r"}}}, "owner"),
        ("Skill", {"source": {"git": {"url": "https://example.com/r", "path": "../x"}}}, "relative"),
        ("SandboxSession", {"user": "a", "ttl": "soon"}, "ttl"),
        ("SandboxProfile", {"egress": {"allow": [{"cidr": "example.com"}]}}, "cidr must look like"),
        ("SandboxProfile", {"env": {"not a name": "x"}}, "environment variables"),
        ("Integration", {"command": "x", "image": "x", "credentials": {"provider": "secret"}}, "secretRef"),
        ("SandboxProfile", {"egress": {"hosts": ["https://example.com"]}}, "no scheme"),
        ("Integration", {}, "exactly one of command, http"),
        ("Integration", {"http": {"hosts": ["a.test"]}, "image": "x"}, "http takes none"),
        ("Integration", {"http": {"hosts": ["a.test"]}, "policy": {"denyArgs": ["x"]}}, "only for a CLI"),
        ("Integration", {**CLI, "mode": "init-container", "policy": {"ask": ["pr"]}}, "need a broker"),
        ("Integration", {**CLI, "egress": [{"host": "a.test", "ports": [80]}]}, "host stands alone"),
    ],
)
def test_the_api_server_refuses_a_bad_spec(release, kind, spec, says):
    with pytest.raises(RefusedError, match=says):
        release.apply(kind, "bad", spec=spec)


def test_a_session_cannot_be_given_to_another_user(release):
    release.apply("SandboxSession", "mine", spec={"user": "alice", "suspended": True})
    with pytest.raises(RefusedError, match="user cannot change"):
        release.patch("SandboxSession", "mine", {"spec": {"user": "bob"}})


@pytest.mark.parametrize(
    ("account", "verb", "resource"),
    [
        ("gateway", "get", "secrets"),
        ("gateway", "create", "pods"),
        ("gateway", "create", "sandboxsessions"),
        ("gateway", "waive", "skills"),
        ("provisioner", "create", "pods"),
        ("provisioner", "get", "secrets"),
        ("operator", "create", "rolebindings"),
    ],
)
def test_a_service_lacks_the_rights_that_it_does_not_need(release, account, verb, resource):
    user = f"system:serviceaccount:{release.namespace}:skillberth-{account}"
    assert release.kubectl("auth", "can-i", verb, resource, "--as", user, check=False).stdout.strip() == "no"


def test_the_right_to_write_bundles_does_not_reach_the_releases_config(release):
    gateway = f"system:serviceaccount:{release.namespace}:skillberth-gateway"
    with pytest.raises(RefusedError, match="helm upgrade"):
        release.patch("ConfigMap", "skillberth-config", {"data": {"other": "x"}}, as_user=gateway)
