"""Make a `Grant`, and narrow one. Nothing outside this package does either."""

from collections.abc import Iterable, Iterator, Mapping

from msgspec.structs import asdict, replace

from remit.core.patterns import covers
from remit.core.tool import Tool
from remit.policy.grant import Grant, Removal
from remit.policy.limits import (
    NO_PERMISSIONS,
    WORKSPACE_ONLY,
    Allowlist,
    CallRule,
    Limits,
    Rule,
    meet,
)
from remit.policy.protected import process_secrets


def make_grant(
    limits: Limits,
    workspace: str,
    parent: Grant | None = None,
    *,
    profile: str = "",
    source: str = "",
    trusted: bool = True,
    delegates: tuple[Rule, ...] = (),
) -> Grant:
    """Give defaults to what `limits` leave open, and bind them by the parent's. It has no tools."""
    # A child that names no paths reaches as far as its parent does.
    reach = () if parent else (WORKSPACE_ONLY,)
    defaults = replace(NO_PERMISSIONS, read=reach, write=reach)
    stated = {field: value for field, value in asdict(limits).items() if value}
    limits = replace(defaults, **stated)
    limits = meet(limits, process_secrets(limits))
    grant = Grant(
        profile=profile,
        source=source,
        trusted=trusted,
        workspace=workspace,
        delegates=delegates,
        **asdict(limits),
    )
    if parent:
        grant = replace(
            grant,
            depth=parent.depth + 1,
            # What a writing parent leaves in its copy comes back as a patch.
            throwaway=parent.throwaway and bool(parent.read_only or not grant.read_only),
            origin=parent.origin,
        )
    return narrow(grant, parent or Limits())


def narrow(grant: Grant, limits: Limits) -> Grant:
    """Add limits. Those that only a sandbox can hold keep commands in the sandbox."""
    grant = meet(grant, limits)
    return replace(grant, unconfined="") if grant.sandbox_rules else grant


def with_tools(
    grant: Grant,
    listed: Iterable[tuple[Tool, Rule]],
    removals: Mapping[str, Removal],
    capped_by: Grant | None,
) -> Grant:
    """Grant each listed tool that no limit removes. `capped_by` is a parent that caps the tools."""
    removed = dict(removals)
    tools = {}
    for tool, rule in listed:
        if removal := next(_removals(tool, grant, capped_by), None):
            removed[tool.id] = removal
        else:
            tools[tool.id] = rule
    grant = replace(grant, tools=tools, removed=removed)
    # Otherwise any agent could reach more tools through a child that has delegates.
    return keep_delegates(grant, (r.pattern for r in capped_by.delegates)) if capped_by else grant


def _removals(tool: Tool, grant: Grant, capped_by: Grant | None) -> Iterator[Removal]:
    if grant.read_only and "write" in tool.effects:
        yield Removal("can write", "read_only", grant.read_only)
    if grant.no_network and "network" in tool.effects:
        yield Removal("uses the network", "no_network", grant.no_network)
    limits = {
        "paths": grant.paths_limited,
        "paths.read": _stated(each for each in grant.read if "/" not in each.patterns),
        "paths.write": _stated(grant.write),
        "hosts": grant.hosts_limited,
        "commands": grant.commands_limited,
    }
    for limit in sorted(tool.escapes):
        if limits[limit]:
            yield Removal(f"cannot be held to `{limit}`", limit, limits[limit])
    if capped_by and tool.id not in capped_by.tools:
        reason = f"is not among the tools of the parent, '{capped_by.profile}'"
        yield Removal(reason, "delegates", capped_by.source)


def _stated(lists: Iterable[Allowlist]) -> str:
    return next((each.source for each in lists if not each.implicit), "")


def with_rules(grant: Grant, by_tool: Mapping[str, Iterable[CallRule]]) -> Grant:
    """Add rules whose patterns have been matched to tools. Refusals go first, then a policy's."""
    known = grant.rules_by_tool
    merged = {key: dict.fromkeys((*known.get(key, ()), *rules)) for key, rules in by_tool.items()}
    ordered = {
        tool_id: tuple(sorted(rules, key=lambda rule: (rule.outcome != "deny", not rule.policy)))
        for tool_id, rules in merged.items()
    }
    return replace(grant, rules_by_tool=known | ordered)


