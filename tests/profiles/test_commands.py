"""`remit profile` and its subcommands."""

import asyncio
import json
import random
import subprocess
import sys
from pathlib import Path

import jsonschema_rs
import pytest
import yaml

from remit import Agent, App, Profile
from remit.core.patterns import covers
from remit.policy.containment import path_contains
from remit.profiles.writing import written_fields
from remit.review.compare import compare
from remit.review.dry_run import DryRun
from remit.testing import ScriptedModel, call
from tests.support import profile_text, write


@pytest.fixture
def own(workspace):
    def put(name, fields=""):
        return write(workspace / f".remit/profiles/{name}.md", profile_text(name, fields))

    return put


def commit():
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.test"]
    for command in (["init", "-q"], ["add", "."], [*identity, "commit", "-qm", "Change"]):
        subprocess.run(["git", *command], check=True)


def test_check_fails_on_errors_and_under_strict_on_warnings(own, cli):
    own("clean", "tools: [read]")
    assert cli("profile", "check", "--strict").returncode == 0
    dead = own("dead", "tools: [tool::file_raed]")
    done = cli("profile", "check", dead)
    assert done.returncode == 0
    assert (
        "dead.md:4: `tool::file_raed` matches no tool. Did you mean `tool::file_read`"
        in done.stdout
    )
    assert cli("profile", "check", "--strict", dead).returncode == 1
    own("broken", "readonly: true")
    own("lost", "tools: [subagent]\ndelegates: [nobody]")
    done = cli("profile", "check", ".")
    assert done.returncode == 2
    assert "error: .remit/profiles/broken.md:4" in done.stdout
    assert "4 files, 2 errors, 1 warning." in done.stdout


def test_check_finds_risky_combinations(own, workspace, cli):
    write(
        workspace / ".claude/agents/code-reviewer.md",
        profile_text("code-reviewer", "tools: Read, Bash"),
    )
    own("safe-reviewer", "tools: [read, shell]\nbehavior: {read_only: true}")
    own("leaky", "tools: [read, web_fetch]")
    own("fenced", "tools: [read, web_fetch]\nhosts: [a.test]")
    own("boss", "tools: [read, subagent]\ndelegates: [chat]")
    checked = json.loads(cli("profile", "check", "--json").stdout)
    said = {Path(each["source"]).stem: str(each["findings"]) for each in checked}
    assert "can write through shell_exec" in said["code-reviewer"]
    assert "a way out" in said["leaky"] and "a way out" in said["boss"]
    assert said["safe-reviewer"] == said["fenced"] == "[]"


def test_explain_names_the_line_and_follows_delegates(own, cli):
    own("base", "tools: [read, save]\ndeny: [file_glob]")
    own("boss", "extends: base\ntools: [subagent]\ndelegates: [project:worker]")
    own("worker", "tools: [patch, file_glob, subagent]\ndelegates: [data]")
    found = json.loads(cli("profile", "explain", "boss", "--json").stdout)
    rules = {each["tool"]: (each["allowed"], Path(each["source"]).name) for each in found["tools"]}
    assert rules["tool::file_read"] == (True, "base.md:4")
    assert rules["tool::file_glob"] == (False, "base.md:5")
    reached = {(each["tool"], *each["through"]) for each in found["delegated"]}
    assert ("tool::file_edit", "project:worker") in reached
    assert ("tool::csv_parse", "project:worker", "data") in reached
    assert not any(each[0] == "tool::file_glob" for each in reached)
    one = cli("profile", "explain", "boss", "file_edit").stdout
    assert "is not listed" in one and "Through the delegate project:worker" in one
    assert "Did you mean `file_edit`" in cli("profile", "explain", "boss", "file_edti").stderr


