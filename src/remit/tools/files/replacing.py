"""Replace exact text in a file's text, in time that grows only with their lengths."""

import re
from bisect import bisect_left, bisect_right
from itertools import accumulate, islice

from remit.core.errors import ToolError
from remit.tools.files.lookalikes import name_differences, skeleton
from remit.tools.files.textfile import TextFile, needs_encoding, split_lines

# What `file_read` puts before each line.
_LINE_NUMBER = re.compile(r"^ *(\d{1,12})\t", re.M | re.A)


def replace_text(file: TextFile, old: str, new: str, everywhere: bool) -> tuple[TextFile, str]:
    """Return the changed file, and words for where it changed."""
    # `file_read` shows every line end as a line feed, so that stands for either kind.
    text, old = file.text.replace("\r\n", "\n"), old.replace("\r\n", "\n")
    if old not in text and (number := first_line_number(old)):
        old, new = _LINE_NUMBER.sub("", old), _LINE_NUMBER.sub("", new)
        # The numbers may have been data, so the rest must be the start of a line.
        starts = [at for at in _find_all(text, old) if text[at - 1 : at] in ("", "\n")]
        if not everywhere and (stated := _offset_of_line(text, number)) in starts:
            starts = [stated]
    else:
        starts = _find_all(text, old)
        # Occurrences that overlap, as of `aa` in `aaa`, are ambiguous too.
        if len(starts) == 1 and not everywhere and (again := text.find(old, starts[0] + 1)) > 0:
            starts.append(again)
    if not file.is_decoded and not _is_safe_undecoded(text, old, starts):
        raise needs_encoding(file.name)
    if not starts:
        raise ToolError(f"`old` is not in {file.name}. {_near_miss(text, old)}")
    lines = sorted({text.count("\n", 0, at) + 1 for at in starts[:10]})
    if len(starts) > 1 and not everywhere:
        raise ToolError(
            f"`old` is in {file.name} more than once (line {', '.join(map(str, lines))}). "
            "Include more of the text around it, or set `all`."
        )
    if first_line_number(new) == lines[0] and not _LINE_NUMBER.match(old):
        raise ToolError("`new` starts with file_read's line numbers. Give it without them.")
    changed = file.with_text(_splice(file.text, starts, len(old), file.adapt(new)))
    return changed, f"line {lines[0]}" if len(starts) == 1 else f"{len(starts)} places"


def first_line_number(text: str) -> int | None:
    """If every line starts with a number as in `file_read`, each one more, return the first."""
    if not (first := _LINE_NUMBER.match(text)):
        return None
    numbers = list(map(int, _LINE_NUMBER.findall(text)))
    in_order = numbers == list(range(numbers[0], numbers[0] + len(split_lines(text))))
    return int(first[1]) if in_order else None


def is_numbered_copy(content: str, text: str) -> bool:
    """Tell a file's lines, as `file_read` numbers them, from a table whose rows have numbers."""
    if first_line_number(content) != 1 or _LINE_NUMBER.match(text):
        return False
    return not set(_LINE_NUMBER.sub("", content).splitlines()).isdisjoint(text.splitlines())


def _find_all(text: str, part: str) -> list[int]:
    starts, at = [], text.find(part) if part else -1
    while at >= 0:
        starts.append(at)
        at = text.find(part, at + len(part))
    return starts


def _offset_of_line(text: str, number: int) -> int:
    return sum(map(len, islice(split_lines(text), number - 1)))


def _is_safe_undecoded(text: str, old: str, starts: list[int]) -> bool:
    """In Shift-JIS, GBK and Big5, a character's second byte may look like ASCII from `0` up."""
    return old.isascii() and (old < "0" or all(text[at - 1 : at].isascii() for at in starts))


def _splice(text: str, starts: list[int], length: int, new: str) -> str:
    """`starts` and `length` count a CRLF as one character."""
    crlfs = [at - before for before, at in enumerate(_find_all(text, "\r\n"))]
    kept, done = [], 0
    for start in starts:
        kept.append(text[done : start + bisect_left(crlfs, start)])
        done = start + length + bisect_left(crlfs, start + length)
    return new.join([*kept, text[done:]])


def _near_miss(text: str, old: str) -> str:
    """Quote the lines that differ from `old` only in white space or look-alikes, if any do."""
    wanted = skeleton(old)
    if not wanted or (at := skeleton(text).find(wanted)) < 0:
        return "Read the file again and copy the text exactly."
    lines = text.split("\n")
    ends = list(accumulate(len(skeleton(line)) for line in lines))
    first, last = bisect_right(ends, at), bisect_left(ends, at + len(wanted))
    near = "\n".join(lines[first : last + 1])
    cause = name_differences(near, old).lstrip() or "The white space differs."
    return f"{cause} Line {first + 1} has:\n{near[:2000]}"
