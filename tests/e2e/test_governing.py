"""Two jobs of an admin, each done with one short manifest: a team's skills, and a ban."""

import hashlib
import json
import time

import pytest

from skillberth.resources.base import condition
from tests.e2e.harness import install
from tests.e2e.harness.cluster import RefusedError
from tests.e2e.harness.release import skill_md, unique
from tests.support.api_server import ApiServer
from tests.support.gateway_users import ok
from tests.support.model_server import call, say
from tests.support.oidc_provider import OidcProvider
from tests.support.source_servers import WebServer
from tests.support.waiting import wait_for

REVOCATION_SECONDS = 30
TEAM = """
kind: SkillPack
metadata: {{name: {team}}}
spec:
  groups: [{team}]
  source: {{git: {{url: "{url}"}}}}
"""
BAN = """
kind: SkillBlock
metadata: {{name: {name}}}
spec: {{{field}: "{value}", reason: It leaks.}}
"""


@pytest.fixture
def web(tmp_path, host_ip, authority):
    with WebServer(tmp_path, host_ip, authority) as server:
        yield server


def repository(web, name, files):
    made = web.repository(name)
    made.commit(files)
    return made.url


def with_key(release, users, user, *groups):
    options = [word for group in groups for word in ("--group", group)]
    return users.holding(
        user, release.cli("keys", "create", user, *options, "-n", release.namespace).stdout.strip()
    )


def audit(release, *arguments):
    return json.loads(release.cli("audit", *arguments, "-n", release.namespace, "-o", "json").stdout)


def run(model, user, thread, command):
    """The prompt, and what the command printed."""
    key = unique("task")
    script = model.script(key, call("bash", command=command), say("Done."))
    output = user.say(thread, key)[-2]
    return script.requests[0].text, output


def status_of_sandbox(release, thread):
    (found,) = (each for each in release.list("SandboxSession") if each["spec"].get("thread") == thread)
    return found["metadata"]["name"], found["status"]


def test_a_teams_skills_are_for_that_team_until_a_member_leaves(release, users, web, model, host_ip):
    a, b, deploy, ledger = map(unique, ("team-a", "team-b", "deploy", "ledger"))
    sources = {
        a: {
            "deploy/SKILL.md": skill_md(deploy, "Ship A.", description="The way of A."),
            "notes/SKILL.md": skill_md(unique("notes")),
        },
        b: {"deploy/SKILL.md": skill_md(deploy, "Ship B."), "ledger/SKILL.md": skill_md(ledger, "Count B.")},
    }
    for team, files in sources.items():
        release.apply_yaml(TEAM.format(team=team, url=repository(web, team, files)))
        release.wait_reason("SkillPack", team, "Admitted")
    read_all = (
        "cat /mnt/skills/public/{deploy,ledger}/SKILL.md /mnt/skills/custom/*/SKILL.md 2>/dev/null; true"
    )

    bob = with_key(release, users, unique("bob"), b)
    assert {deploy, ledger} <= bob.skills().keys()
    assert not {deploy, ledger} & with_key(release, users, bob.id).skills().keys()
    assert not {deploy, ledger} & bob.skills().keys(), "his older key must not bring the group back"
    line = ("exec", unique("box"), "--user", unique("carol"), "--group", b, "-n", release.namespace)
    release.created.append(("SandboxSession", line[1], None))
    printed = release.cli(*line, "--", read_all).stdout
    assert ("Ship A." in printed, "Ship B." in printed, "Count B." in printed) == (False, True, True), printed
    release.delete("SandboxSession", line[1])

    with OidcProvider(host=host_ip, port=install.OIDC_PORT) as issuer:
        name, now = unique("alice"), int(time.time())
        both = users.holding(name, issuer.token(name, groups=[a, b], iat=now - 60))
        ok(both.upload("diary", "Her own."))
        thread = both.thread()
        prompt, printed = run(model, both, thread, read_all)
        assert [text in prompt for text in ("The way of A.", ledger, "diary")] == [True] * 3
        assert [text in printed for text in ("Ship A.", "Count B.", "Her own.")] == [True] * 3, printed
        assert "Ship B." not in printed
        assert [both.skills()[skill]["groups"] for skill in (deploy, ledger)] == [[a], [b]]
        session, _ = status_of_sandbox(release, thread)

        def audited():
            (found,) = audit(release, session)["sessions"]
            assert not found["drift"], found
            return found["groups"], {
                each["resource"] for each in found["skills"] if each["name"] in (deploy, ledger)
            }

        assert audited() == ([a, b], {f"{a}.{deploy}", f"{b}.{ledger}"})

        # She only lists her skills with the newer token, and the sandbox of her idle thread loses them.
        left = users.holding(name, issuer.token(name, groups=[a], iat=now))
        assert ledger not in left.skills()
        wait_for(
            lambda: "ledger@" not in str(status_of_sandbox(release, thread)[1]["skills"]), REVOCATION_SECONDS
        )
        assert audited() == ([a], {f"{a}.{deploy}"})
        prompt, printed = run(model, both, thread, read_all)
        assert [text in printed for text in ("Ship A.", "Count B.", "Her own.")] == [True, False, True], (
            printed
        )
        assert ledger not in both.skills()


