"""The one loop: ask the model, run its calls through the gate, and repeat until it answers."""

import asyncio
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import msgspec
from msgspec.structs import replace

from remit.core.errors import BadArguments, ContextOverflow, RemitError
from remit.core.events import Emit, Event, Notice, TextDelta, TurnFinished
from remit.core.messages import AssistantMessage, Text, ToolCall, ToolMessage, Usage, UserMessage
from remit.core.protocols import Chat, Menu, Model
from remit.core.store import StoreError
from remit.core.tool import Tool
from remit.engine.history import History
from remit.engine.output import ATTEMPTS, OutputType
from remit.engine.repeats import Repeats
from remit.engine.run import Run

# The rest of the window is room for the reply.
COMPACT_AT = 0.8


class Loop:
    def __init__(self, model: Model, menu: Menu, system: str, history: History, emit: Emit) -> None:
        self.model = model
        self.menu = menu
        self.history = history
        self._emit = emit
        # Messages for a running agent, which it reads before its next turn.
        self.inbox: list[str] = []
        self._system = system
        self._schema: dict[str, Any] | None = None
        self._chat = model.chat(system, menu.specs)
        self._repeats = Repeats()
        self._window = model.context_window
        # The text of the reply that is streaming.
        self._streamed: list[str] = []

    async def run(self, prompt: UserMessage | None, run: Run, output: OutputType | None) -> None:
        """Give the run its answer. With no prompt, go on from where the history stops."""
        self._use_schema(output.schema if output else None)
        self._repeats = Repeats()
        await self.history.close_open_calls()
        if prompt:
            await self.history.add(prompt)
        self.history.drop_stopped()
        try:
            await self._answer(run, output)
        except StoreError:
            raise
        except (Exception, asyncio.CancelledError) as error:
            text, self._streamed = "".join(self._streamed).rstrip(), []
            with suppress(StoreError):
                await self.history.add(AssistantMessage(text, stopped=_cause(error)))
            raise

    async def _answer(self, run: Run, output: OutputType | None) -> None:
        misfits = 0
        while True:
            while self.inbox:
                await self.history.add(UserMessage((Text(self.inbox.pop(0)),)))
            run.check_budget(min(self.history.tokens, self._window))
            reply = await self._reply()
            if not reply.usage.total:
                # Some servers report no usage, and `max_tokens` must hold on those too.
                run.tokens_used += self.history.tokens
            if reply.calls or self.inbox:
                await self._run_calls(reply.calls)
                self._repeats.end_turn()
                continue
            run.answer, run.stop = reply.text, "output_limit" if reply.cut_short else "answer"
            try:
                run.output = output and output.parse(reply.text)
                return
            except BadArguments as problem:
                if (misfits := misfits + 1) == ATTEMPTS:
                    raise RemitError(
                        f"The answer does not fit the result type: {problem}"
                    ) from None
                self.inbox.append(
                    f"That answer does not fit the schema: {problem}. Answer with the JSON alone."
                )

    def _use_schema(self, schema: dict[str, Any] | None) -> None:
        """Let the provider hold the answer to the schema, where it can."""
        if schema != self._schema and getattr(self.model, "takes_output_schema", False):
            chat: Callable[..., Chat] = self.model.chat
            self._schema = schema
            self._chat = chat(self._system, self.menu.specs, output_schema=schema)

    async def _reply(self) -> AssistantMessage:
        history = self.history
        if history.tokens > self._window * COMPACT_AT and len(history.messages) > 2:
            await self._shorten(self._window)
        try:
            reply = await self._stream()
        except ContextOverflow:
            if len(history.messages) < 2:
                raise
            await self.summarise(min(self._window, history.tokens))
            reply = await self._stream()
        reply = replace(reply, usage=self._priced(reply.usage))
        await history.add(reply)
        self._emit(TurnFinished(reply.usage))
        if reply.cut_short:
            self._emit(Notice("The reply stopped at the model's output limit."))
        return reply

    async def _stream(self) -> AssistantMessage:
        def emit(event: Event) -> None:
            if isinstance(event, TextDelta):
                self._streamed.append(event.text)
            self._emit(event)

        self._streamed = []
        reply = await self._chat.reply(self.history.messages, emit)
        self._streamed = []
        return reply

    async def _shorten(self, window: int) -> None:
        from remit.engine.compaction import drop_outputs

        if not (entry := drop_outputs(self.history, window)):
            return await self.summarise(window)
        self._emit(Notice("Dropping old tool output to fit the model's window."))
        return await self.history.add(entry)

    async def summarise(self, window: int) -> None:
        from remit.engine.compaction import summarise

        self._emit(Notice("Summarising the earlier conversation to fit the model's window."))
        summary, usage = await summarise(self.model, self.history, window)
        self._emit(TurnFinished(self._priced(usage), summary=True))
        await self.history.add(summary)

    def _priced(self, usage: Usage) -> Usage:
        """Remit's own models price each reply. A user's model object may have `cost`."""
        if usage.cost is None and hasattr(self.model, "cost"):
            return replace(usage, cost=self.model.cost(usage))
        return usage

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
            await self.history.add(await self._run_call(call))
        await self._run_together(waiting)

    async def _run_together(self, calls: Sequence[ToolCall]) -> None:
        if len(calls) == 1:
            await self.history.add(await self._run_call(calls[0]))
        elif calls:
            for message in await asyncio.gather(*map(self._run_call, calls)):
                await self.history.add(message)

    async def _run_call(self, call: ToolCall) -> ToolMessage:
        result = await self.menu.call(call)
        rule = result.refusal.rule if result.refusal else ""
        message = ToolMessage(
            call.id, call.name, result.content, result.is_error, result.tool, rule
        )
        return self._repeats.note(call, message)


def _cause(error: BaseException) -> str:
    """A fault's own text may hold anything, so it is not stored."""
    if isinstance(error, asyncio.CancelledError):
        return "Cancelled."
    deliberate = isinstance(error, RemitError) and error.__cause__ is None
    return (deliberate and str(error)) or "The run failed."


def _may_write(tool: Tool, call: ToolCall) -> bool:
    """Some tools write only with certain arguments, such as an output path."""
    if tool.needs and call.name != tool.name:
        return True  # The arguments are wrapped in those of tool search's call tool.
    try:
        wanted = tool.needs and tool.needs(msgspec.json.decode(call.arguments))
    except Exception:
        # The arguments are not checked yet. Running alone is always right.
        return True
    return bool(wanted and (wanted.writes or "write" in wanted.effects))
