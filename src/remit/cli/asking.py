"""Put approvals and the model's questions to the person at the terminal."""

import asyncio
import os
import re
import sys
import termios
from collections.abc import Awaitable, Callable
from functools import partial

import click

from remit.cli.output import safe
from remit.core.errors import Refusal
from remit.core.events import Approval, Question
from remit.core.protocols import Answer, Approver, Asker, Deny
from remit.core.tool import to_json

# Shows a prompt, and returns the line that the user types.
type Reader = Callable[[str], Awaitable[str | None]]


def somebody_is_there() -> bool:
    """The prompt may come from a pipe, so it is the controlling terminal that counts."""
    if not sys.stderr.isatty():
        return False
    try:
        return os.tcgetpgrp(sys.stderr.fileno()) == os.getpgrp()
    except OSError:
        return False


def choose_approver(yes: bool, read: Reader | None = None) -> Approver | None:
    person = partial(_approve, read or read_line) if somebody_is_there() else None
    return _ApproveAll(person) if yes else person


def choose_asker(read: Reader | None = None) -> Asker | None:
    return partial(_answer, read or read_line) if somebody_is_there() else None


class _ApproveAll:
    name = "--yes"

    def __init__(self, person: Approver | None) -> None:
        self._person = person

    def __call__(self, request: Approval) -> Answer | Awaitable[Answer]:
        if not request.policy:
            return True
        if self._person:
            return self._person(request)
        reason = f"{request.reason}, and --yes does not answer the policy's questions"
        raise Refusal(reason, request.rule, request.source)


async def _approve(read: Reader, request: Approval) -> Answer:
    from remit.interactive.always import lasting_change

    who = f"Subagent {request.agent}: " if request.agent else ""
    click.secho(safe(f"{who}{request.reason} ({request.source})"), fg="yellow", err=True)
    # All of it is shown, since the user answers for all of it.
    for line in safe(request.preview or to_json(request.arguments).decode()).splitlines():
        colour = {"+": "green", "-": "red"}.get(line[:1])
        click.secho(f"  {line}", fg=colour, err=True)
    change = lasting_change(request)
    always = "[a]lways, " if change else ""
    click.echo(f"[y]es, [s]ame for this session, {always}[N]o, or say why not", err=True)
    while (answer := await read("Allow? ") or "").lower() in ("a", "always"):
        if change:
            click.echo(safe(f"Allowed for this session. For later ones, {change}"), err=True)
            return "session"
        click.echo("No profile can settle this question for good.", err=True)
    if answer.lower() in ("s", "same", "session"):
        return "session"
    if answer.lower() in ("y", "yes"):
        return True
    reason = re.sub(r"(?i)^no?([\s,.:]+|$)", "", answer)
    return Deny(reason) if reason else False


async def _answer(read: Reader, question: Question) -> str | None:
    who = f"Subagent {question.agent}: " if question.agent else ""
    click.secho(safe(who + question.text), fg="cyan", err=True)
    numbered = {str(number): option for number, option in enumerate(question.options, 1)}
    for number, option in numbered.items():
        click.echo(f"  {number}. {safe(option)}", err=True)
    answer = await read("Answer: ")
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
