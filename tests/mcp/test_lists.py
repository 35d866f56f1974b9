"""Pages, order and freshness of a server's list of tools."""

import asyncio
import json
from contextlib import asynccontextmanager

import pytest
from mcp import types
from mcp.server import Server
from mcp.server.streamable_http_manager import StreamableHTTPSessionManager
from mcp.server.subscriptions import InMemorySubscriptionBus, ListenHandler, ToolsListChanged

from remit.app import App
from remit.profiles.profile import Profile
from tests.mcp.helpers import serving, toy, until

EVERYTHING = Profile(name="p", description="p", tools=["mcp::*"])


def page(names, cursor=None):
    more = {} if cursor is None else {"nextCursor": cursor}
    return {"tools": [{"name": name} for name in names], **more}


@pytest.mark.parametrize(
    "pages",
    [
        [page("abc", "1")],
        [page("a", "1"), page("b", "1"), page("c", "1")],
        [page("a", ""), page("bc")],
        [page("abc", "")],
        [page("abc", ""), {"error": {"code": -32602, "message": "Bad cursor"}}],
        [page("c", "1"), page("", "2"), page("ba")],
    ],
    ids=["one page", "one cursor", "empty cursor", "empty for none", "empty refused", "empty page"],
)
async def test_every_tool_is_listed_whatever_the_cursors(session, configure, pages):
    async with session(configure(s=toy(TOY_PAGES=json.dumps(pages)))) as gate:
        assert list(gate.tools) == ["s_a", "s_b", "s_c"]


async def test_the_same_tools_in_another_order_give_the_same_block(session, configure):
    blocks = []
    for names in ("bca", "cab"):
        async with session(configure(s=toy(TOY_PAGES=json.dumps([page(names)])))) as gate:
            blocks.append(gate.specs)
    assert blocks[0] == blocks[1]


@asynccontextmanager
async def changing_server(names, ttl_ms):
    """A 2026-07-28 server that lists `names`. Yields its entry, its bus and each list sent."""
    bus, sent = InMemorySubscriptionBus(), []

    async def list_tools(request, params):
        sent.append(list(names))
        tools = [types.Tool(name=name, input_schema={"type": "object"}) for name in names]
        return types.ListToolsResult(tools=tools, ttl_ms=ttl_ms)

    async def call_tool(request, params):
        return types.CallToolResult(content=[])

    server = Server(
        "s",
        on_list_tools=list_tools,
        on_call_tool=call_tool,
        on_subscriptions_listen=ListenHandler(bus),
        get_tool_input_schema=lambda name: None,
    )
    manager = StreamableHTTPSessionManager(server)
    async with manager.run(), serving(manager.handle_request) as url:
        yield {"url": f"{url}/mcp"}, bus, sent


@pytest.mark.parametrize(("ttl_ms", "later"), [(1, ["s_a"]), (600_000, ["s_a", "s_b"])])
async def test_a_list_is_asked_for_again_once_its_ttl_has_passed(session, configure, ttl_ms, later):
    async with changing_server(names := ["a", "b"], ttl_ms) as (entry, _, _):
        async with session(config := configure(s=entry)):
            names.pop()
        await asyncio.sleep(0.01)
        async with session(config) as gate:
            assert list(gate.tools) == later
    async with session(config) as gate:
        assert list(gate.tools) == later, "a server that is down keeps its tools"


async def test_a_ttl_of_zero_asks_only_a_server_that_is_running(workspace, configure):
    async with (
        changing_server(names := ["a", "b"], 0) as (entry, _, sent),
        App(workspace, mcp_configs=[configure(s=entry)]) as app,
        app.open(EVERYTHING) as first,
    ):
        await app.resolve(EVERYTHING)
        assert len(sent) == 1
        await first.gate.invoke("s_a", {})
        names.pop()
        assert len((await app.resolve(EVERYTHING)).tools) == 1


async def test_list_changed_reaches_new_sessions_and_changes_no_open_one(workspace, configure):
    async with (
        changing_server(names := ["a", "b"], 600_000) as (entry, bus, sent),
        App(workspace, mcp_configs=[configure(s=entry)]) as app,
        app.open(EVERYTHING) as first,
    ):
        await first.gate.invoke("s_a", {})
        await until(lambda: bus._listeners)
        names.pop()
        await bus.publish(ToolsListChanged())
        await until(lambda: sent[-1] == ["a"])
        await first.gate.invoke("s_a", {})
        assert len((await app.resolve(EVERYTHING)).tools) == 1
        assert [spec.name for spec in first.menu.specs] == ["s_a", "s_b"]


async def test_list_changed_from_an_older_server_reaches_new_sessions(
    workspace, configure, tmp_path
):
    (file := tmp_path / "tools.json").write_text('[{"name": "old"}]')
    config = configure(toy=toy(TOY_FILE=str(file)))
    async with App(workspace, mcp_configs=[config]) as app, app.open(EVERYTHING) as first:
        await first.gate.invoke("toy_pid", {})
        file.write_text("[]")
        await first.gate.invoke("toy_pid", {"notify": "notifications/tools/list_changed"})
        await first.gate.invoke("toy_pid", {})
        assert "mcp::toy::old" not in (await app.resolve(EVERYTHING)).grant.tools
