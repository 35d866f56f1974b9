"""What sessions put in the audit record."""

import asyncio
import json
import os
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest

from remit import Agent, App, Profile, tool
from remit.audit.masking import MAX_TEXT, keepable, mask_variables
from remit.core.audit import CUT
from remit.core.errors import Refusal
from remit.testing import ScriptedModel, call
from tests.support import profile_text, write

KILLED = '''
import asyncio, os, signal
from remit import Agent, tool

@tool
def stop(reason: str) -> str:
    """End the process."""
    os.kill(os.getpid(), signal.SIGKILL)

asyncio.run(Agent(tools=[stop]).call_tool("stop", {"reason": "now"}))
'''


async def recorded():
    async with App() as app:
        return await app.store.audit.records(None)


async def test_answers_go_to_the_right_calls_even_with_one_id(workspace):
    def approver(request):
        return request.arguments["path"] == "yes"

    profile = Profile("p", tools=["save"], behavior={"confirm_writes": True})
    async with App().open(profile, approver=approver, user="ann") as session:
        calls = [{"path": name, "content": ""} for name in ("no", "yes")]
        await asyncio.gather(*(session.gate.invoke("file_write", each, "1") for each in calls))
        await session.gate.invoke("file_write", "{broken")
    found = await recorded()
    assert {(r.arguments["path"], r.decision, r.approver, r.rule) for r in found[:2]} == {
        ("no", "refused", "ann", "confirm_writes"),
        ("yes", "approved", "ann", "confirm_writes"),
    }
    assert [(r.kind, r.arguments, r.rule) for r in found[2:]] == [
        ("files", {"paths": ["yes"]}, ""),
        ("call", "{broken", "arguments"),
    ]


async def test_a_call_that_is_cancelled_at_its_question_is_recorded(workspace):
    asked = asyncio.Event()

    async def approver(request):
        asked.set()
        await asyncio.Future()

    agent = Agent(
        Profile("p", tools=["save"], behavior={"confirm_writes": True}), approver=approver
    )
    task = asyncio.create_task(agent.call_tool("file_write", {"path": "a", "content": ""}))
    await asked.wait()
    task.cancel()
    await asyncio.wait([task])
    assert [(r.decision, r.approver) for r in await recorded()] == [("refused", "")]


async def test_a_refusal_while_the_call_runs_follows_the_call(workspace):
    @tool
    def picky() -> str:
        """Refuse."""
        raise Refusal("no", "taste", "here")

    await Agent(tools=[picky]).call_tool("picky")
    assert [(r.kind, r.decision, r.rule) for r in await recorded()] == [
        ("call", "allowed", "tools"),
        ("refusal", "refused", "taste"),
    ]


