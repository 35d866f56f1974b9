"""An agent file's keys and text, before any product's meaning is put on them."""

from pathlib import Path
from typing import Any, NamedTuple

from msgspec import Struct

from remit.core.errors import ConfigError
from remit.profiles.fields import Origin
from remit.profiles.profile import file_stem
from remit.profiles.syntax import MAX_KEYS, parse_toml, split_front_matter, without_fence

# In one folder, an earlier suffix wins.
SUFFIXES = (".md", ".toml", ".yaml", ".yml")


class Location(NamedTuple):
    source: str
    # 0 if it is not known.
    line: int

    def __str__(self) -> str:
        return f"{self.source}:{self.line}" if self.line else self.source


class Document(Struct, frozen=True):
    path: Path
    suffix: str
    values: dict[str, Any]
    body: str
    origin: Origin
    warnings: list[str]

    def locate(self, label: str) -> Location:
        """Find a key such as `a.b`, or an item such as `tools/Bash`, or else the key above it."""
        origin = self.origin
        if label not in origin.lines:
            label = label.partition("/")[0]
        while label and label not in origin.lines:
            label = label.rpartition(".")[0]
        return Location(origin.sources.get(label, origin.source), origin.lines.get(label, 0))

    def text(self, key: str) -> str:
        value = self.values.get(key)
        parts = value if isinstance(value, list) else [value]
        return " ".join(str(part) for part in parts if isinstance(part, str | int)).strip()

    def foreign_name(self, dialect: str) -> str:
        """Copilot and opencode go by the file's name, and their `name` is often for display."""
        name = "" if dialect in ("copilot", "opencode") else self.text("name")
        stem = file_stem(self.origin.source)
        if dialect == "agentos" and stem == "agent":
            stem = self.path.parent.name
        # A name must not pass for a path.
        return name if name and "/" not in name else stem or "agent"


def parse_document(text: str, path: Path, scope: str = "path", trusted: bool = True) -> Document:
    source, suffix = str(path), path.suffix.lower()
    text, body = without_fence(text), ""
    warnings: list[str] = []
    if suffix not in SUFFIXES:
        raise ConfigError(f"{source}: a profile file ends in one of {', '.join(SUFFIXES)}.")
    if suffix == ".toml":
        values, lines = parse_toml(text, source)
    else:
        # The built-in profiles are TOML, so most runs need no YAML.
        from remit.profiles.repair import parse_lenient_yaml

        first_line = 1
        if suffix == ".md":
            text, first_line, body = split_front_matter(text, source)
        values, lines, warnings = parse_lenient_yaml(text, source, first_line)
    if len(values) > MAX_KEYS:
        raise ConfigError(f"{source}: over the limit of {MAX_KEYS} keys.")
    return Document(path, suffix, values, body, Origin(source, lines, scope, trusted), warnings)
