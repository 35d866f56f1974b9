"""Real hosts on loopback, in this process or in their own."""

import asyncio
import json
import os
import re
import subprocess
import sys
import tempfile
import time
from contextlib import asynccontextmanager, contextmanager
from pathlib import Path

import httpx2

from remit.gateway.listener import bind, serve_http
from tests.support import require_backend

OWNER, ALICE, BOB = (f"{name}-token-0123456789" for name in ("owner", "alice", "bob"))


def require_sandbox():
    require_backend("bubblewrap")


def bearer(token):
    return {"Authorization": f"Bearer {token}"}


def client(url, token=OWNER):
    # Loading the certificates would take longer than most tests.
    return httpx2.AsyncClient(
        base_url=url, headers=bearer(token), timeout=60, trust_env=False, verify=False
    )


@asynccontextmanager
async def serving(host):
    """Yield the owner's client."""
    with bind("127.0.0.1", 0) as listener:
        ready = asyncio.get_running_loop().create_future()
        work = serve_http(host, host.lifespan(), listener, lambda: ready.set_result(None))
        task = asyncio.create_task(work)
        try:
            done, _ = await asyncio.wait([task, ready], return_when=asyncio.FIRST_COMPLETED)
            done.pop().result()
            async with client(f"http://127.0.0.1:{listener.getsockname()[1]}") as http:
                yield http
        finally:
            task.cancel()
            await asyncio.wait([task])


class Process:
    """`remit serve`. It starts at once; `url` waits until it listens."""

    def __init__(self, arguments, env, log):
        self._log = Path(log.name)
        command = [sys.executable, "-P", "-m", "remit", "serve", "--port", "0", *arguments]
        self.process = subprocess.Popen(command, env=env, stdin=subprocess.DEVNULL, stderr=log)

    @property
    def log(self):
        return self._log.read_text()

    @property
    def url(self):
        while not (found := re.search(r"Serving .* at (\S+)\n", self.log)):
            assert self.process.poll() is None, self.log
            time.sleep(0.02)
        return found[1]


@contextmanager
def remit_serve(*arguments, env=None, token=OWNER):
    with tempfile.NamedTemporaryFile() as log:
        variables = os.environ | {"REMIT_TOKEN": token} | (env or {})
        server = Process(list(map(str, arguments)), variables, log)
        try:
            yield server
        finally:
            server.process.terminate()
            try:
                server.process.wait(30)
            finally:
                server.process.kill()


async def events_of(response):
    assert response.status_code == 200, await response.aread()
    async for line in response.aiter_lines():
        if line.startswith("data: "):
            yield json.loads(line.removeprefix("data: "))


async def stream(http, headers=None, **body):
    async with http.stream("POST", "/stream", json=body, headers=headers) as response:
        return [event async for event in events_of(response)]


async def next_of(events, kind):
    async for event in events:
        if event["type"] == kind:
            return event
    raise AssertionError(f"The stream ended with no {kind} event.")


def results(events):
    finished = (event for event in events if event["type"] == "tool_result")
    return ["\n".join(part["text"] for part in event["content"]) for event in finished]


async def until(check):
    """Poll an async function until it returns something."""
    async with asyncio.timeout(90):
        while not (found := await check()):
            await asyncio.sleep(0.05)
    return found


async def finished(http, run):
    async def check():
        now = (await http.get(f"/runs/{run['id']}")).json()
        return now["status"] not in ("queued", "running") and now

    return await until(check)
