"""Read a Chat Completions reply, with the variations that compatible servers have."""

from typing import Any

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from remit.core.events import Emit
from remit.core.messages import Reasoning, ToolCall
from remit.models.failures import Failure, from_error, stopped
from remit.models.formats.think_tags import ThinkTagSplitter
from remit.models.reader import CacheCounts, Reader
from remit.models.wire import Json, as_written

FORMAT = "completions"
# Finish reasons that a second try may cure: OpenRouter's, DeepSeek's two, and Gemini's.
_BROKEN_OFF = ("error", "insufficient_system_resource", "aborted", "MALFORMED")


class _Function(Struct, gc=False):
    name: str | None = None
    arguments: str | Json | None = None


class _CallPart(Struct, gc=False):
    index: int | None = None
    id: str | None = None
    function: _Function | None = None
    # Gemini's thought signature.
    extra_content: Json | None = None


class _ContentPart(Struct, gc=False):
    text: str = ""


class _Delta(Struct, gc=False):
    content: str | list[_ContentPart] | None = None
    refusal: str | None = None
    tool_calls: list[_CallPart] | None = None
    reasoning_content: str | None = None
    reasoning: str | None = None
    reasoning_details: list[Json] | None = None
    # any-llm keeps a provider's signed reasoning here.
    extra_content: Json | None = None


class _Choice(Struct, gc=False):
    delta: _Delta | None = None
    message: _Delta | None = None
    finish_reason: str | None = None


class _Usage(Struct, gc=False):
    prompt_tokens: int | None = None
    completion_tokens: int | None = None
    total_tokens: int | None = None
    prompt_tokens_details: CacheCounts | None = None
    # OpenRouter's charge in dollars. With the user's own key (BYOK), it is only the fee.
    cost: Any = None
    is_byok: bool | None = None


class _Chunk(Struct, gc=False):
    choices: list[_Choice | None] | None = None
    usage: _Usage | None = None
    error: Any = None


class _Call(Struct):
    id: str
    name: str
    arguments: list[str]
    extra: Json | None = None


# Not strictly, since some servers write a count as 3.0 or "3".
_decode = msgspec.json.Decoder(_Chunk, strict=False).decode


class CompletionsReader(Reader):
    def __init__(self, emit: Emit) -> None:
        super().__init__(emit)
        self._calls: list[_Call] = []
        self._open: dict[int | None, _Call] = {}
        self._thoughts: dict[str, list[str]] = {}
        self._details: list[Json] = []
        self._extra: Json = {}
        self._content = ThinkTagSplitter(self.say, self.think)

    def _event(self, data: bytes) -> None:
        if data == b"[DONE]":
            # Some servers give no finish reason. With nothing before it, though, this is no reply.
            self.finished |= bool(self.text or self._calls)
        else:
            self._take(_decode(data))

    def document(self, data: bytes) -> None:
        chunk = _decode(data)
        self._take(chunk)
        if not any(chunk.choices or ()):
            raise Failure("its reply has no `choices`; is this a Chat Completions address?")
        self.finished = True

    def _take(self, chunk: _Chunk) -> None:
        if chunk.error:
            raise from_error(chunk.error)
        if chunk.usage:
            self._take_usage(chunk.usage)
        if not (chunk.choices and (choice := chunk.choices[0])):
            return
        if delta := choice.delta or choice.message:
            self._take_delta(delta)
        if reason := choice.finish_reason:
            self._finish(reason)

    def close(self) -> None:
        self._content.close()

    def _take_usage(self, usage: _Usage) -> None:
        read = usage.prompt_tokens or 0
        # Gemini counts thinking in the total alone.
        written = max(usage.completion_tokens or 0, (usage.total_tokens or 0) - read)
        self.usage = (usage.prompt_tokens_details or CacheCounts()).usage(read, written)
        if usage.is_byok is False and isinstance(usage.cost, int | float) and usage.cost >= 0:
            self.usage = replace(self.usage, cost=usage.cost)

    def _finish(self, reason: str) -> None:
        if reason not in ("stop", "tool_calls"):
            # Gemini adds a detail, as in `content_filter: RECITATION`.
            retry = any(word in reason for word in _BROKEN_OFF)
            if retry or reason.startswith("content_filter"):
                raise stopped(reason, retry=retry)
        self.finished, self.cut_short = True, reason.endswith("length")

    def _take_delta(self, delta: _Delta) -> None:
        if thought := delta.reasoning_content or delta.reasoning:
            field = "reasoning_content" if delta.reasoning_content else "reasoning"
            self._thoughts.setdefault(field, []).append(thought)
            self.think(thought)
        if delta.reasoning_details:
            for detail in delta.reasoning_details:
                self._take_detail(detail)
        if delta.extra_content:
            self._extra |= delta.extra_content
        if text := delta.content or delta.refusal:
            self._content.feed(text if isinstance(text, str) else "".join(p.text for p in text))
        if delta.tool_calls:
            for part in delta.tool_calls:
                self._take_call(part)

    def _take_call(self, part: _CallPart) -> None:
        function = part.function or _Function()
        call = self._open.get(part.index)
        if call is None or (function.name and call.name and _is_another(call, part)):
            call = self._open[part.index] = _Call("", "", [])
            self._calls.append(call)
        call.id = call.id or part.id or ""
        call.name = call.name or function.name or ""
        if function.arguments:
            call.arguments.append(as_written(function.arguments))
            self.count(call.arguments[-1])
        if part.extra_content:
            call.extra = {"extra_content": part.extra_content}

    def _take_detail(self, detail: Json) -> None:
        """OpenRouter streams a signed block in pieces, and must get it back whole."""
        last = self._details[-1] if self._details else {}
        field = {"reasoning.text": "text", "reasoning.summary": "summary"}.get(
            str(detail.get("type"))
        )
        if field and all(last.get(key) == detail.get(key) for key in ("type", "index")):
            joined = f"{last.get(field) or ''}{detail.get(field) or ''}"
            last |= {key: value for key, value in detail.items() if value} | {field: joined}
        else:
            self._details.append(detail)

    def calls(self) -> list[ToolCall]:
        return [ToolCall(c.id, c.name, "".join(c.arguments) or "{}", c.extra) for c in self._calls]

    def reasoning(self) -> list[Reasoning]:
        fields: Json = {key: "".join(text) for key, text in self._thoughts.items()}
        if self._details:
            fields = {"reasoning_details": self._details}
        if self._extra:
            fields["extra_content"] = self._extra
        return [Reasoning(FORMAT, fields)] if fields else []


def _is_another(call: _Call, part: _CallPart) -> bool:
    """Tell a new call from more of this one: some servers give every call one index, or none."""
    if part.id and call.id and part.id != call.id:
        return True
    if not (part.function and part.function.arguments):
        return part.index is None
    try:
        msgspec.json.decode("".join(call.arguments))
    except msgspec.DecodeError:
        return False
    return True
