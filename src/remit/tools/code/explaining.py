"""Explain a symbol: find its definitions and its calls."""

import re
from collections.abc import Iterator
from pathlib import Path

from remit.context.session import CallContext
from remit.core.errors import ToolError
from remit.core.tool import ToolResult
from remit.tools.code.languages import SOURCE_GLOB
from remit.tools.code.source import Source, Symbol, parse_each
from remit.tools.files import ripgrep
from remit.tools.files.fileio import is_folder
from remit.tools.files.globs import Glob
from remit.tools.rows import clip, one_line

# So many files are parsed in any case. After them, only one that could add a row to the answer.
FEW_FILES = 100
MAX_DEFINITIONS = 3
MAX_SOURCE_LINES = 120
MAX_LISTED = 40
_KEYWORDS = "def|class|function|func|fn|struct|enum|trait|type|interface|const|static|let|var|mod"


def explain(context: CallContext, symbol: str, path: str) -> ToolResult:
    wanted = symbol.strip().removesuffix("()").replace("::", ".")
    if not re.fullmatch(r"[\w$#]{1,200}(\.[\w$#]{1,200}){0,9}", wanted):
        raise ToolError("Give a name such as `parse` or `Parser.parse`.")
    name = wanted.rpartition(".")[2]
    uses, likely = _search(context, context.readable(path), wanted)
    shown: list[str] = []
    definitions: list[str] = []
    callers: list[str] = []
    parsed = 0

    def promising() -> Iterator[str]:
        for file in likely | uses:
            defining = likely.get(file, 0)
            if (
                parsed < FEW_FILES
                or not definitions
                or (defining and len(definitions) <= MAX_DEFINITIONS + MAX_LISTED)
                or (len(callers) <= MAX_LISTED and uses.get(file, 0) > defining)
            ):
                yield file

    for file, source in parse_each(context, promising()):
        if source is None:
            continue
        parsed += 1
        for found in source.symbols:
            if found.name == name and found.kind != "impl" and _is_named(file, found, wanted):
                definitions.append(f"{one_line(file)}:{found.lines[0]} {found.full_name}")
                if len(shown) < MAX_DEFINITIONS:
                    shown.append(_definition(source, found))
        callers += _callers(source, name)
    parts = shown or [f"No definition of {wanted} was found."]
    if others := definitions[len(shown) :]:
        parts.append(_listing("Other definitions", others))
    parts.append(_listing(f"Calls of anything named {name}", callers))
    if parsed < len(uses):
        parts.append(f"[Parsed {parsed:,} of the {len(uses):,} files that use the name.]")
    return ToolResult("\n\n".join(parts), {"definitions": definitions, "calls": len(callers)})


def _search(context: CallContext, root: Path, wanted: str) -> tuple[dict[str, int], dict[str, int]]:
    """Count, by file, the lines that use a name, and those that seem to define it."""
    if not is_folder(context, root):
        # Parsed here, so that a file which cannot be gives its reason.
        return {Source(context, context.grant.relative(str(root))).path: 1}, {}

    def count(word: str, before: str = "") -> dict[str, int]:
        regex = rf"{before}\b{{start-half}}{re.escape(word)}\b{{end-half}}"
        return ripgrep.count_matches(context, root, Glob(SOURCE_GLOB), regex)

    *owners, name = wanted.split(".")
    uses = count(name)
    if len(uses) <= FEW_FILES:
        return uses, {}
    likely = count(name, rf"\b({_KEYWORDS})\s+(\([^)]*\)\s*)?")
    if owners:
        # Thousands of files define `__init__`, and few of them name the class.
        near = count(owners[-1])
        files = [file for file in likely | uses if file in near or owners[-1] in file]
        likely = {file: likely.get(file, 0) for file in files}
    return uses, likely


def _is_named(path: str, symbol: Symbol, wanted: str) -> bool:
    """A name may start with its class, its module or its package."""
    folder, _, file = path.rpartition("/")
    package = "." + folder.replace("/", ".")
    scopes = (package, f"{package}.{file.rpartition('.')[0]}")
    return any(f"{scope}.{symbol.full_name}".endswith(f".{wanted}") for scope in scopes)


def _definition(source: Source, symbol: Symbol) -> str:
    first, last = source.first_line(symbol), symbol.lines[1]
    lines = [clip(line, 300) for line in source.lines[first - 1 : last][:MAX_SOURCE_LINES]]
    if first + len(lines) <= last:
        lines.append(f"[For the rest use file_read with start={first + len(lines)}.]")
    return "\n".join([f"{one_line(source.path)}:{first}-{last} {symbol.full_name}", *lines])


def _callers(source: Source, name: str) -> Iterator[str]:
    by_row = {call.start_point[0]: call for call in source.calls(name)}
    for row, call in by_row.items():
        inside = f" in {holder.full_name}" if (holder := source.holder(call)) else ""
        yield f"{one_line(source.path)}:{row + 1}{inside}: {clip(source.lines[row].strip(), 160)}"


def _listing(title: str, rows: list[str]) -> str:
    more = [f"[The first {MAX_LISTED}. For others give a narrower path.]"] * bool(rows[MAX_LISTED:])
    return "\n".join([f"{title}: {len(rows):,}", *rows[:MAX_LISTED], *more])
