"""Write CSV that a spreadsheet will not run. What came from a CSV file keeps its spelling."""

import csv
import io
import re
from collections.abc import Iterable, Iterator
from decimal import Decimal
from functools import cached_property
from itertools import chain, repeat
from typing import Any

from remit.core.errors import ToolError
from remit.tools.data.csv_format import MAX_COLUMNS, Layout, parse_delimiter
from remit.tools.data.csv_numbers import NUMBER
from remit.tools.data.json_format import (
    Document,
    Write,
    as_array,
    batches,
    decode,
    encode,
    is_array,
    items,
)

# The last four are the full-width signs, which East Asian spreadsheets also obey.
_FORMULA = re.compile(r"[\t\r]|[\s\ufeff]*[=+@\-\uff1d\uff0b\uff20\uff0d]")
_SIGNED_NUMBER = re.compile(r"[-+](\d[\d.,]*|\.\d+)([eE][-+]?\d+)?%?|-", re.A)


def write_csv(
    document: Document, write: Write, notes: list[str], delimiter: str, source: Layout
) -> None:
    """Write objects under a header of all their keys, and arrays as plain rows."""
    # The header needs every row's keys. Rows wait encoded, which takes far less memory.
    waiting = list(batches(items(document)))
    columns = _columns(chain.from_iterable(map(decode, map(as_array, waiting))))
    if not is_array(document):
        _refuse_wrapped_rows(columns)
    writer = _Writer(parse_delimiter(delimiter) or source.delimiter, source, list(columns))
    if writer.has_source_delimiter:
        write(source.preamble.encode())
    else:
        write(("\ufeff" * source.preamble.startswith("\ufeff")).encode())
    # Spreadsheets save empty columns to the right of a table.
    margin = source.header[len(source.names) :] if list(columns) == source.names else []
    if columns:
        spelled = dict(zip(source.names, source.header, strict=False))
        write(writer.text([[*(spelled.get(name, name) for name in columns), *margin]]))
    for batch in map(decode, map(as_array, waiting)):
        if columns:
            batch = (chain(map(row.get, columns), margin) for row in batch)
        write(writer.text(batch))
    if writer.guarded:
        notes.append(f"Cells that would be formulas got a leading ': {writer.guarded:,}.")


def _columns(rows: Iterable[Any]) -> dict[str, Any]:
    """Return every key of the rows, with one of its values."""
    columns: dict[str, Any] = {}
    kinds = set()
    for row in rows:
        kinds.add(type(row))
        if isinstance(row, dict):
            columns.update(row)
    if kinds - {dict} and kinds - {list}:
        raise ToolError(
            "CSV needs an array of objects, or an array of arrays. In jq, give the rows "
            "themselves, as map({a, b}) does, not @csv."
        )
    if len(columns) > MAX_COLUMNS:
        raise ToolError(f"The rows have over {MAX_COLUMNS:,} different keys, which is the limit.")
    return columns


def _refuse_wrapped_rows(only_row: dict[str, Any]) -> None:
    for key, value in only_row.items():
        if isinstance(value, list) and value and isinstance(value[0], dict | list):
            raise ToolError(
                f"The input is one object, with rows under {key[:40]!r}. Pick them with "
                "json_transform, or put the object in an array to write it as one row."
            )


class _Writer:
    def __init__(self, delimiter: str, source: Layout, columns: list[str]) -> None:
        self.guarded = 0
        self._source, self._columns = source, columns
        self.has_source_delimiter = delimiter == source.delimiter
        self._delimiter, self._line_end = delimiter, source.line_end
        self._source_rows = source.rows if self.has_source_delimiter else {}
        self._source_cells = set(chain.from_iterable(source.rows))
        # jq spells a number as `Decimal` does, so 1e-05 comes back as 0.00001.
        self._spellings = {
            from_jq: cell
            for cell in filter(NUMBER.fullmatch, self._source_cells)
            if (from_jq := str(Decimal(cell))) not in self._source_cells
        }

    def text(self, rows: Iterable[Iterable[Any]]) -> bytes:
        output = io.StringIO()
        write_row = csv.writer(
            output, delimiter=self._delimiter, lineterminator=self._line_end
        ).writerow
        for row in rows:
            # Most cells start with a letter or a digit, and need no closer look.
            cells = [v if type(v) is str and v[:1].isalnum() else self._cell(v) for v in row]
            if self._source_rows and (untouched := self._source_rows.get(tuple(cells))):
                output.write(untouched + self._line_end)
            elif len(cells) > 1 and self._quoted:
                output.write(self._delimiter.join(self._with_quotes(cells)) + self._line_end)
            else:
                write_row(cells)
        return output.getvalue().encode()

    @cached_property
    def _quoted(self) -> set[tuple[str, str]]:
        """The column and text of each cell that had quotes. Some readers take those for text."""
        quoted = set()
        for cells, text in self._source_rows.items():
            at = 0
            for name, cell in zip(self._source.names if '"' in text else (), cells, strict=False):
                if text.startswith('"', at):
                    quoted.add((name, cell))
                    at += cell.count('"') + 2
                at += len(cell) + 1
        return quoted

    def _with_quotes(self, cells: list[str]) -> Iterator[str]:
        for name, cell in zip(chain(self._columns, repeat("")), cells, strict=False):
            needed = any(mark in cell for mark in (self._delimiter, '"', "\r", "\n"))
            yield (
                '"' + cell.replace('"', '""') + '"'
                if needed or (name, cell) in self._quoted
                else cell
            )

    def _cell(self, value: Any) -> str:
        if not isinstance(value, str):
            text = "" if value is None else encode(value).decode()
            return self._spellings.get(text, text)
        is_formula = _FORMULA.match(value) and not _SIGNED_NUMBER.fullmatch(value)
        if is_formula and value not in self._source_cells:
            self.guarded += 1
            return "'" + value
        return value
