"""The chat in Chromium, when connections break, the user leaves, or the agent asks."""

import os
from pathlib import Path
from urllib.parse import quote

import pytest
from playwright.sync_api import expect

from skillberth.client import Preparing
from tests.support.browser import (
    MARKUP,
    button,
    choose_file,
    confirm,
    message_box,
    region,
    screenshot,
    send,
    sign_in,
)
from tests.support.canary import CANARY
from tests.support.console_site import console_site
from tests.support.gateway_server import key_of
from tests.support.model_server import call, hang, say

pytestmark = pytest.mark.slow


@pytest.fixture
def page(page, site):
    sign_in(page, site.url, key_of("alice"))
    return page


def messages(page):
    return page.get_by_role("article")


def chat_named(page, title):
    return page.get_by_role("navigation", name="Chats").get_by_role("link", name=title)


def test_a_message_and_files_of_one_name_arrive_though_the_user_leaves(page, site, model):
    reply, uploads = hang("Adding up"), []
    model.script("compare", reply)
    page.route("**/uploads*", lambda route: uploads.append(route))
    for month in (b"jan", b"feb"):
        choose_file(page, "Attach files", "report.csv", month)
    with page.expect_request("**/uploads*"):
        send(page, "compare")
    page.get_by_role("link", name="Skills").click()
    page.get_by_role("link", name="Chat").click()
    expect(page.get_by_text("Uploading…")).to_be_visible()
    expect(button(page, "Send")).to_be_hidden()
    page.get_by_role("link", name="New chat").click()
    expect(message_box(page)).to_have_value("")
    with page.expect_response("**/runs"):
        uploads[0].continue_()

    expect(chat_named(page, "compare")).to_contain_text("Working…")
    reply.gate.set()
    expect(chat_named(page, "compare")).not_to_contain_text("Working…")
    chat_named(page, "compare").click()
    expect(messages(page).last).to_have_text("Adding up")
    expect(message_box(page)).to_have_value("")
    stored = {file.name: file.read_text() for file in site.sandbox.local("/mnt/user-data/uploads").iterdir()}
    assert stored == {"report.csv": "jan", "report-2.csv": "feb"}

    page.unroute("**/uploads*")
    choose_file(page, "Attach files", "report.csv", b"mar")
    send(page, "and March")
    expect(messages(page).nth(2)).to_contain_text("uploads/report-3.csv")
    assert site.sandbox.local("/mnt/user-data/uploads/report.csv").read_text() == "jan"


@pytest.mark.parametrize("is_lost", [False, True])
def test_a_refused_message_is_sent_again_with_one_copy_of_each_file(
    page, background, model, tmp_path, is_lost
):
    with console_site(background, tmp_path, model.url) as site:
        uploads = site.sandbox.local("/mnt/user-data/uploads")
        sign_in(page, site.url, key_of("alice"))
        page.route("**/runs", lambda route: route.fulfill(status=429, json={"detail": "too many"}), times=1)
        choose_file(page, "Attach files", "first.csv", b"jan")
        send(page, "add up")
        expect(page.get_by_role("alert")).to_contain_text("Not sent.")
        if is_lost:
            page.route("**/files?path=uploads", lambda route: route.fulfill(json={"files": []}), times=1)
        choose_file(page, "Attach files", "second.csv", b"feb")
        send(page, "add up both")
        first = "first-2.csv" if is_lost else "first.csv"
        attached = [f"Attached: /mnt/user-data/uploads/{name}" for name in (first, "second.csv")]
        expect(messages(page)).to_have_text([" ".join(["add up both", *attached]), "ok"])
        assert {file.name for file in uploads.iterdir()} == {"first.csv", first, "second.csv"}


@pytest.mark.parametrize("stays_away", [False, True])
def test_a_message_whose_answer_is_lost_runs_once(page, model, stays_away):
    def lose_the_answer(route):
        route.fetch()
        route.abort()

    text = f"pay {stays_away}"
    script = model.script(text, say("Paid."), say("Paid twice."))
    page.route("**/runs", lose_the_answer, times=2 if stays_away else 1)
    send(page, text)
    if stays_away:
        expect(page.get_by_text("may or may not have arrived")).to_be_visible()
        button(page, "Send").click()
    expect(messages(page)).to_have_text([text, "Paid."])
    expect(message_box(page)).to_have_value("")
    expect(page.get_by_role("alert")).to_have_count(0)
    assert len(script.requests) == 1


