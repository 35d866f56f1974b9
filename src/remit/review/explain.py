"""Say which rule gave or took each tool, here and through delegates."""

from msgspec import Struct
from msgspec.structs import replace

from remit.core.errors import ConfigError
from remit.core.tool import wire_name
from remit.policy.decisions import decide_tool
from remit.profiles.resolve import denied_tools
from remit.profiles.resolved import Resolved
from remit.profiles.selection import Names, select, suggestion
from remit.review.dry_run import DryRun, Route
from remit.review.project import ReviewedProject
from remit.review.rules import describe
from remit.tools.catalogue import BUILT_IN_NAMES


class ToolDecision(Struct, frozen=True):
    tool: str
    allowed: bool
    rule: str
    reason: str
    source: str
    # The delegates through which it is reached. Empty for the profile itself.
    through: Route = ()
    # Those of `rules` that can still stop a call, each with where it was written.
    rules: tuple[str, ...] = ()


class Explanation(Struct, frozen=True):
    name: str
    source: str
    tools: list[ToolDecision]
    delegated: list[ToolDecision]
    warnings: list[str]


async def explain(app: ReviewedProject, reference: str, pattern: str | None) -> Explanation:
    """This is about a run on this machine, so trust and what is installed both count."""
    top = await app.resolve(reference)
    warnings = [*top.warnings]
    children: list[tuple[Route, Resolved]] = []
    resolved: dict[Route, Resolved] = {(): top}
    for route, child in DryRun(app, app.library).delegated(top):
        if isinstance(child, ConfigError):
            warnings.append(f"Cannot follow the delegate {' -> '.join(route)}. {child}")
        else:
            resolved[route] = await app.resolve(child.profile, parent=resolved[route[:-1]])
            children.append((route, resolved[route]))

    known = [t for each in resolved.values() for t in (*each.grant.tools, *each.grant.removed)]
    known += [tool.id for tool in app.extensions.tools]
    names = BUILT_IN_NAMES | {tool_id: wire_name(tool_id) for tool_id in known}
    wanted = _wanted(pattern, names) if pattern else None
    own = wanted or [*top.grant.tools, *top.grant.removed]
    delegated = [
        _decide(child, tool_id, names, route)
        for route, child in children
        for tool_id in (*child.grant.tools, *(child.grant.removed if wanted else ()))
        if wanted is None or tool_id in wanted
    ]
    decisions = [_decide(top, tool_id, names, ()) for tool_id in own]
    return Explanation(top.profile.name, top.profile.source, decisions, delegated, warnings)


def _wanted(pattern: str, names: Names) -> list[str]:
    if found := select(pattern, names):
        return found
    if pattern.startswith("mcp::") and "*" not in pattern:
        # Its server is not asked unless the profile names it.
        return [pattern]
    raise ConfigError(f"There is no tool `{pattern}`.{suggestion(pattern, names)}")


def _decide(resolved: Resolved, tool_id: str, names: Names, route: Route) -> ToolDecision:
    grant = resolved.grant
    if tool_id in grant.tools or tool_id in grant.removed:
        decision = decide_tool(grant, tool_id)
        allowed, reason = decision.outcome == "allow", decision.reason.removeprefix(f"{tool_id} ")
        reason += _limits(resolved, tool_id) if allowed else ""
        binding = grant.rules_by_tool.get(tool_id, ()) if allowed else ()
        # A tool's own copy of a rule has its `after` spelt out.
        same = {replace(rule, after=()) for rule in binding}
        rules = [rule for rule in grant.rules if replace(rule, after=()) in same]
        shown = tuple(f"{describe(rule)} ({rule.source})" for rule in rules)
        return ToolDecision(tool_id, allowed, decision.rule, reason, decision.source, route, shown)
    if rule := denied_tools(grant.deny, names, []).get(tool_id):
        return ToolDecision(
            tool_id, False, "deny", f"is denied by `{rule.pattern}`", rule.source, route
        )
    where = resolved.profile.origin.where("tools")
    return ToolDecision(tool_id, False, "tools", "is not listed", where, route)


def _limits(resolved: Resolved, tool_id: str) -> str:
    """The rules that still bind a granted tool's calls."""
    grant = resolved.grant
    effects = next(tool.effects for tool in resolved.tools if tool.id == tool_id)
    runs = "exec" in effects
    binding = {
        "read_only": grant.read_only if runs else "",
        "no_network": grant.no_network if runs else "",
        "confirm_writes": grant.confirm_writes if effects & {"write", "exec"} else "",
        "unconfined": grant.unconfined if runs else "",
        "hosts": grant.hosts_limited if effects & {"network", "exec"} else "",
        "paths": grant.paths_limited if effects & {"read", "write", "exec"} else "",
        "commands": grant.commands_limited if tool_id == "tool::shell_exec" else "",
        "rules": next((rule.source for rule in grant.rules_by_tool.get(tool_id, ())), ""),
    }
    held = [f"{rule} ({source})" for rule, source in binding.items() if source]
    return f", under {', '.join(held)}" if held else ""
