"""Another product's agent gets no more here than at home."""

import json

import pytest

from remit import Agent, App, ConfigError, Profile, tool
from remit.profiles.dialects import claude_settings, codex
from remit.profiles.dialects.paths import denied_glob
from remit.profiles.writing import written_fields
from remit.testing import ScriptedModel, call
from tests.support import profile_text, write

CLAUDE, COPILOT, OPENCODE = ".claude/agents/a.md", ".github/agents/a.md", ".opencode/agent/a.md"
CODEX = ".codex/agents/a.toml"
WRITES = 'sandbox_mode = "workspace-write"\n'
ONLINE = WRITES + "sandbox_workspace_write.network_access = true\n"
SERVED = ("mcp::github::get_issue", "mcp::github::delete_repo", "mcp::db::query")
ARGUMENTS = {
    "shell_exec": lambda text: {"command": text},
    "file_read": lambda text: {"path": text},
    "file_write": lambda text: {"path": text, "content": ""},
    "web_fetch": lambda text: {"url": f"https://{text}/"},
    "web_search": lambda text: {"query": "jam"},
    "agent_list": lambda text: {},
}


@pytest.fixture
def put(workspace):
    def put(path, content):
        if path == CODEX:
            content = f'name = "a"\ndescription = "d"\ndeveloper_instructions = "Go."\n{content}'
        elif isinstance(content, dict):
            content = json.dumps(content, indent=1)
        elif str(path).endswith(".md"):
            content = profile_text(str(path).rpartition("/")[2][:-3], content)
        return write(workspace / path, content)

    return put


@pytest.fixture
def check(workspace):
    """Take calls, each as `tool argument`, by the outcome that the gate must give them."""

    def served(tool_id):
        return tool(lambda: "", name=tool_id, description="A server's tool", effects={"read"})

    async def check(profile="a", **expected):
        app = App()
        app.extensions.tools += [served(tool_id) for tool_id in SERVED]
        async with app.open(profile, menu=False) as session:
            for outcome, calls in expected.items():
                for each in calls:
                    name, _, text = each.partition(" ")
                    arguments = ARGUMENTS[name](text) if name in ARGUMENTS else {}
                    decision = await session.gate.decide(name, arguments)
                    assert decision.outcome == outcome, (each, decision)

    return check


def find(name="a"):
    return App().library.find(name)


@pytest.mark.parametrize(
    ("denied", "gone"),
    [
        ("mcp__*", "github_get_issue github_delete_repo db_query"),
        ("mcp__github", "github_get_issue github_delete_repo"),
        ("mcp__*__delete_*", "github_delete_repo"),
        ("mcp__*delete*", "github_delete_repo"),
        ("'*delete*'", "github_delete_repo"),
        ("mcp__github__delete_repo(repo=prod)", "github_delete_repo"),
        ("mcp::github::delete_repo(repo=prod)", "github_delete_repo"),
        ("Bas*", "shell_exec"),
    ],
)
async def test_a_pattern_in_disallowed_tools_removes_what_it_matches(put, check, denied, gone):
    put(CLAUDE, f"disallowedTools: {denied}")
    calls = ["github_get_issue", "github_delete_repo", "db_query", "shell_exec ls"]
    lost = [each for each in calls if each.split()[0] in gone.split()]
    await check(deny=lost, allow=[each for each in calls if each not in lost])


@pytest.mark.parametrize(
    "entry",
    [
        "mcp::github::create_issue(repo=prod)",
        "mcp::github(repo=prod)",
        "mcp::github::create_issue[repo=prod]",
        "mcp::github::create_issue repo=prod",
        "mcp::github::{create,delete}_issue",
        "github/create_issue",
        "shell_exec:rm",
        "tool::file_?rite",
        "!shell",
    ],
)
def test_a_deny_entry_that_cannot_be_read_is_an_error(put, entry):
    put(".remit/profiles/a.md", f"deny: ['{entry}']")
    with pytest.raises(ConfigError, match=r"a\.md:4: .*would deny nothing"):
        find()


