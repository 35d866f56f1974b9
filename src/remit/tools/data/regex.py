"""Search and replace with RE2, whose search takes time in proportion to the text."""

import re
from collections.abc import Iterator
from typing import Any, BinaryIO

import re2

from remit.core.errors import ToolError
from remit.tools.data.json_format import Write, encode, read_utf8

_BOM = b"\xef\xbb\xbf"
_ESCAPES = {"n": b"\n", "t": b"\t", "r": b"\r", "\\": b"\\", "$": b"$"}


class Search:
    def __init__(self, pattern: str, file: BinaryIO) -> None:
        options = re2.Options()
        options.log_errors = False
        try:
            self._regex = re2.compile(b"(?m)" + pattern.encode(), options)
        except re2.error as error:
            problem = error.args[0].decode(errors="replace").replace("(?m)", "", 1)
            raise ToolError(
                f"Invalid regex: {problem}. RE2 has no lookaround and no backreferences."
            ) from None
        self._names = {name.decode(): number for name, number in self._regex.groupindex.items()}
        data = read_utf8(file)
        self._bom = _BOM if data.startswith(_BOM) else b""
        # `$` and `.` know only line feeds, so a file with other line ends is searched with those.
        self._line_end = b""
        if "\\r" not in pattern and b"\r" in data and data.count(b"\r\n") == data.count(b"\n"):
            self._line_end = b"\r\n" if b"\n" in data else b"\r"
            data = data.replace(self._line_end, b"\n")
        self._data = data.removeprefix(_BOM)

    def _matches(self) -> Iterator[tuple[Any, int, int]]:
        """Yield each match with its start and end."""
        data, last_empty = self._data, -1
        for match in self._regex.finditer(data):
            start, end = match.span()
            if start == end:
                # The binding repeats empty matches, and finds them inside a character.
                if start == last_empty or (start < len(data) and data[start] & 0xC0 == 0x80):
                    continue
                if start == len(data) and data.endswith(b"\n"):
                    return  # No line follows the last line end.
                last_empty = start
            yield match, start, end

    def test(self) -> bool:
        return next(self._matches(), None) is not None

    def describe(self) -> Iterator[bytes]:
        """Yield a JSON object for each match."""
        data, line, counted = self._data, 1, 0
        groups = range(1, self._regex.groups + 1)
        for match, start, end in self._matches():
            line, counted = line + data.count(b"\n", counted, start), start
            texts: list[str | None] = [data[start:end].decode("utf-8", "replace")]
            for number in groups:
                start, end = match.span(number)
                texts.append(data[start:end].decode("utf-8", "replace") if start >= 0 else None)
            found: dict[str, Any] = {"line": line, "match": texts[0]}
            if self._names:
                found["named"] = {name: texts[number] for name, number in self._names.items()}
            if len(texts) - 1 > len(self._names):
                found["groups"] = texts[1:]
            yield encode(found)

    def replace(self, replacement: str, write: Write) -> int:
        """Write the text with each match replaced, and return how many there were."""
        template = self._template(replacement)

        def put(piece: bytes) -> None:
            if self._line_end:
                piece = piece.replace(b"\r\n", b"\n").replace(b"\n", self._line_end)
            write(piece)

        data, pending = self._data, bytearray(self._bom)
        count = done = 0
        for match, start, end in self._matches():
            pending += data[done:start]
            for part in template:
                pending += part if isinstance(part, bytes) else data[slice(*match.span(part))]
            count, done = count + 1, end
            if len(pending) > 1 << 14:
                put(bytes(pending))
                pending.clear()
        put(bytes(pending) + data[done:])
        return count

    def _template(self, replacement: str) -> list[bytes | int]:
        parts: list[bytes | int] = []
        groups = {*self._names, *map(str, range(1, self._regex.groups + 1))}
        for index, piece in enumerate(re.split(r"\\([0-9ntr\\$]|g<\w{1,100}>)", replacement)):
            # Other regex dialects write a group this way. Taken as text, it would lose the group.
            for group in groups.intersection(re.findall(r"\$[{<]?(\d|\w+)", piece)):
                raise ToolError(f"Write \\g<{group}> for the group, or \\$ for a dollar sign.")
            if index % 2 == 0 or piece in _ESCAPES:
                parts.append(_ESCAPES[piece] if index % 2 else piece.encode())
                continue
            name = piece.removeprefix("g<").removesuffix(">")
            number = int(name) if name.isdecimal() else self._names.get(name, -1)
            if not 0 <= number <= self._regex.groups:
                raise ToolError(f"The replacement has \\{piece}, but there is no such group.")
            parts.append(number)
        return [part for part in parts if part != b""]
