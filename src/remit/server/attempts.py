"""What an interrupted or repeated request has done so far, read from its stored entries."""

from collections.abc import Sequence

from remit.core.events import FilesChanged, Refused, ToolFinished, TurnFinished
from remit.core.messages import AssistantMessage, Entry, ToolMessage
from remit.core.receipts import ReceiptCounter


def final_answer(entries: Sequence[Entry]) -> str | None:
    last = entries[-1] if entries else None
    if isinstance(last, AssistantMessage) and not (last.calls or last.stopped):
        return last.text
    return None


def count_stored(entries: Sequence[Entry], files_changed: Sequence[str] = ()) -> ReceiptCounter:
    """Count the events that stored messages stand for."""
    counter = ReceiptCounter()
    counter.count(FilesChanged(list(files_changed)))
    for entry in entries:
        if isinstance(entry, AssistantMessage) and not entry.stopped:
            counter.count(TurnFinished(entry.usage))
        elif isinstance(entry, ToolMessage):
            rule = entry.refused_by
            refusal = Refused(entry.name, entry.text, rule, "") if rule else None
            outcome = entry.content, None, entry.is_error, refusal
            counter.count(ToolFinished(entry.call_id, entry.name, *outcome, tool=entry.tool))
    return counter
