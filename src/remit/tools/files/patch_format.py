"""Parse a patch: a unified diff, git's form of one, or OpenAI's `*** Begin Patch` form.

Models miscount lines, so a hunk's counts only settle what its text leaves open.
"""

import os
import re

from msgspec import Struct, field

from remit.core.errors import ToolError

MAX_CHARACTERS = 16 << 20
_RANGES = r"@@+ *-(\d{1,12})(?:,(\d{1,12}))? +\+\d+(?:,(\d{1,12}))? *(?:@@|$)"
_QUOTED = r'"(?:[^"\\]|\\.)*"'
_SECTION = r"\*\*\* (Add|Update|Delete) File: (.+)"
_EXAMPLE = "--- a/path\n+++ b/path\n@@ -1,2 +1,2 @@\n context\n-old\n+new"


class Hunk(Struct):
    # Each line is its mark (space, `-` or `+`) and its text.
    lines: list[str]
    # The old file's line, from 1, if the patch says.
    start: int | None = None
    # In place of a number, the lines that the hunk comes under, outermost first.
    anchors: list[str] = field(default_factory=list)
    # What follows the numbers, where git puts the definition that the hunk is in.
    heading: str = ""
    at_end: bool = False
    # Whether the new file ends in a line end, if the patch says.
    final_newline: bool | None = None
    # Its lines end in CRLF, though the patch's own do not.
    crlf: bool = False
    # The lines as the patch has them, with their CRs and its remarks on a missing line end.
    written: list[str] = field(default_factory=list)


class FilePatch(Struct):
    # `None` as `old` creates a file, and as `new` deletes one.
    old: str | None
    new: str | None
    hunks: list[Hunk] = field(default_factory=list)
    executable: bool | None = None
    # The start of the id that git gave the patched file.
    blob: str = ""


def parse_patch(text: str) -> list[FilePatch]:
    if len(text) > MAX_CHARACTERS:
        raise ToolError(f"The patch is over {MAX_CHARACTERS >> 20} MB. Send it in parts.")
    if "\0" in text:
        raise ToolError("The patch holds a NUL character. Only text can be patched.")
    return _Parser(text).parse()


def _unquote(name: str) -> str:
    """Undo git's quoting of an unusual file name."""
    if not re.fullmatch(_QUOTED, name):
        return name
    letters = dict(zip(b"abfnrtv", b"\a\b\f\n\r\t\v", strict=True))

    def unescape(escape: re.Match[bytes]) -> bytes:
        code = escape[1]
        return bytes([int(code, 8) if len(code) == 3 else letters.get(code[0], code[0])])

    return os.fsdecode(re.sub(rb"\\([0-3][0-7]{2}|.)", unescape, name[1:-1].encode()))


