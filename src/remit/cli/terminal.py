"""The display for a terminal: Markdown, diffs, the plan, and commands' output as it comes."""

import re
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import chain, dropwhile

from markdown_it import MarkdownIt
from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.markdown import Markdown
from rich.padding import Padding
from rich.segment import Segments
from rich.spinner import Spinner
from rich.text import Text

from remit.cli.display import Display
from remit.cli.output import one_line, safe
from remit.core.events import (
    Answered,
    Approval,
    ChildEvent,
    Event,
    Question,
    Result,
    Started,
    ToolFinished,
    ToolProgress,
    ToolStarted,
)
from remit.core.messages import text_of
from remit.interactive.calls import PLAN, Hunk, coming_change, kind_of, title_of

# Lines that stay in view when the rest are folded.
OUTPUT_LINES = 5
DIFF_LINES = 30
_LIVE_CHARACTERS = 4000
# rich's own parser drops `List<String>` as HTML, and decodes `&#27;` into a control code.
_PARSER = (
    MarkdownIt(options_update={"html": False}).enable(["table", "strikethrough"]).disable("entity")
)
_DIFF_STYLES = {"+": "green", "-": "red", "@": "cyan"}
_STEPS = {"done": ("[x]", "dim"), "in_progress": ("[>]", "bold"), "pending": ("[ ]", "")}


@dataclass
class _Running:
    change: list[Hunk] = field(default_factory=list)
    # The end of what it has printed.
    output: str = ""


