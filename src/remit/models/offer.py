"""The tools block of a request, adapted to one provider and encoded once."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import msgspec

from remit.core.tool import ToolSpec
from remit.models.schemas import Schema, Unfixable, adapt, simplify
from remit.models.wire import Wire

# How OpenAI, Anthropic and Gemini point at the tool whose definition they refuse.
_BY_NAME = r"[Ii]nvalid schema for (?:function|tool) '([\w-]+)'"
_BY_POSITION = (
    r"function_declarations\[(\d+)\]\.parameters"
    r"|tools[.\[](\d+)\]?\.(?:custom\.|function\.)?(?:input_schema|parameters)"
)
_ABOUT_SCHEMAS = r"schema|regex|grammar|look-?(around|ahead|behind)|should be non-empty for OBJECT"
# The provider's errors about one tool's schema, oldest first.
type Refusals = tuple[str, ...]


def encode(value: Any) -> bytes:
    try:
        return msgspec.json.encode(value)
    except UnicodeEncodeError:
        # A file name that is not UTF-8 holds lone surrogates, which no provider takes.
        import json

        return json.dumps(value, ensure_ascii=False).encode(errors="replace")


class Offer:
    def __init__(
        self, wire: Wire, specs: Sequence[ToolSpec], refusals: Mapping[str, Refusals] | None = None
    ) -> None:
        self._wire = wire
        self.specs = list(specs)
        self._refusals = refusals or {}
        # Tool name to the reason why it is not sent.
        self.set_aside: dict[str, str] = {}
        # The tools that are sent, with the schema that each is sent with.
        self._sent: dict[str, ToolSpec] = {}
        for spec in specs:
            try:
                self._sent[spec.name] = ToolSpec(spec.name, spec.description, self._schema(spec))
            except Unfixable as error:
                self.set_aside[spec.name] = str(error)
        tools = [wire.tool(spec) for spec in self._sent.values()]
        # An empty list is an error to several providers.
        self.encoded = b',"tools":' + encode(tools) if tools else b""

    def _schema(self, spec: ToolSpec) -> Schema:
        schema = adapt(spec.parameters, self._wire.dialect)
        if not (refusals := self._refusals.get(spec.name)):
            return schema
        forms = _simpler_forms(schema)
        if len(refusals) > len(forms):
            raise Unfixable(refusals[-1])
        return forms[len(refusals) - 1]

    def blamed(self, complaint: str) -> str | None:
        """Name the tool whose schema a provider's error is about."""
        if (named := re.search(_BY_NAME, complaint)) and named[1] in self._sent:
            return named[1]
        if placed := re.search(_BY_POSITION, complaint):
            position = int(placed[1] or placed[2])
            return list(self._sent)[position] if position < len(self._sent) else None
        return None

    def after(self, complaint: str) -> Offer | None:
        """Return the offer to try after an error, if that is about tool schemas.

        A tool that the error names gets a simpler schema, and is set aside when there is none. If
        it names no tool, each gets a simpler one, and none is set aside.
        """
        if name := self.blamed(complaint):
            names = [name]
        elif re.search(_ABOUT_SCHEMAS, complaint, re.I):
            names = [name for name, spec in self._sent.items() if _simpler_forms(spec.parameters)]
        else:
            return None
        refusals = {name: (*self._refusals.get(name, ()), complaint) for name in names}
        return Offer(self._wire, self.specs, {**self._refusals, **refusals}) if names else None


def _simpler_forms(schema: Schema) -> list[Schema]:
    forms = [schema]
    for form in (simplify(schema), simplify(schema, objects_as_text=True)):
        if form not in forms:
            forms.append(form)
    return forms[1:]
