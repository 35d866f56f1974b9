"""Tell whether one pattern matches all that another does. Where that is unclear, it does not."""

from collections.abc import Callable, Sequence

from remit.core.patterns import covers, wildcard
from remit.policy.limits import Allowlist

type Contains = Callable[[str, str], bool]


def path_contains(outer: str, inner: str) -> bool:
    """Both are a grant's patterns: absolute, or relative to one workspace."""
    if outer == "/":
        return True
    if outer.startswith("/") != inner.startswith("/"):
        return False
    wide, narrow = ([n for n in each.split("/") if n not in ("", ".")] for each in (outer, inner))
    # `**` may be no folder, or more folders than the other pattern has names.
    return all(
        covers(wide, [part for name in narrow for part in (["*"] * n if name == "**" else [name])])
        for n in (0, 1, len(wide) + 1)
    )


def host_contains(outer: str, inner: str) -> bool:
    return any(wildcard(each, inner.lower()) for each in (outer.lower(), f"{outer.lower()}:*"))


def command_contains(outer: str, inner: str) -> bool:
    return wildcard(outer, inner) or outer == f"{inner} *"


def intersection(lists: Sequence[Allowlist], contains: Contains) -> list[str]:
    """The patterns that every list allows."""
    patterns = dict.fromkeys(pattern for each in lists for pattern in each.patterns)
    return [p for p in patterns if all(is_covered(p, each.patterns, contains) for each in lists)]


def is_covered(pattern: str, patterns: Sequence[str], contains: Contains) -> bool:
    return any(contains(outer, pattern) for outer in patterns)
