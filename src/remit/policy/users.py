"""The limits that keep the users of one host apart."""

import os
from collections.abc import Sequence
from pathlib import Path

from remit.policy.limits import Allowlist, Limits

SOURCE = "remit serve keeps users apart"


def kept_apart(limits: Limits, workspaces: Path, project: Path, shared: Sequence[Path]) -> Limits:
    """Take away each absolute path that could lead to another user's files.

    `workspaces` holds every user's folder, and `shared` are other folders with all users' files.
    """

    def reaches_others(pattern: str) -> bool:
        fixed = os.path.dirname(pattern.partition("*")[0]) if "*" in pattern else pattern
        covers = any(root.is_relative_to(fixed) for root in (workspaces, *shared))
        return covers or Path(fixed).is_relative_to(workspaces)

    def fenced(each: Allowlist) -> Allowlist:
        kept = ("." if p.startswith("/") and reaches_others(p) else p for p in each.patterns)
        return Allowlist(tuple(dict.fromkeys(kept)), SOURCE)

    def fences(lists: tuple[Allowlist, ...]) -> tuple[Allowlist, ...]:
        return tuple(new for old in lists if (new := fenced(old)).patterns != old.patterns)

    apart = (str(workspaces), str(project))
    return Limits(read=fences(limits.read), write=fences(limits.write), apart=apart)
