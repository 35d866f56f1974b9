"""Read and write YAML through libyaml's events, which lets limits apply as it goes.

PyYAML's own loader follows YAML 1.1, where `no` is false and `010` is 8. Here values follow
1.2's core schema, except that `007` stays text.
"""

import re
from collections.abc import Iterator
from itertools import pairwise
from types import SimpleNamespace
from typing import Any, BinaryIO

import yaml
from msgspec import Raw

from remit.core.errors import ToolError
from remit.core.yaml_syntax import for_libyaml, restore
from remit.tools.data import json_format as data_json
from remit.tools.data.json_format import MAX_DEPTH, Document, Write, decode, encode

# Characters that aliases may add, on top of ten times the input's size.
ALIAS_ALLOWANCE = 10_000_000

_CORE = "tag:yaml.org,2002:"
_TEXT_TAGS = ("!", _CORE + "str", _CORE + "timestamp", _CORE + "binary")
_VALUE_TAGS = tuple(_CORE + name for name in ("int", "float", "bool", "null", "map", "seq"))
_WORDS = {
    spelling: value
    for word, value in {"": None, "~": None, "null": None, "true": True, "false": False}.items()
    for spelling in (word, word.title(), word.upper())
}
_NUMBER = re.compile(r"(?:\+|(-))?(?=\.?\d)(0|[1-9]\d*)?(?:\.(\d*))?([eE][-+]?\d+)?", re.A)
_BASED = re.compile(r"0x[0-9a-fA-F]{1,64}|0o[0-7]{1,64}")
# What a reader of either YAML version might take for something other than text.
_AMBIGUOUS = re.compile(r"[-+.]?[\d.]|(|~|null|true|false|yes|no|on|off|y|n|<<|=)$", re.I)


def read_yaml(file: BinaryIO, notes: list[str], *, in_place: bool = False) -> bytes:
    """Several documents become an array."""
    data = data_json.read_utf8(file)
    try:
        text, has_stand_ins = for_libyaml(data.decode("utf-8-sig"))
        documents = _Builder(yaml.CBaseLoader(text), ALIAS_ALLOWANCE + 10 * len(data)).documents()
    except yaml.YAMLError as error:
        raise ToolError(_describe(error, data)) from None
    if in_place and (lost := _lost_in_rewriting(text, len(documents))):
        raise ToolError(
            f"Rewriting the file would lose {lost}. Use file_edit, or save to another path."
        )
    if len(documents) > 1:
        notes.append(f"The input holds {len(documents):,} documents, given as an array.")
    encoded = encode(documents if len(documents) > 1 else next(iter(documents), None))
    # Aliases can nest values deeper than the text does.
    data_json.check_depth(encoded)
    return restore(encoded) if has_stand_ins else encoded


def _describe(error: yaml.YAMLError, data: bytes) -> str:
    if not isinstance(error, yaml.MarkedYAMLError):
        return f"Invalid YAML: {' '.join(str(error).split())}"
    if "nesting depth" in (error.problem or ""):
        return str(data_json.too_deep())
    line = error.problem_mark.line if error.problem_mark else 0
    problem = " ".join(filter(None, (error.problem, error.context)))
    near = b"".join(data.split(b"\n", line + 1)[line : line + 1])[:60].decode(errors="ignore")
    if re.match(r" *\t", near):
        problem = "YAML is indented with spaces, not tabs"
    elif near.startswith("```"):
        problem = "remove the Markdown fence"
    return f"Invalid YAML at line {line + 1}: {problem}. Near: {near!r}"


def _lost_in_rewriting(text: str, documents: int) -> str:
    if documents > 1:
        return "its separate documents"
    if re.search(r"(?m)(^|\s)#", text):
        return "its comments"
    resolver: Any = yaml.resolver.Resolver()
    tokens = yaml.scan(text, yaml.CBaseLoader)
    for before, token in pairwise(tokens):
        if isinstance(token, yaml.TagToken | yaml.AnchorToken):
            return "its tags or anchors"
        is_key = isinstance(before, yaml.KeyToken)
        if isinstance(token, yaml.ScalarToken) and token.plain and not is_key:
            # Text here, as `yes` and `0644` are, would come back in quotes.
            old_tag = resolver.resolve(yaml.ScalarNode, token.value, (True, False))
            if old_tag != _CORE + "str" and isinstance(_plain(token.value), str):
                return f"what {token.value[:40]} means to a YAML 1.1 reader"
    return ""


