"""Decide whose each change is. Several runs, in several processes, can share a workspace."""

import fcntl
import os
import time
from collections.abc import Iterable
from contextlib import suppress

import msgspec
from msgspec import Struct

from remit.checkpoints.database import DONE, UNDONE, Database
from remit.checkpoints.entries import Change, Entry, decode, encode, is_outside, same
from remit.checkpoints.git_files import fingerprint
from remit.checkpoints.scan import Scanner
from remit.core.settings import Settings

HEARTBEAT_SECONDS = 0.2
# How long after its last sign of life a killed call may still have been writing.
_GRACE_NS = 500_000_000
_RESERVE_BYTES = 16 << 20


class Writer(Struct):
    """One session's part in a run. A run's subagents are writers of their own."""

    id: str
    run: str
    session: str
    user: str
    # The absolute patterns of `paths.hide`.
    hide: list[str]
    # It has started a program, so any change may be its own, and not only those that it claims.
    everywhere: bool = False
    # Its run has ended, but its session's programs may go on.
    between_runs: bool = False
    # The git folder above the workspace, if its programs can write to one.
    above: bytes = b""

    @property
    def logs_to(self) -> str:
        return f"{self.run}-after" if self.between_runs else self.run


class Presence:
    """A file that a writer keeps locked while it lives. It is not empty while a call is running,
    and its time is when the last call was known to run."""

    def __init__(self, db: Database, writer: str) -> None:
        self._path = db.folder and db.folder / f"writer-{writer}"
        self._file = os.open(self._path, os.O_CREAT | os.O_RDWR, 0o600) if self._path else None
        if self._file is not None:
            fcntl.flock(self._file, fcntl.LOCK_EX)
        self._reserve: int | None = None
        self.marked = 0

    def reserve_space(self) -> None:
        """Hold some disk space, so that a run that fills the disk can still be recorded."""
        if self._path and hasattr(os, "posix_fallocate"):
            with suppress(OSError):
                disk, name = os.statvfs(self._path), self._path.with_suffix(".reserve")
                self._reserve = os.open(name, os.O_CREAT | os.O_WRONLY, 0o600)
                # With no name, it goes with the process.
                name.unlink()
                size = min(_RESERVE_BYTES, disk.f_bavail * disk.f_frsize // 4)
                os.posix_fallocate(self._reserve, 0, size)

    def free_space(self) -> None:
        if self._reserve is not None:
            os.close(self._reserve)
            self._reserve = None

    def mark(self, *, busy: bool) -> None:
        self.marked = time.time_ns()
        if self._file is not None:
            with suppress(OSError):
                os.ftruncate(self._file, busy)
                os.utime(self._file, ns=(self.marked, self.marked))

    def release(self) -> None:
        """If the writer is still in the journal, the next transaction finishes its work."""
        self.free_space()
        if self._file is not None:
            os.close(self._file)
            self._file = None


class Journal:
    """Serves one transaction. It starts by recording what killed runs had changed."""

    def __init__(self, db: Database, workspace: bytes, settings: Settings) -> None:
        self._db = db
        self.scanner = Scanner(db, workspace, settings, self._record)
        self.writers = {
            writer_id: msgspec.msgpack.decode(record, type=Writer)
            for writer_id, record in db.execute("SELECT * FROM writers")
        }
        # Off while undo looks at what it has put back.
        self.recording = True
        # For each killed writer, the time after which a change cannot be put down to it alone.
        self._died: dict[str, int] = {}
        self._active: set[str] = set()
        self._logged: set[str] = set()
        self._load_claims()
        scanned = db.execute("SELECT scanned FROM totals").fetchone()[0]
        for writer_id in self.writers:
            self._check_on(writer_id, scanned)
        if self._died:
            self.catch_up([self.writers[each] for each in self._died])
            for writer_id in list(self._died):
                self.remove(writer_id)

    def _check_on(self, writer: str, scanned: int) -> None:
        if not self._db.folder:
            return
        try:
            with open(self._db.folder / f"writer-{writer}", "rb") as file:
                status = os.fstat(file.fileno())
                if status.st_size or status.st_mtime_ns > scanned:
                    self._active.add(writer)
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            self._died[writer] = status.st_mtime_ns + (_GRACE_NS if status.st_size else 0)
        except FileNotFoundError:
            self._died[writer] = 0
        except BlockingIOError:
            pass

    def _load_claims(self) -> None:
        self._claims: dict[bytes, set[str]] = {}
        for writer, path in self._db.execute("SELECT writer, path FROM claims"):
            self._claims.setdefault(path, set()).add(writer)

    def save(self, writer: Writer) -> None:
        self.writers[writer.id] = writer
        self._db.execute("REPLACE INTO writers VALUES (?, ?)", (writer.id, encode(writer)))

    def remove(self, writer: str) -> None:
        self.writers.pop(writer, None)
        self._died.pop(writer, None)
        self._db.execute("DELETE FROM writers WHERE id = ?", (writer,))
        for table in ("claims", "touched"):
            self._db.execute(f"DELETE FROM {table} WHERE writer = ?", (writer,))
        self._load_claims()
        self._db.commit()
        if self._db.folder:
            (self._db.folder / f"writer-{writer}").unlink(missing_ok=True)

    def claim(self, writer: Writer, call: int, paths: Iterable[bytes]) -> None:
        """Note how some paths are now. From here on, their changes are this writer's."""
        self.scanner.look(paths := list(paths))
        for path in paths:
            self._db.execute("INSERT INTO claims VALUES (?, ?, ?)", (writer.id, call, path))
        self.save(writer)
        self._load_claims()

    def release(self, writer: Writer, call: int) -> None:
        where = "FROM claims WHERE writer = ? AND call = ?"
        claimed = self._db.execute(f"SELECT path {where}", (writer.id, call)).fetchall()
        self.scanner.look(path for (path,) in claimed)
        self._db.execute(f"DELETE {where}", (writer.id, call))
        self._load_claims()

    def claim_everything(self, writer: Writer) -> None:
        self.scanner.reconsiders = not any(each.everywhere for each in self.writers.values())
        self._scan(writer)
        for repository in self.scanner.repositories:
            state = fingerprint(self._db.known_below(repository, skip=b"objects"))
            row = (writer.run, DONE, repository, state)
            self._db.execute("INSERT OR IGNORE INTO repositories VALUES (?, ?, ?, ?)", row)
        writer.everywhere = True
        self.save(writer)

    def catch_up(self, writers: Iterable[Writer]) -> None:
        """Record all that these writers have changed so far."""
        ids = {writer.id for writer in writers}
        if any(self.writers[each].everywhere for each in ids & self.writers.keys()):
            self._scan()
        self.scanner.look(path for path, claimers in self._claims.items() if claimers & ids)

    def take_touched(self, writer: Writer) -> dict[bytes, Change]:
        """Return the run's changes in which this writer had a part."""
        where = "FROM touched WHERE writer = ?"
        paths = {path for (path,) in self._db.execute(f"SELECT path {where}", (writer.id,))}
        for table in ("claims", "touched"):
            self._db.execute(f"DELETE FROM {table} WHERE writer = ?", (writer.id,))
        changes = self._db.changes(writer.run, DONE) if paths else {}
        return {path: change for path, change in changes.items() if path in paths}

    def _scan(self, *joining: Writer) -> None:
        started = time.time_ns()
        self.scanner.scan()
        for above in {each.above for each in (*self.writers.values(), *joining) if each.above}:
            self.scanner.scan(above)
        self._db.execute("UPDATE totals SET scanned = ?", (started,))

    def _owners(self, path: bytes, covered: bool) -> list[Writer]:
        """Those who claimed the path; else those whose programs ran lately; else any who run."""
        if claimers := self._claims.get(path):
            return [self.writers[each] for each in claimers]
        if not (covered and self.writers):
            return []
        anyone = [each for each in self.writers.values() if each.everywhere]
        if is_outside(path):
            # The others took no checkpoint of it, so all of it would pass for their work.
            anyone = [each for each in anyone if each.above]
        running = [each for each in anyone if not each.between_runs]
        return [each for each in running if each.id in self._active] or running or anyone

    def _record(
        self, path: bytes, old: Entry | None, new: Entry | None, changed: int, covered: bool
    ) -> None:
        owners = self._owners(path, covered) if self.recording else []
        for writer in owners:
            self._db.execute("INSERT OR IGNORE INTO touched VALUES (?, ?)", (writer.id, path))
        for run, writer in {each.logs_to: each for each in owners}.items():
            # A folder's time also moves when a file in it does, so it proves nothing.
            late = not (new and new.kind == "folder") and all(
                changed > self._died.get(each.id, changed) for each in owners if each.logs_to == run
            )
            self._log(writer, path, Change(old, new, late))

    def _log(self, writer: Writer, path: bytes, change: Change) -> None:
        db, run = self._db, writer.logs_to
        if run not in self._logged:
            self._logged.add(run)
            # Changes that are found late do not make a killed run newer than those after it.
            when = min(self._died.get(writer.id) or time.time_ns(), time.time_ns()) / 1e9
            db.execute(
                "INSERT INTO runs VALUES (?, ?, ?, ?, ?, ?, 0) "
                "ON CONFLICT (id) DO UPDATE SET changed = max(changed, excluded.changed)",
                (run, writer.session, writer.user, encode(writer.hide), writer.between_runs, when),
            )
        query = "SELECT before, after, mixed FROM changes WHERE run = ? AND side = ? AND path = ?"
        if earlier := db.execute(query, (run, DONE, path)).fetchone():
            interrupted = not (same(decode(earlier[1]), change.before) or change.is_of_folder)
            mixed = bool(earlier[2]) or interrupted or change.mixed
            change = Change(decode(earlier[0]), change.after, mixed)
        db.set_change(run, DONE, path, None if same(change.before, change.after) else change)
        db.set_change(run, UNDONE, path, None)
