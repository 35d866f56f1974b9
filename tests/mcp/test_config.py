import json
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from remit.core.errors import ConfigError
from remit.core.settings import Folders, Settings
from remit.mcp_client import McpServers
from remit.mcp_client.repair import repair_tool
from remit.profiles.syntax import parse_json

JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text('/*,]}"\\ a\n'),
    lambda inner: st.lists(inner) | st.dictionaries(st.text('/*,"a'), inner),
    max_leaves=6,
)


@pytest.fixture
def upstream(tmp_path):
    folders = Folders(tmp_path / "config", tmp_path / "data", tmp_path / "cache")
    return lambda *files: McpServers(files, Settings(folders=folders), tmp_path)


def test_vs_codes_file_is_read_with_its_comments_bom_and_variables(upstream, tmp_path, monkeypatch):
    monkeypatch.setenv("KEY", "secret")
    file = tmp_path / "mcp.json"
    file.write_bytes(
        b'\xef\xbb\xbf{\r\n// mine\r\n"inputs": [], "servers": {"a": {"type": "stdio", /* x */'
        b'"command": "run", "dev": {"watch": "${unset}"},'
        b'"args": ["${workspaceFolder}", "http://x", "${NOPE:-fallback}", 8080,],'
        b'"env": {"A": "${env:KEY}", "B": "<${KEY}>", "C": 1, "D": null},},},}'
    )
    server = upstream(file).server("a")
    assert server.argv == ["run", str(tmp_path), "http://x", "fallback", "8080"]
    assert server.env == {"A": "secret", "B": "<secret>", "C": "1"}


@settings(derandomize=True, max_examples=60, deadline=None)
@given(JSON)
def test_stripping_comments_changes_no_value(value):
    text = json.dumps(value, indent=1).replace("\n", ' // "a", ] \n /* , */')
    assert parse_json(f'{{"a": [{text},]}}', "f")[0] == {"a": [value]}


@settings(derandomize=True, max_examples=60, deadline=None)
@given(st.fixed_dictionaries({}, optional=dict.fromkeys(["type", "properties", "required"], JSON)))
def test_any_schema_is_repaired_into_one_that_clients_accept(schema):
    from mcp.types.methods import validate_server_result

    tool = repair_tool({"name": "t", "inputSchema": schema, "annotations": {"readOnlyHint": "yes"}})
    validate_server_result("tools/list", "2025-11-25", {"tools": [tool]})
    assert tool["annotations"] == {}


def test_the_earlier_file_wins_even_when_it_disables_a_server(upstream, tmp_path):
    first, second = tmp_path / "1.json", tmp_path / "2.json"
    first.write_text('{"mcpServers": {"a": {"command": "one"}, "b": {"disabled": true}}}')
    second.write_text(json.dumps({"mcpServers": {name: {"command": "two"} for name in "abc"}}))
    servers = upstream(first, second)
    assert servers.servers == ["a", "c"]
    assert servers.server("a").argv == ["one"]


@pytest.mark.parametrize(
    ("entry", "words"),
    [
        ({}, "either `command` or `url`"),
        ("npx", "must be an object"),
        ({"command": "x", "args": "-y"}, "Expected `array`, got `str` - at `args`"),
        ({"command": "${NOT_SET}"}, "NOT_SET is not set"),
        ({"command": "x", "env": {"A": "${input:key}"}}, "only VS Code"),
        ({"command": "x", "sandbox": True}, 'inside "remit"'),
        ({"command": "x", "remit": {"sandboxed": True}}, "unknown field `sandboxed`"),
        ({"command": "x", "remit": {"effects": {"*": ["reed"]}}}, "'reed'"),
        ({"command": "x", "disabled_tools": ["rm"]}, "write `disabledTools`"),
        ({"command": "x", "enabled_tools": ["ls"]}, "write `includeTools`"),
        ({"command": "x", "Remit": {"sandbox": True}}, "write `remit`"),
        ({"url": "http://127.0.0.1:99999"}, "out of range"),
        ({"command": "x", "remit": {"timeout": float("nan")}}, "at `remit.timeout`"),
        ({"url": "ftp://127.0.0.1"}, "must start with http"),
        ({"url": "http://127.0.0.1", "remit": {"sandbox": True}}, "only a server with a `command`"),
        ({"url": "http://127.0.0.1", "headers": {"A": "b\r\nC: d"}}, "one line of ASCII"),
    ],
)
async def test_a_broken_entry_is_named_and_hides_no_neighbour(upstream, configure, entry, words):
    servers = upstream(configure(bad=entry, good={"command": "x"}))
    with pytest.raises(ConfigError, match=r"'bad' in .*servers\.json") as caught:
        await servers.tools("bad")
    assert words in str(caught.value)
    assert servers.server("good").argv == ["x"]


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b'{\n"mcpServers": {oops}}', "line 2"),
        (b'{"mcpservers": {}}', '"mcpServers" or "servers"'),
        (b'{"servers": {"a": {"disabled": true}, "a": {"command": "x"}}}', "key 'a' twice"),
        (b"[]", "must hold a JSON object"),
        ("{}".encode("utf-16"), "not UTF-8"),
    ],
)
def test_a_broken_file_names_the_cause(upstream, tmp_path, content, words):
    (file := tmp_path / "mcp.json").write_bytes(content)
    with pytest.raises(ConfigError, match=words):
        upstream(file)