def test_a_message_that_is_delayed_until_after_its_repeat_runs_once(page, site, model):
    def delay(route):
        delayed.append(route.request)
        route.abort()

    delayed, script = [], model.script("pay late", say("Paid."), say("Paid twice."))
    page.route("**/runs", delay, times=1)
    send(page, "pay late")
    expect(messages(page)).to_have_text(["pay late", "Paid."])
    expect(button(page, "Send")).to_be_visible()
    [request] = delayed
    late = site.api.post(request.url, content=request.post_data, headers=request.headers)
    assert (late.json()["status"], len(script.requests)) == ("success", 1)


def test_unsent_text_is_not_dropped_by_a_reload_or_a_sign_out_without_a_question(page):
    message_box(page).click()
    message_box(page).fill("an hour's work")
    page.get_by_role("link", name="Skills").click()
    with page.expect_event("dialog") as asked:
        page.evaluate("setTimeout(() => location.reload())")
    assert asked.value.type == "beforeunload"
    asked.value.dismiss()
    button(page, "Sign out").click()
    confirm(page, "Cancel")
    page.get_by_role("link", name="Chat").click()
    expect(message_box(page)).to_have_value("an hour's work")
    button(page, "Sign out").click()
    confirm(page, "Sign out")
    expect(page.get_by_label("API key")).to_be_visible()


def test_a_tab_that_gets_the_focus_joins_a_run_that_was_begun_elsewhere(page, site, model):
    model.script("meanwhile", reply := hang("Busy here"))
    send(page, "two tabs")
    expect(messages(page)).to_have_text(["two tabs", "ok"])
    expect(button(page, "Send")).to_be_visible()
    thread = f"/threads/{page.url.rpartition('/')[2]}"
    body = {"input": {"messages": "meanwhile"}, "stream_mode": ["messages-tuple"]}
    site.api.post(f"{thread}/runs", json=body).raise_for_status()

    def delay_the_second(route):
        reads.append(route)
        if len(reads) == 2:
            reads[0].continue_()
        elif len(reads) > 2:
            route.continue_()

    # Each event makes the tab read the thread, and the later answer must not wipe the reply so far.
    reads = []
    page.route(f"**/api{thread}", delay_the_second)
    page.evaluate("['focus', 'online'].forEach((name) => dispatchEvent(new Event(name)))")
    expect(messages(page).last).to_have_text("Busy")
    with page.expect_event("requestfinished", lambda request: request == reads[1].request):
        reads[1].continue_()
    for _ in range(3):  # These round trips let the page act on that answer.
        page.evaluate("fetch('health').then(() => new Promise(requestAnimationFrame))")
    expect(messages(page).last).to_have_text("Busy")
    expect(chat_named(page, "two tabs")).to_contain_text("Working…")
    reply.gate.set()
    expect(messages(page)).to_have_text(["two tabs", "ok", "meanwhile", "Busy here"])
    expect(button(page, "Send")).to_be_visible()

    site.api.delete(thread).raise_for_status()
    send(page, "still there?")
    expect(page.get_by_role("alert")).to_contain_text("Not sent. This chat was deleted")
    expect(message_box(page)).to_have_value("still there?")


def test_a_run_is_not_called_failed_while_the_gateway_is_out_of_reach(page, model):
    model.script("endure", say("All done."))
    sign_of_loss = page.get_by_text("The connection is lost")
    page.route("**/runs/*/stream", lambda route: route.abort())
    send(page, "endure")
    expect(sign_of_loss).to_be_visible()
    page.route("**/api/threads/*", lambda route: route.fulfill(status=502))
    page.unroute("**/runs/*/stream")
    expect(messages(page)).to_have_text(["endure", "All done."])
    expect(sign_of_loss).to_be_visible()
    expect(chat_named(page, "endure")).to_be_visible()
    page.unroute("**/api/threads/*")
    expect(button(page, "Send")).to_be_visible()
    expect(page.get_by_role("alert")).to_have_count(0)


def test_a_run_that_was_begun_elsewhere_is_joined_and_a_stop_outlasts_a_reload(page, site, model):
    model.script("from another tab", hang("Busy here"))
    send(page, "hello")
    expect(messages(page)).to_have_text(["hello", "ok"])
    expect(button(page, "Send")).to_be_visible()
    runs = f"/threads/{page.url.rpartition('/')[2]}/runs"
    body = {"input": {"messages": "from another tab"}, "stream_mode": ["messages-tuple"]}
    site.api.post(runs, json=body).raise_for_status()
    send(page, "me too")
    expect(page.get_by_text("the agent was working on an earlier message")).to_be_visible()
    expect(messages(page).last).to_have_text("Busy")
    expect(message_box(page)).to_have_value("me too")
    button(page, "Stop").click()
    expect(button(page, "Send")).to_be_visible()
    page.reload()
    expect(page.get_by_text("Stopped.")).to_be_visible()


