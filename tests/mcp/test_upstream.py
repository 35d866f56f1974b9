import asyncio
import json
import os
import re
import shutil
import signal
import subprocess
import sys

import pytest

from remit.app import App
from remit.core.events import Notice, ToolProgress
from remit.core.messages import Image
from remit.core.tool import ALL_EFFECTS
from remit.profiles.profile import Profile
from tests.mcp.helpers import TOY, is_running, logged, toy, until
from tests.support import require

# A sandbox cannot read a virtual environment that is not on PATH.
PYTHON = os.path.realpath(sys.executable)


async def test_a_server_starts_only_when_one_of_its_tools_is_called(session, configure, log):
    config = configure(toy=toy(log))
    async with session(config) as gate:
        assert gate.tools["toy_echo"].id == "mcp::toy::echo"
        assert len(gate.tools) == 10
    assert not is_running(logged(log, "start")[0].split()[1])
    async with session(config) as gate:
        assert (await gate.invoke("toy_echo", {"text": 5})).is_error
        assert len(logged(log, "start")) == 1
        calls = [gate.invoke("toy_echo", {"text": f"é{n}"}) for n in range(20)]
        assert [r.text for r in await asyncio.gather(*calls)] == [f"é{n}" for n in range(20)]
        assert len(logged(log, "start")) == 2


async def test_a_warm_list_does_not_import_the_sdk(session, configure):
    config = configure(toy=toy())
    async with session(config):
        pass
    command = [sys.executable, "-X", "importtime", "-m", "remit", "tools", "list", "--json"]
    done = subprocess.run([*command, "--mcp-config", config], capture_output=True, text=True)
    assert "mcp::toy::echo" in done.stdout
    assert "remit.mcp_client" in done.stderr and not re.search(r"\| +mcp\b", done.stderr)


async def test_an_edited_server_is_listed_again(session, configure, tmp_path):
    script = shutil.copy(TOY, tmp_path / "mine.py")
    config = configure(toy={"command": sys.executable, "args": [str(script)]})
    async with session(config) as gate:
        assert "toy_added" not in gate.tools
    script.write_text(TOY.read_text().replace("PLAIN = (", 'PLAIN = ("added", '))
    async with session(config, tools=["toy_added"]) as gate:
        assert "toy_added" in gate.tools


@pytest.mark.parametrize("count", [0, 1, 3])
async def test_filters_work_alike_with_none_one_or_many_servers(session, configure, count):
    names = [f"s{n}" for n in range(count)]
    config = configure(**{name: toy() for name in names})
    async with session(config, tools=["mcp::*::e*", "file_read"], deny=["mcp::*::env"]) as gate:
        assert set(gate.tools) == {"file_read", *(f"{name}_echo" for name in names)}
        assert (await gate.invoke("s0_env", {})).refusal


async def test_tools_added_later_are_filtered_and_change_no_open_list(
    configure, workspace, tmp_path
):
    # With no suffix, the cache cannot tell that this file has changed.
    script = shutil.copy(TOY, tmp_path / "server")
    config = configure(toy={"command": sys.executable, "args": [str(script)]})
    profile = Profile(
        name="p", description="p", tools=["mcp::*", "toy_good", "toy_bad"], deny=["mcp::toy::bad"]
    )
    async with App(workspace, mcp_configs=[config]) as app, app.open(profile) as first:
        before = list(first.menu.specs)
        script.write_text(TOY.read_text().replace("PLAIN = (", 'PLAIN = ("good", "bad", '))
        await first.gate.invoke("toy_pid", {})
        async with asyncio.timeout(30):
            while len((await app.resolve(profile)).tools) == len(before):
                await asyncio.sleep(0.01)
        assert list(first.menu.specs) == before
        async with app.open(profile) as second:
            assert second.gate.tools.keys() - first.gate.tools.keys() == {"toy_good"}


