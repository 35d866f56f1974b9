"""`remit serve`, as a process."""

import re
import subprocess
import sys

from tests.model_server import ModelServer
from tests.server.helpers import ALICE, OWNER, client, events_of, next_of, remit_serve
from tests.support import require_backend, write


async def test_a_made_token_is_printed_and_a_signal_ends_open_streams(workspace):
    asking = [("ask_user", {"question": "Which?"})]
    with ModelServer([asking]) as model, remit_serve(env=model.env, token="") as server:
        url, token = server.url, re.search(r"Token: (\S+)", server.log)[1]
        assert url.startswith("http://127.0.0.1:")
        async with (
            client(url, token) as http,
            http.stream("POST", "/stream", json={"message": "Ask."}) as response,
        ):
            events = events_of(response)
            await next_of(events, "question")
            server.process.terminate()
            assert (await next_of(events, "result"))["status"] == "cancelled"
        assert server.process.wait(60) == 143
        assert "Traceback" not in server.log


async def test_no_tool_sees_a_token(workspace, home):
    require_backend("bubblewrap")
    tokens = write(workspace / "users.toml", f'[alice]\ntoken = "{ALICE}"\nprofiles = ["code"]')
    write(home / ".config/remit/config.toml", '[sandbox]\npass_env = ["*"]')
    calls = [("shell_exec", {"command": "env"}), ("file_read", {"path": "users.toml"})]
    with (
        ModelServer([calls, "Done."]) as model,
        remit_serve("-p", "code", "--tokens", tokens, env=model.env) as server,
    ):
        async with client(server.url) as http:
            async with http.stream("POST", "/stream", json={"message": "Look."}) as response:
                async for event in events_of(response):
                    if event["type"] == "start":
                        path = f"/sessions/{event['session_id']}/answer"
                    elif event["type"] == "approval":
                        await http.post(path, json={"id": event["id"], "answer": True})
            async with client(server.url, ALICE) as alice:
                assert (await alice.get("/sessions")).json() == []
        seen = model.bodies[-1].decode() + server.log
    assert "PATH=" in seen
    assert "is hidden" in seen
    assert OWNER not in seen
    assert ALICE not in seen


def test_a_mistake_at_the_start_is_one_message(cli):
    for arguments, env, status, cause in [
        (["-p", "explorr"], {}, 2, "Did you mean 'explorer'"),
        (["--host", "0.0.0.0"], {"REMIT_TOKEN": "short"}, 2, "easy to guess"),
        (["--database", "mysql://db/x"], {}, 2, "postgresql://"),
    ]:
        done = cli("serve", "--port", 0, *arguments, env=env)
        assert (done.returncode, cause in done.stderr) == (status, True), done.stderr
        assert "Traceback" not in done.stderr


def test_schemathesis_finds_no_server_error(workspace):
    examples = '[parameters]\n"body.profile" = "chat"\n"body.model" = "chat"'
    write(workspace / "schemathesis.toml", examples)
    with (
        ModelServer(["Hello."] * 5000) as model,
        remit_serve("-p", "chat", env=model.env) as server,
    ):
        command = [sys.executable, "-m", "schemathesis.cli", "run", f"{server.url}/openapi.json"]
        command += ["-H", f"Authorization: Bearer {OWNER}", "--seed", "1"]
        command += ["--checks", "not_a_server_error,response_schema_conformance"]
        command += ["--phases", "fuzzing", "--max-examples", "10"]
        done = subprocess.run(command, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        assert model.requests
        assert "Traceback" not in server.log


def test_dbos_and_the_mcp_sdk_are_not_loaded_before_they_are_used(workspace):
    script = """
import asyncio, sys
from remit.server import Host

async def main():
    async with Host(token="t").lifespan():
        print(sys.modules.keys() & {"dbos", "mcp"})

asyncio.run(main())
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "set()\n"
