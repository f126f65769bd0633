"""What the reconcilers do when Pods are silent, resources are unreadable, or their own code fails."""

import pytest
from prometheus_client import REGISTRY

from skillberth.kube import ApiError, kinds
from skillberth.skills.catalog import CatalogEntry
from skillberth_operator.sandboxes import grants
from skillberth_operator.sessions.status import StatusDraft
from skillberth_operator.triggers import Triggers
from tests.support.stub_api import merged
from tests.support.stub_operator import StubOperator

USERS = ("alice", "bob", "carol")
GH = {
    "command": "gh",
    "image": "gh:1",
    "credentials": {"provider": "secret", "secretRef": {"name": "gh"}, "env": {"TOKEN": "token"}},
}


@pytest.fixture
async def operator():
    """Three running sessions, each named after its user, with a skill and a credential."""
    operator = StubOperator()
    operator.skill("tides")
    operator.secret("gh", token="first-token")
    operator.patch(kinds.INTEGRATION, "gh", spec=GH)
    operator.profile(integrations=["gh"])
    for user in USERS:
        operator.session(user, user=user)
    await operator.run()
    operator.pods = {user: operator.pod_of(user) for user in USERS}
    assert [operator.reason(user) for user in USERS] == ["Running"] * 3
    return operator


def kept(operator):
    return [user for user, pod in operator.pods.items() if operator.pod(pod)]


def silence(operator, *users):
    operator.is_silent = lambda pod: pod in [operator.pods[user] for user in users]


def held(operator, user):
    return operator.held[operator.pod_of(user)]


def fail(*_, **__):
    raise RuntimeError("first-token")


def as_released(operator):
    for user in USERS:
        operator.patch(kinds.SESSION, user, status={"grants": None})
    operator.restart()


HISTORIES = {
    "the same process": lambda operator: None,
    "a restarted operator": StubOperator.restart,
    "an upgrade from the released version": as_released,
}
REVOCATIONS = {
    "a disabled skill": lambda operator: operator.skill("tides", enabled=False),
    "a replaced credential": lambda operator: operator.secret("gh", token="second-token"),
    "a narrower policy": lambda op: op.patch(kinds.INTEGRATION, "gh", spec={"policy": {"deny": ["pr"]}}),
}


@pytest.mark.parametrize("history", HISTORIES)
async def test_an_operator_that_cannot_reach_its_pods_keeps_them_and_raises_a_condition(operator, history):
    silence(operator, *USERS)
    operator.skill("added-meanwhile")
    HISTORIES[history](operator)

    await operator.run(900, step=30)

    assert kept(operator) == list(USERS)
    assert operator.reason("alice") == "KeeperUnreachable"
    assert operator.reason("default", kinds.PROFILE, "PodsReachable") == "PodsUnreachable"
    assert REGISTRY.get_sample_value("skillberth_pods_unreachable", {"profile": "default"}) == 3

    silence(operator, "carol")  # the last to come back has been silent for 15 minutes
    await operator.run(120, step=30)
    silence(operator)
    await operator.run()

    assert (kept(operator), operator.reason("carol")) == (list(USERS), "Running")
    assert operator.reason("default", kinds.PROFILE, "PodsReachable") == "Reachable"


async def test_a_profile_that_reports_an_outdated_count_of_silent_pods_is_soon_looked_at_again(operator):
    silence(operator, *USERS)
    await operator.run(60, step=30)
    operator.sync()
    await operator.profiles.reconcile("default")
    silence(operator)
    operator.sync()
    for user in USERS:
        await operator.sessions.reconcile(user)

    again = await operator.profiles.reconcile("default")

    assert operator.reason("default", kinds.PROFILE, "PodsReachable") == "PodsUnreachable"
    assert again <= 10


async def test_a_pod_that_alone_is_silent_is_replaced_after_five_minutes(operator):
    silence(operator, "alice")
    await operator.run(300, step=20)
    assert kept(operator) == list(USERS)

    await operator.run(40, step=20)

    assert kept(operator) == ["bob", "carol"]
    assert "hung" in operator.status("alice")["disruption"]["message"]