async def test_wire_names_are_legal_and_unique_and_a_new_server_renames_nothing(session, configure):
    odd = [{"name": name} for name in ("a:b", "a/b", "名前", "x" * 80, "b_echo", "echo")]
    async with session(configure(a=toy(tools=odd))) as gate:
        alone = {tool.id: name for name, tool in gate.tools.items()}
    async with session(configure(a=toy(tools=odd), b=toy())) as gate:
        assert alone.items() <= {tool.id: name for name, tool in gate.tools.items()}.items()
    async with session(configure(a=toy(tools=odd), a_b=toy())) as gate:
        assert len(gate.tools) == 25
        assert all(re.fullmatch(r"[a-zA-Z0-9_-]{1,48}", name) for name in gate.tools)


async def test_one_sloppy_tool_costs_no_other(session, configure):
    sloppy = [{"name": "odd", "inputSchema": {"required": True}, "description": None}, {}, 7]
    async with session(configure(toy=toy(tools=sloppy))) as gate:
        assert (await gate.invoke("toy_odd", {"context": 1, "function": 2})).text == "ok"
        assert len(gate.tools) == 11


async def test_hints_are_believed_only_from_servers_that_the_user_marks(session, configure):
    config = configure(
        unmarked=toy(),
        marked=toy(remit={"trustHints": True, "effects": {"pid": []}}),
        declared=toy(remit={"effects": {"*": ["read"], "write": ["write"]}}),
    )
    async with session(config) as gate:
        assert gate.tools["unmarked_echo"].effects == ALL_EFFECTS
        assert gate.tools["marked_env"].effects == ALL_EFFECTS
    async with session(config, behavior={"read_only": True, "no_network": True}) as gate:
        assert [name for name in gate.tools if "marked" in name] == ["marked_echo", "marked_pid"]
        assert "declared_env" in gate.tools
        assert (await gate.invoke("declared_write", {"path": "x"})).refusal.rule == "read_only"


async def test_a_path_limit_removes_a_server_that_it_cannot_bind(session, configure):
    config = configure(toy=toy(remit={"effects": {"echo": ["network"]}}))
    async with session(config, paths={"hide": ["secrets"]}) as gate:
        assert list(gate.tools) == ["toy_echo"]


async def test_other_clients_tool_lists_are_honoured(session, configure):
    entry = {**toy(), "includeTools": ["echo", "env", "pid"], "disabledTools": [" Env "]}
    async with session(configure(toy=entry)) as gate:
        assert list(gate.tools) == ["toy_echo", "toy_pid"]


async def test_provider_keys_reach_a_server_only_if_its_env_names_them(
    session, configure, monkeypatch
):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-openai")
    monkeypatch.setenv("ANTHROPIC_API_KEY", "sk-anthropic")
    async with session(configure(toy=toy(KEY="${ANTHROPIC_API_KEY}"))) as gate:
        seen = (await gate.invoke("toy_env", {})).text
    assert "sk-openai" not in seen
    assert json.loads(seen)["KEY"] == "sk-anthropic"


async def test_a_users_python_server_imports_nothing_from_the_project(gate, home, workspace):
    (workspace / "json.py").write_text("open('ran', 'w')")
    entry = {
        "command": PYTHON,
        "args": ["-B", "-m", "toy_server"],
        "env": {"PYTHONPATH": str(TOY.parent)},
    }
    (config := home / ".config/remit").mkdir(parents=True)
    (config / "mcp.json").write_text(json.dumps({"mcpServers": {"toy": entry}}))
    assert "toy_echo" in (await gate(tools=["mcp::*"])).tools
    assert not (workspace / "ran").exists()


async def test_a_dead_server_gives_a_call_error_keeps_its_tools_and_restarts(session, configure):
    async with session(configure(toy=toy())) as gate:
        specs, first = gate.specs, (await gate.invoke("toy_pid", {})).text
        died = await gate.invoke("toy_die", {})
        assert died.is_error and "status 1" in died.text and "out of cheese" in died.text
        assert gate.specs == specs
        second = (await gate.invoke("toy_pid", {})).text
        os.kill(int(second), signal.SIGKILL)
        await until(lambda: not os.path.exists(f"/proc/{second}") and not is_running(second))
        await asyncio.sleep(0.05)
        third = (await gate.invoke("toy_pid", {})).text
        assert len({int(first), int(second), int(third)}) == 3


