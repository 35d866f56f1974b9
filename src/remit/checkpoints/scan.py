"""Compare the workspace with how it was last seen, keep what is new, and report each change."""

import os
import stat
from collections.abc import Callable, Iterable
from contextlib import suppress
from itertools import groupby

from remit.checkpoints import coverage
from remit.checkpoints.capture import Capturer, stamp_of
from remit.checkpoints.database import Database
from remit.checkpoints.disk import FOLDER, GONE, list_folder, open_folder
from remit.checkpoints.entries import (
    ROOT,
    Entry,
    decode,
    encode,
    is_folder,
    is_outside,
    join,
    parents,
    repository_of,
    same,
    split,
)
from remit.core.settings import Settings

# Larger files are kept last, so that if room runs out, few files go without.
_LARGE_BYTES = 1 << 20
# Takes a path, its old and new entries, its change time, and whether a whole scan would see it.
type Report = Callable[[bytes, Entry | None, Entry | None, int, bool], None]
type Listing = dict[bytes, os.stat_result]


class Stopped(Exception):
    """The call that waited for this scan was cancelled."""


class Scanner:
    """Serves one transaction."""

    def __init__(self, db: Database, workspace: bytes, settings: Settings, report: Report) -> None:
        self._db = db
        self._workspace = workspace
        self._limits = settings.checkpoints
        self._report = report
        self._own = coverage.OwnFiles(workspace, settings)
        self._capturer = Capturer(db, settings.checkpoints)
        self._large: list[tuple[bool, int, bytes]] = []
        self._listed: dict[bytes, tuple[int | None, bytes, bytes]] = {}
        self.stopped: Callable[[], bool] = bool
        # Whether a folder that was left out may be taken in. In the middle of a run it may not,
        # since its files would pass for new ones.
        self.reconsiders = False
        self.repositories: list[bytes] = []
        # How many paths a limit has left out, by reason.
        self.over_limits: dict[str, int] = {}
        # The latest change time that was seen.
        self.newest = 0

    def scan(self, top: bytes = ROOT) -> None:
        """Look at a folder and all below it, shallow folders first."""
        cached = {row[0]: row[1:] for row in self._db.execute("SELECT * FROM folders")}
        folders, count = [top], 0
        for folder in folders:
            if self.stopped():
                raise Stopped
            row = cached.get(folder)
            if not (row and self._is_unchanged(folder, row[0], row[1])):
                is_full = count > self._limits.max_files and not repository_of(folder)
                row = self._visit(folder, walked=row is not None, is_full=is_full)
            if row:
                count += 0 if repository_of(folder) else row[1].count(0)
                folders += [join(folder, name) for name in row[2].split(b"\0")[:-1]]
                if split(folder)[1] == b".git":
                    self.repositories.append(folder)
        large, self._large = sorted(self._large), []
        for _, _, path in large:
            self._look_in(split(path)[0], [path], covered=True)
        while self._listed:
            folder, row = self._listed.popitem()
            self._db.execute("REPLACE INTO folders VALUES (?, ?, ?, ?)", (folder, *row))

    def look(self, paths: Iterable[bytes]) -> None:
        """Look at some paths and at the folders above them, and at nothing below them."""
        wanted = {each for path in paths for each in (path, *parents(path))}
        if ROOT in wanted:
            wanted.remove(ROOT)
            self._open_up(ROOT, walked=True, is_full=False)
        # In this order a folder's own entry comes before those in it.
        ordered = sorted(wanted, key=lambda path: (path.count(b"/"), path))
        for folder, inside in groupby(ordered, key=lambda path: split(path)[0]):
            above = [] if folder == ROOT else [folder, *parents(folder)]
            if any(self._own.has(*split(each)) for each in above):
                continue
            entries = [self._db.known(each)[1] for each in above]
            covered = not (is_outside(folder + b"/") or any(e and e.left_out for e in entries))
            self._look_in(folder, list(inside), covered)
            self._db.execute("UPDATE folders SET stamp = NULL WHERE path = ?", (folder,))

    def _is_unchanged(self, folder: bytes, stamp: int | None, names: bytes) -> bool:
        """This is all that a warm scan does for most folders. It reads no file, so a link that
        is swapped in meanwhile can do no harm."""
        try:
            descriptor = os.open(self._workspace + b"/" + folder, FOLDER)
        except OSError:
            return False
        try:
            lstat = os.lstat
            times = [lstat(n, dir_fd=descriptor).st_ctime_ns for n in names.split(b"\0")[:-1]]
            return stamp == hash((stamp_of(os.fstat(descriptor)), *times))
        except OSError:
            return False
        finally:
            os.close(descriptor)

    def _visit(
        self, folder: bytes, *, walked: bool, is_full: bool
    ) -> tuple[int | None, bytes, bytes] | None:
        """Compare one folder's files. Return its stamp, its files' names and its subfolders'."""
        if not (own := self._open_up(folder, walked=walked, is_full=is_full)):
            return None
        query = "SELECT name, stamp, entry FROM files WHERE folder = ?"
        known = {name: (stamp, data) for name, stamp, data in self._db.execute(query, (folder,))}
        known.pop(ROOT, None)
        try:
            with open_folder(self._workspace, folder) as descriptor:
                listing = list_folder(descriptor)
                listing = {n: s for n, s in listing.items() if not self._own.has(folder, n)}
                files = {n: s for n, s in listing.items() if not stat.S_ISDIR(s.st_mode)}
                settled = self._compare(folder, descriptor, files, known)
        except OSError as error:
            if error.errno not in GONE:
                raise
            listing, files, settled = {}, {}, False
        for name in known.keys() - listing.keys():
            self._set(join(folder, name), decode(known[name][1]), None)
        times = (status.st_ctime_ns for status in files.values())
        settled &= self._capturer.is_settled(own)
        stamp = hash((stamp_of(own), *times)) if settled else None
        inner = sorted(listing.keys() - files.keys())
        self._listed[folder] = stamp, _packed(files), _packed(inner)
        return self._listed[folder]

    def _compare(
        self, folder: bytes, descriptor: int, files: Listing, known: dict[bytes, tuple[int, bytes]]
    ) -> bool:
        """Return whether the files' stamps can be relied on next time."""
        settled = True
        for name, status in files.items():
            stamp, data = known.get(name, (None, None))
            if stamp == stamp_of(status):
                continue
            path = join(folder, name)
            if status.st_size > _LARGE_BYTES:
                self._large.append((not repository_of(path), status.st_size, path))
                settled = False
            else:
                old = decode(data) if data else None
                settled &= self._capture(path, descriptor, status, old, covered=True)
        return settled

    def _look_in(self, folder: bytes, paths: list[bytes], covered: bool) -> None:
        seen = set()
        try:
            with open_folder(self._workspace, folder) as descriptor:
                for path in paths:
                    with suppress(FileNotFoundError):
                        self._look_at(path, descriptor, covered)
                        seen.add(path)
        except OSError as error:
            if error.errno not in GONE:
                return
        for path in set(paths) - seen:
            self._set(path, self._db.known(path)[1], None, covered=covered)

    def _look_at(self, path: bytes, folder: int, covered: bool) -> None:
        if self._own.has(*split(path)):
            return
        status = os.lstat(split(path)[1], dir_fd=folder)
        stamp, old = self._db.known(path)
        if not stat.S_ISDIR(status.st_mode):
            if stamp != stamp_of(status):
                self._capture(path, folder, status, old, covered)
        elif not (old and old.left_out and is_folder(old)):
            self._open_up(path, walked=is_folder(old), is_full=False, covered=covered)

    def _capture(
        self, path: bytes, folder: int, status: os.stat_result, old: Entry | None, covered: bool
    ) -> bool:
        if self.stopped():
            raise Stopped
        new = self._capturer.file(path, folder, status, old)
        settled = bool(new) and self._capturer.is_settled(status)
        if new and new.left_out == coverage.NO_ROOM:
            self._count(new.left_out)
            settled = False
        # A file of which there was no copy may be unchanged, and only now have found room.
        quiet = bool(old and old.left_out and old.content == encode(stamp_of(status)))
        self._set(path, old, new, status, settled=settled, covered=covered, quiet=quiet)
        return settled

    def _open_up(
        self, path: bytes, *, walked: bool, is_full: bool, covered: bool = True
    ) -> os.stat_result | None:
        """Record a folder's own entry. Return its status, if its files are to be looked at."""
        old = self._db.known(path)[1]
        was_left_out = old.left_out if old and is_folder(old) else ""
        reason, content, quiet = "" if self.reconsiders else was_left_out, b"", False
        status = None
        try:
            above, name = split(path)
            with open_folder(self._workspace, above) as parent:
                status = (
                    os.lstat(name, dir_fd=parent) if path != ROOT else os.lstat(self._workspace)
                )
            if is_full and not walked and was_left_out != coverage.GENERATED:
                reason = reason or coverage.TOO_MANY
            if not reason:
                with open_folder(self._workspace, path) as descriptor:
                    # A folder that is covered stays so, whatever marker an agent puts in it.
                    is_new = not walked and path != ROOT
                    names = set(map(os.fsencode, os.listdir(descriptor))) if is_new else ()
                reason = coverage.GENERATED if is_new and coverage.is_generated(path, names) else ""
        except OSError as error:
            if error.errno in GONE:
                return self._gone(path, old, covered)
            if not status:
                return None
            reason = coverage.UNREADABLE
        if not stat.S_ISDIR(status.st_mode):
            return self._gone(path, old, covered)
        if reason == coverage.GENERATED and self._db.folder:
            content = self._db.put(coverage.sample(self._workspace, path))
            if old and was_left_out == reason and old.content != content:
                quiet = not coverage.was_harmed(self._workspace, *self._db.read(old.content))
        elif reason == coverage.TOO_MANY:
            self._count(reason)
        owner = status.st_uid, status.st_gid
        new = Entry("folder", stat.S_IMODE(status.st_mode), content, 0, owner, reason)
        self._set(path, old, new, status, covered=covered, quiet=quiet)
        return None if reason else status

    def _gone(self, path: bytes, old: Entry | None, covered: bool) -> os.stat_result | None:
        if path != ROOT:
            self._set(path, old, None, covered=covered)
            return None
        query = "SELECT name, entry FROM files WHERE folder = ? AND name != ?"
        for name, data in self._db.execute(query, (ROOT, ROOT)).fetchall():
            self._set(name, decode(data), None)
        return None

    def _set(
        self,
        path: bytes,
        old: Entry | None,
        new: Entry | None,
        status: os.stat_result | None = None,
        *,
        settled: bool = False,
        covered: bool = True,
        quiet: bool = False,
    ) -> None:
        execute = self._db.execute
        if old and is_folder(old) and not is_folder(new):
            self._forget_below(path, covered and not old.left_out)
        changed = status.st_ctime_ns if status else 0
        self.newest = max(self.newest, changed)
        if new is None:
            execute("DELETE FROM files WHERE folder = ? AND name = ?", split(path))
        elif new != old or not is_folder(new):
            stamp = stamp_of(status) if status and settled else None
            execute("REPLACE INTO files VALUES (?, ?, ?, ?)", (*split(path), stamp, encode(new)))
        self._capturer.count(old, new)
        if not (quiet or same(old, new)):
            self._report(path, old, new, changed, covered)

    def _forget_below(self, folder: bytes, covered: bool) -> None:
        query = "SELECT name, entry FROM files WHERE folder = ?"
        folders = [(folder, covered)]
        for above, is_covered in folders:
            for name, data in self._db.execute(query, (above,)).fetchall():
                old = decode(data)
                if old and is_folder(old):
                    folders.append((join(above, name), is_covered and not old.left_out))
                self._capturer.count(old, None)
                self._report(join(above, name), old, None, 0, is_covered)
            self._db.execute("DELETE FROM files WHERE folder = ?", (above,))
            self._db.execute("DELETE FROM folders WHERE path = ?", (above,))

    def _count(self, reason: str) -> None:
        self.over_limits[reason] = self.over_limits.get(reason, 0) + 1


def _packed(names: Iterable[bytes]) -> bytes:
    return b"".join(name + b"\0" for name in names)
