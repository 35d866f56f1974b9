"""Claude Code's permission modes: what an agent may do unasked, given the rules that allow."""

from typing import NamedTuple

from remit.profiles.dialects.draft import Draft
from remit.profiles.dialects.lists import allowed_patterns, split_rule, translate
from remit.profiles.document import Location
from remit.profiles.tool_names import CLAUDE, EDITS, SHELL

_MODES = ("default", "manual", "acceptEdits", "plan", "dontAsk", "auto", "bypassPermissions")
# Claude Code runs these in every mode.
_READ_ONLY = [
    *(f"{name} *" for name in ("ls", "cat", "echo", "pwd", "head", "tail", "grep", "find")),
    *(f"{name} *" for name in ("wc", "which", "diff", "stat", "du", "cd")),
    *(f"git {name} *" for name in ("status", "diff", "log", "show", "blame", "ls-files")),
]
# The options with which those commands change files.
_WRITING = ["find * -delete *", "find * -fprint* *", "find * -fls *", "git * --output* *"]
_FILE_COMMANDS = [f"{name} *" for name in ("mkdir", "touch", "rm", "rmdir", "mv", "cp")]


class Mode(NamedTuple):
    name: str
    at: Location


def apply_mode(draft: Draft, mode: Mode, allow_rules: list[str]) -> None:
    """Under `dontAsk`, refuse what no rule allows. Under the modes that prompt, ask about it."""
    # In these, a classifier or nothing judges each call. Here the sandbox binds it.
    if mode.name in ("auto", "bypassPermissions"):
        return
    if mode.name not in _MODES:
        draft.note(mode.at, f"`{mode.name}` is not a mode, so it is read as `plan`.")
    if mode.name == "plan" or mode.name not in _MODES:
        draft.turn_on("read_only", mode.at)
    scopes: dict[str, list[str]] = {}
    for name, scope in map(split_rule, allow_rules):
        scopes.setdefault(name, []).append(scope)
    _limit_commands(draft, mode, scopes.get("Bash", []))
    _limit_servers(draft, mode, [name for name in scopes if "*" in scopes[name]])
    if mode.name == "acceptEdits":
        scopes["Edit"] = ["*"]
    for name, tools, field in (
        ("Edit", CLAUDE["edit"] if "*" in scopes.get("Write", ()) else EDITS, "paths.write"),
        ("WebFetch", CLAUDE["webfetch"], "hosts"),
        ("WebSearch", CLAUDE["websearch"], ""),
    ):
        allowed = [
            p for scope in scopes.get(name, ()) for p in allowed_patterns(name.lower(), scope)
        ]
        if "*" in scopes.get(name, ()) or not any(map(draft.has, tools)):
            continue
        if mode.name != "dontAsk":
            draft.ask(tools, mode.at)
        elif allowed:
            draft.allow_only(field, allowed, mode.at)
        else:
            draft.remove(tools, mode.at, f"`dontAsk` refuses {name} unless a rule allows it")
    if mode.name == "dontAsk":
        draft.deny(CLAUDE["askuserquestion"], mode.at)


def _limit_commands(draft: Draft, mode: Mode, scopes: list[str]) -> None:
    if "*" in scopes or not draft.has(SHELL):
        return
    allowed = [pattern for scope in scopes for pattern in allowed_patterns("bash", scope)]
    allowed += _READ_ONLY + _FILE_COMMANDS * (mode.name == "acceptEdits")
    if mode.name == "dontAsk":
        draft.allow_only("commands.allow", allowed, mode.at)
        draft.add("commands.deny", _WRITING, mode.at)
    else:
        draft.ask_about_commands(mode.at, unless=allowed)
        draft.add("commands.ask", _WRITING, mode.at)


def _limit_servers(draft: Draft, mode: Mode, names: list[str]) -> None:
    listed = [
        tool for name in names if name.startswith("mcp__") for tool in translate(name, CLAUDE)
    ]
    # Claude Code skips a rule that allows with a `*` in the server's name.
    allowed = [tool for tool in listed if "*" not in tool.split("::")[1]]
    if mode.name != "dontAsk":
        draft.ask_about_mcp_tools(mode.at, unless=allowed)
        return
    before = list(draft.fields["tools"])
    draft.keep_mcp_tools(allowed, mode.at)
    if set(before) - set(draft.fields["tools"]):
        draft.note(mode.at, f"under `{mode.name}`, it gets only the MCP tools that a rule allows.")
