"""Two `remit serve` processes on one real PostgreSQL."""

import asyncio
from collections import Counter
from contextlib import ExitStack

import pytest

from tests.model_server import ModelServer
from tests.postgres import postgres_server
from tests.server.helpers import client, events_of, finished, next_of, remit_serve, until
from tests.support import write

# The first worker writes and then hangs, so its death leaves calls whose effect is unknown.
PLUGIN = '''
import asyncio, os
from remit import Profile, tool

@tool(effects={"write"})
async def record(name: str) -> str:
    """Add a line to the ledger."""
    with open("ledger", "a") as ledger:
        ledger.write(f"{name} {os.getpid()}\\n")
    await asyncio.sleep(600 if os.environ.get("HANG") and name.endswith("b") else 0.1)
    return "Recorded."

clerk = Profile("clerk", tools=[record, "ask_user"])
'''


def step(request):
    messages = request["messages"]
    said = [message["content"] for message in messages if message["role"] == "user"]
    answers = [message["content"] for message in messages if message["role"] == "tool"]
    if said[0] == "Ask.":
        return f"{len(answers[0])} characters" if answers else [("ask_user", {"question": "What?"})]
    if not said[0].startswith("job"):
        return " ".join(said)
    return (
        answers[-1] if len(answers) == 2 else [("record", {"name": said[0] + "ab"[len(answers)]})]
    )


@pytest.fixture
def replicas(workspace, home):
    write(home / ".config/remit/clerk.py", PLUGIN)
    write(home / ".config/remit/config.toml", 'plugins = ["clerk.py"]')
    with postgres_server() as postgres, ModelServer([step] * 1000) as model, ExitStack() as stack:
        options = ("-p", "clerk", "--database", postgres.address(), "--workers", "5")
        servers = [
            stack.enter_context(remit_serve(*options, env=model.env | {"HANG": hang}))
            for hang in ("yes", "")
        ]
        yield (*servers, postgres)


async def share_a_session(one, two):
    session_id = (await one.post("/chat", json={"message": "0"})).json()["session_id"]
    bodies = [{"message": str(number), "session_id": session_id} for number in range(1, 9)]
    posts = (
        http.post("/chat", json=body) for http, body in zip([one, two] * 4, bodies, strict=True)
    )
    answers = [answer.json()["text"].split() for answer in await asyncio.gather(*posts)]
    assert sorted(map(len, answers)) == list(range(2, 10))
    entries = (await two.get(f"/sessions/{session_id}")).json()["entries"]
    assert [entry["role"] for entry in entries] == ["user", "assistant"] * 9


async def signal_each_other(one, two):
    for route, expected in (("answer", ("done", "9000 characters")), ("cancel", ("cancelled", ""))):
        async with one.stream("POST", "/stream", json={"message": "Ask."}) as response:
            events = events_of(response)
            path = f"/sessions/{(await anext(events))['session_id']}"
            asked = (await next_of(events, "question"))["id"]
            unfit = await two.post(f"{path}/answer", json={"id": asked, "answer": True})
            sent = await two.post(f"{path}/{route}", json={"id": asked, "answer": "x" * 9000})
            assert (unfit.status_code, sent.status_code) == (400, 200)
            result = await next_of(events, "result")
            assert (result["status"], result["text"]) == expected


async def join_each_others_runs(one, two):
    async with one.stream("POST", "/stream", json={"message": "Ask.", "detach": True}) as response:
        path = f"/sessions/{(await anext(events_of(response)))['session_id']}"
    async with two.stream("GET", f"{path}/events") as response:
        events = events_of(response)
        assert (await anext(events))["message"] == "Ask."
        asked = (await next_of(events, "question"))["id"]
        await two.post(f"{path}/answer", json={"id": asked, "answer": "é" * 9000})
        assert (await next_of(events, "settled"))["answer"] == "é" * 9000
        assert (await next_of(events, "result"))["text"] == "9000 characters"
    assert (await two.get(f"{path}/events")).status_code == 204


async def test_replicas_share_sessions_and_finish_a_killed_workers_runs(replicas, workspace):
    doomed, survivor, postgres = replicas
    ledger = write(workspace / "ledger", "")

    async def caught_in_a_write():
        return ledger.read_text().count(f"b {doomed.process.pid}\n") == 5

    async with client(doomed.url) as one, client(survivor.url) as two:
        await share_a_session(one, two)
        await signal_each_other(one, two)
        await join_each_others_runs(one, two)
        posts = [one.post("/runs", json={"message": f"job{number}"}) for number in range(50)]
        runs = [answer.json() for answer in await asyncio.gather(*posts)]
        await until(caught_in_a_write)
        doomed.process.kill()
        runs = [await finished(two, run) for run in runs]
        assert {run["status"] for run in runs} == {"done"}
        assert sum("may or may not have taken effect" in run["text"] for run in runs) == 5
        written = Counter(line.split()[0] for line in ledger.read_text().splitlines())
        assert written == {f"job{number}{part}": 1 for number in range(50) for part in "ab"}

        postgres.stop()
        assert (await two.get("/ready")).status_code == 503
        assert (await two.get("/health")).status_code == 200
        assert (await two.post("/chat", json={"message": "Hi"})).status_code == 503
        postgres.start()
        run = (await two.post("/runs", json={"message": "Back."})).json()
        assert (await finished(two, run))["text"] == "Back."
