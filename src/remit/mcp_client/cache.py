"""Each server's list of tools, on disk, so that listing starts nothing."""

import os
import shutil
import time
import zlib
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct

from remit.mcp_client.config import Server

_SCRIPTS = (".py", ".js", ".mjs", ".cjs", ".ts", ".jar", ".rb", ".sh")
_SLOW_FOR = 600


class Hints(Struct, frozen=True, rename="camel"):
    """The defaults are the protocol's."""

    read_only_hint: bool = False
    open_world_hint: bool = True


class Listed(Struct, frozen=True, rename="camel"):
    """A tool as its server describes it."""

    name: str
    input_schema: dict[str, Any]
    description: str = ""
    annotations: Hints = Hints()


class _Stored(Struct):
    versions: list[int]
    tools: list[Listed]


class CatalogueFile:
    """A cache that cannot be read or written costs time, and is never an error."""

    def __init__(self, server: Server, cache: Path) -> None:
        programs = [server.cwd / word for word in server.argv[1:] if word.endswith(_SCRIPTS)]
        if server.config.command:
            command = server.argv[0]
            on_path = None if os.sep in command else shutil.which(command)
            programs.append(server.cwd / (on_path or command))
        self._programs = programs
        # `python server.py` is another server in each folder, and `npm start` in each project.
        place = zlib.crc32(os.fsencode(":".join(map(str, [server.file.parent, *programs]))))
        self._file = cache / "mcp" / f"{server.key}-{place:08x}.json"
        self._slow = self._file.with_suffix(".slow")

    def _versions(self) -> list[int]:
        return [path.stat().st_mtime_ns for path in self._programs if os.path.exists(path)]

    def read(self) -> list[Listed] | None:
        """Return the stored tools, unless the server's program has changed since."""
        with suppress(OSError, msgspec.DecodeError):
            stored = msgspec.json.decode(self._file.read_bytes(), type=_Stored)
            # A server with no tools would never be started, and so never asked again.
            if stored.tools and stored.versions == self._versions():
                return stored.tools
        return None

    def write(self, tools: list[Listed]) -> None:
        draft = self._file.with_suffix(f".{os.urandom(6).hex()}")
        with suppress(OSError):
            self._file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            draft.write_bytes(msgspec.json.encode(_Stored(self._versions(), tools)))
            draft.replace(self._file)
            self._slow.unlink(missing_ok=True)

    def mark_slow(self) -> None:
        with suppress(OSError):
            self._file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            self._slow.touch()

    @property
    def was_slow(self) -> bool:
        """Tell whether the server failed to list in time, a short while ago."""
        with suppress(OSError):
            return time.time() - self._slow.stat().st_mtime < _SLOW_FOR
        return False