def remove_tools(grant: Grant, removals: Mapping[str, Removal]) -> Grant:
    """Take tools from this agent. Those that it does not have are passed over."""
    tools = {tool_id: rule for tool_id, rule in grant.tools.items() if tool_id not in removals}
    taken = {tool_id: why for tool_id, why in removals.items() if tool_id in grant.tools}
    return replace(grant, tools=tools, removed=grant.removed | taken)


def deny_tools(grant: Grant, tool_ids: Iterable[str], reason: str, source: str) -> Grant:
    """Take tools from this agent and from every descendant."""
    removals = dict.fromkeys(tool_ids, Removal(reason, "deny", source))
    limits = Limits(deny=tuple(Rule(tool_id, source) for tool_id in removals))
    return narrow(remove_tools(grant, removals), limits)


def keep_delegates(grant: Grant, names: Iterable[str]) -> Grant:
    kept = set(names)
    return replace(grant, delegates=tuple(r for r in grant.delegates if r.pattern in kept))


def renamed(grant: Grant, profile: str) -> Grant:
    return replace(grant, profile=profile)


def without_sandbox(grant: Grant, tool_ids: Iterable[str], problem: str) -> Grant:
    """Where no sandbox works, a rule costs the tools that run programs; with none, each asks."""
    for rule, source in grant.sandbox_rules.items():
        removal = Removal(f"needs a sandbox. {problem}", rule, source)
        return remove_tools(grant, dict.fromkeys(tool_ids, removal))
    return replace(grant, unconfined="no sandbox works on this machine")


def within(now: Grant, then: Grant, removal: Removal) -> Grant:
    """Keep only what an earlier grant had too: its limits, tools and delegates."""
    # The later run counts as a descendant, so a scheduled run makes no schedule.
    lost = now.tools.keys() - inherited(then).tools
    grant = remove_tools(narrow(now, then), dict.fromkeys(lost, removal))
    grant = having_used(with_rules(grant, then.rules_by_tool), then.used)
    return keep_delegates(grant, (rule.pattern for rule in then.delegates))


def having_used(grant: Grant, tool_ids: Iterable[str]) -> Grant:
    """For a later run, in which rules with `after` hold as they do now."""
    return replace(grant, used=tuple(sorted({*grant.used, *tool_ids})))


def inherited(parent: Grant) -> Grant:
    """The grant of a child that has no profile of its own."""
    # A host denies some of a main agent's own tools to its descendants.
    removals = {
        rule.pattern: Removal("is the main agent's", "deny", rule.source) for rule in parent.deny
    }
    return remove_tools(replace(parent, depth=parent.depth + 1), removals)


def in_copy(grant: Grant, copy: str) -> Grant:
    """The same grant over a throwaway copy, with no way to write the real workspace."""

    def moved(lists: tuple[Allowlist, ...]) -> tuple[Allowlist, ...]:
        return tuple(
            replace(each, patterns=(*each.patterns, "."))
            if any(_holds(pattern, grant.workspace) for pattern in each.patterns)
            else each
            for each in lists
        )

    relative = [rule for rule in grant.hide if not rule.pattern.startswith("/")]
    only_the_copy = Allowlist((".",), "the subagent is isolated")
    return replace(
        grant,
        workspace=copy,
        origin=grant.project,
        throwaway=True,
        # Relative patterns now cover the copy, and the real workspace may still be readable.
        hide=(*grant.hide, *(replace(r, pattern=grant.absolute(r.pattern)) for r in relative)),
        read=moved(grant.read),
        write=(*moved(grant.write), only_the_copy),
    )


def _holds(pattern: str, folder: str) -> bool:
    return pattern.startswith("/") and covers(pattern.rstrip("/").split("/"), folder.split("/"))


def also_delegating(grant: Grant, name: str, sources: Iterable[str]) -> Grant:
    """Let `name` stand for a delegate exactly if there is a source that makes it one."""
    others = (rule for rule in grant.delegates if rule.pattern != name)
    return replace(grant, delegates=(*(Rule(name, source) for source in sources), *others))


def widened_to_read(grant: Grant, folder: str, source: str) -> Grant:
    """For the user's own documents: lift the default limit to the workspace, for one folder."""
    written = (allowed for allowed in grant.read if not allowed.implicit)
    return replace(grant, read=(Allowlist((folder,), source), *written))


def in_origin(grant: Grant) -> Grant:
    """An isolated child's limits, as they would fall on the real workspace."""
    return replace(grant, workspace=grant.origin)


def if_it_could_write(grant: Grant) -> Grant:
    """To tell which paths a read-only agent's commands may change in a throwaway copy."""
    return replace(grant, read_only="")
