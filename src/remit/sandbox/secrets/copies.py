"""The copies that a session's confined programs see in place of its secret files."""

from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec import Struct
from msgspec.structs import replace

from remit.context.session import SessionView
from remit.core.folders import remove_folder
from remit.masking.disk import open_regular
from remit.masking.files import EXPOSED, SecretFile
from remit.sandbox.cover import Cover
from remit.sandbox.layout import Layout
from remit.sandbox.paths import inside_any, outermost
from remit.sandbox.scratch import make_scratch

if TYPE_CHECKING:
    from remit.sandbox.secrets.copy import Copy


class Covered(Struct):
    """One program's share."""

    cover: Cover
    layout: Layout
    # The files that it has copies of, each with its inode at the start.
    inodes: dict[str, int]
    # To call when it has ended.
    release: Callable[[], None]


class SecretCopies:
    """`covers` says where the back end can show a copy: "anywhere", "read-only" or "nowhere"."""

    def __init__(self, session: SessionView, covers: str) -> None:
        self._grant = session.grant
        self._secrets = session.secrets
        self._files = session.secrets.files
        self._covers = covers
        self._copies: dict[str, Copy] = {}
        self._writable: set[str] = set()
        self._folder: Path | None = None
        self._latest: Layout | None = None
        self._exposed = ""
        self._notes: list[str] = []

    def plan(self, layout: Layout) -> Covered:
        """The result's layout also hides what cannot be searched now and could be reopened."""
        with self._files.lock:
            self._sync()
            self._latest = layout
            files = self._to_cover(self._secrets.scan(), layout)
            if closed := [path for path in self._files.closed if self._can_cover(path, layout)]:
                closed = [path for path in closed if inside_any(path, layout.visible)]
                layout = replace(layout, hidden=outermost([*layout.hidden, *closed]))
            writable = frozenset(
                file.path
                for file in files
                if inside_any(file.path, layout.writable)
                and not inside_any(file.path, layout.protected)
            )
            self._writable = self._writable - {file.path for file in files} | writable
            cover = Cover(
                copies={file.path: self._copy_of(file).path for file in files},
                writable=writable,
                exposed=bool(self.exposed()),
                uncover=self._uncover,
                replace=self._replace,
            )
        inodes = {file.path: file.inode for file in files}
        held = ExitStack()
        for path in inodes:
            # While a file is open, no new one can get its inode and so pass for covered.
            with suppress(OSError):
                held.enter_context(open_regular(path))
        if self._covers == "anywhere":
            held.callback(self._secrets.records.announce(inodes.values()))
        return Covered(cover, layout, inodes, held.close)

    def still_covers(self, covered: Covered) -> bool:
        """Bring the copies up to date, and tell whether a running program has all that it needs."""
        with self._files.lock:
            self._sync()
            files = self._to_cover(self._secrets.scan(), covered.layout)
        if self._covers == "nowhere" and bool(self.exposed()) != covered.cover.exposed:
            return False
        return all(covered.inodes.get(file.path) == file.inode for file in files)

    def exposed(self) -> str:
        """Name a secret file that programs can read, or could earlier in the session."""
        layout = self._latest
        for file in self._files.known if layout and self._covers != "anywhere" else ():
            assert layout
            if file.values and _is_shown(file, layout) and not self._can_cover(file.path, layout):
                self._exposed = self._exposed or self._grant.relative(file.path)
                self._secrets.records.mark(EXPOSED, file.values)
        return self._exposed

    def sync(self) -> list[str]:
        """Carry edits between the copies and the real files. Return what could not be carried."""
        with self._files.lock:
            self._sync()
            notes, self._notes = self._notes, []
        return notes

    def close(self) -> None:
        with self._files.lock:
            self._sync()
            while self._copies:
                self._copies.popitem()[1].close()
        if self._folder:
            remove_folder(self._folder)

    def _sync(self) -> None:
        for path, copy in self._copies.items():
            try:
                copy.sync(writable=path in self._writable)
            except OSError as error:
                name, cause = self._grant.relative(path), error.strerror or error
                self._notes.append(f"A command's change to {name} was dropped: {cause}.")

    def _to_cover(self, files: list[SecretFile], layout: Layout) -> list[SecretFile]:
        return [f for f in files if _is_shown(f, layout) and self._can_cover(f.path, layout)]

    def _can_cover(self, path: str, layout: Layout) -> bool:
        read_only = self._covers == "read-only" and not inside_any(path, layout.writable)
        return read_only or self._covers == "anywhere"

    def _copy_of(self, file: SecretFile) -> Copy:
        from remit.sandbox.secrets.copy import Copy

        if copy := self._copies.get(file.path):
            copy.inode = file.inode
        else:
            self._folder = self._folder or make_scratch()
            copy = self._copies[file.path] = Copy(self._files, file, str(self._folder))
        return copy

    def _uncover(self, path: str) -> None:
        with self._files.lock:
            if copy := self._copies.get(path):
                copy.uncover()
                self._copies.pop(path).close()

    def _replace(self, path: str, data: bytes) -> None:
        with self._files.lock:
            if path not in self._copies:
                raise FileNotFoundError(path)
            self._copies[path].write(data)
            self._copies[path].sync(writable=True)


def _is_shown(file: SecretFile, layout: Layout) -> bool:
    return inside_any(file.path, layout.visible) and not inside_any(file.path, layout.hidden)
