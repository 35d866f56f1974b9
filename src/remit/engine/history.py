"""A session's messages: stored as they happen, and shortened when they outgrow the model."""

from collections.abc import Iterable, Sequence

from msgspec.structs import replace

from remit.core.messages import (
    AssistantMessage,
    Entry,
    Message,
    Summary,
    Text,
    ToolMessage,
    UserMessage,
)
from remit.core.store import Store

# Code and JSON run at about three characters a token, prose at four.
CHARACTERS_PER_TOKEN = 3
IMAGE_CHARACTERS = 1500 * CHARACTERS_PER_TOKEN
# A result this short, such as a user's answer or an error, is worth more than it costs.
SHORT_RESULT_TOKENS = 100
PLAN_TOOL = "todo_write"
INTERRUPTED = (
    "The run was interrupted before this call's result was stored. It may or may not have taken "
    "effect: check before you repeat it."
)


class History:
    def __init__(self, store: Store | None, user: str, session_id: str) -> None:
        # What the model is sent. The store keeps everything.
        self.messages: list[Message] = []
        # These outlive every summary: what the user wrote, and the latest plan.
        self.requests: list[UserMessage] = []
        self.plan = ""
        self.compactions = 0
        self._estimated = 0
        # The provider's last count, plus an estimate of what has come since.
        self._counted = 0
        self._store = store
        self._key = (user, session_id)

    @property
    def tokens(self) -> int:
        # Some servers report no count, or the count after silently cutting the prompt.
        return max(self._counted, self._estimated * 2 // 3)

    def restore(self, entries: Iterable[Entry]) -> None:
        for entry in entries:
            self._apply(entry)

    async def add(self, entry: Entry) -> None:
        if self._store:
            await self._store.append(*self._key, entry)
        self._apply(entry)

    async def close_open_calls(self) -> None:
        """Providers refuse a call with no result, which Ctrl-C or a crash leaves behind."""
        answered = set()
        for message in reversed(self.messages):
            if not isinstance(message, ToolMessage):
                calls = message.calls if isinstance(message, AssistantMessage) else ()
                for call in (call for call in calls if call.id not in answered):
                    await self.add(ToolMessage(call.id, call.name, (Text(INTERRUPTED),), True))
                return
            answered.add(message.call_id)

    def drop_stopped(self) -> None:
        """Providers refuse a history that ends with the model's words, so only a stopped reply
        that the user answers stays."""
        last = self.messages[-1] if self.messages else None
        if isinstance(last, AssistantMessage) and last.stopped:
            self.messages.pop()

    def _apply(self, entry: Entry) -> None:
        if not isinstance(entry, UserMessage):
            self.drop_stopped()
        if isinstance(entry, AssistantMessage) and entry.stopped and not entry.text:
            return
        if isinstance(entry, Summary):
            self.messages = compacted(self.messages, entry)
            self.compactions += 1
            self._counted = self._estimated = estimate_tokens(self.messages)
            return
        self.messages.append(entry)
        if isinstance(entry, UserMessage):
            self.requests.append(entry)
        elif isinstance(entry, AssistantMessage):
            plans = (call.arguments for call in reversed(entry.calls) if call.name == PLAN_TOOL)
            self.plan = next(plans, self.plan)
        size = estimate_tokens([entry])
        self._estimated += size
        counted = isinstance(entry, AssistantMessage) and entry.usage.total - entry.discarded
        self._counted = counted or self._counted + size


def compacted(messages: Sequence[Message], summary: Summary) -> list[Message]:
    start, stand_in = len(messages) - summary.kept, (Text(summary.text),)
    if not summary.outputs_only:
        return [UserMessage(stand_in), *messages[start:]]
    older = (
        replace(message, content=stand_in)
        if isinstance(message, ToolMessage) and estimate_tokens([message]) > SHORT_RESULT_TOKENS
        else message
        for message in messages[:start]
    )
    return [*older, *messages[start:]]


def estimate_tokens(messages: Sequence[Message]) -> int:
    characters = 0
    for message in messages:
        if isinstance(message, AssistantMessage):
            characters += len(message.text) + sum(len(c.arguments) + 30 for c in message.calls)
            continue
        for part in message.content:
            characters += len(part.text) if isinstance(part, Text) else IMAGE_CHARACTERS
    return characters // CHARACTERS_PER_TOKEN + 4 * len(messages)
