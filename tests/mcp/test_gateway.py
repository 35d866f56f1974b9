"""The gateway through the official Python client, on both transports and both kinds of protocol."""

import asyncio
import json
import signal
import subprocess
import tomllib

import httpx2
import pytest
from mcp import MCPError, types

from remit import Profile, tool
from remit.context.session import CallContext
from remit.core.errors import ConfigError
from remit.core.tool import ToolResult
from remit.gateway.bearer import bearer_token
from remit.gateway.clients import config_entry
from remit.mcp_client.config import parse_server
from remit.mcp_client.config_file import read_entries
from tests.mcp.helpers import (
    REMIT,
    TOKEN,
    VERSIONS,
    http_client,
    http_gateway,
    is_running,
    logged,
    mounted,
    stdio_client,
    toy,
    until,
    write_profile,
)
from tests.mcp.toy_server import PIXEL

both_protocols = pytest.mark.parametrize("mode", VERSIONS)
HELLO = {
    "protocolVersion": "2024-11-05",
    "capabilities": {},
    "clientInfo": {"name": "test", "version": "1"},
}


def profile_of(*tools, name="p", **fields):
    return Profile(name=name, description="A test", tools=list(tools), **fields)


def said(result):
    return result.content[0].text


@tool(effects=[])
def whoami(context: CallContext) -> dict:
    """Say who calls."""
    context.progress("looking")
    return {"user": context.user, "session": context.session_id}


async def check_pass_through(client, mode, log):
    assert client.protocol_version == VERSIONS[mode]
    assert "Answer in Welsh." in client.instructions
    tools = {tool.name: tool for tool in (await client.list_tools()).tools}
    assert "toy_env" not in tools and tools["file_read"].annotations.read_only_hint
    assert tools["toy_echo"].annotations is None
    refused = await client.call_tool("toy_env", {})
    assert refused.is_error and "rule `deny`" in said(refused)

    blocks = [
        {"type": "text", "text": "é\u2028😀"},
        {"type": "image", "data": PIXEL, "mimeType": "image/png"},
        {"type": "audio", "data": "aGk=", "mimeType": "audio/wav"},
        {"type": "resource_link", "uri": "note://1", "name": "note"},
    ]
    sent = {"content": blocks, "structuredContent": {"n": [1, None]}}
    result = await client.call_tool("toy_answer", {"result": sent})
    assert sent.items() <= result.model_dump(by_alias=True, exclude_none=True).items()

    steps = []

    async def note(*step):
        steps.append(step)

    await client.call_tool("toy_steps", {}, progress_callback=note)
    assert steps == [(1, 3, "#1"), (2, 3, "#2"), (3, 3, "#3")]

    log.write_text("")
    waiting = asyncio.create_task(client.call_tool("toy_wait", {}))
    await until(lambda: logged(log, "waiting"))
    assert said(await client.call_tool("toy_echo", {"text": "meanwhile"})) == "meanwhile"
    waiting.cancel()
    await until(lambda: logged(log, "cancelled"))


@pytest.fixture
def arguments(tmp_path, configure, log):
    profile = write_profile(tmp_path, tools=["mcp::*", "file_read"], deny=["mcp::toy::env"])
    return "-p", profile, "--mcp-config", str(configure(toy=toy(log)))


@both_protocols
async def test_everything_passes_through_on_stdio(arguments, mode, log, workspace):
    async with stdio_client(*arguments, mode=mode) as client:
        await check_pass_through(client, mode, log)


async def test_everything_passes_through_on_http_for_the_tokens_holder(arguments, log, workspace):
    async with http_gateway(*arguments) as url:
        for mode in VERSIONS:
            async with http_client(url, mode=mode) as client:
                await check_pass_through(client, mode, log)
                pid = said(await client.call_tool("toy_pid", {}))
        async with httpx2.AsyncClient() as http:
            body = {"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": HELLO}
            right = {"Authorization": f"Bearer {TOKEN}"}
            for headers, status in [
                ({}, 401),
                ({"Authorization": "Bearer wrong"}, 401),
                ({**right, "Origin": "https://site.example"}, 403),
                ({**right, "Origin": "http://localhost:6274"}, 200),
            ]:
                assert (await http.post(url, json=body, headers=headers)).status_code == status
    assert not is_running(pid)


