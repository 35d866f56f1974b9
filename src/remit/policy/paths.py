"""Turn a path as a person writes it into the patterns that a grant holds."""

import os
import unicodedata
from collections.abc import Callable
from functools import cache


def allowed_path(pattern: str, workspace: str) -> str:
    """Symlinks in the workspace are not followed, since an agent could have made them."""
    path = _relative(_absolute(pattern, workspace), workspace)
    return _relative(os.path.realpath(path), workspace) if path.startswith("/") else path


def hidden_paths(
    pattern: str, workspace: str, real: Callable[[str], str] = os.path.realpath
) -> list[str]:
    """A bare name is hidden at any depth, as in `.gitignore`, and so is a symlink's target."""
    path = _absolute(pattern, workspace)
    forms = [_relative(path, workspace), _relative(real(path), workspace)]
    if "/" not in pattern.rstrip("/") and pattern.rstrip("/") not in ("", ".", "..", "~"):
        forms = [f"**/{forms[0]}", *(form for form in forms if form != forms[0])]
    return list(dict.fromkeys(forms))


def link_resolver() -> Callable[[str], str]:
    """A `realpath` for many normalised, absolute paths at once, which looks at each folder once."""

    @cache
    def real(path: str) -> str:
        folder, name = os.path.split(path)
        if not name:
            return "/"
        joined = f"{real(folder).rstrip('/')}/{name}"
        return os.path.realpath(joined) if os.path.islink(joined) else joined

    return real


def _absolute(pattern: str, workspace: str) -> str:
    return os.path.normpath(os.path.join(workspace, os.path.expanduser(pattern)))


def _relative(path: str, workspace: str) -> str:
    return "." if path == workspace != "/" else path.removeprefix(f"{workspace}/")


def split(path: str) -> list[str]:
    return [name for name in path.split("/") if name not in ("", ".")]


def fold(path: str) -> str:
    """Some file systems ignore case and Unicode form, so what forbids must ignore them too."""
    return path.lower() if path.isascii() else unicodedata.normalize("NFC", path).casefold()
