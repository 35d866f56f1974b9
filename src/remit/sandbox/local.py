"""Start and end a session's programs on this machine. Confinement is `confined.py`'s job."""

import asyncio
import os
import signal
from asyncio.subprocess import DEVNULL, PIPE, Process
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from remit.core import protocols
from remit.core.errors import ToolError
from remit.core.folders import remove_folder
from remit.policy.grant import Grant
from remit.sandbox.backend import Launch, supervised
from remit.sandbox.environment import copy_environment, plain_environment
from remit.sandbox.scratch import make_scratch
from remit.sandbox.toolchains import find_venv
from remit.sandbox.usage import descendants

# How long a killed program's pipes may stay open.
GRACE_SECONDS = 5


class PlainSandbox:
    """Runs programs with the user's own rights, but with no provider keys, and ends them all."""

    name = "none"
    # Whether each program runs under `scripts/supervisor.py`, which cleans up on SIGTERM.
    _supervised = True

    def __init__(self, grant: Grant) -> None:
        self._grant = grant
        self._processes: set[Process] = set()
        self._closed = False
        self.scratch = make_scratch()

    async def spawn(
        self,
        argv: Sequence[str],
        *,
        cwd: Path | None = None,
        env: Mapping[str, str] | None = None,
        stdin: int | None = DEVNULL,
        stdout: int | None = PIPE,
        stderr: int | None = PIPE,
        pass_fds: Sequence[int] = (),
    ) -> Process:
        """Start a program. One that is not installed says so and exits with 127."""
        if not argv or any("\0" in word for word in argv):
            raise ToolError("A command needs a program's name, and cannot hold a NUL character.")
        folder = os.path.realpath(os.path.join(self._grant.workspace, cwd or ""))

        async def start() -> Process:
            launch, variables = await self._prepare(argv, folder)
            try:
                # From the loop's thread: a sandbox dies with the thread that started it.
                process = await asyncio.create_subprocess_exec(
                    *launch.argv,
                    cwd=folder,
                    env=variables | dict(env or {}),
                    stdin=stdin,
                    stdout=stdout,
                    stderr=stderr,
                    pass_fds=[*pass_fds, *launch.fds],
                    preexec_fn=launch.prepare if launch.preparations else None,
                    # With no terminal of its own, a program cannot type into the user's.
                    start_new_session=True,
                )
            finally:
                launch.close()
            self._processes.add(process)
            self._started(process, launch)
            if self._closed:
                await self.stop(process)
            return process

        if self._closed:
            raise ToolError("The session has ended, so it starts no more programs.")
        starting = asyncio.create_task(start())
        try:
            # On a cancellation asyncio would kill only the outermost process.
            return await asyncio.shield(starting)
        except asyncio.CancelledError:
            with suppress(Exception):
                await self.stop(await starting)
            raise

    async def stop(self, process: Process) -> None:
        self._kill(process)
        for stream in (process.stdout, process.stderr):
            # `wait` returns only once the pipes are closed, and one that nobody reads stays open.
            if transport := getattr(stream, "_transport", None):
                transport.close()
        with suppress(TimeoutError):
            await asyncio.wait_for(process.wait(), GRACE_SECONDS)
        self._processes.discard(process)

    def programs(self) -> list[int]:
        """Return the ids of the programs that still run."""
        return sorted(process.pid for process in self._processes if process.returncode is None)

    def explain(self, output: str) -> str:
        return ""

    async def aclose(self) -> None:
        self._closed = True
        try:
            await asyncio.gather(*map(self.stop, list(self._processes)))
        finally:
            await asyncio.to_thread(self._clean_up)

    def _clean_up(self) -> None:
        remove_folder(self.scratch)

    async def _prepare(self, argv: Sequence[str], cwd: str) -> tuple[Launch, dict[str, str]]:
        grant = self._grant
        venv = find_venv([grant.workspace, *filter(None, [grant.origin])])
        return Launch(argv=supervised(argv)), plain_environment(venv) | copy_environment(
            grant, venv
        )

    def _started(self, process: Process, launch: Launch) -> None:
        """For a subclass to follow the program."""

    def _kill(self, process: Process) -> None:
        if process.returncode is None:
            with suppress(ProcessLookupError):
                if self._supervised:
                    os.kill(process.pid, signal.SIGTERM)
                    os.kill(process.pid, signal.SIGCONT)
                elif inside := descendants(process.pid, most=1):
                    # The death of a namespace's first process ends all the rest, and bubblewrap
                    # exits only after that.
                    os.kill(inside[0], signal.SIGKILL)
                else:
                    os.killpg(process.pid, signal.SIGKILL)


def interrupt(process: protocols.Process, task: asyncio.Task[object] | None) -> None:
    """Pass Ctrl-C on. A second one within a second cancels the task."""
    pass_on(process, signal.SIGINT)
    loop = asyncio.get_running_loop()
    if task:
        loop.add_signal_handler(signal.SIGINT, task.cancel)
        loop.call_later(1, loop.add_signal_handler, signal.SIGINT, interrupt, process, task)


def pass_on(process: protocols.Process, number: int) -> None:
    """A program is in another session, so the terminal's signals do not reach it."""
    for pid in descendants(process.pid):
        with suppress(OSError):
            os.kill(pid, number)


async def feed(process: protocols.Process) -> None:
    """Copy standard input to a program that was given a pipe in its place."""
    if process.stdin:
        with suppress(OSError):
            while chunk := os.read(0, 1 << 18):
                process.stdin.write(chunk)
                await process.stdin.drain()
        process.stdin.close()
