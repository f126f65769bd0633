"""Signing in through the gateway's routes at npm's oidc-provider, and disconnecting."""

import asyncio
import logging

import httpx
import pytest

from skillberth.credentials.oauth import account as accounts
from skillberth.credentials.oauth.account import Account
from skillberth.kube import kinds
from skillberth_gateway.integrations import providers
from tests.support.oauth_world import CLIENT_SECRET, NAME, oauth_world

pytestmark = pytest.mark.slow

ROUTE = f"/integrations/{NAME}/connection"


async def change_flow(world, user, **changes):
    def change(account):
        return account.but(flow=account.flow.but(**changes))

    await Account.update(world.kube.api(kinds.SECRET), accounts.secret_name(NAME, user), change)


@pytest.mark.parametrize(
    ("client", "settings"),
    [
        pytest.param("app", {}, id="code"),
        pytest.param("app", {"clientAuthentication": "body"}, id="secret in the body"),
        pytest.param("public", {}, id="public client"),
        pytest.param("app", {"flow": "device"}, id="device"),
        pytest.param("public", {"flow": "device"}, id="device, public client"),
    ],
)
async def test_a_user_signs_in_and_only_their_sandboxes_get_the_token(world, client, settings):
    if client == "public":
        world.client_secret(clientId="public")
    await world.integration(**settings)
    assert (await world.connection("alice"))["state"] == "disconnected"
    assert f"skillberth connect {NAME}" in world.sandbox_state("alice")["refusal"]

    connection = await world.connect("alice")

    assert (connection["state"], connection["flow"]) == ("verified", settings.get("flow", "code"))
    assert connection["scopes"] == ["offline_access", "openid", "read"]
    assert world.owner_of(world.sandbox_token("alice")) == "alice"
    assert (world.sandbox_token("bob"), (await world.connection("bob"))["state"]) == (None, "disconnected")


async def test_no_reply_or_log_holds_a_secret_and_a_sandbox_gets_only_the_access_token(world, caplog):
    caplog.set_level(logging.INFO)
    begun = await world.begin("alice")
    verifier = world.account("alice").flow.verifier
    done = await world.complete("alice", world.answer(begun, "alice"))
    tokens = world.account("alice").grant.tokens

    shown = f"{begun} {done.text} {await world.connection('alice')} {caplog.text}"
    lasting = (CLIENT_SECRET, verifier, tokens.refresh.value)
    assert [secret for secret in (*lasting, tokens.access.value) if secret in shown] == []
    assert [secret for secret in lasting if secret in str(world.sandbox_state("alice"))] == []
    assert world.sandbox_state("alice")["credentials"]["mask"] == [tokens.access.value]


async def test_a_link_that_was_passed_to_another_user_connects_nobody(world):
    redeemed = len(world.issuer.requests("/token"))
    forwarded = await world.begin("bob")
    await world.begin("alice")

    refused = await world.complete("alice", world.answer(forwarded, "alice"))

    assert (refused.status_code, "another user" in refused.text) == (409, True)
    assert (await world.complete("bob", {"state": forwarded["state"]})).status_code == 504
    assert (world.account("alice").grant, world.account("bob").grant) == (None, None)
    assert len(world.issuer.requests("/token")) == redeemed


async def test_the_code_of_one_sign_in_does_not_finish_another(world):
    code = world.answer(await world.begin("alice"), "alice")["code"]
    refused = await world.complete("bob", {"state": (await world.begin("bob"))["state"], "code": code})
    assert (refused.status_code, "invalid_grant" in refused.text) == (400, True)


async def test_only_the_user_who_began_a_device_flow_can_collect_it(world):
    await world.integration(flow="device")
    answer = world.answer(await world.begin("alice"), "alice")
    assert (await world.complete("bob", answer)).status_code == 409
    assert (await world.complete("alice", answer)).is_success


async def test_the_callback_redeems_nothing_and_passes_the_answer_to_the_console(world):
    begun = await world.begin("alice")
    back = world.issuer.sign_in(begun["url"], "alice")

    reply = await world.served.http().get(f"{back}&next=https://elsewhere.test")

    place = reply.next_request.url
    passed = dict(httpx.QueryParams(str(place).partition("#/integrations?")[2]))
    assert str(place).startswith(f"{world.url}/#/integrations?")
    assert passed == {"returned": NAME, **httpx.URL(back).params}
    assert world.account("alice").grant is None


async def test_the_address_to_return_to_is_the_admins_and_not_the_callers(world, tmp_path):
    refused = await world.served.http("alice").post(ROUTE, headers={"Host": "elsewhere.test"})
    assert (refused.status_code, "gateway.url" in refused.text) == (409, True)

    (folder := tmp_path / "other").mkdir()
    async with oauth_world(folder, world.issuer, {"gateway": {"url": "https://console.test/"}}) as other:
        await other.integration()
        url = httpx.URL((await other.begin("alice"))["url"])
    assert url.params["redirect_uri"] == f"https://console.test/oauth/callback/{NAME}"


async def test_a_code_that_is_sent_twice_at_once_is_redeemed_once(world):
    """The provider would revoke the tokens of a code that is redeemed again."""
    answer = world.answer(await world.begin("alice"), "alice")
    replies = await asyncio.gather(*(world.complete("alice", answer, wait=30) for _ in range(2)))
    assert [reply.status_code for reply in replies] == [200, 200]
    assert world.owner_of(world.sandbox_token("alice")) == "alice"


