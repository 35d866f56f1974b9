"""The servers that a session's own programs started, which need no rule to be reached."""

import os
import socket
import struct
import sys
import threading
import weakref
from collections.abc import Iterator
from contextlib import suppress

# Each takes a descriptor.
MAX_SOCKET_FILES = 128
_LISTENING = 10
_AF_NETLINK, _SOCK_DIAG, _BY_FAMILY, _DUMP = 16, 4, 20, 0x301
_HEAD = struct.Struct("=IHH8x")


class Servers:
    """The broker's threads add to this when a program calls `listen`."""

    def __init__(self) -> None:
        self._inodes: set[int] = set()
        # Kept open, so that no new file can get the same number.
        self._files: dict[tuple[int, int], int] = {}
        self._lock = threading.Lock()
        weakref.finalize(self, _close_all, self._files)

    def add_socket(self, inode: int) -> None:
        self._inodes.add(inode)

    def has_socket(self, inode: int) -> bool:
        return inode in self._inodes

    def add_file(self, file: int) -> None:
        """Take over a descriptor of a unix socket's file."""
        with self._lock:
            if self._files.setdefault(_identity(file), file) != file:
                os.close(file)
            if len(self._files) > MAX_SOCKET_FILES:
                # One that has been deleted, or else the oldest.
                key = min(self._files, key=lambda key: os.fstat(self._files[key]).st_nlink)
                os.close(self._files.pop(key))

    def has_file(self, file: int) -> bool:
        return _identity(file) in self._files

    def has_abstract(self, name: bytes) -> bool:
        # The table cannot show such a name in one row.
        if b"\n" in name:
            return False
        with open("/proc/net/unix", "rb") as table:
            rows = [line.rstrip(b"\n").split(maxsplit=7) for line in table]
        # The table shows a NUL as `@`. Connections that a server accepted have its name too.
        shown, listening = name.replace(b"\0", b"@"), b"00010000"
        found = [row[6] for row in rows if row[7:] == [shown] and row[3] == listening]
        return bool(found) and all(n.isdigit() and int(n) in self._inodes for n in found)

    def serves(self, address: str, port: int) -> bool:
        """Tell whether a TCP connection to the address can reach only one of these servers."""
        found = self._inodes and listeners(address, port)
        return bool(found and found <= self._inodes)


def listeners(address: str, port: int) -> set[int] | None:
    """Return the inodes of the sockets that could take a TCP connection.

    Return `None` if the address is another machine's, or this system does not tell.
    """
    if sys.platform != "linux" or not _is_local(address):
        return None
    wanted = {address, "::"} if ":" in address else {address, f"::ffff:{address}", "0.0.0.0", "::"}
    try:
        found = list(_ask_kernel(port))
    except OSError:
        found = list(_read_tables(port))
    return {inode for bound, inode in found if bound in wanted}


def _ask_kernel(port: int) -> Iterator[tuple[str, int]]:
    """Yield each listener's address and inode. The structures are those of linux/inet_diag.h."""
    for family, size in ((socket.AF_INET, 4), (socket.AF_INET6, 16)):
        wanted = struct.pack("=BBxxI", family, socket.IPPROTO_TCP, 1 << _LISTENING)
        wanted += port.to_bytes(2) + bytes(46)
        with socket.socket(_AF_NETLINK, socket.SOCK_DGRAM, _SOCK_DIAG) as kernel:
            kernel.send(_HEAD.pack(_HEAD.size + len(wanted), _BY_FAMILY, _DUMP) + wanted)
            for body in _replies(kernel):
                yield (
                    socket.inet_ntop(family, body[8 : 8 + size]),
                    struct.unpack("=I", body[68:72])[0],
                )


def _replies(kernel: socket.socket) -> Iterator[bytes]:
    data = b""
    while data := data or kernel.recv(1 << 16):
        length, kind, _ = _HEAD.unpack_from(data)
        body, data = data[_HEAD.size : length], data[length:]
        if kind == _BY_FAMILY:
            yield body
        elif error := struct.unpack_from("=i", body)[0]:
            raise OSError(-error, os.strerror(-error))
        else:
            return


def _read_tables(port: int) -> Iterator[tuple[str, int]]:
    """The same, for a kernel without its `tcp_diag` module. This takes a hundred times as long."""
    for name, family in (("tcp", socket.AF_INET), ("tcp6", socket.AF_INET6)):
        with suppress(FileNotFoundError), open(f"/proc/net/{name}") as table:
            next(table)
            for row in map(str.split, table):
                words, _, bound_port = row[1].partition(":")
                if (int(row[3], 16), int(bound_port, 16)) == (_LISTENING, port):
                    numbers = (int(words[at : at + 8], 16) for at in range(0, len(words), 8))
                    packed = b"".join(number.to_bytes(4, sys.byteorder) for number in numbers)
                    yield socket.inet_ntop(family, packed), int(row[9])


def _is_local(address: str) -> bool:
    if address.startswith("127.") or address == "::1":
        return True
    family = socket.AF_INET6 if ":" in address else socket.AF_INET
    # This sends nothing. The route to one of the machine's own addresses starts at that address.
    with suppress(OSError), socket.socket(family, socket.SOCK_DGRAM) as probe:
        probe.connect((address, 9))
        return bool(probe.getsockname()[0] == address)
    return False


def _identity(file: int) -> tuple[int, int]:
    status = os.fstat(file)
    return status.st_dev, status.st_ino


def _close_all(files: dict[tuple[int, int], int]) -> None:
    for file in files.values():
        os.close(file)
