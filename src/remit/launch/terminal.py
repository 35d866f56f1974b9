"""Give a launched agent a terminal of its own, and relay between that and the user's.

The agent never holds the user's terminal. So it cannot type into it, nor read or draw while Remit
asks for an approval there.
"""

import asyncio
import fcntl
import os
import signal
import socket
import struct
import termios
import tty
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import ExitStack, asynccontextmanager, contextmanager, suppress
from typing import Any

from remit.launch.modes import Modes
from remit.sandbox.backend import python_script

_CHUNK = 1 << 16
# How long the agent is given to notice a change of size.
_REDRAW_SECONDS = 0.3


class Terminal:
    """Streams that are not terminals are left alone, and with none this does nothing."""

    def __init__(self) -> None:
        self._streams = [stream for stream in range(3) if os.isatty(stream)]
        self._modes = Modes()
        self._lock = asyncio.Lock()
        self._typed = b""
        self._saved: list[Any] | None = None
        self._is_open = False
        self.is_relaying = False

    @property
    def _is_interactive(self) -> bool:
        """In a pipeline or in the background, the keyboard is another program's."""
        with suppress(OSError):
            return self._streams[:2] == [0, 1] and os.tcgetpgrp(0) == os.getpgrp()
        return False

    @contextmanager
    def open(self, argv: Sequence[str]) -> Iterator[tuple[list[str], list[int | None], list[int]]]:
        """Yield the command line, the standard streams and the other descriptors for the agent."""
        if not self._streams:
            yield list(argv), [None] * 3, []
            return
        self._loop = asyncio.get_running_loop()
        self._screen = 1 if 1 in self._streams else self._streams[-1]
        with ExitStack() as stack:
            self._ours, theirs = os.openpty()
            stack.callback(os.close, self._ours)
            stack.callback(os.close, theirs)
            self._jobs, for_jobs = map(stack.enter_context, socket.socketpair())
            termios.tcsetattr(theirs, termios.TCSANOW, termios.tcgetattr(self._screen))
            os.set_blocking(self._ours, False)
            self._is_open = True
            self._resize()
            self._loop.add_signal_handler(signal.SIGWINCH, self._resize)
            stack.callback(self._loop.remove_signal_handler, signal.SIGWINCH)
            self._loop.add_reader(self._jobs, self._suspend)
            stack.callback(self._loop.remove_reader, self._jobs)
            self._take()
            stack.callback(self._close)
            command = python_script("terminal", self._streams[0], for_jobs.fileno(), *argv)
            streams = [theirs if stream in self._streams else None for stream in range(3)]
            yield command, streams, [for_jobs.fileno()]

    @asynccontextmanager
    async def borrowed(self) -> AsyncIterator[None]:
        """Hold the agent's output back, and make the terminal plain for Remit's own question."""
        async with self._lock:
            if self.is_relaying:
                self._release()
                self._write(b"\n")
            try:
                yield
            finally:
                self._resume()

    def _take(self) -> None:
        self.is_relaying = True
        self._loop.add_reader(self._ours, self._show)
        if self._is_interactive:
            self._saved = tty.setraw(0, termios.TCSANOW)
            self._loop.add_reader(0, self._read_keys)

    def _release(self) -> None:
        self.is_relaying = False
        self._loop.remove_reader(self._ours)
        self._loop.remove_writer(self._ours)
        self._write(self._modes.off())
        if self._saved:
            self._loop.remove_reader(0)
            # Unread input goes too: it may be the terminal's answer to a query of the agent's.
            with suppress(termios.error):
                termios.tcsetattr(0, termios.TCSAFLUSH, self._saved)
            self._saved = None

    def _resume(self) -> None:
        if self._is_open and not self.is_relaying:
            self._write(self._modes.on())
            self._take()
            # Programs draw their whole screen again when its width changes.
            self._resize(narrower=1)
            self._loop.call_later(_REDRAW_SECONDS, self._resize)

    def _close(self) -> None:
        self._is_open = False
        while self._show():
            pass
        self._release()

    def _suspend(self) -> None:
        """The agent has stopped itself, as on Ctrl-Z, so stop with it until the shell's `fg`."""
        self._jobs.recv(1)
        if self._saved:
            self._show()
            self._release()
            os.killpg(0, signal.SIGTSTP)
            self._resume()
        self._jobs.send(b".")

    def _resize(self, narrower: int = 0) -> None:
        with suppress(OSError):
            if self._is_open:
                size = fcntl.ioctl(self._screen, termios.TIOCGWINSZ, bytes(8))
                rows, columns, *pixels = struct.unpack("4H", size)
                size = struct.pack("4H", rows, max(columns - narrower, 0), *pixels)
                fcntl.ioctl(self._ours, termios.TIOCSWINSZ, size)

    def _show(self) -> bool:
        with suppress(OSError):
            output = os.read(self._ours, _CHUNK)
            self._modes.feed(output)
            self._write(output)
            return bool(output)
        return False

    def _write(self, output: bytes) -> None:
        with suppress(OSError):
            while output:
                output = output[os.write(self._screen, output) :]

    def _read_keys(self) -> None:
        keys = b""
        with suppress(OSError):
            keys = os.read(0, _CHUNK)
        if keys:
            self._typed += keys
            self._type()
        else:
            self._loop.remove_reader(0)

    def _type(self) -> None:
        """A long paste does not fit in the terminal's buffer at once."""
        with suppress(BlockingIOError):
            self._typed = self._typed[os.write(self._ours, self._typed) :]
        if self._typed:
            self._loop.add_writer(self._ours, self._type)
        else:
            self._loop.remove_writer(self._ours)
