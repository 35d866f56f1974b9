"""Tell whether any of a session's programs has run. If none has, a change is the user's."""

import asyncio
import sys
import time
from collections.abc import Iterable
from contextlib import suppress

from remit.sandbox.usage import descendants

# Each process, with the processor time of all its threads.
type Activity = dict[int, float]

# A shell that has just reported is about to sleep. A busy job is not waited for any longer.
_SETTLE_SECONDS = 0.02


def activity(programs: Iterable[int]) -> Activity:
    return {pid: _processor_time(pid) for pid in _family(programs)}


async def settled_activity(programs: list[int]) -> Activity:
    family, deadline = _family(programs), time.monotonic() + _SETTLE_SECONDS
    while any(map(_is_running, family)) and time.monotonic() < deadline:
        await asyncio.sleep(0.001)
    return {pid: _processor_time(pid) for pid in family}


def is_still(earlier: Activity) -> bool:
    return all(_processor_time(pid) == used for pid, used in earlier.items())


def _family(programs: Iterable[int]) -> list[int]:
    return [member for pid in programs for member in (pid, *descendants(pid))]


def _processor_time(pid: int) -> float:
    if sys.platform == "linux":
        with suppress(OSError):
            # The number that `clock_getcpuclockid` would return.
            return time.clock_gettime_ns(~pid << 3 | 2)
        return -1
    import psutil

    with suppress(psutil.Error):
        return sum(psutil.Process(pid).cpu_times()[:2])
    return -1


def _is_running(pid: int) -> bool:
    with suppress(OSError), open(f"/proc/{pid}/stat", "rb", buffering=0) as file:
        return file.read(512).rpartition(b") ")[2][:1] in (b"R", b"D")
    return False
