"""The review commands on rules, caps, the policy and the record."""

import asyncio
import json

import pytest
from click.testing import CliRunner

from remit import Agent, App
from remit.cli.main import remit
from remit.review.compare import compare
from remit.review.dry_run import DryRun
from tests.model_server import ModelServer
from tests.support import profile_text, require_backend, write

TOOLS = "tools: [read, save, shell, web_fetch, 'mcp::*']\n"


@pytest.fixture
def own(workspace, home):
    def put(name, fields=""):
        return write(home / f".config/remit/profiles/{name}.md", profile_text(name, fields))

    return put


def run(*arguments):
    done = CliRunner().invoke(remit, ["profile", *arguments], catch_exceptions=False)
    return done.stdout


def record(profile, *calls, **options):
    async def make():
        async with App().open(profile, menu=False, **options) as session, session.running():
            for name, arguments in calls:
                await session.gate.invoke(name, arguments)
            return session.id

    return asyncio.run(make())


@pytest.mark.parametrize(
    ("narrow", "wide"),
    [
        ("rules: [{deny: save}]", ""),
        ("rules: [{deny: save}]", "rules: [{ask: file_write}]"),
        ("rules: [{deny: save}]", "rules: [{deny: save, after: web_fetch}]"),
        ("rules: [{ask: save, after: read}]", "rules: [{ask: save, after: file_read}]"),
        ("rules: [{deny: save, when: {path: '*'}}]", "rules: [{deny: save, when: {path: a}}]"),
        (
            "rules: [{deny: save, unless: {path: a}}]",
            "rules: [{deny: save, unless: {path: [a, b]}}]",
        ),
        ("rules: [{ask: 'mcp::x::*'}]", "rules: [{ask: 'mcp::x::pay'}]"),
        (
            "rules: [{ask: 'mcp::x::pay', when: {sum: {minimum: 5}}}]",
            "rules: [{ask: 'mcp::x::pay', when: {sum: {minimum: 9}}}]",
        ),
        ("secrets: {T: [a.test]}", "secrets: {T: ['*.test']}"),
        ("", "secrets: {T: [a.test]}"),
        ("", "paths: {reveal: [.env]}"),
        ("pass_env: [A]", "pass_env: [A, B]"),
        ("max_tokens: 10", "max_tokens: 20"),
        ("max_cost: 1.5", ""),
    ],
)
def test_diff_sees_widening_in_one_direction_only(own, narrow, wide):
    own("narrow", TOOLS + narrow), own("wide", TOOLS + wide)
    assert "Access widens." in run("diff", "narrow", "wide")
    back = run("diff", "wide", "narrow")
    assert "does not widen" in back and "\n- " in back


def test_the_rule_that_check_offers_ends_its_warning(own):
    own("p", "tools: [read, web_fetch, http_request]")
    offered = run("check", "p").partition("add to `rules`: ")[2].splitlines()[0]
    assert "after" in offered
    own("p", f"tools: [read, web_fetch, http_request]\nrules: [{offered}]")
    assert "0 errors, 0 warnings" in run("check", "p")


def test_check_names_ways_round_a_rule(own):
    rule = "rules: [{deny: save, when: {path: '*.lock'}}]"
    own("p", f"tools: [save, shell]\n{rule}")
    assert "p.md:5: a shell command" in run("check", "p")
    own("p", f"tools: [save, file_edit]\n{rule}")
    assert "file_edit can reach" in run("check", "p")
    own("p", f"tools: [read, save]\n{rule}")
    assert "0 warnings" in run("check", "p")
    own("p", "tools: [shell]\nrules: [{deny: shell, when: {command: 'rm *'}}]")
    assert "`commands` judges" in run("check", "p")


def test_a_tool_that_is_exempt_from_a_rule_is_a_way_round_it(own):
    own("p", "tools: [save, file_edit]\nrules: [{ask: 'file_*', exempt: file_edit}]")
    assert "file_edit can reach" in run("check", "p")
    assert "ask file_* except file_edit" in run("explain", "p", "file_write")


