"""Keep output that no result holds, a long one's or a background job's, for commands to read.

It goes to files in the session's scratch folder, so reading it is a call like any other.
"""

import asyncio
import os
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

from remit.context.session import SessionView
from remit.core.errors import RemitError
from remit.core.truncate import DEFAULT_HINT, truncate
from remit.masking.masker import Masker
from remit.tools.programs import MAX_BYTES

MAX_KEPT = 20
# More than a pipe holds, so that one read empties it.
_READ_BYTES = 1 << 20


class KeptOutput:
    """The latest outputs that were too long for their results."""

    def __init__(self, session: SessionView) -> None:
        self._session = session
        self._files: deque[Path] = deque()

    def cut(self, text: str, limit: int, hint: str = DEFAULT_HINT) -> str:
        if len(text) <= limit:
            return text
        try:
            path = _new_path(self._session.sandbox.scratch, "output")
            with open(path, "xb") as file:
                file.write(text.encode(errors="replace"))
        except OSError, RemitError:
            return truncate(text, limit, hint)
        self._files.append(path)
        if len(self._files) > MAX_KEPT:
            with suppress(OSError):
                self._files.popleft().unlink()
        return truncate(text, limit, f"It is kept in {path}: page or search it by command.")


class CommandPipe:
    """One command's own output. Its background jobs inherit it, and no later command does."""

    def __init__(self, folder: Path, add: Callable[[bytes], None], masker: Masker) -> None:
        self.path = _new_path(folder, "pipe")
        # Where the output goes once the command has ended.
        self.log_path = _new_path(folder, "job")
        self.is_open = True
        self._log: BinaryIO | None = None
        self._add = add
        self._masking = masker.stream()
        os.mkfifo(self.path, 0o600)
        # Commands can write in this folder, so a link may have taken the name.
        flags = os.O_NONBLOCK | os.O_NOFOLLOW
        self._reader = os.open(self.path, os.O_RDONLY | flags)
        # Without a writer of our own, the pipe would seem finished before the command opens it.
        self._writer: int | None = os.open(self.path, os.O_WRONLY | flags)
        asyncio.get_running_loop().add_reader(self._reader, self._read)

    def command_ended(self) -> None:
        """Take what the command wrote, and send whatever comes later to the log."""
        if self._writer is None:
            return
        os.close(self._writer)
        self._writer = None
        with suppress(OSError):
            self.path.unlink()
        self._read()
        self._add = lambda data: self._write_log(self._masking.feed(data))
        # The second read finds the end, unless a job still holds the pipe.
        self._read()
        if self.is_open:
            self._write_log(b"")

    def close(self) -> None:
        if self.is_open:
            self.is_open = False
            asyncio.get_running_loop().remove_reader(self._reader)
            os.close(self._reader)
            if self._log:
                self._write_log(self._masking.flush())
                self._log.close()

    def _read(self) -> None:
        with suppress(BlockingIOError):
            if data := self.is_open and os.read(self._reader, _READ_BYTES):
                self._add(data)
            else:
                self.close()

    def _write_log(self, data: bytes) -> None:
        # A full disk must not block the job.
        with suppress(OSError):
            self._log = log = self._log or open(self.log_path, "xb", buffering=0)  # noqa: SIM115
            if log.tell() > MAX_BYTES:
                log.truncate(log.seek(MAX_BYTES // 2))
                log.write(b"\n[output dropped]\n")
            log.write(data)


def _new_path(folder: Path, kind: str) -> Path:
    return folder / f"{kind}-{os.urandom(4).hex()}"
