from skillberth.naming import PACK_LABEL
from skillberth_operator.sessions.arrivals import Arrivals


def created(arrivals, count, labels):
    skills = [{"metadata": {"name": f"skill-{number}", "labels": labels}} for number in range(count)]
    for skill in skills:
        arrivals.on_change(None, skill)
    return skills


def admit(arrivals, skills):
    for skill in skills:
        arrivals.on_change(skill, {**skill, "status": {"digest": skill["metadata"]["name"]}})


def test_a_large_packs_skills_can_wait_only_while_many_others_await_their_verdict():
    arrivals = Arrivals()
    skills = created(arrivals, 60, {PACK_LABEL: "large"})
    admit(arrivals, skills[:2])
    assert arrivals.digests == {"skill-0", "skill-1"}
    admit(arrivals, skills[2:11])
    assert arrivals.digests == set()


def test_nothing_can_wait_once_the_pack_is_deleted():
    arrivals = Arrivals()
    skills = created(arrivals, 60, {PACK_LABEL: "large"})
    admit(arrivals, skills[:2])
    for skill in skills:
        arrivals.on_change(skill, None)
    assert arrivals.digests == set()


def test_a_claim_waits_for_every_skill_that_has_no_pack():
    arrivals = Arrivals()
    admit(arrivals, created(arrivals, 60, {})[:2])
    assert arrivals.digests == set()
