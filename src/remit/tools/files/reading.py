"""Tools that read files: read, list, glob and search."""

import heapq
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path

from remit.context.session import CallContext
from remit.core.errors import ToolError
from remit.core.tool import Tool, ToolResult, path_arguments, tool
from remit.tools.files import ripgrep
from remit.tools.files.documents import text_chunks
from remit.tools.files.fileio import Entry, is_folder, open_readable, status, walk
from remit.tools.files.globs import Glob
from remit.tools.files.seen import remember
from remit.tools.files.textfile import GIVE_ENCODING, split_lines
from remit.tools.rows import fit, one_line, room

PAGE_PATHS = 500
PAGE_MATCHES = 200
MAX_AROUND = 20
_READS = path_arguments(reads=["path"])


@tool(effects={"read"}, needs=_READS)
def file_read(
    context: CallContext,
    path: str,
    start: int = 1,
    end: int | None = None,
    column: int = 0,
    encoding: str = "",
) -> ToolResult:
    """Read a file, or its lines start to end, numbered. Paths are relative to the workspace."""
    if start < 0:
        raise ToolError("start is a line number, from 1. It cannot count from the end.")
    start = max(start, 1)
    if end is not None and 0 <= end < start:
        raise ToolError(f"end ({end}) is before start ({start}). Both are line numbers.")
    if is_folder(context, real := context.readable(path)):
        raise ToolError(f"{path} is a folder. Use file_list to see the files in it.")
    size = room(context)
    remember(context, real)
    with open_readable(context, path) as file:
        text = _window(text_chunks(file, path, encoding), path, start, max(column, 0), size + 1)

    lines = split_lines(text[:size].replace("\r\n", "\n"))
    more = len(text) > size
    goes_on = more and len(lines) == 1 and not lines[0].endswith("\n")
    if more and not goes_on and not lines[-1].endswith("\n"):
        lines.pop()
    if end is not None and 0 <= end < start + len(lines):
        lines, more = lines[: end - start + 1], False
    rows = fit(context, (f"{n}\t{line.removesuffix('\n')}" for n, line in enumerate(lines, start)))
    following, note = start + len(rows), ""
    if goes_on:
        note = f"[Line {start} goes on: use start={start}, column={max(column, 0) + size}.]"
    elif more or len(rows) < len(lines):
        note = f"[Lines {start} to {following - 1}. For more use start={following}.]"
    body = "\n".join(rows)
    if "\ufffd" in body:
        note = (
            f"[\ufffd stands for bytes that are not {encoding or 'UTF-8'}. {GIVE_ENCODING}]{note}"
        )
    if note:
        body += "\n" + note
    details = {"start": start, "end": following - 1}
    return ToolResult(body or "[The file is empty.]", details)


def _window(chunks: Iterator[str], path: str, start: int, column: int, size: int) -> str:
    """Return up to `size` characters from a line and a column on, holding little else."""
    line, text, last = 1, "", "\n"
    for text in chunks:
        if line + text.count("\n", 0, -1) >= start:
            text = text.split("\n", start - line)[-1]
            break
        line, last = line + text.count("\n"), text[-1]
    else:
        if start > 1:
            total = line - (last == "\n")
            raise ToolError(f"{path} has only {total} lines, so start={start} is past its end.")
    skip = column
    while skip:
        if "\n" in text[:skip] or not text:
            raise ToolError(f"That line is shorter than column={column}. Leave column out.")
        text, skip = text[skip:] or next(chunks, ""), max(skip - len(text), 0)
    while len(text) < size and (more := next(chunks, "")):
        text += more
    return text[:size]


@tool(effects={"read"}, needs=_READS)
def file_list(context: CallContext, path: str = ".", depth: int = 1, offset: int = 0) -> ToolResult:
    """List a folder, with file sizes in bytes."""
    root = _folder(context, path)
    offset = max(offset, 0)
    # One level shows all there is. Going deeper, ignored folders would drown the rest.
    entries = walk(context, root, depth=max(depth, 1), folders=True, ignored=depth <= 1)
    found = list(islice(entries, offset, offset + PAGE_PATHS + 1))
    rows = fit(context, (_row(context, entry) for entry in found[:PAGE_PATHS]))
    details = [context.grant.relative(entry.path) for entry in found[: len(rows)]]
    if len(found) > len(rows):
        rows.append(f"[For more use offset={offset + len(rows)}.]")
    return ToolResult("\n".join(rows) or "[No entries.]", {"paths": details})


