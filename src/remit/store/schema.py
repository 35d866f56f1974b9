"""The tables, as numbered steps. Add a step to change them; never edit a released one."""

from remit.core.store import StoreError
from remit.store.database import Connection, Dialect

_TYPES: dict[Dialect, dict[str, str]] = {
    "sqlite": {"serial": "INTEGER PRIMARY KEY", "number": "INTEGER"},
    "postgres": {"serial": "BIGINT GENERATED ALWAYS AS IDENTITY PRIMARY KEY", "number": "BIGINT"},
}
_MIGRATION_LOCK = -0x72656D6974


def _terms_table(table: str) -> dict[Dialect, list[str]]:
    """Make the search index of a table. A row's terms are deleted with the row."""
    return {
        "sqlite": [
            f"CREATE VIRTUAL TABLE {table}_terms USING fts5(terms, tokenize = ascii)",
            f"""CREATE TRIGGER {table}_deleted AFTER DELETE ON {table}
                BEGIN DELETE FROM {table}_terms WHERE rowid = old.number; END""",
        ],
        "postgres": [
            f"""CREATE TABLE {table}_terms (
                rowid BIGINT PRIMARY KEY REFERENCES {table} (number) ON DELETE CASCADE,
                terms TEXT[] NOT NULL)""",
            f"CREATE INDEX {table}_by_term ON {table}_terms USING gin (terms)",
        ],
    }


# A string is for both databases; a dict holds each one's own statements.
MIGRATIONS: list[list[str | dict[Dialect, list[str]]]] = [
    [
        """CREATE TABLE remit_sessions (
            owner TEXT NOT NULL,
            id TEXT NOT NULL,
            workspace TEXT NOT NULL,
            profile TEXT NOT NULL,
            model TEXT NOT NULL,
            title TEXT NOT NULL,
            parent_id TEXT,
            offered TEXT NOT NULL,
            limits TEXT NOT NULL,
            fingerprint TEXT NOT NULL,
            created DOUBLE PRECISION NOT NULL,
            indexed INTEGER NOT NULL DEFAULT 0,
            PRIMARY KEY (owner, id))""",
        "CREATE INDEX remit_sessions_by_parent ON remit_sessions (owner, parent_id, workspace)",
        """CREATE TABLE remit_entries (
            number {serial},
            owner TEXT NOT NULL,
            session_id TEXT NOT NULL,
            position INTEGER NOT NULL,
            created DOUBLE PRECISION NOT NULL,
            body TEXT NOT NULL,
            UNIQUE (owner, session_id, position),
            FOREIGN KEY (owner, session_id) REFERENCES remit_sessions ON DELETE CASCADE)""",
        """CREATE TABLE remit_memories (
            number {serial},
            owner TEXT NOT NULL,
            key TEXT NOT NULL,
            updated DOUBLE PRECISION NOT NULL,
            text TEXT NOT NULL,
            UNIQUE (owner, key))""",
        "CREATE INDEX remit_memories_by_time ON remit_memories (owner, updated)",
        _terms_table("remit_entries"),
        _terms_table("remit_memories"),
    ],
    [
        """CREATE TABLE remit_audit (
            number {number} PRIMARY KEY,
            time DOUBLE PRECISION NOT NULL,
            owner TEXT NOT NULL,
            session_id TEXT NOT NULL,
            kind TEXT NOT NULL,
            front TEXT NOT NULL,
            profile TEXT NOT NULL,
            tool TEXT NOT NULL,
            decision TEXT NOT NULL,
            rule TEXT NOT NULL,
            source TEXT NOT NULL,
            approver TEXT NOT NULL,
            call_id TEXT NOT NULL,
            parent_id TEXT NOT NULL,
            workspace TEXT NOT NULL,
            reference TEXT NOT NULL,
            digest TEXT NOT NULL,
            salt TEXT,
            arguments TEXT,
            hash TEXT NOT NULL)""",
        "CREATE INDEX remit_audit_by_session ON remit_audit (session_id)",
        "CREATE INDEX remit_audit_by_parent ON remit_audit (parent_id) WHERE parent_id <> ''",
        "CREATE TABLE remit_audit_head (number BIGINT NOT NULL, hash TEXT NOT NULL)",
        "INSERT INTO remit_audit_head VALUES (0, '')",
        {
            # SQLite cannot change a table's constraints, so the table is made anew.
            "sqlite": [
                """CREATE TABLE remit_new_memories (
                    number {serial},
                    owner TEXT NOT NULL,
                    key TEXT NOT NULL,
                    updated DOUBLE PRECISION NOT NULL,
                    text TEXT NOT NULL,
                    project TEXT NOT NULL DEFAULT '',
                    UNIQUE (owner, key, project))""",
                "INSERT INTO remit_new_memories SELECT *, '' FROM remit_memories",
                "DROP TRIGGER remit_memories_deleted",
                "DROP TABLE remit_memories",
                "ALTER TABLE remit_new_memories RENAME TO remit_memories",
                "CREATE INDEX remit_memories_by_time ON remit_memories (owner, updated)",
                _terms_table("remit_memories")["sqlite"][1],
            ],
            "postgres": [
                """ALTER TABLE remit_memories ADD project TEXT NOT NULL DEFAULT '',
                    DROP CONSTRAINT remit_memories_owner_key_key,
                    ADD UNIQUE (owner, key, project)""",
                # Each index is a page more for SQLite to write before a call can run.
                "CREATE INDEX remit_audit_by_owner ON remit_audit (owner, number)",
            ],
        },
    ],
]
_HAS_VERSION: dict[Dialect, str] = {
    "sqlite": "SELECT 1 FROM sqlite_master WHERE name = 'remit_schema'",
    "postgres": """SELECT 1 FROM pg_tables
        WHERE tablename = 'remit_schema' AND schemaname = current_schema()""",
}


def migrate(connection: Connection, dialect: Dialect, name: str) -> None:
    """Bring the tables up to date, all or nothing, while other processes wait."""
    if _version(connection, dialect, name) == len(MIGRATIONS):
        return
    with connection.transaction():
        if dialect == "postgres":
            connection.execute("SELECT pg_advisory_xact_lock(?)", (_MIGRATION_LOCK,))
        connection.execute("CREATE TABLE IF NOT EXISTS remit_schema (version INTEGER NOT NULL)")
        for steps in MIGRATIONS[_version(connection, dialect, name) :]:
            for step in steps:
                for statement in [step] if isinstance(step, str) else step[dialect]:
                    connection.execute(statement.format_map(_TYPES[dialect]))
        connection.execute("DELETE FROM remit_schema")
        connection.execute("INSERT INTO remit_schema VALUES (?)", (len(MIGRATIONS),))


def _version(connection: Connection, dialect: Dialect, name: str) -> int:
    if not connection.execute(_HAS_VERSION[dialect]).fetchall():
        return 0
    version: int = connection.execute("SELECT max(version) FROM remit_schema").fetchall()[0][0] or 0
    if version > len(MIGRATIONS):
        raise StoreError(
            f"{name} was written by a newer Remit: its schema is version {version}, and this "
            f"Remit knows up to {len(MIGRATIONS)}. Upgrade Remit, or set another `database`."
        )
    return version
