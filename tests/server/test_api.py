import asyncio
import base64
import gc
import json
import weakref

import httpx2
import pytest
from fastapi import FastAPI

from remit import ConfigError, Image, ModelError, Profile, dynamic_profile, tool
from remit.context.session import CallContext
from remit.server import Host, Limits
from remit.testing import ScriptedModel, call
from tests.model_server import ModelServer
from tests.server.helpers import (
    ALICE,
    OWNER,
    bearer,
    events_of,
    finished,
    next_of,
    require_sandbox,
    results,
    serving,
    stream,
    until,
)
from tests.support import write

CAREFUL = Profile("careful", tools=["save", "ask_user"], behavior={"confirm_writes": True})
WRITE = call("file_write", path="made.txt", content="x")


async def test_chat_answers_and_a_session_keeps_its_profile(serve, workspace):
    write(workspace / "notes.txt", "the plan")
    http = await serve([call("file_read", path="notes.txt"), "Read.", WRITE, "Tried."])
    first = (await http.post("/chat", json={"message": "Read.", "profile": "explorer"})).json()
    assert (first["text"], first["receipt"]["tools"]) == ("Read.", {"tool::file_read": 1})
    again = {"message": "Write.", "session_id": first["session_id"]}
    second = (await http.post("/chat", json=again)).json()
    assert len(second["receipt"]["refusals"]) == 1
    assert "the plan" in http.model.requests[2].results[0].text
    [listed] = (await http.get("/sessions")).json()
    assert (listed["profile"], listed["title"]) == ("explorer", "Read.")
    path = f"/sessions/{listed['id']}"
    assert len((await http.get(path)).json()["entries"]) == 8
    assert (await http.delete(path)).status_code == 200
    assert (await http.post("/chat", json=again)).status_code == 404


async def test_a_stream_has_the_events_that_the_command_line_prints(workspace, cli, monkeypatch):
    steps = [[("file_list", {})], "Done."]
    with ModelServer(steps) as model:
        printed = cli("-p", "explorer", "--json", "Go.", env=model.env).stdout
    with ModelServer(steps) as model:
        for name, value in model.env.items():
            monkeypatch.setenv(name, value)
        async with serving(Host(token=OWNER, durable=False)) as http:
            streamed = await stream(http, message="Go.", profile="explorer")
    anonymous = lambda events: [event | {"session_id": ""} for event in events]  # noqa: E731
    assert anonymous(streamed) == anonymous(map(json.loads, printed.splitlines()))


async def test_images_reach_the_model(serve):
    http = await serve(["Seen."], [CAREFUL])
    image = {"data": base64.b64encode(b"GIF89a").decode(), "media_type": "image/gif"}
    await stream(http, message="Look.", images=[image])
    assert http.model.requests[0].history[0].content[1] == Image(b"GIF89a", "image/gif")


@pytest.mark.parametrize("route", ["/chat", "/stream"])
async def test_bad_requests_name_their_cause_and_leave_no_session(serve, workspace, route):
    path = str(write(workspace / "wide.toml", 'name = "wide"\ndescription = "All"'))
    http = await serve()
    for body, status, cause in [
        (b"{", 400, "not valid"),
        (b'{"message": "\xff"}', 400, "not valid"),
        ({"message": " "}, 400, "empty"),
        ({"message": "", "retry": True}, 400, "retry"),
        ({"message": "Hi", "user": "bob"}, 400, "`user`"),
        ({"message": "Hi", "images": [{"data": "?"}]}, 400, "images[0].data"),
        ({"message": "Hi", "profile": "explorr"}, 404, "'explorer'"),
        ({"message": "Hi", "profile": path}, 404, "No profile"),
        ({"message": "Hi", "session_id": "no\0ne"}, 404, "no session"),
    ]:
        content = body if isinstance(body, bytes) else json.dumps(body)
        answer = await http.post(route, content=content)
        assert (answer.status_code, cause in answer.json()["error"]["message"]) == (status, True)
    assert (await http.get("/sessions")).json() == []


async def test_a_failed_run_keeps_its_session_and_a_fault_keeps_its_text(serve):
    http = await serve([ModelError("Overloaded."), ModelError("Again."), KeyError("dummy-secret")])
    answer = await http.post("/chat", json={"message": "Hi", "profile": "chat"})
    assert (answer.status_code, answer.json()["error"]["message"]) == (502, "Overloaded.")
    session_id = answer.json()["session_id"]
    last = (await stream(http, message="Hi", session_id=session_id))[-1]
    assert (last["status"], last["error"]) == ("failed", "Again.")
    last = (await stream(http, message="Hi", session_id=session_id))[-1]
    assert last["status"] == "failed"
    assert "dummy-secret" not in last["error"]


