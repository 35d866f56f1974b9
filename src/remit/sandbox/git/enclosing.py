"""What commands see of a repository that the workspace is only a folder of.

They read the files that git tracks, or git would take those for deleted, and the dependencies that
builds look for further up. Everything else there, such as a `.env`, is hidden.
"""

import hashlib
import os
import re
import time
from collections import defaultdict
from contextlib import suppress
from pathlib import Path

from remit.core.folders import read_small
from remit.sandbox.finder import SETTLED_NS
from remit.sandbox.git.folders import ask_git
from remit.sandbox.paths import within

_SHOWN = frozenset(
    {".git", ".husky", "node_modules", ".pnp.cjs", ".pnp.loader.mjs", ".yarn", "dist"}
    | {".venv", "Cargo.lock", "__pycache__"}
)
# Under bubblewrap each is a mount.
MAX_HIDDEN = 600
_EMPTY_LOCK = "version = 3\n"


class Enclosing:
    def __init__(self, top: str, workspace: str, tracked: set[str]) -> None:
        self.top = top
        self._workspace = workspace
        # By folder. The index is read once, since commands can add any name to it.
        self._names: dict[str, set[str]] = defaultdict(set)
        for name in {*tracked, os.path.relpath(workspace, top)}:
            path = f"{top}/{name}"
            while path != top and not (path != workspace and within(path, workspace)):
                path, _, last = path.rpartition("/")
                if last in self._names[path]:
                    break
                self._names[path].add(last)
        self._listed: dict[str, tuple[int, list[str]]] = {}
        self.cargo_root = self._find_cargo_root()
        self._made_lock = False

    def hidden(self) -> list[str]:
        found = [path for folder in self._names for path in self._untracked(folder)]
        if len(found) <= MAX_HIDDEN:
            return found
        # Then hide whole each folder beside the way to the workspace that holds any of them.
        for index, path in enumerate(found):
            while not within(self._workspace, parent := os.path.dirname(path)):
                found[index] = path = parent
        return list(dict.fromkeys(found))

    def cargo_lock(self) -> list[str]:
        """Return the one file above the workspace that commands may write."""
        lock = f"{self.cargo_root}/Cargo.lock"
        return [lock] if self.cargo_root and not os.path.islink(lock) else []

    def make_cargo_lock(self) -> None:
        """Only a file that exists can be made writable. `close` removes it if it stays unused."""
        for lock in self.cargo_lock():
            with suppress(OSError), open(lock, "x") as file:
                self._made_lock = True
                file.write(_EMPTY_LOCK)

    def close(self) -> None:
        if self._made_lock and read_small(lock := f"{self.cargo_root}/Cargo.lock") == _EMPTY_LOCK:
            os.unlink(lock)

    def _untracked(self, folder: str) -> list[str]:
        if os.path.basename(folder) in _SHOWN and folder != self.top:
            return []
        try:
            changed_ns = os.lstat(folder).st_ctime_ns
            if self._listed.get(folder, (0,))[0] != changed_ns:
                settled, shown = time.time_ns() - changed_ns > SETTLED_NS, self._names[folder]
                with os.scandir(folder) as entries:
                    # A link opens nothing that is not open anyway.
                    others = (e for e in entries if e.name not in shown and not e.is_symlink())
                    found = [entry.path for entry in others if entry.name not in _SHOWN]
                self._listed[folder] = (changed_ns * settled, found)
        except FileNotFoundError, NotADirectoryError:
            return []
        except OSError:
            return [folder]
        return self._listed[folder][1]

    def _find_cargo_root(self) -> str:
        folder = self._workspace
        if os.path.isfile(f"{folder}/Cargo.toml"):
            while within(folder, self.top):
                if re.search(r"(?m)^\s*\[workspace[].]", read_small(f"{folder}/Cargo.toml")):
                    return folder if folder != self._workspace else ""
                folder = os.path.dirname(folder)
        return ""


def open_enclosing(git: str, top: str, workspace: str, memory: Path | None) -> Enclosing | None:
    """A command can put any name in the index, such as `.env`, without ever reading the file.

    So a name that is new since the last session counts only if the index has the file's content.
    The names that count are kept in `memory`. With none yet, only ignored files are doubted.
    """
    listing = ask_git(git, top, "ls-files", "-z", "-s", "--recurse-submodules")
    if listing is None:
        return None
    entries = {name: digest for digest, name in re.findall(r"\d+ (\w+) \d\t([^\0]+)", listing)}
    record = memory and memory / hashlib.sha256(os.fsencode(top)).hexdigest()[:24]
    earlier = None
    if record and record.exists():
        known = earlier = set(os.fsdecode(record.read_bytes()).split("\0"))
    else:
        ignored = ask_git(git, top, "ls-files", "-z", "-c", "-i", "--exclude-standard") or ""
        known = entries.keys() - ignored.split("\0")
    tracked = {n for n, digest in entries.items() if n in known or _holds(f"{top}/{n}", digest)}
    if record and tracked != earlier:
        with suppress(OSError):
            record.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            draft = record.with_suffix(f".{os.urandom(4).hex()}")
            draft.write_bytes(os.fsencode("\0".join(tracked)))
            draft.replace(record)
    return Enclosing(top, workspace, tracked)


def _holds(path: str, digest: str) -> bool:
    """A link needs no place in the index, since it is never hidden."""
    flags = os.O_NONBLOCK | os.O_NOFOLLOW
    with suppress(OSError), open(path, "rb", opener=lambda name, _: os.open(name, flags)) as file:
        header = b"blob %d\0" % os.fstat(file.fileno()).st_size
        start = hashlib.new("sha1" if len(digest) == 40 else "sha256", header)
        return hashlib.file_digest(file, start.copy).hexdigest() == digest
    return False
