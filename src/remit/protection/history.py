"""Tell whether a commit from before the session held a file.

Commands can write to the repository, so only the hashes noted at the start are trusted, and every
object on the way from them to the file is checked against its hash.
"""

import hashlib
import os
import re
import subprocess
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import cache

from remit.protection.versions import Version
from remit.sandbox.git.folders import GIT_SECONDS, GIT_VARIABLES, ask_git, git_command

# Past this, a change counts as one that no commit held.
MAX_COMMITS = 20_000
_MAX_OBJECT_BYTES = 32 << 20

# A tree's entries by name: the mode and the hash.
type Tree = dict[bytes, tuple[bytes, str]]


def tips(git: str, top: str) -> list[str]:
    """Return what HEAD, the branches and the tags point at now."""
    return (ask_git(git, top, "show-ref", "--head", "--hash") or "").split()


class History:
    """One repository's objects, for as long as a `with open_history` block lasts."""

    def __init__(self, git: str, top: str, old: list[str], reader: subprocess.Popen[bytes]) -> None:
        self._git = git
        self._top = top
        self._old = old
        self._reader = reader
        self._commit = cache(self._read_commit)
        self._tree = cache(self._read_tree)

    def held(self, name: str, version: Version) -> bool:
        mode = (
            b"120000" if version.kind == "link" else b"100755" if version.executable else b"100644"
        )
        # Git may have converted the line ends.
        contents = {version.data, version.data.replace(b"\r\n", b"\n")}
        wanted = {(mode, _hash(b"blob", data, size)) for data in contents for size in (40, 64)}
        # Mostly git has never seen the content, and then there is no need to search.
        if not any(self._object(blob, b"blob") is not None for _, blob in wanted):
            return False
        return any(self._entry(tree, name) in wanted for tree in self._old_trees())

    def removed(self, name: str) -> bool:
        """Tell whether git has moved to a commit from before the session that lacks the file."""
        if ask_git(self._git, self._top, "ls-files", "--", name) != "":
            return False
        listing = ("rev-list", "--boundary", "--ignore-missing", "--stdin")
        for head in ("HEAD", "MERGE_HEAD"):
            given = "".join(f"{line}\n" for line in (head, *(f"^{tip}" for tip in self._old)))
            new = self._ask(*listing, given=given).split()
            bases = [line[1:] for line in new if line[0] == "-"]
            if not new:
                bases = self._ask("rev-parse", "-q", "--verify", head).split()
            trees = (self._commit(base)[0] for base in bases)
            if any(tree and not self._entry(tree, name) for tree in trees):
                return True
        return False

    def _ask(self, *arguments: str, given: str = "") -> str:
        return ask_git(self._git, self._top, *arguments, given=given) or ""

    def _old_trees(self) -> Iterator[str]:
        commits, seen = list(self._old), set(self._old)
        for count, commit in enumerate(commits):
            if count > MAX_COMMITS + len(self._old):
                return
            tree, parents = self._commit(commit)
            yield tree
            commits += [parent for parent in parents if parent not in seen]
            seen.update(parents)

    def _entry(self, tree: str, name: str) -> tuple[bytes, str] | None:
        entry: tuple[bytes, str] | None = (b"", tree)
        for part in os.fsencode(name).split(b"/"):
            entry = self._tree(entry[1]).get(part) if entry else None
        return entry

    def _read_commit(self, name: str) -> tuple[str, list[str]]:
        """Return the tree and the parents. A tag has no tree, and its commit for a parent."""
        data = self._object(name, b"commit", b"tag") or b""
        header = data.partition(b"\n\n")[0].decode("latin-1")
        tree = re.match(r"tree (\w+)", header)
        return tree[1] if tree else "", re.findall(r"(?m)^(?:parent|object) (\w+)$", header)

    def _read_tree(self, name: str) -> Tree:
        entries = re.findall(
            rb"(?s)(\d+) ([^\0]+)\0(.{%d})" % (len(name) // 2), self._object(name, b"tree") or b""
        )
        return {part: (mode, digest.hex()) for mode, part, digest in entries}

    def _object(self, name: str, *kinds: bytes) -> bytes | None:
        """Return an object's content, unless it is missing, of another kind or forged."""
        requests, replies = self._reader.stdin, self._reader.stdout
        assert requests and replies
        with suppress(OSError, ValueError):
            os.write(requests.fileno(), f"{name}\n".encode())
            _, kind, size = replies.readline().split()
            if int(size) > _MAX_OBJECT_BYTES:
                self._reader.kill()
                return None
            data = replies.read(int(size) + 1)[:-1]
            if kind in kinds and _hash(kind, data, len(name)) == name:
                return data
        return None


@contextmanager
def open_history(git: str, top: str, old: Iterable[str]) -> Iterator[History]:
    argv, pipe = git_command(git, top, "cat-file", "--batch"), subprocess.PIPE
    with subprocess.Popen(
        argv, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL, env=GIT_VARIABLES
    ) as reader:
        # A command can put a pipe where git expects a file.
        timer = threading.Timer(GIT_SECONDS, reader.kill)
        timer.start()
        try:
            yield History(git, top, list(old), reader)
        finally:
            timer.cancel()
            reader.kill()


def _hash(kind: bytes, data: bytes, digits: int) -> str:
    algorithm = "sha1" if digits == 40 else "sha256"
    return hashlib.new(algorithm, b"%b %d\0%b" % (kind, len(data), data)).hexdigest()
