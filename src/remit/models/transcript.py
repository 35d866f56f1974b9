"""A chat's messages in a wire format: each is encoded once, less what the provider refuses."""

import re
import sys
from collections.abc import Callable, Sequence

from msgspec import Struct
from msgspec.structs import replace

from remit.core.messages import AssistantMessage, Message, Text
from remit.models.offer import encode
from remit.models.wire import Wire

_NO_IMAGE = Text("[An image was left out: the model cannot take it.]")
_ALL = sys.maxsize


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
    def __init__(self, wire: Wire, system: str) -> None:
        self._wire = wire
        self._opening = encode(wire.opening(system))[1:-1]
        # For each refused part, how many of the first messages go without it.
        self._left_out: dict[_Part, int] = {}
        self._forget()

    def _forget(self) -> None:
        self._messages: list[Message] = []
        self._items = bytearray(self._opening)
        self.call_ids: set[str] = set()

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
        for message in fresh:
            if isinstance(message, AssistantMessage):
                self.call_ids.update([call.id for call in message.calls])
        for part, count in self._left_out.items():
            fresh = [part.remove(m) if n < count else m for n, m in enumerate(fresh, known)]
        if items := self._wire.items(fresh):
            self._items += b"," * bool(self._items) + encode(items)[1:-1]
        return self._items

    def leave_out(self, complaint: str) -> str | None:
        """Stop sending the part that a provider's error is about, and name it.

        One broken image, or reasoning from before a summary, says nothing about the next. So a part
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
