"""A model and its fallbacks, and the rule for every adapter that an empty reply is no answer."""

from collections.abc import Sequence
from typing import Any

from msgspec.structs import replace

from remit.core.errors import ContextOverflow, ModelError
from remit.core.events import Emit, Event, Notice, TextDelta, discard
from remit.core.messages import AssistantMessage, Message, Text, Usage, UserMessage
from remit.core.protocols import Chat, Model
from remit.core.tool import ToolSpec

_REMINDER = (
    AssistantMessage(),
    UserMessage((Text("Your reply was empty. Go on with the task, or give your answer."),)),
)
# What follows the history on each try. An empty reply is often chance, so the first repeat is
# exact. A model that took its turn to be over does the same again, until it is told.
_TRIES = ((), (), _REMINDER)


class ModelChain:
    """What `open_model` returns. It has the first model's name and window."""

    takes_output_schema = True

    def __init__(self, models: Sequence[Model]) -> None:
        self.models = models
        self.name = models[0].name
        self.context_window = models[0].context_window
        # Every model must be able to take the same tools.
        self.max_tools = min((m.max_tools for m in models if m.max_tools), default=None)

    async def prepare(self) -> None:
        """Settle `context_window`, if only the model's server knows it. Never fails."""
        await _prepare(self.models[0])
        self.context_window = self.models[0].context_window

    def cost(self, usage: Usage) -> float | None:
        """Return US dollars, or `None` if a price is unknown.

        The usage of a reply, or a sum of those, has the cost of the models that answered. Any
        other is priced as one request to the first model, provided that every model has a price.
        """
        if usage.cost is not None:
            return usage.cost
        costs = [_cost(model, usage) for model in self.models]
        return None if None in costs else costs[0]

    def chat(
        self, system: str, tools: Sequence[ToolSpec], output_schema: dict[str, Any] | None = None
    ) -> Chat:
        chats = []
        for model in self.models:
            takes_schema = output_schema and getattr(model, "takes_output_schema", False)
            options = {"output_schema": output_schema} if takes_schema else {}
            chats.append(model.chat(system, tools, **options))
        return _ChainChat(self, chats)


async def _prepare(model: Model) -> None:
    if prepare := getattr(model, "prepare", None):
        await prepare()


def _cost(model: Any, usage: Usage) -> float | None:
    return 0.0 if model.name.startswith("local:") else model.cost(usage)


class _ChainChat:
    def __init__(self, chain: ModelChain, chats: list[Chat]) -> None:
        self._chain = chain
        self._chats = chats
        # The model that answered last.
        self._current = 0

    async def reply(self, history: Sequence[Message], emit: Emit) -> AssistantMessage:
        # A fallback finishes the task that it took over, or each turn would wait for the model that
        # failed, and lose the prompt cache. The user's next message goes to the first model again.
        if not history or isinstance(history[-1], UserMessage):
            self._current = 0
        models = self._chain.models
        output = None if emit is discard else _Output(emit)
        discarded: list[Usage] = []
        errors: list[str] = []
        for _ in models:
            if errors:
                emit(Notice(f"{errors[-1]}. Trying {models[self._current].name}."))
            try:
                return await self._ask(history, output, discarded)
            except ContextOverflow:
                raise
            except ModelError as error:
                # Text that has been shown cannot be taken back.
                if len(models) == 1 or (output and output.has_text):
                    raise
                errors.append(str(error).rstrip("."))
                self._current = (self._current + 1) % len(models)
        raise ModelError(f"Every model failed. {'. '.join(errors)}")

    async def _ask(
        self, history: Sequence[Message], output: _Output | None, discarded: list[Usage]
    ) -> AssistantMessage:
        model, chat = self._chain.models[self._current], self._chats[self._current]
        emit, problem = output or discard, ""
        if self._current == 0:
            await self._chain.prepare()
        else:
            await _prepare(model)
            # The history was kept within the first model's window, and Ollama would cut it
            # silently. Four characters to a token errs on the side of sending it.
            if sum(len(message.text) for message in history) // 4 > model.context_window:
                raise ContextOverflow(f"{model.name}: the conversation is longer than its window")
        for ending in _TRIES:
            if problem:
                emit(Notice(f"{problem}. Asking again."))
            if output:
                output.blank.clear()
            reply = await chat.reply([*history, *ending] if ending else history, emit)
            usage = reply.usage
            if model.name.startswith("local:"):
                usage = replace(usage, cost=0.0)
            if reply.calls or reply.text.strip():
                extra = sum(each.total for each in discarded)
                return replace(reply, usage=sum(discarded, usage), discarded=extra)
            discarded.append(usage)
            why = "reached its output limit with no answer" if reply.cut_short else "was empty"
            problem = f"{model.name}: its reply {why}"
        raise ModelError(f"{problem} ({len(_TRIES)} tries)")


class _Output:
    """Passes events on, but holds blank text until words follow, so an empty reply shows none."""

    def __init__(self, emit: Emit) -> None:
        self._emit = emit
        self.blank: list[str] = []
        self.has_text = False

    def __call__(self, event: Event) -> None:
        if not self.has_text and isinstance(event, TextDelta):
            self.blank.append(event.text)
            if not event.text.strip():
                return
            self.has_text, event = True, TextDelta("".join(self.blank))
        self._emit(event)
