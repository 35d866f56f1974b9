"""What one profile gains and loses against another."""

from collections.abc import Iterator, Sequence
from math import inf
from typing import Literal

from msgspec import Struct

from remit.core.patterns import wildcard
from remit.core.tokens import spec_tokens
from remit.policy.containment import (
    Contains,
    command_contains,
    host_contains,
    intersection,
    is_covered,
    path_contains,
)
from remit.policy.grant import Grant
from remit.policy.limits import Allowlist, Rule
from remit.profiles.profile import Profile
from remit.profiles.resolved import Resolved
from remit.profiles.selection import Names, allow_rules, select
from remit.review.dry_run import DryRun, Route
from remit.review.replay import Replay
from remit.review.rules import RuleSet, describe

_ANYTHING = Allowlist(("*",), "")
_NOTHING = Allowlist((), "")


class Change(Struct, frozen=True):
    direction: Literal["wider", "narrower"]
    # "tools", or the rule's key.
    rule: str
    # The tool or pattern, if the rule is a list. For a cap, its old and new amounts.
    item: str
    # The delegates below which it changed.
    through: Route = ()


class Comparison(Struct, frozen=True):
    old: str
    new: str
    gained: list[str]
    lost: list[str]
    changes: list[Change]
    tokens_before: int
    tokens_after: int
    prompt_changed: bool
    widens: bool
    replay: Replay | None = None


class _Side(Struct, frozen=True):
    resolved: Resolved
    names: Names


def compare(before: DryRun, old: Profile, after: DryRun, new: Profile) -> Comparison:
    olds, news = _sides(before, old), _sides(after, new)
    changes = []
    for route in dict.fromkeys([*olds, *news]):
        if route in olds and route in news:
            was, now = olds[route], news[route]
            changes += [Change("wider", *each, route) for each in _more(was, now)]
            changes += [Change("narrower", *each, route) for each in _more(now, was)]
            changes += _changed_caps(was.resolved.grant, now.resolved.grant, route)
        elif route[:-1] in olds and route[:-1] in news:
            direction: Literal["wider", "narrower"] = "wider" if route in news else "narrower"
            changes.append(Change(direction, "delegates", route[-1], route[:-1]))
    first, second = olds[()].resolved, news[()].resolved
    return Comparison(
        old.source,
        new.source,
        [tool_id for tool_id in second.grant.tools if tool_id not in first.grant.tools],
        [tool_id for tool_id in first.grant.tools if tool_id not in second.grant.tools],
        changes,
        sum(spec_tokens(tool.spec) for tool in first.tools),
        sum(spec_tokens(tool.spec) for tool in second.tools),
        first.system_prompt != second.system_prompt,
        any(change.direction == "wider" for change in changes),
    )


def _sides(dry_run: DryRun, profile: Profile) -> dict[Route, _Side]:
    top = dry_run.resolve(profile)
    # A delegate that cannot be found here may be there on another machine.
    unknown = dry_run.resolve(Profile("unknown", tools=[]))
    below = {
        route: c if isinstance(c, Resolved) else unknown for route, c in dry_run.delegated(top)
    }
    return {
        route: _Side(each, dry_run.catalogue(each.profile).names)
        for route, each in ({(): top} | below).items()
    }


def _more(was: _Side, now: _Side) -> Iterator[tuple[str, str]]:
    """Yield all that `now` may do and `was` may not."""
    old, new = was.resolved.grant, now.resolved.grant
    yield from (("tools", tool_id) for tool_id in new.tools if tool_id not in old.tools)
    yield from _more_unlisted(was, now)
    for rule in ("read_only", "no_network", "confirm_writes"):
        if getattr(old, rule) and not getattr(new, rule):
            yield rule, ""
    if new.unconfined and not old.unconfined:
        yield "unconfined", ""
    yield from _allowed("paths.read", old.read, new.read, path_contains)
    if not new.read_only:
        yield from _allowed("paths.write", old.write, new.write, path_contains)
        yield from _lifted("paths.protect", old.protect, new.protect + new.hide, path_contains)
    yield from _lifted("paths.hide", old.hide, new.hide, path_contains)
    if not new.no_network:
        yield from _allowed("hosts", old.hosts, new.hosts or (_ANYTHING,), host_contains)
        yield from _permitted("private_hosts", old.private_hosts, new.private_hosts, host_contains)
        yield from _permitted("secrets", old.secrets, new.secrets, secret_contains)
    yield from _permitted("paths.reveal", old.reveal, new.reveal, path_contains)
    yield from _permitted("pass_env", old.pass_env, new.pass_env, wildcard)
    yield from _more_commands(old, new)
    yield from _lifted_rules(was, now)


def secret_contains(outer: str, inner: str) -> bool:
    (name, _, hosts), (other, _, host) = outer.partition(" "), inner.partition(" ")
    return name == other and host_contains(hosts, host)