def test_explain_show_and_test_know_rules(own, tmp_path, monkeypatch):
    policy = write(tmp_path / "floor.md", profile_text("floor", "max_tokens: 5000"))
    monkeypatch.setenv("REMIT_POLICY", str(policy))
    path = own(
        "p", "tools: [read, save]\nrules:\n- {ask: save, after: file_read}\n- deny: file_glob"
    )
    assert "Rule: ask save after file_read (" in run("explain", "p", "file_write")
    shown = run("show", "p")
    assert f"Under the policy {policy}" in shown and "5,000" in shown and "p.md:6" in shown
    call = "file_write: {path: a, content: ''}"
    expected = f"asks:\n- {call}\n  after: read\nmay_call:\n- {call}\nis_refused: [file_glob]"
    write(path.with_name("p.tests.yaml"), expected)
    assert "3 passed, 0 failed" in run("test", "p")


def test_replay_shows_the_calls_that_change(own, workspace):
    own("old", "tools: [read, save]")
    rules = "rules: [{deny: save, unless: {path: 'docs/*'}}, {ask: save, after: file_list}]"
    own("new", f"tools: [read, save, time_now]\n{rules}")
    docs, top = ({"path": path, "content": ""} for path in ("docs/a", "b"))
    writes = [("file_write", docs), ("file_write", top), ("file_write", top)]
    record("old", *writes, ("file_list", {}), writes[0], ("time_now", {}), ("file_read", "{"))
    record("explorer", ("time_now", {}))
    found = json.loads(run("diff", "old", "new", "--replay", "--json"))["replay"]
    assert [
        (d["arguments"], d["before"], d["after"], d["times"]) for d in found["differences"]
    ] == [
        (top, "allow", "deny", 2),
        (docs, "allow", "ask", 1),
        ({}, "deny", "allow", 1),
    ]
    assert (found["replayed"], found["skipped"]) == (6, 1)
    assert "allow -> deny: tool::file_write" in run("diff", "old", "new", "--replay")


def suggested(workspace, source, session):
    path = write(workspace / "small.md", run("suggest", session))
    dry_run = DryRun(App())
    small = dry_run.find(str(path))
    assert not compare(dry_run, dry_run.find(source), dry_run, small).widens
    return small


def test_suggest_takes_a_session_with_no_model_and_keeps_rules(own, workspace):
    own("p", "extends: developer\nmax_cost: 2\nrules: [{deny: save, when: {path: '*.lock'}}]")
    write(workspace / "src/a.py", "")
    saves = [("file_write", {"path": name, "content": ""}) for name in ("docs/a.md", "x/b.lock")]
    small = suggested(workspace, "p", record("p", ("file_read", {"path": "src/a.py"}), *saves))
    assert small.tools == ("tool::file_read", "tool::file_write")
    assert (small.paths.read, small.paths.write) == (("src",), ("docs",))
    assert (small.rules[0].when, small.max_cost) == ({"path": "*.lock"}, 2)


def test_a_suggested_profile_lets_the_same_commands_run(workspace):
    require_backend("bubblewrap")
    (workspace / "out").mkdir()
    lines = ["git --version && ls -l | wc -l", "A=1 touch out/a; echo x > out/b"]
    calls = [("shell_exec", {"command": line}) for line in lines]
    small = suggested(workspace, "developer", record("developer", *calls))
    assert {"ls *", "wc *", "A=* touch *"} <= set(small.commands.allow)
    assert (small.paths.write, small.hosts) == (("out",), ())
    agent = Agent(small)
    assert not any(asyncio.run(agent.call_tool(*each)).is_error for each in calls)
    assert asyncio.run(agent.decide("shell_exec", {"command": "rm out/a"})).outcome == "deny"


def test_suggest_proposes_the_hosts_that_were_reached(own, workspace):
    own("p", "tools: [http_request]\nprivate_hosts: [127.0.0.1]")
    with ModelServer([]) as server:
        url = next(value for value in server.env.values() if value.startswith("http"))
        session = record("p", ("http_request", {"url": url}))
    assert suggested(workspace, "p", session).hosts == ("127.0.0.1",)


def test_a_file_can_hold_decimals(own):
    rule = "rules: [{deny: http_request, when: {json.price: 9.5}}]"
    own("p", f"tools: [read]\nmax_cost: 5.00\nmodel_settings: {{temperature: 0.2}}\n{rule}")
    profile = App().library.find("p")
    assert (profile.max_cost, profile.rules[0].when) == (5, {"json.price": 9.5})
