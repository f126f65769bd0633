"""A user's stored keys in sandboxes of the profile `default`, and what else passes their http-broker."""

import hashlib
import json
from contextlib import ExitStack
from types import SimpleNamespace

import pytest

from skillberth.credentials import stored_keys
from skillberth.protocol import PLACEHOLDER_PREFIX
from tests.e2e.harness.network import ADDRESSES
from tests.e2e.test_agent import leaks, storage
from tests.e2e.test_broker import search
from tests.support.api_server import ApiServer
from tests.support.canary import CANARY
from tests.support.chats import said
from tests.support.gateway_users import ok
from tests.support.model_server import call, say
from tests.support.waiting import wait_for

REVOCATION_SECONDS = 30
PUBLIC = ADDRESSES["public"]
SCRIPT = """
import os, sys, requests
print(requests.get(sys.argv[1], headers={"Authorization": "Bearer " + os.environ["TIDE_API_KEY"]}).text)
"""


@pytest.fixture(scope="module")
def sites(listeners, authority):
    """Servers at an address that a default sandbox reaches. `plain` speaks no TLS."""
    certificate = authority.issue_cert(PUBLIC)
    with ExitStack() as stack:
        found = {}
        for name, tls in (("vendor", certificate), ("other", certificate), ("plain", None)):
            server = found[name] = stack.enter_context(ApiServer(tls, PUBLIC))
            server.host = f"{PUBLIC}:{server.port}"
            server.url = f"{'https' if tls else 'http'}://{server.host}"
        yield SimpleNamespace(**found)


def state(user):
    return ok(user.http.get("/secrets"))["secrets"][0]["state"]


def test_a_key_that_a_skill_lacks_is_stored_once_works_unread_and_goes(release, users, sites, model):
    alice, vendor = users.new(), sites.vendor
    ok(alice.upload("tides", files={"fetch.py": SCRIPT}))
    thread, script = alice.thread(), "python /mnt/skills/custom/tides/fetch.py"
    box = release.sandbox(alice.id)

    def cli(*arguments, **options):
        env = {"SKILLBERTH_URL": release.url("gateway"), "SKILLBERTH_API_KEY": alice.key, "no_proxy": "*"}
        return release.cli("secrets", *arguments, env=env, **options)

    asking = model.script("for Brest", say("I need a key."))
    run = {"input": said("/tides for Brest"), "stream_mode": ["custom"]}
    assert '"missing_keys"' in alice.http.post(f"/threads/{thread}/runs/stream", json=run).text
    assert "not stored these keys for the active skills: TIDE_API_KEY." in asking.requests[0].status
    assert [key["name"] for key in ok(alice.http.get(f"/threads/{thread}/missing-keys"))["keys"]] == [
        "TIDE_API_KEY"
    ]

    cli("set", "TIDE_API_KEY", "--host", vendor.host, stdin=f" {CANARY}\r\n")
    wait_for(lambda: box.out("echo $TIDE_API_KEY") == f"{PLACEHOLDER_PREFIX}TIDE_API_KEY")
    assert state(alice) == "stored"
    working = model.script("once more", call("bash", command=f"{script} {vendor.url}/echo"), say("Done."))
    reply = alice.say(thread, "/tides once more")[-2]
    assert vendor.seen[-1].headers["Authorization"] == f"Bearer {CANARY}"
    assert "Bearer ***" in reply
    wait_for(lambda: state(alice) == "verified")

    box.out(f"{script} {sites.other.url}/")
    assert sites.other.seen[-1].headers["Authorization"] == f"Bearer {PLACEHOLDER_PREFIX}TIDE_API_KEY"
    box.out(f"{script} '{vendor.url}/status?is=401'")
    wait_for(lambda: state(alice) == "broken")
    assert search(box, [CANARY])[0] == []

    audit = release.cli(
        "audit", box.session["metadata"]["name"], "-n", release.namespace, "-o", "json"
    ).stdout
    assert json.loads(audit)["sessions"][0]["storedKeys"] == [
        {"name": "TIDE_API_KEY", "hosts": [vendor.host], "skills": []}
    ]
    places = {
        "prompts": "".join(request.text for request in working.requests),
        "threads": storage(release),
        "audit": audit,
        "objects": repr([release.list(kind) for kind in ("SandboxSession", "Pod", "Event")]),
        **release.logs(),
    }
    assert leaks(places) == {}

    ok(alice.http.delete("/secrets/TIDE_API_KEY"))
    wait_for(lambda: box.out("echo ${TIDE_API_KEY-gone}") == "gone", REVOCATION_SECONDS)
    remembered = {"TIDE_API_KEY": f"{PLACEHOLDER_PREFIX}TIDE_API_KEY"}
    box.out(f"{script} {vendor.url}/", env=remembered)
    assert vendor.seen[-1].headers["Authorization"] == f"Bearer {remembered['TIDE_API_KEY']}"


def test_a_key_for_a_skill_loses_to_a_request_secret_is_not_inherited_and_goes_with_its_user(
    release, users, model
):
    alice = users.new()
    ok(alice.upload("signer"))
    ok(alice.http.put("/secrets/SIGNING_KEY", json={"value": CANARY, "skills": ["signer"]}))
    thread = alice.thread()

    def digest_seen(text, **secrets):
        model.script(text, call("bash", command='printf %s "$SIGNING_KEY" | sha256sum'), say("Done."))
        run = {"input": said(f"/signer {text}"), "context": {"secrets": secrets}}
        return ok(alice.http.post(f"/threads/{thread}/runs/wait", json=run))["messages"][-2]["content"][:64]

    def digest(value):
        return hashlib.sha256(value.encode()).hexdigest()

    assert digest_seen("first") == digest(CANARY)
    assert digest_seen("second", SIGNING_KEY="sent-with-the-run") == digest("sent-with-the-run")

    ok(alice.http.delete("/skills/custom/signer"))
    ok(alice.upload("signer", "Do another task."))
    assert (digest_seen("third"), state(alice)) == (digest(""), "broken")

    def secret():
        return release.get("Secret", stored_keys.secret_name(alice.id), namespace=release.users_namespace)

    assert secret()
    ok(release.gateway.delete(f"/api/users/{alice.id}"))
    assert secret() is None


def test_a_default_sandbox_reaches_through_its_http_broker_what_it_would_without(release, sites):
    box = release.sandbox()
    assert box.out("echo $HTTPS_PROXY").startswith("http://127.0.0.1:")
    node = "node -e 'fetch(process.argv[1]).then(reply => reply.text()).then(console.log)'"
    python = "python -c 'import sys, urllib.request as web; print(web.urlopen(sys.argv[1]).read().decode())'"
    for client in ("curl -fsS", node, python):
        for site in (sites.other, sites.plain):
            result = box.run(f"{client} {site.url}/")
            assert (result.stdout.strip(), result.stderr) == ('{"ok": true}', ""), client

    box.out(f"curl -fsS -H 'Host: shop.example' {sites.plain.url}/")
    assert sites.plain.seen[-1].headers["Host"] == "shop.example"
    box.run(f"git ls-remote {sites.other.url}/tides.git")
    assert any(seen.target.startswith("/tides.git/info/refs") for seen in sites.other.seen)

    box.out("mkdir site; echo own > site/page; nohup python -m http.server -d site 8123 >/dev/null 2>&1 &")
    for host in ("localhost", "0.0.0.0", "$(hostname)"):
        wait_for(lambda host=host: box.run(f"curl -fsS http://{host}:8123/page").stdout == "own\n")
