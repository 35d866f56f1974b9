"""One workspace's checkpoints: a SQLite file in a folder that only the user can open."""

import fcntl
import hashlib
import os
import sqlite3
import threading
from collections.abc import Iterator
from compression import zstd
from contextlib import contextmanager, suppress
from pathlib import Path

from remit.checkpoints.entries import Change, Entry, decode, encode, join, split
from remit.core.errors import RemitError

CHUNK_BYTES = 4 << 20
DIGEST_BYTES = 32
# A long first checkpoint commits as it goes, which keeps the log short and survives a kill.
_BYTES_PER_COMMIT = 32 << 20
# A change is on one of two sides. Undo moves it to the other, reversed, and redo moves it back.
DONE, UNDONE = 0, 1

_SETTINGS = """
PRAGMA synchronous = NORMAL;
PRAGMA journal_size_limit = 4194304;
-- A copy of a secret file does not linger in the database once it is deleted.
PRAGMA secure_delete = ON;
"""
_SCHEMA = """
PRAGMA auto_vacuum = FULL;
PRAGMA journal_mode = WAL;
BEGIN;
-- Pieces of files, compressed, by their SHA-256.
CREATE TABLE chunks (digest BLOB NOT NULL UNIQUE, data BLOB NOT NULL);
-- The workspace as it was last seen. A null stamp means that the path must be looked at again.
CREATE TABLE files (folder BLOB, name BLOB, stamp INTEGER, entry BLOB,
    PRIMARY KEY (folder, name)) WITHOUT ROWID;
CREATE TABLE folders (path BLOB PRIMARY KEY, stamp INTEGER, names BLOB, folders BLOB);
CREATE TABLE totals (kept INTEGER, scanned INTEGER, collected REAL);
INSERT INTO totals VALUES (0, 0, strftime('%s'));
-- The sessions that may be changing the workspace, and the paths that their calls have named.
CREATE TABLE writers (id TEXT PRIMARY KEY, record BLOB);
CREATE TABLE claims (writer TEXT, call INTEGER, path BLOB);
CREATE TABLE touched (writer TEXT, path BLOB, PRIMARY KEY (writer, path)) WITHOUT ROWID;
CREATE TABLE runs (id TEXT PRIMARY KEY, session TEXT, user TEXT, hide BLOB, between_runs INTEGER,
    changed REAL, undone REAL);
CREATE TABLE changes (run TEXT, side INTEGER, path BLOB, before BLOB, after BLOB, mixed INTEGER,
    PRIMARY KEY (run, side, path)) WITHOUT ROWID;
-- Each repository's fingerprint from before one side's changes.
CREATE TABLE repositories (run TEXT, side INTEGER, path BLOB, fingerprint BLOB,
    PRIMARY KEY (run, side, path)) WITHOUT ROWID;
PRAGMA user_version = 1;
COMMIT;
"""


def folder_for(data: Path, workspace: str) -> Path:
    return data / "checkpoints" / hashlib.sha256(os.fsencode(workspace)).hexdigest()[:32]


