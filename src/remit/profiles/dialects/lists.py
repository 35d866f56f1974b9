"""Lists of tools, as Claude Code and Copilot write them. Files mix the two products' names."""

import re
from itertools import pairwise
from typing import Any

from remit.core.errors import ConfigError
from remit.core.patterns import wildcard
from remit.profiles.dialects.draft import At, Draft, spells, strings, table
from remit.profiles.dialects.paths import allowed_path
from remit.profiles.fields import check_length
from remit.profiles.selection import GROUPS
from remit.profiles.tool_names import (
    CLAUDE,
    COPILOT,
    COPILOT_OLD_SETS,
    COPILOT_SETS,
    Table,
    all_of,
)
from remit.profiles.typos import letters, one_slip_apart

ALLOW_KEYS = ("tools", "allowedTools")
DENY_KEYS = (
    *("disallowedTools", "deniedTools", "denyTools", "excludeTools", "forbiddenTools"),
    *("restrictedTools", "blockedTools", "disabledTools", "deny"),
)
# No product reads lists below `tools` or `capabilities`, but people write them, and mean them.
_INNER_ALLOW = ("allow", "allowed", "allowedTools")
_INNER_DENY = (*DENY_KEYS, "denied", "disallowed", "blocked", "forbidden", "restricted", "exclude")
# Parentheses keep their commas: `Agent(a, b), Read`.
_ENTRY = re.compile(r"(?:[^,(\n]|\([^()]*(?:\([^()]*\)[^()]*)*\)|\()+")
_WORD = re.compile(r"[^\s(]+(?:\([^()]*\))?")
_SCOPED = re.compile(r"([^\s(]+)\s*\((.*)\)", re.S)
# What a tool's parentheses limit.
_LIMITS = {
    "bash": "commands.allow",
    "read": "paths.read",
    "edit": "paths.write",
    "multiedit": "paths.write",
    "write": "paths.write",
    "webfetch": "hosts",
}


def entries(value: Any) -> list[str]:
    """Split a list or a string into tool names, each with its parentheses."""
    items = value if isinstance(value, list) else [value]
    text = ",".join(item for item in items if isinstance(item, str))
    found = []
    for entry in (each.strip().strip("\"'`[] ") for each in _ENTRY.findall(text)):
        words = _WORD.findall(entry)
        # Spaces part names too, but "Read only, no Bash" is prose, and grants nothing.
        spaced = len(words) > 1 and all(is_known(word) for word in words)
        found += words if spaced else [entry]
    return [entry for entry in found if entry]


def split_rule(rule: str) -> tuple[str, str]:
    """A tool's name, and what its parentheses hold, which is `*` for the whole tool."""
    scoped = _SCOPED.fullmatch(rule.strip())
    name, scope = (scoped[1], scoped[2].strip()) if scoped else (rule.strip(), "*")
    return name, "*" if scope in ("**", ":*", "domain:*") else scope


def is_known(entry: str) -> bool:
    name = entry.partition("(")[0].strip().lower()
    return name in CLAUDE or name in COPILOT or name.startswith("mcp__") or "/" in name


def read_allowed(draft: Draft, own: Table) -> None:
    written = {key: draft.values[key] for key in draft.keys(*ALLOW_KEYS)}
    for key in list(written):
        if inner := _inner_lists(draft, key, _INNER_ALLOW):
            written[key] = next(iter(inner.values()))
    written |= _inner_lists(draft, "capabilities", ("allowedTools",))
    if not written:
        draft.add("tools", all_of(own), "name")
        return
    (key, value), *others = written.items()
    for other, _ in others:
        draft.note(other, f"`{key}` gives the tools, so `{other}` is ignored.")
    if isinstance(value, dict):
        withhold(draft, [name for name, is_on in value.items() if is_on is False], key, own)
        value = [name for name, is_on in value.items() if is_on is True]
    listed = entries(value)
    if not listed and value != []:
        draft.note(key, f"`{key}` names no tool, so the agent gets none.")
    check_length(len(listed), key, draft.where(key))
    withhold(draft, [entry[1:] for entry in listed if entry[0] == "!"], key, own)
    whole = {entry.lower() for entry in listed}
    subagents: list[tuple[str, bool, At]] = []
    for entry in (entry for entry in listed if entry[0] != "!"):
        at = f"{key}/{entry}"
        name, scope = split_rule(entry)
        tools = all_of(own) if name == "*" else translate(name, own)
        is_whole = scope == "*" or name.lower() in whole
        if not is_whole and name.lower() in ("agent", "task"):
            # A plugin's agent is `plugin:name` there, and `name` here.
            subagents += [(agent.rpartition(":")[2], True, at) for agent in strings(scope)]
            draft.add("tools", tools if subagents else (), at)
        elif tools and (is_whole or _limit(draft, name.lower(), scope, at)):
            draft.add("tools", tools, at)
        else:
            draft.no_equivalent(entry, at)
    if subagents:
        draft.limit_subagents([("*", False, key), *subagents])


