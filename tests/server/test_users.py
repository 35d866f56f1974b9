"""The host is closed by default, and its users are kept apart."""

import asyncio
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from remit import ConfigError, Profile, tool
from remit.server import Host, Limits, User
from remit.server.access import read_tokens
from remit.testing import call
from tests.mcp.helpers import http_client
from tests.server.helpers import (
    ALICE,
    BOB,
    OWNER,
    bearer,
    events_of,
    next_of,
    require_sandbox,
    results,
    stream,
)
from tests.site import Site
from tests.support import write

HOST_TOOLS = {"screenshot", "computer", "process_list", "process_info", "process_signal"}


async def offered(http, token=OWNER):
    found = (await http.get("/profiles", headers=bearer(token))).json()
    return {each["name"]: {tool["name"] for tool in each["tools"]} for each in found}


async def test_only_the_probes_answer_without_a_token(serve):
    http = await serve(durable=True)
    paths = (await http.get("/openapi.json")).json()["paths"]
    routes = [(m, re.sub("{.*?}", "x", path)) for path, methods in paths.items() for m in methods]
    routes += [("GET", path) for path in ("/", "/openapi.json", "/nothing", "/health/", "//ready")]
    routes += [(method, "/mcp/chat") for method in ("GET", "POST", "DELETE", "OPTIONS")]
    del http.headers["Authorization"]
    for headers in ({}, bearer("wrong"), {"Authorization": f"Basic {OWNER}"}):
        answers = {
            (method, path): await http.request(method, f"{http.base_url}{path}", headers=headers)
            for method, path in routes
        }
        opened = {path for (_, path), answer in answers.items() if answer.status_code != 401}
        assert opened == {"/health", "/ready"}
    assert "<nav>" not in answers["GET", "/"].text


async def test_host_and_origin_are_checked(serve):
    http = await serve([], ["chat"], hosts=["agents.example"], origins=["https://app.example"])
    for headers, status in [
        ({"Host": "other.example"}, 403),
        ({"Host": "localhost.other.example"}, 403),
        ({"Host": "[::1]:8000"}, 200),
        ({"Host": "Agents.example", "Origin": "https://agents.example"}, 200),
        ({"Origin": "http://127.0.0.1:1"}, 403),
        ({"Origin": "null"}, 403),
        ({"Origin": "https://app.example"}, 200),
    ]:
        answer = await http.get("/sessions", headers=headers)
        assert answer.status_code == status, headers
    assert answer.headers["access-control-allow-origin"] == "https://app.example"
    assert (await http.get("/ready", headers={"Host": "pod.example"})).status_code == 200


async def test_size_rate_and_runs_have_limits(serve, pause):
    async def endless():
        for _ in range(3):
            yield b" " * 600

    limits = Limits(body_bytes=1000, requests_a_minute=5, runs_a_user=1, runs=2)
    http = await serve([pause, pause], ["chat"], limits=limits)
    assert (await http.post("/chat", json={"message": "x" * 1000})).status_code == 413
    assert (await http.post("/chat", content=endless())).status_code == 413
    hello = {"json": {"message": "Hi"}}
    async with http.stream("POST", "/stream", **hello):
        assert "each user" in (await http.post("/chat", **hello)).text
        async with http.stream("POST", "/stream", **hello, headers=bearer(ALICE)):
            assert (await http.post("/chat", **hello, headers=bearer(BOB))).status_code == 429
    answers = await asyncio.gather(*(http.get("/sessions") for _ in range(8)))
    assert int(max(answers, key=lambda answer: answer.status_code).headers["retry-after"]) > 0
    assert (await http.get("/sessions", headers=bearer(BOB))).status_code == 200


