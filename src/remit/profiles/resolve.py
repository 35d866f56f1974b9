"""Resolve a profile, the tool catalogue and the parent's grant into one `Grant`."""

import re
from collections.abc import Callable, Iterator

from msgspec.structs import replace

from remit.core.tool import Tool
from remit.policy.grant import Grant, Removal, Rule
from remit.profiles.limits import gather_limits, hidden_paths
from remit.profiles.profile import Profile
from remit.profiles.selection import (
    Names,
    allow_rules,
    nearest,
    rules_of,
    select,
    select_denied,
    suggestion,
)

# How alike a dead deny pattern and a real name must be for the first to count as a typo.
TYPO = 0.75
# Having no MCP server is no mistake.
_ANY_SERVER = re.compile(r"mcp::\*(::\*)?")


def resolve(
    profile: Profile,
    names: Names,
    load: Callable[[str], Tool],
    workspace: str,
    parent: Grant | None = None,
) -> tuple[Grant, list[str]]:
    """Return the grant and its warnings. `load` is called only for tools that the profile lists."""
    warnings = [warning for each in profile.lineage() for warning in each.warnings]
    grant = gather_limits(profile, workspace, parent, warnings)
    grant = replace(grant, protect=(*grant.protect, *_protected(profile, workspace)))
    listed = _listed(profile, names, warnings)
    denied = denied_tools(grant.deny, names, warnings)
    capped_by = parent if parent and not _is_delegated(profile, grant, parent) else None
    tools: dict[str, Rule] = {}
    removed: dict[str, Removal] = {}
    for tool_id in filter(listed.__contains__, names):
        if rule := denied.get(tool_id):
            removed[tool_id] = Removal(f"is denied by `{rule.pattern}`", "deny", rule.source)
        elif removal := next(_removals(load(tool_id), grant, capped_by), None):
            removed[tool_id] = removal
        else:
            tools[tool_id] = listed[tool_id]
    delegates = grant.delegates
    if capped_by:
        # Otherwise any agent could reach more tools through a child that has delegates.
        inherited = {rule.pattern for rule in capped_by.delegates}
        delegates = tuple(rule for rule in delegates if rule.pattern in inherited)
    return replace(grant, tools=tools, removed=removed, delegates=delegates), warnings


def _protected(profile: Profile, workspace: str) -> Iterator[Rule]:
    for each in profile.lineage():
        for rule in rules_of(each, "paths.protect", each.paths.protect):
            yield from (Rule(form, rule.source) for form in hidden_paths(rule.pattern, workspace))


def _is_delegated(profile: Profile, child: Grant, parent: Grant) -> bool:
    names = (profile.name, f"{profile.origin.scope}:{profile.name}", profile.reference)
    # A cloned project could give its own file the name that a trusted profile delegates to.
    named = any(rule.pattern in names for rule in parent.delegates)
    return named and (child.trusted or not parent.trusted)


def denied_tools(deny: tuple[Rule, ...], names: Names, warnings: list[str]) -> dict[str, Rule]:
    denied: dict[str, Rule] = {}
    for rule in deny:
        found = select_denied(rule.pattern, names)
        if not found and (meant := nearest(rule.pattern, names, TYPO)):
            # A misspelt restriction must not give more access than the right one would.
            found = select_denied(meant, names)
            warnings.append(f"{_dead(rule, names)} That is denied in its place.")
        elif not found and not _ANY_SERVER.fullmatch(rule.pattern):
            warnings.append(_dead(rule, names))
        denied = dict.fromkeys(found, rule) | denied
    return denied


def _listed(profile: Profile, names: Names, warnings: list[str]) -> dict[str, Rule]:
    listed: dict[str, Rule] = {}
    own = rules_of(profile, "tools", profile.tools or ()) if profile.extends else []
    for rule in allow_rules(profile):
        found = select(rule.pattern, names)
        if not found:
            warnings += [] if _ANY_SERVER.fullmatch(rule.pattern) else [_dead(rule, names)]
        elif rule in own and all(each in listed and listed[each] not in own for each in found):
            warnings.append(
                f"{rule.source}: `{rule.pattern}` adds nothing to what `extends` gives. "
                "Tools add up; use `deny` to take some away."
            )
        for tool_id in found:
            listed.setdefault(tool_id, rule)
    return listed


def _dead(rule: Rule, names: Names) -> str:
    return f"{rule.source}: `{rule.pattern}` matches no tool.{suggestion(rule.pattern, names)}"


def _removals(tool: Tool, grant: Grant, capped_by: Grant | None) -> Iterator[Removal]:
    if grant.read_only and "write" in tool.effects:
        yield Removal("can write", "read_only", grant.read_only)
    if grant.no_network and "network" in tool.effects:
        yield Removal("uses the network", "no_network", grant.no_network)
    limits = {
        "paths": grant.paths_limited,
        "hosts": grant.hosts[0].source if grant.hosts else "",
        "commands": grant.commands_limited,
    }
    for limit in sorted(tool.escapes):
        if limits[limit]:
            yield Removal(f"cannot be held to `{limit}`", limit, limits[limit])
    if capped_by and tool.id not in capped_by.tools:
        reason = f"is not among the tools of the parent, '{capped_by.profile}'"
        yield Removal(reason, "delegates", capped_by.source)
