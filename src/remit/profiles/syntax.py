"""YAML, TOML and JSON, read into plain values together with the line of each key."""

import re
from collections.abc import Iterator
from typing import Any

from remit.core.errors import ConfigError

type Lines = dict[str, int]
MAX_DEPTH = 20
MAX_VALUES = 20_000
# Characters, with the keys above it. Each line's label repeats them.
MAX_KEY = 1000
_WORDS: dict[str, bool | None] = {
    **dict.fromkeys(("true", "yes", "on"), True),
    **dict.fromkeys(("false", "no", "off"), False),
    **dict.fromkeys(("", "~", "null"), None),
}
# Generators put comments above the front matter, and chat windows put a code fence around the file.
_PREAMBLE = re.compile(
    r"(?:\s|#[^\n]*|<!--.*?-->)*+(?:(`{3,}+)[\w-]*[ \t]*\n\s*)?"
    r"(?=---[ \t]*\n(?:name|description|tools|model|mode):)",
    re.S,
)
_FRONT_MATTER = re.compile(r"---[ \t]*\n(.*?)^---[ \t]*$\n?", re.S | re.M)
_NUMBER = re.compile(r"-?[0-9]{1,18}")
_LONG_STRING = re.compile(r'"{3}[^"]*(?:"(?!"")[^"]*)*(?:"{3}|$)' r"|'{3}.*?(?:'{3}|$)", re.S)
# With no escape in it, so that the parser would find its end at the same place.
_PLAIN_PROMPT = re.compile(r'(?<=^developer_instructions = """)(?:[^"\\]++|"(?!""))*+(?=""")', re.M)
_HEADER = re.compile(r"\s*\[\[?([\w-][^\],]{0,200})\]")
_ASSIGNMENT = re.compile(r"""\s*([\w.-]{1,200}|"[^"]{1,200}")\s*=""")
_JSON_STRING = r'"(?:[^"\\\n]|\\.)*+"?'
_JSON_COMMENT = re.compile(rf"({_JSON_STRING})|//.*|/\*[\s\S]*?(?:\*/|\Z)")
_TRAILING_COMMA = re.compile(rf"({_JSON_STRING})|,(?=\s*+[\]}}])")
_JSON_TOKEN = re.compile(rf"({_JSON_STRING})(\s*+:)?|[{{}}\[\]\n]")
_QUOTED = re.compile("\"([^\"]+)\"|'([^']+)'")


class Malformed(ConfigError):
    """Text that is not YAML, as opposed to YAML that is past a limit."""


def split_front_matter(text: str, source: str) -> tuple[str, int, str]:
    """Return the front matter, the number of its first line, and the body."""
    preamble = _PREAMBLE.match(text)
    start = preamble.end() if preamble else len(text) - len(text.lstrip())
    if not (found := _FRONT_MATTER.match(text, start)):
        opened = text.startswith("---", start)
        problem = "is never closed by a `---` line" if opened else "is missing; start with `---`"
        raise ConfigError(f"{source}:{text.count(chr(10), 0, start) + 1}: front matter {problem}.")
    body = text[found.end() :]
    if preamble and preamble[1]:
        body = body.rstrip().removesuffix(preamble[1])
    return found[1], text.count("\n", 0, found.start(1)) + 1, body


def parse_yaml(text: str, source: str, first_line: int = 1) -> tuple[dict[str, Any], Lines]:
    import yaml

    reader = _YamlReader(iter(yaml.CSafeLoader(text).get_event, None), source, first_line)
    try:
        values = reader.document()
    except yaml.MarkedYAMLError as error:
        mark = error.problem_mark or error.context_mark
        line = first_line + min(mark.line if mark else 0, max(text.count("\n") - 1, 0))
        cause = " ".join(filter(None, (error.context, error.problem)))
        if "nesting depth" in cause:
            raise ConfigError(f"{source}:{line}: over {MAX_DEPTH} levels deep.") from None
        raise Malformed(f"{source}:{line}: not valid YAML: {cause}.") from None
    except yaml.YAMLError as error:
        cause = str(error).partition("\n")[0]
        line = first_line + text.encode().count(b"\n", 0, getattr(error, "position", 0))
        raise ConfigError(f"{source}:{line}: not valid YAML: {cause}.") from None
    if not isinstance(values, dict):
        raise Malformed(f"{source}:{first_line}: expected `key: value` lines.")
    return values, reader.lines


