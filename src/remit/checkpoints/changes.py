"""Find the files that commands changed, by comparing the workspace before and after."""

import os
from collections.abc import Iterator
from contextlib import suppress

from remit.context.extensions import Call
from remit.context.session import SessionView
from remit.core.calling import call_off_loop
from remit.core.events import FilesChanged
from remit.policy.grant import Grant

# A folder's files by name. Unlike the modification time, a program cannot set the change time back.
type Stamps = dict[str, tuple[int, int, int]]
# By folder, with its last slash. `None` is for a folder that lay past the limit.
type Snapshot = dict[str, Stamps | None]
# Dependencies and caches, which nobody wants on a receipt.
SKIPPED = frozenset(
    {"node_modules", ".venv", "__pycache__", ".mypy_cache", ".pytest_cache", ".ruff_cache", ".tox"}
)
GIT_BULK = frozenset({"objects", "refs", "logs", "lfs"})
# A workspace can be a whole home folder. Shallow files come first, as the protected ones are.
MAX_FILES = 200_000


def snapshot(workspace: str) -> Snapshot:
    found: Snapshot = {}
    folders, count = [os.path.join(workspace, "")], 0
    for folder in folders:
        if count > MAX_FILES:
            found[folder] = None
            continue
        files, inner = _list(folder)
        found[folder] = files
        skipped = GIT_BULK if "/.git/" in folder[len(workspace) :] else SKIPPED
        folders += [f"{folder}{name}/" for name in inner if name not in skipped]
        count += len(files)
    return found


def _list(folder: str) -> tuple[Stamps, list[str]]:
    files, folders = {}, []
    with suppress(OSError):
        # By descriptor, so that each file is not looked up from the root again.
        descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
        try:
            for entry in list(os.scandir(descriptor)):
                if entry.is_dir(follow_symlinks=False):
                    folders.append(entry.name)
                    continue
                try:
                    status = entry.stat(follow_symlinks=False)
                except FileNotFoundError:
                    continue
                files[entry.name] = (status.st_ctime_ns, status.st_size, status.st_ino)
        finally:
            os.close(descriptor)
    return files, folders


class ChangeObserver:
    """Reports, at the end of a run, the files that its programs changed."""

    def __init__(self, session: SessionView) -> None:
        self._session = session
        self._before: Snapshot | None = None

    async def before_change(self, call: Call) -> None:
        # File tools name their own changes.
        if self._before is None and (call.tool.uses_sandbox or call.tool.escapes):
            self._before = await call_off_loop(snapshot, self._session.grant.workspace)

    async def after_change(self, call: Call) -> None:
        return None

    async def run_ended(self) -> None:
        before, self._before = self._before, None
        if before is not None:
            found = await call_off_loop(changes_since, before, self._session.grant)
            if found.paths:
                self._session.emit(found)


def changes_since(before: Snapshot, grant: Grant) -> FilesChanged:
    found = FilesChanged([])
    for path in sorted(_changed(before, snapshot(grant.workspace))):
        name = grant.relative(path).encode(errors="replace").decode()
        protected = grant.protected_by(path)
        if protected:
            found.protected.append(name)
        if protected or ".git" not in name.split("/"):
            found.paths.append(name)
    return found


def _changed(before: Snapshot, after: Snapshot) -> Iterator[str]:
    for folder in before.keys() | after.keys():
        old, new = _files_in(before, folder), _files_in(after, folder)
        if old is not None and new is not None and old != new:
            yield from {folder + name for name, _ in old.items() ^ new.items()}


def _files_in(found: Snapshot, folder: str) -> Stamps | None:
    """A folder that is absent had no files, unless the walk stopped above it."""
    above = folder
    while above not in found:
        above = above[: above.rindex("/", 0, -1) + 1]
    return None if found[above] is None else found.get(folder, {})
