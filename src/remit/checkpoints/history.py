"""List, show, undo and redo a workspace's runs. Every method blocks, so call it in a thread."""

import os
import sqlite3
import stat
import time
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager

import msgspec
from msgspec import Struct

from remit.checkpoints import retention
from remit.checkpoints.database import DONE, UNDONE, Database, folder_for
from remit.checkpoints.entries import Change, Entry, is_cache, is_folder, repository_of, shown
from remit.checkpoints.journal import Journal
from remit.checkpoints.patch import EXECUTABLE, LINK, PLAIN, Version, file_patch
from remit.checkpoints.restore import revert
from remit.core.errors import RemitError
from remit.core.patterns import covers
from remit.core.settings import Settings
from remit.masking.names import may_hold_secrets
from remit.policy import paths


class NoSuchRun(RemitError):
    """There is nothing to show, undo or redo."""


class RunInfo(Struct, frozen=True):
    id: str
    session_id: str
    user: str
    # The Unix time of its last change.
    time: float
    files: list[str]
    undone: bool
    # Not a run, but what changed after one while its session stayed open. Only its id selects it.
    between_runs: bool


class Diff(Struct, frozen=True):
    run: RunInfo
    # For `git apply`.
    patch: bytes
    # The changed paths that the patch lacks, each with the reason.
    omitted: dict[str, str]


class Reverted(Struct, frozen=True):
    run: RunInfo
    restored: list[str]
    # The rest give a reason for each path. These were left alone, and can be tried again.
    conflicts: dict[str, str]
    # No copy of these was kept.
    lost: dict[str, str]
    # The run made these, and they stay, since redo could not bring them back.
    left: dict[str, str]

    @property
    def is_complete(self) -> bool:
        return not (self.conflicts or self.lost)


