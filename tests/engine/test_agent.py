import asyncio
import itertools
from contextlib import aclosing

import pytest

from remit import Agent, Capability, ConfigError, ModelError, Profile, RemitError, Result, tool
from remit.core.errors import ContextOverflow
from remit.core.events import Notice
from remit.core.messages import AssistantMessage, ToolMessage
from remit.engine.history import estimate_tokens
from remit.testing import ScriptedModel, call
from tests.support import profile_text, write

pytestmark = pytest.mark.usefixtures("workspace")
BARE = Profile("bare", tools=[])


def test_a_run_ends_with_the_runtimes_own_receipt():
    steps = [call("file_write", path="a.txt", content="x"), call("shell_exec"), "I wrote b.txt."]
    result = Agent(Profile("p", tools=["save"]), ScriptedModel(steps)).run_sync("Write.")
    assert result.text == "I wrote b.txt."
    assert (result.receipt.calls, result.receipt.files_changed) == (2, ["a.txt"])
    assert [refusal.tool for refusal in result.receipt.refusals] == ["shell_exec"]


async def test_files_that_a_command_changes_are_on_the_receipt(workspace):
    (workspace / "old").touch()
    (workspace / "same").touch()
    steps = [call("shell_exec", command="rm old; echo > new; echo > .mcp.json"), "Done."]
    profile = Profile("p", tools=["shell"], unconfined=True)
    result = await Agent(profile, ScriptedModel(steps), approver=lambda _: True).run("Go.")
    assert result.receipt.files_changed == [".mcp.json", "new", "old"]
    assert result.receipt.protected_changed == [".mcp.json"]


async def test_reading_calls_overlap_and_a_write_keeps_its_place():
    both, order = asyncio.Barrier(2), []

    @tool(effects={"read"}, timeout=5)
    async def meet():
        await both.wait()
        order.append("read")

    note = tool(lambda: order.append("write"), name="note", effects={"write"})
    turn = [call("meet"), call("meet"), call("note"), call("meet"), call("meet")]
    await Agent(Profile("p", tools=[meet, note]), ScriptedModel([turn, "Done."])).run("Go.")
    assert order == ["read", "read", "write", "read", "read"]


async def test_each_run_is_a_new_session_unless_it_names_one():
    model = ScriptedModel(["One.", "Two.", "Three."])
    agent = Agent(BARE, model)
    first = await agent.run("A")
    await agent.run("B")
    await agent.run("C", session_id=first.session_id)
    assert [[m.text for m in r.history] for r in model.requests[1:]] == [["B"], ["A", "One.", "C"]]
    with pytest.raises(ConfigError, match="no session"):
        await agent.run("D", session_id=first.session_id, user="another")


async def test_a_resumed_session_keeps_its_profile_and_never_gets_a_namesake():
    model = ScriptedModel(itertools.repeat("Done."))
    first = await Agent("explorer", model).run("A")
    await Agent(model=model).run("B", session_id=first.session_id)
    assert model.requests[1].tools == model.requests[0].tools
    narrow = await Agent(Profile("developer", tools=[]), model).run("A")
    with pytest.raises(ConfigError, match="python:developer"):
        await Agent(model=model).run("B", session_id=narrow.session_id)


async def test_closing_a_stream_cancels_the_run_and_the_session_resumes():
    @tool(effects=())
    async def hang():
        await asyncio.Event().wait()

    model = ScriptedModel([call("hang"), "Done."])
    agent = Agent(Profile("p", tools=[hang]), model)
    async with aclosing(agent.stream("Go.")) as events:
        started = await anext(events)
        while type(await anext(events)).__name__ != "ToolStarted":
            pass
    events = [event async for event in agent.stream("Again.", session_id=started.session_id)]
    assert isinstance(events[-1], Result)
    assert "interrupted" in model.requests[1].results[0].text


async def test_a_failure_carries_the_session_so_that_nothing_is_lost():
    model = ScriptedModel([ModelError("overloaded"), "Done."])
    with pytest.raises(ModelError) as caught:
        await Agent(BARE, model).run("Keep this.")
    await Agent(BARE, model).run("Again.", session_id=caught.value.result.session_id)
    assert model.requests[1].history[0].text == "Keep this."


async def test_max_turns():
    model = ScriptedModel(itertools.repeat(call("time_now")))
    with pytest.raises(RemitError, match="3 turns"):
        await Agent(Profile("p", tools=["time_now"], max_turns=3), model).run("Go.")
    assert len(model.requests) == 3


