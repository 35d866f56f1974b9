import asyncio
import json
import os
import re
import signal
import sys
from contextlib import asynccontextmanager, nullcontext
from pathlib import Path

import httpx2
import psutil
import uvicorn
from mcp import Client, StdioServerParameters
from mcp.client.streamable_http import streamable_http_client

from remit.app import App
from remit.gateway.http import HttpGateway
from remit.gateway.listener import bind

TOY = Path(__file__).with_name("toy_server.py")
REMIT = [sys.executable, "-m", "remit"]
VERSIONS = {"auto": "2026-07-28", "legacy": "2025-11-25"}
TOKEN = "a-token-for-the-tests"


def toy(log=None, mode=None, tools=None, remit=None, **env):
    given = {
        "TOY_LOG": log and str(log),
        "TOY_MODE": mode,
        "TOY_TOOLS": tools and json.dumps(tools),
    }
    entry = {"command": sys.executable, "args": ["-S", str(TOY)], "env": {**given, **env}}
    return {**entry, "remit": remit} if remit else entry


def write_profile(folder, **fields):
    file = folder / "test.md"
    header = json.dumps({"name": "test", "description": "A test", **fields})
    file.write_text(f"---\n{header}\n---\nAnswer in Welsh.\n")
    return str(file)


def logged(log, word):
    lines = log.read_text().splitlines() if log.exists() else []
    return [line for line in lines if line.startswith(word)]


def is_running(pid):
    try:
        return psutil.Process(int(pid)).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


async def until(condition):
    async with asyncio.timeout(30):
        while not condition():
            await asyncio.sleep(0.01)


def stdio_client(*arguments, **options):
    command, *rest = [*REMIT, "mcp", *map(str, arguments)]
    return Client(
        StdioServerParameters(command=command, args=rest, env=dict(os.environ)), **options
    )


@asynccontextmanager
async def http_client(url, token=TOKEN, **options):
    async with (
        httpx2.AsyncClient(headers={"Authorization": f"Bearer {token}"}, timeout=60) as http,
        Client(streamable_http_client(url, http_client=http), **options) as client,
    ):
        yield client


@asynccontextmanager
async def http_gateway(*arguments, token=TOKEN):
    """Run `remit mcp --http` on a free port, and yield its address."""
    process = await asyncio.create_subprocess_exec(
        *(*REMIT, "mcp", "--http", "--port", "0", *map(str, arguments)),
        env={**os.environ, "REMIT_MCP_TOKEN": token},
        stderr=asyncio.subprocess.PIPE,
    )
    try:
        said = ""
        while not (found := re.search(r"Serving .* at (\S+)", said)):
            line = await process.stderr.readline()
            assert line, said
            said += line.decode()
        yield found[1]
    finally:
        if process.returncode is None:
            process.send_signal(signal.SIGTERM)
        _, errors = await process.communicate()
    assert process.returncode == 143 and b"Traceback" not in errors, errors.decode()


@asynccontextmanager
async def serving(app, listener=None):
    """Serve an ASGI app on loopback, in this process, and yield its address."""
    listener = listener or bind("127.0.0.1", 0)
    config = uvicorn.Config(
        app, lifespan="off", log_config=None, timeout_graceful_shutdown=0, interface="asgi3"
    )
    server = uvicorn.Server(config)
    server.capture_signals = nullcontext
    task = asyncio.create_task(server.serve([listener]))
    try:
        yield f"http://127.0.0.1:{listener.getsockname()[1]}"
    finally:
        server.should_exit = True
        await task


@asynccontextmanager
async def mounted(workspace, *profiles, configs=(), **options):
    """Mount the gateway as a host does: the path names the profile and the token the user."""
    by_path = {f"/mcp/{profile.name}": profile for profile in profiles}
    async with App(workspace, mcp_configs=configs) as app:
        gateway = HttpGateway(app, **options)

        async def host(scope, receive, send):
            user = dict(scope["headers"])[b"authorization"].decode().removeprefix("Bearer ")
            await gateway.handle(scope, receive, send, profile=by_path[scope["path"]], user=user)

        async with serving(host) as url, gateway.run():
            yield f"{url}/mcp"
