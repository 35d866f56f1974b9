"""A bash that lasts for the session, in the sandbox."""

import os
import re
import signal
from collections.abc import Sequence
from contextlib import suppress
from typing import TYPE_CHECKING

from remit.context.session import CallContext, SessionView
from remit.core.errors import ToolError
from remit.core.tool import Needs, ToolResult
from remit.tools.shell.output import CommandPipe
from remit.tools.shell.persistent_process import PersistentProcess, persistent_tool, signal_family

if TYPE_CHECKING:
    import psutil

# Nobody is there to page, edit or answer. On SIGUSR1, a DEBUG trap leaves every function and loop
# until the report is next, which abandons the command and keeps the shell. It lets the head of a
# `for` loop pass, since bash loses count of a `break` there and would skip the report too.
# `stop_job` ends a job's children too, which `kill` leaves running without job control.
_OPENING = r"""
export PAGER=cat GIT_PAGER=cat GIT_EDITOR=true GIT_TERMINAL_PROMPT=0 TERM=dumb
exec 199>&1
__remit_marker=$1; set --
__remit_report() {
  builtin set +euvx
  builtin printf '\36%s%s\0%s\0' "$__remit_marker" "$1" "$PWD"
  builtin jobs -p; builtin printf '\0'; builtin export -p
  builtin printf '\36%s' "$__remit_marker"
} >&199
__remit_leave='if [[ $BASH_COMMAND == __remit_report* ]]; then shopt -u extdebug; trap - DEBUG
  elif [[ ${FUNCNAME-} ]]; then return 2
  elif [[ $BASH_COMMAND != "for "* && $BASH_COMMAND != "(("* ]]; then ! break 1000; fi 2>/dev/null'
trap 'shopt -s extdebug; trap "$__remit_leave" DEBUG' USR1
stop_job() {
  local pid children IFS=$' \n'
  for pid; do
    children=$(command -p cat /proc/"$pid"/task/*/children || command -p pgrep -P "$pid") || :
    builtin kill "$pid" 2>&1 || :; stop_job $children >/dev/null
  done 2>/dev/null
}
readonly __remit_marker __remit_leave; readonly -f __remit_report
"""
# These belong to one start of the sandbox, or bash sets them itself.
_NOT_RESTORED = rb"(?m)^declare -\w+ (SHLVL|PWD|_)=.*\n"
_LOST = "folder and exported variables are kept, background jobs are not"


