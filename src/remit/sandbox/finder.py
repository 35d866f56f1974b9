"""Find the files that path patterns name, since the system takes paths and not patterns."""

import os
import time
from collections import deque
from collections.abc import Iterable
from functools import lru_cache
from typing import TYPE_CHECKING, NamedTuple

from remit.core.patterns import matches, wildcard
from remit.policy.paths import fold

if TYPE_CHECKING:
    from remit.sandbox.watch import Watch

# What is left to match of each pattern. An empty one has matched.
type State = frozenset[tuple[str, ...]]
# A folder's number and time of change, or `None` if a change might not show in them.
type Stamp = tuple[int, int] | None
# A folder that changed this recently could change again within one tick of its clock.
SETTLED_NS = 50_000_000
# A repeated search of more folders than this has the kernel watch them.
WATCH_FROM = 200


class Listing(NamedTuple):
    stamp: Stamp
    found: list[str]
    folders: list[tuple[str, State]]


class Search(NamedTuple):
    found: list[str]
    # Of each folder that it listed.
    stamps: list[tuple[str, Stamp]]


class Finder:
    """Matches as `patterns.covers` does. A later search lists only the folders that changed.

    Args:
        forbids: The patterns take something away. Case is then ignored, and a folder that
            cannot be listed counts as a match, since a match could be in it.
        skip: Names of folders to stay out of.
        budget: The most folders to look in for the start of a match, nearest first.
        files: Names in a pattern that match by themselves, unless they are folders.
    """

    def __init__(
        self,
        patterns: Iterable[str],
        *,
        forbids: bool,
        skip: frozenset[str] = frozenset(),
        budget: int | None = None,
        files: tuple[str, ...] = (),
    ) -> None:
        self._files = files
        self._forbids = forbids
        self._skip = skip
        self._budget = budget
        self._fold = fold if forbids else str
        self._start = _spread(tuple(map(self._fold, _names(pattern))) for pattern in patterns)
        self._listings: dict[tuple[str, State], Listing] = {}
        self._searches: dict[tuple[str, State], Search] = {}
        self._watches: dict[tuple[str, State], Watch] = {}

    def find(self, folder: str, *, anchored: bool = False) -> list[str]:
        """Return the outermost matches. Patterns start at the folder, or at `/` if `anchored`."""
        state = self._start
        for name in _names(folder) if anchored else ():
            if () not in state:
                state = _step(state, self._fold(name))
        if () in state:
            return [folder]
        if not state:
            return []
        # Taken out, so that a search that is interrupted leaves no stale result behind.
        known, watch = self._searches.pop((folder, state), None), self._watches.get((folder, state))
        if known and not watch and not self._budget and len(known.stamps) > WATCH_FROM:
            from remit.sandbox.watch import Watch

            watch = self._watches[folder, state] = Watch(folder, len(known.stamps))
            known = None
        if not (known and self._still_holds(known, watch)):
            known = self._search(folder, state, watch)
        self._searches[folder, state] = known
        return list(known.found)

    def _still_holds(self, search: Search, watch: Watch | None) -> bool:
        if not (watch and watch.works):
            return _unchanged(search.stamps)
        pieces = {piece for rest in self._start for piece in rest} - {"**"}
        return watch.is_quiet(lambda name: matches(self._fold(name), pieces))

    def _search(self, folder: str, state: State, watch: Watch | None) -> Search:
        found: list[str] = []
        stamps = []
        waiting, visited = deque([(folder, state)]), 0
        while waiting:
            folder, state = waiting.popleft()
            # A partial match is always followed, so that a crowd of folders cannot mask it.
            if self._budget and (state is self._start or state == self._start):
                if visited == self._budget:
                    continue
                visited += 1
            if watch:
                watch.add(folder)
            listing = self._listing(folder, state)
            found += listing.found
            waiting += listing.folders
            stamps.append((folder, listing.stamp))
        return Search(found, stamps)

    def _listing(self, folder: str, state: State) -> Listing:
        try:
            status = os.stat(folder)
            stamp = (status.st_ino, status.st_ctime_ns)
            known = self._listings.get((folder, state))
            if known is None or known.stamp != stamp:
                settled = time.time_ns() - status.st_ctime_ns > SETTLED_NS
                known = Listing(stamp if settled else None, *self._list(folder, state))
                self._listings[folder, state] = known
            return known
        except FileNotFoundError, NotADirectoryError:
            return Listing(None, [], [])
        except OSError:
            return Listing(None, [folder] if self._forbids else [], [])

    def _list(self, folder: str, state: State) -> tuple[list[str], list[tuple[str, State]]]:
        found, folders = [], []
        pieces, heads, tails, otherwise = _choices(state)
        with os.scandir(folder) as entries:
            for entry in entries:
                name, after = self._fold(entry.name), otherwise
                if name in pieces or (name.endswith(tails) and name.startswith(heads)):
                    after = _step(state, name)
                    if () in after or (name in self._files and entry.is_file()):
                        found.append(entry.path)
                        continue
                if after and entry.is_dir(follow_symlinks=False) and name not in self._skip:
                    folders.append((entry.path, after))
        return found, folders


def _unchanged(stamps: list[tuple[str, Stamp]]) -> bool:
    try:
        for folder, stamp in stamps:
            status = os.stat(folder)
            if (status.st_ino, status.st_ctime_ns) != stamp:
                return False
    except OSError:
        return False
    return True


def _names(path: str) -> list[str]:
    return [name for name in path.split("/") if name not in ("", ".")]


@lru_cache(256)
def _choices(state: State) -> tuple[set[str], tuple[str, ...], tuple[str, ...], State]:
    """Return the pieces that a name could match, and the state if it matches none.

    Between them stand the starts and the ends of the pieces with a `*`, to rule most names out.
    """
    pieces = {rest[0] for rest in state} - {"**"}
    starred = [piece.split("*") for piece in pieces if "*" in piece]
    heads, tails = (tuple(parts[end] for parts in starred) for end in (0, -1))
    return pieces, heads, tails, _spread(rest for rest in state if rest[0] == "**")


def _step(state: State, name: str) -> State:
    return _spread(
        rest if rest[0] == "**" else rest[1:] for rest in state if wildcard(rest[0], name)
    )


def _spread(rests: Iterable[tuple[str, ...]]) -> State:
    """`**` may stand for no folder at all."""
    state = set()
    for rest in rests:
        state.add(rest)
        while rest[:1] == ("**",):
            rest = rest[1:]
            state.add(rest)
    return _shared(frozenset(state))


@lru_cache(1024)
def _shared(state: State) -> State:
    """Equal states become one object, which is far quicker to compare."""
    return state
