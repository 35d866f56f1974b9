"""Find real paths, and compare them by name alone."""

import os
from collections.abc import Iterable


def within(path: str, folder: str) -> bool:
    return path == folder or path.startswith(folder.rstrip("/") + "/")


def inside_any(path: str, folders: Iterable[str]) -> bool:
    for folder in folders:  # noqa: SIM110 (this runs thousands of times in each start)
        if path.startswith(folder) and within(path, folder):
            return True
    return False


def outermost(paths: Iterable[str]) -> list[str]:
    """Drop each path that lies in another."""
    kept: list[str] = []
    for path in sorted(set(paths), key=lambda path: path.split("/")):
        if not (kept and within(path, kept[-1])):
            kept.append(path)
    return kept


def follow(links: dict[str, str], paths: Iterable[str]) -> list[str]:
    """Return the real paths of those that exist, and add the links on the way to `links`."""
    plain: set[str] = set()

    def resolve(folder: str, path: str) -> str:
        here = "" if path.startswith("/") else folder
        for name in path.split("/"):
            if name == "..":
                here = here.rpartition("/")[0]
            elif name not in ("", "."):
                step = f"{here}/{name}"
                if step in plain or not os.path.islink(step):
                    plain.add(here := step)
                else:
                    links[step] = os.readlink(step)
                    here = resolve(here, links[step])
        return here

    existing = (path for path in paths if path.startswith("/") and os.access(path, os.F_OK))
    return [resolve("", path) or "/" for path in existing]


def forbidden(paths: Iterable[str]) -> list[str]:
    """Return the real paths of those that exist.

    A command could close a folder, and reopen it in a later sandbox that knows nothing of its
    contents. So a closed folder stands in for what may be in it.
    """
    found = []
    for path in paths:
        while True:
            try:
                os.stat(path)
                found.append(os.path.realpath(path))
            except PermissionError:
                path = os.path.dirname(os.path.realpath(path))
                continue
            except OSError:
                pass
            break
    return outermost(found)
