"""Codex's custom agents: TOML in `.codex/agents/`. A file may hold any of Codex's settings."""

from typing import Any

from remit.core.errors import ConfigError
from remit.profiles.dialects.draft import Draft, spells, strings, table
from remit.profiles.dialects.lists import read_allowed, read_denied
from remit.profiles.dialects.names import CODEX
from remit.profiles.document import Document
from remit.profiles.fields import check_length
from remit.profiles.profile import Profile
from remit.profiles.typos import letters

_MODES = {letters(mode): mode for mode in ("read-only", "workspace-write", "danger-full-access")}


def read(document: Document) -> Profile:
    draft = Draft(document, "codex")
    switches = _switches(draft)
    read_allowed(draft, CODEX)
    _read_sandbox(draft)
    for name, at, value in switches:
        if value is False or table(value).get("enabled") is False:
            draft.deny(CODEX.get(name, ()), at)
    for key in draft.keys("web_search"):
        if draft.values[key] not in ("live", "cached", True):
            draft.deny(CODEX["web_search"], key)
    for key in draft.keys("approval_policy"):
        if draft.values[key] not in ("never", "on-request", "on-failure"):
            draft.turn_on("confirm_writes", key)
    for key in draft.keys("mcp_servers"):
        _read_servers(draft, key)
    read_denied(draft, CODEX)
    prompt = draft.text("developer_instructions") or draft.text("instructions")
    return draft.finish(prompt)


def _switches(draft: Draft) -> list[tuple[str, str, Any]]:
    """Each setting that can turn a tool off: the tool's name, the key, and its value."""
    tables = {"features": table(draft.take("features"))}
    # In Codex's settings, `tools` is a table of switches and holds no list.
    tools = draft.values.get("tools")
    if isinstance(tools, dict) and not any(isinstance(value, list) for value in tools.values()):
        tables["tools"] = draft.values.pop("tools")
    found = [(n, f"{key}.{n}", value) for key in tables for n, value in tables[key].items()]
    return [*found, ("multi_agent", "agents.enabled", draft.take("agents"))]


def _read_sandbox(draft: Draft) -> None:
    for name, value in draft.values.items():
        # In TOML, a key below a table's header belongs to that table.
        if any(spells(inner, ("sandbox_mode",)) for inner in table(value)):
            where = draft.where(f"{name}.sandbox_mode")
            raise ConfigError(f"{where}: move `sandbox_mode` above [{name}], or it limits nothing.")
    options = table(draft.take("sandbox_workspace_write"))
    for key in draft.keys("sandbox_mode", "sandbox"):
        written = table(draft.values[key]).get("mode", draft.values[key])
        if not (mode := _MODES.get(letters(str(written)))):
            modes = ", ".join(_MODES.values())
            raise ConfigError(f"{draft.where(key)}: `{key}` must be one of {modes}.")
        if mode == "danger-full-access":
            draft.note(key, "commands stay in the sandbox.")
            continue
        if mode == "read-only":
            draft.turn_on("read_only", key)
        if mode == "read-only" or options.get("network_access") is not True:
            draft.turn_on("no_network", key)
    if options.get("network_access") is False:
        draft.turn_on("no_network", "sandbox_workspace_write.network_access")
    if options.get("writable_roots"):
        draft.note("sandbox_workspace_write.writable_roots", "only the workspace is writable.")
    for key in draft.keys("default_permissions"):
        draft.note(key, "named permissions have no equivalent, so the narrowest apply.")
        draft.turn_on("read_only", key)
        draft.turn_on("no_network", key)


def _read_servers(draft: Draft, key: str) -> None:
    servers = table(draft.values[key])
    check_length(len(servers), key, draft.where(key))
    for server, value in servers.items():
        at, config = f"{key}.{server}", table(value)
        off = ["*"] if config.get("enabled") is False else strings(config.get("disabled_tools"))
        draft.deny([f"mcp::{server}::{tool}" for tool in off], at)
        draft.limit_server(server, config.get("enabled_tools"), at)
        draft.note(at, "no server is started from an agent file. Add it to your mcp.json.")
