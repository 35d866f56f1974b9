"""The model proxy, served in this process, in front of a scripted provider."""

import asyncio
import socket
from contextlib import AsyncExitStack

import httpx2
import pytest

from remit import App, Profile
from remit.core.errors import Stopped
from remit.core.messages import Usage
from remit.launch.proxy.budget import Budget
from remit.launch.proxy.hosted import hosted_uses
from remit.launch.proxy.upstream import find_upstreams
from remit.launch.proxy.usage import UsageMeter
from remit.launch.recipe import Recipe, Setup
from remit.launch.service import serve
from tests.launch.agents import KEY, AgentModel
from tests.model_server import ModelServer, Raw, Reply, error, event

TOKEN = "the-launch-token"
PROVIDERS = ("anthropic", "openai", "gemini")
ROUTES = ("/anthropic/v1/messages", "/openai/responses", "/openai/chat/completions")


@pytest.fixture
async def proxy(workspace, monkeypatch):
    async with AsyncExitStack() as stack:

        async def start(server, **fields):
            for name in PROVIDERS:
                for variable, value in AgentModel.variables(server, name).items():
                    monkeypatch.setenv(variable, value)
            app = App(workspace)
            session = await stack.enter_async_context(app.open(Profile("test", **fields)))
            recipe = Recipe(command="toy", providers=dict.fromkeys(PROVIDERS, Setup()))
            listener = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
            budget, upstreams = Budget(session), find_upstreams(recipe, app.settings)
            serving = asyncio.create_task(
                serve(app, session, listener, TOKEN, upstreams, budget, with_prompt=True)
            )
            stack.push_async_callback(asyncio.wait, [serving])
            stack.callback(serving.cancel)
            url = f"http://127.0.0.1:{listener.getsockname()[1]}"
            client = httpx2.AsyncClient(
                base_url=url, headers={"x-api-key": TOKEN}, timeout=60, trust_env=False
            )
            return await stack.enter_async_context(client), session, budget

        yield start


async def counted(session, turns):
    async with asyncio.timeout(60):
        while session.receipt.turns < turns:
            await asyncio.sleep(0.01)
    return session.receipt.tokens


async def test_every_format_gets_the_key_and_is_counted(proxy):
    with AgentModel() as server:
        client, session, _ = await proxy(server)
        gemini = "/gemini/v1beta/models/m:"
        requests = [(route, stream) for route in ROUTES for stream in (True, False)]
        requests += [(f"{gemini}streamGenerateContent?alt=sse", 0), (f"{gemini}generateContent", 0)]
        for route, stream in requests:
            reply = await client.post(route, json={"model": "m", "stream": bool(stream)})
            assert "A title" in reply.text
        await client.post("/anthropic/v1/messages/count_tokens", json={"model": "m"})
        assert await counted(session, 8) == Usage(800, 80, cached=240)
    sent = [server.headers[0]["x-api-key"], server.headers[2]["authorization"]]
    assert [*sent, server.headers[-1]["x-goog-api-key"]] == [KEY, f"Bearer {KEY}", KEY]
    assert TOKEN not in str(server.headers)
    assert server.requests[4]["stream_options"] == {"include_usage": True}


async def test_only_model_routes_pass_and_only_with_the_token(proxy, provider):
    client, _, _ = await proxy(provider)
    others = ("/openai/files", "/anthropic/v1/messages/batches", "/openai/responses/%2e%2e/files")
    for route in (*others, "/openai/responses%0a", "/other/responses", "/"):
        assert (await client.post(route, json={})).status_code == 404
    assert (await client.get("/openai/responses")).status_code == 404
    for route in ("/mcp", *ROUTES):
        assert (await client.post(route, json={}, headers={"x-api-key": ""})).status_code == 403
    for body in (b"[]", b"\xff", b'{"background": true}', b'{"a":' + b"[" * 100_000):
        assert (await client.post(ROUTES[1], content=body)).status_code == 400
    assert provider.requests == []


async def test_errors_pass_without_the_key_and_no_redirect_is_followed(proxy, provider):
    client, session, _ = await proxy(provider)
    with ModelServer(["Hello"]) as other:
        provider.steps += [error(429, f"Too many for {KEY}", retry_after="3")]
        provider.steps += [Raw("", 307, {"location": f"{other.url}/responses"})]
        reply = await client.post(ROUTES[1], json={})
        assert (reply.status_code, reply.headers["retry-after"]) == (429, "3")
        assert "Too many for [key]" in reply.text
        assert "location" not in (await client.post(ROUTES[1], json={})).headers
    assert (other.requests, session.receipt.turns) == ([], 0)


