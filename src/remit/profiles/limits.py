"""A profile's fields as `Limits`."""

from collections.abc import Iterator, Mapping, Sequence
from functools import reduce
from typing import Any

import msgspec
from msgspec.structs import replace

from remit.policy.limits import (
    NO_PERMISSIONS,
    PERMISSIONS,
    WORKSPACE_ONLY,
    Allowlist,
    CallRule,
    Cap,
    Limits,
    Rule,
    meet,
)
from remit.policy.paths import allowed_path, hidden_paths
from remit.policy.protected import implicit_rules
from remit.profiles.profile import Profile
from remit.profiles.selection import rules_of

# What a profile has for each of these fields if it does not set it.
_DEFAULTS = replace(NO_PERMISSIONS, read=(WORKSPACE_ONLY,), write=(WORKSPACE_ONLY,))
_DEFAULTED = ("read", "write", *PERMISSIONS)


def profile_limits(profile: Profile, workspace: str, warnings: list[str]) -> Limits:
    limits = _stated(profile, workspace)
    if profile.audit_database:
        where = profile.origin.where("audit_database")
        warnings.append(f"{where}: `audit_database` counts only in a policy.")
    if untrusted := [each.source for each in profile.lineage() if not each.origin.trusted]:
        return meet(limits, _untrusted(limits, untrusted[0], warnings))
    return limits


def _stated(profile: Profile, workspace: str) -> Limits:
    """The meet of the profile's own limits and those of all that it extends."""
    own = _own(profile, workspace)
    parents = [_stated(parent, workspace) for parent in profile.parents]
    # A parent that says nothing has the default, which another parent cannot widen.
    defaults = {
        field: getattr(_DEFAULTS, field)
        for field in _DEFAULTED
        if not _states(own, field) and len({_states(each, field) for each in parents}) == 2
    }
    return reduce(meet, [*parents, own, Limits(**defaults)])


def _states(limits: Limits, field: str) -> bool:
    return bool(getattr(limits, field) != getattr(Limits(), field))


def _own(profile: Profile, workspace: str) -> Limits:
    where = profile.origin.where

    def behavior(rule: str) -> str:
        return where(f"behavior.{rule}") if getattr(profile.behavior, rule) else ""

    def allowlist(key: str, patterns: Sequence[str] | None) -> tuple[Allowlist, ...]:
        return () if patterns is None else (Allowlist(tuple(patterns), where(key)),)

    def allowed_paths(access: str) -> tuple[Allowlist, ...]:
        given = _paths(profile, access)
        return allowlist(f"paths.{access}", given and [allowed_path(p, workspace) for p in given])

    def forbidden_paths(key: str, patterns: Sequence[str]) -> tuple[Rule, ...]:
        rules = rules_of(profile, key, patterns)
        return tuple(Rule(f, r.source) for r in rules for f in hidden_paths(r.pattern, workspace))

    read, write = allowed_paths("read"), allowed_paths("write")
    hide = forbidden_paths("paths.hide", profile.paths.hide)
    # Being allowed to read everything is no limit.
    narrowing: list[Allowlist | Rule] = [*hide, *write, *(r for r in read if "/" not in r.patterns)]
    files = [] if profile.origin.scope in ("python", "builtin") else [profile.source]
    unconfined = where("unconfined") if profile.unconfined else ""
    reveal, secrets = profile.paths.reveal, profile.secrets
    return Limits(
        deny=tuple(rules_of(profile, "deny", profile.deny)),
        read_only=behavior("read_only"),
        no_network=behavior("no_network"),
        confirm_writes=behavior("confirm_writes"),
        read=read,
        write=write,
        hide=hide,
        protect=implicit_rules(files, workspace, "the profile's own file")
        + forbidden_paths("paths.protect", profile.paths.protect),
        paths_limited=narrowing[0].source if narrowing else "",
        hosts=allowlist("hosts", profile.hosts),
        commands_allow=tuple(filter(None, [_allowed_commands(profile)])),
        commands_ask=tuple(rules_of(profile, "commands.ask", _asked_commands(profile))),
        commands_deny=tuple(rules_of(profile, "commands.deny", profile.commands.deny)),
        unconfined=None if profile.unconfined is None else unconfined,
        private_hosts=allowlist("private_hosts", profile.private_hosts) or None,
        reveal=allowlist("paths.reveal", reveal and _revealed(reveal, workspace)) or None,
        secrets=allowlist("secrets", None if secrets is None else _pairs(secrets)) or None,
        pass_env=allowlist("pass_env", profile.pass_env) or None,
        rules=tuple(_call_rules(profile)),
        caps=tuple(
            Cap(rule, amount, where(rule))
            for rule in ("max_tokens", "max_cost")
            if (amount := getattr(profile, rule))
        ),
    )


