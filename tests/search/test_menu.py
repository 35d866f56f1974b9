import asyncio
import json
import subprocess
import sys

import pytest

from benchmarks.search import livemcp_tools, rows
from remit import Agent, App, ConfigError, Profile
from remit.core.messages import ToolCall
from remit.core.tokens import spec_tokens
from remit.core.tool import Needs, Tool, to_json
from remit.search import open_menu
from remit.search.budget import estimate_tokens
from remit.testing import ScriptedModel, call

FIXED = ["tool_search", "tool_describe", "tool_call"]


def refund(order: int) -> str:
    """Give a customer their money back."""
    return f"Refunded {order}."


def crowd(count=80):
    filler = [
        Tool(lambda: "ok", name=f"stock::item{n}", description=f"Count shelf {n}. " + "Long. " * 40)
        for n in range(count)
    ]
    return [*filler, Tool(refund)]


def names(menu):
    return [spec.name for spec in menu.specs]


@pytest.fixture
def menu_of(tmp_path):
    async def open_for(gate, **options):
        defaults = dict(budget=4000, max_tools=None, pin=(), first_request="", offered=())  # noqa: C408
        return await open_menu(
            gate, list(gate.tools.values()), cache=tmp_path, **defaults | options
        )

    return open_for


@pytest.fixture
async def menu(gate, menu_of):
    return await menu_of(await gate(tools=[*crowd(), "tool::file_*"], deny=["tool::file_delete"]))


async def test_a_grant_that_fits_or_has_no_budget_is_sent_whole(gate, menu_of):
    small, large = await gate(tools=crowd(3)), await gate(tools=crowd())
    assert await menu_of(small) is small
    assert await menu_of(large, budget=None) is large
    assert names(await menu_of(large)) == FIXED


async def test_everyday_pinned_and_matching_tools_are_listed(gate, menu_of):
    granted = await gate(tools=[*crowd(), "tool::file_read"])
    menu = await menu_of(granted, pin=["stock::item7*", "stock_item3"], first_request="Money back!")
    pinned = {f"stock_item{n}" for n in (3, 7, *range(70, 80))}
    assert set(names(menu)) == {*pinned, "file_read", "refund", *FIXED}


@pytest.mark.parametrize("cap", [3, 10, 80])
async def test_a_provider_cap_is_never_exceeded_and_overflow_goes_to_search(gate, menu_of, cap):
    menu = await menu_of(await gate(tools=crowd()), budget=None, max_tools=cap, pin=["stock::*"])
    assert len(menu.specs) == cap
    assert (await menu.call(call("tool_search", query="money"))).details == {"tools": ["refund"]}


async def test_under_a_cap_the_best_match_is_listed_beside_everyday_tools(gate, menu_of):
    granted = await gate(tools=[*crowd(), "tool::file_*"])
    menu = await menu_of(granted, max_tools=7, first_request="Give them their money back")
    assert [spec.name for spec in menu.specs][:3] == ["file_read", "file_edit", "refund"]


async def test_a_cap_too_small_for_search_is_an_error(gate, menu_of):
    with pytest.raises(ConfigError, match="takes 2 tools at most"):
        await menu_of(await gate(tools=crowd()), max_tools=2)


async def test_search_gives_cards_and_describe_gives_schemas(menu):
    found = await menu.call(call("tool_search", query="money back"))
    assert found.text == "refund(order): Give a customer their money back."
    assert len((await menu.call(call("tool_search", query="shelf"))).text.splitlines()) == 20
    described = await menu.call(call("tool_describe", names=["tool::refund", "refnud"]))
    definition, missing = described.text.splitlines()
    assert json.loads(definition)["parameters"]["required"] == ["order"]
    assert "Did you mean 'refund'?" in missing


@pytest.mark.parametrize(
    "attempt",
    [
        call("tool_call", name="refund", arguments={"order": 17}),
        call("tool_call", name="tool::refund", arguments='{"order": 17}'),
        call("refund", order=17),
    ],
)
async def test_an_unlisted_tool_runs_through_the_call_tool_or_directly(menu, attempt):
    assert menu.find(attempt).id == "tool::refund"
    result = await menu.call(attempt)
    assert (result.text, result.tool) == ("Refunded 17.", "tool::refund")


@pytest.mark.parametrize("arguments", [{"order": "x"}, None, [1], "{broken"])
async def test_a_wrong_call_returns_the_schema(menu, arguments):
    result = await menu.call(call("tool_call", name="refund", arguments=arguments))
    assert result.is_error and '"order":{"type":"integer"}' in result.text