@pytest.mark.parametrize("other", [BOB, OWNER])
async def test_nobody_reads_resumes_approves_or_cancels_for_another(serve, other):
    careful = Profile("careful", tools=["save"], behavior={"confirm_writes": True})
    http = await serve([call("file_write", path="a", content="x"), "Done."], [careful])
    opening = http.stream("POST", "/stream", json={"message": "Go."}, headers=bearer(ALICE))
    async with opening as response:
        events = events_of(response)
        session_id = (await anext(events))["session_id"]
        path, asked = f"/sessions/{session_id}", await next_of(events, "approval")
        resume = {"message": "Hi", "session_id": session_id}
        for method, route, body in [
            ("GET", path, None),
            ("DELETE", path, None),
            ("POST", f"{path}/cancel", None),
            ("POST", f"{path}/answer", {"id": asked["id"], "answer": True}),
            ("POST", "/chat", resume),
            ("POST", "/stream", resume),
        ]:
            answer = await http.request(method, route, json=body, headers=bearer(other))
            assert answer.status_code == 404, route
        assert (await http.get("/sessions", headers=bearer(other))).json() == []
        no = {"id": asked["id"], "answer": False}
        await http.post(f"{path}/answer", json=no, headers=bearer(ALICE))
        assert (await next_of(events, "tool_result"))["is_error"]


@pytest.mark.parametrize(
    "paths", [None, {"read": ["/"], "write": [".", "~"]}, {"read": [".", "../../*"]}]
)
async def test_memory_files_and_shells_are_separate(serve, workspace, paths):
    require_sandbox()
    profile = Profile("p", tools=["read", "save", "shell", "memory::*", "chats"], paths=paths)
    steps = []
    http = await serve(iter(lambda: steps.pop(0), None), [profile])
    secret = Path(http.host.app.workspace_of("alice"), "diary.txt")
    steps += [call("file_write", path="diary.txt", content="dummy-secret")]
    steps += [call("memory_store", key="diary", text="dummy-secret"), "The diary: dummy-secret"]
    await stream(http, bearer(ALICE), message="Keep it.")
    # From the owner's workspace, `../../*` is every other test's folder.
    for token in [BOB] if paths and "../../*" in paths["read"] else [BOB, OWNER]:
        steps += [call("file_read", path=str(secret)), call("memory_recall", query="diary")]
        steps += [call("file_write", path=str(secret), content="x")]
        steps += [call("shell_exec", command=f"cat {secret}; echo x > {secret}; echo ran")]
        steps += [call("chats_search", query="diary"), "Done."]
        found = results(await stream(http, bearer(token), message="Look."))
        assert "ran" in found[3]
        assert "dummy-secret" not in "".join(found)
    assert secret.read_text() == "dummy-secret"
    assert list(workspace.iterdir()) == []


async def test_only_the_owner_is_asked_about_a_private_address(serve):
    with Site() as site:
        steps = [call("web_fetch", url=site.page("/", "Inside")), "Done."] * 2
        http = await serve(steps, ["chat"], limits=Limits(answer_seconds=0.01))
        guest, owner = [await stream(http, bearer(each), message="Go.") for each in (ALICE, OWNER)]
    asked = ["approval" in [event["type"] for event in events] for events in (guest, owner)]
    assert (asked, site.requests) == ([False, True], [])
    assert "only the host's owner" in results(guest)[0]


async def test_with_no_sandbox_only_the_owner_has_a_shell(serve, home):
    write(home / ".config/remit/config.toml", '[sandbox]\nbackend = "none"')
    http = await serve([], [Profile("p", tools=["shell", "time_now"])])
    assert await offered(http) == {"p": {"shell_exec", "time_now"}}
    assert await offered(http, ALICE) == {"p": {"time_now"}}