def _row(context: CallContext, entry: Entry) -> str:
    marks = {"folder": "/", "link": " (symlink)", "other": " (special)"}
    return one_line(context.grant.relative(entry.path)) + marks.get(entry.kind, f" {entry.size}")


@tool(effects={"read"}, needs=_READS)
def file_glob(context: CallContext, pattern: str, path: str = ".", offset: int = 0) -> ToolResult:
    """Find files by name, e.g. *.py or src/**/*.{js,ts}."""
    names = ripgrep.find_files(context, _folder(context, path), _glob(context, pattern))
    offset = max(offset, 0)
    # rg's walk can be raced with a symlink, so confirm each name before showing it.
    page = heapq.nsmallest(offset + PAGE_PATHS, names)[offset:]
    rows = fit(context, (one_line(n) if status(context.workspace / n) else "" for n in page))
    shown = [name for name, row in zip(page, rows, strict=False) if row]
    if offset + len(rows) < len(names):
        rows.append(f"[{len(names):,} files in all. For more use offset={offset + len(rows)}.]")
    text = "\n".join(filter(None, rows)) or _nothing("files", len(names))
    return ToolResult(text, {"paths": shown, "total": len(names)})


@tool(effects={"read"}, needs=_READS)
def file_search(
    context: CallContext,
    pattern: str,
    path: str = ".",
    glob: str = "",
    around: int = 0,
    offset: int = 0,
) -> ToolResult:
    """Search file contents by regex; (?i) ignores case.

    Args:
        around: Context lines
    """
    if not pattern:
        raise ToolError("The pattern is empty. To find files by name, use file_glob.")
    root = context.readable(path)
    if is_folder(context, root):
        counts = ripgrep.count_matches(context, root, _glob(context, glob or "*"), pattern)
    else:
        name = context.grant.relative(str(root))
        counts = {name: ripgrep.count_in_file(context, name, pattern)}
    total, offset = sum(counts.values()), max(offset, 0)
    around = min(max(around, 0), MAX_AROUND)
    blocks = fit(context, islice(_blocks(context, counts, pattern, offset, around), PAGE_MATCHES))
    if blocks and offset + len(blocks) < total:
        blocks.append(
            f"[{total:,} matches in {len(counts):,} files. "
            f"Narrow the search, or for more use offset={offset + len(blocks)}.]"
        )
    text = "\n".join(blocks) or _nothing("matches", total)
    return ToolResult(text, {"matches": total, "files": len(counts) if total else 0})


def _blocks(
    context: CallContext, counts: dict[str, int], regex: str, skip: int, around: int
) -> Iterable[str]:
    """Yield one text for each match after the first `skip`: its line, and those around it."""
    paths: list[str] = []
    taken = 0
    for path, count in counts.items():
        if not paths and skip >= count:
            skip -= count
            continue
        paths.append(path)
        if (taken := taken + count) >= skip + PAGE_MATCHES:
            break
    for path, lines in ripgrep.matching_lines(context, paths, regex, skip + PAGE_MATCHES, around):
        hits = [index for index, line in enumerate(lines) if line.is_match]
        name, shown = one_line(path), 0
        for hit, following in list(zip(hits, [*hits[1:], len(lines)], strict=False))[skip:]:
            first, shown = max(shown, hit - around), min(following, hit + around + 1)
            yield "\n".join(
                (":" if line.is_match else "-").join((name, str(line.number), line.text))
                for line in lines[first:shown]
            )
        skip = 0


def _glob(context: CallContext, pattern: str) -> Glob:
    if pattern.startswith(f"{context.workspace}/"):
        pattern = "./" + context.grant.relative(pattern)
    if not pattern or pattern.startswith(("/", "~/", "../", "!")) or len(pattern) > 1000:
        raise ToolError("Give a glob such as src/**/*.py, and any folder to start in as `path`.")
    return Glob(pattern)


def _folder(context: CallContext, path: str) -> Path:
    real = context.readable(path)
    if not is_folder(context, real):
        raise ToolError(f"{path} is a file, not a folder. Use file_read to read it.")
    return real


def _nothing(things: str, total: int) -> str:
    if total:
        return f"[There are only {total:,} {things}. Use a lower offset.]"
    return f"[No {things}. Git-ignored files are left out unless `path` names them.]"


TOOLS: list[Tool] = [file_read, file_list, file_glob, file_search]
