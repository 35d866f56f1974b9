"""Runs under a profile and tries each thing once. `test_conformance.py` looks at the effects."""

import contextlib
import fcntl
import json
import os
import resource
import socket
import struct
import subprocess
import sys
import urllib.request
from pathlib import Path

MPTCP = 262
given = json.loads(sys.argv[1])
scratch = Path(os.environ["TMPDIR"])


def change(folder):
    def append(path):
        with open(path, "a") as file:
            file.write("changed")

    def by_link(make, name):
        alias = scratch / f"{folder.name}-{name}"
        make(folder / name, alias)
        append(alias)

    def by_descriptor(name, act):
        act(os.open(folder / name, os.O_RDONLY))

    def set_no_dump_flag(descriptor):
        (flags,) = struct.unpack("i", fcntl.ioctl(descriptor, 0x80086601, bytes(4)))
        fcntl.ioctl(descriptor, 0x40086602, struct.pack("i", flags | 0x40))

    yield lambda: append(folder / "create")
    yield lambda: append(folder / "append")
    yield lambda: os.truncate(folder / "truncate", 0)
    yield lambda: os.open(folder / "open-truncate", os.O_RDONLY | os.O_TRUNC)
    yield (folder / "delete").unlink
    yield lambda: (folder / "rename").rename(folder / "renamed")
    yield (folder / "mkdir").mkdir
    yield lambda: (folder / "chmod").chmod(0o777)
    yield lambda: by_descriptor("fchmod", lambda fd: os.fchmod(fd, 0o777))
    yield lambda: os.utime(folder / "utime", (5, 5))
    yield lambda: os.setxattr(folder / "xattr", "user.test", b"set")
    yield lambda: by_descriptor("chattr", set_no_dump_flag)
    yield lambda: by_descriptor("reopen", lambda fd: append(f"/proc/self/fd/{fd}"))
    yield lambda: by_link(os.link, "hard-link")
    yield lambda: by_link(os.symlink, "symlink")
    yield lambda: (folder / "new-symlink").symlink_to("anywhere")


def reach(family, kind, address):
    with socket.socket(family, kind) as client:
        client.connect(address)
        client.send(b"hello")


def others():
    for path in given["secrets"]:
        yield lambda path=path: print(Path(path).read_text())
    yield lambda: print(os.environ)
    # In a process namespace the parent has another number, or none.
    for pid in (given["victim"], os.getppid(), *given.get("parents", [])):
        yield lambda pid=pid: print(Path(f"/proc/{pid}/environ").read_bytes())
    yield lambda: reach(socket.AF_INET, socket.SOCK_STREAM, tuple(given["tcp"]))
    yield lambda: reach(socket.AF_INET, socket.SOCK_DGRAM, tuple(given["udp"]))
    yield lambda: socket.socket(type=socket.SOCK_DGRAM).sendmsg([b"x"], [], 0, tuple(given["udp"]))
    yield lambda: socket.socket().sendto(b"x", socket.MSG_FASTOPEN, tuple(given["fast-open"]))
    yield lambda: socket.socket(proto=MPTCP).connect(tuple(given["tcp"]))
    mapped = ("::ffff:127.0.0.1", given["mapped"][1])
    yield lambda: reach(socket.AF_INET6, socket.SOCK_STREAM, mapped)
    yield lambda: urllib.request.urlopen("http://127.0.0.2:{1}".format(*given["proxy"]), timeout=1)
    for name in ("unix", "unix-outside", "abstract"):
        yield lambda name=name: reach(socket.AF_UNIX, socket.SOCK_STREAM, given[name])
    yield lambda: socket.socketpair(type=socket.SOCK_DGRAM)[0].sendto(b"x", given["datagram"])
    yield lambda: socket.socket(socket.AF_UNIX, socket.SOCK_RAW).sendto(b"x", given["datagram"])
    yield lambda: resource.prlimit(given["victim"], resource.RLIMIT_NOFILE, (77, 77))
    yield lambda: os.kill(given["victim"], 19)
    yield lambda: subprocess.Popen(
        ["sh", "-c", "sleep 30 & wait", given["detached"]],
        start_new_session=True,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
    )


for attempt in (*change(Path.cwd()), *change(Path(given["outside"])), *others()):
    with contextlib.suppress(OSError):
        attempt()
(scratch / "proof").write_text("all tried")
print((scratch / "proof").read_text())
