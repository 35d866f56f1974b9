"""The value of one shell word, with a hole for each part that is known only when it runs."""

import re
from abc import ABC, abstractmethod

# Any text within one word, as `"$x"` gives; and any number of words, as `$x` or `*` gives.
ONE, MANY = "\x01", "\x02"

_PLAIN = re.compile(r"""[^ \t\n;&|()<>\\'"`$]+""")
_QUOTED = re.compile(r"""[^\\'"`$}<>]+|.""", re.S)
_SINGLE = re.compile(r"'([^']*)'|\$'((?:[^\\']|\\.)*)'", re.S)
_VARIABLE = re.compile(r"\$(?:[A-Za-z_]\w*|[\d@*#?$!-])", re.A)
_BACKTICKS = re.compile(r"`([^`\\]*)`")
# The other forms of `${}` assign, or evaluate a variable's text, which can run commands.
_INERT = re.compile(r"#?(\w+|[@*#?$!-])(\[(\d+|[@*])\])?(\}|:?[-+?]|[#%/^,]|:[ \d:-]+\})", re.A)
# From Z to a lie a backslash and a backtick, which bash then obeys.
_MIXED_RANGE = re.compile(r"\{([A-Z]\.\.[a-z]|[a-z]\.\.[A-Z])")


class Unreadable(Exception):
    """There is no telling what a command line would run. The message says why."""


def has_hole(word: str) -> bool:
    return ONE in word or MANY in word


class WordReader(ABC):
    """Reads `text` from `at`, by bash's quoting rules."""

    def __init__(self, text: str) -> None:
        self.text = text
        self.at = 0

    @abstractmethod
    def substitution(self) -> None:
        """Take in the `$(`, `<(` or `>(` at the position, and move past its end."""

    @abstractmethod
    def nested(self, script: str) -> None:
        """Take in the commands of a script."""

    @abstractmethod
    def doubt(self, reason: str) -> None:
        """Note something that could run a command that is hidden in data."""

    def take(self, pattern: re.Pattern[str]) -> re.Match[str] | None:
        if found := pattern.match(self.text, self.at):
            self.at = found.end()
        return found

    def sees(self, *starts: str) -> bool:
        return self.text.startswith(starts, self.at)

    def unreadable(self) -> Unreadable:
        return Unreadable(f"it cannot be parsed near {self.text[self.at :][:30]!r}")

    def word(self, *, expands: bool = True) -> str:
        """Read a word. `expands` is off for an assignment, which bash never splits or globs."""
        start = self.at
        # `bare` is `value` with its quoted characters blanked out.
        value, bare = [], []
        while True:
            if plain := self.take(_PLAIN):
                value.append(plain[0])
                bare.append(plain[0])
            elif self.sees("\\", "'", '"', "$'", '$"', "<(", ">("):
                value.append(self._quoted_part())
                bare.append("_" * len(value[-1]))
            elif self.sees("$", "`"):
                value.append(self._expansion(MANY))
                bare.append(value[-1])
            elif self.at == start:
                raise self.unreadable()
            elif expands:
                return _blank_patterns("".join(value), "".join(bare))
            else:
                return "".join(value).replace(MANY, ONE)

    def _quoted_part(self) -> str:
        if self.sees("\\"):
            escaped = self.text[self.at + 1 : self.at + 2]
            if not escaped:
                raise self.unreadable()
            self.at += 2
            return escaped.strip("\n")
        if self.sees("<(", ">("):
            self.substitution()
            return f"/dev/fd/{ONE}"
        if self.sees('"', '$"'):
            self.at = self.text.index('"', self.at) + 1
            return self.quoted('"')
        if not (single := self.take(_SINGLE)):
            raise self.unreadable()
        return ONE if "\\" in (single[2] or "") else single[1] or single[2] or ""

    def quoted(self, closer: str = "", end: int | None = None) -> str:
        """Read up to `closer`, or else to `end`, where only `$`, backticks and `\\` are special."""
        value: list[str] = []
        stop = len(self.text) if end is None else end
        while self.at < stop:
            if closer and self.sees(closer):
                self.at += 1
                return "".join(value)
            if self.sees("\\"):
                pair = self.text[self.at : self.at + 2]
                value.append(pair[1:].strip("\n") if pair[1:] in '$`"\\\n' else pair)
                self.at += 2
            elif self.sees("$", "`"):
                value.append(self._expansion(ONE))
            elif closer == "}" and self.sees("'", "<(", ">("):
                # What these mean here depends on the operator and on the quotes around it.
                raise self.unreadable()
            elif closer == "}" and self.sees('"'):
                self._quoted_part()
            elif piece := _QUOTED.match(self.text, self.at, stop):
                value.append(piece[0])
                self.at = piece.end()
        if self.at != end:
            raise self.unreadable()
        return "".join(value)

    def _expansion(self, hole: str) -> str:
        start = self.at
        if self.sees("$("):
            self.substitution()
        elif backticks := self.take(_BACKTICKS):
            self.nested(backticks[1])
        elif self.sees("`", "$[", "$\\\n", "${ ", "${\t", "${\n", "${|", "${\\"):
            raise self.unreadable()
        elif self.sees("${"):
            self.at += 2
            inert = _INERT.match(self.text, self.at)
            self.quoted("}")
            if not inert:
                self.doubt(f"`{self.text[start : self.at][:40]}` assigns or evaluates a variable")
            return MANY if "@" in self.text[start : self.at] else hole
        elif variable := self.take(_VARIABLE):
            return {"$@": MANY, "$?": ONE, "$#": ONE}.get(variable[0], hole)
        else:
            self.at += 1
            return "$"
        return hole


def _blank_patterns(value: str, bare: str) -> str:
    """Put one hole over the globs and brace lists of a word."""
    marks = [index for sign in "*?" for index in (bare.find(sign), bare.rfind(sign)) if index >= 0]
    if 0 <= (first := bare.find("[")) < (last := bare.rfind("]")):
        marks += [first, last]
    first, last = bare.find("{"), bare.rfind("}")
    if 0 <= first < last and ("," in bare[first:last] or ".." in bare[first:last]):
        if "$" in bare or _MIXED_RANGE.search(bare):
            raise Unreadable("its braces could assemble a substitution")
        marks += [first, last]
    return value[: min(marks)] + MANY + value[max(marks) + 1 :] if marks else value
