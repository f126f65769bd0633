"""Each fault that doctor knows gets its cause and a fix."""

from datetime import UTC, datetime

import pytest
import trustme

from skillberth.helm_values import HelmValues
from skillberth.kube import kinds
from skillberth.naming import AUDIT_KEYS, KEYS_SECRET, SERVICE_KEYS
from skillberth_cli.diagnosis import checks, rules
from tests.support.objects import ready, session, skill, stored
from tests.support.stub_api import MovedClock, StubKube


def deployment(available, wanted=1, **status):
    return stored("d", {"replicas": wanted}, {"availableReplicas": available, **status})


def pod(state, last=None):
    return stored("p", {}, {"containerStatuses": [{"image": "i", "state": state, "lastState": last or {}}]})


UNSCHEDULABLE = stored(
    "p", {}, {"conditions": [{"type": "PodScheduled", "status": "False", "message": "0/3"}]}
)
CRASHING = {"waiting": {"reason": "CrashLoopBackOff"}}


@pytest.mark.parametrize(
    ("found", "pods", "status", "words"),
    [
        (deployment(1), [stored("p", {}, ready())], "ok", "1 of 1"),
        (None, [], "failed", "skillberth install"),
        (deployment(0, 0), [], "failed", "kubectl scale"),
        (deployment(0), [pod({"waiting": {"reason": "ImagePullBackOff"}})], "failed", "imageRegistry"),
        (deployment(1), [pod({"waiting": {"reason": "ErrImagePull"}})], "warning", "imageTag"),
        (deployment(0), [pod(CRASHING, {"terminated": {"reason": "OOMKilled"}})], "failed", "limits.memory"),
        (
            deployment(0),
            [pod(CRASHING, {"terminated": {"exitCode": 1, "message": "a\nwhy\n"}})],
            "failed",
            "1 why",
        ),
        (deployment(1, 2), [UNSCHEDULABLE], "warning", "0/3"),
        (deployment(0, conditions=[{"type": "ReplicaFailure", "message": "quota"}]), [], "failed", "quota"),
    ],
)
def test_a_service_that_is_down_is_explained(found, pods, status, words):
    result = rules.service("d", found, pods)
    assert result.status == status
    assert words in f"{result.message} {result.fix}"


@pytest.mark.parametrize(("version", "status"), [("v1.30.9-eks-1", "failed"), ("v1.34.1+k3s1", "ok")])
def test_an_old_kubernetes_fails(version, status):
    assert rules.kubernetes(version).status == status


def test_a_lease_that_nobody_renews_fails():
    spec = {"holderIdentity": "a", "renewTime": "1970-01-01T00:00:00.000000Z", "leaseDurationSeconds": 15}
    cases = ((stored("l", spec), 5), (stored("l", spec), 500), (None, 5))
    assert [rules.leader(*case).status for case in cases] == ["ok", "failed", "failed"]


def test_a_ca_is_reported_before_it_expires():
    pem = trustme.CA().cert_pem.bytes().decode()
    now = datetime.now(UTC).timestamp()
    days = int(rules.authority(pem, now).message.split()[-3])
    statuses = [rules.authority(pem, now + (days + later) * 86400).status for later in (-200, -10, 2)]
    assert statuses == ["ok", "warning", "failed"]
    assert rules.authority("", now).status == "failed"


def test_resources_that_are_off_on_purpose_are_no_problem():
    resting = [skill("a", enabled=False, status=ready(holds=False)), session("s", {"phase": "Suspended"})]
    assert rules.readiness("things", resting, vital=False).status == "ok"
    broken = rules.readiness("skills", [skill("b", status=ready("FetchFailed", "404", False))], vital=False)
    assert (broken.status, broken.message.splitlines()[1]) == ("warning", "b: FetchFailed: 404")


@pytest.mark.parametrize(
    ("allowed", "ingress", "egress", "status"),
    [
        (True, False, False, "ok"),
        (True, False, True, "warning"),
        (True, True, True, "warning"),
        (False, False, False, "failed"),
    ],
)
def test_a_dead_network_does_not_pass_for_an_enforced_policy(allowed, ingress, egress, status):
    assert rules.network({"allowed": allowed, "ingress": ingress, "egress": egress}).status == status


@pytest.mark.parametrize(("reachable", "status"), [("True", "ok"), ("False", "failed")])
def test_pods_that_the_operator_cannot_reach_fail(reachable, status):
    conditions = [{"type": "PodsReachable", "status": reachable, "message": "why"}]
    assert rules.reachability([stored("a", {}), stored("b", {}, {"conditions": conditions})]).status == status


@pytest.mark.parametrize("empty", SERVICE_KEYS + AUDIT_KEYS)
@pytest.mark.parametrize("has_store", [True, False])
async def test_an_empty_key_fails_if_the_release_uses_it(empty, has_store):
    kube, data = StubKube(MovedClock()), dict.fromkeys(SERVICE_KEYS + AUDIT_KEYS, "a2V5") | {empty: ""}
    kube.put(kinds.SECRET, {"metadata": {"name": KEYS_SECRET}, "data": data})
    result = await checks._keys(HelmValues.model_validate({"audit": {"enabled": has_store}}), kube)
    is_used = has_store or empty in SERVICE_KEYS
    assert (result.status, empty in result.message) == (("failed", True) if is_used else ("ok", False))
