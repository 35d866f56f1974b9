"""A `local:` model: it runs on this machine through mistralrs, with no key and no server."""

import weakref
from collections.abc import Sequence
from contextlib import aclosing, suppress
from pathlib import Path

import msgspec

from remit.core.errors import ContextOverflow, ModelError
from remit.core.events import Emit, Notice, TextDelta
from remit.core.messages import AssistantMessage, Message, Usage
from remit.core.tool import ToolSpec
from remit.models import hub, limits
from remit.models.local_engine import Engine
from remit.models.local_format import HERMES, OPEN, PLAIN, CallFormat
from remit.models.local_prompt import Prompt, ReplySplitter

_DEFAULT_WINDOW = 8192
# A longer history would take many minutes and gigabytes on a CPU.
_LARGEST_WINDOW = 32_768
_TOO_LONG = "Prompt sequence length is greater than"


class LocalModel:
    # Every definition costs seconds on a CPU, and a small model picks badly among many.
    max_tools: int | None = 12

    def __init__(self, name: str, window: int | None) -> None:
        self.name = name
        path = hub.find(name)
        self.context_window = window or _window(path)
        self.max_output = limits.max_output(1024)
        self._engine: Engine | None = None
        self._format: CallFormat | None = None

    def chat(self, system: str, tools: Sequence[ToolSpec]) -> LocalChat:
        return LocalChat(self, system, tools)

    async def call_format(self, emit: Emit) -> CallFormat:
        """Ask the engine whether the model has a token for the tag, as that works for GGUF too."""
        if self._format is None:
            engine, greeting = self.engine(), [{"role": "user", "content": "Hi"}]
            async with aclosing(engine.generate(greeting, f"start: {OPEN}", 1)) as outputs:
                async for output in outputs:
                    if output.kind == "notice":
                        emit(Notice(output.text))
            if engine.failure:
                raise ModelError(f"{self.name}: {engine.failure.text}")
            self._format = PLAIN if output.kind == "error" else HERMES
        return self._format

    def engine(self) -> Engine:
        import psutil

        # mistralrs grows with every reply, until the system kills it. A new worker starts small.
        if self._engine and self._engine.has_outgrown(psutil.virtual_memory().total / 4):
            self._engine.stop()
            self._engine = None
        if self._engine is None or self._engine.failure:
            self._engine = Engine(self.name)
            # The worker holds gigabytes, so it ends with the model as well as with Python.
            weakref.finalize(self, self._engine.stop)
        return self._engine


class LocalChat:
    def __init__(self, model: LocalModel, system: str, tools: Sequence[ToolSpec]) -> None:
        self._model = model
        self._system = system
        self._tools = tools
        self._prompt: Prompt | None = None

    async def _make_prompt(self, emit: Emit) -> Prompt:
        model = self._model
        call_format = await model.call_format(emit) if self._tools else PLAIN
        prompt = Prompt(self._system, self._tools, model.context_window, call_format)
        for name, reason in prompt.set_aside.items():
            emit(Notice(f"Tool {name} is set aside for {model.name}: {reason}."))
        return prompt

    async def reply(self, history: Sequence[Message], emit: Emit) -> AssistantMessage:
        model = self._model
        prompt = self._prompt = self._prompt or await self._make_prompt(emit)
        splitter = ReplySplitter(prompt.has_tools)
        request = (prompt.messages(history), prompt.grammar(history), model.max_output)
        async with aclosing(model.engine().generate(*request)) as outputs:
            async for output in outputs:
                if output.kind == "notice":
                    emit(Notice(output.text))
                elif output.kind == "text" and (text := splitter.feed(output.text)):
                    emit(TextDelta(text))
        if output.kind == "error":
            overflow = _TOO_LONG in output.text
            raise (ContextOverflow if overflow else ModelError)(f"{model.name}: {output.text}")
        usage = Usage(output.input_tokens, output.output_tokens)
        return AssistantMessage(splitter.text, splitter.calls(), (), usage, output.cut_short)


def _window(path: Path | None) -> int:
    if path and path.is_dir():
        with suppress(OSError, LookupError, TypeError, msgspec.DecodeError):
            config = msgspec.json.decode((path / "config.json").read_bytes())
            return min(int(config["max_position_embeddings"]), _LARGEST_WINDOW)
    return _DEFAULT_WINDOW
