"""The manifests of `push` and `import`. Applying them is tested in tests/e2e/test_cli_skills.py."""

import base64
import codecs
import json
import random
from contextlib import nullcontext
from types import SimpleNamespace
from unittest.mock import AsyncMock

import pytest
import yaml

from skillberth.errors import SkillberthError
from skillberth.helm_values import HelmValues
from skillberth.naming import USER_ANNOTATION
from skillberth.resources.skill import SkillSpec
from skillberth.skills import bundle, user_state
from skillberth_cli import publishing
from skillberth_cli.commands import push
from tests.support.skill_files import run_cli, skill_md, write_tree


def printed(*args):
    result = run_cli(*args, "-o", "yaml")
    return result, list(yaml.safe_load_all(result.stdout))


def test_a_small_skill_is_printed_inline_byte_for_byte(tmp_path):
    contents = {
        "SKILL.md": codecs.BOM_UTF8 + skill_md("a").replace("\n", "\r\n").encode(),
        "y": b"1e3",
        "notes.txt": "  é \n\ttab\n\n\n".encode(),
        "odd.txt": "a\x85b\u2028\n".encode(),
        "logo.bin": bytes(range(256)),
        "empty": b"",
    }
    (write_tree(tmp_path / "a", contents) / "y").chmod(0o755)
    result, [skill] = printed("push", tmp_path, "-l", "team=ops", "-n", "tenant")
    inline = SkillSpec.model_validate(skill["spec"]).source.inline
    texts = {path: text.encode() for path, text in inline.files.items()}
    assert texts | {path: base64.b64decode(data) for path, data in inline.binary_files.items()} == contents
    assert inline.executable == ["y"]
    assert skill["metadata"] == {"name": "a", "namespace": "tenant", "labels": {"team": "ops"}}
    assert '"y": "1e3"' in result.stdout  # kubectl would read a boolean and a number


def test_a_large_skill_is_printed_with_its_bundle(tmp_path):
    noise = b"\0" + random.Random(1).randbytes(200_000)
    write_tree(tmp_path / "a", {"SKILL.md": skill_md("a"), "noise.bin": noise})
    _, [part, head, skill] = printed("push", tmp_path, "--no-scan")
    blob = b"".join(base64.b64decode(piece["binaryData"]["bundle"]) for piece in (head, part))
    assert bundle.unpack(blob, skill["spec"]["source"]["bundle"]["digest"])[1].data == noise


def test_refused_and_shadowed_skills_are_left_out_and_fail_the_command(tmp_path):
    write_tree(tmp_path, {"1/a/SKILL.md": skill_md("a"), "2/a/SKILL.md": skill_md("a")})
    assert printed("push", tmp_path)[0].exit_code == 0  # a mere copy
    write_tree(tmp_path, {"2/a/SKILL.md": skill_md("a", body="Other."), "b/SKILL.md": "broken"})
    result, [skill] = printed("push", tmp_path)
    assert (result.exit_code, skill["spec"]["source"]["inline"]["files"]) == (1, {"SKILL.md": skill_md("a")})
    assert "2/a is left out" in result.stderr
    assert "no YAML frontmatter" in result.stderr


def test_a_skill_keeps_a_folder_that_its_siblings_link_to(tmp_path):
    texts = {"x/SKILL.md": skill_md("a", body="[Sign in](../y/SKILL.md)"), "y/SKILL.md": skill_md("b")}
    _, skills = printed("push", write_tree(tmp_path, texts))
    assert [skill["spec"].get("directory") for skill in skills] == [None, "y"]


def test_one_name_gets_a_resource_of_its_own_in_each_place(tmp_path):
    write_tree(tmp_path / "a", {"SKILL.md": skill_md("a")})
    places = [[], ["--category=legacy"], ["--owner=a@b.c"], ["--owner=A@b.c"], ["--provider=legacy"]]
    skills = [printed("push", tmp_path, *place)[1][0] for place in places]
    assert [s["spec"]["category"] for s in skills] == ["public", "legacy", "custom", "custom", "integrations"]
    assert len({skill["metadata"]["name"] for skill in skills}) == len(places)


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--category=custom"], "--owner"),
        (["--provider=A B"], "provider"),
        (["--group="], "groups"),
        (["--group=ops", "--owner=ada"], "--group"),
    ],
)
def test_a_wrong_placement_is_refused_before_anything_is_read(flags, cause):
    with pytest.raises(SkillberthError, match=cause):
        run_cli("push", "missing", *flags)


def test_groups_are_written_once_each(tmp_path):
    write_tree(tmp_path / "a", {"SKILL.md": skill_md("a")})
    _, [skill] = printed("push", tmp_path, "--group=ops", "--group=Harbour Office", "--group=ops")
    assert skill["spec"]["groups"] == ["ops", "Harbour Office"]


