"""Point out what would give a wrong answer unnoticed. Only a person could be sure, so none is
corrected."""

import re
from collections.abc import Iterator

# The line on which a row starts, the number of blank rows just above it, and its cells.
type Row = tuple[int, int, list[str]]

_FIGURE = re.compile(r"\W{0,3}\d[\d\s.,:/'-]*\W{0,3}")
_YEAR = re.compile(r"(19|20)\d\d(-\d\d){0,2}")
_TOTAL = re.compile(
    r"\s*(?:(?:grand |sub[- ]?)?tota(?:ls?|le|al|ux)|sum|summe|gesamt|итого|合计|总计|合計)\b(.*)",
    re.I,
)
_NO_VALUE = re.compile(r"\W*(n\W?[ad]|nan|nil|none|null|unknown|tb[acd]|)\W*", re.I)
_SECOND_TABLE = (
    "Line {} {}, so a second table may start there. If it does, its rows do not belong under "
    "this header: save each table as a file of its own."
)
_ARITHMETIC = re.compile(r"\b(add|(min|max|sort)(_by)?)\b|[<>+]|[=!]=\s*-?\d")


class Doubts:
    """Watches a table's rows go by. `start` is its header and first rows."""

    def __init__(self, start: list[Row], notes: list[str]) -> None:
        self._start, self._notes = start, notes
        self._noted: set[str] = set()
        self._last = start[0]
        # Some programs put a blank row after every row.
        self._usual_gap = min((gap for _, gap, _ in start[1:3]), default=0)
        # To save time, one column of figures stands for all. -1 if there is none.
        amounts = (n for *_, cells in start[1:] for n, c in enumerate(cells) if _is_amount(c))
        self._figures_at = next(amounts, -1)
        self._last_with_figures: list[str] = []
        # What to say of a second table, if one may have started.
        self.second_table = ""
        notes += _about_header(start)
        notes += _about_neighbour(start)

    def note_once(self, kind: str, line: int) -> None:
        if kind not in self._noted:
            self._noted.add(kind)
            self._notes.append(f"{kind}, first at line {line}.")

    def look_at(self, row: Row) -> None:
        line, gap, cells = self._last = row
        # `Total` alone is a label. So is `Total sales`, in a row with gaps.
        total = _TOTAL.match(cells[0] or next(filter(None, cells)))
        sample = cells[self._figures_at] if 0 <= self._figures_at < len(cells) else ""
        if total and (not total[1].strip(" :") or "" in cells):
            self.note_once("Leave totals rows out of sums and counts: they are kept", line)
        elif self.second_table:
            # Only now that a row follows it, since a last row is more likely a footnote.
            if self.second_table not in self._notes:
                self._notes.append(self.second_table)
        elif gap > self._usual_gap and not any(map(_is_amount, cells)):
            self.second_table = _SECOND_TABLE.format(line, "follows a blank row")
        elif sample[-1:].isdigit() or (sample and _FIGURE.fullmatch(sample)):
            self._last_with_figures = cells
        elif sample and _is_header(cells, self._last_with_figures):
            self.second_table = _SECOND_TABLE.format(line, "has words in columns of numbers")

    def finish(self) -> None:
        line, _, cells = self._last
        others = [row for at, _, row in self._start[1:] if at != line]
        if others and not any(cells[1:]) and all(any(row[1:]) for row in others):
            self._notes.append(
                f"Line {line} ({cells[0][:40]!r}) looks like a footnote, and is kept as a row."
            )


def _is_amount(cell: str) -> bool:
    """A year or a date may name a column."""
    return bool(_FIGURE.fullmatch(cell)) and not _YEAR.fullmatch(cell.strip())


def _is_header(cells: list[str], above: list[str]) -> bool:
    """Tell whether a row has a word wherever one above it has a figure."""
    under = [cell for over, cell in zip(above, cells, strict=False) if _FIGURE.fullmatch(over)]
    return bool(under) and not any(_NO_VALUE.fullmatch(c) or _FIGURE.match(c) for c in under)


def _about_header(start: list[Row]) -> Iterator[str]:
    """Compare a table's first two rows with the columns of figures below them."""
    if len(start) < 3:
        return
    (line, _, header), (second_line, _, second), *body = start
    columns = zip(header, second, *(row for *_, row in body), strict=False)
    tops = [
        (name.strip(), cell.strip())
        for name, cell, *below in columns
        if any(below) and all(_FIGURE.fullmatch(each) for each in below if each)
    ]
    cells = [cell for _, cell in tops if cell]
    if cells and not any(map(_FIGURE.fullmatch, cells)):
        yield (
            f"Line {second_line} has text above columns of numbers, and is kept as a row. If it "
            f"is the header, give csv_parse skip={second_line - 1}; if it is units, drop it."
        )
    elif tops and all(_is_amount(name) for name, _ in tops):
        yield f"Line {line} is taken as the header. If it is data, give csv_parse header=false."


def _about_neighbour(start: list[Row]) -> Iterator[str]:
    """A spreadsheet may hold tables side by side, with an empty column between them."""
    used = {n for *_, cells in start for n, cell in enumerate(cells, 1) if cell.strip()}
    if used and (empty := set(range(min(used), max(used))) - used):
        yield f"Column {min(empty)} is empty, so a second table may stand to its right."


def about_query(query: str) -> Iterator[str]:
    """In jq, "10" + "9" is "109", and "9" > "10"."""
    if "tonumber" not in query and _ARITHMETIC.search(query):
        yield "CSV cells are strings, so they add and compare as text. For numbers use tonumber."