class _Builder:
    def __init__(self, parser: Any, allowance: int) -> None:
        self._next = parser.get_event
        self._allowance = allowance
        # Roughly the characters so far, with aliases written out.
        self._size = 0
        self._anchors: dict[str, tuple[Any, int]] = {}

    def documents(self) -> list[Any]:
        found = []
        while event := self._next():
            if isinstance(event, yaml.NodeEvent):
                self._anchors.clear()
                # A stray `---` makes an empty document.
                if (value := self._value(event, 1)) is not None:
                    found.append(value)
        return found

    def _value(self, event: Any, depth: int, *, is_key: bool = False) -> Any:
        kind, before = type(event), self._size
        if kind is yaml.AliasEvent:
            return self._alias(event)
        if kind is yaml.ScalarEvent:
            self._size += len(event.value) + 4
            is_text = event.tag not in _VALUE_TAGS if event.tag else event.style
            value = event.value if is_text or is_key else _plain(event.value)
        elif depth > MAX_DEPTH:
            raise data_json.too_deep()
        elif kind is yaml.SequenceStartEvent:
            self._size += 4
            value = []
            while type(item := self._next()) is not yaml.SequenceEndEvent:
                value.append(self._value(item, depth + 1))
        else:
            self._size += 4
            value = self._mapping(depth + 1)
        if event.tag and event.tag not in _TEXT_TAGS + _VALUE_TAGS:
            # As CloudFormation's `!Ref name`. A tag is only ever data.
            value = {event.tag: value}
        if event.anchor:
            self._anchors[event.anchor] = value, self._size - before
        return value

    def _alias(self, event: Any) -> Any:
        if event.anchor not in self._anchors:
            raise _invalid(event, f"the alias *{event.anchor} is undefined, or inside itself")
        value, size = self._anchors[event.anchor]
        self._size += size
        self._allowance -= size
        if self._allowance < 0:
            limit = f"{ALIAS_ALLOWANCE:,} characters plus ten times the input's size"
            raise _invalid(event, f"aliases expand past the limit, which is {limit}")
        return value

    def _mapping(self, depth: int) -> dict[str, Any]:
        own: dict[str, Any] = {}
        merged: dict[str, Any] = {}
        while type(event := self._next()) is not yaml.MappingEndEvent:
            key = self._value(event, depth, is_key=True)
            value = self._value(self._next(), depth)
            if key == "<<" and not getattr(event, "style", ""):
                for source in value if isinstance(value, list) else [value]:
                    if not isinstance(source, dict):
                        raise _invalid(event, "`<<` merges only mappings")
                    merged.update({k: v for k, v in source.items() if k not in merged})
            elif not isinstance(key, str):
                raise _invalid(event, "a key must be text. Quote values that start with {{")
            elif key in own:
                raise _invalid(event, f"the key {key[:40]!r} appears twice")
            else:
                own[key] = value
        return merged | own if merged else own


def _invalid(event: Any, problem: str) -> ToolError:
    return ToolError(f"Invalid YAML at line {event.start_mark.line + 1}: {problem}.")


def _plain(text: str) -> Any:
    if text in _WORDS:
        return _WORDS[text]
    if number := _NUMBER.fullmatch(text):
        sign, digits, fraction, exponent = number.groups("")
        point = "" if number[3] is None else "." + (fraction or "0")
        return Raw(sign + (digits or "0") + point + exponent)
    return int(text, 0) if _BASED.fullmatch(text) else text


def write_yaml(document: Document, write: Write) -> None:
    stream: Any = SimpleNamespace(write=write)
    emit = yaml.CBaseDumper(stream, allow_unicode=True, width=-1).emit
    emit(yaml.StreamStartEvent(encoding="utf-8"))
    emit(yaml.DocumentStartEvent())
    if data_json.is_array(document):
        value = map(decode, data_json.items(document))
    else:
        value = decode(data_json.whole(document))
    for event in _events(value):
        emit(event)
    emit(yaml.DocumentEndEvent())
    emit(yaml.StreamEndEvent())


def _events(value: Any) -> Iterator[yaml.Event]:
    if isinstance(value, dict):
        yield yaml.MappingStartEvent(None, None, True)
        for key, inner in value.items():
            yield _scalar(key)
            yield from _events(inner)
        yield yaml.MappingEndEvent()
    elif isinstance(value, list | map):
        yield yaml.SequenceStartEvent(None, None, True)
        for inner in value:
            yield from _events(inner)
        yield yaml.SequenceEndEvent()
    else:
        yield _scalar(value)


def _scalar(value: Any) -> yaml.ScalarEvent:
    if isinstance(value, str):
        style = "|" if "\n" in value else "'" if _AMBIGUOUS.match(value) else None
        # Only YAML 1.1 takes these for line ends, and only double quotes can escape them.
        if not value.isascii() and re.search("[\x85\u2028\u2029]", value):
            style = '"'
        return yaml.ScalarEvent(None, None, (True, True), value, style=style)
    text = encode(value).decode()
    # YAML 1.1 takes an exponent only after a point and with a sign.
    if isinstance(value, Raw) and (power := re.fullmatch(r"(-?\d+)(\.\d+)?[eE]([-+]?)(\d+)", text)):
        text = f"{power[1]}{power[2] or '.0'}e{power[3] or '+'}{power[4]}"
    return yaml.ScalarEvent(None, None, (True, True), text)
