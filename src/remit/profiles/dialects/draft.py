"""A profile that is being built from another product's files, with the line behind each rule.

Once the tools are added, every method only narrows, so files can be applied in any order.
"""

import copy
from collections.abc import Iterable
from functools import lru_cache
from typing import Any

from msgspec.structs import replace

from remit.core.errors import ConfigError
from remit.profiles.dialects.allowlists import APPROVED, command_rules, could_overlap, intersect
from remit.profiles.document import Document, Location
from remit.profiles.invocation import Invocation, SubagentRule
from remit.profiles.profile import Profile, file_stem
from remit.profiles.tool_names import ALSO_DENIED, EDITS, SHELL
from remit.profiles.typos import letters, one_slip_apart

# A key or list item of the file being read, such as `tools/Bash`, or a line of any file.
type At = str | Location


class Draft:
    def __init__(self, document: Document, dialect: str) -> None:
        self.document = document
        self.values = document.values
        self.fields: dict[str, Any] = {"tools": []}
        self.only_if_listed = ""
        self._dialect = dialect
        self._used: set[str] = set()
        self._locations: dict[str, Location] = {}
        self._allowlists: dict[str, list[list[str]]] = {}
        self._subagents: list[tuple[SubagentRule, ...]] = []
        self._notes = list(document.warnings)
        self._unmatched: dict[str, Location] = {}

    def reading(self, document: Document) -> Draft:
        """A draft that takes its keys from another file, and adds to the same profile."""
        other = copy.copy(self)
        other.document, other.values, other._used = document, document.values, set()
        return other

    def keys(self, *names: str) -> list[str]:
        """The file's keys for a setting. The product ignores a misspelt one; Remit obeys it."""
        found = sorted(
            (key for key in self.unused_keys() if spells(key, names)),
            key=lambda key: key != names[0],
        )
        self._used.update(found)
        for key in found:
            if key != names[0]:
                self.note(key, f"`{key}` is read as `{names[0]}`.")
        return found

    def unused_keys(self) -> list[str]:
        return [key for key in self.values if key not in self._used]

    def take(self, key: str) -> Any:
        """The value of a key under its exact name."""
        self._used.add(key)
        return self.values.get(key)

    def text(self, key: str) -> str:
        self._used.add(key)
        return self.document.text(key)

    def add(self, field: str, patterns: Iterable[str], at: At) -> None:
        """Add to a list such as `commands.deny`."""
        listed, location = self._list(field), self.locate(at)
        self._locations.setdefault(field, location)
        for pattern in patterns:
            if (label := f"{field}/{pattern}") not in self._locations:
                listed.append(pattern)
                self._locations[label] = location

    def allow_only(self, field: str, patterns: Iterable[str], at: At) -> None:
        """Narrow `hosts`, `paths.read`, `paths.write` or `commands.allow`."""
        self._allowlists.setdefault(field, []).append(list(patterns))
        self._locations.setdefault(field, self.locate(at))

    def deny(self, tools: Iterable[str], at: At) -> None:
        self.add("deny", [t for tool in tools for t in (tool, *ALSO_DENIED.get(tool, ()))], at)

    def remove(self, tools: Iterable[str], at: At, why: str) -> None:
        """Deny the tools that a restriction concerns, since Remit cannot honour it."""
        if held := [tool for tool in tools if self.has(tool)]:
            names = ", ".join(dict.fromkeys(tool.removeprefix("tool::") for tool in held))
            lost = "gets no tools" if "*" in held else f"does not get {names}"
            self.note(at, f"{why}, so the agent {lost}.")
            self.deny(held, at)

    def ask(self, tools: Iterable[str], at: At) -> None:
        """Make each call of these tools need approval."""
        held = [tool for tool in tools if self.has(tool)]
        if "*" in held:
            held = [tool for tool in self.fields["tools"] if self.has(tool)]
        if SHELL in held:
            self.ask_about_commands(at)
        if any(tool in EDITS for tool in held):
            self.turn_on("confirm_writes", at)
        if rest := [tool for tool in held if tool != SHELL and tool not in EDITS]:
            self._add_rule({"ask": rest}, at)

    def _add_rule(self, rule: dict[str, list[str]], at: At) -> None:
        if rule not in (rules := self._list("rules")):
            rules.append(rule)
            self._locations[f"rules/{len(rules)}"] = self.locate(at)

    def ask_about_commands(self, at: At, *, unless: Iterable[str] = ()) -> None:
        self.allow_only(APPROVED, unless, at)

    def has(self, tool: str) -> bool:
        """Tell whether a tool, or one that a pattern stands for, may be among the agent's."""
        if f"deny/{tool}" in self._locations or "deny/*" in self._locations:
            return False
        return any(could_overlap(tool, each) for each in self.fields["tools"])

    def turn_on(self, rule: str, at: At) -> None:
        self.fields.setdefault("behavior", {})[rule] = True
        self._locations.setdefault(f"behavior.{rule}", self.locate(at))

    def limit_turns(self, *names: str) -> None:
        for key in (key for name in names for key in self.keys(name)):
            if (turns := self.values[key]) is None:
                continue
            if not str(turns).isdecimal() or len(str(turns)) > 18 or int(turns) < 1:
                raise ConfigError(f"{self.where(key)}: `{key}` must be a whole number above 0.")
            self.fields["max_turns"] = min(int(turns), self.fields.get("max_turns", int(turns)))

    def limit_tokens(self, tokens: Any, at: str) -> None:
        if type(tokens) is not int or tokens < 1:
            raise ConfigError(f"{self.where(at)}: `{at}` needs a whole number of tokens above 0.")
        if tokens <= self.fields.get("max_tokens", tokens):
            self.fields["max_tokens"] = tokens
            self._locations["max_tokens"] = self.locate(at)

    def limit_subagents(self, rules: Iterable[tuple[str, bool, At]]) -> None:
        """Each rule is a pattern, and whether those agents may be started. The last match wins."""
        self._subagents.append(tuple(SubagentRule(p, ok, self.where(at)) for p, ok, at in rules))

    def keep_mcp_tools(self, patterns: Iterable[str], at: At) -> None:
        """Leave out each MCP tool that no pattern matches."""
        listed = self.fields["tools"]
        mcp = [tool for tool in listed if tool.startswith("mcp::")]
        kept = intersect([mcp, list(patterns)], "tools")
        listed[:] = [*(tool for tool in listed if not tool.startswith("mcp::")), *kept]
        for tool in kept:
            self._locations.setdefault(f"tools/{tool}", self.locate(at))

    def ask_about_mcp_tools(self, at: At, *, unless: list[str]) -> None:
        if self.has("mcp::*"):
            self._add_rule({"ask": ["mcp::*"]} | ({"exempt": unless} if unless else {}), at)

    def limit_servers(self, tools_by_server: dict[str, Any], at: At) -> None:
        """Hold each MCP server that a file configures to its list of tools, if it has one."""
        limited = {
            server: strings(tools)
            for server, tools in tools_by_server.items()
            if tools is not None and "*" not in strings(tools)
        }
        if not limited:
            return
        # No pattern says "every other server", so those that the files do not name are left out.
        named = [*self.fields["tools"], *(f"mcp::{server}::*" for server in tools_by_server)]
        prefixes = ("mcp::*", *(f"mcp::{server}::" for server in limited))
        others = [tool for tool in named if not tool.startswith(prefixes)]
        if "mcp::*" in named:
            self.note(at, "a server's tools are limited, so servers not named here are left out.")
        wanted = [f"mcp::{server}::{tool}" for server in limited for tool in limited[server]]
        self.keep_mcp_tools([*others, *wanted], at)

    def note(self, at: At, text: str) -> None:
        self._notes.append(f"{self.where(at)}: {text}")

    def no_equivalent(self, name: str, at: At) -> None:
        self._unmatched.setdefault(name, self.locate(at))

    def locate(self, at: At) -> Location:
        return self.document.locate(at) if isinstance(at, str) else at

    def where(self, at: At) -> str:
        return str(self.locate(at))

    def build(self, prompt: str) -> Profile:
        if self._unmatched:
            listed = ", ".join(self._unmatched)
            self.note(next(iter(self._unmatched.values())), f"no tool here stands for {listed}.")
        self._settle_allowlists()
        self._locations["name"] = self.locate("name")
        source = self.document.origin.source
        origin = replace(
            self.document.origin,
            lines={label: at.line for label, at in self._locations.items()},
            sources={
                label: at.source for label, at in self._locations.items() if at.source != source
            },
            dialect=self._dialect,
        )
        name, description = self.document.foreign_name(self._dialect), self.text("description")
        notes = list(dict.fromkeys(self._notes))
        profile = Profile(name, description, prompt, **self.fields, origin=origin, warnings=notes)
        names = (name, file_stem(source), self.document.text("name") or name)
        profile.invocation = Invocation(names, tuple(self._subagents), self.only_if_listed)
        return profile

    def _settle_allowlists(self) -> None:
        approved = self._allowlists.pop(APPROVED, None)
        for field, lists in self._allowlists.items():
            section, _, key = field.rpartition(".")
            is_written = key in (self.fields.get(section, {}) if section else self.fields)
            listed = self._list(field)
            listed[:] = intersect([listed, *lists] if is_written else lists, field)
        if approved:
            self._locations.setdefault("commands.allow", self._locations[APPROVED])
            self._locations["commands.ask"] = self._locations[APPROVED]
        if approved or "commands" in self.fields:
            self.fields["commands"] = command_rules(self.fields.get("commands", {}), approved)

    def _list(self, field: str) -> list[Any]:
        section, _, key = field.rpartition(".")
        holder = self.fields.setdefault(section, {}) if section else self.fields
        listed: list[Any] = holder.setdefault(key, [])
        return listed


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
