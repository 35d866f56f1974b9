"""Change a file's mode, owner, times and attributes. Landlock does not govern these calls."""

import errno
import os
import struct
from collections.abc import Callable
from typing import NamedTuple

from remit.sandbox.broker.notification import AT_FDCWD, Notification, failure
from remit.sandbox.kernel import call

_NOFOLLOW, _EMPTY_PATH = 0x100, 0x1000
_MAX_ATTRIBUTE = 1 << 16


def _mode(file: str, stopped: Notification, at: int) -> None:
    os.chmod(file, stopped.arguments[at] & 0o7777)


def _owner(file: str, stopped: Notification, at: int) -> None:
    call("chown", file.encode(), stopped.integer(at), stopped.integer(at + 1))


def _times(layout: str, nanoseconds: int) -> Callable[[str, Notification, int], None]:
    """The calls differ in whether a time has a fraction, and in the fraction's unit."""

    def change(file: str, stopped: Notification, at: int) -> None:
        times = b""
        if stopped.arguments[at]:
            given = struct.unpack(layout, stopped.read(at, struct.calcsize(layout)))
            parts = given if nanoseconds else (given[0], 0, given[1], 0)
            if not all(0 <= fraction < 1 << 32 for fraction in parts[1::2]):
                raise failure(errno.EINVAL)
            scaled = parts[0], parts[1] * nanoseconds, parts[2], parts[3] * nanoseconds
            times = struct.pack("=4q", *scaled)
        call("utimensat", AT_FDCWD, file.encode(), times or 0, 0)

    return change


def _set_attribute(file: str, stopped: Notification, at: int) -> None:
    if (size := stopped.arguments[at + 2]) > _MAX_ATTRIBUTE:
        raise failure(errno.E2BIG)
    os.setxattr(file, stopped.text(at), stopped.read(at + 1, size), stopped.integer(at + 3))


def _remove_attribute(file: str, stopped: Notification, at: int) -> None:
    os.removexattr(file, stopped.text(at))


class Shape(NamedTuple):
    change: Callable[[str, Notification, int], None]
    # The first arguments name the file: a "path", a "link" that is not followed, a "descriptor",
    # or a folder's descriptor and a path, as in the calls that end in "at".
    file: str
    # Which argument holds the `AT_` flags, if any.
    flags: int = 0


CALLS = {
    "chmod": Shape(_mode, "path"),
    "fchmod": Shape(_mode, "descriptor"),
    "fchmodat": Shape(_mode, "at"),
    "fchmodat2": Shape(_mode, "at", 3),
    "chown": Shape(_owner, "path"),
    "lchown": Shape(_owner, "link"),
    "fchown": Shape(_owner, "descriptor"),
    "fchownat": Shape(_owner, "at", 4),
    "utime": Shape(_times("=2q", 0), "path"),
    "utimes": Shape(_times("=4q", 1000), "path"),
    "futimesat": Shape(_times("=4q", 1000), "at"),
    "utimensat": Shape(_times("=4q", 1), "at", 3),
    "setxattr": Shape(_set_attribute, "path"),
    "lsetxattr": Shape(_set_attribute, "link"),
    "fsetxattr": Shape(_set_attribute, "descriptor"),
    "removexattr": Shape(_remove_attribute, "path"),
    "lremovexattr": Shape(_remove_attribute, "link"),
    "fremovexattr": Shape(_remove_attribute, "descriptor"),
}


def change(shape: Shape, is_writable: Callable[[int], bool], stopped: Notification) -> None:
    file = _locate(shape, stopped)
    try:
        if not is_writable(file):
            raise failure(errno.EACCES)
        # This leads to the very file that was checked, even if that is a symbolic link.
        shape.change(f"/proc/self/fd/{file}", stopped, 2 if shape.file == "at" else 1)
    finally:
        os.close(file)
    stopped.answer()


def _locate(shape: Shape, stopped: Notification) -> int:
    if shape.file in ("path", "link"):
        return stopped.locate(stopped.text(0), follow=shape.file == "path")
    # `futimens` is `utimensat` with no path.
    if shape.file == "descriptor" or not stopped.arguments[1]:
        if stopped.integer(0) < 0:
            raise failure(errno.EBADF)
        return stopped.locate_descriptor(stopped.integer(0))
    path, flags = stopped.text(1), stopped.integer(shape.flags) if shape.flags else 0
    if flags & _EMPTY_PATH and not path:
        return stopped.locate_descriptor(stopped.integer(0))
    return stopped.locate(path, stopped.integer(0), follow=not flags & _NOFOLLOW)
