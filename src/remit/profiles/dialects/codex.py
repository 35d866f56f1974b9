"""Codex's custom agents: TOML in `.codex/agents/`. A file may hold any of Codex's settings."""

from pathlib import Path
from typing import Any

from remit.core.errors import ConfigError
from remit.core.folders import xdg_home
from remit.profiles.dialects.codex_rules import read_command_rules
from remit.profiles.dialects.codex_sandbox import apply_default_sandbox, read_sandbox
from remit.profiles.dialects.common import finish
from remit.profiles.dialects.draft import Draft, spells, strings, table
from remit.profiles.dialects.hooks import read_hooks
from remit.profiles.dialects.lists import read_allowed, read_denied
from remit.profiles.document import Document
from remit.profiles.fields import check_length
from remit.profiles.profile import Profile
from remit.profiles.settings_files import SettingsFiles, merge, section
from remit.profiles.tool_names import CODEX, CODEX_HOOK_TOOLS

SYSTEM = Path("/etc/codex")
_FILES = ("config.toml", "hooks.json", "rules/*.rules")
# Remit has no such features, or always keeps these limits: a command gets no login shell, and
# only variables that are known to be harmless.
_ALREADY_KEPT = (
    *("allow_login_shell", "shell_environment_policy", "apps"),
    *("disable_paste_burst", "disable_response_storage"),
)


def read(document: Document, settings: SettingsFiles) -> Profile:
    draft = Draft(document, "codex")
    for key in _ALREADY_KEPT:
        draft.take(key)
    _check_sandbox_mode_is_at_the_top(draft)
    if _is_switches(draft.values.get("tools")):
        draft.take("tools")
    read_allowed(draft, CODEX)
    for path in settings.find(SYSTEM / "requirements.toml"):
        raise ConfigError(f"{path} limits Codex's agents, and Remit cannot honour it.")
    user = xdg_home("CODEX_HOME", ".codex")
    for stack in settings.stacks(
        document.path,
        user=[folder / name for folder in (SYSTEM, user) for name in _FILES],
        project=[f".codex/{name}" for name in _FILES],
        managed=[SYSTEM / "managed_config.toml"],
    ):
        _apply_stack(draft, stack, settings)
    for server in table(draft.values.get("mcp_servers")):
        at = f"mcp_servers.{server}"
        draft.note(at, "no server is started from an agent file. Add it to your mcp.json.")
    read_denied(draft, CODEX)
    return finish(draft, draft.text("developer_instructions") or draft.text("instructions"))


def _apply_stack(draft: Draft, stack: list[Document], settings: SettingsFiles) -> None:
    """In Codex an agent file cannot lift a limit of the session, so both sets of limits bind."""
    config = _with_profile(merge([each for each in stack if each.suffix == ".toml"]))
    _read_limits(draft.reading(config), settings.workspace)
    agent = draft.reading(_with_profile(merge([config, draft.document])))
    if not _read_limits(agent, settings.workspace):
        apply_default_sandbox(agent, settings.project_folders)
    for key in agent.values.keys() - {*agent.unused_keys()} | {"profile", "profiles"}:
        draft.take(key)
    has_hooks = table(config.values.get("features")).get("hooks") is not False
    for document in (*stack, draft.document):
        file = draft if document is draft.document else draft.reading(document)
        for key in file.keys("hooks") if has_hooks or file is draft else ():
            read_hooks(file, key, CODEX_HOOK_TOOLS)
        if document.suffix == ".rules":
            read_command_rules(file)


def _with_profile(config: Document) -> Document:
    """`profile` picks one of `profiles`, whose settings replace those at the top."""
    if (name := config.values.get("profile")) is None:
        return config
    if str(name) not in table(config.values.get("profiles")):
        raise ConfigError(f"{config.locate('profile')}: there is no [profiles.{name}].")
    return merge([config, section(config, "profiles", str(name))])


