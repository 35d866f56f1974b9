"""Front matter, and TOML and JSON as plain values together with the line of each key."""

import re
from typing import Any

from remit.core.errors import ConfigError

type Lines = dict[str, int]
MAX_DEPTH = 20
MAX_KEYS = 500
# Characters, with the keys above it. Each line's label repeats them.
MAX_KEY = 1000
# Generators put comments at the top, and chat windows put a code fence around the file.
_COMMENTS = r"(?:\s|#[^\n]*|<!--.*?-->)*+"
_FENCE = re.compile(_COMMENTS + r"(`{3,}+|~{3,}+)[^\n`]*\n", re.S)
_PREAMBLE = re.compile(_COMMENTS + r"(?=---[ \t]*\n(?:name|description|tools|model|mode):)", re.S)
_FRONT_MATTER = re.compile(r"---[ \t]*\n(.*?)^---[ \t]*$\n?", re.S | re.M)
_LONG_STRING = re.compile(r'"{3}[^"]*(?:"(?!"")[^"]*)*(?:"{3}|$)' r"|'{3}.*?(?:'{3}|$)", re.S)
_HEADER = re.compile(r"\s*\[\[?([\w-][^\],]{0,200})\]")
_ASSIGNMENT = re.compile(r"""\s*([\w.-]{1,200}|"[^"]{1,200}")\s*=""")
_JSON_STRING = r'"(?:[^"\\\n]|\\.)*+"?'
_JSON_COMMENT = re.compile(rf"({_JSON_STRING})|//.*|/\*[\s\S]*?(?:\*/|\Z)")
_TRAILING_COMMA = re.compile(rf"({_JSON_STRING})|,(?=\s*+[\]}}])")
_JSON_TOKEN = re.compile(rf"({_JSON_STRING})(\s*+:)?|[{{}}\[\]\n]")
_QUOTED = re.compile("\"([^\"]+)\"|'([^']+)'")


def without_fence(text: str) -> str:
    """Take away a code fence around the whole text. Every line keeps its number."""
    if not (found := _FENCE.match(text)):
        return text
    inside, _, last = text[found.end() :].rstrip().rpartition("\n")
    is_closed = last.strip() == found[1]
    return "\n" * found[0].count("\n") + (f"{inside}\n" if is_closed else text[found.end() :])


def split_front_matter(text: str, source: str) -> tuple[str, int, str]:
    """Return the front matter, the number of its first line, and the body."""
    preamble = _PREAMBLE.match(text)
    start = preamble.end() if preamble else len(text) - len(text.lstrip())
    if not (found := _FRONT_MATTER.match(text, start)):
        opened = text.startswith("---", start)
        problem = "is never closed by a `---` line" if opened else "is missing; start with `---`"
        raise ConfigError(f"{source}:{text.count(chr(10), 0, start) + 1}: front matter {problem}.")
    return found[1], text.count("\n", 0, found.start(1)) + 1, text[found.end() :]


def parse_toml(text: str, source: str) -> tuple[dict[str, Any], Lines]:
    # Ten times as fast as tomllib, which matters when a listing reads a thousand long prompts.
    import rtoml

    try:
        return rtoml.loads(text), _toml_lines(text)
    except rtoml.TomlParsingError as error:
        cause, _, place = str(error).partition(" at line ")
        line = int(place.partition(" ")[0] or 1)
        if re.match(r"[\w .=\[\]-]*[\xa0\u3000]", "".join(text.split("\n")[line - 1 : line])):
            cause = "a no-break or wide space is no space to TOML; retype it"
        raise ConfigError(f"{source}:{line}: not valid TOML: {cause}.") from None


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
            if key in found and found[key] != value and key[:1] not in "/#_":
                raise ConfigError(f"{source} has the key '{key}' twice. Keep one.")
            found[key] = value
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
