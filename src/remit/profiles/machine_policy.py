"""The machine's policy: profile files whose limits bind every run, and that no flag lifts."""

import os
from pathlib import Path

from msgspec.structs import replace

from remit.core.errors import ConfigError
from remit.policy.limits import Allowlist, Cap, Limits
from remit.profiles.library import Library, is_path
from remit.profiles.limits import profile_limits
from remit.profiles.profile import Profile
from remit.profiles.selection import allow_rules

FOLDER = "/etc/remit"
NAMES = ("policy.md", "policy.toml", "policy.yaml", "policy.yml")
VARIABLE = "REMIT_POLICY"
# These choose or grant something. Ignored, they would pass for limits.
_NOT_LIMITS = ("delegates", "model", "model_settings", "tool_budget", "pin")


def read_policies(library: Library) -> list[Profile]:
    """A file that is named and missing, or that is broken, is an error."""
    paths = [*_installed(), *filter(None, os.environ.get(VARIABLE, "").split(os.pathsep))]
    try:
        return [_read(Path(os.path.abspath(path)), library) for path in dict.fromkeys(paths)]
    except ConfigError as error:
        raise ConfigError(f"Nothing can run until the policy is mended. {error}") from None


def _installed() -> list[str]:
    try:
        return [f"{FOLDER}/{name}" for name in sorted(os.listdir(FOLDER)) if name.lower() in NAMES]
    except FileNotFoundError:
        return []
    except OSError as error:
        raise ConfigError(f"Cannot look for a policy in {FOLDER}: {error.strerror}.") from None


def _read(path: Path, library: Library, below: tuple[Path, ...] = ()) -> Profile:
    """A name in `extends` is a built-in's, since a user or a project could replace any other."""
    if path in below:
        raise ConfigError(f"{path} extends itself.")
    profile = library.parse(path)
    for key in _NOT_LIMITS:
        if key in profile.origin.lines:
            raise ConfigError(
                f"{profile.origin.where(key)}: a policy cannot limit `{key}`. Remove it."
            )
    parents = []
    for name in map(str, profile.extends):
        if is_path(name):
            parents.append(
                _read(Path(os.path.normpath(path.parent / name)), library, (*below, path))
            )
        elif isinstance(
            found := library.named(f"builtin:{name.removeprefix('builtin:')}"), Profile
        ):
            parents.append(found)
    return profile.with_parents(parents)


def audit_database(policies: list[Profile]) -> str | None:
    """The first policy that names one decides, so `REMIT_POLICY` cannot move an installed one's."""
    return next((each for policy in policies for each in policy.inherited("audit_database")), None)


def policy_limits(policy: Profile, workspace: str) -> Limits:
    """A policy limits only what it mentions."""
    limits, where = profile_limits(policy, workspace, []), policy.origin.where
    # Tools add up through `extends`, where a file that leaves them out must not add every one.
    listed = allow_rules(policy)
    tools = tuple(rule.pattern for rule in [each for each in listed if not each.implicit] or listed)
    turns = next(policy.inherited("max_turns"), None)
    own = Limits(
        read=limits.read,
        pass_env=limits.pass_env,
        confirm_writes=limits.confirm_writes,
        commands_ask=limits.commands_ask,
        commands_allow=limits.commands_allow,
    )
    return replace(
        limits,
        only_tools=() if "*" in tools else (Allowlist(tools, where("tools")),),
        rules=tuple(replace(rule, policy=True) for rule in limits.rules),
        caps=limits.caps + ((Cap("max_turns", turns, where("max_turns")),) if turns else ()),
        confined=where("unconfined") if limits.unconfined == "" else "",
        only_private_hosts=limits.private_hosts or (),
        policies=(own,),
    )
