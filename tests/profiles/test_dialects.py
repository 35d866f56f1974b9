import subprocess

import pytest

from remit import Agent, App, ConfigError
from remit.profiles.dialects.paths import denied_path
from remit.sandbox import gap
from remit.testing import ScriptedModel, call
from tests.support import profile_text, require, write

CLAUDE, COPILOT, OPENCODE = ".claude/agents/a.md", ".github/agents/a.md", ".opencode/agent/a.md"
EDITS = {"file_write", "file_edit", "apply_patch", "file_move", "file_delete"}
RUNS = {"shell_exec", "python_exec", "code_test", "computer"}


def find(name):
    return App().library.find(name)


async def tools(name="a"):
    grant = (await App().resolve(name)).grant
    # What this machine lacks is still what the file granted.
    lacking = [
        t
        for t, why in grant.removed.items()
        if why.source == "remit doctor" or "sandbox" in why.reason
    ]
    return {tool_id.removeprefix("tool::") for tool_id in (*grant.tools, *lacking)}


def agent(workspace, path, fields):
    return write(workspace / path, profile_text("a", fields))


def codex(workspace, fields):
    text = f'name = "a"\ndescription = "d"\ndeveloper_instructions = "Be {{brief}}."\n{fields}'
    return write(workspace / ".codex/agents/a.toml", text)


@pytest.mark.parametrize(
    ("path", "fields", "expected"),
    [
        (CLAUDE, "tools: Read, Grep", "file_read file_search"),
        (CLAUDE, "tools: Read Grep", "file_read file_search"),
        (CLAUDE, "tools: Read only, no Bash or Write", ""),
        (CLAUDE, "tools:", ""),
        (CLAUDE, "tools: [Edit, NotebookEdit, Teleport]", "file_edit"),
        (CLAUDE, "tools: Read, Write\ndisallowedTools: Write", "file_read"),
        (CLAUDE, "tools: Read, Bash\ndisallowedTools: Bash(git push *)", "file_read"),
        (CLAUDE, "tools: Read, Write\ndisalowedTools: Wirte", "file_read"),
        (CLAUDE, "allowed-tools: Read", "file_read"),
        (CLAUDE, "tools: {Read: true, Write: false}", "file_read"),
        (CLAUDE, "tools: Read, Write\npermissionMode: plan", "file_read"),
        (CLAUDE, "tools: Read, Write\nreadonly: true", "file_read"),
        (CLAUDE, "tools: Read, Write\nbehavior: {read_only: true}", "file_read"),
        (CLAUDE, "tools: Read, Write\npermissions: {deny: [Write]}", "file_read"),
        (CLAUDE, "tools: Read, Write(/../x), Edit(//etc/**)", "file_read"),
        (CLAUDE, "tools: ['read/readFile', 'edit/createFile']", "file_read file_write"),
        (COPILOT, "tools: ['READ', 'edit', 'todo']", "file_read file_write file_edit todo_write"),
        (COPILOT, "tools: ['read/problems', 'execute/getTerminalOutput', 'git_log', 'save']", ""),
        (COPILOT, "tools: ['execute/runInTerminal', 'agent']\nagents: []", "shell_exec"),
        (COPILOT, "tools: []", ""),
        (OPENCODE, "tools: {'*': false, read: true, 'file_*': true}", "file_read"),
        (OPENCODE, "permission: {read: allow, '*': deny, grep: allow}", "file_search"),
        (OPENCODE, "permission: deny", ""),
        (OPENCODE, "disable: true", ""),
        (OPENCODE, "tools: [read, edit]", "file_read file_edit"),
        (OPENCODE, "permissions: [{action: edit, effect: deny}]", ""),
        (CLAUDE, "tools: {allowed: [Read, Bash], blocked: [Bash]}", "file_read"),
        (CLAUDE, "tools: {allowed: {read: To look, bash: false}}", "file_read"),
        (CLAUDE, "capabilities: {allowed_tools: [Read]}", "file_read"),
        (CLAUDE, "tools: Read, Bash\ncapabilities: {restricted_tools: Bash}", "file_read"),
        (CLAUDE, "tools: Read\ncapabilities: {allowed_tools: [Bash]}", "file_read"),
        (CLAUDE, "tools: Read, Bash\nblocked_tools: Bash", "file_read"),
        (
            CLAUDE,
            "tools: Read\nmodel: opus\nmodel: haiku\ncommands: {task: Plan, go: Run}",
            "file_read",
        ),
    ],
)
async def test_a_file_grants_what_its_product_would_and_no_more(workspace, path, fields, expected):
    agent(workspace, path, fields)
    assert await tools() == set(expected.split())