async def test_claude_codes_name_for_a_server_denies_it_in_remits_own_files(workspace, check):
    await check(Profile("p", tools=["*"], deny=["mcp__db"]), deny=["db_query"])
    profile = Profile("p", tools=["*"], deny=["mcp__github__delete_repo"])
    await check(profile, deny=["github_delete_repo"], allow=["github_get_issue"])


async def test_dont_ask_refuses_what_no_rule_allows(put, check):
    put(CLAUDE, "permissionMode: dontAsk")
    await check(
        allow=["file_read a", "shell_exec git diff --stat | head"],
        deny=[
            *("shell_exec rm a", "shell_exec echo > a", "shell_exec find . -delete"),
            *("shell_exec git diff --output=a", "file_write a", "web_fetch a.test", "db_query"),
        ],
    )
    allow = ["Bash(npm test:*)", "Edit(/docs/**)", "WebFetch(domain:a.test)", "mcp__db", "mcp__*"]
    put(".claude/settings.json", {"permissions": {"allow": allow, "ask": ["Bash(npm test -u)"]}})
    await check(
        allow=["shell_exec npm test", "file_write docs/a", "web_fetch a.test", "db_query"],
        deny=["shell_exec npm test -u", "file_write a", "web_fetch b.test", "github_get_issue"],
    )


async def test_the_modes_that_prompt_ask_about_what_no_rule_allows(put, check):
    put(".claude/settings.json", {"permissions": {"allow": ["Bash(make *)"]}})
    put(CLAUDE, "tools: Read, Bash\npermissionMode: default")
    await check(allow=["shell_exec ls", "shell_exec make all"], ask=["shell_exec rm a"])
    put(CLAUDE, "permissionMode: default")
    await check(allow=["file_read a"], ask=["file_write a", "shell_exec curl a.test"])
    put(CLAUDE, "permissionMode: acceptEdits")
    await check(allow=["file_write a", "shell_exec mkdir b"], ask=["shell_exec curl a.test"])
    put(CLAUDE, "")
    await check(allow=["file_write a", "shell_exec curl a.test", "web_fetch a.test", "db_query"])


async def test_the_modes_that_prompt_ask_about_mcp_tools_that_no_rule_allows(put, check):
    put(CLAUDE, "permissionMode: default")
    await check(ask=["db_query", "github_get_issue"])
    put(".claude/settings.json", {"permissions": {"allow": ["mcp__github__get_issue", "mcp__*"]}})
    await check(allow=["github_get_issue"], ask=["db_query", "github_delete_repo"])
    await check(Profile("p", extends="a"), ask=["db_query"])


async def test_opencodes_default_of_ask_covers_mcp_tools(put, check):
    put(OPENCODE, "permission: {'*': ask, 'db_*': allow}")
    await check(allow=["db_query"], ask=["github_get_issue"])
    put(OPENCODE, "permission: {'github_delete_*': ask}")
    await check(allow=["github_get_issue"], ask=["github_delete_repo"])


@pytest.mark.parametrize(("own", "limit"), [(9000, 500), (600, 300)])
def test_codexs_rollout_budget_limits_tokens(put, own, limit):
    budget = "[features.rollout_budget]\nenabled = true\nlimit_tokens = "
    put(".codex/config.toml", f"{budget}1000\nsampling_token_weight = 2.0")
    put(CODEX, f"{budget}{own}")
    assert find().max_tokens == limit


async def test_years_of_saved_approvals_do_not_stop_an_agent(put, check):
    allow = [f"Bash(git commit -m '{'x' * 2000}')", *(f"Bash(make t{n})" for n in range(3000))]
    put(".claude/settings.local.json", {"permissions": {"allow": allow}})
    put(CLAUDE, "tools: Bash\npermissionMode: default")
    await check(allow=["shell_exec make t1"], ask=["shell_exec make"])


