"""Tools for disk space. They see only what `paths` and `hide` allow."""

import heapq
import time
from collections import Counter
from contextlib import suppress
from typing import Any

from remit.context.session import CallContext
from remit.core.tool import ToolResult, path_arguments, tool
from remit.tools.files.fileio import not_found, status, walk
from remit.tools.ops.report import MAX_ROWS, may_name, size, table

WALK_SECONDS = 60
_READS = path_arguments(reads=["path"])


def _space(path: str, name: str) -> dict[str, Any]:
    import psutil

    usage = psutil.disk_usage(path)
    return {
        "path": name,
        "total_bytes": usage.total,
        "used_bytes": usage.used,
        "free_bytes": usage.free,
        "percent": usage.percent,
    }


@tool(effects={"read"}, needs=_READS)
def disk_usage(context: CallContext, path: str = "") -> ToolResult:
    """Show used and free space on every disk, or on the disk that holds path."""
    import psutil

    real = context.readable(path) if path else context.workspace
    if status(real) is None:
        raise not_found(context, real)
    rows = [_space(str(real), context.grant.relative(str(real)))]
    # In a container the root is an overlay, which psutil does not count as a disk.
    mounts = [] if path else ["/", *(each.mountpoint for each in psutil.disk_partitions())]
    for mount in dict.fromkeys(mounts):
        if may_name(context.grant, mount):
            with suppress(OSError):
                rows.append(_space(mount, mount))
    return table(rows)


@tool(effects={"read"}, needs=_READS)
def disk_largest(context: CallContext, path: str = ".", limit: int = 10) -> ToolResult:
    """Find what takes up the most space under a folder: the largest subfolders and files."""
    root = str(context.readable(path)).rstrip("/") + "/"
    limit = min(max(limit, 1), MAX_ROWS // 2)
    folders: Counter[str] = Counter()
    files: list[tuple[int, str]] = []
    total, count, note = 0, 0, ""
    deadline = time.monotonic() + WALK_SECONDS
    for entry in walk(context, root, ignored=True):
        # These files take no space, and /proc/kcore claims terabytes.
        if entry.path.startswith(("/proc/", "/sys/")):
            continue
        total, count = total + entry.size, count + 1
        if (slash := entry.path.find("/", len(root))) >= 0:
            folders[entry.path[: slash + 1]] += entry.size
        keep = heapq.heappush if len(files) < limit else heapq.heappushpop
        keep(files, (entry.size, entry.path))
        if time.monotonic() > deadline:
            note = f" Stopped after {WALK_SECONDS} seconds: try a smaller folder."
            break
    largest = folders.most_common(limit) + [(name, n) for n, name in sorted(files, reverse=True)]
    rows = [{"size_bytes": n, "path": context.grant.relative(name)} for name, n in largest]
    return table(rows, note=f"{size(total)} in {count:,} files.{note}")
