"""The audit record in the store's database: the queue of new records, and queries."""

import os
import re
import threading
import time
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Any

import msgspec

from remit.core.audit import AuditFilter, AuditRecord, Verification
from remit.core.errors import ConfigError
from remit.core.store import LOCAL_USER, StoreError
from remit.store import chain
from remit.store.database import Connection, Database, Dialect, bounded
from remit.store.encoding import pack, unpack

DAY = 86_400
# About the bytes of one row, and of the one more page that the chain's head takes.
_ROW_BYTES = 1000
_HEAD_BYTES = 4096


class SqlAuditLog:
    """All the sessions of a process share the queue, so one transaction serves all who wait."""

    def __init__(self, database: Database, local_name: str = LOCAL_USER) -> None:
        self._database = database
        self._local_name = local_name
        # A row leaves only once it is stored, so an empty queue means that all are safe.
        self._queue: list[chain.Unchained] = []
        self._writing = threading.Lock()

    def _named(self, user: str) -> str:
        return self._local_name if user == LOCAL_USER else user

    def add(self, record: AuditRecord) -> None:
        record.user, record.approver = self._named(record.user), self._named(record.approver)
        self._queue.append(chain.unchained(record))

    async def flush(self, run: tuple[str, str] | None = None) -> None:
        if not (queued := len(self._queue)):
            return
        try:
            await self._database.run_brief(self._write, size=_HEAD_BYTES + queued * _ROW_BYTES)
        except StoreError:
            if run is None or self._database.dialect == "sqlite":
                raise
            # A holder's work waits for the server, and fails if the session was taken over.
            await self._database.run_brief(lambda _: None, held=(pack(run[0]), pack(run[1])))
            await self.flush()

    def _write(self, connection: Connection) -> None:
        with self._writing:
            if rows := self._queue[:]:
                with connection.transaction():
                    head = chain.lock_head(connection, self._database.dialect)
                    chain.append(connection, head, rows)
                del self._queue[: len(rows)]

    async def records(
        self,
        user: str | None,
        wanted: AuditFilter | None = None,
        *,
        limit: int = 100,
        newest_first: bool = False,
    ) -> list[AuditRecord]:
        def select(connection: Connection) -> list[AuditRecord]:
            condition, values = _condition(
                connection, user and self._named(user), wanted or AuditFilter()
            )
            sql = f"""SELECT {chain.COLUMNS} FROM remit_audit WHERE {condition}
                ORDER BY number {"DESC" if newest_first else ""} LIMIT ?"""
            rows = connection.execute(sql, (*values, bounded(limit))).fetchall()
            return [_record(row) for row in rows]

        await self.flush()
        return await self._database.run(select)

    async def verify(self, head: str | None = None) -> Verification:
        noted = None
        if head is not None:
            if not (parts := re.fullmatch(r"([0-9]{1,18}):([0-9a-f]{64})|0:", head)):
                raise ConfigError("A head is NUMBER:HASH, as `remit audit verify` printed it.")
            noted = (int(parts[1]), parts[2]) if parts[1] else None
        return await self._database.run(lambda c: chain.verify(c, self._database.dialect, noted))

    async def erase(self, user: str, session_id: str) -> bool:
        def work(connection: Connection) -> bool:
            owner, dialect = pack(self._named(user)), self._database.dialect
            with connection.transaction():
                return bool(erase(connection, dialect, owner, [pack(session_id)]))

        return await self._database.run(work)

    async def expire(self, days: float) -> None:
        before, database = time.time() - days * DAY, self._database
        sql = "SELECT time FROM remit_audit ORDER BY number LIMIT 1"
        oldest = await database.run_brief(lambda c: c.execute(sql).fetchall())
        # With a day's grace, the chain gets one note of expiry a day and not one a run.
        if oldest and oldest[0][0] < before - DAY:
            while await database.run(lambda c: chain.expire_some(c, database.dialect, before)):
                pass


def login_name() -> str:
    """Where a team shares a record, "local" would not say whose call it was."""
    import pwd

    try:
        name = pwd.getpwuid(os.getuid()).pw_name
    except KeyError:
        name = str(os.getuid())
    return f"{name}@{os.uname().nodename}"


def _family(connection: Connection, owner: str | None, session_ids: Iterable[str]) -> list[str]:
    """Add the descendants. A session with no model is known to the record alone."""
    family = list(session_ids)
    known = set(family)
    mine, values = ("", ()) if owner is None else ("AND owner = ?", (owner,))
    sql = f"""SELECT DISTINCT session_id FROM remit_audit
        WHERE parent_id = ? AND parent_id <> '' {mine}"""
    for parent in family:
        children = {child for (child,) in connection.execute(sql, (parent, *values)).fetchall()}
        family += children - known
        known |= children
    return family


def erase(connection: Connection, dialect: Dialect, owner: str, ids: Iterable[str]) -> list[str]:
    """In a transaction, remove the arguments of sessions and descendants. Return those found."""
    head = chain.lock_head(connection, dialect)
    sql = """UPDATE remit_audit SET arguments = NULL, salt = NULL
        WHERE session_id = ? AND owner = ? AND salt IS NOT NULL AND kind <> 'deletion'"""
    erased = [
        session_id
        for session_id in _family(connection, owner, filter(None, ids))
        if connection.execute(sql, (session_id, owner)).rowcount
    ]
    notes = [
        AuditRecord(
            time=time.time(),
            kind="deletion",
            user=unpack(owner),
            session_id=unpack(each),
            arguments={},
        )
        for each in erased
    ]
    chain.append(connection, head, map(chain.unchained, notes))
    return erased


def _condition(
    connection: Connection, user: str | None, wanted: AuditFilter
) -> tuple[str, list[Any]]:
    tests = {
        "owner = ?": user,
        "time >= ?": wanted.since,
        "time < ?": wanted.until,
        "kind = ?": wanted.kind,
        "decision = ?": wanted.decision,
        "front = ?": wanted.front,
        "profile = ?": wanted.profile,
        "workspace = ?": wanted.workspace,
        "number > ?": wanted.after and bounded(wanted.after, 2**63 - 1),
        "number < ?": wanted.before and bounded(wanted.before, 2**63 - 1),
    }
    parts = ["1 = 1", *(test for test, value in tests.items() if value is not None)]
    values = [pack(v) if isinstance(v, str) else v for v in tests.values() if v is not None]
    if wanted.tool is not None:
        like = re.sub(r"[%_!]", r"!\g<0>", pack(wanted.tool[:500])).replace("*", "%")
        parts.append("(tool LIKE ? ESCAPE '!' OR tool LIKE ? ESCAPE '!')")
        values += like, f"tool::{like}"
    if wanted.session_id is not None:
        family = _family(connection, user and pack(user), [pack(wanted.session_id)])
        parts.append(f"session_id IN ({', '.join('?' * len(family))})")
        values += family
    return " AND ".join(parts), values


def _record(row: Sequence[Any]) -> AuditRecord:
    number, written, *texts, digest, salt, arguments, link = row
    fields: dict[str, Any] = dict(zip(chain.TEXTS, map(unpack, texts), strict=True))
    # Damaged arguments are shown as the text that they are. `verify` reports them.
    with suppress(msgspec.DecodeError):
        arguments = arguments and msgspec.json.decode(arguments)
    return AuditRecord(
        number=number,
        time=written,
        arguments=arguments,
        salt=salt,
        digest=digest,
        hash=link,
        **fields,
    )
