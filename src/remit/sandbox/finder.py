"""Find the files that path patterns name, since the system takes paths and not patterns."""

import os
import stat
import time
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec

from remit.core.folders import cache_entry
from remit.core.patterns import covers
from remit.policy.paths import fold

if TYPE_CHECKING:
    from remit.sandbox.watch import Watch

# A file that changed this recently could change again within one tick of its clock.
SETTLED_NS = 50_000_000
# A tree of more folders than this is remembered between sessions.
REMEMBER_FROM = 500
# The kernel watches a tree of more folders than this, from its third search on.
WATCH_FROM = 40
_KERNEL_FOLDERS = ("/proc", "/sys", "/dev")


class Listing(msgspec.Struct, array_like=True, gc=False):
    inode: int
    # 0 if a change might not show in it.
    changed_ns: int
    found: tuple[str, ...]
    folders: tuple[str, ...]


class Patterns:
    """`patterns.covers` decides what matches. This class only spares it most names."""

    def __init__(self, patterns: Iterable[str], *, forbids: bool, nested: bool) -> None:
        self.forbids = forbids
        self.nested = nested
        self._fold = fold if forbids else str
        self.pieces = [self.split(pattern) for pattern in patterns]
        for pieces in self.pieces:
            while pieces[-1:] == ["**"]:
                pieces.pop()
        self._last = {pieces[-1] for pieces in self.pieces if pieces}
        starred = [piece.split("*") for piece in self._last if "*" in piece]
        # Apart, since the empty start of `*.pem` and the empty end of `.env*` would fit any name.
        self._starts = tuple(parts[0] for parts in starred if parts[0])
        self._ends = tuple(parts[-1] for parts in starred if not parts[0])
        self._anywhere = any(pieces[:1] == ["**"] for pieces in self.pieces)

    def split(self, path: str) -> list[str]:
        return [name for name in self._fold(path).split("/") if name not in ("", ".")]

    def may_end_in(self, name: str) -> bool:
        name = self._fold(name)
        return name in self._last or name.endswith(self._ends) or name.startswith(self._starts)

    def cover(self, path: str) -> bool:
        names = self.split(path)
        return any(covers(pieces, names) for pieces in self.pieces)

    def may_match_below(self, folder: str) -> bool:
        if self._anywhere:
            return True
        names = self.split(folder)
        for pieces in self.pieces:
            fixed = pieces[: pieces.index("**")] if "**" in pieces else pieces
            goes_deeper = "**" in pieces or len(pieces) > len(names)
            if goes_deeper and covers(fixed[: len(names)], names):
                return True
        return False


class Finder:
    """A later search lists only the folders that changed.

    Args:
        forbids: The patterns take something away. Case is then ignored, and a folder that
            cannot be listed counts as a match, since a match could be in it.
        nested: Also look inside the folders that match.
        memory: Where large trees are remembered between sessions. No command may write there.
    """

    def __init__(
        self,
        patterns: Iterable[str],
        *,
        forbids: bool,
        nested: bool = False,
        memory: Path | None = None,
    ) -> None:
        self._patterns = Patterns(patterns, forbids=forbids, nested=nested)
        self._memory = memory
        self._trees: dict[tuple[str, bool], Tree] = {}

    def find(self, folder: str, *, anchored: bool = False) -> list[str]:
        """Return the matches. Patterns start at the folder, or at `/` if `anchored`."""
        # Taken out, so that a search that is interrupted leaves no stale result behind.
        tree = self._trees.pop((folder, anchored), None)
        if tree is None:
            start = folder if anchored else ""
            if self._patterns.cover(start):
                return [folder]
            if not self._patterns.may_match_below(start):
                return []
            tree = Tree(folder, self._patterns, 0 if anchored else len(folder), self._memory)
        found = tree.search()
        self._trees[folder, anchored] = tree
        return found


