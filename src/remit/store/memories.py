"""The statements on memories. A memory with no project is for every project."""

import time
from collections.abc import Sequence
from typing import Any

from remit.core.store import Memory
from remit.core.words import query_terms
from remit.store import fulltext
from remit.store.database import Connection, Dialect
from remit.store.encoding import pack, unpack

# The owner and the project, both packed.
type Scope = tuple[str, str]
# A project's own memory stands in front of one for all projects with the same key.
_VISIBLE = """r.owner = ? AND r.project = coalesce((
    SELECT own.project FROM remit_memories own
    WHERE own.owner = r.owner AND own.project = ? AND own.key = r.key), '')"""


def _select(connection: Connection, rest: str, parameters: Sequence[Any]) -> list[Memory]:
    sql = f"SELECT key, text, updated, project FROM remit_memories r WHERE {_VISIBLE} {rest}"
    return [
        Memory(unpack(key), unpack(text), updated, unpack(project))
        for key, text, updated, project in connection.execute(sql, parameters).fetchall()
    ]


def remember(connection: Connection, dialect: Dialect, scope: Scope, key: str, text: str) -> None:
    with connection.transaction():
        [(number,)] = connection.execute(
            """INSERT INTO remit_memories (owner, project, key, updated, text)
            VALUES (?, ?, ?, ?, ?)
            ON CONFLICT (owner, key, project)
            DO UPDATE SET updated = excluded.updated, text = excluded.text
            RETURNING number""",
            (*scope, pack(key), time.time(), pack(text)),
        ).fetchall()
        fulltext.index(connection, dialect, "remit_memories", [(number, f"{key} {text}")])


def recall(connection: Connection, scope: Scope, key: str | None, limit: int) -> list[Memory]:
    if key is not None:
        return _select(connection, "AND key = ?", (*scope, pack(key)))
    return _select(connection, "ORDER BY updated DESC, number DESC LIMIT ?", (*scope, limit))


def search(
    connection: Connection, dialect: Dialect, scope: Scope, query: str, limit: int
) -> list[Memory]:
    if not (wanted := query_terms(query)):
        return []
    numbers = fulltext.best(connection, dialect, "remit_memories", wanted, _VISIBLE, scope, limit)
    return [m for n in numbers for m in _select(connection, "AND number = ?", (*scope, n))]


def forget(connection: Connection, dialect: Dialect, scope: Scope, key: str) -> bool:
    sql = "DELETE FROM remit_memories WHERE owner = ? AND project = ? AND key = ?"
    with connection.transaction():
        if found := connection.execute(sql, (*scope, pack(key))).rowcount > 0:
            fulltext.purge(connection, dialect, "remit_memories")
    return found
