"""Give a long page out a part at a time."""

from remit.context.session import CallContext
from remit.core.errors import ToolError

PART = 16_000


def part_size(context: CallContext, heading: str) -> int:
    """Leave room for the heading and the last line, so that the gate cuts nothing."""
    return max(min(PART, context.session.output_limit - len(heading) - 150), 200)


def part(text: str, offset: int, size: int, tool: str, *, complete: bool = True) -> str:
    """Return up to `size` characters, in whole lines if it can, and say how to get the next."""
    if offset and offset >= len(text):
        raise ToolError(f"offset is past the end: there are {len(text)} characters.")
    end = offset + size
    if end >= len(text):
        return text[offset:]
    end = text.rfind("\n", offset + size // 2, end) + 1 or end
    total = f" of {len(text)} characters" if complete else ""
    return f"{text[offset:end]}\n[For more{total}, call {tool} with offset={end}.]"
