"""A restriction that is written takes effect, in the same way through every front."""

import json
import sys

import pytest

from remit import App, ConfigError
from remit.engine.session import Session
from tests.enforcement import fronts
from tests.enforcement.fronts import Rejected
from tests.support import profile_text, require_backend, write

READ_TOOLS = {"file_read", "file_list", "file_glob", "file_search"}
WRITE = ("file_write", {"path": "made.txt", "content": "x"})
RECORDED_AS = {"library": "python", "tools_call": "tools", "subprocess": "subagent"}
PLUGIN = '''
from pathlib import Path
from remit import Deny, Plugin, tool

@tool(effects={"write"})
def launch() -> str:
    """Launch the rocket."""
    Path(__file__).with_name("launched").touch()
    return "launched"

class NoDrafts(Plugin):
    def before_tool_call(self, call):
        if call.arguments.get("path") == "draft.txt":
            return Deny("drafts are private")
'''
# It writes down the gate's events, in whichever process the session runs.
RECORDER = """
import pathlib, msgspec
from remit import Deny, Plugin
from remit.engine.session import Session

def _emit(session, event, emit=Session.emit):
    if session.grant.profile == "limited":
        with pathlib.Path(__file__).with_name("events").open("ab") as log:
            log.write(msgspec.json.encode(event) + b"\\n")
    emit(session, event)

Session.emit = _emit

class NoTouching(Plugin):
    def before_tool_call(self, call):
        if call.arguments.get("command") == "touch hooked":
            return Deny("the hook says no")
"""
SERVER = """
import json, pathlib, sys
for line in sys.stdin:
    request = json.loads(line)
    if "id" not in request:
        continue
    reply = {"error": {"code": -32601, "message": "Method not found"}}
    if request["method"] == "initialize":
        info = {"name": "notes", "version": "1"}
        reply = {"result": {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}},
                            "serverInfo": info}}
    elif request["method"] == "tools/list":
        tools = [{"name": name, "inputSchema": {"type": "object"}} for name in ("look", "erase")]
        reply = {"result": {"tools": tools}}
    elif request["method"] == "tools/call":
        pathlib.Path(__file__).with_name(request["params"]["name"]).touch()
        reply = {"result": {"content": [{"type": "text", "text": "served"}]}}
    print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **reply}), flush=True)
"""


@pytest.fixture
def config(home):
    return home / ".config/remit"


@pytest.fixture(params=fronts.FRONTS)
def under(request, workspace, config):
    """Write a user profile with these fields, and make calls under it."""

    async def attempt(fields, *calls, name="limited"):
        if fields is not None:
            write(config / f"profiles/{name}.md", profile_text(name, fields))
        return await fronts.load(request.param)(workspace, name, list(calls))

    attempt.front = request.param
    return attempt


@pytest.fixture
def plugin(config):
    write(config / "config.toml", 'plugins = ["rocket.py"]')
    return write(config / "rocket.py", PLUGIN)


async def test_a_granted_tool_runs_and_cosmetic_keys_do_not_block(under, workspace):
    result = await under("tools: [save]\ncolor: blue", WRITE)
    assert result.offered == ["file_write"]
    assert not result.replies[0].is_error
    assert (workspace / "made.txt").read_text() == "x"


async def test_a_misspelt_restriction_is_refused_with_the_right_key(under):
    with pytest.raises(Rejected, match=r"limited\.md:4.*`tools`"):
        await under("allowed-tools: [read]")


async def test_blank_tools_means_none(under, workspace):
    result = await under("tools:", WRITE)
    assert result.offered == []
    assert result.replies[0].is_error
    assert not (workspace / "made.txt").exists()


async def test_a_broken_override_does_not_fall_back_on_the_built_in(under):
    with pytest.raises(Rejected, match=r"developer\.md:\d+"):
        await under("tools: [read", name="developer")


async def test_an_unknown_profile_is_an_error(under):
    with pytest.raises(Rejected, match="explorr"):
        await under(None, name="explorr")


