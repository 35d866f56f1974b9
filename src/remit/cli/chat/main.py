"""The chat's loop: take a line, and run it as a command or a prompt, or steer the run with it."""

import asyncio
import sys
from collections.abc import Awaitable, Sequence
from typing import Any

import click
from rich.console import Console, Group, RenderableType

from remit.app import App
from remit.cli.asking import choose_approver, choose_asker
from remit.cli.chat.commands import SUMMARIES, describe_cost, is_command, recall, run_command
from remit.cli.chat.completion import ChatCompleter
from remit.cli.chat.screen import Screen
from remit.cli.display import Display
from remit.cli.output import one_line, print_json, safe
from remit.cli.terminal import TerminalDisplay
from remit.core.errors import RemitError, describe_error
from remit.core.events import Emit, Event, Result, Started
from remit.core.messages import Image
from remit.interactive.conversation import Conversation


async def chat(
    app: App,
    profile: str | None,
    images: Sequence[Image],
    options: dict[str, Any],
    *,
    yes: bool,
    as_json: bool,
) -> None:
    model, resume = options.pop("model"), options.pop("resume")
    loop = Chat(app, options, yes, as_json)
    async with app:
        try:
            await loop.conversation.start(profile, model, resume)
            if resume:
                recall(loop.conversation)
            click.secho("/help lists the commands and keys.", dim=True, err=True)
            async with loop.screen.shown():
                await loop.run(images)
        finally:
            await loop.conversation.aclose()


class Chat:
    """The screen's controller. All work is done in the task that made it."""

    def __init__(self, app: App, options: dict[str, Any], yes: bool, as_json: bool) -> None:
        completer = ChatCompleter(str(app.workspace), SUMMARIES, app.library.names)
        self.screen = Screen(self, app.settings.folders.data / "prompts", completer)
        ask = self.screen.ask
        people = {"approver": choose_approver(yes, ask), "asker": choose_asker(ask)}
        self.conversation = Conversation(app, self._show, options | people)
        self.busy = False
        self._terminal = TerminalDisplay(Console(highlight=False))
        self._display: Emit = self._terminal
        if as_json or not sys.stdout.isatty():
            self._display = _print_event if as_json else Display()
        self._lines: asyncio.Queue[str] = asyncio.Queue()
        self._task = asyncio.current_task()
        self._interrupted = False
        # The inbox of the run that is under way.
        self._inbox: list[str] | None = None

    async def run(self, images: Sequence[Image]) -> None:
        while (line := await self._lines.get()) not in ("/exit", "/quit"):
            if is_command(line):
                await self._work(run_command(self.conversation, line))
            else:
                await self._work(self.conversation.send(line, images))
                images = ()

    async def _work(self, work: Awaitable[None]) -> None:
        self.busy = True
        try:
            await work
        except (RemitError, OSError) as error:
            click.secho(f"Error: {safe(describe_error(error))}", fg="red", err=True)
        except asyncio.CancelledError:
            if not self._interrupted:
                raise
        finally:
            self.busy = False
            self.screen.refresh()
        if self._interrupted and self._task:
            self._interrupted = False
            # A signal that ends Remit may have come as well.
            if self._task.uncancel():
                raise asyncio.CancelledError
            click.secho("Stopped.", fg="yellow", err=True)

    def _show(self, event: Event) -> None:
        if isinstance(event, Started) and self.conversation.session:
            self._inbox = self.conversation.session.loop.inbox
        elif isinstance(event, Result) and self._inbox is not None:
            unread, self._inbox[:], self._inbox = "\n".join(self._inbox), [], None
            if unread and event.status == "done":
                self._lines.put_nowait(unread)
            elif unread:
                self.screen.put_back(unread)
        self._display(event)

    def submit(self, line: str) -> None:
        if self._inbox is None or is_command(line):
            self._lines.put_nowait(line)
        else:
            self._inbox.append(line)
        if self._inbox is not None:
            when = "when the run ends" if is_command(line) else "at the agent's next turn"
            click.secho(f"  Queued: it is taken up {when}.", dim=True, err=True)

    def interrupt(self) -> None:
        if self.busy and self._task and not self._interrupted:
            self._interrupted = True
            self._task.cancel()

    def unfold(self) -> None:
        self._terminal.unfold()

    def frame(self) -> RenderableType:
        return self._terminal.frame() if self._display is self._terminal else Group()

    def status(self, width: int) -> str:
        chat = self.conversation
        loop = chat.session.loop if chat.session else None
        used = loop.history.tokens / loop.model.context_window if loop else 0
        parts = [chat.profile, chat.model, f"{used:.0%} of context", describe_cost(chat.cost)]
        if len(" · ".join(parts)) > width:
            del parts[1]
        return one_line(" · ".join(filter(None, parts)), width)


def _print_event(event: Event) -> None:
    if sys.stdout.isatty():
        # `print_json` writes bytes, which would land in the line that the user types on.
        click.echo(err=True)
    print_json(event)
