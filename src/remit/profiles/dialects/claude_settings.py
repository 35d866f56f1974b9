"""The limits in Claude Code's `settings.json` files, which bind its agents."""

import os
import re
from pathlib import Path
from typing import Any

from remit.core.errors import ConfigError
from remit.core.folders import xdg_home
from remit.profiles.dialects.allowlists import could_overlap
from remit.profiles.dialects.claude_modes import Mode, apply_mode
from remit.profiles.dialects.draft import Draft, strings, table
from remit.profiles.dialects.hooks import read_hooks
from remit.profiles.dialects.lists import allowed_patterns, denied_tools, entries, split_rule
from remit.profiles.dialects.paths import denied_glob
from remit.profiles.document import Document
from remit.profiles.fields import MAX_PATTERN, check_length
from remit.profiles.settings_files import SettingsFiles, merge
from remit.profiles.tool_names import CLAUDE, EDITS, SHELL

MANAGED = (Path("/etc/claude-code"), Path("/Library/Application Support/ClaudeCode"))
# In one file, so that those of three files fit in one list of a profile.
MAX_ALLOW_RULES = 600
_READS = ("Read", "Grep", "Glob", "LS")
_EDITS = ("Edit", "Write", "MultiEdit")
# A rule on one of Bash's other arguments, such as `Bash(run_in_background:true)`.
_BASH_ARGUMENT = re.compile(r"(run_in_background|description)\s*:|timeout\s*:(?!\*$)")


def settings_stacks(agent: Document, settings: SettingsFiles) -> list[list[Document]]:
    names = ("managed-settings.json", "managed-settings.d/*.json")
    return settings.stacks(
        agent.path,
        user=[_users_folder() / "settings.json"],
        project=[".claude/settings.json", ".claude/settings.local.json"],
        managed=[folder / name for folder in MANAGED for name in names],
    )


def apply_settings(draft: Draft, stack: list[Document], modes: list[Mode], workspace: Path) -> None:
    """`modes` are the agent's own, which come before the settings' `defaultMode`."""
    merged = draft.reading(merge(stack))
    modes = _modes(merged, modes)
    can_ask = all(mode.name != "dontAsk" for mode in modes)
    only_managed = merged.values.get("allowManagedPermissionRulesOnly")
    allow_rules: list[str] = []
    for document in stack:
        file, root = draft.reading(document), _root(document.path, workspace)
        is_managed = any(map(document.path.is_relative_to, MANAGED))
        for effect in ("deny", "ask"):
            for rule in _rules(file, effect):
                at = f"permissions.{effect}/{rule}"
                _apply_rule(file, rule, effect == "ask" and can_ask, root, at)
        if is_managed or not only_managed:
            # `/docs` there is not the workspace's, which is the only place that could be allowed.
            allowed = _rules(file, "allow")
            allow_rules += [r for r in allowed if root == "." or not re.match(r"\w+\(/", r)]
        if is_managed or merged.values.get("disableAllHooks") is not True:
            read_hooks(file, "hooks", CLAUDE)
        _read_servers(file)
    for mode in modes:
        apply_mode(draft, mode, allow_rules)
    if table(merged.values.get("sandbox")).get("enabled") and draft.has(SHELL):
        _read_sandbox(merged, stack, allow_rules)


def _users_folder() -> Path:
    return xdg_home("CLAUDE_CONFIG_DIR", ".claude")


def _root(file: Path, workspace: Path) -> str:
    """The folder that one leading slash stands for in a file's rules."""
    if file.parent == _users_folder():
        return str(file.parent)
    project = file.parent.parent
    is_above = file.name == "settings.json" and workspace.is_relative_to(project)
    return os.path.relpath(project, workspace) if is_above else "."


def _modes(settings: Draft, own: list[Mode]) -> list[Mode]:
    permissions = table(settings.values.get("permissions"))
    default = str(permissions.get("defaultMode") or "auto")
    modes = own or [Mode(default, settings.locate("permissions.defaultMode"))]
    switches = {"auto": "disableAutoMode", "bypassPermissions": "disableBypassPermissionsMode"}
    for mode, switch in switches.items():
        for at, holder in ((f"permissions.{switch}", permissions), (switch, settings.values)):
            if holder.get(switch) == "disable":
                asking = Mode("default", settings.locate(at))
                modes = [asking if each.name == mode else each for each in modes]
    return modes