class Database:
    """With no folder it lives in memory, which is enough to tell what changed."""

    def __init__(self, folder: Path | None) -> None:
        self.folder = folder
        self._threads = threading.Lock()
        self._lock: int | None = None
        self._connection: sqlite3.Connection | None = None
        self._uncommitted = 0

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """Keep out every other thread and process, also across the commits within."""
        with self._threads:
            if self.folder and self._lock is None:
                self._lock = _open_lock(self.folder)
            try:
                if self._lock is not None:
                    fcntl.flock(self._lock, fcntl.LOCK_EX)
                self._connection = self._connection or self._connect()
                self.execute = self._connection.execute
                with self._connection:
                    yield
            finally:
                if self._lock is not None:
                    fcntl.flock(self._lock, fcntl.LOCK_UN)

    def _connect(self) -> sqlite3.Connection:
        name = self.folder / "checkpoints.db" if self.folder else ":memory:"
        if self.folder:
            # SQLite gives its other files this one's mode. Closing any descriptor of a database
            # drops the process's locks on it, so an existing one is not opened.
            with suppress(FileExistsError):
                os.close(os.open(name, os.O_CREAT | os.O_EXCL, 0o600))
        connection = sqlite3.connect(name, timeout=30, check_same_thread=False)
        try:
            if not connection.execute("PRAGMA user_version").fetchone()[0]:
                # Until it holds something, there is nothing for a power cut to spoil.
                connection.executescript(f"PRAGMA synchronous=OFF; {_SCHEMA}")
            connection.executescript(_SETTINGS)
        except sqlite3.Error:
            connection.close()
            raise
        return connection

    def commit(self) -> None:
        if self._connection:
            self._connection.commit()
        self._uncommitted = 0

    def close(self) -> None:
        with self._threads:
            if self._connection:
                self._connection.close()
            if self._lock is not None:
                os.close(self._lock)
            self._connection = self._lock = None

    def size(self) -> int:
        query = "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size"
        return int(self.execute(query).fetchone()[0])

    def put(self, data: bytes) -> bytes:
        """Keep one chunk, and return its digest."""
        digest = hashlib.sha256(data).digest()
        if not self.execute("SELECT 1 FROM chunks WHERE digest = ?", (digest,)).fetchone():
            packed = zstd.compress(data, 1)
            self.execute("INSERT INTO chunks VALUES (?, ?)", (digest, packed))
            self._uncommitted += len(packed)
            if self._uncommitted > _BYTES_PER_COMMIT:
                self.commit()
        return digest

    def read(self, content: bytes) -> Iterator[bytes]:
        for digest in digests(content):
            row = self.execute("SELECT data FROM chunks WHERE digest = ?", (digest,)).fetchone()
            data = b""
            with suppress(zstd.ZstdError):
                data = zstd.decompress(row[0]) if row else b""
            if hashlib.sha256(data).digest() != digest:
                raise RemitError(f"A copy of a file in {self.folder} is damaged.")
            yield data

    def known(self, path: bytes) -> tuple[int | None, Entry | None]:
        """Return a path's stamp and entry, as they were last seen."""
        query = "SELECT stamp, entry FROM files WHERE folder = ? AND name = ?"
        row = self.execute(query, split(path)).fetchone()
        return (row[0], decode(row[1])) if row else (None, None)

    def known_below(self, folder: bytes, *, skip: bytes = b"") -> dict[bytes, Entry]:
        """Return all that was last seen in a folder, but for its subfolder `skip`."""
        # "0" follows "/", so each range holds the paths below one folder.
        gap = folder + b"/" + skip
        ranges = [(folder, folder + b"\0"), (folder + b"/", folder + b"0")]
        if skip:
            ranges[1:] = [
                (folder + b"/", gap),
                (gap + b"\0", gap + b"/"),
                (gap + b"0", folder + b"0"),
            ]
        query = "SELECT folder, name, entry FROM files WHERE folder >= ? AND folder < ?"
        rows = (row for bounds in ranges for row in self.execute(query, bounds))
        return {join(above, name): entry for above, name, data in rows if (entry := decode(data))}

    def changes(self, run: str, side: int) -> dict[bytes, Change]:
        query = "SELECT path, before, after, mixed FROM changes WHERE run = ? AND side = ?"
        return {
            path: Change(decode(before), decode(after), bool(mixed))
            for path, before, after, mixed in self.execute(query + " ORDER BY path", (run, side))
        }

    def set_change(self, run: str, side: int, path: bytes, change: Change | None) -> None:
        if change is None:
            query = "DELETE FROM changes WHERE run = ? AND side = ? AND path = ?"
            self.execute(query, (run, side, path))
        else:
            row = (run, side, path, encode(change.before), encode(change.after), change.mixed)
            self.execute("REPLACE INTO changes VALUES (?, ?, ?, ?, ?, ?)", row)


def digests(content: bytes) -> list[bytes]:
    return [content[at : at + DIGEST_BYTES] for at in range(0, len(content), DIGEST_BYTES)]


def _open_lock(folder: Path) -> int:
    folder.parent.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    for each in (folder.parent, folder):
        each.mkdir(mode=0o700, exist_ok=True)
    lock = os.open(folder / "lock", os.O_CREAT | os.O_RDWR, 0o600)
    # Its time says when the workspace's checkpoints were last used.
    os.utime(lock)
    return lock