def _changed_caps(old: Grant, new: Grant, route: Route) -> Iterator[Change]:
    for rule in ("max_tokens", "max_cost"):
        before, after = (cap.amount if (cap := each.cap(rule)) else inf for each in (old, new))
        if before != after:
            item = " -> ".join("none" if n == inf else f"{n:,.12g}" for n in (before, after))
            yield Change("wider" if after > before else "narrower", rule, item, route)


def _lifted_rules(was: _Side, now: _Side) -> Iterator[tuple[str, str]]:
    """A rule matters only for the tools that `now` has, or could get from a server."""
    grant = now.resolved.grant
    kept = RuleSet(grant.rules, {**was.names, **now.names})
    listed = (rule.pattern for rule in allow_rules(now.resolved.profile))
    open_ended = [pattern for pattern in listed if _is_open_ended(pattern, now.names)]

    def is_reached(tool: str) -> bool:
        if tool in now.names:
            return tool in grant.tools
        return any(_overlap(tool, pattern) or "::" not in tool for pattern in open_ended)

    for rule in was.resolved.grant.rules:
        if any(is_reached(t) and not kept.covers(rule, t) for t in kept.named(rule.tools)):
            yield "rules", describe(rule)


def _permitted(
    key: str, old: Sequence[Allowlist], new: Sequence[Allowlist], contains: Contains
) -> Iterator[tuple[str, str]]:
    """For a permission, having no list allows nothing."""
    return _allowed(key, old or (_NOTHING,), new or (_NOTHING,), contains)


def _more_commands(old: Grant, new: Grant) -> Iterator[tuple[str, str]]:
    if "tool::shell_exec" not in new.tools and not new.delegates:
        return
    # What a list that asks does not name can still run, after approval.
    allowed = [each for each in new.commands_allow if not each.asks] or [_ANYTHING]
    unasked = new.commands_allow or (_ANYTHING,)
    always_asks = any(rule.pattern == "*" for rule in new.commands_ask)
    for was in old.commands_allow:
        if not (was.asks and always_asks):
            now = unasked if was.asks else allowed
            yield from _allowed("commands.allow", [was], now, command_contains)
    yield from _lifted("commands.deny", old.commands_deny, new.commands_deny, command_contains)
    stopping = new.commands_ask + new.commands_deny
    for key, pattern in _lifted("commands.ask", old.commands_ask, stopping, command_contains):
        # An `ask` pattern that leaves an allowlist is refused from then on.
        if all(any(_overlap(pattern, p) for p in each.patterns) for each in allowed):
            yield key, pattern


def _overlap(first: str, second: str) -> bool:
    """Tell whether one command could match both patterns."""
    a, b = (each.partition("*")[0].rstrip() for each in (first, second))
    return a.startswith(b) or b.startswith(a)


def _more_unlisted(was: _Side, now: _Side) -> Iterator[tuple[str, str]]:
    """Patterns count too where their tools are unknown, as an MCP server's are in CI."""
    old = [rule.pattern for rule in allow_rules(was.resolved.profile)]
    new = [rule.pattern for rule in allow_rules(now.resolved.profile)]
    open_ended = [p for p in new if _is_open_ended(p, now.names)]
    yield from (("tools", p) for p in dict.fromkeys(open_ended) if not is_covered(p, old, wildcard))
    denied = [rule.pattern for rule in now.resolved.grant.deny]
    for pattern in dict.fromkeys(rule.pattern for rule in was.resolved.grant.deny):
        reachable = any(_overlap(pattern, p) or "::" not in pattern + p for p in open_ended)
        if (
            reachable
            and _is_open_ended(pattern, was.names)
            and not is_covered(pattern, denied, wildcard)
        ):
            yield "deny", pattern


def _is_open_ended(pattern: str, names: Names) -> bool:
    could_be_served = pattern == "*" or (pattern.startswith("mcp::") and "*" in pattern)
    return could_be_served or not select(pattern, names)


def _allowed(
    key: str, old: Sequence[Allowlist], new: Sequence[Allowlist], contains: Contains
) -> Iterator[tuple[str, str]]:
    """Every list must allow a thing, so each old list needs one new list that lies within it."""
    for was in old:
        beyond = [
            [p for p in now.patterns if not is_covered(p, was.patterns, contains)] for now in new
        ]
        if all(beyond):
            shown = [p for p in intersection(new, contains) if any(p in each for each in beyond)]
            yield from ((key, pattern) for pattern in shown or min(beyond, key=len))
            return


def _lifted(
    key: str, old: Sequence[Rule], new: Sequence[Rule], contains: Contains
) -> Iterator[tuple[str, str]]:
    kept = [rule.pattern for rule in new]
    written = dict.fromkeys(rule.pattern for rule in old if not rule.implicit)
    yield from ((key, pattern) for pattern in written if not is_covered(pattern, kept, contains))
