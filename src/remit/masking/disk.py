"""Read and write a secret file at a real path, while a command may be swapping links in."""

import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from typing import BinaryIO

MAX_BYTES = 8 << 20
_FOLDER = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW | getattr(os, "O_PATH", 0)


@contextmanager
def parent_of(path: str) -> Iterator[int]:
    folder = os.open("/", _FOLDER)
    try:
        for name in path.split("/")[1:-1]:
            folder, outer = os.open(name, _FOLDER, dir_fd=folder), folder
            os.close(outer)
        yield folder
    finally:
        os.close(folder)


def open_regular(path: str, flags: int = os.O_RDONLY) -> BinaryIO:
    """Raise `FileNotFoundError` if anything but a regular file is there."""
    with parent_of(path) as folder:
        flags |= os.O_NOFOLLOW | os.O_NONBLOCK | os.O_NOCTTY
        descriptor = os.open(os.path.basename(path), flags, dir_fd=folder)
    if not stat.S_ISREG(os.fstat(descriptor).st_mode):
        os.close(descriptor)
        raise FileNotFoundError(path)
    return open(descriptor, "r+b" if flags & os.O_RDWR else "rb")


def overwrite(file: BinaryIO, data: bytes) -> None:
    """Write in place. A copy is mounted on the file itself, so a new file would lie bare."""
    file.seek(0)
    file.write(data)
    file.truncate()
    file.flush()
