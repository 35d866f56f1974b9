"""The thread that answers one program's stopped calls, and ends with the program."""

import ctypes
import errno
import fcntl
import os
import select
import socket
import struct
import threading
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial

from remit.sandbox import seccomp
from remit.sandbox.broker.notification import Notification
from remit.sandbox.broker.sockets import Sockets
from remit.sandbox.kernel import call, system_call

type Handler = Callable[[Notification], None]
_SET_FLAGS, _WAKE_ON_SAME_CPU = 0x40082104, 1
_NO_NEW_PRIVS, _SET_FILTER, _NEW_LISTENER, _WAIT_KILLABLE = 38, 1, 8, 32
_CAPABILITIES = struct.pack("=Ii", 0x20080522, 0)


def start_broker(sockets: Sockets, others: Mapping[str, Handler]) -> int:
    """Return the socket on which the program's first process must send its filter's listener."""
    handlers = {
        seccomp.number(name): each for name, each in {**sockets.handlers(), **others}.items()
    }
    ours, theirs = socket.socketpair()
    ours.setblocking(True)

    def run() -> None:
        with ours:
            # Root's capabilities must not act for the program. Each thread has its own.
            call("capset", _CAPABILITIES, bytes(24))
            received = socket.recv_fds(ours, 1, 1)[1]
        for listener in received:
            try:
                os.set_inheritable(listener, False)
                _serve(listener, handlers)
            finally:
                sockets.close()
                # From here on, each call that the filter stops fails.
                os.close(listener)

    threading.Thread(target=run, name="remit-broker", daemon=True).start()
    return theirs.detach()


def install(call_filter: bytes, broker: int) -> None:
    """Run in the child that becomes bubblewrap, which has no way to hand out a listener."""
    call("prctl", _NO_NEW_PRIVS, 1, 0, 0, 0)
    code = ctypes.create_string_buffer(call_filter)
    program = struct.pack("=QQ", len(call_filter) // 8, ctypes.addressof(code))
    add = partial(system_call, seccomp.number("seccomp") or 0, _SET_FILTER)
    try:
        listener = add(_NEW_LISTENER | _WAIT_KILLABLE, program)
    except OSError:
        # Before Linux 5.19, a signal can interrupt a call that the broker is working on.
        listener = add(_NEW_LISTENER, program)
    with socket.socket(fileno=broker) as channel:
        socket.send_fds(channel, [b"."], [listener])
    os.close(listener)


def _serve(listener: int, handlers: Mapping[int | None, Handler]) -> None:
    with suppress(OSError):
        # Quicker answers, from Linux 6.6 on.
        fcntl.ioctl(listener, _SET_FLAGS, _WAKE_ON_SAME_CPU)
    waiting = select.poll()
    waiting.register(listener, select.POLLIN)
    # The listener hangs up when the last process under the filter is gone.
    while waiting.poll()[0][1] & select.POLLIN:
        # A signal can withdraw the call before it is received.
        with suppress(FileNotFoundError, InterruptedError):
            stopped = Notification(listener)
            try:
                handlers[stopped.number](stopped)
            except OSError as error:
                stopped.answer(error.errno or errno.EACCES)
            except OverflowError, RuntimeError:
                stopped.answer(errno.EINVAL)
