"""Give a program its own part of `/dev/shm` and `/dev/pts`, for process pools and terminals.

The user's other programs keep their memory and terminals there too, so Landlock denies both
folders. A call about any other path goes on to the kernel, where Landlock judges it.
"""

import errno
import os
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial

from remit.sandbox.broker.notification import Notification, failure

_MEMORY = re.compile(rb"/dev/shm/(?!\.\.?\Z)([^/]+)")
_TERMINAL = re.compile(rb"/dev/pts/(\d+)")
_KEPT_FLAGS = os.O_ACCMODE | os.O_CREAT | os.O_EXCL | os.O_TRUNC


def handlers(scratch: str) -> dict[str, Callable[[Notification], None]]:
    """The numbers say which arguments are paths."""
    return {
        "open": partial(_open, scratch, 0),
        "openat": partial(_open, scratch, 1),
        "link": partial(_link, scratch, 0, 1),
        "linkat": partial(_link, scratch, 1, 3),
        "unlink": partial(_unlink, scratch, 0),
        "unlinkat": partial(_unlink, scratch, 1),
    }


def _open(scratch: str, at: int, stopped: Notification) -> None:
    path, flags = _path(stopped, at), stopped.integer(at + 1)
    if memory := _MEMORY.fullmatch(path):
        # Opening a pipe of that name would otherwise wait for its other end.
        safely = flags & _KEPT_FLAGS | os.O_NOFOLLOW | os.O_NONBLOCK
        with _memory_folder(scratch) as folder:
            file = os.open(memory[1], safely, stopped.arguments[at + 2] & 0o777, dir_fd=folder)
    elif (terminal := _TERMINAL.fullmatch(path)) and _has_master(stopped, terminal[1]):
        file = os.open(path, os.O_RDWR | os.O_NOCTTY)
        # Until now, the terminal could have closed and its number gone to one of the user's.
        if not _has_master(stopped, terminal[1]):
            os.close(file)
            raise failure(errno.EACCES)
    else:
        stopped.go_on()
        return
    try:
        os.set_blocking(file, not flags & os.O_NONBLOCK)
        stopped.give(file, flags)
    finally:
        os.close(file)


def _link(scratch: str, old_at: int, new_at: int, stopped: Notification) -> None:
    old, new = (_MEMORY.fullmatch(_path(stopped, at)) for at in (old_at, new_at))
    if not (old and new):
        stopped.go_on()
        return
    with _memory_folder(scratch) as folder:
        os.link(old[1], new[1], src_dir_fd=folder, dst_dir_fd=folder, follow_symlinks=False)
    stopped.answer()


def _unlink(scratch: str, at: int, stopped: Notification) -> None:
    if not (memory := _MEMORY.fullmatch(_path(stopped, at))):
        stopped.go_on()
        return
    with _memory_folder(scratch) as folder:
        os.unlink(memory[1], dir_fd=folder)
    stopped.answer()


def _path(stopped: Notification, at: int) -> bytes:
    """A program whose memory cannot be read, such as `ssh-agent`, must still open its files."""
    with suppress(OSError):
        return stopped.text(at)
    return b""


@contextmanager
def _memory_folder(scratch: str) -> Iterator[int]:
    with suppress(FileExistsError):
        os.mkdir(f"{scratch}/shm", 0o700)
    folder = os.open(f"{scratch}/shm", os.O_PATH | os.O_DIRECTORY | os.O_NOFOLLOW)
    try:
        yield folder
    finally:
        os.close(folder)


def _has_master(stopped: Notification, index: bytes) -> bool:
    """Only the master side of a terminal shows its number in `fdinfo`."""
    folder = f"/proc/{stopped.thread}/fdinfo"
    for name in os.listdir(folder):
        with suppress(OSError), open(f"{folder}/{name}", "rb") as details:
            if b"tty-index:\t%b\n" % index in details.readlines():
                return stopped.is_waiting()
    return False
