"""The rules of one `.gitignore` file."""

import re
from collections.abc import Callable
from functools import lru_cache
from typing import NamedTuple

from remit.tools.files.globs import compile_glob


class _Rule(NamedTuple):
    matches: Callable[[str], object]
    # Whether it is for a path from the ignore file's folder, or for a name at any depth.
    anchored: bool
    folders_only: bool
    negated: bool


class IgnoreFile:
    def __init__(self, folder: str, text: str) -> None:
        """`folder` is the absolute path that the rules are relative to, with a last slash."""
        self._start = len(folder)
        lines = text.replace("\r\n", "\n").split("\n")
        # The last rule that matches decides.
        self._rules = [rule for line in reversed(lines) if (rule := _parse(line))]

    def ignores(self, path: str, is_folder: bool) -> bool | None:
        """Return `None` if no rule speaks of this absolute path."""
        relative, name = path[self._start :], path.rpartition("/")[2]
        for matches, anchored, folders_only, negated in self._rules:
            if matches(relative if anchored else name) and (is_folder or not folders_only):
                return not negated
        return None


@lru_cache(4096)
def _parse(line: str) -> _Rule | None:
    pattern = line.rstrip(" ")
    if (len(pattern) - len(pattern.rstrip("\\"))) % 2:
        # A backslash keeps the space after it, and git passes over a line that ends with one.
        pattern = "" if pattern == line else pattern + " "
    negated, folders_only = pattern.startswith("!"), pattern.endswith("/")
    pattern = pattern.removeprefix("!").removesuffix("/")
    if not pattern or line.startswith("#"):
        return None
    anchored, pattern = "/" in pattern, pattern.removeprefix("/")
    # Most rules are plain names, and compiling one takes far longer than using it.
    matches = compile_glob(pattern) if re.search(r"[*?\[\\]", pattern) else pattern.__eq__
    return _Rule(matches, anchored, folders_only, negated)
