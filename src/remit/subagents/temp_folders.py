"""Temporary folders that a later run removes if their owner was killed."""

import contextlib
import fcntl
import os
import stat
import tempfile
from pathlib import Path

from remit.core.folders import remove_folder

PREFIX = "remit-child-"


class TempFolder:
    """Its owner holds a lock on a file in it. A lock that can be taken marks a leftover."""

    def __init__(self) -> None:
        self.path = Path(os.path.realpath(tempfile.mkdtemp(prefix=PREFIX)))
        self._lock = os.open(self.path / "new", os.O_CREAT | os.O_RDWR, 0o600)
        fcntl.flock(self._lock, fcntl.LOCK_EX)
        os.rename(self.path / "new", self.path / "lock")

    def remove(self) -> None:
        remove_folder(self.path)
        os.close(self._lock)


def sweep() -> None:
    for folder in Path(tempfile.gettempdir()).glob(f"{PREFIX}*"):
        with contextlib.suppress(OSError):
            status = folder.lstat()
            if stat.S_ISDIR(status.st_mode) and status.st_uid == os.getuid():
                with open(folder / "lock", "rb") as lock:
                    fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    remove_folder(folder)