@both_protocols
async def test_approvals_use_elicitation_and_are_refused_without_it(workspace, mode):
    replies, questions = [], []

    async def ask(context, params):
        questions.append(params.message)
        return replies.pop()

    async def write(client, name, action=None, **content):
        replies[:] = [types.ElicitResult(action=action, content=content)] if action else []
        result = await client.call_tool("file_write", {"path": name, "content": "new\x1b[2K"})
        assert result.is_error != (workspace / name).exists()
        return result

    profile = profile_of("file_write", behavior={"confirm_writes": True})
    async with mounted(workspace, profile) as url:
        async with http_client(f"{url}/p", mode=mode) as client:
            assert "no way to ask the user" in said(await write(client, "a"))
        async with http_client(f"{url}/p", mode=mode, elicitation_callback=ask) as client:
            assert "the user said no" in said(await write(client, "b", "decline"))
            assert (await write(client, "c", "cancel")).is_error
            assert not (await write(client, "d", "accept")).is_error
            assert not (await write(client, "e", "accept", remember=True)).is_error
            assert not (await write(client, "f")).is_error
    assert len(questions) == 4
    assert "confirm_writes" in questions[0] and "+new" in questions[0]
    assert "\x1b" not in questions[0]


@both_protocols
async def test_concurrent_questions_each_reach_their_own_call(workspace, mode):
    async def answer(context, params):
        return types.ElicitResult(action="accept", content={"answer": params.message[::-1]})

    async with (
        mounted(workspace, profile_of("ask_user")) as url,
        http_client(f"{url}/p", mode=mode, elicitation_callback=answer) as client,
    ):
        calls = [client.call_tool("ask_user", {"question": f"ab{n}"}) for n in range(3)]
        for n, result in enumerate(await asyncio.gather(*calls)):
            assert f"{n}ba" in said(result)


async def test_an_approval_covers_only_the_call_seen_and_an_abandoned_one_stalls_none(workspace):
    profile = profile_of("file_write", behavior={"confirm_writes": True})
    yes = {"user": types.ElicitResult(action="accept")}
    async with (
        mounted(workspace, profile) as url,
        http_client(f"{url}/p", elicitation_callback=lambda *_: None) as client,
    ):

        def write(path, **more):
            arguments = {"path": path, "content": "x"}
            return client.session.call_tool(
                "file_write", arguments, allow_input_required=True, **more
            )

        await write("abandoned")
        asked = await write("seen", input_responses=yes)
        assert not list(workspace.iterdir())
        await write("other", input_responses=yes, request_state=asked.request_state)
        with pytest.raises(MCPError, match="already answered"):
            await write("again", input_responses=yes, request_state=asked.request_state)
    assert [file.name for file in workspace.iterdir()] == ["seen"]


async def test_details_reach_the_client_only_where_the_model_sees_them(workspace):
    @tool(effects=[])
    def private() -> ToolResult:
        """Keep something for the host."""
        return ToolResult("Done.", {"password": "x"})

    async with (
        mounted(workspace, profile_of(private, whoami)) as url,
        http_client(f"{url}/p", "ann") as client,
    ):
        assert (await client.call_tool("private", {})).structured_content is None
        assert (await client.call_tool("whoami", {})).structured_content["user"] == "ann"


async def test_tool_search_stands_in_front_of_many_tools(session, configure, tmp_path):
    many = [{"name": f"t{n}", "description": f"Does job {n}. " * 20} for n in range(200)]
    many += [{"name": name, "description": "Brew coffee"} for name in ("brew", "denied")]
    profile = write_profile(tmp_path, tools=["mcp::*"], deny=["mcp::toy::denied"])
    async with stdio_client(
        "-p", profile, "--mcp-config", configure(toy=toy(tools=many))
    ) as client:
        before = (await client.list_tools()).tools
        assert len(before) < 20
        found = said(await client.call_tool("tool_search", {"query": "coffee"}))
        assert "toy_brew" in found and "toy_denied" not in found
        assert said(await client.call_tool("tool_call", {"name": "toy_brew"})) == "ok"
        assert (await client.call_tool("tool_call", {"name": "toy_denied"})).is_error
        assert (await client.list_tools(cache_mode="bypass")).tools == before


