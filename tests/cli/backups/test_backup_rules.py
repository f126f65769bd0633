"""Which objects a backup holds, and what a restore makes of them."""

import pytest

from skillberth.credentials import stored_keys
from skillberth.kube import kinds
from skillberth_cli.backups import objects, summary, volumes
from tests.support.stub_api import MovedClock, StubKube

CHART = {"app.kubernetes.io/name": "skillberth", "app.kubernetes.io/managed-by": "Helm"}


@pytest.mark.parametrize(
    ("kind", "metadata", "saved"),
    [
        (kinds.SECRET, {}, True),
        (kinds.SECRET, {"labels": {"owner": "helm"}}, False),
        (kinds.SECRET, {"labels": {"skillberth.dev/content": "certificate"}}, False),
        (kinds.SECRET, {"annotations": {"kubernetes.io/service-account.name": "default"}}, False),
        (kinds.CONFIG_MAP, {"labels": {"skillberth.dev/content": "bundle"}}, True),
        (kinds.CONFIG_MAP, {"labels": {"skillberth.dev/content": "restore"}}, False),
        (kinds.SECRET, {"labels": {"skillberth.dev/content": "audit-reported"}}, False),
        (kinds.CONFIG_MAP, {"name": "house-skills"}, True),
        (kinds.CONFIG_MAP, {"name": "kube-root-ca.crt"}, False),
        (objects.ROLE_BINDING, {"labels": CHART}, False),
        (kinds.SKILL_PACK, {"labels": CHART}, True),
        (kinds.SKILL, {"deletionTimestamp": "2026-01-01T00:00:00Z"}, False),
    ],
)
def test_a_backup_leaves_out_what_is_made_again(kind, metadata, saved):
    values = {"sources": {"volumes": {"house": {"configMap": {"name": "house-skills"}}}}, "list": [1, None]}
    assert objects.is_saved(kind, {"name": "x"} | metadata, set(objects.texts_in(values))) is saved


def test_a_skill_gets_its_packs_new_uid_and_is_left_out_with_its_pack():
    owners = [{"kind": "SkillPack", "name": "p", "uid": "old"}, {"kind": "Application", "uid": "other"}]
    metadata = {
        "name": "p.a",
        "namespace": "n",
        "uid": "u",
        "resourceVersion": "7",
        "ownerReferences": owners,
    }
    saved = {"metadata": metadata, "spec": {"enabled": False}, "status": {}}
    assert objects.recreated(saved, {"old": "new"}, {}) == {
        "metadata": {"name": "p.a", "ownerReferences": [{"kind": "SkillPack", "name": "p", "uid": "new"}]},
        "spec": {"enabled": False},
    }
    assert objects.recreated(saved, {}, {}) is None


def test_a_stored_key_follows_its_skills_and_does_not_pass_to_a_namesake():
    key = stored_keys.StoredKey("KEY", "value", "1", "now", skills={"tide": "old", "gone": "deleted"})
    saved = {"metadata": stored_keys.metadata("alice"), "data": stored_keys.entries(key)}
    restored = stored_keys.from_secret(objects.recreated(saved, {"old": "new", "namesake": "newer"}, {}))[
        "KEY"
    ]
    assert (restored.value, restored.skills) == ("value", {"tide": "new", "gone": "deleted"})


def test_a_binding_follows_the_accounts_of_a_renamed_namespace():
    subjects = [{"name": "alice"}, {"name": "ci", "namespace": "old"}, {"name": "argo", "namespace": "tools"}]
    restored = objects.recreated({"metadata": {"name": "b"}, "subjects": subjects}, {}, {"old": "new"})
    assert [subject.get("namespace") for subject in restored["subjects"]] == [None, "new", "tools"]


