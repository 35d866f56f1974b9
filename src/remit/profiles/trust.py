"""Which of a project's files the user has trusted, by their content."""

import os
from collections.abc import Iterable
from functools import cached_property
from pathlib import Path

import msgspec

from remit.profiles.files import read_config_file


def digest(content: bytes) -> str:
    import hashlib

    return hashlib.sha256(content).hexdigest()


class Trust:
    """One record for each workspace, in the data folder, which no agent can reach."""

    def __init__(self, workspace: Path, data: Path) -> None:
        self._workspace = workspace
        self._data = data

    def covers(self, path: Path, content: bytes) -> bool:
        """Give this the very bytes that will be used, so that nothing can change in between."""
        return bool(self._digests) and self._digests.get(self._key(path)) == digest(content)

    def knew(self, path: Path) -> bool:
        """Tell whether the file was trusted once, whatever it holds now."""
        return self._key(path) in self._digests

    def record(self, paths: Iterable[Path]) -> None:
        """Trust these files as they are now, and no others."""
        self._digests = {self._key(path): digest(read_config_file(path)) for path in paths}
        self._data.mkdir(mode=0o700, parents=True, exist_ok=True)
        self._file.parent.mkdir(mode=0o700, exist_ok=True)
        draft = self._file.with_suffix(f".{os.getpid()}")
        draft.write_bytes(msgspec.json.encode(self._digests))
        draft.replace(self._file)

    def _key(self, path: Path) -> str:
        return ascii(os.path.relpath(path, self._workspace))[1:-1]

    @cached_property
    def _file(self) -> Path:
        return self._data / "trust" / f"{digest(os.fsencode(self._workspace))}.json"

    @cached_property
    def _digests(self) -> dict[str, str]:
        try:
            return msgspec.json.decode(self._file.read_bytes(), type=dict[str, str])
        except OSError, msgspec.DecodeError:
            return {}