@pytest.mark.parametrize("claimed_window", [2000, 200_000])
async def test_compaction_fits_the_window_and_parts_no_call_from_its_result(claimed_window):
    turns = iter([*[[call("page"), call("page")]] * 40, "Done.", "Resumed."])

    def step(request):
        if estimate_tokens(request.history) > 3000:
            return ContextOverflow("too long")
        return next(turns) if request.tools else "A summary."

    numbers = itertools.count()
    page = tool(lambda: f"{next(numbers)} " + "word " * 50, name="page", effects=())
    model = ScriptedModel(itertools.repeat(step), context_window=claimed_window)
    agent = Agent(Profile("p", tools=[page]), model)
    result = await agent.run("Find the needle.")
    assert (await agent.run("More.", session_id=result.session_id)).text == "Resumed."
    assert "A summary." in model.requests[-1].history[0].text
    for request in (request for request in model.requests[:-2] if request.tools):
        history = request.history
        calls = [c.id for m in history if isinstance(m, AssistantMessage) for c in m.calls]
        assert calls == [m.call_id for m in history if isinstance(m, ToolMessage)]
        assert "Find the needle." in history[0].text


async def test_dynamic_profiles_context_and_clean_up():
    closed = []
    bundle = Capability(name="b", context=["From the bundle."], cleanup=closed.append)

    async def by_plan(request):
        tools = ["time_now"] if request.context["plan"] == "paid" else []
        greeting = [lambda request: f"The user is {request.user}."]
        return Profile("p", tools=tools, capabilities=[bundle], context=greeting)

    model = ScriptedModel(["A", "B"])
    for plan in ("free", "paid"):
        await Agent(by_plan, model).run("Go.", user="u1", context={"plan": plan})
    assert [request.tool_names for request in model.requests] == [[], ["time_now"]]
    assert model.requests[0].system.endswith("From the bundle.\n\nThe user is u1.")
    assert len(closed) == 2


async def test_resume_does_not_trust_a_changed_file_again(workspace):
    path = write(workspace / "p.md", profile_text("p", "tools: [read]"))
    model = ScriptedModel(itertools.repeat("Done."))
    session_id = (await Agent(path, model).run("A")).session_id
    await Agent(model=model).run("B", session_id=session_id)
    write(path, profile_text("p", "tools: [read, save]"))
    with pytest.raises(ConfigError, match="has changed"):
        await Agent(model=model).run("C", session_id=session_id)
    assert (await Agent(path, model).run("C", session_id=session_id)).text == "Done."


async def test_a_session_of_a_dynamic_profile_resumes(home):
    plugin = "from remit import *\n@dynamic_profile\ndef own(_): return Profile('made', tools=[])"
    write(home / ".config/remit/own.py", plugin)
    write(home / ".config/remit/config.toml", 'plugins = ["own.py"]')
    model = ScriptedModel(["One.", "Two."])
    session_id = (await Agent("own", model).run("A")).session_id
    assert (await Agent(model=model).run("B", session_id=session_id)).text == "Two."


@pytest.mark.parametrize(("pattern", "warned"), [("absent", True), ("tool::*", False)])
async def test_a_listed_tool_that_is_not_installed_is_named_and_not_offered(pattern, warned):
    absent = tool(lambda: "", name="absent", missing=lambda _: "needs a widget")
    model = ScriptedModel(["Done."])
    agent = Agent(Profile("p", tools=[pattern], tool_budget=0), model)
    agent.app.extensions.add(absent)
    events = [event async for event in agent.stream("Go.")]
    assert "absent" not in model.requests[0].tool_names
    assert (Notice("Not offered: absent (needs a widget).") in events) == warned


async def test_decide_gives_the_gates_decision_and_runs_nothing(workspace):
    fields = {"tools": ["read", "save"], "paths": {"hide": ["key"]}}
    agent = Agent(Profile("p", behavior={"confirm_writes": True}, **fields))
    decisions = [
        await agent.decide("file_read", {"path": "a"}),
        await agent.decide("file_write", {"path": "a", "content": ""}),
        await agent.decide("file_read", {"path": "key"}),
        await agent.decide("shell_exec", {"command": "ls"}),
        await agent.decide("file_read", {"file": "a"}),
    ]
    assert [(each.outcome, each.rule) for each in decisions] == [
        ("allow", "tools"),
        ("ask", "confirm_writes"),
        ("deny", "paths.hide"),
        ("deny", "tools"),
        ("deny", "arguments"),
    ]
    assert decisions[2].source == "Python profile p"
    assert not list(workspace.iterdir())
