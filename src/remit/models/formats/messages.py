"""Anthropic's Messages API."""

from collections.abc import Sequence
from typing import Any

import msgspec
from msgspec import Struct

from remit.core.events import Emit
from remit.core.messages import (
    AssistantMessage,
    Content,
    Message,
    Reasoning,
    Text,
    ToolCall,
    ToolMessage,
    Usage,
)
from remit.core.tool import ToolSpec
from remit.models.failures import Failure, from_error, stopped
from remit.models.reader import Reader
from remit.models.schemas import Schema
from remit.models.wire import (
    EMPTY,
    Json,
    Part,
    Wire,
    arguments_object,
    as_written,
    base64_of,
    in_order,
    legal_id,
    legal_name,
    reasoning_of,
)

FORMAT = "messages"


def default_max_output(window: int) -> int:
    """The format requires an output limit, which thinking counts against, so ask for the most.

    genai-prices has no output limits. Claude's go with its window, and a model that takes less
    names its limit when it refuses this one.
    """
    return 128_000 if window >= 1_000_000 else min(64_000, window // 2)


class Messages(Wire):
    dialect = "anthropic"

    def url(self, base: str) -> str:
        return f"{base.removesuffix('/v1')}/v1/messages"

    def options(self, system: str, output_schema: Schema | None) -> Json:
        # The marker at the top follows the history's end. The one on the system prompt lets
        # other sessions of the profile reuse the tools and the prompt.
        marker = self.optional("cache", cache_control={"type": "ephemeral"})
        options = {**self.common_options(), "max_tokens": self.max_output, **marker}
        if system.strip():
            options["system"] = [{"type": "text", "text": system, **marker}]
        effort = self.settings.effort
        if effort in ("none", "minimal"):
            # Anthropic has no lower level, and its newest models cannot turn thinking off.
            effort = "low"
        elif effort:
            # Effort alone does not make a model think if its default is not to.
            options |= self.optional("thinking", thinking={"type": "adaptive"})
        config = self.optional("effort", effort=effort)
        if output_schema:
            config["format"] = {"type": "json_schema", "schema": output_schema}
        return options | {"output_config": config} if config else options

    def tool(self, spec: ToolSpec) -> Json:
        return {"name": spec.name, "description": spec.description, "input_schema": spec.parameters}

    def items(self, messages: Sequence[Message]) -> list[Json]:
        items: list[Json] = []
        for message in messages:
            if isinstance(message, AssistantMessage):
                items.append({"role": "assistant", "content": _assistant(message)})
                continue
            blocks = (
                [_result(message)] if isinstance(message, ToolMessage) else _blocks(message.content)
            )
            # All the results of one reply must come in one message.
            if items and items[-1]["role"] == "user":
                items[-1]["content"] += blocks
            else:
                items.append({"role": "user", "content": blocks})
        return items

    def reader(self, emit: Emit) -> Reader:
        return _Reader(emit)


def _blocks(content: tuple[Content, ...]) -> list[Json]:
    blocks: list[Json] = []
    for part in content:
        if not isinstance(part, Text):
            source = {"type": "base64", "media_type": part.media_type, "data": base64_of(part)}
            blocks.append({"type": "image", "source": source})
        elif part.text.strip():
            blocks.append({"type": "text", "text": part.text})
    return blocks or [{"type": "text", "text": EMPTY}]


def _result(message: ToolMessage) -> Json:
    return {
        "type": "tool_result",
        "tool_use_id": legal_id(message.call_id),
        "content": _blocks(message.content),
        # An error that holds an image is refused.
        "is_error": message.is_error and all(isinstance(part, Text) for part in message.content),
    }


def _assistant(message: AssistantMessage) -> list[Json]:
    text = _blocks((Text(message.text),)) if message.text.strip() or not message.calls else []
    calls = [
        {
            "type": "tool_use",
            "id": legal_id(call.id),
            "name": legal_name(call.name),
            "input": arguments_object(call),
        }
        for call in message.calls
    ]
    return in_order(message, FORMAT, text, calls)


class _Block(Struct):
    type: str = ""
    text: str = ""
    id: str = ""
    name: str = ""
    input: Any = None
    thinking: str = ""
    signature: str | None = None
    data: str = ""


class _StopDetails(Struct):
    explanation: str | None = None


class _Delta(Struct, gc=False):
    text: str = ""
    partial_json: str = ""
    thinking: str = ""
    signature: str = ""
    stop_reason: str | None = None
    stop_details: _StopDetails | None = None


class _Message(Struct):
    content: list[_Block] | None = None
    stop_reason: str | None = None
    stop_details: _StopDetails | None = None
    usage: Json | None = None
    error: Any = None


class _Event(Struct, gc=False):
    type: str = ""
    index: int = 0
    delta: _Delta | None = None
    content_block: _Block | None = None
    message: _Message | None = None
    usage: Json | None = None
    error: Any = None


_decode_event = msgspec.json.Decoder(_Event).decode


class _Reader(Reader):
    def __init__(self, emit: Emit) -> None:
        super().__init__(emit)
        self._blocks: dict[int, _Block] = {}
        # The text, arguments or thinking of each block.
        self._pieces: dict[int, list[str]] = {}
        self._counts: dict[str, int] = {}

    def _event(self, data: bytes) -> None:
        event = _decode_event(data)
        if event.error:
            raise from_error(event.error)
        if event.type == "content_block_delta" and event.delta:
            self._extend(event.index, event.delta)
        elif event.type == "content_block_start" and event.content_block:
            self._start(event.index, event.content_block)
        elif event.message:
            self._take_usage(event.message.usage)
        elif event.type == "message_delta":
            self._take_usage(event.usage)
            if event.delta and event.delta.stop_reason:
                self._stop(event.delta)
        elif event.type == "message_stop":
            self.finished = True

    def document(self, data: bytes) -> None:
        message = msgspec.json.decode(data, type=_Message)
        if message.error:
            raise from_error(message.error)
        if message.content is None:
            raise Failure("its reply has no `content`; is this a Messages address?")
        for index, block in enumerate(message.content):
            self._start(index, block)
        self._take_usage(message.usage)
        self._stop(message)

    def _start(self, index: int, block: _Block) -> None:
        if block.type == "text" and self.text:
            self.say("\n\n")
        self._blocks[index], self._pieces[index] = block, [block.text or block.thinking]
        self.think(block.thinking)
        self.say(block.text)

    def _extend(self, index: int, delta: _Delta) -> None:
        if index not in self._blocks:
            raise Failure("its reply was broken: it continued a block that never began", retry=True)
        self.count(delta.partial_json)
        self._pieces[index].append(delta.text or delta.partial_json or delta.thinking)
        self.think(delta.thinking)
        self.say(delta.text)
        if delta.signature:
            self._blocks[index].signature = delta.signature

    def _take_usage(self, usage: Json | None) -> None:
        counts = self._counts
        counts |= {key: value for key, value in (usage or {}).items() if isinstance(value, int)}
        cached = counts.get("cache_read_input_tokens", 0)
        written = counts.get("cache_creation_input_tokens", 0)
        total = counts.get("input_tokens", 0) + cached + written
        self.usage = Usage(total, counts.get("output_tokens", 0), cached, written)

    def _stop(self, end: _Delta | _Message) -> None:
        if end.stop_reason == "refusal":
            why = end.stop_details and end.stop_details.explanation
            raise stopped(f"refusal: {why}" if why else "refusal")
        if end.stop_reason == "model_context_window_exceeded" and not self.text:
            raise Failure("the window filled before it could answer", overflow=True)
        self.finished = True
        self.cut_short = end.stop_reason in ("max_tokens", "model_context_window_exceeded")

    def calls(self) -> list[ToolCall]:
        return [
            ToolCall(block.id, block.name, self._joined(index) or as_written(block.input or {}))
            for index, block in self._blocks.items()
            if block.type == "tool_use"
        ]

    def reasoning(self) -> list[Reasoning]:
        parts: list[Part] = []
        for index, block in self._blocks.items():
            if block.type == "tool_use":
                parts.append(("call", None))
            elif block.type == "redacted_thinking":
                parts.append(("reasoning", {"type": block.type, "data": block.data}))
            elif block.type == "thinking":
                signed = {"thinking": self._joined(index), "signature": block.signature or ""}
                parts.append(("reasoning", {"type": block.type, **signed}))
            elif block.type == "text" and (text := self._joined(index)).strip():
                parts.append(("text", {"type": block.type, "text": text}))
        return reasoning_of(parts, FORMAT)

    def _joined(self, index: int) -> str:
        return "".join(self._pieces[index])
