"""Lark on a release of its own, against a fake Lark server and a stand-in for lark-cli."""

import base64
import io
import json
import time
import zipfile
from concurrent.futures import ThreadPoolExecutor

import pytest
from playwright.sync_api import expect

from tests.e2e.harness.install import LARK_PORT
from tests.e2e.harness.release import Release, skill_md, temporary_release, unique
from tests.support.browser import button, chromium, confirm, region, screenshot, sign_in, tab
from tests.support.lark_server import LarkServer
from tests.support.waiting import wait_for

pytestmark = pytest.mark.own_release

ROUTES = "/api/integrations/lark"
CALL = "lark-cli im +chat-search"


def pack_archive(*names):
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w") as archive:
        for name in names:
            archive.writestr(f"cli/skills/{name}/SKILL.md", skill_md(name, "See ../lark-shared/SKILL.md."))
    return packed.getvalue()


def values(lark, host_ip, authority, **more):
    return {
        "caBundle": authority.cert_pem.bytes().decode(),
        "sources": {"allowedHosts": [host_ip]},
        "skills": {"bundled": False},
        "gateway": {"url": "https://console.example"},
        "images": {"larkBroker": "skillberth/lark-stand-in"},
        "lark": {
            "enabled": True,
            "endpoints": lark.endpoints,
            "releasesUrl": f"{lark.url}/releases/latest",
            "skills": {"archive": {"url": f"{lark.url}/cli.zip"}},
            "env": {"STAND_IN_URL": lark.url},
            "egress": [{"cidr": f"{host_ip}/32", "ports": [LARK_PORT]}],
            **more,
        },
    }


@pytest.fixture(scope="module")
def server(host_ip, authority):
    with LarkServer(host_ip, LARK_PORT, authority) as server:
        server.files["/cli.zip"] = pack_archive("lark-shared", "lark-im", "unrelated")
        yield server


@pytest.fixture(scope="module")
def with_lark(server, host_ip, authority):
    with temporary_release("e2e-lark", values(server, host_ip, authority)) as release:
        release.wait_ready("Integration", "lark-cli")
        release.wait_ready("SkillPack", "lark-cli")
        yield release


@pytest.fixture
def release(with_lark):
    yield with_lark
    with_lark.clean_up()


@pytest.fixture
def lark(server):
    server.lifetime = 7200
    server.faults.clear()
    return server


class User:
    def __init__(self, release, lark):
        self.id, self.lark, self.release = f"{unique('user')}@example.com", lark, release
        key = release.cli("keys", "create", self.id, "-n", release.namespace).stdout.strip()
        self.http = release.client("gateway", key)
        wait_for(lambda: self.http.get("/api/me").is_success)

    def post(self, route, **body):
        return self.http.post(ROUTES + route, json=body)

    def status(self):
        return self.http.get(f"{ROUTES}/status").json()

    def set_app(self, brand="feishu"):
        app_id, secret = self.lark.new_app(brand)
        assert self.post("/config/credentials", app_id=app_id, app_secret=secret, brand=brand).is_success

    def complete(self, begun, kind="auth"):
        fields = {name: begun[name] for name in ("device_code", "generation")}
        return self.post(f"/{kind}/complete", **fields, wait_timeout_seconds=5)

    def connect(self, who="Alice", **scopes):
        begun = self.post("/auth/start", **scopes).json()
        self.lark.confirm(begun["user_code"], who=who)
        done = self.complete(begun)
        assert done.is_success, done.text
        return done.json()["status"]

    def sandbox(self):
        return self.release.sandbox(self.id)


@pytest.fixture
def user(release, lark):
    user = User(release, lark)
    yield user
    user.http.delete(f"{ROUTES}/config")


def answer(box, command=CALL):
    result = box.run(command)
    return json.loads(result.stdout) if result.exit_code == 0 else None


