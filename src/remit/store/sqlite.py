"""The store's SQLite file.

Brief work runs on the event loop, since a hop to a thread costs more than the work. SQLite never
waits for a lock there: the coroutine sleeps and tries again. What syncs the disk goes to a thread.
"""

import asyncio
import os
import sqlite3
import threading
import time
from collections.abc import Callable
from contextlib import closing, suppress
from pathlib import Path
from typing import Self

from remit.core.calling import call_off_loop
from remit.core.store import StoreError
from remit.store import filelocks
from remit.store.database import (
    Connection,
    Dialect,
    MissingRow,
    SessionKey,
    finish,
    lock_number,
    pauses,
)
from remit.store.schema import migrate

LOCKED_SECONDS = 60.0
CHECKPOINT_BYTES = 8 << 20
# Besides its own bytes, a write puts about three pages in the log.
_WRITE_OVERHEAD = 3 * 4096
_BIG_WRITE = 1 << 20
# A log this small is left for the next run. Ending and restarting it syncs the disk four times.
KEPT_LOG_BYTES = 1 << 20


class _Locked(Exception):
    """Another connection is writing, or another thread has this one."""


class _Connection(sqlite3.Connection):
    def transaction(self) -> Self:
        """Begin one. Leaving the connection's own `with` block commits it or rolls it back."""
        self.execute("BEGIN IMMEDIATE")
        return self


class _Line:
    """One connection, used by one thread at a time and opened on first use."""

    def __init__(self, path: Path, checkpoint_pages: int) -> None:
        self.path = path
        self.connection: _Connection | None = None
        self._checkpoint_pages = checkpoint_pages
        self._guard = threading.Lock()

    def run[T](self, work: Callable[[Connection], T], wait: bool = False) -> T:
        if not self._guard.acquire(wait):
            raise _Locked
        try:
            return work(self.connection or self._connect())
        except sqlite3.Error as error:
            code = getattr(error, "sqlite_errorcode", 0)
            if code & 0xFF == sqlite3.SQLITE_BUSY:
                raise _Locked from None
            if code == sqlite3.SQLITE_CONSTRAINT_FOREIGNKEY:
                raise MissingRow from None
            raise _unusable(self.path, error) from None
        except OSError as error:
            raise _unusable(self.path, error) from None
        finally:
            self._guard.release()

    def _connect(self) -> _Connection:
        is_new = _create_private(self.path)
        connection = sqlite3.connect(
            self.path, timeout=0, isolation_level=None, check_same_thread=False, factory=_Connection
        )
        try:
            # A new file has nothing to lose, and syncing would be most of a first run's wait.
            connection.executescript(
                f"""PRAGMA synchronous = {"OFF" if is_new else "NORMAL"}; PRAGMA journal_mode = WAL;
                PRAGMA foreign_keys = ON; PRAGMA journal_size_limit = {2 * CHECKPOINT_BYTES};
                PRAGMA secure_delete = ON; PRAGMA wal_autocheckpoint = {self._checkpoint_pages}"""
            )
            migrate(connection, "sqlite", str(self.path))
            # In WAL mode, NORMAL loses nothing when a process dies; a power cut may lose the end.
            connection.execute("PRAGMA synchronous = NORMAL")
        except BaseException:
            connection.close()
            raise
        self.connection = connection
        return connection

    def close(self) -> None:
        with self._guard:
            if self.connection is not None:
                self.connection.close()
                self.connection = None


def _create_private(path: Path) -> bool:
    """SQLite gives its log the same mode. An existing file is not opened: closing drops locks."""
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with suppress(FileExistsError):
        os.close(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600))
        return True
    return False


def _unusable(path: Path, error: object) -> StoreError:
    return StoreError(f"Cannot use the database {path}: {error}")


class Sqlite:
    dialect: Dialect = "sqlite"

    def __init__(self, path: Path) -> None:
        self._path = path
        self._real = Path(os.path.realpath(path))
        self._holds = f"{self._real}-holds"
        self._brief = _Line(path, checkpoint_pages=0)
        self._long = _Line(path, checkpoint_pages=CHECKPOINT_BYTES // 4096)
        self._logged = 0

    async def run[T](self, work: Callable[[Connection], T]) -> T:
        return await self._retry(self._long, work, in_thread=True)

    async def run_brief[T](
        self, work: Callable[[Connection], T], *, size: int = 0, held: SessionKey | None = None
    ) -> T:
        if size:
            self._logged += size + _WRITE_OVERHEAD
            if self._logged > CHECKPOINT_BYTES or size > _BIG_WRITE:
                self._logged = 0
                return await self._retry(self._brief, _after_checkpoint(work), in_thread=True)
        if self._brief.connection is None:
            return await self._retry(self._brief, work, in_thread=True)
        try:
            return self._brief.run(work)
        except _Locked:
            return await self._retry(self._brief, work, in_thread=False)

    async def _retry[T](
        self, line: _Line, work: Callable[[Connection], T], *, in_thread: bool
    ) -> T:
        deadline = time.monotonic() + LOCKED_SECONDS
        waits = pauses()
        while time.monotonic() < deadline:
            with suppress(_Locked):
                if not in_thread:
                    return line.run(work)
                working = call_off_loop(line.run, work, True)
                done: T = await (finish(working) if line is self._brief else working)
                return done
            await asyncio.sleep(next(waits))
        raise _unusable(self._path, f"another program has locked it for {LOCKED_SECONDS:g} seconds")

    async def try_hold(self, key: SessionKey, holder: object) -> bool:
        if self._brief.connection is None:
            await self.run_brief(lambda connection: None)
        try:
            return filelocks.try_lock(self._holds, lock_number(key), holder)
        except OSError as error:
            raise _unusable(self._path, error) from None

    async def release(self, key: SessionKey, holder: object) -> None:
        filelocks.unlock(self._holds, lock_number(key), holder)

    async def aclose(self) -> None:
        if self._brief.connection or self._long.connection:
            await call_off_loop(self._close)

    def _close(self) -> None:
        # Only the long line deletes, and what was deleted should not linger in the log.
        line = self._long if self._long.connection else self._brief
        with suppress(OSError, sqlite3.Error, StoreError, _Locked):
            if line is self._long or os.path.getsize(f"{self._real}-wal") > KEPT_LOG_BYTES:
                line.run(lambda c: c.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchall(), True)
            else:
                # The last connection to close ends the log, unless it is a read-only one.
                address = f"{self._real.as_uri()}?mode=ro"
                with closing(sqlite3.connect(address, uri=True, timeout=0)) as last:
                    last.execute("PRAGMA schema_version").fetchall()
                    line.close()
        self._long.close()
        self._brief.close()


def _after_checkpoint[T](work: Callable[[Connection], T]) -> Callable[[Connection], T]:
    def both(connection: Connection) -> T:
        # The write that follows a checkpoint restarts the log, which syncs the disk too.
        connection.execute("PRAGMA wal_checkpoint(PASSIVE)").fetchall()
        return work(connection)

    return both
