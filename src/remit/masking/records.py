"""What Remit remembers about a project's secrets, in its data folder, which no agent can read."""

import fcntl
import os
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import cached_property, partial
from pathlib import Path


class Records:
    """Each record is a file named by a keyed hash, so that sessions never overwrite each other."""

    def __init__(self, data: Path, project: str) -> None:
        self._top = data / "secrets"
        self._project = project
        self._listed: dict[str, set[str]] = {}

    def digest(self, value: bytes) -> str:
        """The key keeps a weak password from being guessed by its placeholder."""
        import hashlib

        return hashlib.blake2b(value, key=self._key, digest_size=16).hexdigest()

    def has(self, kind: str, value: bytes) -> bool:
        return bool(self._names(kind)) and self.digest(value) in self._names(kind)

    def mark(self, kind: str, values: Iterable[bytes]) -> None:
        """Remember something of the values, and not the values themselves."""
        for name in set(map(self.digest, values)) - self._names(kind):
            self._names(kind).add(name)
            with suppress(OSError):
                _create(self._folder / kind / name, b"")

    def keep(self, kind: str, values: Iterable[bytes]) -> None:
        for value in values:
            _create(self._folder / kind / self.digest(value), value)

    def kept(self, kind: str) -> list[bytes]:
        names = _list(self._folder / kind)
        return [(self._folder / kind / name).read_bytes() for name in names if name[0] != "."]

    def announce(self, covered: Iterable[int]) -> Callable[[], None]:
        """Tell other sessions that a sandbox runs, and for which files, by inode, it has copies.

        Returns a function to call when it has ended. A crash ends it too, as the lock goes.
        """
        path = self._folder / "running" / os.urandom(8).hex()
        try:
            _create(path, " ".join(map(str, covered)).encode())
            descriptor = os.open(path, os.O_RDONLY)
        except OSError:
            return lambda: None
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        return partial(_withdraw, path, descriptor)

    def is_covered(self, inode: int) -> bool:
        """Tell whether every running sandbox shows a copy in place of a file."""
        for name in _list(self._folder / "running"):
            with suppress(OSError), open(self._folder / "running" / name) as file:
                try:
                    fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
                except BlockingIOError:
                    if str(inode) not in file.read().split():
                        return False
        return True

    def _names(self, kind: str) -> set[str]:
        if kind not in self._listed:
            self._listed[kind] = set(_list(self._folder / kind))
        return self._listed[kind]

    @cached_property
    def _folder(self) -> Path:
        import hashlib

        return self._top / hashlib.sha256(os.fsencode(self._project)).hexdigest()[:24]

    @cached_property
    def _key(self) -> bytes:
        try:
            _create(self._top / "key", os.urandom(32))
            return (self._top / "key").read_bytes()
        except OSError:
            # With no data folder, placeholders last one session.
            return os.urandom(32)


def _create(path: Path, content: bytes) -> None:
    """Write a file whole, unless it exists."""
    if path.exists():
        return
    for folder in reversed([folder for folder in path.parents if not folder.exists()]):
        folder.mkdir(mode=0o700, exist_ok=True)
    draft = path.with_name(f".{os.urandom(8).hex()}")
    with open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as file:
        file.write(content)
    try:
        with suppress(FileExistsError):
            os.link(draft, path)
    finally:
        draft.unlink()


def _list(folder: Path) -> list[str]:
    with suppress(OSError):
        return os.listdir(folder)
    return []


def _withdraw(path: Path, descriptor: int) -> None:
    path.unlink(missing_ok=True)
    os.close(descriptor)