@pytest.mark.parametrize("name", FIXED)
@pytest.mark.parametrize("arguments", ["", "{", "[]", '{"name": 1}', '{"name": "tool_call"}'])
async def test_bad_arguments_to_the_fixed_tools_are_error_results(menu, name, arguments):
    attempt = ToolCall("1", name, arguments)
    assert menu.find(attempt) is None
    result = await menu.call(attempt)
    assert result.is_error and name in result.text


async def test_a_denied_tool_is_not_listed_found_described_or_run(menu, workspace):
    (workspace / "keep").write_text("x")
    assert b"delete" not in to_json(menu.specs).replace(b"deletes", b"")
    assert "file_delete" not in (await menu.call(call("tool_search", query="file_delete"))).text
    assert (await menu.call(call("tool_describe", names=["file_delete"]))).is_error
    result = await menu.call(call("tool_call", name="file_delete", arguments={"path": "keep"}))
    assert result.refusal.rule == "deny" and (workspace / "keep").exists()


async def test_a_found_tool_still_needs_approval_under_the_same_call_id(gate, menu_of):
    asked = []
    granted = await gate(tools=crowd(), confirm_writes=True, approver=asked.append)
    wrapped = call("tool_call", name="refund", arguments={"order": 1})
    result = await (await menu_of(granted)).call(ToolCall("id9", wrapped.name, wrapped.arguments))
    assert result.is_error
    assert [(each.call_id, each.tool) for each in asked] == [("id9", "tool::refund")]


async def test_a_granted_tool_keeps_a_name_that_search_would_use(gate, menu_of):
    own = Tool(lambda: "mine", name="tool_search")
    menu = await menu_of(await gate(tools=[*crowd(), own]))
    assert names(menu) == [f"remit_{name}" for name in FIXED]
    assert (await menu.call(call("tool_search"))).text == "mine"


async def test_the_block_is_byte_identical_through_a_session_and_its_resumption(workspace):
    model = ScriptedModel([call("tool_search", query="shelf"), "Done.", "Again.", "New."])
    agent = Agent(Profile("shop", tools=crowd()), model)
    first = await agent.run("I want my money back")
    await agent.run("Count shelf 12", session_id=first.session_id)
    await agent.run("Count shelf 12")
    *same_session, new_session = (to_json(request.tools) for request in model.requests)
    assert len(set(same_session)) == 1 and new_session != same_session[0]


async def test_found_tools_that_write_by_argument_run_one_at_a_time(workspace):
    order = []

    async def post(method: str) -> None:
        order.append("start")
        await asyncio.sleep(0.01)
        order.append("end")

    def needs(arguments):
        return Needs(effects=frozenset({"write"} if arguments.get("method") == "POST" else ()))

    tools = [*crowd(), Tool(post, effects={"network"}, needs=needs)]
    posts = [call("tool_call", name="post", arguments={"method": "POST"})] * 2
    await Agent(Profile("shop", tools=tools), ScriptedModel([posts, "Done."])).run("Go.")
    assert order == ["start", "end", "start", "end"]


@pytest.mark.parametrize("profile", ["default", "full"])
async def test_wide_profiles_stay_small_and_reach_every_tool(workspace, profile):
    async with App(workspace) as app, app.open(profile) as opened:
        assert sum(map(spec_tokens, opened.menu.specs)) <= 2500
        for name, tool in opened.gate.tools.items():
            found = await opened.menu.call(call("tool_search", query=name, limit=1))
            assert found.details == {"tools": [name]}
            assert opened.menu.find(call("tool_call", name=name)) is tool


async def test_real_catalogues_stay_small_for_every_request(gate, menu_of, shared):
    data = shared / "data/tool-search"
    granted = await gate(tools=[*livemcp_tools(data), "tool::*"])
    ratio = sum(map(estimate_tokens, granted.specs)) / sum(map(spec_tokens, granted.specs))
    assert 0.9 < ratio < 1.1
    for row in rows(data / "livemcp/queries.jsonl"):
        menu = await menu_of(granted, first_request=row["query"])
        assert sum(map(spec_tokens, menu.specs)) <= 2500


def test_the_command_line_searches_granted_tools_only(cli):
    def search(profile):
        done = cli("tools", "search", "delete a file", "-p", profile, "--json")
        return [row["name"] for row in json.loads(done.stdout)]

    assert search("full")[0] == "file_delete"
    assert "file_delete" not in search("explorer")


def test_importing_search_loads_no_ranking():
    script = "import sys, remit.search; print(*{'Stemmer', 'numpy', 'sqlite3'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", script]).strip() == b""
