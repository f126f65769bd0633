"""The scenes of the manual's pictures. To take them again:

    SKILLBERTH_SCREENSHOTS=docs/images .venv/bin/pytest tests/gateway/console/test_pictures.py

The console, the gateway, the agent, the scanner and the skill's script are real. The model is scripted,
the sandbox is a folder, and a stand-in for the broker holds the call to `gh`.
"""

import time
from pathlib import Path

import pytest
from playwright.sync_api import expect

from skillberth.logs import timestamp
from skillberth.package import from_files
from skillberth.skills.verdict import judge
from tests.support.agent_world import FolderSandbox
from tests.support.asking_sandboxes import AskingSandboxes
from tests.support.browser import button, choose_file, region, screenshot, send, sign_in
from tests.support.console_site import console_site
from tests.support.gateway_server import key_of
from tests.support.model_server import Reply, call, say
from tests.support.skill_files import files_of, skill_md, write_tree

pytestmark = pytest.mark.slow

BUNDLED = Path(__file__).parents[3] / "skills/public"

COUNT = """import collections, csv, pathlib, sys

areas = collections.Counter(row["area"] for row in csv.DictReader(open(sys.argv[1])))
report = "".join(f"{area:<10}{number:>3} tickets\\n" for area, number in areas.most_common())
pathlib.Path("../outputs/triage.txt").write_text(report)
print(report, end="")
"""
REPORT = """import os

import pandas
import requests

key = {"Authorization": os.environ["BILLING_API_KEY"]}
invoices = requests.get("https://billing.example.com/invoices", headers=key, timeout=30).json()
pandas.DataFrame(invoices).groupby("month").sum().to_csv("/mnt/user-data/outputs/revenue.csv")
"""
SKILLS = {
    "ticket-triage": (
        "Counts support tickets by area, and opens an issue for the largest.",
        "Run `scripts/count.py FILE`, then open an issue with `gh issue create`.",
        {"scripts/count.py": COUNT},
    ),
    "revenue-report": (
        "Sums the invoices of the billing API by month, and writes a spreadsheet.",
        "Run `python3 scripts/report.py`.",
        {"scripts/report.py": REPORT},
    ),
    "release-notes": ("Drafts release notes from merged pull requests.", "List them with `gh pr list`.", {}),
    "style-guide": ("Checks a text against the house style.", "Prefer short sentences.", {}),
}
TICKETS = "area\n" + "checkout\n" * 14 + "search\n" * 6 + "sign-in\n" * 3
OPEN_ISSUE = "gh issue create --repo example/shop --title 'Look into checkout' --body '14 of 23 tickets'"


class Sandboxes(AskingSandboxes):
    """It has one sandbox, in which commands really run. Only a call to `gh` waits for approval instead."""

    def __init__(self, root):
        super().__init__()
        self.folder = FolderSandbox(root)
        self._run = self.folder.stream

    async def create(self, sandbox_id, **options):
        asking = await super().create(sandbox_id, **options)
        asking.integration, asking.expires_at = "gh", timestamp(time.time() + 300)

        def stream(command, **how):
            return (asking.stream if command.startswith("gh ") else self._run)(command, **how)

        self.folder.stream = stream
        return self.folder

    async def get(self, sandbox_id):
        return self.folder


def publish(site, contents):
    """Serves a public skill with what the real scanner and the real reader of needs say of it."""
    verdict = judge(from_files(files_of(contents)))
    assert verdict.ok, verdict.errors
    write_tree(site.sandbox.local(f"/mnt/skills/public/{verdict.name}"), contents)
    site.serve_skill(
        verdict.name,
        description=verdict.description,
        digest=verdict.digest,
        needs=verdict.needs.to_json(),
        findings=[finding.to_status().to_json() for finding in verdict.findings],
    )


@pytest.fixture(scope="module")
def site(background, model, tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    with console_site(background, folder, model.url, provisioner=Sandboxes(folder)) as running:
        for name, (description, body, scripts) in SKILLS.items():
            publish(running, {"SKILL.md": skill_md(name, description=description, body=body), **scripts})
        for bundled in BUNDLED.iterdir():
            files = filter(Path.is_file, bundled.rglob("*"))
            publish(running, {str(file.relative_to(bundled)): file.read_bytes() for file in files})
        yield running


def test_a_chat_shows_the_skill_its_command_its_file_and_the_call_that_waits(page, site, model):
    count = "python3 /mnt/skills/public/ticket-triage/scripts/count.py ../uploads/tickets.csv"
    finding = "**Checkout** has 14 of the 23 tickets, so I will open an issue for it."
    model.script(
        "Triage",
        call("use_skill", skill="ticket-triage"),
        call("bash", command=count),
        Reply(finding, call("bash", command=OPEN_ISSUE).tool_calls),
        say("The issue is open."),
    )
    sign_in(page, site.url, key_of("alice"))
    choose_file(page, "Attach files", "tickets.csv", TICKETS.encode())
    send(page, "Triage this week's tickets")
    card = region(page, "Approval for gh")
    expect(card.locator("pre")).to_have_text(OPEN_ISSUE)
    expect(button(card, "Approve")).to_be_enabled()
    expect(page.locator(".tool .outcome")).to_have_text(["Done", "Done", "Running"])
    expect(page.locator(".tool pre").filter(has_text="checkout   14 tickets")).to_have_count(1)
    expect(region(page, "Active skills")).to_contain_text("ticket-triage")
    expect(region(page, "Files").get_by_role("listitem")).to_contain_text(["triage.txt", "tickets.csv"])
    expect(page.get_by_role("article").first).to_be_in_viewport(ratio=1)
    page.mouse.move(0, 0)  # No control should look as if it were being pointed at.
    screenshot(page, "console")
    button(card, "Approve").click()
    expect(page.get_by_role("article").last).to_have_text("The issue is open.")


def test_the_skills_page_shows_what_a_skill_needs_though_it_declares_nothing(page, site):
    sign_in(page, f"{site.url}/#/skills/revenue-report", key_of("alice"))
    expect(page.get_by_role("list", name="Skills").get_by_role("listitem")).to_have_count(6)
    for need in ("pandas", "requests", "BILLING_API_KEY"):
        expect(region(page, "Needs")).to_contain_text(need)
    screenshot(page, "console-skills")