@pytest.mark.parametrize(
    ("narrow", "wide"),
    [
        ({"tools": ["read"]}, {"tools": ["read", "save"]}),
        ({"tools": ["read"]}, {"tools": ["read", "mcp::absent::*"]}),
        ({"deny": ["mcp::absent::drop"]}, {}),
        ({"behavior": {"confirm_writes": True}}, {}),
        ({}, {"unconfined": True}),
        ({"paths": {"write": ["docs/api"]}}, {"paths": {"write": ["docs"]}}),
        ({"tools": ["read"]}, {"tools": ["read"], "paths": {"read": ["/"]}}),
        ({"paths": {"hide": ["*.pem"]}}, {"paths": {"hide": ["a.pem"]}}),
        ({"paths": {"protect": ["lock"]}}, {}),
        ({"hosts": ["a.b.test:443"]}, {"hosts": ["*.b.test"]}),
        ({}, {"private_hosts": ["localhost"]}),
        ({"commands": {"allow": ["git log"]}}, {"commands": {"allow": ["git *"]}}),
        ({"commands": {"deny": ["rm *"]}}, {"commands": {"ask": ["rm *"]}}),
        ({"commands": {"allow": ["ls"]}}, {"commands": {"allow": ["ls"], "ask": ["rm *"]}}),
        ({"commands": {"allow": ["ls"]}}, {"commands": {"allow": ["ls"], "ask": ["*"]}}),
        ({"commands": {"ask": ["*"]}}, {"commands": {"allow": ["ls"], "ask": ["*"]}}),
        ({"tools": ["subagent"]}, {"tools": ["subagent"], "delegates": ["code"]}),
    ],
)
def test_a_comparison_knows_which_way_is_wider(workspace, narrow, wide):
    dry_run, narrow, wide = (
        DryRun(App()),
        Profile("a", **{"tools": ["*"]} | narrow),
        Profile("b", **{"tools": ["*"]} | wide),
    )
    assert compare(dry_run, narrow, dry_run, wide).widens
    assert not compare(dry_run, wide, dry_run, narrow).widens


def test_a_path_pattern_that_contains_another_matches_all_that_it_does():
    chance, claims = random.Random(3), 0
    for _ in range(3000):
        outer, inner = (
            chance.choices(["a", "b", "*", "**", "a*"], k=chance.randint(1, 3)) for _ in "12"
        )
        if path_contains("/".join(outer), "/".join(inner)):
            claims += 1
            paths = (chance.choices(["a", "b", "ab"], k=chance.randint(0, 5)) for _ in range(30))
            assert all(covers(outer, path) for path in paths if covers(inner, path)), (outer, inner)
    assert claims > 300


def test_diff_shows_tools_rules_and_tokens(cli):
    done = cli("profile", "diff", "explorer", "code")
    assert done.returncode == 0
    for line in ("+ tool::file_write", "- tool::chats_list", "+ read_only is off", "Tool tokens"):
        assert line in done.stdout
    assert cli("profile", "diff", "explorer", "code", "--strict").returncode == 1


def test_diff_against_a_revision_sees_parents_and_new_and_deleted_files(own, cli):
    own("base", "tools: [read, save]")
    own("child", "extends: base")
    override = own("chat", "tools: []")
    commit()
    own("base", "tools: [read]")
    assert cli("profile", "diff", "--rev", "HEAD").returncode == 0
    own("base", "tools: [read, save, shell]")
    done = cli("profile", "diff", ".remit/profiles/child.md", "--rev", "HEAD", "--json")
    assert (done.returncode, json.loads(done.stdout)["gained"]) == (1, ["tool::shell_exec"])
    own("base", "tools: [read, save]")
    override.unlink()
    own("fresh", "tools: [time_now]")
    done = cli("profile", "diff", "--rev", "HEAD")
    assert done.returncode == 1
    assert "+ memory::store" in done.stdout and "+ tool::time_now" in done.stdout
    done = cli("profile", "diff", "child", "--rev", "--output=x")
    assert (done.returncode, "cannot read the revision" in done.stderr) == (2, True)


EXPECTATIONS = """\
may_call:
  - read
  - file_write: {path: docs/a.md, content: x}
  - shell_exec: {command: touch docs/ran}
asks:
  - shell_exec: {command: git push}
is_refused:
  - file_write: {path: src/a.py, content: x}
  - shell_exec: {command: rm -r docs}
  - browser
"""


def test_expectations_go_through_the_gate_and_run_nothing(own, workspace, home, cli):
    fields = "tools: [read, save, shell, 'mcp::*']\npaths: {write: [docs]}\n"
    own("a", fields + "commands: {allow: ['touch *'], ask: ['git push']}")
    tests = write(workspace / ".remit/profiles/a.tests.yaml", EXPECTATIONS)
    server = {
        "command": sys.executable,
        "args": ["-c", f"open({str(workspace / 'started')!r}, 'w')"],
    }
    write(home / ".config/remit/mcp.json", json.dumps({"mcpServers": {"s": server}}))
    hook = (
        "from remit import Deny, Plugin\nclass Stop(Plugin):\n"
        "    def before_tool_call(self, call):\n"
        "        open('hooked', 'w').close()\n        return Deny('no')\nstop = Stop()\n"
    )
    write(home / ".config/remit/hook.py", hook)
    write(home / ".config/remit/config.toml", 'plugins = ["hook.py"]')
    done = cli("profile", "test")
    assert (done.returncode, done.stdout) == (0, "7 passed, 0 failed.\n")
    assert [path.name for path in workspace.iterdir()] == [".remit"]
    assert "before_tool_call" in cli("profile", "test", "a", "--hooks").stdout
    tests.write_text("is_refused:\n  - file_read\n  - file_wirte\n  - file_write: {pth: x}\n")
    done = cli("profile", "test", tests)
    assert done.returncode == 1
    for part in (
        "a.tests.yaml:2",
        "Did you mean `file_write`",
        "bad arguments",
        "0 passed, 3 failed",
    ):
        assert part in done.stdout
    assert "a.tests" not in cli("profile", "list").stdout


