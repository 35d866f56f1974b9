"""A Python that lasts for the session, in the sandbox and in a process of its own."""

import json
import signal
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec

from remit.context.session import CallContext
from remit.core.messages import Image
from remit.core.tool import ToolResult
from remit.tools.shell.persistent_process import PersistentProcess, persistent_tool, signal_family

if TYPE_CHECKING:
    import psutil

# The sandbox names the project's virtual environment, if there is one.
_START = 'p=${VIRTUAL_ENV:-/nonexistent}/bin/python; [ -x "$p" ] || p=python3; exec "$p" "$@"'
# The worker comes on stdin. It starts without the workspace on the path, so that a project's own
# `json.py` cannot break it.
_BOOT = "import sys; sys.path[:] = filter(None, sys.path); exec(eval(sys.stdin.buffer.readline()))"


class Report(msgspec.Struct):
    failed: bool = True
    images: list[bytes] = []


class Python(PersistentProcess):
    def argv(self) -> Sequence[str]:
        return ["sh", "-c", _START, "sh", "-X", "utf8", "-uc", _BOOT, self.marker]

    def opening(self) -> bytes:
        return ascii(Path(__file__).with_name("python_worker.py").read_text()).encode() + b"\n"

    def interrupt(self, program: psutil.Process) -> bool:
        # As Ctrl-C would, this reaches the programs that the code waits for too.
        signal_family(program, signal.SIGINT)
        return True

    async def run(self, code: str, seconds: float, call: CallContext) -> ToolResult:
        reply = await self.ask(json.dumps(code).encode() + b"\n", seconds, call)
        notes = []
        if reply.restarted:
            notes.append(f"Python {reply.restarted}, so earlier variables are gone.")
        if reply.timed_out:
            notes.append(f"Stopped after {seconds:g} s. Raise `timeout` if it needs longer.")
        if reply.report is None:
            status = "" if reply.timed_out else f" with status {reply.exit_status}"
            notes.append(
                f"Python ended{status}. The next call starts a new one, with no variables."
            )
        try:
            report = msgspec.json.decode(reply.report or b"{}", type=Report)
        except msgspec.DecodeError:
            report = Report()
        failed = report.failed or reply.timed_out
        result = self.result(reply.output, notes, failed=failed, timed_out=reply.timed_out)
        result.content += tuple(map(Image, report.images))
        return result


@persistent_tool("code", escapes=["commands"])
async def python_exec(code: str, context: CallContext, timeout: float = 120) -> ToolResult:
    """Run code in a persistent Python, on the project's venv. Shows the last expression and plots.

    Args:
        timeout: Seconds.
    """
    python = await context.session.resource(Python)
    return await python.run(code, timeout, context)


TOOLS = [python_exec]
