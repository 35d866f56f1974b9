"""Gather a profile's limits, and its parent agent's, into a `Grant` that has no tools yet."""

import os
from collections.abc import Callable, Sequence

from msgspec.structs import replace

from remit.policy.grant import BUILT_IN, Allowlist, Grant, Rule
from remit.profiles.profile import Profile
from remit.profiles.selection import deny_rules, rules_of

WORKSPACE = Allowlist((".",), BUILT_IN)
# The source of the rule that protects each profile's file.
OWN_FILE = "the profile's own file"
type Lists = tuple[Allowlist, ...]


def gather_limits(
    profile: Profile, workspace: str, parent: Grant | None, warnings: list[str]
) -> Grant:
    lineage = profile.lineage()

    def behavior(rule: str) -> str:
        having = (each for each in lineage if getattr(each.behavior, rule))
        return next((each.origin.where(f"behavior.{rule}") for each in having), "")

    def rules(key: str, patterns: Callable[[Profile], Sequence[str]]) -> tuple[Rule, ...]:
        return tuple(rule for each in lineage for rule in rules_of(each, key, patterns(each)))

    def paths(access: str) -> Lists:
        found = _lists(profile, f"paths.{access}", lambda each: _paths(each, access), (WORKSPACE,))
        return tuple(
            Allowlist(tuple(_allowed_path(p, workspace) for p in each.patterns), each.source)
            for each in found
        )

    read, write = paths("read"), paths("write")
    hide = tuple(
        Rule(form, rule.source)
        for rule in rules("paths.hide", lambda each: each.paths.hide)
        for form in hidden_paths(rule.pattern, workspace)
    )
    # Being allowed to read everything is no limit.
    narrowing: list[Allowlist | Rule] = [*hide, *write, *(r for r in read if "/" not in r.patterns)]
    grant = Grant(
        profile=profile.name,
        source=profile.source,
        trusted=all(each.origin.trusted for each in lineage),
        workspace=workspace,
        deny=tuple(deny_rules(profile)),
        read_only=behavior("read_only"),
        no_network=behavior("no_network"),
        confirm_writes=behavior("confirm_writes"),
        unconfined=_unconfined(profile),
        read=read or (() if parent else (WORKSPACE,)),
        write=write or (() if parent else (WORKSPACE,)),
        hide=hide,
        protect=tuple(
            Rule(form, OWN_FILE)
            for each in lineage
            if each.origin.scope not in ("python", "builtin")
            for form in hidden_paths(each.source, workspace)
        ),
        paths_limited=narrowing[0].source if narrowing else "",
        hosts=_lists(profile, "hosts", lambda each: each.hosts),
        private_hosts=_lists(
            profile, "private_hosts", lambda each: each.private_hosts, (Allowlist((), BUILT_IN),)
        ),
        commands_allow=tuple(filter(None, map(_allowed_commands, lineage))),
        commands_ask=rules("commands.ask", _asked_commands),
        commands_deny=rules("commands.deny", lambda each: each.commands.deny),
        delegates=rules("delegates", lambda each: each.delegates),
    )
    if untrusted := [each.source for each in lineage if not each.origin.trusted]:
        grant = _within_defaults(grant, untrusted[0], warnings)
    if parent:
        grant = _below(grant, parent)
    bound = grant.read_only or grant.no_network or grant.paths_limited or grant.hosts
    if grant.unconfined and bound:
        warnings.append(
            f"{grant.unconfined}: commands stay in the sandbox, since only it can hold read_only, "
            "no_network, paths and hosts."
        )
        grant = replace(grant, unconfined="")
    return grant


def _lists(
    profile: Profile,
    key: str,
    own: Callable[[Profile], Sequence[str] | None],
    default: Lists = (),
) -> Lists:
    """Collect the lineage's allowlists, all of which must allow a thing."""
    inherited = [_lists(parent, key, own, default) for parent in profile.parents]
    found = tuple(dict.fromkeys(each for lists in inherited for each in lists))
    if (patterns := own(profile)) is not None:
        return (*found, Allowlist(tuple(patterns), profile.origin.where(key)))
    # A parent that says nothing has the default, which another parent cannot widen.
    return found if all(inherited) or not found else found + default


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


def _unconfined(profile: Profile) -> str:
    if profile.unconfined is not None:
        return profile.origin.where("unconfined") if profile.unconfined else ""
    return _unconfined(profile.parents[0]) if len(profile.parents) == 1 else ""


def _allowed_path(pattern: str, workspace: str) -> str:
    """Symlinks in the workspace are not followed, since an agent could have made them."""
    path = _relative(_absolute(pattern, workspace), workspace)
    return _relative(os.path.realpath(path), workspace) if path.startswith("/") else path


def hidden_paths(pattern: str, workspace: str) -> list[str]:
    """A bare name is hidden at any depth, as in `.gitignore`, and so is a symlink's target."""
    path = _absolute(pattern, workspace)
    forms = [_relative(path, workspace), _relative(os.path.realpath(path), workspace)]
    if "/" not in pattern.rstrip("/") and pattern.rstrip("/") not in ("", ".", "..", "~"):
        forms = [f"**/{forms[0]}", *(form for form in forms if form != forms[0])]
    return list(dict.fromkeys(forms))


def _absolute(pattern: str, workspace: str) -> str:
    return os.path.normpath(os.path.join(workspace, os.path.expanduser(pattern)))


def _relative(path: str, workspace: str) -> str:
    return "." if path == workspace != "/" else path.removeprefix(f"{workspace}/")


def _within_defaults(grant: Grant, source: str, warnings: list[str]) -> Grant:
    """An untrusted file may narrow the defaults, and never widen them."""
    outside = any(p.startswith("/") for each in grant.read + grant.write for p in each.patterns)
    asked = {
        "unconfined": grant.unconfined,
        "private_hosts": any(each.patterns for each in grant.private_hosts),
        "paths outside the workspace": outside,
    }
    if not (wider := [name for name, present in asked.items() if present]):
        return grant
    warnings.append(f"{source} gets no {' and no '.join(wider)} until you run `remit trust`.")
    fence = (Allowlist((".",), f"{source} is untrusted; see `remit trust`"),) if outside else ()
    return replace(
        grant, unconfined="", private_hosts=(), read=grant.read + fence, write=grant.write + fence
    )


def _below(child: Grant, parent: Grant) -> Grant:
    """Bind a child by every limit of its parent."""
    both_private = child.private_hosts and parent.private_hosts
    return replace(
        child,
        deny=parent.deny + child.deny,
        read_only=parent.read_only or child.read_only,
        no_network=parent.no_network or child.no_network,
        confirm_writes=parent.confirm_writes or child.confirm_writes,
        unconfined=parent.unconfined and child.unconfined,
        read=parent.read + child.read,
        write=parent.write + child.write,
        hide=parent.hide + child.hide,
        protect=parent.protect + child.protect,
        paths_limited=parent.paths_limited or child.paths_limited,
        hosts=parent.hosts + child.hosts,
        private_hosts=parent.private_hosts + child.private_hosts if both_private else (),
        commands_allow=parent.commands_allow + child.commands_allow,
        commands_ask=parent.commands_ask + child.commands_ask,
        commands_deny=parent.commands_deny + child.commands_deny,
        depth=parent.depth + 1,
        # What a writing parent leaves in its copy comes back as a patch.
        throwaway=parent.throwaway and bool(parent.read_only or not child.read_only),
        origin=parent.origin,
        apart=parent.apart,
    )
