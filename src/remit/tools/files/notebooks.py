"""Show a Jupyter notebook as its cells' text, and find that text again in the notebook's JSON."""

import json
import re
from collections.abc import Iterator

import msgspec
from msgspec import Raw, Struct

from remit.tools.rows import clip

# The format lets any text be one string, or a list of its lines.
type _Text = str | list[str]


class _Output(Struct):
    text: _Text = ""
    data: dict[str, Raw] = {}
    ename: str = ""
    evalue: str = ""


class _Cell(Struct):
    cell_type: str
    source: _Text
    outputs: list[_Output] = []


class _Notebook(Struct):
    cells: list[_Cell]


def render(data: bytes | str) -> str | None:
    """Return `None` for what is not a notebook, such as one with a merge conflict in it."""
    try:
        return "".join(_pieces(msgspec.json.decode(data, type=_Notebook)))
    except msgspec.DecodeError, RecursionError, UnicodeError:
        return None


def _pieces(notebook: _Notebook) -> Iterator[str]:
    yield "[A notebook's cells. To read or edit its JSON, give encoding=utf-8.]\n"
    for number, cell in enumerate(notebook.cells, 1):
        yield f"[Cell {number}, {cell.cell_type}]\n{_joined(cell.source)}\n"
        for output in cell.outputs:
            kinds = "".join(f", {kind} left out" for kind in output.data if kind != "text/plain")
            if plain := output.data.get("text/plain"):
                text = _joined(msgspec.json.decode(plain, type=str | list[str]))
            else:
                text = f"{output.ename}: {output.evalue}" if output.ename else _joined(output.text)
            yield f"[Output{kinds}]\n{clip(text)}".removesuffix("\n") + "\n"


def _joined(text: _Text) -> str:
    return "".join(text).removesuffix("\n")


def as_stored(stored: str, old: str, new: str) -> tuple[str, str]:
    """Spell an edit of a cell's text as the JSON does. Any other edit is returned as it is."""
    # Jupyter writes each line of a cell as a string of its own.
    layout = re.search(r'"source": ?\[(\s*)"', stored)
    line_breaks = [f'\\n",{layout[1] or " "}"', '\\n","'] if layout else []
    # A cell's last line has no line end, though it is shown with one.
    ends_line = old.endswith("\n") and (new.endswith("\n") or not new)
    for before, after in [(old, new), (old[:-1], new[:-1])][: 1 + ends_line]:
        for line_break in [*line_breaks, "\\n"]:
            for only_ascii in (False, True):
                spelled = _spell(before, line_break.replace("\r", ""), only_ascii)
                if before and spelled in stored.replace("\r\n", "\n"):
                    return spelled, _spell(after, line_break, only_ascii)
    return old, new


def _spell(text: str, line_break: str, only_ascii: bool) -> str:
    lines = (json.dumps(line, ensure_ascii=only_ascii)[1:-1] for line in text.split("\n"))
    return line_break.join(lines)
