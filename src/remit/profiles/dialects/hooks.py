"""Other products' hooks. Remit runs none, so a tool that one guards is removed."""

import re
from typing import Any

from remit.profiles.dialects.draft import Draft, spells, table
from remit.profiles.dialects.lists import denied_tools
from remit.profiles.tool_names import Table

# What separates a matcher's alternatives, outside any parentheses.
_SEPARATOR = re.compile(r"[|,](?![^()]*\))")


def read_hooks(draft: Draft, key: str, own: Table | None) -> None:
    """With no table of tool names, a hook guards every tool: VS Code ignores matchers."""
    hooks = draft.values.get(key)
    why = "Remit cannot run this PreToolUse hook"
    if hooks and not isinstance(hooks, dict) and "pretooluse" in str(hooks).lower():
        draft.remove(["*"], key, why)
    for event, groups in table(hooks).items():
        if not spells(event, ("PreToolUse",)):
            continue
        for group in groups if isinstance(groups, list) else [groups]:
            if not _runs_in_background(group):
                matcher = table(group).get("matcher")
                tools = _matched(matcher, own) if own and isinstance(matcher, str) else ["*"]
                draft.remove(tools, f"{key}.{event}", why)


def _runs_in_background(group: Any) -> bool:
    """Such a hook cannot stop a call."""
    handlers = table(group).get("hooks")
    return isinstance(handlers, list) and all(table(h).get("async") is True for h in handlers)


def _matched(matcher: str, own: Table) -> list[str]:
    """A matcher is a regular expression from an untrusted file, so it is never run. Each of its
    alternatives becomes a `*` pattern that matches no fewer tools."""
    text = re.sub(r"^\((?:\?:)?([^()]*)\)$", r"\1", matcher[:1000].strip().strip("^$"))
    tools = []
    for alternative in _SEPARATOR.split(text) if len(matcher) <= 1000 else ["*"]:
        pattern = re.sub(r"\.[*+]", "*", alternative.strip().strip("^$"))
        # The character before `?` or `{` may be absent, and after any other operator all is open.
        pattern = re.sub(r"(?:.?[?{]|[^\w*-]).*", "*", pattern, flags=re.S)
        tools += denied_tools(pattern or "*", own)
    return tools
