"""A launched agent's own home folder, which keeps its settings and history between launches.

The agent writes here and Remit is not confined, so Remit follows no link in this folder.
"""

import hashlib
import json
import os
import stat
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

import rtoml

from remit.core.errors import ConfigError
from remit.launch.recipe import Table, merge
from remit.policy.grant import Grant

_STAND_IN = "workspace"


class AgentHome:
    """Each workspace and profile has its own.

    Otherwise an agent could read the history of a wider profile, or leave a hook to run under one.
    """

    def __init__(self, folder: Path, grant: Grant) -> None:
        key = hashlib.sha256(ascii((grant.workspace, grant.profile)).encode()).hexdigest()[:16]
        (folder / key).mkdir(mode=0o700, parents=True, exist_ok=True)
        self.path = (folder / key).resolve()

    def update(self, name: str, patch: Table, base: bytes | None = None) -> None:
        """Merge settings into a file, and keep what else the agent has saved in it."""
        is_toml = name.endswith(".toml")
        with self._folder_of(name) as (folder, file):
            before = _parse(_read(folder, file), is_toml)
            after = merge(before if base is None else _parse(base, is_toml), patch)
            if after == before:
                return
            draft = f".{os.urandom(8).hex()}"
            created = os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600, dir_fd=folder)
            with open(created, "w", encoding="utf-8") as stream:
                stream.write(rtoml.dumps(after) if is_toml else json.dumps(after))
            os.replace(draft, file, src_dir_fd=folder, dst_dir_fd=folder)

    def link(self, name: str, target: str | None) -> None:
        """Make a name lead to `target`, or to nothing."""
        with self._folder_of(name) as (folder, file):
            with suppress(OSError):
                if os.readlink(file, dir_fd=folder) == target:
                    return
            with suppress(FileNotFoundError):
                os.unlink(file, dir_fd=folder)
            if target:
                os.symlink(target, file, dir_fd=folder)

    def stand_in(self, workspace: str, instructions: Iterable[str]) -> str:
        """Return a folder to start in that has none of the workspace but its instruction files."""
        with self._folder_of(f"{_STAND_IN}/any"):
            for name in instructions:
                self.link(f"{_STAND_IN}/{name}", f"{workspace}/{name}")
        return str(self.path / _STAND_IN)

    @contextmanager
    def _folder_of(self, name: str) -> Iterator[tuple[int, str]]:
        *parents, file = Path(name).parts
        flags = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW
        try:
            with ExitStack() as stack:
                stack.callback(os.close, folder := os.open(self.path, flags))
                for parent in parents:
                    with suppress(FileExistsError):
                        os.mkdir(parent, 0o700, dir_fd=folder)
                    stack.callback(os.close, folder := os.open(parent, flags, dir_fd=folder))
                yield folder, file
        except OSError as error:
            raise ConfigError(
                f"Cannot write {name} in the agent's home: {error.strerror}. Remove what is in "
                f"the way, in {self.path}."
            ) from None


def _read(folder: int, name: str) -> bytes:
    flags = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK
    with suppress(OSError), open(os.open(name, flags, dir_fd=folder), "rb") as file:
        if stat.S_ISREG(os.fstat(file.fileno()).st_mode):
            return file.read()
    return b""


def _parse(data: bytes, is_toml: bool) -> Any:
    """A broken file would stop the agent too, so it starts anew."""
    with suppress(ValueError, RecursionError):
        return rtoml.loads(data.decode()) if is_toml else json.loads(data)
    return {}
