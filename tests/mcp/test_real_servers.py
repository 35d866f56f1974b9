"""Four reference servers behind the gateway, both official clients, and the conformance suite.

The npm parts need `npm install --prefix tests/mcp`.
"""

import asyncio
import json
import os
import re
import shutil
import subprocess
import sys
from functools import partial
from importlib.util import find_spec
from pathlib import Path

import pytest
from mcp import types

from remit import Profile
from remit.app import App
from remit.gateway.bearer import guarded
from remit.gateway.http import HttpGateway
from tests.mcp.helpers import (
    REMIT,
    TOKEN,
    VERSIONS,
    http_client,
    http_gateway,
    serving,
    stdio_client,
    toy,
    write_profile,
)
from tests.support import require

HERE = Path(__file__).parent
PACKAGES = HERE / "node_modules" / "@modelcontextprotocol"


def require_npm():
    require(shutil.which("node") and PACKAGES.exists(), "needs `npm install --prefix tests/mcp`")


def git_for_server():
    require(find_spec("mcp_server_git") and find_spec("mcp_server_time"), "needs the test extra")
    git = os.environ.get("REMIT_TEST_NEW_GIT", "git")
    version = re.findall(r"\d+", subprocess.check_output([git, "--version"], text=True))
    require(tuple(map(int, version[:2])) >= (2, 52), "mcp-server-git needs git 2.52 or later")
    return git


async def node(*arguments, cwd=None):
    process = await asyncio.create_subprocess_exec(
        "node", *arguments, stdout=subprocess.PIPE, cwd=cwd
    )
    return (await process.communicate())[0].decode()


async def through_python(connect, calls):
    questions, steps = [], []

    async def accept(context, params):
        questions.append(params.message)
        return types.ElicitResult(action="accept", content={})

    async def note(progress, total, message):
        steps.append([progress, total])

    async with connect(elicitation_callback=accept) as client:
        tools = (await client.list_tools()).tools
        results = await asyncio.gather(
            *(client.call_tool(*c, progress_callback=note) for c in calls)
        )
        return {
            "version": client.protocol_version,
            "instructions": client.instructions,
            "tools": [tool.name for tool in tools],
            "results": [result.model_dump(by_alias=True) for result in results],
            "steps": steps,
            "questions": questions,
        }


def check(seen, mode):
    assert seen["version"] == VERSIONS[mode]
    assert "Answer in Welsh." in seen["instructions"]
    assert "git_git_status" in seen["tools"] and "git_git_commit" not in seen["tools"]
    status, time, read, write, image, data, slow, commit = seen["results"]
    assert [result["isError"] for result in seen["results"]] == [False] * 7 + [True]
    assert "note.txt" in status["content"][0]["text"]
    assert "T21:00:00+09:00" in time["content"][0]["text"]
    assert read["content"][0]["text"] == "héllo"
    assert len(seen["questions"]) == 1 and "mcp::files::write_file" in seen["questions"][0]
    assert "new.txt" in write["content"][0]["text"]
    assert any(block.get("mimeType") == "image/png" for block in image["content"])
    assert "temperature" in data["structuredContent"]
    assert seen["steps"][0] == [1, 2] and "completed" in slow["content"][0]["text"]
    assert "rule `deny`" in commit["content"][0]["text"]


@pytest.mark.slow
async def test_real_servers_work_with_both_clients_on_both_protocols(
    workspace, tmp_path, configure
):
    require_npm()
    git = git_for_server()
    subprocess.run(["git", "init", "-q"], check=True)
    (workspace / "note.txt").write_text("héllo")
    servers = {
        "git": ["env", f"GIT_PYTHON_GIT_EXECUTABLE={git}", sys.executable, "-m", "mcp_server_git"],
        "time": [sys.executable, "-m", "mcp_server_time"],
        "all": ["node", f"{PACKAGES}/server-everything/dist/index.js"],
        "files": ["node", f"{PACKAGES}/server-filesystem/dist/index.js", "${workspaceFolder}"],
    }
    options = {"trustHints": True, "startTimeout": 120}
    config = configure(
        **{n: {"command": a[0], "args": a[1:], "remit": options} for n, a in servers.items()}
    )
    profile = write_profile(
        tmp_path,
        tools=["mcp::*"],
        deny=["mcp::git::git_commit"],
        behavior={"confirm_writes": True},
        tool_budget=0,
    )
    zones = {"source_timezone": "UTC", "time": "12:00", "target_timezone": "Asia/Tokyo"}
    calls = [
        ("git_git_status", {"repo_path": str(workspace)}),
        ("time_convert_time", zones),
        ("files_read_text_file", {"path": str(workspace / "note.txt")}),
        ("files_write_file", {"path": str(workspace / "new.txt"), "content": "new"}),
        ("all_get-tiny-image", {}),
        ("all_get-structured-content", {"location": "Chicago"}),
        ("all_trigger-long-running-operation", {"duration": 0.2, "steps": 2}),
        ("git_git_commit", {"repo_path": str(workspace), "message": "No"}),
    ]
    arguments = ["-p", profile, "--mcp-config", str(config)]

    async def through_typescript(mode, **transport):
        job = json.dumps({"mode": mode, "calls": calls, **transport})
        return json.loads(await node(HERE / "client.mjs", job))

    async with http_gateway(*arguments) as url:
        for mode in VERSIONS:
            check(await through_python(partial(http_client, url, mode=mode), calls), mode)
            check(await through_typescript(mode, url=url, token=TOKEN), mode)
    # On stdio each client has a gateway and servers of its own, so they run side by side.
    command, *rest = [*REMIT, "mcp", *arguments]
    by_python, by_typescript = await asyncio.gather(
        through_python(partial(stdio_client, *arguments, mode="legacy"), calls),
        through_typescript("auto", command=command, args=rest),
    )
    check(by_python, "legacy")
    check(by_typescript, "auto")
    assert (workspace / "new.txt").read_text() == "new"


@pytest.mark.slow
async def test_every_conformance_scenario_passes(workspace, configure):
    require_npm()
    schema = {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "$defs": {"address": {"type": "object"}},
        "properties": {"address": {"$ref": "#/$defs/address"}},
        "additionalProperties": False,
    }
    # The suite uses fixed names, which these servers' tools and prompts get from the gateway.
    config = configure(
        test={"command": sys.executable, "args": [str(HERE / "full_server.py")]},
        json=toy(tools=[{"name": "schema_2020_12_tool", "inputSchema": schema}]),
    )
    profile = Profile("p", tools=["mcp::*", "mcp::test::relay::*"], tool_budget=0)
    async with App(workspace, mcp_configs=[config]) as app:
        gateway = HttpGateway(app)
        guard = guarded(gateway, profile, TOKEN)

        async def with_token(scope, receive, send):
            # The suite has no way to send one.
            scope["headers"].append((b"authorization", f"Bearer {TOKEN}".encode()))
            await guard(scope, receive, send)

        async with serving(with_token) as url, gateway.run():
            suite = PACKAGES / "conformance/dist/index.js"
            report = await node(suite, "server", "--url", f"{url}/mcp", "--suite", "all")
    print(report.partition("SUMMARY")[2])
    failures = dict(re.findall(r"[✓✗] (\S+): \d+ passed, (\d+) failed", report))
    assert len(failures) == 32 and set(failures.values()) == {"0"}, report
