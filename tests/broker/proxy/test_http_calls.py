"""Requests to an Integration's host: rules, framing, streams, changes and the audit trail."""

import hashlib
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest
from websockets.exceptions import ConnectionClosedError
from websockets.sync.client import connect

from tests.support.broker import TOKEN
from tests.support.waiting import wait_for

pytestmark = pytest.mark.slow

MIB = 2**20


def test_a_refusal_names_the_missing_rule_or_the_one_that_denies(http, client):
    http.grant(allow=["GET /**"], deny=["* /admin/**"])
    missing, denied = client.post("/tickets", content=bytes(8 * MIB)), client.get("/admin/users")
    assert (missing.status_code, missing.json()["missingRule"]) == (403, "POST /tickets")
    assert (denied.status_code, denied.json()["rule"]) == (403, "* /admin/**")
    head, following = client.head("/admin"), client.get("/tickets")
    assert (head.status_code, following.status_code) == (403, 200)
    assert head.extensions["network_stream"] is following.extensions["network_stream"]
    assert client.head("/tickets").headers["Content-Length"] == "12"
    assert len(http.api.seen) == 2


def test_the_path_that_is_sent_is_the_one_that_was_judged(http):
    http.grant(allow=["GET /tickets/**"])
    assert http.raw("GET /tickets/%2e%2e/admin HTTP/1.1\nHost: HOST\n\n").startswith("HTTP/1.1 403")
    assert http.raw("GET /admin/..//%74ickets/./1?a=../b HTTP/1.1\nHost: HOST\n\n").startswith("HTTP/1.1 200")
    assert [seen.target for seen in http.api.seen] == ["/tickets/1?a=../b"]


@pytest.mark.parametrize(
    "request_text",
    [
        "GET / HTTP/1.1\nHost: HOST\nX-HTTP-Method-Override: DELETE\n\n",
        "GET / HTTP/1.1\nHost: HOST\nx_http_method: DELETE\n\n",
        "GET / HTTP/1.1\nHost: HOST\nX-Original-URL: /admin\n\n",
        "GET /?a=1&%5Fmethod=DELETE HTTP/1.1\nHost: HOST\n\n",
        "POST /?.method=DELETE HTTP/1.1\nHost: HOST\n\n",
        "POST /?_method%00x=DELETE HTTP/1.1\nHost: HOST\n\n",
        "POST / HTTP/1.1\nHost: HOST\nX.HTTP.Method.Override: DELETE\n\n",
        "POST / HTTP/1.1\nHost: HOST\nContent-Length: 5\nTransfer-Encoding: chunked\n\n0\n\n",
        "POST / HTTP/1.1\nHost: HOST\nContent-Length: 1\nContent-Length: 2\n\nab",
        "POST / HTTP/1.1\nHost: HOST\nTransfer-Encoding: gzip, chunked\n\n0\n\n",
        "POST / HTTP/1.1\nHost: HOST\nTransfer_Encoding: chunked\nContent-Length: 0\n\n",
        "POST / HTTP/1.0\nHost: HOST\nTransfer-Encoding: chunked\n\n0\n\n",
        "GET / HTTP/1.1\nHost: HOST\nHost: other.test\n\n",
        "TRACE / HTTP/1.1\nHost: HOST\n\n",
        "delete / HTTP/1.1\nHost: HOST\n\n",
        "CONNECT HOST HTTP/1.1\nHost: HOST\n\n",
        "GET /a\\b HTTP/1.1\nHost: HOST\n\n",
        "GET / HTTP/1.1\nHost: HOST\nX: " + "x" * 70_000 + "\n\n",
    ],
    ids=lambda text: text[:70],
)
def test_an_override_or_an_ambiguous_request_is_refused(http, request_text):
    assert http.raw(request_text).startswith("HTTP/1.1 400")
    assert http.api.seen == []


def test_a_connection_header_removes_neither_the_credential_nor_the_framing(http):
    head = "POST / HTTP/1.1\nHost: HOST\nConnection: authorization, content-length, upgrade\nUpgrade: h2c\n"
    assert http.raw(f"{head}Content-Length: 2\n\nab").startswith("HTTP/1.1 200")
    (seen,) = http.api.seen
    assert (seen.size, seen.headers["Authorization"], "Upgrade" in seen.headers) == (
        2,
        f"Bearer {TOKEN}",
        False,
    )


def test_calls_share_a_connection_to_the_server_except_after_a_get_with_a_body(http, client):
    (
        client.get("/1"),
        client.post("/2", content="x"),
        client.request("GET", "/3", content="x"),
        client.get("/4"),
    )
    first, second, third, fourth = (seen.connection for seen in http.api.seen)
    assert first == second == third != fourth


def test_uploads_and_downloads_stream_in_flat_memory(http, client):
    client.get("/download?mib=4")
    before = http.broker.peak_memory()
    client.post("/upload", content=(bytes(MIB) for _ in range(64)))
    with client.stream("GET", "/download?mib=64") as reply:
        assert sum(map(len, reply.iter_raw())) == int(reply.headers["Content-Length"]) == 64 * MIB
    assert http.api.seen[1].sha256 == hashlib.sha256(bytes(64 * MIB)).hexdigest()
    assert http.broker.peak_memory() - before < 16 * MIB


