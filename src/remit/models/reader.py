"""What reading a reply has in common in every wire format."""

from abc import ABC, abstractmethod

from msgspec import Struct

from remit.core.events import Emit, ReasoningDelta, TextDelta, discard
from remit.core.messages import Reasoning, ToolCall, Usage
from remit.models.failures import Failure

# Characters of text, reasoning and arguments: about a million tokens, far above any output limit.
LONGEST_REPLY = 4_000_000
# Bytes on the wire, where each token comes in an event of a few hundred.
LONGEST_STREAM = 256 * 2**20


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
        self._characters = self._bytes = 0

    def event(self, data: bytes) -> None:
        """Take the data of one server-sent event."""
        # Some gateways send `null` to keep the connection open.
        if data != b"null":
            self._event(data)

    @abstractmethod
    def _event(self, data: bytes) -> None: ...

    @abstractmethod
    def document(self, data: bytes) -> None:
        """Take a reply that was not streamed."""

    def close(self) -> None:  # noqa: B027
        """Pass on any text that was held back."""

    @abstractmethod
    def calls(self) -> list[ToolCall]: ...

    @abstractmethod
    def reasoning(self) -> list[Reasoning]: ...

    def say(self, text: str) -> None:
        if text:
            self.count(text)
            self.text.append(text)
            self._emit(TextDelta(text))

    def think(self, text: str) -> None:
        if text:
            self.count(text)
            self._emit(ReasoningDelta(text))

    def count(self, text: str) -> None:
        self._characters += len(text)
        if self._characters > LONGEST_REPLY:
            raise Failure(f"its reply went on past {LONGEST_REPLY:,} characters")

    def count_bytes(self, size: int) -> None:
        self._bytes += size
        if self._bytes > LONGEST_STREAM:
            raise Failure(f"its stream went on past {LONGEST_STREAM // 2**20} MB")


class CacheCounts(Struct, gc=False):
    """How both of OpenAI's formats break input tokens down."""

    cached_tokens: int | None = None
    cache_write_tokens: int | None = None

    def usage(self, input: int, output: int) -> Usage:
        return Usage(input, output, self.cached_tokens or 0, self.cache_write_tokens or 0)
