"""Keep what was taken back, and tell the workspace's other sessions what was decided.

All of it lies in Remit's data folder, which no agent can reach.
"""

import hashlib
import os
import time
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from remit.core.folders import cache_entry
from remit.protection.versions import Version

_REFUSAL_LASTS_NS = 86_400 * 10**9


class Records:
    def __init__(self, data: Path, workspace: str) -> None:
        self._data = data
        self._workspace = workspace

    def keep(self, files: Mapping[str, Version]) -> str:
        """Copy files, which are given by name, and return their folder. None is executable."""
        digest = hashlib.sha256(repr(sorted(files.items())).encode()).hexdigest()
        folder = self._folder("taken-back") / f"{os.path.basename(self._workspace)}-{digest[:10]}"
        for name, version in files.items():
            path = folder / name.lstrip("/")
            path.parent.mkdir(parents=True, exist_ok=True)
            if version.kind == "link":
                path.with_name(f"{path.name}.link").write_bytes(version.data)
            else:
                path.write_bytes(version.data)
        return str(folder)

    def decide(self, path: str, version: Version | None, *, allowed: bool) -> None:
        with suppress(OSError):
            self._decision(path, version).write_text(f"{allowed:d} {time.time_ns()}")

    def allowed_since(self, path: str, version: Version | None, since_ns: int) -> bool:
        """Tell whether another session has just restored this, or had it approved."""
        allowed, when = self._read(path, version)
        return allowed and when >= since_ns

    def was_refused(self, path: str, version: Version) -> bool:
        """A command can commit a file before it is taken back. That must not excuse it later."""
        allowed, when = self._read(path, version)
        return not allowed and time.time_ns() - when < _REFUSAL_LASTS_NS

    def tips(self, session: str) -> Path:
        """Where the first of a main agent and its subagents to act notes the commits, for all."""
        return cache_entry(self._folder("protected"), (self._workspace, session))

    def _read(self, path: str, version: Version | None) -> tuple[bool, int]:
        with suppress(OSError, ValueError):
            allowed, when = map(int, self._decision(path, version).read_text().split())
            return bool(allowed), when
        return False, 0

    def _decision(self, path: str, version: Version | None) -> Path:
        content = version and (version.kind, hashlib.sha256(version.data).hexdigest())
        key = repr((path, content, version and version.executable)).encode()
        return self._folder("protected") / hashlib.sha256(key).hexdigest()

    def _folder(self, name: str) -> Path:
        self._data.mkdir(mode=0o700, parents=True, exist_ok=True)
        (folder := self._data / name).mkdir(mode=0o700, exist_ok=True)
        return folder
