"""Keep a copy of one file, if the limits leave room for it."""

import os
import stat
import time

from remit.checkpoints import coverage
from remit.checkpoints.database import CHUNK_BYTES, Database
from remit.checkpoints.disk import GONE, open_file
from remit.checkpoints.entries import Entry, encode, repository_of, split
from remit.checkpoints.git_files import is_index, staged_digest
from remit.core.settings import CheckpointSettings

# File times move in ticks, so a file that changed this recently can change again unnoticed.
_TICK_NS = 20_000_000
_COARSE_TICK_NS = 2_000_000_000


def stamp_of(status: os.stat_result) -> int:
    """Unlike the modification time, the change time cannot be set back by a program."""
    return hash((status.st_ctime_ns, status.st_ino, status.st_size))


class Capturer:
    def __init__(self, db: Database, limits: CheckpointSettings) -> None:
        self._db = db
        self._limits = limits
        self._started = time.time_ns()
        self._room = (limits.max_mb << 20) // 2 - db.execute("SELECT kept FROM totals").fetchone()[
            0
        ]
        # Checkpoints must not be what fills the disk.
        disk = os.statvfs(db.folder or "/")
        self._free = disk.f_bavail * disk.f_frsize // 2

    def is_settled(self, status: os.stat_result) -> bool:
        """Tell whether any later change would give the path another stamp."""
        tick = _TICK_NS if status.st_ctime_ns % 10_000_000 else _COARSE_TICK_NS
        return status.st_ctime_ns < self._started - tick

    def count(self, old: Entry | None, new: Entry | None) -> None:
        if grown := (new.size if new else 0) - (old.size if old else 0):
            self._room -= grown
            self._db.execute("UPDATE totals SET kept = kept + ?", (grown,))

    def file(
        self, path: bytes, folder: int, status: os.stat_result, old: Entry | None
    ) -> Entry | None:
        """Describe anything but a folder. `None` if it has just gone."""
        name, mode = split(path)[1], stat.S_IMODE(status.st_mode)
        owner = status.st_uid, status.st_gid
        try:
            if stat.S_ISLNK(status.st_mode):
                return Entry("link", 0, os.readlink(name, dir_fd=folder), 0, owner)
            if not stat.S_ISREG(status.st_mode):
                return Entry("special", mode, b"", 0, owner, coverage.SPECIAL)
            if not (reason := self._obstacle(path, status.st_size, old)):
                with open_file(name, folder) as file:
                    content = self._copy(file, status.st_size)
                staged = b""
                if is_index(path):
                    unchanged = old and old.content == content
                    staged = old.staged if old and unchanged else self._staged(content)
                return Entry("file", mode, content, status.st_size, owner, "", staged)
        except OSError as error:
            if error.errno in GONE:
                return None
            reason = coverage.UNREADABLE
        return Entry("file", mode, encode(stamp_of(status)), 0, owner, reason)

    def _obstacle(self, path: bytes, size: int, old: Entry | None) -> str:
        if not self._db.folder:
            return coverage.NO_CHECKPOINT
        if size > self._limits.max_file_mb << 20 and not repository_of(path):
            return coverage.TOO_LARGE
        grown = size - (old.size if old else 0)
        return coverage.NO_ROOM if grown > max(self._room, 0) or size > self._free else ""

    def _copy(self, file: int, size: int) -> bytes:
        """A file that is still growing is kept up to the size that was seen."""
        self._free -= size
        found = []
        while size > 0 and (chunk := os.read(file, min(size, CHUNK_BYTES))):
            found.append(self._db.put(chunk))
            size -= len(chunk)
        return b"".join(found)

    def _staged(self, content: bytes) -> bytes:
        return staged_digest(b"".join(self._db.read(content)))
