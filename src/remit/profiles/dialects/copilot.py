"""GitHub Copilot's custom agents: Markdown in `.github/agents/`, often named `*.agent.md`."""

from pathlib import Path

from remit.profiles.dialects.claude import read_claudes_keys, read_tools
from remit.profiles.dialects.common import finish
from remit.profiles.dialects.draft import Draft, strings, table
from remit.profiles.dialects.hooks import read_hooks
from remit.profiles.document import Document
from remit.profiles.profile import Profile
from remit.profiles.settings_files import SettingsFiles
from remit.profiles.tool_names import COPILOT


def read(document: Document, settings: SettingsFiles) -> Profile:
    draft = Draft(document, "copilot")
    read_tools(draft, COPILOT)
    read_claudes_keys(draft, None)
    # Exactly this key, since `agent` is another of Copilot's.
    if "agents" in draft.values:
        _read_subagents(draft, strings(draft.take("agents")))
    servers = table(draft.values.get("mcp-servers"))
    draft.limit_servers(
        {name: table(servers[name]).get("tools") for name in servers}, "mcp-servers"
    )
    users = Path.home() / ".copilot/hooks/*.json"
    for file in settings.stacks(document.path, [users], [".github/hooks/*.json"])[-1]:
        read_hooks(draft.reading(file), "hooks", None)
    return finish(draft, document.body)


def _read_subagents(draft: Draft, names: list[str]) -> None:
    if names:
        draft.limit_subagents([("*", False, "agents"), *((n, True, "agents") for n in names)])
    else:
        draft.deny(COPILOT["agent"], "agents")
