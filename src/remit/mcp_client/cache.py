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

from remit.mcp_client.config import SCRIPT_SUFFIXES, Server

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


class ToolList(Struct):
    tools: list[Listed]
    # For how long after `received` the list is fresh, if the server said.
    ttl_ms: float | None = None
    received: float = 0
    # When each of the server's programs was last changed.
    versions: list[int] = []

    def __post_init__(self) -> None:
        # A server may list in another order each time, which would defeat prompt caches.
        self.tools.sort(key=lambda tool: tool.name)


class CatalogueFile:
    """A cache that cannot be read or written costs time, and is never an error."""

    def __init__(self, server: Server, cache: Path) -> None:
        programs = [server.cwd / word for word in server.argv[1:] if word.endswith(SCRIPT_SUFFIXES)]
        if server.config.command:
            command = server.argv[0]
            on_path = None if os.sep in command else shutil.which(command)
            programs.append(server.cwd / (on_path or command))
        self._programs = programs
        # `python server.py` is another server in each folder, and `npm start` in each project.
        place = zlib.crc32(os.fsencode(":".join(map(str, [server.file.parent, *programs]))))
        # Some servers list more tools to a client that can answer their requests.
        name = "-".join([server.key, f"{place:08x}", *sorted(server.client_capabilities)])
        self._file = cache / "mcp" / f"{name}.json"
        self._slow = self._file.with_suffix(".slow")

    def _versions(self) -> list[int]:
        return [path.stat().st_mtime_ns for path in self._programs if os.path.exists(path)]

    def read(self) -> list[Listed] | None:
        return stored.tools if (stored := self.load()) else None

    def load(self) -> ToolList | None:
        """Return the stored list, unless the server's program has changed since."""
        with suppress(OSError, msgspec.DecodeError):
            stored = msgspec.json.decode(self._file.read_bytes(), type=ToolList)
            # A server with no tools would never be started, and so never asked again.
            if stored.tools and stored.versions == self._versions():
                return stored
        return None

    def write(self, fresh: ToolList) -> None:
        fresh.versions = self._versions()
        draft = self._file.with_suffix(f".{os.urandom(6).hex()}")
        with suppress(OSError):
            self._file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            draft.write_bytes(msgspec.json.encode(fresh))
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
