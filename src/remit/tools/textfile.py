"""A file's text, held so that writing it back changes no byte that an edit did not touch."""

import codecs
import io
from pathlib import Path

from msgspec import Struct

from remit.core.errors import ToolError
from remit.core.session import CallContext
from remit.tools.fileio import open_readable

MAX_BYTES = 64 << 20
# Past this many changed lines difflib is too slow, and a preview shows them all as replaced.
_MAX_COMPARED = 3000


class TextFile(Struct, frozen=True):
    """`text` has its own line ends and no BOM. Bytes that are not UTF-8 are surrogates in it."""

    name: str
    text: str = ""
    bom: bool = False

    @property
    def newline(self) -> str:
        return "\r\n" if 2 * self.text.count("\r\n") > self.text.count("\n") else "\n"

    def adapt(self, new: str) -> str:
        """Give new text this file's line ends, or refuse it if it would mix encodings."""
        if not new.isascii():
            if not _is_unicode(new):
                raise ToolError("The new text holds half of a surrogate pair, so it is not valid.")
            if not _is_unicode(self.text):
                raise ToolError(
                    f"{self.name} is not UTF-8, and writing non-ASCII text would corrupt it. "
                    "Change only ASCII text with file_edit, or convert the file first."
                )
        return new.replace("\r\n", "\n").replace("\n", "\r\n") if self.newline != "\n" else new

    def with_text(self, text: str) -> TextFile:
        return TextFile(self.name, text.removeprefix("\ufeff") if self.bom else text, self.bom)

    def encode(self) -> bytes:
        return codecs.BOM_UTF8 * self.bom + self.text.encode(errors="surrogateescape")


def read_text(context: CallContext, path: str | Path) -> TextFile:
    name = context.grant.relative(str(context.readable(path)))
    with open_readable(context, path) as file:
        data = file.read(MAX_BYTES + 1)
    if len(data) > MAX_BYTES:
        raise ToolError(f"{name} is over {MAX_BYTES >> 20} MB, the most that can be edited.")
    if b"\0" in data:
        raise ToolError(f"{name} is binary or UTF-16, not UTF-8 text, so it was left alone.")
    text = data.decode("utf-8-sig", "surrogateescape")
    return TextFile(name, text, data.startswith(codecs.BOM_UTF8))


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