async def test_connections_and_their_approvals_are_recorded(workspace):
    async def answer(reader, writer):
        await reader.readuntil(b"\r\n\r\n")
        writer.write(b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\nConnection: close\r\n\r\nhi")
        writer.close()

    async with await asyncio.start_server(answer, "127.0.0.1", 0) as server:
        where = {"host": "127.0.0.1", "port": server.sockets[0].getsockname()[1]}
        for approver in (lambda _: True, None):
            agent = Agent(Profile("p", tools=["http_request"]), approver=approver)
            await agent.call_tool("http_request", {"url": "http://{host}:{port}/".format(**where)})
    found = [r for r in await recorded() if r.kind in ("approval", "connection")]
    assert [(r.kind, r.arguments, r.decision, r.approver) for r in found] == [
        ("approval", where, "approved", "local"),
        ("connection", where, "approved", ""),
        ("connection", where, "refused", ""),
    ]


async def test_a_call_that_cannot_be_recorded_does_not_run(workspace, home):
    async with App().open(Profile("p", tools=["save"])) as session:
        await session.gate.invoke("file_write", {"path": "a", "content": ""})
        with closing(sqlite3.connect(home / ".local/share/remit/remit.db")) as database:
            database.execute("ALTER TABLE remit_audit RENAME TO away")
            result = await session.gate.invoke("file_write", {"path": "b", "content": ""})
            database.execute("ALTER TABLE away RENAME TO remit_audit")
    assert result.refusal.rule == "audit"
    assert os.listdir(workspace) == ["a"]
    assert [(r.kind, r.rule) for r in await recorded()][-2:] == [
        ("call", "tools"),
        ("refusal", "audit"),
    ]


async def test_a_call_that_kills_the_process_is_in_the_record(workspace):
    assert subprocess.run([sys.executable, "-c", KILLED], timeout=60).returncode == -9
    assert [(r.tool, r.arguments) for r in await recorded()] == [("tool::stop", {"reason": "now"})]


async def test_only_a_policy_keeps_the_record_on(workspace, home, tmp_path, monkeypatch):
    async def run(**options):
        model = ScriptedModel([call("file_list"), "Done."])
        await Agent("explorer", model, **options).run("Go.")

    await run(store=False)
    assert not list(home.rglob("remit.db*"))
    write(home / ".config/remit/config.toml", "[audit]\nenabled = false")
    await run(store=True)
    assert await recorded() == []
    monkeypatch.setenv("REMIT_POLICY", str(write(tmp_path / "policy.md", profile_text("p", ""))))
    await run(store=False)
    assert [r.tool for r in await recorded()] == ["tool::file_list"]


async def test_an_agent_cannot_reach_the_record(home):
    agent = Agent(Profile("p", tools=["read", "save"]), workspace=home)
    path = ".local/share/remit/remit.db"
    assert (await agent.call_tool("file_read", {"path": path})).refusal
    assert (await agent.call_tool("file_write", {"path": f"{path}-wal", "content": ""})).refusal


async def test_secrets_are_in_no_file_of_the_store(workspace, home, monkeypatch):
    monkeypatch.setenv("SHOP_API_KEY", "dummy-value-1")
    await Agent("developer").call_tool("file_write", {"path": "a", "content": "is dummy-value-1"})
    assert (await recorded())[0].arguments == {"path": "a", "content": "is ***"}
    assert not any(b"dummy-value" in path.read_bytes() for path in home.rglob("remit.db*"))


@pytest.mark.parametrize(
    "text",
    [
        "curl -H 'Authorization: Basic dummy0Value' https://example.com",
        "curl -u ann:dummy0Value https://example.com",
        "git clone https://ann:dummy0Value@example.com/a.git",
        "https://example.com/?api_key=dummy0Value&page=2",
        "DB_PASSWORD='two dummy0Value' make",
        "STRIPE_KEY=dummy0Value",
        '{"accessToken": "dummy0Value"}',
        "deploy --api-token dummy0Value",
        "mysql -u root -pdummy0Value shop",
        "echo ghp_" + "dummy0Value" * 3,
        "-----BEGIN RSA PRIVATE KEY-----\ndummy0Value\n-----END RSA PRIVATE KEY-----",
        "x" * (MAX_TEXT - 25) + " https://a:dummy0Value" + "y" * 50 + "@example.com",
        {"headers": {"X-Api-Key": "dummy0Value"}, "password": "dummy0Value"},
        {"credentials": {"user": "ann", "phrase": "dummy0Value"}},
        {"headers": {"Authorization": ["dummy0Value"]}},
        {"env": [{"name": "DB_PASSWORD", "value": "dummy0Value"}]},
        {"selector": "input[type=password]", "text": "dummy0Value"},
        {"argv": ["deploy", "--password", "dummy0Value"]},
        "curl -H 'Cookie: a=1; session=dummy0Value' https://example.com",
        "-----BEGIN RSA PRIVATE KEY-----\nProc-Type: 4,ENCRYPTED\n\ndummy0Value\n-----END",
        "-----BEGIN PGP PRIVATE KEY BLOCK-----\n\ndummy0Value\n-----END",
    ],
)
def test_secrets_are_masked_by_their_shape(text):
    assert "dummy0" not in json.dumps(keepable(text, str))


def test_ordinary_arguments_are_kept():
    given = {
        "key": "editor",
        "max_tokens": 5,
        "author": "Ann",
        "command": "git push -u origin main && docker run -u 1000:1000 x && TOKEN=$T grep token",
        "path": "src/auth/task-list-of-all-the-open-things.py",
        "url": "https://example.com:8443/a@b",
    }
    assert keepable(given, str) == given


def test_a_header_does_not_hide_the_next_command():
    line = "echo cookie: a; rm -r src && echo authorization: b | sh"
    assert keepable(line, str) == "echo cookie: ***; rm -r src && echo authorization: ***| sh"


def test_only_variables_that_hold_secrets_are_masked(monkeypatch):
    monkeypatch.setenv("GIT_AUTHOR_NAME", "ann-lee2")
    monkeypatch.setenv("KEYMAP", "dvorak")
    monkeypatch.setenv("PGPASSWORD", "dummy-value-1")
    monkeypatch.setenv("SECRET_KEY_BASE", "dummy-value-2")
    text = "/home/ann-lee2/dvorak.py dummy-value-1 dummy-value-2"
    assert mask_variables()(text) == "/home/ann-lee2/dvorak.py *** ***"


async def test_text_that_is_not_unicode_does_not_stop_the_record(workspace):
    async with App().open(Profile("p", tools=["read"])) as session:
        odd = "\udcff\ud800\0"
        await session.gate.invoke(odd, {odd: [odd, float("nan"), b"\xff"]}, odd)
        assert not (await session.gate.invoke("file_list", {})).is_error
        assert (await session.services.store.audit.verify()).records == 2


def test_large_values_are_cut_and_short_ones_stay():
    endless = []
    endless.append(endless)
    given = {str(n): "x" * 100_000 for n in range(20)} | {"path": "a.txt", "list": endless}
    kept = keepable(given, str)
    assert kept["0"] == "x" * MAX_TEXT + CUT
    assert kept["path"] == "a.txt"
    assert len(json.dumps(kept)) < 40_000


def test_the_commands(cli, home):
    cli("tools", "call", "-p", "explorer", "file_list", "{}")
    cli("tools", "call", "-p", "explorer", "file_write", '{"path": "\\u001b[2J"}')
    first, second = map(json.loads, cli("audit", "export", "--since", "1h").stdout.splitlines())
    assert (first["front"], first["decision"], second["decision"]) == (
        "tools",
        "allowed",
        "refused",
    )
    table = cli("audit", "list", "--session", second["session_id"]).stdout
    assert "refused (" in table and "file_list" not in table and "\x1b" not in table
    assert cli("audit", "list", "--since", "soon").returncode == 2
    assert cli("sessions", "delete", second["session_id"]).returncode == 0
    checked = cli("audit", "verify")
    assert (checked.returncode, "Head: 3:" in checked.stdout) == (0, True)
    with closing(sqlite3.connect(home / ".local/share/remit/remit.db")) as database:
        database.executescript("UPDATE remit_audit SET decision = 'allowed'")
    checked = cli("audit", "verify")
    assert (checked.returncode, "Record 2" in checked.stdout) == (1, True)


def test_a_recorded_call_with_no_rules_loads_neither_rules_nor_other_tools(workspace):
    program = """import asyncio, sys, remit
asyncio.run(remit.Agent("explorer").call_tool("file_list"))
print(*sys.modules)"""
    loaded = subprocess.check_output([sys.executable, "-c", program], text=True, timeout=60).split()
    assert "remit.audit.recorder" in loaded
    assert not {"remit.policy.conditions", "remit.tools.ops.redact"} & set(loaded)
