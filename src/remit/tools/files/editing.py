"""Tools that change files: write, edit, move, delete and patch."""

import re
import stat
from typing import Any

from remit.context.session import CallContext
from remit.core.errors import ToolError
from remit.core.tool import Needs, Tool, ToolResult, path_arguments, tool
from remit.tools.files.fileio import atomic_writer, status
from remit.tools.files.textfile import (
    TextFile,
    codec_name,
    diff,
    needs_encoding,
    read_text,
    split_lines,
)
from remit.tools.rows import counted

_WRITES = path_arguments(writes=["path"])
type Arguments = dict[str, Any]


def _written(
    context: CallContext, path: str, content: str, encoding: str
) -> tuple[TextFile | None, TextFile]:
    real = context.writable(path)
    if path.endswith("/"):
        raise ToolError(f"{path} names a folder. Write a file in it; folders are made as needed.")
    old = read_text(context, real, encoding) if status(real) else None
    style = old or TextFile(context.grant.relative(str(real)), encoding=codec_name(encoding))
    return old, style.with_text(style.adapt(content))


@tool(
    effects={"write"},
    needs=_WRITES,
    preview=lambda arguments, context: diff(*_written(context, **arguments)),
)
def file_write(context: CallContext, path: str, content: str, encoding: str = "") -> str:
    """Create or overwrite a file, making its folders. Paths are relative to the workspace."""
    old, new = _written(context, path, content, encoding)
    _save(context, new)
    lines = counted(len(split_lines(new.text)), "line")
    return f"{'Overwrote' if old else 'Created'} {new.name} ({lines})."


def _save(context: CallContext, new: TextFile) -> None:
    with atomic_writer(context, context.workspace / new.name) as file:
        file.write(new.encode())


def _edited(
    context: CallContext, path: str, old: str, new: str, all: bool, encoding: str
) -> tuple[TextFile, TextFile, list[int]]:
    """Return the file before and after, and where each replacement starts."""
    file = read_text(context, context.writable(path), encoding)
    if not old:
        raise ToolError("`old` is empty. Give the text to replace, or use file_write.")
    if old == new:
        raise ToolError("`old` and `new` are the same, so nothing would change.")
    # file_read shows every line end as \n, so \n stands for either kind.
    wanted = r"(?:\r\n|(?<!\r)\n)".join(map(re.escape, re.split(r"\r?\n", old)))
    pattern = re.compile(wanted)
    starts = [match.start() for match in pattern.finditer(file.text)]
    if not file.is_decoded and not _is_safe_undecoded(file.text, old, starts):
        raise needs_encoding(file.name)
    if not starts:
        raise ToolError(f"`old` is not in {file.name}. {_near_miss(file, old)}")
    if not all and (second := pattern.search(file.text, starts[0] + 1)):
        places = sorted({_line_at(file, at) for at in [second.start(), *starts[:10]]})
        raise ToolError(
            f"`old` is in {file.name} more than once (line {', '.join(map(str, places))}). "
            "Include more of the text around it, or set `all`."
        )
    replacement = file.adapt(new)
    return file, file.with_text(pattern.sub(lambda _: replacement, file.text)), starts


def _is_safe_undecoded(text: str, old: str, starts: list[int]) -> bool:
    """In Shift-JIS, GBK and Big5, a character's second byte may look like ASCII from `0` up."""
    return old.isascii() and (old[0] < "0" or all(text[at - 1 : at].isascii() for at in starts))


def _line_at(file: TextFile, offset: int) -> int:
    return file.text.count("\n", 0, offset) + 1


def _near_miss(file: TextFile, old: str) -> str:
    """Quote the text that differs from `old` only in white space, if there is any."""
    words = old.split()
    near = re.search(r"\s+".join(map(re.escape, words)), file.text) if words else None
    if near is None:
        return "Read the file again and copy the text exactly."
    text = file.text[file.text.rfind("\n", 0, near.start()) + 1 : near.end()][-2000:]
    return f"The white space differs. Line {_line_at(file, near.start())} has:\n{text}"