def test_enabling_lark_installs_the_pack_and_a_runtime_that_really_ran(release, user):
    status = user.status()
    assert status["installed_skills"] == status["enabled_skills"] == ["lark-im", "lark-shared"]
    assert (status["sandbox_runtime_mode"], status["sandbox_runtime_ready"]) == ("broker", True)
    assert (status["cli"]["version"], status["latest_available_version"]) == ("v1.0.96", "v1.0.99")
    assert (status["install_path"], status["cli"]["path"], status["auth"]["status"]) == (
        "",
        None,
        "not_configured",
    )
    assert release.provisioner.get("/api/capabilities").json()["lark_cli_broker_image"] is True
    shared = user.sandbox().out("cat /mnt/skills/integrations/lark-cli/lark-im/../lark-shared/SKILL.md")
    assert "Connecting to Lark" in shared


def test_only_an_admin_updates_the_pack_and_a_failed_update_keeps_it(release, lark, user):
    assert user.post("/install").status_code == 403
    before = lark.files["/cli.zip"]
    try:
        lark.files["/cli.zip"] = pack_archive("lark-shared", "lark-im", "lark-new")
        assert "lark-new" in release.gateway.post(f"{ROUTES}/install").json()["installed_skills"]
        lark.files["/cli.zip"] = b"not an archive"
        assert release.gateway.post(f"{ROUTES}/install").status_code == 404
        assert user.status()["skills_installed"] == 3
    finally:
        lark.files["/cli.zip"] = before
        release.gateway.post(f"{ROUTES}/install")


def test_a_user_registers_an_app_connects_and_a_running_sandbox_follows(release, lark, user):
    box, neighbour = user.sandbox(), release.sandbox("someone-else")
    assert "https://console.example/?connect=lark" in box.run(CALL).stderr
    assert answer(box, "lark-cli auth login --scope im:message")["verification_url"].endswith(
        "scope=im%3Amessage"
    )

    begun = user.post("/config/start", brand="lark").json()
    lark.confirm(begun["user_code"], brand="lark")
    assert user.complete(begun, "config").json()["status"]["app_brand"] == "lark"
    assert user.connect(scope="im:message")["auth"]["verified"] is True

    called = wait_for(lambda: answer(box))
    assert (called["data"]["name"], called["token"]) == ("Alice", "[redacted]")
    assert not [name for name in called["env"] if "SECRET" in name or "REFRESH" in name]
    assert wait_for(lambda: answer(box, f"{CALL} --as bot"))["data"]["name"] == "the bot"
    assert answer(box, "lark-cli auth status")["identities"]["user"]["openId"] == "ou_Alice"
    assert answer(neighbour) is None
    assert user.status()["auth"]["verified"] is False

    scopes = user.connect(domains=["task", "mindnotes"])["auth"]["scopes"]
    assert {"im:message", "task:task:read", "mindnote:node:read"} <= set(scopes)
    assert user.post("/auth/start", domains=["nonsense"]).status_code == 400

    seen = str([release.logs(), release.list("SandboxSession"), release.list("Pod"), user.status()])
    assert [secret for secret in lark.issued if secret in seen] == []


@pytest.mark.parametrize(
    "command",
    [
        "config show",
        "--profile p im +chat-search",
        "api POST /x",
        "apps list",
        "update",
        "auth logout",
        "drive +push --local-dir . --folder-token F --delete-remote --yes",
    ],
)
def test_the_default_policy_refuses(release, module_box, command):
    assert module_box.run(f"lark-cli {command}").exit_code == 126


@pytest.fixture(scope="module")
def module_box(with_lark, server):
    release = Release(with_lark.namespace)
    user = User(release, server)
    user.set_app()
    user.connect()
    box = user.sandbox()
    wait_for(lambda: answer(box))
    yield box
    release.clean_up()
    release.close()


def test_a_sign_in_waits_through_pending_slow_down_and_faults(lark, user):
    user.set_app()
    begun = user.post("/auth/start").json()
    lark.faults.extend([(503, {}), (400, {"error": "authorization_pending"}), (400, {"error": "slow_down"})])

    assert user.complete(begun).status_code == 504
    assert not lark.faults
    lark.confirm(begun["user_code"])
    assert wait_for(lambda: user.complete(begun).is_success)
    assert user.complete(begun).is_success  # a repeat does no harm


