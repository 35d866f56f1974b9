"""Where Remit keeps its own files, by the XDG base directory rules, and removing its own."""

import os
import stat
import time
from contextlib import suppress
from pathlib import Path

from remit.core.settings import Folders

UNUSED_DAYS = 30


def default_folders() -> Folders:
    return Folders(
        config=xdg_home("XDG_CONFIG_HOME", ".config") / "remit",
        data=xdg_home("XDG_DATA_HOME", ".local/share") / "remit",
        cache=xdg_home("XDG_CACHE_HOME", ".cache") / "remit",
    )


def xdg_home(variable: str, default: str) -> Path:
    # The rules say to ignore a relative path, which would lie in the workspace.
    value = os.environ.get(variable, "")
    return Path(value) if os.path.isabs(value) else Path.home() / default


def cache_entry(folder: Path, key: object) -> Path:
    """Return the place for a key, and mark it as used. A new key clears out the unused ones."""
    import hashlib

    entry = folder / hashlib.sha256(ascii(key).encode()).hexdigest()[:24]
    try:
        os.utime(entry)
    except OSError:
        with suppress(OSError):
            for other in folder.iterdir():
                if time.time() - other.lstat().st_mtime > UNUSED_DAYS * 86_400:
                    remove_folder(other) if other.is_dir() else other.unlink()
    return entry


def remove_folder(folder: Path) -> None:
    import shutil

    shutil.rmtree(folder, ignore_errors=True)
    if folder.exists():
        # Go's module cache, for one, leaves folders that even their owner cannot change.
        for parent, folders, _ in os.walk(folder):
            for path in (os.path.join(parent, name) for name in folders):
                with suppress(OSError):
                    if stat.S_ISDIR(os.lstat(path).st_mode):
                        os.chmod(path, 0o700)
        shutil.rmtree(folder, ignore_errors=True)


def read_small(path: str) -> str:
    """Return the start of a regular file, or nothing."""
    with suppress(OSError):
        if os.path.isfile(path):
            with open(path, "rb") as file:
                return os.fsdecode(file.read(1 << 16))
    return ""
