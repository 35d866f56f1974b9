"""Open a data job's files within the grant, and run it in a thread or in a worker process."""

import os
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

import msgspec

from remit.context.session import CallContext
from remit.core.calling import call_off_loop
from remit.core.errors import ToolError
from remit.core.tool import ToolResult
from remit.tools.data.job import Job, Outcome, perform
from remit.tools.data.process import Workers
from remit.tools.files.fileio import open_readable
from remit.tools.files.seen import refuse_if_changed, remember
from remit.tools.files.writing import atomic_writer, runs_to_completion

MAX_MEGABYTES = {"json": 512, "lines": 512, "csv": 4096, "yaml": 128, "text": 1024}
# Up to this size a job takes less time than starting a process would.
SMALL_BYTES = 32 << 10
_NOTE_ROOM = 1500
_FORMATS = {
    ".csv": "csv",
    ".tsv": "csv",
    ".yaml": "yaml",
    ".yml": "yaml",
    ".jsonl": "lines",
    ".ndjson": "lines",
}
# Any other name means JSON, but a file with one of these would only seem to be what it says.
_OTHER_FORMATS = (".xlsx", ".xls", ".ods", ".numbers", ".parquet", ".xml", ".toml", ".pdf", ".gz")


def format_of(path: str) -> str:
    return _FORMATS.get(Path(path).suffix.lower(), "json")


def _delimiter_for(path: str, save_to: str) -> str:
    """With none, the output has the input's delimiter, or else commas."""
    if save_to.lower().endswith(".tsv"):
        return "\t"
    return "," if path.lower().endswith(".tsv") and save_to.lower().endswith(".csv") else ""


async def run_job(
    context: CallContext, text: str | None, path: str, save_to: str = "", **options: Any
) -> ToolResult:
    """`options` are `Job`'s. A format that is not given follows the file's extension."""
    if (text and path) or (text is None and not path):
        raise ToolError("Give the input as either `text` or `path`.")
    for name in (path, save_to) if options.get("source") != "text" else ():
        if name.lower().endswith(_OTHER_FORMATS):
            raise ToolError(f"{name}: these tools read and write only JSON, CSV and YAML.")
    defaults: dict[str, Any] = {
        "in_place": bool(path and save_to) and context.readable(path) == context.writable(save_to),
        "source": format_of(path),
        "target": format_of(save_to),
        "output_delimiter": _delimiter_for(path, save_to),
        "room": max(context.session.output_limit - _NOTE_ROOM, 100),
    }
    given = {name: value for name, value in options.items() if value != "" or name == "query"}
    job = Job(text=text or "", **defaults | given)
    try:
        request = msgspec.json.encode(job)
    except UnicodeEncodeError:
        raise ToolError("An argument holds half of a surrogate pair, so it is not text.") from None
    notes: list[str] = []
    if save_to and not job.in_place:
        refuse_if_changed(context, context.writable(save_to))
    elif path and not save_to:
        remember(context, context.readable(path))
    with ExitStack() as files:
        source = files.enter_context(open_readable(context, path)) if path else None
        found = os.fstat(source.fileno()) if source else None
        size = len(request) + (found.st_size if found else 0)
        if size > (limit := MAX_MEGABYTES[job.source]) << 20:
            raise ToolError(f"{path or 'The text'} is over {limit:,} MB, the limit for its format.")
        output = None
        if save_to:
            made_from = found if job.in_place else None
            output = files.enter_context(
                atomic_writer(context, save_to, made_from=made_from, notes=notes)
            )
        if job.query is None and size <= SMALL_BYTES:
            outcome = await call_off_loop(perform, job, source, output)
        else:
            workers = await context.session.resource(Workers)
            outcome = await workers.run(request, source, output)
        if save_to:
            # Replacing the file may have to wait for a lock.
            await runs_to_completion(files.pop_all().close)()
    outcome.notes += notes
    return _result(outcome, job, save_to)


def _result(outcome: Outcome, job: Job, save_to: str) -> ToolResult:
    details = {"bytes": outcome.size, "complete": outcome.complete, "notes": outcome.notes}
    if save_to:
        summary = [f"Wrote {outcome.size:,} bytes to {save_to}.", *outcome.notes]
        return ToolResult(" ".join(summary), {**details, "path": save_to})
    text, notes = outcome.text, list(outcome.notes)
    if not outcome.complete:
        text = text[: end + 1] if (end := text.rfind("\n")) > len(text) // 2 else text
        rest = "json_transform with save_to" if job.target == "results" else "save_to"
        notes.append(f"This is only the start. Use {rest} to write it all to a file.")
    elif job.target in ("json", "verdict"):
        # A number too large for a float stays in the text alone.
        with suppress(msgspec.DecodeError):
            details["value"] = msgspec.json.decode(text)
    if job.target == "text" and outcome.complete and text:
        return ToolResult(text, details)
    lines = [text.rstrip("\r\n")] if text else []
    return ToolResult("\n".join(lines + [f"[{note}]" for note in notes]) or "[No output.]", details)