@pytest.mark.parametrize(
    ("present", "flags", "patched"),
    [
        ({"groups": ["a", "b"]}, [], [None]),
        ({"groups": ["a", "b"]}, ["--group=b", "--group=a"], [None]),
        ({"groups": ["a", "b"]}, ["--group=c"], []),
        ({}, ["--group=c"], []),
        ({"groups": ["a", "b"]}, ["--group=c", "--force"], [["c"]]),
    ],
)
def test_a_skills_groups_change_only_when_forced(tmp_path, monkeypatch, present, flags, patched):
    existing = {"metadata": {"uid": "1"}, "spec": {"source": {"bundle": {}}, **present}}
    api = AsyncMock(**{"get.return_value": existing, "patch.return_value": existing})
    monkeypatch.setattr(push, "connect", lambda *_: nullcontext(SimpleNamespace(api=lambda _: api)))
    monkeypatch.setattr(publishing, "read_values", AsyncMock(return_value=HelmValues()))
    monkeypatch.setattr(publishing, "BundleStore", lambda *_: AsyncMock())
    write_tree(tmp_path / "a", {"SKILL.md": skill_md("a")})
    result = run_cli("push", tmp_path, "--timeout=0", *flags)
    assert [call.args[1]["spec"].get("groups") for call in api.patch.await_args_list] == patched
    assert (result.exit_code, "--force" in result.stderr) == ((0, False) if patched else (1, True))


@pytest.fixture
def project(tmp_path):
    home = "backend/.deer-flow"
    return write_tree(
        tmp_path,
        {
            "extensions_config.json": json.dumps({"skills": {"off": {"enabled": False}}}).encode("utf-8-sig"),
            "skills/public/travel/ferries/SKILL.md": skill_md("ferry-times"),
            "skills/public/not for a path/SKILL.md": skill_md("'off'"),
            "skills/custom/old/SKILL.md": skill_md("old"),
            "skills/custom/.trash/gone/SKILL.md": skill_md("gone"),
            f"{home}/integrations/skills/lark-cli/lark-im/SKILL.md": skill_md("lark-im"),
            f"{home}/users/u1/skills/custom/notes/SKILL.md": skill_md("notes"),
            f"{home}/users/u1/skills/_skill_states.json": '{"old": {"enabled": false}, "notes": {}}',
            f"{home}/users/u1/skills_view/custom/copy/SKILL.md": skill_md("copy"),
            f"{home}/users/u2/skills/custom/notes/SKILL.md": skill_md("notes"),
        },
    )


def switches(objects):
    states = [obj for obj in objects if obj["kind"] == "ConfigMap"]
    return {obj["metadata"]["annotations"][USER_ANNOTATION]: user_state.switched_off(obj) for obj in states}


@pytest.mark.parametrize("start", [".", "backend/.deer-flow"])
def test_import_keeps_categories_owners_paths_and_switches(project, start):
    result, objects = printed("import", project / start, "--user", "u1=ada@example.com")
    assert [{k: v for k, v in obj["spec"].items() if k != "source"} for obj in objects[1:]] == [
        {"category": "public", "enabled": False},
        {"category": "public", "directory": "travel/ferries"},
        {"category": "legacy", "directory": "old"},
        {"category": "integrations", "provider": "lark-cli", "directory": "lark-im"},
        {"category": "custom", "owner": "ada@example.com", "directory": "notes"},
        {"category": "custom", "owner": "u2", "directory": "notes"},
    ]
    assert (result.exit_code, switches(objects)) == (0, {"ada@example.com": {"old"}})
    assert objects[0]["metadata"]["namespace"] == "skillberth-users"
    assert "skipped" in result.stderr


def test_a_users_unreadable_switches_are_imported_as_off(project):
    write_tree(project, {"backend/.deer-flow/users/u2/skills/_skill_states.json": "{"})
    result, objects = printed("import", project)
    assert (result.exit_code, switches(objects)["u2"]) == (1, {"old", "lark-im", "notes"})


def test_unreadable_global_switches_stop_the_import(project):
    write_tree(project, {"extensions_config.json": '{"skills": ["off"]}'})
    with pytest.raises(SkillberthError, match=r"extensions_config\.json must map names"):
        run_cli("import", project, "-o", "yaml")


def test_a_link_does_not_give_one_user_anothers_skill(project):
    users = project / "backend/.deer-flow/users"
    (users / "u2/skills/custom/theirs").symlink_to(users / "u1/skills/custom/notes")
    result, objects = printed("import", project)
    assert (result.exit_code, sum(obj.get("spec", {}).get("owner") == "u2" for obj in objects)) == (1, 1)
    assert "outside the source" in result.stderr


def test_a_folder_that_is_no_deerflow_home_is_refused(tmp_path):
    with pytest.raises(SkillberthError, match="no skills were found"):
        run_cli("import", tmp_path)
