"""The one loop: ask the model, run its calls through the gate, and repeat until it answers."""

import asyncio
from collections.abc import Sequence
from typing import Any

import msgspec

from remit.checkpoints.changes import Snapshot, record_changes, snapshot
from remit.context.session import Session
from remit.core.calling import call_off_loop
from remit.core.errors import ContextOverflow, RemitError
from remit.core.events import Notice, ToolFinished, ToolStarted, TurnFinished
from remit.core.messages import AssistantMessage, Text, ToolCall, ToolMessage, UserMessage
from remit.core.protocols import Menu, Model
from remit.core.tool import Tool
from remit.engine.history import History

DEFAULT_MAX_TURNS = 500
# The rest of the window is room for the reply.
COMPACT_AT = 0.8


class Loop:
    def __init__(
        self,
        session: Session,
        model: Model,
        menu: Menu,
        system: str,
        history: History,
        max_turns: int,
    ) -> None:
        self.session = session
        self.model = model
        self.menu = menu
        self.history = history
        self.max_turns = max_turns
        # Messages for a running agent, which it reads before its next turn.
        self.inbox: list[str] = []
        self._chat = model.chat(system, menu.specs)
        self._window = model.context_window
        self._before_commands: Snapshot | None = None

    async def run(self, prompt: UserMessage | None) -> str:
        """Return the answer. With no prompt, go on from where the history stops."""
        await self.history.close_open_calls()
        if prompt:
            await self.history.add(prompt)
        try:
            for _ in range(self.max_turns):
                while self.inbox:
                    await self.history.add(UserMessage((Text(self.inbox.pop(0)),)))
                reply = await self._reply()
                if not reply.calls and not self.inbox:
                    return reply.text
                await self._run_calls(reply.calls)
            raise RemitError(f"Stopped with no answer after {self.max_turns} turns (`max_turns`).")
        finally:
            await self._record_changes()

    async def _reply(self) -> AssistantMessage:
        session, history = self.session, self.history
        if history.tokens > self._window * COMPACT_AT and len(history.messages) > 2:
            await self._compact(self._window)
        try:
            reply = await self._chat.reply(history.messages, session.emit)
        except ContextOverflow:
            if len(history.messages) < 2:
                raise
            await self._compact(min(self._window, history.tokens))
            reply = await self._chat.reply(history.messages, session.emit)
        await history.add(reply)
        session.receipt.turns += 1
        session.receipt.tokens += reply.usage
        session.emit(TurnFinished(reply.usage))
        if reply.cut_short:
            session.emit(Notice("The reply stopped at the model's output limit."))
        return reply

    async def _compact(self, window: int) -> None:
        from remit.engine.compaction import summarise

        self.session.emit(Notice("Summarising the earlier conversation to fit the model's window."))
        summary, usage = await summarise(self.model, self.history.messages, window)
        self.session.receipt.tokens += usage
        await self.history.add(summary)

    async def _run_calls(self, calls: Sequence[ToolCall]) -> None:
        """Calls that change nothing run side by side; any other runs alone, in its place."""
        waiting: list[ToolCall] = []
        for call in calls:
            tool = self.menu.find(call)
            if tool is None or not (tool.serial or _may_write(tool, call)):
                waiting.append(call)
                continue
            await self._run_together(waiting)
            waiting = []
            if tool.uses_sandbox or tool.escapes:
                await self._watch_workspace()
            await self.history.add(await self._run_call(call))
        await self._run_together(waiting)

    async def _run_together(self, calls: Sequence[ToolCall]) -> None:
        if len(calls) == 1:
            await self.history.add(await self._run_call(calls[0]))
        elif calls:
            for message in await asyncio.gather(*map(self._run_call, calls)):
                await self.history.add(message)

    async def _run_call(self, call: ToolCall) -> ToolMessage:
        emit = self.session.emit
        emit(ToolStarted(call.id, call.name, _shown(call.arguments)))
        known = len(self.session.receipt.files_changed)
        result = await self.menu.call(call)
        content, refusal, failed = result.content, result.refusal, result.is_error
        changed = self.session.receipt.files_changed[known:]
        emit(ToolFinished(call.id, call.name, content, result.details, failed, refusal, changed))
        rule = refusal.rule if refusal else ""
        return ToolMessage(call.id, call.name, content, failed, result.tool, rule)

    async def _watch_workspace(self) -> None:
        grant = self.session.grant
        if self._before_commands is None and not grant.read_only:
            self._before_commands = await call_off_loop(snapshot, grant.workspace)

    async def _record_changes(self) -> None:
        before, self._before_commands = self._before_commands, None
        if before is not None:
            await call_off_loop(record_changes, before, self.session.grant, self.session.receipt)


def _shown(arguments: str) -> Any:
    try:
        return msgspec.json.decode(arguments)
    except ValueError, msgspec.DecodeError, RecursionError:
        return arguments


def _may_write(tool: Tool, call: ToolCall) -> bool:
    """Some tools write only with certain arguments, such as an output path."""
    if tool.needs and call.name != tool.name:
        return True  # The arguments are wrapped in those of tool search's call tool.
    try:
        wanted = tool.needs and tool.needs(_shown(call.arguments))
    except Exception:
        # The arguments are not checked yet. Running alone is always right.
        return True
    return bool(wanted and (wanted.writes or "write" in wanted.effects))
