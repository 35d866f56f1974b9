"""One stopped system call. The structures are those of linux/seccomp.h and openat2.h."""

import ctypes
import errno
import fcntl
import os
import re
import struct
from contextlib import suppress

from remit.sandbox.kernel import call, system_call

AT_FDCWD, PATH_MAX = -100, 4096
_RECEIVE, _SEND, _IS_VALID, _ADD_FD = 0xC0502100, 0xC0182101, 0x40082102, 0x40182103
_NOTIFICATION = struct.Struct("=QIIiIQ6Q")
_CONTINUE = 1
_ADD_AND_ANSWER = 2
_PIDFD_OPEN, _OPENAT2, _PIDFD_GETFD = 434, 437, 438
_NO_MAGIC_LINKS, _IN_ROOT = 0x02, 0x10
_OWN_DESCRIPTOR = re.compile(rb"(?:/proc/(?:self|thread-self)|/dev)/fd/(\d+)(/.*)?", re.DOTALL)


def failure(number: int) -> OSError:
    return OSError(number, os.strerror(number))


class Notification:
    """A thread's number can be reused once it dies, so whatever is found by that number counts
    only if the call is still waiting afterwards."""

    def __init__(self, listener: int) -> None:
        received = bytearray(_NOTIFICATION.size)
        fcntl.ioctl(listener, _RECEIVE, received)
        self._listener = listener
        fields: tuple[int, ...] = _NOTIFICATION.unpack(received)
        self._id, self.thread, self.number = fields[0], fields[1], fields[3]
        self.arguments = fields[6:]

    def integer(self, index: int) -> int:
        """Read an argument of C's type `int`, whose upper half the kernel ignores."""
        return ctypes.c_int(self.arguments[index]).value

    def is_waiting(self) -> bool:
        try:
            fcntl.ioctl(self._listener, _IS_VALID, struct.pack("=Q", self._id))
        except OSError:
            return False
        return True

    def answer(self, error: int = 0) -> None:
        self._send(-error, 0)

    def go_on(self) -> None:
        """Leave the call to the kernel, which reads its arguments afresh."""
        self._send(0, _CONTINUE)

    def give(self, descriptor: int, flags: int, *, answer: bool = True) -> int:
        """Copy a descriptor into the program, by default as the call's result."""
        how = _ADD_AND_ANSWER if answer else 0
        request = struct.pack("=QIIII", self._id, how, descriptor, 0, flags & os.O_CLOEXEC)
        return call("ioctl", self._listener, _ADD_FD, request)

    def read(self, index: int, size: int) -> bytes:
        """Copy the bytes that an argument points to."""
        if len(data := self._read(index, size)) < size:
            raise failure(errno.EFAULT)
        return data

    def text(self, index: int) -> bytes:
        text, end, _ = self._read(index, PATH_MAX).partition(b"\0")
        if not end:
            raise failure(errno.ENAMETOOLONG if len(text) == PATH_MAX else errno.EFAULT)
        return text

    def write(self, index: int, data: bytes) -> None:
        memory = self._open("mem", os.O_WRONLY)
        try:
            os.pwrite(memory, data, self.arguments[index])
        finally:
            os.close(memory)

    def process(self) -> int:
        with open(f"/proc/{self.thread}/status", "rb") as status:
            return int(status.read().partition(b"\nTgid:")[2].split(maxsplit=1)[0])

    def copy(self, descriptor: int) -> int:
        """Return a descriptor of ours for the program's open file."""
        process = system_call(_PIDFD_OPEN, self.process(), 0)
        try:
            return self._confirmed(system_call(_PIDFD_GETFD, process, descriptor, 0))
        finally:
            os.close(process)

    def locate_descriptor(self, descriptor: int) -> int:
        """Return an `O_PATH` descriptor for the program's open file, or its working folder."""
        try:
            return self._open("cwd" if descriptor == AT_FDCWD else f"fd/{descriptor}", os.O_PATH)
        except FileNotFoundError:
            raise failure(errno.EBADF) from None

    def locate(self, path: bytes, folder: int = AT_FDCWD, *, follow: bool = True) -> int:
        """Return an `O_PATH` descriptor for a path, as the program would resolve it."""
        if not path:
            raise failure(errno.ENOENT)
        # The C library reaches open files through /proc/self, which here would mean Remit.
        if own := _OWN_DESCRIPTOR.fullmatch(path):
            if not own[2]:
                return self.locate_descriptor(int(own[1]))
            folder, path = int(own[1]), b"." + own[2]
        if not path.startswith(b"/"):
            start = "cwd" if folder == AT_FDCWD else f"fd/{folder}"
            path = os.readlink(f"/proc/{self.thread}/{start}".encode()) + b"/" + path
        flags = os.O_PATH | os.O_CLOEXEC | (0 if follow else os.O_NOFOLLOW)
        how = struct.pack("=3Q", flags, 0, _IN_ROOT | _NO_MAGIC_LINKS)
        root = self._open("root", os.O_PATH)
        try:
            # The kernel gives up on `..` if anything on the machine is renamed meanwhile.
            for _ in range(100):
                with suppress(BlockingIOError):
                    return system_call(_OPENAT2, root, path, how, len(how))
            raise failure(errno.EAGAIN)
        finally:
            os.close(root)

    def _read(self, index: int, size: int) -> bytes:
        memory = self._open("mem", os.O_RDONLY)
        try:
            return os.pread(memory, size, self.arguments[index])
        except OSError, OverflowError:
            return b""
        finally:
            os.close(memory)

    def _open(self, name: str, flags: int) -> int:
        return self._confirmed(os.open(f"/proc/{self.thread}/{name}", flags))

    def _confirmed(self, descriptor: int) -> int:
        if not self.is_waiting():
            os.close(descriptor)
            raise failure(errno.ESRCH)
        return descriptor

    def _send(self, error: int, flags: int) -> None:
        # The program may have been killed meanwhile.
        with suppress(OSError):
            fcntl.ioctl(self._listener, _SEND, struct.pack("=QqiI", self._id, 0, error, flags))


def can_copy_descriptors() -> bool:
    """Docker's default filter, for one, forbids `pidfd_getfd`."""
    try:
        process = system_call(_PIDFD_OPEN, os.getpid(), 0)
        try:
            os.close(system_call(_PIDFD_GETFD, process, process, 0))
        finally:
            os.close(process)
    except OSError:
        return False
    return True
