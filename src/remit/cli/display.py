"""Show a run's events: the answer on stdout, and progress on stderr."""

import sys
from typing import Any

import click

from remit.cli.output import one_line, safe, warn
from remit.core.events import (
    ChildEvent,
    Event,
    Notice,
    Receipt,
    Result,
    Started,
    TextDelta,
    ToolFinished,
    ToolStarted,
    TurnFinished,
)
from remit.core.messages import Usage, text_of
from remit.core.tool import to_json

WIDTH = 160
MAX_FILES_SHOWN = 20


class Display:
    """Plain text, for pipes and logs."""

    def __init__(self) -> None:
        self._line_open = False

    def __call__(self, event: Event) -> None:
        if isinstance(event, TextDelta):
            self.write(safe(event.text))
        elif isinstance(event, TurnFinished):
            self.end_text()
        elif isinstance(event, Result):
            self.end_text()
            self.note(describe_receipt(event.receipt, event.session_id), None)
            _flag(event.receipt)
        else:
            self._progress(event, "")

    def _progress(self, event: Event, agent: str) -> None:
        prefix = f"[{agent}] " if agent else ""
        if isinstance(event, ChildEvent):
            self._progress(event.event, f"{agent}/{event.agent_id}".lstrip("/"))
        elif isinstance(event, ToolStarted):
            self.note(one_line(f"{prefix}> {event.name} {_brief(event.arguments)}", WIDTH), "cyan")
        elif isinstance(event, ToolFinished) and event.is_error:
            width = WIDTH * (3 if event.refusal else 1)
            self.note(f"  {prefix}{one_line(text_of(event.content), width)}", "red")
        elif isinstance(event, Notice):
            self.note(prefix + event.text, "yellow")
        elif agent and isinstance(event, Started):
            self.note(f"{prefix}started as {event.profile}", None)
        elif agent and isinstance(event, Result):
            self.note(f"{prefix}{event.error or event.status}", "red" if event.error else None)

    def write(self, text: str) -> None:
        if text:
            sys.stdout.write(text)
            sys.stdout.flush()
            self._line_open = not text.endswith("\n")

    def end_text(self) -> None:
        if self._line_open:
            self.write("\n")

    def note(self, text: str, colour: str | None) -> None:
        click.secho(safe(text), fg=colour, dim=colour is None, err=True)


def show_notices(event: Event) -> None:
    """The display of a front with no model, whose output is the tool's or the command's own."""
    if isinstance(event, Notice):
        warn([event.text])
    elif isinstance(event, Result):
        _flag(event.receipt)


def _flag(receipt: Receipt) -> None:
    for line in receipt_warnings(receipt):
        click.secho(safe(line), fg="red", err=True)


def receipt_warnings(receipt: Receipt) -> list[str]:
    """What on a receipt needs the user's attention, a line for each."""
    lines = []
    if changed := ", ".join(receipt.protected_changed):
        lines.append(f"Check these, which configure agents or git: {changed}")
    if receipt.lost:
        lines.append(f"Undo cannot bring back: {_some(receipt.lost)}")
    waiting = "A subagent's changes are stored, and not applied: remit apply"
    return lines + [f"{waiting} {patch_id}" for patch_id in receipt.patches]


def describe_receipt(receipt: Receipt, session_id: str) -> str:
    """Calls, refusals and tokens include those of every subagent."""
    tree = [receipt]
    for each in tree:
        tree += each.children.values()
    files, tokens = receipt.files_changed, sum((each.tokens for each in tree), Usage())
    named = f" ({_some(files)})" if files else ""
    cached = f" ({tokens.cached:,} cached)" if tokens.cached else ""
    parts = [
        _count(sum(each.calls for each in tree), "call"),
        _count(sum(len(each.refusals) for each in tree), "refusal"),
        f"{_count(len(files), 'file')} changed{named}",
        *([_count(len(tree) - 1, "subagent")] if receipt.children else []),
        f"{tokens.input:,} tokens in{cached}, {tokens.output:,} out",
        *([_dollars(receipt.cost)] if receipt.cost else []),
        f"session {session_id}",
    ]
    return " | ".join(parts)


def _some(files: list[str]) -> str:
    return ", ".join(files[:MAX_FILES_SHOWN]) + (", …" if len(files) > MAX_FILES_SHOWN else "")


def _dollars(cost: float) -> str:
    return f"${cost:,.2f}" if cost >= 1 else f"${cost:.4f}" if cost >= 0.0001 else "under $0.0001"


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def _brief(arguments: Any) -> str:
    if not isinstance(arguments, dict):
        return str(arguments)
    return " ".join(
        f"{key}={to_json(value)[:WIDTH].decode(errors='ignore')}"
        for key, value in arguments.items()
    )
