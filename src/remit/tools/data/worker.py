"""The process that does large or unbounded data jobs, so that they can be stopped.

It gets open files from its parent and never a path, and it has no environment. Its standard
input is a socket, on which each job is a `HEADER` that carries the files, then a line of JSON.
"""

import gc
import os
import resource
import signal
import socket
import sys
from contextlib import ExitStack, suppress
from struct import Struct

import msgspec

from remit.core.errors import ToolError
from remit.tools.data.job import Job, Outcome, perform

# Whether a source file comes with it, and whether an output file does.
HEADER = Struct("??")


def main(memory: int, seconds: int) -> None:
    os.environ.clear()
    for kind, limit in {resource.RLIMIT_AS: memory, resource.RLIMIT_CORE: 0}.items():
        # A lower limit may already hold, and macOS has none for address space.
        with suppress(ValueError, OSError):
            resource.setrlimit(kind, (limit, limit))
    # Data holds no cycles, and looking for them in a large document is slow.
    gc.disable()
    parent = socket.socket(fileno=0)
    while True:
        header, descriptors, _, _ = socket.recv_fds(parent, HEADER.size, 2)
        if not header:
            return
        # This ends an endless program even if the parent was killed.
        signal.alarm(seconds)
        job = msgspec.json.decode(sys.stdin.buffer.readline(), type=Job)
        try:
            outcome = _perform(job, descriptors, *HEADER.unpack(header))
        except (ToolError, OSError) as error:
            outcome = Outcome(error=str(error))
        signal.alarm(0)
        sys.stdout.buffer.write(msgspec.json.encode(outcome) + b"\n")
        sys.stdout.flush()
        gc.collect(0)


def _perform(job: Job, descriptors: list[int], reads: bool, writes: bool) -> Outcome:
    with ExitStack() as files:
        source = files.enter_context(open(descriptors[0], "rb")) if reads else None
        output = files.enter_context(open(descriptors[-1], "wb", 1 << 20)) if writes else None
        outcome = perform(job, source, output)
        if output:
            output.flush()
            # Done here, the parent's own sync does not hold up its event loop.
            os.fsync(output)
        return outcome
