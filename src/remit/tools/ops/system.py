"""Tools for the system and its processes. None of them reads a process's environment."""

import platform
import signal as signals
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any, Literal

from remit.context.session import CallContext
from remit.core.errors import Refusal, ToolError
from remit.core.tool import ToolResult, tool
from remit.policy.limits import BUILT_IN
from remit.tools.ops.redact import redact, secret_values
from remit.tools.ops.report import may_name, record, table

if TYPE_CHECKING:
    from psutil import Process

# CPU use is a rate, so it takes two readings this many seconds apart: the least that
# psutil advises.
SAMPLE_SECONDS = 0.1
_MAX_LISTED = 20


def _moment(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).isoformat(timespec="seconds")


@tool(effects={"read"})
def system_info() -> ToolResult:
    """Show this machine's OS, CPUs, memory and boot time."""
    import psutil

    system = f"{platform.system()} {platform.release()}"
    with suppress(OSError):
        system = f"{platform.freedesktop_os_release()['PRETTY_NAME']}, {system}"
    return record(
        {
            "host": platform.node(),
            "os": system,
            "architecture": platform.machine(),
            "cpus": psutil.cpu_count(),
            "memory_bytes": psutil.virtual_memory().total,
            "booted": _moment(psutil.boot_time()),
            "uptime_hours": round((time.time() - psutil.boot_time()) / 3600, 1),
        }
    )


@tool(effects={"read"})
def system_load() -> ToolResult:
    """Show current CPU, load average, memory and swap use."""
    import psutil

    busy = psutil.cpu_percent(SAMPLE_SECONDS)
    memory, swap = psutil.virtual_memory(), psutil.swap_memory()
    return record(
        {
            "cpu_percent": busy,
            "load_1_5_15_min": [round(load, 2) for load in psutil.getloadavg()],
            "cpus": psutil.cpu_count(),
            "memory_percent": memory.percent,
            "memory_available_bytes": memory.available,
            "swap_used_bytes": swap.used,
            "swap_total_bytes": swap.total,
            "processes": len(psutil.pids()),
        }
    )


def _summary(process: Process, known: list[str]) -> dict[str, Any]:
    found = process.as_dict(["name", "username", "status", "cmdline", "cpu_percent", "memory_info"])
    return {
        "pid": process.pid,
        "user": found["username"],
        "status": found["status"],
        "cpu_percent": found["cpu_percent"],
        "memory_bytes": found["memory_info"] and found["memory_info"].rss,
        "command": redact(found["cmdline"] or [], known) or f"[{found['name']}]",
    }


def _sampled(processes: list[Process]) -> list[dict[str, Any]]:
    import psutil

    for process in processes:
        with suppress(psutil.Error):
            process.cpu_percent()
    time.sleep(SAMPLE_SECONDS)
    known, rows = secret_values(), []
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            rows.append(_summary(process, known))
    return rows


@tool(effects={"read"})
def process_list(
    match: str = "", sort: Literal["cpu", "memory"] = "cpu", limit: int = 20
) -> ToolResult:
    """List the top running processes. match finds them by name, command or user."""
    import psutil

    # The filter sees only masked text, or it could be used to guess a secret.
    rows = [
        {**row, "command": row["command"][:200]}
        for row in _sampled(list(psutil.process_iter()))
        if match.lower() in f"{row['user']} {row['command']}".lower()
    ]
    first = "cpu_percent" if sort == "cpu" else "memory_bytes"
    rows.sort(key=lambda row: (row[first] or 0, row["memory_bytes"] or 0), reverse=True)
    return table(rows, limit)


@contextmanager
def _process(pid: int) -> Iterator[Process]:
    import psutil

    try:
        if not 0 < pid < 1 << 31:
            raise psutil.NoSuchProcess(0)
        yield psutil.Process(pid)
    except psutil.NoSuchProcess:
        raise ToolError(f"There is no process {pid}.") from None
    except psutil.AccessDenied:
        raise ToolError(f"The system denies access to process {pid}.") from None


@tool(effects={"read"})
def process_info(context: CallContext, pid: int) -> ToolResult:
    """Given a pid, show its command, usage, parent, children, open files and ports."""
    with _process(pid) as process:
        rows = _sampled([process])
        found = process.as_dict(
            ["ppid", "create_time", "num_threads", "cwd", "open_files", "net_connections"]
        )
        children = [child.pid for child in process.children()]
    files = sorted({file.path for file in found["open_files"] or ()})
    sockets = found["net_connections"] or ()
    return record(
        {
            **(rows[0] if rows else {"pid": pid}),
            "parent": found["ppid"],
            "children": children[:_MAX_LISTED],
            "started": found["create_time"] and _moment(found["create_time"]),
            "threads": found["num_threads"],
            "folder": found["cwd"] if may_name(context.grant, found["cwd"] or "/") else None,
            "open_files": [path for path in files if may_name(context.grant, path)][:_MAX_LISTED],
            "listening": sorted({each.laddr.port for each in sockets if each.status == "LISTEN"}),
            "connections": sum(bool(each.raddr) for each in sockets),
        }
    )


def _signal_preview(arguments: dict[str, Any], context: CallContext) -> str:
    with _process(arguments["pid"]) as process:
        _require_bystander(process)
        row = _summary(process, secret_values())
    return f"Send SIG{arguments['signal']} to {row['pid']} ({row['user']}): {row['command']}"


def _require_bystander(process: Process) -> None:
    import psutil

    ours = [psutil.Process(), *psutil.Process().parents()]
    # A signal to one of Remit's threads would reach Remit.
    threads = {thread.id for thread in ours[0].threads()}
    if process.pid in {1, *threads, *(each.pid for each in ours)}:
        reason = f"process {process.pid} is Remit itself or one of its parents"
        raise Refusal(reason, "own process", BUILT_IN)


@tool(effects={"write"}, approval=True, preview=_signal_preview)
def process_signal(
    pid: int,
    signal: Literal["TERM", "KILL", "INT", "HUP", "STOP", "CONT", "USR1", "USR2"] = "TERM",
) -> str:
    """Send a signal to a process, if the user approves."""
    import psutil

    with _process(pid) as process:
        _require_bystander(process)
        process.send_signal(signals.Signals[f"SIG{signal}"])
    if signal not in ("TERM", "KILL", "INT"):
        return f"Sent SIG{signal} to {pid}."
    # `wait` would take the exit status from whichever part of Remit started the process.
    deadline = time.monotonic() + 1
    with suppress(psutil.NoSuchProcess):
        while process.status() != psutil.STATUS_ZOMBIE:
            if time.monotonic() > deadline:
                return f"Sent SIG{signal} to {pid}. It is still running after a second."
            time.sleep(0.01)
    return f"Sent SIG{signal} to {pid}. It has ended."
