"""A model that follows a script, for testing profiles and tools with no provider."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import msgspec
from msgspec import Struct

from remit.core.calling import settle
from remit.core.errors import ModelError
from remit.core.events import Emit, TextDelta
from remit.core.messages import AssistantMessage, Message, ToolCall, ToolMessage
from remit.core.tool import ToolSpec


class Request(Struct, frozen=True):
    """What the model was sent for one reply."""

    system: str
    tools: Sequence[ToolSpec]
    history: Sequence[Message]

    @property
    def tool_names(self) -> list[str]:
        return [spec.name for spec in self.tools]

    @property
    def results(self) -> list[ToolMessage]:
        return [message for message in self.history if isinstance(message, ToolMessage)]


type Reply = str | ToolCall | Sequence[ToolCall] | AssistantMessage | Exception
type Step = Reply | Callable[[Request], Any]


def call(name: str, /, **arguments: Any) -> ToolCall:
    """A step that calls a tool by its wire name."""
    return ToolCall("", name, msgspec.json.encode(arguments).decode())


class ScriptedModel:
    """Each step is one reply: text, a `call`, a list of calls, an error to raise, or a function,
    sync or async, from the `Request` to one of those."""

    name = "scripted"
    # `Agent` then keeps its sessions out of the real database.
    is_scripted = True

    def __init__(
        self, steps: Iterable[Step], *, context_window: int = 200_000, max_tools: int | None = None
    ) -> None:
        self.context_window = context_window
        self.max_tools = max_tools
        self.requests: list[Request] = []
        self._steps = iter(steps)

    def chat(self, system: str, tools: Sequence[ToolSpec]) -> _Chat:
        return _Chat(self, system, tools)

    async def answer(self, request: Request) -> AssistantMessage:
        self.requests.append(request)
        number = len(self.requests)
        step = next(self._steps, ModelError(f"The script has no step for request {number}."))
        reply: Reply = await settle(step(request)) if callable(step) else step
        if isinstance(reply, Exception):
            raise reply
        if isinstance(reply, AssistantMessage):
            return reply
        if isinstance(reply, str):
            return AssistantMessage(reply)
        calls = enumerate([reply] if isinstance(reply, ToolCall) else reply)
        return AssistantMessage(
            calls=tuple(
                ToolCall(c.id or f"call_{number}_{n}", c.name, c.arguments) for n, c in calls
            )
        )


class _Chat(Struct):
    model: ScriptedModel
    system: str
    tools: Sequence[ToolSpec]

    async def reply(self, history: Sequence[Message], emit: Emit) -> AssistantMessage:
        reply = await self.model.answer(Request(self.system, self.tools, tuple(history)))
        if reply.text:
            emit(TextDelta(reply.text))
        return reply
