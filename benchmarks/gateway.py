"""Time the MCP gateway beside a FastMCP proxy, with stdio on both sides.

A bare JSON-RPC client drives both, so the figures hold no client library's time. The proxy keeps
one session to its servers, which is its fastest setting. The four real servers need the `test`
extra and `npm install --prefix tests/mcp`.
"""

import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.common import arguments, peer_python, private_home, report

PACKAGES = Path(__file__).parents[1] / "tests/mcp/node_modules/@modelcontextprotocol"
SERVER = """
import json, sys
listing = '{"tools": %s}' % open(sys.argv[1]).read()
hello = {"protocolVersion": "2025-11-25", "capabilities": {"tools": {}},
         "serverInfo": {"name": "bench", "version": "1"}}
results = {"initialize": json.dumps(hello), "tools/list": listing, "ping": "{}",
           "tools/call": '{"content": [{"type": "text", "text": "ok"}]}'}
for line in sys.stdin:
    request = json.loads(line)
    if "id" in request:
        result = results.get(request["method"])
        body = f'"result": {result}' if result else '"error": {"code": -32601, "message": "No"}'
        print('{"jsonrpc": "2.0", "id": %s, %s}' % (json.dumps(request["id"]), body), flush=True)
"""
PROXY = """
import asyncio, json, sys
from fastmcp import Client
from fastmcp.server import create_proxy

async def main():
    async with Client(json.load(open(sys.argv[1]))) as client:
        await create_proxy(client).run_async(show_banner=False, log_level="ERROR")

asyncio.run(main())
"""
PROFILE = "name = 'bench'\ndescription = 'Every MCP tool'\ntools = ['mcp::*']\n"


class Client:
    def __init__(self, argv):
        self.process = subprocess.Popen(
            argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
        )
        self.sent = 0
        info = {"name": "bench", "version": "1"}
        self.ask("initialize", protocolVersion="2025-11-25", capabilities={}, clientInfo=info)
        self.process.stdin.write(b'{"jsonrpc": "2.0", "method": "notifications/initialized"}\n')

    def ask(self, method, **params):
        """Return the result, and the milliseconds until its last byte."""
        self.sent += 1
        request = {"jsonrpc": "2.0", "id": self.sent, "method": method, "params": params}
        start = time.perf_counter()
        self.process.stdin.write(json.dumps(request).encode() + b"\n")
        self.process.stdin.flush()
        while True:
            line = self.process.stdout.readline()
            elapsed = (time.perf_counter() - start) * 1e3
            if (reply := json.loads(line)).get("id") == self.sent:
                assert not reply["result"].get("isError"), reply
                return reply["result"], elapsed

    def close(self):
        self.process.communicate(timeout=30)


def definitions(count, shared):
    text = {"type": "string", "description": "What to say back, in a few plain words."}
    schema = {"type": "object", "properties": dict.fromkeys(["text", "a", "b", "c"], text)}
    tools = [
        {"description": "Says the text back, and does nothing else. " * 5, "inputSchema": schema}
    ]
    real = shared and shared / "data/tool-search/livemcp/tools.jsonl"
    others = list(map(json.loads, real.read_text().splitlines())) if real else tools
    tools += [others[n % len(others)] for n in range(count - 1)]
    return [
        {"name": f"t{n}", "description": tool["description"], "inputSchema": tool["inputSchema"]}
        for n, tool in enumerate(tools)
    ]


def gateways(servers, peer):
    entries = {name: {"command": argv[0], "args": argv[1:]} for name, argv in servers.items()}
    Path("servers.json").write_text(json.dumps({"mcpServers": entries}))
    remit = [sys.executable, "-m", "remit", "mcp"]
    subprocess.run([*remit, "servers", "--mcp-config", "servers.json"], capture_output=True)
    return (
        [*remit, "-p", "./bench.toml", "--mcp-config", "servers.json"],
        [str(peer), "-c", PROXY, "servers.json"],
    )