class _YamlReader:
    """Builds values from the parser's events. PyYAML's own loader keeps no lines, lets a repeated
    key replace the first, and has no limit on aliases or depth."""

    def __init__(self, events: Iterator[Any], source: str, first_line: int) -> None:
        self.lines: Lines = {}
        self._events = events
        self._source = source
        self._first_line = first_line
        self._anchors: dict[str, tuple[Any, int]] = {}
        self._count = 0

    def document(self) -> Any:
        next(self._events)
        if _kind(next(self._events)) == "StreamEnd":
            return {}
        value = self._value(next(self._events), "", 0)
        next(self._events)
        if _kind(event := next(self._events)) != "StreamEnd":
            raise self._error(event, "a second YAML document starts here")
        return value

    def _value(self, event: Any, key: str, depth: int) -> Any:
        kind, before = _kind(event), self._count
        self._count += self._anchors.get(event.anchor, (None, 1))[1] if kind == "Alias" else 1
        if depth > MAX_DEPTH or self._count > MAX_VALUES:
            limits = f"over {MAX_DEPTH} levels deep or {MAX_VALUES:,} values"
            raise ConfigError(f"{self._source}:{self._line(event)}: {limits}.")
        if kind == "Alias":
            if event.anchor not in self._anchors:
                raise self._error(event, f"put `*{event.anchor}` in quotes; it names no anchor")
            return self._anchors[event.anchor][0]
        if event.tag:
            raise self._error(event, f"put `{event.tag}` in quotes; a bare `!` starts a YAML tag")
        value: Any
        if kind == "Scalar":
            value = _scalar(event)
        elif kind == "SequenceStart":
            value = self._sequence(key, depth)
        else:
            value = self._mapping(key, depth)
        if event.anchor:
            self._anchors[event.anchor] = (value, self._count - before)
        return value

    def _sequence(self, key: str, depth: int) -> list[Any]:
        items = []
        while _kind(event := next(self._events)) != "SequenceEnd":
            items.append(item := self._value(event, key, depth + 1))
            label = item if isinstance(item, str) else len(items)
            self.lines.setdefault(f"{key}/{label}", self._line(event))
        return items

    def _mapping(self, key: str, depth: int) -> dict[str, Any]:
        values: dict[str, Any] = {}
        while _kind(event := next(self._events)) != "MappingEnd":
            if _kind(event) != "Scalar":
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
        return self._first_line + int(event.start_mark.line)

    def _error(self, event: Any, problem: str) -> ConfigError:
        return Malformed(f"{self._source}:{self._line(event)}: {problem}.")


def _kind(event: Any) -> str:
    return type(event).__name__.removesuffix("Event")


def _scalar(event: Any) -> Any:
    if event.style:
        return event.value
    if _NUMBER.fullmatch(event.value):
        return int(event.value)
    return _WORDS.get(event.value.lower(), event.value)


def parse_toml(text: str, source: str, *, skim: bool = False) -> tuple[dict[str, Any], Lines]:
    """To skim is to do without the lines and a Codex prompt, which take most of the time."""
    import tomllib

    try:
        values = tomllib.loads(_PLAIN_PROMPT.sub(_only_breaks, text, 1) if skim else text)
    except RecursionError:
        raise ConfigError(f"{source}:1: nested too deeply.") from None
    except ValueError as error:
        cause, _, place = str(error).partition(" (at ")
        line = found[1] if (found := re.match(r"line (\d+)", place)) else text.count("\n") or 1
        raise ConfigError(f"{source}:{line}: not valid TOML: {cause}.") from None
    return values, {} if skim else _toml_lines(text)


def _toml_lines(text: str) -> Lines:
    """The parser keeps no positions, so find the keys and quoted items again, line by line."""
    lines: Lines = {}
    table = key = ""
    for number, line in enumerate(_LONG_STRING.sub(_only_breaks, text).split("\n"), 1):
        if not line:
            continue
        if header := _HEADER.match(line):
            table = re.sub("[\"']", "", header[1]) + "."
            # `[a.b]` may be all that there is of `a`.
            lines.setdefault(table.partition(".")[0], number)
            lines.setdefault(table[:-1], number)
        elif assignment := _ASSIGNMENT.match(line):
            lines.setdefault(key := table + assignment[1].strip('"'), number)
        for double, single in _QUOTED.findall(line):
            lines.setdefault(f"{key}/{double or single}", number)
    return lines


def parse_json(text: str, source: str) -> tuple[dict[str, Any], Lines]:
    """As in VS Code's settings, comments and trailing commas are allowed."""
    import json

    def once_each(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        """JSON keeps only a key's last value, and the first may have been a restriction."""
        found: dict[str, Any] = {}
        for key, value in pairs:
            # People repeat keys such as "//" for comments.
            if found.setdefault(key, value) != value and key[:1] not in "/#_":
                raise ConfigError(f"{source} has the key '{key}' twice. Keep one.")
        return found

    for pattern in (_JSON_COMMENT, _TRAILING_COMMA):
        text = pattern.sub(lambda found: found[1] or re.sub(".", " ", found[0]), text)
    try:
        values = json.loads(text.rstrip() or "{}", object_pairs_hook=once_each)
    except (ValueError, RecursionError) as error:
        raise ConfigError(f"{source} is not valid JSON: {error}.") from None
    if not isinstance(values, dict):
        raise ConfigError(f"{source} must hold a JSON object.")
    return values, _json_lines(text, source)


def _json_lines(text: str, source: str) -> Lines:
    """Label the keys and list items of valid JSON, as the YAML reader does."""
    import json

    lines: Lines = {}
    # For each open object or list: its label, and for a list, how many items it has had.
    labels: list[str] = []
    counts: list[int | None] = []
    key, number = "", 1
    for token in _JSON_TOKEN.finditer(text):
        if token[2]:
            key = ".".join(filter(None, (labels[-1], json.loads(token[1]))))[:MAX_KEY]
            lines.setdefault(key, number)
        elif token[0] in "]}":
            key = labels.pop()
            counts.pop()
        elif token[0] != "\n":
            if counts and (count := counts[-1]) is not None:
                key, counts[-1] = labels[-1], count + 1
                lines.setdefault(f"{key}/{json.loads(token[1]) if token[1] else count + 1}", number)
            if not token[1]:
                labels.append(key)
                counts.append(0 if token[0] == "[" else None)
        if len(labels) > MAX_DEPTH:
            raise ConfigError(f"{source}:{number}: over {MAX_DEPTH} levels deep.")
        number += token[0].count("\n")
    return lines


def _only_breaks(found: re.Match[str]) -> str:
    return "\n" * found[0].count("\n")
