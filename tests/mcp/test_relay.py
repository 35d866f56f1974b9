"""Resources, prompts, completion, logging, elicitation and sampling, through the gateway."""

import asyncio
import sys
from contextlib import asynccontextmanager

import pytest
from mcp import MCPError, types
from mcp.server.streamable_http_manager import StreamableHTTPSessionManager

from remit import Plugin, Profile
from remit.app import App
from remit.core.messages import Text
from tests.mcp import full_server
from tests.mcp.helpers import VERSIONS, http_client, mounted, serving, toy, until

pytestmark = pytest.mark.filterwarnings("ignore::mcp.MCPDeprecationWarning")
ALL = ["mcp::*", "mcp::*::relay::*"]
OLDER = {"command": sys.executable, "args": [full_server.__file__]}


@asynccontextmanager
async def newer(scheme="test"):
    manager = StreamableHTTPSessionManager(full_server.make_server(scheme))
    async with manager.run(), serving(manager.handle_request) as url:
        yield {"url": f"{url}/mcp"}


@pytest.fixture
def gateway(workspace, configure):
    """Serve a profile with a 2026-07-28 server `a`, unless another entry is given."""

    @asynccontextmanager
    async def serve(tools=ALL, servers=None, **fields):
        async with newer() as entry:
            config = configure(**{"a": entry, **(servers or {})})
            profile = Profile("p", tools=tools, **fields)
            async with mounted(workspace, profile, configs=[config]) as url:
                yield f"{url}/p"

    return serve


class Person:
    """Answers what a server asks of a client, and keeps what it was sent."""

    def __init__(self, delay=0):
        self.seen, self.logs, self.delay = [], [], delay
        self.options = {
            "elicitation_callback": self.fill_in,
            "sampling_callback": self.sample,
            "logging_callback": self.log,
        }

    async def fill_in(self, context, params):
        self.seen.append(params)
        await asyncio.sleep(self.delay)
        return types.ElicitResult(action="accept", content={"username": "ann"})

    async def sample(self, context, params):
        self.seen.append(params)
        reply = types.TextContent(text="Damson")
        return types.CreateMessageResult(role="assistant", content=reply, model="m")

    async def log(self, params):
        self.logs.append((params.logger, params.data))


async def said(client, name, **arguments):
    return (await client.call_tool(name, arguments)).content[0].text


@pytest.mark.parametrize("servers", [{}, {"a": OLDER}], ids=["newer server", "older server"])
async def test_each_feature_is_relayed_between_both_kinds_of_protocol(gateway, servers):
    async with gateway(servers=servers) as url:
        for mode in VERSIONS:
            person = Person()
            async with http_client(url, mode=mode, log_level="info", **person.options) as client:
                await check_requests(client)
                assert "ann" in await said(client, "a_elicitation")
                assert person.seen[0].message == "The MCP server 'a' asks: Who?"
                assert "Damson" in await said(client, "a_sampling")
                assert person.seen[1].include_context is None
                await said(client, "a_tool_with_logging")
                await until(lambda person=person: len(person.logs) >= 2)
                assert person.logs == [("a", "Step 1"), ("a", "Step 2")]
            await check_updates(url, mode)


async def check_requests(client):
    assert not [tool for tool in (await client.list_tools()).tools if "relay" in tool.name]
    assert len((await client.list_resources()).resources) == 3
    assert len((await client.list_resource_templates()).resource_templates) == 1
    binary = await client.read_resource("test://static-binary")
    assert binary.contents[0].blob == full_server.PIXEL
    with pytest.raises(MCPError, match="No such resource"):
        await client.read_resource("other://a")
    assert (await client.list_prompts()).prompts[0].name == "a_simple_prompt"
    prompt = await client.get_prompt("a_prompt_with_arguments", {"fruit": "fig"})
    assert "fig" in prompt.messages[0].content.text
    reference = types.PromptReference(name="a_prompt_with_arguments")
    completed = await client.complete(reference, {"name": "fruit", "value": "f"})
    assert completed.completion.values == ["f-test"]


