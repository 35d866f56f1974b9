"""Claude takes a thinking block back only after the very request that produced it."""

import msgspec
import pytest

from remit.core.events import discard
from remit.core.messages import AssistantMessage, Message, Reasoning
from tests.model_server import SIGNATURE, Reply, error
from tests.models.support import READ, result, user

STEP = Reply(calls=[("file_read", {"path": "a"})], reasoning="Hm.")


async def two_steps(model, system, history, tools=(READ,)):
    """Go on from a stored history, as a resumed session does."""
    history = msgspec.json.decode(msgspec.json.encode(history), type=list[Message])
    chat = model.chat(system, tools)
    for _ in range(2):
        reply = await chat.reply(history, discard)
        history += [reply, result(reply.calls[0])]
    return history


def blocks_sent(server):
    return [body.count(SIGNATURE.encode()) for body in server.bodies]


async def test_thinking_goes_back_in_a_resumed_session_that_has_not_changed(serve):
    server, model = serve("anthropic", [STEP] * 4)
    await two_steps(model, "Monday.", await two_steps(model, "Monday.", [user("Hi")]))
    assert blocks_sent(server) == [0, 1, 2, 3]


@pytest.mark.parametrize("change", ["date", "summary", "tools"])
async def test_thinking_from_before_a_change_is_not_sent(serve, change):
    server, model = serve("anthropic", [STEP] * 6)
    history = await two_steps(model, "Monday.", [user("Hi")])
    if change == "summary":
        history[:3] = [user("A summary.")]
    system, tools = "Tuesday." if change == "date" else "Monday.", [READ] * (change != "tools")
    for _ in range(2):
        history = await two_steps(model, system, history, tools)
    assert blocks_sent(server) == [0, 1, 0, 1, 2, 3]


async def test_a_server_that_demands_old_thinking_gets_it(serve):
    demand = error(400, "The `content[].thinking` in the thinking mode must be passed back.")
    server, model = serve("anthropic", [demand, STEP, STEP])
    block = {"type": "thinking", "thinking": "Hm.", "signature": SIGNATURE}
    old = AssistantMessage("a", reasoning=(Reasoning("messages", block),))
    await two_steps(model, "", [user("Hi"), old, user("And?")])
    assert blocks_sent(server) == [0, 1, 2]
