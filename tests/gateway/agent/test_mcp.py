import socket

import pytest

from skillberth_gateway.agent.tools.mcp import tool_name
from tests.support.canary import CANARY, traces_of
from tests.support.mcp_server import DocsServer
from tests.support.model_server import call, fail

pytestmark = pytest.mark.slow

FIND = "mcp__docs__find_page"
SEARCH = call("tool_search", query="find page")


@pytest.fixture(scope="module")
def docs():
    with DocsServer() as server:
        yield server


async def test_a_tool_is_hidden_until_it_is_found_and_then_stays_for_the_thread(world, docs):
    world.configure(mcpServers={"docs": {"url": docs.url}})
    use = call(FIND, topic="tides", config="!")
    turn = await world.chat("go", use, SEARCH, use)
    assert [FIND in request.tools for request in turn.requests] == [False, False, True, True]
    assert "There is no such tool" in turn.outputs[0]
    assert turn.outputs[2].startswith("tides! is on page 7")
    assert FIND in (await world.chat("later")).requests[0].tools
    assert FIND not in (await world.chat("elsewhere", thread="t2")).requests[0].tools


async def test_a_found_tool_needs_the_permission_of_the_active_skill(world, docs):
    world.configure(mcpServers={"docs": {"url": docs.url}})
    world.skill("strict", allowed_tools=())
    world.skill("reader", allowed_tools=(FIND,))
    await world.chat("go", SEARCH)
    turn = await world.chat("/strict go", SEARCH, call(FIND, topic="tides"))
    assert FIND not in turn.requests[-1].tools
    assert all("active skill strict" in output for output in turn.outputs)
    assert "page 7" in (await world.chat("/reader go", call(FIND, topic="tides"))).outputs[0]


async def test_request_secrets_reach_the_server_as_headers_and_come_back_masked(world, docs, monkeypatch):
    monkeypatch.setenv("DOCS_KEY", "the-installs-own")
    headers = {"X-Token": "MCP_TOKEN", "Authorization": "Bearer MCP_TOKEN"}
    server = {"url": docs.url, "headers": {"X-Key": "${DOCS_KEY}"}, "secretHeaders": headers}
    world.configure(mcpServers={"docs": server})
    turn = await world.chat("go", SEARCH, call(FIND, topic="the-installs-own"), secrets={"MCP_TOKEN": CANARY})
    sent = docs.headers[-1]
    assert (sent["x-token"], sent["authorization"]) == (CANARY, f"Bearer {CANARY}")
    assert sent["x-key"] == "the-installs-own"
    assert turn.outputs[1] == "[redacted] is on page 7, for [redacted]"
    assert traces_of(repr(turn.state)) == []


async def test_a_run_or_subagent_without_the_secret_is_told_its_name(world, docs):
    world.configure(mcpServers={"docs": {"url": docs.url, "secretHeaders": {"X-Token": "MCP_TOKEN"}}})
    child = world.model.script("look it up", SEARCH)
    await world.chat("go", SEARCH, call("task", prompt="look it up"), secrets={"MCP_TOKEN": CANARY})
    assert "needs the request secret MCP_TOKEN" in child.requests[1].tool_results[0]
    assert "needs the request secret MCP_TOKEN" in (await world.chat("go", call(FIND, topic="x"))).outputs[0]
    broken = await world.chat("go", call(FIND, topic="x"), secrets={"MCP_TOKEN": "two\nlines"})
    assert "one line of ASCII" in broken.outputs[0]


async def test_a_server_that_is_down_or_a_tool_that_fails_stops_nothing_else(world, docs):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        down = f"http://127.0.0.1:{closed.getsockname()[1]}/mcp?token=in-the-url"
        world.configure(mcpServers={"docs": {"url": docs.url}, "down": {"url": down}})
        turn = await world.chat(
            "go", call("tool_search", query="erase"), call(tool_name("docs", "pages.erase"))
        )
    assert turn.outputs[0].startswith("mcp__docs__pages_erase_")
    assert "The MCP server down failed" in turn.outputs[0]
    assert "in-the-url" not in turn.outputs[0]
    assert (turn.results[1].status, "read-only" in turn.outputs[1]) == ("error", True)


async def test_a_found_tool_whose_schema_the_model_refuses_does_not_block_the_thread(world, docs):
    world.configure(mcpServers={"docs": {"url": docs.url}})
    refused = await world.chat("go", SEARCH, fail(400, "Invalid schema"))
    assert FIND in refused.requests[-1].tools
    assert FIND not in (await world.chat("go on")).requests[0].tools