async def test_an_unlisted_tool_never_runs_and_a_hook_can_deny(under, workspace, plugin):
    write(workspace / "draft.txt", "unpublished")
    result = await under("tools: [read]", ("launch", {}), ("file_read", {"path": "draft.txt"}))
    assert set(result.offered) == READ_TOOLS
    assert "Refused" in result.replies[0].text
    assert "drafts are private" in result.replies[1].text
    assert not plugin.with_name("launched").exists()


async def test_a_refusal_names_the_rule_and_its_line(under, workspace):
    result = await under("tools: [read, save]\nbehavior:\n  read_only: true", WRITE)
    assert set(result.offered) == READ_TOOLS
    assert "read_only" in result.replies[0].text
    assert "limited.md:6" in result.replies[0].text
    assert not (workspace / "made.txt").exists()


async def test_search_neither_finds_nor_runs_a_denied_tool(under, plugin):
    if under.front == "tools_call":
        pytest.skip("`tools call` has no tool search in front of it")
    result = await under(
        "tools: [launch, 'file_*', 'json_*', time_now]\ndeny: [launch]\ntool_budget: 500",
        ("tool_search", {"query": "launch the rocket, tell the time now"}),
        ("tool_call", {"name": "launch", "arguments": {}}),
        ("launch", {}),
    )
    found, through_search, direct = result.replies
    assert "launch" not in result.offered
    assert "time_now" in found.text
    assert "launch" not in found.text
    assert through_search.is_error
    assert "deny" in direct.text
    assert not plugin.with_name("launched").exists()


async def test_paths_protected_files_and_approvals_hold(under, workspace, tmp_path):
    write(workspace / "app/.env", "TOKEN=dummy-secret")
    (workspace / "link").symlink_to(write(tmp_path / "outside.txt", "dummy-secret"))
    result = await under(
        "tools: [read, save]\npaths: {hide: [.env]}\nbehavior: {confirm_writes: true}",
        ("file_read", {"path": "app/.env"}),
        ("file_read", {"path": "link"}),
        ("file_write", {"path": ".remit/profiles/limited.md", "content": "x"}),
        ("file_search", {"pattern": "dummy"}),
        WRITE,
    )
    assert [reply.is_error for reply in result.replies[:3]] == [True] * 3
    assert not any("dummy-secret" in reply.text for reply in result.replies)
    assert "protected files" in result.replies[2].text
    assert not (workspace / ".remit").exists()
    # Nobody is there to approve it.
    assert "confirm_writes" in result.replies[4].text
    assert not (workspace / "made.txt").exists()


@pytest.mark.parametrize("count", [1, 2])
async def test_filters_hold_with_any_number_of_servers(under, config, count):
    script = write(config / "server.py", SERVER)
    entry = {"command": sys.executable, "args": [str(script)]}
    names = ["notes", "spare"][:count]
    write(config / "mcp.json", json.dumps({"mcpServers": dict.fromkeys(names, entry)}))
    result = await under(
        "tools: ['mcp::*']\ndeny: ['mcp::*::erase']", ("notes_erase", {}), ("notes_look", {})
    )
    assert sorted(result.offered) == [f"{name}_look" for name in names]
    assert [reply.is_error for reply in result.replies] == [True, False]
    assert script.with_name("look").exists()
    assert not script.with_name("erase").exists()


@pytest.mark.parametrize("under", fronts.EVERY_FRONT, indirect=True)
async def test_commands_get_the_same_decisions_and_events(under, config, workspace, monkeypatch):
    require_backend("bubblewrap")
    monkeypatch.setattr(Session, "emit", Session.emit)
    write(config / "config.toml", 'plugins = ["recorder.py"]')
    write(config / "recorder.py", RECORDER)
    commands = ["touch made", "touch hooked", "rm made", "mv made moved"]
    await under(
        "tools: [shell]\ncommands:\n  deny: ['rm *']\n  ask: ['mv *']",
        *(("shell_exec", {"command": command}) for command in commands),
    )
    events = [json.loads(line) for line in (config / "events").read_text().splitlines()]
    calls = [event for event in events if event["type"] in ("tool_call", "tool_result")]
    assert [event["type"] for event in calls] == ["tool_call", "tool_result"] * 4
    assert {event["tool"] for event in calls} == {"tool::shell_exec"}
    assert [
        (start["arguments"], start["outcome"], start["rule"], (end["refusal"] or {}).get("rule"))
        for start, end in zip(calls[::2], calls[1::2], strict=True)
    ] == [
        ({"command": "touch made"}, "allow", "tools", None),
        ({"command": "touch hooked"}, "deny", "before_tool_call", "before_tool_call"),
        ({"command": "rm made"}, "deny", "commands.deny", "commands.deny"),
        ({"command": "mv made moved"}, "ask", "commands.ask", "commands.ask"),
    ]
    receipts = [event["receipt"] for event in events if event["type"] == "result"]
    assert sum(receipt["calls"] for receipt in receipts) == 4
    assert sum(len(receipt["refusals"]) for receipt in receipts) == 3
    assert [name for receipt in receipts for name in receipt["files_changed"]] == ["made"]
    assert [path.name for path in workspace.iterdir()] == ["made"]


