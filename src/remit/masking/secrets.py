"""One session's secrets: the values that it knows, and the files that hold them."""

import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from remit.masking.masker import Masker
from remit.masking.records import Records
from remit.policy.environment import is_provider_key
from remit.policy.grant import Grant

if TYPE_CHECKING:
    from remit.masking.files import SecretFile, SecretFiles

_SECRET_ENDINGS = ("KEY", "TOKEN", "SECRET", "PASSWORD", "BEDROCK", "HEADERS")


class Secrets:
    """No file is looked at until the session first touches one. See `SecretFiles` for `find`."""

    def __init__(self, grant: Grant, data: Path, find: Callable[[str], list[str]]) -> None:
        self.records = Records(data, grant.project)
        self.masker = Masker(self.records.digest)
        self._grant = grant
        self._find = find
        self._git_config = b""
        self._scanned = False
        named = [name for name in os.environ if name.upper().endswith(_SECRET_ENDINGS)]
        self.masker.add(_variables(filter(is_provider_key, named)))
        self.masker.add(_variables(grant.secret_names), everywhere=True)

    @cached_property
    def files(self) -> SecretFiles:
        from remit.masking.files import SecretFiles

        return SecretFiles(self._grant, self.masker, self.records, self._find)

    def scan(self, *, deep: bool = True) -> list[SecretFile]:
        with self.files.lock:
            self._learn_remotes()
            found = self.files.scan(deep=deep)
            self._scanned = True
        return found

    def load(self) -> None:
        """Learn the values at the top of the workspace, unless the session already has."""
        if not self._scanned:
            self.scan(deep=False)

    def applies_to(self, path: str) -> bool:
        """Tell whether a real path has the name and the place of a secret file."""
        self.load()
        return self.files.applies_to(path)

    def view(self, path: str, inode: int, data: bytes) -> bytes:
        """Return what the agent may see of any file's content."""
        if self.applies_to(path):
            return self.files.of(path, inode, data).shown
        return data if self._grant.reveals(path) else self.masker.mask(data)

    def _learn_remotes(self) -> None:
        from remit.masking.disk import MAX_BYTES, open_regular

        for folder in (project := Path(self._grant.project), *project.parents):
            if not os.path.lexists(git := folder / ".git"):
                continue
            with suppress(OSError, ValueError):
                if git.is_file():
                    # A linked worktree or a submodule.
                    git = folder / git.read_text().removeprefix("gitdir:").strip()
                    git = git.parent.parent if git.parent.name == "worktrees" else git
                with open_regular(os.path.realpath(git / "config")) as file:
                    config = file.read(MAX_BYTES)
                if config != self._git_config and (b"@" in config or b"header" in config.lower()):
                    from remit.masking.values import in_git_config

                    self.masker.add((b":", value) for value in in_git_config(config))
                self._git_config = config
            return


def _variables(names: Iterable[str]) -> Iterator[tuple[bytes, bytes]]:
    for name in map(os.fsencode, names):
        if value := os.environb.get(name, b"").strip():
            yield name + b"=", value