@pytest.mark.parametrize("allow", [True, False])
async def test_an_approval_takes_one_fitting_answer(serve, workspace, allow):
    http = await serve([WRITE, "Done."], [CAREFUL])
    async with http.stream("POST", "/stream", json={"message": "Write."}) as response:
        events = events_of(response)
        path = f"/sessions/{(await anext(events))['session_id']}/answer"
        asked = await next_of(events, "approval")
        for body, status in [
            ({"id": asked["call_id"], "answer": True}, 404),
            ({"id": asked["id"], "answer": "no"}, 400),
            ({"id": asked["id"], "answer": allow}, 200),
            ({"id": asked["id"], "answer": True}, 404),
        ]:
            assert (await http.post(path, json=body)).status_code == status
        await next_of(events, "result")
    assert (workspace / "made.txt").exists() == allow


async def test_questions_subagents_approvals_and_standing_approvals(serve, workspace):
    boss = Profile("boss", extends=CAREFUL, tools=["subagent"])
    spawn = [call("agent_spawn", agent_id="a", prompt="Write."), call("agent_wait", agent_id="a")]
    later = []

    def either(request):
        if request.history[0].text == "Write.":
            return "Written." if request.results else WRITE
        return later.pop(0)

    later += [call("ask_user", question="Which?"), spawn, WRITE, "Done.", WRITE, "Done."]
    http = await serve([either] * 8, [boss])
    async with http.stream("POST", "/stream", json={"message": "Go."}) as response:
        events = events_of(response)
        session_id = (await anext(events))["session_id"]
        for kind, agent, answer in [
            ("question", "", "Blue"),
            ("approval", "a", True),
            ("approval", "", "session"),
        ]:
            asked = await next_of(events, kind)
            assert asked["agent"] == agent
            body = {"id": asked["id"], "answer": answer}
            await http.post(f"/sessions/{session_id}/answer", json=body)
        assert (await next_of(events, "result"))["receipt"]["refusals"] == []
    assert http.model.requests[1].results[0].text == "Blue"
    again = await stream(http, message="Again.", session_id=session_id)
    assert again[-1]["receipt"]["tools"] == {"tool::file_write": 1}
    [child] = (await http.get(f"/sessions/{session_id}")).json()["children"]
    resumed = await http.post("/chat", json={"message": "Hi", "session_id": child["id"]})
    assert resumed.status_code == 409


async def test_an_unanswered_approval_expires(serve, workspace):
    http = await serve([WRITE, "No.", WRITE, "No."], [CAREFUL], limits=Limits(answer_seconds=0.01))
    events = await stream(http, message="Write.")
    assert "the request expired" in results(events)[0]
    assert [event["expired"] for event in events if event["type"] == "answer"] == [True]
    assert (await http.post("/chat", json={"message": "Write."})).json()["receipt"]["refusals"]
    assert not (workspace / "made.txt").exists()


async def test_cancelling_ends_the_stream_and_frees_the_session(serve, pause):
    http = await serve([pause, "Back."], [CAREFUL])
    async with http.stream("POST", "/stream", json={"message": "Go."}) as response:
        events = events_of(response)
        session_id = (await anext(events))["session_id"]
        await pause.reached.wait()
        assert (await http.delete(f"/sessions/{session_id}")).status_code == 409
        await http.post(f"/sessions/{session_id}/cancel")
        assert (await next_of(events, "result"))["status"] == "cancelled"
    assert (await stream(http, message="Go on.", session_id=session_id))[-1]["text"] == "Back."


async def test_a_client_that_leaves_cancels_its_run(serve, pause):
    http = await serve([pause], [CAREFUL])
    async with http.stream("POST", "/stream", json={"message": "Go."}):
        await pause.reached.wait()
    await asyncio.wait_for(pause.cancelled.wait(), 30)


async def test_a_detached_run_outlives_its_request_and_only_its_user_joins_it(serve, pause):
    http = await serve([pause], [CAREFUL])
    async with http.stream("POST", "/stream", json={"message": "Go.", "detach": True}) as response:
        joined = await anext(events_of(response))
    path = f"/sessions/{joined['session_id']}/events"
    assert (await http.get(path, headers=bearer(ALICE))).status_code == 404
    async with http.stream("GET", path) as one, http.stream("GET", path) as two:
        pause.release.set()
        first, second = [[event async for event in events_of(each)] for each in (one, two)]
    assert (first, first[0], first[-1]["text"]) == (second, joined, "Released.")
    assert (await http.get(path)).status_code == 204


@pytest.mark.parametrize("route", ["/chat", "/v1/chat/completions"])
async def test_a_client_that_gives_up_on_an_answer_cancels_its_run(serve, pause, route):
    http = await serve([pause], [CAREFUL])
    completion = {"model": "careful", "messages": [{"role": "user", "content": "Go."}]}
    body = {"message": "Go."} if route == "/chat" else completion
    waiting = asyncio.create_task(http.post(route, json=body))
    await pause.reached.wait()
    waiting.cancel()
    await asyncio.wait_for(pause.cancelled.wait(), 30)