def medians(rounds, *measures):
    """Take turns, so that a busy moment costs both alike."""
    samples = [[measure() for measure in measures] for _ in range(rounds)]
    return map(statistics.median, zip(*samples, strict=True))


def bench_server(count, shared):
    listing = Path(f"tools-{count}.json").resolve()
    listing.write_text(json.dumps(definitions(count, shared)))
    return {"bench": [sys.executable, "-S", "-c", SERVER, str(listing)]}


def calls_and_lists(count, shared, peer):
    clients = [Client(argv) for argv in gateways(bench_server(count, shared), peer)]

    def lister(client):
        return lambda: client.ask("tools/list")[1]

    def caller(client):
        tools = client.ask("tools/list")[0]["tools"]
        assert len(tools) == count
        name = next(tool["name"] for tool in tools if tool["name"] in ("t0", "bench_t0"))
        return lambda: statistics.median(
            client.ask("tools/call", name=name, arguments={"text": "hi"})[1] for _ in range(50)
        )

    report(f"Call among {count} tools, ms", *medians(15, *map(caller, clients)), 4)
    report(f"List of {count} tools, ms", *medians(5, *map(lister, clients)), 3)
    for client in clients:
        client.close()


def searching(count, shared, peer):
    """Under the default budget. Cold, the server's list is not cached, so it is asked for it."""
    remit, _ = gateways(bench_server(count, shared), peer)
    remit[remit.index("./bench.toml")] = "./search.toml"
    search = {"name": "tool_search", "arguments": {"query": "say the text back"}}
    call = {"name": "tool_call", "arguments": {"name": "bench_t0", "arguments": {"text": "hi"}}}
    shutil.rmtree(Path.home() / ".cache/remit")
    for cache in ("cold", "warm"):
        began = time.perf_counter()
        client = Client(remit)
        assert len(client.ask("tools/list")[0]["tools"]) < 20
        report(
            f"{count} tools, {cache}: start to first list, ms", (time.perf_counter() - began) * 1e3
        )
        for kind, params in (("search", search), ("call", call)):
            first, *later = (client.ask("tools/call", **params)[1] for _ in range(100))
            report(f"{count} tools, {cache}: first {kind}, ms", first)
            report(f"{count} tools, {cache}: a later {kind}, ms", statistics.median(later))
            report(f"{count} tools, {cache}: the slowest later {kind}, ms", max(later))
        client.close()


def starts(peer):
    servers = {
        "git": [sys.executable, "-m", "mcp_server_git"],
        "time": [sys.executable, "-m", "mcp_server_time"],
        "everything": ["node", f"{PACKAGES}/server-everything/dist/index.js"],
        "files": ["node", f"{PACKAGES}/server-filesystem/dist/index.js", os.getcwd()],
    }

    def start(argv):
        began = time.perf_counter()
        client = Client(argv)
        tools = client.ask("tools/list")[0]["tools"]
        elapsed = (time.perf_counter() - began) * 1e3
        client.close()
        assert {tool["name"].partition("_")[0] for tool in tools} == set(servers)
        return elapsed

    measures = [lambda argv=argv: start(argv) for argv in gateways(servers, peer)]
    report("Start to first list, four real servers, ms", *medians(3, *measures), 2)


def main():
    options = arguments(__doc__).parse_args()
    shared = options.shared and options.shared.resolve()
    peer = peer_python("fastmcp", "fastmcp", peers=options.peers.resolve())
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        Path("search.toml").write_text(PROFILE)
        Path("bench.toml").write_text(PROFILE + "tool_budget = 0\n")
        environment = private_home() | {"FASTMCP_TELEMETRY_MODE": "off", "REMIT_EMBEDDINGS": "off"}
        os.environ.clear()
        os.environ.update(environment)
        for count in (500, 5000):
            # With the last list pinned, the tools that this one adds would be held back.
            os.environ["XDG_DATA_HOME"] = f"{folder}/data-{count}"
            calls_and_lists(count, shared, peer)
        searching(5000, shared, peer)
        starts(peer)


if __name__ == "__main__":
    main()
