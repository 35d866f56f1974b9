"""The folders that profiles are looked up in."""

import os
from collections.abc import Iterator
from pathlib import Path

from msgspec import Struct

from remit.core.errors import ConfigError
from remit.core.folders import xdg_home
from remit.core.settings import Folders
from remit.profiles.document import SUFFIXES

BUILT_IN_FOLDER = Path(__file__).parent / "builtin"
# Expectations for `remit profile test` lie beside their profile.
TESTS_SUFFIXES = (".tests.yaml", ".tests.yml")
MAX_FOLDERS = 1000


class Place(Struct, frozen=True):
    """A folder of profile files. `scope:name` looks only in the places of one scope."""

    scope: str
    folder: Path
    dialect: str = "remit"
    suffixes: tuple[str, ...] = SUFFIXES
    # Its files came with the project, so they need `remit trust`.
    in_project: bool = False
    # Other programs keep files there too.
    shared: bool = False
    # The product also looks in the folders below.
    nested: bool = False

    def listing(self) -> list[str]:
        """Every file's path, the nearest first. Symlinks are followed, so the walk is bounded."""
        files: list[str] = []
        folders = [str(self.folder)]
        seen: set[str] = set()
        for folder in folders:
            for entry in _scan(folder):
                if not (self.nested and _is_folder(entry)):
                    files.append(entry.path)
                elif len(folders) < MAX_FOLDERS and (real := os.path.realpath(entry)) not in seen:
                    seen.add(real)
                    folders += [] if real == os.path.realpath(self.folder) else [entry.path]
        return files

    def profiles_among(self, listing: list[str]) -> list[str]:
        return [
            path
            for suffix in self.suffixes
            for path in listing
            if (lower := path.lower()).endswith(suffix)
            and not lower.endswith((*TESTS_SUFFIXES, "/readme.md"))
        ]


def _is_folder(entry: os.DirEntry[str]) -> bool:
    # Only a symlink costs a system call, and one that loops is no error here.
    return os.path.isdir(entry) if entry.is_symlink() else entry.is_dir()


def _scan(folder: str) -> list[os.DirEntry[str]]:
    try:
        with os.scandir(folder) as entries:
            return sorted((e for e in entries if not e.name.startswith(".")), key=lambda e: e.name)
    except FileNotFoundError, NotADirectoryError:
        return []
    except OSError as error:
        raise ConfigError(f"Cannot list {folder}: {error.strerror}.") from None


def default_places(workspace: Path, folders: Folders) -> list[Place]:
    """In lookup order: Remit's own, the built-ins, then other products' project and user files."""
    users = [Place("user", folders.config / "profiles"), *_users_foreign_places()]
    project = [
        Place("project", workspace / ".remit/profiles", in_project=True),
        Place("project", workspace / "agents", "remit", (".yaml", ".yml"), True, shared=True),
    ]
    foreign = [
        _foreign(dialect, dialect, workspace / folder, in_project=True)
        for dialect, folder in (
            ("claude", ".claude/agents"),
            ("copilot", ".github/agents"),
            ("opencode", ".opencode/agents"),
            ("opencode", ".opencode/agent"),
            ("codex", ".codex/agents"),
        )
    ]
    # In the home folder, `.claude/agents` is the user's own and no project's.
    foreign = [place for place in foreign if all(place.folder != own.folder for own in users)]
    return [*project, users[0], Place("builtin", BUILT_IN_FOLDER), *foreign, *users[1:]]


def _users_foreign_places() -> Iterator[Place]:
    config = xdg_home("XDG_CONFIG_HOME", ".config")
    for dialect, folder in (
        ("claude", xdg_home("CLAUDE_CONFIG_DIR", ".claude") / "agents"),
        ("copilot", Path.home() / ".copilot/agents"),
        ("opencode", config / "opencode/agents"),
        ("opencode", config / "opencode/agent"),
        ("codex", xdg_home("CODEX_HOME", ".codex") / "agents"),
    ):
        yield _foreign(f"user-{dialect}", dialect, folder)
    yield Place("gptme", config / "gptme/profiles", "gptme", (".md", ".toml"))


def _foreign(scope: str, dialect: str, folder: Path, in_project: bool = False) -> Place:
    suffix = ".toml" if dialect == "codex" else ".md"
    return Place(scope, folder, dialect, (suffix,), in_project, nested=True)
