"""Resolve a profile, the tool catalogue and the parent's grant into one `Grant`."""

import re
from collections.abc import Callable, Sequence

from msgspec.structs import replace

from remit.core.errors import ConfigError
from remit.core.tool import RELAY, Tool
from remit.policy.grant import Grant, Removal
from remit.policy.granting import make_grant, narrow, with_rules, with_tools
from remit.policy.limits import CallRule, Limits, Rule
from remit.profiles.limits import profile_limits
from remit.profiles.profile import Profile
from remit.profiles.selection import (
    Names,
    allow_rules,
    exempt_tools,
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
    host: Limits | None = None,
    also: Sequence[Rule] = (),
) -> tuple[Grant, list[str]]:
    """Return the grant and its warnings. `load` is called only for tools that the profile lists.

    `also` grants tools on top of the profile's own.
    """
    warnings = [warning for each in profile.lineage() for warning in each.warnings]
    grant = grant_without_tools(profile, workspace, parent, host, warnings)
    listed = _listed(profile, names, warnings) | {rule.pattern: rule for rule in also}
    removals = _forbidden(grant, names, warnings)
    in_order = [tool_id for tool_id in names if tool_id in listed]
    grant = with_tools(
        grant,
        ((load(tool_id), listed[tool_id]) for tool_id in in_order if tool_id not in removals),
        {tool_id: removals[tool_id] for tool_id in in_order if tool_id in removals},
        parent if parent and not _is_delegated(profile, grant, parent) else None,
    )
    for rule in also:
        if why := grant.removed.get(rule.pattern):
            warnings.append(f"{rule.pattern} is left out: it {why.reason} ({why.source}).")
    if grant.rules:
        grant = with_rules(grant, _rules_by_tool(grant, names, load, warnings))
    return grant, warnings


def _forbidden(grant: Grant, names: Names, warnings: list[str]) -> dict[str, Removal]:
    removals: dict[str, Removal] = {}
    for allowed in grant.only_tools:
        kept = {tool_id for pattern in allowed.patterns for tool_id in select(pattern, names)}
        removal = Removal("is not among the policy's tools", "tools", allowed.source)
        removals |= dict.fromkeys(names.keys() - kept, removal)
    for tool_id, rule in denied_tools(grant.deny, names, warnings).items():
        removals[tool_id] = Removal(f"is denied by `{rule.pattern}`", "deny", rule.source)
    return removals


def _rules_by_tool(
    grant: Grant, names: Names, load: Callable[[str], Tool], warnings: list[str]
) -> dict[str, list[CallRule]]:
    """Match each rule's patterns as `deny`'s are matched, so that a misspelt one binds too."""
    matched: dict[tuple[str, ...], list[str]] = {}

    def ids(patterns: tuple[str, ...], source: str) -> list[str]:
        if patterns not in matched:
            rules = tuple(Rule(pattern, source) for pattern in patterns)
            matched[patterns] = list(denied_tools(rules, names, warnings))
        return matched[patterns]

    by_tool: dict[str, list[CallRule]] = {}
    for rule in grant.rules:
        from remit.policy.rules import has_argument

        exempt = exempt_tools(rule, names)
        for pattern in rule.tools:
            bound = [each for each in ids((pattern,), rule.source) if each not in exempt]
            granted = [tool_id for tool_id in bound if tool_id in grant.tools]
            for name, _ in rule.when + rule.unless if granted else ():
                if not any(
                    has_argument(load(each).parameters, name) for each in (*granted, *bound)
                ):
                    known = load(granted[0]).parameters.get("properties", {})
                    raise ConfigError(
                        f"{rule.source}: `{pattern}` has no argument `{name}`; {names[granted[0]]} "
                        f"has {', '.join(known) or 'none'}."
                    )
            after = tuple(dict.fromkeys((*rule.after, *ids(rule.after, rule.source))))
            for tool_id in granted:
                by_tool.setdefault(tool_id, []).append(replace(rule, after=after))
    return by_tool


def grant_without_tools(
    profile: Profile, workspace: str, parent: Grant | None, host: Limits | None, warnings: list[str]
) -> Grant:
    """`host` holds the limits that this machine puts on every agent."""
    lineage = profile.lineage()
    limits = profile_limits(profile, workspace, warnings)
    grant = make_grant(
        limits,
        workspace,
        parent,
        profile=profile.name,
        source=profile.source,
        trusted=all(each.origin.trusted for each in lineage),
        delegates=tuple(r for each in lineage for r in rules_of(each, "delegates", each.delegates)),
    )
    grant = narrow(grant, host) if host else grant
    if limits.unconfined and grant.sandbox_rules:
        warnings.append(
            f"{limits.unconfined}: commands stay in the sandbox, because of "
            f"{', '.join(f'{rule} ({where})' for rule, where in grant.sandbox_rules.items())}."
        )
    return grant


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
        found = [i for i in select(rule.pattern, names) if RELAY not in i or RELAY in rule.pattern]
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
