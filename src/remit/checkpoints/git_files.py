"""What checkpoints must know about git's own files. They are copied as files; git never runs."""

import hashlib
import os
import struct
from collections.abc import Mapping

from remit.checkpoints.disk import open_file, open_folder
from remit.checkpoints.entries import Entry, encode, identity, repository_of, split

_STAT_BYTES = 40
_EXTENDED = 0x4000
# The lengths of SHA-1 and SHA-256 ids. An index does not say which it holds.
_ID_BYTES = (20, 32)


def is_index(path: bytes) -> bool:
    return path.endswith(b"/index") and repository_of(path) is not None


def is_object(path: bytes) -> bool:
    """Tell whether a path is part of an object store, a submodule's included."""
    repository = repository_of(path)
    names = path[len(repository) :].split(b"/") if repository else []
    return b"objects" in names and {b"refs", b"logs"}.isdisjoint(names[: names.index(b"objects")])


def fingerprint(entries: Mapping[bytes, Entry | None]) -> bytes:
    """Sum up all the files of a repository that can refer to objects."""
    files = [
        (path, identity(entry))
        for path, entry in entries.items()
        if entry and entry.kind != "folder" and not is_object(path)
    ]
    return hashlib.sha256(encode(sorted(files))).digest()


def staged_digest(index: bytes) -> bytes:
    """Digest an index without its file times, which git refreshes. Empty if it cannot be read."""
    for id_bytes in _ID_BYTES:
        try:
            return _staged_digest(index, id_bytes)
        except ValueError, IndexError, struct.error:
            continue
    return b""


def _staged_digest(index: bytes, id_bytes: int) -> bytes:
    signature, version, count = struct.unpack_from(">4sII", index)
    if signature != b"DIRC" or version not in (2, 3, 4):
        raise ValueError("not an index")
    digest, at = hashlib.sha256(), 12
    for _ in range(count):
        flags = at + _STAT_BYTES + id_bytes
        name = flags + (4 if index[flags] << 8 & _EXTENDED else 2)
        if version == 4:
            # The name starts with a number, which says how much of the previous one it shares.
            while index[name] & 0x80:
                name += 1
            name += 1
        end = index.index(0, name)
        # The mode, and then the id, the flags and the name.
        digest.update(index[at + 24 : at + 28] + index[at + _STAT_BYTES : end + 1])
        at = end + 1 if version == 4 else at + (end - at + 8) // 8 * 8
    while at < len(index) - id_bytes:
        extension, size = struct.unpack_from(">4sI", index, at)
        # An extension whose name starts with a capital is optional: mostly a cache.
        if not extension[:1].isupper():
            digest.update(index[at : at + 8 + size])
        at += 8 + size
    if at != len(index) - id_bytes:
        raise ValueError("ids of another length")
    return digest.digest()


def repository_above(workspace: bytes, top: bytes) -> bytes:
    """Return the git folder of a repository that the workspace is only a folder of."""
    folder = top + b"/.git"
    is_above = top != workspace and os.path.isdir(folder) and not os.path.islink(folder)
    return os.path.relpath(folder, workspace) if is_above else b""


def worktree_files(workspace: bytes, top: bytes) -> list[bytes]:
    """Return a linked worktree's HEAD, index and branch, which lie outside the workspace.

    The repository's other branches are left to the worktrees that may be using them.
    """
    try:
        pointer = _line(top, b".git").removeprefix(b"gitdir: ")
        own = os.path.relpath(os.path.realpath(os.path.join(top, pointer)), workspace)
        # An agent could have written `.git`, but not the folder outside that names it in turn.
        back = os.path.join(workspace, own, _line(workspace, own + b"/gitdir"))
        if not own.startswith(b"../") or os.path.realpath(back) != top + b"/.git":
            return []
        head = _line(workspace, own + b"/HEAD")
    except OSError, ValueError:
        return []
    found = [own + b"/" + name for name in (b"HEAD", b"index", b"logs/HEAD")]
    branch = os.path.normpath(head.removeprefix(b"ref: "))
    if branch.startswith(b"refs/heads/") and b"\0" not in branch:
        common = os.path.normpath(own + b"/../..")
        found += [common + b"/" + branch, common + b"/logs/" + branch]
    return found


def _line(workspace: bytes, path: bytes) -> bytes:
    above, name = split(path)
    with open_folder(workspace, above) as folder, open_file(name, folder) as file:
        return os.read(file, 8192).strip()
