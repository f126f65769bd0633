"""`skillberth push` and `skillberth import` against the release."""

import codecs
import hashlib
import json
import random

import pytest
import yaml

from skillberth.skills import user_state
from skillberth.skills.resource_names import resource_name
from tests.e2e.harness.release import skill_md, unique
from tests.support.skill_files import write_tree
from tests.support.waiting import wait_for

NOISE = b"\0" + random.Random(1).randbytes(400_000)  # more than one ConfigMap of a bundle holds


@pytest.fixture
def new_name(release):
    """Gives a skill name whose Skill is deleted after the test."""

    def name(**place):
        chosen = unique("pushed")
        release.created.append(("Skill", resource_name(chosen, **place), None))
        return chosen

    return name


def push(release, *arguments, env=None):
    return release.cli("push", *arguments, "-n", release.namespace, env=env, check=False)


def test_pushed_skills_reach_a_sandbox_unchanged_and_a_bad_one_stops_no_other(release, new_name, tmp_path):
    good, bad = new_name(), new_name()
    contents = {"SKILL.md": skill_md(good), "noise.bin": NOISE, "run.sh": "#!/bin/sh\necho first\n"}
    (write_tree(tmp_path / good, contents) / "run.sh").chmod(0o700)
    write_tree(tmp_path / bad, {"SKILL.md": "no frontmatter"})

    result = push(release, tmp_path)
    assert (result.returncode, result.stdout) == (1, f"skill/{good} created, Admitted\n"), result.stderr
    assert "no YAML frontmatter" in result.stderr
    assert release.get("Skill", bad) is None
    box, folder = release.sandbox(skills=[good]), f"/mnt/skills/public/{good}"
    assert box.out(f"{folder}/run.sh; sha256sum <{folder}/noise.bin").split()[:2] == [
        "first",
        hashlib.sha256(NOISE).hexdigest(),
    ]

    assert push(release, tmp_path / good).stdout == f"skill/{good} unchanged, Admitted\n"
    write_tree(tmp_path / good, {"run.sh": "#!/bin/sh\necho second\n"})
    assert push(release, tmp_path / good).stdout == f"skill/{good} configured, Admitted\n"
    wait_for(lambda: box.out(f"{folder}/run.sh") == "second")


def test_a_skill_pushed_for_a_group_stays_that_groups_when_it_is_pushed_again(release, new_name, tmp_path):
    name, team = new_name(), unique("team")
    write_tree(tmp_path / name, {"SKILL.md": skill_md(name)})
    assert push(release, tmp_path, "--group", team).stdout == f"skill/{name} created, Admitted\n"
    write_tree(tmp_path / name, {"notes.txt": "second"})
    assert push(release, tmp_path).stdout == f"skill/{name} configured, Admitted\n"

    member, other = release.sandbox(unique("member"), groups=[team]), release.sandbox(unique("other"))
    assert member.out(f"cat /mnt/skills/public/{name}/notes.txt") == "second"
    assert name not in other.out("ls -R /mnt/skills")


def test_an_author_pushes_public_skills_and_no_others(release, new_name, tmp_path):
    author, name = unique("author"), new_name()
    role = {"apiGroup": "rbac.authorization.k8s.io", "kind": "Role", "name": "skillberth-author"}
    release.apply("ServiceAccount", author)
    release.apply("RoleBinding", author, roleRef=role, subjects=[{"kind": "ServiceAccount", "name": author}])
    config = yaml.safe_load(release.kubectl("config", "view", "--raw", "--flatten", "--minify").stdout)
    config["users"][0]["user"] = {"token": release.kubectl("create", "token", author).stdout.strip()}
    write_tree(tmp_path, {"kubeconfig": json.dumps(config), "skill/SKILL.md": skill_md(name)})

    def as_author(*options):
        return push(release, tmp_path / "skill", *options, env={"KUBECONFIG": str(tmp_path / "kubeconfig")})

    wait_for(lambda: as_author().stdout == f"skill/{name} created, Admitted\n")
    assert as_author().stdout == f"skill/{name} unchanged, Admitted\n"
    refused = as_author("--owner", "alice")
    assert (refused.returncode, "`assign`" in refused.stderr) == (1, True), refused


