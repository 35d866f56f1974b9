"""Find the part of a file that a hunk's `@@ class Dog:` or `@@ def legs(self):` line names."""

import re
from typing import NamedTuple

from remit.core.errors import ToolError

# Lines that belong to a block although they are indented no more than its first line.
_CONTINUATION = re.compile(r"[)\]{}]|(end|fi|done|esac|where)\b|(public|protected|private):")
_COMMENT = ("#", "//", "/*", "*")
# A definition is a block even if its one line is all of it.
_DEFINITION = re.compile(
    r"(\w+ ){0,3}(def|class|fn|func|fun|function|struct|enum|interface) |[^;={]*\)[^;={)]*\{.*\};?$"
)
# Decorators, annotations and attributes belong to the definition below them.
_DECORATOR = re.compile(r"\s*(@[\w.]+(\(|$)|#\[)")
_SECTION = re.compile(r"\[.+\](\s*[#;].*)?")
_LABEL = re.compile(r"(\w+|case .*):")
# Not one that stands between other quotes.
_TRIPLE_QUOTE = re.compile("(?<!')\"{3}|\"{3}(?!')|(?<!\")'{3}|'{3}(?!\")")
_MARKDOWN = (".md", ".markdown", ".mdx")


class Scope(NamedTuple):
    """An anchor's line, and the line after the last one that belongs to it. Both count from 0."""

    start: int
    end: int
    # Whether the anchor opens a block or a section. Any other only says where to start looking.
    is_block: bool = True


def find_scopes(name: str, lines: list[str], anchors: list[str], label: str) -> list[Scope]:
    """Each anchor is looked for inside the one before it. `lines` have no trailing white space."""
    scopes = [Scope(-1, len(lines), is_block=False)]
    for anchor in anchors:
        inner: dict[int, Scope] = {}
        for outer in scopes:
            for at in _occurrences(lines, anchor, range(outer.start + 1, outer.end)):
                scope = _scope(name, lines, at)
                inner[at] = scope._replace(end=min(scope.end, outer.end))
        if not inner:
            raise ToolError(
                f"{label} has the anchor `@@ {anchor[:200]}`, but there is no such line"
                f"{'' if anchor is anchors[0] else ' under the anchor before it'}. "
                "Copy a line of the file, or give @@ alone."
            )
        scopes = list(inner.values())
    return scopes


def heading_scopes(lines: list[str], heading: str) -> list[Scope]:
    """Git ends a hunk's header with the last definition above it, so the next one ends its scope.

    The heading is only a remark, and there are no scopes if the file lacks it.
    """
    keyword = heading.partition(" ")[0] + " "
    scopes = []
    for at in _occurrences(lines, heading, range(len(lines))):
        indent = _indent(lines[at])
        following = (
            n
            for n in range(at + 1, len(lines))
            if lines[n].lstrip().startswith(keyword) and _indent(lines[n]) <= indent
        )
        # A hunk's first line may itself be the next definition.
        scopes.append(Scope(at, next(following, len(lines)) + 1))
    return scopes


def _occurrences(lines: list[str], anchor: str, within: range) -> list[int]:
    """Prefer whole lines, then lines that hold the anchor as whole words, as `def save`."""
    holding = [n for n in within if anchor in lines[n]]
    words = re.compile(rf"(?<!\w){re.escape(anchor)}" + r"(?!\w)" * anchor[-1].isalnum())
    return (
        [n for n in holding if lines[n].lstrip() == anchor]
        or [n for n in holding if words.match(lines[n].lstrip())]
        or [n for n in holding if words.search(lines[n])]
    )


def _scope(name: str, lines: list[str], at: int) -> Scope:
    rest = range(at + 1, len(lines))
    if name.lower().endswith(_MARKDOWN) and (marks := re.match("#+", lines[at])):
        return Scope(at, _section_end(lines, rest, level=marks.end()))
    if _SECTION.fullmatch(lines[at]):
        return Scope(at, next((n for n in rest if lines[n].startswith("[")), len(lines)))
    end = _block_end(name, lines, at)
    if _DECORATOR.match(lines[at]):
        last = at
        while end < len(lines) and (not lines[last] or _DECORATOR.match(lines[last])):
            last, end = end, _block_end(name, lines, end) if lines[end] else end + 1
    if end > at + 1 or _DEFINITION.match(lines[at].lstrip()[:500]):
        return Scope(at, end)
    indent = _indent(lines[at])
    # A plain line's scope is the rest of the block that it stands in.
    outdented = (n for n in rest if lines[n] and _indent(lines[n]) < indent)
    return Scope(at, next(outdented, len(lines)) if indent else len(lines), is_block=False)


def _block_end(name: str, lines: list[str], at: int) -> int:
    indent, end = _indent(lines[at]), at + 1
    in_braces, in_string = lines[at].endswith("{"), False
    for n in range(at + 1, len(lines)):
        text = lines[n].lstrip()
        # A YAML list may be indented no more than its key.
        is_item = text.startswith("- ") and lines[at].endswith(":")
        goes_on = _indent(lines[n]) == indent and (is_item or _CONTINUATION.match(text))
        is_label = in_braces and _LABEL.fullmatch(text)
        if goes_on or is_label or in_string or _indent(lines[n]) > indent:
            end = n + 1
            in_braces = text.endswith("{") if goes_on else in_braces
            if name.endswith(".py"):
                in_string ^= len(_TRIPLE_QUOTE.findall(text)) % 2 == 1
        elif text and not text.startswith(_COMMENT):
            break
    return end


def _section_end(lines: list[str], rest: range, level: int) -> int:
    """Find the next Markdown heading of this level or a higher one, outside code fences."""
    heading, in_code = re.compile(f"#{{1,{level}}} "), False
    for n in rest:
        in_code ^= lines[n].startswith(("```", "~~~"))
        if not in_code and heading.match(lines[n]):
            return n
    return len(lines)


def _indent(line: str) -> int:
    return len(line) - len(line.lstrip())
