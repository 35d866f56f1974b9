"""The foot of the terminal: work in progress, a status line, and a line to type on.

It stays for the whole chat, so the user can type during a run. All else is printed above it.
"""

import asyncio
import io
import os
import sys
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, redirect_stderr, redirect_stdout
from pathlib import Path
from typing import Any, Protocol, TextIO, cast

import click
from prompt_toolkit import PromptSession
from prompt_toolkit.completion import Completer
from prompt_toolkit.document import Document
from prompt_toolkit.filters import Condition
from prompt_toolkit.formatted_text import ANSI
from prompt_toolkit.history import FileHistory
from prompt_toolkit.key_binding import KeyBindings, KeyPressEvent
from prompt_toolkit.output import create_output
from rich.console import Console, RenderableType
from rich.rule import Rule
from rich.text import Text

from remit.cli.output import safe

FRAME_SECONDS = 0.1


class Controller(Protocol):
    """What the screen shows, and where its keys go."""

    @property
    def busy(self) -> bool: ...

    def frame(self) -> RenderableType: ...

    def status(self, width: int) -> str: ...

    def submit(self, line: str) -> None: ...

    def interrupt(self) -> None: ...

    def unfold(self) -> None: ...


class Screen:
    def __init__(self, controller: Controller, history: Path, completer: Completer) -> None:
        history.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        os.close(os.open(history, os.O_CREAT, 0o600))
        output: Any = create_output(always_prefer_tty=True)
        # The terminal's answer to "where is the cursor?" would race with printing.
        output.enable_cpr = False
        self._controller = controller
        self._console = Console(file=output.stdout, highlight=False)
        self._question: tuple[str, asyncio.Future[str | None]] | None = None
        self._editor: PromptSession[str] = PromptSession(
            self._message,
            history=FileHistory(history),
            key_bindings=self._keys(),
            completer=completer,
            # The menu takes room, so it is open only for a word that it can complete.
            complete_while_typing=Condition(self._is_completing),
            reserve_space_for_menu=6,
            erase_when_done=True,
            enable_suspend=True,
            output=output,
        )
        self._buffer = self._editor.default_buffer

    @asynccontextmanager
    async def shown(self) -> AsyncIterator[None]:
        app, started = self._editor.app, asyncio.Event()
        reading = asyncio.create_task(self._read(started))
        await started.wait()
        app.create_background_task(self._animate())
        out, err = (cast(TextIO, _Above(each, self._clear)) for each in (sys.stdout, sys.stderr))
        try:
            with redirect_stdout(out), redirect_stderr(err):
                yield
        finally:
            if app.is_running and not app.is_done:
                app.exit(result="")
            await reading

    async def ask(self, prompt: str) -> str | None:
        """What was typed before the question is no answer to it, and comes back afterwards."""
        draft, answer = self._buffer.document, asyncio.get_running_loop().create_future()
        self._question = prompt, answer
        self._buffer.reset()
        self._editor.app.invalidate()
        try:
            line: str | None = await answer
            return line
        finally:
            self._question = None
            self._buffer.reset(draft)
            self._editor.app.invalidate()

    def put_back(self, text: str) -> None:
        self._buffer.reset(Document("\n".join(filter(None, (text, self._buffer.text)))))

    def refresh(self) -> None:
        self._editor.app.invalidate()

    async def _read(self, started: asyncio.Event) -> None:
        try:
            await self._editor.prompt_async(pre_run=started.set, set_exception_handler=False)
        except EOFError:
            # The terminal is gone.
            self._controller.interrupt()
            self._controller.submit("/exit")
        finally:
            started.set()

    async def _animate(self) -> None:
        while True:
            await asyncio.sleep(FRAME_SECONDS)
            if self._controller.busy and not self._question:
                self.refresh()

    def _clear(self) -> None:
        if self._editor.app.is_running:
            self._editor.app.renderer.erase()
            self.refresh()

    def _message(self) -> ANSI:
        console = self._console
        status = self._controller.status(console.width - 3)
        with console.capture() as captured:
            # A full row would make some terminals wrap.
            console.print(self._controller.frame(), width=console.width - 1)
            console.line()
            rule = Rule(Text(status, "dim"), style="dim", align="left")
            console.print(rule, width=console.width - 1)
        rows = captured.get().split("\n")[-max(console.height - 8, 3) :]
        return ANSI("\n".join(rows) + (self._question[0] if self._question else "> "))

    def _is_completing(self) -> bool:
        text = self._buffer.text
        return not self._question and (text[:1] == "/" or text.rpartition(" ")[2][:1] == "@")

    def _keys(self) -> KeyBindings:
        keys = KeyBindings()
        keys.add("enter")(self._enter)
        keys.add("escape", "enter")(lambda _: self._buffer.insert_text("\n"))
        keys.add("c-o")(lambda _: self._controller.unfold())
        keys.add("c-c")(self._interrupt)
        keys.add("<sigint>")(self._interrupt)
        keys.add("c-d", filter=Condition(lambda: not self._buffer.text))(self._end)
        return keys

    def _enter(self, _: KeyPressEvent) -> None:
        line = self._buffer.text.strip()
        if (state := self._buffer.complete_state) and state.current_completion and line[0] != "/":
            self._buffer.complete_state = None
        elif self._question and not self._question[1].done():
            self._buffer.reset()
            click.echo(self._question[0] + safe(line), err=True)
            self._question[1].set_result(line)
        elif line:
            self._buffer.reset(append_to_history=True)
            click.secho(f"\n> {safe(line)}", bold=True, err=True)
            self._controller.submit(line)

    def _interrupt(self, _: KeyPressEvent) -> None:
        if self._controller.busy:
            self._controller.interrupt()
        else:
            self._buffer.reset()

    def _end(self, _: KeyPressEvent) -> None:
        if not self._question:
            self._controller.submit("/exit")
        elif not self._question[1].done():
            self._question[1].set_result(None)


class _Above(io.TextIOBase):
    """A standard stream that prints above the screen. It takes any thread's text."""

    encoding = "utf-8"

    def __init__(self, stream: TextIO, clear: Callable[[], None]) -> None:
        self.buffer = stream.buffer
        self._stream = stream
        self._clear = clear
        self._loop = asyncio.get_running_loop()
        # The screen would be drawn over a line that is not finished.
        self._line = ""

    def isatty(self) -> bool:
        return self._stream.isatty()

    def fileno(self) -> int:
        return self._stream.fileno()

    def write(self, text: str) -> int:
        lines, end, self._line = (self._line + text).rpartition("\n")
        if end:
            try:
                asyncio.get_running_loop()
            except RuntimeError:
                self._loop.call_soon_threadsafe(self._print, lines + end)
            else:
                self._print(lines + end)
        return len(text)

    def _print(self, text: str) -> None:
        self._clear()
        self._stream.write(text)
        self._stream.flush()