async def check_updates(url, mode):
    updates, watched = asyncio.Queue(), "test://watched-resource"

    async def note(message):
        if isinstance(message, types.ResourceUpdatedNotification):
            updates.put_nowait(message.params.uri)

    async def check(client):
        await said(client, "a_touch", uri="test://static-text")
        await said(client, "a_touch", uri=watched)
        assert await asyncio.wait_for(updates.get(), 20) == watched

    async with http_client(url, mode=mode, message_handler=note) as client:
        if mode == "legacy":
            await client.subscribe_resource(watched)
            await check(client)
        else:
            async with client.listen(resource_subscriptions=[watched]):
                await check(client)


@pytest.mark.parametrize(
    "fields",
    [
        {"tools": ["*", "mcp::*", "mcp::a::*", "a_*", "*sampling", "a_relay_sampling"]},
        {"tools": ALL, "deny": ["mcp::a::relay::*"]},
    ],
    ids=["wildcards", "denied"],
)
async def test_nothing_is_relayed_unless_the_profile_grants_it(gateway, fields):
    person = Person()
    async with (
        gateway(**fields) as url,
        http_client(url, log_level="debug", **person.options) as client,
    ):
        assert list(client.server_capabilities.model_dump(exclude_none=True)) == ["tools"]
        for request in (client.list_prompts(), client.read_resource("test://static-text")):
            with pytest.raises(MCPError, match="grants no"):
                await request
        for name in ("a_sampling", "a_elicitation"):
            assert (await client.call_tool(name, {})).is_error
        await said(client, "a_tool_with_logging")
    assert not person.seen and not person.logs


async def test_a_denied_server_and_a_parent_close_its_features(workspace, configure):
    async with App(workspace, mcp_configs=[configure(toy=toy())]) as app:
        assert not (await app.resolve(Profile("p", tools=ALL, deny=["mcp::toy::*"]))).grant.tools
        parent = await app.resolve(Profile("p", tools=["mcp::*", "mcp::toy::relay::prompts"]))
        child = await app.resolve(Profile("child", tools=ALL), parent=parent)
    assert [each for each in child.grant.tools if "relay" in each] == ["mcp::toy::relay::prompts"]


async def test_hooks_judge_and_rewrite_what_is_relayed(gateway):
    class Careful(Plugin):
        def before_tool_call(self, call):
            assert "binary" not in call.arguments.get("uri", "")

        def after_tool_call(self, call, result):
            result.content = tuple(Text(part.text.upper()) for part in result.content)

    async with gateway(plugins=[Careful()]) as url, http_client(url) as client:
        read = await client.read_resource("test://static-text")
        assert read.contents[0].text == "TEXT OF TEST://STATIC-TEXT"
        with pytest.raises(MCPError, match="rule `before_tool_call`"):
            await client.read_resource("test://static-binary")


async def test_a_resource_is_asked_of_its_own_server_alone(gateway):
    async with (
        newer("jam") as second,
        gateway(servers={"a_b": second, "toy": toy()}) as url,
        http_client(url) as client,
    ):
        for uri in ("jam://template/7/data", "test://static-text"):
            assert (await client.read_resource(uri)).contents[0].text == f"Text of {uri}"
        with pytest.raises(MCPError, match="No server"):
            await client.read_resource("other://a")
        assert (await client.get_prompt("a_b_simple_prompt")).messages


async def test_the_time_that_a_person_takes_does_not_count_against_the_server(gateway):
    async with (
        newer() as entry,
        gateway(servers={"a": {**entry, "remit": {"timeout": 1.5}}}) as url,
        http_client(url, **Person(delay=1.6).options) as client,
    ):
        assert "ann" in await said(client, "a_elicitation")


async def test_rules_judge_addresses_and_can_ask_before_sampling(gateway):
    rules = [
        {"deny": "mcp::a::relay::resources", "when": {"uri": "*binary"}},
        {"ask": "mcp::a::relay::sampling"},
    ]
    person = Person()
    async with gateway(rules=rules) as url, http_client(url, **person.options) as client:
        assert (await client.list_resources()).resources
        assert (await client.read_resource("test://static-text")).contents
        with pytest.raises(MCPError, match="Refused"):
            await client.read_resource("test://static-binary")
        assert "Damson" in await said(client, "a_sampling")
    assert "mcp::a::relay::sampling" in person.seen[0].message
