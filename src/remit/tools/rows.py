"""Fit rows of text into one tool result, and say how to get the rest."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

from remit.context.session import CallContext

# Characters kept free for the note that says how to go on.
NOTE_ROOM = 200
MAX_ROW = 2000
NOT_UTF8 = "[\ufffd stands for bytes that are not UTF-8.]"


def room(context: CallContext) -> int:
    return max(context.session.output_limit - NOTE_ROOM, 1)


def fit(context: CallContext, rows: Iterable[str]) -> list[str]:
    """Take as many rows as one result holds, and at least one."""
    kept: list[str] = []
    left = room(context)
    for row in rows:
        left -= len(row) + 1
        if left < 0 and kept:
            break
        kept.append(row)
    return kept


def page(
    context: CallContext,
    rows: Sequence[Any],
    offset: int,
    advice: str = "",
    show: Callable[[Any], str] = str,
) -> str:
    """Join the rows from `offset` on. `advice` is another way to see the rest."""
    offset = max(offset, 0)
    if offset and offset >= len(rows):
        return f"[There are only {len(rows):,} lines. Use a lower offset.]"
    shown = fit(context, map(clip, map(show, rows[offset:])))
    if (following := offset + len(shown)) < len(rows):
        shown.append(f"[{len(rows):,} lines in all. For more use offset={following}{advice}.]")
    return "\n".join(shown)


def clip(row: str, limit: int = MAX_ROW) -> str:
    return row if len(row) <= limit else f"{row[:limit]} [{len(row) - limit:,} characters cut]"


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def one_line(name: str) -> str:
    """Keep a name with a line break in it from passing for two entries."""
    return name if name.isprintable() else repr(name)