@pytest.mark.parametrize(
    "apart",
    [{"spec": {"nodeName": "other"}}, {"metadata": {"labels": {"skillberth.dev/profile": "other"}}}],
    ids=["node", "profile"],
)
async def test_a_silent_pod_is_kept_if_the_fault_may_be_its_nodes_or_its_profiles(operator, apart):
    operator.patch(kinds.POD, operator.pods["alice"], **apart)
    silence(operator, "alice")
    await operator.run(900, step=30)
    assert kept(operator) == list(USERS)


@pytest.mark.parametrize("history", HISTORIES)
@pytest.mark.parametrize("change", REVOCATIONS)
async def test_a_revocation_costs_a_silent_pod_its_life_even_if_no_pod_answers(operator, change, history):
    silence(operator, *USERS)
    HISTORIES[history](operator)
    await operator.run(60, step=10)
    await operator.run(1)

    REVOCATIONS[change](operator)
    await operator.run(25)
    assert kept(operator) == list(USERS)
    await operator.run(2)

    assert kept(operator) == []
    assert "revocation" in operator.status("alice")["disruption"]["message"]


@pytest.mark.parametrize("change", REVOCATIONS)
async def test_a_revocation_made_while_the_operator_was_down_is_known_as_one(operator, change):
    silence(operator, "alice")
    REVOCATIONS[change](operator)
    operator.restart()
    await operator.run(28)
    assert kept(operator) == ["bob", "carol"]


async def test_what_a_pod_may_have_taken_without_replying_can_be_revoked(operator):
    with_more = merged(held(operator, "alice"), {"skills": {"public/gone-again": "sha256:0"}})
    operator.pod_index.link(operator.pod(operator.pods["alice"])).unconfirmed = with_more
    silence(operator, "alice")
    await operator.run(28)
    assert kept(operator) == ["bob", "carol"]


async def test_a_revocation_that_is_taken_back_in_time_costs_nothing(operator):
    silence(operator, "alice")
    operator.skill("tides", enabled=False)
    await operator.run(20)
    operator.skill("tides")
    await operator.run(60, step=10)
    assert kept(operator) == list(USERS)


async def test_a_status_that_cannot_be_written_does_not_save_a_pod_from_a_revocation(operator):
    silence(operator, "alice")
    operator.skill("tides", enabled=False)
    await operator.run(27)

    def refuse_status(verb, kind):
        if kind == kinds.SESSION:
            raise ApiError(422, "invalid")

    operator.kube.before_call = refuse_status
    with pytest.raises(ApiError):
        await operator.sessions.reconcile("alice")
    assert kept(operator) == ["bob", "carol"]


@pytest.mark.parametrize(
    ("spec", "says"),
    [
        ({"policy": {"denyArgs": ["(?a)(?u)x"]}}, "denyArgs"),
        ({"credentials": {"provider": "from-the-future"}}, "spec.credentials.provider"),
    ],
)
async def test_an_unreadable_integration_refuses_calls_and_stops_nothing_else(operator, spec, says):
    operator.patch(kinds.INTEGRATION, "gh", spec=spec)
    operator.skill("tides", enabled=False)
    operator.session("new")

    await operator.run()
    await operator.integrations.reconcile("gh")

    gh = held(operator, "alice")["integrations"]["gh"]
    assert (held(operator, "alice")["skills"], gh["credentials"], says in gh["refusal"]) == ({}, None, True)
    assert says in operator.status("alice")["integrations"][0]["message"]
    assert operator.reason("gh", kinds.INTEGRATION) in ("InvalidPolicy", "InvalidSpec")
    assert (kept(operator), operator.reason("new")) == (list(USERS), "Running")


