"""Typed output, a caller's own history, and least access."""

import json
from dataclasses import dataclass
from typing import TypedDict

import msgspec
import pydantic
import pytest

from remit import Agent, App, CallContext, ConfigError, Message, Profile, RemitError, tool
from remit.cli.asking import choose_approver
from remit.core.events import Answered
from remit.testing import ScriptedModel, call
from tests.model_server import ModelServer
from tests.support import require_backend, write


@dataclass
class Plain:
    urgent: bool


class Dictionary(TypedDict):
    urgent: bool


class Struct(msgspec.Struct):
    urgent: bool


class Model(pydantic.BaseModel):
    urgent: bool


@tool(effects=())
def weather(context: CallContext) -> str:
    """Tell the weather."""
    return f"Sunny for {context.session.context}"


@pytest.mark.parametrize("kind", [Plain, Dictionary, Struct, Model])
async def test_output_has_the_type_after_a_retry(workspace, kind):
    model = ScriptedModel(['{"urgent": 5}', '```json\n{"urgent": true}\n```'])
    result = await Agent("chat", model).run("Triage.", output=kind)
    assert result.output == kind(urgent=True)
    assert "does not fit" in model.requests[1].history[-1].text


async def test_the_answer_is_the_last_json_fence(workspace):
    quoted = '```py\nx\n```\nThe form:\n```\n{"urgent": false}\n```\n'
    model = ScriptedModel(['"\ud800"', f'{quoted}So:\n```JSON\r\n{{"urgent": true}}\r\n```'])
    agent = Agent("chat", model, store=False)
    assert (await agent.run("Triage.", output=Plain)).output == Plain(urgent=True)
    with pytest.raises(ConfigError, match="cannot be an `output`"):
        await agent.run("Triage.", output=Plain(urgent=True))


async def test_retries_are_bounded(workspace):
    with pytest.raises(RemitError, match=r"does not fit.*not JSON"):
        await Agent("chat", ScriptedModel(["No."] * 3)).run("Triage.", output=Plain)


def test_with_an_output_schema_stdout_is_one_value(cli, workspace):
    schema = {"type": "object", "properties": {"n": {"type": "integer"}}, "required": ["n"]}
    write(workspace / "s.json", json.dumps(schema))
    with ModelServer(["Let me see.", '{"n": 3}']) as server:
        done = cli("-p", "chat", "--output-schema", "s.json", "Count.", env=server.env)
    assert json.loads(done.stdout) == {"n": 3}
    write(workspace / "s.json", '{"type": "nope"}')
    assert "s.json is not a JSON Schema" in cli("--output-schema", "s.json", "Count.").stderr


@pytest.mark.parametrize("kind", [list[Message], list])
async def test_messages_can_be_stored_and_given_back(workspace, home, kind):
    model = ScriptedModel([call("weather"), "Sunny.", "Still."])
    agent = Agent(model=model, tools=[weather], store=False)
    first = await agent.run("Weather?")
    loaded = msgspec.json.decode(msgspec.json.encode(first.messages), type=kind)
    second = await agent.run("And now?", history=loaded)
    assert list(model.requests[-1].history) == second.messages[:-1]
    assert second.messages[:4] == first.messages
    assert not list(home.rglob("*.db"))


@pytest.mark.parametrize("store", [None, True])
async def test_a_scripted_model_writes_to_the_real_store_only_if_told_to(
    workspace, monkeypatch, store
):
    monkeypatch.setattr(ScriptedModel, "is_scripted", True)
    first = await Agent("chat", ScriptedModel(["One."]), store=store).run("Hi.")
    again = ScriptedModel(["Two."])
    await Agent("chat", again, store=store).run("More.", session_id=first.session_id)
    assert len(again.requests[0].history) == 3
    async with App() as app:
        assert len(await app.store.sessions("local")) == bool(store)


async def test_context_is_any_object(workspace):
    model = ScriptedModel([call("weather"), "Done."])
    await Agent(model=model, tools=[weather]).run("Go.", context=Plain(True))
    assert model.requests[1].results[0].text == "Sunny for Plain(urgent=True)"


async def test_an_agent_has_the_tools_that_it_is_given_and_no_others(workspace):
    async def offered(profile, **options):
        model = ScriptedModel(["Hi."])
        await Agent(profile, model, **options).run("Hi.")
        return set(model.requests[0].tool_names)

    assert await offered(None, tools=[weather]) == {"weather"}
    assert await offered(Profile("bot")) == set()
    assert await offered("chat", tools=[weather]) == await offered("chat") | {"weather"}
    assert await offered(Profile("bot", deny=["weather"]), tools=[weather]) == set()


async def test_pass_env_is_for_one_profile_and_never_a_providers_key(workspace, monkeypatch):
    require_backend("bubblewrap")
    monkeypatch.setenv("STAGE", "blue")

    async def echo(**fields):
        agent = Agent(Profile("p", tools=["shell"], **fields))
        return (await agent.call_tool("shell_exec", {"command": "echo [$STAGE]"})).text

    assert (await echo(pass_env=["STAGE"])).startswith("[blue]")
    assert (await echo()).startswith("[]")
    with pytest.raises(ConfigError, match="OPENAI_API_KEY"):
        await echo(pass_env=["OPENAI_API_KEY"])


def test_a_profiles_model_settings_reach_the_provider(cli, workspace):
    base = 'name = "a"\ndescription = "b"\ntools = []\nmodel_settings = {temperature = 0.2}'
    write(workspace / "a.toml", base)
    write(
        workspace / "b.toml",
        'name = "b"\ndescription = "b"\nextends = "a.toml"\nmodel_settings.max_output_tokens = 77',
    )
    with ModelServer(["Hi."]) as server:
        cli("-p", "b.toml", "Hi.", env=server.env)
    sent = json.dumps(server.requests[0], default=vars)
    assert '"temperature": 0.2' in sent and ": 77" in sent


async def test_an_empty_list_of_tools_is_no_tools(workspace):
    model = ScriptedModel(["Hello."])
    await Agent(model=model, tools=[]).run("Hi.")
    assert model.requests[0].tool_names == []


async def test_a_context_that_json_cannot_hold_keeps_a_child_in_this_process(workspace):
    spawn = call("agent_spawn", agent_id="kid", prompt="Go.", role="verify", isolated=False)
    model = ScriptedModel([[spawn, call("agent_wait")], "Checked.", "Done."])
    await Agent(Profile("p", tools=["subagent"]), model).run("Go.", context={(1, 2): "a"})
    assert "Checked." in model.requests[-1].results[-1].text


async def test_a_childs_approval_names_who_gave_it(workspace):
    spawn = call("agent_spawn", agent_id="kid", prompt="Go.")
    model = ScriptedModel([[spawn, call("agent_wait")], call("time_now"), "Noon.", "Done."])
    profile = Profile("p", tools=["subagent", "time_now"], rules=[{"ask": "time_now"}])
    agent = Agent(profile, model, approver=choose_approver(yes=True))
    inner = [getattr(event, "event", None) async for event in agent.stream("Go.")]
    assert [each.by for each in inner if isinstance(each, Answered)] == ["--yes"]
