"""A program that stays for the session and takes one request at a time: a shell or a Python."""

import asyncio
import codecs
import secrets
from abc import ABC, abstractmethod
from asyncio.subprocess import PIPE, STDOUT
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any, Self

from msgspec import Struct

from remit.context.session import CallContext, SessionView
from remit.core.errors import ToolError
from remit.core.protocols import Process
from remit.core.tool import Tool, ToolResult, tool
from remit.core.truncate import DEFAULT_LIMIT, truncate
from remit.tools.programs import BoundedOutput
from remit.tools.shell.output import KeptOutput

if TYPE_CHECKING:
    import psutil

MAX_SECONDS = 3600
# How long an interrupted program has to come back before it is ended.
RECOVERY_SECONDS = 2
# What the user sees while it runs, and what a report may hold, in bytes.
MAX_STREAMED = 1 << 20
MAX_REPORT = 64 << 20


class Reply(Struct):
    output: str
    # What the program said of the request when it was done. `None` if it is gone.
    report: bytes | None
    timed_out: bool = False
    exit_status: int | None = None
    # Why the last program's state was lost before this request ran, if it was.
    restarted: str = ""


class PersistentProcess(ABC):
    """The program ends each request by printing a report between two fences.

    A fence is the byte 0x1E and the marker. The marker alone will not do, since `ps` shows it.
    """

    def __init__(self, session: SessionView) -> None:
        self.marker = secrets.token_hex(16)
        self._session = session
        self._process: Process | None = None
        self._reading: asyncio.Task[None] | None = None
        self._turn = asyncio.Lock()
        self._output = BoundedOutput()
        # The output is cut and streamed long before the gate sees it, so it is masked here.
        self._masking = session.secrets.masker.stream()
        self._report: asyncio.Future[bytes | None] | None = None
        self._show: Callable[[bytes], None] | None = None
        self._noted = False
        # The program was ended in a call that was cancelled, so the model has not been told.
        self._lost = False
        # First, so that the sandbox closes after this does.
        _ = session.sandbox
        self._kept = KeptOutput(session)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *details: object) -> None:
        await self.close()

    @abstractmethod
    def argv(self) -> Sequence[str]:
        """Return the command line, which ends with the marker."""

    @abstractmethod
    def opening(self) -> bytes:
        """Return what a new program is sent first."""

    @abstractmethod
    def interrupt(self, program: psutil.Process) -> bool:
        """Stop the running request and leave the program alive, or return False."""

    def finished(self, report: bytes) -> None:  # noqa: B027 (optional for a subclass)
        """Take note of a report."""

    def addressed(self, request: bytes) -> bytes:
        """Return the bytes to send, now that it is the request's turn."""
        return request

    def request_ended(self) -> None:  # noqa: B027 (optional for a subclass)
        """Collect the rest of the request's output. This may be called more than once."""

    async def ask(self, request: bytes, seconds: float, call: CallContext) -> Reply:
        if not 0 < seconds <= MAX_SECONDS:
            raise ToolError(f"timeout must be above 0 and at most {MAX_SECONDS} seconds.")
        async with self._turn:
            restarted = await self._ready()
            process = self._process
            assert process and process.stdin
            self._report = report = asyncio.get_running_loop().create_future()
            self._show = _streamer(call)
            process.stdin.write(self.addressed(request))
            try:
                await asyncio.wait([report], timeout=seconds)
            finally:
                self._show = None
                # After a cancellation too, or the request would run on unseen.
                if timed_out := not report.done():
                    await self._recover(report)
                self.request_ended()
            reply = Reply("", report.result() if report.done() else None, timed_out)
            if reply.report is None:
                self._lost = False
                with suppress(TimeoutError):
                    status = await asyncio.wait_for(process.wait(), RECOVERY_SECONDS)
                    reply.exit_status = status if status >= 0 else 128 - status
                await self.close()
            self._output.add(self._masking.flush())
            reply.output, reply.restarted = self._output.text(), restarted
            self._output = BoundedOutput()
            return reply

    def result(
        self, output: str, notes: list[str], *, failed: bool, **details: object
    ) -> ToolResult:
        """Add what the sandbox has to say: its rules once, and the likely cause of a failure."""
        sandbox = self._session.sandbox
        if failed:
            notes.append(sandbox.explain(truncate(output, DEFAULT_LIMIT)))
        if not self._noted and hasattr(sandbox, "notes"):
            self._noted = True
            notes.append(sandbox.notes())
        notes = [f"[{note}]" for note in notes if note]
        # With room left for the notes, the gate has nothing more to cut.
        room = self._session.output_limit - sum(len(note) + 1 for note in notes)
        lines = [self._kept.cut(output, room).removesuffix("\n"), *notes]
        return ToolResult("\n".join(filter(None, lines)) or "(no output)", details, failed)

    async def close(self) -> None:
        process, self._process = self._process, None
        if self._reading:
            self._reading.cancel()
        if process:
            await self._session.sandbox.stop(process)

    def program(self) -> psutil.Process | None:
        """Find the program below the sandbox's own processes, if it runs on this machine."""
        import psutil

        with suppress(psutil.Error):
            top = psutil.Process(self._process.pid) if self._process else None
            for candidate in (top, *top.children(recursive=True)) if top else ():
                words = candidate.cmdline()
                if words[-1:] == [self.marker] and len(words) <= len(self.argv()):
                    return candidate
        return None

    async def _ready(self) -> str:
        """Start the program if need be. If one was running, say why it was replaced."""
        sandbox, why = self._session.sandbox, ""
        if self._process and self._reading:
            # A sandbox of the user's own need not have `refresh`, or `notes`.
            fresh = not hasattr(sandbox, "refresh") or await sandbox.refresh(self._process)
            ended = self._reading.done() or self._process.returncode is not None
            if fresh and not ended:
                return ""
            why = "had ended" if ended else "was restarted, as files under its rules changed"
            await self.close()
        self._process = await sandbox.spawn(self.argv(), stdin=PIPE, stderr=STDOUT)
        assert self._process.stdin and self._process.stdout
        self._process.stdin.write(self.opening())
        self._reading = asyncio.create_task(self._read(self._process.stdout))
        self._lost, lost = False, self._lost
        return why or ("was stopped" if lost else "")

    async def _recover(self, report: asyncio.Future[bytes | None]) -> None:
        import psutil

        try:
            with suppress(psutil.Error, OSError):
                if (program := self.program()) and self.interrupt(program):
                    await asyncio.wait([report], timeout=RECOVERY_SECONDS)
        finally:
            if not report.done():
                self._lost = True
                await self.close()

    async def _read(self, stream: asyncio.StreamReader) -> None:
        """Read between requests too, so that a background job never blocks on its output."""
        fence, pending, reporting = f"\x1e{self.marker}".encode(), bytearray(), False
        while chunk := await stream.read(1 << 18):
            start = max(len(pending) - len(fence), 0)
            pending += chunk
            while (at := pending.find(fence, start)) >= 0:
                (self._end if reporting else self._add)(bytes(pending[:at]))
                del pending[: at + len(fence)]
                reporting, start = not reporting, 0
            if not reporting or len(pending) > MAX_REPORT:
                # Hold back only what could be the start of a fence.
                held = next(n for n in range(len(fence), -1, -1) if pending.endswith(fence[:n]))
                self._add(bytes(pending[: len(pending) - held]))
                del pending[: len(pending) - held]
        self._add(bytes(pending))
        self._end(None)

    def _add(self, data: bytes) -> None:
        self._pass_on(self._masking.feed(data))

    def _pass_on(self, data: bytes) -> None:
        self._output.add(data)
        if self._show and data:
            self._show(data)

    def _end(self, report: bytes | None) -> None:
        self.request_ended()
        self._pass_on(self._masking.flush())
        if self._report and not self._report.done():
            if report is not None:
                self.finished(report)
            self._report.set_result(report)


def persistent_tool(source: str, **options: Any) -> Callable[[Callable[..., Any]], Tool]:
    """Declare a tool that runs its `source` argument in such a process, on that one's clock."""
    return tool(
        effects={"exec"}, timeout=None, preview=lambda arguments, _: arguments[source], **options
    )


def signal_family(top: psutil.Process, number: int) -> None:
    import psutil

    with suppress(psutil.Error):
        for member in (top, *top.children(recursive=True)):
            with suppress(psutil.Error):
                member.send_signal(number)


def _streamer(call: CallContext) -> Callable[[bytes], None]:
    decoder, room = codecs.getincrementaldecoder("utf-8")("replace"), MAX_STREAMED

    def show(data: bytes) -> None:
        nonlocal room
        if room > 0:
            call.progress(decoder.decode(data[:room]))
            room -= len(data)

    return show
