"""Follow protected files to the other files that they make git or another program run."""

import os
import re
from contextlib import suppress

from remit.core.folders import read_small
from remit.core.patterns import matches
from remit.home.git_config import parse
from remit.home.git_settings import global_files
from remit.policy.protected import protected_in_home
from remit.protection.scan import Entry, Owner, Scanner, beyond_link
from remit.protection.versions import Version

_LEADING_KEY = re.compile(rb"hookspath|include|worktree", re.I)


def follow_leads(scanner: Scanner, git: str, path: str, entry: Entry) -> None:
    """Call this only for an accepted entry, or a command could have any file taken away."""
    version = entry.version
    if version.kind == "link":
        for rest in beyond_link(entry.place):
            scanner.follow(f"{path}/{rest}", entry.owner)
        with suppress(OSError):
            version = Version("file", os.fsencode(read_small(path)))
    if version.kind != "file":
        return
    if entry.place == ".git" and (target := git_file_target(path, version)):
        scanner.follow(target, entry.owner, whole=False)
    elif is_git_config(entry.owner, entry.place):
        _follow_settings(scanner, git, path, version.data, entry.owner)


def follow_home(scanner: Scanner, git: str, owner: Owner) -> None:
    """The user's own settings may lead into the workspace, as links to dotfiles do."""
    for path in (*protected_in_home(), *global_files()):
        if os.path.exists(path):
            scanner.follow(os.path.abspath(path), owner)
    for path in global_files():
        _follow_settings(scanner, git, path, os.fsencode(read_small(path)), owner)


def is_git_config(owner: Owner, place: str) -> bool:
    return owner.is_git and place in ("config", "config.worktree")


def git_file_target(path: str, version: Version) -> str:
    named = re.fullmatch(rb"gitdir: ([^\0\r\n]+)\n?", version.data)
    return os.path.join(os.path.dirname(path), os.fsdecode(named[1])) if named else ""


def _follow_settings(scanner: Scanner, git: str, path: str, text: bytes, owner: Owner) -> None:
    if not (git and _LEADING_KEY.search(text)):
        return
    folder = os.path.dirname(os.path.abspath(path))
    with suppress(ValueError):
        for key, value in parse(git, text):
            value = os.path.expanduser(value)
            if key == "core.hookspath":
                # Git looks for it from the top of each work tree.
                beside = os.path.dirname(folder) if folder.endswith("/.git") else folder
                for top in {scanner.top, *[beside] * owner.is_git}:
                    scanner.follow(os.path.join(top, value), owner)
            elif matches(key, ("include.path", "includeif.*.path")):
                scanner.follow(os.path.join(folder, value), owner)
            elif key == "core.worktree":
                scanner.follow(os.path.join(folder, value), owner, whole=False)
