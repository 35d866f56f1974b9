"""Describe a call to a person."""

import re
from typing import Any, Literal, NamedTuple

from remit.context.session import current_call
from remit.core.errors import ToolError
from remit.core.events import ToolStarted
from remit.core.tool import to_json
from remit.tools.catalogue import Catalogue

type Kind = Literal["read", "edit", "delete", "move", "search", "execute", "fetch", "other"]
PLAN = "tool::todo_write"
# By tool: its kind, a verb, and the arguments that say what it acts on.
_KNOWN: dict[str, tuple[Kind, str, str]] = {
    "tool::file_read": ("read", "Read", "path"),
    "tool::file_list": ("read", "List", "path"),
    "tool::file_glob": ("search", "Find", "pattern path"),
    "tool::file_search": ("search", "Search", "pattern path glob"),
    "tool::file_write": ("edit", "Write", "path"),
    "tool::file_edit": ("edit", "Edit", "path"),
    "tool::apply_patch": ("edit", "Patch", ""),
    "tool::file_move": ("move", "Move", "source destination"),
    "tool::file_delete": ("delete", "Delete", "path"),
    "tool::shell_exec": ("execute", "$", "command"),
    "tool::python_exec": ("execute", "Python", "code"),
    "tool::web_search": ("fetch", "Search the web for", "query"),
    "tool::web_fetch": ("fetch", "Fetch", "url"),
    PLAN: ("other", "Plan", ""),
}
_MAX_VALUE = 200
_HUNK = re.compile(r"@@ -\d+,(\d+) \+\d+,(\d+) @@")


class Hunk(NamedTuple):
    path: str
    is_new: bool
    heading: str
    # Each starts with a space, `-` or `+`.
    lines: list[str]

    def side(self, sign: str) -> str:
        return "".join(f"{line[1:]}\n" for line in self.lines if line[:1] in (" ", sign))


def kind_of(tool: str) -> Kind:
    return _KNOWN[tool][0] if tool in _KNOWN else "other"


def title_of(tool: str, name: str, arguments: Any) -> str:
    if not isinstance(arguments, dict):
        return f"{name} {str(arguments)[:_MAX_VALUE]}"
    if tool in _KNOWN:
        _, verb, keys = _KNOWN[tool]
        return " ".join([verb, *(str(arguments[key]) for key in keys.split() if key in arguments)])
    values = {key: to_json(value)[:_MAX_VALUE] for key, value in arguments.items()}
    return " ".join([name, *(f"{k}={v.decode(errors='ignore')}" for k, v in values.items())])


def coming_change(call: ToolStarted) -> list[Hunk]:
    """What a file tool is about to change. Ask as the event arrives, before the tool has run."""
    context = current_call.get()
    if kind_of(call.tool) != "edit" or call.outcome == "deny" or context is None:
        return []
    tool = Catalogue().load(call.tool)
    assert tool.preview
    try:
        diff = tool.preview(tool.arguments.parse(call.arguments), context)
    except ToolError, OSError:
        # The call will fail in the same way, and its result says why.
        return []
    return _hunks(context.session.secrets.masker.text(diff))


def _hunks(diff: str) -> list[Hunk]:
    hunks: list[Hunk] = []
    old = new = ""
    left = 0
    for line in diff.split("\n"):
        # Lines are counted, since a removed `-- comment` looks like a file's heading.
        if left > 0:
            hunks[-1].lines.append(line)
            left -= 2 if line[:1] == " " else 1
        elif line.startswith("--- "):
            old = line[4:]
        elif line.startswith("+++ "):
            new = line[4:]
        elif sizes := _HUNK.fullmatch(line):
            hunks.append(Hunk(old if new == "/dev/null" else new, old == "/dev/null", line, []))
            left = int(sizes[1]) + int(sizes[2])
    return hunks
