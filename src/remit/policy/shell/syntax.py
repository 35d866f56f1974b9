"""Find the simple commands in a line of bash.

tree-sitter-bash gives the grammar: whether the line is valid, where a substitution ends, and which
words are not commands. Its tokens are an editor's, and differ from bash's (it misses backticks in
here-documents, and joins some lines), so words and operators are read here, by bash's rules.
Where the two readings disagree, the line is `Unreadable`.
"""

import re
import time
from functools import cache, cached_property
from itertools import accumulate
from typing import TYPE_CHECKING

from msgspec import Struct

from remit.policy.shell.words import MANY, ONE, Unreadable, WordReader, has_hole

if TYPE_CHECKING:
    from tree_sitter import Language, Node

MAX_LENGTH = 1_000_000
MAX_NESTING = 20
MAX_COMMANDS = 10_000
MAX_HEREDOCS = 100
# Of CPU time. The grammar takes quadratic time on some lines.
MAX_SECONDS = 3

ASSIGNMENT = re.compile(r"[A-Za-z_]\w*(\[[^\]]*\])?\+?=", re.A)
# These only join or group the commands around them.
_JOINERS = frozenset(
    ("if", "then", "elif", "else", "fi", "while", "until", "do", "done", "esac", "{", "}", "!")
)
KEYWORDS = _JOINERS | {"for", "select", "case", "in", "function", "coproc", "[[", "]]"}

_BLANKS = re.compile(r"(?:[ \t]|\\\n)+")
_COMMENT = re.compile(r"#[^\n]*")
_OPERATOR = re.compile(r";;&|;;|;&|&&|\|\||\|&|[;&|()]")
_REDIRECT = re.compile(r"(?:\d*(?![<>]\()(<<<|<<-|<<|<>|<&|>&|>>|>\||<|>)|(&>>?))", re.A)
_DELIMITER = re.compile(r"""(?:'([^'\n]+)'|"([\w .-]+)"|\\?([\w.-]+))(?=[ \t\n;&|<>)])""")
_TEST_OPERATOR = re.compile(r"&&|\|\||[|()]|[<>](?!\()")
_HEAD_OPERATOR = re.compile(r"[;|()]")
_EVALUATING_TESTS = frozenset(("-eq", "-ne", "-lt", "-le", "-gt", "-ge", "-v"))
_HARMLESS_FILES = ("/dev/null", "/dev/stdout", "/dev/stderr")
# Ordinary word characters to bash, on which the grammar stumbles. `[` is a command like any other.
_STUMBLES = re.compile(r"(?<!<<)\\.|[^\t\n -~]|(?<![^\s;&|(])\[(?=\s)|(?<=[^\s$(])\$(?=[\s/])")
_PLAIN_SUBSTITUTION = re.compile(r"""\$\(([^()'"`\\#<{]*)\)""")


class Command(Struct, frozen=True):
    """A simple command. Without `words` it only assigns; a redirect is the words `>` and a path."""

    words: tuple[str, ...]
    # Each is `NAME=value`.
    variables: tuple[str, ...] = ()
    # The command that runs this one, such as `sudo`.
    wrapper: Command | None = None


class Findings:
    def __init__(self) -> None:
        self.commands: list[Command] = []
        # Ways in which the line could run commands that are hidden in data.
        self.doubts: list[str] = []
        # Why parts of the line could be any command at all.
        self.unknowns: list[str] = []
        self._deadline = time.thread_time() + MAX_SECONDS

    def is_late(self) -> bool:
        return time.thread_time() > self._deadline

    def check_time(self) -> None:
        if self.is_late():
            raise Unreadable(f"it takes over {MAX_SECONDS} seconds to parse")

    def add(self, command: Command) -> None:
        if len(self.commands) >= MAX_COMMANDS:
            raise Unreadable(f"it has over {MAX_COMMANDS:,} commands")
        self.commands.append(command)

    def read(self, script: str, wrapper: Command | None = None, depth: int = 0) -> None:
        if len(script) > MAX_LENGTH:
            raise Unreadable(f"it is too long (the limit is {MAX_LENGTH:,} characters)")
        if depth > MAX_NESTING:
            raise Unreadable(f"it nests over {MAX_NESTING} deep")
        if re.search(r"[\x00-\x04]", script):
            raise Unreadable("it holds a control character")
        try:
            _Script(script, self, wrapper, depth).read()
        except RecursionError:
            raise Unreadable(f"it nests over {MAX_NESTING} deep") from None


@cache
def _bash() -> Language:
    import tree_sitter_bash
    from tree_sitter import Language

    return Language(tree_sitter_bash.language())