def test_a_teams_credential_is_for_its_members(release, users, host_ip, authority):
    team, tickets, user = map(unique, ("team", "tickets", "alice"))
    with ApiServer(authority.issue_cert(host_ip), host_ip) as api:
        release.apply("Secret", tickets, stringData={"token": "the-teams-token"})
        credentials = {
            "provider": "secret",
            "secretRef": {"name": tickets},
            "env": {"TICKETS_TOKEN": "token"},
        }
        http, policy = {"hosts": [f"{host_ip}:{api.port}"]}, {"allow": ["GET /**"], "callsPerMinute": 6000}
        spec = {"groups": [team], "http": http, "credentials": credentials, "policy": policy}
        release.apply("Integration", tickets, spec=spec)
        assert with_key(release, users, user, team).skills()
        box = release.sandbox(user, profile=release.profile(integrations=[tickets]), groups=[team])

        def gets_through():
            return box.run(f"curl -fsS --max-time 5 https://{host_ip}:{api.port}/").exit_code == 0

        wait_for(gets_through)
        assert api.seen[-1].headers["Authorization"] == "Bearer the-teams-token"
        assert with_key(release, users, user).skills()
        wait_for(lambda: not box.session["status"].get("integrations"), REVOCATION_SECONDS)
        assert (gets_through(), box.out("echo $TICKETS_TOKEN")) == (False, "")


def test_only_admins_set_groups_and_blocks(release, web):
    name = unique("rights")
    role = {"apiGroup": "rbac.authorization.k8s.io", "kind": "Role", "name": "skillberth-author"}
    release.apply("RoleBinding", name, roleRef=role, subjects=[{"kind": "User", "name": name}])
    source = {"inline": {"files": {"SKILL.md": skill_md(name)}}}

    def refusal(kind, as_user=name, **spec):
        try:
            release.apply(kind, name, as_user=as_user, spec=spec)
        except RefusedError as error:
            return str(error)
        return ""

    wait_for(lambda: not refusal("Skill", source=source))
    assert "`assign`" in refusal("Skill", source=source, groups=["a"])
    assert "`assign`" in refusal("SkillPack", source={"volume": {"name": "unmounted"}}, groups=["a"])
    assert "403" in refusal("SkillBlock", name=name, reason="No.")
    assert "at least 1" in refusal("Skill", None, source=source, groups=[])
    assert "exactly one" in refusal("SkillBlock", None, name=name, sha256="a" * 64, reason="No.")
    assert not refusal("Skill", None, source=source, groups=["a"])
    assert not refusal("Skill", source=source, groups=["a"], interval="1h")
    assert "`assign`" in refusal("Skill", source=source)

    pack = unique("pack")
    release.apply_yaml(TEAM.format(team=pack, url=repository(web, pack, {"x/SKILL.md": skill_md(pack)})))
    release.wait_ready("SkillPack", pack)
    with pytest.raises(RefusedError, match="has the groups of its SkillPack"):
        release.patch("Skill", f"{pack}.{pack}", {"spec": {"groups": ["b"]}})
    release.patch("SkillPack", pack, {"spec": {"groups": ["b"]}})
    wait_for(lambda: release.get("Skill", f"{pack}.{pack}")["spec"]["groups"] == ["b"])


