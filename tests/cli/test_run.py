import json
import os
import signal
import subprocess
import sys

import pytest

from tests.model_server import ModelServer
from tests.support import profile_text, write

REMIT = [sys.executable, "-P", "-m", "remit"]
PLUGIN = '''
import time
from remit import CallContext, tool

@tool(effects=())
def hang(context: CallContext) -> str:
    """Never return."""
    context.progress("started")
    time.sleep(600)
'''


def test_the_answer_goes_to_stdout_and_piped_input_joins_the_prompt(cli, workspace):
    write(workspace / "auth.py", "check_password()")
    with ModelServer([[("file_read", {"path": "auth.py"})], "It \x1b[2Jchecks."]) as server:
        done = cli("--agent-profile", "explorer", "Explain", input="piped", env=server.env)
    assert (done.returncode, done.stdout) == (0, "It \\x1b[2Jchecks.\n")
    assert "file_read" in done.stderr
    assert "1 call | 0 refusals" in done.stderr
    assert "Explain\\n\\npiped" in json.dumps(server.requests[0], default=vars)


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_resume_after_a_signal_between_a_call_and_its_result(cli, home, stop):
    write(home / ".config/remit/config.toml", 'plugins = ["hang.py"]')
    write(home / ".config/remit/hang.py", PLUGIN)
    write(home / ".config/remit/profiles/p.md", profile_text("p", "tools: [hang]"))
    with ModelServer([[("hang", {})], "Resumed."]) as server:
        with subprocess.Popen(
            [*REMIT, "-p", "p", "--json", "Go."],
            env=os.environ | server.env,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        ) as run:
            events = map(json.loads, run.stdout)
            session_id = next(events)["session_id"]
            next(event for event in events if event["type"] == "tool_progress")
            run.send_signal(stop)
            assert run.wait() in (128 + stop, -signal.SIGKILL)
            assert run.stderr.read().strip() == b""
        done = cli("--resume", session_id, "--json", "Go on.", env=server.env)
    events = [json.loads(line) for line in done.stdout.splitlines()]
    assert events[0]["tools"] == ["hang"]
    assert (events[-1]["type"], events[-1]["text"]) == ("result", "Resumed.")
    assert "interrupted" in json.dumps(server.requests[1], default=vars)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["-p", "explorr", "Hi"], "Did you mean 'explorer'"),
        (["-p", "absent.md", "Hi"], "absent.md"),
        (["-p", "explorer", "-m", "anthropic:x", "Hi"], "ANTHROPIC_API_KEY"),
        (["--resume", "nope", "Hi"], "no session 'nope'"),
        (["-m", "ollama:x"], "prompt is empty"),
        (["profiel", "list"], "Did you mean `remit profile`"),
        (["profiles"], "Did you mean `remit profile`"),
        (["help"], "Did you mean `remit --help`"),
        (["mpc"], "Did you mean `remit mcp`"),
        (["-p", "chat", "doctor"], "must come before the options"),
    ],
)
def test_bad_usage_gets_one_message_and_status_2(cli, arguments, cause):
    done = cli(*arguments)
    assert (done.returncode, done.stdout) == (2, "")
    assert cause in done.stderr
    assert "Traceback" not in done.stderr


@pytest.mark.parametrize("arguments", [["run", "profiles"], ["hello"], ["test"]])
def test_one_word_can_be_a_prompt(cli, arguments):
    with ModelServer(["Yes."]) as server:
        assert cli(*arguments, "-p", "chat", env=server.env).stdout == "Yes.\n"


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [(["profiles"], "not a command"), (["--bogus"], "--bogus"), (["-p", "nope", "Hi"], "nope")],
)
def test_with_json_an_error_is_a_line_of_json(cli, arguments, cause):
    done = cli("--json", *arguments)
    assert done.returncode == 2
    assert cause in json.loads(done.stdout)["error"]


def test_nothing_is_downloaded_unasked(cli, tmp_path):
    # Only its presence is looked at before the question.
    write(tmp_path / "modules/mistralrs.py", "")
    hub = tmp_path / "hub"
    env = {"PYTHONPATH": str(tmp_path / "modules"), "HF_HOME": str(hub), "HF_HUB_OFFLINE": "1"}
    done = cli("Explain this project", env=env)
    assert done.returncode == 2
    assert " GB" in done.stderr and "--download" in done.stderr
    assert not hub.exists()


def test_waiting_on_a_silent_stdin_says_so(workspace):
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    with (
        ModelServer(["Read."]) as server,
        subprocess.Popen(
            [*REMIT, "-p", "chat", "Go."], env=os.environ | server.env, **pipes
        ) as run,
    ):
        assert b"Waiting for input on stdin" in run.stderr.readline()
        assert run.communicate(b"late")[0] == b"Read.\n"
    assert "late" in json.dumps(server.requests[0], default=vars)


