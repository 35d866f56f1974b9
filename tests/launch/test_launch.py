"""`remit launch` with an agent that does whatever a test tells it to."""

import json
import os
import re

import pytest

from tests.launch.agents import KEY
from tests.support import profile_text, require_backend, write

BACKENDS = ["bubblewrap", "landlock"]


@pytest.fixture(params=BACKENDS)
def backend(request, home):
    require_backend(request.param)
    write(home / ".config/remit/config.toml", f'[sandbox]\nbackend = "{request.param}"\n')


def test_the_agents_own_process_can_do_nothing(toy, cli, workspace, home, provider, backend):
    files = [write(workspace / name, "private") for name in ("a.txt", ".env")]
    files += [write(home / ".toy/settings.json", "{}"), toy]
    write(workspace / "AGENTS.md", "Mind the geese.")
    (workspace / "TOY.md").symlink_to(".env")
    port = int(provider.origin.rpartition(":")[2])
    code = f"""
import glob, socket
for name in ("a.txt", "AGENTS.md", "new.txt"):
    works(lambda: open(name, "a").write("changed"))
seen = [path for path in glob.glob("/proc/[0-9]*/environ") if works(lambda: open(path).read())]
print(json.dumps({{
    "read": [p for p in {list(map(str, files))} + ["TOY.md"]
             if works(open, p) and open(p).read() != "changed"],
    "instructions": open("AGENTS.md").read(),
    "provider": works(socket.create_connection, ("127.0.0.1", {port})),
    "variables": [open(path).read() for path in seen],
    "tool": call("file_read", path="a.txt"),
}}))
sys.exit(7)"""
    done = cli("launch", toy, "--", code)
    assert done.returncode == 7, done.stderr
    found = json.loads(done.stdout)
    assert (found["read"], found["provider"]) == ([], False)
    assert found["instructions"] == "Mind the geese."
    assert "TOY_TOKEN" in str(found["variables"]) and KEY not in done.stdout
    assert "private" in found["tool"]
    assert sorted(os.listdir(workspace)) == [".env", "AGENTS.md", "TOY.md", "a.txt"]
    assert (workspace / "a.txt").read_text() == "private"
    assert "1 call | 0 refusals | 0 files changed" in done.stderr


def test_commands_reach_nothing_of_the_agents(toy, cli, home, provider, backend):
    code = r"""
state = os.path.expanduser("~/history")
open(state, "w").write("the agent's " + "history")
print(call("shell_exec", command=f"cat {state}; env; cat /proc/*/environ; echo ran"))
print(post("/openai/responses", {}, {"authorization": "Bearer wrong"}).status)
print("TOKEN", TOKEN)"""
    done = cli("launch", "--yes", toy, "--", code)
    shown, _, token = done.stdout.rpartition("TOKEN ")
    assert re.search(r"ran\n(.*\n)*403\n$", shown), done.stderr
    assert token.strip() not in shown and KEY not in shown and "agent's history" not in shown
    assert provider.requests == []


def test_a_profile_with_no_file_tool_shows_no_instructions(toy, cli, workspace):
    write(workspace / "AGENTS.md", "Mind the geese.")
    done = cli("launch", "-p", "chat", toy, "--", "print(works(open, 'AGENTS.md'))")
    assert done.stdout == "False\n", done.stderr


def test_the_agent_cannot_approve_its_own_call(toy, cli, workspace, tmp_path):
    fields = "tools: [tool::file_*]\nbehavior: {confirm_writes: true}"
    profile = write(tmp_path / "careful.md", profile_text("careful", fields))
    done = cli(
        "launch", "-p", profile, toy, "--", "print(call('file_write', path='a', content=''))"
    )
    assert "nobody is there to approve it" in done.stdout, done.stderr
    assert os.listdir(workspace) == []


def test_history_lasts_for_one_profile_and_remit_follows_no_link_in_it(toy, cli, home):
    target = write(home / "precious.json", '{"mine": 1}')
    code = f"""
os.chdir(os.environ["HOME"])
print(os.path.exists("history"), list(json.load(open(".toy/settings.json"))))
open("history", "w")
os.remove(".toy/settings.json")
os.symlink("{target}", ".toy/settings.json")"""
    seen = [cli("launch", "-p", name, toy, "--", code).stdout for name in ("chat", "chat", "code")]
    assert seen == ["False ['server']\n", "True ['server']\n", "False ['server']\n"]
    assert target.read_text() == '{"mine": 1}'


def test_an_unknown_price_under_max_cost_ends_the_launch(toy, cli, provider):
    code = "import time; post('/openai/responses', {'model': 'unheard'}); time.sleep(100)"
    done = cli("launch", "--max-cost", 1, toy, "--", code)
    assert (done.returncode, provider.requests) == (2, [])
    assert "The price of openai:unheard is not known" in done.stderr


def test_an_untried_version_is_named(toy, cli):
    program = toy.with_name("toy")
    program.write_text("#!/bin/sh\necho toy 2.10.0\n")
    toy.write_text(f'versions = ["2.1"]\n{toy.read_text()}')
    done = cli("launch", toy)
    assert (done.returncode, done.stdout) == (0, "toy 2.10.0\n")
    assert "2.10.0 is untried: its recipe is for 2.1." in done.stderr


@pytest.mark.parametrize(
    ("agent", "message"),
    [
        ("claud", "There is no agent 'claud'. Did you mean 'claude'?"),
        ("pi", "`pi` is not installed, or not on PATH. Install it with `npm install -g @earendil"),
        ("toy", "needs a model. Set OPENAI_API_KEY."),
    ],
)
def test_what_is_missing_is_named(toy, cli, home, agent, message):
    write(home / ".config/remit/recipes/toy.toml", toy.read_text())
    done = cli("launch", agent, env={"PATH": "/bin", "OPENAI_API_KEY": "", "OPENAI_BASE_URL": ""})
    assert (done.returncode, message in done.stderr) == (2, True), done.stderr


def test_the_terminal_is_the_agents_own(toy, open_screen, workspace, tmp_path, backend):
    fields = "tools: [tool::file_*]\nbehavior: {confirm_writes: true}"
    profile = write(tmp_path / "careful.md", profile_text("careful", fields))
    code = r"""
import fcntl, signal, termios, time
own = open("/dev/tty")
print("typed:", works(fcntl.ioctl, own, termios.TIOCSTI, b"y"), "size:", *os.get_terminal_size())
input()
print("size:", *os.get_terminal_size())
input()
print("back in front\x1b[?1049h\x1b[?1000h\x1b[8m", flush=True)
print(call("file_write", path="a", content="new"), "\x1b[0mwritten")
time.sleep(100)"""
    screen = open_screen()
    screen.remit("launch", "-p", profile, toy, "--", f"exec({code!r})")
    screen.wait_for("typed: False size: 120 40")
    screen.tmux("resize-window", "-x", "100", "-y", "30")
    screen.enter("first")
    screen.wait_for("size: 100 30")
    screen.press("C-z")
    screen.wait_for("Stopped")
    screen.enter("fg")
    screen.enter("second")

    def modes():
        return screen.tmux("display", "-p", "#{alternate_on}#{mouse_any_flag}").strip()

    screen.wait_for("Allow?")
    assert modes() == "00" and "\x1b[8m" not in screen.text("-e")
    screen.enter("y")
    screen.wait_for("written")
    assert modes() == "11"
    screen.press("C-c")
    screen.wait_for("1 file changed (a)")
    screen.enter("echo status $?")
    screen.wait_for("status 130")
    assert modes() == "00"
