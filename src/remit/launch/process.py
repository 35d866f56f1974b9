"""Run a launched agent's process to its end, with the user's streams and signals."""

import asyncio
import os
import signal
import stat
from asyncio.subprocess import PIPE, Process
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from pathlib import Path

from remit.launch.sandbox import AgentSandbox
from remit.launch.terminal import Terminal
from remit.sandbox.local import feed, interrupt, pass_on

# How long the agent is given to save its history and exit.
GRACE_SECONDS = 3


@asynccontextmanager
async def started(
    sandbox: AgentSandbox, terminal: Terminal, argv: Sequence[str], env: Mapping[str, str]
) -> AsyncIterator[Process]:
    loop = asyncio.get_running_loop()
    with terminal.open(argv) as (command, (stdin, stdout, stderr), others):
        # Given an open file, a program could reopen it through /proc for writing. It gets a pipe.
        stdin = PIPE if stat.S_ISREG(os.fstat(0).st_mode) else stdin
        process = await sandbox.spawn(
            command,
            cwd=Path(sandbox.folder),
            env=env,
            stdin=stdin,
            stdout=stdout,
            stderr=stderr,
            pass_fds=others,
        )
        # The agent is in another session, so a Ctrl-C that is not relayed as a key comes here.
        loop.add_signal_handler(signal.SIGINT, interrupt, process, asyncio.current_task())
        feeding = asyncio.create_task(feed(process))
        try:
            yield process
        finally:
            feeding.cancel()
            try:
                if process.returncode is None:
                    pass_on(process, signal.SIGTERM)
                    await wait_briefly(process)
            finally:
                await sandbox.stop(process)
                loop.remove_signal_handler(signal.SIGINT)


async def wait_briefly(process: Process) -> None:
    with suppress(TimeoutError):
        await asyncio.wait_for(process.wait(), GRACE_SECONDS)
