"""Start a `local:` model's worker, and carry requests to it from any event loop."""

import asyncio
import itertools
import os
import subprocess
import sys
import threading
from collections.abc import AsyncGenerator, Callable
from contextlib import suppress

import msgspec

from remit.models.local_worker import Output, Request
from remit.models.offer import encode

_decode = msgspec.json.Decoder(Output).decode


class Engine:
    def __init__(self, name: str) -> None:
        self._process = subprocess.Popen(
            # -P keeps the workspace's files from standing in for modules.
            [sys.executable, "-P", "-m", "remit.models.local_worker", name],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            env={**os.environ, "RUST_LOG": "off"},
            # Ctrl-C ends a reply and keeps the loaded model.
            start_new_session=True,
        )
        self._ids = itertools.count(1)
        self._has_replied = False
        self._first_size = 0
        self._writing = threading.Lock()
        self._waiting: dict[int, Callable[[Output], object]] = {}
        # The worker's last word, once it has ended.
        self.failure: Output | None = None
        self.stop = self._process.kill
        threading.Thread(target=self._listen, daemon=True).start()

    def has_outgrown(self, room: float) -> bool:
        """Tell whether the idle worker has grown by more bytes than this since its first reply."""
        import psutil

        if self._waiting or self.failure:
            return False
        with suppress(psutil.Error):
            size = psutil.Process(self._process.pid).memory_info().rss
            if self._has_replied:
                self._first_size = self._first_size or size
                return size - self._first_size > room
        return False

    async def generate(
        self, messages: list[dict[str, str]], grammar: str | None, max_tokens: int
    ) -> AsyncGenerator[Output]:
        """Yield one request's outputs. The last is "done" or "error"."""
        number, loop = next(self._ids), asyncio.get_running_loop()
        outputs: asyncio.Queue[Output] = asyncio.Queue()
        self._waiting[number] = lambda out: loop.call_soon_threadsafe(outputs.put_nowait, out)
        if self.failure:
            outputs.put_nowait(self.failure)
        self._send(Request(number, messages, grammar, max_tokens))
        try:
            while (output := await outputs.get()).kind not in ("done", "error"):
                yield output
        except BaseException:
            self._send(Request(number))
            raise
        finally:
            del self._waiting[number]
        self._has_replied = True
        yield output

    def _send(self, request: Request) -> None:
        def write() -> None:
            assert self._process.stdin
            # If the worker has ended, `_listen` says so.
            with self._writing, suppress(OSError, ValueError):
                self._process.stdin.write(encode(request) + b"\n")
                self._process.stdin.flush()

        # A loading worker does not read, so the pipe can be full.
        threading.Thread(target=write, daemon=True).start()

    def _listen(self) -> None:
        assert self._process.stdout
        with suppress(OSError), self._process:
            for line in self._process.stdout:
                self._deliver(_decode(line))
        status = self._process.wait()
        hint = "; it may have run out of memory" if status == -9 else ""
        self._deliver(self.failure or Output(0, "error", f"its process ended ({status}){hint}"))

    def _deliver(self, output: Output) -> None:
        if (output.id, output.kind) == (0, "error"):
            self.failure = output
        for number, receive in list(self._waiting.items()):
            if output.id in (0, number):
                # Its loop may have closed.
                with suppress(RuntimeError):
                    receive(output)
