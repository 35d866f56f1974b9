"""Give jq a CSV file's numbers as numbers, and stop it from taking text for one."""

import re
from typing import Any

from msgspec import Raw

from remit.tools.data.csv_format import Table
from remit.tools.data.json_format import encode

# JSON's form, so `007` and `+44` are text. So is `12E3`, which is more often a code.
NUMBER = re.compile(r"-?(0|[1-9]\d*)(\.\d+([eE][-+]?\d{1,3})?|[eE][-+]\d{1,3})?", re.A)
# Text that a person would read as a number or a date: `1,50`, `$5`, `12%` or `31/01/2024`.
_AMOUNT = re.compile(r"\W{0,3}\d[\d\s.,']*+\W{0,3}|\d\d?[-/ ](\d\d?|[A-Za-z]{3,9})[-/ ]\d{2,4}")
_THOUSANDS = re.compile(r"-?[1-9]\d{0,2}(\.\d{3})?|0")

# jq orders null before any number and any text after it, and adds and multiplies text, all
# without complaint. These definitions replace its own: an operator calls the function of its name.
_DEFINITIONS = r"""
.[1] as $_amounts | .[0] |
def _is_amount: type == "string" and $_amounts[.];
def _refuse: error("\(tojson) is text, because its column holds \($_amounts[.] | tojson), "
  + "which is not a plain number. "
  + "Clean such cells and use tonumber (strptime for dates), or use explode to order them as text");
def _checked: if type == "array" then map(_checked) elif _is_amount then _refuse end;
def _comparable($a; $b):
  if ($a | type) == "number" and ($b | type) == "number" then true
  elif $a == null or $b == null then false
  elif ($a | type) == ($b | type) then [$a, $b] | _checked | true
  else error("\($a | tojson) and \($b | tojson) cannot be compared. Use tonumber on text") end;
def _cell: if . == null then "" elif type == "number" then tostring end;
def _same($a; $b): $a == $b or (($a | type) != ($b | type) and ($a | _cell) == ($b | _cell));
def _lt($a; $b): _comparable($a; $b) and $a < $b;
def _le($a; $b): _comparable($a; $b) and $a <= $b;
def _sum($a; $b): if ($a | _is_amount) and ($b | _is_amount) then $a | _refuse else $a + $b end;
def _product($a; $b): ($a | _checked) * ($b | _checked);
def _add: map(if _is_amount then _refuse end) | add;
def _sort_by(f): sort_by(f | _checked);
def _max_by(f): max_by(f | _checked);
def _min_by(f): map(select([f] != [null])) | min_by(f | _checked);
def _equal($a; $b): _same($a; $b); def _notequal($a; $b): _same($a; $b) | not;
def _less($a; $b): _lt($a; $b); def _greater($a; $b): _lt($b; $a);
def _lesseq($a; $b): _le($a; $b); def _greatereq($a; $b): _le($b; $a);
def _plus($a; $b): _sum($a; $b); def _multiply($a; $b): _product($a; $b);
def IN(values): any(values == .; .);
def add: _add; def add(f): [f] | _add;
def sort_by(f): _sort_by(f); def sort: _sort_by(.);
def max_by(f): _max_by(f); def max: _max_by(.);
def min_by(f): _min_by(f); def min: _min_by(.);
"""


def for_jq(table: Table) -> tuple[str, bytes]:
    """Return what goes before a jq program, and the JSON that it then takes as its input."""
    columns: list[Any] = list(zip(*table.rows, strict=False))
    # For each such text, a cell that keeps its column from being numbers.
    amounts: dict[str, str] = {}
    for index, cells in enumerate(columns):
        if _holds_numbers(filled := set(cells) - {""}, table.delimiter):
            columns[index] = [Raw(cell) if cell else None for cell in cells]
        # Codes of one length, such as 007 and 120, are in order as text.
        elif not ("".join(filled).isdecimal() and len(set(map(len, filled))) == 1):
            odd = next((cell for cell in cells if cell and not NUMBER.fullmatch(cell)), None)
            odd = odd or next((cell for cell in cells if "." in cell), "")
            amounts |= dict.fromkeys(filter(_AMOUNT.fullmatch, filled), odd[:100])
    rows = (encode(dict(zip(table.names, row))) for row in zip(*columns))  # noqa: B905
    return _DEFINITIONS, b"[[%b],%b]" % (b",".join(rows), encode(amounts))


def _holds_numbers(cells: set[str], delimiter: str) -> bool:
    # Where semicolons separate cells, the point in 1.234 may mark thousands.
    if delimiter == ";" and all(map(_THOUSANDS.fullmatch, cells)) and "." in "".join(cells):
        return False
    return bool(cells) and all(map(NUMBER.fullmatch, cells))
