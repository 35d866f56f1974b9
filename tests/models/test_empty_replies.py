import pytest

from remit import Agent, Profile
from remit.core.errors import ModelError
from remit.core.messages import AssistantMessage, Usage
from remit.models.chain import ModelChain
from remit.testing import ScriptedModel
from tests.model_server import ModelServer, Reply, error
from tests.models.support import Events, ask, sdk_accepts

EMPTY = [Reply(), Reply("\n\n", reasoning="Hm."), Reply(cut_short=True)]


@pytest.mark.parametrize("empty", EMPTY)
async def test_an_empty_reply_is_asked_for_again_and_its_tokens_count(serve, provider, empty):
    server, model = serve(provider, [empty, empty, "\nTwo jars."])
    reply = await ask(model, events := Events())
    assert reply.text == "".join(events.texts()) == "\nTwo jars."
    assert (reply.usage, reply.discarded) == (Usage(300, 30, 120), 220)
    assert len(events.notices) == 2
    assert [b"reply was empty" in body for body in server.bodies] == [False, False, True]
    assert sdk_accepts(provider, server.requests[2])


@pytest.mark.parametrize("empty", EMPTY)
async def test_a_model_that_stays_empty_fails(serve, provider, empty):
    server, model = serve(provider, [empty] * 9)
    with pytest.raises(ModelError, match="output limit" if empty.cut_short else "was empty"):
        await ask(model)
    assert len(server.requests) == 3


async def test_every_adapter_is_asked_again():
    model = ModelChain([ScriptedModel([AssistantMessage(" "), "Here."])])
    assert (await ask(model)).text == "Here."


async def test_an_empty_summary_never_replaces_the_history(serve, workspace):
    _, model = serve("openai", ["One.", error(400, "prompt is too long"), "", "", ""])
    agent = Agent("chat", model)
    first = await agent.run("Never touch table X.")
    with pytest.raises(ModelError, match="was empty"):
        await agent.run("Go on.", session_id=first.session_id)


def test_a_run_that_goes_silent_after_a_call_exits_1(cli):
    with ModelServer([[("file_list", {})], "", "", ""]) as server:
        done = cli("-p", "explorer", "look", env=server.env)
    assert (done.returncode, done.stdout) == (1, "")
    assert "its reply was empty (3 tries)" in done.stderr


async def test_a_subagent_with_no_answer_fails(serve, workspace):
    spawn = [("agent_spawn", {"agent_id": "kid", "prompt": "child"})]
    parent = iter([spawn, [("agent_wait", {})], "Done."])

    def step(request):
        return "" if {"role": "user", "content": "child"} in request["messages"] else next(parent)

    server, model = serve("openai", [step] * 6)
    await Agent(Profile("lead", tools=["agent_spawn", "agent_wait"]), model).run("parent")
    waited = server.requests[-1]["messages"][-1]["content"]
    assert "failed" in waited and "was empty" in waited
