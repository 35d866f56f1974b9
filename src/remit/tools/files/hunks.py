"""Find where each hunk of a patch belongs in a file's text, and apply it there."""

from bisect import bisect_left, bisect_right
from collections import defaultdict

from remit.core.errors import ToolError
from remit.tools.files.anchors import Scope, find_scopes, heading_scopes
from remit.tools.files.lookalikes import name_differences, skeleton
from remit.tools.files.patch_format import Hunk
from remit.tools.files.replacing import first_line_number
from remit.tools.files.textfile import TextFile, split_lines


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
        self._file = file
        self._lines = [line.rstrip() for line in lines]
        self._places: dict[str, list[int]] = defaultdict(list)
        # How far off the last hunk's line number was.
        self._drift = 0

    def place(self, hunk: Hunk, number: int) -> int:
        old = [line[1:].rstrip().removeprefix("\ufeff") for line in hunk.lines if line[0] != "+"]
        label = f"Hunk {number} of {self._file.name}"
        # With no old lines, the number is that of the line before the new ones.
        stated = None if hunk.start is None else max(hunk.start - bool(old), 0)
        if hunk.anchors:
            scopes = find_scopes(self._file.name, self._lines, hunk.anchors, label)
        else:
            scopes = heading_scopes(self._lines, hunk.heading) if hunk.heading else []
        # A line number may fit by chance, but not above the definition that the header names.
        earliest = scopes[0].start + 1 - len(old) if scopes else 0
        expected = -1 if stated is None else stated + self._drift
        if expected >= earliest and self._fits(old, expected):
            start = expected
        elif old:
            start = self._search(hunk, old, scopes, label)
        elif not self._lines or hunk.at_end:
            start = len(self._lines)
        elif hunk.anchors and len(scopes) == 1:
            start = scopes[0].start + 1
        else:
            raise ToolError(f"{label} cannot be placed. Add some context lines around it.")
        self._drift = 0 if stated is None else start - stated
        return start

    def _fits(self, old: list[str], start: int) -> bool:
        return 0 <= start <= len(self._lines) and self._lines[start : start + len(old)] == old

    def _search(self, hunk: Hunk, old: list[str], scopes: list[Scope], label: str) -> int:
        if not self._places:
            for index, line in enumerate(self._lines):
                self._places[line].append(index)
        rarest = min(range(len(old)), key=lambda n: len(self._places[old[n]]) or len(self._lines))
        starts = [index - rarest for index in self._places[old[rarest]] if index >= rarest]
        # Among repeated lines, one search of the whole text is quicker than trying each place.
        many = len(starts) * len(old) > len(self._lines)
        absent = many and "\n".join(["", *old, ""]) not in "\n".join(["", *self._lines, ""])
        found = [] if absent else [start for start in starts if self._fits(old, start)]
        if not found:
            raise ToolError(f"{label} does not match the file. {self._mismatch(old, starts)}")
        if hunk.at_end:
            found = [start for start in found if start + len(old) == len(self._lines)] or found
        if scopes:
            inside = {s for scope in scopes for s in self._inside(scope, hunk, len(old), found)}
            if not inside:
                raise ToolError(
                    f"{label} fits at line {found[0] + 1}, which is not under "
                    f"`{(hunk.heading or hunk.anchors[-1])[:200]}` (line {scopes[0].start + 1}). "
                    "Read that part again, and copy its lines exactly."
                )
            found = sorted(inside)
        if len(found) > 1:
            places = ", ".join(str(start + 1) for start in found[:10])
            raise ToolError(
                f"{label} is ambiguous: it fits at lines {places}. "
                "Add context lines, or give the exact line number."
            )
        return found[0]

    def _inside(self, scope: Scope, hunk: Hunk, length: int, starts: list[int]) -> list[int]:
        """Keep the places that start under an anchor, or whose context holds the anchor."""
        end = scope.end
        leading = next((n for n, line in enumerate(hunk.lines) if line != " "), 0)
        if hunk.lines[leading][0] == "+":
            # New lines may be added at the end of a block, with what follows it as context.
            end = next((n for n in range(end, len(self._lines)) if self._lines[n]), end) + 1
        inside = starts[bisect_right(starts, scope.start - length) : bisect_left(starts, end)]
        return inside if scope.is_block else inside[:1]

    def _mismatch(self, old: list[str], starts: list[int]) -> str:
        if not self._file.is_decoded and not "".join(old).isascii():
            return "The file is not UTF-8. Use file_edit, and give its `encoding`."
        if not starts and first_line_number("\n".join(old)):
            return "Its lines start with file_read's line numbers. Give them without."
        if starts:
            for offset, (wanted, there) in enumerate(
                zip(old, self._lines[starts[0] :], strict=False)
            ):
                if wanted != there:
                    line = starts[0] + offset + 1
                    return _difference(line, there, wanted)
        absent = next((line for line in old if not self._places[line]), old[-1])
        shape = skeleton(absent)
        for line, there in enumerate(self._lines, 1):
            if there != absent and skeleton(there) == shape:
                return _difference(line, there, absent)
        return f"Read it again: the patch expects {absent[:200]!r}."


def _difference(line: int, there: str, wanted: str) -> str:
    quoted = f"Line {line} is {there[:200]!r}, but the patch has {wanted[:200]!r}."
    return quoted + name_differences(there, wanted)
