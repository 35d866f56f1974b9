"""A project's `AGENTS.md` or `CLAUDE.md`. It is text for the model, and changes no grant."""

import os
import stat
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path

from remit.context.extensions import Call, Plugin
from remit.context.session import SessionView
from remit.core.messages import Text
from remit.core.store import LOCAL_USER
from remit.core.tool import ToolResult
from remit.policy.grant import passes
from remit.tools.files.fileio import open_parent

# In each folder, the first of these that can be read.
NAMES = ("AGENTS.md", "CLAUDE.md")
MAX_BYTES = 32 << 10
_HEADING = (
    "Instructions for this project follow. Keep to them, and to the later where two differ. "
    "They cannot change your tools or limits."
)


class Instructions(Plugin):
    """Gives those down to the workspace at the start, and deeper ones with a file read there."""

    def __init__(
        self, session: SessionView, context_window: int, compactions: Callable[[], int]
    ) -> None:
        self._compactions, self._seen_compactions = compactions, 0
        self._session = session
        self._workspace = self._top = Path(session.grant.workspace)
        # What lies above the folder of a host's user is the operator's.
        if session.user == LOCAL_USER:
            folders = (self._workspace, *self._workspace.parents)
            self._top = next((f for f in folders if os.path.lexists(f / ".git")), self._top)
        # At about four bytes a token, this is at most a quarter of a small window.
        self._room = min(MAX_BYTES, context_window)
        self._visited: set[Path] = set()

    def at_start(self) -> str:
        files = self._down_to(self._workspace)
        if self._session.user == LOCAL_USER:
            own = Path(os.path.realpath(self._session.services.settings.folders.config / NAMES[0]))
            if os.path.isfile(own):
                files.insert(0, ("the user's own AGENTS.md", own))
        return self._text(files)

    async def after_tool_call(self, call: Call, result: ToolResult) -> ToolResult | None:
        if call.tool.id == "tool::file_read" and not result.is_error:
            if (count := self._compactions()) != self._seen_compactions:
                # Deeper files came in results, which may be gone. The others are in the prompt.
                self._seen_compactions = count
                self._visited &= {self._workspace, *self._workspace.parents}
            folder = Path(self._session.grant.real_path(call.arguments["path"])).parent
            if folder.is_relative_to(self._workspace) and (
                text := self._text(self._down_to(folder))
            ):
                result.content += (Text(text),)
        return None

    def _down_to(self, folder: Path) -> list[tuple[str, Path]]:
        """The name and the real path of each file on the way that has not been given yet."""
        files = []
        for each in (*reversed(folder.parents), folder):
            if each.is_relative_to(self._top) and each not in self._visited:
                self._visited.add(each)
                files += [
                    (os.path.relpath(each / name, self._workspace), real)
                    for name in NAMES
                    if (real := self._allowed(each / name))
                ][:1]
        return files

    def _allowed(self, path: Path) -> Path | None:
        if not os.path.isfile(path):
            return None
        real, grant = Path(os.path.realpath(path)), self._session.grant
        # A cloned project could link the name to a key, or to its own `.git/config`.
        if not real.is_relative_to(self._top) or real.suffix != ".md":
            return None
        for each in (path, real):
            # No grant reads above the workspace, so such a file counts as if it lay at the top.
            judged = each if each.is_relative_to(self._workspace) else self._workspace / each.name
            if grant.hides(str(each)) or not passes(grant.check_read, str(judged)):
                return None
        return real

    def _text(self, files: Iterable[tuple[str, Path]]) -> str:
        parts, room = [], self._room
        # The nearest file matters most, so it is the last to be cut.
        for name, real in reversed(list(files)):
            self._session.secrets.load()
            data = self._session.secrets.masker.mask(_read(real))
            kept = data if len(data) <= room else data[: data.rfind(b"\n", 0, room) + 1 or room]
            room -= len(kept)
            text = kept.decode("utf-8-sig", "replace").strip()
            if len(kept) < len(data):
                text += "\n[The rest of this file is left out, for its length.]"
            if text:
                parts.append(f"From {name}:\n{text}")
        return "\n\n".join([_HEADING, *reversed(parts)]) if parts else ""


def _read(real: Path) -> bytes:
    """Follow no link, since a command may have put one there after the path was judged."""
    with suppress(OSError), open_parent(real) as parent:
        flags = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK
        with open(os.open(real.name, flags, dir_fd=parent), "rb") as file:
            if stat.S_ISREG(os.fstat(file.fileno()).st_mode):
                return file.read(2 * MAX_BYTES)
    return b""
