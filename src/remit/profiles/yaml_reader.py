"""YAML, read into plain values together with the line of each key."""

import re
from collections.abc import Iterator
from typing import Any

import yaml

from remit.core.errors import ConfigError, ToolError
from remit.core.yaml_syntax import for_libyaml, restore
from remit.profiles.syntax import MAX_DEPTH, MAX_KEY, Lines

MAX_VALUES = 20_000
_WORDS: dict[str, bool | None] = {
    **dict.fromkeys(("true", "yes", "on"), True),
    **dict.fromkeys(("false", "no", "off"), False),
    **dict.fromkeys(("", "~", "null"), None),
}
_NUMBER = re.compile(r"-?[0-9]{1,18}")
_DECIMAL = re.compile(r"-?([0-9]{0,18}\.[0-9]{1,18}|[0-9]{1,18}(?=[eE]))([eE][-+]?[0-9]{1,2})?")
# Under any other key, `3.10` is more likely a name or a version.
_TAKES_DECIMALS = ("max_cost", "model_settings", "rules", "may_call", "asks", "is_refused")


class Malformed(ConfigError):
    """Text that is not YAML, as opposed to YAML that is past a limit."""


def parse_yaml(text: str, source: str, first_line: int = 1) -> tuple[dict[str, Any], Lines]:
    # Blank lines above the text give every position the file's own line number.
    text = "\n" * (first_line - 1) + text
    try:
        bridged, has_stand_ins = for_libyaml(text)
        events = iter(yaml.CSafeLoader(bridged).get_event, None)
        reader = _YamlReader(map(_restored, events) if has_stand_ins else events, source)
        values = reader.document()
    except ToolError as error:
        raise ConfigError(f"{source}: {error}") from None
    except yaml.MarkedYAMLError as error:
        mark = error.problem_mark or error.context_mark
        line = max(min(mark.line + 1 if mark else 0, text.count("\n")), first_line)
        cause = " ".join(filter(None, (error.context, error.problem)))
        if mark and text[mark.index : mark.index + 1] == "\t":
            cause = "indent with spaces, not tabs"
        if "nesting depth" in cause:
            raise ConfigError(f"{source}:{line}: over {MAX_DEPTH} levels deep.") from None
        raise Malformed(f"{source}:{line}: not valid YAML: {cause}.") from None
    except yaml.YAMLError as error:
        cause = str(error).partition("\n")[0]
        line = 1 + text.encode().count(b"\n", 0, getattr(error, "position", 0))
        raise ConfigError(f"{source}:{line}: not valid YAML: {cause}.") from None
    if not isinstance(values, dict):
        raise Malformed(f"{source}:{first_line}: expected `key: value` lines.")
    return values, reader.lines


def _restored(event: Any) -> Any:
    if type(event) is yaml.ScalarEvent:
        event.value = restore(event.value.encode()).decode()
    return event


class _YamlReader:
    """Builds values from the parser's events. PyYAML's own loader keeps no lines, lets a repeated
    key replace the first, and has no limit on aliases or depth."""

    def __init__(self, events: Iterator[Any], source: str) -> None:
        self.lines: Lines = {}
        self._events = events
        self._source = source
        self._anchors: dict[str, tuple[Any, int]] = {}
        self._count = 0

    def document(self) -> Any:
        next(self._events)
        if type(next(self._events)) is yaml.StreamEndEvent:
            return {}
        value = self._value(next(self._events), "", 0)
        next(self._events)
        if type(event := next(self._events)) is not yaml.StreamEndEvent:
            raise self._error(event, "a second YAML document starts here")
        return value

    def _value(self, event: Any, key: str, depth: int) -> Any:
        kind, before = type(event), self._count
        self._count += (
            self._anchors.get(event.anchor, (None, 1))[1] if kind is yaml.AliasEvent else 1
        )
        if depth > MAX_DEPTH or self._count > MAX_VALUES:
            limits = f"over {MAX_DEPTH} levels deep or {MAX_VALUES:,} values"
            raise ConfigError(f"{self._source}:{self._line(event)}: {limits}.")
        if kind is yaml.AliasEvent:
            if event.anchor not in self._anchors:
                raise self._error(event, f"put `*{event.anchor}` in quotes; it names no anchor")
            return self._anchors[event.anchor][0]
        if event.tag:
            raise self._error(event, f"put `{event.tag}` in quotes; a bare `!` starts a YAML tag")
        value: Any
        if kind is yaml.ScalarEvent:
            value = _scalar(event, key)
        elif kind is yaml.SequenceStartEvent:
            value = self._sequence(key, depth)
        else:
            value = self._mapping(key, depth)
        if event.anchor:
            self._anchors[event.anchor] = (value, self._count - before)
        return value

    def _sequence(self, key: str, depth: int) -> list[Any]:
        items = []
        while type(event := next(self._events)) is not yaml.SequenceEndEvent:
            items.append(item := self._value(event, key, depth + 1))
            label = item if isinstance(item, str) else len(items)
            self.lines.setdefault(f"{key}/{label}", self._line(event))
        return items

    def _mapping(self, key: str, depth: int) -> dict[str, Any]:
        values: dict[str, Any] = {}
        while type(event := next(self._events)) is not yaml.MappingEndEvent:
            if type(event) is not yaml.ScalarEvent:
                raise self._error(event, "a key must be plain text")
            if event.value in values:
                raise self._error(event, f"`{event.value}` is written twice")
            inner = f"{key}.{event.value}" if key else event.value
            if len(inner) > MAX_KEY:
                where = f"{self._source}:{self._line(event)}"
                raise ConfigError(f"{where}: a key is over {MAX_KEY:,} characters.")
            self.lines[inner] = self._line(event)
            values[event.value] = self._value(next(self._events), inner, depth + 1)
        return values

    def _line(self, event: Any) -> int:
        return int(event.start_mark.line) + 1

    def _error(self, event: Any, problem: str) -> ConfigError:
        return Malformed(f"{self._source}:{self._line(event)}: {problem}.")


def _scalar(event: Any, key: str) -> Any:
    if event.style:
        return event.value
    if _NUMBER.fullmatch(event.value):
        return int(event.value)
    if key.partition(".")[0] in _TAKES_DECIMALS and _DECIMAL.fullmatch(event.value):
        return float(event.value)
    return _WORDS.get(event.value.lower(), event.value)
