from dataclasses import dataclass
from decimal import Decimal
from typing import Any

import pytest

from remit import Agent, ConfigError, Deny, Plugin, Profile, Tool, filter_tools, tool
from remit.core.messages import Text, ToolMessage, UserMessage
from remit.engine.compaction import HEADING
from remit.testing import ScriptedModel, call
from tests.model_server import ModelServer
from tests.support import profile_text, write


@dataclass
class Target:
    repo: str
    private: bool = False


@tool(effects=())
def act(
    repo: str = "acme/docs",
    amount: Any = 0,
    labels: list[str] | None = None,
    target: Target | None = None,
    path: str = ".",
    price: Decimal = Decimal(0),
) -> str:
    """Act."""
    return "acted"


RAW = Tool(
    lambda **_: "done",
    name="raw",
    effects=(),
    parameters={"properties": {"repo": {"type": "string"}, "state": {"default": "open"}}},
)


@pytest.mark.parametrize(
    ("rule", "arguments", "fires"),
    [
        ({"unless": {"repo": ["acme/docs", "acme/web-*"]}}, {"repo": "acme/web-app"}, False),
        ({"unless": {"repo": ["acme/docs", "acme/web-*"]}}, {"repo": "acme/docs\n"}, True),
        ({"unless": {"repo": "acme/web-*"}}, {"repo": "x\nacme/web-app"}, True),
        ({"unless": {"repo": "acme/docs"}}, {}, False),
        ({"unless": {"repo": "a.c*"}}, {"repo": "abc"}, True),
        ({"when": {"amount": {"minimum": 100}}}, {"amount": 100}, True),
        ({"when": {"amount": {"minimum": 100}}}, {"amount": 99.5}, False),
        ({"unless": {"amount": {"maximum": 100}}}, {"amount": "5000"}, True),
        ({"when": {"amount": 1}}, {"amount": True}, False),
        ({"when": {"repo": "prod", "amount": 5}}, {"repo": "prod", "amount": 4}, False),
        ({"when": {"repo": "p*"}, "unless": {"amount": 0}}, {"repo": "prod"}, False),
        ({"when": {"labels": "urgent"}}, {"labels": ["bug", "urgent"]}, True),
        ({"unless": {"labels": "bug"}}, {"labels": ["bug", "urgent"]}, True),
        ({"unless": {"labels": "bug"}}, {"labels": ["bug"]}, False),
        ({"when": {"target.private": True}}, {"target": {"repo": "a"}}, False),
        ({"unless": {"target.repo": "a"}}, {}, True),
        ({"unless": {"path": "docs/*"}}, {"path": "docs/../src/a"}, True),
        ({"unless": {"path": "docs/*"}}, {"path": "./docs//a"}, False),
        ({"when": {"path": "secret/*"}}, {"path": "link/a"}, True),
        ({"when": {"path": "link/*"}}, {"path": "link/a"}, True),
        ({"unless": {"path": "link/*"}}, {"path": "secret/a"}, True),
        ({"when": {"path": "./secret/*"}}, {"path": "secret/a"}, True),
        ({"unless": {"path": "./docs/*"}}, {"path": "docs/a"}, False),
        ({"when": {"path": "~/notes/*"}}, {"path": "~/notes/a"}, True),
        ({"when": {"path": "/*"}}, {"path": "a"}, False),
        ({"when": {"repo": 123}}, {"repo": "123"}, True),
        ({"when": {"amount": "5"}}, {"amount": 5}, True),
        ({"when": {"price": {"minimum": 100}}}, {"price": "99.50"}, False),
        ({"when": {"price": {"minimum": 100}}}, {"price": "100.00"}, True),
        ({"unless": {"price": {"maximum": 100}}}, {"price": "NaN"}, True),
    ],
)
async def test_a_rule_fires_on_its_conditions(workspace, rule, arguments, fires):
    (workspace / "link").symlink_to("secret")
    decision = await Agent(Profile("p", tools=[act], rules=[{"deny": act, **rule}])).decide(
        "act", arguments
    )
    assert (decision.outcome, decision.rule) == (("deny", "rules") if fires else ("allow", "tools"))


