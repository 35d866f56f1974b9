"""Read YAML with the mistakes that people make in it, without ever losing a restriction.

They are a colon in unquoted text, text that runs over unindented lines, and a bare `*`.
"""

import re
from typing import Any

from remit.core.errors import ConfigError
from remit.profiles.fields import Fields
from remit.profiles.syntax import MAX_KEYS, Lines
from remit.profiles.typos import RESTRICTING, letters, meant_field, one_slip_apart
from remit.profiles.yaml_reader import Malformed, parse_yaml

# Characters.
MAX_REPAIRED = 50_000
_PROSE = ("description", "instructions", "system_prompt")
# Any other `word:` in a description is part of it, as `user:` is in an example.
_KNOWN = {
    *Fields.__struct_fields__,
    *_PROSE,
    *("color", "mode", "temperature", "steps", "skills", "memory", "effort", "target", "handoffs"),
    *("argument-hint", "mcpServers", "mcp-servers"),
    *("license", "compatibility", "version", "when_to_use", "user-invocable"),
    *("capabilities", "tags", "keywords", "triggers", "metadata"),
}
_FOREIGN_LIMITS = ("permission", "permissionmode", "hooks", "isolation", "agents", "disable")
_KEY = re.compile(r"""["']?([A-Za-z_][\w-]{0,60})["']?[ \t]*:""")
# As indentation, or after a key, it would quietly turn a rule into something else.
_ODD_SPACE = re.compile(
    r"^(?:[\xa0\u3000][ \xa0\u3000]*[\w\"'*-]+:|[a-z][\w-]*:[\xa0\u3000])", re.M
)
# One of opencode's rules that has lost its indentation.
_VERDICT = re.compile(r"[^:]*: *(deny|ask|false) *\n")
_BARE_STAR = re.compile(r"(?<=[\s\[{,])\*(?=[ \t]*(?:[,\]:#]|$))", re.M)
# A key and its value inside a line of prose, or at its start with the colon forgotten.
_STRAY = re.compile(
    r"""^[ \t#-]*([a-z][\w-]{2,40})[ \t]*(?:[:=]|$|[ \t][\[{*]|[ \t][A-Z]\w+(?:,|$))"""
    r"""|\b([a-z][\w-]{2,40}):[ \t]*(?:[\[{]|$|true$|plan$|[A-Z]\w+(?:, ?[A-Z]\w+)*$)"""
)


def parse_lenient_yaml(
    text: str, source: str, first_line: int = 1, *, holds_limits: bool = True
) -> tuple[dict[str, Any], Lines, list[str]]:
    """Return the values, their lines, and a warning if the text needed repair.

    Text that holds no limits, such as a skill's, has none to lose, so any entry may be prose.
    """
    if not holds_limits:
        text = text.replace("\xa0", " ")
    if not text.isascii() and (found := _ODD_SPACE.search(text)):
        line = first_line + text.count("\n", 0, found.start())
        raise ConfigError(
            f"{source}:{line}: a no-break or wide space is no space to YAML; retype it."
        )
    try:
        return *parse_yaml(text, source, first_line), []
    except Malformed as error:
        if len(text) > MAX_REPAIRED or not (entries := _cut_at_keys(text, first_line)):
            raise
        warning = f"{error} It is read one key at a time; put the value in quotes."
    values: dict[str, Any] = {}
    lines: Lines = {}
    for key, number, entry in entries:
        if key in values and _is_limit(key):
            raise ConfigError(f"{source}:{number}: `{key}` is written twice.")
        try:
            value, own_lines = _read_entry(key, entry, source, number)
        except Malformed:
            if holds_limits:
                if _is_limit(key) or _VERDICT.match(entry):
                    raise
                _check_is_prose(key, entry, source, number)
            value, own_lines = _as_text(entry), {key: number}
        values.setdefault(key, value)
        lines = own_lines | lines
    return values, lines, [warning]


def _cut_at_keys(text: str, first_line: int) -> list[tuple[str, int, str]]:
    """Return each key in column 0, with its line's number and all the text up to the next."""
    entries: list[tuple[str, int, list[str]]] = []
    for number, line in enumerate(text.removesuffix("\n").split("\n"), first_line):
        key = found[1] if (found := _KEY.match(line)) else ""
        in_prose = bool(entries) and entries[-1][0] in _PROSE
        # A key that a stray line break has cut in two stays with the prose, and is refused there.
        if in_prose and len(above := entries[-1][2][-1]) < 20 and above.isalpha():
            key = "" if key not in _KNOWN and _is_limit(above + key) else key
        if key and (not in_prose or key in _KNOWN or _could_restrict(key)):
            entries.append((key, number, [line]))
        elif entries:
            entries[-1][2].append(line)
        elif line.strip() and not line.lstrip().startswith("#"):
            return []
        if len(entries) > MAX_KEYS:
            return []
    return [(key, number, "\n".join(lines) + "\n") for key, number, lines in entries]


def _read_entry(key: str, entry: str, source: str, number: int) -> tuple[Any, Lines]:
    problem = Malformed(f"{source}:{number}: not valid YAML: `{key}` has no clear value.")
    for attempt in dict.fromkeys((entry, _BARE_STAR.sub('"*"', entry))):
        try:
            values, lines = parse_yaml(attempt, source, number)
        except Malformed as error:
            problem = error
        else:
            if list(values) == [key]:
                return values[key], lines
    raise problem


def _check_is_prose(key: str, entry: str, source: str, first_line: int) -> None:
    head, *rest = entry.partition(":")[2].rstrip().split("\n")
    lines = [f"…{head}", *rest]
    for offset, line in enumerate(lines):
        where = f"{source}:{first_line + offset}"
        if word := _stray_limit(line.rstrip(), lines[offset - 1] if offset > 1 else ""):
            raise ConfigError(
                f"{where}: `{word}` could be a key or part of `{key}`. Start a key on a line of "
                "its own, as `key: value`, or put the text in quotes."
            )
        if offset and key in _KNOWN and key not in _PROSE and line[:1] not in " \t#":
            raise ConfigError(f"{where}: not valid YAML: expected `key: value`.")


def _as_text(entry: str) -> str:
    head, *rest = entry.partition(":")[2].rstrip().split("\n")
    head = head.strip()
    parts = rest if re.fullmatch(r"[|>][+-]?", head) else [head, *rest]
    text = "\n".join(part.strip() for part in parts).strip()
    return text[1:-1] if len(text) > 1 and text[0] == text[-1] and text[0] in "\"'" else text


def _stray_limit(line: str, above: str) -> str | None:
    """Find a restriction in prose: run into a line, indented, or with its key mangled."""
    words = [found[1] or found[2] for found in _STRAY.finditer(line)]
    if not (line[:1].isupper() or line[:1].isspace() or line[:1] in "…<-*"):
        start = line.partition(":")[0]
        words += [start[:60], start.partition(" ")[0], above + start if len(above) < 20 else ""]
    return next((word for word in words if len(word) < 40 and _is_limit(word)), None)


def _is_limit(key: str) -> bool:
    foreign = any(one_slip_apart(letters(key), limit) for limit in _FOREIGN_LIMITS)
    return (foreign and letters(key) != "agent") or bool(meant_field(key))


def _could_restrict(key: str) -> bool:
    return _is_limit(key) or (key.islower() and bool(RESTRICTING.search(letters(key))))