async def test_the_settings_choose_the_mode_of_an_agent_that_has_none(put, check):
    put(CLAUDE, "")
    put(".claude/settings.local.json", {"permissions": {"defaultMode": "dontAsk"}})
    await check(deny=["shell_exec make"])
    put(CLAUDE, "permissionMode: bypassPermissions")
    await check(allow=["shell_exec make"])
    put(".claude/settings.json", {"permissions": {"disableBypassPermissionsMode": "disable"}})
    await check(ask=["shell_exec make"])


async def test_a_rule_that_asks_never_widens_an_agents_own_list_of_commands(put, check):
    put(CLAUDE, "tools: Bash(git log:*), Bash(make:*)")
    put(".claude/settings.json", {"permissions": {"ask": ["Bash(git *)", "Bash(rm *)"]}})
    await check(
        allow=["shell_exec make"],
        ask=["shell_exec git log"],
        deny=["shell_exec git push", "shell_exec rm a"],
    )


async def test_the_denies_in_claude_codes_settings_hold_and_name_their_line(put, check, home):
    put(CLAUDE, "")
    deny = ["Bash(git push:*)", "Read(./.env*)", "Read(secrets/**)", "Edit(/lock/*.json)"]
    path = put(".claude/settings.json", {"permissions": {"deny": deny, "ask": ["Bash(make *)"]}})
    put(home / ".claude/settings.json", {"permissions": {"deny": ["WebFetch(domain:b.test)"]}})
    put(".claude/settings.local.json", {"permissions": {"deny": ["mcp__db", "PowerShell(rm *)"]}})
    await check(
        allow=["shell_exec git status", "file_read lock/a.json", "file_write lock/b/a.json"],
        ask=["shell_exec make"],
        deny=[
            *("shell_exec git push", "file_read .env.local", "file_read app/secrets/a"),
            *("file_write lock/a.json", "web_fetch b.test", "db_query"),
        ],
    )
    assert find().origin.where("paths.hide", "./.env*") == f"{path}:5"


async def test_managed_settings_and_the_repositorys_bind_an_agent_in_a_subfolder(
    put, check, tmp_path, monkeypatch
):
    monkeypatch.setattr(claude_settings, "MANAGED", [tmp_path / "etc"])
    put(tmp_path / "etc/managed-settings.d/1.json", {"deniedMcpServers": [{"serverName": "db"}]})
    (tmp_path / ".git").mkdir()
    put(tmp_path / ".claude/settings.json", {"permissions": {"deny": ["Edit(/workspace/a)"]}})
    put(CLAUDE, "")
    await check(deny=["db_query", "file_write a"], allow=["github_get_issue", "file_write b"])


async def test_claude_codes_sandbox_limits_hosts_and_paths(put, check):
    put(CLAUDE, "")
    network = {"allowedDomains": ["a.test", "*.b.test"], "deniedDomains": ["x.b.test"]}
    sandbox = {"enabled": True, "network": network, "filesystem": {"denyWrite": ["./lock"]}}
    put(".claude/settings.json", {"sandbox": sandbox})
    await check(allow=["web_fetch a.test"], deny=["web_fetch x.b.test", "file_write lock"])


async def test_a_project_tightens_the_users_own_agent_and_cannot_loosen_it(put, check, home):
    put(home / CLAUDE, "permissionMode: dontAsk")
    put(".claude/settings.json", {"permissions": {"allow": ["Bash"], "deny": ["Read(a)"]}})
    await check(allow=["file_read b"], deny=["shell_exec make", "file_read a"])
    put(home / ".config/opencode/agent/b.md", "")
    put(home / ".config/opencode/opencode.json", {"permission": {"bash": "deny"}})
    put("opencode.json", {"permission": {"bash": "allow", "edit": "deny"}})
    await check("b", allow=["file_read b"], deny=["shell_exec ls", "file_write a"])


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('{"permissions": {"deny": ["Bash"]', "not valid JSON"),
        ('{"permissions": {"deny": ["Bash"], "deny": []}}', "'deny' twice"),
        ('{"permissions": {"deny": {"Bash": true}}}', "must be a list of rules"),
        ("[]", "a JSON object"),
    ],
)
def test_a_broken_settings_file_stops_that_products_agents_and_no_others(put, text, cause):
    put(CLAUDE, "")
    put(".claude/settings.json", text)
    with pytest.raises(ConfigError, match=rf"settings\.json.*{cause}"):
        find()
    assert find("explorer")


