"""Tools that change files: write, edit, move, delete and patch."""

import stat
from typing import Any

from remit.context.session import CallContext
from remit.core.errors import ToolError
from remit.core.tool import Needs, Tool, ToolResult, path_arguments, tool
from remit.tools.files.fileio import status
from remit.tools.files.replacing import is_numbered_copy, replace_text
from remit.tools.files.seen import refuse_if_changed
from remit.tools.files.textfile import TextFile, codec_name, diff, read_text, split_lines
from remit.tools.files.writing import atomic_writer, locked, runs_to_completion
from remit.tools.rows import counted

_WRITES = path_arguments(writes=["path"])
type Arguments = dict[str, Any]


def _written(
    context: CallContext, path: str, content: str, encoding: str
) -> tuple[TextFile | None, TextFile]:
    real = context.writable(path)
    if path.endswith("/"):
        raise ToolError(f"{path} names a folder. Write a file in it; folders are made as needed.")
    refuse_if_changed(context, real)
    old = read_text(context, real, encoding) if status(real) else None
    if old and is_numbered_copy(content, old.text):
        raise ToolError("`content` has file_read's line numbers. Give it without them.")
    style = old or TextFile(context.grant.relative(str(real)), encoding=codec_name(encoding))
    return old, style.with_text(style.adapt(content))


@tool(
    effects={"write"},
    needs=_WRITES,
    preview=lambda arguments, context: diff(*_written(context, **arguments)),
)
@runs_to_completion
def file_write(context: CallContext, path: str, content: str, encoding: str = "") -> str:
    """Create or overwrite a file, making its folders. Paths are relative to the workspace."""
    with locked([context.writable(path)]):
        old, new = _written(context, path, content, encoding)
        notes = _save(context, new)
    lines = counted(len(split_lines(new.text)), "line")
    return " ".join([f"{'Overwrote' if old else 'Created'} {new.name} ({lines}).", *notes])


def _save(context: CallContext, new: TextFile) -> list[str]:
    notes: list[str] = []
    with atomic_writer(context, context.workspace / new.name, notes=notes) as file:
        file.write(new.encode())
    return notes


def _edited(
    context: CallContext, path: str, old: str, new: str, all: bool, encoding: str
) -> tuple[TextFile, TextFile, str]:
    """Return the file before and after, and words for where it changed."""
    file = read_text(context, context.writable(path), encoding)
    if not old:
        raise ToolError("`old` is empty. Give the text to replace, or use file_write.")
    if old == new:
        raise ToolError("`old` and `new` are the same, so nothing would change.")
    if encoding or not path.lower().endswith(".ipynb"):
        return file, *replace_text(file, old, new, all)
    from remit.tools.files import notebooks

    changed, where = replace_text(file, *notebooks.as_stored(file.text, old, new), all)
    if notebooks.render(file.text) and not notebooks.render(changed.text):
        raise ToolError(f"{file.name} would no longer be a notebook. Change one cell at a time.")
    return file, changed, f"{where} of its JSON"


@tool(
    effects={"write"},
    needs=_WRITES,
    preview=lambda arguments, context: diff(*_edited(context, **arguments)[:2]),
)
@runs_to_completion
def file_edit(
    context: CallContext, path: str, old: str, new: str, all: bool = False, encoding: str = ""
) -> str:
    """Replace exact text in a file. `old` must occur once, unless `all` is set."""
    with locked([context.writable(path)]):
        _, changed, where = _edited(context, path, old, new, all, encoding)
        notes = _save(context, changed)
    return " ".join([f"Edited {changed.name} at {where}.", *notes])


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
@runs_to_completion
def apply_patch(context: CallContext, patch: str) -> ToolResult:
    """Apply a unified diff (--- a/path, +++ b/path, @@ hunks) to one or more files, all or
    nothing. /dev/null creates or deletes a file."""
    from remit.tools.files.patch_format import parse_patch
    from remit.tools.files.patching import commit, plan

    files = parse_patch(patch)
    with locked(context.writable(name) for file in files for name in (file.old, file.new) if name):
        changes = plan(context, files)
        notes = commit(context, changes)
    outcomes = {
        context.grant.relative(str(real)): (
            "deleted" if not change.after else "changed" if change.before else "created"
        )
        for real, change in changes.items()
    }
    rows = [f"{outcome.capitalize()} {name}" for name, outcome in outcomes.items()]
    return ToolResult("\n".join(rows + notes) or "The patch changes nothing.", outcomes)


TOOLS: list[Tool] = [file_write, file_edit, file_move, file_delete, apply_patch]
