"""Codex's `.rules` files, which forbid commands or make them ask, by their first words."""

import ast
import shlex
from itertools import islice, product
from typing import Any

from remit.profiles.dialects.draft import Draft
from remit.profiles.document import Location
from remit.profiles.fields import MAX_PATTERNS, check_length
from remit.profiles.tool_names import SHELL

_FIELDS = {"prompt": "commands.ask", "forbidden": "commands.deny"}


def read_command_rules(file: Draft) -> None:
    """The language is Starlark, whose plain calls are also Python's. Nothing is evaluated."""
    source = file.document.origin.source
    at = Location(source, 1)
    try:
        for statement in ast.parse(file.document.body).body:
            at = Location(source, statement.lineno)
            _apply(file, at, *_plain_call(statement))
    except SyntaxError, ValueError, TypeError, LookupError, RecursionError, MemoryError:
        file.remove([SHELL], at, "Remit reads only `prefix_rule` calls with plain values")


def _plain_call(statement: ast.stmt) -> tuple[str, dict[str | None, Any]]:
    match statement:
        case ast.Expr(ast.Call(ast.Name(name), positional, keywords)):
            nodes = dict[str | None, ast.expr](
                zip(("pattern", "decision"), positional, strict=False)
            )
            nodes |= {keyword.arg: keyword.value for keyword in keywords}
            return name, {key: ast.literal_eval(node) for key, node in nodes.items()}
    raise ValueError


def _apply(file: Draft, at: Location, function: str, arguments: dict[str | None, Any]) -> None:
    # Without a decision, a call allows something, or says where a program lies.
    if (decision := arguments.get("decision", "allow")) == "allow" and None not in arguments:
        return
    if function == "network_rule":
        file.note(at, "a profile cannot deny one host, so the agent gets no network.")
        file.turn_on("no_network", at)
        return
    words = [[word] if isinstance(word, str) else word for word in arguments["pattern"]]
    commands = [f"{shlex.join(each)} *" for each in islice(product(*words), MAX_PATTERNS + 1)]
    check_length(len(commands), "pattern", str(at))
    file.add(_FIELDS[decision], commands, at)
