"""Sessions, memories and the audit record, in SQLite or PostgreSQL."""

from pathlib import Path

from remit.core.errors import ConfigError
from remit.core.settings import Settings
from remit.core.store import Store
from remit.store.database import Database
from remit.store.sql import SqlStore


def open_store(settings: Settings, audit_database: str | None = None) -> Store:
    """Return the store that the settings name. It connects on first use.

    `audit_database` is the address of another database for the audit record.
    """
    shared = _postgres(audit_database) if audit_database else None
    path = sqlite_path(settings)
    if path is None:
        return SqlStore(_postgres(settings.database or ""), shared)
    from remit.store.sqlite import Sqlite

    return SqlStore(Sqlite(path), shared)


def _postgres(address: str) -> Database:
    from remit.store.postgres import Postgres

    return Postgres(address)


def sqlite_path(settings: Settings) -> Path | None:
    """Return the database's file, or `None` for PostgreSQL.

    Its other files have the same name followed by `-wal`, `-shm` and `-holds`.
    """
    if not settings.database:
        return settings.folders.data / "remit.db"
    name = settings.database.removeprefix("sqlite:///")
    scheme, is_address, _ = name.partition("://")
    if is_address and scheme in ("postgresql", "postgres"):
        return None
    if is_address or name in ("", ":memory:"):
        raise ConfigError(
            f"`database` must be a file's path or a postgresql:// address, not '{scheme}'."
        )
    return Path(name).expanduser().resolve()
