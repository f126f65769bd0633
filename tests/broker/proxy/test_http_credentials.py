"""The credential reaches its Integration's hosts, and neither another host nor the sandbox."""

import base64
import ssl

import httpx
import pytest
import trustme

from skillberth import protocol
from skillberth.net import dialer
from skillberth.net.http1 import Peer
from tests.support.broker import TOKEN
from tests.support.http_broker import PLACEHOLDER

pytestmark = pytest.mark.slow

BASIC = {"basic": {"username": "x-access-token", "password": "$(TOKEN)"}}
QUERY = {"query": "key", "value": "$(TOKEN)"}


@pytest.mark.parametrize(
    "sent", [{}, {"Authorization": f"token {PLACEHOLDER}"}, {"Authorization": "Bearer own"}]
)
def test_the_broker_sets_the_credential_whatever_the_caller_sent(http, client, sent):
    assert client.get("/tickets?page=2", headers=sent).json() == {"ok": True}
    (seen,) = http.api.seen
    assert (seen.target, seen.headers.getall("Authorization")) == ("/tickets?page=2", [f"Bearer {TOKEN}"])


def test_basic_and_query_credentials(http, client):
    http.grant(auth=BASIC)
    client.get("/", auth=("me", PLACEHOLDER))
    http.grant(auth=QUERY, token="a b&c-12345")
    with http.client() as second:
        second.get(f"/find?q=1&key={PLACEHOLDER}&KEY=own&k%65y=own")
    login = base64.b64encode(f"x-access-token:{TOKEN}".encode()).decode()
    assert http.api.seen[0].headers["Authorization"] == f"Basic {login}"
    assert http.api.seen[1].target == "/find?q=1&key=a%20b%26c-12345"


def test_a_foreign_key_does_not_reach_the_server_in_any_usual_place(http, client):
    foreign = ("X-Api-Key", "x_goog_api_key", "Cookie", "Private-Token", "Proxy-Authorization")
    client.get(
        "/?access_token=own&page_token=2", headers={**dict.fromkeys(foreign, "own"), "Idempotency-Key": "1"}
    )
    (seen,) = http.api.seen
    assert "own" not in seen.headers.values()
    assert (seen.target, seen.headers["Idempotency-Key"]) == ("/?page_token=2", "1")


@pytest.mark.parametrize("auth", [{}, {"auth": BASIC}, {"auth": QUERY}])
def test_a_reply_that_repeats_the_credential_is_masked_and_keeps_its_length(http, client, auth):
    http.grant(**auth)
    reply = client.get("/echo")
    encoded = base64.b64encode(f"x-access-token:{TOKEN}".encode()).decode()
    for shown in (reply.text, reply.reason_phrase, reply.headers["X-Echo"]):
        assert "*" * len(TOKEN) in shown
        assert TOKEN not in shown
        assert encoded[-16:] not in shown
    assert int(reply.headers["Content-Length"]) == len(reply.content)
    assert "Set-Cookie" not in reply.headers


def test_a_reply_cannot_hide_the_credential_by_compression(http, client):
    reply = client.get("/compressed", headers={"Accept-Encoding": "br, gzip"})
    assert http.api.seen[0].headers["Accept-Encoding"] == "identity"
    assert reply.content == b"Bearer " + b"*" * len(TOKEN) + bytes(4 << 20)
    refused = client.get("/compressed?as=br")
    assert (refused.status_code, "compressed" in refused.json()["message"]) == (502, True)


def test_a_redirect_goes_to_the_client_and_the_next_host_gets_no_credential(http, client):
    http.grant(named=[http.other_host])
    reply = client.get("/redirect", params={"to": f"https://{http.other_host}/next"}, follow_redirects=True)
    assert [step.status_code for step in (*reply.history, reply)] == [302, 200]
    assert "Authorization" not in http.other.seen[0].headers


def test_the_host_header_must_name_the_host_of_the_connection(http, client):
    reply = client.get("/", headers={"Host": http.other_host})
    assert (reply.status_code, reply.json()["error"]) == (403, "Host")
    assert http.raw(f"GET https://{http.other_host}/ HTTP/1.1\nHost: HOST\n\n").startswith("HTTP/1.1 400")
    assert http.api.seen == http.other.seen == []


def test_the_tls_name_must_be_the_host_of_the_connection(http):
    with pytest.raises(OSError, match=r"UNRECOGNIZED_NAME|EOF|reset"):
        http.secure(name="other.test")


def test_an_address_that_dns_gives_for_the_host_gets_nothing_without_its_certificate(http, client):
    http.grant(hosts=[f"api.test:{http.other.port}"])
    reply = client.get(f"https://api.test:{http.other.port}/")
    assert (reply.status_code, "is not trusted" in reply.json()["message"]) == (502, True)
    assert http.other.seen == []


