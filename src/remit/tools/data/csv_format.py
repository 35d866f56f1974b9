"""Read CSV as spreadsheets save it."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterator
from itertools import chain, islice, tee
from typing import BinaryIO

from msgspec import Struct

from remit.core.errors import ToolError
from remit.tools.data.json_format import encode

MAX_CELL = 16 << 20
MAX_COLUMNS = 20_000
_SAMPLE_LINES = 50
_TOTAL = re.compile(
    r"\s*((grand |sub[- ]?)?total[es]?|sum|summe|gesamt|итого|合计|总计|合計)[\s:]*", re.I
)
# A year may name a column.
_NUMBER = re.compile(r"(?!(19|20)\d\d$)-?\d[\d.,]*")
_DIGIT = re.compile(r"\d")

# The line on which a row starts, the number of blank rows just above it, and its cells.
type Row = tuple[int, int, list[str]]


class Layout(Struct):
    """How a CSV file was written, so that a rewrite can change only what it means to."""

    delimiter: str = ","
    line_end: str = "\r\n"
    # A byte-order mark and a `sep=` line, if there were any.
    preamble: str = ""
    # The keys of a row, and the header's own cells, which may be blank, repeated or padded.
    names: list[str] = []
    header: list[str] = []
    # Each row's text, by its cells.
    rows: dict[tuple[str, ...], str] = {}


class Table(Struct):
    # Empty if there is no header.
    names: list[str]
    rows: Iterator[list[str]]
    delimiter: str


def parse_delimiter(delimiter: str) -> str:
    delimiter = "\t" if delimiter in ("\\t", "tab") else delimiter
    if len(delimiter) > 1 or delimiter in ('"', "\r", "\n"):
        raise ToolError("The delimiter must be one character, and not a quote or a line break.")
    return delimiter


def read_csv(
    file: BinaryIO,
    notes: list[str],
    layout: Layout | None,
    *,
    delimiter: str,
    header: bool,
    skip: int,
    encoding: str,
    as_is: bool,
) -> Table:
    """Read rows as they are asked for. `layout`, if there is one, is filled in meanwhile."""
    csv.field_size_limit(MAX_CELL)
    lines = islice(_lines(file, encoding), skip, None)
    sample = list(islice(lines, _SAMPLE_LINES)) or [""]
    first_line, sample[0] = sample[0], sample[0].removeprefix("\ufeff")
    if declared := re.fullmatch(r'"?sep=(.)"?\s*', sample[0], re.I):
        sample[0], delimiter = "\n", delimiter or declared[1]
    delimiter = parse_delimiter(delimiter) or _find_delimiter(sample, header)
    rows = _rows(chain(sample, lines), delimiter, _is_padded(sample, delimiter), skip, layout)
    start = list(islice(rows, _SAMPLE_LINES))
    names = _names(start, notes) if header and start else []
    if layout:
        layout.delimiter, layout.names = delimiter, names
        layout.header = start[0][2] if names else []
        layout.line_end = first_line[len(first_line.rstrip("\r\n")) :] or layout.line_end
        layout.preamble = first_line if declared else "\ufeff" * first_line.startswith("\ufeff")
    if not names:
        return Table([], (cells for _, _, cells in chain(start, rows)), delimiter)
    body: Iterator[Row] = chain(start[1:], rows)
    body = body if as_is else _only_data(start, body)
    return Table(names, _even(body, start[0], names, notes), delimiter)


def _wrong_encoding(encoding: str) -> ToolError:
    return ToolError(
        f"The file is not {encoding or 'UTF-8'} text. Give csv_parse its `encoding`: "
        "Excel saves CSV as cp1252 in Western Europe and America, and Unicode Text as utf-16."
    )


def _lines(file: BinaryIO, encoding: str) -> Iterator[str]:
    try:
        text = io.TextIOWrapper(file, encoding or "utf-8", newline="")
    except LookupError, ValueError:
        raise ToolError(f"{encoding!r} is not an encoding. Try cp1252 or utf-16.") from None
    with text:
        try:
            line = text.readline(MAX_CELL)
            if "\0" in line:
                raise _wrong_encoding(encoding)
            while line:
                if len(line) >= MAX_CELL - 1:
                    raise ToolError(f"A line is over {MAX_CELL >> 20} MB, which is the limit.")
                yield line
                line = text.readline(MAX_CELL)
        except UnicodeError:
            raise _wrong_encoding(encoding) from None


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


def _rows(
    lines: Iterator[str], delimiter: str, padded: bool, skipped: int, layout: Layout | None
) -> Iterator[Row]:
    """Yield the rows that are not blank."""
    lines, copies = tee(lines) if layout else (lines, iter(()))
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=padded, strict=True)
    line, gap = skipped + 1, 0
    try:
        for row in reader:
            if layout:
                text = "".join(islice(copies, skipped + reader.line_num + 1 - line))
                layout.rows[tuple(row)] = text.rstrip("\r\n")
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


def _only_data(start: list[Row], body: Iterator[Row]) -> Iterator[Row]:
    """Refuse a row that would make a sum or a count wrong if it were taken for data."""

    def refusal(line: int, problem: str, advice: str = "Remove it") -> ToolError:
        return ToolError(f"Line {line} {problem}. {advice}, or give as_is=true to read it anyway.")

    def has_digit(cells: list[str]) -> bool:
        return bool(_DIGIT.search("".join(cells)))

    (header_line, _, header), *sample = start
    under_header = zip(header, sample[0][2] if sample else (), strict=False)
    numbers = [name for name, cell in under_header if _NUMBER.fullmatch(cell)]
    if numbers and all(map(_NUMBER.fullmatch, numbers)):
        problem = f"has the number {numbers[0][:40]} where a column's name belongs"
        raise refusal(header_line, problem, "If it is data, give csv_parse header=false")
    # Some programs put a blank row after every row.
    usual_gap = min((gap for _, gap, _ in sample[:2]), default=0)
    has_numbers = sum(has_digit(cells) for *_, cells in sample) > max(len(sample) / 2, 1)
    if has_numbers and [at for at, _, cells in sample if not has_digit(cells)] == [sample[0][0]]:
        problem = "alone has no number, like a second header or a row of units"
        raise refusal(
            sample[0][0], problem, f"If it is the header, give csv_parse skip={sample[0][0] - 1}"
        )
    for row in body:
        line, gap, cells = row
        if _TOTAL.fullmatch(label := cells[0] or next(filter(None, cells))) and has_digit(cells):
            raise refusal(line, f"is labelled {label.strip()!r}, so sums would count it twice")
        if gap > usual_gap and has_numbers and cells != header and not has_digit(cells):
            raise refusal(line, "follows a blank row and has no number, like a second table")
        yield row


def _even(
    body: Iterator[Row], header: Row, names: list[str], notes: list[str]
) -> Iterator[list[str]]:
    """Yield rows that have a cell for each name, and nothing but blanks beyond those."""
    noted: set[str] = set()

    def note_once(what: str, line: int) -> None:
        if what not in noted:
            noted.add(what)
            notes.append(f"{what}, first at line {line}.")

    width, (first_name, *other_names) = len(names), header[2]
    first_names = (first_name, "\ufeff" + first_name)
    for line, _, cells in body:
        # Files joined end to end repeat the header, perhaps with its byte-order mark.
        if cells[0] in first_names and other_names and cells[1:] == other_names:
            note_once("Repeats of the header were left out", line)
            continue
        if len(cells) < width:
            note_once("Short rows were padded with empty cells", line)
            cells = cells + [""] * (width - len(cells))
        elif len(cells) > width and "".join(cells[width:]).strip():
            raise ToolError(
                f"Line {line} has {len(cells)} cells, but the header has {width}. Quote cells "
                "that hold the delimiter, or give csv_parse `delimiter`, `skip` or header=false."
            )
        yield cells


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


def encode_rows(table: Table) -> Iterator[bytes]:
    """Yield each row as a JSON object of strings, or as an array if there is no header."""
    if not table.names:
        yield from map(encode, table.rows)
    row: dict[str, str] = {}
    for cells in table.rows:
        row.update(zip(table.names, cells))  # noqa: B905 (any keyword makes `zip` slow)
        yield encode(row)