async def test_a_host_gives_each_user_and_profile_its_own_session(workspace):
    async def session_of(url, user):
        async with http_client(url, user) as client:
            return (await client.call_tool("whoami", {})).structured_content["session"]

    async with mounted(workspace, profile_of(whoami), profile_of(whoami, name="q")) as url:
        pairs = [("p", "ann"), ("p", "ann"), ("p", "bob"), ("q", "ann")]
        ids = await asyncio.gather(*(session_of(f"{url}/{p}", user) for p, user in pairs))
        assert ids[0] == ids[1] and len(set(ids)) == 3
        async with httpx2.AsyncClient() as http:
            hello = {"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": HELLO}
            anns = await http.post(f"{url}/p", json=hello, headers={"Authorization": "Bearer ann"})
            headers = {"Mcp-Session-Id": anns.headers["mcp-session-id"]}
            ping = {"jsonrpc": "2.0", "id": 2, "method": "ping"}
            for user, status in [("bob", 404), ("ann", 200)]:
                headers["Authorization"] = f"Bearer {user}"
                assert (
                    await http.post(f"{url}/p", json=ping, headers=headers)
                ).status_code == status


async def test_an_idle_session_is_closed_and_the_next_request_opens_another(workspace):
    closed = []

    @tool(effects=[])
    def remember(context: CallContext) -> str:
        """Note when this session ends."""
        context.session.cleanup.callback(closed.append, context.session_id)
        return context.session_id

    async with (
        mounted(workspace, profile_of(remember), idle=0.05) as url,
        http_client(f"{url}/p") as client,
    ):
        first = said(await client.call_tool("remember", {}))
        await until(lambda: closed == [first])
        assert said(await client.call_tool("remember", {})) != first


def lines(*requests):
    messages = [{"jsonrpc": "2.0", "id": n, **request} for n, request in enumerate(requests)]
    return "".join(json.dumps(message) + "\n" for message in messages)


def calling(name, **arguments):
    return {"method": "tools/call", "params": {"name": name, "arguments": arguments}}


@pytest.mark.parametrize("end", ["EOF", "SIGTERM", "SIGKILL"])
async def test_no_child_is_left_behind(configure, workspace, end):
    command = [*REMIT, "mcp", "--mcp-config", configure(toy=toy(mode="stubborn"))]
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    with subprocess.Popen(command, text=True, **pipes) as gateway:
        hello = {"method": "initialize", "params": HELLO}
        spawn = calling("toy_spawn", apart=end != "SIGKILL")
        gateway.stdin.write(lines(hello, calling("toy_pid"), spawn))
        gateway.stdin.flush()
        replies = [json.loads(gateway.stdout.readline())["result"] for _ in range(3)]
        pids = [reply["content"][0]["text"] for reply in replies[1:]]
        assert all(map(is_running, pids))
        if end == "EOF":
            gateway.stdin.close()
        else:
            gateway.send_signal(getattr(signal, end))
        assert gateway.wait() == {"EOF": 0, "SIGTERM": 143, "SIGKILL": -9}[end]
        assert "Traceback" not in gateway.stderr.read()
    await until(lambda: not any(map(is_running, pids)))


def test_requests_in_a_file_are_answered_and_bad_lines_stop_nothing(arguments, tmp_path, workspace):
    audio = {"content": [{"type": "audio", "data": "aGk=", "mimeType": "audio/wav"}]}
    requests = lines(
        {"method": "initialize", "params": HELLO},
        {"method": "tools/call", "params": 7},
        {"method": "no/such"},
        calling("toy_answer", result=audio),
    )
    (tmp_path / "in").write_bytes(b"\xff junk\n[]\n\n" + requests.encode().rstrip())
    with open(tmp_path / "in") as given, open(tmp_path / "out", "w") as written:
        subprocess.run([*REMIT, "mcp", *arguments], stdin=given, stdout=written, check=True)
    replies = {r["id"]: r for r in map(json.loads, (tmp_path / "out").read_text().splitlines())}
    assert replies[0]["result"]["protocolVersion"] == "2024-11-05"
    assert [replies[n]["error"]["code"] for n in (1, 2)] == [-32600, -32601]
    # That version has no audio.
    assert replies[3]["result"]["content"][0]["type"] == "text"


