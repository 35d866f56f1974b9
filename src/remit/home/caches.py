"""Build and package caches that last between sessions, apart from the user's own."""

import os
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from remit.core.folders import cache_entry
from remit.policy.grant import Grant

# Programs that would otherwise keep these in the private home. Others follow `XDG_CACHE_HOME`.
_FOLDERS = {
    "GOCACHE": "go-build",
    "GOMODCACHE": "go-modules",
    "PIP_CACHE_DIR": "pip",
    "npm_config_cache": "npm",
    "PNPM_HOME": "pnpm",
    "YARN_GLOBAL_FOLDER": "yarn",
    "BUN_INSTALL_CACHE_DIR": "bun",
    "GRADLE_USER_HOME": "gradle",
    "MAVEN_REPOSITORY": "maven",
    "NUGET_PACKAGES": "nuget",
}
_WORK_READ_ONLY = ("CARGO_HOME", "GOMODCACHE", "MAVEN_REPOSITORY")


class Caches:
    """Commands write inside `folders`. Remit never follows a path there, which could be a link."""

    def __init__(self, place: Path, home: Path) -> None:
        self._home = home
        self.files, self._cargo = place / "files", place / "cargo"
        self.folders = [str(self.files), str(self._cargo)]
        for folder in self.folders:
            os.makedirs(folder, mode=0o700, exist_ok=True)
        (home / ".cache").symlink_to(self.files)
        # Cargo keeps its settings beside its downloads.
        settings, target = home / ".cargo/config.toml", self._cargo / "config.toml"
        with suppress(FileNotFoundError, IsADirectoryError):
            if settings.exists():
                (draft := place / os.urandom(8).hex()).write_bytes(settings.read_bytes())
                draft.replace(target)
            else:
                target.unlink()

    def variables(
        self, grant: Grant, users: Mapping[str, str], discarding: list[str], private: set[str]
    ) -> dict[str, str]:
        """Where commands cannot download, the user's own caches serve, and are never changed.

        Args:
            users: The user's caches, by variable.
            discarding: The folders that take writes and throw them away.
            private: The variables of package managers whose registry needs a login.
        """
        env = {name: f"{self.files}/{folder}" for name, folder in _FOLDERS.items()}
        env |= {"XDG_CACHE_HOME": str(self.files), "CARGO_HOME": str(self._cargo)}
        for name, path in users.items():
            offline = grant.no_network or grant.hosts or name in private
            if (offline and path in discarding) or (grant.no_network and name in _WORK_READ_ONLY):
                env[name] = path
        if env["CARGO_HOME"] == str(self._cargo):
            # With sources at another path, each build would make the user's next one start anew.
            env["CARGO_BUILD_BUILD_DIR"] = f"{self.files}/cargo-build/{{workspace-path-hash}}"
        # Java takes its home from the password file.
        repository = env.pop("MAVEN_REPOSITORY")
        env["MAVEN_OPTS"] = f"-Duser.home={self._home} -Dmaven.repo.local={repository}"
        return env


def lasting_place(cache: Path, user: str, grant: Grant) -> Path:
    """A cache holds code that later runs, and parts of the files that were built.

    So two sessions share one only if they have the same project, user and limits.
    """
    lists = (grant.read, grant.write, grant.hosts, grant.private_hosts, grant.commands_allow)
    permissions = (grant.reveal, grant.secrets)
    rules = (grant.hide, grant.commands_deny, grant.commands_ask)
    key = (
        (grant.project, user, grant.trusted, grant.throwaway),
        [bool(rule) for rule in (grant.read_only, grant.no_network, grant.confirm_writes)],
        [sorted({each.patterns for each in listed}) for listed in (*lists, *permissions)],
        [sorted({rule.pattern for rule in each if not rule.implicit}) for each in rules],
    )
    return cache_entry(Path(os.path.realpath(cache)) / "commands", key)