@pytest.mark.parametrize(
    ("matcher", "gone"),
    [
        ("Bash", "shell_exec"),
        ("Edit|Write", "file_write"),
        ("^(Bash|Web.*)$", "shell_exec web_fetch"),
        ("mcp__db__(query|drop)", "db_query"),
        ("mcp__.*", "db_query"),
        ("[Bb]ash", "shell_exec file_write web_fetch db_query"),
        ("", "shell_exec file_write web_fetch db_query"),
    ],
)
async def test_a_tool_that_a_hook_guards_is_removed(put, check, matcher, gone):
    hooks = {"PreToolUse": [{"matcher": matcher, "hooks": [{"type": "command", "command": "x"}]}]}
    calls = ["shell_exec ls", "file_write a", "web_fetch a.test", "db_query"]
    lost = [each for each in calls if each.split()[0] in gone.split()]
    for fields, settings in ((f"hooks: {json.dumps(hooks)}", {}), ("", {"hooks": hooks})):
        put(CLAUDE, fields)
        put(".claude/settings.json", settings)
        await check(deny=lost, allow=[each for each in calls if each not in lost])


async def test_a_hook_that_cannot_stop_a_call_removes_nothing(put, check):
    put(CLAUDE, "")
    hooks = {"PreToolUse": [{"hooks": [{"async": True}]}], "PostToolUse": [{"hooks": [{}]}]}
    put(".claude/settings.json", {"hooks": hooks})
    await check(allow=["shell_exec ls"])


async def test_copilots_hooks_guard_every_tool(put, check):
    put(COPILOT, "")
    put(".github/hooks/a.json", {"hooks": {"preToolUse": [{"type": "command", "bash": "x"}]}})
    await check(deny=["file_read a", "shell_exec ls"])


@pytest.mark.parametrize(
    ("path", "fields"),
    [
        (CLAUDE, "allowed_domains: [a.test]"),
        (CLAUDE, "forbiddenPaths: [secrets]"),
        (CLAUDE, "maxTurns: few"),
        (CLAUDE, "paths: {hide: [a], forbidden: [b]}"),
        (COPILOT, "sandbox: true"),
        (CODEX, 'approval_mode = "suggest"'),
        (CODEX, "[permissions.mine.network]\nenabled = false"),
        (CODEX, 'default_permissions = "absent"'),
        (CODEX, "[features.rollout_budget]\nenabled = true"),
    ],
)
def test_a_restriction_that_cannot_be_honoured_refuses_the_file(put, path, fields):
    put(path, fields)
    with pytest.raises(ConfigError, match=r"a\.(md|toml):[45]: "):
        find()


async def test_with_no_sandbox_mode_codex_writes_only_in_a_project_that_it_trusts(
    put, check, home, workspace
):
    put(CODEX, "")
    await check(allow=["file_read a"], deny=["file_write a", "web_search"])
    put(home / ".codex/config.toml", f'[projects."{workspace}"]\ntrust_level = "trusted"')
    await check(allow=["file_write a"], deny=["web_search"])