async def test_requests_on_one_session_never_interleave(serve):
    async def echo(request):
        await asyncio.sleep(0.005)
        return request.history[-1].text

    http = await serve([echo] * 11, [CAREFUL])
    session_id = (await http.post("/chat", json={"message": "0"})).json()["session_id"]
    bodies = [{"message": str(number), "session_id": session_id} for number in range(1, 11)]
    await asyncio.gather(*(http.post("/chat", json=body) for body in bodies))
    entries = (await http.get(f"/sessions/{session_id}")).json()["entries"]
    assert [entry["role"] for entry in entries] == ["user", "assistant"] * 11
    assert [len(request.history) for request in http.model.requests] == list(range(1, 23, 2))


@pytest.mark.parametrize(("kept", "expected"), [(1, "[7]"), (0, "[]")])
async def test_a_shell_lives_between_requests_within_the_limit(serve, kept, expected):
    require_sandbox()
    steps = [call("shell_exec", command="export N=7"), "Set."]
    steps += [call("shell_exec", command='echo "[$N]"'), "Read."]
    http = await serve(steps, [Profile("sh", tools=["shell"])], limits=Limits(live_sessions=kept))
    session_id = (await stream(http, message="Set."))[0]["session_id"]
    assert expected in results(await stream(http, message="Get.", session_id=session_id))[0]


async def test_a_dynamic_profile_is_asked_again_on_each_request(serve):
    @dynamic_profile
    def by_user(request):
        tools = ["time_now"] if "time" in request.message else []
        return Profile("default", system_prompt=f"You serve {request.user}.", tools=tools)

    http = await serve(["One.", "Two."], [by_user, "default"])
    first = await stream(http, bearer(ALICE), message="The time?", profile="by_user")
    second = await stream(http, bearer(ALICE), message="Bye.", session_id=first[0]["session_id"])
    assert (first[0]["tools"], second[0]["tools"]) == (["time_now"], [])
    assert "You serve alice." in http.model.requests[1].system


async def test_what_a_dynamic_profile_raises_goes_to_the_log_alone(serve, caplog):
    def broken(request):
        if request.message == "Unpaid.":
            raise ConfigError("Your plan has ended.")
        raise KeyError("dummy-secret")

    http = await serve([], [broken], durable=True)
    answers = [await http.post(route, json={"message": "Hi"}) for route in ("/chat", "/stream")]
    answers.append(await http.post("/mcp/broken", json={}))
    assert [(a.status_code, "dummy-secret" in a.text) for a in answers] == [(500, False)] * 3
    run = await finished(http, (await http.post("/runs", json={"message": "Hi"})).json())
    assert run["error"] == "The server failed. Its log has the cause."
    assert "dummy-secret" in caplog.text
    assert "Your plan has ended." in (await http.post("/chat", json={"message": "Unpaid."})).text


async def test_nothing_of_a_finished_run_stays_in_memory(serve):
    sessions = []

    # asyncio keeps a cancelled timer for a while, and with it the call's context.
    @tool(effects=[], timeout=None)
    async def note(context: CallContext) -> None:
        """Note the session."""
        sessions.append(weakref.ref(context.session))

    async def freed():
        gc.collect()
        return [session() for session in sessions] == [None] * 3

    http = await serve([call("note"), "Done."] * 3, [Profile("p", tools=[note])], durable=True)
    await http.post("/chat", json={"message": "Go."})
    await stream(http, message="Go.")
    await finished(http, (await http.post("/runs", json={"message": "Go."})).json())
    await until(freed)


async def test_the_host_mounts_in_another_service(workspace):
    host = Host([CAREFUL], ScriptedModel(["Mounted."]), token=OWNER, durable=False)
    service = FastAPI()
    service.mount("/agents", host)
    transport = httpx2.ASGITransport(service)
    async with httpx2.AsyncClient(transport=transport, base_url="http://localhost/agents") as http:
        assert (await http.get("/ready")).status_code == 200
        assert (await http.get("/profiles")).status_code == 401
        assert "Sign in" in (await http.get("/")).text
        http.headers.update(bearer(OWNER))
        assert (await http.post("/chat", json={"message": "Hi"})).json()["text"] == "Mounted."
        assert (await http.get("/openapi.json")).json()["servers"] == [{"url": "/agents"}]
        await host.aclose()
        assert (await http.get("/ready")).status_code == 503


@pytest.mark.slow
async def test_an_approval_expires_for_a_subagent_in_a_process_too(workspace, monkeypatch):
    def step(request):
        results = [each["content"] for each in request["messages"] if each["role"] == "tool"]
        if results:
            return results[-1]
        if request["messages"][-1]["content"] == "Write.":
            return [("file_write", {"path": "a", "content": "x"})]
        spawn = {"agent_id": "a", "prompt": "Write.", "use_subprocess": True}
        return [("agent_spawn", spawn), ("agent_wait", {})]

    boss = Profile("boss", extends=CAREFUL, tools=["subagent"])
    with ModelServer([step] * 4) as model:
        for name, value in model.env.items():
            monkeypatch.setenv(name, value)
        host = Host([boss], token=OWNER, durable=False, limits=Limits(answer_seconds=0.01))
        async with serving(host) as http:
            assert "the request expired" in (await stream(http, message="Go."))[-1]["text"]
