"""What the wire formats have in common: how a request is written and a reply is gathered."""

import os
import re
from abc import ABC, abstractmethod
from binascii import b2a_base64
from collections.abc import Iterable, Sequence
from typing import Any, Literal, Protocol

import msgspec

from remit.core.events import Emit, ReasoningDelta, TextDelta, discard
from remit.core.messages import AssistantMessage, Image, Message, Reasoning, ToolCall, Usage
from remit.core.tool import ToolSpec
from remit.models.schemas import Dialect

Json = dict[str, Any]
# A part of a reply: its kind, and the block that would be sent back for reasoning or text.
type Part = tuple[Literal["reasoning", "text", "call"], Json | None]

# Several providers refuse a message with no content.
EMPTY = "(empty)"

_ILLEGAL = re.compile(r"[^a-zA-Z0-9_-]")
_decode_object = msgspec.json.Decoder(Json).decode


class Reader(ABC):
    """Gathers one reply, and emits its deltas as they come."""

    def __init__(self, emit: Emit) -> None:
        self._emit = emit
        # Somebody is watching the deltas.
        self.live = emit is not discard
        self.text: list[str] = []
        self.usage = Usage()
        self.cut_short = False
        # The provider said that the reply is whole.
        self.finished = False

    @abstractmethod
    def event(self, data: bytes) -> None:
        """Take the data of one server-sent event."""

    @abstractmethod
    def document(self, data: bytes) -> None:
        """Take a reply that was not streamed."""

    @abstractmethod
    def calls(self) -> list[ToolCall]: ...

    @abstractmethod
    def reasoning(self) -> list[Reasoning]: ...

    def say(self, text: str) -> None:
        if text:
            self.text.append(text)
            self._emit(TextDelta(text))

    def think(self, text: str) -> None:
        if text:
            self._emit(ReasoningDelta(text))


class Wire(ABC):
    """One model's wire format."""

    dialect: Dialect
    # The request's field that lists the messages.
    history_field = "messages"

    @abstractmethod
    def url(self, base: str) -> str: ...

    def headers(self, key: str) -> dict[str, str]:
        return {"authorization": f"Bearer {key}"} if key else {}

    @abstractmethod
    def options(self, system: str) -> Json:
        """The request's fields other than tools and messages."""

    def opening(self, system: str) -> list[Json]:
        """Items that precede the history."""
        return []

    @abstractmethod
    def tool(self, spec: ToolSpec) -> Json: ...

    @abstractmethod
    def items(self, messages: Sequence[Message]) -> list[Json]:
        """Write a run of messages. A run never splits the results of one reply's calls."""

    @abstractmethod
    def reader(self, emit: Emit) -> Reader: ...


class Transport(Protocol):
    async def send(self, body: bytes, reader: Reader) -> None:
        """Send one request and feed its reply to `reader`, or raise `Failure`."""

    def redact(self, text: str) -> str:
        """Remove the key from text that a person will read."""


def own_reasoning(message: AssistantMessage, wire_format: str) -> list[Json]:
    return [part.block for part in message.reasoning if part.wire_format == wire_format]


def reasoning_of(parts: Sequence[Part], wire_format: str) -> list[Reasoning]:
    """Keep what must go back with a reply, beyond its text and calls.

    A reply is nearly always reasoning, one text and calls, in that order. Providers want any other
    back as it was, so its whole outline is kept, with `None` in the place of each call.
    """
    if re.fullmatch("r*t?c*", "".join(kind[0] for kind, _ in parts)):
        return [Reasoning(wire_format, b) for kind, b in parts if b and kind == "reasoning"]
    return [Reasoning(f"{wire_format}-outline", {"blocks": [block for _, block in parts]})]


def in_order(
    message: AssistantMessage, wire_format: str, text: list[Json], calls: Iterable[Json]
) -> list[Json]:
    """Put a reply's blocks in the order that they came in."""
    unplaced = iter(calls)
    for outline in own_reasoning(message, f"{wire_format}-outline"):
        return [block or next(unplaced) for block in outline["blocks"]]
    return [*own_reasoning(message, wire_format), *text, *unplaced]


def as_written(arguments: Any) -> str:
    """Some servers send a call's arguments as an object, where the format has JSON text."""
    return arguments if isinstance(arguments, str) else msgspec.json.encode(arguments).decode()


def arguments_object(call: ToolCall) -> Json:
    """Providers refuse malformed arguments in a history. The result says what was wrong."""
    try:
        return _decode_object(call.arguments)
    except ValueError, RecursionError, msgspec.DecodeError:
        return {}


def arguments_text(call: ToolCall) -> str:
    return call.arguments if arguments_object(call) else "{}"


def legal_name(name: str) -> str:
    """A model may call a tool by a name that its provider refuses to be sent."""
    return _ILLEGAL.sub("_", name[:64]) or "unnamed"


def legal_id(call_id: str) -> str:
    """Ids from another provider, in a resumed session, may break this one's pattern."""
    if legal_name(call_id) == call_id:
        return call_id
    from hashlib import sha256

    return f"call_{sha256(call_id.encode()).hexdigest()[:24]}"


def base64_of(image: Image) -> str:
    return b2a_base64(image.data, newline=False).decode()


def data_url(image: Image) -> str:
    return f"data:{image.media_type};base64,{base64_of(image)}"


def new_call_id() -> str:
    return f"call_{os.urandom(8).hex()}"
