"""Write one file's change as `git diff --binary` would."""

import base64
import hashlib
import zlib
from collections.abc import Iterator
from difflib import Match, SequenceMatcher
from io import BytesIO

from msgspec import Struct

_CONTEXT = 3
# Matching lines can take time in proportion to this product of the two sides' lengths. Past it,
# all that lies between the first and the last difference is replaced.
_MAX_LINE_PAIRS = 400_000_000
_ESCAPES = {byte: f"\\{byte:03o}" for byte in (*range(32), *range(127, 256))}
_ESCAPES |= {9: r"\t", 10: r"\n", 34: r"\"", 92: r"\\"}
LINK, PLAIN, EXECUTABLE = b"120000", b"100644", b"100755"


class Version(Struct, frozen=True):
    mode: bytes
    data: bytes


def file_patch(path: bytes, old: Version | None, new: Version | None, *, binary: bool) -> bytes:
    """Without `binary`, a binary file is only named, and the patch cannot be applied."""
    if old == new:
        return b""
    if old and new and (old.mode == LINK) != (new.mode == LINK):
        halves = ((old, None), (None, new))
        return b"".join(file_patch(path, *half, binary=binary) for half in halves)
    source, target = _quoted(b"a/" + path), _quoted(b"b/" + path)
    lines = [b"diff --git %s %s\n" % (source, target)]
    if old and new and old.mode != new.mode:
        lines.append(b"old mode %s\nnew mode %s\n" % (old.mode, new.mode))
    elif not (old and new) and (only := old or new):
        lines.append(b"%s file mode %s\n" % (b"new" if new else b"deleted", only.mode))
    before, after = old.data if old else b"", new.data if new else b""
    if old and new and before == after:
        return b"".join(lines)
    kept_mode = b" " + old.mode if old and new and old.mode == new.mode else b""
    is_binary = b"\0" in before or b"\0" in after
    # Git checks a binary patch against whole ids.
    ids = tuple(_blob_id(each)[: 40 if is_binary else 7] for each in (old, new))
    lines.append(b"index %s..%s%s\n" % (*ids, kept_mode))
    source, target = source if old else b"/dev/null", target if new else b"/dev/null"
    if is_binary and binary:
        lines += [b"GIT binary patch\n", *_literal(after), *_literal(before)]
    elif is_binary:
        lines.append(b"Binary files %s and %s differ\n" % (source, target))
    elif before != after:
        # A tab marks the end of a name that holds a space.
        for mark, name in ((b"---", source), (b"+++", target)):
            lines.append(b"%s %s%s\n" % (mark, name, b"\t" if b" " in name else b""))
        lines += _hunks(BytesIO(before).readlines(), BytesIO(after).readlines())
    return b"".join(lines)


def _blob_id(version: Version | None) -> bytes:
    if version is None:
        return b"0" * 40
    return hashlib.sha1(b"blob %d\0%s" % (len(version.data), version.data)).hexdigest().encode()


def _quoted(name: bytes) -> bytes:
    text = name.decode("latin-1").translate(_ESCAPES).encode()
    return name if text == name else b'"%s"' % text


def _literal(data: bytes) -> Iterator[bytes]:
    yield b"literal %d\n" % len(data)
    packed = zlib.compress(data)
    for at in range(0, len(packed), 52):
        piece = packed[at : at + 52]
        # A letter gives the length: A to Z, then a to z.
        length = len(piece) + (64 if len(piece) <= 26 else 70)
        yield b"%c%s\n" % (length, base64.b85encode(piece, pad=True))
    yield b"\n"


def _hunks(old: list[bytes], new: list[bytes]) -> Iterator[bytes]:
    for group in _Matcher(old, new).get_grouped_opcodes(_CONTEXT):
        first, last = group[0], group[-1]
        yield b"@@ -%s +%s @@\n" % (_span(first[1], last[2]), _span(first[3], last[4]))
        for tag, old_start, old_end, new_start, new_end in group:
            yield from _marked(b" " if tag == "equal" else b"-", old[old_start:old_end])
            yield from _marked(b"+", [] if tag == "equal" else new[new_start:new_end])


class _Matcher(SequenceMatcher[bytes]):
    """Matches only the lines between the two files' common start and common end."""

    def __init__(self, old: list[bytes], new: list[bytes]) -> None:
        super().__init__(None, [], [])
        self._old, self._new = old, new

    def get_matching_blocks(self) -> list[Match]:
        old, new = self._old, self._new
        start = _common(old, new)
        end = _common(old[start:][::-1], new[start:][::-1])
        middles = old[start : len(old) - end], new[start : len(new) - end]
        blocks = [Match(0, 0, start)]
        if len(middles[0]) * len(middles[1]) <= _MAX_LINE_PAIRS:
            inner = SequenceMatcher(None, *middles).get_matching_blocks()
            blocks += [Match(start + a, start + b, size) for a, b, size in inner[:-1]]
        blocks.append(Match(len(old) - end, len(new) - end, end))
        return [*(block for block in blocks if block.size), Match(len(old), len(new), 0)]


def _common(one: list[bytes], other: list[bytes]) -> int:
    pairs = enumerate(zip(one, other, strict=False))
    return next((n for n, (a, b) in pairs if a != b), min(len(one), len(other)))


def _span(start: int, end: int) -> bytes:
    length = end - start
    return b"%d" % (start + 1) if length == 1 else b"%d,%d" % (start + bool(length), length)


def _marked(mark: bytes, lines: list[bytes]) -> Iterator[bytes]:
    for line in lines:
        yield mark + (line if line.endswith(b"\n") else line + b"\n\\ No newline at end of file\n")
