"""A run that ends early keeps what the model had said, and why it ended."""

import asyncio

import pytest

from remit import App, ModelError, Profile
from remit.app.stored import begin
from remit.core.events import TextDelta
from remit.core.messages import AssistantMessage
from remit.testing import ScriptedModel


class Interrupted(ScriptedModel):
    """Streams half of its first reply, and then raises."""

    def __init__(self, error):
        super().__init__(["Whole."])
        self.errors = [error]

    def chat(self, system, tools):
        self.rest = super().chat(system, tools)
        return self

    async def reply(self, history, emit):
        if self.errors:
            emit(TextDelta("Half "))
            raise self.errors.pop()
        return await self.rest.reply(history, emit)


@pytest.mark.parametrize(
    ("error", "cause", "prompt", "sent"),
    [
        (asyncio.CancelledError(), "Cancelled.", "Go on.", ["Hi", "Half", "Go on."]),
        (ModelError("Overloaded."), "Overloaded.", None, ["Hi"]),
        (KeyError("dummy-secret"), "The run failed.", None, ["Hi"]),
    ],
)
async def test_a_stopped_reply_is_stored_and_never_sent_last(workspace, error, cause, prompt, sent):
    model = Interrupted(error)
    async with App(workspace) as app:
        resolved = await app.resolve(Profile("p", tools=[]))

        async def send(prompt):
            async with app.open(resolved, session_id="s", menu=False) as session:
                await begin(app, session, resolved, await app.store.session("local", "s"), model)
                await session.send(prompt)

        with pytest.raises(type(error)):
            await send("Hi")
        assert (await app.store.entries("local", "s"))[1] == AssistantMessage("Half", stopped=cause)
        await send(prompt)
    assert [message.text for message in model.requests[0].history] == sent
