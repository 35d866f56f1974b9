"""Match file paths against globs, such as `*.py` and `src/**/*.{ts,tsx}`.

wcmatch does the matching, for ignore files too. From version 13 it cannot backtrack without bound.
"""

import re
from collections.abc import Callable
from functools import cached_property
from itertools import compress

from remit.core.errors import ToolError

MAX_ALTERNATIVES = 256
# A file name pattern that ripgrep reads just as wcmatch does.
_SIMPLE_NAME = re.compile(r"(?!$|.*\*\*)[\w*.-]*(?:\{[\w.-]+(?:,[\w.-]+){1,50}\})?")


def compile_glob(*patterns: str) -> Callable[[str], object]:
    """Return a test of whether a whole relative path matches any pattern. Braces are plain text."""
    from wcmatch import glob

    flags = glob.GLOBSTAR | glob.DOTGLOB | glob.FORCEUNIX
    return re.compile("|".join(glob.translate(patterns, flags=flags)[0]) or "(?!)").match


class Glob:
    """A pattern with no slash matches a name at any depth; any other matches the whole path."""

    def __init__(self, pattern: str) -> None:
        # Any other braces with no comma are part of a name, such as `{{project}}`.
        self._pattern = re.sub(r"(?<=\*\.)\{(\w+)\}$", r"\1", pattern)
        folders, slash, name = self._pattern.rpartition("/")
        self._is_simple = bool(_SIMPLE_NAME.fullmatch(name)) and "{" not in folders
        self._in_any_folder = folders == "**" or not slash
        # A pattern that every wanted name matches, for ripgrep, which is much faster at it.
        wider = re.sub(r"[*?]+", "*", name)
        self.name = wider if _SIMPLE_NAME.fullmatch(wider) and "{" not in folders else ""

    @cached_property
    def matches(self) -> Callable[[str], object]:
        import bracex

        try:
            expanded = bracex.expand(self._pattern, keep_escapes=True, limit=MAX_ALTERNATIVES)
        except bracex.ExpansionLimitException:
            raise ToolError(f"The glob has more than {MAX_ALTERNATIVES} alternatives.") from None
        patterns = list(map(_from_the_top, expanded))
        # The second spelling is for names such as `[id].tsx`.
        return compile_glob(*{*patterns, *(re.sub(r"([\[\\])", r"\\\1", p) for p in patterns)})

    def select(self, paths: list[str], prefix: str = "") -> list[str]:
        """Keep the paths that match, with or without a prefix. Their names must match `name`."""

        def matches(path: str) -> bool:
            return bool(self.matches(path) or (prefix and self.matches(prefix + path)))

        if not self._is_simple:
            return list(filter(matches if prefix else self.matches, paths))
        if self._in_any_folder:
            return paths
        # Only the folder is left to decide, so one file can stand for all that are in it.
        folders = [path.rpartition("/")[0] for path in paths]
        samples = dict(zip(folders, paths, strict=True))
        verdicts = {folder: matches(path) for folder, path in samples.items()}
        return list(compress(paths, map(verdicts.get, folders)))


def _from_the_top(pattern: str) -> str:
    *folders, name = pattern.split("/")
    kept = [folder for folder in folders if folder not in ("", ".")] if folders else ["**"]
    return "/".join([*kept, name or "**"])