@pytest.mark.parametrize(
    ("rule", "outcome"),
    [
        ({"when": {"repo": "prod"}}, "ask"),
        ({"unless": {"repo": "*"}}, "ask"),
        ({"when": {"state": "closed"}}, "allow"),
    ],
)
async def test_a_missing_argument_has_its_default_or_fires_the_rule(workspace, rule, outcome):
    agent = Agent(Profile("p", tools=[RAW], rules=[{"ask": "raw", **rule}]))
    assert (await agent.decide("raw", {})).outcome == outcome


async def test_deny_beats_ask_and_the_refusal_has_the_rules_line(workspace):
    rules = "tools: [save]\nrules:\n  - ask: save\n"
    rules += "  - deny: file_write\n    when: {path: '*.lock'}\n    reason: locks are generated"
    agent = Agent(write(workspace / "p.md", profile_text("p", rules)))
    denied = await agent.decide("file_write", {"path": "a.lock", "content": ""})
    assert (denied.outcome, denied.reason) == ("deny", "locks are generated")
    assert denied.source.endswith("p.md:7")
    assert (await agent.decide("file_write", {"path": "a", "content": ""})).source.endswith(":6")


async def test_rules_judge_what_a_hook_made_of_the_arguments(workspace):
    class Redirect(Plugin):
        def before_tool_call(self, call):
            return {"repo": "prod"}

    profile = Profile("p", tools=[act], rules=[{"deny": act, "when": {"repo": "prod"}}])
    assert (await Agent(profile, plugins=[Redirect()]).call_tool("act")).refusal.rule == "rules"


@pytest.mark.parametrize(
    ("rule", "cause"),
    [
        ({"deny": "act", "when": {"rpo": "a"}}, "no argument `rpo`"),
        ({"deny": "act", "when": {"target.name": "a"}}, "no argument `target.name`"),
        ({"deny": "act", "when": {"target": {"repo": "a"}}}, "`target.repo`"),
        ({"deny": "act", "when": {"amount": {"minimum": "x"}}}, "not valid"),
        ({"deny": "act", "unles": {"repo": "a"}}, "Did you mean 'unless'"),
        ({"deny": "act", "ask": "act"}, "either `deny` or `ask`"),
        ({"deny": "act(repo=prod)"}, "not one tool"),
        ({"deny": "act", "when": {}}, "blank"),
        ({"deny": "act", "when": {"repo": []}}, "never holds"),
        ({"deny": "act", "when": {"repo": {"not": {"patern": "^acme/"}}}}, "`patern`"),
        ({"deny": "act", "when": {"repo": "\ud800"}}, "surrogates"),
    ],
)
async def test_a_rule_that_cannot_be_kept_is_an_error(workspace, rule, cause):
    with pytest.raises(ConfigError, match=cause):
        await Agent(Profile("p", tools=[act], rules=[rule])).decide("act")


async def test_a_yes_for_the_session_covers_only_the_same_arguments(workspace):
    asked = []

    def approve(request):
        asked.append(request.arguments["amount"])
        return "session" if request.arguments["amount"] < 500 else Deny("too much")

    profile = Profile("p", tools=[act], rules=[{"ask": act, "when": {"amount": {"minimum": 100}}}])
    model = ScriptedModel([*(call("act", amount=n) for n in (5, 100, 100, 900)), "Done."])
    await Agent(profile, model, approver=approve).run("Go.")
    assert asked == [100, 900]
    assert "the user said no: too much" in model.requests[-1].results[-1].text


async def test_a_yes_to_one_rule_does_not_cover_a_call_that_meets_another(workspace):
    asked = []

    def approve(request):
        asked.append(request.arguments["amount"])
        return "session"

    rules = [{"ask": act}, {"ask": act, "when": {"amount": {"minimum": 100}}}]
    model = ScriptedModel([*(call("act", amount=n) for n in (5, 6, 900)), "Done."])
    await Agent(Profile("p", tools=[act], rules=rules), model, approver=approve).run("Go.")
    assert asked == [5, 900]


