"""OpenAI's Responses API, with nothing stored at the provider."""

from collections.abc import Sequence
from typing import Any

import msgspec
from msgspec import Raw, Struct

from remit.core.events import Emit
from remit.core.messages import (
    AssistantMessage,
    Content,
    Message,
    Reasoning,
    Text,
    ToolCall,
    ToolMessage,
    text_of,
)
from remit.core.tool import ToolSpec
from remit.models.failures import Failure, from_error, stopped
from remit.models.reader import CacheCounts, Reader
from remit.models.schemas import Schema
from remit.models.wire import (
    EMPTY,
    Json,
    Part,
    Wire,
    arguments_text,
    as_written,
    data_url,
    in_order,
    legal_id,
    legal_name,
    openai_output_format,
    own_reasoning,
    reasoning_of,
)

FORMAT = "responses"
# Marks the block that keeps a message's `phase`, which must go back as reasoning does.
PHASE = "responses-phase"


class Responses(Wire):
    dialect = "openai"
    history_field = "input"

    def url(self, base: str) -> str:
        return f"{base}/responses"

    def options(self, system: str, output_schema: Schema | None) -> Json:
        options = {**self.common_options(), "store": False}
        if system and not self.cache_breakpoint():
            options["instructions"] = system
        # The models that do not reason refuse this.
        if not self.model.startswith(("gpt-3", "gpt-4", "gpt-5-chat", "chatgpt")):
            options |= self.optional("include", include=["reasoning.encrypted_content"])
        if effort := self.optional("effort", effort=self.settings.effort):
            options["reasoning"] = effort
        if self.max_output:
            options["max_output_tokens"] = self.max_output
        if output_schema:
            output_format = {"type": "json_schema", **openai_output_format(output_schema)}
            options["text"] = {"format": output_format}
        return options

    def opening(self, system: str) -> list[Json]:
        # `instructions` is plain text, which cannot carry a breakpoint.
        if system and (marker := self.cache_breakpoint()):
            content = [{"type": "input_text", "text": system, **marker}]
            return [{"role": "developer", "content": content}]
        return []

    def tool(self, spec: ToolSpec) -> Json:
        # Strict is the default here, and would make every optional argument required.
        return {"type": "function", **msgspec.structs.asdict(spec), "strict": False}

    def items(self, messages: Sequence[Message]) -> list[Json]:
        items: list[Json] = []
        for message in messages:
            if isinstance(message, AssistantMessage):
                items += _assistant(message)
            elif isinstance(message, ToolMessage):
                result = {"call_id": legal_id(message.call_id), "output": _content(message.content)}
                items.append({"type": "function_call_output", **result})
            else:
                items.append({"role": "user", "content": _content(message.content)})
        return items

    def reader(self, emit: Emit) -> Reader:
        return _Reader(emit)


def _content(content: tuple[Content, ...]) -> str | list[Json]:
    if all(isinstance(part, Text) for part in content):
        return text_of(content) or EMPTY
    return [
        {"type": "input_text", "text": part.text}
        if isinstance(part, Text)
        else {"type": "input_image", "image_url": data_url(part), "detail": "auto"}
        for part in content
    ]


def _assistant(message: AssistantMessage) -> list[Json]:
    phase = own_reasoning(message, PHASE) or [{}]
    text = [_said(message.text, phase[-1])] if message.text else []
    calls = [
        {
            "type": "function_call",
            "call_id": legal_id(call.id),
            "name": legal_name(call.name),
            "arguments": arguments_text(call),
        }
        for call in message.calls
    ]
    items = in_order(message, FORMAT, text, calls)
    # Reasoning that nothing follows is refused.
    while items and items[-1]["type"] == "reasoning":
        items.pop()
    return items


def _said(text: str, phase: Json) -> Json:
    return {"type": "message", "role": "assistant", "content": text, **phase}


class _ContentPart(Struct):
    text: str = ""
    refusal: str = ""


