"""500 streams at once on `remit serve`, beside agno's AgentOS. Both store sessions in SQLite."""

import asyncio
import json
import re
import resource
import statistics
import subprocess
import sys
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from pathlib import Path

import psutil
from pyreqwest.client import Client, ClientBuilder
from pyreqwest.exceptions import PyreqwestError

from benchmarks.common import arguments, free_port, peer_python, private_home, report
from benchmarks.scripted_server import scripted_server

AGENTS = Path(__file__).parent / "agents"
TOKEN = "benchmark-token-0123456789"
STREAMS, TURNS, DELTAS = 500, 3, 100


@asynccontextmanager
async def server(
    python: Path | None, env: dict[str, str], tools: int
) -> AsyncIterator[tuple[Client, psutil.Process]]:
    """Start Remit, or with a `python` agno, and wait until it answers."""
    port = free_port()
    env = private_home() | env | {"TOOLS": str(tools), "PORT": str(port), "REMIT_TOKEN": TOKEN}
    env |= {"MODEL": f"turns-{TURNS}", "PYTHONPATH": str(AGENTS)}
    config = Path(env["HOME"], ".config/remit/config.toml")
    config.parent.mkdir(parents=True, exist_ok=True)
    with config.open("a") as file:
        file.write('plugins = ["serve_remit"]')
    command = [sys.executable, "-m", "remit", "serve", "-p", "bench", "--port", str(port)]
    command += ["-m", f"openai:turns-{TURNS}"]
    if python:
        command = [str(python), str(AGENTS / "serve_agno.py")]
    builder = ClientBuilder().no_proxy().base_url(f"http://127.0.0.1:{port}/")
    quiet = dict.fromkeys(["stdout", "stderr"], subprocess.DEVNULL)
    with subprocess.Popen(command, env=env, cwd=env["HOME"], **quiet) as process:
        try:
            async with builder.default_headers(
                {"authorization": f"Bearer {TOKEN}"}
            ).build() as http:
                while process.poll() is None:
                    with suppress(PyreqwestError):
                        await http.get("health").build().send()
                        break
                    await asyncio.sleep(0.05)
                else:
                    raise SystemExit(f"{command} did not start.")
                yield http, psutil.Process(process.pid)
        finally:
            process.kill()


async def events(http: Client, agno: bool, message: str = "Go.") -> list[dict]:
    if agno:
        request = http.post("agents/bench/runs").form({"message": message, "stream": "true"})
    else:
        request = http.post("stream").body_json({"message": message})
    try:
        text = await (await request.build().send()).text()
    except PyreqwestError:
        return []
    return [json.loads(line[6:]) for line in text.splitlines() if line.startswith("data: ")]


async def is_whole(http: Client, agno: bool) -> bool:
    found = await events(http, agno)
    kinds = [event.get("type") or event.get("event") for event in found]
    calls = kinds.count("ToolCallCompleted" if agno else "tool_result")
    return calls == TURNS - 1 and found[-1].get("content" if agno else "text") == "Done."


async def load(python: Path | None, env: dict[str, str], tools: int) -> dict[str, float]:
    agno = python is not None
    async with server(python, env, tools) as (http, process):
        alone = []
        for _ in range(21):
            start = time.perf_counter()
            assert await is_whole(http, agno)
            alone.append(time.perf_counter() - start)
        start, cpu = time.perf_counter(), sum(process.cpu_times()[:2])
        whole = sum(await asyncio.gather(*(is_whole(http, agno) for _ in range(STREAMS))))
        return {
            "rate": whole * TURNS / (time.perf_counter() - start),
            "cpu": whole * TURNS / (sum(process.cpu_times()[:2]) - cpu),
            "failed": STREAMS - whole,
            "alone": statistics.median(alone) * 1000,
            "mb": process.memory_info().rss / 2**20,
        }