class Tree:
    """The listings of the folders below one root. Patterns apply to `path[offset:]`."""

    def __init__(self, root: str, patterns: Patterns, offset: int, memory: Path | None) -> None:
        self._root = root
        self._patterns = patterns
        self._offset = offset
        self._memory = memory
        self._listings: dict[str, Listing] = {}
        self._found: dict[str, tuple[str, ...]] = {}
        self._searches = self._listed = 0
        self._watch: Watch | None = None

    def search(self) -> list[str]:
        self._searches += 1
        if self._searches == 1:
            self._first_search()
        elif not (self._watch and self._follow(self._watch)):
            if not self._watch and self._searches > 2 and len(self._listings) > WATCH_FROM:
                from remit.sandbox.watch import Watch

                self._watch = Watch(self._root)
            known, self._listings, self._found = self._listings, {}, {}
            self._walk([self._root], known)
        return [path for paths in self._found.values() for path in paths]

    def _first_search(self) -> None:
        patterns, known, record = self._patterns, {}, None
        if self._memory and any("**" in pieces for pieces in patterns.pieces):
            key = (self._root, self._offset, patterns.pieces, patterns.forbids, patterns.nested)
            record = cache_entry(self._memory, key)
            with suppress(OSError, ValueError, msgspec.DecodeError):
                known = msgspec.msgpack.decode(record.read_bytes(), type=dict[str, Listing])
        self._walk([self._root], known)
        if record and self._listed > REMEMBER_FROM // 10 and len(self._listings) > REMEMBER_FROM:
            # A name that is not UTF-8 cannot be stored, so its folder is listed each time.
            storable = {f: each for f, each in self._listings.items() if _is_text(f, each)}
            with suppress(OSError):
                record.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
                draft = record.with_suffix(f".{os.urandom(4).hex()}")
                draft.write_bytes(msgspec.msgpack.encode(storable))
                draft.replace(record)

    def _follow(self, watch: Watch) -> bool:
        """Apply the changes that the kernel reports, or return False if it may have missed one."""
        if (events := watch.events()) is None:
            return False
        known: dict[str, Listing] = {}
        changed = set()
        for folder, name, is_folder in events:
            if is_folder:
                self._forget(os.path.join(folder, name), known)
            if is_folder or self._patterns.may_end_in(name):
                changed.add(folder)
        self._walk([folder for folder in changed if folder in self._listings], known)
        return True

    def _forget(self, top: str, known: dict[str, Listing]) -> None:
        folders = [top]
        for folder in folders:
            self._found.pop(folder, None)
            if listing := self._listings.pop(folder, None):
                known[folder] = listing
                folders += listing.folders

    def _walk(self, folders: list[str], known: dict[str, Listing]) -> None:
        """Visit the folders, and those below them that have no listing yet."""
        listings, watch = self._listings, self._watch
        for folder in folders:
            if watch:
                watch.add(folder)
            try:
                status = os.lstat(folder) if folder != self._root else os.stat(folder)
                listing = known.get(folder)
                if not (
                    listing
                    and listing.changed_ns == status.st_ctime_ns
                    and listing.inode == status.st_ino
                ):
                    listing = self._list(folder, status)
            except FileNotFoundError, NotADirectoryError:
                listing = Listing(0, 0, (), ())
            except OSError:
                listing = Listing(0, 0, (folder,) if self._patterns.forbids else (), ())
            listings[folder] = listing
            if listing.found or folder in self._found:
                self._found[folder] = listing.found
            if listing.folders:
                folders += [inner for inner in listing.folders if inner not in listings]

    def _list(self, folder: str, status: os.stat_result) -> Listing:
        if not stat.S_ISDIR(status.st_mode):
            raise NotADirectoryError
        self._listed += 1
        settled = time.time_ns() - status.st_ctime_ns > SETTLED_NS
        patterns, offset = self._patterns, self._offset
        found, folders = [], []
        with os.scandir(folder) as entries:
            for entry in entries:
                if patterns.may_end_in(entry.name) and patterns.cover(entry.path[offset:]):
                    found.append(entry.path)
                    if not patterns.nested:
                        continue
                if entry.is_dir(follow_symlinks=False):
                    path = entry.path
                    if patterns.may_match_below(path[offset:]) and path not in _KERNEL_FOLDERS:
                        folders.append(path)
        return Listing(status.st_ino, status.st_ctime_ns * settled, tuple(found), tuple(folders))


def _is_text(folder: str, listing: Listing) -> bool:
    return "".join((folder, *listing.found, *listing.folders)).isprintable()
