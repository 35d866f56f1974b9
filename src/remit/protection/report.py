"""Say what was taken back."""

import difflib
from collections.abc import Sequence

from remit.policy.grant import Grant
from remit.policy.limits import BUILT_IN
from remit.protection.judge import Change
from remit.protection.versions import Version

_MOST_NAMES = 20


def names(changes: Sequence[Change]) -> str:
    listed = [_name(change) for change in changes[:_MOST_NAMES]]
    more = len(changes) - _MOST_NAMES
    return ", ".join(listed) + (f" and {more:,} more" if more > 0 else "")


def taken_back(changes: Sequence[Change], why: str, grant: Grant) -> str:
    """The user and the model get the same words."""
    by_source: dict[str, list[Change]] = {}
    for change in changes:
        if not change.problem:
            by_source.setdefault(grant.protected_by(change.path) or BUILT_IN, []).append(change)
    sentences = [
        f"Changes to {names(undone)} were taken back (rule `protected files`): "
        f"git, an editor, a shell or an agent would later run them, and {why}."
        if source == BUILT_IN
        else f"Changes to {names(undone)} were taken back (rule `paths.protect`, {source})."
        for source, undone in by_source.items()
    ]
    sentences += (f"{_name(change)} {change.problem}." for change in changes if change.problem)
    if kept := dict.fromkeys(printable(change.kept) for change in changes if change.kept):
        sentences.append(f"The changed versions are kept in {', '.join(kept)}.")
    return " ".join(sentences)


def preview(changes: Sequence[Change]) -> str:
    """All of what an approval would write."""
    lines: list[str] = []
    for change in changes:
        if change.keys:
            lines.append(f"{printable(change.name)}:")
            for key, values in change.keys.items():
                lines += [f"+{key} = {value}" for value in values] or [f"-{key}"]
            continue
        old, new = _lines(change.restored), _lines(change.wanted)
        name = printable(change.name)
        labels = f"a/{name}", f"b/{name}" if change.wanted else "/dev/null"
        lines += list(difflib.unified_diff(old, new, *labels, lineterm="")) or [f"{name}: changed"]
    return printable("\n".join(lines))


def printable(text: str) -> str:
    return text.encode(errors="replace").decode()


def _name(change: Change) -> str:
    name = change.name if change.name.isprintable() else ascii(change.name)
    return printable(f"{name} ({', '.join(change.keys)})" if change.keys else name)


def _lines(version: Version | None) -> list[str]:
    if version is None:
        return []
    text = version.data.decode(errors="replace")
    if version.kind == "link":
        return [f"[a link to {text}]"]
    return ["[executable]"] * version.executable + text.splitlines()