async def growth(env: dict[str, str]) -> None:
    """Memory must level off as runs finish. The first queued run loads DBOS."""

    async def stream(http: Client) -> None:
        assert await is_whole(http, False)

    async def queue(http: Client) -> None:
        run = await (await http.post("runs").body_json({"message": "Go."}).build().send()).json()
        while run["status"] != "done":
            assert run["status"] in ("queued", "running")
            await asyncio.sleep(0.2)
            run = await (await http.get(f"runs/{run['id']}").build().send()).json()

    async with server(None, env, 2) as (http, process):
        for kind, run, rounds in (("streams", stream, 40), ("queued runs", queue, 4)):
            sizes = []
            for _ in range(rounds):
                await asyncio.gather(*(run(http) for _ in range(32)))
                sizes.append(process.memory_info().rss / 2**20)
            for done in (rounds // 2, rounds):
                report(f"memory after {done * 32:,} finished {kind}, MB", sizes[done - 1])


async def lost_streams() -> int:
    """The model answers nobody until every stream is open, and then numbers each one's deltas."""
    everyone = asyncio.Barrier(STREAMS)

    async def model(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        head = await reader.readuntil(b"\r\n\r\n")
        body = await reader.readexactly(int(re.findall(rb"(?i)content-length: *(\d+)", head)[0]))
        name = json.loads(body)["messages"][-1]["content"]
        await everyone.wait()
        writer.write(b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\n\r\n")
        for number in range(DELTAS):
            finish = "stop" if number == DELTAS - 1 else None
            choice = {
                "index": 0,
                "delta": {"content": f"{name}.{number} "},
                "finish_reason": finish,
            }
            writer.write(f"data: {json.dumps({'choices': [choice]})}\n\n".encode())
            await asyncio.sleep(0.005)
        writer.write(b"data: [DONE]\n\n")
        writer.close()

    async def is_lost(http: Client, name: str) -> bool:
        expected = [f"{name}.{number} " for number in range(DELTAS)]
        found = await events(http, False, name)
        if [event["text"] for event in found if event["type"] == "text"] != expected:
            return True
        stored = await http.get(f"sessions/{found[-1]['session_id']}").build().send()
        return (await stored.json())["entries"][-1].get("text") != "".join(expected)

    async with await asyncio.start_server(model, "127.0.0.1", 0, backlog=2048) as listener:
        address = f"http://127.0.0.1:{listener.sockets[0].getsockname()[1]}/v1"
        env = {"OPENAI_BASE_URL": address, "OPENAI_API_KEY": "unused"}
        async with server(None, env, 2) as (http, _), asyncio.timeout(120):
            return sum(await asyncio.gather(*(is_lost(http, f"s{n}") for n in range(STREAMS))))


async def main() -> None:
    peers = arguments(__doc__).parse_args().peers
    agno = peer_python("agno-os", "agno[os,sqlite]", "openai", "uvicorn[standard]", peers=peers)
    _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(8192, hard) if hard > 0 else 8192, hard))
    lost = await lost_streams()
    report(f"{STREAMS} open streams of {DELTAS} deltas: failed or incomplete", lost, target=0)
    with scripted_server() as env:
        await growth(env)
        for tools in (2, 60):
            found = [await load(python, env, tools) for python in (None, agno)]
            for key, figure, target in (
                ("rate", f"{STREAMS} streams: turns a second", 2),
                ("cpu", f"{STREAMS} streams: turns a CPU second", None),
                ("mb", f"{STREAMS} streams: memory, MB", 2),
                ("alone", f"one stream of {TURNS} turns, ms", None),
            ):
                pair, higher = (each[key] for each in found), key in ("rate", "cpu")
                report(f"{tools} tools, {figure} (agno)", *pair, target, higher_is_better=higher)
            failed = found[0]["failed"]
            report(
                f"{tools} tools, streams that failed (agno: {found[1]['failed']})", failed, None, 0
            )


if __name__ == "__main__":
    asyncio.run(main())
