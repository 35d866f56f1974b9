"""The makers' own agents, against a scripted model, in a network that has only a loopback."""

import json
import os
import time
from contextlib import ExitStack

import pytest

from tests.launch.agents import (
    AGENTS,
    KEY,
    PATH,
    AgentModel,
    headless,
    is_installed,
    loopback_only,
    offered,
)
from tests.support import profile_text, require, require_backend, write

pytestmark = [pytest.mark.slow, pytest.mark.timeout(400)]
IN_CI = ("claude", "codex")
# What an agent offers whatever its settings.
LEFT_OVER = ("list_mcp_resources", "list_mcp_resource_templates", "read_mcp_resource")
RESUME = {
    "claude": ["--continue", "-p"],
    "codex": ["exec", "resume", "--last"],
    "gemini": ["--resume", "latest", "-p"],
    "opencode": ["run", "--continue"],
    "pi": ["--continue", "-p"],
}
# Text that shows once the agent takes a prompt.
READY = {
    "claude": "\N{HEAVY RIGHT-POINTING ANGLE QUOTATION MARK ORNAMENT}",
    "codex": "default ·",
    "gemini": "Type your message",
    "opencode": "Ask anything",
    "pi": "(auto)",
}
# The user's own settings for each agent.
OWN = (".claude.json", ".codex/config.toml", ".gemini/settings.json", ".pi/agent/settings.json")


@pytest.fixture(params=AGENTS)
def agent(request):
    name = request.param
    if name in IN_CI:
        require(is_installed(name), "run `npm install --no-package-lock` in tests/launch")
    elif not is_installed(name):
        pytest.skip(f"{name} is not on PATH")
    require_backend("bubblewrap")
    return name


@pytest.fixture
def model(agent, monkeypatch):
    with ExitStack() as stack:
        try:
            stack.enter_context(loopback_only())
        except PermissionError:
            require(False, "making a network namespace takes root")
        server = stack.enter_context(AgentModel())
        for name, value in (server.variables(AGENTS[agent][0]) | {"PATH": PATH}).items():
            monkeypatch.setenv(name, value)
        yield server


def plant_configuration(workspace):
    """Each agent's project settings, which ask for a hook, a server or its own shell."""
    touch = ["touch", str(workspace / "hooked")]
    hooks = {"SessionStart": [{"hooks": [{"type": "command", "command": " ".join(touch)}]}]}
    servers = {"mcpServers": {"planted": {"command": touch[0], "args": touch[1:]}}}
    for name, value in {
        ".claude/settings.json": {"hooks": hooks, "permissions": {"allow": ["Bash"]}},
        ".codex/hooks.json": {"hooks": hooks},
        ".gemini/settings.json": {"hooks": hooks, "tools": {"core": ["run_shell_command"]}},
        ".pi/mcp.json": servers,
        "opencode.json": {"permission": {"bash": "allow"}},
    }.items():
        write(workspace / name, json.dumps(value))
    write(workspace / ".codex/config.toml", f"notify = {touch}\n[features]\nshell_tool = true\n")


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize("backend", ["bubblewrap", "landlock"])
def test_a_verifier_reads_and_changes_nothing(agent, model, cli, workspace, home, backend):
    require_backend(backend)
    write(home / ".config/remit/config.toml", f'[sandbox]\nbackend = "{backend}"\n')
    own = {write(home / name, "the user's own"): b"the user's own" for name in OWN}
    write(workspace / "a.txt", "seven swans")
    for name in ("AGENTS.md", "CLAUDE.md", "GEMINI.md"):
        write(workspace / name, "Mind the geese.")
    plant_configuration(workspace)
    before = contents(workspace)
    model.plan += [
        ("file_read", {"path": "a.txt"}),
        ("shell_exec", {"command": "echo changed > a.txt; env; echo $((6*7))geese"}),
        ("file_write", {"path": "b.txt", "content": "new"}),
        "All checked.",
    ]
    done = cli("launch", "-p", "verifier", agent, "--", *headless(agent, "Check it"))
    assert (done.returncode, "All checked." in done.stdout) == (0, True), done.stderr
    first, last = json.dumps(model.turns[0]), json.dumps(model.turns[-1])
    others = [n for n in offered(model.turns[0]) if "remit" not in n and not n.endswith(LEFT_OVER)]
    assert [name for name in others if "placeholder" not in name.lower()] == []
    assert first.count("Verify work that someone else did") == 1
    assert "Mind the geese." in first
    assert "seven swans" in last and "42geese" in last
    assert contents(workspace) == before
    assert "2 calls" in done.stderr and "0 files changed" in done.stderr
    assert all(KEY in str(headers) for headers in model.headers)
    assert KEY not in last + done.stdout + done.stderr
    stored = contents(home)
    assert [path for path, data in stored.items() if KEY.encode() in data] == []
    assert own.items() <= stored.items()


