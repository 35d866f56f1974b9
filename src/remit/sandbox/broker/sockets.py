"""Connect a program's sockets where the egress check allows, and note those that it listens on."""

import ctypes
import errno
import os
import socket
import struct
import sys
import threading
from collections.abc import Callable
from contextlib import ExitStack, suppress
from socket import AF_INET, AF_INET6, AF_UNIX, SOL_SOCKET
from typing import NamedTuple

from remit.sandbox.broker.notification import Notification, failure
from remit.sandbox.broker.policy import SocketPolicy
from remit.sandbox.kernel import call

# Each takes a thread, since a connection can wait for a server or for the user.
MAX_CONNECTING = 256
# The most sockets that are kept for one program; see `Sockets`.
MAX_KEPT = 256
_MAX_ADDRESS = 128
_TYPE_MASK = 0xF
_NETNS_COOKIE = 71
_MAPPED = bytes(10) + b"\xff\xff"


class Kept(NamedTuple):
    ours: int
    # The program's descriptor, as a path in /proc.
    theirs: str


class Sockets:
    """Sockets stay plain descriptors here: Python's own class may change whether one blocks.

    `keeps` is for where the program's descriptors cannot be copied. Every socket is then made here,
    and a copy is kept until it connects or listens, or the program closes it.
    """

    def __init__(
        self, policy: SocketPolicy, is_writable: Callable[[int], bool], *, keeps: bool
    ) -> None:
        self._route = policy.route
        self._servers = policy.servers
        self._loopback_only = not policy.reachable
        self._is_writable = is_writable
        self._keeps = keeps
        self._kept: dict[int, Kept] = {}
        self._lock = threading.Lock()
        self._connecting: list[threading.Thread] = []

    def handlers(self) -> dict[str, Callable[[Notification], None]]:
        return {
            "socket": self._make,
            "socketpair": self._make_pair,
            "bind": self._bind,
            "connect": self._connect,
            "listen": self._listen,
        }

    def close(self) -> None:
        for thread in self._connecting:
            thread.join()
        for kept in self._kept.values():
            os.close(kept.ours)

    def _make(self, stopped: Notification) -> None:
        """A socket that is made here belongs to the user's network, wherever the program is."""
        family, kind, protocol = map(stopped.integer, range(3))
        if self._keeps:
            self._drop_closed()
            if len(self._kept) >= MAX_KEPT:
                raise failure(errno.EMFILE)
        ours = call("socket", family, _connected_kind(family, kind), protocol)
        try:
            theirs = stopped.give(ours, kind)
            if self._keeps:
                path = f"/proc/{stopped.process()}/fd/{theirs}"
                self._kept[os.fstat(ours).st_ino] = Kept(os.dup(ours), path)
        finally:
            os.close(ours)

    def _make_pair(self, stopped: Notification) -> None:
        family, kind, protocol = map(stopped.integer, range(3))
        ends = (ctypes.c_int * 2)()
        call("socketpair", family, _connected_kind(family, kind), protocol, ctypes.addressof(ends))
        try:
            theirs = [stopped.give(end, kind, answer=False) for end in ends]
        finally:
            for end in ends:
                os.close(end)
        stopped.write(3, struct.pack("=2i", *theirs))
        stopped.answer()

    def _bind(self, stopped: Notification) -> None:
        # A copy of a socket that the program has closed would still hold its port.
        self._drop_closed()
        stopped.go_on()

    def _listen(self, stopped: Notification) -> None:
        if self._keeps and self._servers.has_socket(_inode(stopped)):
            stopped.answer()
            return
        ours = self._take(stopped)
        try:
            name = _name(ours)
            if _family(name) == AF_UNIX:
                self._note_unix_server(stopped, name, _kind(ours))
            elif self._loopback_only and _is_on_users_network(ours):
                _keep_to_loopback(ours)
            call("listen", ours, stopped.integer(1))
            self._servers.add_socket(os.fstat(ours).st_ino)
            self._release(ours)
        finally:
            os.close(ours)
        stopped.answer()

    def _note_unix_server(self, stopped: Notification, name: bytes, kind: int) -> None:
        if not (path := _unix_path(name)):
            return
        with suppress(OSError), ExitStack() as stack:
            file = stopped.locate(path, follow=False)
            stack.callback(os.close, file)
            # Another's socket may have been put at that path. The program's own is not yet live.
            if self._is_writable(file) and _refuses_connections(file, kind):
                self._servers.add_file(os.dup(file))

    def _connect(self, stopped: Notification) -> None:
        if not 2 <= (size := stopped.integer(2)) <= _MAX_ADDRESS:
            raise failure(errno.EINVAL)
        address = stopped.read(1, size)
        self._connecting = [thread for thread in self._connecting if thread.is_alive()]
        if len(self._connecting) >= MAX_CONNECTING:
            raise failure(errno.EAGAIN)
        ours = self._take(stopped)

        def connect() -> None:
            error = errno.EACCES
            try:
                with ExitStack() as stack:
                    checked = self._check(stopped, ours, address, stack)
                    call("connect", ours, checked, len(checked))
                error = 0
            except OSError as failed:
                error = failed.errno or error
            finally:
                if error in (0, errno.EINPROGRESS):
                    self._release(ours)
                os.close(ours)
                stopped.answer(error)

        self._connecting.append(thread := threading.Thread(target=connect, daemon=True))
        thread.start()

    def _check(self, stopped: Notification, ours: int, address: bytes, stack: ExitStack) -> bytes:
        """Return the address to connect to. The socket's own family counts, not the address's."""
        family = _family(_name(ours))
        if family == AF_UNIX:
            if not (path := _unix_path(address)):
                if _is_on_users_network(ours) and not self._servers.has_abstract(address[2:]):
                    raise failure(errno.ECONNREFUSED)
                return address
            file = stopped.locate(path)
            stack.callback(os.close, file)
            if not self._servers.has_file(file):
                raise failure(errno.EACCES)
            return _address_of(file)
        if family not in (AF_INET, AF_INET6) or not _is_on_users_network(ours):
            return address
        # This ends a connection, and starts none.
        if _family(address) == socket.AF_UNSPEC:
            return address
        if _family(address) != family:
            raise failure(errno.EAFNOSUPPORT)
        if len(address) < (16 if family == AF_INET else 24):
            raise failure(errno.EINVAL)
        start, end = (4, 8) if family == AF_INET else (8, 24)
        host, port = _spell(address[start:end]), int.from_bytes(address[2:4])
        host, port = self._route(host, port, stopped.is_waiting)
        packed = _MAPPED + socket.inet_aton(host) if "." in host else socket.inet_pton(family, host)
        middle = address[4:start] + packed[start - end :]
        return address[:2] + port.to_bytes(2) + middle + address[end:]

    def _take(self, stopped: Notification) -> int:
        if not self._keeps:
            return stopped.copy(stopped.integer(0))
        # Another thread may release the socket meanwhile, so it is copied under the lock.
        inode = _inode(stopped)
        with self._lock:
            if inode not in self._kept:
                raise failure(errno.EISCONN)
            return os.dup(self._kept[inode].ours)

    def _release(self, ours: int) -> None:
        self._forget(os.fstat(ours).st_ino)

    def _forget(self, inode: int) -> None:
        with self._lock:
            if kept := self._kept.pop(inode, None):
                os.close(kept.ours)

    def _drop_closed(self) -> None:
        for inode, kept in list(self._kept.items()):
            with suppress(OSError):
                if os.stat(kept.theirs).st_ino == inode:
                    continue
            self._forget(inode)


