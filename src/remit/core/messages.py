"""A conversation's messages. They are stored as JSON, so their fields are a stored format."""

from typing import Any

from msgspec import Struct


class Text(Struct, frozen=True, tag="text"):
    text: str


class Image(Struct, frozen=True, tag="image"):
    data: bytes
    media_type: str = "image/png"


Content = Text | Image


def text_of(content: tuple[Content, ...]) -> str:
    return "\n".join(part.text for part in content if isinstance(part, Text))


class Usage(Struct, frozen=True):
    """Tokens. `input` includes those read from the provider's cache and those written to it."""

    input: int = 0
    output: int = 0
    cached: int = 0
    cache_write: int = 0
    # US dollars, if known. Each reply is priced alone, since the price depends on its size and on
    # which model answered.
    cost: float | None = None

    def __add__(self, other: Usage) -> Usage:
        costs = [each.cost for each in (self, other) if each.total or each.cost is not None]
        return Usage(
            self.input + other.input,
            self.output + other.output,
            self.cached + other.cached,
            self.cache_write + other.cache_write,
            sum(filter(None, costs), 0.0) if costs and None not in costs else None,
        )

    @property
    def total(self) -> int:
        return self.input + self.output


class ToolCall(Struct, frozen=True, omit_defaults=True):
    id: str
    name: str
    # JSON text as the model wrote it, which may be malformed.
    arguments: str
    # Provider data that must go back with the call, such as Gemini's thought signature.
    extra: dict[str, Any] | None = None


class Reasoning(Struct, frozen=True):
    """A reasoning block, passed back untouched, and only in the wire format that it came in."""

    wire_format: str
    block: dict[str, Any]


class UserMessage(Struct, frozen=True, tag="user", tag_field="role"):
    content: tuple[Content, ...]

    @property
    def text(self) -> str:
        return text_of(self.content)


class AssistantMessage(Struct, frozen=True, omit_defaults=True, tag="assistant", tag_field="role"):
    text: str = ""
    calls: tuple[ToolCall, ...] = ()
    reasoning: tuple[Reasoning, ...] = ()
    usage: Usage = Usage()
    # The model hit its output limit.
    cut_short: bool = False
    # The tokens in `usage` that went on empty replies before this one, and so fill no window.
    discarded: int = 0
    # Why the run ended here with no answer. `text` is then what had been streamed, if anything.
    stopped: str = ""


class ToolMessage(Struct, frozen=True, omit_defaults=True, tag="tool", tag_field="role"):
    call_id: str
    name: str
    content: tuple[Content, ...]
    is_error: bool = False
    # The id of the tool behind the call, if it named one, and the rule that refused it.
    tool: str = ""
    refused_by: str = ""

    @property
    def text(self) -> str:
        return text_of(self.content)


Message = UserMessage | AssistantMessage | ToolMessage


class Summary(Struct, frozen=True, omit_defaults=True, tag="summary", tag_field="role"):
    """Stands in, for the model, for all that precedes it but the last `kept` messages."""

    text: str
    kept: int
    # Only the tool output among those messages is dropped, and `text` stands in for each.
    outputs_only: bool = False


Entry = Message | Summary
