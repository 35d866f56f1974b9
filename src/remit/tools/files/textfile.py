"""A file's text, held so that writing it back changes no byte that an edit did not touch."""

import codecs
import io
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from remit.context.session import CallContext
from remit.core.errors import ToolError
from remit.tools.files.fileio import open_readable

MAX_BYTES = 64 << 20
# Past this many changed lines difflib is too slow, and a preview shows them all as replaced.
_MAX_COMPARED = 3000
GIVE_ENCODING = "Give its `encoding`, such as cp1252, shift_jis, gbk or utf-16."
IF_UTF16 = "If it is UTF-16 text, give encoding=utf-16."


class TextFile(Struct, frozen=True):
    """`text` has no BOM, and its own line ends unless they are bare CRs.

    If no encoding was given, bytes that are not UTF-8 are surrogates in it.
    """

    name: str
    text: str = ""
    bom: bool = False
    encoding: str = "utf-8"
    # Every line ends in a bare CR, which is a line feed in `text`.
    cr_only: bool = False

    @classmethod
    def from_stored(cls, name: str, stored: str, encoding: str = "utf-8") -> TextFile:
        text = stored.removeprefix("\ufeff")
        if cr_only := "\n" not in text and "\r" in text:
            text = text.replace("\r", "\n")
        return cls(name, text, stored.startswith("\ufeff"), encoding, cr_only)

    @property
    def as_stored(self) -> str:
        return "\ufeff" * self.bom + (self.text.replace("\n", "\r") if self.cr_only else self.text)

    @property
    def is_decoded(self) -> bool:
        return _is_unicode(self.text)

    @property
    def newline(self) -> str:
        return "\r\n" if 2 * self.text.count("\r\n") > self.text.count("\n") else "\n"

    def adapt(self, new: str) -> str:
        """Give new text this file's line ends, or refuse it if the encoding cannot hold it."""
        if not new.isascii():
            if not _is_unicode(new):
                raise ToolError("The new text holds half of a surrogate pair, so it is not valid.")
            if not self.is_decoded:
                raise needs_encoding(self.name)
            try:
                new.encode(self.encoding)
            except UnicodeEncodeError as error:
                raise ToolError(f"{self.encoding} has no {new[error.start]!r}.") from None
        if self.cr_only or self.newline != "\n":
            return new.replace("\r\n", "\n").replace("\n", self.newline)
        return new

    def with_text(self, text: str) -> TextFile:
        return replace(self, text=text.removeprefix("\ufeff") if self.bom else text)

    def encode(self) -> bytes:
        return self.as_stored.encode(self.encoding, "surrogateescape")


def needs_encoding(name: str) -> ToolError:
    return ToolError(f"{name} is not UTF-8, so it was left alone. {GIVE_ENCODING}")


def codec_name(encoding: str) -> str:
    """Return the standard name of a text encoding. None at all means UTF-8."""
    try:
        "".encode(encoding or "utf-8")
    except LookupError, ValueError:
        raise ToolError(f"{encoding[:50]!r} is not an encoding. {GIVE_ENCODING}") from None
    return codecs.lookup(encoding or "utf-8").name


def read_text(context: CallContext, path: str | Path, encoding: str = "") -> TextFile:
    name = context.grant.relative(str(context.readable(path)))
    with open_readable(context, path) as file:
        data = file.read(MAX_BYTES + 1)
    if len(data) > MAX_BYTES:
        raise ToolError(f"{name} is over {MAX_BYTES >> 20} MB, the most that can be edited.")
    codec = codec_name(encoding).removesuffix("-sig")
    if codec in ("utf-16", "utf-32"):
        # With the byte order fixed, writing keeps both it and the BOM.
        codec += "-be" if data.startswith((codecs.BOM_UTF16_BE, codecs.BOM_UTF32_BE)) else "-le"
    try:
        stored = data.decode(codec, "surrogateescape" if codec == "utf-8" else "strict")
    except UnicodeError:
        raise ToolError(f"{name} is not {encoding} text, so it was left alone.") from None
    if "\0" in stored:
        raise ToolError(f"{name} is binary, so it was left alone. {IF_UTF16}")
    # ISO 2022 spells other scripts with ASCII's bytes after this escape, so an edit could hit them.
    if not encoding and "\x1b$" in stored and stored.isascii():
        raise ToolError(f"{name} was left alone. Give its `encoding`, such as iso2022_jp or utf-8.")
    text = TextFile.from_stored(name, stored, codec)
    # Some encodings have two spellings of one character.
    if codec != "utf-8" and text.encode() != data:
        raise ToolError(f"Writing {name} as {encoding} would change bytes outside the edit.")
    return text


def _is_unicode(text: str) -> bool:
    try:
        text.encode()
    except UnicodeEncodeError:
        return False
    return True


def split_lines(text: str) -> list[str]:
    """Split after each line feed only; `str.splitlines` also splits at form feeds and more."""
    return io.StringIO(text, newline="\n").readlines()


def diff(old: TextFile | None, new: TextFile | None) -> str:
    """Show a change for a person to approve. `None` stands for no file."""
    import difflib

    before, after = (split_lines(file.text) if file else [] for file in (old, new))
    rows = [f"--- {old.name if old else '/dev/null'}", f"+++ {new.name if new else '/dev/null'}"]
    head = _common(before, after)
    tail = _common(before[head:][::-1], after[head:][::-1])
    head, tail = max(head - 3, 0), max(tail - 3, 0)
    before, after = before[head : len(before) - tail], after[head : len(after) - tail]
    if len(before) + len(after) > _MAX_COMPARED:
        groups = [[("replace", 0, len(before), 0, len(after))]]
    else:
        groups = list(difflib.SequenceMatcher(None, before, after).get_grouped_opcodes())
    for group in groups:
        (_, old_from, _, new_from, _), (_, _, old_to, _, new_to) = group[0], group[-1]
        old_span = f"{head + old_from + bool(before)},{old_to - old_from}"
        rows.append(f"@@ -{old_span} +{head + new_from + bool(after)},{new_to - new_from} @@")
        for kind, a, b, c, d in group:
            rows += [(" " if kind == "equal" else "-") + line for line in before[a:b]]
            rows += ["+" + line for line in after[c:d] if kind != "equal"]
    return "\n".join(row.rstrip("\r\n") for row in rows).encode(errors="replace").decode()


def _common(first: list[str], second: list[str]) -> int:
    differing = (n for n, (a, b) in enumerate(zip(first, second, strict=False)) if a != b)
    return next(differing, min(len(first), len(second)))
