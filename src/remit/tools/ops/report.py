"""How the ops tools present what they find."""

from collections.abc import Sequence
from typing import Any

from remit.core.errors import Refusal
from remit.core.tool import ToolResult
from remit.policy.grant import Grant

MAX_ROWS = 200


def size(count: float) -> str:
    for unit in ("B", "KiB", "MiB", "GiB"):
        if count < 1024:
            return f"{count:.{0 if unit == 'B' else 1}f} {unit}"
        count /= 1024
    return f"{count:.1f} TiB"


def may_name(grant: Grant, path: str) -> bool:
    """A path outside the workspace may be named, unless it is hidden or `paths` were set."""
    try:
        grant.check_read(path)
    except Refusal:
        return not grant.hides(path) and not grant.paths_limited
    return True


def _cell(name: str, value: Any) -> str:
    if value is None:
        return "-"
    if isinstance(value, list):
        return ", ".join(_cell(name, each) for each in value) or "none"
    text = size(value) if name.endswith("_bytes") else str(value)
    # Anyone can name a process or a file, so a line break must not start a new row.
    return text if text.isprintable() else repr(text)


def record(facts: dict[str, Any]) -> ToolResult:
    """A field named `x_bytes` is shown as `x`, in a readable unit."""
    lines = (f"{name.removesuffix('_bytes')}: {_cell(name, v)}" for name, v in facts.items())
    return ToolResult("\n".join(lines), facts)


def table(rows: Sequence[dict[str, Any]], limit: int = MAX_ROWS, note: str = "") -> ToolResult:
    shown = list(rows[: min(max(limit, 1), MAX_ROWS)])
    lines = ["\t".join(name.removesuffix("_bytes") for name in shown[0])] if shown else ["[None.]"]
    lines += ("\t".join(_cell(name, value) for name, value in row.items()) for row in shown)
    if len(shown) < len(rows):
        lines.append(f"[{len(shown)} of {len(rows):,}.]")
    return ToolResult("\n".join([*lines, f"[{note}]"] if note else lines), shown)
