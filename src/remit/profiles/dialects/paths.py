"""Other products' path patterns as Remit's. Where the two differ, less is allowed."""

import re

# In Remit's paths only `*` and `**` are special.
_UNSUPPORTED = r"\{[^{}]*\}|\[[^\[\]]*\]|\?|^[!$]"


def allowed_path(pattern: str) -> str | None:
    """Return a pattern that matches no more, or nothing if it leaves the workspace."""
    if re.search(r"^[/~$!]|[?{\[]|(^|/)\.\.(/|$)", pattern) or not pattern.strip():
        return None
    return f"**/{pattern}" if pattern.startswith("*") and "/" not in pattern else pattern


def denied_glob(pattern: str) -> str:
    """Return a pattern that matches no less, where the source's `*` stays within one name."""
    # Braces may hold folders, so all that follows them is covered.
    pattern = re.sub(r"\{[^{}]*/.*", "*", re.sub(r"^\$HOME\b", "~", pattern).replace("\\", ""))
    pattern = re.sub(_UNSUPPORTED, "*", pattern).removeprefix("/" * pattern.startswith("//"))
    # A folder covers what is in it.
    return re.sub(r"(?<=.)/\*\*$", "", pattern)


def denied_path(pattern: str) -> str:
    """Return a pattern that matches no less, where the source's `*` crosses folders."""
    pattern = re.sub(r"^\$HOME\b", "~", pattern)
    names: list[str] = []
    for name in re.sub(_UNSUPPORTED, "*", pattern).split("/"):
        if name.startswith("*") and names[-1:] != ["**"]:
            names.append("**")
        # After `a*`, the rest could lie in any folder below.
        if inner := re.match(r"\**[^*]+\*(?=\**[^*])", name):
            return "/".join([*names, inner[0]])
        names += [] if name == "**" else [name]
    # A folder covers what is in it.
    while len(names) > 1 and names[-1] in ("*", "**"):
        names.pop()
    return "/".join(names)
