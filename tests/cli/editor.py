"""An editor: the protocol's official client, talking to a real `remit acp`."""

import asyncio
import os
import sys
from contextlib import asynccontextmanager

import acp
from acp import schema


class Editor:
    def __init__(self, answers):
        self.updates, self.questions = [], []
        self._answers = list(answers)
        self._changed = asyncio.Event()

    async def session_update(self, session_id, update, **_):
        self.updates.append(update)
        self._changed.set()

    async def request_permission(self, session_id, tool_call, options, **_):
        self.questions.append((tool_call, options))
        kind = self._answers.pop(0) if self._answers else "reject_once"
        chosen = next(option.option_id for option in options if option.kind == kind)
        outcome = schema.AllowedOutcome(outcome="selected", option_id=chosen)
        return schema.RequestPermissionResponse(outcome=outcome)

    async def say(self, session_id, text, *blocks):
        prompt = [schema.TextContentBlock(text=text), *blocks]
        return (await self.agent.prompt(session_id=session_id, prompt=prompt)).stop_reason

    async def wait_until(self, condition):
        async with asyncio.timeout(60):
            while not condition():
                await self._changed.wait()
                self._changed.clear()

    def of(self, kind):
        return [update for update in self.updates if update.session_update == kind]

    def text(self, kind="agent_message_chunk"):
        return "".join(update.content.text for update in self.of(kind))

    @property
    def results(self):
        return [each for each in self.of("tool_call_update") if each.raw_output is not None]


@asynccontextmanager
async def open_editor(*arguments, env, answers=()):
    editor = Editor(answers)
    command = (sys.executable, "-P", "-m", "remit", "acp", *arguments)
    pipes = {"stderr": None, "limit": 1 << 24, "shutdown_timeout": 60}
    starting = acp.spawn_agent_process(
        editor, *command, env=os.environ | env, transport_kwargs=pipes
    )
    async with starting as (editor.agent, process):
        await editor.agent.initialize(protocol_version=acp.PROTOCOL_VERSION)
        yield editor
    assert process.returncode == 0
