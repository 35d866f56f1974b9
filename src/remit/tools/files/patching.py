"""Apply a parsed patch: work out every file in memory first, then write all of them or none."""

import hashlib
import os
import stat
from contextlib import suppress
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from remit.context.session import CallContext
from remit.core.errors import ToolError
from remit.tools.files.fileio import not_found, open_parent, outside_git, status
from remit.tools.files.hunks import apply_hunks
from remit.tools.files.patch_format import FilePatch
from remit.tools.files.seen import refuse_if_changed
from remit.tools.files.textfile import TextFile, read_text, split_lines
from remit.tools.files.writing import atomic_writer, stop_if_cancelled


class Version(Struct, frozen=True):
    file: TextFile
    # `None` leaves a new file's mode to the umask.
    mode: int | None


class Change(Struct):
    """`None` stands for no file."""

    before: Version | None
    after: Version | None


def plan(context: CallContext, patches: list[FilePatch]) -> dict[Path, Change]:
    changes: dict[Path, Change] = {}

    def change_at(name: str) -> tuple[Path, Change]:
        real = outside_git(context, context.writable(name))
        if real not in changes:
            found = status(real)
            now = Version(read_text(context, real), stat.S_IMODE(found.st_mode)) if found else None
            changes[real] = Change(now, now)
        return real, changes[real]

    for patch in patches:
        version = Version(TextFile(patch.new or ""), None)
        if patch.old is not None:
            real, source = change_at(patch.old)
            if source.after is None:
                if not (patch.old == patch.new and _only_adds_to_nothing(patch)):
                    raise not_found(context, real)
            elif patch.new != patch.old and (context.workspace / patch.old).is_symlink():
                raise ToolError(f"{patch.old} is a symlink. Use file_move or file_delete on it.")
            else:
                version, source.after = source.after, None
        patched = _apply_literally(version.file, patch) or _apply_by_context(version.file, patch)
        if patch.new is None:
            if not patch.hunks:
                refuse_if_changed(context, real)
            if patch.hunks and patched.text.strip():
                raise ToolError(f"{patch.old} has lines that the patch deleting it leaves out.")
            continue
        _, target = change_at(patch.new)
        if target.after is not None:
            raise ToolError(f"{patch.new} already exists. Patch it, or delete it first.")
        mode = version.mode
        if patch.executable:
            mode = mode | (mode & 0o444) >> 2 if mode else 0o755
        elif mode and patch.executable is False:
            mode &= ~0o111
        target.after = Version(replace(patched, name=patch.new), mode)
    return {real: change for real, change in changes.items() if change.before != change.after}


def _apply_literally(file: TextFile, patch: FilePatch) -> TextFile | None:
    """Take line ends and a BOM literally, if that gives the very file that the patch names."""
    if not patch.blob:
        return None
    lines, at = split_lines(file.as_stored), 0
    result: list[str] = []
    for hunk in patch.hunks:
        old = [line[1:] for line in hunk.written if line.startswith((" ", "-"))]
        start = (hunk.start or 0) - bool(old)
        result += lines[at:start]
        at = start + len(old)
        if old != [line.removesuffix("\n") for line in lines[start:at]]:
            return None
        for line, following in zip(hunk.written, [*hunk.written[1:], ""], strict=True):
            if line.startswith((" ", "+")):
                result.append(line[1:] + ("" if following.startswith("\\") else "\n"))
    patched = TextFile.from_stored(file.name, "".join(result + lines[at:]))
    return patched if _blob_id(patched).startswith(patch.blob) else None


def _blob_id(file: TextFile) -> str:
    data = file.encode()
    return hashlib.sha1(b"blob %d\0%b" % (len(data), data), usedforsecurity=False).hexdigest()


def _apply_by_context(file: TextFile, patch: FilePatch) -> TextFile:
    text = apply_hunks(file, patch.hunks)
    if patch.blob and patch.hunks and text == file.text:
        raise ToolError(
            f"The patch changes only line ends or a BOM in {file.name}, "
            "and was made for another version of it."
        )
    return file.with_text(text)


def _only_adds_to_nothing(patch: FilePatch) -> bool:
    """`diff -N` and some models create a file as `@@ -0,0` against its own name."""
    return [(h.start, {line[0] for line in h.lines}) for h in patch.hunks] == [(0, {"+"})]


def commit(context: CallContext, changes: dict[Path, Change]) -> list[str]:
    """Make every change, or none if one fails or the call is cancelled. Return any notes."""
    notes: list[str] = []
    receipt = context.changes
    recorded = len(receipt)
    new_folders = {folder for real in changes for folder in real.parents if not status(folder)}
    done: list[Path] = []
    try:
        # Deletions go last: until then, undoing needs no file to be made anew.
        for real in sorted(changes, key=lambda real: changes[real].after is None):
            stop_if_cancelled()
            _put(context, real, changes[real].after, notes)
            done.append(real)
    except BaseException as error:
        for real in reversed(done.copy()):
            with suppress(OSError, ToolError):
                _put(context, real, changes[real].before, [])
                done.remove(real)
        for folder in sorted(new_folders, reverse=True):
            with suppress(OSError), open_parent(folder) as parent:
                os.rmdir(folder.name, dir_fd=parent)
        if done:
            names = ", ".join(context.grant.relative(str(real)) for real in done)
            raise ToolError(
                f"The patch failed ({error}), and these stay changed: {names}"
            ) from None
        del receipt[recorded:]
        raise
    return notes


def _put(context: CallContext, real: Path, version: Version | None, notes: list[str]) -> None:
    if version is None:
        with open_parent(real) as parent:
            os.unlink(real.name, dir_fd=parent)
        context.changed(real)
    else:
        with atomic_writer(context, real, mode=version.mode, notes=notes) as file:
            file.write(version.file.encode())
