"""The system call filters of the Linux back ends, assembled as classic BPF."""

import errno
import os
import socket
import struct
from collections.abc import Iterable
from functools import cache

# AUDIT_ARCH_* from linux/audit.h, and the column of the tables below.
ARCHITECTURES = {"x86_64": (0xC000003E, 0), "aarch64": (0xC00000B7, 1)}
type Numbers = dict[str, tuple[int, int | None]]

SPECIAL: Numbers = {
    "socket": (41, 198),
    "socketpair": (53, 199),
    "ioctl": (16, 29),
    "prlimit64": (302, 261),
    "seccomp": (317, 277),
    "bind": (49, 200),
    "listen": (50, 201),
    "connect": (42, 203),
    "sendto": (44, 206),
    "sendmsg": (46, 211),
    "sendmmsg": (307, 269),
    "setsockopt": (54, 208),
    "open": (2, None),
    "openat": (257, 56),
    "link": (86, None),
    "linkat": (265, 37),
    "unlink": (87, None),
    "unlinkat": (263, 35),
    "rmdir": (84, None),
    "rename": (82, None),
    "renameat": (264, 38),
    "renameat2": (316, 276),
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
# Landlock does not govern these, and a filter cannot see which file they name. The broker can.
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
    "removexattr": (197, 14),
    "lremovexattr": (198, 15),
    "fremovexattr": (199, 16),
}
# The broker does not know these. Programs fall back on the ones above.
NEW_METADATA: Numbers = {
    "setxattrat": (463, 463),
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
# In a mount that is attached nowhere, a read-only file could show the path of a writable one, and
# the broker judges by that path. Landlock bars only the calls that attach a mount.
DETACHED_MOUNTS: Numbers = {
    "open_tree": (428, 428),
    "fsmount": (432, 432),
    "open_tree_attr": (467, 467),
}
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

_LOAD, _AND, _IF_EQUAL, _IF_GREATER, _IF_ANY_BIT, _RETURN = 0x20, 0x54, 0x15, 0x25, 0x45, 0x06
_NUMBER, _ARCHITECTURE = 0, 4
_ALLOW, _NOTIFY, _ERRNO = 0x7FFF0000, 0x7FC00000, 0x00050000
_DENY, _ABSENT, _NO_PROTOCOL = (
    _ERRNO | number for number in (errno.EPERM, errno.ENOSYS, errno.EPROTONOSUPPORT)
)
_NEW_LISTENER, _MSG_FASTOPEN, _AT_FDCWD = 8, 0x20000000, -100 & 0xFFFFFFFF
_CONNECTED = (socket.SOCK_STREAM, socket.SOCK_SEQPACKET)
# By level, the socket options that send a packet by way of another address: IP_OPTIONS, and
# IPV6_2292RTHDR, IPV6_2292PKTOPTIONS and IPV6_RTHDR. With TCP_FASTOPEN_CONNECT, sending connects.
_DETOURS = {socket.IPPROTO_IP: (4,), socket.IPPROTO_IPV6: (5, 6, 57), socket.IPPROTO_TCP: (30,)}
_CALLS = SPECIAL | ALWAYS | METADATA | NEW_METADATA | SHARED_IPC | MOUNTS | DETACHED_MOUNTS


def unsupported() -> str:
    machine = os.uname().machine
    return "" if machine in ARCHITECTURES else f"there is no system call filter for {machine}"


def number(call: str) -> int | None:
    return _CALLS[call][_architecture()[1]]


@cache
def program(*, unix_sockets: bool, shares_host: bool) -> bytes:
    """What no command may do. `shares_host` is for one with no namespaces."""
    families = (*INTERNET, *([socket.AF_UNIX] if unix_sockets else []))
    code = [
        _on_calls(ALWAYS, _ABSENT),
        _on_calls(MOUNTS if os.geteuid() == 0 else (), _DENY),
        _on("socket", _argument(0), _answer(families, _ALLOW), _return(_DENY)),
    ]
    if not unix_sockets:
        # One end of a datagram pair can still send to any named socket.
        code.append(_on("socketpair", _kind(), _answer(_CONNECTED, _ALLOW), _return(_DENY)))
    ioctls = _argument(1) + _answer(TERMINAL_IOCTLS, _DENY)
    if shares_host:
        ioctls += _answer(HARMLESS_FILE_IOCTLS, _ALLOW) + _op(_AND, 0xFF00)
        ioctls += _answer((kind << 8 for kind in FILE_IOCTL_TYPES), _DENY)
        code += [_on_calls(SHARED_IPC | DETACHED_MOUNTS, _DENY), _on_calls(NEW_METADATA, _ABSENT)]
        code.append(_on("prlimit64", _argument(0), _answer([0], _ALLOW), _return(_DENY)))
    return _filter(*code, _on("ioctl", ioctls))


@cache
def for_broker(*, shares_host: bool, online: bool, keeps: bool, copies: bool = False) -> bytes:
    """Which calls stop for the broker, and the ways around it that are closed.

    This goes with `program`. Where the two filters differ, the stricter answer counts.
    With `copies`, the calls that `secrets/opens.py` or `secrets/renames.py` answers stop too.
    """
    kept = _NOTIFY if keeps else _ALLOW
    # In a network of its own, an online program gets its TCP sockets from the broker.
    tcp = kept if shares_host else _NOTIFY if online else _ALLOW
    # A filter cannot see where a datagram goes, so UDP needs a network that leads nowhere.
    others = _NO_PROTOCOL if shares_host else _ALLOW
    datagrams = _answer([socket.SOCK_DGRAM], _NOTIFY) + _return(_DENY)
    only_tcp = _argument(2) + _answer((0, socket.IPPROTO_TCP), tcp) + _return(_NO_PROTOCOL)
    # Of netlink's protocols, only that for routes and addresses cannot reach other programs.
    netlink = _argument(2) + _answer([0], _ALLOW) + _return(others)
    code = [
        _on(
            "socket",
            _argument(0),
            _when(socket.AF_UNIX, _kind(), _answer(_CONNECTED, kept), datagrams),
            _when(AF_NETLINK, netlink),
            _kind() + _when(socket.SOCK_STREAM, only_tcp) + _return(others),
        ),
        _on("socketpair", _kind(), _answer(_CONNECTED, _ALLOW), datagrams),
        _on_calls(["connect", "listen", *(["bind"] if keeps else [])], _NOTIFY),
        # With this flag, sending makes a connection.
        *(
            _on(call, _argument(at), _if_any(_MSG_FASTOPEN, _ERRNO | errno.EOPNOTSUPP))
            for call, at in (("sendto", 3), ("sendmsg", 2), ("sendmmsg", 3))
        ),
        _on(
            "setsockopt",
            _argument(1),
            *(_when(at, _argument(2), _answer(each, _DENY)) for at, each in _DETOURS.items()),
        ),
        # A listener of the program's own would be asked in the broker's place.
        _on("seccomp", _argument(1), _if_any(_NEW_LISTENER, _ERRNO | errno.EBUSY)),
    ]
    if copies and shares_host:
        no_content = _if_any(os.O_DIRECTORY | os.O_PATH, _ALLOW) + _return(_NOTIFY)
        code += [_on("open", _argument(1), no_content), _on("openat", _argument(2), no_content)]
    elif copies:
        removals = ("unlink", "unlinkat", "rmdir", "rename", "renameat", "renameat2")
        code.append(_on_calls(removals, _NOTIFY))
    if shares_host:
        code += [_on_calls(METADATA, _NOTIFY), *_for_shared_folders()]
    return _filter(*code)


def _for_shared_folders() -> list[bytes]:
    """Stop only calls of the shape that `sem_open`, `shm_open` and `openpty` make, for speed."""

    def opens(flags_at: int) -> bytes:
        rare = _if_any(os.O_DIRECTORY | os.O_PATH, _ALLOW) + _if_any(os.O_NOFOLLOW, _NOTIFY)
        both_ways = _op(_IF_ANY_BIT, os.O_RDWR, 1) + _return(_ALLOW)
        return _argument(flags_at) + rare + both_ways + _if_any(os.O_EXCL | os.O_NOCTTY, _NOTIFY)

    code = [_on("open", opens(1)), _on("openat", _argument(0), _when(_AT_FDCWD, opens(2)))]
    for call in ("link", "unlink"):
        if number(call):
            code.append(_on_calls([call], _NOTIFY))
        else:
            code.append(_on(f"{call}at", _argument(0), _answer([_AT_FDCWD], _NOTIFY)))
    return code


@cache
def _architecture() -> tuple[int, int]:
    return ARCHITECTURES[os.uname().machine]


def _filter(*code: bytes) -> bytes:
    native = _op(_LOAD, _ARCHITECTURE) + _op(_IF_EQUAL, _architecture()[0], 1) + _return(_ABSENT)
    known = _op(_LOAD, _NUMBER) + _op(_IF_GREATER, LAST_KNOWN, 0, 1) + _return(_ABSENT)
    return b"".join((native, known, *code, _return(_ALLOW)))


def _on(call: str, *body: bytes) -> bytes:
    return b"" if (found := number(call)) is None else _when(found, *body)


def _on_calls(calls: Iterable[str], result: int) -> bytes:
    return _answer((found for found in map(number, calls) if found is not None), result)


def _when(value: int, *body: bytes) -> bytes:
    """Run the body if the loaded word has the value. What the body does not answer is allowed."""
    block = b"".join(body) + _return(_ALLOW)
    return _op(_IF_EQUAL, value, 0, len(block) // 8) + block


def _answer(values: Iterable[int], result: int) -> bytes:
    return b"".join(_op(_IF_EQUAL, value, 0, 1) + _return(result) for value in values)


def _if_any(bits: int, result: int) -> bytes:
    return _op(_IF_ANY_BIT, bits, 0, 1) + _return(result)


def _argument(index: int) -> bytes:
    return _op(_LOAD, 16 + 8 * index)


def _kind() -> bytes:
    """Load a socket's type without its flags."""
    return _argument(1) + _op(_AND, 0xF)


def _return(result: int) -> bytes:
    return _op(_RETURN, result)


def _op(code: int, value: int, if_true: int = 0, if_false: int = 0) -> bytes:
    return struct.pack("=HBBI", code, if_true, if_false, value)