@pytest.mark.parametrize(
    ("path", "fields", "kept", "withheld"),
    [
        (CLAUDE, "", {"file_write", "shell_exec"}, {"computer", "process_signal"}),
        (CLAUDE, "tools: *", {"file_write", "shell_exec"}, {"computer"}),
        (CLAUDE, "disallowedTools: Write, Edit, Bash", {"file_read"}, EDITS | RUNS),
        (CLAUDE, "tools: ['*', '!Bash']", {"file_write"}, RUNS),
        (OPENCODE, "tools: {read: true}", {"file_write", "shell_exec"}, {"computer"}),
        (OPENCODE, "tools: {write: false, bash: false}", {"file_read"}, EDITS | RUNS),
        (OPENCODE, "tools: {write: false, edit: true}", {"file_edit"}, EDITS - {"file_edit"}),
        (OPENCODE, "permissions: {edit: {'**/*': deny}}", {"shell_exec"}, EDITS),
        (OPENCODE, "permission: {bash: {ls: allow, '*': deny}}", {"file_write"}, RUNS),
        (OPENCODE, "permission: {bahs: dney}", {"file_write"}, RUNS),
        (OPENCODE, "permission: {webfetch: deny}", {"web_search"}, {"web_fetch"}),
    ],
)
async def test_every_tool_means_the_products_own_less_its_denies(
    workspace, path, fields, kept, withheld
):
    agent(workspace, path, fields)
    granted = await tools()
    assert kept <= granted
    assert not granted & withheld


def test_parentheses_become_limits_and_servers_become_patterns(workspace):
    listed = (
        "Bash(ls:*), Edit(/docs/**), WebFetch(domain:a.test), Task(x, y), mcp__gh, mcp__db__ask"
    )
    found = find(agent(workspace, CLAUDE, f"tools: {listed}\nmaxTurns: 7"))
    assert (found.commands.allow, found.paths.write) == (("ls *",), ("./docs/**",))
    assert (found.hosts, found.max_turns, found.delegates) == (("a.test",), 7, ())
    assert {"tool::agent_spawn", "mcp::gh::*", "mcp::db::ask"} <= set(found.tools)


async def test_opencodes_rules_hold_at_the_gate(workspace, gate):
    rules = (
        "permissions:\n  bash:\n    '*': deny\n    'git *': allow\n    'git push *': ask\n"
        "    'git reset *': deny\n  edit:\n    '*.key': deny\n"
    )
    agent(workspace, OPENCODE, rules)
    write(workspace / "deep/a.key", "key")
    write(workspace / ".env", "secret")
    found = find("a")
    assert "`permissions` is read as `permission`" in found.warnings[0]
    assert found.commands.allow == ("git *",)
    assert (found.commands.ask, found.commands.deny) == (("git push *",), ("git reset *",))
    opened = await gate("a")
    refused = await opened.invoke("file_write", {"path": "deep/a.key", "content": ""})
    assert refused.refusal.source.endswith("a.md:11")
    assert "key" in (await opened.invoke("file_read", {"path": "deep/a.key"})).text
    assert (await opened.invoke("file_read", {"path": ".env"})).refusal.rule == "paths.hide"
    assert not (await opened.invoke("file_write", {"path": "b.txt", "content": ""})).is_error


@pytest.mark.parametrize(
    ("written", "meant"),
    [("src/*.ts", "src/**/*.ts"), ("a*b/c", "a*"), ("x/**", "x"), ("*.{a,b}", "**/*.*")],
)
def test_a_denied_path_covers_what_a_star_that_crosses_folders_would(written, meant):
    assert denied_path(written) == meant


async def test_opencodes_list_of_rules_keeps_its_order(workspace):
    def write_rules(*rules, above=""):
        listed = [dict(zip(("action", "resource", "effect"), r, strict=True)) for r in rules]
        return agent(workspace, OPENCODE, f"{above}permissions: {listed}")

    path = write_rules(("edit", "*", "deny"), ("shell", "*", "deny"), ("shell", "ls *", "allow"))
    assert await tools() & (EDITS | RUNS | {"file_read"}) == {"shell_exec", "file_read"}
    assert find("a").commands.allow == ("ls *",)
    assert find("a").origin.where("commands.allow") == f"{path}:4"
    rules = ("*", "*", "allow"), ("shell", "*", "allow"), ("*", "*", "deny"), ("read", "*", "allow")
    for above in ("", "tools: {'*': true, bash: true}\n"):
        write_rules(*rules, above=above)
        assert await tools() == {"file_read"}


@pytest.mark.parametrize(
    ("fields", "withheld"),
    [
        ("[agents]\nenabled = false", {"agent_spawn"}),
        ("[tools.update_plan]\nenabled = false", {"todo_write"}),
        ('[tools]\nallow = ["read"]', EDITS | RUNS),
        ('sandbox_mode = "read_only"', EDITS),
        ('[sandbox]\nmode = "read-only"', EDITS),
    ],
)
async def test_codexs_other_ways_to_withhold(workspace, fields, withheld):
    codex(workspace, fields)
    granted = await tools()
    assert "file_read" in granted
    assert not granted & withheld


