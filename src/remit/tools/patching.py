"""Apply a parsed patch: work out every file in memory first, then write all of them or none."""

import hashlib
import os
import stat
from collections import defaultdict
from contextlib import suppress
from pathlib import Path

from msgspec import Struct

from remit.core.errors import ToolError
from remit.core.session import CallContext
from remit.tools.fileio import atomic_writer, not_found, open_parent, outside_git, status
from remit.tools.patchformat import FilePatch, Hunk
from remit.tools.textfile import TextFile, read_text, split_lines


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
        patched = _as_git_made_it(version.file, patch) or _as_meant(version.file, patch)
        if patch.new is None:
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
        target.after = Version(TextFile(patch.new, patched.text, patched.bom), mode)
    return {real: change for real, change in changes.items() if change.before != change.after}


def _as_git_made_it(file: TextFile, patch: FilePatch) -> TextFile | None:
    """Take line ends and a BOM literally, if that gives the very file that the patch names."""
    if not patch.blob:
        return None
    lines, at = split_lines("\ufeff" * file.bom + file.text), 0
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
    text = "".join(result + lines[at:])
    patched = TextFile(file.name, text.removeprefix("\ufeff"), text.startswith("\ufeff"))
    return patched if _blob_id(patched).startswith(patch.blob) else None


def _blob_id(file: TextFile) -> str:
    data = file.encode()
    return hashlib.sha1(b"blob %d\0%b" % (len(data), data), usedforsecurity=False).hexdigest()


def _as_meant(file: TextFile, patch: FilePatch) -> TextFile:
    text = apply_hunks(file, patch.hunks)
    if patch.blob and patch.hunks and text == file.text:
        raise ToolError(
            f"The patch changes only line ends or a BOM in {file.name}, "
            "and was made for another version of it."
        )
    return TextFile(file.name, text, file.bom)


def _only_adds_to_nothing(patch: FilePatch) -> bool:
    """`diff -N` and some models create a file as `@@ -0,0` against its own name."""
    return [(h.start, {line[0] for line in h.lines}) for h in patch.hunks] == [(0, {"+"})]


def commit(context: CallContext, changes: dict[Path, Change]) -> None:
    receipt = context.session.receipt.files_changed
    recorded = len(receipt)
    new_folders = {folder for real in changes for folder in real.parents if not status(folder)}
    done: list[Path] = []
    try:
        # Deletions go last: until then, undoing needs no file to be made anew.
        for real in sorted(changes, key=lambda real: changes[real].after is None):
            _put(context, real, changes[real].after)
            done.append(real)
    except BaseException as error:
        for real in reversed(done.copy()):
            with suppress(OSError, ToolError):
                _put(context, real, changes[real].before)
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


def _put(context: CallContext, real: Path, version: Version | None) -> None:
    if version is None:
        with open_parent(real) as parent:
            os.unlink(real.name, dir_fd=parent)
        context.changed(real)
    else:
        with atomic_writer(context, real, mode=version.mode) as file:
            file.write(version.file.encode())


def apply_hunks(file: TextFile, hunks: list[Hunk]) -> str:
    """Return the patched text. Lines that stay keep their own bytes."""
    lines, newline = split_lines(file.text), file.newline
    if not lines and any(hunk.crlf for hunk in hunks):
        newline = "\r\n"
    final_newline = not lines or lines[-1].endswith("\n")
    if not final_newline:
        lines[-1] += newline
    # One check of all the new text, since each check reads the whole file.
    file.adapt("".join(line for hunk in hunks for line in hunk.lines if line[0] == "+"))
    finder = _Finder(file, lines)
    placed = sorted((finder.place(hunk, n), n, hunk) for n, hunk in enumerate(hunks, 1))
    result: list[str] = []
    at = 0
    for start, number, hunk in placed:
        # Hunks may share context, but no changed line.
        leading = next((n for n, line in enumerate(hunk.lines) if line[0] != " "), None)
        if leading is None:
            continue
        trailing = next(n for n, line in enumerate(reversed(hunk.lines)) if line[0] != " ")
        if start + leading < at:
            raise ToolError(f"Hunk {number} of {file.name} overlaps another hunk.")
        result += lines[at : start + leading]
        at = start + leading
        for line in hunk.lines[leading : len(hunk.lines) - trailing]:
            if line[0] != "-":
                result.append(lines[at] if line[0] == " " else line[1:] + newline)
            at += line[0] != "+"
        if hunk.final_newline is not None and at + trailing == len(lines):
            final_newline = hunk.final_newline
    result += lines[at:]
    if result and not final_newline:
        result[-1] = result[-1].removesuffix("\n").removesuffix("\r")
    return file.with_text("".join(result)).text


class _Finder:
    """Places one file's hunks, in the order written. Trailing white space does not count."""

    def __init__(self, file: TextFile, lines: list[str]) -> None:
        self._name = file.name
        self._lines = [line.rstrip() for line in lines]
        self._places: dict[str, list[int]] = defaultdict(list)
        # How far off the last hunk's line number was.
        self._drift = 0

    def place(self, hunk: Hunk, number: int) -> int:
        old = [line[1:].rstrip().removeprefix("\ufeff") for line in hunk.lines if line[0] != "+"]
        label = f"Hunk {number} of {self._name}"
        # With no old lines, the number is that of the line before the new ones.
        stated = None if hunk.start is None else max(hunk.start - bool(old), 0)
        if stated is not None and self._fits(old, stated + self._drift):
            start = stated + self._drift
        elif old:
            start = self._search(hunk, old, label)
        elif not self._lines or hunk.at_end:
            start = len(self._lines)
        elif hunk.after:
            start = self._search(Hunk([]), [hunk.after], label) + 1
        else:
            raise ToolError(f"{label} cannot be placed. Add some context lines around it.")
        self._drift = 0 if stated is None else start - stated
        return start

    def _fits(self, old: list[str], start: int) -> bool:
        return 0 <= start <= len(self._lines) and self._lines[start : start + len(old)] == old

    def _search(self, hunk: Hunk, old: list[str], label: str) -> int:
        if not self._places:
            for index, line in enumerate(self._lines):
                self._places[line].append(index)
        rarest = min(range(len(old)), key=lambda n: len(self._places[old[n]]) or len(self._lines))
        starts = [index - rarest for index in self._places[old[rarest]] if index >= rarest]
        found = [start for start in starts if self._fits(old, start)]
        if not found:
            raise ToolError(f"{label} does not match the file. {self._mismatch(old, starts)}")
        if hunk.at_end:
            found = [start for start in found if start + len(old) == len(self._lines)] or found
        if len(found) > 1 and hunk.after:
            anchors = [n for n, line in enumerate(self._lines) if line.strip() == hunk.after]
            if len(anchors) == 1:
                found = [start for start in found if start >= anchors[0]][:1] or found
        if len(found) > 1:
            places = ", ".join(str(start + 1) for start in found[:10])
            raise ToolError(
                f"{label} is ambiguous: it fits at lines {places}. "
                "Add context lines, or give the exact line number."
            )
        return found[0]

    def _mismatch(self, old: list[str], starts: list[int]) -> str:
        if starts:
            for offset, (wanted, there) in enumerate(
                zip(old, self._lines[starts[0] :], strict=False)
            ):
                if wanted != there:
                    line = starts[0] + offset + 1
                    return f"Line {line} is {there[:200]!r}, but the patch has {wanted[:200]!r}."
        absent = next((line for line in old if not self._places[line]), old[-1])
        return f"Read it again: the patch expects {absent[:200]!r}."
