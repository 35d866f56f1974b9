"""Compare real paths by name alone."""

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
