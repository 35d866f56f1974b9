"""Read the folders of documents and skills that the user set up, which may lie anywhere.

Naming such a folder lifts the default limit to the workspace, for these tools and that folder
alone. `hide`, and a `paths.read` that a profile wrote, still hold.
"""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path

from remit.context.session import CallContext, current_call
from remit.core.errors import ToolError, did_you_mean
from remit.core.tool import needs_extra
from remit.policy.grant import Grant
from remit.policy.granting import widened_to_read
from remit.tools.files.fileio import Entry, open_readable, status, walk

MAX_BYTES = 50 << 20
type FolderList = str | os.PathLike[str] | Iterable[str | os.PathLike[str]]
_MEDIA_TYPES = {".pdf": "application/pdf", ".html": "text/html", ".htm": "text/html"}


def absolute(folders: FolderList, base: str = "") -> list[Path]:
    listed = [folders] if isinstance(folders, str | os.PathLike) else folders
    paths = (os.path.abspath(os.path.join(base, os.path.expanduser(f))) for f in listed)
    return [Path(path) for path in dict.fromkeys(paths)]


class _Reader(CallContext):
    """As much of a call's context as reading files needs."""

    def __init__(self, grant: Grant) -> None:
        self._grant = grant
        if call := current_call.get():
            self.session = call.session

    @property
    def grant(self) -> Grant:
        return self._grant


class ReadableFolder:
    """One folder, or one file. Making it raises `Refusal` if the grant keeps the agent out."""

    def __init__(self, grant: Grant, folder: Path) -> None:
        # A project or an agent can put a link anywhere in the workspace, so a folder there gets
        # no more access than the grant gives.
        if any(Path(os.path.realpath(p)).is_relative_to(grant.workspace) for p in folder.parents):
            _Reader(grant).readable(folder)
        self.root = Path(os.path.realpath(folder))
        source = "the knowledge and skill folders"
        self._reader = _Reader(widened_to_read(grant, str(self.root), source))
        self._reader.readable(self.root)

    def files(self) -> Iterator[tuple[str, Entry]]:
        """Yield each file's name in the folder, but not dot-files or what git ignores."""
        skipped = len(os.path.join(self.root, ""))
        for entry in walk(self._reader, self.root):
            if not _is_dotted(name := entry.path[skipped:]):
                yield name, entry

    def text(self, name: str, prefix: str = "") -> str:
        """`prefix` is what the caller puts before the names in this folder."""
        real = self._reader.readable(self.root / name)
        name = name or self.root.name
        if status(real) is None:
            hint = did_you_mean(prefix + name, [prefix + other for other, _ in self.files()])
            raise ToolError(f"{prefix}{name} does not exist.{hint}")
        if real != self.root and _is_dotted(str(real.relative_to(self.root))):
            raise ToolError(f"{name} is a dot-file, and those are left out.")
        with open_readable(self._reader, real) as file:
            if os.fstat(file.fileno()).st_size > MAX_BYTES:
                raise ToolError(f"{name} is over the limit of {MAX_BYTES >> 20} MB.")
            data = file.read(8192)
            media_type = _MEDIA_TYPES.get(real.suffix.lower())
            if b"\0" in data and not media_type:
                raise ToolError(f"{name} is binary or UTF-16, not UTF-8 text, HTML or PDF.")
            data += file.read(MAX_BYTES)
        if media_type:
            return _converted(name, media_type, data)
        return data.decode("utf-8-sig", "replace").replace("\r\n", "\n").replace("\r", "\n")


def _is_dotted(name: str) -> bool:
    return "/." in f"/{name}"


def _converted(name: str, media_type: str, data: bytes) -> str:
    if hint := needs_extra("web", "w3lib", "html_to_markdown")(None):
        raise ToolError(f"Reading {name} {hint}.")
    from remit.tools.web.client import Reply
    from remit.tools.web.text import open_document

    return open_document(Reply(name, 200, [("content-type", media_type)], data)).read(MAX_BYTES)[0]
