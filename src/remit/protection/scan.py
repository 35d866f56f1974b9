"""List the protected files that commands could write, with what each holds."""

import os
import stat
import time
from collections.abc import Iterable
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from remit.core.patterns import covers
from remit.policy.grant import Grant
from remit.policy.paths import fold
from remit.policy.protected import IN_GIT_FOLDER, PROTECTED_NAMES
from remit.protection import versions
from remit.protection.versions import Version
from remit.sandbox.finder import SETTLED_NS, Finder
from remit.sandbox.git.folders import repository_top
from remit.sandbox.paths import inside_any

# The copies of all protected files are held in memory.
MAX_TOTAL_BYTES = 256 << 20
# Packages ship their authors' editor settings, which nothing reads there. Git does look inside.
_DEPENDENCIES = ("/node_modules/", "/site-packages/")
_PATTERNS = [name.split("/") for name in PROTECTED_NAMES]
# Each start of a pattern is sought too, since a link there would lead to the rest. Git folders are
# known by their HEAD, since a bare repository can have any name.
_SOUGHT = {"/".join(p[:end]) for p in _PATTERNS for end in range(1, len(p) + 1)} | {".git", "HEAD"}
_LONGEST = max(map(len, _PATTERNS))

type Stamp = tuple[int, int] | None


class Owner(NamedTuple):
    """The project or git folder that a protected file configures."""

    path: str
    inode: int
    is_git: bool = False


class Entry(NamedTuple):
    version: Version
    owner: Owner
    # Where it is in its owner, which stays the same when the owner is renamed.
    place: str


class Target(NamedTuple):
    """A path that is protected because a link or a git setting leads to it."""

    path: str
    # False if it only lies on the way, and so must not turn into a link.
    whole: bool
    owner: Owner
    place: str


