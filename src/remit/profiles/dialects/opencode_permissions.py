"""opencode's ordered permissions, where the last match wins, as rules where a deny always wins."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from remit.core.errors import ConfigError
from remit.core.patterns import wildcard
from remit.profiles.dialects.draft import Draft, spells
from remit.profiles.dialects.lists import entries, translate, withhold
from remit.profiles.dialects.paths import allowed_path, denied_path
from remit.profiles.document import Location
from remit.profiles.tool_names import OPENCODE, OPENCODE_EDITS
from remit.profiles.typos import letters

MAX_RULES = 500
_EVERYTHING = ("*", "**", "**/*")
_KNOWN = (*OPENCODE, *OPENCODE_EDITS)
_RENAMED = {"shell": "bash", "subagent": "task"}


class Permission(NamedTuple):
    tool: str
    pattern: str
    action: str
    at: Location
    # It is an item of a list, so it keeps its place there.
    ordered: bool = False


def written_permissions(draft: Draft) -> list[Permission]:
    found: list[Permission] = []
    # As a list it is opencode 2's own spelling, which needs no warning.
    is_list = isinstance(draft.values.get("permissions"), list)
    for key in draft.keys("permissions" if is_list else "permission"):
        found += _parse(draft, draft.values[key], key)
    for key, value in draft.values.items():
        # A rule that has lost its indentation.
        if value in ("deny", "ask", False) and spells(tool := key.rpartition(" ")[2], _KNOWN):
            found.append(permission(draft, tool, "*", draft.take(key), key))
    return found


def _parse(draft: Draft, value: Any, key: str) -> Iterator[Permission]:
    if isinstance(value, str) and letters(value) == "readonly":
        draft.turn_on("read_only", key)
    elif isinstance(value, list) and all(isinstance(rule, dict) for rule in value):
        yield from (_listed(draft, rule, f"{key}/{n}") for n, rule in enumerate(value, 1))
        return
    elif not isinstance(value, dict):
        yield from [] if value is None else [permission(draft, "*", "*", value, key)]
        return
    for tool, rules in value.items() if isinstance(value, dict) else ():
        at = f"{key}.{tool}"
        if tool in ("allow", "ask", "deny"):
            # The shape of Claude Code's settings.
            withhold(draft, [] if tool == "allow" else entries(rules), at, OPENCODE)
        elif isinstance(rules, dict):
            yield from (permission(draft, tool, p, a, f"{at}.{p}") for p, a in rules.items())
        else:
            yield permission(draft, tool, "*", rules, at)


def _listed(draft: Draft, rule: dict[str, Any], at: str) -> Permission:
    """One of the ordered rules of opencode 2."""
    tool, pattern = rule.get("action"), rule.get("resource")
    if not (isinstance(tool, str) and isinstance(pattern, str)):
        draft.note(at, "a rule needs `action`, `resource` and `effect`, so every tool is denied.")
        draft.deny(["*"], at)
        return Permission("*", "*", "deny", draft.locate(at))
    return permission(draft, tool, pattern, rule.get("effect"), at)._replace(ordered=True)


def permission(draft: Draft, tool: str, pattern: str, action: Any, at: str) -> Permission:
    if isinstance(action, bool):
        action = "allow" if action else "deny"
    if action not in ("allow", "ask", "deny"):
        draft.note(at, f"`{tool}` is not allow, ask or deny, so it is denied.")
        action = "deny"
    tool = _RENAMED.get(tool.lower(), tool.lower() if tool.lower() in OPENCODE else tool)
    if action != "allow" and tool not in _KNOWN and "*" not in tool:
        meant = next((name for name in _KNOWN if spells(tool, (name,))), tool)
        if meant != tool:
            draft.note(at, f"`{tool}` is read as `{meant}`.")
        tool = meant
    pattern = "*" if pattern.strip() in (*_EVERYTHING, "") else pattern
    return Permission(tool, pattern, action, draft.locate(at))


def restrict(draft: Draft, permissions: list[Permission]) -> None:
    """Add the denies and limits. This grants nothing."""
    if len(permissions) > MAX_RULES:
        where = draft.where(permissions[MAX_RULES].at)
        raise ConfigError(f"{where}: over the limit of {MAX_RULES:,} permissions.")
    for name, tools in OPENCODE.items():
        matching = [each for each in permissions if wildcard(each.tool, name)]
        if tools and matching:
            _restrict_tool(draft, name, tools, matching)
    # opencode knows only `edit`, but people write `write: deny`, and mean it.
    for name, tools in OPENCODE_EDITS.items():
        if name != "edit" and (matching := [each for each in permissions if each.tool == name]):
            _restrict_tool(draft, "edit", tools, matching)
    for number, each in enumerate(permissions):
        if each.tool == "external_directory" and each.action == "allow":
            draft.no_equivalent(each.tool, each.at)
        if each.action == "allow" or each.tool in OPENCODE or each.tool in OPENCODE_EDITS:
            continue
        later = (p for p in permissions[number + 1 :] if p.action == "allow" and p.pattern == "*")
        if each.tool != "*" and not any(wildcard(p.tool, each.tool) for p in later):
            # An MCP tool is `<server>_<tool>`, and any underscore could be the one between them.
            other = translate(each.tool, OPENCODE) or [f"mcp::{each.tool.replace('_', '*')}"]
            (draft.ask if each.action == "ask" else draft.deny)(other, each.at)


def _restrict_tool(
    draft: Draft, name: str, tools: tuple[str, ...], matching: list[Permission]
) -> None:
    live = [
        each
        for number, each in enumerate(matching)
        if not any(wildcard(later.pattern, each.pattern) for later in matching[number + 1 :])
    ]
    default = live.pop(0) if live[0].pattern == "*" else Permission(name, "*", "allow", live[0].at)
    if lost := [each for each in matching if each.pattern != "*" and each not in live]:
        draft.note(lost[0].at, f"the last match wins, so `{lost[0].pattern}` has no effect.")
    by_action = {a: [each for each in live if each.action == a] for a in ("allow", "ask", "deny")}
    blocking = [each for each in (default, *live) if each.action != "allow"]
    if not blocking:
        return
    if default.action == "deny" and not (by_action["allow"] or by_action["ask"]):
        draft.deny(tools, default.at)
    elif name == "bash":
        _limit_commands(draft, default, by_action)
    elif name == "edit" or (name == "read" and default.action == "allow"):
        _limit_paths(draft, name, tools, default, by_action)
    elif name == "read" and (paths := _allowed_paths(draft, by_action["allow"])):
        draft.allow_only("paths.read", paths, default.at)
        _limit_paths(draft, name, tools, default._replace(action="allow"), by_action)
    elif name == "task" and by_action["allow"] + [default] * (default.action == "allow"):
        draft.limit_subagents((_widened(p), p.action == "allow", p.at) for p in (default, *live))
        return
    elif all(each.action == "ask" for each in blocking):
        draft.ask(tools, blocking[0].at)
    else:
        draft.remove(tools, blocking[0].at, f"`{name}` cannot be limited by a pattern here")
    for number, each in enumerate(live):
        above = (p for p in live[:number] if p.action != "allow")
        if each.action == "allow" and any(wildcard(p.pattern, each.pattern) for p in above):
            draft.note(each.at, f"`{each.pattern}` cannot be an exception to the rule above it.")


def _limit_commands(
    draft: Draft, default: Permission, by_action: dict[str, list[Permission]]
) -> None:
    allowed = [each.pattern for each in by_action["allow"]]
    if default.action == "deny":
        asked = [each.pattern for each in by_action["ask"]]
        draft.allow_only("commands.allow", allowed + asked, default.at)
    elif default.action == "ask":
        draft.ask_about_commands(default.at, unless=allowed)
    for each in by_action["ask"] + by_action["deny"]:
        draft.add(f"commands.{each.action}", [_widened(each)], each.at)


def _widened(rule: Permission) -> str:
    """Remit has no `?`. In a rule that restricts, `*` matches no less."""
    return rule.pattern if rule.action == "allow" else rule.pattern.replace("?", "*")


def _limit_paths(
    draft: Draft,
    name: str,
    tools: tuple[str, ...],
    default: Permission,
    by_action: dict[str, list[Permission]],
) -> None:
    if name == "read":
        for each in by_action["deny"] + by_action["ask"]:
            draft.add("paths.hide", [denied_path(each.pattern)], each.at)
        return
    for each in by_action["deny"]:
        draft.add("paths.protect", [denied_path(each.pattern)], each.at)
    for each in (default, *by_action["ask"]):
        if each.action == "ask":
            draft.turn_on("confirm_writes", each.at)
    if default.action != "deny":
        return
    paths = _allowed_paths(draft, by_action["allow"] + by_action["ask"])
    if paths:
        draft.allow_only("paths.write", paths, default.at)
    else:
        draft.deny(tools, default.at)


def _allowed_paths(draft: Draft, rules: list[Permission]) -> list[str]:
    paths = {each: allowed_path(each.pattern) for each in rules}
    for each in (each for each, path in paths.items() if not path):
        draft.note(each.at, f"`{each.pattern}` has no equivalent inside the workspace.")
    return [path for path in paths.values() if path]
