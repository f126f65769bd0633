"""How a session gets its Pod, is refused one, and ends."""

import pytest
from prometheus_client import REGISTRY

from skillberth.kube import ApiError, kinds
from skillberth.naming import WAKE_ANNOTATION
from skillberth_operator.pods import diagnosis
from skillberth_operator.pods.diagnosis import Cause
from skillberth_operator.pools.refill_pause import RefillPause
from skillberth_operator.sandboxes.delivery import Delivered
from skillberth_operator.sessions import lifetime, placement_rules
from skillberth_operator.sessions.status import StatusDraft
from skillberth_operator.status import rfc3339
from tests.support.stub_operator import StubOperator

SAFE_TO_EVICT, DO_NOT_DISRUPT = (
    "cluster-autoscaler.kubernetes.io/safe-to-evict",
    "karpenter.sh/do-not-disrupt",
)
PERSISTENT = {"persistent": True}


@pytest.fixture
async def operator():
    return StubOperator()


def pod(name, created=0, revision="current", status=None, **metadata):
    metadata = {"name": name, "creationTimestamp": rfc3339(created), **metadata}
    labelled = {**metadata, "labels": {"skillberth.dev/template": revision}}
    return {"metadata": labelled, "spec": {"nodeName": "node-7"}, "status": status or {}}


def waiting(reason, message="", **fields):
    state = {"waiting": {"reason": reason, "message": message}}
    return {"containerStatuses": [{"name": "sandbox", "image": "r.test/429:1", "state": state, **fields}]}


STUCK = pod("a", revision="old", status=waiting("InvalidImageName"))


@pytest.mark.parametrize(
    ("status", "held", "chosen"),
    [
        ({}, [], None),
        ({}, [pod("a", 9), pod("b", 1)], "b"),
        ({"podName": "a"}, [pod("a", 9), pod("b", 1)], "a"),
        ({"podName": "gone"}, [pod("a")], None),
        ({}, [pod("a", deletionTimestamp=rfc3339(0)), pod("b", status={"phase": "Failed"})], None),
        ({}, [pod("a", revision="old")], "a"),
        ({}, [STUCK], None),
        ({"skillsDigest": "has run"}, [STUCK], "a"),
    ],
)
def test_a_session_is_served_by_one_live_pod(status, held, chosen):
    found = placement_rules.serving_pod(status, held, "current", 0)
    assert (found and found["metadata"]["name"]) == chosen


async def test_a_warm_claim_costs_one_write_to_the_pod_and_one_to_the_session(operator):
    operator.profile(warmPool={"size": 1})
    await operator.run()
    operator.session("s")
    operator.sync()
    operator.kube.calls.clear()

    for _ in range(2):
        await operator.sessions.reconcile("s")

    assert [call[:2] for call in operator.kube.calls] == [("patch", "Pod"), ("patch", "SandboxSession")]
    assert (operator.reason("s"), operator.status("s")["start"]) == ("Running", "Warm")


async def test_a_pool_is_refilled_a_moment_after_a_claim(operator):
    operator.profile(warmPool={"size": 1})
    await operator.run()
    operator.session("s")
    operator.sync()
    await operator.sessions.reconcile("s")

    wait = await operator.profiles.reconcile("default")
    assert (operator.pod_index.pool("default"), wait < 1) == ([], True)
    operator.clock.elapsed += wait + 0.001
    await operator.profiles.reconcile("default")
    assert len(operator.pod_index.pool("default")) == 1


async def test_a_pool_at_its_quota_goes_on_saying_so_after_a_claim(operator):
    def refuse_pods(verb, kind):
        if (verb, kind) == ("create", kinds.POD):
            raise ApiError(403, "exceeded quota")

    operator.profile(warmPool={"size": 1})
    await operator.run()
    operator.kube.before_call = refuse_pods
    operator.profile(warmPool={"size": 2})
    await operator.run()
    operator.session("s")
    operator.sync()
    await operator.sessions.reconcile("s")

    await operator.profiles.reconcile("default")
    assert (operator.reason("s"), operator.reason("default", kinds.PROFILE)) == ("Running", "QuotaExceeded")


def test_a_steady_flow_of_claims_cannot_keep_a_pool_from_refilling():
    pause, paused = RefillPause(), []
    for tenth in range(100):
        pause.claimed(tenth / 10)
        paused.append(pause.seconds_left(tenth / 10) > 0)
    assert paused == [True] * 20 + [False] * 80


