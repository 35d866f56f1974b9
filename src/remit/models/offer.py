"""The tools block of a request, adapted to one provider and encoded once."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import msgspec

from remit.core.tool import ToolSpec
from remit.models.schemas import Unfixable, adapt
from remit.models.wire import Wire

# How OpenAI, Anthropic and Gemini point at the tool whose definition they refuse.
_BY_NAME = r"[Ii]nvalid schema for (?:function|tool) '([\w-]+)'"
_BY_POSITION = (
    r"function_declarations\[(\d+)\]\.parameters"
    r"|tools[.\[](\d+)\]?\.(?:custom\.|function\.)?(?:input_schema|parameters)"
)


def encode(value: Any) -> bytes:
    try:
        return msgspec.json.encode(value)
    except UnicodeEncodeError:
        # A file name that is not UTF-8 holds lone surrogates, which no provider takes.
        import json

        return json.dumps(value, ensure_ascii=False).encode(errors="replace")


class Offer:
    def __init__(
        self, wire: Wire, specs: Sequence[ToolSpec], refused: Mapping[str, str] | None = None
    ) -> None:
        self._wire = wire
        self.specs = list(specs)
        # Tool name to the reason why it is not sent.
        self.set_aside = dict(refused or {})
        tools = {}
        for spec in specs:
            if spec.name in self.set_aside:
                continue
            try:
                parameters = adapt(spec.parameters, wire.dialect)
            except Unfixable as error:
                self.set_aside[spec.name] = str(error)
            else:
                tools[spec.name] = wire.tool(ToolSpec(spec.name, spec.description, parameters))
        self._sent = list(tools)
        # An empty list is an error to several providers.
        self.encoded = b',"tools":' + encode(list(tools.values())) if tools else b""

    def blamed(self, complaint: str) -> str | None:
        """Name the tool whose schema a provider's error is about."""
        if (named := re.search(_BY_NAME, complaint)) and named[1] in self._sent:
            return named[1]
        if placed := re.search(_BY_POSITION, complaint):
            position = int(placed[1] or placed[2])
            return self._sent[position] if position < len(self._sent) else None
        return None

    def without(self, name: str, reason: str) -> Offer:
        return Offer(self._wire, self.specs, {**self.set_aside, name: reason})
