"""Changes, undo and the audit record, each for its own user alone."""

import asyncio

from remit import Profile
from remit.testing import call
from tests.checkpoints.support import history
from tests.server.helpers import ALICE, BOB, OWNER, bearer

WRITER = Profile("writer", tools=["save", "subagent"])
WRITE = call("file_write", path="a", content="x\n")


async def test_only_its_user_undoes_a_run_and_not_while_the_session_runs(serve, workspace, pause):
    http = await serve([WRITE, "Done.", "Hello.", pause], [WRITER])
    session_id = (await http.post("/chat", json={"message": "Write."})).json()["session_id"]
    [run] = (await http.get(f"/sessions/{session_id}/changes")).json()
    path = f"/sessions/{session_id}/changes/{run['id']}"
    assert "+x\n" in (await http.get(path)).json()["patch"]
    bobs = (await http.post("/chat", json={"message": "Hi"}, headers=bearer(BOB))).json()
    for tried in (path, path.replace(session_id, bobs["session_id"])):
        assert (await http.get(tried, headers=bearer(BOB))).status_code == 404
        assert (await http.post(f"{tried}/undo", json={}, headers=bearer(BOB))).status_code == 404
    body = {"message": "Wait.", "session_id": session_id}
    running = asyncio.create_task(http.post("/chat", json=body))
    await pause.reached.wait()
    assert (await http.post(f"{path}/undo", json={})).status_code == 409
    pause.release.set()
    await running
    assert (await http.post(f"{path}/undo", json={})).json()["restored"] == ["a"]
    assert not (workspace / "a").exists()


async def test_a_patch_shows_no_value_of_a_secret_file(serve, workspace):
    (workspace / ".env").write_text("DEBUG=true\nPASSWORD=tiger\n")
    edit = call("file_edit", path=".env", old="DEBUG=true", new="DEBUG=false")
    http = await serve([edit, "Done."], [Profile("writer", tools=["tool::file_edit"])])
    session_id = (await http.post("/chat", json={"message": "Edit."})).json()["session_id"]
    [run] = (await http.get(f"/sessions/{session_id}/changes")).json()
    found = (await http.get(f"/sessions/{session_id}/changes/{run['id']}")).json()
    assert (found["patch"], found["omitted"]) == ("", {".env": "it may hold secrets"})


async def test_a_subagents_changes_are_its_parents(serve):
    def step(request):
        if request.results:
            return "Done."
        spawn = [call("agent_spawn", agent_id="a", prompt="Write."), call("agent_wait")]
        return WRITE if request.history[0].text == "Write." else spawn

    http = await serve([step] * 4, [WRITER])
    session_id = (await http.post("/chat", json={"message": "Go."})).json()["session_id"]
    [run] = (await http.get(f"/sessions/{session_id}/changes")).json()
    assert run["files"] == ["a"]


async def test_a_user_reads_their_own_audit_records(serve):
    http = await serve([WRITE, "Done."], [WRITER])
    done = (await http.post("/chat", json={"message": "Write."}, headers=bearer(ALICE))).json()

    async def tools(token, **query):
        answer = await http.get("/audit", params={"kind": "call"} | query, headers=bearer(token))
        return [record["tool"] for record in answer.json()]

    assert await tools(ALICE) == await tools(ALICE, tool="file_*") == ["tool::file_write"]
    assert await tools(ALICE, decision="refused") == []
    for token in (BOB, OWNER):
        assert await tools(token, session_id=done["session_id"], user="alice") == []
    assert (await http.get("/audit", params={"decision": "maybe"})).status_code == 400


async def test_deleting_a_session_deletes_its_checkpoints(serve, workspace):
    http = await serve([WRITE, "Done."], [WRITER])
    session_id = (await http.post("/chat", json={"message": "Write."})).json()["session_id"]
    assert history().runs()
    assert (await http.delete(f"/sessions/{session_id}")).status_code == 200
    assert not history().runs()
