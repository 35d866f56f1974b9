"""Run programs to their end in the session's sandbox."""

import asyncio
import os
import shlex
from asyncio.subprocess import PIPE
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple, Self

from remit.context.session import CallContext, SessionView
from remit.core.errors import ToolError
from remit.core.protocols import Process

MAX_BYTES = 8 << 20


class Finished[Output: (str, bytes)](NamedTuple):
    status: int
    stdout: Output
    stderr: Output


class BoundedOutput:
    """Keeps the start and the end of a stream, however long it runs."""

    def __init__(self, limit: int = MAX_BYTES) -> None:
        self._half = limit // 2
        self._head = bytearray()
        self._tail = bytearray()
        self._dropped = 0

    def add(self, chunk: bytes) -> None:
        room = self._half - len(self._head)
        self._head += chunk[:room]
        self._tail += chunk[room:]
        if (excess := len(self._tail) - self._half) > 0:
            self._dropped += excess
            del self._tail[:excess]

    def data(self) -> bytes:
        gap = f"\n[{self._dropped:,} bytes dropped]\n".encode() if self._dropped else b""
        return b"".join((self._head, gap, self._tail))

    def text(self) -> str:
        return self.data().decode(errors="replace")


async def run_program(
    context: CallContext,
    argv: Sequence[str],
    *,
    cwd: Path | None = None,
    env: Mapping[str, str] | None = None,
) -> Finished[str]:
    """The tool's time limit cancels this, which ends the program and its children."""
    sandbox = context.session.sandbox
    process = await sandbox.spawn(argv, cwd=cwd, env=env)
    try:
        stdout, stderr = await asyncio.gather(_read(process.stdout), _read(process.stderr))
        return Finished(await process.wait(), stdout.text(), stderr.text())
    finally:
        await sandbox.stop(process)


class Series:
    """Runs programs in turn from one shell, since a sandbox takes longer to start than they do.

    Output that comes back longer than `limit` has lost its middle.
    """

    def __init__(self, session: SessionView, shell: Process, limit: int) -> None:
        self._sandbox = session.sandbox
        self._shell = shell
        self._limit = limit

    @classmethod
    async def start(cls, session: SessionView, limit: int) -> Self:
        return cls(session, await session.sandbox.spawn(["/bin/sh"], stdin=PIPE), limit)

    async def refresh(self) -> bool:
        """Tell whether the shell can serve another call. A sandbox of the user's own cannot say."""
        refresh = getattr(self._sandbox, "refresh", None)
        return bool(refresh and self._shell.returncode is None and await refresh(self._shell))

    async def stop(self) -> None:
        await self._sandbox.stop(self._shell)

    async def run(self, argv: Sequence[str], fields: Sequence[str] = ()) -> Finished[bytes]:
        """`fields` are the program's input, each ended by a NUL."""
        if "\0" in "".join((*argv, *fields)):
            raise ToolError("An argument cannot hold a NUL character.")
        shell, marker = self._shell, os.urandom(16).hex()
        feed = shlex.join(["printf", r"%s\0", *fields]) + " |" if fields else "</dev/null"
        ending = f'printf "%03d{marker}" $?; printf {marker} >&2'
        assert shell.stdin
        shell.stdin.write(os.fsencode(f"{feed} {shlex.join(argv)}; {ending}\n"))
        end = marker.encode()
        stdout, stderr = await asyncio.gather(
            _read(shell.stdout, self._limit, end), _read(shell.stderr, self._limit, end)
        )
        output, ended, _ = stdout.data().partition(end)
        errors = stderr.data().partition(end)[0]
        if not ended:
            return Finished(await shell.wait() or 1, output, errors)
        return Finished(int(output[-3:]), output[:-3], errors)


async def _read(
    stream: asyncio.StreamReader | None, limit: int = MAX_BYTES, marker: bytes = b""
) -> BoundedOutput:
    """Read to the stream's end, or until the marker has come."""
    output, latest = BoundedOutput(limit + 2 * len(marker)), b""
    while stream and (chunk := await stream.read(1 << 18)):
        output.add(chunk)
        if marker and marker in (latest := latest[-len(marker) :] + chunk):
            break
    return output