class _Parser:
    def __init__(self, text: str) -> None:
        self._written = text.removesuffix("\n").split("\n")
        self._lines = [line.removesuffix("\r") for line in self._written]
        self._at = 0
        self._files: list[FilePatch] = []

    def parse(self) -> list[FilePatch]:
        while self._at < len(self._lines):
            line = self._line()
            if line.startswith("diff --git "):
                self._add(self._git_header())
            elif self._at_names(self._at):
                self._add(FilePatch(*self._names()))
            elif section := re.fullmatch(_SECTION, line):
                self._section(section[1], section[2].strip())
            elif line.startswith("@@"):
                if not self._files:
                    raise self._error(f"a hunk needs file names before it, as in:\n{_EXAMPLE}")
                self._files[-1].hunks.append(self._hunk())
            elif line.startswith(("Binary files ", "GIT binary patch")):
                raise self._error("binary files cannot be patched")
            elif self._files and line.startswith(("+", "-")) and line not in ("-- ", "---"):
                raise self._error(
                    "this change is in no hunk. A hunk starts with @@, and each of its lines "
                    "with a space, - or +"
                )
            else:
                self._at += 1
        if not self._files:
            raise ToolError(f"No file was named in the patch. Write a unified diff:\n{_EXAMPLE}")
        for file in self._files:
            if file.old == file.new and not file.hunks and file.executable is None:
                raise ToolError(f"The patch has no hunk for {file.old}.")
        return self._files

    def _line(self, at: int | None = None) -> str:
        at = self._at if at is None else at
        return self._lines[at] if at < len(self._lines) else ""

    def _error(self, reason: str) -> ToolError:
        return ToolError(f"Line {self._at + 1} of the patch: {reason}.")

    def _add(self, file: FilePatch) -> None:
        if "" in (file.old, file.new) or file.old is file.new is None:
            raise ToolError(f"A file name is missing before line {self._at + 1} of the patch.")
        self._files.append(file)

    def _at_names(self, at: int) -> bool:
        return self._line(at).startswith("--- ") and self._line(at + 1).startswith("+++ ")

    def _names(self) -> tuple[str | None, str | None]:
        pair = [self._line(self._at + n)[4:].partition("\t")[0].strip() for n in (0, 1)]
        self._at += 2
        return _without_prefixes(*map(_unquote, pair))

    def _git_header(self) -> FilePatch:
        both = self._line().removeprefix("diff --git ").strip()
        middle = len(both) // 2
        # Unless the file is renamed, which later lines say, the two names are as long.
        file = FilePatch(*_without_prefixes(_unquote(both[:middle]), _unquote(both[middle + 1 :])))
        self._at += 1
        renamed = False
        fields = r"(index|(?:dis)?similarity|(?:old|new|\w+ file) mode|(?:rename|copy) \w+) (.+)"
        while header := re.fullmatch(fields, self._line()):
            key, value = header[1], header[2].strip()
            if key.startswith("copy") or value.endswith((" 120000", " 160000")):
                raise self._error("copies, symlinks and submodules cannot be patched")
            if key.endswith("mode") and not value.startswith("100"):
                raise self._error("symlinks and submodules cannot be patched")
            renamed |= key.startswith("rename")
            if key == "index":
                file.blob = value.partition("..")[2].partition(" ")[0]
            if key in ("new mode", "new file mode"):
                file.executable = value == "100755"
            if key in ("rename from", "new file mode"):
                file.old = _unquote(value) if key == "rename from" else None
            if key in ("rename to", "deleted file mode"):
                file.new = _unquote(value) if key == "rename to" else None
            self._at += 1
        if self._at_names(self._at):
            old, new = self._names()
            # The names belong to the next file if they differ from a complete header's.
            complete = file.old != file.new or file.executable is not None
            if complete and not {old, new} & {file.old, file.new} - {None}:
                self._at -= 2
            elif not renamed:
                file.old, file.new = file.old and old, file.new and new
        return file

    def _section(self, action: str, name: str) -> None:
        file = FilePatch(None if action == "Add" else name, None if action == "Delete" else name)
        self._at += 1
        if action == "Update" and self._line().startswith("*** Move to: "):
            file.new = self._line().removeprefix("*** Move to: ").strip()
            self._at += 1
        self._add(file)
        if self._line().startswith((" ", "+", "-")):
            file.hunks.append(self._body(Hunk([]), None))

    def _hunk(self) -> Hunk:
        if ranges := re.match(_RANGES, self._line()):
            heading = self._line()[ranges.end() :].strip()
            self._at += 1
            counts = (int(ranges[2] or 1), int(ranges[3] or 1))
            return self._body(Hunk([], int(ranges[1]), heading=heading), counts)
        anchors = []
        while self._line().startswith("@@") and not re.match(_RANGES, self._line()):
            # Models also write `@@ ... @@`, `@@ -X,Y +X,Y @@ def f():` and `@@ def f(): @@`.
            text = re.sub(r"^@@+ *(?:(?:\.\.\.|-\S* \+\S*) *(?:@@|$))?", "", self._line())
            if anchor := text.strip().removesuffix("@@").strip():
                anchors.append(anchor)
            self._at += 1
        return self._body(Hunk([], anchors=anchors), None)

    def _body(self, hunk: Hunk, counts: tuple[int, int] | None) -> Hunk:
        end = (counts and self._counted_end(*counts)) or self._apparent_end()
        for line in self._lines[self._at : end]:
            if not line.startswith("\\"):
                hunk.lines.append(line or " ")
            elif hunk.lines:
                hunk.final_newline = hunk.lines[-1][0] == "-" and hunk.final_newline is not False
        if not hunk.lines:
            raise self._error("the hunk is empty. Each of its lines starts with a space, - or +")
        header, first = self._written[self._at - 1 : self._at + 1]
        hunk.crlf = first.endswith("\r") and not header.endswith("\r")
        hunk.written, self._at = self._written[self._at : end], end
        hunk.at_end = self._line() == "*** End of File"
        return hunk

    def _counted_end(self, old: int, new: int) -> int | None:
        """Return where the hunk ends if its counts are right."""
        at = self._at
        while old > 0 or new > 0 or self._line(at).startswith("\\"):
            line = self._line(at)
            mark = line[:1] or " "
            names_file = line.startswith(("--- a/", "--- /dev/null")) and self._at_names(at)
            if at >= len(self._lines) or mark not in " +-\\" or names_file:
                return None
            old, new, at = old - (mark in " -"), new - (mark in " +"), at + 1
        following = at
        while following < len(self._lines) and not self._lines[following]:
            following += 1
        line = self._line(following)
        # A mailed patch ends with a signature: `-- ` and git's version.
        signed = line == "-- " and self._line(following + 1)[:1].isdigit()
        goes_on = line.startswith((" ", "+", "-")) and not (signed or self._at_names(following))
        return None if old or new or goes_on else at

    def _apparent_end(self) -> int:
        at = end = self._at
        while at < len(self._lines) and self._line(at)[:1] in " +-\\":
            if self._at_names(at) and self._line(at + 2).startswith("@@"):
                break
            at += 1
            # An empty line is context that lost its space, unless it trails the hunk.
            end = at if self._line(at - 1) else end
        return end


def _without_prefixes(old: str, new: str) -> tuple[str | None, str | None]:
    nothing = "/dev/null"
    if (old == nothing or old.startswith("a/")) and (new == nothing or new.startswith("b/")):
        old, new = old.removeprefix("a/"), new.removeprefix("b/")
    if old in (f"{new}.orig", f"{new}.bak", f"{new}.old", f"{new}~"):
        old = new
    return None if old == nothing else old, None if new == nothing else new
