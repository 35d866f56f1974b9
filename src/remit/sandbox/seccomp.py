"""The system call filter of the Linux back ends, assembled as classic BPF."""

import errno
import os
import socket
import struct
from collections.abc import Iterable

# AUDIT_ARCH_* from linux/audit.h, and the column of the tables below.
ARCHITECTURES = {"x86_64": (0xC000003E, 0), "aarch64": (0xC00000B7, 1)}
type Numbers = dict[str, tuple[int, int | None]]

SPECIAL: Numbers = {
    "socket": (41, 198),
    "socketpair": (53, 199),
    "ioctl": (16, 29),
    "prlimit64": (302, 261),
}
# io_uring makes calls that no filter sees, and the kernel's keyrings hold credentials.
ALWAYS: Numbers = {
    "io_uring_setup": (425, 425),
    "io_uring_enter": (426, 426),
    "io_uring_register": (427, 427),
    "add_key": (248, 217),
    "request_key": (249, 218),
    "keyctl": (250, 219),
}
# Landlock does not govern these, and a filter cannot see which file they name.
METADATA: Numbers = {
    "chmod": (90, None),
    "fchmod": (91, 52),
    "fchmodat": (268, 53),
    "fchmodat2": (452, 452),
    "chown": (92, None),
    "fchown": (93, 55),
    "lchown": (94, None),
    "fchownat": (260, 54),
    "utime": (132, None),
    "utimes": (235, None),
    "futimesat": (261, None),
    "utimensat": (280, 88),
    "setxattr": (188, 5),
    "lsetxattr": (189, 6),
    "fsetxattr": (190, 7),
    "setxattrat": (463, 463),
    "removexattr": (197, 14),
    "lremovexattr": (198, 15),
    "fremovexattr": (199, 16),
    "removexattrat": (466, 466),
    "file_setattr": (469, 469),
}
# With no namespace of its own, a command would share these with the user's other programs.
SHARED_IPC: Numbers = {
    "shmget": (29, 194),
    "shmat": (30, 196),
    "shmctl": (31, 195),
    "semget": (64, 190),
    "semop": (65, 193),
    "semctl": (66, 191),
    "semtimedop": (220, 192),
    "msgget": (68, 186),
    "msgsnd": (69, 189),
    "msgrcv": (70, 188),
    "msgctl": (71, 187),
    "mq_open": (240, 180),
    "mq_unlink": (241, 181),
}
# In a namespace of its own, root could mount the kernel's control files afresh, and it owns them.
MOUNTS: Numbers = {"mount": (165, 40), "fsopen": (430, 430)}
# Later calls could be new ways to do any of the above. This also covers the x32 numbers.
LAST_KNOWN = 469
# TIOCSTI and TIOCLINUX type into the user's terminal.
TERMINAL_IOCTLS = (0x5412, 0x541C)
# A file that is open only for reading still takes ioctls that change it, such as chattr's. These
# are the families of the file systems: generic and ext4, version, XFS, btrfs, F2FS, FAT.
FILE_IOCTL_TYPES = (ord("f"), ord("v"), ord("X"), 0x94, 0xF5, ord("r"))
# FS_IOC_GETFLAGS, FS_IOC_FIEMAP, FS_IOC_FSGETXATTR and FICLONE, which needs a writable file.
HARMLESS_FILE_IOCTLS = (0x80086601, 0xC020660B, 0x801C581F, 0x40049409)
AF_NETLINK = 16
INTERNET = (socket.AF_INET, socket.AF_INET6, AF_NETLINK)

_LOAD, _AND, _IF_EQUAL, _IF_GREATER, _RETURN = 0x20, 0x54, 0x15, 0x25, 0x06
_NUMBER, _ARCHITECTURE, _FIRST, _SECOND = 0, 4, 16, 24
_ALLOW, _ERRNO = 0x7FFF0000, 0x00050000
_DENY, _ABSENT = _ERRNO | errno.EPERM, _ERRNO | errno.ENOSYS


def unsupported() -> str:
    machine = os.uname().machine
    return "" if machine in ARCHITECTURES else f"there is no system call filter for {machine}"


def program(families: Iterable[int], *, shares_host: bool) -> bytes:
    """Allow only these socket families. `shares_host` is for a command with no namespaces."""
    architecture, column = ARCHITECTURES[os.uname().machine]
    allowed = tuple(families)

    def on(call: str, *body: bytes) -> bytes:
        block = b"".join(body)
        return _op(_IF_EQUAL, SPECIAL[call][column] or 0, 0, len(block) // 8) + block

    def numbers(table: Numbers) -> list[int]:
        return [number for pair in table.values() if (number := pair[column]) is not None]

    code = [
        _op(_LOAD, _ARCHITECTURE) + _op(_IF_EQUAL, architecture, 1) + _op(_RETURN, _ABSENT),
        _op(_LOAD, _NUMBER) + _op(_IF_GREATER, LAST_KNOWN, 0, 1) + _op(_RETURN, _ABSENT),
        _answer(numbers(ALWAYS), _ABSENT),
        _answer(numbers(MOUNTS) if os.geteuid() == 0 else (), _DENY),
        on("socket", _op(_LOAD, _FIRST), _answer(allowed, _ALLOW), _op(_RETURN, _DENY)),
    ]
    if socket.AF_UNIX not in allowed:
        # One end of a datagram pair can still send to any named socket.
        connected = _answer((socket.SOCK_STREAM, socket.SOCK_SEQPACKET), _ALLOW)
        kind = _op(_LOAD, _SECOND) + _op(_AND, 0xF)
        code.append(on("socketpair", kind, connected, _op(_RETURN, _DENY)))
    ioctls = _op(_LOAD, _SECOND) + _answer(TERMINAL_IOCTLS, _DENY)
    if shares_host:
        ioctls += _answer(HARMLESS_FILE_IOCTLS, _ALLOW) + _op(_AND, 0xFF00)
        ioctls += _answer((kind << 8 for kind in FILE_IOCTL_TYPES), _DENY)
        code.append(_answer(numbers(METADATA | SHARED_IPC), _DENY))
        code.append(on("prlimit64", _op(_LOAD, _FIRST), _answer([0], _ALLOW), _op(_RETURN, _DENY)))
    code.append(on("ioctl", ioctls, _op(_RETURN, _ALLOW)))
    return b"".join(code) + _op(_RETURN, _ALLOW)


def _op(code: int, value: int, if_true: int = 0, if_false: int = 0) -> bytes:
    return struct.pack("=HBBI", code, if_true, if_false, value)


def _answer(values: Iterable[int], result: int) -> bytes:
    return b"".join(_op(_IF_EQUAL, value, 0, 1) + _op(_RETURN, result) for value in values)
