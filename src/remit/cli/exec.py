"""`remit exec`: run any command in a profile's sandbox, with no model."""

import asyncio
import os
import shlex
import signal
import stat
import sys
from asyncio.subprocess import PIPE, Process
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import click

from remit.app import App
from remit.checkpoints.changes import record_changes, snapshot
from remit.cli.asking import choose_approver
from remit.cli.options import profile_option, yes_option
from remit.cli.output import run_async, safe, warn
from remit.context.session import CallContext, Session
from remit.core.events import Approval
from remit.policy.decisions import judge
from remit.sandbox.usage import descendants
from remit.tools.shell.bash import shell_exec


@click.command("exec", context_settings={"allow_interspersed_args": False})
@profile_option
@yes_option
@click.argument("command", nargs=-1, required=True)
def exec_command(profile: str, yes: bool, command: tuple[str, ...]) -> int:
    """Run a command under a profile's rules, and exit with its status.

    \b
      remit exec -p verifier -- pytest
    """
    # A program that the user names by its path is a toolchain, as if it were on PATH.
    folder = os.path.dirname(os.path.abspath(command[0]))
    if "/" in command[0] and os.path.basename(folder) == "bin":
        os.environ["PATH"] = os.pathsep.join([*os.get_exec_path(), folder])

    async def run() -> int:
        app = App()
        async with app.open(profile, approver=choose_approver(yes), menu=False) as opened:
            warn(app.warnings)
            sandbox = opened.session.sandbox
            await _judge(opened.session, shlex.join(command))
            with _flagging_protected(opened.session):
                status = await _run(opened.session, command)
            said = sandbox.explain("") if status else ""
            # Remit does not see the command's output, so it can only say what the sandbox does.
            fallback_failed = status and getattr(sandbox, "name", "") == "landlock"
            if (fallback_failed or sys.stderr.isatty()) and hasattr(sandbox, "notes"):
                said = said or sandbox.notes()
            if said:
                click.secho(safe(said), dim=True, err=True)
            return status if status >= 0 else 128 - status

    return run_async(run())


async def _judge(session: Session, command: str) -> None:
    """The same rules and questions as for the same command from a model."""
    arguments = {"command": command}
    if ask := judge(shell_exec, arguments, CallContext(session, "")):
        reason = ask.reason.replace(shell_exec.name, "the command")
        question = Approval("", shell_exec.id, arguments, reason, ask.rule, ask.source, command)
        await session.require_approval(question)


@contextmanager
def _flagging_protected(session: Session) -> Iterator[None]:
    """No sandbox stops a new protected file, and here there is no run whose receipt names it."""
    before = None if session.grant.read_only else snapshot(session.grant.workspace)
    try:
        yield
    finally:
        if before is not None:
            record_changes(before, session.grant, session.receipt)
        if changed := session.receipt.protected_changed:
            warn([f"Check these, which configure agents or git: {', '.join(changed)}"])


async def _run(session: Session, command: tuple[str, ...]) -> int:
    # Given an open file, a command could reopen it through /proc for writing. It gets a pipe.
    from_file = sys.stdin is not None and stat.S_ISREG(os.fstat(0).st_mode)
    process = await session.sandbox.spawn(
        command, stdin=PIPE if from_file else None, stdout=None, stderr=None
    )
    loop = asyncio.get_running_loop()
    # The command is in another session, so the terminal's signals do not reach it.
    loop.add_signal_handler(signal.SIGINT, _interrupt, process, asyncio.current_task())
    loop.add_signal_handler(signal.SIGWINCH, _pass_on, process, signal.SIGWINCH)
    feeding = asyncio.create_task(_feed(process))
    try:
        return await process.wait()
    finally:
        feeding.cancel()


def _interrupt(process: Process, task: asyncio.Task[object] | None) -> None:
    """Pass Ctrl-C on. A second one within a second ends the command."""
    _pass_on(process, signal.SIGINT)
    loop = asyncio.get_running_loop()
    if task:
        loop.add_signal_handler(signal.SIGINT, task.cancel)
        loop.call_later(1, loop.add_signal_handler, signal.SIGINT, _interrupt, process, task)


def _pass_on(process: Process, number: int) -> None:
    for pid in descendants(process.pid):
        with suppress(OSError):
            os.kill(pid, number)


async def _feed(process: Process) -> None:
    if process.stdin:
        with suppress(OSError):
            while chunk := os.read(0, 1 << 18):
                process.stdin.write(chunk)
                await process.stdin.drain()
        process.stdin.close()
