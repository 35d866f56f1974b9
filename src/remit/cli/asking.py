"""Put approvals and the model's questions to the person at the terminal."""

import asyncio
import os
import sys
import termios
from collections.abc import Awaitable

import click

from remit.cli.output import safe
from remit.core.errors import Refusal
from remit.core.events import Approval, Question
from remit.core.protocols import Answer, Approver, Asker
from remit.core.tool import to_json


def somebody_is_there() -> bool:
    """The prompt may come from a pipe, so it is the controlling terminal that counts."""
    if not sys.stderr.isatty():
        return False
    try:
        return os.tcgetpgrp(sys.stderr.fileno()) == os.getpgrp()
    except OSError:
        return False


def choose_approver(yes: bool) -> Approver | None:
    if yes:
        return _ApproveAll()
    return _approve if somebody_is_there() else None


def choose_asker() -> Asker | None:
    return _answer if somebody_is_there() else None


class _ApproveAll:
    name = "--yes"

    def __call__(self, request: Approval) -> Answer | Awaitable[Answer]:
        if not request.policy:
            return True
        if somebody_is_there():
            return _approve(request)
        reason = f"{request.reason}, and --yes does not answer the policy's questions"
        raise Refusal(reason, request.rule, request.source)


async def _approve(request: Approval) -> Answer:
    who = f"Subagent {request.agent}: " if request.agent else ""
    click.secho(safe(f"{who}{request.reason} ({request.source})"), fg="yellow", err=True)
    # All of it is shown, since the user answers for all of it.
    for line in safe(request.preview or to_json(request.arguments).decode()).splitlines():
        colour = {"+": "green", "-": "red"}.get(line[:1])
        click.secho(f"  {line}", fg=colour, err=True)
    answer = await read_line("Allow? [y]es, [s]ame for this session, [N]o: ")
    answer = (answer or "").lower()
    return "session" if answer in ("s", "same", "session") else answer in ("y", "yes")


async def _answer(question: Question) -> str | None:
    who = f"Subagent {question.agent}: " if question.agent else ""
    click.secho(safe(who + question.text), fg="cyan", err=True)
    numbered = {str(number): option for number, option in enumerate(question.options, 1)}
    for number, option in numbered.items():
        click.echo(f"  {number}. {safe(option)}", err=True)
    answer = await read_line("Answer: ")
    return numbered.get(answer or "", answer)


async def read_line(prompt: str) -> str | None:
    """Read on the event loop, so that Ctrl-C leaves no thread to swallow the next line."""
    loop, ready = asyncio.get_running_loop(), asyncio.Event()
    with open(os.ttyname(sys.stderr.fileno()), "rb", buffering=0) as terminal:
        # What was typed before the question is no answer to it.
        termios.tcflush(terminal, termios.TCIFLUSH)
        click.echo(prompt, nl=False, err=True)
        loop.add_reader(terminal, ready.set)
        try:
            await ready.wait()
        finally:
            loop.remove_reader(terminal)
        line = terminal.read(1 << 16)
    return line.decode(errors="replace").strip() if line else None
