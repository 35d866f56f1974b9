"""What the store asks of a database. Statements use `?` for their parameters."""

import asyncio
import random
from collections.abc import Awaitable, Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from typing import Any, Literal, Protocol

Dialect = Literal["sqlite", "postgres"]
# A user and a session id.
type SessionKey = tuple[str, str]


class Cursor(Protocol):
    @property
    def rowcount(self) -> int: ...

    def fetchall(self) -> list[Any]: ...


class Connection(Protocol):
    """Outside `transaction`, each statement commits by itself."""

    def execute(self, sql: str, parameters: Sequence[Any] = (), /) -> Cursor: ...

    def executemany(self, sql: str, rows: Iterable[Sequence[Any]], /) -> object: ...

    def transaction(self) -> AbstractContextManager[object]: ...


class MissingRow(Exception):
    """A row refers to one that does not exist."""


class Database(Protocol):
    dialect: Dialect

    async def run[T](self, work: Callable[[Connection], T]) -> T:
        """Run work in a thread. It may start again if the database was locked."""

    async def run_brief[T](
        self, work: Callable[[Connection], T], *, size: int = 0, held: SessionKey | None = None
    ) -> T:
        """Run work that touches a few rows and writes `size` bytes, by the quickest way.

        Fails if this process had the hold on `held` and has lost it.
        """

    async def try_hold(self, key: SessionKey, holder: object) -> bool: ...

    async def release(self, key: SessionKey, holder: object) -> None:
        """Give up a hold, if it is this holder's."""

    async def aclose(self) -> None: ...


async def finish[T](work: Awaitable[T]) -> T:
    """Let a thread's write end before a cancellation goes on, or it could outlast its hold."""
    future = asyncio.ensure_future(work)
    try:
        return await asyncio.shield(future)
    except asyncio.CancelledError:
        await asyncio.wait([future])
        raise


def bounded(number: int, most: int = 2**31 - 1) -> int:
    """SQLite reads a negative limit as none at all, and both databases refuse a huge one."""
    return max(0, min(number, most))


def lock_number(key: SessionKey) -> int:
    """Name a session with 62 bits, which fit a file offset and an advisory lock."""
    from hashlib import blake2b

    return int.from_bytes(blake2b("\0".join(key).encode(), digest_size=8).digest()) >> 2


def pauses() -> Iterator[float]:
    """Yield growing, uneven waits between tries for a lock."""
    pause = 0.001
    while True:
        yield pause * (0.5 + random.random())
        pause = min(pause * 1.5, 0.05)
