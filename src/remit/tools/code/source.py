"""One source file, parsed by tree-sitter: its definitions, their complexity, and its calls."""

import codecs
import re
import time
from bisect import bisect_right
from collections.abc import Iterable, Iterator
from functools import cache, cached_property
from importlib import import_module
from itertools import islice

import tree_sitter
from msgspec import Struct
from tree_sitter import Node, QueryCursor

from remit.context.session import CallContext
from remit.core.errors import ToolError
from remit.tools.code.languages import language_of
from remit.tools.files.fileio import open_readable

MAX_BYTES = 4 << 20
MAX_SECONDS = 5
# One call parses no more than this.
MAX_FILES = 1000
MAX_CALL_SECONDS = 5
# Queries slow down with the square of a tree's depth, so what lies deeper is not looked at.
MAX_DEPTH = 200
# These stand between a definition and the comment above it.
_WRAPPERS = {
    *("decorated_definition", "export_statement", "expression_statement", "ambient_declaration"),
    *("lexical_declaration", "variable_declaration"),
    *("type_declaration", "const_declaration", "var_declaration"),
}
_PRELUDES = {"comment", "line_comment", "block_comment", "attribute_item", "decorator"}


class Symbol(Struct):
    name: str
    # With what holds it, as in `Class.method`.
    full_name: str
    kind: str
    node: Node
    parent: Symbol | None
    depth: int

    @property
    def lines(self) -> tuple[int, int]:
        row, column = self.node.end_point
        return self.node.start_point[0] + 1, row + bool(column)


@cache
def _grammar(name: str) -> tree_sitter.Language:
    module, _, function = name.partition(":")
    return tree_sitter.Language(getattr(import_module(module), function)())


@cache
def _query(grammar: str, text: str) -> tree_sitter.Query:
    return tree_sitter.Query(_grammar(grammar), text)