@pytest.mark.parametrize("warm", [0, 1])
@pytest.mark.parametrize(
    ("own", "expected"), [({}, ["false", "true"]), ({SAFE_TO_EVICT: "true"}, ["true", "true"])]
)
async def test_autoscalers_are_told_to_spare_a_pod_once_it_serves(operator, warm, own, expected):
    operator.profile(warmPool={"size": warm}, podAnnotations=own)
    await operator.run()
    operator.session("s")
    await operator.run()

    for name, each in operator.kube.objects[kinds.POD].items():
        marks = [each["metadata"]["annotations"].get(key) for key in (SAFE_TO_EVICT, DO_NOT_DISRUPT)]
        assert marks == (expected if name == operator.pod_of("s") else ["true", None])
    assert len(operator.kube.objects[kinds.POD]) == warm + 1


async def test_a_claimed_warm_pod_that_does_not_answer_is_soon_replaced(operator):
    operator.profile(warmPool={"size": 1})
    await operator.run()
    (warm,) = operator.kube.objects[kinds.POD]
    operator.session("s")
    operator.sync()
    operator.is_silent = lambda name: name == warm
    await operator.sessions.reconcile("s")
    assert operator.pod_of("s") == warm

    await operator.run(25)

    assert (operator.reason("s"), operator.pod(warm), operator.status("s").get("disruption")) == (
        "Running",
        None,
        None,
    )


async def refused(operator, *, requested):
    operator.profile(maxSessionsPerUser=1)
    operator.session("first")
    await operator.run()
    operator.session("refused", requested=requested)
    await operator.run(1)
    assert operator.reason("refused") == "UserLimit"
    for gauge in ("skillberth_sessions_of_busiest_user", "skillberth_sessions_per_user_limit"):
        assert REGISTRY.get_sample_value(gauge, {"profile": "default"}) == 1
    del operator.kube.objects[kinds.SESSION]["first"]


async def test_a_refused_session_never_takes_the_place_that_its_user_frees(operator):
    await refused(operator, requested=True)
    await operator.run(1)
    operator.session("wanted", requested=True)
    await operator.run(10)
    assert (operator.reason("wanted"), operator.status("refused")) == ("Running", None)


async def test_a_session_that_was_applied_as_a_resource_waits_for_a_place(operator):
    await refused(operator, requested=False)
    await operator.run()
    assert operator.reason("refused") == "Running"


async def test_a_refused_session_starts_if_it_is_asked_for_again(operator):
    await refused(operator, requested=True)
    operator.patch(kinds.SESSION, "refused", metadata={"annotations": {WAKE_ANNOTATION: "again"}})
    await operator.run()
    assert operator.reason("refused") == "Running"


async def test_a_session_with_files_that_is_refused_on_waking_goes_back_to_sleep(operator):
    operator.profile(maxSessionsPerUser=1, idleTimeout="10s", workspace=PERSISTENT)
    operator.session("sleeper", requested=True)
    operator.idle_seconds = 10
    await operator.run(15)
    claim, operator.idle_seconds = operator.status("sleeper")["volumeClaim"], 0
    operator.session("other")
    await operator.run()

    operator.patch(kinds.SESSION, "sleeper", metadata={"annotations": {WAKE_ANNOTATION: "1"}})
    await operator.run(1)
    assert operator.reason("sleeper") == "UserLimit"
    del operator.kube.objects[kinds.SESSION]["other"]
    await operator.run(10)

    assert (operator.reason("sleeper"), operator.status("sleeper")["volumeClaim"]) == ("Idle", claim)


@pytest.mark.parametrize(
    ("profile", "idle_seconds", "reason"),
    [
        ({}, 599, "Running"),
        ({}, 600, None),
        ({"workspace": PERSISTENT}, 600, "Idle"),
        ({"maxLifetime": "5m"}, 0, None),
        ({"integrations": ["absent"]}, 0, None),
        ({"integrations": ["absent"], "idleTimeout": "1h"}, 0, "IntegrationNotFound"),
    ],
)
async def test_what_is_left_of_a_session_after_twelve_minutes(operator, profile, idle_seconds, reason):
    operator.profile(**profile)
    operator.session("s")
    operator.idle_seconds = idle_seconds
    await operator.run(720, step=30)
    assert operator.reason("s") == reason