def test_what_an_admin_added_to_a_resource_of_the_chart_comes_back_and_the_charts_fields_win():
    saved = {
        "metadata": {
            "labels": {"version": "1", "team": "a"},
            "annotations": {"meta.helm.sh/release-name": "x"},
        },
        "spec": {"source": {"git": {}}, "pins": {"a": "1"}, "egress": {"internet": False, "hosts": ["old"]}},
    }
    rendered = {
        "metadata": {"labels": {"version": "2"}},
        "spec": {"source": {"oci": {}}, "egress": {"hosts": []}},
    }
    assert objects.changes_beside_chart(saved, rendered) == {
        "metadata": {"labels": {"team": "a"}, "annotations": {}},
        "spec": {"pins": {"a": "1"}, "egress": {"internet": False}},
    }


@pytest.mark.parametrize(("observed", "expected"), [(5, 1), (4, 0), (1, 0)])
def test_a_status_that_was_behind_its_spec_stays_behind(observed, expected):
    seen = {"observedGeneration": observed}
    saved = {"metadata": {"generation": 5}, "status": {**seen, "history": ["a"], "conditions": [seen]}}
    now = {"observedGeneration": expected}
    assert objects.status_for(kinds.SKILL, saved, 1) == {**now, "history": ["a"], "conditions": [now]}
    assert objects.status_for(kinds.PROFILE, saved, 1) is None


def skill(name, served=True, **spec):
    return {"spec": spec, "status": {"skillName": name} | ({"digest": "sha256:1"} if served else {})}


@pytest.mark.parametrize(
    ("skills", "later"),
    [
        ([skill("a"), skill("b"), skill("a", False), skill("b", False)], [False, False, True, False]),
        ([skill("a"), skill("a", False), skill("a", False)], [False, True, True]),
        ([skill("a"), skill("b", False, directory="a/b")], [False, True]),
        ([skill("a", directory="x/a"), skill("b", directory="x/b")], [False, False]),
        ([skill("a", owner="bea"), skill("a", False, owner="cy"), {"spec": {}}], [False, False, False]),
    ],
)
def test_only_a_skill_that_competes_with_an_older_one_waits_a_second(skills, later):
    assert list(map(objects.SkillAges().needs_later_second, skills)) == later


def test_outside_stores_and_sessions_are_named():
    config = {
        "gateway": {"enabled": True, "database": {"secretName": "chat-db"}, "files": {"url": "s3://files/a"}},
        "audit": {"enabled": True, "database": {"secretName": "audit-db"}},
        "sources": {"volumes": {"share": {"nfs": {}}, "small": {"configMap": {}}}},
    }
    lines = summary.left_out(config, [{}, {"status": {"volumeClaim": "c"}}], [])
    words = ["chat-db", "s3://files/a", "audit-db", "share", "2 sessions and 1 persistent workspace"]
    assert [word in line for word, line in zip(words, lines, strict=True)] == [True] * 5


@pytest.mark.parametrize(
    ("mounted", "existing", "unused"),
    [
        ("skillberth-audit", [], []),
        ("skillberth-audit", ["skillberth-audit"], []),
        ("our-own", ["skillberth-audit", "our-own"], ["skillberth-audit"]),
        (None, ["skillberth-audit", "our-own"], ["skillberth-audit", "our-own"]),
    ],
)
async def test_a_volume_that_no_service_uses_is_named(mounted, existing, unused):
    kube = StubKube(MovedClock())
    if mounted:
        pod = {"spec": {"volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": mounted}}]}}
        kube.put(kinds.STATEFUL_SET, {"metadata": {"name": "skillberth-audit"}, "spec": {"template": pod}})
    for name in existing:
        kube.put(kinds.VOLUME_CLAIM, {"metadata": {"name": name}})
    found = await volumes.unused_claims(kube, {"audit": {"persistence": {"existingClaim": "our-own"}}})
    assert summary.left_out({"sources": {"volumes": {}}}, [], found) == [
        f"The audit trail on the volume claim {name}, which no service uses now." for name in unused
    ]
