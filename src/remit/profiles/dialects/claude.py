"""Claude Code's subagents: Markdown in `.claude/agents/`."""

from remit.profiles.dialects.claude_modes import Mode, apply_mode
from remit.profiles.dialects.claude_settings import apply_settings, settings_stacks
from remit.profiles.dialects.common import finish
from remit.profiles.dialects.draft import Draft
from remit.profiles.dialects.hooks import read_hooks
from remit.profiles.dialects.lists import read_allowed, read_denied
from remit.profiles.dialects.opencode_permissions import restrict, written_permissions
from remit.profiles.document import Document
from remit.profiles.profile import Profile
from remit.profiles.settings_files import SettingsFiles
from remit.profiles.tool_names import CLAUDE, Table


def read(document: Document, settings: SettingsFiles) -> Profile:
    draft = Draft(document, "claude")
    read_tools(draft, CLAUDE)
    modes = _modes(draft)
    for stack in settings_stacks(document, settings):
        apply_settings(draft, stack, modes, settings.workspace)
    read_claudes_keys(draft, CLAUDE)
    return finish(draft, document.body)


def read_tools(draft: Draft, own: Table) -> None:
    read_allowed(draft, own)
    restrict(draft, written_permissions(draft))
    read_denied(draft, own)


def read_claudes_keys(draft: Draft, hook_tools: Table | None) -> None:
    """Claude Code's limits, which people carry into other products' files too."""
    draft.limit_turns("maxTurns")
    for mode in _modes(draft):
        apply_mode(draft, mode, [])
    for key in draft.keys("hooks"):
        read_hooks(draft, key, hook_tools)
        draft.note(key, "hooks are not run.")
    for key in draft.keys("isolation"):
        if draft.values[key] not in (None, False, "none"):
            draft.turn_on("confirm_writes", key)
            draft.note(key, "it works in the workspace itself, so you are asked before a change.")
    for key in ("mcpServers", "mcp-servers"):
        if draft.take(key):
            draft.note(key, "no server is started from an agent file. Add it to your mcp.json.")


def _modes(draft: Draft) -> list[Mode]:
    keys = draft.keys("permissionMode")
    return [Mode(str(draft.values[key]), draft.locate(key)) for key in keys if draft.values[key]]