@tool(
    effects={"write"},
    needs=_WRITES,
    preview=lambda arguments, context: diff(*_edited(context, **arguments)[:2]),
)
def file_edit(
    context: CallContext, path: str, old: str, new: str, all: bool = False, encoding: str = ""
) -> str:
    """Replace exact text in a file. `old` must occur once, unless `all` is set."""
    before, after, starts = _edited(context, path, old, new, all, encoding)
    _save(context, after)
    where = f"line {_line_at(before, starts[0])}" if len(starts) == 1 else f"{len(starts)} places"
    return f"Edited {after.name} at {where}."


@tool(
    effects={"write"},
    needs=lambda arguments: Needs(writes=[arguments["source"], arguments["destination"]]),
    preview=lambda arguments, _: "rename from {source}\nrename to {destination}".format(
        **arguments
    ),
)
def file_move(context: CallContext, source: str, destination: str) -> str:
    """Rename or move a file or folder. Never overwrites."""
    from remit.tools.files import entries

    return entries.move(context, source, destination)


def _preview_delete(arguments: Arguments, context: CallContext) -> str:
    from remit.tools.files import entries

    real, found = entries.existing(context, arguments["path"])
    name = context.grant.relative(str(real))
    if stat.S_ISDIR(found.st_mode):
        inside = sorted(entries.contents(context, real))
        rows = [f"-{name}/{inner}" for inner in inside[:100]]
        return "\n".join([f"Delete {name}/ and {len(inside):,} entries in it", *rows])
    if stat.S_ISLNK(found.st_mode):
        return f"Delete the link {name}"
    try:
        return diff(read_text(context, real), None)
    except ToolError:
        return f"Delete {name} ({found.st_size:,} bytes)"


@tool(
    effects={"write"},
    needs=lambda arguments: Needs(writes=[arguments["path"]]),
    preview=_preview_delete,
)
def file_delete(context: CallContext, path: str, recursive: bool = False) -> str:
    """Delete a file, or with `recursive` a folder and its contents."""
    from remit.tools.files import entries

    return entries.delete(context, path, recursive)


def _patch_needs(arguments: Arguments) -> Needs:
    from remit.tools.files.patch_format import parse_patch

    names = (name for file in parse_patch(arguments["patch"]) for name in (file.old, file.new))
    return Needs(writes=list(dict.fromkeys(filter(None, names))))


def _preview_patch(arguments: Arguments, context: CallContext) -> str:
    from remit.tools.files.patch_format import parse_patch
    from remit.tools.files.patching import plan

    parts = []
    for change in plan(context, parse_patch(arguments["patch"])).values():
        before, after = change.before, change.after
        parts.append(diff(before.file if before else None, after.file if after else None))
        if after and after.mode and after.mode != (before.mode if before else 0o644):
            parts.append(f"new mode {after.mode:o}")
    return "\n".join(parts)


@tool(effects={"write"}, needs=_patch_needs, preview=_preview_patch)
def apply_patch(context: CallContext, patch: str) -> ToolResult:
    """Apply a unified diff (--- a/path, +++ b/path, @@ hunks) to one or more files, all or
    nothing. /dev/null creates or deletes a file."""
    from remit.tools.files.patch_format import parse_patch
    from remit.tools.files.patching import commit, plan

    changes = plan(context, parse_patch(patch))
    commit(context, changes)
    outcomes = {
        context.grant.relative(str(real)): (
            "deleted" if not change.after else "changed" if change.before else "created"
        )
        for real, change in changes.items()
    }
    rows = [f"{outcome.capitalize()} {name}" for name, outcome in outcomes.items()]
    return ToolResult("\n".join(rows) or "The patch changes nothing.", outcomes)


TOOLS: list[Tool] = [file_write, file_edit, file_move, file_delete, apply_patch]