def _revealed(patterns: Sequence[str], workspace: str) -> list[str]:
    return [allowed_path(pattern, workspace) for pattern in patterns]


def _pairs(secrets: Mapping[str, Sequence[str]]) -> list[str]:
    return [f"{name} {host}" for name, hosts in secrets.items() for host in hosts]


def _call_rules(profile: Profile) -> Iterator[CallRule]:
    def tests(written: Mapping[str, Any]) -> tuple[tuple[str, str], ...]:
        return tuple((name, msgspec.json.encode(test).decode()) for name, test in written.items())

    for number, written in enumerate(profile.rules, 1):
        from remit.policy.conditions import check_tests

        rule = CallRule(
            outcome="deny" if written.deny else "ask",
            tools=written.deny or written.ask,
            exempt=written.exempt,
            when=tests(written.when),
            unless=tests(written.unless),
            after=written.after,
            reason=written.reason,
            source=profile.origin.where("rules", str(number)),
        )
        check_tests(rule)
        yield rule


def _paths(profile: Profile, access: str) -> Sequence[str] | None:
    def listed(field: str) -> list[str] | None:
        given = [getattr(each, field) for each in (profile.paths, *profile.capabilities)]
        if all(patterns is None for patterns in given):
            return None
        return [pattern for patterns in given for pattern in patterns or ()]

    read, write = listed("read"), listed("write")
    if access == "write":
        return write
    if read is None:
        outside = [p for p in write or () if p.startswith(("/", "~", ".."))]
        return [".", *outside] if outside else None
    own = [folder for each in profile.capabilities for folder in each.also_read]
    return list(dict.fromkeys(read + (write or []) + own))


def _allowed_commands(profile: Profile) -> Allowlist | None:
    commands, source = profile.commands, profile.origin.where("commands.allow")
    if commands.allow is None:
        return None
    return Allowlist((*commands.allow, *_asked_commands(profile)), source, "*" in commands.ask)


def _asked_commands(profile: Profile) -> Sequence[str]:
    """Beside an allowlist, a bare `*` asks only about what the list does not name."""
    commands = profile.commands
    listed = commands.allow is not None and "*" not in commands.allow
    return [pattern for pattern in commands.ask if pattern != "*" or not listed]


def _untrusted(asked: Limits, source: str, warnings: list[str]) -> Limits:
    """An untrusted file may narrow the defaults, and never widen them."""
    outside = any(p.startswith("/") for each in asked.read + asked.write for p in each.patterns)
    lists = {
        "private_hosts": asked.private_hosts,
        "paths.reveal": asked.reveal,
        "secrets": asked.secrets,
        "pass_env": asked.pass_env,
    }
    wider = {
        "unconfined": asked.unconfined,
        **{name: any(each.patterns for each in given or ()) for name, given in lists.items()},
        "paths outside the workspace": outside,
    }
    if names := [name for name, present in wider.items() if present]:
        warnings.append(f"{source} gets no {' and no '.join(names)} until you run `remit trust`.")
    fence = (Allowlist((".",), f"{source} is untrusted; see `remit trust`"),) if outside else ()
    return replace(NO_PERMISSIONS, read=fence, write=fence)
