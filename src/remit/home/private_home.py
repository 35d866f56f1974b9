"""Furnish a session's private home, and say what commands need for it to work."""

import os
from functools import partial
from pathlib import Path

from remit.core.errors import Refusal
from remit.home.caches import Caches, lasting_place
from remit.home.git_settings import NOT_SIGNED, GitSettings
from remit.home.registries import Registries
from remit.policy.grant import Grant


class PrivateHome:
    """`git` is the program, or empty. `cache` is Remit's own cache folder."""

    def __init__(self, scratch: Path, grant: Grant, user: str, cache: Path, git: str) -> None:
        home = scratch / "home"
        for folder in (scratch / "tmp", home):
            folder.mkdir()
        self.git = GitSettings(git, home, partial(_is_withheld, grant), commits=not grant.read_only)
        self.registries = Registries(home, os.environ)
        self.registries.write()
        try:
            self.caches = Caches(lasting_place(cache, user, grant), home)
        except OSError:
            # A container may have no writable cache folder.
            self.caches = Caches(scratch / "cache", home)

    @property
    def needs(self) -> list[str]:
        """The user's files that the settings name."""
        return self.git.needs + self.registries.needs

    def explain(self, output: str) -> str:
        if "failed to sign" in output or "cannot run gpg" in output:
            return NOT_SIGNED
        return self.registries.explain(output)


def _is_withheld(grant: Grant, path: str) -> bool:
    try:
        grant.check_read(path)
    except Refusal:
        return grant.hides(path) or Path(path).is_relative_to(grant.workspace)
    return False
