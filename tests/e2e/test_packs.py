"""SkillPacks, as the release's operator expands them."""

import secrets

import pytest

from skillberth.naming import PACK_LABEL, REFRESH_ANNOTATION
from skillberth.resources.base import condition
from tests.e2e.harness.release import skill_md, unique
from tests.support.source_servers import WebServer, sha256
from tests.support.waiting import wait_for

BINARY = b"\x7fELF\x02\x01\x01" + bytes(200)
WAIVER = {"rule": "package-executable-binary", "file": "tool", "sha256": sha256(BINARY), "reason": "Ours."}


class Pack:
    """A git repository with the skills a, b and c, under names that no other test has."""

    def __init__(self, release, web):
        self.release, self.web, self.name = release, web, unique("pack")
        self.repository = web.repository("skills")
        self.repository.commit({f"skills/{folder}/SKILL.md": self.text(folder) for folder in "abc"})

    def text(self, folder, body="One."):
        return skill_md(f"{self.name}-{folder}", body)

    def resource(self, folder):
        return f"{self.name}.{self.name}-{folder}"

    def apply(self, reason="Admitted", **spec):
        source = {"git": {"url": self.repository.url, "path": "skills"}}
        self.release.apply("SkillPack", self.name, spec={"source": source, "category": "legacy", **spec})
        return self.release.wait_reason("SkillPack", self.name, reason)["status"]

    def refresh(self):
        token = secrets.token_hex(4)
        self.release.patch("SkillPack", self.name, {"metadata": {"annotations": {REFRESH_ANNOTATION: token}}})
        wait_for(lambda: self.release.get("SkillPack", self.name)["status"].get("observedRefresh") == token)
        return self.release.get("SkillPack", self.name)

    @property
    def skills(self):
        found = self.release.list("Skill", f"{PACK_LABEL}={self.name}")
        return {skill["metadata"]["name"][-1]: skill for skill in found}

    @property
    def served(self):
        return {
            key: skill["status"]["digest"]
            for key, skill in self.skills.items()
            if "digest" in skill.get("status", {})
        }


@pytest.fixture
def pack(release, tmp_path, host_ip, authority):
    with WebServer(tmp_path, host_ip, authority) as web:
        yield Pack(release, web)


def test_a_pack_creates_updates_and_prunes_its_skills_and_a_toggle_survives(pack, release):
    status = pack.apply(labels={"team": "sea"})
    assert (status["skillCount"], status["readyCount"]) == (3, 3)
    before = pack.skills
    assert before["a"]["metadata"]["labels"]["team"] == "sea"
    release.patch("Skill", pack.resource("a"), {"spec": {"enabled": False}})
    moved = {"skills/a/SKILL.md": None, "skills/moved/a/SKILL.md": pack.text("a", "Two.")}
    commit = pack.repository.commit({**moved, "skills/c/SKILL.md": None, "skills/d/SKILL.md": pack.text("d")})

    refreshed, skills = pack.refresh()["status"], pack.skills
    assert (refreshed["revision"], set(pack.served)) == (f"HEAD@{commit}", set("abd"))
    assert refreshed["digest"] != status["digest"]
    assert skills["a"]["spec"]["enabled"] is False
    assert skills["a"]["status"]["digest"] != before["a"]["status"]["digest"]
    assert skills["b"] == before["b"]

    pack.apply(exclude=["moved", "*-d"])
    assert set(pack.skills) == {"b"}
    assert "team" not in pack.skills["b"]["metadata"]["labels"]
    release.delete("SkillPack", pack.name)
    wait_for(lambda: not pack.skills)