class Checkpoints:
    """With a `user`, only that user's runs are seen.

    Each `session` argument is a session's id, a run's id, or `None` for any session.
    """

    def __init__(
        self, workspace: str | os.PathLike[str], settings: Settings, user: str | None = None
    ) -> None:
        self._workspace = os.path.realpath(workspace)
        self._settings = settings
        self._user = user
        self._folder = folder_for(settings.folders.data, self._workspace)

    def runs(self, session: str | None = None) -> list[RunInfo]:
        """List the runs that changed files, the latest first."""
        with self._opened() as (db, _):
            rows = self._rows(db, session, "changed")
            found = (_info(db, row, DONE) or _info(db, row, UNDONE) for row in rows)
            return [run for run in found if run]

    def diff(
        self, session: str | None = None, *, binary: bool = True, secrets: bool = True
    ) -> Diff:
        """Show the run that `undo` would take.

        Without `binary`, binary files are only named, and without `secrets`, secret files are.
        """
        with self._opened() as (db, _):
            run = self._latest(db, session, DONE)
            [(hide,)] = db.execute("SELECT hide FROM runs WHERE id = ?", (run.id,))
            hidden = [paths.split(paths.fold(each)) for each in msgspec.msgpack.decode(hide)]
            parts, omitted = [], {}
            for path, change in _visible(db.changes(run.id, DONE)).items():
                if reason := self._why_omitted(path, change, hidden):
                    omitted[shown(path)] = reason
                elif not secrets and may_hold_secrets(os.fsdecode(path)):
                    omitted[shown(path)] = "it may hold secrets"
                else:
                    old, new = _version(db, change.before), _version(db, change.after)
                    parts.append(file_patch(path, old, new, binary=binary))
                    if not parts[-1] and (old or new):
                        omitted[shown(path)] = "only its permissions changed"
            return Diff(run, b"".join(parts), omitted)

    def undo(
        self, session: str | None = None, *, force: bool = False, skip: bool = False
    ) -> Reverted:
        """Take back the latest run that is not undone.

        A file that has changed since is left alone, and the next call tries that run again.
        `force` takes such a file too, and `skip` leaves it for good.
        """
        return self._revert(session, DONE, force, skip)

    def redo(
        self, session: str | None = None, *, force: bool = False, skip: bool = False
    ) -> Reverted:
        """Take back the latest undo."""
        return self._revert(session, UNDONE, force, skip)

    def forget(self, session: str) -> None:
        """Delete a session's runs, and the copies that only they needed."""
        with self._opened() as (db, journal):
            if runs := [row[0] for row in self._rows(db, session, "changed")]:
                retention.forget(db, runs)
                retention.collect(db, {writer.run for writer in journal.writers.values()})

    def _revert(self, session: str | None, side: int, force: bool, skip: bool) -> Reverted:
        with self._opened() as (db, journal):
            run = self._latest(db, session, side)
            if side == DONE:
                db.execute("UPDATE runs SET undone = ? WHERE id = ?", (time.time(), run.id))
            workspace = os.fsencode(self._workspace)
            plan = revert(db, workspace, journal, run.id, side, force=force, skip=skip)
            conflicts, lost, left = (
                {shown(path): why for path, why in each.items() if not is_cache(path)}
                for each in (plan.conflicts, plan.lost, plan.left)
            )
            return Reverted(run, _names(plan.steps), conflicts, lost, left)

    @contextmanager
    def _opened(self) -> Iterator[tuple[Database, Journal]]:
        # A workspace with no checkpoints does not get a folder just for being asked about.
        db = Database(self._folder if self._folder.exists() else None)
        try:
            with closing(db), db.transaction():
                journal = Journal(db, os.fsencode(self._workspace), self._settings)
                journal.catch_up(journal.writers.values())
                db.commit()
                yield db, journal
        except (sqlite3.Error, OSError) as error:
            cause = getattr(error, "strerror", None) or error
            raise RemitError(
                f"The checkpoints in {self._folder} cannot be used: {cause}."
            ) from None

    def _rows(self, db: Database, session: str | None, order: str) -> list[_Row]:
        query = f"SELECT id, session, user, changed, between_runs FROM runs ORDER BY {order} DESC"
        rows = (row for row in db.execute(query) if self._user in (None, row[2]))
        return [row for row in rows if session is None or session in row[:2]]

    def _latest(self, db: Database, session: str | None, side: int) -> RunInfo:
        for row in self._rows(db, session, "changed" if side == DONE else "undone"):
            is_offered = side == UNDONE or not row[4] or row[0] == session
            if is_offered and (run := _info(db, row, side)):
                return run
        where = f"of session '{session[:80]}' in this workspace" if session else "in this workspace"
        if side == UNDONE:
            raise NoSuchRun(f"No run {where} has been undone.")
        off = "" if self._settings.checkpoints.enabled else " `checkpoints.enabled` is off."
        raise NoSuchRun(f"No run {where} has changes to show or undo.{off}")

    def _why_omitted(self, path: bytes, change: Change, hidden: list[list[str]]) -> str:
        if repository_of(path):
            return "git's own files"
        names = paths.split(paths.fold(f"{self._workspace}/{os.fsdecode(path)}"))
        if any(covers(pattern, names) for pattern in hidden):
            return "hidden by paths.hide"
        return next((e.left_out for e in (change.before, change.after) if e and e.left_out), "")


type _Row = tuple[str, str, str, float, int]


def _info(db: Database, row: _Row, side: int) -> RunInfo | None:
    files = _names(db.changes(row[0], side))
    return RunInfo(*row[:4], files, side == UNDONE, bool(row[4])) if files else None


def _visible(changes: dict[bytes, Change]) -> dict[bytes, Change]:
    return {path: change for path, change in changes.items() if not is_cache(path)}


def _names(changes: dict[bytes, Change]) -> list[str]:
    """Name the files, and a folder only if nothing in it is named."""
    holders = {path.rpartition(b"/")[0] for path in changes}
    return _sorted(p for p, c in _visible(changes).items() if not (c.is_of_folder and p in holders))


def _sorted(found: Iterable[bytes]) -> list[str]:
    return sorted({shown(path) for path in found})


def _version(db: Database, entry: Entry | None) -> Version | None:
    if entry is None or is_folder(entry):
        return None
    if entry.kind == "link":
        return Version(LINK, entry.content)
    mode = EXECUTABLE if entry.mode & stat.S_IXUSR else PLAIN
    return Version(mode, b"".join(db.read(entry.content)))
