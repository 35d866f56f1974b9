"""Bridge the few places where libyaml's syntax, which is YAML 1.1's, differs from YAML 1.2's.

The libraries for 1.2 do not give a scalar as it was written, so they would turn the version
`3.10` into 3.1 or the code `007` into 7, and they refuse layouts that real files have.
"""

import re
from collections.abc import Iterator
from typing import Any

import yaml

from remit.core.errors import ToolError

# While libyaml parses, Unicode's noncharacters stand in for the characters that it would misread.
_STAND_INS = dict(zip("?:\x85\u2028\u2029", "\ufdd0\ufdd1\ufdd2\ufdd3\ufdd4", strict=True))
_OLD_LINE_END = re.compile("[\x85\u2028\u2029]")
# In 1.2, `[?page]` and `[:name]` hold text. As in JSON, `"a" :1` is still a pair.
_LEADING_MARK = re.compile(r"""([\[{,]\s*+|(?<![\s"'\]}])\s++)([?:])(?=[^\s,\[\]{}])""", re.A)
_TAB_BEFORE_NOTHING = re.compile(r"(?m)^ *+\t[ \t]*+(?=#|\r?$)")
_ODD_ANCHOR = re.compile(r"&[\w-]++[:?%@`]")


def for_libyaml(text: str) -> tuple[str, bool]:
    """Return text that libyaml reads as 1.2 reads this one, and whether values need `restore`."""
    written = text
    if not text.isascii():
        text = _OLD_LINE_END.sub(lambda found: _STAND_INS[found[0]], text)
    # The first search is many times quicker, and spares most files the second.
    if re.search(r"[?:](?<=[\s\[{,].)\S", text):
        text = _LEADING_MARK.sub(lambda found: found[1] + _STAND_INS[found[2]], text)
    has_stand_ins = text != written
    if has_stand_ins and re.search(r"[\ufdd0-\ufdd4]|\\u(?i:fdd[0-4])", written):
        raise ToolError("The YAML holds a Unicode noncharacter, from U+FDD0 to U+FDD4.")
    if "\t" in text:
        text = _without_idle_tabs(text)
    if ":\xa0" in text:
        _refuse_pasted_spaces(text)
    if _ODD_ANCHOR.search(text):
        _refuse_odd_anchors(text)
    return text, has_stand_ins


def restore(data: bytes) -> bytes:
    for character, stand_in in _STAND_INS.items():
        data = data.replace(stand_in.encode(), character.encode())
    return data


def _without_idle_tabs(text: str) -> str:
    """A tab may stand on a blank line or before a comment. In a block scalar it is content."""
    spaced = _TAB_BEFORE_NOTHING.sub(lambda found: found[0].replace("\t", " "), text)
    if spaced == text:
        return text
    pieces, done = [], 0
    for token in _tokens(spaced, yaml.ScalarToken):
        if token.style in ("|", ">"):
            start, end = token.start_mark.index, token.end_mark.index
            pieces += [spaced[done:start], text[start:end]]
            done = end
    return "".join([*pieces, spaced[done:]])


def _refuse_odd_anchors(text: str) -> None:
    for token in _tokens(text, yaml.AnchorToken):
        if _ODD_ANCHOR.match(text, token.start_mark.index):
            name = text[token.start_mark.index :][:60].split()[0]
            raise ToolError(
                f"Line {token.start_mark.line + 1} has the anchor {name}, which YAML 1.1 and 1.2 "
                "read differently. Name it with letters, digits, - and _ only."
            )


def _refuse_pasted_spaces(text: str) -> None:
    """With a no-break space after its colon, as web pages have, a key would be read as text."""
    for token in _tokens(text, yaml.ScalarToken):
        if token.plain and re.match(r"[\w.-]+:\xa0", token.value):
            line = token.start_mark.line + 1
            raise ToolError(f"Line {line} has a no-break space after its colon. Use a plain one.")


def _tokens(text: str, kind: type) -> Iterator[Any]:
    return (token for token in yaml.scan(text, yaml.CBaseLoader) if type(token) is kind)
