"""Print for people and programs, and run a command's coroutine."""

import re
import signal
import sys
from collections.abc import Coroutine, Iterable, Sequence
from typing import Any

import click

# Control codes can redraw the screen or set the clipboard; direction marks can reorder a command.
_UNSAFE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def safe(text: str) -> str:
    """Show control characters as escapes, so that text stays text in a terminal."""
    return _UNSAFE.sub(lambda found: ascii(found[0])[1:-1], text.replace("\r\n", "\n"))


def one_line(text: str, width: int) -> str:
    line = safe(" ".join(text[: width * 4].split()))
    return line if len(line) <= width else f"{line[: width - 1]}…"


def print_json(value: Any) -> None:
    from remit.core.tool import to_json

    encoded = to_json(value)
    if not encoded.isascii():
        encoded = _UNSAFE.sub(lambda found: f"\\u{ord(found[0]):04x}", encoded.decode()).encode()
    sys.stdout.buffer.write(encoded + b"\n")
    sys.stdout.buffer.flush()


def print_table(headers: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    """Plain columns. At a terminal the last one is cut to fit."""
    from shutil import get_terminal_size

    cells = [list(headers), *([one_line(str(cell), 500) for cell in row] for row in rows)]
    widths = [max(len(row[column]) for row in cells) for column in range(len(headers))]
    lines = ["  ".join(map(str.ljust, row, widths, strict=True)).rstrip() for row in cells]
    if sys.stdout.isatty():
        room = max(get_terminal_size().columns, sum(widths[:-1]) + 2 * len(widths) + 20)
        lines = [line if len(line) <= room else f"{line[: room - 1]}…" for line in lines]
    click.echo("\n".join([click.style(lines[0], bold=True), *lines[1:]]))


def warn(warnings: Iterable[str]) -> None:
    for warning in warnings:
        click.secho(f"Warning: {safe(warning)}", fg="yellow", err=True)


def run_async[T](coroutine: Coroutine[Any, Any, T]) -> T:
    """Run to the end. A signal cancels it first, so that sessions close and no child is left."""
    import asyncio

    received: list[int] = []

    async def supervised() -> T:
        task, loop = asyncio.current_task(), asyncio.get_running_loop()

        def stop(number: int) -> None:
            received.append(number)
            if task:
                task.cancel()

        for number in (signal.SIGTERM, signal.SIGHUP):
            if signal.getsignal(number) is not signal.SIG_IGN:
                loop.add_signal_handler(number, stop, number)
        return await coroutine

    try:
        return asyncio.run(supervised())
    except asyncio.CancelledError:
        raise SystemExit(128 + (received[0] if received else signal.SIGINT)) from None
