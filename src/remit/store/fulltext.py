"""Index and rank rows. Apart from the schema, only this SQL differs between the databases."""

from collections.abc import Sequence
from typing import Any

from remit.core.words import fts5_query, terms
from remit.store.database import Connection, Dialect

# Only the start of a longer text is searched.
MAX_INDEXED = 200_000


def index(
    connection: Connection, dialect: Dialect, table: str, texts: Sequence[tuple[int, str]]
) -> None:
    """Set the terms of each row, given its number and its text."""
    if dialect == "sqlite":
        sql = f"INSERT OR REPLACE INTO {table}_terms (rowid, terms) VALUES (?, ?)"
    else:
        sql = f"""INSERT INTO {table}_terms VALUES (?, string_to_array(?, ' '))
            ON CONFLICT (rowid) DO UPDATE SET terms = excluded.terms"""
    # FTS5 writes out a segment whenever a row's number is below the one before.
    rows = [(row, " ".join(terms(text[:MAX_INDEXED]))) for row, text in sorted(texts)]
    connection.executemany(sql, rows)


def purge(connection: Connection, dialect: Dialect, table: str) -> None:
    """FTS5 only marks a deleted row's words, and keeps them until it merges its segments."""
    if dialect == "sqlite":
        connection.execute(f"INSERT INTO {table}_terms ({table}_terms) VALUES ('optimize')")


def best(
    connection: Connection,
    dialect: Dialect,
    table: str,
    wanted: list[str],
    condition: str,
    parameters: Sequence[Any],
    limit: int,
) -> list[int]:
    """Rank by BM25 the rows, called `r` in the condition, that hold any of the terms.

    Those that hold them all come first.
    """
    if dialect == "sqlite":
        sql = f"""SELECT r.number FROM {table}_terms t CROSS JOIN {table} r ON r.number = t.rowid
            WHERE t.terms MATCH ? AND {condition}
            ORDER BY bm25({table}_terms), r.number DESC LIMIT ?"""
        found: dict[int, None] = {}
        # Scoring is most of the cost, and common words have far fewer rows together than apart.
        together = " AND ".join(fts5_query([term]) for term in wanted)
        for query in dict.fromkeys((together, fts5_query(wanted))):
            if len(found) < limit:
                rows = connection.execute(sql, (query, *parameters, limit))
                found |= dict.fromkeys(number for (number,) in rows.fetchall())
        return list(found)[:limit]
    # PostgreSQL's own ranking does not weigh a term by its rarity. The total and the mean
    # length are those of the matches, so no other user's rows bear on the order.
    sql = f"""WITH found AS MATERIALIZED (
            SELECT r.number, term, cardinality(t.terms) AS length,
                cardinality(array_positions(t.terms, term)) AS times
            FROM unnest(CAST(? AS TEXT[])) term
            JOIN {table}_terms t ON t.terms @> ARRAY[term]
            JOIN {table} r ON r.number = t.rowid WHERE {condition}),
        whole AS (SELECT count(*) AS total, CAST(avg(length) AS FLOAT) AS mean FROM found),
        rarity AS (
            SELECT term, ln(1 + CAST(max(total) AS FLOAT) / count(*)) AS weight
            FROM found, whole GROUP BY term)
        SELECT number FROM found JOIN rarity USING (term), whole GROUP BY number
        ORDER BY count(*) = ? DESC,
            sum(weight * times / (times + 0.3 + 0.9 * length / mean)) DESC, number DESC
        LIMIT ?"""
    rows = connection.execute(sql, (wanted, *parameters, len(wanted), limit))
    return [number for (number,) in rows.fetchall()]
