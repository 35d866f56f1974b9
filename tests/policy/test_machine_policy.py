import pytest

from remit import Agent, ConfigError, Profile
from remit.core.errors import Stopped
from remit.profiles import machine_policy
from remit.testing import ScriptedModel, call
from tests.support import profile_text, require_backend, write


@pytest.fixture
def policy(tmp_path, monkeypatch, workspace):
    def install(fields):
        path = write(tmp_path / "policy.md", profile_text("company", fields))
        monkeypatch.setenv("REMIT_POLICY", str(path))
        return path

    return install


async def test_it_limits_only_what_it_mentions(policy, tmp_path):
    policy("deny: [file_delete]")
    outside = write(tmp_path / "outside.txt", "text")
    fields = {"paths": {"read": ["/"]}, "private_hosts": ["localhost"], "unconfined": True}
    agent = Agent(Profile("p", tools=["*"], **fields))
    assert (await agent.call_tool("file_read", {"path": str(outside)})).text.endswith("text")
    grant = (await agent.app.resolve(agent.profile)).grant
    assert grant.unconfined and grant.allows_private("localhost", 80)
    assert (await agent.decide("file_delete", {"path": "a"})).source.endswith("policy.md:4")


async def test_the_installed_file_binds_beside_the_named_one(policy, tmp_path, monkeypatch):
    policy("deny: [time_now]")
    write(tmp_path / "etc/policy.toml", 'name = "a"\ndescription = "b"\ndeny = ["uuid_generate"]')
    monkeypatch.setattr(machine_policy, "FOLDER", str(tmp_path / "etc"))
    decisions = [await Agent().decide(name) for name in ("time_now", "uuid_generate")]
    assert [each.outcome for each in decisions] == ["deny", "deny"]


async def test_no_delegate_passes_its_tools(policy):
    policy("tools: [read, subagent]")
    spawn = call("agent_spawn", agent_id="kid", prompt="Go.", profile="developer")
    model = ScriptedModel([[spawn, call("agent_wait")], "Done.", "Done."])
    await Agent(Profile("p", tools=["subagent"], delegates=["developer"]), model).run("Go.")
    assert "file_read" in model.requests[1].tool_names
    assert "file_write" not in model.requests[1].tool_names


async def test_unconfined_false_holds_also_where_there_is_no_sandbox(policy, home):
    policy("unconfined: false")
    write(home / ".config/remit/config.toml", '[sandbox]\nbackend = "none"\nin_container = true')
    agent = Agent(Profile("p", tools=["shell"], unconfined=True))
    decision = await agent.decide("shell_exec", {"command": "true"})
    assert (decision.outcome, decision.rule) == ("deny", "unconfined")


async def test_no_approval_opens_a_private_host_that_it_forbids(policy):
    policy("private_hosts: []")
    profile = Profile("p", tools=["network_dns"], private_hosts=["*"])
    result = await Agent(profile, approver=lambda _: True).call_tool(
        "network_dns", {"host": "127.0.0.1"}
    )
    assert result.refusal.source.endswith("policy.md:4")


@pytest.mark.parametrize("fields", ["rules: [{ask: save}]", "behavior: {confirm_writes: true}"])
def test_yes_does_not_answer_its_questions(policy, cli, workspace, fields):
    policy(fields)
    write(workspace / "p.md", profile_text("p", "tools: [save]\nbehavior: {confirm_writes: true}"))
    done = cli("tools", "call", "--yes", "-p", "p.md", "file_write", '{"path": "a", "content": ""}')
    assert done.returncode == 3
    assert "policy.md:4" in done.stderr
    assert not (workspace / "a").exists()


async def test_no_flag_lifts_its_turns(policy):
    policy("max_turns: 1")
    with pytest.raises(Stopped, match=r"policy\.md:4"):
        await Agent("default", ScriptedModel([call("time_now")]), max_turns=9).run("Go.")


async def test_a_name_that_it_extends_is_the_built_in(policy, home):
    policy("extends: explorer")
    write(home / ".config/remit/profiles/explorer.md", profile_text("explorer"))
    assert (await Agent().decide("file_write", {"path": "a", "content": ""})).outcome == "deny"


@pytest.mark.parametrize("limited", [False, True])
async def test_no_setting_passes_its_variables_or_paths(
    policy, home, tmp_path, monkeypatch, limited
):
    require_backend("bubblewrap")
    policy("pass_env: []\npaths: {read: [.]}" if limited else "")
    note = write(tmp_path / "more/note", "from-file")
    monkeypatch.setenv("COLOUR", "from-variable")
    settings = f'[sandbox]\npass_env = ["COLOUR"]\nread = ["{note.parent}"]'
    write(home / ".config/remit/config.toml", settings)
    result = await Agent().call_tool("shell_exec", {"command": f"echo $COLOUR; cat {note}"})
    assert ("from-variable" in result.text, "from-file" in result.text) == (not limited,) * 2


async def test_a_missing_file_stops_the_run(policy):
    policy("").unlink()
    with pytest.raises(ConfigError, match=r"policy\.md"):
        await Agent().decide("time_now")


async def test_a_file_that_it_extends_does_not_lift_its_tools(policy, tmp_path):
    write(tmp_path / "base.md", profile_text("base", "deny: [file_glob]"))
    policy("extends: ./base.md\ntools: [read]")
    decisions = [await Agent().decide(name) for name in ("file_list", "time_now")]
    assert [each.outcome for each in decisions] == ["allow", "deny"]


def test_exec_judges_a_rule_on_any_argument_of_the_shell(policy, cli):
    policy("rules:\n  - deny: shell\n    when: {timeout: {minimum: 600}}")
    assert cli("exec", "--", "sh", "-c", "exit 7").returncode == 7


@pytest.mark.parametrize(
    "field", ["delegates: []", "model: openai:gpt-5", "model_settings: {max_output_tokens: 9}"]
)
async def test_a_field_that_would_limit_nothing_is_an_error(policy, field):
    policy(field)
    with pytest.raises(ConfigError, match=r"policy\.md:4: a policy cannot limit"):
        await Agent().decide("time_now")
