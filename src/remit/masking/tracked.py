"""Read what git's index holds for some files. What it holds is shared already, and no secret."""

import io
import os
import shutil
import subprocess
from collections.abc import Iterable
from contextlib import suppress

MAX_SECONDS = 10
# The repository's own config must start no program, not even to fetch a missing object.
_OPTIONS = ("--no-replace-objects", "-c", "core.fsmonitor=false", "-c", "safe.directory=*")
_VARIABLES = {"GIT_ALLOW_PROTOCOL": "none", "GIT_NO_LAZY_FETCH": "1", "GIT_CONFIG_NOSYSTEM": "1"}


def indexed(paths: Iterable[str], workspace: str) -> dict[str, bytes]:
    """Return the content of those that git tracks. If git cannot tell, none is tracked."""
    by_top: dict[str, list[str]] = {}
    for path in dict.fromkeys(paths):
        if "\n" not in path and (top := repository_top(os.path.dirname(path))):
            by_top.setdefault(top, []).append(path)
    found: dict[str, bytes] = {}
    for top, inside in by_top.items():
        with suppress(OSError, ValueError, subprocess.SubprocessError):
            found |= _read(_git(workspace), top, inside)
    return found


def repository_top(folder: str) -> str:
    while not os.path.lexists(f"{folder}/.git"):
        if folder == "/":
            return ""
        folder = os.path.dirname(folder)
    return folder


def _git(workspace: str) -> str:
    """Never one from the workspace, where the agent could have put it."""
    inside = os.path.join(workspace, "")
    folders = [f for f in os.get_exec_path() if not f"{os.path.realpath(f)}/".startswith(inside)]
    return (
        shutil.which("git", path=os.pathsep.join(filter(os.path.isabs, folders))) or "/usr/bin/git"
    )


def _read(git: str, top: str, paths: list[str]) -> dict[str, bytes]:
    done = subprocess.run(
        [git, *_OPTIONS, "-C", top, "cat-file", "--batch=%(objectsize)"],
        input=os.fsencode("".join(f":0:{os.path.relpath(path, top)}\n" for path in paths)),
        env=_VARIABLES,
        capture_output=True,
        timeout=MAX_SECONDS,
    )
    output, found = io.BytesIO(done.stdout), {}
    for path in paths:
        if (size := output.readline().strip()).isdigit():
            found[path] = output.read(int(size) + 1)[:-1]
    return found
