"""Find a workspace's git folders, and ask git about them from outside the sandbox.

Commands can write to a repository, so nothing in it is taken at its word.
"""

import glob
import os
import re
import subprocess
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cache

from remit.core.folders import read_small
from remit.sandbox.paths import within

GIT_SECONDS = 10
# The repository's own config must start no program, not even to fetch a missing object.
_OPTIONS = ("--no-replace-objects", "-c", "core.fsmonitor=false", "-c", "core.hooksPath=/dev/null")
GIT_VARIABLES = {
    "GIT_ALLOW_PROTOCOL": "none",
    "GIT_NO_LAZY_FETCH": "1",
    "GIT_OPTIONAL_LOCKS": "0",
    "GIT_LITERAL_PATHSPECS": "1",
    "GIT_CONFIG_NOSYSTEM": "1",
}
_LARGEST_INDEX = 64 << 20


def git_command(git: str, top: str, *arguments: str) -> list[str]:
    """Run it with `GIT_VARIABLES` alone, and only for commands that read."""
    return [git, "-C", top, "--git-dir=.git", "--work-tree=.", *_OPTIONS, *arguments]


def ask_git(git: str, top: str, *arguments: str, given: str = "") -> str | None:
    """Return `None` if git fails."""
    with suppress(subprocess.SubprocessError):
        argv = git_command(git, top, *arguments)
        return os.fsdecode(
            subprocess.check_output(
                argv,
                input=given.encode(),
                stderr=subprocess.DEVNULL,
                env=GIT_VARIABLES,
                timeout=GIT_SECONDS,
            )
        )
    return None


def repository_top(workspace: str) -> str:
    """Return the nearest folder with a `.git`. A repository of dotfiles does not count."""
    folder = workspace
    while not os.path.lexists(f"{folder}/.git"):
        folder = os.path.dirname(folder)
        if folder in ("/", os.path.expanduser("~")):
            return ""
    return folder


def repository_config(workspace: str) -> str:
    if not (top := repository_top(workspace)):
        return ""
    own = _git_file_target(top) or f"{top}/.git"
    return f"{_common_folder(own, top) or own}/config"


def git_folders(workspace: str) -> Iterator[str]:
    """Yield the repository's own folder, where it lies outside the workspace."""
    if not (folder := repository_top(workspace)):
        return
    entry = f"{folder}/.git"
    if folder != workspace:
        yield entry
    if (target := _git_file_target(folder)) and not within(target, workspace):
        if common := _common_folder(target, folder):
            yield common
        elif _is_submodule(target, folder):
            yield target


def maybe_tracked(folders: Iterable[str]) -> Iterator[str]:
    """Yield the folders in which git's index could list files, without running git in them."""
    index_of = cache(_plain_index)
    for folder in folders:
        top = os.path.dirname(folder)
        while top != "/" and not os.path.lexists(f"{top}/.git"):
            top = os.path.dirname(top)
        index = index_of(top)
        if index is None or os.fsencode(f"{os.path.relpath(folder, top)}/") in index:
            yield folder


def _plain_index(top: str) -> bytes | None:
    """Return a repository's index, or `None` if it has one whose names cannot be searched for."""
    git = _git_file_target(top) or f"{top}/.git"
    if not os.path.isfile(f"{git}/index"):
        return b""
    with suppress(OSError), open(os.open(f"{git}/index", os.O_NONBLOCK), "rb") as file:
        index = file.read(_LARGEST_INDEX + 1)
        # Version 4 shortens its names, and a split index keeps most of them in another file.
        is_plain = index[4:8] != b"\0\0\0\4" and not glob.glob("sharedindex.*", root_dir=git)
        if is_plain and len(index) <= _LARGEST_INDEX:
            return index
    return None


def enclosing_top(workspace: str) -> str:
    """Return the top of the user's own repository, if the workspace is only a folder of it."""
    top = repository_top(workspace)
    if top in ("", workspace, "/tmp", "/var/tmp") or within(os.path.expanduser("~"), top):
        return ""
    return top if os.lstat(f"{top}/.git").st_uid == os.stat(workspace).st_uid else ""


def commit_folders(workspace: str, top: str) -> list[str]:
    """Return what a commit writes to outside the workspace. `top` is the work tree's."""
    if top != workspace and os.path.isdir(f"{top}/.git"):
        return [f"{top}/.git"]
    own = _git_file_target(top)
    if not own or within(own, workspace):
        return []
    if not (common := _common_folder(own, top)):
        return [own] * _is_submodule(own, top)
    shared = (f"{common}/{name}" for name in ("objects", "refs", "logs", "reftable", "lfs"))
    return [own, *(path for path in shared if not os.path.islink(path))]


def _git_file_target(folder: str) -> str:
    """A command can write a `.git` file, so the other side must confirm what this returns."""
    named = re.match(r"gitdir: ([^\0\n]+)", read_small(f"{folder}/.git"))
    return os.path.realpath(os.path.join(folder, named[1])) if named else ""


def _is_submodule(own: str, top: str) -> bool:
    tree = re.search(r"worktree = (.+)", read_small(f"{own}/config"))
    return bool(tree and os.path.realpath(os.path.join(own, tree[1])) == top)


def _common_folder(own: str, worktree: str) -> str:
    """Return the repository that has this linked worktree, or nothing."""
    back = os.path.normpath(os.path.join(own, read_small(f"{own}/gitdir").strip()))
    common, holder = os.path.split(os.path.dirname(own))
    linked = holder == "worktrees" and os.path.isdir(f"{common}/objects")
    return common if linked and back == f"{worktree}/.git" else ""
