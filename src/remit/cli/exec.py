"""`remit exec`: run any command as a shell call through the gate, with no model."""

import asyncio
import copy
import os
import shlex
import signal
import stat
import sys
from asyncio.subprocess import PIPE
from collections.abc import Sequence

import click

from remit.app import App
from remit.cli.asking import choose_approver
from remit.cli.display import show_notices
from remit.cli.options import profile_option, yes_option
from remit.cli.output import run_async, safe, warn
from remit.context.session import CallContext
from remit.core.errors import Refusal, ToolError
from remit.core.protocols import Sandbox
from remit.core.tool import Tool, ToolResult
from remit.sandbox.local import feed, interrupt, pass_on
from remit.tools.catalogue import Catalogue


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

    statuses: list[int] = []

    async def run() -> ToolResult:
        app = App(extensions=[_attached_shell(command, statuses)])
        opening = app.open(
            profile, approver=choose_approver(yes), emit=show_notices, menu=False, front="exec"
        )
        async with opening as session, session.running():
            warn(app.warnings)
            return await session.gate.invoke("shell_exec", {"command": shlex.join(command)})

    result = run_async(run())
    if refused := result.refusal:
        raise Refusal(refused.reason, refused.rule, refused.source)
    if not statuses:
        raise ToolError(result.text)
    # An observer's note at the end of the result has been shown as a notice already.
    if said := ToolResult(result.content[:1]).text.strip():
        click.secho(safe(said), dim=True, err=True)
    return statuses[0]


def _attached_shell(argv: Sequence[str], statuses: list[int]) -> Tool:
    """The shell tool, but with the user's own standard streams. It adds to `statuses`."""

    async def shell_exec(command: str, context: CallContext, **_: object) -> ToolResult:
        sandbox = context.session.sandbox
        # A hook may have rewritten the line.
        status = await _run(
            sandbox, argv if command == shlex.join(argv) else ["bash", "-c", command]
        )
        statuses.append(status if status >= 0 else 128 - status)
        said = sandbox.explain("") if status else ""
        # Remit does not see the command's output, so it can only say what the sandbox does.
        if sys.stderr.isatty() and hasattr(sandbox, "notes"):
            said = said or sandbox.notes()
        return ToolResult(said, {"exit_code": statuses[-1]}, is_error=bool(status))

    built_in = Catalogue().load("tool::shell_exec")
    attached = copy.copy(built_in)
    # It keeps the built-in's arguments, since a rule may test any of them.
    attached.arguments, attached.function = built_in.arguments, shell_exec
    return attached


async def _run(sandbox: Sandbox, command: Sequence[str]) -> int:
    # Given an open file, a command could reopen it through /proc for writing. It gets a pipe.
    from_file = sys.stdin is not None and stat.S_ISREG(os.fstat(0).st_mode)
    process = await sandbox.spawn(
        command, stdin=PIPE if from_file else None, stdout=None, stderr=None
    )
    loop = asyncio.get_running_loop()
    # The command is in another session, so the terminal's signals do not reach it.
    loop.add_signal_handler(signal.SIGINT, interrupt, process, asyncio.current_task())
    loop.add_signal_handler(signal.SIGWINCH, pass_on, process, signal.SIGWINCH)
    feeding = asyncio.create_task(feed(process))
    try:
        return await process.wait()
    finally:
        feeding.cancel()
