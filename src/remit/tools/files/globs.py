"""Match file paths against the globs that models write: `*.py`, `src/**/*.{ts,tsx}`."""

import fnmatch
import re
from functools import lru_cache

from remit.core.errors import ToolError

MAX_ALTERNATIVES = 256
_BRACES = re.compile(r"\{([^{}]*,[^{}]*)\}")


class Glob:
    """A pattern with no slash matches a name at any depth; any other matches the whole path."""

    def __init__(self, pattern: str) -> None:
        # For each alternative: its folder patterns, and its file name pattern.
        self._alternatives = [_split(plain) for plain in _expand(pattern)]
        self.names = sorted({name for _, name in self._alternatives})
        self.any_folder = all(set(folders) == {"**"} for folders, _ in self._alternatives)
        self._by_folder: dict[str, re.Pattern[str]] = {}

    def matches(self, path: str) -> bool:
        folder, _, name = path.rpartition("/")
        if folder not in self._by_folder:
            parts = folder.split("/") if folder else []
            names = (name for folders, name in self._alternatives if _fits(folders, parts))
            self._by_folder[folder] = _any_of(tuple(names))
        return self._by_folder[folder].match(name) is not None


@lru_cache(64)
def _any_of(names: tuple[str, ...]) -> re.Pattern[str]:
    # The plain spelling is for names such as `[id].tsx`.
    regexes = [*map(fnmatch.translate, names), *(re.escape(name) + r"\Z" for name in names)]
    return re.compile("|".join(regexes) or "(?!)")


def _expand(pattern: str) -> list[str]:
    # Other braces with no comma are part of a name, such as `{{project}}`.
    done, pending = [], [re.sub(r"(?<=\*\.)\{(\w+)\}$", r"\1", pattern)]
    while pending:
        text = pending.pop()
        if group := _BRACES.search(text):
            pending += [
                text[: group.start()] + c + text[group.end() :] for c in group[1].split(",")
            ]
        else:
            done.append(text)
        if len(done) + len(pending) > MAX_ALTERNATIVES:
            raise ToolError(f"The glob has more than {MAX_ALTERNATIVES} alternatives.")
    return done


def _split(pattern: str) -> tuple[list[str], str]:
    *folders, name = pattern.split("/")
    if not folders:
        folders = ["**"]
    if name in ("", "**"):
        folders, name = [*folders, "**"], "*"
    return [folder for folder in folders if folder not in ("", ".")], name


def _fits(patterns: list[str], parts: list[str]) -> bool:
    reached = {0}
    for pattern in patterns:
        if pattern == "**":
            reached = set(range(min(reached), len(parts) + 1))
        else:
            # The plain comparison is for folders such as `[id]`.
            reached = {
                n + 1
                for n in reached
                if n < len(parts)
                and (pattern == parts[n] or fnmatch.fnmatchcase(parts[n], pattern))
            }
        if not reached:
            return False
    return len(parts) in reached
