"""What the wire formats have in common: how a request is written."""

import os
import re
from abc import ABC, abstractmethod
from binascii import b2a_base64
from collections.abc import Iterable, Sequence
from typing import Any, Literal, Protocol

import msgspec

from remit.core.events import Emit
from remit.core.messages import AssistantMessage, Image, Message, Reasoning, ToolCall
from remit.core.model_settings import ModelSettings
from remit.core.tool import ToolSpec
from remit.models.reader import Reader
from remit.models.schemas import Dialect, Schema, is_strict

Json = dict[str, Any]
# A part of a reply: its kind, and the block that would be sent back for reasoning or text.
type Part = tuple[Literal["reasoning", "text", "call"], Json | None]

# The parts of a request that it can go without.
type Feature = Literal[
    "stream",
    "stream_options",
    "cache",
    "include",
    "temperature",
    "effort",
    "thinking",
    "max_tokens",
]

# Several providers refuse a message with no content.
EMPTY = "(empty)"

_ILLEGAL = re.compile(r"[^a-zA-Z0-9_-]")
_decode_object = msgspec.json.Decoder(Json).decode


class Wire(ABC):
    """One model's wire format, and what its provider has refused so far."""

    dialect: Dialect
    # The request's field that lists the messages.
    history_field = "messages"

    def __init__(self, provider: str, model: str, settings: ModelSettings) -> None:
        self.provider = provider
        self.model = model
        self.is_openai_model = bool(re.search(r"(^|/)(gpt-\d|o\d)", model))
        self.settings = settings
        self.max_output = settings.max_output_tokens
        self.refused: set[Feature] = set()

    def optional(self, feature: Feature, **fields: Any) -> Json:
        """Return the fields that have a value, unless the provider has refused their feature."""
        if feature in self.refused:
            return {}
        return {name: value for name, value in fields.items() if value is not None}

    def common_options(self) -> Json:
        return {
            "model": self.model,
            **self.optional("stream", stream=True),
            **self.optional("temperature", temperature=self.settings.temperature),
        }

    def cache_breakpoint(self) -> Json:
        """From GPT-5.6 on, sessions share a cached system prompt only if its end is marked."""
        if not re.search(r"\bgpt-(5\.[6-9]|[6-9])", self.model):
            return {}
        return self.optional("cache", prompt_cache_breakpoint={"mode": "explicit"})

    @abstractmethod
    def url(self, base: str) -> str: ...

    @abstractmethod
    def options(self, system: str, output_schema: Schema | None) -> Json:
        """The request's fields other than tools and messages."""

    def opening(self, system: str) -> list[Json]:
        """Items that precede the history."""
        return []

    def takes_output_schema_with_tools(self) -> bool:
        # Servers of open models hold every token to the schema, so no tool could be called.
        return self.is_openai_model or self.dialect != "openai"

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


def openai_output_format(schema: Schema) -> Json:
    return {"name": "answer", "schema": schema, "strict": is_strict(schema)}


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
