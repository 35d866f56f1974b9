"""Read the tokens that a reply used as it streams past, in any of the four wire formats."""

from contextlib import suppress
from typing import Any

import msgspec

from remit.core.messages import Usage
from remit.models.sse import EventSplitter

BYTES_PER_TOKEN = 4


class UsageMeter:
    def __init__(self, request_size: int) -> None:
        self._request_size = request_size
        self._splitter = EventSplitter()
        self._is_document: bool | None = None
        self._document = bytearray()
        self._events = 0
        self._counts: dict[str, int] = {}

    def feed(self, chunk: bytes) -> None:
        if self._is_document is None and chunk.strip():
            self._is_document = chunk.lstrip().startswith((b"{", b"["))
        if self._is_document:
            self._document += chunk
        else:
            self._take(self._splitter.feed(chunk))

    def usage(self, *, complete: bool) -> Usage:
        """The provider bills a reply that was cut off or names no usage, so that is estimated."""
        self._take([bytes(self._document)] if self._is_document else self._splitter.close())

        def count(*names: str) -> int:
            return sum(self._counts.get(name, 0) for name in names)

        apart = count("cache_read_input_tokens", "cache_creation_input_tokens")
        read = apart + (count("input_tokens") or count("prompt_tokens", "promptTokenCount"))
        written = max(
            count("output_tokens") or count("completion_tokens", "candidatesTokenCount"),
            # Gemini counts thinking in the total alone.
            count("total_tokens", "totalTokenCount") - read,
        )
        if not (complete and read):
            read = read or self._request_size // BYTES_PER_TOKEN
            written = max(written, self._events, len(self._document) // BYTES_PER_TOKEN)
        cached = count("cache_read_input_tokens", "cached_tokens", "cachedContentTokenCount")
        return Usage(
            read, written, cached, count("cache_creation_input_tokens", "cache_write_tokens")
        )

    def _take(self, events: list[bytes]) -> None:
        self._events += len(events)
        for data in events:
            if b'"usage' in data:
                with suppress(msgspec.DecodeError):
                    decoded = msgspec.json.decode(data)
                    for event in decoded if isinstance(decoded, list) else [decoded]:
                        self._take_counts(event)

    def _take_counts(self, event: Any) -> None:
        """A later count replaces an earlier one, since each is a running total."""
        holder = _table(event, "message") or _table(event, "response") or event
        usage = _table(holder, "usage") or _table(holder, "usageMetadata")
        details = _table(usage, "input_tokens_details") or _table(usage, "prompt_tokens_details")
        self._counts |= {k: v for k, v in (usage | details).items() if isinstance(v, int) and v > 0}


def _table(parent: Any, key: str) -> dict[str, Any]:
    value = parent.get(key) if isinstance(parent, dict) else None
    return value if isinstance(value, dict) else {}