def test_push_keeps_an_admins_settings_and_reports_the_operators_verdict(release, new_name, tmp_path):
    name, program = new_name(), b"\x7fELF\0"
    release.skill(name, enabled=False)
    write_tree(tmp_path, {f"{name}/SKILL.md": skill_md(name), f"{name}/tool": program})

    blocked = push(release, tmp_path, "--no-scan")
    assert (blocked.returncode, blocked.stdout) == (1, f"skill/{name} configured, ScanBlocked\n")
    assert "package-executable-binary" in blocked.stderr

    sha256 = hashlib.sha256(program).hexdigest()
    waiver = {"rule": "package-executable-binary", "file": "tool", "sha256": sha256, "reason": "Ours."}
    release.patch("Skill", name, {"spec": {"waivers": [waiver]}})
    write_tree(tmp_path / name, {"SKILL.md": skill_md(name, "Changed.")})
    waived = push(release, tmp_path, "--no-scan")
    assert waived.returncode == 0, waived.stderr
    spec = release.get("Skill", name)["spec"]
    assert (spec["enabled"], spec["waivers"], list(spec["source"])) == (False, [waiver], ["bundle"])


def test_push_replaces_a_skill_that_follows_git_only_when_forced(release, new_name, tmp_path):
    name = new_name()
    # The source policy refuses this transport, so nothing is fetched.
    release.apply("Skill", name, spec={"source": {"git": {"url": "file:///nothing"}}})
    write_tree(tmp_path / name, {"SKILL.md": skill_md(name)})
    refused = push(release, tmp_path)
    assert (refused.returncode, list(release.get("Skill", name)["spec"]["source"])) == (1, ["git"])
    assert "--force" in refused.stderr
    assert push(release, tmp_path, "--force").stdout == f"skill/{name} configured, Admitted\n"


def test_printed_manifests_give_the_digest_that_check_gives(release, new_name, tmp_path):
    small, large = new_name(), new_name()
    windows = codecs.BOM_UTF8 + skill_md(small, "Café 🚢\x85").replace("\n", "\r\n").encode()
    awkward = {
        "y": "1e3",
        "a.txt": "  é 🚢 \n\t<b>\n\n",
        "b.txt": "\ta\nb",
        "logo.bin": NOISE[:300],
        "empty": "",
    }
    (write_tree(tmp_path / small, {"SKILL.md": windows, **awkward}) / "y").chmod(0o755)
    write_tree(tmp_path / large, {"SKILL.md": skill_md(large), "noise.bin": NOISE})

    manifests = release.cli("push", tmp_path, "-o", "yaml").stdout
    release.kubectl("apply", "-f", "-", stdin=manifests)

    assert {obj["kind"] for obj in yaml.safe_load_all(manifests)} == {"Skill", "ConfigMap"}
    checked = json.loads(release.cli("check", tmp_path, "--format", "json").stdout)["skills"]
    served = {name: release.wait_ready("Skill", name)["status"]["digest"] for name in (small, large)}
    assert served == {skill["name"]: skill["digest"] for skill in checked}


def test_import_gives_each_user_what_they_had_in_deerflow(release, new_name, tmp_path):
    ada, bob = f"{unique('ada')}@example.com", unique("bob")
    public, off, legacy = new_name(), new_name(), new_name(category="legacy")
    managed, own = new_name(category="integrations", provider="acme"), new_name(category="custom", owner=ada)
    folders = {
        public: "skills/public/group",
        off: "skills/public",
        legacy: "skills/custom",
        managed: ".deer-flow/integrations/skills/acme",
        own: ".deer-flow/users/u1/skills/custom",
    }
    write_tree(tmp_path, {f"{folder}/{name}/SKILL.md": skill_md(name) for name, folder in folders.items()})
    states = {
        "extensions_config.json": {"skills": {off: {"enabled": False}}},
        ".deer-flow/users/u1/skills/_skill_states.json": {legacy: {"enabled": False}},
    }
    write_tree(tmp_path, {path: json.dumps(state) for path, state in states.items()})
    earlier = user_state.to_config_map(ada, [managed])
    metadata = earlier.pop("metadata")
    release.apply("ConfigMap", **metadata, namespace=release.users_namespace, **earlier)

    release.cli("import", tmp_path / ".deer-flow", "--user", f"u1={ada}", "-n", release.namespace)

    def held_by(user):
        box = release.sandbox(user, skills=list(folders))
        return set(box.out("cd /mnt/skills && find * -name SKILL.md -exec dirname {} +").split())

    assert held_by(ada) == {f"public/group/{public}", f"custom/{own}"}
    assert held_by(bob) == {f"public/group/{public}", f"legacy/{legacy}", f"integrations/acme/{managed}"}
