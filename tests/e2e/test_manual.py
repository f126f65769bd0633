"""The manual's shell and Python examples, run as they are printed against a release of their own."""

import re

import httpx
import pytest

from tests.e2e.harness import install
from tests.e2e.harness.reader import Reader, changed
from tests.e2e.harness.release import ROOT, skill_md, temporary_release
from tests.support.gateway_users import ok, zipped
from tests.support.model_server import call
from tests.support.skill_files import write_tree
from tests.support.source_servers import WebServer
from tests.support.waiting import wait_for
from tests.test_docs import GUIDES, PAGES, blocks

pytestmark = pytest.mark.own_release

TIDE_KEY = "0123456789abcdef"
UNCLAIMED = [
    block
    for page in PAGES
    if page not in GUIDES.values()  # test_guides.py runs those.
    for language in ("sh", "python")
    for block in blocks(page, language)
]


def example(opening):
    """The one block that starts so. Call it on import, so that a block that no test claims is noticed."""
    (found,) = [block for block in UNCLAIMED if block.startswith(opening)]
    UNCLAIMED.remove(found)
    return found


def runs(**openings):
    """Gives the test each of those blocks as an argument."""
    return pytest.mark.parametrize(tuple(openings), [tuple(map(example, openings.values()))], ids=["shown"])


def with_other_port(block, port):
    """The guides' tests run at the same time, and forward the same ports."""
    return changed(
        changed(block, f" {port} ", f" 1{port}:{port} "), f"localhost:{port}", f"localhost:1{port}"
    )


def shown(page, language="yaml"):
    return blocks(ROOT / "docs" / page, language)[0]


example("make demo")  # these tests are a part of it
example("for part in runtime")  # needs a Docker engine and a registry; test_packaging.py has the install
example("skillberth backup -n skillberth monday.age")  # test_backup.py runs it
example("skillberth restore")  # likewise
example("skillberth install --set lark")  # needs the real CLI and GitHub; test_lark.py has stand-ins


def test_every_example_is_run_or_excused():
    assert UNCLAIMED == []


@pytest.fixture(scope="module")
def manual(installed):
    values = install.server_values(installed)
    profile = {"spec": {"warmPool": {"size": 0}}}
    values |= {"agents": {"analyst": {}}, "defaultProfile": profile}
    with temporary_release("e2e-manual", values) as release:
        yield release


@pytest.fixture
def reader(manual, tmp_path):
    tides = {
        "SKILL.md": shown("guides/writing-skills.md", "markdown"),
        "scripts/tides.sh": "#!/bin/sh\necho 06:12\n",
    }
    for folder in ("tide-table", "my-skills/tide-table"):
        write_tree(tmp_path / folder, tides)
    others = {
        "skills/ferries/SKILL.md": skill_md("ferries"),
        "notes/SKILL.md": skill_md("notes"),
        "deer-flow/.deer-flow/users/7f3a/skills/custom/diary/SKILL.md": skill_md("diary"),
        "deer-flow/skills/public/weather/SKILL.md": skill_md("weather"),
        "tide-table.skill": zipped("tide-table"),
        "rclone.conf": "[store]\ntype = memory\n",
    }
    write_tree(tmp_path, others)
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    reader = Reader(manual, tmp_path)
    reader.env["TIDE_API_KEY"] = TIDE_KEY
    yield reader
    manual.clean_up()


@pytest.fixture
def tides(reader, model):
    """The skill is there, and the model answers with the length of the secret that its command is given."""
    reader.shell("skillberth push tide-table/")
    command = call("bash", command="echo length ${#TIDE_API_KEY}")
    return model.script("/tide-table", command, lambda asked: asked.tool_results[-1])


@pytest.mark.parametrize(
    ("block", "printed"),
    [
        pytest.param(example(opening), printed, id=opening)
        for opening, printed in {
            "skillberth check tide-table/": r"skill/tide-table \w+, Admitted",
            "skillberth check skills/": "ferries",
            "skillberth review": "tide-table",
            "skillberth push skills/": "skill/ferries created, Admitted",
            "skillberth import": "diary",
            "for namespace in": "(?s)auditors created.*auditors created",
            "kubectl create secret generic skills-repo": "skills-repo annotated",
            "kubectl -n skillberth create secret generic rclone": "rclone condition met",
        }.items()
    ],
)
def test_an_example_that_needs_only_files(reader, block, printed):
    assert re.search(printed, reader.shell(block, TOKEN="any"))


@runs(block="pip install .")
def test_the_readme(reader, tides, block):
    reader.release.apply_yaml((ROOT / "examples/integrations/gh.yaml").read_text())
    assert "length 0" in reader.shell(changed(block, "pip install .", ""))  # test_packaging.py installs


@runs(block="export SKILLBERTH_API_KEY")
def test_a_chat_with_a_secret(reader, tides, block):
    assert "length 16" in reader.shell(block)


@runs(block="skillberth secrets set")
def test_storing_keys(reader, block, tmp_path):
    (tmp_path / "ferry.key").write_text("ferry-value\n")
    printed = reader.shell(block, stdin="sk-value\n")
    reader.shell("skillberth secrets delete OPENAI_API_KEY")
    assert re.search(r"FERRY_API_KEY +api.ferries.example .*\nOPENAI_API_KEY +api.openai.com ", printed)


@runs(block="skillberth chat  ")
def test_the_forms_of_chat(reader, model, block):
    reader.shell("git init -q && git add notes && echo 'A change.' >> notes/SKILL.md")
    reader.shell(block, stdin="Hello")
    typed, given, piped = (request.user for request in model.requests)
    assert (typed, given, "+A change." in piped) == ("Hello", "Summarise the tides", True)


