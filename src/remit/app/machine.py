"""Fit a resolved grant to this machine: its secrets, what is installed, and its sandbox."""

import os
from collections.abc import Iterable, Sequence
from pathlib import Path

from msgspec.structs import replace

from remit.core.folders import xdg_home
from remit.core.settings import Settings
from remit.core.tool import Tool
from remit.policy.grant import BUILT_IN, Grant, Removal, Rule
from remit.profiles.limits import hidden_paths
from remit.store import sqlite_path

# Below the home folder.
CREDENTIALS = (
    ".aws",
    ".azure",
    ".cache/huggingface/stored_tokens",
    ".cache/huggingface/token",
    ".cargo/credentials",
    ".cargo/credentials.toml",
    ".claude.json",
    ".claude/.credentials.json",
    ".codex/auth.json",
    ".docker/config.json",
    ".git-credentials",
    ".gnupg",
    ".kube",
    ".local/share/keyrings",
    ".netrc",
    ".npmrc",
    ".password-store",
    ".pgpass",
    ".pypirc",
    ".ssh",
    "Library/Keychains",
)
# Below the XDG config folder.
CONFIG_CREDENTIALS = ("gcloud", "gh", "git/credentials", "remit/config.toml", "remit/mcp.json")
# Profiles are looked up here too, though the folder may hold ordinary code as well.
AGENT_FILES = ("agents/*.yaml", "agents/*.yml")
# Where a process's keys can be read.
PROCESS_SECRETS = ("/proc/**/environ", "/proc/**/mem", "/proc/**/cmdline", "/proc/kcore")


def guard_own_files(grant: Grant, settings: Settings, mcp_files: Iterable[Path]) -> Grant:
    """Hide credentials and Remit's store, and protect the files that configure this run."""
    folders, home, config = settings.folders, Path.home(), xdg_home("XDG_CONFIG_HOME", ".config")
    secret = [*(home / name for name in CREDENTIALS), *(config / n for n in CONFIG_CREDENTIALS)]
    hidden = [*map(str, secret), str(folders.data)]
    if settings.database and (database := sqlite_path(settings)):
        hidden.append(f"{database}*")
    hide = _rules(hidden, grant.workspace)
    if any(p == "/" or p.startswith(("/proc", "/*")) for r in grant.read for p in r.patterns):
        hide += [Rule(pattern, BUILT_IN) for pattern in PROCESS_SECRETS]
    loaded: list[str | Path] = [*settings.plugin_files, *mcp_files]
    protect = _rules([folders.config, folders.cache, config / "git", *loaded], grant.workspace)
    protect += [Rule(pattern, BUILT_IN) for pattern in AGENT_FILES]
    return replace(
        grant,
        hide=tuple(dict.fromkeys((*grant.hide, *hide))),
        protect=tuple(dict.fromkeys((*grant.protect, *protect))),
    )


def _rules(paths: Iterable[str | Path], workspace: str) -> list[Rule]:
    forms = (form for path in paths for form in hidden_paths(os.fspath(path), workspace))
    return [Rule(form, BUILT_IN) for form in forms]


def remove_tools(grant: Grant, removals: dict[str, Removal]) -> Grant:
    tools = {tool_id: rule for tool_id, rule in grant.tools.items() if tool_id not in removals}
    return replace(grant, tools=tools, removed=grant.removed | removals)


def close_sandbox_gap(
    grant: Grant, tools: Sequence[Tool], settings: Settings, warnings: list[str]
) -> Grant:
    """With no sandbox, a rule costs the tools that run programs; with no rule, each one asks."""
    running = [tool.id for tool in tools if tool.uses_sandbox and tool.id in grant.tools]
    if not running or grant.unconfined:
        return grant
    from remit.sandbox import gap, hard_rules

    if not (problem := gap(grant, settings)):
        return grant
    for rule, source in hard_rules(grant).items():
        warnings.append(f"{', '.join(running)} cannot be held to {rule} here. {problem}")
        removal = Removal(f"needs a sandbox. {problem}", rule, source)
        return remove_tools(grant, dict.fromkeys(running, removal))
    if settings.sandbox.in_container:
        return grant
    warnings.append(f"Each command will ask first, as it would run unconfined. {problem}")
    return replace(grant, unconfined="no sandbox works on this machine")
