"""What a review needs to know of `rules`: how one reads, and whether one covers another."""

from collections.abc import Iterable, Iterator
from functools import cache
from typing import Any

import msgspec

from remit.core.patterns import wildcard
from remit.policy.containment import is_covered
from remit.policy.decisions import describe_conditions
from remit.policy.limits import CallRule, Rule
from remit.profiles.dialects.allowlists import could_overlap
from remit.profiles.resolve import denied_tools
from remit.profiles.selection import Names

_LOWER_BOUNDS = ("minimum", "exclusiveMinimum", "minLength", "minItems")
_UPPER_BOUNDS = ("maximum", "exclusiveMaximum", "maxLength", "maxItems")


def describe(rule: CallRule) -> str:
    exempt = f" except {', '.join(rule.exempt)}" if rule.exempt else ""
    return f"{rule.outcome} {', '.join(rule.tools)}{exempt}{describe_conditions(rule)}"


def as_written(rule: CallRule) -> dict[str, Any]:
    fields = {
        rule.outcome: rule.tools,
        "exempt": rule.exempt,
        "when": {name: msgspec.json.decode(test) for name, test in rule.when},
        "unless": {name: msgspec.json.decode(test) for name, test in rule.unless},
        "after": rule.after,
        "reason": rule.reason,
    }
    return {key: value for key, value in fields.items() if value}


class RuleSet:
    """A grant's rules, with their patterns matched against one catalogue."""

    def __init__(self, rules: Iterable[CallRule], names: Names) -> None:
        self._rules = list(rules)
        self._same = {_meaning(rule) for rule in self._rules}
        self._names = names
        self.named = cache(self._named)

    def _named(self, patterns: tuple[str, ...]) -> list[str]:
        """Tool ids, and the patterns that could name tools which are not known here."""
        found: list[str] = []
        for pattern in patterns:
            ids = denied_tools((Rule(pattern, ""),), self._names, [])
            open_ended = "*" in pattern and not pattern.startswith(("tool::", "memory::"))
            found += [*ids, pattern] if open_ended or not ids else ids
        return found

    def binding(self, tool: str) -> Iterator[CallRule]:
        return (rule for rule in self._rules if self.binds(rule, tool))

    def binds(self, rule: CallRule, tool: str) -> bool:
        """`tool` may be a pattern, which is bound only if none of its tools could be exempt."""
        return is_covered(tool, self.named(rule.tools), wildcard) and not any(
            could_overlap(tool, each) or ("*" in tool and "::" not in each)
            for each in self.named(rule.exempt)
        )

    def covers(self, rule: CallRule, tool: str) -> bool:
        """Tell whether some rule surely stops every call of a tool that `rule` stops."""
        is_own = _meaning(rule) in self._same and tool in self.named(rule.tools)
        return is_own or any(
            (own.outcome == "deny" or rule.outcome == "ask")
            and (not own.after or self._starts_as_soon(own, rule))
            and _implies(rule.when, own.when)
            and (not own.unless or bool(rule.unless and _implies(own.unless, rule.unless)))
            for own in self.binding(tool)
        )

    def _starts_as_soon(self, own: CallRule, rule: CallRule) -> bool:
        triggers = self.named(own.after)
        theirs = self.named(rule.after)
        return bool(theirs) and all(is_covered(each, triggers, wildcard) for each in theirs)


def _meaning(rule: CallRule) -> tuple[object, ...]:
    return rule.outcome, rule.tools, rule.exempt, rule.when, rule.unless, rule.after


def _implies(given: Iterable[tuple[str, str]], wanted: Iterable[tuple[str, str]]) -> bool:
    """Tell whether arguments that pass the given tests surely pass the wanted ones."""
    tests = dict(given)
    return all(
        name in tests and _within(msgspec.json.decode(tests[name]), msgspec.json.decode(test))
        for name, test in wanted
    )


def _within(inner: Any, outer: Any) -> bool:
    if isinstance(inner, list):
        return all(_within(each, outer) for each in inner)
    if isinstance(outer, list):
        return any(_within(inner, each) for each in outer)
    if isinstance(inner, str) and isinstance(outer, str):
        return wildcard(outer, inner)
    if isinstance(inner, dict) and isinstance(outer, dict):
        return inner.keys() == outer.keys() and all(
            _is_as_strict(keyword, inner[keyword], outer[keyword]) for keyword in outer
        )
    return _is_same(inner, outer)


def _is_as_strict(keyword: str, inner: Any, outer: Any) -> bool:
    if keyword in _LOWER_BOUNDS:
        return bool(inner >= outer)
    return bool(inner <= outer) if keyword in _UPPER_BOUNDS else _is_same(inner, outer)


def _is_same(first: Any, second: Any) -> bool:
    # To Python, `true` equals 1.
    return msgspec.json.encode(first) == msgspec.json.encode(second)
