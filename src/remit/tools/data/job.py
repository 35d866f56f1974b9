"""One data tool's work: read a format, perhaps run jq or a regex, and write a format."""

import io
from collections.abc import Iterator
from itertools import chain, islice
from typing import BinaryIO

import msgspec
from msgspec import Struct

from remit.core.errors import ToolError
from remit.tools.data import csv_format as data_csv
from remit.tools.data import json_format as data_json
from remit.tools.data.csv_format import Layout, Table
from remit.tools.data.json_format import Document, Write

SECONDS = 300
MAX_OUTPUT = 8 << 30


class Job(Struct, frozen=True, kw_only=True):
    # "json", "lines", "csv", "yaml"; or "text", which is what a regex reads.
    source: str
    # The same; or "results" for jq's own stream, or "verdict" for whether a regex matches.
    target: str
    # The input, if it is not a file.
    text: str = ""
    query: str | None = None
    pattern: str = ""
    replacement: str = ""
    indent: int | None = None
    delimiter: str = ""
    output_delimiter: str = ""
    header: bool = True
    skip: int = 0
    encoding: str = ""
    # Take every row of a CSV file for data, even one that looks like a total or a second table.
    as_is: bool = False
    # Whether the output replaces the input file.
    in_place: bool = False
    # Bytes of output that a result holds.
    room: int = 0


class Outcome(Struct):
    # The output, unless it went to a file.
    text: str = ""
    size: int = 0
    complete: bool = True
    notes: list[str] = []
    error: str = ""


class _Full(Exception):
    """The result has no room for more."""


def perform(job: Job, source: BinaryIO | None, output: BinaryIO | None) -> Outcome:
    """With no `output` file, stop as soon as the result is full."""
    outcome, kept = Outcome(), io.BytesIO()

    def write(data: bytes) -> None:
        outcome.size += len(data)
        if outcome.size > MAX_OUTPUT:
            raise ToolError(f"The output is over {MAX_OUTPUT >> 30} GB, which is the limit.")
        if output:
            output.write(data)
            return
        kept.write(data[: job.room - kept.tell()])
        if outcome.size > job.room:
            raise _Full

    try:
        _convert(job, source or io.BytesIO(job.text.encode()), write, outcome.notes)
    except _Full:
        outcome.complete = False
    except RecursionError:
        raise data_json.too_deep() from None
    except msgspec.DecodeError as error:
        raise ToolError(f"The data cannot be converted: {error}.") from None
    outcome.text = kept.getvalue().decode(errors="ignore")
    return outcome


def _convert(job: Job, source: BinaryIO, write: Write, notes: list[str]) -> None:
    layout = Layout()
    if job.source == "text":
        from remit.tools.data.regex import Search

        search = Search(job.pattern, source)
        if job.target == "verdict":
            write(b"true" if search.test() else b"false")
        elif job.target == "text":
            notes.append(f"Replacements: {search.replace(job.replacement, write):,}.")
        else:
            _write(job, search.describe(), write, notes, layout)
    elif job.query is None:
        _write(job, _read(job, source, notes, layout), write, notes, layout)
    elif job.target == "results":
        for result in _query(job, job.query, source, notes, layout):
            write(result + b"\n")
    else:
        results = _query(job, job.query, source, notes, layout)
        first = list(islice(results, 2))
        if job.in_place and first in ([], [b"null"], [b"[]"], [b"{}"]):
            raise ToolError("The query's result is empty, so the file was left alone.")
        _write(job, first[0] if len(first) == 1 else chain(first, results), write, notes, layout)


def _query(
    job: Job, query: str, source: BinaryIO, notes: list[str], layout: Layout
) -> Iterator[bytes]:
    from remit.tools.data.csv_numbers import for_jq
    from remit.tools.data.jq_program import run_jq

    if job.source != "csv":
        return run_jq(query, data_json.whole(_read(job, source, notes, layout)))
    prelude, data = for_jq(_read_table(job, source, notes, layout))
    return run_jq(query, data, prelude)


def _read_table(job: Job, source: BinaryIO, notes: list[str], layout: Layout) -> Table:
    return data_csv.read_csv(
        source,
        notes,
        layout if job.target == "csv" else None,
        delimiter=job.delimiter,
        header=job.header,
        skip=job.skip,
        encoding=job.encoding,
        as_is=job.as_is,
    )


def _read(job: Job, source: BinaryIO, notes: list[str], layout: Layout) -> Document:
    if job.source == "csv":
        return data_csv.encode_rows(_read_table(job, source, notes, layout))
    if job.source == "yaml":
        from remit.tools.data.yaml_format import read_yaml

        return read_yaml(source, notes, in_place=job.in_place)
    return data_json.read_json(source, notes, lines=job.source == "lines", in_place=job.in_place)


def _write(job: Job, document: Document, write: Write, notes: list[str], layout: Layout) -> None:
    if job.target == "csv":
        from remit.tools.data.csv_writing import write_csv

        write_csv(document, write, notes, job.output_delimiter, layout)
    elif job.target == "yaml":
        from remit.tools.data.yaml_format import write_yaml

        write_yaml(document, write)
    elif job.target == "lines":
        data_json.write_lines(document, write)
    else:
        data_json.write_json(document, write, job.indent)
