"""Let a program under bubblewrap replace, move and delete a file that has a copy mounted on it.

The kernel refuses that for a mount point, and for the folders above one, which are pinned. Any
call that is not dealt with here goes on to the kernel, so a program gains nothing by a race.
"""

import errno
import os
import stat
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from typing import NamedTuple

from remit.masking.disk import MAX_BYTES
from remit.sandbox import seccomp
from remit.sandbox.broker.notification import AT_FDCWD, Notification, failure
from remit.sandbox.cover import Cover
from remit.sandbox.kernel import system_call
from remit.sandbox.layout import Layout
from remit.sandbox.paths import within

_REMOVE_FOLDER, _NO_REPLACE = 0x200, 1


class Place(NamedTuple):
    """`folder` is a descriptor for it as the program sees it."""

    folder: int
    name: str
    path: str


class Renames:
    def __init__(self, cover: Cover, layout: Layout) -> None:
        self._cover = cover
        self._files = set(cover.writable)
        self._folders = set(layout.holders(cover.writable)) - {*layout.holders(), *layout.writable}
        self._names = {os.fsencode(os.path.basename(p)) for p in self._files | self._folders}

    def handlers(self) -> dict[str, Callable[[Notification], None]]:
        """The numbers say which arguments are paths. From 1 on, a folder comes before each."""
        return {
            "unlink": partial(self._remove, 0, False),
            "rmdir": partial(self._remove, 0, True),
            "unlinkat": lambda call: self._remove(1, bool(call.integer(2) & _REMOVE_FOLDER), call),
            "rename": partial(self._rename, 0, 1, False),
            "renameat": partial(self._rename, 1, 3, False),
            "renameat2": partial(self._rename, 1, 3, True),
        }

    def _remove(self, at: int, is_folder: bool, stopped: Notification) -> None:
        if self._is_named(stopped, at):
            with _place(stopped, at, bool(at)) as place:
                if is_folder and place.path in self._folders:
                    os.rmdir(place.name, dir_fd=place.folder)
                    self._folders.remove(place.path)
                    stopped.answer()
                    return
                if not is_folder:
                    self._uncover(place.path)
        stopped.go_on()

    def _rename(self, old_at: int, new_at: int, has_flags: bool, stopped: Notification) -> None:
        flags = stopped.integer(4) if has_flags else 0
        if not (self._is_named(stopped, old_at) or self._is_named(stopped, new_at)):
            stopped.go_on()
            return
        with ExitStack() as stack:
            old = stack.enter_context(_place(stopped, old_at, bool(old_at)))
            new = stack.enter_context(_place(stopped, new_at, bool(old_at)))
            if old.path == new.path or (flags == _NO_REPLACE and _exists(new)):
                stopped.go_on()
            elif old.path in self._folders and flags in (0, _NO_REPLACE):
                self._move_folder(old, new)
                stopped.answer()
            else:
                self._uncover(old.path)
                if new.path in self._files and not flags and self._take_content(old, new.path):
                    stopped.answer()
                else:
                    self._uncover(new.path)
                    stopped.go_on()

    def _move_folder(self, old: Place, new: Place) -> None:
        for path in list(self._files):
            if within(path, old.path):
                self._uncover(path)
        # This thread is outside the sandbox, so nothing would stop it from replacing a mount point.
        names = old.folder, os.fsencode(old.name), new.folder, os.fsencode(new.name)
        system_call(seccomp.number("renameat2") or 0, *names, _NO_REPLACE)
        moved = {path for path in self._folders if within(path, old.path)}
        self._folders ^= moved | {new.path + path.removeprefix(old.path) for path in moved}
        self._names.add(os.fsencode(new.name))

    def _take_content(self, old: Place, path: str) -> bool:
        """Serve `sed -i` and editors, and leave the copy mounted."""
        flags = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK | os.O_NOCTTY
        with suppress(OSError), open(os.open(old.name, flags, dir_fd=old.folder), "rb") as file:
            found = os.fstat(file.fileno())
            # Whatever else is mounted in a writable folder is read-only, and must stay where it is.
            is_fixed = os.fstatvfs(file.fileno()).f_flag & os.ST_RDONLY
            if stat.S_ISREG(found.st_mode) and found.st_size <= MAX_BYTES and not is_fixed:
                self._cover.replace(path, file.read(MAX_BYTES))
                os.unlink(old.name, dir_fd=old.folder)
                return True
        return False

    def _uncover(self, path: str) -> None:
        if path in self._files:
            self._cover.uncover(path)
            self._files.remove(path)

    def _is_named(self, stopped: Notification, at: int) -> bool:
        with suppress(OSError):
            return stopped.text(at).rstrip(b"/").rpartition(b"/")[2] in self._names
        return False


@contextmanager
def _place(stopped: Notification, at: int, has_folder: bool) -> Iterator[Place]:
    above, name = os.path.split(stopped.text(at).rstrip(b"/"))
    if name in (b"", b".", b".."):
        raise failure(errno.EBUSY)
    folder = stopped.locate(above or b".", stopped.integer(at - 1) if has_folder else AT_FDCWD)
    try:
        path = os.path.join(os.readlink(f"/proc/self/fd/{folder}"), os.fsdecode(name))
        yield Place(folder, os.fsdecode(name), path)
    finally:
        os.close(folder)


def _exists(place: Place) -> bool:
    return os.access(place.name, os.F_OK, dir_fd=place.folder, follow_symlinks=False)