@pytest.mark.parametrize(("outcome", "says"), [("access_denied", "declined"), ("expired_token", "expired")])
def test_a_sign_in_that_fails_says_why_and_keeps_the_earlier_one(lark, user, outcome, says):
    user.set_app()
    user.connect()
    begun = user.post("/auth/start", scope="more").json()
    lark.confirm(begun["user_code"], outcome)

    refused = user.complete(begun)

    assert refused.status_code == 400
    assert says in refused.text
    assert user.status()["auth"]["status"] == "authenticated"


def test_an_outdated_flow_another_users_flow_and_a_wrong_secret_change_nothing(release, lark, user):
    other = User(release, lark)
    for each in (user, other):
        each.set_app()
    old, new = (user.post("/auth/start").json() for _ in range(2))
    for begun in (old, new):
        lark.confirm(begun["user_code"])

    assert user.complete(old).status_code == 409
    assert (
        other.complete({**new, "generation": other.post("/auth/start").json()["generation"]}).status_code
        == 400
    )
    assert user.complete(new).is_success
    wrong = user.post("/config/credentials", app_id="cli_x", app_secret="mistyped-secret", brand="feishu")
    assert wrong.status_code == 400
    assert "mistyped-secret" not in wrong.text
    assert user.status()["auth"]["status"] == "authenticated"


def test_two_sandboxes_pass_through_rotations_and_faults_with_no_failed_call(lark, user):
    boxes = [user.sandbox(), user.sandbox()]
    lark.lifetime = 8
    user.set_app()
    user.connect()
    for box in boxes:
        wait_for(lambda box=box: answer(box))
    lark.faults.extend([(502, {}), (200, {"code": 20050})])
    enough, reused, deadline = lark.rotations + 3, lark.reused, time.monotonic() + 90

    def keep_calling(box):
        codes = set()
        while lark.rotations < enough and time.monotonic() < deadline:
            codes.add(box.run(f"sleep 0.5; {CALL}").exit_code)
        return codes

    with ThreadPoolExecutor(2) as threads:
        assert list(threads.map(keep_calling, boxes)) == [{0}, {0}]
    assert lark.rotations >= enough
    assert lark.reused == reused


def test_a_dead_refresh_token_shows_as_reconnect(lark, user):
    box = user.sandbox()
    lark.lifetime = 4
    user.set_app()
    user.connect()
    lark.refresh.clear()

    wait_for(lambda: user.status()["auth"]["reconnect"], interval=0.3)
    wait_for(lambda: "reconnect" in box.run(CALL).stderr, interval=0.3)
    lark.lifetime = 7200
    user.connect()
    wait_for(lambda: answer(box))


def test_disconnecting_reaches_a_running_sandbox(user):
    user.set_app()
    user.connect()
    box = user.sandbox()
    assert answer(box)

    assert user.http.delete(f"{ROUTES}/auth").json()["status"]["auth"]["status"] == "not_authorized"

    wait_for(lambda: "not connected" in box.run(CALL).stderr, interval=0.2)
    assert user.status()["app_configured"] is True


