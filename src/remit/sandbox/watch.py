"""Learn from inotify that a tree is as it was, without a look at each of its folders.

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
from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress

from remit.sandbox.kernel import MOUNTS, call, is_local_tree, mount_table

_ATTRIB, _MOVE, _CREATE, _DELETE, _DELETE_SELF, _MOVE_SELF = 0x4, 0xC0, 0x100, 0x200, 0x400, 0x800
_EVENTS = _ATTRIB | _MOVE | _CREATE | _DELETE | _DELETE_SELF | _MOVE_SELF
_IS_FOLDER = 0x40000000
_HEAD = struct.Struct("=iIII")


class Watch:
    """Wherever it could miss a change it stops, and `works` turns False for good."""

    def __init__(self, root: str, folders: int) -> None:
        self._root = root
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
                if folders > int(allowance.read()) // 4 or not is_local_tree(root, mount_table()):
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
                call("inotify_add_watch", self._queue, os.fsencode(folder), _EVENTS)
        except OSError:
            # If a folder that is closed or gone comes back, its parent reports that.
            if os.access(folder, os.R_OK):
                self._stop()

    def is_quiet(self, matters: Callable[[str], bool]) -> bool:
        """Tell whether, since the last call, no folder changed, nor a file whose name matters."""
        if not self._is_same_tree():
            self._stop()
            return False
        # An event with no name is about a watched folder itself, or says that events were lost.
        return all(
            name and not mask & _IS_FOLDER and not matters(name) for mask, name in self._events()
        )

    def _is_same_tree(self) -> bool:
        with suppress(OSError):
            if not self._mounts.poll(0) or is_local_tree(self._root, mount_table()):
                return os.path.samestat(os.stat(self._root), self._status)
        return False

    def _events(self) -> Iterator[tuple[int, str]]:
        """Take what is queued now and no more, since a busy job could add events without end."""
        size = int.from_bytes(fcntl.ioctl(self._queue, termios.FIONREAD, bytes(4)), sys.byteorder)
        data, at = os.read(self._queue, size) if size else b"", 0
        while at < len(data):
            _, mask, _, length = _HEAD.unpack_from(data, at)
            at += _HEAD.size + length
            yield mask, os.fsdecode(data[at - length : at].rstrip(b"\0"))
