"""Tell which paths a call can change, so that a file tool needs no scan of the workspace."""

import os
import stat
from contextlib import suppress

from remit.checkpoints.entries import parents
from remit.context.extensions import Call


def named_paths(call: Call) -> list[bytes] | None:
    """Return the paths in the workspace that a call names, or `None` if it could change others."""
    tool, grant = call.tool, call.context.grant
    if tool.needs is None or tool.escapes:
        return None
    needs = tool.needs(tool.arguments.parse(call.arguments))
    if not needs.writes or "exec" in tool.effects | needs.effects:
        return None
    # A folder that is read may be copied to the path that is written.
    if any(os.path.isdir(grant.real_path(path)) for path in needs.reads):
        return None
    found: set[bytes] = set()
    for path in needs.writes:
        # Writing goes through a link, while moving or deleting takes the link itself.
        above, name = os.path.split(os.path.expanduser(path).rstrip("/"))
        for real in (grant.real_path(path), os.path.join(grant.real_path(above), name)):
            with suppress(OSError):
                status = os.lstat(real)
                if stat.S_ISDIR(status.st_mode) or status.st_nlink > 1:
                    return None
            if name in ("", ".", ".."):
                return None
            if not (relative := os.fsencode(grant.relative(real))).startswith(b"/"):
                found |= {relative, *parents(relative)}
    return sorted(found)