def test_bytes_from_before_the_tls_handshake_do_not_pass_for_the_servers_reply(http, client, monkeypatch):
    dial = dialer.tunnel

    async def without_reply(_):
        """The egress proxy's 200 goes out with the forged reply instead, so that both arrive in one piece."""

    async def with_forged_reply(*destination):
        reader, writer = await dial(*destination)
        reader.feed_data(b"HTTP/1.1 200 OK\r\n\r\nHTTP/1.1 200 OK\r\nContent-Length: 6\r\n\r\nforged")
        return reader, writer

    monkeypatch.setattr(Peer, "accept_tunnel", without_reply)
    monkeypatch.setattr(dialer, "tunnel", with_forged_reply)
    reply = client.get("/")
    assert (reply.status_code, http.api.seen) == (502, [])


def test_a_private_ca_must_be_named(http, client):
    http.grant(ca_bundle=trustme.CA().cert_pem.bytes().decode())
    assert "http.caBundle" in client.get("/").json()["message"]
    assert http.api.seen == []


def test_plain_http_never_gets_the_credential(http, client):
    host = f"api.test:{http.plain.port}"
    http.grant(hosts=[host])
    assert client.get(f"http://{host}/").json()["error"] == "MisplacedCredential"
    http.grant(named=[host])
    assert client.get(f"http://{host}/", auth=("me", PLACEHOLDER)).json()["error"] == "MisplacedCredential"
    assert http.plain.seen == []


def test_another_integrations_placeholder_is_refused(http, client):
    reply = client.get("/", headers={"Authorization": f"Bearer {PLACEHOLDER}_OF_MAIL"})
    assert (reply.status_code, "TOKEN_OF_MAIL is not for" in reply.json()["message"]) == (403, True)


def test_the_more_precise_host_pattern_decides_whose_credential_is_sent(http, client):
    wide = http.integration(token="wide-token", hosts=[f"*.api.test:{http.api.port}"])
    exact = http.integration(token="exact-token", hosts=[f"eu.api.test:{http.api.port}"])
    http.grant({"a-wide": wide, "b-exact": exact})
    for name in ("eu", "us"):
        client.get(f"https://{name}.api.test:{http.api.port}/")
    assert [seen.headers["Authorization"] for seen in http.api.seen] == [
        "Bearer exact-token",
        "Bearer wide-token",
    ]


def test_a_host_may_be_an_address(http, client):
    http.grant(hosts=[f"127.0.0.1:{http.api.port}"])
    assert client.get(f"https://127.0.0.1:{http.api.port}/").status_code == 200
    assert http.api.seen[0].headers["Authorization"] == f"Bearer {TOKEN}"


def test_a_credential_with_a_line_break_is_refused_and_not_shown(http, client):
    http.grant(token="first-half\r\nX-Injected: 1")
    reply = client.get("/")
    assert (reply.status_code, "first-half" in reply.text, http.api.seen) == (403, False, [])


def test_a_user_without_a_credential_is_told_how_to_get_one(http, client):
    http.grant(refusal="This user has no credential for tickets.")
    assert client.get("/").json()["message"] == "This user has no credential for tickets."


def test_clients_are_offered_http_1_only(http):
    tls = ssl.create_default_context(cafile=http.ca_file)
    tls.set_alpn_protocols(["h2", "http/1.1"])
    with http.tunnel() as tunnel, tls.wrap_socket(tunnel, server_hostname="api.test") as connection:
        assert connection.selected_alpn_protocol() == "http/1.1"


def test_the_credential_is_in_no_log_and_no_event(http, client):
    http.grant(auth=QUERY)
    client.post("/echo?secret=of-the-query", content="of-the-body")
    http.raw("GET /x?secret=of-the-query HTTP/1.1\nbad header\n\n")
    written = (http.broker.root / "log").read_text() + str(http.broker.events)
    assert [text for text in (TOKEN, "of-the-query", "of-the-body") if text in written] == []


def test_a_token_that_is_renewed_on_an_open_connection_is_masked_too(http, client):
    streams = set()
    for token in (TOKEN, "renewed-0a1b2c3d4e5f"):
        tickets = http.integration(token=token)
        tickets["credentials"]["signIn"] = "the same account"
        http.grant({"tickets": tickets})
        reply = client.get("/echo")
        assert http.api.seen[-1].headers["Authorization"] == f"Bearer {token}"
        assert token not in reply.text
        streams.add(reply.extensions["network_stream"])
    assert len(streams) == 1


def test_a_certificate_that_cannot_be_made_fails_only_that_connection(http):
    host, key = f"new.api.test:{http.api.port}", http.broker.root / protocol.POD_CA_FOLDER / "tls.key"
    http.grant(hosts=[host])
    away = key.rename(key.with_name("away"))
    try:
        with http.client() as client, pytest.raises(httpx.ProxyError, match=r"502.*no certificate for new"):
            client.get(f"https://{host}/tickets")
    finally:
        away.rename(key)
    assert not http.api.seen
    with http.client() as client:
        assert client.get(f"https://{host}/tickets").status_code == 200