class _Item(Struct):
    type: str = ""
    call_id: str | None = None
    name: str | None = None
    arguments: Any = None
    content: list[_ContentPart] | None = None
    phase: str | None = None


class _Usage(Struct):
    input_tokens: int = 0
    output_tokens: int = 0
    input_tokens_details: CacheCounts | None = None


class _Incomplete(Struct):
    reason: str | None = None


class _Response(Struct):
    output: list[Raw] | None = None
    usage: _Usage | None = None
    incomplete_details: _Incomplete | None = None
    error: Any = None


class _Event(Struct, gc=False):
    type: str = ""
    delta: Any = None
    item: Raw = Raw(b"{}")
    response: _Response | None = None
    error: Any = None


_decode_event = msgspec.json.Decoder(_Event).decode
_decode_item = msgspec.json.Decoder(_Item).decode


class _Reader(Reader):
    def __init__(self, emit: Emit) -> None:
        super().__init__(emit)
        self._calls: list[ToolCall] = []
        self._parts: list[Part] = []
        self._phases: list[Reasoning] = []
        self._items_taken = 0
        # The current item's text came as deltas.
        self._streamed = False

    def _event(self, data: bytes) -> None:
        event = _decode_event(data)
        match event.type:
            case "response.output_text.delta" | "response.refusal.delta":
                self._say_in_item(str(event.delta or ""))
            case "response.reasoning_summary_text.delta" | "response.reasoning_text.delta":
                self.think(str(event.delta or ""))
            case "response.function_call_arguments.delta":
                self.count(str(event.delta or ""))
            case "response.output_item.done":
                self._take_item(event.item)
            case "response.completed" | "response.incomplete":
                self._finish(event.response or _Response())
            case "response.failed":
                raise from_error(event.response and event.response.error)
            case _ if event.type == "error" or event.error:
                raise from_error(msgspec.json.decode(data))

    def document(self, data: bytes) -> None:
        response = msgspec.json.decode(data, type=_Response)
        if response.output is None and not response.error:
            raise Failure("its reply has no `output`; is this a Responses address?")
        self._finish(response)

    def _say_in_item(self, text: str) -> None:
        if self.text and not self._streamed:
            self.say("\n\n")
        self._streamed = True
        self.say(text)

    def _take_item(self, raw: Raw) -> None:
        item = _decode_item(raw)
        self._items_taken += 1
        if item.type == "function_call":
            arguments = as_written(item.arguments or {})
            self._calls.append(ToolCall(item.call_id or "", item.name or "", arguments))
            self._parts.append(("call", None))
        elif item.type == "reasoning":
            block = msgspec.json.decode(raw)
            kept = {key: value for key, value in block.items() if value is not None}
            kept.pop("status", None)
            # With nothing stored, the provider cannot look up an item that is only an id.
            if kept.get("encrypted_content") or item.content:
                self._parts.append(("reasoning", kept))
        elif item.type == "message":
            self._take_message(item)

    def _take_message(self, item: _Item) -> None:
        text = "".join(part.text or part.refusal for part in item.content or ())
        if text and not self._streamed:
            self._say_in_item(text)
        self._streamed = False
        phase = {"phase": item.phase} if item.phase else {}
        if text:
            self._parts.append(("text", _said(text, phase)))
        if phase:
            self._phases.append(Reasoning(PHASE, phase))

    def _finish(self, response: _Response) -> None:
        if response.error:
            raise from_error(response.error)
        if not self._items_taken:
            for raw in response.output or ():
                self._take_item(raw)
        if usage := response.usage:
            cache = usage.input_tokens_details or CacheCounts()
            self.usage = cache.usage(usage.input_tokens, usage.output_tokens)
        reason = response.incomplete_details and response.incomplete_details.reason
        if reason == "content_filter":
            raise stopped(reason)
        self.finished, self.cut_short = True, bool(reason)

    def calls(self) -> list[ToolCall]:
        return self._calls

    def reasoning(self) -> list[Reasoning]:
        return reasoning_of(self._parts, FORMAT) + self._phases