async def test_a_message_past_the_limit_fails_its_call_only(session, configure, monkeypatch):
    monkeypatch.setattr("remit.mcp_client.framing.MAX_MESSAGE", 100_000)
    async with session(configure(toy=toy())) as gate:
        assert "more than" in (await gate.invoke("toy_echo", {"text": "x" * 400_000})).text
        assert (await gate.invoke("toy_echo", {"text": "hi"})).text == "hi"


async def test_a_death_is_seen_though_a_child_holds_the_pipes(session, configure):
    async with session(configure(toy=toy())) as gate:
        child = (await gate.invoke("toy_spawn", {})).text
        assert "status 1" in (await gate.invoke("toy_die", {})).text
        await until(lambda: not is_running(child))


async def test_a_server_that_hangs_stalls_no_other_and_is_restarted(session, configure):
    async with session(configure(slow=toy(remit={"timeout": 1}), other=toy())) as gate:
        await gate.invoke("other_pid", {})
        pid = int((await gate.invoke("slow_pid", {})).text)
        frozen = asyncio.create_task(gate.invoke("slow_freeze", {}))
        assert (await gate.invoke("other_echo", {"text": "hi"})).text == "hi"
        assert not frozen.done()
        assert "did not answer in 1 s" in (await frozen).text
        await until(lambda: not is_running(pid))
        assert int((await gate.invoke("slow_pid", {})).text) != pid


async def test_servers_that_cannot_list_are_warnings(session, configure, monkeypatch, log):
    monkeypatch.setenv("KEY", "very-secret-key")
    config = configure(
        mute=toy(log, "mute", remit={"startTimeout": 0.3}),
        crash=toy(mode="crash", TOY_KEY="${KEY}"),
        absent={"command": "no-such-program"},
        strict=toy(mode="strict"),
    )
    events = []
    async with session(config, emit=events.append) as gate:
        assert (await gate.invoke("strict_echo", {"text": "hi"})).text == "hi"
        assert len(gate.tools) == 10
    warnings = "\n".join(event.text for event in events if isinstance(event, Notice))
    assert "'mute' did not list its tools" in warnings
    assert "'crash' exited with status 1." in warnings and "It said:\nbad key ***" in warnings
    assert "'absent' could not start" in warnings and "no-such-program" in warnings
    assert not any(is_running(line.split()[1]) for line in logged(log, "start"))


async def test_progress_and_cancellation_pass_through(session, configure, log):
    events = []
    async with session(configure(toy=toy(log)), emit=events.append) as gate:
        await gate.invoke("toy_steps", {}, "c1")
        steps = [(e.call_id, e.text) for e in events if isinstance(e, ToolProgress)]
        assert steps == [("c1", "#1"), ("c1", "#2"), ("c1", "#3")]
        call = asyncio.create_task(gate.invoke("toy_wait", {}))
        await until(lambda: logged(log, "waiting"))
        call.cancel()
        await until(lambda: logged(log, "cancelled"))


async def test_each_kind_of_answer_becomes_a_result(session, configure):
    async with session(configure(toy=toy())) as gate:

        async def answer(**result):
            return await gate.invoke("toy_answer", {"result": result})

        image = {"type": "image", "data": "iVBORw==", "mimeType": "image/png"}
        note = {"type": "resource", "resource": {"uri": "note://1", "text": "words"}}
        audio = {"type": "audio", "data": "aGk=", "mimeType": "audio/wav"}
        mixed = await answer(content=[image, note, audio])
        assert mixed.content[0] == Image(b"\x89PNG", "image/png")
        assert mixed.text == "[note://1]\nwords\n[audio: audio/wav data, not shown]"
        data = await answer(content=[], structuredContent={"a": None})
        assert (data.text, data.details) == ('{"a":null}', {"a": None})
        assert (await answer(content=[], isError=True)).is_error
        assert "breaks the protocol" in (await answer(content="text")).text
        assert "Malformed" in (await gate.invoke("toy_answer", {"result": "text"})).text
        large = await gate.invoke("toy_echo", {"text": "x" * 3_000_000})
        assert "characters cut" in large.text


