"""Linux's calls and tables that Python does not wrap."""

import ctypes
import os
import re

from remit.sandbox.paths import within

MOUNTS = "/proc/self/mounts"
# File systems that are known to work as the lower layer of an overlay, and to report each change.
_LOCAL = {"ext3", "ext4", "xfs", "zfs", "btrfs", "f2fs", "tmpfs", "squashfs", "overlay"}
_libc = ctypes.CDLL(None, use_errno=True)


def system_call(*arguments: int | bytes) -> int:
    return call("syscall", *arguments)


def call(function: str, *arguments: int | bytes) -> int:
    words = (ctypes.c_long(a) if isinstance(a, int) else a for a in arguments)
    result: int = getattr(_libc, function)(*words)
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result


def mount_table() -> dict[str, str]:
    """Map each mount point to its kind of file system."""
    with open(MOUNTS, "rb") as table:
        rows = [line.split(b" ") for line in table]
    return {
        os.fsdecode(re.sub(rb"\\(\d{3})", lambda m: bytes([int(m[1], 8)]), row[1])): row[2].decode()
        for row in rows
    }


def is_local_tree(path: str, table: dict[str, str]) -> bool:
    """Tell whether a folder lies on one local file system, with no other mounts in it."""
    if not os.path.isdir(path) or any(point != path and within(point, path) for point in table):
        return False
    holder = max((point for point in table if within(path, point)), key=len, default="")
    return table.get(holder) in _LOCAL
