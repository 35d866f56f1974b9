"""Outline a file or a folder, and explain a symbol."""

import re
import time
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from remit.core.errors import ToolError
from remit.core.session import CallContext
from remit.core.tool import ToolResult
from remit.tools import ripgrep
from remit.tools.code_languages import SOURCE_GLOB, language_of
from remit.tools.code_source import Source, Symbol
from remit.tools.fileio import is_folder
from remit.tools.globs import Glob
from remit.tools.rows import clip, counted, fit, one_line, page

PAGE_FILES = 100
# One call parses no more than this.
MAX_FILES = 1000
MAX_SECONDS = 5
# So few that parsing them all is quicker than searching for the likely ones.
FEW_FILES = 20
MAX_DEFINITIONS = 3
MAX_SOURCE_LINES = 120
MAX_LISTED = 40
_KEYWORDS = "def|class|function|func|fn|struct|enum|trait|type|interface|const|static|let|var|mod"


def outline_file(context: CallContext, path: str, offset: int) -> ToolResult:
    source = Source(context, path)
    complexities = source.complexities()
    blank = sum(not line.strip() for line in source.lines)
    rows = [
        f"{source.language.name}, {counted(len(source.lines), 'line')} ({blank:,} blank), "
        f"{counted(len(complexities), 'function')}. [n] is cyclomatic complexity."
    ]
    if error := source.first_error():
        rows.append(f"Syntax error near line {error}, so the outline may have gaps.")
    details = []
    for symbol in source.symbols:
        (first, last), complexity = symbol.lines, complexities.get(symbol.node.start_byte)
        row = f"{'  ' * symbol.depth}{first}-{last} {source.signature(symbol)}"
        rows.append(f"{row} [{complexity}]" if complexity else row)
        facts = {"name": symbol.full_name, "kind": symbol.kind, "complexity": complexity}
        details.append({**facts, "start": first, "end": last})
    return ToolResult(page(context, rows, offset), {"lines": len(source.lines), "symbols": details})


def outline_folder(context: CallContext, root: Path, offset: int) -> ToolResult:
    paths = ripgrep.list_files(context, root, Glob(SOURCE_GLOB))
    if not paths:
        raise ToolError("The folder has no Python, JavaScript, TypeScript, Go or Rust files.")
    counts = Counter(language.name for path in paths if (language := language_of(path)))
    offset = max(offset, 0)
    totals = ", ".join(f"{name} {count:,}" for name, count in counts.most_common())
    parsed = _parse(context, paths[offset : offset + PAGE_FILES])
    rows = fit(context, [f"Files: {totals}", *(_summary(path, source) for path, source in parsed)])
    if (following := offset + len(rows) - 1) < len(paths):
        rows.append(f"[For more use offset={following}, or a narrower path.]")
    return ToolResult("\n".join(rows), {"files": dict(counts)})


def _parse(context: CallContext, paths: list[str]) -> Iterator[tuple[str, Source | None]]:
    """Parse files up to one call's limit. `None` is for a file that cannot be read."""
    deadline = time.thread_time() + MAX_SECONDS
    for path in paths[:MAX_FILES]:
        try:
            source = Source(context, path)
        except (OSError, ToolError):
            source = None
        yield path, source
        if time.thread_time() > deadline:
            return


def _summary(path: str, source: Source | None) -> str:
    if source is None:
        return f"{one_line(path)}: too large, binary or unreadable"
    top = (s.full_name for s in source.symbols if not s.depth and s.kind != "variable")
    names = list(dict.fromkeys(top))
    listed = ", ".join(names[:12]) + (f" and {len(names) - 12:,} more" if names[12:] else "")
    worst = max(source.complexities().values(), default=0)
    metrics = counted(len(source.lines), "line") + (f", complexity up to {worst}" if worst else "")
    return clip(f"{one_line(path)} ({metrics}) {listed}".rstrip(), 500)


def explain(context: CallContext, symbol: str, path: str) -> ToolResult:
    wanted = symbol.strip().removesuffix("()").replace("::", ".")
    if not re.fullmatch(r"[\w$#]{1,200}(\.[\w$#]{1,200}){0,9}", wanted):
        raise ToolError("Give a name such as `parse` or `Parser.parse`.")
    name = wanted.rpartition(".")[2]
    paths = _mentioning(context, context.readable(path), name)
    shown: list[str] = []
    definitions: list[str] = []
    callers: list[str] = []
    parsed = 0
    for file, source in _parse(context, paths):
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
    if parsed < len(paths):
        parts.append(f"[Parsed {parsed:,} of the {len(paths):,} files that use the name.]")
    return ToolResult("\n\n".join(parts), {"definitions": definitions, "calls": len(callers)})


def _mentioning(context: CallContext, root: Path, name: str) -> list[str]:
    """List the files that use a name, first those that seem to define it."""
    if not is_folder(context, root):
        return [Source(context, context.grant.relative(str(root))).path]

    glob, word = Glob(SOURCE_GLOB), rf"\b{{start-half}}{re.escape(name)}\b{{end-half}}"
    paths = ripgrep.list_files(context, root, glob, word)
    if len(paths) <= FEW_FILES:
        return paths
    defining = rf"\b({_KEYWORDS})\s+(\([^)]*\)\s*)?{word}"
    return list(dict.fromkeys(ripgrep.list_files(context, root, glob, defining) + paths))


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