async def test_an_unreadable_profile_withdraws_grants_and_keeps_files_until_it_is_corrected(operator):
    operator.profile(tolerations=[{"operator": "FromTheFuture"}])
    operator.session("new")
    await operator.run()

    assert (held(operator, "alice")["skills"], held(operator, "alice")["integrations"]) == ({}, {})
    assert [operator.reason("alice"), operator.reason("new")] == ["InvalidProfile"] * 2
    assert (operator.status("alice")["skillCount"], operator.status("new")["phase"]) == (0, "Failed")
    assert operator.reason("default", kinds.PROFILE) == "InvalidProfile"

    operator.profile(tolerations=[])
    await operator.run()

    assert (kept(operator), list(held(operator, "alice")["skills"])) == (list(USERS), ["public/tides"])
    assert operator.reason("new") == "Running"


@pytest.fixture
def broken_for_alice(operator, monkeypatch):
    working = grants.session_state

    def session_state(session, *rest):
        return (fail if session["spec"]["user"] == "alice" else working)(session, *rest)

    monkeypatch.setattr(grants, "session_state", session_state)


@pytest.mark.usefixtures("broken_for_alice")
async def test_an_error_in_the_operator_withdraws_that_sessions_grants_and_no_others(operator):
    operator.session("new")
    await operator.run()

    assert (held(operator, "alice")["skills"], held(operator, "alice")["integrations"]) == ({}, {})
    assert [operator.reason(name) for name in ("alice", "new", "bob")] == [*["OperatorError"] * 2, "Running"]
    assert (kept(operator), list(held(operator, "bob")["skills"])) == (list(USERS), ["public/tides"])
    assert "first-token" not in str(operator.status("alice"))


@pytest.mark.usefixtures("broken_for_alice")
async def test_an_error_in_the_operator_does_not_stop_the_deadline_of_a_revocation(operator):
    silence(operator, "alice")
    await operator.run(28)
    assert kept(operator) == ["bob", "carol"]


async def test_an_error_after_the_push_leaves_the_sandbox_what_it_is_granted(operator, monkeypatch):
    monkeypatch.setattr(StatusDraft, "running", fail)
    await operator.run()
    assert operator.reason("alice") == "OperatorError"
    assert list(held(operator, "alice")["skills"]) == ["public/tides"]


async def test_a_skill_that_the_catalog_cannot_read_is_withdrawn_and_its_sessions_are_woken(
    operator, monkeypatch
):
    woken = []
    triggers = Triggers(operator.context, operator.pod_index)
    monkeypatch.setattr(triggers._session_queue, "add", woken.append)
    monkeypatch.setattr(CatalogEntry, "of", fail)

    operator.skill("tides", enabled=False)
    operator.sync()
    assert woken == list(USERS)
    await operator.run()

    assert held(operator, "alice")["skills"] == {}


async def test_a_skill_of_a_category_from_a_newer_release_is_not_served(operator):
    operator.skill("tides", category="from-the-future")
    await operator.run()
    assert (held(operator, "alice")["skills"], operator.reason("alice")) == ({}, "Running")


async def test_a_subscriber_that_fails_keeps_no_change_from_the_next(operator):
    seen = []
    operator.context.cache.skills.subscribe(fail)
    operator.context.cache.skills.subscribe(lambda old, new: seen.append(new["spec"]["enabled"]))
    operator.skill("tides", enabled=False)
    operator.sync()
    assert seen == [True, False]


@pytest.mark.parametrize(("profile_is_deleted", "made"), [(True, 2), (False, 5)])
async def test_a_pool_whose_pods_end_at_once_is_not_filled_for_ever(profile_is_deleted, made):
    operator = StubOperator()
    operator.profile(warmPool={"size": 5})
    operator.sync()
    creations = []

    def collect_garbage(verb, kind):
        if (verb, kind) == ("create", kinds.POD):
            creations.append(verb)
            assert len(creations) < 50
            operator.kube.objects[kinds.POD].clear()
            if profile_is_deleted and len(creations) == 2:
                operator.kube.objects[kinds.PROFILE].clear()
            operator.sync()

    operator.kube.before_call = collect_garbage
    await operator.profiles.reconcile("default")
    assert len(creations) == made
