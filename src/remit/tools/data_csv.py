"""Read CSV as spreadsheets save it, and write CSV that a spreadsheet will not run."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from typing import Any, BinaryIO

from remit.core.errors import ToolError
from remit.tools.data_doubts import Doubts, Row
from remit.tools.data_json import (
    Document,
    Write,
    as_array,
    batches,
    decode,
    encode,
    is_array,
    items,
)

MAX_CELL = 16 << 20
MAX_COLUMNS = 20_000
_SAMPLE_LINES = 50
# The last four are the full-width signs, which East Asian spreadsheets also obey.
_FORMULA = re.compile(r"[\t\r]|[\s\ufeff]*[=+@\-\uff1d\uff0b\uff20\uff0d]")
_NUMBER = re.compile(r"[-+](\d[\d.,]*|\.\d+)([eE][-+]?\d+)?%?|-", re.A)


def parse_delimiter(delimiter: str) -> str:
    delimiter = "\t" if delimiter in ("\\t", "tab") else delimiter
    if len(delimiter) > 1 or delimiter in ('"', "\r", "\n"):
        raise ToolError("The delimiter must be one character, and not a quote or a line break.")
    return delimiter


def read_csv(
    file: BinaryIO, notes: list[str], *, delimiter: str, header: bool, skip: int, encoding: str
) -> Iterator[bytes]:
    """Yield each row as a JSON object, or as an array if there is no header. Cells stay text."""
    csv.field_size_limit(MAX_CELL)
    try:
        text = io.TextIOWrapper(file, encoding or "utf-8", newline="")
    except LookupError, ValueError:
        raise ToolError(f"{encoding!r} is not an encoding. Try cp1252 or utf-16.") from None
    try:
        lines = islice(_lines(text), skip, None)
        sample = list(islice(lines, _SAMPLE_LINES))
        if sample and (declared := re.fullmatch(r'"?sep=(.)"?\s*', sample[0], re.I)):
            sample[0], delimiter = "\n", delimiter or declared[1]
        delimiter = parse_delimiter(delimiter) or _find_delimiter(sample, header)
        rows = _rows(chain(sample, lines), delimiter, _is_padded(sample, delimiter), skip)
        yield from _objects(rows, notes) if header else (encode(row) for _, _, row in rows)
    except UnicodeError:
        raise _wrong_encoding(encoding) from None
    finally:
        text.close()


def _wrong_encoding(encoding: str) -> ToolError:
    return ToolError(
        f"The file is not {encoding or 'UTF-8'} text. Give csv_parse its `encoding`: "
        "Excel saves CSV as cp1252 in Western Europe and America, and Unicode Text as utf-16."
    )


def _lines(text: io.TextIOWrapper) -> Iterator[str]:
    line = text.readline(MAX_CELL).removeprefix("\ufeff")
    if "\0" in line:
        raise _wrong_encoding(text.encoding)
    while line:
        if len(line) >= MAX_CELL - 1:
            raise ToolError(f"A line is over {MAX_CELL >> 20} MB, which is the limit.")
        yield line
        line = text.readline(MAX_CELL)


def _find_delimiter(sample: list[str], header: bool) -> str:
    """Choose the one that splits the most rows evenly. Commas lose ties, as in `1,5;2,5`."""

    def score(delimiter: str) -> tuple[int, int]:
        widths = [len(row) for row in csv.reader(sample, delimiter=delimiter) if row]
        common = Counter(width for width in widths if width > 1).most_common(1)
        if not common:
            return 0, 0
        width, count = common[0]
        # Under a header of one cell, a rare `;` or `|` is part of the text.
        if delimiter != "," and widths[0] == 1 and count * 2 <= len(widths):
            return 0, 0
        return count, width if header else 0

    scores = {delimiter: score(delimiter) for delimiter in "\t;|,"}
    best = max(scores, key=scores.__getitem__)
    return best if scores[best][0] else ","


def _is_padded(sample: list[str], delimiter: str) -> bool:
    first = next((line for line in sample if line.strip()), "")
    return 0 < first.count(delimiter) == first.count(delimiter + " ")


def _rows(lines: Iterator[str], delimiter: str, padded: bool, skipped: int) -> Iterator[Row]:
    """Yield the rows that are not blank."""
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=padded, strict=True)
    line, gap = skipped + 1, 0
    try:
        for row in reader:
            if row and (row[0].strip() or "".join(row).strip("\x1a \t\xa0")):
                yield line, gap, row
                gap = 0
            else:
                gap += 1
            line = skipped + reader.line_num + 1
    except csv.Error as error:
        problem = "a quote is not closed" if "end of data" in str(error) else str(error)
        raise ToolError(
            f"Invalid CSV in the row at line {line}: {problem}. "
            "A quote inside a quoted cell must be doubled."
        ) from None


def _objects(rows: Iterator[Row], notes: list[str]) -> Iterator[bytes]:
    start = list(islice(rows, _SAMPLE_LINES))
    if not start:
        return
    names = _names(start, notes)
    doubts = Doubts(start, notes)
    width, (first_name, *other_names) = len(names), start[0][2]
    first_names = (first_name, "\ufeff" + first_name)
    found: dict[str, str] = {}
    for row in chain(start[1:], rows):
        line, _, cells = row
        # Files joined end to end repeat the header, perhaps with its byte-order mark.
        if cells[0] in first_names and other_names and cells[1:] == other_names:
            doubts.note_once("Repeats of the header were left out", line)
            continue
        doubts.look_at(row)
        if len(cells) < width:
            doubts.note_once("Short rows were padded with empty cells", line)
            cells = cells + [""] * (width - len(cells))
        elif len(cells) > width and "".join(cells[width:]).strip():
            advice = doubts.second_table or (
                "Quote cells that hold the delimiter, or give csv_parse `delimiter`, `skip` or "
                "header=false."
            )
            raise ToolError(
                f"Line {line} has {len(cells)} cells, but the header has {width}. {advice}"
            )
        found.update(zip(names, cells))  # noqa: B905 (any keyword makes `zip` slow)
        yield encode(found)
    doubts.finish()


def _names(start: list[Row], notes: list[str]) -> list[str]:
    filled = [max((n + 1 for n, c in enumerate(row) if c.strip()), default=0) for *_, row in start]
    line, _, cells = start[0]
    if len(cells) > MAX_COLUMNS:
        raise ToolError(f"The header has over {MAX_COLUMNS:,} columns, which is the limit.")
    usual = Counter(filled[1:] or filled).most_common(1)[0][0]
    if filled[0] < usual and filled[0] <= 2 and (filled[0] == 1 or usual > 3):
        first = next(at for (at, *_), n in zip(start, filled, strict=True) if n >= usual)
        raise ToolError(
            f"Line {line} ({cells[0][:40]!r}) is narrower than the table, like a title or a table "
            f"of its own. If the header is line {first}, give csv_parse skip={first - 1}; else "
            "set `delimiter`, or header=false."
        )
    names: dict[str, None] = {}
    # Spreadsheets save empty columns to the right of a table.
    for number, cell in enumerate(cells[: max(filled)], 1):
        name = cell.strip()
        while not name or name in names:
            name = f"{name or 'column'}_{number}"
        if name != cell.strip() and len(notes) < 10:
            notes.append(f"Column {number} has no name of its own, so it is called {name}.")
        names[name] = None
    return list(names)


def write_csv(document: Document, write: Write, notes: list[str], delimiter: str) -> None:
    """Write objects under a header of all their keys, and arrays as plain rows."""
    # The header needs every row's keys. Rows wait encoded, which takes far less memory.
    waiting = list(batches(items(document)))
    columns: dict[str, Any] = {}
    kinds = set()
    for row in chain.from_iterable(map(decode, map(as_array, waiting))):
        kinds.add(type(row))
        if isinstance(row, dict):
            columns.update(row)
    if kinds - {dict} and kinds - {list}:
        raise ToolError(
            "CSV needs an array of objects, or an array of arrays. In jq, give the rows "
            "themselves, as map({a, b}) does, not @csv."
        )
    if not is_array(document) and any(isinstance(value, list) for value in columns.values()):
        notes.append("The input is one object, so it is one row. json_transform can pick an array.")
    if len(columns) > MAX_COLUMNS:
        raise ToolError(f"The rows have over {MAX_COLUMNS:,} different keys, which is the limit.")
    guarded = 0
    suspect = _FORMULA.match

    def cell(value: Any) -> str:
        nonlocal guarded
        if not isinstance(value, str):
            return "" if value is None else encode(value).decode()
        if suspect(value) and not _NUMBER.fullmatch(value):
            guarded += 1
            return "'" + value
        return value

    def cells(values: Iterable[Any]) -> list[str]:
        # Most cells start with a letter or a digit, and need no closer look.
        return [v if type(v) is str and v[:1].isalnum() else cell(v) for v in values]

    def put(rows: Iterable[Iterable[Any]]) -> None:
        csv.writer(text := io.StringIO(), delimiter=delimiter).writerows(map(cells, rows))
        write(text.getvalue().encode())

    delimiter = parse_delimiter(delimiter) or ","
    if columns:
        put([columns])
    for batch in map(decode, map(as_array, waiting)):
        put(map(row.get, columns) if dict in kinds else row for row in batch)
    if guarded:
        notes.append(f"Cells that would be formulas got a leading ': {guarded:,}.")
