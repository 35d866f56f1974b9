import asyncio
import sys
import threading

import pytest

from remit import (
    CallContext,
    ConfigError,
    Deny,
    Image,
    Needs,
    Plugin,
    Precondition,
    ToolResult,
    tool,
)
from remit.core.events import ToolProgress


class Recorder(Plugin):
    def __init__(self, steps, rewrite=None):
        self.steps, self.rewrite = steps, rewrite

    def before_tool_call(self, call):
        self.steps.append("before")
        return self.rewrite

    async def after_tool_call(self, call, result):
        self.steps.append("after")


def payment(steps, verdict=None):
    @tool(effects={"write"})
    async def pay(amount: int) -> str:
        steps.append(f"execute {amount}")
        return "paid"

    @pay.validate
    def covered(amount):
        steps.append("validate")
        if isinstance(verdict, Exception):
            raise verdict
        return verdict

    return pay


async def test_the_order_of_a_call(gate):
    steps = []

    def approve(request):
        steps.append(f"approve {request.arguments['amount']}")
        return True

    plugins = [Recorder(steps, {"amount": 2})]
    g = await gate(tools=[payment(steps)], plugins=plugins, confirm_writes=True, approver=approve)
    assert (await g.invoke("pay", {"amount": 1})).text == "paid"
    assert steps == ["before", "approve 2", "validate", "execute 2", "after"]


@pytest.mark.parametrize(
    ("verdict", "reason"),
    [
        (Precondition("Insufficient funds"), "Insufficient funds"),
        (ValueError("ledger closed"), "ledger closed"),
        ({"valid": False, "reason": "Too much"}, "Too much"),
        (False, "no reason given"),
    ],
)
async def test_a_failed_precondition_stops_execute_and_the_after_hooks(gate, verdict, reason):
    steps = []
    g = await gate(tools=[payment(steps, verdict)], plugins=[Recorder(steps)])
    assert (await g.invoke("pay", {"amount": 1})).text == f"Tool precondition failed: {reason}"
    assert steps == ["before", "validate"]


@pytest.mark.parametrize("rewrite", [{"amount": "all"}, Deny("not today"), False])
async def test_a_hook_that_denies_or_breaks_the_schema_stops_the_call(gate, rewrite):
    steps = []
    g = await gate(tools=[payment(steps)], plugins=[Recorder(steps, rewrite)])
    assert (await g.invoke("pay", {"amount": 1})).is_error
    assert steps == ["before"]


async def test_rules_judge_the_arguments_that_a_hook_wrote(gate, tmp_path):
    rewrite = {"path": str(tmp_path / "outside"), "content": "x"}
    g = await gate(tools=["save"], plugins=[Recorder([], rewrite)])
    result = await g.invoke("file_write", {"path": "inside", "content": "x"})
    assert result.refusal.rule == "paths.write"


@pytest.mark.parametrize("hook", ["before_tool_call", "after_tool_call"])
async def test_a_raising_hook_fails_closed(gate, hook):
    broken = type("Broken", (Plugin,), {hook: lambda *_: 1 / 0})
    g = await gate(tools=[payment([])], plugins=[broken()])
    result = await g.invoke("pay", {"amount": 1})
    assert result.is_error
    assert "ZeroDivisionError" in result.text
    assert "paid" not in result.text


@pytest.mark.parametrize("text", ['{"amount": ', "[1]", "[" * 100_000, '{"amount": "\ud800"}'])
async def test_malformed_arguments_are_an_error_for_the_model(gate, text):
    result = await (await gate(tools=[payment([])])).invoke("pay", text)
    assert result.text.startswith("Bad arguments for pay")


async def test_approval_once_for_the_session_or_not_at_all(gate):
    answers = ["no", True, "session"]
    g = await gate(tools=[payment([])], confirm_writes=True, approver=lambda _: answers.pop(0))
    errors = [(await g.invoke("pay", {"amount": 1})).is_error for _ in range(4)]
    assert errors == [True, False, False, False]


async def test_an_edit_is_approved_with_its_diff_and_a_yes_lifts_no_rule(gate, workspace):
    (workspace / "a.txt").write_text("old\n")
    asked = []
    g = await gate(tools=["save"], confirm_writes=True, approver=lambda r: not asked.append(r))
    await g.invoke("file_write", {"path": "a.txt", "content": "new\n"})
    assert "-old\n+new" in asked[0].preview
    assert (await g.invoke("file_write", {"path": "../b.txt", "content": ""})).refusal
    assert len(asked) == 1


async def test_a_slow_sync_tool_blocks_nothing_and_meets_its_time_limit(gate):
    release = threading.Event()
    stuck = tool(lambda: release.wait(), name="stuck", effects=(), timeout=0.05)
    result = await (await gate(tools=[stuck])).invoke("stuck", {})
    release.set()
    assert result.text == "stuck did not finish in 0.05 seconds."


async def test_a_tool_that_exits_does_not_end_the_host(gate):
    g = await gate(tools=[tool(lambda: sys.exit(3), name="leave")])
    assert (await g.invoke("leave", {})).text == "SystemExit: 3"


async def test_context_progress_images_details_and_truncation(gate, workspace):
    @tool(effects={"read"})
    def look(context: CallContext):
        context.progress("halfway")
        details = {"workspace": context.workspace, "user": context.user}
        return ToolResult(["word " * 50_000, Image(b"png")], details)

    events = []
    result = await (await gate(tools=[look], emit=events.append, user="u1")).invoke(
        "look", {}, "c1"
    )
    await asyncio.sleep(0)
    assert events[1:-1] == [ToolProgress("c1", "halfway")]
    assert len(result.text) <= 30_000
    assert result.content[-1] == Image(b"png")
    assert result.details == {"workspace": workspace, "user": "u1"}


async def test_a_plugin_with_a_misspelt_hook_is_an_error(gate):
    misspelt = type("Strict", (Plugin,), {"before_tool_calls": lambda *_: Deny("no")})
    with pytest.raises(ConfigError, match="Strict"):
        await gate(tools=[], plugins=[misspelt()])


async def test_an_after_hook_that_rewords_a_failure_keeps_it_one(gate):
    reword = type("Reword", (Plugin,), {"after_tool_call": lambda *_: "redacted"})
    result = await (await gate(tools=["read"], plugins=[reword()])).invoke(
        "file_read", {"path": "x"}
    )
    assert (result.text, result.is_error) == ("redacted", True)


@pytest.mark.parametrize("needs", [Needs(reads=".env"), Needs(urls=["other.test/page"])])
async def test_needs_as_people_write_them_are_judged(gate, needs):
    own = tool(lambda: "ran", name="own", effects=(), needs=lambda _: needs)
    g = await gate(tools=[own], paths={"hide": [".env"]}, hosts=["a.test"])
    assert (await g.invoke("own", {})).refusal


async def test_a_bare_star_in_ask_asks_only_about_what_is_not_allowed(gate):
    run = tool(
        lambda command: "ran", name="run", effects=(), needs=lambda a: Needs(command=a["command"])
    )
    g = await gate(tools=[run], commands={"allow": ["git diff *"], "ask": ["*"]})
    assert (await g.invoke("run", {"command": "git diff"})).text == "ran"
    assert (await g.invoke("run", {"command": "git diff; ls"})).refusal.rule == "commands.ask"


async def test_file_tools_cannot_write_agent_files(gate):
    g = await gate(tools=["save"])
    assert (await g.invoke("file_write", {"path": "agents/a.yaml", "content": ""})).refusal
    assert not (await g.invoke("file_write", {"path": "agents/a.py", "content": ""})).is_error
