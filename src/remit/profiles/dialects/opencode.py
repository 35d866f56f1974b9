"""opencode's agents: Markdown in `.opencode/agents/`. Everything is allowed unless it says not."""

import os
from pathlib import Path

from remit.core.folders import xdg_home
from remit.profiles.dialects.claude import read_claudes_keys
from remit.profiles.dialects.common import finish, read_disabled
from remit.profiles.dialects.draft import Draft, spells, table
from remit.profiles.dialects.lists import ALLOW_KEYS, read_allowed, read_denied
from remit.profiles.dialects.opencode_permissions import (
    Permission,
    permission,
    restrict,
    written_permissions,
)
from remit.profiles.document import Document
from remit.profiles.profile import Profile
from remit.profiles.settings_files import SettingsFiles, merge, parse_settings, section
from remit.profiles.tool_names import CLAUDE, OPENCODE, OPENCODE_EDITS, all_of

MANAGED = (Path("/etc/opencode"), Path("/Library/Application Support/opencode"))
_FILES = ("opencode.json", "opencode.jsonc")


def read(document: Document, settings: SettingsFiles) -> Profile:
    draft = Draft(document, "opencode")
    tools = [value for key, value in draft.values.items() if spells(key, ALLOW_KEYS)]
    if all(isinstance(value, dict) for value in tools):
        draft.add("tools", all_of(OPENCODE), "name")
    else:
        # In a list, `edit` is one tool, and `write` another.
        read_allowed(draft, OPENCODE | OPENCODE_EDITS)
    own = _read_agent(draft, [])
    for stack in filter(None, _settings_stacks(document, settings)):
        _apply_settings(draft, stack)
    # opencode's own default. `read: true` and `"*": allow` lift it, but are seldom meant to.
    if not any(each.tool == "read" and ".env" in each.pattern for each in own):
        at = draft.locate("name")
        restrict(draft, [Permission("read", each, "deny", at) for each in ("*.env", "*.env.*")])
    read_claudes_keys(draft, CLAUDE)
    read_denied(draft, OPENCODE)
    return finish(draft, document.body if document.body.strip() else draft.text("prompt"))


def _settings_stacks(agent: Document, settings: SettingsFiles) -> list[list[Document]]:
    folder = xdg_home("XDG_CONFIG_HOME", ".config") / "opencode"
    user = [folder / name for name in ("config.json", *_FILES)]
    if path := os.environ.get("OPENCODE_CONFIG"):
        user.append(settings.workspace / path)
    last = list(MANAGED)
    if path := os.environ.get("OPENCODE_CONFIG_DIR"):
        last.insert(0, settings.workspace / path)
    stacks = settings.stacks(
        agent.path,
        user,
        project=[*_FILES, *(f".opencode/{name}" for name in _FILES)],
        managed=[folder / name for folder in last for name in _FILES],
    )
    if inline := os.environ.get("OPENCODE_CONFIG_CONTENT"):
        document = parse_settings(inline, Path("OPENCODE_CONFIG_CONTENT"))
        # Applied both with and without it, since it cannot loosen the managed files.
        stacks += [[*stack, document] for stack in stacks]
    return stacks


def _apply_settings(draft: Draft, stack: list[Document]) -> None:
    """The rules for every agent come first, then this agent's own, which may lift them."""
    config = draft.reading(merge(stack, appended="permissions"))
    path = str(draft.document.path.with_suffix(""))
    entries = [
        section(file, key, name)
        for file in stack
        for key in ("agent", "agents", "mode")
        for name in table(file.values.get(key))
        if path.endswith(f"/{name}")
    ]
    agent = draft.reading(merge([*entries, draft.document], appended="permissions"))
    _read_agent(agent, _in_order(_switches(config), written_permissions(config)))
    draft.only_if_listed = agent.only_if_listed
    servers = table(config.values.get("mcp"))
    for name, server in (servers | table(servers.get("servers"))).items():
        if table(server).get("enabled") is False or table(server).get("disabled") is True:
            config.deny([f"mcp::{name}::*"], f"mcp.{name}")
    if "subagent_depth" in config.values:
        why = "`subagent_depth` has no equivalent in a profile"
        config.remove(OPENCODE["task"], "subagent_depth", why)


def _read_agent(draft: Draft, for_every_agent: list[Permission]) -> list[Permission]:
    """Apply an agent's limits, and return its own rules."""
    switches = _switches(draft)
    # A later rule can turn one on again in opencode, but the author said no to this tool.
    for each in (each for each in switches if each.action == "deny"):
        draft.deny(OPENCODE_EDITS.get(each.tool) or OPENCODE.get(each.tool, ()), each.at)
    own = _in_order(switches, written_permissions(draft))
    restrict(draft, for_every_agent + own)
    _limit_servers(draft, for_every_agent + own)
    draft.limit_turns("steps", "maxSteps")
    read_disabled(draft)
    if draft.values.get("mode") == "primary":
        draft.only_if_listed = draft.where("mode")
    return own


def _switches(draft: Draft) -> list[Permission]:
    """The `tools` map, which is the older way to write permissions."""
    switches = []
    for key in draft.keys(*ALLOW_KEYS):
        for name, is_on in table(draft.values[key]).items():
            if isinstance(is_on, list | dict):
                draft.note(key, f"`{key}.{name}` is not true or false, so every tool is denied.")
                draft.deny(["*"], key)
            switches.append(permission(draft, name, "*", is_on, f"{key}.{name}"))
    return switches


def _in_order(switches: list[Permission], written: list[Permission]) -> list[Permission]:
    """A tool that both name keeps its place in the `tools` map, as it does in opencode."""
    by_tool: dict[str, list[Permission]] = {}
    for each in switches:
        tool = "edit" if each.tool in ("write", "patch") else each.tool
        by_tool[tool] = [each._replace(tool=tool)]
    rest: list[Permission] = []
    for each in written:
        (rest if each.ordered else by_tool.get(each.tool, rest)).append(each)
    return [each for rules in (*by_tool.values(), rest) for each in rules]


def _limit_servers(draft: Draft, permissions: list[Permission]) -> None:
    """A rule that denies or asks about everything spares the MCP tools that later rules allow."""
    defaults = [number for number, each in enumerate(permissions) if each.tool == "*"]
    if not defaults or permissions[defaults[-1]][1:3] == ("*", "allow"):
        return
    built_in = ("*", *OPENCODE, *OPENCODE_EDITS)
    later = permissions[defaults[-1] :]
    allowed = [each.tool for each in later if each.action == "allow" and each.tool not in built_in]
    spared = [f"mcp::{tool.replace('_', '::', 1)}" for tool in allowed]
    if later[0][1:3] == ("*", "ask"):
        draft.ask_about_mcp_tools(
            later[0].at, unless=[each for each in spared if each.count("::") == 2]
        )
    else:
        draft.keep_mcp_tools(spared, later[0].at)