@pytest.mark.parametrize(("ttl", "expires"), [({}, 3600), ({"ttl": "1m"}, 60), ({"ttl": "2h"}, 3600)])
def test_a_ttl_can_only_shorten_a_sessions_life(ttl, expires):
    session = {"metadata": {"creationTimestamp": rfc3339(0)}, "spec": ttl}
    assert lifetime.expiry(session, {"spec": {"maxLifetime": "1h"}}) == expires


@pytest.mark.parametrize(
    ("persistent", "restarts", "replaced"), [(True, 2, True), (True, 1, False), (False, 9, False)]
)
async def test_a_sandbox_that_keeps_crashing_gets_a_new_pod_if_its_files_can_move(
    operator, persistent, restarts, replaced
):
    operator.profile(workspace={"persistent": persistent})
    operator.session("s")
    await operator.run()
    first = operator.pod_of("s")
    ended = {"terminated": {"reason": "OOMKilled", "exitCode": 137}}
    operator.patch(
        kinds.POD, first, status=waiting("CrashLoopBackOff", restartCount=restarts, lastState=ended)
    )

    await operator.run()

    disruption = operator.status("s")["disruption"]
    assert (operator.pod_of("s") != first, operator.reason("s")) == (replaced, "Running")
    assert (disruption["reason"], disruption["filesLost"]) == ("OutOfMemory", False)


@pytest.mark.parametrize(
    ("reason", "message", "age", "fatal"),
    [
        ("ErrImagePull", "pull QPS exceeded", 1, False),
        ("ErrImagePull", "unexpected status: 429 Too Many Requests", 1, False),
        ("ErrImagePull", "dial tcp: i/o timeout", 31, False),
        ("ImagePullBackOff", 'Back-off pulling image "r.test/429:1"', 15, False),
        ("ErrImagePull", "pull QPS exceeded", 91, True),
        ("ErrImagePull", "r.test/429:1: not found", 1, True),
        ("ImagePullBackOff", 'Back-off pulling image "r.test/429:1": 401 Unauthorized', 15, True),
        ("InvalidImageName", "invalid reference format", 1, True),
    ],
)
def test_a_passing_pull_error_is_waited_out_and_the_nodes_words_are_kept(reason, message, age, fatal):
    cause = diagnosis.start_problem(pod("p", status=waiting(reason, message)), age)
    assert (cause.fatal, cause.reason == "ImagePull", message in cause.message) == (fatal, fatal, True)


async def test_a_session_whose_workspace_is_on_a_dead_node_waits_and_says_what_to_do(operator):
    operator.profile(workspace=PERSISTENT)
    operator.session("s")
    await operator.run()
    first = operator.pod_of("s")
    operator.patch(kinds.POD, first, metadata={"deletionTimestamp": rfc3339(operator.clock.now())})
    await operator.run()
    assert operator.reason("s") == "Starting"

    await operator.run(3600, step=300)

    assert "out-of-service" in operator.status("s")["conditions"][0]["message"]
    assert list(operator.kube.objects[kinds.POD]) == [first]


@pytest.mark.parametrize(
    ("was", "restarts"), [("Requested", True), ("ProfileNotFound", True), ("ImagePull", False)]
)
def test_time_spent_suspended_does_not_count_as_failing_to_start(was, restarts):
    ready = {"type": "Ready", "status": "False", "reason": was, "lastTransitionTime": rfc3339(0)}
    draft = StatusDraft({"metadata": {"generation": 1}, "status": {"conditions": [ready]}}, 100)
    (now,) = draft.without_pod("Pending", Cause("Starting", ""))["conditions"]
    assert now["lastTransitionTime"] == rfc3339(100 if restarts else 0)


def test_a_skill_that_could_not_be_projected_is_named_in_the_status():
    report = {"runner": True, "brokers": {}, "skillCount": 0, "skillsDigest": "sha256:0"}
    delivered = Delivered(report, held={}, failed={"public/tides": "the disk is full"}, complete=True)
    running = {**pod("p"), "spec": {"containers": [{"name": "sandbox", "image": "i"}]}}
    draft = StatusDraft({"metadata": {"generation": 1}}, 0)
    _, projected, _ = draft.running(running, {"integrations": {}}, delivered, None)["conditions"]
    assert (projected["type"], projected["status"]) == ("SkillsProjected", "False")
    assert "public/tides: the disk is full" in projected["message"]