class Shell(PersistentProcess):
    def __init__(self, session: SessionView) -> None:
        super().__init__(session)
        self._folder = self._exports = self._jobs = b""
        # The shell's children that earlier commands left running.
        self._background: list[psutil.Process] = []
        # The latest command's is the last. The others are held by background jobs.
        self._pipes: list[CommandPipe] = []
        self._new_jobs: list[str] = []

    def argv(self) -> Sequence[str]:
        return ["bash", "--noprofile", "--norc", "-s", self.marker]

    def opening(self) -> bytes:
        self._jobs, self._background = b"", []
        if not self._folder:
            return _OPENING.encode()
        exports = _quote(re.sub(_NOT_RESTORED, b"", self._exports))
        restore = b"{ cd -- %b; eval %b; } </dev/null &>/dev/null\n"
        return _OPENING.encode() + restore % (_quote(self._folder), exports)

    def addressed(self, request: bytes) -> bytes:
        self._pipes, self._new_jobs = [pipe for pipe in self._pipes if pipe.is_open], []
        sandbox, redirection = self._session.sandbox, b""
        # A sandbox of the user's own may be on another machine, which no named pipe reaches.
        if hasattr(sandbox, "programs"):
            with suppress(OSError):
                pipe = CommandPipe(sandbox.scratch, self._add, self._session.secrets.masker)
                self._pipes.append(pipe)
                redirection = b">|%b 2>&1" % _quote(os.fsencode(pipe.path))
        # The blank line resets bash's parser, which an unclosed quote leaves confused.
        # The loop gives `break` somewhere to go. Input comes from nowhere, so nothing waits for it.
        return (
            b"\nfor _ in 1; do builtin eval %b; done </dev/null 199>&- %b; "
            b'{ __remit_report "$?"; } 2>/dev/null\n'
        ) % (_quote(request), redirection)

    def request_ended(self) -> None:
        if self._pipes:
            self._pipes[-1].command_ended()

    async def close(self) -> None:
        self.request_ended()
        while self._pipes:
            self._pipes.pop().close()
        await super().close()

    def finished(self, report: bytes) -> None:
        fields = report.split(b"\0")
        if len(fields) != 4:
            return
        _, self._folder, jobs, self._exports = fields
        if jobs != self._jobs:
            import psutil

            known = self._jobs.split()
            self._new_jobs = [pid.decode() for pid in jobs.split() if pid not in known]
            self._jobs, shell = jobs, self.program()
            with suppress(psutil.Error):
                self._background = shell.children() if shell else []

    def interrupt(self, program: psutil.Process) -> bool:
        # With `slow` killed, `rm -r $(slow)/build` would still run, on the wrong folder. A pipe
        # beyond the shell's input and output may be such a substitution, so the shell must go.
        folder = f"/proc/{program.pid}/fd"
        targets = {os.readlink(f"{folder}/{name}") for name in os.listdir(folder)}
        if sum(target.startswith(("pipe:", "socket:")) for target in targets) > 2:
            return False
        program.send_signal(signal.SIGUSR1)
        for child in program.children():
            if child not in self._background:
                signal_family(child, signal.SIGKILL)
        return True

    async def run(self, command: str, seconds: float, call: CallContext) -> ToolResult:
        if "\0" in command:
            raise ToolError("A command cannot hold a NUL character.")
        reply = await self.ask(command.encode(errors="replace"), seconds, call)
        notes, status = [], reply.exit_status
        if reply.restarted:
            notes.append(f"The shell {reply.restarted}; {_LOST}.")
        if reply.timed_out:
            status = None
            notes.append(f"Stopped after {seconds:g} s. Raise `timeout`, or end it with `&`.")
        elif reply.report and (number := re.match(rb"\d{1,3}", reply.report)):
            status = int(number[0])
        if status:
            notes.append(f"exit status {status}")
        if reply.report is None:
            notes.append(f"The shell ended. The next command gets a new one; {_LOST}.")
        elif not reply.timed_out:
            notes.append(self._about_jobs())
        output = _plain(reply.output)
        return self.result(
            output, notes, failed=status != 0, exit_code=status, timed_out=reply.timed_out
        )

    def _about_jobs(self) -> str:
        if not self._new_jobs:
            return ""
        ids = " ".join(self._new_jobs)
        note = f"In the background. `jobs` shows if it runs, and `stop_job {ids}` ends it."
        logs = (pipe.log_path for pipe in self._pipes[-1:] if pipe.is_open)
        return " ".join([note, *(f"Its output goes to {log}" for log in logs)])


def _quote(text: bytes) -> bytes:
    return b"'" + text.replace(b"'", b"'\\''") + b"'"


def _plain(output: str) -> str:
    """Colours and redrawn progress bars cost tokens and say nothing."""
    output = re.sub(r"\x1b\[[0-9;?]*[A-Za-z]", "", output)
    if "\r" not in output:
        return output
    return "\n".join(line.rstrip("\r").rpartition("\r")[2] for line in output.split("\n"))


@persistent_tool("command", needs=lambda arguments: Needs(command=arguments["command"]))
async def shell_exec(command: str, context: CallContext, timeout: float = 120) -> ToolResult:
    """Run a command in a persistent bash: folder, variables and `&` jobs last. No stdin.

    Args:
        timeout: Seconds.
    """
    shell = await context.session.resource(Shell)
    return await shell.run(command, timeout, context)


TOOLS = [shell_exec]
