"""Whose a change is, when runs, subagents and the user share a workspace."""

import asyncio
import os
import time

import pytest

from remit import Agent, Profile
from remit.checkpoints import observer
from remit.checkpoints.capture import Capturer
from remit.testing import ScriptedModel, call
from tests.checkpoints.support import do, history, opened, run, sh, tree, writing


@pytest.mark.parametrize("step", [writing("b", "2"), "echo 2 > b"])
async def test_overlapping_runs_keep_their_own_changes(workspace, step):
    async with opened() as session, session.running() as long:
        await do(session, "echo 1 > a")
        short = await run(step)
        await do(session, "echo 3 > c")
    assert (long.receipt.files_changed, short.receipt.files_changed) == (["a", "c"], ["b"])
    assert history().undo(session.id).restored == ["a", "c"]
    assert os.listdir() == ["b"]


async def test_a_run_of_file_tools_does_not_take_the_users_edits(workspace):
    async with opened() as session, session.running():
        await do(session, writing("a", "1"))
        await do(session, writing("both", "1"))
        sh("echo mine | tee b both")
        await do(session, ("file_read", {"path": "both"}))
        await do(session, ("file_edit", {"path": "both", "old": "mine", "new": "mine, edited"}))
    outcome = history().undo()
    assert (outcome.restored, [*outcome.conflicts]) == (["a"], ["both"])
    assert sorted(os.listdir()) == ["b", "both"]


async def test_a_run_can_be_read_and_undone_while_it_lasts(workspace):
    async with opened() as session, session.running():
        await do(session, "echo 1 > a")
        assert b"+1\n" in history().diff().patch
        history().undo()
        await do(session, "echo 2 > b")
    assert history().undo().restored == ["b"]
    assert tree(workspace) == {}


async def test_what_changes_between_runs_is_kept_apart(workspace):
    sh("echo 0 > precious")
    async with opened() as session:
        async with session.running():
            await do(session, "echo 1 > a")
        # A job that the run left, or the user.
        sh("rm precious")
        async with session.running():
            await do(session, "echo 1 > b")
    assert [history().undo().restored for _ in range(2)] == [["b"], ["a"]]
    [between] = [each for each in history().runs() if each.between_runs]
    assert history().undo(between.id).restored == ["precious"]


async def test_what_a_job_changes_until_the_session_closes_is_the_runs(workspace, monkeypatch):
    monkeypatch.setattr(observer, "_CLOSING_SECONDS", 60)
    monkeypatch.setattr(observer, "_CHEAP_SCAN_SECONDS", 60)
    async with opened() as session:
        async with session.running():
            await do(session, "touch a")
        sh("touch b")
    assert history().undo().restored == ["a", "b"]


async def test_a_cancelled_call_is_undone(workspace):
    running = asyncio.create_task(run(("shell_exec", {"command": "touch a; sleep 60"})))
    async with asyncio.timeout(60):
        while not os.path.exists("a"):
            await asyncio.sleep(0.01)
    running.cancel()
    await asyncio.wait([running])
    assert history().undo().restored == ["a"]


async def test_cancelling_stops_a_slow_checkpoint_quietly(workspace, monkeypatch, caplog):
    sh("touch {1..500}")
    copied, copy = [], Capturer.file

    def slowly(*arguments):
        copied.append(time.sleep(0.01))
        return copy(*arguments)

    monkeypatch.setattr(Capturer, "file", slowly)
    running = asyncio.create_task(run("touch ran"))
    while not (copied or running.done()):
        await asyncio.sleep(0.01)
    running.cancel()
    await asyncio.wait([running])
    assert 0 < len(copied) < 500
    assert not (os.path.exists("ran") or caplog.records)


async def test_subagents_changes_belong_to_the_main_agents_run(workspace):
    def delegating(name):
        return [call("agent_spawn", agent_id=name, prompt="Go."), call("agent_wait")]

    model = ScriptedModel(
        [
            delegating("kid"),
            call("file_write", path="a", content="1"),
            delegating("grandkid"),
            call("shell_exec", command="echo 2 | tee a b"),
            *["Done."] * 3,
        ]
    )
    result = await Agent(Profile("p", tools=["subagent", "save", "shell"]), model).run("Go.")
    [only] = history().runs()
    assert (only.session_id, only.files) == (result.session_id, result.receipt.files_changed)
    assert history().undo().is_complete
    assert tree(workspace) == {}
