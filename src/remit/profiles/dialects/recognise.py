"""Tell which product a file is for, when it is named by its path."""

from itertools import pairwise
from typing import Any

from remit.profiles.dialects.draft import spells, table
from remit.profiles.dialects.lists import ALLOW_KEYS, DENY_KEYS
from remit.profiles.document import Document
from remit.profiles.selection import GROUPS
from remit.profiles.tool_names import CLAUDE, COPILOT
from remit.profiles.typos import letters

_FOLDERS = {
    (".remit", "profiles"): "remit",
    ("remit", "profiles"): "remit",
    ("gptme", "profiles"): "gptme",
    (".claude", "agents"): "claude",
    (".github", "agents"): "copilot",
    (".github", "chatmodes"): "copilot",
    (".copilot", "agents"): "copilot",
    (".codex", "agents"): "codex",
    **{
        (top, name): "opencode" for top in (".opencode", "opencode") for name in ("agent", "agents")
    },
}
_SUFFIXES = {"claude": ".md", "copilot": ".md", "opencode": ".md", "codex": ".toml"}
_KEYS = {
    "claude": ("permissionMode", "maxTurns", "mcpServers", "hooks", "initialPrompt", "isolation"),
    "copilot": (
        "mcp-servers",
        "handoffs",
        "argument-hint",
        "user-invocable",
        "disable-model-invocation",
        "infer",
        "target",
    ),
    "codex": ("developer_instructions", "sandbox_mode", "model_reasoning_effort"),
}
_REMITS_KEYS = {"extends", "delegates", "unconfined", "private_hosts", "tool_budget", "pin"}
_OFTEN_REMITS = ("tools", "paths", "hosts", "commands", "max_turns", "system_prompt", "model")
# With no list of tools, these are all that tells a file from Remit's, where "all" is far more.
_COSMETIC_KEYS = {"temperature": "opencode", "color": "claude", "skills": "claude"}
_LIST_KEYS = ("tools", "allowedtools", "disallowedtools")
_ONLY_CLAUDES = CLAUDE.keys() - GROUPS.keys()
_ONLY_COPILOTS = COPILOT.keys() - CLAUDE.keys() - GROUPS.keys()
# Copilot has `shell` and `browser` too, and opencode has `patch`.
_ONLY_REMITS = GROUPS.keys() - {"read", "shell", "browser", "patch"}


def recognise(document: Document) -> str:
    """A product's own folder decides; then the file's name; then its keys and tool names."""
    folders, values = document.path.parts[:-1], document.values
    if document.suffix == ".toml" and isinstance(values.get("agent"), dict):
        return "agentos"
    for pair in reversed(list(pairwise(folders))):
        dialect = _FOLDERS.get(pair)
        if dialect and _SUFFIXES.get(dialect, document.suffix) == document.suffix:
            return dialect
    if document.path.name.lower().endswith((".agent.md", ".chatmode.md")):
        return "copilot"
    names = [n for key in values if letters(key) in _LIST_KEYS for n in _names(values[key])]
    if any("::" in name for name in names) or not _REMITS_KEYS.isdisjoint(values):
        return "remit"
    # A collection is often sorted into folders by product.
    hints = (name.lower().lstrip(".").removesuffix("-code") for name in reversed(folders[-3:]))
    hint = next((name for name in hints if _SUFFIXES.get(name) == document.suffix), None)
    if document.suffix == ".toml":
        return "codex" if any(key in values for key in _KEYS["codex"]) else hint or "remit"
    return (hint or _by_keys(document, names)) if document.suffix == ".md" else "remit"


def _by_keys(document: Document, names: list[str]) -> str:
    values = document.values
    if any("/" in name or name.lower() in _ONLY_COPILOTS for name in names):
        return "copilot"
    is_claudes = any(name.lower() in _ONLY_CLAUDES or "mcp__" in name for name in names)
    if any(map(_is_only_remits, names)) and not is_claudes:
        return "remit"
    if values.get("mode") in ("subagent", "primary", "all"):
        return "opencode"
    if is_claudes:
        return "claude"
    if any(isinstance(item, list | dict) for item in table(values.get("tools")).values()):
        return "claude"
    if any(_holds_rules(values.get(key)) for key in ("tools", "permission", "permissions")):
        return "remit" if names else "opencode"
    for dialect in ("claude", "copilot"):
        if any(key in values for key in _KEYS[dialect]):
            return dialect
    if any(spells(key, DENY_KEYS + ALLOW_KEYS) for key in table(values.get("capabilities"))):
        return "claude"
    if "behavior" in values or "deny" in values:
        return "remit"
    # Remit's models are `provider:name`.
    if isinstance(model := values.get("model"), str | list) and ":" not in model:
        return "opencode" if "/" in model else "claude"
    hint = next((key for key in _COSMETIC_KEYS if key in values), None)
    if hint and values.keys().isdisjoint(_OFTEN_REMITS):
        document.warnings.append(
            f"{document.origin.where(hint)}: `{hint}` marks this as another product's file, so it "
            "gets that product's tools. In `.remit/profiles/` it would get all of Remit's."
        )
        return _COSMETIC_KEYS[hint]
    could_be_remits = (n for n in names if n.lower() in GROUPS or "_" in n or "*" in n)
    if set(could_be_remits) == {"Read"}:
        document.warnings.append(
            f"{document.origin.where('tools')}: `Read` is taken as Claude Code's, which only reads "
            "a file. Write `read` for Remit's group, which also lists and searches."
        )
        return "claude"
    return "remit"


def _holds_rules(value: Any) -> bool:
    items = value if isinstance(value, list) else []
    return isinstance(value, dict) or any("effect" in table(item) for item in items)


def _names(value: Any) -> list[str]:
    items = value if isinstance(value, list) else [value]
    parts = (part for item in items if isinstance(item, str) for part in item.split(","))
    return [words[0] for part in parts if (words := part.partition("(")[0].split())]


def _is_only_remits(name: str) -> bool:
    return name.lower() in _ONLY_REMITS or name.startswith(("file_", "shell_", "python_"))
