"""Read and write JSON. Data passes between formats as JSON bytes, so numbers keep their digits."""

import codecs
import re
from collections.abc import Callable, Iterable, Iterator
from itertools import accumulate, islice
from typing import Any, BinaryIO

import msgspec
from msgspec import Raw

from remit.core.errors import ToolError

MAX_DEPTH = 200
_CHUNK = 1 << 20

# One JSON value, or the items of one array as they are read. An item is `Raw` if it is laid out
# as the input had it, and `bytes` if it is compact.
type Document = bytes | Iterator[bytes | Raw]
type Write = Callable[[bytes], object]

encode = msgspec.json.encode
decode = msgspec.json.Decoder(float_hook=Raw).decode
_NOT_STRUCTURE = bytes(set(range(256)) - set(b'"[]{}'))
_ESCAPED_MARK = re.compile(rb'\\[\\"]')
# Each matches a string too, and what is not closed, so that the search goes on after them.
_STRING = rb'"(?:[^"\\]++|\\.)*+"?'
_COMMENT = re.compile(_STRING + rb"|(//[^\r\n]*|/\*.*?\*/)|/\*.*", re.S)
_TRAILING_COMMA = re.compile(_STRING + rb"|[\[{]\s*+,|(,)(?=\s*+[\]}])", re.S)
_STEPS = {ord("["): 1, ord("{"): 1, ord("]"): -1, ord("}"): -1}


def read_utf8(file: BinaryIO) -> bytes:
    data = file.read()
    if b"\0" in data:
        raise ToolError("The input is UTF-16 or binary. It must be UTF-8 text.")
    at = 0
    try:
        # Piece by piece, since the whole text can take four times the memory of its bytes.
        while at < len(data):
            end = at + _CHUNK
            at += codecs.utf_8_decode(data[at:end], "strict", end >= len(data))[1]
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, at + error.start) + 1
        raise ToolError(f"Line {line} is not UTF-8. Save the file as UTF-8.") from None
    return data


def too_deep() -> ToolError:
    return ToolError(f"The data nests more than {MAX_DEPTH} levels deep, which is the limit.")


def check_depth(data: bytes) -> None:
    """Count brackets outside strings, before any recursive parser sees them."""
    if len(data) <= MAX_DEPTH:
        return
    if b"\\" in data:
        data = _ESCAPED_MARK.sub(b"", data)
    depth, in_string = 0, False
    for start in range(0, len(data), _CHUNK):
        marks = data[start : start + _CHUNK].translate(None, _NOT_STRUCTURE)
        parts = marks.replace(b'""', b"").split(b'"')
        brackets = b"".join(parts[in_string::2])
        depths = list(accumulate(map(_STEPS.__getitem__, brackets), initial=depth))
        if max(depths) > MAX_DEPTH:
            raise too_deep()
        depth, in_string = depths[-1], in_string ^ (len(parts) % 2 == 0)


def read_json(file: BinaryIO, notes: list[str], *, lines: bool, in_place: bool) -> Document:
    """Read one value. JSON Lines, or any run of values, is read as an array."""
    data = read_utf8(file).removeprefix(b"\xef\xbb\xbf").rstrip()
    try:
        values = _values(data)
    except msgspec.DecodeError:
        data = _without_comments(data, in_place).rstrip()
        try:
            values = _values(data)
        except msgspec.DecodeError as error:
            raise _malformed(data, str(error)) from None
        notes.append("Comments or trailing commas, which strict JSON forbids, were left out.")
    if not data and not lines:
        raise ToolError("The input is empty, which is not valid JSON.")
    if len(values) == 1 and not lines:
        return data.lstrip()
    return iter(values)


def _values(data: bytes) -> list[Raw]:
    check_depth(data)
    return msgspec.json.Decoder(Raw).decode_lines(data)


def _without_comments(data: bytes, in_place: bool) -> bytes:
    """Turn comments and trailing commas into spaces, so that an error's place stays right."""

    def blank(found: re.Match[bytes]) -> bytes:
        return re.sub(rb"[^\r\n]", b" ", found[0]) if found[1] else found[0]

    plain = _COMMENT.sub(blank, data)
    if in_place and plain != data:
        raise ToolError(
            "Rewriting the file would lose its comments. Use file_edit, or save to another path."
        )
    return _TRAILING_COMMA.sub(blank, plain)


def _malformed(data: bytes, problem: str) -> ToolError:
    found = re.fullmatch(r"JSON is malformed: (.*) \(byte (\d+)\)", problem)
    if not found:
        return ToolError("Invalid JSON: it ends too early. A bracket or a quote is not closed.")
    problem, at = found[1], int(found[2])
    start = data.rfind(b"\n", 0, at) + 1
    near = data[max(start, at - 30) : at + 30].decode(errors="ignore").splitlines()[:1]
    if data.startswith((b"/*", b"#"), at):
        problem = "a comment starts with //, or stands between /* and */"
    elif data.startswith(b"```", at):
        problem = "remove the Markdown fence"
    elif re.match(rb"NaN|-?Infinity", data[at : at + 9]):
        problem = "JSON has no NaN or Infinity"
    line = data.count(b"\n", 0, at) + 1
    place = f"line {line}, column {at - start + 1}"
    return ToolError(f"Invalid JSON at {place}: {problem}. Near: {''.join(near).strip()}")


def whole(document: Document) -> bytes:
    if isinstance(document, bytes):
        return document
    return as_array(map(b",".join, batches(document)))


def as_array(values: Iterable[bytes | Raw]) -> bytes:
    return b"[%b]" % b",".join(values)


def is_array(document: Document) -> bool:
    return not isinstance(document, bytes) or document.startswith(b"[")


def items(document: Document) -> Iterator[bytes | Raw]:
    """Give an array's items, still encoded. Any other value is one item."""
    if not isinstance(document, bytes):
        return document
    if is_array(document):
        return iter(msgspec.json.decode(document, type=list[Raw]))
    return iter([Raw(document)])


def batches(values: Iterable[Any]) -> Iterator[list[Any]]:
    values = iter(values)
    while batch := list(islice(values, 200)):
        yield batch


def write_json(document: Document, write: Write, indent: int | None = None) -> None:
    """`indent` 0 is compact. With none, each item of an array is compact on its own line."""
    if indent is not None or not is_array(document):
        write(msgspec.json.format(whole(document), indent=indent or -1))
    else:
        lead = b"[\n"
        for batch in _compact_batches(document):
            write(lead + b",\n".join(batch))
            lead = b",\n"
        write(b"[]" if lead == b"[\n" else b"\n]")
    write(b"\n")


def write_lines(document: Document, write: Write) -> None:
    for batch in _compact_batches(document):
        write(b"\n".join(batch) + b"\n")


def _compact_batches(document: Document) -> Iterator[list[bytes]]:
    for batch in batches(items(document)):
        yield [msgspec.json.format(v, indent=-1) if type(v) is Raw else v for v in batch]
