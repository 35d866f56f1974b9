"""The `Store`, on either database: it decides how each piece of work runs."""

import asyncio
from collections.abc import AsyncIterator, Hashable, Sequence
from contextlib import asynccontextmanager
from functools import cached_property, partial
from typing import TYPE_CHECKING
from weakref import WeakValueDictionary

from remit.core.messages import Entry
from remit.core.store import ChatHit, Memory, SessionInfo, StoreError
from remit.store import memories, sessions
from remit.store.database import Connection, Database, MissingRow, bounded, pauses
from remit.store.encoding import pack, pack_entry

if TYPE_CHECKING:
    from remit.store.audit import SqlAuditLog

# A history this short is read on the event loop.
_FEW_ENTRIES = 64
_MAX_COUNT = 2**31 - 1


class SqlStore:
    def __init__(self, database: Database, audit_database: Database | None = None) -> None:
        self._database = database
        self._audit_database = audit_database
        self._dialect = database.dialect
        self._queues: WeakValueDictionary[Hashable, asyncio.Lock] = WeakValueDictionary()

    @cached_property
    def audit(self) -> SqlAuditLog:
        from remit.store.audit import SqlAuditLog, login_name

        if self._audit_database:
            return SqlAuditLog(self._audit_database, login_name())
        return SqlAuditLog(self._database)

    async def save_session(self, session: SessionInfo) -> None:
        await self._database.run_brief(lambda c: sessions.save(c, session), size=1024)

    async def session(self, user: str, session_id: str) -> SessionInfo | None:
        key = pack(user), pack(session_id)
        return await self._database.run_brief(lambda c: sessions.one(c, key))

    async def sessions(
        self,
        user: str,
        *,
        workspace: str | None = None,
        parent_id: str | None = None,
        limit: int = 50,
        offset: int = 0,
        reader: Sequence[str] = (),
    ) -> list[SessionInfo]:
        page = bounded(limit), bounded(offset)
        return await self._database.run(
            lambda c: sessions.latest(c, pack(user), workspace, parent_id, reader, *page)
        )

    async def delete_session(self, user: str, session_id: str) -> bool:
        from remit.store.audit import erase

        owner, root, dialect = pack(user), pack(session_id), self._dialect

        def delete(connection: Connection) -> bool:
            with connection.transaction():
                deleted = sessions.delete(connection, dialect, (owner, root))
                return bool(erase(connection, dialect, owner, {root, *deleted}) + deleted)

        await self.audit.flush()
        # First, since nothing would name a stored session again if this failed after it had gone.
        shared = bool(self._audit_database) and await self.audit.erase(user, session_id)
        found = await self._database.run(delete)
        await self._empty_log()
        return found or shared

    async def _empty_log(self) -> None:
        """What was deleted should not linger in SQLite's log while a host keeps it open."""
        if self._dialect == "sqlite":
            sql = "PRAGMA wal_checkpoint(TRUNCATE)"
            await self._database.run(lambda c: c.execute(sql).fetchall())

    @asynccontextmanager
    async def hold(self, user: str, session_id: str) -> AsyncIterator[None]:
        key, holder = (pack(user), pack(session_id)), object()
        # Holders on one loop take turns in order, and only the first of them polls.
        async with self._queues.setdefault((asyncio.get_running_loop(), key), asyncio.Lock()):
            try:
                waits = pauses()
                while not await self._database.try_hold(key, holder):
                    await asyncio.sleep(next(waits))
                yield
            finally:
                await self._database.release(key, holder)

    async def append(self, user: str, session_id: str, entry: Entry) -> None:
        key, body = (pack(user), pack(session_id)), pack_entry(entry)
        try:
            await self._database.run_brief(
                lambda c: sessions.append(c, key, body), size=len(body), held=key
            )
        except MissingRow:
            raise StoreError(f"Session {session_id} does not exist, or was deleted.") from None

    async def entries(self, user: str, session_id: str, start: int = 0) -> Sequence[Entry]:
        key, start = (pack(user), pack(session_id)), bounded(start)
        found = await self._database.run_brief(
            lambda c: sessions.entries(c, key, start, _FEW_ENTRIES)
        )
        if len(found) == _FEW_ENTRIES:
            rest = start + _FEW_ENTRIES
            found += await self._database.run(lambda c: sessions.entries(c, key, rest, _MAX_COUNT))
        return found

    async def search_chats(
        self,
        user: str,
        workspace: str,
        query: str,
        limit: int,
        *,
        reader: Sequence[str] = (),
        skip: str = "",
    ) -> list[ChatHit]:
        owner, skip, run = pack(user), pack(skip), self._database.run
        pending = await run(lambda c: sessions.unindexed(c, owner, workspace, skip))
        index = partial(sessions.index_some, dialect=self._dialect, owner=owner, pending=pending)
        while pending:
            del pending[: await run(index)]
            if pending:
                # SQLite has one writer and no queue for it: leave a gap for running sessions.
                await asyncio.sleep(0.003)
        return await run(
            lambda c: sessions.search(
                c, self._dialect, owner, workspace, query, bounded(limit), reader, skip
            )
        )

    async def remember(self, user: str, key: str, text: str, *, project: str = "") -> None:
        scope = pack(user), pack(project)
        await self._database.run(lambda c: memories.remember(c, self._dialect, scope, key, text))

    async def memories(
        self, user: str, *, key: str | None = None, limit: int = 10, project: str = ""
    ) -> list[Memory]:
        scope = pack(user), pack(project)
        return await self._database.run(lambda c: memories.recall(c, scope, key, bounded(limit)))

    async def search_memories(
        self, user: str, query: str, limit: int, *, project: str = ""
    ) -> list[Memory]:
        scope = pack(user), pack(project)
        return await self._database.run(
            lambda c: memories.search(c, self._dialect, scope, query, bounded(limit))
        )

    async def forget(self, user: str, key: str, *, project: str = "") -> bool:
        scope = pack(user), pack(project)
        found = await self._database.run(lambda c: memories.forget(c, self._dialect, scope, key))
        await self._empty_log()
        return found

    async def ping(self) -> None:
        await self._database.run_brief(
            lambda c: c.execute("SELECT version FROM remit_schema").fetchall()
        )

    async def aclose(self) -> None:
        await self._database.aclose()
        if self._audit_database:
            await self._audit_database.aclose()