def read_denied(draft: Draft, own: Table) -> None:
    for key in draft.keys(*DENY_KEYS):
        value = draft.values[key]
        items = value if isinstance(value, list) else [value]
        if not all(isinstance(item, str | None) for item in items):
            raise ConfigError(f"{draft.where(key)}: `{key}` must be a list of tool names.")
        withhold(draft, entries(value), key, own)
    for outer in ("tools", "capabilities"):
        for key, value in _inner_lists(draft, outer, _INNER_DENY).items():
            withhold(draft, entries(value), key, own)


def _inner_lists(draft: Draft, outer: str, names: tuple[str, ...]) -> dict[str, Any]:
    """Where such a list is a map, it is from each tool to the reason for it."""
    found = {}
    for key, value in table(draft.values.get(outer)).items():
        if spells(key, names) and not isinstance(value, bool):
            draft.take(outer)
            is_allow = spells(key, _INNER_ALLOW)
            named = [name for name, why in table(value).items() if why or not is_allow]
            found[f"{outer}.{key}"] = named if isinstance(value, dict) else value
    return found


def withhold(draft: Draft, listed: list[str], key: str, own: Table) -> None:
    """As in Claude Code, an entry with parentheses takes away the whole tool."""
    check_length(len(listed), key, draft.where(key))
    for before, entry in pairwise(["", *listed]):
        at = f"{key}/{entry}"
        if not is_known(entry):
            # A stray character may have cut a name in two.
            joined = (letters(entry[:40]), letters(before[:40] + entry[:40]))
            draft.deny([tool for name in joined if name for tool in denied_tools(name, own)], at)
        if "(" in entry:
            draft.note(at, f"`{entry}` takes away the whole tool, as it does in Claude Code.")
        names = re.findall(r"[\w*./:-]+", re.sub(r"\([^()]*\)", " ", entry))
        check_length(len(names), key, draft.where(key))
        for name in dict.fromkeys(names):
            if tools := denied_tools(name, own):
                draft.deny(tools, at)
            else:
                draft.no_equivalent(name, at)


def translate(name: str, own: Table) -> tuple[str, ...]:
    lower = name.lower().removeprefix("#")
    if lower.startswith("mcp__"):
        server, _, tool = name[5:].removesuffix("__*").partition("__")
        if name.endswith("__*"):
            server, tool = name[5:-3], ""
        return (f"mcp::{server}::{tool or '*'}",) if server else ()
    group, slash, member = lower.partition("/")
    if slash and group not in COPILOT_SETS + COPILOT_OLD_SETS:
        server, _, tool = name.rpartition("/")
        return (f"mcp::{server}::{tool}",) if server and tool else ()
    if slash:
        return COPILOT.get(group if member == "*" else member, ())
    return next((each[lower] for each in (own, CLAUDE, COPILOT) if lower in each), ())


def denied_tools(name: str, own: Table) -> list[str]:
    """As `translate`, for a deny: a pattern or a near miss stands for all that it could mean."""
    name = name.partition("(")[0].strip()
    lower = name.lower()
    if "::" in name or name == "*":
        return [name]
    if lower.startswith("mcp__"):
        # In `mcp__*` and `mcp__*delete*`, the star runs over the server's name and the tool's.
        is_open = "*" in name and "__" not in name[5:]
        return [f"mcp::{name[5:]}"] if is_open else list(translate(name, own))
    if "*" in lower.replace("/*", ""):
        names = CLAUDE | own
        found = [tool for each in names if wildcard(lower, each) for tool in names[each]]
        start, _, rest = name.partition("*")
        if "mcp__".startswith(start):
            found.append(f"mcp::*{rest.strip('_').replace('__', '::')}")
        # With an underscore, it may also be a pattern of Remit's own names.
        return [*found, name] if "_" in name else found
    near = (each for each in CLAUDE | COPILOT if one_slip_apart(lower, each))
    meant = [name] if is_known(name) or lower in own else near
    found = [tool for each in meant for tool in translate(each, own)]
    # It may be one of Remit's own names.
    return found or ([lower] if lower in GROUPS or re.fullmatch(r"\w+_\w+", lower) else [])


def allowed_patterns(name: str, scope: str) -> list[str]:
    """The commands, hosts or paths that the parentheses after a tool allow."""
    if name == "bash":
        return [re.sub(r":\*$", " *", scope)] if scope.strip() else []
    if name == "webfetch":
        # In Claude Code only a leading `*.` crosses dots, while here any `*` does.
        hosts = re.findall(r"domain:([\w.*-]+)", scope)
        return [host for host in hosts if "*" not in host.removeprefix("*.")]
    # One leading slash is the project's root, and two are the machine's.
    paths = (allowed_path(re.sub(r"^/(?!/)", "./", each)) for each in strings(scope))
    return [path for path in paths if path] if name in _LIMITS else []


def _limit(draft: Draft, name: str, scope: str, at: str) -> bool:
    """Hold a tool to what its parentheses say. Tell whether that can be done."""
    scopes = re.split(r",\s+|(?<=\*),", scope) if name == "bash" else [scope]
    if patterns := [pattern for each in scopes for pattern in allowed_patterns(name, each)]:
        draft.add(_LIMITS[name], patterns, at)
    return bool(patterns)