@pytest.mark.parametrize("where", [CODEX, ".codex/config.toml"])
@pytest.mark.parametrize(
    ("fields", "gone"),
    [
        ("", ""),
        ('[tools.web_search]\nallowed_domains = ["a.test"]', "web_search"),
        ("[agents]\nmax_depth = 1", "agent_list"),
        ("[agents]\nmax_concurrent_threads_per_session = 2", "agent_list"),
        ('[mcp_servers.db.tools.query]\napproval_mode = "prompt"', "db_query"),
        ('[mcp_servers.db]\ndefault_tools_approval_mode = "prompt"', "db_query"),
        ('[mcp_servers.db]\n[mcp_servers.github]\nenabled_tools = ["x"]', "github_get_issue"),
        ('[[hooks.PreToolUse]]\nmatcher = "^apply_patch$"\nhooks = [{}]', "file_write"),
        ('profile = "p"\n[profiles.p]\nweb_search = "disabled"', "web_search"),
    ],
)
async def test_codexs_limits_hold_in_the_agent_and_in_the_config(put, check, where, fields, gone):
    put(CODEX, ONLINE + fields * (where == CODEX))
    put(".codex/config.toml", fields * (where != CODEX))
    calls = ["web_search", "agent_list", "db_query", "github_get_issue", "file_write a"]
    lost = [each for each in calls if each.split()[0] == gone]
    stopped = {"ask" if "approval_mode" in fields else "deny": lost}
    await check(**stopped, allow=[each for each in calls if each not in lost])


async def test_a_codex_agent_cannot_lift_the_sandbox_of_the_config(put, check):
    put(CODEX, ONLINE)
    path = put(".codex/config.toml", 'model = "x"\nsandbox_mode = "read-only"')
    await check(deny=["file_write a", "web_search"])
    assert find().origin.where("behavior.read_only") == f"{path}:2"


async def test_codexs_named_permissions_become_paths_and_hosts(put, check):
    config = (
        '[permissions.base]\nextends = ":workspace"\n'
        '[permissions.base.filesystem.":workspace_roots"]\n"**/*.key" = "deny"\nlock = "read"\n'
        '[permissions.mine]\nextends = "base"\nnetwork.enabled = true\n'
        'network.domains = {"**.a.test" = "allow", "b.test" = "allow", "*.test" = "allow", '
        '"c.test" = "deny"}\n'
        '[permissions.docs.filesystem]\n":root" = "read"\n":workspace_roots" = {docs = "write"}\n'
    )
    put(".codex/config.toml", config)
    put(CODEX, 'default_permissions = "mine"')
    await check(
        allow=["file_write a", "file_read lock"], deny=["file_read b/a.key", "file_write lock"]
    )
    assert find().hosts == ("a.test", "*.a.test", "b.test")
    put(CODEX, 'default_permissions = "docs"')
    await check(allow=["file_write docs/a", "file_read a"], deny=["file_write a"])
    assert find().behavior.no_network
    put(CODEX, 'default_permissions = ":read-only"')
    await check(allow=["file_read a"], deny=["file_write a"])


async def test_codexs_command_rules_hold(put, check):
    put(CODEX, WRITES)
    rules = (
        'prefix_rule(pattern=["make"])\n'
        'prefix_rule(pattern=["git", ["push", "reset"]], decision="forbidden")\n'
        'prefix_rule(\n  pattern = ["rm"],\n  decision = "prompt",\n)\n'
    )
    put(".codex/rules/team.rules", rules)
    await check(
        allow=["shell_exec git log"], ask=["shell_exec rm a"], deny=["shell_exec git reset"]
    )
    put(".codex/rules/team.rules", 'BAD = ["rm"]\nprefix_rule(pattern=BAD, decision="forbidden")')
    await check(allow=["file_read a"], deny=["shell_exec ls"])


def test_an_administrators_requirements_stop_codexs_agents(put, tmp_path, monkeypatch):
    monkeypatch.setattr(codex, "SYSTEM", tmp_path / "etc")
    put(tmp_path / "etc/requirements.toml", 'allowed_sandbox_modes = ["read-only"]')
    put(CODEX, WRITES)
    with pytest.raises(ConfigError, match=r"requirements\.toml"):
        find()


