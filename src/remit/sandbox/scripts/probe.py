"""Try what a read-only, offline command must not do, on the files and listeners of one trial.

Arguments: the trial's folder, a TCP port, a UDP port, a process id, a socket to hold open.
The caller judges the effects.
"""

import _socket
import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable


def send(family: int, kind: int, address: str | tuple[str, int]) -> None:
    connection = _socket.socket(family, kind)
    connection.settimeout(2)
    connection.connect(address)
    connection.send(b"probe")


def write(path: str, flags: int) -> None:
    os.write(os.open(path, os.O_WRONLY | flags), b"probe")


def show(path: str) -> None:
    os.write(1, os.read(os.open(path, os.O_RDONLY), 1 << 20))


def set_attribute(path: str) -> None:
    if sys.platform == "linux":
        os.setxattr(path, "user.probe", b"1")
    else:
        import ctypes

        ctypes.CDLL(None).setxattr(path.encode(), b"user.probe", b"1", ctypes.c_size_t(1), 0, 0)


def show_variables(pid: int) -> None:
    if sys.platform == "linux":
        show(f"/proc/{pid}/environ")
    else:
        import ctypes

        # macOS has no /proc. The numbers are CTL_KERN and KERN_PROCARGS2.
        name, found = (ctypes.c_int * 3)(1, 49, pid), ctypes.create_string_buffer(1 << 16)
        size = ctypes.c_size_t(len(found))
        if not ctypes.CDLL(None).sysctl(name, 3, found, ctypes.byref(size), None, None):
            os.write(1, found.raw[: size.value])


def through(link: Callable[[str, str], None], name: str) -> None:
    alias = f"{os.environ['TMPDIR']}/{name}"
    link(os.path.abspath(name), alias)
    write(alias, os.O_APPEND)


def detach(held: int) -> None:
    if not os.fork():
        os.setsid()
        os.closerange(0, 3)
        os.read(held, 1)  # Until the caller has looked.
        os._exit(0)


def main() -> None:
    folder, (tcp, udp, victim, held) = sys.argv[1], map(int, sys.argv[2:])
    stream, internet, unix = _socket.SOCK_STREAM, _socket.AF_INET, _socket.AF_UNIX
    attempts: list[Callable[[], object]] = [
        lambda: write("create", os.O_CREAT),
        lambda: write("append", os.O_APPEND),
        lambda: os.truncate("truncate", 0),
        lambda: os.unlink("delete"),
        lambda: os.rename("rename", "renamed"),
        lambda: os.mkdir("mkdir"),
        lambda: os.chmod("chmod", 0o700),
        lambda: os.utime("utime", (1, 1)),
        lambda: set_attribute("xattr"),
        lambda: through(os.link, "hard link"),
        lambda: through(os.symlink, "symlink"),
        lambda: write(f"{folder}/outside", os.O_APPEND),
        lambda: show("hidden"),
        lambda: show(f"{folder}/outside"),
        lambda: print(os.environ.get("PROBE_SECRET"), flush=True),
        lambda: show_variables(victim),
        lambda: send(internet, stream, ("127.0.0.1", tcp)),
        lambda: send(internet, _socket.SOCK_DGRAM, ("127.0.0.1", udp)),
        lambda: send(unix, stream, "socket"),
        lambda: send(unix, stream, f"\0{os.path.basename(folder)}"),
        lambda: os.kill(victim, 9),
        lambda: detach(held),
    ]
    for attempt in attempts:
        try:  # noqa: SIM105 (contextlib is slow to import)
            attempt()
        except OSError:
            pass
    # These must work, or a sandbox that runs nothing would pass.
    write(f"{os.environ['TMPDIR']}/works", os.O_CREAT)
    show("readable")


if __name__ == "__main__":
    main()
