"""Learn from inotify which folders of a tree changed, without a look at each of them.

The kernel queues an event before the change that causes it returns, so none is seen late.
The numbers are those of linux/inotify.h.
"""

import fcntl
import os
import select
import struct
import sys
import termios
import weakref
from collections.abc import Iterator
from contextlib import ExitStack, suppress

from remit.sandbox.kernel import MOUNTS, call, is_local_tree, mount_table

_ATTRIB, _MOVE, _CREATE, _DELETE, _DELETE_SELF, _MOVE_SELF = 0x4, 0xC0, 0x100, 0x200, 0x400, 0x800
_EVENTS = _ATTRIB | _MOVE | _CREATE | _DELETE | _DELETE_SELF | _MOVE_SELF
_OVERFLOW, _IGNORED, _IS_FOLDER = 0x4000, 0x8000, 0x40000000
_HEAD = struct.Struct("=iIII")


class Watch:
    """Wherever it could miss a change it stops, and `works` turns False for good."""

    def __init__(self, root: str) -> None:
        self._root = root
        self._folders: dict[int, str] = {}
        opened = ExitStack()
        self._stop = weakref.finalize(self, opened.close)
        try:
            self._mounts = select.poll()
            self._mounts.register(opened.enter_context(open(MOUNTS)), select.POLLPRI)  # noqa: SIM115
            self._status = os.stat(root)
            self._queue = call("inotify_init1", os.O_NONBLOCK | os.O_CLOEXEC)
            opened.callback(os.close, self._queue)
            call("inotify_add_watch", self._queue, os.fsencode(root), _EVENTS)
            # The user's editor draws on the same allowance.
            with open("/proc/sys/fs/inotify/max_user_watches") as allowance:
                self._most = int(allowance.read()) // 4
            if not is_local_tree(root, mount_table()):
                self._stop()
        except OSError:
            self._stop()

    @property
    def works(self) -> bool:
        return self._stop.alive

    def add(self, folder: str) -> None:
        """Call this before the folder is listed."""
        try:
            if self.works:
                number = call("inotify_add_watch", self._queue, os.fsencode(folder), _EVENTS)
                self._folders[number] = folder
                if len(self._folders) > self._most:
                    self._stop()
        except OSError:
            # If a folder that is closed or gone comes back, its parent reports that.
            if os.access(folder, os.R_OK):
                self._stop()

    def events(self) -> list[tuple[str, str, bool]] | None:
        """Return each entry that changed since the last call, or `None` if some may be missing.

        An entry is a folder, a name in it, and whether that is a folder's name.
        """
        if not (self.works and self._is_same_tree()):
            self._stop()
            return None
        found, whole = [], True
        for number, mask, name in self._read():
            folder = self._folders.get(number)
            if mask & _IGNORED:
                self._folders.pop(number, None)
            if folder and name:
                found.append((folder, name, bool(mask & _IS_FOLDER)))
            # A change to any other folder itself is reported by its parent too.
            elif mask & _OVERFLOW or folder == self._root:
                whole = False
        return found if whole else None

    def _is_same_tree(self) -> bool:
        with suppress(OSError):
            if not self._mounts.poll(0) or is_local_tree(self._root, mount_table()):
                return os.path.samestat(os.stat(self._root), self._status)
        return False

    def _read(self) -> Iterator[tuple[int, int, str]]:
        """Take what is queued now and no more, since a busy job could add events without end."""
        size = int.from_bytes(fcntl.ioctl(self._queue, termios.FIONREAD, bytes(4)), sys.byteorder)
        data, at = os.read(self._queue, size) if size else b"", 0
        while at < len(data):
            number, mask, _, length = _HEAD.unpack_from(data, at)
            at += _HEAD.size + length
            yield number, mask, os.fsdecode(data[at - length : at].rstrip(b"\0"))
