"""Hold the accepted state of the protected files, and take back the changes that may not stay."""

import os
import time
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress

from remit.protection import git_rules, versions
from remit.protection.judge import Change, Judge
from remit.protection.leads import follow_leads
from remit.protection.records import Records
from remit.protection.scan import Entry, Scanner, is_settled
from remit.protection.versions import Version, same
from remit.sandbox.paths import inside_any

# One change can uncover others, such as the files behind a link or in a closed folder.
_MOST_ROUNDS = 8


class Review:
    """For one thread at a time."""

    def __init__(self, scanner: Scanner, judge: Judge, records: Records) -> None:
        self._scanner = scanner
        self._judge = judge
        self._records = records
        self._accepted: dict[str, Entry] = {}
        # When the files were last seen to be in the accepted state.
        self._confirmed_ns = 0

    def is_unchanged(self) -> bool:
        started, now = time.time_ns(), self._scanner.scan()
        if now is not self._accepted and now != self._accepted:
            return False
        self._accepted, self._confirmed_ns = now, started
        return True

    def accept_all(self, is_users: Callable[[], bool]) -> bool:
        """Accept the files as they are, if `is_users` still holds once they have been read."""
        for _ in range(_MOST_ROUNDS):
            started, now = time.time_ns(), self._scanner.scan()
            if not is_users():
                return False
            self._confirmed_ns = started
            if not self._accept(now, self._differing(now)):
                break
        return True

    def take_back(self, *, only_git: bool = False) -> list[Change]:
        """With `only_git`, look only at the git folders that were there already."""
        taken: list[Change] = []
        for _ in range(_MOST_ROUNDS):
            started, now = time.time_ns(), self._scanner.scan()
            paths = self._differing(now)
            if only_git:
                known = {entry.owner for entry in self._accepted.values() if entry.owner.is_git}
                paths = [p for p in paths if p in now and now[p].owner in known and _is_whole(p)]
            elif not paths:
                self._accepted, self._confirmed_ns = now, started
            # The files in a closed folder only seem to be gone.
            paths = [p for p in paths if p in now and now[p].version.kind == "closed"] or paths
            if not (paths := sorted(set(paths) - {c.path for c in taken if c.problem})):
                break
            changes = self._judge.refused(paths, self._accepted, now, self._confirmed_ns)
            self._accept(now, set(paths) - {change.path for change in changes})
            self._undo(changes)
            taken += (change for change in changes if change.problem or not _is_trivial(change))
        return taken

    def approve(self, changes: Iterable[Change]) -> list[Change]:
        """Make the changes again, and return those that were made."""
        now, made = self._scanner.scan(), []
        for change in changes:
            present, wanted = (
                now[change.path].version if change.path in now else None,
                change.wanted,
            )
            with suppress(OSError, ValueError):
                if change.keys and present:
                    text = git_rules.with_keys(self._judge.git, present.data, change.keys)
                    wanted = Version("file", text, present.mode)
                elif not same(present, change.restored):
                    # The user has edited the file in the meantime.
                    continue
                leads = self._put(change, wanted)
                self._judge.approved.add(wanted)
                made.append(change)
                # What an approved link or setting leads to is approved with it.
                while leads:
                    later = self._scanner.scan()
                    behind = [p for p in later.keys() - now.keys() if inside_any(p, leads)]
                    leads = self._accept(later, behind)
        return made

    def _differing(self, now: Mapping[str, Entry]) -> list[str]:
        old = self._accepted
        return [
            path
            for path in now.keys() | old.keys()
            if not (path in old and path in now and same(old[path].version, now[path].version))
        ]

    def _accept(self, now: Mapping[str, Entry], paths: Iterable[str]) -> list[str]:
        """Return the paths that these entries newly lead to."""
        accepted, known = dict(self._accepted), len(self._scanner.targets)
        for path in paths:
            if entry := now.get(path):
                accepted[path] = entry
                self._judge.earlier.setdefault(path, set()).add(entry.version)
                follow_leads(self._scanner, self._judge.git, path, entry)
            else:
                accepted.pop(path, None)
        self._accepted = accepted
        return [target.path for target in list(self._scanner.targets.values())[known:]]

    def _undo(self, changes: list[Change]) -> None:
        copies = [c for c in changes if c.wanted and c.wanted.has_copy and not _is_trivial(c)]
        with suppress(OSError):
            if files := {change.name: change.wanted for change in copies if change.wanted}:
                folder = self._records.keep(files)
                for change in copies:
                    change.kept = folder
        # Removals come first, since a new file may be in the way of an old one.
        for change in sorted(changes, key=lambda change: change.restored is not None):
            try:
                self._undo_one(change)
            except OSError as error:
                change.problem = f"could not be taken back: {error.strerror}"

    def _undo_one(self, change: Change) -> None:
        if wanted := change.wanted:
            if wanted.kind == "closed":
                versions.open_folder(change.path)
                return
            self._records.decide(change.path, wanted, allowed=False)
            if not (change.kept or _is_trivial(change)):
                change.kept = versions.move_aside(change.path, change.owner.path)
        if change.restored and not change.restored.has_copy:
            change.restored, change.problem = None, "could not be restored: there was no copy of it"
        self._put(change, change.restored)

    def _put(self, change: Change, version: Version | None) -> list[str]:
        self._records.decide(change.path, version, allowed=True)
        if version is None:
            versions.remove(change.path, change.owner.path)
            return self._accept({}, [change.path])
        versions.write(change.path, version)
        return self._accept(
            {change.path: Entry(version, change.owner, change.place)}, [change.path]
        )


def _is_whole(path: str) -> bool:
    """Git replaces a config in one step, but a hook may be half written, and any file empty."""
    with suppress(OSError):
        status = os.lstat(path)
        return status.st_size > 0 and ("/hooks/" not in path or is_settled(status))
    return False


def _is_trivial(change: Change) -> bool:
    """Nobody needs to hear that a folder was opened again, or that Python's bytecode is gone."""
    closed = change.wanted is not None and change.wanted.kind == "closed"
    return closed or ("/__pycache__/" in change.place and change.path.endswith(".pyc"))