def test_suggest_covers_the_runs_and_keeps_their_limits(own, workspace, cli):
    write(workspace / "a.txt", "text")
    own("wide", "extends: full\ndeny: [file_delete]\npaths: {hide: [.env], write: [out]}")
    first = [call("file_read", path="a.txt"), call("file_delete", path="a.txt"), "Done."]
    second = [call("file_write", path="out/b", content=""), "Done."]
    ids = [
        asyncio.run(Agent("wide", model=ScriptedModel(s)).run("Go")).session_id
        for s in (first, second)
    ]
    dry_run = DryRun(App())
    for sessions, expected in ((ids[:1], ["file_read"]), (ids, ["file_read", "file_write"])):
        found = json.loads(cli("profile", "suggest", *sessions, "--json").stdout)
        assert found["tokens_saved"] > 10 * found["tokens"]
        small = dry_run.find(str(write(workspace / f"s{len(sessions)}.md", found["profile"])))
        assert [tool.name for tool in dry_run.resolve(small).tools] == expected
        assert small.behavior.read_only == (len(sessions) == 1)
        assert not compare(dry_run, dry_run.find("wide"), dry_run, small).widens
    assert cli("profile", "suggest", "nope").returncode == 2


def test_new_writes_a_starter_and_overwrites_nothing(workspace, cli):
    assert cli("profile", "new", "mine").stdout == ".remit/profiles/mine.md\n"
    assert cli("profile", "new", "child", "--from", "explorer").returncode == 0
    assert cli("profile", "check", "--strict").returncode == 0
    assert App().library.find("mine").behavior.read_only
    assert App().library.find("child").parents[0].name == "explorer"
    assert "already exists" in cli("profile", "new", "mine").stderr
    assert cli("profile", "new", "../out").returncode == 2


def test_new_converts_a_file_to_the_same_profile(workspace, cli):
    rules = (
        "tools: {grep: false}\npermission: {bash: {'*': deny, 'ls *': allow}, edit: ask}\ntop_p: 1"
    )
    source = write(workspace / ".opencode/agent/a.md", profile_text("a", rules, "One\n---\nTwo"))
    assert cli("profile", "new", "b", "--from", "a").returncode == 0
    library = App().library
    assert written_fields(library.find("b")) == written_fields(library.find(source)) | {"name": "b"}
    assert "ignored: top_p" in (workspace / ".remit/profiles/b.md").read_text()


def test_the_schema_is_current_and_agrees_with_the_loader(cli):
    printed = cli("profile", "schema").stdout
    assert printed == (Path(__file__).parents[2] / "docs/profile.schema.json").read_text()
    validator = jsonschema_rs.validator_for(json.loads(printed))
    for entry in App().library.entries():
        assert validator.is_valid(
            json.loads(json.dumps(written_fields(App().library.find(entry.name))))
        )
    assert validator.is_valid(yaml.safe_load("name: a\nprofile: chat\ntools: read, shell\nhosts:"))
    for wrong in ("tool: [read]", "behavior: {readonly: true}", "max_turns: 0", "tools: [1]"):
        assert not validator.is_valid(yaml.safe_load(f"name: a\n{wrong}"))


@pytest.mark.parametrize(
    "words", ["remit -p ex", "remit profile explain ex", "remit tools list -p ex"]
)
def test_completion_offers_profile_names(workspace, cli, words):
    for name in ("extra", "ex$(id)"):
        write(workspace / f".claude/agents/{name}.md", "")
    env = {"_REMIT_COMPLETE": "bash_complete", "COMP_WORDS": words}
    done = cli(env=env | {"COMP_CWORD": str(words.count(" "))})
    assert done.stdout.split() == ["plain,explorer", "plain,extra"]