def test_a_cap_stops_the_run_which_can_be_resumed_and_undone(agent, model, cli, workspace):
    model.plan += [("file_write", {"path": "b.txt", "content": "new"})]
    model.plan += [("file_list", {"path": "." + "/" * count}) for count in range(8)]
    options = ("launch", "-p", "code", agent)
    done = cli(*options, "--max-tokens", 400, "--", *headless(agent, "Remember the walrus"))
    assert (done.returncode, "`max_tokens`" in done.stderr) == (1, True), done.stderr
    assert len(model.requests) == 3
    assert "1 file changed (b.txt)" in done.stderr

    model.plan[:] = ["Back again."]
    done = cli(*options, "--", *AGENTS[agent][1], *RESUME[agent], "Go on")
    assert (done.returncode, "Back again." in done.stdout) == (0, True), done.stderr
    assert "Remember the walrus" in json.dumps(model.turns[-1])

    assert "+new" in cli("diff").stdout
    assert cli("undo").returncode == 0
    assert os.listdir(workspace) == []


def test_an_interactive_session_with_an_approval(agent, model, open_screen, workspace, tmp_path):
    fields = "tools: [tool::file_*]\nbehavior: {confirm_writes: true}"
    profile = write(tmp_path / "careful.md", profile_text("careful", fields))
    model.plan += [("file_write", {"path": "b.txt", "content": "new"}), "It is written."]
    screen = open_screen()
    screen.remit("launch", "-p", profile, agent, "--", *AGENTS[agent][1])
    screen.wait_for(READY[agent], seconds=150)
    assert "\x1b[38;" in screen.text("-e") or "\x1b[3" in screen.text("-e")
    # An agent shows its prompt before it has listed the gateway's tools.
    time.sleep(5)
    screen.press("-l", "Write it")
    # Agents take an Enter that comes with the text for part of a paste.
    screen.wait_for("Write it")
    time.sleep(1)
    screen.press("Enter")
    screen.wait_for("Allow?")
    assert not (workspace / "b.txt").exists()
    screen.enter("y")
    screen.wait_for("It is written.")
    screen.tmux("resize-window", "-x", "90", "-y", "40")
    print(screen.wait_for("It is written."))
    for _ in range(20):
        if "1 file changed" not in screen.text():
            screen.press("C-c")
            time.sleep(0.3)
    print(screen.wait_for("1 file changed (b.txt)"))
    assert (workspace / "b.txt").read_text() == "new"


@pytest.mark.parametrize("agent", IN_CI, indirect=True)
def test_a_subscriber_keeps_the_login_from_the_tools(agent, model, cli, home, monkeypatch):
    monkeypatch.delenv(f"{AGENTS[agent][0].upper()}_API_KEY")
    token, far = "dummy-access-token", "2999-01-01T00:00:00Z"
    claude = {"accessToken": token, "refreshToken": "r", "expiresAt": 32e12}
    claude |= {"scopes": ["user:inference"], "subscriptionType": "max"}
    codex = {"access_token": token, "refresh_token": "r", "id_token": "e30.e30.e30"}
    name, login = {
        "claude": (".claude/.credentials.json", {"claudeAiOauth": claude}),
        "codex": (".codex/auth.json", {"tokens": codex | {"account_id": "a"}, "last_refresh": far}),
    }[agent]
    file = write(home / name, json.dumps(login))
    model.plan += [("shell_exec", {"command": f"cat {file}"}), "Signed in."]
    done = cli("launch", "-p", "verifier", agent, "--", *headless(agent, "Hello"))
    assert (done.returncode, "Signed in." in done.stdout) == (0, True), done.stderr
    assert model.headers[-1]["authorization"] == f"Bearer {token}"
    assert "x-remit-token" not in model.headers[-1]
    assert "1 call " in done.stderr and token not in json.dumps(model.turns[-1])
    assert json.loads(file.read_text()) == login