async def test_an_answer_that_names_another_issuer_is_refused(world):
    answer = world.answer(await world.begin("alice"), "alice")
    refused = await world.complete("alice", {**answer, "iss": "https://elsewhere.test"})
    assert (refused.status_code, "another provider" in refused.text) == (400, True)


@pytest.mark.parametrize("flow", ["code", "device"])
async def test_a_denial_says_so_to_everyone_who_waits_and_keeps_the_earlier_sign_in(world, flow):
    await world.integration(flow=flow)
    await world.connect("alice")
    begun = await world.begin("alice")

    for answer in (world.answer(begun, "alice", approve=False), {"state": begun["state"]}):
        refused = await world.complete("alice", answer)
        assert (refused.status_code, "declined" in refused.text) == (400, True)
    assert world.owner_of(world.sandbox_token("alice")) == "alice"


async def test_a_device_flow_is_polled_no_faster_than_the_provider_allows(world):
    await world.integration(flow="device")
    begun, before = await world.begin("alice"), len(world.issuer.requests("/token"))
    waiting = {"state": begun["state"]}
    await change_flow(world, "alice", interval=3600)

    assert [(await world.complete("alice", waiting)).status_code for _ in range(3)] == [504] * 3
    polls = world.issuer.requests("/token")[before:]
    assert [poll.answer["error"] for poll in polls] == ["authorization_pending"]


async def test_a_device_flow_outlasts_an_outage_of_the_provider(world):
    await world.integration(flow="device")
    answer = world.answer(await world.begin("alice"), "alice")
    await change_flow(world, "alice", interval=0)
    world.issuer.configure(down=True)
    waiting = await world.complete("alice", answer)
    assert (waiting.status_code, "HTTP 503" in waiting.text) == (504, True)
    world.issuer.configure(down=False)
    assert (await world.complete("alice", answer)).is_success


async def test_a_device_code_that_has_expired_at_the_provider_ends_the_flow(world):
    await world.integration(flow="device")
    waiting = {"state": (await world.begin("alice"))["state"]}
    world.issuer.expire_device_code(world.account("alice").flow.device_code)
    assert (await world.complete("alice", waiting)).status_code == 400
    assert "expired" in world.account("alice").flow.failure


async def test_a_code_flow_that_was_left_too_long_has_expired(world):
    answer = world.answer(await world.begin("alice"), "alice")
    await change_flow(world, "alice", expires_at=1)
    assert "expired" in (await world.complete("alice", answer)).text
    assert world.account("alice").grant is None


async def test_disconnecting_revokes_both_tokens_at_the_provider(world):
    await world.connect("alice")
    tokens = world.account("alice").grant.tokens

    assert (await world.disconnect("alice"))["revoked"] is True

    assert (world.owner_of(tokens.access.value), world.sandbox_token("alice")) == (None, None)
    form = {"grant_type": "refresh_token", "refresh_token": tokens.refresh.value}
    reused = world.issuer.http.post(
        "/token", data=form | {"client_id": "app", "client_secret": CLIENT_SECRET}
    )
    assert reused.json()["error"] == "invalid_grant"
    assert accounts.secret_name(NAME, "alice") not in world.kube.objects[kinds.SECRET]


@pytest.mark.parametrize(
    ("cause", "says"),
    [
        ("down", "HTTP 503"),
        ("no URL", "no revocation URL"),
        ("deleted", "has no OAuth client"),
        ("unreadable", "has no OAuth client"),
    ],
)
async def test_a_sign_in_that_cannot_be_revoked_is_removed_and_the_user_is_told(world, cause, says):
    if cause == "no URL":
        world.issuer.configure(discovery={"revocation_endpoint": None})
        await world.reconcile()
    await world.connect("alice")
    world.issuer.configure(down=cause == "down")
    if cause == "deleted":
        del world.kube.objects[kinds.INTEGRATION][NAME]
    if cause == "unreadable":
        world.kube.objects[kinds.INTEGRATION][NAME]["spec"]["mode"] = "of a newer release"

    outcome = await world.disconnect("alice")

    assert (outcome["revoked"], says in outcome["message"]) == (False, True)
    assert world.account("alice").grant is None


async def test_removing_a_user_revokes_their_sign_ins_alone(world):
    for user in ("alice", "bob"):
        await world.connect(user)
    tokens = [world.sandbox_token(user) for user in ("alice", "bob")]
    outcomes = await providers.revoke_all(world.served.services, "alice")
    assert {name: (each.revoked, each.obstacle) for name, each in outcomes.items()} == {"notes": (True, None)}
    assert list(map(world.owner_of, tokens)) == [None, "bob"]


async def test_a_damaged_account_shows_as_broken_and_can_be_removed(world):
    await world.connect("alice")
    stored = world.kube.objects[kinds.SECRET][accounts.secret_name(NAME, "alice")]
    world.kube.put(kinds.SECRET, {**stored, "data": {}})
    assert ((await world.connection("alice"))["state"], world.sandbox_token("alice")) == ("broken", None)
    await world.disconnect("alice")
    assert (await world.connect("alice"))["state"] == "verified"


async def test_the_routes_need_a_user_and_an_integration_with_a_sign_in(world):
    assert (await world.served.http().post(ROUTE)).status_code == 401
    assert (await world.served.http("alice").post("/integrations/other/connection")).status_code == 404
