"""What a checkpoint knows of one path. Paths are bytes, relative to the workspace."""

from collections.abc import Iterator
from typing import Literal

import msgspec
from msgspec import Struct

ROOT = b"."
# Small caches. They are restored with the rest, but are no change worth naming.
CACHES = frozenset({b"__pycache__", b".pytest_cache", b".ruff_cache"})


class Entry(Struct, frozen=True, array_like=True):
    kind: Literal["file", "link", "folder", "special"]
    mode: int
    # A file's digests, or a link's target. If it is left out, whatever would show a change.
    content: bytes = b""
    # The bytes of which a copy is kept.
    size: int = 0
    owner: tuple[int, int] = (-1, -1)
    # Why no copy is kept.
    left_out: str = ""
    # For git's index: a digest of what is staged, which `git status` does not alter.
    staged: bytes = b""


class Change(Struct, frozen=True):
    """`None` stands for a path that does not exist."""

    before: Entry | None
    after: Entry | None
    # Something other than the run may have changed it too.
    mixed: bool = False

    @property
    def is_lost(self) -> bool:
        return bool(self.before and self.before.left_out)

    @property
    def is_of_folder(self) -> bool:
        return all(is_folder(each) for each in (self.before, self.after) if each)


encode = msgspec.msgpack.Encoder().encode
decode = msgspec.msgpack.Decoder(Entry | None).decode


def same(one: Entry | None, other: Entry | None) -> bool:
    if one is None or other is None:
        return one is other
    return identity(one) == identity(other)


def identity(entry: Entry) -> tuple[str, int, bytes]:
    return entry.kind, entry.mode, entry.staged or entry.content


def is_folder(entry: Entry | None) -> bool:
    return entry is not None and entry.kind == "folder"


def join(folder: bytes, name: bytes) -> bytes:
    return name if folder == ROOT else folder + b"/" + name


def split(path: bytes) -> tuple[bytes, bytes]:
    folder, _, name = path.rpartition(b"/")
    return folder or ROOT, name


def parents(path: bytes) -> Iterator[bytes]:
    """Yield the folders above a path in the workspace, the nearest first, without the root."""
    while not is_outside(path) and (path := split(path)[0]) != ROOT:
        yield path


def is_outside(path: bytes) -> bool:
    """Only git's files lie outside the workspace."""
    return path.startswith(b"../")


def is_cache(path: bytes) -> bool:
    return not CACHES.isdisjoint(path.split(b"/"))


def repository_of(path: bytes) -> bytes | None:
    """Return the `.git` that a path is, lies in, or belongs to."""
    above, found, _ = (b"/" + path + b"/").partition(b"/.git/")
    if found:
        return (above + b"/.git")[1:]
    return b".git" if is_outside(path) else None


def shown(path: bytes) -> str:
    """Name a path for a person. All of a repository's own files go by the name of its `.git`."""
    name = b".git" if is_outside(path) else repository_of(path) or path
    return name.decode(errors="replace")