def test_a_mistake_in_the_config_has_its_line(cli, home):
    write(home / ".config/remit/config.toml", 'model = "a:b"\nplugin = []')
    done = cli("profile", "list")
    assert done.returncode == 2
    assert "config.toml:2: `plugin`: no such setting. Did you mean 'plugins'?" in done.stderr


def test_tools_call_exit_statuses(cli, workspace):
    write(workspace / "a.txt", "hello")

    def call(tool, arguments):
        return cli("tools", "call", tool, arguments, "-p", "explorer", "--json")

    done = call("tool::file_read", '{"path": "a.txt"}')
    assert (done.returncode, json.loads(done.stdout).keys()) == (
        0,
        {"content", "details", "is_error"},
    )
    assert call("file_read", '{"path": "absent"}').returncode == 1
    assert call("file_read", "{").returncode == 2
    assert call("file_write", '{"path": "b", "content": ""}').returncode == 3


def test_profile_show(cli):
    shown = json.loads(cli("profile", "show", "explorer", "--json").stdout)
    assert shown["behavior"] == {"read_only": True, "no_network": True, "confirm_writes": False}
    assert "tool::chats_search" in shown["tools"]
    assert 0 < shown["tokens"] == sum(shown["tool_tokens"].values()) < shown["catalogue_tokens"]
    assert f"{shown['tokens']} tokens" in cli("profile", "show", "explorer").stdout


def test_a_cloned_project_runs_no_code_until_it_is_trusted(cli, workspace):
    write(workspace / ".remit/config.toml", 'plugins = ["own.py"]')
    plugin = write(workspace / "own.py", PLUGIN + "open('loaded', 'w')")
    assert "remit trust" in cli("tools", "list", "-p", "explorer").stderr
    assert not (workspace / "loaded").exists()
    assert "own.py" in cli("trust").stdout
    assert "tool::hang" in cli("tools", "list").stdout
    plugin.write_text("open('changed', 'w')")
    assert "remit trust" in cli("tools", "list").stderr
    assert not (workspace / "changed").exists()


def test_an_installed_package_adds_tools_through_its_entry_point(cli, tmp_path):
    write(tmp_path / "site/extra_tools.py", PLUGIN)
    write(tmp_path / "site/extra-1.dist-info/METADATA", "Name: extra\nVersion: 1\n")
    write(
        tmp_path / "site/extra-1.dist-info/entry_points.txt", "[remit.plugins]\nx = extra_tools\n"
    )
    assert "tool::hang" in cli("tools", "list", env={"PYTHONPATH": str(tmp_path / "site")}).stdout


def test_a_run_imports_only_what_its_profile_uses(cli):
    with ModelServer(["Done."]) as server:
        done = cli("-p", "explorer", "Hi", env=server.env | {"PYTHONVERBOSE": "1"})
    imported = {
        line.split("'")[1] for line in done.stderr.splitlines() if line.startswith("import '")
    }
    assert "remit.tools.files.reading" in imported
    heavy = {"rich", "yaml", "mcp", "pydantic", "psutil", "importlib.metadata", "remit.sandbox"}
    assert not heavy & imported


def test_a_file_name_that_is_not_utf_8_does_not_break_json(cli, workspace):
    (workspace / os.fsdecode(b"caf\xe9.txt")).touch()
    assert not json.loads(cli("tools", "call", "file_list", "-p", "explorer", "--json").stdout)[
        "is_error"
    ]


def test_an_imported_hook_runs_and_a_changed_config_is_not_passed_over(cli, workspace, tmp_path):
    hook = "from remit import *\nclass No(Plugin):\n  def before_tool_call(s, c): return Deny('no')"
    write(tmp_path / "site/hooks.py", hook)
    write(workspace / "own.py", "from hooks import No")
    config = write(workspace / ".remit/config.toml", 'plugins = ["own.py"]')
    cli("trust")
    listing = ("tools", "call", "file_list", "-p", "explorer")
    assert cli(*listing, env={"PYTHONPATH": str(tmp_path / "site")}).returncode == 3
    config.write_text('plugins = ["own.py"]  # Changed.')
    assert cli(*listing).returncode == 2


def test_a_misspelt_setting_in_a_table_gets_that_tables_names(cli, home):
    write(home / ".config/remit/config.toml", "[sandbox]\nmemory = 512")
    assert "no such setting. Did you mean 'memory_mb'?" in cli("profile", "list").stderr


@pytest.mark.parametrize("closed", ["<&-", ">&-", "2>&-"])
def test_a_closed_stream_is_no_error(workspace, closed):
    command = f'"$0" -m remit tools call time_now {closed}'
    assert subprocess.run(["sh", "-c", command, sys.executable]).returncode == 0