class Scanner:
    def __init__(self, grant: Grant, roots: list[str], skipped: list[str], memory: Path) -> None:
        self.roots = roots
        # The top of the workspace's work tree.
        self.top = repository_top(grant.workspace) or grant.workspace
        self.git_folders: set[str] = set()
        # Every file or folder that is named `.git`.
        self.git_entries: list[str] = []
        self.targets: dict[tuple[str, bool], Target] = {}
        self._skipped = skipped
        sought = sorted(f"**/{name}" for name in _SOUGHT)
        self._finder = Finder(sought, forbids=True, nested=True, memory=memory)
        self._workspace = grant.workspace
        patterns = [rule.pattern for rule in grant.protect]
        self._relative = Finder([p for p in patterns if p[:1] != "/"], forbids=True, memory=memory)
        self._absolute = Finder([p for p in patterns if p[:1] == "/"], forbids=True, memory=memory)
        self._found: object = None
        self._entries: dict[str, Entry] = {}
        self._stamps: dict[str, Stamp] = {}
        self._settled = False
        self._copies: dict[str, tuple[Stamp, Version]] = {}
        self._room = 0

    def scan(self) -> dict[str, Entry]:
        """Return the entries by path: the very same dict as last time if nothing has changed."""
        named = [path for root in self.roots for path in self._finder.find(root)]
        listed = self._relative.find(self._workspace)
        listed += (path for root in self.roots for path in self._absolute.find(root, anchored=True))
        found = (named, listed, len(self.targets))
        if self._settled and found == self._found and self._stamps_hold():
            return self._entries
        self._found, self._entries, self._stamps = None, {}, {}
        self._settled, self._room = True, MAX_TOTAL_BYTES
        # A git folder stays one while its HEAD is missing.
        self.git_folders = set(filter(_is_real_folder, self.git_folders))
        self.git_folders.update(filter(None, map(self._git_folder, [*named, *self.roots])))
        self.git_entries = [path for path in named if path.endswith("/.git")]
        for folder in self.git_folders:
            self._add_git_folder(folder)
        for path in named:
            self._add_named(path)
        for path in listed:
            self._add(path, self._owner(self._workspace), path)
        for path, whole, owner, place in self.targets.values():
            if os.path.realpath(parent := os.path.dirname(path)) == parent:
                self._add(path, owner, place, whole=whole)
        self._copies = {path: self._copies[path] for path in self._copies.keys() & self._entries}
        self._found = found
        return self._entries

    def sees(self, path: str) -> bool:
        return inside_any(path, self.roots) and not inside_any(path, self._skipped)

    def follow(self, path: str, owner: Owner, *, whole: bool = True) -> None:
        """From now on protect what a path leads to, and every link on the way."""
        names, here = path.split("/")[::-1], "/"
        hops: list[tuple[str, bool]] = []
        while names and len(hops) < 1000:
            here = os.path.normpath(os.path.join(here, names.pop()))
            hops.append((here, False))
            with suppress(OSError):
                names += os.readlink(here).split("/")[::-1]
                here = os.path.dirname(here) if names[-1] else "/"
        for hop, is_whole in [*hops, (here, whole)]:
            if self.sees(hop) and hop not in self.roots:
                # Git's settings may lead to tracked files, which belong to the work tree.
                if owner.is_git and not inside_any(hop, [owner.path]):
                    owner = self._owner(self._workspace)
                place = f"./{os.path.relpath(hop, owner.path)}"
                self.targets.setdefault((hop, is_whole), Target(hop, is_whole, owner, place))

    def _stamps_hold(self) -> bool:
        return all(_stamp(_status(path)) == stamp for path, stamp in self._stamps.items())

    def _look(self, path: str) -> os.stat_result | None:
        status = _status(path)
        self._stamps[path] = _stamp(status)
        if status and not is_settled(status):
            self._settled = False
        return status

    def _owner(self, folder: str, *, is_git: bool = False) -> Owner:
        return Owner(folder, status.st_ino if (status := _status(folder)) else 0, is_git)

    def _git_folder(self, path: str) -> str:
        folder, name = os.path.split(path)
        if fold(name) == ".git" and _is_real_folder(path):
            return path
        if fold(name) == "head" and self._look(folder):
            has = [os.path.lexists(f"{folder}/{n}") for n in ("objects", "refs", "commondir")]
            if (has[0] and has[1]) or has[2]:
                return folder
        return ""

    def _add_git_folder(self, folder: str) -> None:
        owner = self._owner(folder, is_git=True)
        for name in IN_GIT_FOLDER:
            self._add(f"{folder}/{name}", owner, name)

    def _add_named(self, path: str) -> None:
        names = fold(path).split("/")
        if not (status := self._look(path)):
            return
        is_folder = stat.S_ISDIR(status.st_mode)
        if (names[-1] == ".git" and not is_folder) or (is_folder and _is_closed(path, status)):
            self._add(path, self._owner(os.path.dirname(path)), names[-1])
        elif not self._in_dependency(path):
            for count, whole in _matching(tuple(names[1:][-_LONGEST:])):
                owner = self._owner(path.rsplit("/", count)[0] or "/")
                self._add(path, owner, "/".join(names[-count:]), whole=whole)

    def _in_dependency(self, path: str) -> bool:
        root = next(root for root in self.roots if inside_any(path, [root]))
        return any(name in path[len(root) :] for name in _DEPENDENCIES)

    def _add(self, path: str, owner: Owner, place: str, *, whole: bool = True) -> None:
        """Add a file, or all the files in a folder. Without `whole`, add only a link."""
        waiting = [(path, place)]
        for path, place in waiting:
            if path in self._entries or inside_any(path, self._skipped):
                continue
            status = self._look(path)
            if not status or not (whole or stat.S_ISLNK(status.st_mode)):
                continue
            if not stat.S_ISDIR(status.st_mode) or _is_closed(path, status):
                self._entries[path] = Entry(self._version(path, status), owner, place)
                continue
            with suppress(OSError):
                names = (name for name in os.listdir(path) if not _is_inert(place, name))
                waiting += [(f"{path}/{name}", f"{place}/{name}") for name in names]

    def _version(self, path: str, status: os.stat_result) -> Version:
        stamp, version = self._copies.get(path, (None, None))
        if version is None or stamp != _stamp(status):
            settled = is_settled(status)
            version = versions.read(path, status, min(versions.MAX_FILE_BYTES, self._room))
            self._copies[path] = (_stamp(status) if settled else None, version)
        self._room -= len(version.data)
        return version


@lru_cache(4096)
def _matching(names: tuple[str, ...]) -> set[tuple[int, bool]]:
    """For the end of a path: how many names match a pattern's start, and whether that is all."""
    return {
        (count, count == len(pattern))
        for pattern in _PATTERNS
        for count in range(1, len(pattern) + 1)
        if covers(pattern[:count], names[-count:])
    }


def beyond_link(place: str) -> Iterable[str]:
    """Return the protected paths below a link. An empty one stands for all that it leads to."""
    names = place.split("/")
    if names == [".git"]:
        return IN_GIT_FOLDER
    rests = [p[len(names) :] for p in _PATTERNS if p[: len(names)] == names]
    return ["/".join(rest) for rest in rests] or [""]


def _is_inert(place: str, name: str) -> bool:
    # Claude Code's worktrees are checkouts, whose own protected files are found like any others.
    is_worktrees = (place, name) == (".claude", "worktrees")
    return is_worktrees or (place == "hooks" and name.endswith(".sample"))


def _is_real_folder(path: str) -> bool:
    return os.path.isdir(path) and os.path.realpath(path) == path


def _is_closed(folder: str, status: os.stat_result) -> bool:
    """A file in a folder that cannot be listed can still be opened by its name."""
    return status.st_uid == os.geteuid() and not os.access(folder, os.R_OK | os.X_OK)


def is_settled(status: os.stat_result) -> bool:
    return time.time_ns() - status.st_ctime_ns > SETTLED_NS


def _status(path: str) -> os.stat_result | None:
    try:
        return os.lstat(path)
    except OSError, ValueError:
        return None


def _stamp(status: os.stat_result | None) -> Stamp:
    return (status.st_ino, status.st_ctime_ns) if status else None