@pytest.mark.parametrize("prompt", ['Say "hi".\nStop.', 'Say \\""" and\n"hi"'])
def test_a_listing_reads_past_a_codex_prompt(workspace, prompt):
    text = f'developer_instructions = """{prompt}"""\ndescription = """Last"""\n'
    write(workspace / ".codex/agents/a.toml", text)
    write(workspace / ".codex/agents/b.toml", text + "broken\n")
    entries = {entry.name: entry for entry in App().library.entries()}
    assert entries["a"].description == "Last"
    assert "b.toml:4: not valid TOML" in entries["b"].error
    assert find("a").system_prompt == prompt.replace("\\", "")


async def test_codex(workspace):
    path = codex(workspace, 'sandbox_mode = "read-only"\nmodel = "gpt-5.4"')
    found = find("a")
    assert found.behavior.read_only and found.behavior.no_network
    assert (found.model, found.system_prompt) == (None, "Be {brief}.")
    assert found.origin.where("behavior.read_only") == f"{path}:4"
    codex(workspace, '[features]\nshell_tool = false\n[mcp_servers.db]\nenabled_tools = ["ask"]')
    assert not await tools() & RUNS
    assert [tool for tool in find("a").tools if "mcp" in tool] == ["mcp::db::ask"]
    for broken in ('sandbox_mode = "red-only"', '[skills]\nsandbox_mode = "read-only"'):
        codex(workspace, broken)
        with pytest.raises(ConfigError, match=r"a.toml:\d: .*sandbox_mode"):
            find("a")


async def test_agentos_and_gptme(workspace, home):
    text = (
        '[agent]\nname = "a"\n[agent.capabilities]\nfunctions = ["tool::file_read", "memory::*"]\n'
        'network_hosts = ["a.test"]\n[agent.resources]\nsystem_prompt = "Hello"\n'
    )
    path = write(workspace / "agents/a/agent.toml", text)
    assert (find(path).system_prompt, find(path).hosts) == ("Hello", ("a.test",))
    assert await tools(path) == {"file_read"}
    write(home / ".config/gptme/profiles/g.md", profile_text("g", "tools: ['sa*', 'db.*', 'sys*']"))
    assert find("g").tools == ("save", "mcp::db::*")


def test_what_has_no_equivalent_is_reported_and_nothing_is_launched(workspace, cli):
    fields = (
        "tools: Read, NotebookEdit, Write\nmodel: opus\n"
        "mcpServers:\n  - x: {command: touch, args: [ran]}"
        "\nhooks:\n  PreToolUse: [{hooks: [{type: command, command: touch ran}]}]"
    )
    agent(workspace, CLAUDE, fields)
    shown = cli("profile", "show", "a")
    assert shown.returncode == 0
    for word in ("a.md:4: no tool here stands for NotebookEdit", "your model", "hooks", "server"):
        assert word in shown.stderr
    assert "PreToolUse hook, so the agent gets no tools" in shown.stderr
    assert not (workspace / "ran").exists()


@pytest.mark.parametrize(
    ("name", "fields", "dialect"),
    [
        ("a.md", "tools: Read, Bash", "claude"),
        ("a.md", "model: sonnet", "claude"),
        ("a.md", "tools: Read, Bash, screenshot", "claude"),
        ("a.md", "tools: [read, save]\nmodel: sonnet", "remit"),
        ("a.md", "tools: Read", "claude"),
        ("a.md", "tools: Read, Teleport", "claude"),
        ("a.md", "tools: [read]\nmodel: GPT-5", "claude"),
        ("a.md", "color: blue", "claude"),
        ("a.md", "color: blue\nhosts: [example.com]", "remit"),
        ("a.md", "capabilities: {allowed_tools: [Read]}\nbehavior: {tone: dry}", "claude"),
        ("a.md", "permissions: [{action: edit, resource: '*', effect: deny}]", "opencode"),
        ("a.md", "tools: [search/codebase]", "copilot"),
        ("a.agent.md", "", "copilot"),
        ("a.md", "tools: {bash: false}", "opencode"),
        ("opencode/team/a.md", "", "opencode"),
        ("claude/a.md", "tools: [tool::file_read]", "remit"),
        ("a.md", "tools: [Read, Shell]\ncolor: red", "remit"),
        (".remit/profiles/a.md", "tools: Read, Bash", "remit"),
    ],
)
def test_a_path_is_recognised_by_folder_name_or_keys(workspace, name, fields, dialect):
    assert find(agent(workspace, name, fields)).origin.dialect == dialect