def test_bad_skills_are_listed_and_stop_neither_their_neighbours_nor_their_last_good_revision(pack):
    pack.apply()
    before = pack.served
    changes = {
        "a/SKILL.md": "\0",
        "b/tool": BINARY,
        "d/SKILL.md": pack.text("c", "Namesake."),
        "e/SKILL.md": pack.text("e"),
    }
    pack.repository.commit({f"skills/{path}": content for path, content in changes.items()})
    refreshed = pack.refresh()
    status = refreshed["status"]
    assert {failure["path"]: failure["reason"] for failure in status["failures"]} == {
        "a": "InvalidPackage",
        "b": "ScanBlocked",
        "d": "NameConflict",
    }
    assert (condition(refreshed)["reason"], status["skillCount"], status["readyCount"]) == (
        "PartlyAdmitted",
        5,
        2,
    )
    assert pack.served.items() > before.items()


def test_a_source_that_is_down_or_empty_prunes_nothing(pack):
    pack.apply()
    before = pack.skills
    pack.web.down = True
    assert condition(pack.refresh())["reason"] == "FetchFailed"
    pack.repository.commit(
        {"skills/README": "Moved.", **{f"skills/{folder}/SKILL.md": None for folder in "abc"}}
    )
    pack.web.down = False
    assert condition(pack.refresh())["reason"] == "InvalidPackage"
    assert pack.skills == before


def test_a_waiver_outlasts_a_blocked_revision_and_can_be_taken_back_while_the_source_is_down(pack):
    pack.repository.commit({"skills/a/tool": BINARY})
    pack.apply(waivers=[WAIVER], overrides={f"{pack.name}-b": {"allowedTools": ["Read"]}})
    assert pack.skills["b"]["status"]["allowedTools"] == ["Read"]
    before = pack.served
    pack.repository.commit({"skills/a/tool": BINARY + b"changed"})
    assert (condition(pack.refresh())["reason"], pack.served) == ("PartlyAdmitted", before)
    pack.web.down = True
    pack.apply("FetchFailed")
    assert set(pack.served) == {"b", "c"}
    assert "allowedTools" not in pack.skills["b"]["status"]


def test_a_skill_that_is_deleted_or_edited_by_hand_is_put_back(pack, release):
    pack.apply()
    before = pack.served
    release.delete("Skill", pack.resource("a"))
    release.patch("Skill", pack.resource("b"), {"spec": {"source": {"bundle": {"digest": before["c"]}}}})
    wait_for(
        lambda: (
            pack.skills["b"]["spec"]["source"]["bundle"]["digest"] == before["b"] and pack.served == before
        )
    )


def test_a_pack_leaves_alone_a_skill_that_is_not_its_own(pack, release):
    foreign = release.skill(f"{pack.name}-mine", resource=pack.resource("a"))
    assert [failure["reason"] for failure in pack.apply("PartlyAdmitted")["failures"]] == ["NameConflict"]
    assert release.get("Skill", pack.resource("a")) == foreign


def test_sandboxes_claimed_during_a_large_pack_and_after_it_hold_all_of_it(pack, release):
    pack.repository.commit({f"skills/{number}/SKILL.md": pack.text(number) for number in range(150)})
    profile, count = (
        release.profile(warm=2),
        f"ls /mnt/skills/legacy/*/SKILL.md | xargs grep -l {pack.name} | wc -l",
    )
    source = {"git": {"url": pack.repository.url, "path": "skills"}}
    release.apply("SkillPack", pack.name, spec={"source": source, "category": "legacy"})
    wait_for(lambda: pack.served)
    during = release.sandbox(profile=profile)

    release.wait_ready("SkillPack", pack.name)
    assert release.sandbox(profile=profile).out(count) == "153"
    wait_for(lambda: during.out(count) == "153")
    wait_for(lambda: during.session["status"]["skillCount"] >= 153)


def test_the_bundled_skills_are_a_volume(release):
    name = unique("bundled")
    spec = {"source": {"volume": {"name": "bundled"}}, "category": "custom", "owner": name}
    release.apply("SkillPack", name, spec=spec)
    release.wait_reason("SkillPack", name, "Admitted")
    skills = release.list("Skill", f"{PACK_LABEL}={name}")
    assert {skill["status"]["skillName"] for skill in skills} == {"skill-creator", "skill-reviewer"}
