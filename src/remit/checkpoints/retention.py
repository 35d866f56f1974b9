"""Bound the age and the size of checkpoints."""

import os
import time
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

from remit.checkpoints.database import Database, digests
from remit.checkpoints.entries import decode
from remit.core.folders import remove_folder
from remit.core.settings import CheckpointSettings

DAY_SECONDS = 86_400
_ENTRIES = (
    "SELECT entry FROM files UNION ALL SELECT before FROM changes "
    "UNION ALL SELECT after FROM changes"
)


def prune(db: Database, limits: CheckpointSettings, running: Collection[str]) -> None:
    """Drop runs that are too old, and then the oldest until the rest fit. The latest stays."""
    now = time.time()
    query = "SELECT id, max(changed, undone) AS used FROM runs ORDER BY between_runs DESC, used"
    runs = db.execute(query).fetchall()
    oldest = now - limits.keep_days * DAY_SECONDS
    expired = [run for run, used in runs if used < oldest and run not in running]
    forget(db, expired)
    if db.execute("SELECT collected FROM totals").fetchone()[0] < now - DAY_SECONDS:
        collect(db, running)
    if db.size() > limits.max_mb << 20:
        collect(db, running)
        spare = [run for run, used in runs[:-1] if used >= oldest and run not in running]
        while spare and db.size() > limits.max_mb << 20:
            some = len(spare) // 4 + 1
            forget(db, spare[:some])
            del spare[:some]
            collect(db, running)


def forget(db: Database, runs: Collection[str]) -> None:
    for run in runs:
        db.execute("DELETE FROM runs WHERE id = ?", (run,))
        db.execute("DELETE FROM changes WHERE run = ?", (run,))


def collect(db: Database, running: Collection[str]) -> None:
    """Delete the copies that nothing refers to, and give their space back."""
    entries = (decode(data) for (data,) in db.execute(_ENTRIES))
    used = {each for entry in entries if entry for each in digests(entry.content)}
    for (digest,) in db.execute("SELECT digest FROM chunks").fetchall():
        if digest not in used:
            db.execute("DELETE FROM chunks WHERE digest = ?", (digest,))
    query = "SELECT DISTINCT run FROM repositories WHERE run NOT IN (SELECT id FROM runs)"
    for (run,) in db.execute(query).fetchall():
        if run not in running:
            db.execute("DELETE FROM repositories WHERE run = ?", (run,))
    db.execute("UPDATE totals SET collected = ?", (time.time(),))
    db.commit()


def sweep(root: Path, limits: CheckpointSettings) -> None:
    """Once a day, delete the checkpoints of workspaces that are no longer used."""
    now, marker = time.time(), root / "swept"
    with suppress(FileNotFoundError):
        if marker.stat().st_mtime > now - DAY_SECONDS:
            return
    marker.touch(0o600)
    for folder in root.iterdir():
        with suppress(OSError), os.scandir(folder) as files:
            used = max((file.stat().st_mtime for file in files), default=now)
            if used < now - limits.keep_days * DAY_SECONDS:
                remove_folder(folder)