async def test_a_reply_streams_and_one_that_is_abandoned_still_counts(proxy, provider):
    client, session, _ = await proxy(provider)
    provider.steps += [Reply("Never finished", break_after=2, hang=True)]
    async with client.stream(
        "POST", ROUTES[1], json={"stream": True, "input": "x" * 4000}
    ) as reply:
        assert "response.created" in await anext(reply.aiter_text())
    assert (await counted(session, 1)).input >= 1000


async def test_requests_side_by_side_cannot_pass_a_cap(proxy, provider):
    client, session, budget = await proxy(provider, max_cost=1e-9)
    provider.steps += ["Hello"] * 5
    body = {"model": "claude-sonnet-4-5"}
    replies = await asyncio.gather(*(client.post(ROUTES[0], json=body) for _ in range(5)))
    assert sorted(reply.status_code for reply in replies) == [200, 400, 400, 400, 400]
    assert isinstance(budget.stopped.result(), Stopped)
    assert session.receipt.cost == pytest.approx((60 * 3 + 40 * 0.3 + 10 * 15) / 1e6)


@pytest.mark.parametrize(
    ("fields", "rule"),
    [
        ({"behavior": {"no_network": True}}, "no_network"),
        ({"hosts": ["a.test"]}, "hosts"),
        ({}, ""),
    ],
)
async def test_a_limit_on_the_network_refuses_the_providers_tools(proxy, provider, fields, rule):
    client, _, _ = await proxy(provider, **fields)
    provider.steps += ["Hello"]
    reply = await client.post(ROUTES[1], json={"tools": [{"type": "web_search"}]})
    assert (f"web_search (rule `{rule}`" in reply.text) == bool(rule)
    assert len(provider.requests) == (0 if rule else 1)


URL = "https://a.test/x"


@pytest.mark.parametrize(
    "body",
    [
        {"tools": [{"type": "web_fetch_20250910", "name": "web_fetch"}]},
        {"tools": [{"type": "a_kind_of_next_year"}]},
        {"tools": [{"functionDeclarations": [], "google_search": {}}]},
        {"tools": {"urlContext": {}}},
        {"tools": [{"type": "namespace", "tools": [{"type": "mcp"}]}]},
        {"input": [{"type": "additional_tools", "tools": [{"type": "web_search"}]}]},
        {"mcp_servers": [{"url": URL}]},
        {"web_search_options": {}},
        {"model": "gpt-4o-search-preview"},
        {"messages": [{"content": [{"type": "image", "source": {"type": "url", "url": URL}}]}]},
        {"input": [{"content": [{"type": "input_file", "file_url": URL}]}]},
        {"contents": [{"parts": [{"file_data": {"file_uri": URL}}]}]},
    ],
)
def test_what_the_provider_would_do_on_the_network_is_found(body):
    assert list(hosted_uses(body, body.get("model", "")))


def test_ordinary_tools_and_their_arguments_are_not_the_providers():
    arguments = {"url": URL, "tools": [{"type": "hammer"}]}
    schema = {"properties": {"url": {"type": "string"}, "tools": {"type": "array"}}}
    body = {
        "tools": [
            {"name": "a", "input_schema": schema},
            {"type": "function", "parameters": schema},
        ],
        "messages": [{"content": [{"type": "tool_use", "input": arguments}]}],
        "contents": [{"parts": [{"functionCall": {"args": arguments}}]}],
        "input": [{"content": [{"image_url": "data:image/png;base64,AAAA"}]}],
        "text": {"format": {"schema": schema}},
    }
    assert list(hosted_uses(body, "m")) == []


def test_usage_is_read_however_the_stream_is_cut():
    counts = {"promptTokenCount": 50, "candidatesTokenCount": 5, "totalTokenCount": 75}
    meter = UsageMeter(0)
    for byte in event({"usageMetadata": {"promptTokenCount": 1}}) + event(
        {"usageMetadata": counts}
    ):
        meter.feed(bytes([byte]))
    assert meter.usage(complete=True) == Usage(50, 25)