async def test_a_token_has_its_profiles_also_on_resume_and_over_mcp(serve):
    allowed = ["chat", "explorer"]
    callback = lambda token: User("carol", allowed) if token == "carol" else None  # noqa: E731
    http = await serve(["Hello."], authenticate=callback)
    assert set(await offered(http, "carol")) == {"chat", "explorer"}
    http.headers.update(bearer("carol"))
    first = (await http.post("/chat", json={"message": "Hi", "profile": "chat"})).json()
    allowed.remove("chat")
    resume = {"message": "Hi", "session_id": first["session_id"]}
    for route, body in [
        ("/chat", resume),
        ("/chat", resume | {"profile": "full"}),
        ("/mcp/full", {}),
        ("/v1/chat/completions", {"model": "full", "messages": [{"role": "user", "content": "x"}]}),
    ]:
        assert (await http.post(route, json=body)).status_code == 403
    assert (await http.get("/sessions", headers=bearer("dave"))).status_code == 401


@pytest.mark.parametrize("given", [True, User("local"), RuntimeError("down")])
async def test_a_faulty_callback_lets_nobody_in(serve, given):
    def callback(token):
        if isinstance(given, Exception):
            raise given
        return given

    http = await serve([], ["chat"], authenticate=callback)
    assert (await http.get("/sessions", headers=bearer("any"))).status_code in (400, 500)


async def test_what_acts_on_the_host_must_be_named(serve):
    found = await offered(await serve())
    assert {"chat", "default", "full", "researcher", "browser-use"} <= found.keys()
    assert not {"ops", "computer-use"} & found.keys()
    assert not HOST_TOOLS & set().union(*found.values())
    http = await serve(
        [], ["ops", "full"], tokens={ALICE: User("alice"), BOB: User("bob", ["ops"])}
    )
    found = await offered(http)
    assert ("process_list" in found["ops"], "process_list" in found["full"]) == (True, False)
    assert (set(await offered(http, ALICE)), set(await offered(http, BOB))) == ({"full"}, {"ops"})
    found = await offered(await serve([], ["full"], allow_tools=["process_list"]))
    assert found["full"] & HOST_TOOLS == {"process_list"}


async def test_a_delegate_gets_no_process_tools(serve):
    def step(request):
        if request.history[0].text == "List.":
            return "Listed." if request.results else call("process_list")
        spawn = call("agent_spawn", agent_id="a", prompt="List.", profile="ops")
        return "Done." if request.results else [spawn, call("agent_wait", agent_id="a")]

    http = await serve([step] * 4, [Profile("boss", tools=["subagent"], delegates=["ops"])])
    receipt = (await http.post("/chat", json={"message": "Go."})).json()["receipt"]
    assert [each["rule"] for each in receipt["children"]["a"]["refusals"]] == ["deny"]


async def test_mcp_clients_get_their_own_workspace_and_the_hosts_limits(serve):
    http = await serve([], ["full"])
    async with http_client(f"{http.base_url}/mcp/full", ALICE) as mcp:
        written = await mcp.call_tool("file_write", {"path": "a.txt", "content": "x"})
        refused = await mcp.call_tool("process_list", {})
    assert (written.is_error, refused.is_error) == (False, True)
    assert Path(http.host.app.workspace_of("alice"), "a.txt").read_text() == "x"


async def test_a_subagent_of_an_mcp_client_gets_the_hosts_model(serve):
    http = await serve(["From the host's model."], [Profile("p", tools=["subagent"])])
    async with http_client(f"{http.base_url}/mcp/p", OWNER) as mcp:
        await mcp.call_tool("agent_spawn", {"agent_id": "a", "prompt": "Go."})
        answer = await mcp.call_tool("agent_wait", {"agent_id": "a"})
    assert "From the host's model." in answer.content[0].text


