"""Decide what taking back a set of changes would do to the workspace as it is now."""

import os
from contextlib import suppress

from remit.checkpoints.database import Database
from remit.checkpoints.disk import open_folder
from remit.checkpoints.entries import (
    Change,
    Entry,
    is_cache,
    is_folder,
    join,
    parents,
    repository_of,
    same,
)
from remit.checkpoints.git_files import fingerprint, is_object
from remit.checkpoints.scan import Scanner

CHANGED = "it has changed since"
NO_COPY = "no copy of it could be kept, so --force replaces it for good"
IN_THE_WAY = "a folder is in its place, with files of which no copy could be kept"


class Plan:
    """`interrupted` has the paths that a killed attempt was taking back."""

    def __init__(
        self,
        db: Database,
        workspace: bytes,
        scanner: Scanner,
        changes: dict[bytes, Change],
        interrupted: set[bytes],
        force: bool,
    ) -> None:
        self._db = db
        self._workspace = workspace
        self._scanner = scanner
        self._force = force
        self._overridden: set[bytes] = set()
        # From what is there now to what is to be there.
        self.steps: dict[bytes, Change] = {}
        # Each with its reason: those that wait for the user's word, those of which there is no
        # copy to bring back, and new ones that stay since there would be no copy for redo.
        self.conflicts: dict[bytes, str] = {}
        self.lost: dict[bytes, str] = {}
        self.left: dict[bytes, str] = {}
        # Those that a killed attempt left between two states.
        self.half_done: set[bytes] = set()
        # Those that are already as they should be.
        self.finished: set[bytes] = set()
        self.repositories = {found for path in changes if (found := repository_of(path))}
        scanner.look(changes)
        for repository in self.repositories:
            if is_folder(self._now(repository)):
                scanner.scan(repository)
        for path, change in changes.items():
            self._judge(path, change, path in interrupted)
        self._check_parents()

    def _now(self, path: bytes) -> Entry | None:
        return self._db.known(path)[1]

    def _judge(self, path: bytes, change: Change, interrupted: bool) -> None:
        now, wanted = self._now(path), change.before
        if same(now, wanted):
            self.finished.add(path)
            return
        if wanted and wanted.left_out:
            self.lost[path] = wanted.left_out
            return
        unsaved = bool(now and now.left_out and now.kind == "file")
        if now and unsaved and wanted is None:
            # It may be the only copy of a file that the run moved here.
            self.left[path] = now.left_out
            return
        as_left = same(now, change.after) and not change.mixed
        if interrupted and not as_left and (now is None or (is_folder(now) and is_folder(wanted))):
            self.half_done.add(path)
        elif is_folder(now) and is_folder(change.after) and not is_folder(wanted):
            pass  # What is in the folder decides whether it can go.
        elif is_object(path) and not as_left:
            if now is not None:
                return
        elif (unsaved or not as_left) and not is_cache(path):
            if not self._force:
                self.conflicts[path] = NO_COPY if unsaved else CHANGED
                return
            self._overridden.add(path)
        self.steps[path] = Change(now, wanted)

    def _check_parents(self) -> None:
        """A path can come back only into real folders, never through a link."""
        for path in [path for path, step in self.steps.items() if step.after]:
            needed = {}
            for parent in parents(path):
                now, step = self._now(parent), self.steps.get(parent)
                if is_folder(step.after if step else now):
                    break
                if parent in self.conflicts or (now and (now.left_out or not self._force)):
                    del self.steps[path]
                    self.conflicts.setdefault(parent, CHANGED)
                    break
                needed[parent] = Change(now, now if is_folder(now) else Entry("folder", 0o755))
            if path in self.steps:
                self.steps |= needed

    def keep_repositories_whole(self, fingerprints: dict[bytes, bytes]) -> None:
        """Half of a change to a repository would corrupt it, as would a missing object.

        `fingerprints` are from before the changes. An object that was new since then is removed
        only if every branch, log and index goes back to exactly that state.
        """
        for repository in self.repositories:
            own = {p: s for p, s in self.steps.items() if repository_of(p) == repository}
            conflicts = [path for path in self.conflicts if repository_of(path) == repository]
            then = self._db.known_below(repository, skip=b"objects") | {
                path: step.after for path, step in own.items() if path.startswith(repository + b"/")
            }
            is_exact = fingerprint(then) == fingerprints.get(repository, fingerprint({}))
            is_exact &= self._overridden.isdisjoint(own)
            step = own.get(repository)
            goes = step is not None and is_folder(step.before) and not is_folder(step.after)
            if conflicts or (goes and not is_exact and not self._force):
                for path in own:
                    del self.steps[path]
                self.conflicts.setdefault(repository, CHANGED)
            elif goes and not is_exact:
                self._empty(repository)
            elif not is_exact:
                for path in filter(is_object, own):
                    if own[path].after is None:
                        del self.steps[path]

    def keep_folders_in_use(self) -> None:
        """A folder goes only if all that is in it goes too."""
        for path in sorted(self.steps, reverse=True):
            now, wanted = self.steps[path].before, self.steps[path].after
            if not (now and is_folder(now)) or is_folder(wanted) or self._ends_empty(path):
                continue
            if wanted is None:
                del self.steps[path]
                if now.left_out:
                    self.left[path] = now.left_out
            elif not (self._force and self._empty(path)):
                del self.steps[path]
                self.conflicts[path] = IN_THE_WAY if self._force else CHANGED

    def _ends_empty(self, folder: bytes) -> bool:
        with suppress(OSError), open_folder(self._workspace, folder) as descriptor:
            inside = (self.steps.get(join(folder, os.fsencode(n))) for n in os.listdir(descriptor))
            return all(step and step.after is None for step in inside)
        return False

    def _empty(self, folder: bytes) -> bool:
        """Remove all that a folder holds, provided that redo could bring it back."""
        self._scanner.scan(folder)
        inside = self._db.known_below(folder)
        if any(e is None or e.left_out for e in (self._db.known(folder)[1], *inside.values())):
            return False
        self.steps |= {path: Change(entry, None) for path, entry in inside.items()}
        return True
