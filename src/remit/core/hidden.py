"""Pick out what a grant hides among very many names, asking it about only a few."""

import re
from collections.abc import Collection
from itertools import compress

from remit.core.errors import Refusal
from remit.core.grant import Grant, fold


class Hidden:
    """Applies `paths.hide`, and no other rule, to the paths below one folder."""

    def __init__(self, grant: Grant, root: str) -> None:
        self._grant = grant
        root = fold(root).rstrip("/") + "/"
        # A hidden path starts as some rule does, and holds the longest literal piece of its rest.
        clues: dict[str, list[str]] = {}
        for rule in grant.hide:
            start, _, rest = fold(grant.absolute(rule.pattern)).partition("*")
            start = re.sub(r"/\.?(?=/|$)", "", start)
            if start.startswith(root) or root.startswith(start):
                piece = max(re.split(r"[*/]", rest), key=lambda piece: len(piece.strip(".")))
                clues.setdefault(start, []).append(re.escape(piece.strip(".")))
        self._suspects = "|".join(
            f"{re.escape(start)}.*(?:{'|'.join(pieces)})" for start, pieces in clues.items()
        )

    def among(self, prefix: str, names: Collection[str]) -> set[str]:
        """Return the hidden names. With `prefix` before it, each is an absolute path."""
        if not self._suspects:
            return set()
        folded = fold(prefix + f"\0{prefix}".join(names)).split("\0")
        suspects = compress(names, map(re.compile(self._suspects, re.S).match, folded))
        return {name for name in suspects if self._is_hidden(prefix + name)}

    def _is_hidden(self, path: str) -> bool:
        try:
            self._grant.check_read(path)
        except Refusal as refusal:
            return refusal.rule == "paths.hide"
        return False