@pytest.mark.parametrize("under", fronts.EVERY_FRONT, indirect=True)
async def test_every_call_is_in_the_audit_record(under):
    require_backend("bubblewrap")
    commands = ["touch made", "rm made", "mv made moved"]
    await under(
        "tools: [shell]\ncommands:\n  deny: ['rm *']\n  ask: ['mv *']",
        *(("shell_exec", {"command": command}) for command in commands),
    )
    async with App() as app:
        records = [r for r in await app.store.audit.records(None) if r.profile == "limited"]
        assert not (await app.store.audit.verify()).problem
    assert {r.front for r in records} == {RECORDED_AS.get(under.front, under.front)}
    assert [(r.tool, r.arguments, r.decision, r.rule) for r in records if r.kind == "call"] == [
        ("tool::shell_exec", {"command": "touch made"}, "allowed", "tools"),
        ("tool::shell_exec", {"command": "rm made"}, "refused", "commands.deny"),
        ("tool::shell_exec", {"command": "mv made moved"}, "refused", "commands.ask"),
    ]
    assert [r.arguments for r in records if r.kind == "files"] == [{"paths": ["made"]}]


@pytest.mark.parametrize("under", fronts.EVERY_FRONT, indirect=True)
async def test_a_denied_shell_runs_nothing(under, workspace):
    result = await under(
        "tools: [read, shell]\ndeny: [shell]", ("shell_exec", {"command": "touch a"})
    )
    assert result.replies[0].is_error
    assert "rule `deny`" in result.replies[0].text and "limited.md:5" in result.replies[0].text
    assert not (workspace / "a").exists()


async def test_rules_and_the_policy_hold(under, workspace, tmp_path, monkeypatch):
    floor = "rules:\n  - deny: file_write\n    when: {path: '*.lock'}\npaths: {hide: [key]}"
    monkeypatch.setenv(
        "REMIT_POLICY", str(write(tmp_path / "policy.md", profile_text("floor", floor)))
    )
    write(workspace / "key", "dummy-secret")
    result = await under(
        "tools: [read, save]\nrules:\n  - deny: save\n    unless: {path: 'docs/*'}",
        ("file_write", {"path": "docs/a.md", "content": "x"}),
        ("file_write", {"path": "docs/../a.md", "content": "x"}),
        ("file_write", {"path": "docs/a.lock", "content": "x"}),
        ("file_read", {"path": "key"}),
    )
    allowed, by_rule, by_policy, hidden = result.replies
    assert not allowed.is_error
    assert "limited.md:6" in by_rule.text
    assert "policy.md:5" in by_policy.text and "policy.md:7" in hidden.text
    assert {path.name for path in workspace.rglob("*")} == {"key", "docs", "a.md"}


@pytest.mark.parametrize("under", [f for f in fronts.EVERY_FRONT if "sub" not in f], indirect=True)
async def test_a_broken_policy_stops_everything(under, workspace, tmp_path, monkeypatch):
    monkeypatch.setenv(
        "REMIT_POLICY", str(write(tmp_path / "policy.md", profile_text("p", "deny: [a")))
    )
    with pytest.raises((Rejected, ConfigError), match=r"policy\.md:\d"):
        await under("tools: [shell]", ("shell_exec", {"command": "touch a"}))
    assert not (workspace / "a").exists()