async def test_calls_over_mcp_count_as_runs_and_wait_no_longer_for_an_answer(serve, pause):
    @tool(effects=[])
    async def wait() -> str:
        """Wait."""
        return await pause(None)

    async def never(context, params):
        await asyncio.Event().wait()

    limits = Limits(runs_a_user=1, answer_seconds=0.05)
    http = await serve(["Hello."], [Profile("p", tools=[wait, "ask_user"])], limits=limits)
    url = f"{http.base_url}/mcp/p"
    async with http_client(url, OWNER, mode="legacy", elicitation_callback=never) as mcp:
        first = asyncio.create_task(mcp.call_tool("wait", {}))
        await pause.reached.wait()
        second = await mcp.call_tool("wait", {})
        assert (second.is_error, "runs at once" in second.content[0].text) == (True, True)
        assert (await http.post("/chat", json={"message": "Hi"})).status_code == 429
        pause.release.set()
        assert (await first).content[0].text == "Released."
        await asyncio.wait_for(mcp.call_tool("ask_user", {"question": "Which?"}), 30)
    assert (await http.post("/chat", json={"message": "Hi"})).status_code == 200


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (f'[alice]\ntoken = "{ALICE}"', "profiles"),
        (f'[alice]\ntoken = "{ALICE}"\nprofiles = "chat"', "array"),
        ('[alice]\ntoken = "short"\nprofiles = []', "16 or more"),
        (f'[local]\ntoken = "{ALICE}"\nprofiles = []', "kept for"),
        ("".join(f'[{n}]\ntoken = "{ALICE}"\nprofiles = []\n' for n in "ab"), ":4: .*same token"),
        ("", "no user"),
    ],
)
def test_a_faulty_tokens_file_is_refused(tmp_path, text, cause):
    with pytest.raises(ConfigError, match=cause) as raised:
        read_tokens(write(tmp_path / "tokens.toml", text))
    assert ALICE not in str(raised.value)


def test_a_host_needs_a_token_and_private_workspaces(workspace):
    with pytest.raises(ConfigError, match="REMIT_TOKEN"):
        Host()
    with pytest.raises(ConfigError, match="requests_a_minute"):
        Limits(requests_a_minute=0)
    with pytest.raises(ConfigError, match="every command may read"):
        Host(tokens={ALICE: User("alice")}, workspaces="/opt/users")


async def test_anothers_workspace_cannot_be_listed_or_reached_by_a_link(serve):
    require_sandbox()
    steps = []
    http = await serve(iter(lambda: steps.pop(0), None), [Profile("p", tools=["shell"])])
    theirs, own = (Path(http.host.app.workspace_of(name)) for name in ("alice", "bob"))
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", theirs / ".venv"], check=True)
    subprocess.run(["git", "init", "-q", theirs], check=True)
    secrets = [write(theirs / folder / "note", "dummy-secret") for folder in (".venv", ".git")]
    (own / ".venv").symlink_to(theirs / ".venv")
    (own / ".git").write_text(f"gitdir: {theirs}/.git\n")
    steps += [
        call("shell_exec", command=f"cat .venv/note {secrets[1]} 2>&-; ls -R ../..; echo ran")
    ]
    steps += ["Done."]
    [found] = results(await stream(http, bearer(BOB), message="Look."))
    assert ("ran" in found, "dummy-secret" in found, theirs.name in found) == (True, False, False)


async def test_a_path_to_the_temporary_folder_shows_no_copy_of_anothers_workspace(
    serve, tmp_path, monkeypatch, pause
):
    (temporary := tmp_path / "temporary").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(temporary))
    profile = Profile("p", tools=["read", "subagent"], paths={"write": [".", str(temporary)]})

    async def step(request):
        said = request.history[0].text
        if said == "Copy.":
            spawn = call("agent_spawn", agent_id="a", prompt="Wait.", isolated=True)
            return [spawn, call("agent_wait")]
        if said == "Wait.":
            return await pause(request)
        return "Done." if request.results else call("file_read", path=said)

    http = await serve(iter(lambda: step, None), [profile])
    write(Path(http.host.app.workspace_of("alice"), "diary.txt"), "dummy-secret")
    async with http.stream("POST", "/stream", json={"message": "Copy."}, headers=bearer(ALICE)):
        await asyncio.wait_for(pause.reached.wait(), 30)
        [copy] = temporary.rglob("diary.txt")
        [found] = results(await stream(http, bearer(BOB), message=str(copy)))
    assert "keeps users apart" in found
