"""Reach the workspace's files without following a link, which an agent could have planted."""

import errno
import os
import stat
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

from remit.checkpoints.entries import ROOT

FOLDER = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW
# What opening a folder gives if it is gone, or if a file or a link has taken its place.
GONE = (errno.ENOENT, errno.ENOTDIR, errno.ELOOP)
_LIST = stat.S_IRUSR | stat.S_IXUSR


@contextmanager
def open_folder(workspace: bytes, path: bytes, *, writable: bool = False) -> Iterator[int]:
    """Open a folder one name at a time."""
    *above, last = [workspace] if path == ROOT else [workspace, *path.split(b"/")]
    with ExitStack() as stack:
        parent = None
        for name in above:
            parent = stack.enter_context(_opened(name, parent, FOLDER, _LIST))
        yield stack.enter_context(
            _opened(last, parent, FOLDER, stat.S_IRWXU if writable else _LIST)
        )


@contextmanager
def open_file(name: bytes, folder: int) -> Iterator[int]:
    # It may have become a pipe since it was listed, and opening one would block.
    flags = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK
    with _opened(name, folder, flags, stat.S_IRUSR) as descriptor:
        if not stat.S_ISREG(os.fstat(descriptor).st_mode):
            raise FileNotFoundError(errno.ENOENT, "No longer a file")
        yield descriptor


@contextmanager
def _opened(name: bytes, parent: int | None, flags: int, needed: int) -> Iterator[int]:
    """Give the owner the `needed` permissions meanwhile, so that `chmod 0` conceals nothing."""
    status = os.lstat(name, dir_fd=parent)
    mode = stat.S_IMODE(status.st_mode)
    lifted = False
    is_expected = stat.S_ISDIR if flags & os.O_DIRECTORY else stat.S_ISREG
    if mode & needed != needed and status.st_uid == os.geteuid() != 0:
        with suppress(OSError, NotImplementedError, ValueError):
            if is_expected(status.st_mode):
                os.chmod(name, mode | needed, dir_fd=parent, follow_symlinks=False)
                lifted = True
    descriptor = os.open(name, flags, dir_fd=parent)
    try:
        yield descriptor
    finally:
        if lifted:
            os.fchmod(descriptor, mode)
        os.close(descriptor)


def list_folder(descriptor: int) -> dict[bytes, os.stat_result]:
    found = {}
    for name in map(os.fsencode, os.listdir(descriptor)):
        with suppress(OSError):
            found[name] = os.lstat(name, dir_fd=descriptor)
    return found