def test_a_ban_holds_on_every_way_in_and_gives_its_reason(release, users, web, model, tmp_path):
    name, alice = unique("scraper"), users.new()
    script = f"print('{name}')\n"
    release.skill(name, {"run.py": script})
    ok(alice.upload("her-copy", files={"other.py": script}))
    box = release.sandbox(alice.id)
    folders = (f"/mnt/skills/public/{name}", "/mnt/skills/custom/her-copy")
    assert all(map(box.has, folders))

    release.apply_yaml(
        BAN.format(name=name, field="sha256", value=hashlib.sha256(script.encode()).hexdigest())
    )
    wait_for(lambda: not any(map(box.has, folders)), REVOCATION_SECONDS)
    assert "It leaks." in condition(release.wait_reason("Skill", name, "Blocked"))["message"]
    wait_for(lambda: release.get("SkillBlock", name).get("status", {}).get("skillCount") == 2)
    wait_for(lambda: "It leaks." in (alice.skills()["her-copy"]["blocked"] or ""))
    thread = alice.thread()
    assert "It leaks." in alice.say(thread, f"/{name} now")[-1]
    assert "It leaks." in alice.upload("renamed", files={"x.py": script}).text

    ok(alice.upload("clean"))
    write = call("skill_manage", action="write_file", name="clean", path="x.py", content=script)
    model.script("add the script", write, say("No."))
    assert "It leaks." in alice.say(thread, "add the script")[-2]

    pack, pushed = unique("pack"), unique("pushed")
    url = repository(web, pack, {"x/SKILL.md": skill_md(pack), "x/a.py": script})
    release.apply("SkillPack", pack, spec={"source": {"git": {"url": url}}})
    (tmp_path / pushed).mkdir()
    (tmp_path / pushed / "SKILL.md").write_text(skill_md(pushed))
    (tmp_path / pushed / "b.py").write_text(script)
    release.created.append(("Skill", pushed, None))
    done = release.cli("push", tmp_path / pushed, "-n", release.namespace, check=False)
    assert (done.returncode, "It leaks." in done.stderr) == (1, True), done
    assert release.wait_reason("SkillPack", pack, "NoSkills")["status"]["failures"][0]["reason"] == "Blocked"
    assert box.run(f"grep -rl {name} /mnt/skills/").stdout == ""
    (listed,) = (each for each in audit(release)["blocks"] if each["resource"] == name)
    assert len(listed["skills"]) == 4

    release.delete("SkillBlock", name)
    wait_for(lambda: all(map(box.has, folders)))
    release.wait_ready("Skill", name)
    release.apply_yaml(BAN.format(name=name, field="name", value=name))
    wait_for(lambda: not box.has(folders[0]), REVOCATION_SECONDS)
    wait_for(lambda: alice.skills()[name]["blocked"])
    assert "It leaks." in alice.upload(name).text

    (own,) = (
        s
        for s in ok(release.gateway.get("/api/user-skills", params={"user": alice.id}))["skills"]
        if s["name"] == "her-copy"
    )
    ok(release.gateway.put(f"/api/user-skills/{own['resource']}", json={"enabled": False}))
    wait_for(lambda: not box.has(folders[1]), REVOCATION_SECONDS)
    assert alice.http.put("/skills/her-copy", json={"enabled": True}).status_code == 409
