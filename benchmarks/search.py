"""Tool search: recall beside FastMCP's, tokens in the first request, and time a search.

The first run embeds 6,089 tools, which takes minutes; later runs read the vectors from --cache.
"""

import asyncio
import json
import os
import subprocess
import tempfile
import time
import zlib
from pathlib import Path
from statistics import mean, quantiles

from benchmarks.common import arguments, peer_python, private_home, report
from remit import Agent, Profile, ToolIndex
from remit.core.folders import default_folders
from remit.core.tokens import spec_tokens
from remit.core.tool import Tool
from remit.testing import ScriptedModel

SETS = ("livemcp", "metatool", "bfcl", "sealtools")
PEER = """
import json, logging, sys, time
from fastmcp.server.transforms.search.base import _extract_searchable_text
from fastmcp.server.transforms.search.bm25 import _BM25Index
from fastmcp.tools import Tool

logging.disable()
tools, queries = json.load(sys.stdin)
index = _BM25Index()
index.build([
    _extract_searchable_text(
        Tool(name=t["name"], description=t["description"], parameters=t["inputSchema"])
    )
    for t in tools
])
found, times = [], []
for query in queries:
    start = time.thread_time()
    found.append([tools[n]["name"] for n in index.query(query["query"], 10)])
    times.append(time.thread_time() - start)
json.dump([found, times], sys.stdout)
"""


def rows(path):
    return [json.loads(line) for line in path.read_bytes().splitlines()]


def run_peer(python, tools, queries):
    done = subprocess.run(
        [python, "-c", PEER],
        input=json.dumps([tools, queries]).encode(),
        env=private_home() | {"FASTMCP_TELEMETRY_MODE": "off"},
        stdout=subprocess.PIPE,
        check=True,
    )
    return json.loads(done.stdout)


def run_remit(tools, queries, cache, embeddings):
    os.environ["REMIT_EMBEDDINGS"] = "on" if embeddings else "off"
    index = ToolIndex(tools, cache=cache)
    if index.uses_embeddings != embeddings:
        raise SystemExit("This needs the embeddings extra and its model.")
    found, times = [], []
    for query in queries:
        start = time.thread_time()  # A search runs wholly on the calling thread.
        found.append(index.search(query["query"]))
        times.append(time.thread_time() - start)
    return found, times


def recall(queries, found, only_held_out=False):
    """No setting was chosen on the held-out queries, except in livemcp, which has too few."""
    return 100 * mean(
        len(set(query["gold"]) & set(names)) / len(set(query["gold"]))
        for query, names in zip(queries, found, strict=True)
        if not only_held_out or zlib.crc32(query["id"].encode()) % 2
    )


def p95(times):
    return 1000 * quantiles(times, n=20)[-1]


def ranking(data, peer, cache):
    sets = {n: (rows(data / n / "tools.jsonl"), rows(data / n / "queries.jsonl")) for n in SETS}
    theirs = {name: run_peer(peer, *sets[name]) for name in SETS}
    for embeddings, label, milliseconds in ((False, "words alone", 3), (True, "embeddings", 30)):
        scores = []
        for name, (tools, queries) in sets.items():
            found, times = run_remit(tools, queries, cache, embeddings)
            scores.append(recall(queries, found))
            figure = f"recall@10 %, {name}, {label}"
            report(figure, scores[-1], recall(queries, theirs[name][0]), higher_is_better=True)
            if name != "livemcp":
                report(f"{figure}, held-out half", recall(queries, found, True))
        target = 84 if embeddings else None
        report(f"recall@10 %, mean, {label}", mean(scores), None, target, higher_is_better=True)
        figure = f"search of {len(tools):,} tools, {label}, CPU ms at p95"
        report(figure, p95(times), target=milliseconds)
        report(figure, p95(times), p95(theirs[name][1]))
    their_mean = mean(recall(sets[name][1], theirs[name][0]) for name in SETS)
    print(f"FastMCP's mean recall@10 is {their_mean:.1f}%.")


def large_index(data, cache):
    tools = (rows(data / "sealtools/tools.jsonl") + rows(data / "bfcl/tools.jsonl"))[:5000]

    def seconds(definitions, folder, embeddings):
        os.environ["REMIT_EMBEDDINGS"] = embeddings
        start = time.process_time()
        ToolIndex(definitions, cache=folder)
        return time.process_time() - start

    report("index of 5,000 tools, words alone, CPU s", seconds(tools, cache, "off"))
    report("index of 5,000 tools, cached embeddings, CPU s", seconds(tools, cache, "on"))
    with tempfile.TemporaryDirectory() as empty:
        report("embedding a new tool, CPU ms", 1000 * seconds(tools[::50], empty, "on") / 100)


def livemcp_tools(data):
    return [
        Tool(
            print,
            name=f"mcp::{row['server']}::{row['name']}",
            description=row["description"] or "",
            parameters=row["inputSchema"],
        )
        for row in rows(data / "livemcp/tools.jsonl")
    ]


async def tokens(data, workspace):
    requests = [row["query"] for row in rows(data / "livemcp/queries.jsonl")]
    livemcp = Profile("livemcp", tools=livemcp_tools(data))
    for label, profile in (("livemcp", livemcp), ("default", "default"), ("full", "full")):
        model = ScriptedModel(["Done."] * len(requests))
        agent = Agent(profile, model, workspace=workspace)
        for request in requests:
            await agent.run(request)
        most = max(sum(map(spec_tokens, request.tools)) for request in model.requests)
        report(f"tokens of tools, {label}, most over {len(requests)} requests", most, target=2500)


def main():
    parser = arguments(__doc__)
    parser.add_argument("--cache", type=Path, default=default_folders().cache)
    options = parser.parse_args()
    if not options.shared:
        parser.error("--shared must name the folder that holds data/tool-search")
    data = options.shared / "data/tool-search"
    ranking(data, peer_python("fastmcp", "fastmcp", peers=options.peers.resolve()), options.cache)
    large_index(data, options.cache)
    with tempfile.TemporaryDirectory() as home, tempfile.TemporaryDirectory() as workspace:
        os.environ.update(
            REMIT_EMBEDDINGS="off", XDG_CONFIG_HOME=home, XDG_DATA_HOME=home, XDG_CACHE_HOME=home
        )
        asyncio.run(tokens(data, Path(workspace)))


if __name__ == "__main__":
    main()