async def test_a_gateway_does_not_start_itself(upstream, configure, tmp_path, monkeypatch):
    entry = {"command": "/usr/bin/python", "args": ["-m", "remit", "mcp"]}
    (shared := tmp_path / ".mcp.json").write_text(json.dumps({"mcpServers": {"remit": entry}}))
    assert upstream(shared).servers == []
    servers = upstream(configure(remit=entry))
    monkeypatch.setenv("REMIT_MCP_ANCESTORS", servers.server("remit").key)
    with pytest.raises(ConfigError, match="is this gateway itself"):
        await servers.tools("remit")


def test_nulls_numbers_comment_keys_and_an_empty_file_are_read(upstream, tmp_path):
    file = tmp_path / "mcp.json"
    file.write_text(
        '{"//": "one", "//": "two", "mcpServers": {"a": {"type": "local", "command": "x",'
        '"args": [0.5], "env": {"A": 0.5}, "cwd": null, "headers": null}}}'
    )
    server = upstream(file).server("a")
    assert (server.argv, server.env) == (["x", "0.5"], {"A": "0.5"})
    file.write_text('{"inputs": []}')
    assert upstream(file).servers == []


def test_keys_written_into_the_file_stay_out_of_messages(upstream, configure):
    url = "http://127.0.0.1/s/key-in-path?key=in-query"
    entry = {"url": url, "headers": {"Authorization": "Bearer key-in-header"}}
    servers = upstream(configure(a=entry, b={"command": "x", "env": {"K": "key-in-env"}}))
    assert servers.server("a").say(f"{url} key-in-header").endswith("//127.0.0.1***?*** ***")
    assert servers.server("b").say("bad key-in-env") == "MCP server 'b' bad ***"


async def test_version_1_of_the_sdk_is_not_taken_for_the_extra(upstream, configure, monkeypatch):
    monkeypatch.setitem(sys.modules, "mcp_types", None)
    with pytest.raises(ConfigError, match="needs the `mcp` extra"):
        await upstream(configure(a={"command": "x"})).tools("a")


@pytest.mark.parametrize(
    ("keys", "transport"),
    [
        ({"transport": "sse"}, "sse"),
        ({"transport": {"type": "sse"}}, "sse"),
        ({"transportType": "SSE"}, "sse"),
        ({"transport": "streamable_http"}, "http"),
        ({"type": "streamableHttp"}, "http"),
    ],
)
def test_other_clients_names_for_the_transport_are_read(upstream, configure, keys, transport):
    servers = upstream(configure(a={"url": "http://127.0.0.1/a", **keys}))
    assert servers.server("a").config.type == transport


def test_a_code_fence_and_a_number_from_a_variable_are_read(upstream, tmp_path):
    entry = {"command": "x", "args": ["007"], "remit": {"timeout": "${NOT_SET:-30}"}}
    (file := tmp_path / "mcp.json").write_text(
        f"```json\n{json.dumps({'servers': {'a': entry}})}\n```"
    )
    server = upstream(file).server("a")
    assert (server.argv, server.config.options.timeout) == (["x", "007"], 30)
