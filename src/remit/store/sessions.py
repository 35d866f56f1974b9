"""The statements on sessions and their entries. Names come in already packed."""

import time
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from remit.core.messages import Entry, UserMessage
from remit.core.store import ChatHit, SessionInfo, StoreError, may_see, spoken_text
from remit.core.words import excerpt, query_terms
from remit.store import fulltext
from remit.store.database import Connection, Dialect, SessionKey
from remit.store.encoding import pack, pack_list, unpack, unpack_entry, unpack_list

_BATCH = 500
# The time of the last change is looked up, so that an append writes one row and no more.
_SELECT = """SELECT id, owner, workspace, profile, model, title, parent_id, offered, limits,
        fingerprint, created,
        coalesce((SELECT e.created FROM remit_entries e
                  WHERE e.owner = s.owner AND e.session_id = s.id
                  ORDER BY position DESC LIMIT 1), created) AS updated
    FROM remit_sessions s"""
_APPEND = """INSERT INTO remit_entries (owner, session_id, position, created, body)
    VALUES (?, ?, coalesce((SELECT max(position) + 1 FROM remit_entries
                            WHERE owner = ? AND session_id = ?), 0), ?, ?)
    ON CONFLICT DO NOTHING"""


def _info(row: Sequence[Any]) -> SessionInfo:
    session_id, user, workspace, profile, model, title = map(unpack, row[:6])
    parent_id, offered, limits, fingerprint, created, updated = row[6:]
    return SessionInfo(
        id=session_id,
        user=user,
        workspace=workspace,
        profile=profile,
        model=model,
        title=title,
        parent_id=parent_id and unpack(parent_id),
        offered=unpack_list(offered),
        limits=unpack_list(limits),
        fingerprint=unpack(fingerprint),
        created=created,
        updated=updated,
    )


def save(connection: Connection, session: SessionInfo) -> None:
    key = pack(session.user), pack(session.id)
    profile, model, title = pack(session.profile), pack(session.model), pack(session.title)
    offered, limits = pack_list(session.offered), pack_list(session.limits)
    fingerprint = pack(session.fingerprint)
    place = pack(session.workspace), session.parent_id and pack(session.parent_id)
    created = connection.execute(
        """INSERT INTO remit_sessions
            (owner, id, workspace, parent_id, profile, model, title, offered, limits, fingerprint,
             created)
        VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?) ON CONFLICT DO NOTHING""",
        (*key, *place, profile, model, title, offered, limits, fingerprint, time.time()),
    )
    if not created.rowcount and (old := one(connection, key)):
        # What an earlier run read is still in the history, and a relative limit moves with
        # the workspace.
        same_place = old.workspace == session.workspace
        kept = [
            limit
            for limit in sorted({*old.limits, *session.limits})
            if same_place and may_see([limit], old.limits) and may_see([limit], session.limits)
        ]
        connection.execute(
            """UPDATE remit_sessions SET profile = ?, model = ?, title = ?, offered = ?, limits = ?,
                fingerprint = ?
            WHERE owner = ? AND id = ?""",
            (profile, model, pack(old.title) or title, offered, pack_list(kept), fingerprint, *key),
        )


def one(connection: Connection, key: SessionKey) -> SessionInfo | None:
    rows = connection.execute(f"{_SELECT} WHERE owner = ? AND id = ?", key).fetchall()
    return _info(rows[0]) if rows else None


def _scope(
    connection: Connection,
    owner: str,
    workspace: str | None,
    parent_id: str | None,
    reader: Sequence[str],
) -> tuple[str, list[str]]:
    """Make the condition, and its parameters, that picks sessions `s`."""
    condition, values = "s.owner = ? AND s.parent_id IS NULL", [owner]
    if parent_id is not None:
        condition, values = "s.owner = ? AND s.parent_id = ?", [owner, pack(parent_id)]
    if workspace is not None:
        condition += " AND s.workspace = ?"
        values.append(pack(workspace))
    if reader:
        sql = f"SELECT DISTINCT limits FROM remit_sessions s WHERE {condition}"
        kinds = [limits for (limits,) in connection.execute(sql, values).fetchall()]
        visible = [limits for limits in kinds if may_see(reader, unpack_list(limits))]
        condition += f" AND s.limits IN (NULL{', ?' * len(visible)})"
        values += visible
    return condition, values


def latest(
    connection: Connection,
    owner: str,
    workspace: str | None,
    parent_id: str | None,
    reader: Sequence[str],
    limit: int,
    offset: int,
) -> list[SessionInfo]:
    condition, values = _scope(connection, owner, workspace, parent_id, reader)
    sql = f"{_SELECT} WHERE {condition} ORDER BY updated DESC, id LIMIT ? OFFSET ?"
    return list(map(_info, connection.execute(sql, (*values, limit, offset)).fetchall()))


