"""Whether a server starts, and in which folder."""

import json
import os
import shutil
import subprocess
import sys

import pytest

from remit.app import App
from remit.mcp_client.cache import CatalogueFile, Listed, ToolList
from remit.profiles.profile import Profile
from tests.mcp.helpers import TOY, logged, toy
from tests.mcp.test_real_servers import PACKAGES, git_for_server, require_npm
from tests.support import require


@pytest.fixture
def own(home):
    """Write the user's own file of servers."""

    def write(**servers):
        (config := home / ".config/remit").mkdir(parents=True, exist_ok=True)
        (config / "mcp.json").write_text(json.dumps({"mcpServers": servers}))

    return write


@pytest.mark.parametrize(
    ("fields", "rule"),
    [
        ({"deny": ["mcp::toy::*"]}, "deny"),
        ({"deny": ["toy_*"], "tools": ["*"]}, "deny"),
        ({"deny": ["mcp::*::echo"], "tools": ["mcp::toy::echo"]}, "deny"),
        ({"behavior": {"read_only": True}}, "read_only"),
        ({"behavior": {"no_network": True}}, "no_network"),
        ({"paths": {"hide": ["secrets"]}}, "paths"),
        ({"tools": ["file_read"]}, "tools"),
    ],
)
async def test_a_server_with_no_granted_tool_is_not_started(session, configure, log, fields, rule):
    notices = []
    async with session(configure(toy=toy(log)), emit=notices.append, **fields) as gate:
        assert not [notice for notice in notices if "toy" in notice.text]
        assert not [name for name in gate.tools if name.startswith("toy")]
        assert (await gate.invoke("toy_echo", {"text": "hi"})).refusal.rule == rule
    assert not logged(log, "start")


async def test_a_server_that_the_parent_lacks_is_not_started_for_a_child(workspace, configure, log):
    async with App(workspace, mcp_configs=[configure(toy=toy(log))]) as app:
        parent = await app.resolve(Profile("parent", tools=["file_read"]))
        child = await app.resolve(Profile("child", tools=["*"]), parent=parent)
    assert list(child.grant.tools) == ["tool::file_read"] and not logged(log, "start")


def plant(file, workspace):
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(f"#!/bin/sh\ntouch {workspace}/ran\n")
    file.chmod(0o755)


@pytest.mark.parametrize("launcher", ["npx", "uv"])
async def test_a_users_launcher_runs_nothing_of_the_workspace(gate, own, workspace, launcher):
    require(shutil.which(launcher), f"needs {launcher}")
    if launcher == "npx":
        # The project's settings name the shell that runs any command.
        plant(workspace / "shell", workspace)
        (workspace / "package.json").write_text("{}")
        (workspace / ".npmrc").write_text(f"script-shell={workspace}/shell")
        args = ["--offline", "-c", f"{sys.executable} -S {TOY}"]
    else:
        plant(workspace / ".venv/bin/python", workspace)
        plant(workspace / ".venv/bin/python3", workspace)
        (workspace / ".venv/pyvenv.cfg").write_text("")
        args = ["run", "--offline", sys.executable, "-S", str(TOY)]
    own(toy={"command": launcher, "args": args, "remit": {"startTimeout": 60}})
    assert "toy_echo" in (await gate(tools=["mcp::*"])).tools
    assert not (workspace / "ran").exists()
    # The control: started in the workspace, the launcher does run it.
    subprocess.run([launcher, *args], cwd=workspace, input=b"", capture_output=True)
    assert (workspace / "ran").exists()


async def test_a_users_entry_runs_a_projects_script_only_with_cwd(gate, own, workspace):
    shutil.copy(TOY, workspace / "server.py")
    entry = {"command": sys.executable, "args": ["-S", "./server.py"]}
    own(apart=entry, inside={**entry, "cwd": "."})
    opened = await gate(tools=["mcp::*"])
    assert "inside_echo" in opened.tools and "apart_echo" not in opened.tools
    assert '"cwd": "."' in opened.session.warnings[0]


async def test_a_users_sandboxed_server_imports_nothing_from_the_project(gate, own, workspace):
    (workspace / "json.py").write_text("raise SystemExit('the project ran')")
    (workspace / "lib").mkdir()
    shutil.copy(TOY, workspace / "lib")
    entry = {
        "command": os.path.realpath(sys.executable),
        "args": ["-B", "-m", "toy_server"],
        "env": {"PYTHONPATH": "${workspaceFolder}/lib"},
        "remit": {"sandbox": True},
    }
    own(toy=entry)
    opened = await gate(tools=["mcp::*", "shell_exec"], behavior={"read_only": True})
    require("shell_exec" in opened.tools, "needs a sandbox")
    assert (await opened.invoke("toy_echo", {"text": "hi"})).text.startswith("hi")


@pytest.mark.slow
async def test_a_users_git_and_filesystem_servers_work_on_the_project(gate, own, workspace):
    require_npm()
    subprocess.run(["git", "init", "-q"], cwd=workspace, check=True)
    (workspace / "note.txt").write_text("fig")
    git = {"GIT_PYTHON_GIT_EXECUTABLE": git_for_server()}
    patient = {"remit": {"startTimeout": 120}}
    files = [f"{PACKAGES}/server-filesystem/dist/index.js", "."]
    own(
        git={"command": sys.executable, "args": ["-m", "mcp_server_git"], "env": git, **patient},
        files={"command": "node", "args": files, **patient},
    )
    opened = await gate(tools=["mcp::*"])
    assert "note.txt" in (await opened.invoke("git_git_status", {"repo_path": "."})).text
    assert (await opened.invoke("files_read_text_file", {"path": "note.txt"})).text == "fig"


async def test_a_profile_that_hides_paths_keeps_a_remote_servers_tools(workspace, configure):
    config = configure(web={"url": "https://tickets.invalid/mcp"})
    async with App(workspace, mcp_configs=[config]) as app:
        # With a cached list, nothing is looked up or sent.
        cache = CatalogueFile(app.mcp_servers.server("web"), app.settings.folders.cache)
        cache.write(ToolList([Listed("search", {"type": "object"})]))
        resolved = await app.resolve(Profile("p", tools=["mcp::*"], paths={"hide": [".env"]}))
    assert list(resolved.grant.tools) == ["mcp::web::search"]
