"""A chat's messages in a wire format: each is encoded once, less what the provider refuses."""

import re
import sys
from binascii import crc32
from collections.abc import Callable, Sequence

from msgspec import Struct
from msgspec.structs import replace

from remit.core.messages import AssistantMessage, Message, Reasoning, Text
from remit.models.offer import encode
from remit.models.wire import Wire

_NO_IMAGE = Text("[An image was left out: the model cannot take it.]")
_ALL = sys.maxsize
_REASONING_MISSING = r"(thinking|reasoning).*(passed back|missing)|expected `thinking`"


def _without_images(message: Message) -> Message:
    if isinstance(message, AssistantMessage):
        return message
    content = tuple(part if isinstance(part, Text) else _NO_IMAGE for part in message.content)
    return replace(message, content=content)


def _without_reasoning(message: Message) -> Message:
    if not isinstance(message, AssistantMessage):
        return message
    calls = tuple(replace(call, extra=None) for call in message.calls)
    return replace(message, calls=calls, reasoning=())


class _Part(Struct, frozen=True):
    """Something that a chat can go on without, and how providers' errors speak of it."""

    name: str
    complaint: str
    remove: Callable[[Message], Message]


_PARTS = (
    _Part("images", r"image|\bvision|multimodal|should be 'Input text'", _without_images),
    _Part(
        "reasoning",
        r"signature|encrypted.content|extra_content|reasoning|thinking|\brs_",
        _without_reasoning,
    ),
)


class Transcript:
    """`preamble` is what precedes the messages in a request: the system prompt and the tools."""

    def __init__(self, wire: Wire, preamble: bytes) -> None:
        self._wire = wire
        self._preamble_checksum = crc32(preamble)
        # Claude refuses its thinking back once anything before it has changed, such as the date
        # in the prompt. So a reply records a checksum of its request, to compare on the way back.
        self._checks_reasoning = wire.dialect == "anthropic"
        # For each refused part, how many of the first messages go without it.
        self._left_out: dict[_Part, int] = {}
        self._forget()

    def _forget(self) -> None:
        self._messages: list[Message] = []
        self._items = bytearray()
        self._checksum = self._preamble_checksum
        self._has_stale_reasoning = False
        self.call_ids: set[str] = set()

    def change_preamble(self, preamble: bytes) -> None:
        self._preamble_checksum = crc32(preamble)
        self._forget()

    def encoded(self, history: Sequence[Message]) -> bytearray:
        """Return the items of a JSON list, without its brackets."""
        known = len(self._messages)
        # Lists compare by identity first, so this costs next to nothing.
        if list(history[:known]) != self._messages:
            self._left_out = {part: n for part, n in self._left_out.items() if n == _ALL}
            self._forget()
            known = 0
        fresh = list(history[known:])
        self._messages += fresh
        for part, count in self._left_out.items():
            fresh = [part.remove(m) if n < count else m for n, m in enumerate(fresh, known)]
        run: list[Message] = []
        for message in fresh:
            if isinstance(message, AssistantMessage):
                self.call_ids.update([call.id for call in message.calls])
                if self._checks_reasoning and message.reasoning:
                    self._append(run)
                    run = []
                    if self._marker() not in message.reasoning:
                        self._has_stale_reasoning, message = True, _without_reasoning(message)
            run.append(message)
        self._append(run)
        return self._items

    def _append(self, messages: list[Message]) -> None:
        if items := self._wire.items(messages):
            encoded = b"," * bool(self._items) + encode(items)[1:-1]
            self._items += encoded
            if self._checks_reasoning:
                self._checksum = crc32(encoded, self._checksum)

    def _marker(self) -> Reasoning:
        return Reasoning("request-checksum", {"crc32": self._checksum})

    def marked(self, reasoning: list[Reasoning]) -> tuple[Reasoning, ...]:
        """Tie the reasoning of a reply to the request that was last encoded."""
        needs_marker = reasoning and self._checks_reasoning
        return (*reasoning, self._marker()) if needs_marker else tuple(reasoning)

    def restore_reasoning(self, complaint: str) -> bool:
        """Other makers' servers in Claude's format may demand all reasoning back."""
        if not (self._has_stale_reasoning and re.search(_REASONING_MISSING, complaint, re.I)):
            return False
        self._checks_reasoning = False
        self._forget()
        return True

    def leave_out(self, complaint: str) -> str | None:
        """Stop sending the part that a provider's error is about, and name it.

        One broken image, or reasoning from another model, says nothing about the next. So a part
        is left out for good only when it is refused a second time.
        """
        for part in _PARTS:
            count = self._left_out.get(part, 0)
            was_sent = any(part.remove(message) != message for message in self._messages[count:])
            if was_sent and re.search(part.complaint, complaint, re.I):
                self._left_out[part] = _ALL if count else len(self._messages)
                self._forget()
                return part.name if count else f"the {part.name} so far"
        return None
