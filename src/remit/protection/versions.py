"""Read and put back one file. This runs outside the sandbox while a command may be swapping
folders for links, so no link is ever followed."""

import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Literal

from msgspec import Struct

MAX_FILE_BYTES = 16 << 20
_FOLDER = getattr(os, "O_PATH", os.O_RDONLY) | os.O_DIRECTORY | os.O_NOFOLLOW


class Version(Struct, frozen=True):
    """What a path holds. `None` stands for a path that holds nothing."""

    # "other" has no copy: it is too large, unreadable or no regular file. "closed" is a folder
    # that cannot be listed. For both, `data` only tells one state from another.
    kind: Literal["file", "link", "other", "closed"]
    data: bytes
    mode: int = 0

    @property
    def has_copy(self) -> bool:
        return self.kind in ("file", "link")

    @property
    def executable(self) -> bool:
        return bool(self.mode & stat.S_IXUSR)


def same(one: Version | None, other: Version | None) -> bool:
    """Git and editors rewrite a file with the modes of their own umask, which runs nothing."""
    if one is None or other is None:
        return one is other
    return (one.kind, one.data, one.executable) == (other.kind, other.data, other.executable)


def read(path: str, status: os.stat_result, most: int = MAX_FILE_BYTES) -> Version:
    with suppress(OSError), _parent(path) as (folder, name):
        if stat.S_ISLNK(status.st_mode):
            return Version("link", os.fsencode(os.readlink(name, dir_fd=folder)))
        if stat.S_ISREG(status.st_mode) and status.st_size <= most:
            flags = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK
            with open(os.open(name, flags, dir_fd=folder), "rb") as file:
                data = file.read(status.st_size + 1) or b""
            return Version("file", data, stat.S_IMODE(status.st_mode))
    kind: Literal["other", "closed"] = "closed" if stat.S_ISDIR(status.st_mode) else "other"
    return Version(kind, b"%d %d" % (status.st_ino, status.st_ctime_ns))


def write(path: str, version: Version) -> None:
    """Replace whatever is at the path. What is in the way stays beside it, under another name."""
    with _parent(path, make=True) as (folder, name), _writable(folder):
        draft = f".remit-{os.urandom(6).hex()}"
        if version.kind == "link":
            os.symlink(version.data, draft, dir_fd=folder)
        else:
            flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL
            with open(os.open(draft, flags, 0o600, dir_fd=folder), "wb") as file:
                file.write(version.data)
                os.fchmod(file.fileno(), version.mode & 0o777)
        try:
            os.rename(draft, name, src_dir_fd=folder, dst_dir_fd=folder)
        except IsADirectoryError:
            try:
                os.rmdir(name, dir_fd=folder)
            except OSError:
                os.rename(name, _aside(name), src_dir_fd=folder, dst_dir_fd=folder)
            os.rename(draft, name, src_dir_fd=folder, dst_dir_fd=folder)


def remove(path: str, top: str) -> None:
    """Remove a file, and the folders below `top` that this leaves empty."""
    with suppress(FileNotFoundError), _parent(path) as (folder, name), _writable(folder):
        os.unlink(name, dir_fd=folder)
    with suppress(OSError):
        while (path := os.path.dirname(path)).startswith(f"{top}/"):
            with _parent(path) as (folder, name):
                os.rmdir(name, dir_fd=folder)


def move_aside(path: str, top: str) -> str:
    """Move a file that cannot be copied to the folder `top`, where nothing runs it."""
    target = os.path.join(top, _aside(os.path.basename(path)))
    with (
        _parent(path) as (source, name),
        _parent(target) as (folder, new_name),
        _writable(source),
        _writable(folder),
    ):
        os.rename(name, new_name, src_dir_fd=source, dst_dir_fd=folder)
    return target


def open_folder(path: str) -> None:
    with _parent(path) as (folder, name):
        mode = os.lstat(name, dir_fd=folder).st_mode
        os.chmod(name, stat.S_IMODE(mode) | 0o500, dir_fd=folder, follow_symlinks=False)


def _aside(name: str) -> str:
    return f"{name[:100]}.taken-back-{os.urandom(3).hex()}"


@contextmanager
def _parent(path: str, *, make: bool = False) -> Iterator[tuple[int, str]]:
    """Open the folder that holds a real path."""
    *names, last = path.split("/")[1:]
    folder = os.open("/", _FOLDER)
    try:
        for name in names:
            try:
                inner = os.open(name, _FOLDER, dir_fd=folder)
            except OSError as error:
                if not make or isinstance(error, PermissionError):
                    raise
                with _writable(folder):
                    if not isinstance(error, FileNotFoundError):
                        os.rename(name, _aside(name), src_dir_fd=folder, dst_dir_fd=folder)
                    os.mkdir(name, dir_fd=folder)
                inner = os.open(name, _FOLDER, dir_fd=folder)
            os.close(folder)
            folder = inner
        yield folder, last
    finally:
        os.close(folder)


@contextmanager
def _writable(folder: int) -> Iterator[None]:
    """A command can make a folder read-only after it has written to it."""
    mode = stat.S_IMODE(os.fstat(folder).st_mode)
    if mode & stat.S_IWUSR:
        yield
        return
    os.chmod(".", mode | stat.S_IWUSR, dir_fd=folder)
    try:
        yield
    finally:
        os.chmod(".", mode, dir_fd=folder)
