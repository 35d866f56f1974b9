"""Pick out what a grant forbids among very many names, asking it about only a few."""

import re
from collections.abc import Collection, Iterable
from itertools import compress

from remit.policy.grant import Grant, passes
from remit.policy.paths import fold
from remit.policy.protected import PROTECTED


class _Suspects:
    """Finds every path below a folder that some absolute pattern covers, and a few more."""

    def __init__(self, patterns: Iterable[str], root: str) -> None:
        root = fold(root).rstrip("/") + "/"
        # Such a path starts as the pattern does, and holds the longest literal piece of its rest.
        clues: dict[str, list[str]] = {}
        for pattern in patterns:
            start, _, rest = fold(pattern).partition("*")
            start = re.sub(r"/\.?(?=/|$)", "", start)
            if start.startswith(root) or root.startswith(start):
                pieces = (piece for piece in re.split(r"[*/]", rest) if piece != ".")
                clues.setdefault(start, []).append(re.escape(max(pieces, key=len, default="")))
        self._regex = "|".join(
            f"{re.escape(start)}.*(?:{'|'.join(pieces)})" for start, pieces in clues.items()
        )

    def among(self, prefix: str, names: Collection[str]) -> Iterable[str]:
        if not self._regex:
            return ()
        folded = fold(prefix + f"\0{prefix}".join(names)).split("\0")
        return compress(names, map(re.compile(self._regex, re.S).match, folded))


class Hidden:
    """Applies `paths.hide`, and no other rule, to the paths below one folder."""

    def __init__(self, grant: Grant, root: str) -> None:
        self._grant = grant
        self._suspects = _Suspects((grant.absolute(rule.pattern) for rule in grant.hide), root)

    def among(self, prefix: str, names: Collection[str]) -> set[str]:
        """Return the hidden names. With `prefix` before it, each is an absolute path."""
        suspects = self._suspects.among(prefix, names)
        return {name for name in suspects if self._grant.hides(prefix + name)}


def maybe_unwritable(grant: Grant, folder: str, names: Collection[str]) -> Iterable[str]:
    """Narrow the names below a folder to those that `check_write` could refuse."""
    if not passes(grant.check_write, folder):
        return names
    # Below a writable folder, only the rules that forbid are left.
    patterns = [grant.absolute(rule.pattern) for rule in (*grant.hide, *grant.protect)]
    patterns += {f"/**/{pattern.split('/')[1]}" for pattern in PROTECTED}
    return _Suspects(patterns, folder).among(folder.rstrip("/") + "/", names)
