"""Combine the allowlists of several files into the one of each kind that a profile has."""

from collections.abc import Sequence

from remit.core.patterns import wildcard
from remit.policy.containment import command_contains, host_contains, is_covered, path_contains

# Not a profile's field: the commands that need no approval, where every other one does.
APPROVED = "commands.approved"
_CONTAINS = {
    "tools": wildcard,
    "hosts": host_contains,
    "paths": path_contains,
    "commands": command_contains,
}


def intersect(lists: Sequence[Sequence[str]], field: str) -> list[str]:
    """The patterns that every list allows."""
    contains = _CONTAINS[field.partition(".")[0]]
    patterns = dict.fromkeys(pattern for each in lists for pattern in each)
    exact = [(set(each), each) for each in lists]
    return [
        pattern
        for pattern in patterns
        if all(pattern in known or is_covered(pattern, each, contains) for known, each in exact)
    ]


def could_overlap(one: str, other: str) -> bool:
    """Tell whether some text could match both `*` patterns. Where that is unclear, it could."""
    if "*" not in one or "*" not in other:
        return command_contains(one, other) or command_contains(other, one)
    starts = [pattern.partition("*")[0].rstrip() for pattern in (one, other)]
    ends = [pattern.rpartition("*")[2] for pattern in (one, other)]
    return max(starts, key=len).startswith(min(starts, key=len)) and (
        max(ends, key=len).endswith(min(ends, key=len))
    )


def command_rules(
    commands: dict[str, list[str]], approved: list[list[str]] | None
) -> dict[str, list[str]]:
    """Return `commands` in Remit's terms, where an `ask` pattern also allows what it matches."""
    allow, ask = commands.get("allow"), commands.get("ask", [])
    unasked = None if approved is None else intersect(approved, "commands")
    if "*" in ask:
        unasked, ask = [], [pattern for pattern in ask if pattern != "*"]
    if allow is None or "*" in allow:
        # Beside an allowlist, `*` asks about whatever the list does not name.
        rules = {"ask": ask} if unasked is None else {"ask": [*ask, "*"]}
        return {"deny": commands.get("deny", []), **rules} | ({"allow": unasked} if unasked else {})
    inside = [pattern for pattern in ask if is_covered(pattern, allow, command_contains)]
    # These would widen the allowlist, so the allowed patterns that they touch ask in their place.
    outside = [pattern for pattern in ask if pattern not in inside]
    asked = inside + [
        pattern
        for pattern in allow
        if any(could_overlap(pattern, each) for each in outside)
        or (unasked is not None and not is_covered(pattern, unasked, command_contains))
    ]
    return commands | {
        "allow": [p for p in allow if p not in asked],
        "ask": [*dict.fromkeys(asked)],
    }