def _rules(file: Draft, effect: str) -> list[str]:
    permissions, key = file.values.get("permissions") or {}, f"permissions.{effect}"
    rules: Any = permissions.get(effect) or [] if isinstance(permissions, dict) else None
    if isinstance(rules, str):
        rules = entries(rules)
    if not isinstance(rules, list) or not all(isinstance(rule, str) for rule in rules):
        raise ConfigError(f"{file.where(key)}: `{key}` must be a list of rules.")
    if effect == "allow":
        # Claude Code saves each command that a user approves, however long. Fewer is narrower.
        return [rule for rule in rules if len(rule) < MAX_PATTERN][:MAX_ALLOW_RULES]
    check_length(len(rules), key, file.where(key))
    return rules


def _apply_rule(file: Draft, rule: str, asks: bool, root: str, at: str) -> None:
    name, scope = split_rule(rule)
    tools = denied_tools(name, CLAUDE)
    # These two rules cover every tool of their kind.
    tools += {"Edit": EDITS, "Read": CLAUDE["grep"]}.get(name, ())
    if not any(map(file.has, tools)) and not (file.has(SHELL) and name in _READS + _EDITS):
        return
    if scope == "*":
        (file.ask if asks else file.deny)(tools, at)
    elif name == "Bash" and not _BASH_ARGUMENT.match(scope):
        command = re.sub(r":\*$", " *", scope.removeprefix("command:"))
        file.add("commands.ask" if asks else "commands.deny", [command], at)
    elif name in _EDITS and asks:
        file.ask(tools, at)
    elif name in _READS + _EDITS:
        # A `!` rule is an exception to the others, and leaving it out is narrower.
        paths = [] if scope.startswith("!") else [_denied_path(scope, root)]
        file.add("paths.hide" if name in _READS else "paths.protect", paths, at)
    elif name in ("Agent", "Task") and not re.match(r"(model|isolation|run_in_\w+)\s*:", scope):
        file.limit_subagents([(scope, False, at)])
    elif asks:
        file.ask(tools, at)
    else:
        file.remove(tools, at, f"`{rule}` has no equivalent")


def _denied_path(pattern: str, root: str) -> str:
    if pattern.startswith("//"):
        return denied_glob(pattern[1:])
    return denied_glob(root + pattern if pattern.startswith("/") else pattern)


def _read_servers(file: Draft) -> None:
    def patterns(key: str) -> list[str]:
        """A server given by its address or command could have any name here."""
        listed = file.values[key] if isinstance(file.values[key], list) else [None]
        names = (
            each if isinstance(each, str) else table(each).get("serverName") for each in listed
        )
        return [f"mcp::{name}::*" if name else "mcp::*" for name in names]

    for key in file.values.keys() & {"deniedMcpServers", "disabledMcpjsonServers"}:
        file.deny(filter(file.has, patterns(key)), key)
    if file.values.get(key := "allowedMcpServers") is not None:
        file.keep_mcp_tools([each for each in patterns(key) if each != "mcp::*"], key)


def _read_sandbox(merged: Draft, stack: list[Document], allow_rules: list[str]) -> None:
    """Claude Code's sandbox joins the lists of all the files."""
    scopes = (scope for name, scope in map(split_rule, allow_rules) if name == "WebFetch")
    allowed = [host for scope in scopes for host in allowed_patterns("webfetch", scope)]
    denied: list[str] = []
    for document in stack:
        file, sandbox = merged.reading(document), table(document.values.get("sandbox"))
        allowed += strings(table(sandbox.get("network")).get("allowedDomains"))
        denied += strings(table(sandbox.get("network")).get("deniedDomains"))
        base = str(document.path.parent) if document.path.parent == _users_folder() else "."
        for key, field in (("denyRead", "paths.hide"), ("denyWrite", "paths.protect")):
            paths = strings(table(sandbox.get("filesystem")).get(key))
            placed = (p if p.startswith(("/", "~")) else f"{base}/{p}" for p in paths)
            file.add(field, map(denied_glob, placed), f"sandbox.filesystem.{key}")
    hosts = [host for host in allowed if not any(could_overlap(host, each) for each in denied)]
    if "*" not in hosts:
        merged.allow_only("hosts", hosts, "sandbox.enabled")
