"""Hand data jobs to worker processes, and keep one ready for the session's next job."""

import asyncio
import os
import socket
import sys
import time
from asyncio.subprocess import PIPE, Process
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import BinaryIO, NamedTuple, Self

import msgspec

from remit.context.session import SessionView
from remit.core.errors import ToolError
from remit.tools.data.job import SECONDS, Outcome
from remit.tools.data.worker import HEADER

# A longer job may leave its worker large, and gains little from one that is ready.
QUICK_SECONDS = 0.5
_START = (
    "import sys; sys.path[:] = sys.argv[3:]; from remit.tools.data.worker import main; "
    "main(*map(int, sys.argv[1:3]))"
)


class _Worker(NamedTuple):
    process: Process
    channel: socket.socket

    async def ask(self, request: bytes, source: BinaryIO | None, output: BinaryIO | None) -> bytes:
        """Return the reply, which is empty if the worker died."""
        assert self.process.stdout
        descriptors = [file.fileno() for file in (source, output) if file]
        with suppress(ConnectionError):
            socket.send_fds(self.channel, [HEADER.pack(source, output)], descriptors)
            await asyncio.get_running_loop().sock_sendall(self.channel, request + b"\n")
        return await self.process.stdout.readline()

    async def stop(self) -> None:
        self.channel.close()
        with suppress(ProcessLookupError):
            self.process.kill()
        await self.process.wait()


class Workers:
    def __init__(self, session: SessionView) -> None:
        self._workspace = session.grant.workspace
        self._megabytes = session.services.settings.sandbox.memory_mb
        self._ready: _Worker | None = None
        self._closed = False

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *details: object) -> None:
        self._closed = True
        if self._ready:
            await self._ready.stop()

    async def run(
        self, request: bytes, source: BinaryIO | None, output: BinaryIO | None
    ) -> Outcome:
        worker, started = await self._take(), time.monotonic()
        try:
            reply = await worker.ask(request, source, output)
            if not reply.endswith(b"\n"):
                raise await self._cause_of_death(worker.process)
            if time.monotonic() - started < QUICK_SECONDS and not (self._ready or self._closed):
                self._ready = worker
        finally:
            if worker is not self._ready:
                await worker.stop()
        outcome = msgspec.json.decode(reply, type=Outcome)
        if outcome.error:
            raise ToolError(outcome.error)
        return outcome

    async def _take(self) -> _Worker:
        worker, self._ready = self._ready, None
        if worker and worker.process.returncode is None:
            return worker
        if worker:
            await worker.stop()
        return await self._start()

    async def _start(self) -> _Worker:
        # The agent may have written a `jq.py` into the workspace.
        unsafe = (self._workspace, os.getcwd())
        folders = [folder for folder in sys.path if os.path.realpath(folder) not in unsafe]
        ours, theirs = socket.socketpair()
        ours.setblocking(False)
        with theirs, ExitStack() as unless_started:
            unless_started.enter_context(ours)
            process = await asyncio.create_subprocess_exec(
                *(sys.executable, "-I", "-S", "-c", _START),
                *map(str, (self._megabytes << 20, SECONDS + 10)),
                *map(os.path.abspath, [*folders, str(Path(__file__).parents[3])]),
                stdin=theirs.fileno(),
                stdout=PIPE,
                stderr=PIPE,
                # A reply is one line, however much a result may hold.
                limit=1 << 30,
                cwd="/",
                env={name: os.environ[name] for name in os.environ.keys() & {"LD_LIBRARY_PATH"}},
                # Ctrl-C ends a turn, not the session.
                start_new_session=True,
            )
            unless_started.pop_all()
        return _Worker(process, ours)

    async def _cause_of_death(self, process: Process) -> ToolError:
        complaint = (await process.communicate())[1].decode(errors="replace").strip()
        if "memory" in complaint.lower():
            return ToolError(f"The job needs more than {self._megabytes:,} MB (sandbox.memory_mb).")
        last_line = complaint.rpartition("\n")[2][:300]
        return ToolError(f"The job crashed with status {process.returncode}. {last_line}")