def test_a_chat_that_is_gone_says_so_and_keeps_the_text(page, site):
    page.goto(f"{site.url}/#/chat/gone")
    expect(page.get_by_role("alert")).to_have_text("This chat was deleted, or belongs to another user.")
    send(page, "anyone?")
    expect(page.get_by_text("Not sent, because this chat has not loaded.")).to_be_visible()
    expect(message_box(page)).to_have_value("anyone?")


def test_a_secret_in_a_message_is_masked_while_the_run_goes_on(page, model):
    model.script("my key is", hang("Noted down"))
    button(page, "Send a secret").click()
    page.get_by_label("Name", exact=True).fill("TIDE_KEY")
    page.get_by_label("Value").fill(CANARY)
    page.keyboard.press("Enter")
    expect(region(page, "Secrets")).to_contain_text("TIDE_KEY")
    expect(region(page, "Secrets")).to_contain_text("active or named with a slash")
    send(page, f"my key is {CANARY}")
    expect(messages(page)).to_have_text(["my key is [redacted]", "Noted"])
    assert CANARY not in page.content()


def test_a_file_is_listed_during_the_run_and_each_form_of_link_downloads_it(page, model):
    path = "/mnt/user-data/outputs/My Report é (1).csv"
    reply = hang(f"Here: [a]({quote(path)}) [b](<{path}>) [c]({path})")
    command = f"echo 1 >'{path}'; printf '\\033[31mred\\033[0m'"
    model.script("write it", call("bash", command=command), reply)
    send(page, "write it")
    expect(region(page, "Files")).to_contain_text("My Report é (1).csv")
    expect(page.locator(".tool pre").last).to_have_text("red")
    reply.gate.set()
    expect(button(page, "Send")).to_be_visible()
    for label in "abc":
        with page.expect_download() as download:
            button(page, label).click()
        assert Path(download.value.path()).read_text() == "1\n"


def test_a_long_chat_opens_at_its_end_on_a_phone(page, model):
    model.script("at length", say("line\n\n" * 100 + "The end."))
    page.set_viewport_size({"width": 390, "height": 720})
    send(page, "at length")
    expect(page.get_by_text("The end.")).to_be_visible()
    expect(button(page, "Send")).to_be_visible()
    page.reload()
    expect(page.get_by_text("The end.")).to_be_in_viewport()
    button(page, "Rename chat").click()
    page.get_by_label("Title").fill("  ")
    confirm(page, "Rename")
    expect(page.get_by_role("alert")).to_have_text("Give the chat a title.")


def test_the_agents_questions_are_answered_by_choosing_also_after_a_reload(page, model):
    port = {
        "question": "Which port?",
        "header": "Port",
        "options": [{"label": "Brest", "description": MARKUP}, "Cork"],
    }
    days = {"question": "Which days?", "multiSelect": True, "options": ["Monday", "Friday"]}
    model.script("plan a trip", call("ask_user", questions=[port, days]))
    answered = model.script("Which port?", say("Booked."))
    send(page, "plan a trip")
    card = page.get_by_role("form", name="Question")
    expect(button(card, "Answer")).to_be_visible()
    page.reload()
    message_box(page).fill("a draft")
    card.get_by_label("Cork").check()
    button(card, "Answer").click()
    expect(card.get_by_role("alert")).to_have_text("Answer this too: Which days?")
    card.get_by_label("Friday").check()
    card.get_by_label("Another answer").last.fill("Sunday")
    screenshot(page, "question")
    button(card, "Answer").click()
    expect(messages(page).last).to_have_text("Booked.")
    assert answered.requests[0].user == "Which port? Cork\nWhich days? Friday, Sunday"
    expect(card.get_by_label("Cork")).to_be_disabled()
    expect(message_box(page)).to_have_value("a draft")


def test_preparing_shows_its_latest_step_also_after_a_reload_and_goes_with_the_run(
    page, site, model, monkeypatch
):
    steps = [("tides", "Resolving", False), ("tides", f"Installing {MARKUP}", False), ("maps", "Ready", True)]
    monkeypatch.setattr(site.sandbox, "progress", [Preparing(*step) for step in steps])
    os.mkfifo(gate := site.sandbox.local("/mnt/user-data/workspace/gate"))
    model.script("chart it", call("bash", command="cat gate"), say("Charted."))
    send(page, "chart it")
    lines = page.get_by_role("status", name="Preparing").locator("div")
    for _ in range(2):
        expect(lines).to_have_text([f"Preparing tides: Installing {MARKUP}", "maps: Ready"])
        screenshot(page, "preparing")
        page.reload()
    expect(lines).to_have_count(2)
    gate.write_text("go")
    expect(messages(page).last).to_have_text("Charted.")
    expect(lines).to_have_count(0)