def test_a_plugins_prints_stay_out_of_the_protocol(cli, home):
    (config := home / ".config/remit").mkdir(parents=True)
    (config / "config.toml").write_text('plugins = ["noisy.py"]')
    (config / "noisy.py").write_text("print('noise')")
    done = cli("mcp", "-p", "explorer", input=lines({"method": "initialize", "params": HELLO}))
    assert json.loads(done.stdout)["id"] == 0 and "noise" in done.stderr


def test_an_unknown_profile_is_an_error_before_anything_is_served(cli):
    for more in ([], ["config", "cursor"]):
        done = cli("mcp", *more, "-p", "explorr", input="")
        assert (done.returncode, done.stdout) == (2, "")
        assert "explorer" in done.stderr


def test_the_printed_entry_starts_the_gateway_from_any_folder(cli, workspace):
    (workspace / "note.txt").write_text("from the workspace")
    printed = cli("mcp", "config", "codex", "-p", "explorer").stdout
    entry = tomllib.loads(printed)["mcp_servers"]["remit"]
    requests = lines(
        {"method": "initialize", "params": HELLO}, calling("file_read", path="note.txt")
    )
    done = subprocess.run(
        [entry["command"], *entry["args"]], input=requests, cwd="/", capture_output=True, text=True
    )
    assert "from the workspace" in done.stdout


@pytest.mark.parametrize("client", ["claude-code", "claude-desktop", "cursor", "vscode"])
def test_each_clients_entry_is_one_that_remit_reads_back(client, tmp_path, monkeypatch):
    monkeypatch.setenv("REMIT_MCP_TOKEN", TOKEN)

    def read(*given):
        (file := tmp_path / "mcp.json").write_text(config_entry(client, "remit", *given))
        assert ("servers" in json.loads(file.read_text())) == (client == "vscode")
        return parse_server("remit", read_entries(file)["remit"], file, tmp_path)

    assert read(["a b", 'c"']).argv == ["a b", 'c"']
    if client != "claude-desktop":
        assert read(["x"], "http://127.0.0.1/mcp").config.headers == {
            "Authorization": f"Bearer {TOKEN}"
        }


def test_the_token_is_made_once_kept_private_and_never_short(tmp_path, monkeypatch):
    monkeypatch.delenv("REMIT_MCP_TOKEN", raising=False)
    assert bearer_token(tmp_path) == bearer_token(tmp_path)
    assert (tmp_path / "mcp-token").stat().st_mode & 0o777 == 0o600
    monkeypatch.setenv("REMIT_MCP_TOKEN", "short")
    with pytest.raises(ConfigError, match="16 or more"):
        bearer_token(tmp_path)


def test_servers_reports_each_servers_state(cli, configure):
    config = str(configure(toy=toy(), absent={"command": "no-such-program"}))
    done = cli("mcp", "servers", "--refresh", "--json", "--mcp-config", config)
    working, absent = json.loads(done.stdout)
    assert "mcp::toy::echo" in working["tools"] and "could not start" in absent["error"]
    assert done.returncode == 1


@both_protocols
async def test_the_client_is_told_of_a_server_that_did_not_start(
    workspace, configure, tmp_path, mode
):
    config = configure(toy=toy(TOY_FILE=str(absent := tmp_path / "tools.json")))
    profiles = profile_of("mcp::*"), profile_of("mcp::*", whoami, name="q")
    async with mounted(workspace, *profiles, configs=[config]) as url:
        async with http_client(f"{url}/q", mode=mode) as client:
            assert "'toy' exited with status 1" in client.instructions
            assert len((await client.list_tools()).tools) == 1
        async with http_client(f"{url}/p", mode=mode) as client:
            with pytest.raises(MCPError, match="'toy' exited with status 1"):
                await client.list_tools()
            absent.write_text("[]")
            assert len((await client.list_tools()).tools) == 10