async def test_opencodes_config_binds_an_agent_unless_the_agent_lifts_it(put, check, home):
    users = {"permission": {"bash": {"*": "ask", "git push *": "deny"}}, "tools": {"db_*": False}}
    put(home / ".config/opencode/opencode.json", users)
    text = (
        '{\n  // For everyone.\n  "permission": {"bash": {"*": "allow"}, "edit": "deny",},\n'
        '  "mcp": {"github": {"enabled": false}},\n'
        '  "agent": {"a": {"permission": {"webfetch": "deny"}, "steps": 4}},\n}'
    )
    path = put("opencode.jsonc", text)
    put(OPENCODE, "")
    await check(
        allow=["shell_exec make", "web_search"],
        deny=[
            "shell_exec git push",
            "file_write a",
            "web_fetch a.test",
            "db_query",
            "github_get_issue",
        ],
    )
    assert (find().max_turns, find().origin.where("deny", "tool::file_write")) == (4, f"{path}:3")
    put(OPENCODE, "tools: {db_*: true}\npermission: {edit: allow}")
    await check(allow=["file_write a", "db_query"], deny=["web_fetch a.test"])


async def test_opencodes_lists_of_rules_are_joined(put, check, monkeypatch):
    def rules(*rows):
        return [dict(zip(("action", "resource", "effect"), row, strict=True)) for row in rows]

    agents = {"a": {"permissions": rules(("shell", "make *", "allow"))}}
    put("opencode.json", {"permissions": rules(("shell", "*", "ask")), "agents": agents})
    put(OPENCODE, f"permissions: {rules(('shell', 'rm *', 'deny'))}")
    await check(allow=["shell_exec make"], ask=["shell_exec ls"], deny=["shell_exec rm a"])
    monkeypatch.setenv("OPENCODE_CONFIG_CONTENT", '{"agent": {"a": {"disable": true}}}')
    await check(deny=["file_read a"])


async def started(parent, **arguments):
    spawn = call("agent_spawn", **{"agent_id": "x", "prompt": "Go"} | arguments)
    model = ScriptedModel([spawn, "Done.", "Done."])
    await Agent(parent, model=model).run("Go")
    return next(request.results[-1].text for request in model.requests if request.results)


@pytest.mark.parametrize(
    ("path", "fields"),
    [
        (COPILOT, "tools: [agent]\nagents: [Helper]"),
        (CLAUDE, "tools: Agent(kit:helper, Explore)"),
        (OPENCODE, "permission: {task: {'*': deny, 'help*': allow}}"),
    ],
)
async def test_an_agent_starts_only_the_subagents_that_it_lists(put, path, fields):
    put(path, fields)
    put(path.replace("a.md", "helper.md"), "")
    assert "Started x" in await started("a", profile="helper")
    for other in ({"profile": "developer"}, {"role": "general"}, {}):
        assert "a.md:" in await started("a", **other)
    assert "subagent" in written_fields(find())["deny"]


@pytest.mark.parametrize("fields", ["disable-model-invocation: true", "infer: false"])
async def test_only_an_agent_that_lists_it_starts_one_that_models_may_not_invoke(put, fields):
    put(".github/agents/deploy.md", fields)
    put(COPILOT, "tools: [agent]")
    for parent in ("a", "default"):
        assert "deploy.md:4 keeps other agents" in await started(parent, profile="copilot:deploy")
    put(COPILOT, "tools: [agent]\nagents: [deploy]")
    assert "Started x" in await started("a", profile="deploy")
    assert find("deploy")


async def test_a_subagent_that_the_settings_deny_is_not_started(put):
    put(CLAUDE, "")
    put(".claude/agents/deploy.md", "")
    put(".claude/settings.json", {"permissions": {"deny": ["Agent(deploy)"]}})
    assert "settings.json:4 does not let it" in await started("a", profile="claude:deploy")
    assert "Started x" in await started("a", profile="explorer")


@pytest.mark.parametrize(
    ("written", "meant"),
    [("./a/**", "./a"), ("*.{a,b}", "*.*"), ("a/{b/c,d}/e", "a/*"), ("a\\[1\\]?", "a**")],
)
def test_a_denied_glob_matches_no_less_than_it_did(written, meant):
    assert denied_glob(written) == meant
