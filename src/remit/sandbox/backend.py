"""What a back end is: a way to turn a command line into a confined one."""

import errno
import os
import stat
from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path
from typing import Protocol

from msgspec import Struct, field

from remit.policy.grant import Grant
from remit.sandbox.broker.policy import SocketPolicy
from remit.sandbox.cover import Cover
from remit.sandbox.layout import Layout
from remit.sandbox.toolchains import OWN_PYTHON


class Request(Struct, frozen=True, kw_only=True):
    """One program to confine."""

    argv: Sequence[str]
    cwd: str
    grant: Grant
    layout: Layout
    scratch: str
    memory_mb: int = 0
    processes: int = 0
    # The loopback ports of Remit's services, such as the proxy. With none, the program is offline.
    ports: Sequence[int] = ()
    sockets: SocketPolicy = field(default_factory=SocketPolicy)
    cover: Cover = field(default_factory=Cover)


class Launch(Struct, kw_only=True):
    """How to start it."""

    argv: list[str]
    # To pass to the program, and to close once it has started.
    fds: list[int] = []
    # These run in the child, between fork and exec.
    preparations: list[Callable[[], None]] = []
    # Folders under an overlay, and those of them that take writes.
    overlays: list[str] = []
    discarding: list[str] = []
    unix_sockets: bool = False
    # The rules no longer fit once one of these files is replaced, or one of these folders changes.
    pinned: list[str] = []
    listed: list[str] = []
    layout: Layout | None = None

    def prepare(self) -> None:
        for step in self.preparations:
            step()

    def close(self) -> None:
        while self.fds:
            os.close(self.fds.pop())


class Backend(Protocol):
    name: str
    # Whether the outermost process is `scripts/supervisor.py`, which cleans up on SIGTERM.
    supervised: bool
    # Whether it can keep a file read-only in a writable folder.
    protects: bool
    # Where it can show a copy in place of a secret file: "anywhere", "read-only" or "nowhere".
    covers: str

    # Whether each connection passes the egress check, and not only those made through the proxy.
    brokers: bool

    def cannot_hold(self, grant: Grant, layout: Callable[[], Layout]) -> str:
        """Name the grant's rule that this back end cannot enforce, or nothing."""

    def launch(self, request: Request) -> Launch: ...


def open_exactly(path: str) -> int:
    """Open a real path, which a running command may since have swapped for a link to another."""
    descriptor = os.open(path, os.O_PATH | os.O_NOFOLLOW)
    is_link = stat.S_ISLNK(os.fstat(descriptor).st_mode)
    if is_link or os.readlink(f"/proc/self/fd/{descriptor}") != path:
        os.close(descriptor)
        raise FileNotFoundError(errno.ENOENT, "It was moved while the sandbox started", path)
    return descriptor


def limited(request: Request, processes: int, *, stay: bool = False) -> list[str]:
    """Put the command under resource limits. With `stay`, a shell waits as its parent."""
    steps = [f"ulimit -d {request.memory_mb << 10}"] if request.memory_mb else []
    # Shells disagree on the flag for processes.
    steps += [f"ulimit -u {processes} || ulimit -p {processes}"] if processes else []
    script = f'{{ ulimit -c 0; {"; ".join(steps) or ":"}; }} 2>/dev/null; exec "$@"'
    if stay:
        script = f"trap : INT; ({script}); exit $?"
    return ["/bin/sh", "-c", script, "remit", *request.argv]


def python_script(name: str, *arguments: object) -> list[str]:
    """The command line for one of `scripts/`, which need nothing but Python itself."""
    return [OWN_PYTHON, "-ISc", _source(name), *map(str, arguments)]


def supervised(argv: Sequence[str], confinement: Sequence[object] = ()) -> list[str]:
    """See `scripts/supervisor.py` for what confines the command."""
    return python_script("supervisor", os.getpid(), " ".join(map(str, confinement)), *argv)


@cache
def _source(name: str) -> str:
    # Read once, so that a command cannot change what starts the next one.
    return (Path(__file__).parent / "scripts" / f"{name}.py").read_text()
