"""Queued runs and schedules, on SQLite."""

import asyncio

from dbos import DBOS

from remit import ModelError, Profile, tool
from remit.server import Host, Limits
from remit.server.durable.worker import ask_dbos
from remit.testing import ScriptedModel, call
from tests.server.helpers import (
    ALICE,
    BOB,
    OWNER,
    bearer,
    finished,
    results,
    serving,
    stream,
    until,
)

WRITER = Profile("writer", tools=["save", "tool::schedule_*"])


async def queue(http, headers=None, **body):
    answer = await http.post("/runs", json=body, headers=headers)
    assert answer.status_code == 202, answer.text
    return answer.json()


async def test_runs_finish_fail_and_are_cancelled_for_their_user_alone(serve, workspace, pause):
    steps = [call("file_write", path="a", content="x"), "Done.", ModelError("Overloaded."), pause]
    limits = Limits(workers=1, queued_a_user=1)
    http = await serve(steps, [WRITER], durable=True, limits=limits)
    run = await finished(http, await queue(http, {"Idempotency-Key": "k"}, message="Write."))
    assert (run["status"], run["text"], run["receipt"]["files_changed"]) == ("done", "Done.", ["a"])
    assert not run["interrupted"]
    second = await finished(http, await queue(http, message="Hi", session_id=run["session_id"]))
    assert (second["status"], second["error"]) == ("failed", "Overloaded.")
    assert len(http.model.requests[2].history) == 5

    running = await queue(http, message="Wait.")
    await pause.reached.wait()
    waiting = await queue(http, message="Later.")
    assert (await http.post("/runs", json={"message": "More."})).status_code == 429
    assert await queue(http, {"Idempotency-Key": "k"}, message="Write.") == run
    reused = await http.post("/runs", json={"message": "Other."}, headers={"Idempotency-Key": "k"})
    assert (reused.status_code, run["id"] in reused.text) == (422, True)
    bob = bearer(BOB)
    assert (await http.get("/runs", headers=bob)).json() == []
    assert (await http.get(f"/runs/{run['id']}", headers=bob)).status_code == 404
    assert (await http.post(f"/runs/{running['id']}/cancel", headers=bob)).status_code == 404
    taken = {"message": "Hi", "session_id": run["session_id"]}
    assert (await http.post("/runs", json=taken, headers=bob)).status_code == 404
    for each in (waiting, running):
        assert (await http.post(f"/runs/{each['id']}/cancel")).json()["status"] == "cancelled"
    await asyncio.wait_for(pause.cancelled.wait(), 30)
    assert len((await http.get("/runs")).json()) == 4


async def test_runs_go_on_after_a_restart_and_repeat_no_call(workspace):
    sent = []

    @tool(effects={"write"})
    async def send_mail() -> str:
        """Send the mail."""
        sent.append(1)
        await asyncio.Event().wait()

    async def all_stored():
        runs = await ask_dbos(DBOS.list_workflows)
        return len(sent) == 3 and all(run.attributes["files_changed"] for run in runs)

    def host(steps, **options):
        profile = Profile("mail", tools=[send_mail, "save"])
        return Host([profile], ScriptedModel(steps), token=OWNER, **options)

    drafts = [[call("file_write", path=path, content="x"), call("send_mail")] for path in "abc"]
    async with serving(host(drafts)) as http:
        runs = [await queue(http, message="Mail it.") for _ in range(3)]
        await until(all_stored)
    async with serving(host(["Hello."], durable=False)) as http:
        await stream(http, message="Hi", session_id=runs[1]["session_id"])
        await http.delete(f"/sessions/{runs[2]['session_id']}")
    async with serving(host([lambda request: request.history[-1].text] * 3)) as http:
        plain, overtaken, deleted = [await finished(http, run) for run in runs]
    assert "may or may not have taken effect" in plain["text"]
    assert (plain["receipt"]["turns"], plain["receipt"]["calls"]) == (2, 2)
    assert (plain["interrupted"], len(plain["receipt"]["files_changed"])) == (True, 1)
    assert "was interrupted" in overtaken["text"]
    assert (deleted["status"], "been deleted" in deleted["error"]) == ("failed", True)
    assert len(sent) == 3


async def test_old_runs_are_deleted_once_they_have_ended(serve, pause, monkeypatch):
    monkeypatch.setattr("remit.server.durable.worker.PRUNE_SECONDS", 0.05)
    limits = Limits(workers=1, finished_run_days=1e-6)
    http = await serve(["Done.", pause], [WRITER], durable=True, limits=limits)
    done, running, waiting, cancelled = [await queue(http, message="Hi") for _ in range(4)]
    await pause.reached.wait()
    await http.post(f"/runs/{cancelled['id']}/cancel")

    async def only_the_unfinished():
        left = {run["id"] for run in (await http.get("/runs")).json()}
        return left == {running["id"], waiting["id"]}

    await until(only_the_unfinished)
    assert (await http.get(f"/sessions/{done['session_id']}")).status_code == 200


