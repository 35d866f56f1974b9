"""Outline a source file, or the source files of a folder."""

from collections import Counter
from pathlib import Path

from remit.context.session import CallContext
from remit.core.errors import ToolError
from remit.core.tool import ToolResult
from remit.tools.code.languages import BY_SUFFIX, SOURCE_GLOB
from remit.tools.code.source import Source, parse_each
from remit.tools.files import ripgrep
from remit.tools.files.globs import Glob
from remit.tools.rows import clip, counted, fit, one_line, page

PAGE_FILES = 100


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
    counts: Counter[str] = Counter()
    for suffix, count in Counter([path.rpartition(".")[2] for path in paths]).items():
        counts[BY_SUFFIX[suffix].name] += count
    offset = max(offset, 0)
    totals = ", ".join(f"{name} {count:,}" for name, count in counts.most_common())
    parsed = parse_each(context, paths[offset : offset + PAGE_FILES])
    rows = fit(context, [f"Files: {totals}", *(_summary(path, source) for path, source in parsed)])
    if (following := offset + len(rows) - 1) < len(paths):
        rows.append(f"[For more use offset={following}, or a narrower path.]")
    return ToolResult("\n".join(rows), {"files": dict(counts)})


def _summary(path: str, source: Source | None) -> str:
    if source is None:
        return f"{one_line(path)}: too large, binary or unreadable"
    top = (s.full_name for s in source.symbols if not s.depth and s.kind != "variable")
    names = list(dict.fromkeys(top))
    listed = ", ".join(names[:12]) + (f" and {len(names) - 12:,} more" if names[12:] else "")
    worst = max(source.complexities().values(), default=0)
    metrics = counted(len(source.lines), "line") + (f", complexity up to {worst}" if worst else "")
    return clip(f"{one_line(path)} ({metrics}) {listed}".rstrip(), 500)