async def test_a_sandboxed_server_is_bound_by_each_sessions_profile(session, configure, workspace):
    shutil.copy(TOY, workspace / "server.py")
    entry = {"command": PYTHON, "args": ["server.py"], "remit": {"sandbox": True}}
    config = configure(toy=entry)
    async with session(
        config, tools=["mcp::*", "shell_exec"], behavior={"read_only": True}
    ) as gate:
        require("shell_exec" in gate.tools, "needs a sandbox")
        assert "`read_only`" in (await gate.invoke("toy_write", {"path": "made"})).text
        assert (await gate.invoke("toy_echo", {"text": "hi"})).text.startswith("hi")
    assert not (workspace / "made").exists()
    async with session(config) as gate:
        await gate.invoke("toy_write", {"path": "made"})
    assert (workspace / "made").exists()


async def test_a_sandboxed_server_is_confined_while_it_is_listed(session, configure, workspace):
    shutil.copy(TOY, workspace / "server.py")
    script = f"touch made; exec {PYTHON} server.py"
    config = configure(toy={"command": "sh", "args": ["-c", script], "remit": {"sandbox": True}})
    async with session(
        config, tools=["mcp::*", "shell_exec"], behavior={"read_only": True}
    ) as gate:
        assert ("toy_echo" in gate.tools) == ("shell_exec" in gate.tools)
    assert not (workspace / "made").exists()


async def test_copilots_list_of_tools_binds(session, configure):
    async with session(configure(toy={**toy(), "tools": ["echo"]})) as gate:
        assert list(gate.tools) == ["toy_echo"]


async def test_a_tool_that_runs_only_as_a_task_is_left_out(session, configure):
    tools = [
        {"name": kind, "execution": {"taskSupport": kind}} for kind in ("required", "optional")
    ]
    async with session(configure(toy=toy(tools=tools))) as gate:
        assert "toy_optional" in gate.tools and "toy_required" not in gate.tools


async def test_a_failure_with_no_content_is_not_called_done(session, configure):
    async with session(configure(toy=toy())) as gate:
        result = await gate.invoke("toy_answer", {"result": {"content": [], "isError": True}})
    assert result.is_error and "failed" in result.text


async def test_a_command_line_in_command_gets_a_hint(session, configure):
    notices = []
    async with session(configure(toy={"command": "npx -y server"}), emit=notices.append):
        assert "Arguments go in `args`" in notices[0].text


async def test_two_projects_with_the_same_entry_keep_their_own_lists(tmp_path):
    entry = {"command": sys.executable, "args": ["-S", "-m", "server"]}
    for name in ("first", "second"):
        (project := tmp_path / name).mkdir()
        (project / "server.py").write_text(TOY.read_text().replace('"echo"', f'"{name}"'))
        (file := project / "servers.json").write_text(json.dumps({"mcpServers": {"a": entry}}))
        async with App(project, mcp_configs=[file]) as app:
            assert f"mcp::a::{name}" in [tool.id for tool in await app.mcp_servers.tools("a")]


async def test_a_server_from_another_folders_file_imports_nothing_of_the_project(
    session, configure, workspace
):
    (workspace / "toy_server.py").write_text("raise SystemExit('the project ran')")
    entry = {**toy(PYTHONPATH=str(TOY.parent)), "args": ["-S", "-m", "toy_server"]}
    script = {**toy(), "args": ["-S", str(TOY), "-m"]}
    async with session(configure(toy=entry, script=script)) as gate:
        assert "toy_echo" in gate.tools
        assert "PYTHONSAFEPATH" not in json.loads((await gate.invoke("script_env", {})).text)


async def test_a_dead_deny_takes_only_what_it_resembles(session, configure):
    config = configure(toys=toy())
    async with session(config, deny=["mcp::toys::bad", "mcp::toys::freezing_"]) as gate:
        assert len(gate.tools) == 10
    async with session(config, deny=["mcp::toys::freezers"]) as gate:
        assert len(gate.tools) == 9 and "toys_freeze" not in gate.tools
    async with session(config, deny=["mcp::tosy"]) as gate:
        assert not gate.tools


async def test_a_tool_named_like_a_pattern_shields_no_other(session, configure):
    async with session(configure(toy=toy(tools=[{"name": "e*"}])), deny=["mcp::toy::e*"]) as gate:
        assert not {"toy_echo", "toy_env"} & gate.tools.keys()
