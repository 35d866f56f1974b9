"""The store's PostgreSQL database, which any number of processes can share.

Holds are advisory locks, all on one connection, so 500 running sessions need no more than one.
A restart of the server ends them. A holder's next write then waits for the server, takes the lock
again, and goes on if nobody else has written to the session meanwhile.
"""

import asyncio
import secrets
import selectors
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass
from typing import Any

from remit.core.calling import call_off_loop
from remit.core.errors import ConfigError
from remit.core.store import StoreError
from remit.store.database import (
    Connection,
    Cursor,
    Dialect,
    MissingRow,
    SessionKey,
    finish,
    lock_number,
)
from remit.store.schema import migrate

try:
    import psycopg
    from psycopg.conninfo import conninfo_to_dict
except ImportError:
    raise ConfigError(
        'PostgreSQL needs the `server` extra: pip install ".[server]" in a checkout of Remit'
    ) from None

CONNECTIONS = 8
# How long a run that has begun waits for a server that is down.
OUTAGE_SECONDS = 300.0
_DEFAULTS = {
    "application_name": "remit",
    "connect_timeout": 10,
    "keepalives_idle": 15,
    "keepalives_interval": 5,
    "keepalives_count": 3,
    "tcp_user_timeout": 30_000,
}
# By default, the server would keep the holds of a machine that lost power for over two hours.
_NOTICE_SILENCE = """SET tcp_keepalives_idle = 15; SET tcp_keepalives_interval = 5;
    SET tcp_keepalives_count = 3"""
# It identifies a session's last entry. Its `number` would not, since a crash can reuse that.
_LAST_ENTRY = """(SELECT position || ' ' || created FROM remit_entries
    WHERE owner = ? AND session_id = ? ORDER BY position DESC LIMIT 1)"""
_TAKEN_OVER = (
    "The connection to PostgreSQL broke, and another process may have taken over the session. "
    "Resume it to go on."
)


class _Outage(StoreError):
    """The connection failed, or a lock ended with one. A later try may work."""


@dataclass
class _Hold:
    holder: object
    # That of the connection which has the lock.
    pulse: int
    # The session's last entry after this holder's latest write, once it has written.
    written: str | None = None


class _HeldWrite[T]:
    """A holder's work, which takes effect once however often it is tried, and only while the
    holder's lock lives."""

    def __init__(self, work: Callable[[Connection], T], key: SessionKey, hold: _Hold) -> None:
        self._work = work
        self._key = key
        self._hold = hold
        self.again = False
        # The last entry and the result, once a commit has been sent.
        self._sent: tuple[str, T] | None = None

    def __call__(self, connection: Connection) -> T:
        hold = self._hold
        if self.again:
            [(last,)] = connection.execute(f"SELECT {_LAST_ENTRY}", self._key).fetchall()
            if self._sent and last == self._sent[0]:
                hold.written, done = self._sent
                return done
            if last != hold.written:
                raise StoreError(_TAKEN_OVER)
        with connection.transaction():
            done = self._work(connection)
            sql = f"SELECT pg_try_advisory_xact_lock_shared(?), {_LAST_ENTRY}"
            [(lost, last)] = connection.execute(sql, (hold.pulse, *self._key)).fetchall()
            if lost:
                raise _Outage(_TAKEN_OVER)
            self._sent = last, done
        hold.written = last
        return done


class _Connection:
    def __init__(self, options: dict[str, Any]) -> None:
        # No prepared plans: one made while the tables were empty would scan them ever after.
        self._raw = psycopg.connect(**options, autocommit=True, prepare_threshold=None)

    def execute(self, sql: str, parameters: Sequence[Any] = (), /) -> Cursor:
        return self._raw.execute(sql.replace("?", "%s"), parameters or None)

    def executemany(self, sql: str, rows: Iterable[Sequence[Any]], /) -> None:
        self._raw.cursor().executemany(sql.replace("?", "%s"), rows)

    def transaction(self) -> AbstractContextManager[object]:
        return self._raw.transaction()

    def ask(self, function: str, number: int) -> bool:
        return bool(self.execute(f"SELECT {function}(?)", (number,)).fetchall()[0][0])

    def alive(self) -> bool:
        """An idle connection has something to read only when the server is ending it."""
        if not self._raw.closed:
            with selectors.PollSelector() as selector:
                selector.register(self._raw.fileno(), selectors.EVENT_READ)
                if selector.select(0):
                    with suppress(psycopg.Error):
                        self.execute("SELECT 1")
        return not self._raw.closed

    def close(self) -> None:
        self._raw.close()


@contextmanager
def _clear_errors() -> Iterator[None]:
    try:
        yield
    except psycopg.errors.ForeignKeyViolation:
        raise MissingRow from None
    except psycopg.Error as error:
        reason = str(error).partition("\n")[0]
        # An error with no code never came from the server.
        lost = isinstance(error, psycopg.OperationalError) and (
            error.sqlstate is None or error.sqlstate.startswith(("08", "57P"))
        )
        raise (_Outage if lost else StoreError)(
            f"Cannot use the PostgreSQL database: {reason}"
        ) from None


