"""The host while PostgreSQL restarts, and while it is itself being stopped."""

import asyncio
import time

import pytest

from remit import Profile
from remit.testing import call
from tests.model_server import ModelServer, Reply
from tests.postgres import postgres_server
from tests.server.helpers import client, events_of, finished, next_of, remit_serve, results, until

WRITER = Profile("writer", tools=["save"])


@pytest.fixture(scope="module")
def postgres():
    with postgres_server() as server:
        yield server


async def test_runs_go_on_after_a_restart_and_new_ones_are_refused_meanwhile(serve, postgres):
    waiting, release = [], asyncio.Event()

    async def step(request):
        if request.results:
            return request.results[0].text
        waiting.append(request)
        await release.wait()
        return call("file_write", path=request.history[0].text, content="x")

    async def both_wait():
        return len(waiting) == 2

    http = await serve([step] * 6, [WRITER], durable=True, database=postgres.create_database())
    plain = asyncio.create_task(http.post("/chat", json={"message": "plain"}))
    durable = (await http.post("/runs", json={"message": "durable"})).json()
    await until(both_wait)
    await asyncio.to_thread(postgres.stop)
    try:
        release.set()
        routes = ["POST /runs", "POST /chat", "GET /runs", f"GET /runs/{durable['id']}"]
        for route in [*routes, "GET /schedules", "GET /sessions", "GET /ready"]:
            async with asyncio.timeout(5):
                answer = await http.request(*route.split(), json={"message": "Refused."})
            assert answer.status_code == 503, route
        assert not plain.done()
    finally:
        await asyncio.to_thread(postgres.start)
    assert (await plain).json()["text"].startswith("Created plain")
    run = await finished(http, durable)
    assert (run["text"].startswith("Created durable"), run["interrupted"]) == (True, False)
    later = await finished(http, (await http.post("/runs", json={"message": "later"})).json())
    assert (later["status"], len(http.model.requests)) == ("done", 6)


async def test_during_an_outage_an_approved_call_waits_and_stop_works(
    serve, postgres, workspace, pause
):
    careful = Profile("careful", tools=["save"], behavior={"confirm_writes": True})
    steps = [pause, call("file_write", path="a", content="x"), "Done."]
    http = await serve(steps, [careful], database=postgres.create_database())
    async with http.stream("POST", "/stream", json={"message": "Wait.", "detach": True}) as first:
        waiting = (await next_of(events_of(first), "joined"))["session_id"]
    await pause.reached.wait()
    async with http.stream("POST", "/stream", json={"message": "Go.", "detach": True}) as second:
        events = events_of(second)
        path = f"/sessions/{(await next_of(events, 'joined'))['session_id']}"
        asked = await next_of(events, "approval")
        await asyncio.to_thread(postgres.stop)
        try:
            await http.post(f"{path}/answer", json={"id": asked["id"], "answer": True})
            assert (await http.post(f"/sessions/{waiting}/cancel")).status_code == 200
            await pause.cancelled.wait()
            await asyncio.sleep(0.5)
            assert not (workspace / "a").exists()
        finally:
            await asyncio.to_thread(postgres.start)
        assert results([event async for event in events])[0].startswith("Created a")
    calls = (await http.get("/audit", params={"kind": "call"})).json()
    assert [each["decision"] for each in calls] == ["approved"]


@pytest.mark.slow
@pytest.mark.parametrize("database", ["sqlite", "postgres", "postgres that is down"])
async def test_a_signal_stops_a_busy_host_with_no_traceback(workspace, postgres, database):
    options = () if database == "sqlite" else ("--database", postgres.create_database())
    hanging = Reply("Half an answer", break_after=3, hang=True)

    async def all_asked():
        return len(model.requests) == 2

    with (
        ModelServer([hanging] * 2) as model,
        remit_serve("-p", "chat", *options, env=model.env) as server,
    ):
        async with client(server.url) as http:
            await http.post("/runs", json={"message": "Hi"})
            plain = asyncio.create_task(http.post("/chat", json={"message": "Hi"}))
            # This client never sends the rest of its body.
            _, slow = await asyncio.open_connection(http.base_url.host, http.base_url.port)
            head = f"Host: localhost\r\nAuthorization: {http.headers['Authorization']}\r\n"
            slow.write(f"POST /chat HTTP/1.1\r\n{head}Content-Length: 9\r\n\r\n{{".encode())
            await until(all_asked)
            if down := database.endswith("down"):
                postgres.stop()
            try:
                await asyncio.sleep(1.5 * down)
                began = time.monotonic()
                server.process.terminate()
                assert (await plain).json()["status"] == "cancelled"
                assert await asyncio.to_thread(server.process.wait, 60) == 143
                assert time.monotonic() - began < 20
            finally:
                slow.close()
                if down:
                    postgres.start()
        assert "Traceback" not in server.log, server.log
