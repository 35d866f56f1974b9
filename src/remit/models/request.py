"""Write one chat's requests, and change them when the provider refuses some part."""

import re
from collections.abc import Sequence

from remit.core.messages import Message
from remit.models.offer import Offer, encode
from remit.models.schemas import Schema, for_output
from remit.models.transcript import Transcript
from remit.models.wire import Feature, Wire

# How providers' errors speak of each part that a request can go without.
_FEATURES: dict[Feature, str] = {
    "stream_options": r"stream_options|include_usage",
    "stream": r"['\"`]stream['\"`]|(support|with|verified to) stream|streaming is not",
    "cache": r"cache_control|prompt_cache|prompt caching",
    "include": r"['\"`(]include\b",
    "temperature": r"temperature",
    "thinking": r"adaptive",
    "effort": r"effort|not support (thinking|reasoning)|['\"`]reasoning['\"`]",
    "max_tokens": r"(unsupported|unrecognized|unknown|extra).*max_(completion_)?tokens",
}
# The user chose these, and so must hear when they are left out.
_CHOSEN = ("temperature", "effort")
_OUTPUT_LIMIT = r"max_?(completion_?|output_?)?tokens|(maximum|output) tokens"
_OUTPUT_SCHEMA = r"response_format|text\.format|output_(config|format)|schema|grammar|structured"


class RequestWriter:
    def __init__(self, wire: Wire, system: str, offer: Offer, output_schema: Schema | None) -> None:
        self.wire = wire
        self.offer = offer
        self._system = system
        self._output_schema = None
        if output_schema and (not offer.encoded or wire.takes_output_schema_with_tools()):
            self._output_schema = for_output(output_schema)
        self.transcript = Transcript(wire, encode(system) + offer.encoded)
        self._last_sent = b"", b""

    def body(self, history: Sequence[Message]) -> bytes:
        options, opening = self._last_sent = self._options_and_opening()
        items = self.transcript.encoded(history)
        field = f',"{self.wire.history_field}":['.encode()
        comma = b"," if opening and items else b""
        return b"".join((options, self.offer.encoded, field, opening, comma, items, b"]}"))

    def _options_and_opening(self) -> tuple[bytes, bytes]:
        options = self.wire.options(self._system, self._output_schema)
        return encode(options)[:-1], encode(self.wire.opening(self._system))[1:-1]

    def _has_changed(self) -> bool:
        return self._options_and_opening() != self._last_sent

    def adjust(self, complaint: str) -> str | None:
        """Change what an error is about, or it would fail every later request too.

        Returns what to tell the user, which may be empty, or `None` if no change would help.
        """
        # Another chat with this model may have met the same error in the meantime.
        if self._has_changed():
            return ""
        if not self.offer.blamed(complaint):
            if feature := self._drop_feature(complaint):
                return f"Going on without `{feature}`." if feature in _CHOSEN else ""
            if limit := self._lower_output_limit(complaint):
                return f"Going on with {limit:,}." if self.wire.settings.max_output_tokens else ""
            if self._output_schema and re.search(_OUTPUT_SCHEMA, complaint, re.I):
                self._output_schema = None
                return ""
        if offer := self.offer.after(complaint):
            self.offer = offer
            self.transcript.change_preamble(encode(self._system) + offer.encoded)
            return ""
        if self.transcript.restore_reasoning(complaint):
            return ""
        part = self.transcript.leave_out(complaint)
        return part and f"Going on without {part}."

    def _drop_feature(self, complaint: str) -> Feature | None:
        refused = self.wire.refused
        for feature, wording in _FEATURES.items():
            if feature not in refused and re.search(wording, complaint, re.I):
                refused.add(feature)
                if self._has_changed():
                    return feature
                refused.remove(feature)
        return None

    def _lower_output_limit(self, complaint: str) -> int | None:
        """A provider that refuses an output limit names the highest that the model takes."""
        wire = self.wire
        if wire.max_output and re.search(_OUTPUT_LIMIT, complaint, re.I):
            numbers = map(int, re.findall(r"(?<![\w-])\d{4,7}\b", complaint))
            if lower := [number for number in numbers if number < wire.max_output]:
                wire.max_output = max(lower)
                return wire.max_output
        return None
