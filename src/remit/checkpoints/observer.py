"""Take a checkpoint before a run's first change, and put the run's changes on its receipt."""

import asyncio
import itertools
import os
import sqlite3
import threading
import time
from collections.abc import Callable
from contextlib import suppress

from remit.checkpoints import retention
from remit.checkpoints.claims import named_paths
from remit.checkpoints.database import Database, folder_for
from remit.checkpoints.entries import Change, is_cache, repository_of, shown
from remit.checkpoints.git_files import repository_above, worktree_files
from remit.checkpoints.journal import HEARTBEAT_SECONDS, Journal, Presence, Writer
from remit.context.extensions import Call
from remit.context.session import SessionView
from remit.core.calling import call_off_loop
from remit.core.errors import RemitError, describe_error
from remit.core.events import Approval, FilesChanged, Notice
from remit.policy.limits import BUILT_IN

FAILURES = (OSError, sqlite3.Error, RemitError)
_SLOW_SECONDS = 3
# A session that closes this soon after a run was opened for that run, and so were its programs.
_CLOSING_SECONDS = 2
_CHEAP_SCAN_SECONDS = 0.05
# The call number of the claims that last for a whole run.
_WHOLE_RUN = 0


class CheckpointObserver:
    """`top` is that of the repository that the workspace is only a folder of, if any."""

    def __init__(self, session: SessionView, top: str = "") -> None:
        self._session = session
        self._settings = settings = session.services.settings
        self._workspace = os.fsencode(session.grant.workspace)
        self._top = os.fsencode(top) or self._workspace
        # An isolated subagent's copy is thrown away, so only its receipt is needed.
        self._keeps = settings.checkpoints.enabled and not session.grant.origin
        self._folder = folder_for(settings.folders.data, session.grant.workspace)
        self._db = Database(self._folder if self._keeps else None)
        self._turn = asyncio.Lock()
        # The current run's writer, and that of the last run that started a program.
        self._writer: Writer | None = None
        self._earlier: Writer | None = None
        self._presences: dict[str, Presence] = {}
        # The calls that are running, each with the number of its claims if it has any.
        self._calls: dict[int, int | None] = {}
        self._numbers = itertools.count(_WHOLE_RUN + 1)
        self._heartbeat: asyncio.TimerHandle | None = None
        self._warned: set[str] = set()
        self._ended = self._rescan_after = 0.0
        self._closing = False
        session.cleanup.callback(setattr, self, "_closing", True)

    async def before_change(self, call: Call) -> None:
        async with self._turn:
            paths = await call_off_loop(named_paths, call) if call.tool.needs else None
            try:
                number = await self._begin(paths)
            except FAILURES as error:
                await self._ask_to_go_on(call, error)
                number = await self._begin(paths)
            self._calls[id(call)] = number
            self._beat()

    async def _ask_to_go_on(self, call: Call, error: Exception) -> None:
        """Freeing the disk may be the very task, so the user can allow a run with no checkpoint."""
        self._let_go()
        reason = (
            f"No checkpoint could be taken: {_cause(error)}. Free some disk space, repair or "
            f"delete {self._folder}, or set `checkpoints.enabled = false` in config.toml. "
            "Without one, undo cannot take this run back"
        )
        about = call.context.call_id, call.tool.id, call.arguments
        await self._session.require_approval(Approval(*about, reason, "checkpoints", BUILT_IN))
        self._give_up("No checkpoint could be taken, so undo will not cover this run", error)

    async def after_change(self, call: Call) -> None:
        number = self._calls.pop(id(call), None)
        self._beat()
        if number is not None:
            async with self._turn:
                # If this fails, the claims stay, and the end of the run tries again.
                with suppress(*FAILURES):
                    if writer := self._writer:
                        await self._transact(lambda journal: journal.release(writer, number))

    async def run_ended(self) -> None:
        async with self._turn:
            if self._calls:
                self._calls.clear()
                self._beat()
            try:
                if writer := self._writer:
                    self._presences[writer.id].free_space()
                    changes = await self._transact(lambda journal: self._end(journal, writer))
                    self._writer = None
                    self._report(await call_off_loop(self._for_receipt, writer, changes))
                if self._closing and self._earlier:
                    await self._transact(self._close)
            except FAILURES as error:
                if self._writer:
                    problem = (
                        "The run's changes could not be recorded, so its receipt may lack some"
                    )
                    self._give_up(f"{problem}. Undo will look for them again", error)
            finally:
                if self._closing:
                    await call_off_loop(self._let_go)
            if self._keeps and not (self._db.folder or self._closing):
                # The next run tries for a checkpoint again.
                self._let_go()
                self._db = Database(self._folder)

    async def _begin(self, paths: list[bytes] | None) -> int | None:
        """Claim the paths that a call names, or with `None` the whole workspace."""
        grant, (session, run) = self._session.grant, self._session.root_run
        writer = self._writer or Writer(
            os.urandom(8).hex(),
            run,
            session,
            self._session.user,
            [grant.absolute(rule.pattern) for rule in grant.hide],
        )
        if paths is None and writer.everywhere:
            return None
        number = None if paths is None else next(self._numbers)

        def claim(journal: Journal) -> dict[str, int]:
            if writer.id not in self._presences:
                self._presences[writer.id] = Presence(self._db, writer.id)
            self._writer = writer
            if paths is not None and number is not None:
                journal.claim(writer, number, paths)
                return journal.scanner.over_limits
            journal.claim(writer, _WHOLE_RUN, worktree_files(self._workspace, self._top))
            writer.above = repository_above(self._workspace, self._top)
            journal.claim_everything(writer)
            self._presences[writer.id].reserve_space()
            if self._earlier:
                self._dismiss(journal, self._earlier)
                self._earlier = None
            return journal.scanner.over_limits

        slow = Notice("Taking a checkpoint of the workspace. Later ones copy only what changed.")
        reminder = asyncio.get_running_loop().call_later(_SLOW_SECONDS, self._session.emit, slow)
        try:
            over_limits = await self._transact(claim, stoppable=True)
        finally:
            reminder.cancel()
        for reason in over_limits.keys() - self._warned if self._db.folder else ():
            self._warned.add(reason)
            left = f"The checkpoint leaves out {over_limits[reason]:,} files or folders ({reason})"
            self._session.emit(Notice(f"{left}. Undo cannot bring those back."))
        return number

    def _end(self, journal: Journal, writer: Writer) -> dict[bytes, Change]:
        started = time.monotonic()
        journal.catch_up([writer])
        changes = journal.take_touched(writer)
        self._ended = time.monotonic()
        if writer.everywhere and self._db.folder and not self._closing:
            # A program may outlive the run. A large workspace is not scanned again at once on
            # that chance, unless something was still writing after the last call.
            took = self._ended - started
            is_busy = journal.scanner.newest > self._presences[writer.id].marked
            wait = 0 if is_busy or took < _CHEAP_SCAN_SECONDS else _CLOSING_SECONDS
            self._rescan_after = self._ended + wait
            writer.between_runs = True
            journal.save(writer)
            self._earlier = writer
        else:
            self._dismiss(journal, writer)
        if self._db.folder:
            running = {each.run for each in journal.writers.values()}
            retention.prune(self._db, self._settings.checkpoints, running)
            retention.sweep(self._folder.parent, self._settings.checkpoints)
        return changes

    def _close(self, journal: Journal) -> None:
        assert self._earlier
        if (now := time.monotonic()) >= self._rescan_after:
            self._earlier.between_runs = now > self._ended + _CLOSING_SECONDS
            journal.save(self._earlier)
            journal.catch_up([self._earlier])
        self._dismiss(journal, self._earlier)

    def _dismiss(self, journal: Journal, writer: Writer) -> None:
        journal.remove(writer.id)
        self._presences.pop(writer.id).release()

    async def _transact[T](self, work: Callable[[Journal], T], *, stoppable: bool = False) -> T:
        db, cancelled = self._db, threading.Event()

        def transact() -> T:
            with db.transaction():
                journal = Journal(db, self._workspace, self._settings)
                journal.scanner.stopped = lambda: stoppable and cancelled.is_set()
                return work(journal)

        working = asyncio.create_task(call_off_loop(transact))
        try:
            await asyncio.wait([working])
        except asyncio.CancelledError:
            # A thread cannot be cancelled, and what comes next must see its outcome.
            cancelled.set()
            await asyncio.gather(working, return_exceptions=True)
            raise
        result: T = working.result()
        return result

    def _beat(self) -> None:
        if self._heartbeat:
            self._heartbeat.cancel()
        if self._writer and (presence := self._presences.get(self._writer.id)):
            presence.mark(busy=bool(self._calls))
        if self._calls:
            self._heartbeat = asyncio.get_running_loop().call_later(HEARTBEAT_SECONDS, self._beat)

    def _give_up(self, problem: str, error: Exception) -> None:
        """Go on in memory, where changes are still found but no copies are kept."""
        where = f"checkpoints are in {self._folder}"
        self._session.emit(Notice(f"{problem}: {_cause(error)} ({where})."))
        self._let_go()
        self._db = Database(None)

    def _let_go(self) -> None:
        while self._presences:
            self._presences.popitem()[1].release()
        self._writer = self._earlier = None
        self._db.close()

    def _for_receipt(self, writer: Writer, changes: dict[bytes, Change]) -> FilesChanged:
        grant, found = self._session.grant, FilesChanged([])
        for path, change in changes.items():
            if is_cache(path):
                continue
            if change.is_lost and not grant.origin:
                found.lost.append(shown(path))
            # A file tool names its own changes.
            if not writer.everywhere or (change.is_of_folder and not change.is_lost):
                continue
            # Git's own files change in ordinary work, and the guard names those that would run.
            is_plain = not (change.is_of_folder or repository_of(path))
            if is_plain and grant.protected_by(grant.absolute(os.fsdecode(path))):
                found.protected.append(shown(path))
            found.paths.append(shown(path))
        return FilesChanged(sorted({*found.paths}), found.protected, sorted({*found.lost}))

    def _report(self, found: FilesChanged) -> None:
        if found.paths or found.lost:
            self._session.emit(found)


def _cause(error: Exception) -> str:
    return str(error) if isinstance(error, sqlite3.Error) else describe_error(error)
