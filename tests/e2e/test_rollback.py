"""Who changed a skill, going back, and waivers that expire, as an admin does it."""

import json
import time

import pytest

from skillberth.resources.base import condition
from skillberth_operator.status import rfc3339
from tests.e2e.harness.release import skill_md, unique
from tests.e2e.test_packs import BINARY, WAIVER, Pack
from tests.support.source_servers import WebServer
from tests.support.waiting import wait_for


@pytest.fixture
def pack(release, tmp_path, host_ip, authority):
    with WebServer(tmp_path, host_ip, authority) as web:
        yield Pack(release, web)


def rollback(release, *arguments, **options):
    return release.cli("rollback", *arguments, "-n", release.namespace, **options)


def test_a_rollback_pins_one_skill_of_a_pack_in_running_sandboxes_until_it_is_undone(release, pack):
    name, first = f"{pack.name}-a", pack.repository.git("rev-parse", "HEAD")
    pack.apply()
    bad = pack.repository.commit({"skills/a/SKILL.md": pack.text("a", "Broken.")}, "Bob <bob@example.com>")
    pack.repository.commit({"skills/b/SKILL.md": pack.text("b", "Two.")})
    pack.refresh()
    history = pack.skills["a"]["status"]["history"]
    assert [(entry["commit"], entry["author"], "committedAt" in entry) for entry in history] == [
        (first, "Test <test@example.com>", True),
        (bad, "Bob <bob@example.com>", True),
    ]
    box = release.sandbox(skills=[name, f"{pack.name}-b"])

    def held():
        return box.run(f"tail -qn1 {pack.skills['a']['status']['path']}/../[ab]/SKILL.md").stdout.split()

    assert held() == ["Broken.", "Two."]

    release.patch(
        "Skill", pack.resource("a"), {"spec": {"source": {"bundle": {"digest": "sha256:" + "0" * 64}}}}
    )
    wait_for(lambda: "EditUndone" in [event["reason"] for event in release.events(pack.resource("a"))])
    release.wait_ready("Skill", pack.resource("a"))

    said = rollback(release, name).stdout
    assert f"commit {bad[:12]} by Bob <bob@example.com>" in said
    assert pack.served["a"] == history[0]["digest"]
    assert release.get("SkillPack", pack.name)["spec"]["pins"] == {name: first}

    pack.repository.commit({f"skills/{folder}/SKILL.md": pack.text(folder, "Three.") for folder in "ab"})
    release.patch("SkillPack", pack.name, {"spec": {"pins": {"misspelt": first}}})
    status = pack.refresh()["status"]
    assert [(failure["path"], failure["reason"]) for failure in status["failures"]] == [
        ("misspelt", "PinFailed")
    ]
    wait_for(lambda: held() == ["One.", "Three."])

    refused = rollback(release, name, "--to", "f" * 40, check=False)
    assert (refused.returncode, "was not rolled back" in refused.stderr) == (1, True), refused
    assert release.get("SkillPack", pack.name)["spec"]["pins"][name] == first

    rollback(release, name, "--undo")
    wait_for(lambda: held() == ["Three.", "Three."])


def test_a_skill_outside_a_pack_stays_rolled_back_when_its_manifest_is_applied_again(release):
    name = unique("tides")
    digests = [release.skill(name, {"SKILL.md": skill_md(name, body)})["status"]["digest"] for body in "12"]
    rollback(release, name)
    assert release.skill(name, {"SKILL.md": skill_md(name, "2")})["status"]["digest"] == digests[0]
    rollback(release, name, "--undo")
    assert release.get("Skill", name)["status"]["digest"] == digests[1]


def test_a_waiver_that_expires_takes_its_skill_out_of_running_sandboxes(release, pack):
    name = f"{pack.name}-a"
    pack.repository.commit({"skills/a/tool": BINARY})
    pack.apply(waivers=[WAIVER | {"expiresAt": rfc3339(time.time() + 3600)}])
    box, path = release.sandbox(skills=[name]), pack.skills["a"]["status"]["path"]
    assert box.has(path)

    end = rfc3339(time.time() + 3)
    release.patch("SkillPack", pack.name, {"spec": {"waivers": [WAIVER | {"expiresAt": end}]}})
    wait_for(lambda: not box.has(path))
    assert rfc3339() >= end

    wait_for(lambda: f"expired at {end}" in condition(pack.skills["a"])["message"])
    report = json.loads(release.cli("audit", "-o", "json", "-n", release.namespace, check=False).stdout)
    risks = [risk["message"] for risk in report["risks"] if risk["subject"] == f"Skill/{pack.resource('a')}"]
    assert any(f"expired at {end}, and the skill is not served" in message for message in risks), risks
