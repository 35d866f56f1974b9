"""`Limits`, and `meet`: the one way in which two sets of limits combine."""

from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

BUILT_IN = "built into Remit"


class Rule(Struct, frozen=True):
    """One pattern, and where it was written (`reviewer.md:5`)."""

    pattern: str
    source: str
    # Remit added it, and no profile says so.
    implicit: bool = False


class Allowlist(Struct, frozen=True):
    """One profile's list. A grant holds several, and every one must allow a thing."""

    patterns: tuple[str, ...]
    source: str
    # For commands: what the list does not name needs approval, in place of being refused.
    asks: bool = False
    # Remit added it, and no profile says so.
    implicit: bool = False


class CallRule(Struct, frozen=True, kw_only=True):
    """One entry of a profile's `rules`."""

    outcome: Literal["deny", "ask"]
    tools: tuple[str, ...]
    # Among those, the tools that it does not bind.
    exempt: tuple[str, ...] = ()
    # Argument names with their tests, each as JSON so that a rule can be hashed.
    when: tuple[tuple[str, str], ...] = ()
    unless: tuple[tuple[str, str], ...] = ()
    after: tuple[str, ...] = ()
    reason: str = ""
    source: str
    # The machine's policy wrote it, so only a person may answer its question.
    policy: bool = False


class Cap(Struct, frozen=True):
    """The most that a run and its descendants may use."""

    rule: Literal["max_turns", "max_tokens", "max_cost"]
    amount: float
    source: str


WORKSPACE_ONLY = Allowlist((".",), BUILT_IN, implicit=True)


class Limits(Struct, frozen=True, kw_only=True):
    """What a profile, a parent agent or a host forbids. `Limits()` forbids nothing.

    Path patterns are absolute, or relative to the workspace; see `patterns.covers`.
    """

    deny: tuple[Rule, ...] = ()
    # A policy's `tools`. Unlike a parent's, they cap delegates too.
    only_tools: tuple[Allowlist, ...] = ()
    rules: tuple[CallRule, ...] = ()
    caps: tuple[Cap, ...] = ()

    # Each holds where it was written, and is empty when the rule is off.
    read_only: str = ""
    no_network: str = ""
    confirm_writes: str = ""
    # No command leaves the sandbox, not even with approval where there is none.
    confined: str = ""

    read: tuple[Allowlist, ...] = ()
    # A path is writable only if it is readable too.
    write: tuple[Allowlist, ...] = ()
    hide: tuple[Rule, ...] = ()
    # Readable but never writable, on top of `protected.PROTECTED`.
    protect: tuple[Rule, ...] = ()
    # Where a profile set `paths`; empty when only the defaults apply.
    paths_limited: str = ""
    # Other users' folders, which no link from the workspace to a virtual environment or a
    # repository may open.
    apart: tuple[str, ...] = ()

    hosts: tuple[Allowlist, ...] = ()
    # The only private hosts that even an approval or a setting can open.
    only_private_hosts: tuple[Allowlist, ...] = ()

    commands_allow: tuple[Allowlist, ...] = ()
    commands_ask: tuple[Rule, ...] = ()
    commands_deny: tuple[Rule, ...] = ()

    # The limits of each policy that can cause a question, or that bind the user's settings too.
    policies: tuple[Limits, ...] = ()

    # Permissions, which an agent lacks unless its profile gives them. An empty value forbids one,
    # and `None` leaves it to the other side of a `meet`.
    unconfined: str | None = None
    private_hosts: tuple[Allowlist, ...] | None = None
    # Secret files that may be read as they are.
    reveal: tuple[Allowlist, ...] | None = None
    # Each pattern is a variable's name, a space, and a host that may receive its value.
    secrets: tuple[Allowlist, ...] | None = None
    # Variables that commands get as they are.
    pass_env: tuple[Allowlist, ...] | None = None

    @property
    def commands_limited(self) -> str:
        """Where a profile set `commands`; empty when none did."""
        rules = self.commands_allow or self.commands_deny or self.commands_ask
        return rules[0].source if rules else ""

    @property
    def hosts_limited(self) -> str:
        """Where a profile set `hosts`; empty when none did."""
        return self.hosts[0].source if self.hosts else ""

    @property
    def sandbox_rules(self) -> dict[str, str]:
        """The rules that only a sandbox can hold a program to, with where each was written."""
        rules = {
            "read_only": self.read_only,
            "no_network": self.no_network,
            "paths": self.paths_limited,
            "hosts": self.hosts_limited,
            "unconfined": self.confined,
        }
        return {rule: source for rule, source in rules.items() if source}


PERMISSIONS = ("unconfined", "private_hosts", "reveal", "secrets", "pass_env")
NO_PERMISSIONS = Limits(unconfined="", private_hosts=(), reveal=(), secrets=(), pass_env=())


def meet[L: Limits](first: L, second: Limits) -> L:
    """Return what both allow. Whatever else `first` holds, such as a grant's tools, is kept.

    The order of the two decides only whose source a refusal names when both forbid a thing.
    """
    changes = {}
    for field in Limits.__struct_fields__:
        ours, theirs = getattr(first, field), getattr(second, field)
        if ours is None or theirs is None:
            changes[field] = theirs if ours is None else ours
        elif field in PERMISSIONS and not (ours and theirs):
            changes[field] = ours and theirs
        elif isinstance(ours, tuple) and theirs:
            changes[field] = tuple(dict.fromkeys(ours + theirs))
        else:
            changes[field] = ours or theirs
    return replace(first, **changes)