def delete(connection: Connection, dialect: Dialect, key: SessionKey) -> list[str]:
    """Return the ids of the deleted sessions. One with no model has only children here."""
    owner = key[0]
    deleted = connection.execute(
        """DELETE FROM remit_sessions WHERE owner = ? AND id IN (
            WITH RECURSIVE family (id) AS (
                SELECT CAST(? AS TEXT)
                UNION
                SELECT s.id FROM family f CROSS JOIN remit_sessions s
                WHERE s.owner = ? AND s.parent_id = f.id)
            SELECT id FROM family)
        RETURNING id, indexed""",
        (*key, owner),
    ).fetchall()
    if any(indexed for _, indexed in deleted):
        fulltext.purge(connection, dialect, "remit_entries")
    return [session_id for session_id, _ in deleted]


def append(connection: Connection, key: SessionKey, body: str) -> None:
    # In PostgreSQL, two writers with no hold can reach for the same position.
    while not connection.execute(_APPEND, (*key, *key, time.time(), body)).rowcount:
        pass


def entries(connection: Connection, key: SessionKey, start: int, most: int) -> list[Entry]:
    rows = connection.execute(
        """SELECT position, body FROM remit_entries
        WHERE owner = ? AND session_id = ? AND position >= ? ORDER BY position LIMIT ?""",
        (*key, start, most),
    )
    return [unpack_entry(body, key[1], position) for position, body in rows.fetchall()]


def unindexed(connection: Connection, owner: str, workspace: str, skip: str) -> list[str]:
    """Name the sessions that have grown since they were last searched."""
    condition, values = _scope(connection, owner, workspace, None, ())
    rows = connection.execute(
        f"""SELECT id FROM remit_sessions s WHERE {condition} AND id <> ? AND EXISTS (
            SELECT 1 FROM remit_entries e
            WHERE e.owner = s.owner AND e.session_id = s.id AND e.position = s.indexed)
        ORDER BY created, id""",
        (*values, skip),
    )
    return [session_id for (session_id,) in rows.fetchall()]


def index_some(connection: Connection, dialect: Dialect, owner: str, pending: list[str]) -> int:
    """Index a batch of entries, so writers never wait long. Return how many sessions are done."""
    texts: list[tuple[int, str]] = []
    done, room = 0, _BATCH
    with connection.transaction():
        while room > 0 and done < len(pending):
            key = owner, pending[done]
            rows = connection.execute(
                """SELECT number, position, CASE WHEN body LIKE ? THEN '' ELSE body END
                FROM remit_entries WHERE owner = ? AND session_id = ? AND position >= (
                    SELECT indexed FROM remit_sessions WHERE owner = ? AND id = ?)
                ORDER BY position LIMIT ?""",
                ('{"role":"tool"%', *key, *key, room),
            ).fetchall()
            for number, position, body in rows:
                # One damaged entry must not end all searching.
                with suppress(StoreError):
                    if text := body and spoken_text(unpack_entry(body, key[1], position)):
                        texts.append((number, text))
            if rows:
                sql = "UPDATE remit_sessions SET indexed = ? WHERE owner = ? AND id = ?"
                connection.execute(sql, (rows[-1][1] + 1, *key))
            done += len(rows) < room
            room -= max(len(rows), 1)
        fulltext.index(connection, dialect, "remit_entries", texts)
    return done


def search(
    connection: Connection,
    dialect: Dialect,
    owner: str,
    workspace: str,
    query: str,
    limit: int,
    reader: Sequence[str],
    skip: str,
) -> list[ChatHit]:
    if not (wanted := query_terms(query)):
        return []
    scope, values = _scope(connection, owner, workspace, None, reader)
    condition = f"""r.owner = ? AND r.session_id IN (
        SELECT id FROM remit_sessions s WHERE {scope} AND s.id <> ?)"""
    parameters = (owner, *values, skip)
    hits = []
    for number in fulltext.best(
        connection, dialect, "remit_entries", wanted, condition, parameters, limit
    ):
        sql = "SELECT session_id, position, body FROM remit_entries WHERE number = ? AND owner = ?"
        for session_id, position, body in connection.execute(sql, (number, owner)).fetchall():
            entry = unpack_entry(body, session_id, position)
            role = "user" if isinstance(entry, UserMessage) else "assistant"
            text = excerpt(spoken_text(entry)[: fulltext.MAX_INDEXED], wanted)
            if session := one(connection, (owner, session_id)):
                hits.append(ChatHit(session, position, role, text))
    return hits