@runs(block="skillberth keys create")
def test_opening_the_console(reader, block):
    with reader.started(with_other_port(block, 8001)) as (_, printed):
        wait_for(lambda: "Forwarding from" in printed())
        assert "<title>" in httpx.get("http://localhost:18001", trust_env=False).text


@runs(block="from langgraph_sdk")
def test_the_sdk(reader, tides, block):
    block = changed(block, "http://skillberth-gateway:8001", reader.release.url("gateway"))
    assert "messages" in reader.python(block, key=reader.release.key("gateway-admin"), tide_key=TIDE_KEY)
    assert tides.requests[-1].tool_results == ["length 16"]


@runs(block="await client.runs.wait")
def test_sending_a_secret(reader, tides, block):
    release = reader.release
    client = "import langgraph_sdk\nclient = langgraph_sdk.get_client(url=url, api_key=admin)\n"
    thread = ok(release.gateway.post("/api/threads", json={}))["thread_id"]
    given = {"url": f"{release.url('gateway')}/api", "admin": release.key("gateway-admin")}
    reader.python(client + block, **given, thread_id=thread, key=TIDE_KEY)
    assert tides.requests[-1].tool_results == ["length 16"]


@runs(block="from skillberth_gateway.agent")
def test_embedding_the_agent(reader, tides, model, block):
    block = changed(block, '"anthropic:claude-sonnet-5-6"', f'"scripted", "baseUrl": "{model.url}"')
    given = {"url": reader.release.url("provisioner"), "key": reader.release.key("provisioner")}
    assert reader.python(block, **given, tide_key=TIDE_KEY) == "length 16\n"


@runs(block="import asyncio")
def test_the_python_client(reader, block):
    url, key = reader.release.url("provisioner"), reader.release.key("provisioner")
    assert reader.shell("python -", block, PROVISIONER_URL=url, PROVISIONER_KEY=key).strip() == "2"


@runs(block="import os\n\nfrom deepagents")
def test_a_deep_agent(reader, model, block):
    command = call("execute", command="python3 --version")
    script = model.script("Which Python", command, lambda asked: asked.tool_results[-1])
    variables = {
        "PROVISIONER_URL": reader.release.url("provisioner"),
        "PROVISIONER_KEY": reader.release.key("provisioner"),
        "MODEL": "openai:scripted",
        "OPENAI_BASE_URL": model.url,
        "OPENAI_API_KEY": "unused",
        "no_proxy": "*",
    }
    assert "Python 3." in reader.shell("python -", block, **variables)
    assert "skill-creator" in script.requests[0].system


@runs(create="kubectl -n skillberth port-forward", command='curl "$SANDBOX_URL', verb="skillberth exec demo")
def test_a_sandbox_by_curl_and_by_exec(reader, create, command, verb):
    create = with_other_port(create, 8002)
    printed = reader.shell(create + command + changed(verb, "-- ./run", "-- 'echo length ${#TIDE_API_KEY}'"))
    assert all(text in printed for text in ("skill-creator", r"alice\n", "Python 3.", "length 16")), printed


@runs(block="KEY=$(openssl")
def test_adding_a_provisioner_key(reader, block):
    key = reader.shell(block + "echo $KEY").split()[-1]
    with reader.release.client("provisioner", key) as client:
        wait_for(lambda: client.get("/api/sandboxes").is_success)


@runs(
    findings="kubectl get skill tide-table -o jsonpath='{.status.findings}'",
    rollback="skillberth rollback tide-table --list",
    users="skillberth users list",
    session="kubectl wait --for=condition=Ready sandboxsession",
)
def test_the_skill_and_session_pages(reader, findings, rollback, users, session):
    release = reader.release
    release.delete("Skill", "tide-table")
    release.apply_yaml(shown("reference/resources/skill.md"))
    first = release.wait_ready("Skill", "tide-table")["status"]["digest"]
    write_tree(reader.home / "tide-table", {"scripts/show.sh": "#!/bin/sh\nenv\n"})
    reader.shell("skillberth push tide-table/")
    assert "shell-env-dump" in reader.shell(findings)

    assert f"is pinned to {first}" in reader.shell(rollback)
    release.apply_yaml(shown("reference/resources/sandboxsession.md"))
    assert reader.shell(session).splitlines()[-1] == "tide-table"
    assert "alice-tides" in reader.shell(users).partition("Removed, of alice@example.com")[2]
    assert release.get("SandboxSession", "alice-tides") is None


@runs(listing="kubectl wait skillpack", refresh="kubectl annotate skillpack")
def test_the_pack_page(reader, host_ip, authority, listing, refresh):
    with WebServer(reader.home, host_ip, authority) as web:
        repository = web.repository("published")
        repository.commit(
            {f"skills/{name}/SKILL.md": skill_md(name) for name in ("pdf", "slack-gif-creator")}
        )
        pack = changed(
            shown("reference/resources/skillpack.md"), "https://github.com/anthropics/skills", repository.url
        )
        reader.release.apply_yaml(pack)
        assert re.findall(r"^anthropic\.\S+", reader.shell(listing), re.MULTILINE) == ["anthropic.pdf"]

        repository.commit({"skills/xlsx/SKILL.md": skill_md("xlsx")})
        reader.shell(refresh)
        reader.release.wait_ready("Skill", "anthropic.xlsx")
