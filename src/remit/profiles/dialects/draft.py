"""A profile that is being built from another product's file, with the line behind each rule."""

from collections.abc import Iterable, Mapping
from functools import lru_cache
from typing import Any

from msgspec.structs import replace

from remit.core.errors import ConfigError
from remit.profiles.dialects.names import ALSO_DENIED
from remit.profiles.document import Document
from remit.profiles.fields import SECTIONS, Behavior
from remit.profiles.profile import Profile
from remit.profiles.typos import letters, one_slip_apart

# These only describe an agent, or say how the product shows it.
_COSMETIC = frozenset(
    letters(key)
    for key in (
        *("name", "description", "id", "color", "icon", "emoji", "version", "author", "license"),
        *("tags", "category", "type", "metadata", "mode", "hidden", "target", "argument-hint"),
        *("infer", "user-invocable", "disable-model-invocation", "nickname_candidates"),
    )
)


class Draft:
    def __init__(self, document: Document, dialect: str) -> None:
        self.document = document
        self.values = document.values
        self.fields: dict[str, Any] = {"tools": []}
        self._dialect = dialect
        self._lines: dict[str, int] = {}
        self._notes = list(document.warnings)
        self._used: set[str] = set()
        self._unmatched: dict[str, str] = {}

    def keys(self, *names: str) -> list[str]:
        """The file's keys for a setting. The product ignores a misspelt one; Remit obeys it."""
        found = sorted(
            (key for key in self.values if key not in self._used and spells(key, names)),
            key=lambda key: key != names[0],
        )
        self._used.update(found)
        for key in found:
            if key != names[0]:
                self.note(key, f"`{key}` is read as `{names[0]}`.")
        return found

    def take(self, key: str) -> Any:
        """The value of a key that restricts nothing."""
        self._used.add(key)
        return self.values.get(key)

    def text(self, key: str) -> str:
        self._used.add(key)
        return self.document.text(key)

    def add(self, field: str, patterns: Iterable[str], at: str) -> None:
        """Add to a list such as `commands.deny`. `at` is the key or item that asked for it."""
        section, _, key = field.rpartition(".")
        holder = self.fields.setdefault(section, {}) if section else self.fields
        listed, line = holder.setdefault(key, []), self._line(at)
        self._lines.setdefault(field, line)
        for pattern in patterns:
            if (label := f"{field}/{pattern}") not in self._lines:
                listed.append(pattern)
                self._lines[label] = line

    def deny(self, tools: Iterable[str], at: str) -> None:
        self.add("deny", [t for tool in tools for t in (tool, *ALSO_DENIED.get(tool, ()))], at)

    def turn_on(self, rule: str, at: str) -> None:
        self.fields.setdefault("behavior", {})[rule] = True
        self._lines.setdefault(f"behavior.{rule}", self._line(at))

    def limit_turns(self, *keys: str) -> None:
        for key in keys:
            if type(turns := self.values.get(key)) is int and turns > 0:
                self.fields.setdefault("max_turns", self.take(key))

    def limit_server(self, server: str, tools: Any, at: str) -> None:
        """Keep only the listed tools of an MCP server that the file configures."""
        if not isinstance(tools, list) or "*" in tools:
            return
        listed, prefix = self.fields["tools"], f"mcp::{server}::"
        wanted = [f"{prefix}{tool}" for tool in tools]
        had_all = "mcp::*" in listed or f"{prefix}*" in listed
        if "mcp::*" in listed:
            self.note(at, f"only part of '{server}' is allowed, so other servers are left out.")
        listed[:] = [t for t in listed if t in wanted or not t.startswith((prefix, "mcp::*"))]
        if had_all:
            self.add("tools", wanted, at)

    def note(self, at: str, text: str) -> None:
        self._notes.append(f"{self.where(at)}: {text}")

    def no_equivalent(self, name: str, at: str) -> None:
        self._unmatched.setdefault(name, at)

    def where(self, at: str) -> str:
        line, source = self._line(at), self.document.origin.source
        return f"{source}:{line}" if line else source

    def finish(self, prompt: str) -> Profile:
        self._add_remits_own_rules()
        for key in self.keys("disable", "disabled"):
            if self.values[key] is True:
                self.note(key, f"`{key}` turns this agent off, so it has no tools.")
                self.deny(["*"], key)
        if self._unmatched:
            listed = ", ".join(self._unmatched)
            self.note(next(iter(self._unmatched.values())), f"no tool here stands for {listed}.")
        if self.values.get("model") in ("inherit", None):
            self._used.add("model")
        unused = (key for key in self.values if key not in self._used)
        if ignored := [key for key in unused if letters(key) not in _COSMETIC]:
            model = " The agent runs on your model." if "model" in ignored else ""
            self.note(ignored[0], f"no equivalent, so ignored: {', '.join(ignored)}.{model}")
        self._lines["name"] = self._line("name")
        origin = replace(self.document.origin, lines=self._lines, dialect=self._dialect)
        name, description = self.document.foreign_name(self._dialect), self.text("description")
        notes = list(dict.fromkeys(self._notes))
        return Profile(name, description, prompt, **self.fields, origin=origin, warnings=notes)

    def _add_remits_own_rules(self) -> None:
        """People tighten a file in place, with Remit's keys or with a plain `readonly: true`."""
        for rule in Behavior.__struct_fields__:
            for key in self.keys(rule):
                if self.values[key] is not False:
                    self.turn_on(rule, key)
        for key in self.keys("hosts"):
            self.add("hosts", strings(self.values[key]), key)
        for section, kind in SECTIONS.items():
            for key, value in self.values.items():
                if isinstance(value, dict) and spells(key, (section,)):
                    self._add_section(section, key, value, kind.__struct_fields__)

    def _add_section(
        self, section: str, key: str, value: Mapping[str, Any], known: tuple[str, ...]
    ) -> None:
        # Other products' files use the same words for prose.
        if not any(spells(inner, known) for inner in value):
            return
        self._used.add(key)
        for inner, item in value.items():
            at = f"{key}.{inner}"
            if not (rule := next((name for name in known if spells(inner, (name,))), None)):
                self.note(at, f"`{inner}` is ignored; `{section}` has {', '.join(known)}.")
            elif section == "behavior":
                if item is not False:
                    self.turn_on(rule, at)
            elif rule in ("read", "write", "allow") and rule in self.fields.get(section, {}):
                raise ConfigError(f"{self.where(at)}: another key already sets `{section}.{rule}`.")
            else:
                self.add(f"{section}.{rule}", strings(item), at)

    def _line(self, at: str) -> int:
        lines = self.document.origin.lines
        key = at.partition("/")[0]
        return lines.get(at) or lines.get(key) or lines.get(key.partition(".")[0]) or 0


@lru_cache(maxsize=4096)
def spells(key: str, names: tuple[str, ...]) -> bool:
    """Tell whether a key is one of the names, but for case, punctuation and one slip."""
    return any(one_slip_apart(letters(key), letters(name)) for name in names)


def strings(value: Any) -> list[str]:
    items = value.split(",") if isinstance(value, str) else value
    listed = items if isinstance(items, list) else []
    return [item.strip() for item in listed if isinstance(item, str) and item.strip()]


def table(value: Any) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}
