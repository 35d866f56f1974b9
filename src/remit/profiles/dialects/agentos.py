"""AgentOS's `agents/<name>/agent.toml`. Its function ids are Remit's tool ids."""

from typing import Any

from msgspec.structs import replace

from remit.profiles.dialects.common import finish
from remit.profiles.dialects.draft import Draft, strings, table
from remit.profiles.document import Document
from remit.profiles.profile import Profile
from remit.profiles.settings_files import SettingsFiles


def read(document: Document, settings: SettingsFiles) -> Profile:
    agent = table(document.values.get("agent"))
    # `system_prompt` is written below `[agent.resources]`, so TOML puts it in that table.
    inner = table(agent.get("resources")) | table(agent.get("capabilities"))
    values = document.values | agent | inner
    for section in ("agent", "resources", "capabilities"):
        values.pop(section, None)
    lines = {_own_key(key): line for key, line in document.origin.lines.items()}
    origin = replace(document.origin, lines=lines)
    draft = Draft(replace(document, values=values, origin=origin), "agentos")

    # A capability that is not written is not held.
    for key in draft.keys("functions") or draft.keys("tools"):
        for name in strings(values[key]):
            if "::" in name or name == "*":
                draft.add("tools", [name], f"{key}/{name}")
            else:
                draft.no_equivalent(name, f"{key}/{name}")
    key, hosts = _capability(draft, "network_hosts")
    if not hosts:
        draft.turn_on("no_network", key)
    elif "*" not in hosts:
        draft.allow_only("hosts", hosts, key)
    key, scopes = _capability(draft, "memory_scopes")
    # Remit's memories are shared by all of a user's agents.
    if not {"*", "shared.*"} & set(scopes):
        draft.deny(["memory::*"], key)
    # No run may pass the hour's figure, however long it takes.
    for key in draft.keys("max_tokens_per_hour"):
        draft.limit_tokens(draft.values[key], key)
    return finish(draft, draft.text("system_prompt"))


def _capability(draft: Draft, name: str) -> tuple[str, list[str]]:
    key = next(iter(draft.keys(name)), name)
    value: Any = draft.values.get(key)
    return key, strings(value)


def _own_key(key: str) -> str:
    return key.removeprefix("agent.").removeprefix("resources.").removeprefix("capabilities.")