class Source:
    def __init__(self, context: CallContext, path: str) -> None:
        language = language_of(path)
        if language is None:
            raise ToolError(
                f"{path} is not Python, JavaScript, TypeScript, Go or Rust. "
                "Use file_read or file_search."
            )
        with open_readable(context, path) as file:
            self.data = file.read(MAX_BYTES + 1).removeprefix(codecs.BOM_UTF8)
        if len(self.data) > MAX_BYTES - len(codecs.BOM_UTF8):
            raise ToolError(f"{path} is over {MAX_BYTES >> 20} MB, the most that is parsed.")
        if b"\0" in self.data:
            raise ToolError(f"{path} is binary or UTF-16, not UTF-8 text.")
        self.path = path
        self.language = language
        self._root = self._parse()

    def _parse(self) -> Node:
        # Recovering from errors can take minutes. Reading in pieces lets us stop, and lets other
        # threads run meanwhile.
        deadline = time.thread_time() + MAX_SECONDS

        def read(offset: int, _: object) -> bytes:
            return self.data[offset : offset + 4096] if time.thread_time() < deadline else b""

        tree = tree_sitter.Parser(_grammar(self.language.grammar)).parse(read)
        if time.thread_time() >= deadline:
            raise ToolError(f"{self.path} took over {MAX_SECONDS} s to parse. Use file_read.")
        return tree.root_node

    def _cursor(self, query: str) -> QueryCursor:
        cursor = QueryCursor(_query(self.language.grammar, query))
        cursor.set_max_start_depth(MAX_DEPTH)
        return cursor

    def _text(self, start: int, end: int) -> str:
        return self.data[start:end].decode(errors="replace")

    @cached_property
    def lines(self) -> list[str]:
        text = self._text(0, len(self.data)).replace("\r\n", "\n")
        return text.removesuffix("\n").split("\n") if text else []

    @cached_property
    def symbols(self) -> list[Symbol]:
        """In the order written."""
        found: dict[int, tuple[str, Node, list[str]]] = {}
        for _, captures in self._cursor(self.language.definitions).matches(self._root):
            named = [*captures.pop("owner", []), *captures.pop("name")]
            ((kind, (node,)),) = captures.items()
            # `const f = () => {}` is a variable too, but first a function.
            if kind != "variable" or node.start_byte not in found:
                found[node.start_byte] = (kind, node, [self._bare_name(n) for n in named])
        symbols: list[Symbol] = []
        for start, (kind, node, names) in sorted(found.items()):
            parent = _innermost(symbols[-1] if symbols else None, start)
            full_name = ".".join([parent.full_name, *names] if parent else names)
            depth = parent.depth + 1 if parent else 0
            symbols.append(Symbol(names[-1], full_name, kind, node, parent, depth))
        return symbols

    def _bare_name(self, node: Node) -> str:
        """`*Stack[T]` and `Stack<T>` are both `Stack`."""
        text = self._text(node.start_byte, node.end_byte)
        return re.split(r"[<\[]", text.lstrip("*&"), maxsplit=1)[0] or text

    def holder(self, node: Node) -> Symbol | None:
        index = bisect_right(self.symbols, node.start_byte, key=lambda s: s.node.start_byte)
        return _innermost(self.symbols[index - 1] if index else None, node.start_byte)

    def complexities(self) -> dict[int, int]:
        """Give each function, by its first byte, one more than the branches in it."""
        counts = {s.node.start_byte: 1 for s in self.symbols if s.kind == "function"}
        for branch in self._cursor(self.language.branches).captures(self._root).get("branch", []):
            if (holder := self.holder(branch)) and holder.kind == "function":
                counts[holder.node.start_byte] += 1
        return counts

    def calls(self, name: str) -> list[Node]:
        wanted = name.encode()
        nodes = self._cursor(self.language.calls).captures(self._root).get("call", [])
        found = (node for node in nodes if self.data[node.start_byte : node.end_byte] == wanted)
        return sorted(found, key=lambda node: node.start_byte)

    def signature(self, symbol: Symbol) -> str:
        node = symbol.node
        value = node.child_by_field_name("value") or node.child_by_field_name("right") or node
        body = node.child_by_field_name("body") or value.child_by_field_name("body")
        end = body.start_byte if body else node.end_byte
        text = self._text(node.start_byte, min(end, node.start_byte + 1000))
        # A Python body starts after the comments at its top.
        text = re.sub(r"\s+# .*", "", text) if body else text.partition("\n")[0]
        return " ".join(text.split()).rstrip(":;{ ")[:160]

    def first_line(self, symbol: Symbol) -> int:
        """Return where a definition starts, counting its comments and decorators."""
        node = symbol.node
        while (outer := node.parent) and outer.type in _WRAPPERS:
            if outer.type != "decorated_definition" and outer.start_point[0] < node.start_point[0]:
                break
            node = outer
        # In Python, a comment at the top of a block lies outside it.
        if outer and outer.type == "block" and outer.start_byte == node.start_byte:
            node = outer
        while (above := node.prev_named_sibling) and above.type in _PRELUDES:
            row, column = above.end_point
            before = self.data[above.start_byte - above.start_point[1] : above.start_byte]
            if row + bool(column) < node.start_point[0] or before.strip():
                break
            node = above
        return node.start_point[0] + 1

    def first_error(self) -> int | None:
        """Return the line of the first syntax error."""
        node = self._root
        while inner := next((child for child in node.children if child.has_error), None):
            node = inner
        return node.start_point[0] + 1 if self._root.has_error else None


def parse_each(context: CallContext, paths: Iterable[str]) -> Iterator[tuple[str, Source | None]]:
    """Parse files up to one call's limit. `None` is for a file that cannot be read."""
    deadline = time.thread_time() + MAX_CALL_SECONDS
    for path in islice(paths, MAX_FILES):
        try:
            source = Source(context, path)
        except OSError, ToolError:
            source = None
        yield path, source
        if time.thread_time() > deadline:
            return


def _innermost(symbol: Symbol | None, offset: int) -> Symbol | None:
    while symbol and symbol.node.end_byte <= offset:
        symbol = symbol.parent
    return symbol