def _read_limits(draft: Draft, workspace: Path) -> bool:
    """Tell whether the settings choose a sandbox."""
    for name, at, value in _switches(draft):
        if value is False or table(value).get("enabled") is False:
            draft.deny(CODEX.get("web_search" if name == "web_search_request" else name, ()), at)
        elif name == "web_search" and table(value).get("allowed_domains") is not None:
            draft.remove(CODEX[name], f"{at}.allowed_domains", "a search cannot be held to domains")
        elif name == "rollout_budget" and table(value).get("enabled"):
            _read_budget(draft, at, value)
        elif name in ("multi_agent", "multi_agent_v2"):
            for limit in (key for key in table(value) if "max_" in key and "wait" not in key):
                why = f"`{limit}` has no equivalent in a profile"
                draft.remove(CODEX["multi_agent"], f"{at}.{limit}", why)
    for key in draft.keys("web_search"):
        if draft.values[key] not in ("live", "cached", "indexed", True):
            draft.deny(CODEX["web_search"], key)
    for key in draft.keys("approval_policy"):
        # These say only when Codex asks to leave its sandbox, which no command does here.
        policy = draft.values[key]
        if policy not in ("never", "on-request", "on-failure") and "granular" not in table(policy):
            draft.turn_on("confirm_writes", key)
    for key in draft.keys("mcp_servers"):
        _read_servers(draft, key, table(draft.values[key]))
    for name, plugin in table(draft.take("plugins")).items():
        _read_servers(draft, f"plugins.{name}.mcp_servers", table(table(plugin).get("mcp_servers")))
    return read_sandbox(draft, workspace)


def _read_budget(draft: Draft, at: str, budget: dict[str, Any]) -> None:
    """Codex weighs tokens by their kind. Here each counts as the heaviest, and at least as one."""
    limit = budget.get("limit_tokens")
    weights = [budget.get(f"{kind}_token_weight", 1) for kind in ("sampling", "prefill")]
    if not all(isinstance(each, int | float) and each >= 0 for each in weights):
        raise ConfigError(f"{draft.where(at)}: the weights of `{at}` must be numbers from 0 up.")
    draft.limit_tokens(int(limit // max(1, *weights)) if type(limit) is int else limit, at)


def _is_switches(tools: Any) -> bool:
    """In Codex's settings, `tools` is a table of switches. People also write lists there."""
    return isinstance(tools, dict) and not any(isinstance(each, list) for each in tools.values())


def _switches(draft: Draft) -> list[tuple[str, str, Any]]:
    """Each setting that can turn a tool off: the tool's name, the key, and its value."""
    tables = {"features": draft.take("features"), "tools": draft.values.get("tools")}
    found = [(n, f"{key}.{n}", value) for key in tables for n, value in table(tables[key]).items()]
    return [*found, ("multi_agent", "agents", draft.take("agents"))]


def _check_sandbox_mode_is_at_the_top(draft: Draft) -> None:
    """In TOML, a key below a table's header belongs to that table."""
    for name, value in draft.values.items():
        if any(spells(inner, ("sandbox_mode",)) for inner in table(value)):
            where = draft.where(f"{name}.sandbox_mode")
            raise ConfigError(f"{where}: move `sandbox_mode` above [{name}], or it limits nothing.")


def _read_servers(draft: Draft, key: str, servers: dict[str, Any]) -> None:
    check_length(len(servers), key, draft.where(key))
    for server, value in servers.items():
        at, config = f"{key}.{server}", table(value)
        off = ["*"] if config.get("enabled") is False else strings(config.get("disabled_tools"))
        tools = {name: table(each) for name, each in table(config.get("tools")).items()}
        off += [name for name in tools if tools[name].get("enabled") is False]
        draft.deny([f"mcp::{server}::{tool}" for tool in off], at)
        modes = {name: tools[name].get("approval_mode") for name in tools}
        modes["*"] = config.get("default_tools_approval_mode", config.get("approval_mode"))
        for name, mode in modes.items():
            if mode in ("writes", "auto"):
                draft.turn_on("confirm_writes", at)
            elif mode not in ("approve", None):
                draft.ask([f"mcp::{server}::{name}"], at)
    draft.limit_servers({name: table(servers[name]).get("enabled_tools") for name in servers}, key)
