"""The Landlock back end, for Linux without user namespaces. The broker does what Landlock cannot.

The numbers are those of linux/landlock.h.
"""

import os
import stat
import struct
from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import partial

from remit.core.errors import ToolError
from remit.policy.grant import Grant
from remit.sandbox import seccomp
from remit.sandbox.backend import Launch, Request, limited, open_exactly, supervised
from remit.sandbox.kernel import system_call
from remit.sandbox.layout import Layout
from remit.sandbox.paths import inside_any, within

EXECUTE, WRITE_FILE, READ_FILE, READ_DIR = 1, 2, 4, 8
MAKE_DEVICES = 1 << 6 | 1 << 11
TRUNCATE = 1 << 14
EVERYTHING = (1 << 15) - 1
READ = EXECUTE | READ_FILE | READ_DIR
FOR_FILES = EXECUTE | WRITE_FILE | READ_FILE | TRUNCATE
SCOPE_ABSTRACT_SOCKETS, SCOPE_SIGNALS = 1, 2
# Version 3 (Linux 6.2) stops truncation, and version 6 (Linux 6.12) has the scopes.
OLDEST, SCOPED = 3, 6
DEVICES = ("/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom")
# The first makes a new terminal. The second is a command's own, as it starts with none.
TERMINALS = ("/dev/ptmx", "/dev/tty")

_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446
_OUT_OF_REACH = (FileNotFoundError, NotADirectoryError, PermissionError)


class Landlock:
    name = "landlock"
    supervised = True
    protects = False
    # Denying one file would deny the new files beside it too, and those could then not be run.
    covers = "read-only"
    brokers = True

    def __init__(self, version: int) -> None:
        self.version = version

    def cannot_hold(self, grant: Grant, layout: Callable[[], Layout]) -> str:
        if grant.read_only and not grant.throwaway:
            return ""
        planned = layout()
        for path in planned.hidden:
            if inside_any(path, planned.writable):
                return f"it cannot hide {grant.relative(path)} inside a writable folder"
        if grant.origin and grant.origin in planned.protected:
            return "it cannot keep the parent's workspace read-only inside a writable folder"
        return ""

    def launch(self, request: Request) -> Launch:
        layout = request.layout
        if problem := self.cannot_hold(request.grant, lambda: layout):
            raise ToolError(f"Landlock cannot run this: {problem}. Install bubblewrap.")
        scopes = SCOPE_ABSTRACT_SOCKETS | SCOPE_SIGNALS if self.version >= SCOPED else 0
        ruleset = _create_ruleset(EVERYTHING, scopes)
        split: list[str] = []
        terminals = map(os.path.realpath, TERMINALS)
        try:
            for root in (*layout.visible, "/proc"):
                split += _allow_around(ruleset, root, [*layout.hidden, *request.cover.copies])
            for path in (*layout.writable, request.scratch, *DEVICES, *terminals):
                _allow(ruleset, path, EVERYTHING & ~MAKE_DEVICES)
            broker, for_broker = _start_broker(request)
        except BaseException:
            os.close(ruleset)
            raise
        filters = seccomp.program(unix_sockets=True, shares_host=True).hex(), for_broker.hex()
        # The limit counts all of the user's threads here, not only the command's.
        processes = request.processes and request.processes + _threads_running()
        argv = supervised(
            limited(request, processes), (ruleset, broker, seccomp.number("seccomp"), *filters)
        )
        listed = [
            path
            for path in split
            if inside_any(path, [*layout.readable, *filter(None, [layout.enclosing])])
        ]
        return Launch(argv=argv, fds=[ruleset, broker], listed=listed, unix_sockets=True)


def _start_broker(request: Request) -> tuple[int, bytes]:
    """Return the socket that awaits the listener, and the filter that must make it."""
    from remit.sandbox.broker import metadata, notification, shared_folders
    from remit.sandbox.broker.sockets import Sockets
    from remit.sandbox.broker.thread import start_broker

    keeps = not notification.can_copy_descriptors()
    writable = [*request.layout.writable, request.scratch]

    def is_writable(file: int) -> bool:
        # Landlock lets no file be moved or linked into these folders from one that is read-only.
        return inside_any(os.readlink(f"/proc/self/fd/{file}"), writable)

    changes = {
        name: partial(metadata.change, shape, is_writable) for name, shape in metadata.CALLS.items()
    }
    sockets = Sockets(request.sockets, is_writable, keeps=keeps)
    files, copies = shared_folders.handlers(request.scratch), request.cover.copies
    if copies:
        from remit.sandbox.secrets import opens

        files |= opens.handlers(copies, files)
    call_filter = seccomp.for_broker(
        shares_host=True, online=bool(request.ports), keeps=keeps, copies=bool(copies)
    )
    return start_broker(sockets, changes | files), call_filter


def version() -> int:
    """Return the kernel's Landlock version, or 0."""
    with suppress(OSError):
        return system_call(_CREATE_RULESET, 0, 0, 1)
    return 0


def _create_ruleset(handled: int, scopes: int) -> int:
    # An older kernel takes the longer structure as long as the extra fields are zero.
    attributes = struct.pack("=QQQ", handled, 0, scopes)
    return system_call(_CREATE_RULESET, attributes, len(attributes), 0)


def _allow_around(ruleset: int, path: str, hidden: list[str]) -> list[str]:
    """Landlock can only allow, so a folder with something hidden is allowed entry by entry.

    Returns the folders that were split up like this.
    """
    inner = [other for other in hidden if within(other, path)]
    if not inner:
        _allow(ruleset, path, READ)
    if not inner or path in inner:
        return []
    _allow(ruleset, path, READ_DIR)
    split, on_the_way = (
        [path],
        {other[len(path) :].lstrip("/").partition("/")[0] for other in inner},
    )
    with suppress(*_OUT_OF_REACH), ExitStack() as stack:
        folder = open_exactly(path)
        stack.callback(os.close, folder)
        for entry in stack.enter_context(os.scandir(path)):
            if entry.name in on_the_way:
                split += _allow_around(ruleset, entry.path, inner)
            elif not entry.is_symlink():
                with suppress(*_OUT_OF_REACH):
                    _add(
                        ruleset, os.open(entry.name, os.O_PATH | os.O_NOFOLLOW, dir_fd=folder), READ
                    )
    return split


def _allow(ruleset: int, path: str, access: int) -> None:
    with suppress(*_OUT_OF_REACH):
        _add(ruleset, open_exactly(path), access)


def _add(ruleset: int, descriptor: int, access: int) -> None:
    """Add a rule for an open path, and close it."""
    try:
        if not stat.S_ISDIR(os.fstat(descriptor).st_mode):
            access &= FOR_FILES
        system_call(_ADD_RULE, ruleset, 1, struct.pack("=Qi", access, descriptor), 0)
    finally:
        os.close(descriptor)


def _threads_running() -> int:
    with open("/proc/loadavg") as file:
        return int(file.read().split()[3].partition("/")[2])