def test_a_client_that_waits_for_100_continue_gets_it_only_if_the_call_is_allowed(http):
    http.grant(allow=["POST /yes"])
    head = "HTTP/1.1\nHost: HOST\nExpect: 100-continue\nContent-Length: 2\n\n"
    assert http.raw(f"POST /yes {head}").startswith("HTTP/1.1 100")
    assert http.raw(f"POST /no {head}").startswith("HTTP/1.1 403")


def test_a_reply_that_comes_before_the_upload_has_ended_is_passed_on(http):
    assert http.raw("POST /early HTTP/1.1\nHost: HOST\nContent-Length: 999999\n\nx").startswith(
        "HTTP/1.1 413"
    )


def test_an_early_reply_reaches_a_client_that_reads_only_after_its_upload(http):
    with http.secure() as connection:
        head = f"POST /early HTTP/1.1\r\nHost: {http.host}\r\nContent-Length: {32 * MIB}\r\n\r\n"
        connection.sendall(head.encode() + bytes(32 * MIB))
        assert connection.recv(4096).startswith(b"HTTP/1.1 413")


def test_a_server_sent_event_arrives_before_the_next_is_sent(http, client):
    with client.stream("GET", "/events") as reply:
        lines = reply.iter_lines()
        assert (next(lines), next(lines)) == ("data: first", "")
        http.api.proceed.set()
        assert list(lines) == ["data: second", ""]


def test_a_reply_that_is_cut_short_cannot_pass_for_a_whole_one(http, client):
    with pytest.raises(httpx.TransportError):
        client.get("/cut")


def test_a_websocket_streams_is_masked_and_ends_with_a_revocation(http):
    with connect(f"wss://{http.host}/socket", proxy=http.proxy, ssl=http.tls, max_size=None) as socket:
        assert socket.recv(30) == f"héllo Bearer {'*' * len(TOKEN)}"
        for message in ("é" * 300_001, bytes(range(256)) * 999, ""):
            socket.send(message)
            assert socket.recv(30) == message
        assert socket.ping().wait(30)
        http.grant(refusal="The credential was deleted.")
        with pytest.raises(ConnectionClosedError):
            socket.recv(30)


@pytest.mark.parametrize(
    "change",
    [{"integrations": {}}, {"token": "another-token"}, {"deny": ["GET /events"]}, {"ask": ["GET /events"]}],
    ids=["Integration", "credential", "deny", "ask"],
)
def test_a_revocation_closes_the_call_under_way(http, client, change):
    with client.stream("GET", "/events") as reply:
        lines = reply.iter_lines()
        next(lines)
        http.grant(**change)
        http.api.proceed.set()
        with pytest.raises(httpx.TransportError):
            list(lines)
    assert wait_for(lambda: http.events("ended"))[0]["error"] == "Revoked"


def test_a_renewed_token_or_an_unrelated_rule_leaves_a_call_alone_and_holds_for_the_next(http, client):
    def signed_in(token, **rules):
        state = http.integration(token=token, **rules)
        state["credentials"]["signIn"] = "one"
        return {"tickets": state}

    http.grant(signed_in("first-token"))
    with client.stream("GET", "/events") as reply:
        http.grant(signed_in("second-token", deny=["* /admin"]))
        http.api.proceed.set()
        assert b"second" in reply.read()
    assert (client.get("/admin").status_code, client.get("/").status_code) == (403, 200)
    assert http.api.seen[1].headers["Authorization"] == "Bearer second-token"


def test_a_silent_server_costs_the_policys_timeout(http, client):
    http.grant(timeoutSeconds=0.2)
    assert client.get("/silence").status_code == 504
    assert client.post("/silence", content=b"a body").status_code == 504
    assert client.get("/").status_code == 200


def test_calls_past_the_policys_rate_are_refused(http, client):
    http.grant({"limited": http.integration(callsPerMinute=2)})
    assert [client.get("/").status_code for _ in range(3)] == [200, 200, 429]


def test_parallel_calls_do_not_mix(http, client):
    with ThreadPoolExecutor(16) as pool:
        replies = list(pool.map(lambda number: client.get(f"/{number}/echo").text, range(64)))
    assert [text.split("/")[1] for text in replies] == [str(number) for number in range(64)]


def test_each_call_is_recorded_with_method_host_path_verdict_and_status(http, client):
    http.grant(allow=["GET /**"])
    client.get("/tickets/1?q=x"), client.delete("/tickets/1?q=x")
    wait_for(lambda: len(http.broker.events) == 3)
    fields = ("action", "integration", "method", "host", "path", "verdict", "status")
    assert [tuple(event.get(name) for name in fields) for event in http.broker.events] == [
        ("broker.allowed", "tickets", "GET", "api.test", "/tickets/1", "allow", None),
        ("broker.ended", "tickets", "GET", "api.test", "/tickets/1", "allow", 200),
        ("broker.denied", "tickets", "DELETE", "api.test", "/tickets/1", "deny", 403),
    ]


def test_a_restarted_broker_makes_no_call_until_it_has_its_state_again(http):
    http.broker.give(None, binding=None)
    with http.client() as client, pytest.raises(httpx.ProxyError, match="has not been granted"):
        client.get("/")
    http.grant()
    http.broker.kill()
    with http.client() as client, pytest.raises(httpx.ConnectError):
        client.get("/")
    http.broker.start()
    wait_for(lambda: http.broker.status["serial"])
    with http.client() as client:
        assert client.get("/").status_code == 200
    assert len(http.api.seen) == 1