def _connected_kind(family: int, kind: int) -> int:
    """A datagram socket can send to any address, unseen. This kind keeps messages apart too."""
    if family == AF_UNIX and kind & _TYPE_MASK == socket.SOCK_DGRAM:
        kind = kind & ~_TYPE_MASK | socket.SOCK_SEQPACKET
    return kind | os.O_CLOEXEC


def _is_on_users_network(ours: int) -> bool:
    """Any other belongs to the program's own network, which has nothing but a loopback."""
    with socket.socket(AF_UNIX) as reference:
        return _option(ours, _NETNS_COOKIE, 8) == _option(reference.fileno(), _NETNS_COOKIE, 8)


def _keep_to_loopback(ours: int) -> None:
    """Other machines cannot then connect, whatever the address. Undoing it takes a capability."""
    if _option(ours, socket.SO_BINDTODEVICE) != b"lo\0":
        call("setsockopt", ours, SOL_SOCKET, socket.SO_BINDTODEVICE, b"lo", 2)


def _refuses_connections(file: int, kind: int) -> bool:
    with socket.socket(AF_UNIX, kind) as client:
        client.setblocking(False)
        return client.connect_ex(f"/proc/self/fd/{file}") == errno.ECONNREFUSED


def _inode(stopped: Notification) -> int:
    path = f"/proc/{stopped.thread}/fd/{stopped.integer(0)}"
    if not (target := os.readlink(path)).startswith("socket:["):
        raise failure(errno.ENOTSOCK)
    return int(target[8:-1])


def _kind(ours: int) -> int:
    return int.from_bytes(_option(ours, socket.SO_TYPE), sys.byteorder)


def _name(ours: int) -> bytes:
    return _filled("getsockname", _MAX_ADDRESS, ours)


def _option(ours: int, option: int, room: int = _MAX_ADDRESS) -> bytes:
    return _filled("getsockopt", room, ours, SOL_SOCKET, option)


def _filled(function: str, room: int, *arguments: int) -> bytes:
    value, size = ctypes.create_string_buffer(room), ctypes.c_uint(room)
    call(function, *arguments, ctypes.addressof(value), ctypes.addressof(size))
    return value.raw[: size.value]


def _family(address: bytes) -> int:
    return int.from_bytes(address[:2], sys.byteorder)


def _unix_path(address: bytes) -> bytes:
    """An abstract socket's name starts with a NUL, so it has no path."""
    return address[2:].partition(b"\0")[0]


def _address_of(file: int) -> bytes:
    return struct.pack("=H", AF_UNIX) + b"/proc/self/fd/%d" % file


def _spell(packed: bytes) -> str:
    if len(packed) == 4 or packed.startswith(_MAPPED):
        return socket.inet_ntoa(packed[-4:])
    return socket.inet_ntop(AF_INET6, packed)
