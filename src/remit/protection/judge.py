"""Decide which changes to protected files may stay without the user's approval."""

import os
from collections.abc import Callable, Mapping
from contextlib import ExitStack, suppress
from functools import cache

from msgspec import Struct

from remit.core.errors import Refusal
from remit.home.git_config import parse
from remit.policy.grant import Grant
from remit.protection import git_rules
from remit.protection.history import History, open_history
from remit.protection.leads import git_file_target, is_git_config
from remit.protection.records import Records
from remit.protection.scan import Entry, Owner, Scanner
from remit.protection.versions import Version, same
from remit.sandbox.git.folders import repository_top
from remit.sandbox.paths import within


class Change(Struct):
    """A change that may not stay."""

    path: str
    # As the user is told it.
    name: str
    owner: Owner
    place: str
    # What the command left, and what is put there instead.
    wanted: Version | None
    restored: Version | None
    # In git's config: the settings that are taken back, as the command left them.
    keys: git_rules.Keys = {}
    # Where the command's version is kept, and what went wrong, if anything did.
    kept: str = ""
    problem: str = ""


class Judge:
    """`git` is the program, or empty if it is not installed."""

    def __init__(self, grant: Grant, scanner: Scanner, records: Records, git: str) -> None:
        self.git = git
        # What the repositories' references pointed at when the session began.
        self.tips: list[str] = []
        # All that each path has held with the user's consent, as before a `git stash`.
        self.earlier: dict[str, set[Version]] = {}
        self.approved: set[Version | None] = set()
        self._grant = grant
        self._scanner = scanner
        self._records = records

    def refused(
        self, paths: list[str], old: Mapping[str, Entry], new: Mapping[str, Entry], since_ns: int
    ) -> list[Change]:
        """Judge the changes at these paths. `old` was last known to hold at `since_ns`."""
        # A file that moved with its whole project or git folder has not changed.
        moved = {(e.owner.inode, e.place): e for path, e in old.items() if path not in new}
        changes = []
        with ExitStack() as stack:
            history = cache(lambda top: stack.enter_context(open_history(self.git, top, self.tips)))
            for path in paths:
                entry = new.get(path) or old[path]
                before = old.get(path) or moved.get((entry.owner.inode, entry.place))
                name = self._grant.relative(path)
                change = Change(path, name, entry.owner, entry.place, None, None)
                change.wanted = entry.version if path in new else None
                change.restored = before.version if before else None
                if not (
                    same(change.wanted, change.restored)
                    or self._is_not_commands(change, since_ns)
                    or self._is_harmless(change)
                    or self._is_from_before(change, history)
                ):
                    changes.append(change)
        return changes

    def _is_not_commands(self, change: Change, since_ns: int) -> bool:
        try:
            self._grant.check_write(change.path)
        except Refusal as refusal:
            # Commands also write to a git folder that lies outside the workspace.
            if refusal.rule == "paths.write" and self._grant.paths_limited:
                return True
        return self._records.allowed_since(change.path, change.wanted, since_ns)

    def _is_harmless(self, change: Change) -> bool:
        wanted, owner = change.wanted, change.owner.path
        if wanted is None:
            reopened = change.restored is not None and change.restored.kind == "closed"
            return reopened or os.path.islink(owner) or not os.path.isdir(owner)
        if wanted.kind != "file":
            return False
        if is_git_config(change.owner, change.place):
            return self._has_harmless_settings(change, wanted)
        if change.restored:
            return False
        # Git makes these two for a new worktree or submodule. Where they lead is protected too.
        if change.owner.is_git and change.place == "commondir":
            common, holder = os.path.split(os.path.dirname(owner))
            is_usual = (wanted.data, holder) == (b"../..\n", "worktrees")
            return is_usual and common in self._scanner.git_folders
        target = git_file_target(change.path, wanted) if change.place == ".git" else ""
        return bool(target) and self._scanner.sees(os.path.realpath(target))

    def _has_harmless_settings(self, change: Change, wanted: Version) -> bool:
        """If only some are, arrange for the others alone to be taken back."""
        restored = change.restored
        if not self.git or (restored and restored.kind != "file"):
            return False
        with suppress(ValueError):
            old = git_rules.values_of(parse(self.git, restored.data)) if restored else {}
            new = git_rules.values_of(parse(self.git, wanted.data))
            keys = git_rules.changed_keys(old, new)
            # A submodule's git folder names its place in the workspace.
            trees = [os.path.join(change.owner.path, tree) for tree in new.get("core.worktree", [])]
            inside = trees and all(self._scanner.sees(os.path.realpath(tree)) for tree in trees)
            if inside and "/modules/" in change.path:
                keys = [key for key in keys if key != "core.worktree"]
            if not keys:
                return True
            undone = {key: old.get(key, []) for key in keys}
            if {key: values for key, values in (new | undone).items() if values} != old:
                text = git_rules.with_keys(self.git, wanted.data, undone)
                change.restored = Version("file", text, wanted.mode)
            if change.restored:
                change.keys = {key: new.get(key, []) for key in keys}
        return False

    def _is_from_before(self, change: Change, history: Callable[[str], History]) -> bool:
        wanted, path = change.wanted, change.path
        if change.owner.is_git or (wanted and self._records.was_refused(path, wanted)):
            return False
        if wanted and any(same(wanted, each) for each in self.earlier.get(path, ())):
            return True
        version = wanted or change.restored
        if not (self.git and self.tips and version and version.has_copy):
            return False
        # From the owner, since a `.git` beside the file could be the command's own.
        if not (top := repository_top(change.owner.path)) or not within(path, top):
            return False
        name = os.path.relpath(path, top)
        if wanted:
            return history(top).held(name, wanted)
        is_recoverable = version in self.approved or history(top).held(name, version)
        return is_recoverable and history(top).removed(name)