class Postgres:
    dialect: Dialect = "postgres"

    def __init__(self, address: str) -> None:
        try:
            self._options = {**_DEFAULTS, **conninfo_to_dict(address), "client_encoding": "utf8"}
        except psycopg.Error:
            # The library's message quotes the address, password and all.
            raise ConfigError(
                "`database` is not a valid address. Write postgresql://user:password@host:port/name"
                " and percent-encode special characters."
            ) from None
        self._idle: list[_Connection] = []
        self._migrated = False
        self._start_threads()
        self._locks: _Connection | None = None
        # A lock that `_locks` keeps all its life, by which other connections see that it lives.
        self._pulse = 0
        self._held: dict[SessionKey, _Hold] = {}

    def _start_threads(self) -> None:
        self._workers = ThreadPoolExecutor(CONNECTIONS, "remit-store")
        # One thread, so that a release runs after the try that it undoes.
        self._locker = ThreadPoolExecutor(1, "remit-holds")

    async def run[T](self, work: Callable[[Connection], T]) -> T:
        return await self.run_brief(work)

    async def run_brief[T](
        self, work: Callable[[Connection], T], *, size: int = 0, held: SessionKey | None = None
    ) -> T:
        if not held or not (hold := self._held.get(held)):
            working = self._submit(work)
            return await (finish(working) if held else working)
        deadline, task = time.monotonic() + OUTAGE_SECONDS, asyncio.current_task()
        write = _HeldWrite(work, held, hold)
        while True:
            try:
                if write.again:
                    regaining = self._locker.submit(self._regain, held, hold)
                    await finish(asyncio.wrap_future(regaining))
                return await finish(self._submit(write))
            except _Outage:
                # Work that has not begun fails at once, and so does work that is being stopped.
                if not hold.written or time.monotonic() > deadline or (task and task.cancelling()):
                    raise
            await asyncio.sleep(0.25 if write.again else 0)
            write.again = True

    def _submit[T](self, work: Callable[[Connection], T]) -> asyncio.Future[T]:
        return asyncio.wrap_future(self._workers.submit(self._work, work))

    def _work[T](self, work: Callable[[Connection], T]) -> T:
        with _clear_errors():
            connection = self._take()
            try:
                if not self._migrated:
                    migrate(connection, "postgres", "The PostgreSQL database")
                    self._migrated = True
                return work(connection)
            finally:
                self._idle.append(connection)

    def _take(self) -> _Connection:
        with suppress(IndexError):
            while True:
                if (connection := self._idle.pop()).alive():
                    return connection
        return _Connection(self._options)

    async def try_hold(self, key: SessionKey, holder: object) -> bool:
        return await asyncio.wrap_future(self._locker.submit(self._lock, key, holder))

    async def release(self, key: SessionKey, holder: object) -> None:
        await asyncio.shield(asyncio.wrap_future(self._locker.submit(self._unlock, key, holder)))

    def _lock(self, key: SessionKey, holder: object) -> bool:
        if key in self._held:
            return False
        with _clear_errors():
            if not self._live_locks().ask("pg_try_advisory_lock", lock_number(key)):
                return False
        self._held[key] = _Hold(holder, self._pulse)
        return True

    def _live_locks(self) -> _Connection:
        if self._locks is None or not self._locks.alive():
            fresh, pulse = _Connection(self._options), -secrets.randbits(62)
            fresh.execute(_NOTICE_SILENCE)
            fresh.ask("pg_advisory_lock", pulse)
            self._locks, self._pulse = fresh, pulse
        return self._locks

    def _regain(self, key: SessionKey, hold: _Hold) -> None:
        """Take a lost lock again, if it is free. The write that follows checks whether it was."""
        with _clear_errors():
            locks = self._live_locks()
            if hold.pulse == self._pulse:
                # The server may have dropped the connection unnoticed.
                locks.execute("SELECT 1")
            elif locks.ask("pg_try_advisory_lock", lock_number(key)):
                hold.pulse = self._pulse

    def _unlock(self, key: SessionKey, holder: object) -> None:
        if (hold := self._held.get(key)) and hold.holder is holder:
            del self._held[key]
            if self._locks is not None and hold.pulse == self._pulse:
                # A broken connection has released everything already.
                with suppress(psycopg.OperationalError):
                    self._locks.ask("pg_advisory_unlock", lock_number(key))

    async def aclose(self) -> None:
        busy = self._workers, self._locker
        self._start_threads()
        for threads in busy:
            await call_off_loop(threads.shutdown)
        while self._idle:
            self._idle.pop().close()
        if self._locks is not None:
            self._locks.close()