def test_a_user_sets_a_credential_of_their_own_and_never_gets_it_back(release, lark, user):
    token = lark._access("Alice")
    spec = release.get("Integration", "lark-cli")["spec"]
    spec["env"] |= {"LARKSUITE_CLI_APP_ID": "a", "LARKSUITE_CLI_BRAND": "lark"}
    spec["credentials"] = {
        "provider": "secret",
        "perUser": True,
        "env": {"LARKSUITE_CLI_USER_ACCESS_TOKEN": "token"},
    }
    release.apply("Integration", "own", spec=spec)
    box = release.sandbox(user.id, profile=release.profile(integrations=["own"]))
    route = "/api/integrations/own/credential"
    assert answer(box) is None

    assert user.http.put(route, json={"values": {"wrong": token}}).status_code == 400
    assert user.http.put("/api/integrations/lark-cli/credential", json={"values": {}}).status_code == 404
    assert user.http.put(route, json={"values": {"token": f" {token}\n"}}).status_code == 204

    assert wait_for(lambda: answer(box))["data"]["name"] == "Alice"
    listed, theirs = (http.get("/api/integrations") for http in (user.http, release.gateway))
    assert token not in listed.text
    assert [[each["connected"] for each in reply.json()["integrations"]] for reply in (listed, theirs)] == [
        [None, True],
        [None, False],
    ]
    user.http.delete(route)
    wait_for(lambda: answer(box) is None, interval=0.2)


def test_a_user_connects_adds_scopes_and_disconnects_in_the_console(release, lark, user):
    def confirm_in_lark(outcome="approved"):
        lark.confirm(page.get_by_label("Code").inner_text(), outcome)

    def scopes():
        return set(user.status()["auth"]["scopes"])

    link = f"{release.url('gateway')}/?connect=lark&scope=im%3Amessage+x%3Ay&domain=wiki,okr&recommend=true"
    flows_before = len(lark.flows)
    with chromium() as browser, tab(browser) as page:
        sign_in(page, link, user.http.headers["X-API-Key"])
        card = region(page, "Lark")
        expect(card).to_contain_text("A link asks you to connect Lark")
        assert len(lark.flows) == flows_before
        button(card, "Create an app").click()
        confirm_in_lark()
        button(card, "Connect").click()
        expect(page.get_by_role("dialog")).to_contain_text("gives no access to okr")
        confirm_in_lark("access_denied")
        expect(page.get_by_role("alert")).to_contain_text("declined")
        button(page, "Close").click()
        button(card, "Connect").click()
        confirm_in_lark()
        expect(card).to_contain_text("Alice")
        first = scopes()
        assert {"im:message", "x:y", "wiki:node:read"} <= first
        assert not [scope for scope in first if scope.startswith(("okr:", "mail:"))]

        card.get_by_text("Ask for more scopes").click()
        card.get_by_label("whiteboard").check()
        button(card, "Add scopes").click()
        confirm_in_lark()
        expect(card).to_contain_text("board:whiteboard:node:read")
        button(card, "Reconnect").click()
        confirm_in_lark()
        expect(page.get_by_role("dialog")).to_have_count(0)
        assert scopes() == first | {"board:whiteboard:node:read"}
        screenshot(page, "lark")

        button(card, "Disconnect").click()
        confirm(page, "Disconnect")
        expect(card).to_contain_text("Not connected")
        button(card, "Remove app").click()
        confirm(page, "Remove")
        app_id, secret = lark.new_app()
        button(card, "Use an existing app").click()
        page.get_by_label("App ID").fill(app_id)
        page.get_by_label("App secret").fill(f"{secret}\n")
        confirm(page, "Save")
        expect(card).to_contain_text(app_id)
        assert scopes() == set()


def test_the_organisations_app_serves_everyone_and_its_bot_is_opt_in(release, lark, host_ip, authority):
    app_id, secret = lark.new_app()
    data = {"appId": app_id, "appSecret": f"{secret}\n"}
    release.apply(
        "Secret",
        "lark-app",
        data={key: base64.b64encode(text.encode()).decode() for key, text in data.items()},
    )
    release.install(values(lark, host_ip, authority, app={"secretName": "lark-app"}))
    user = User(release, lark)

    assert user.post("/config/start").status_code == 409
    assert user.connect()["app_id"] == app_id
    box = user.sandbox()
    assert answer(box)["data"]["name"] == "Alice"
    assert answer(box, f"{CALL} --as bot") is None

    release.install(values(lark, host_ip, authority, app={"secretName": "lark-app", "botIdentity": True}))
    assert wait_for(lambda: answer(box, f"{CALL} --as bot"), interval=0.5)["data"]["name"] == "the bot"
