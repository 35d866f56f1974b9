"""Codex's two ways to describe its sandbox: `sandbox_mode`, and named permission profiles."""

import os
from pathlib import Path
from typing import Any

from remit.core.errors import ConfigError
from remit.profiles.dialects.allowlists import could_overlap
from remit.profiles.dialects.draft import Draft, strings, table
from remit.profiles.dialects.paths import allowed_path, denied_glob
from remit.profiles.settings_files import merge, section
from remit.profiles.typos import letters

_MODES = {letters(mode): mode for mode in ("read-only", "workspace-write", "danger-full-access")}
# Each built-in permission profile, and its access to the workspace.
_BUILT_IN = {":read-only": "read", ":workspace": "write"}
_WORKSPACE = (":workspace_roots", ":project_roots", ":cwd")


def read_sandbox(draft: Draft, workspace: Path) -> bool:
    """Tell whether the settings choose a sandbox at all."""
    modes, named = draft.keys("sandbox_mode", "sandbox"), draft.keys("default_permissions")
    options = table(draft.take("sandbox_workspace_write"))
    for key in modes:
        written = table(draft.values[key]).get("mode", draft.values[key])
        if not (mode := _MODES.get(letters(str(written)))):
            known = ", ".join(_MODES.values())
            raise ConfigError(f"{draft.where(key)}: `{key}` must be one of {known}.")
        _apply_mode(draft, mode, key)
    for key in named:
        _apply_permissions(draft, key, workspace)
    if options.get("network_access") is False:
        draft.turn_on("no_network", "sandbox_workspace_write.network_access")
    if options.get("writable_roots"):
        draft.note("sandbox_workspace_write.writable_roots", "only the workspace is writable.")
    proxy = table(table(draft.values.get("features")).get("network_proxy"))
    if proxy and proxy.get("enabled") is not False:
        _limit_hosts(draft, proxy, "features.network_proxy")
    return bool(modes or named)


def apply_default_sandbox(draft: Draft, project_folders: list[Path]) -> None:
    """Codex writes only in a project that its user has trusted."""
    projects = table(draft.values.get("projects"))
    levels = [table(projects.get(str(folder))).get("trust_level") for folder in project_folders]
    if next(filter(None, reversed(levels)), None) == "trusted":
        _apply_mode(draft, "workspace-write", "name")
    else:
        draft.note(
            "name", "with no `sandbox_mode`, it is read-only until Codex trusts the project."
        )
        _apply_mode(draft, "read-only", "name")


def _apply_mode(draft: Draft, mode: str, at: str) -> None:
    if mode == "danger-full-access":
        draft.note(at, "commands stay in the sandbox.")
        return
    if mode == "read-only":
        draft.turn_on("read_only", at)
    has_network = table(draft.values.get("sandbox_workspace_write")).get("network_access") is True
    if mode == "read-only" or not has_network:
        draft.turn_on("no_network", at)


def _apply_permissions(draft: Draft, key: str, workspace: Path) -> None:
    name, defined = str(draft.values[key]), table(draft.take("permissions"))
    if name == ":danger-full-access":
        _apply_mode(draft, "danger-full-access", key)
        return
    chain: list[str] = []
    while name and name not in _BUILT_IN:
        if name not in defined or name in chain:
            problem = "extends itself" if name in chain else "is not defined"
            raise ConfigError(f"{draft.where(key)}: [permissions.{name}] {problem}.")
        chain.insert(0, name)
        name = str(table(defined[name]).get("extends", ""))
    merged = merge([section(draft.document, "permissions", each) for each in chain])
    profile, at = draft.reading(merged), draft.locate(key)
    filesystem = table(merged.values.get("filesystem"))
    access = _access_by_path(filesystem, _BUILT_IN.get(name, "deny"), workspace)
    for field, enough in (("paths.read", ("read", "write")), ("paths.write", ("write",))):
        allowed = [allowed_path(path) for path in access if access[path] in enough]
        if field == "paths.write" and not any(allowed):
            draft.turn_on("read_only", at)
        elif "." not in allowed:
            draft.allow_only(field, filter(None, allowed), at)
    for path in (path for path in access if path != "." and access[path] != "write"):
        # Nothing outside the workspace is writable anyway.
        if access[path] != "read" or not path.startswith(("/", "~")):
            field = "paths.protect" if access[path] == "read" else "paths.hide"
            profile.add(field, [denied_glob(path)], "filesystem")
    network = table(merged.values.get("network"))
    if network.get("enabled") is not True:
        draft.turn_on("no_network", at)
    elif network.get("mode") == "limited":
        profile.note("network.mode", "commands cannot be held to some HTTP methods, so get none.")
        profile.turn_on("no_network", "network.mode")
    else:
        _limit_hosts(profile, network, "network")


def _access_by_path(filesystem: dict[str, Any], base: str, workspace: Path) -> dict[str, Any]:
    """From each path, as `./name` if it is in the workspace, to `read`, `write` or `deny`."""
    found: dict[str, Any] = {}
    for root, value in filesystem.items():
        folder = "/" if root == ":root" else str(workspace) if root in _WORKSPACE else root
        # The other special names are the system's and temporary folders.
        if folder.startswith(":") or root == "glob_scan_max_depth":
            continue
        for name, access in (value if isinstance(value, dict) else {".": value}).items():
            path = os.path.normpath(os.path.join(workspace, os.path.expanduser(folder), name))
            found[path] = access
    # The workspace has the access of the nearest folder at or above it.
    above = [path for path in found if workspace.is_relative_to(path)]
    own = found[max(above, key=len)] if above else base
    # `:workspace` names the workspace itself, so it is nearer than any folder above.
    own = base if base == "write" and str(workspace) not in found else own
    inside = f"{workspace}/"
    return {".": own} | {
        "./" + path.removeprefix(inside) if path.startswith(inside) else path: access
        for path, access in found.items()
        if path not in above
    }


def _limit_hosts(draft: Draft, network: dict[str, Any], at: str) -> None:
    allowed, denied = (strings(network.get(key)) for key in ("allowed_domains", "denied_domains"))
    for domain, verdict in table(network.get("domains")).items():
        (allowed if verdict == "allow" else denied).append(domain)
    if not (allowed or denied):
        return
    denied = _host_patterns(denied)
    # A profile has no list of denied hosts, so an allowed pattern that could match one goes too.
    hosts = [h for h in _host_patterns(allowed) if not any(could_overlap(h, d) for d in denied)]
    if "*" not in hosts:
        draft.allow_only("hosts", hosts, at)


def _host_patterns(domains: list[str]) -> list[str]:
    """`**.example.com` is that host and those below it."""
    return [
        pattern
        for domain in map(str.lower, domains)
        for pattern in ([domain[3:], domain[1:]] if domain.startswith("**.") else [domain])
    ]
