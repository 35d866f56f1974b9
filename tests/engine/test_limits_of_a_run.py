"""Budgets, the loop guard, and what compaction keeps."""

import itertools

import pytest
from msgspec.structs import replace

from remit import Agent, ConfigError, ModelError, Profile, ToolError, tool
from remit.core.errors import Stopped
from remit.core.messages import AssistantMessage, Usage
from remit.testing import ScriptedModel, call
from tests.model_server import ModelServer


@tool(effects=())
def fail(attempt: int = 0) -> str:
    """Fail."""
    raise ToolError("No.")


@tool(effects=())
def page(number: int) -> str:
    """Read a long page."""
    return f"{number} " + "word " * 300


class Priced(ScriptedModel):
    def cost(self, usage):
        return usage.total / 1000


def costing(tokens, *calls):
    calls = tuple(replace(each, id=f"c{n}") for n, each in enumerate(calls))
    return AssistantMessage(
        "" if calls else "Done.", calls, usage=Usage(0, tokens), discarded=tokens
    )


@pytest.mark.parametrize("cycle", [1, 2])
async def test_a_model_that_repeats_itself_is_told_and_then_stopped(workspace, cycle):
    model = ScriptedModel(itertools.cycle(call("fail", attempt=n) for n in range(cycle)))
    with pytest.raises(Stopped) as stopped:
        await Agent(model=model, tools=[fail]).run("Go.")
    assert len(model.requests) == 10 * cycle
    assert "3 times" in "".join(each.text for each in model.requests[3 * cycle].results)
    assert stopped.value.result.stop == "loop"


async def test_polling_that_makes_progress_goes_on(workspace):
    done = itertools.count()
    poll = tool(lambda: f"{next(done) // 4}% done", name="poll", effects=())
    model = ScriptedModel([*[[call("poll"), call("fail")]] * 30, "Done."])
    assert (await Agent(model=model, tools=[poll, fail]).run("Go.")).text == "Done."


@pytest.mark.parametrize("cap", [{"max_tokens": 2500}, {"max_cost": 2.5}])
async def test_a_budget_is_shared_with_descendants_and_the_run_can_go_on(workspace, cap):
    spawn = call("agent_spawn", agent_id="kid", prompt="Go.")
    working = (costing(1000, call("fail", attempt=n)) for n in range(2))
    model = Priced([costing(1000, spawn, call("agent_wait")), *working, costing(1)])
    agent = Agent(Profile("p", tools=["subagent", fail], **cap), model)
    with pytest.raises(Stopped, match=next(iter(cap))) as stopped:
        await agent.run("Go.")
    result = stopped.value.result
    assert (len(model.requests), result.receipt.cost, result.stop) == (3, 3, "budget")
    assert (await agent.run("Go on.", session_id=result.session_id)).text == "Done."


@pytest.mark.parametrize("cap", [{"max_turns": 0}, {"max_tokens": "5"}, {"max_cost": -1}])
async def test_a_budget_is_a_number_above_zero(workspace, cap):
    with pytest.raises(ConfigError, match="a number above 0"):
        await Agent("chat", ScriptedModel(["Done."]), **cap).run("Go.")


async def test_max_cost_needs_a_price(workspace):
    with pytest.raises(ConfigError, match="price of scripted"):
        await Agent("chat", ScriptedModel([]), max_cost=1).run("Go.")


async def test_a_child_of_unknown_price_does_not_lift_max_cost(workspace, monkeypatch):
    kid = Profile("kid", model="ollama:unpriced")
    spawn = call("agent_spawn", agent_id="kid", prompt="Go.")
    model = Priced([costing(1, spawn, call("agent_wait")), costing(1)])
    agent = Agent(Profile("p", tools=["subagent"], delegates=[kid]), model, max_cost=1)
    monkeypatch.setattr("remit.models.open_model", lambda *_: ScriptedModel([costing(1)]))
    with pytest.raises(Stopped, match="unknown price"):
        await agent.run("Go.")


async def test_max_tokens_holds_where_the_server_reports_no_usage(workspace):
    model = ScriptedModel(call("page", number=n) for n in itertools.count())
    with pytest.raises(Stopped, match="max_tokens"):
        await Agent(model=model, tools=[page], max_tokens=5000).run("Go.")
    assert len(model.requests) < 8


def test_a_budget_on_the_command_line_exits_1(cli):
    with ModelServer([[("time_now", {})], "Done."]) as server:
        done = cli("--max-tokens", "12", "Go.", env=server.env)
    assert done.returncode == 1
    assert "`max_tokens`" in done.stderr


async def test_old_tool_output_goes_before_anything_is_summarised(workspace):
    model = ScriptedModel(
        [*(call("page", number=n) for n in range(20)), "Done.", "Again."], context_window=6000
    )
    agent = Agent(model=model, tools=[page])
    result = await agent.run("Read.")
    await agent.run("More.", session_id=result.session_id)
    assert all(request.tools for request in model.requests)
    texts = [each.text for each in model.requests[-1].results]
    assert len(texts) == 20 and "dropped" in texts[0] and texts[-1].startswith("19 word")


def chatty(summary):
    plan = call("todo_write", todos=[{"text": "Migrate table Y", "status": "pending"}])
    steps = itertools.chain([plan], itertools.repeat("blah " * 700))
    step = lambda request: next(steps) if request.tools else summary  # noqa: E731
    return ScriptedModel(itertools.repeat(step), context_window=6000)


async def test_summaries_keep_the_users_words_and_the_plan(workspace):
    model, long_request = chatty("A summary."), " ".join(f"step{n}" for n in range(800))
    async with Agent(Profile("p", tools=["todo_write"]), model).conversation() as session:
        for prompt in ("Never touch table X.", long_request, *["Go on."] * 12):
            await session.send(prompt)
    assert sum(not request.tools for request in model.requests) > 1
    start = model.requests[-1].history[0].text
    for kept in ("A summary.", "Never touch table X.", long_request, "Migrate table Y"):
        assert start.count(kept) == 1


async def test_an_empty_summary_erases_nothing(workspace):
    async with Agent(Profile("p", tools=["todo_write"]), chatty(" ")).conversation() as session:
        with pytest.raises(ModelError, match="empty summary"):
            for _ in range(12):
                await session.send("Go on.")
        assert session.loop.history.messages[1].calls
