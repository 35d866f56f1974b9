"""Which agents a model may start, where another product's file limits that."""

from collections.abc import Sequence

from msgspec import Struct

from remit.core.errors import ConfigError
from remit.core.patterns import wildcard


class SubagentRule(Struct, frozen=True):
    pattern: str
    allowed: bool
    source: str


class Invocation(Struct, frozen=True):
    # The names by which other agents' files refer to this one.
    names: tuple[str, ...] = ()
    # In each list the last match wins, and every list must allow a subagent.
    subagents: tuple[tuple[SubagentRule, ...], ...] = ()
    # Where it is written that a model may start this agent only if its own file lists it.
    only_if_listed: str = ""


def check_start(parents: Sequence[Invocation], name: str, child: Invocation) -> None:
    """Raise `ConfigError` unless an agent with these ancestors may start `child`."""
    names = {each.lower() for each in (name, *child.names)}
    is_listed = False
    for rules in (rules for parent in parents for rules in parent.subagents):
        matching = [r for r in rules if any(wildcard(r.pattern.lower(), each) for each in names)]
        if matching and not matching[-1].allowed:
            others = ", ".join(rule.pattern for rule in rules if rule.allowed)
            hint = f" Give one of these as the profile: {others}." if others else ""
            raise ConfigError(f"{matching[-1].source} does not let it start '{name}'.{hint}")
        is_listed |= any(rule.pattern.lower() in names for rule in matching)
    if child.only_if_listed and not is_listed:
        raise ConfigError(f"{child.only_if_listed} keeps other agents from starting '{name}'.")