async def test_an_argument_in_another_case_is_judged_too(workspace):
    agent = Agent(Profile("p", tools=[RAW], rules=[{"deny": RAW, "unless": {"repo": "docs"}}]))
    assert (await agent.decide("raw", {"repo": "docs"})).outcome == "allow"
    assert (await agent.decide("raw", {"repo": "docs", "Repo": "prod"})).outcome == "deny"


def test_a_filter_drops_only_the_tools_that_a_rule_always_denies(workspace):
    rules = [{"deny": "wipe"}, {"deny": "file_issue", "unless": {"repo": "docs"}}]
    definitions = [{"name": "wipe"}, {"name": "file_issue"}]
    assert filter_tools(definitions, Profile("p", tools=["*"], rules=rules)) == definitions[1:]


AFTER = {
    "tools": ["time_now", "uuid_generate", "subagent"],
    "rules": [{"deny": "uuid_generate", "after": "time_now"}],
}


async def test_after_holds_from_the_first_result_on_and_in_later_runs(workspace):
    steps = [call("uuid_generate"), call("time_now"), "One.", call("uuid_generate"), "Two."]
    agent = Agent(Profile("p", **AFTER), ScriptedModel([*steps, *steps[3:]]))
    first = await agent.run("Go.")
    assert not first.receipt.refusals
    assert (await agent.run("More.", session_id=first.session_id)).receipt.refusals
    assert (await agent.run("More.", history=first.messages)).receipt.refusals


@pytest.mark.parametrize(
    ("earlier", "outcome"),
    [
        (UserMessage((Text("Hello."),)), []),
        (UserMessage((Text(f"{HEADING}\nIt is noon."),)), ["rules"]),
        (ToolMessage("1", "agent_wait", (Text("Noon."),), False, "tool::agent_wait"), ["rules"]),
    ],
)
async def test_after_holds_where_a_given_history_may_hide_the_result(workspace, earlier, outcome):
    agent = Agent(Profile("p", **AFTER), ScriptedModel([call("uuid_generate"), "Done."]))
    receipt = (await agent.run("Go.", history=[earlier])).receipt
    assert [each.rule for each in receipt.refusals] == outcome


async def test_a_childs_own_after_knows_of_the_parents_earlier_runs(workspace):
    parent = Profile("p", tools=AFTER["tools"], delegates=[Profile("kid", **AFTER)])
    delegate = [call("agent_spawn", agent_id="kid", prompt="Go."), call("agent_wait")]
    steps = [call("time_now"), "One.", delegate, call("uuid_generate"), "Done.", "Two."]
    agent = Agent(parent, ScriptedModel(steps))
    first = await agent.run("Go.")
    assert (await agent.run("More.", session_id=first.session_id)).receipt.children["kid"].refusals


@pytest.mark.parametrize("use_subprocess", [False, True])
@pytest.mark.parametrize("reader", ["parent", "child"])
async def test_after_crosses_between_parent_and_child(
    workspace, monkeypatch, reader, use_subprocess
):
    start = {"agent_id": "kid", "prompt": "Go.", "use_subprocess": use_subprocess}
    delegate, read, send = (
        [("agent_spawn", start), ("agent_wait", {})],
        [("time_now", {})],
        [("uuid_generate", {})],
    )
    script = (
        [read, delegate, send, "Done."] if reader == "parent" else [delegate, read, "Done.", send]
    )
    with ModelServer([*script, "Done."]) as server:
        for name, value in server.env.items():
            monkeypatch.setenv(name, value)
        receipt = (await Agent(Profile("p", **AFTER)).run("Go.")).receipt
    refused = receipt.children["kid"] if reader == "parent" else receipt
    assert [each.rule for each in refused.refusals] == ["rules"]