async def test_a_schedule_keeps_its_creators_grant(serve):
    def changing(request):
        if request.message == "Tick.":
            return Profile("wide", tools=["read", "save", "time_now", "tool::schedule_*"])
        tools = ["save", "uuid_generate", "tool::schedule_*"]
        return Profile("narrow", tools=tools, paths={"write": ["out"]})

    def step(request):
        if request.history[0].text != "Tick.":
            return steps.pop(0)
        writes = [call("file_write", path=path, content="x") for path in ("out/a", "b")]
        return " ".join(request.tool_names) if request.results else writes

    faulty = [{"cron": cron} for cron in ("daily", "0 0 30 2 *", "R 9 * * *")]
    faulty += [{"cron": "0 9 * * *", "timezone": "../x"}]
    steps = [[call("schedule_create", prompt="Tick.", **given) for given in faulty]]
    steps += [call("schedule_create", cron="* * * * * *", prompt="Tick.")]
    steps += [call("schedule_create", cron="0 9 * * *", prompt="Tick."), "Made."]
    limits = Limits(schedule_seconds=1, schedules_a_user=1)
    http = await serve(iter(lambda: step, None), [changing], durable=True, limits=limits)
    http.headers.update(bearer(ALICE))
    made = results(await stream(http, message="Plan."))
    starts = [*["cron needs"] * 3, "'../x' is not", "Scheduled as", "The limit is 1"]
    assert [text[: len(start)] for text, start in zip(made, starts, strict=True)] == starts
    [schedule] = (await http.get("/schedules")).json()

    async def first_run():
        return (await http.get("/runs")).json()

    run = await finished(http, (await until(first_run))[-1])
    assert (run["text"], run["schedule_id"]) == ("file_write", schedule["id"])
    assert run["receipt"]["files_changed"] == ["out/a"]
    assert [refusal["rule"] for refusal in run["receipt"]["refusals"]] == ["paths.write"]
    for token, expected in ((BOB, ["[]", "There is no"]), (ALICE, [schedule["id"], "Deleted."])):
        steps += [call("schedule_list"), call("schedule_delete", id=schedule["id"]), "Done."]
        found = results(await stream(http, bearer(token), message="Clear."))
        assert all(part in text for part, text in zip(expected, found, strict=True))
    assert (await http.get("/schedules")).json() == []


async def test_a_scheduled_run_is_after_what_its_creator_had_read(serve):
    def step(request):
        if request.results:
            return "Done."
        if request.history[0].text == "Tick.":
            return call("uuid_generate")
        return [call("time_now"), call("schedule_create", cron="* * * * * *", prompt="Tick.")]

    async def runs():
        return (await http.get("/runs")).json()

    tools = ["time_now", "uuid_generate", "tool::schedule_*"]
    profile = Profile("p", tools=tools, rules=[{"deny": "uuid_generate", "after": "time_now"}])
    limits = Limits(schedule_seconds=1)
    http = await serve(iter(lambda: step, None), [profile], durable=True, limits=limits)
    await stream(http, message="Plan.")
    run = await finished(http, (await until(runs))[-1])
    assert [refusal["rule"] for refusal in run["receipt"]["refusals"]] == ["rules"]


async def test_a_subagent_gets_no_schedule_tools(serve):
    def step(request):
        if request.history[0].text == "Child.":
            return " ".join(request.tool_names)
        heir, named = {"agent_id": "heir"}, {"agent_id": "named", "profile": "full"}
        spawns = [call("agent_spawn", prompt="Child.", **each) for each in (heir, named)]
        return "Done." if request.results else [*spawns, call("agent_wait", agent_id="all")]

    boss = Profile("boss", extends=WRITER, tools=["subagent"])
    http = await serve([step] * 4, [boss], durable=True)
    events = await stream(http, message="Go.")
    assert "schedule_create" in events[0]["tools"]
    assert results(events)[-1].count("file_write agent_spawn") == 2
    assert not any("schedule_create" in each.tool_names for each in http.model.requests[1:3])


async def test_deleting_a_session_cancels_its_runs(serve, pause):
    http = await serve([pause, "Done."], [WRITER], durable=True, limits=Limits(workers=1))
    running = await queue(http, message="Wait.")
    await pause.reached.wait()
    behind = await queue(http, message="Then.", session_id=running["session_id"])
    unbegun, other = [await queue(http, message="Hi") for _ in range(2)]
    path = f"/sessions/{running['session_id']}"
    assert (await http.delete(path, headers=bearer(BOB))).status_code == 404
    assert (await http.delete(f"/sessions/{unbegun['session_id']}")).status_code == 200
    assert (await http.delete(path)).status_code == 200
    ended = [(await finished(http, run))["status"] for run in (running, behind, unbegun, other)]
    assert (ended, pause.cancelled.is_set()) == (["cancelled"] * 3 + ["done"], True)
    assert [each["id"] for each in (await http.get("/sessions")).json()] == [other["session_id"]]
