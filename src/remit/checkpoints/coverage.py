"""What a checkpoint leaves out, and how it notices that such a folder was harmed."""

import os
import stat
from collections.abc import Container, Iterable
from contextlib import suppress

import msgspec

from remit.checkpoints.disk import list_folder, open_folder
from remit.checkpoints.entries import is_cache, join, repository_of, split
from remit.core.settings import Settings

# The reasons, as they are shown.
GENERATED = "a dependency or build folder"
TOO_LARGE = "larger than checkpoints.max_file_mb"
TOO_MANY = "past checkpoints.max_files"
NO_ROOM = "past checkpoints.max_mb, or the disk is nearly full"
UNREADABLE = "unreadable"
SPECIAL = "a socket, pipe or device"
NO_CHECKPOINT = "there is no checkpoint"

GENERATED_NAMES = frozenset({b"node_modules", b".venv", b".tox", b".mypy_cache"})
# What virtual environments, Cargo and many caches put in the folders that they make.
GENERATED_MARKERS = (b"pyvenv.cfg", b"CACHEDIR.TAG")
# Sessions' scratch folders and subagents' copies, should the workspace hold the temporary folder.
_OWN_PREFIXES = (b"remit-tmp-", b"remit-child-")
_KERNEL_FOLDERS = ("/proc", "/sys", "/dev")
SAMPLED_ENTRIES = 2000

type Sample = dict[bytes, tuple[int, int]]


class OwnFiles:
    """Remit's and the kernel's files in the workspace, which an earlier state would corrupt."""

    def __init__(self, workspace: bytes, settings: Settings) -> None:
        def inside(paths: Iterable[str | os.PathLike[str]]) -> set[bytes]:
            return {os.path.relpath(os.path.realpath(os.fsencode(p)), workspace) for p in paths}

        folders = settings.folders
        own = [folders.data, folders.data / "checkpoints", folders.cache]
        database = os.path.expanduser((settings.database or "").removeprefix("sqlite:///"))
        databases = [database] if database else [str(folders.data / "remit.db")]
        ends = ("", "-wal", "-shm", "-holds")
        self._paths = inside(
            [*own, *_KERNEL_FOLDERS, *(name + end for name in databases for end in ends)]
        )
        self._temporary = inside(["/tmp", os.environ.get("TMPDIR") or "/tmp"])

    def has(self, folder: bytes, name: bytes) -> bool:
        if folder in self._temporary and name.startswith(_OWN_PREFIXES):
            return True
        return join(folder, name) in self._paths


def is_generated(path: bytes, names: Container[bytes]) -> bool:
    """Judge a folder by its name and the names in it."""
    if repository_of(path) or is_cache(path):
        return False
    return split(path)[1] in GENERATED_NAMES or any(name in names for name in GENERATED_MARKERS)


def sample(workspace: bytes, top: bytes) -> bytes:
    """Note the size and time of a folder's shallowest entries."""
    found: Sample = {}
    folders = [top]
    for folder in folders:
        with suppress(OSError), open_folder(workspace, folder) as descriptor:
            for name, status in sorted(list_folder(descriptor).items()):
                if not is_cache(name):
                    found[join(folder, name)] = _mark(status)
                    folders += [join(folder, name)] if stat.S_ISDIR(status.st_mode) else []
        if len(found) >= SAMPLED_ENTRIES:
            break
    return msgspec.msgpack.encode(found)


def was_harmed(workspace: bytes, earlier_sample: bytes) -> bool:
    """Tell whether a sampled entry has changed or gone. Adding to the folder harms nothing."""
    found: Sample = msgspec.msgpack.decode(earlier_sample, type=dict[bytes, tuple[int, int]])
    try:
        return any(_mark(os.lstat(workspace + b"/" + p)) != mark for p, mark in found.items())
    except OSError:
        return True


def _mark(status: os.stat_result) -> tuple[int, int]:
    return (-1, 0) if stat.S_ISDIR(status.st_mode) else (status.st_size, hash(status.st_mtime_ns))