class TerminalDisplay(Display):
    """Finished work is printed for good. `frame` is the rest, which is redrawn below it."""

    def __init__(self, console: Console | None = None) -> None:
        """Whoever gives the `console` draws the frame too."""
        super().__init__()
        self._console = console or Console(highlight=False)
        self._draws = console is None
        self._live: Live | None = None
        self._spinner = Spinner("dots", style="dim")
        self._since: float | None = None
        # The part of the answer that is still being written.
        self._pending = ""
        self._running: dict[str, _Running] = {}
        self._folded: Sequence[Text] = ()
        # Calls whose question is on the screen, where the frame would overwrite it.
        self._asking: set[str] = set()
        self._held: list[RenderableType] = []

    def __call__(self, event: Event) -> None:
        inner = event
        while isinstance(inner, ChildEvent):
            inner = inner.event
        if isinstance(inner, Approval | Question):
            self._asking.add(inner.call_id)
        elif isinstance(inner, ToolFinished | Answered):
            self._asking.discard(inner.call_id)
        if isinstance(event, Result):
            self._asking.clear()
            self._running.clear()
            self._since = None
        while self._held and not self._asking:
            self._console.print(self._held.pop(0))
        self._show(event)
        if self._draws:
            self._draw(not self._asking and not isinstance(event, Result))

    def _show(self, event: Event) -> None:
        if isinstance(event, Started):
            self._since = time.monotonic()
        elif isinstance(event, ToolStarted):
            self._running[event.call_id] = _Running(coming_change(event))
            title = title_of(event.tool, event.name, event.arguments)
            self._print(Text(f"● {one_line(title, 3 * self._console.width - 2)}", "cyan"))
        elif isinstance(event, ToolProgress) and (call := self._running.get(event.call_id)):
            call.output = (call.output + event.text)[-_LIVE_CHARACTERS:]
        elif isinstance(event, Approval) and (call := self._running.get(event.call_id)):
            # The question shows the change itself.
            call.change = []
        elif isinstance(event, ToolFinished):
            self._finished(event, self._running.pop(event.call_id, _Running()))
        else:
            super().__call__(event)

    def _finished(self, result: ToolFinished, call: _Running) -> None:
        if kind_of(result.tool) == "execute" and not result.refusal:
            lines = _lines(text_of(result.content), "dim")
            for line in lines[-OUTPUT_LINES:] if result.is_error else ():
                line.style = "red" if line.plain.startswith("[exit status") else ""
            self._fold(lines, OUTPUT_LINES, from_end=True)
        elif result.is_error:
            self._print(_indented([Text(one_line(text_of(result.content), 480), "red")]))
        elif result.tool == PLAN and isinstance(result.details, dict):
            steps = [(*_STEPS[todo["status"]], todo["text"]) for todo in result.details["todos"]]
            rows = [Text(f"{mark} {one_line(text, 200)}", style) for mark, style, text in steps]
            self._print(_indented(rows))
        elif call.change:
            self._fold(_diff(call.change), DIFF_LINES, from_end=False)

    def _fold(self, lines: list[Text], most: int, *, from_end: bool) -> None:
        shown = [_cropped(line) for line in (lines[-most:] if from_end else lines[:most])]
        if len(lines) > most:
            key = "" if self._draws else " (Ctrl-O)"
            more = Text(f"… {len(lines) - most:,} more lines{key}", "dim italic")
            shown.insert(0 if from_end else most, more)
        if len(lines) > most or any(line.cell_len > self._console.width - 2 for line in lines):
            self._folded = lines
        self._print(_indented(shown))

    def unfold(self) -> None:
        """Print in full the latest output or diff that was shortened."""
        lines, self._folded = self._folded, ()
        if lines:
            self._console.print(_indented([Text("\n").join(lines)]))

    def write(self, text: str) -> None:
        """Print each finished paragraph for good, so that only the last is ever redrawn."""
        self._pending += text
        done, gap, rest = self._pending.rpartition("\n\n")
        # An indented line goes on with the list or the code above it.
        if gap and rest[:1].strip() and done.count("```") % 2 == 0:
            self._pending = rest
            self._print_markdown(done)

    def end_text(self) -> None:
        text, self._pending = self._pending, ""
        if text.strip():
            self._print_markdown(text)
            self._console.line()

    def _print_markdown(self, text: str) -> None:
        """One blank line comes before it. rich adds its own before a list, a quote or a table."""
        lines = self._console.render_lines(_markdown(text), pad=False, new_lines=True)
        self._console.line()
        start = dropwhile(lambda line: all(piece.text == "\n" for piece in line if piece), lines)
        self._console.print(Segments(chain.from_iterable(start)), end="")

    def note(self, text: str, colour: str | None) -> None:
        self._print(Text(safe(text), colour or "dim"))

    def frame(self) -> RenderableType:
        parts = [_markdown(self._pending)] if self._pending else []
        for call in list(self._running.values()):
            # The colours and redraws of a program are not ours to obey.
            plain = re.sub(r"\x1b\[[0-9;?]*[A-Za-z]|(?m:^.*\r(?=[^\n]))", "", call.output)
            if plain.strip():
                parts.append(_indented([*map(_cropped, _lines(plain, "dim")[-OUTPUT_LINES:])]))
        if self._since is not None and not self._asking:
            seconds = time.monotonic() - self._since
            self._spinner.text = Text(f"Working, {seconds:.0f} s. Ctrl-C stops.", "dim")
            parts.append(self._spinner)
        return Group(*parts)

    def _print(self, content: RenderableType) -> None:
        if self._asking:
            self._held.append(content)
        else:
            self._console.print(content)

    def _draw(self, on: bool) -> None:
        if on and not self._live:
            self._live = Live(console=self._console, get_renderable=self.frame, transient=True)
            self._live.refresh_per_second = 10
            self._live.start()
        elif self._live and not on:
            self._live.stop()
            self._live = None


def _diff(change: list[Hunk]) -> list[Text]:
    several = len({hunk.path for hunk in change}) > 1
    return [
        Text(safe(line), _DIFF_STYLES.get(line[:1], "dim"))
        for hunk in change
        for line in (f"{hunk.heading} {hunk.path if several else ''}", *hunk.lines)
    ]


def _lines(text: str, style: str) -> list[Text]:
    return [Text(line, style) for line in safe(text).rstrip("\n").split("\n")]


def _cropped(line: Text) -> Text:
    return Text(line.plain[:1000], line.style, no_wrap=True, overflow="ellipsis")


def _indented(lines: Sequence[Text]) -> RenderableType:
    return Padding.indent(Group(*lines), 2)


def _markdown(text: str) -> RenderableType:
    # A hyperlink would hide its address.
    rendered = Markdown("", hyperlinks=False)
    rendered.parsed = _PARSER.parse(text)
    return rendered