def _parse(script: str, found: Findings) -> Node:
    from tree_sitter import Parser

    # One ASCII character for each of the script's, so that offsets agree.
    masked = _STUMBLES.sub(lambda m: m[0] if m[0] == "\\'" else "%" * len(m[0]), script)
    # The grammar keeps its open here-documents in a buffer of fixed size.
    if any(line.count("<<") > MAX_HEREDOCS for line in masked.split("\n")):
        raise Unreadable(f"it has over {MAX_HEREDOCS} here-documents on a line")
    source = masked.encode(errors="replace") + b"\n"
    # Ending the input is the way to stop the parser.
    tree = Parser(_bash()).parse(lambda at, _: b"" if found.is_late() else source[at : at + 4096])
    found.check_time()
    root = tree.root_node
    if root.has_error:
        raise Unreadable("it cannot be parsed as bash")
    return root


class _Script(WordReader):
    def __init__(self, text: str, found: Findings, wrapper: Command | None, depth: int) -> None:
        super().__init__(text)
        self._found = found
        self._wrapper = wrapper
        self._depth = depth
        self._root = _parse(text, found)
        self._words: list[str] = []
        self._variables: list[str] = []
        # After a redirect, bash knows no keywords until the next command.
        self._begun = False
        # The delimiter, whether it was quoted, and whether tabs are stripped.
        self._heredocs: list[tuple[str, bool, bool]] = []

    @cached_property
    def _ends(self) -> dict[tuple[int, str], int]:
        """From the start and kind of a construct to its end, or the end of its head."""
        ends = {}
        pending = [self._root]
        while pending:
            node = pending.pop()
            children = node.children
            pending += children
            end = node.end_byte
            if node.type in ("for_statement", "function_definition"):
                end = (node.child_by_field_name("body") or node).start_byte
            elif node.type in ("case_statement", "case_item"):
                end = next((c.end_byte for c in children if c.type in ("in", ")")), end)
            elif node.type == "c_style_for_statement":
                end = next(child.end_byte for child in children if child.type == "))")
            if children:
                # Inside quotes, a node's range can take in the blanks before it.
                start = node.start_byte
                while self.text[start : start + 1].isspace():
                    start += 1
                ends[start, node.type] = end
        return ends

    def _end_of(self, *kinds: str) -> int | None:
        return next(filter(None, (self._ends.get((self.at, kind)) for kind in kinds)), None)

    def read(self) -> None:
        while self.at < len(self.text):
            if self._space():
                continue
            if not self._begun and self._construct():
                continue
            if redirect := self.take(_REDIRECT):
                self._redirect(redirect[1] or redirect[2])
            elif operator := self.take(_OPERATOR):
                misplaced = self.sees("\\\n", "(") or self._words not in ([], ["time"])
                if operator[0] == "(" and misplaced:
                    raise self.unreadable()
                self._finish()
            else:
                self._command_word()
        self._finish()
        if self._heredocs:
            raise Unreadable("a here-document has no end")

    def _space(self) -> bool:
        self._found.check_time()
        if self.sees("\n"):
            self.at += 1
            self._finish()
            while self._heredocs:
                self._heredoc(*self._heredocs.pop(0))
            return True
        if self.take(_COMMENT):
            if self._depth and self.at == len(self.text):
                raise Unreadable("a comment hides the end of a substitution")
            return True
        return bool(self.take(_BLANKS))

    def _finish(self) -> None:
        if self._words or self._variables:
            self._add(*self._words, variables=tuple(self._variables))
        self._words, self._variables, self._begun = [], [], False

    def _add(self, *words: str, variables: tuple[str, ...] = ()) -> None:
        self._found.add(Command(words, variables, self._wrapper))

    def _command_word(self) -> None:
        start = self.at
        assigns = ASSIGNMENT.match(self.text, start)
        if assigns and not re.fullmatch(r"[\w\[\]+=$@-]+", assigns[0]):
            raise self.unreadable()
        declares = self._words[:1] in (["export"], ["local"], ["declare"], ["readonly"])
        word = self.word(expands=not assigns or bool(self._words and not declares))
        written = self.text[start : self.at].replace("\\\n", "")
        if assigns and self.sees("(") and (end := self._end_of("array")):
            state, self._words, self._variables = (self._words, self._variables), [], []
            opening = self.at
            self._data(end, _HEAD_OPERATOR)
            if "[" in self.text[opening:end]:
                self.doubt("an array's subscripts are evaluated")
            self._words, self._variables = state
            word += ONE
        elif self.sees("(") or (self.sees("<", ">") and re.fullmatch(r"\d+|\{.*\}", written)):
            # Such a word names the redirect's descriptor.
            raise self.unreadable()
        if self._words:
            self._words.append(word)
        elif assigns:
            self._variables.append(word)
        elif written in _JOINERS and not self._begun:
            return
        elif written in KEYWORDS or re.match(r"\w+(\[|\+?=)", written):
            self.at = start
            raise self.unreadable()
        else:
            self._words.append(word)
        self._begun = True

    def _construct(self) -> bool:
        """Pass over words that look like a command and are not, such as a loop's list."""
        if self.sees("((") and (end := self._end_of("compound_statement", "test_command")):
            self._arithmetic(end)
        elif end := self._end_of("c_style_for_statement"):
            self.at = self.text.index("((", self.at)
            self._arithmetic(end)
        elif end := self._end_of("case_item", "function_definition"):
            start = self.at
            words = self._data(end, _HEAD_OPERATOR)
            if len(words) > 1 + self.text.count("|", start, end) + (words[:1] == ["function"]):
                raise self.unreadable()
        elif end := self._end_of("for_statement", "case_statement"):
            keyword, name, *_ = *self._data(end, _HEAD_OPERATOR), ""
            if keyword not in ("for", "select", "case"):
                raise self.unreadable()
            if keyword != "case":
                self._add(variables=(f"{name}={ONE}",))
        elif self.sees("[[") and (end := self._end_of("test_command")):
            self._test(self._data(end, _TEST_OPERATOR))
        else:
            return False
        return True

    def _data(self, end: int, operators: re.Pattern[str]) -> list[str]:
        words = []
        while self.at < end:
            if not self._space() and not self.take(operators):
                words.append(self.word())
        if self.at != end:
            raise self.unreadable()
        return words

    def _test(self, words: list[str]) -> None:
        if words[0] != "[[" or words[-1] != "]]" or "]]" in words[:-1]:
            raise self.unreadable()
        for before, operator, after in zip(words, words[1:], words[2:], strict=False):
            if operator in _EVALUATING_TESTS and not (before + after).isdigit():
                self.doubt(f"`{operator}` in `[[ ]]` evaluates its operands")

    def _arithmetic(self, end: int) -> None:
        """Read from `((` to `end`."""
        inside = self.text[self.at + 2 : end - 2]
        depths = accumulate(1 if sign == "(" else -1 for sign in re.findall("[()]", inside))
        if self.text[end - 2 : end] != "))" or min(depths, default=0) < 0:
            raise self.unreadable()
        self.quoted(end=end)
        if not re.fullmatch(r"[\d\s()+*/%<>=!&|^~?:,-]*", inside):
            self.doubt("arithmetic on a variable evaluates its text")

    def _redirect(self, operator: str) -> None:
        self._begun = True
        if self.sees("\\\n"):
            raise self.unreadable()
        self.take(_BLANKS)
        if operator in ("<<", "<<-"):
            if not (name := self.take(_DELIMITER)):
                raise self.unreadable()
            quoted = name[0][0] in "'\"\\"
            self._heredocs.append((name[1] or name[2] or name[3], quoted, operator == "<<-"))
            return
        if self.sees("#"):
            raise self.unreadable()
        start = self.at
        target = self.word()
        if operator.endswith("&"):
            if re.fullmatch(r"[0-9]+-?|-", self.text[start : self.at]):
                return
            # Bash expands this name twice, and takes a leading `-` as a word of its own.
            if not re.fullmatch(r"[\w./][\w./-]*", target):
                raise self.unreadable()
        piped = self.text.startswith(("<(", ">("), start) and target == f"/dev/fd/{ONE}"
        if operator == "<<<" or piped or target in _HARMLESS_FILES:
            return
        if ">" in operator:
            self._add(">", target)
        elif target.startswith(("/dev/tcp/", "/dev/udp/")) or (
            has_hole(target) and "/dev/".startswith(re.split(f"[{ONE}{MANY}]", target)[0][:5])
        ):
            self._add("<", target)

    def _heredoc(self, delimiter: str, quoted: bool, strips_tabs: bool) -> None:
        line = ("^\t*" if strips_tabs else "^") + re.escape(delimiter)
        # Inside `$()`, bash also stops at a line such as `EOF)`.
        last = re.compile(line + r"(.*\).*)?$", re.M).search(self.text, self.at)
        if not last or last[1]:
            raise Unreadable("a here-document has no clear end")
        if not quoted:
            body = self.text[self.at : last.start()]
            if body.endswith("\\\n") or (
                "\\\n" in body and re.search(f"{line}($|.*\\))", body.replace("\\\n", ""), re.M)
            ):
                raise Unreadable("a here-document has no clear end")
            self.quoted(end=last.start())
        self.at = min(last.end() + 1, len(self.text))

    def substitution(self) -> None:
        if self.sees("$((") and (end := self._end_of("arithmetic_expansion")):
            self.at += 1
            self._arithmetic(end)
        elif self.sees("$((", "$(\\\n", "<((", ">(("):
            raise self.unreadable()
        elif plain := self.take(_PLAIN_SUBSTITUTION):
            self.nested(plain[1])
        elif end := self._end_of("command_substitution", "process_substitution"):
            self.nested(self.text[self.at + 2 : end - 1])
            self.at = end
        else:
            raise self.unreadable()

    def nested(self, script: str) -> None:
        self._found.read(script, self._wrapper, self._depth + 1)

    def doubt(self, reason: str) -> None:
        self._found.doubts.append(reason)