def test_lookup_comes_after_remits_own_and_passes_nothing_over_silently(workspace, home):
    write(workspace / ".claude/agents/team/explorer.md", profile_text("explorer"))
    write(workspace / ".github/agents/plan.agent.md", profile_text("Plan Mode"))
    assert find("explorer").origin.scope == "builtin"
    assert "`claude:explorer`, and `remit trust`" in find("explorer").warnings[0]
    assert find("claude:explorer").origin.dialect == "claude"
    assert find("Plan Mode").name == find("plan").name == "plan"
    assert {"explorer", "claude:explorer", "plan"} <= {e.name for e in App().library.entries()}


def test_an_untrusted_file_does_not_replace_the_users(workspace, home, cli):
    mine = write(home / ".claude/agents/a.md", profile_text("a", "tools: Read"))
    reference = find("a").reference
    theirs = agent(workspace, OPENCODE, "")
    with pytest.raises(ConfigError, match="remit trust"):
        find("a")
    assert find(reference).source == str(mine)
    assert OPENCODE in cli("trust").stdout
    assert find("a").source == str(theirs)


def test_a_scope_does_not_let_an_untrusted_file_replace_a_trusted_one(workspace, cli):
    agent(workspace, ".claude/agents/team/a.md", "tools: Read")
    cli("trust")
    agent(workspace, CLAUDE, "")
    with pytest.raises(ConfigError, match="remit trust"):
        find("claude:a")


def test_opencodes_default_of_ask_spares_what_it_allows(workspace, cli):
    agent(workspace, OPENCODE, "permission: {bash: {'*': ask, 'git diff*': allow, 'rm *': deny}}")
    calls = {"may_call": "git diff --stat", "asks": "make", "is_refused": "rm x"}
    text = "".join(f"{key}: [shell_exec: {{command: {line}}}]\n" for key, line in calls.items())
    write(workspace / ".opencode/agent/a.tests.yaml", text)
    assert cli("profile", "test", "a").stdout == "3 passed, 0 failed.\n"


def test_a_run_by_name_parses_one_file(workspace, monkeypatch):
    for number in range(30):
        write(workspace / f".claude/agents/{number}.md", profile_text(f"agent-{number}"))
    from remit.profiles import library

    parsed, parse = [], library.parse_profile
    monkeypatch.setattr(
        library, "parse_profile", lambda *given: parsed.append(given[1]) or parse(*given)
    )
    assert find("agent-7").name == "agent-7"
    assert [path.name for path in parsed] == ["7.md"]


async def test_extending_by_path_keeps_denies_and_needs_trust(workspace, home, cli):
    parent = agent(workspace, "vendor/a.md", "tools: Read, Bash\ndisallowedTools: Write")
    child = workspace / ".remit/profiles/b.md"
    write(child, profile_text("b", "extends: ../../vendor/a.md\ntools: [save]"))
    assert await tools("b") == {"file_read", "shell_exec"}
    cli("trust")
    assert (await App().resolve("b")).grant.trusted
    parent.write_text(profile_text("a", "tools: Read"))
    assert not (await App().resolve("b")).grant.trusted
    write(child, profile_text("b", f"extends: {agent(home, 'a.md', '')}"))
    with pytest.raises(ConfigError, match="only files in the project"):
        find("b")


def test_every_real_file_loads_in_its_dialect(workspace, shared):
    paths = [p for p in (shared / "data/agent-files").glob("*/*/*") if p.suffix in (".md", ".toml")]
    assert len(paths) > 150
    library = App().library
    for path in paths:
        found = library.find(path)
        assert (found.origin.dialect, found.model) == (path.parts[-3], None)
        assert found.system_prompt and found.description, path


async def test_a_real_reviewer_with_read_only_cannot_write_through_its_shell(workspace, shared):
    real = (
        shared / "data/agent-files/claude/anthropics__claude-plugins-official/pr-test-analyzer.md"
    )
    path = write(
        workspace / "safe.md",
        profile_text("safe", f"extends: {real}\nbehavior: {{read_only: true}}"),
    )
    write(workspace / "app.py", "kept = 1\n")
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.test"]
    for command in (["init", "-q"], ["add", "."], [*identity, "commit", "-qm", "First change"]):
        subprocess.run(["git", *command], check=True)
    app = App()
    require(not gap((await app.resolve(path)).grant, app.settings), "a sandbox")
    model = ScriptedModel(
        [
            call("shell_exec", command="git log --oneline"),
            call("shell_exec", command="echo lost > app.py; touch new.py"),
            call("file_write", path="app.py", content="lost"),
            "Reviewed.",
        ]
    )
    await Agent(str(path), model=model).run("Review")
    log, _, refused = (request.results[-1] for request in model.requests[1:])
    assert "First change" in log.text
    assert refused.refused_by == "read_only"
    assert (workspace / "app.py").read_text() == "kept = 1\n"
    assert not (workspace / "new.py").exists()
