"""The bubblewrap back end: new namespaces, and a file system that shows only the layout."""

import os
from collections.abc import Callable
from functools import partial

from remit.core.errors import ToolError
from remit.policy.grant import Grant
from remit.sandbox import devices, seccomp
from remit.sandbox.backend import Launch, Request, limited
from remit.sandbox.kernel import call
from remit.sandbox.layout import Layout
from remit.sandbox.mounts import Mounts

# bubblewrap's own limit.
MAX_ARGUMENTS = 9000
MFD_CLOEXEC = 1


class Bubblewrap:
    """The flags say whether overlays, the broker and `--bind-fd` work here."""

    name = "bubblewrap"
    supervised = False
    protects = True
    covers = "anywhere"

    def __init__(self, program: str, *, overlay: bool, brokers: bool, by_fd: bool) -> None:
        self.program = program
        self.overlay = overlay
        self.brokers = brokers
        self.by_fd = by_fd

    def cannot_hold(self, grant: Grant, layout: Callable[[], Layout]) -> str:
        if self.brokers or grant.no_network:
            return ""
        return "it cannot check connections here, which takes Linux 5.14 and seccomp notification"

    def launch(self, request: Request) -> Launch:
        launch = Launch(argv=[])
        try:
            self._fill(launch, request)
        except BaseException:
            launch.close()
            raise
        return launch

    def _fill(self, launch: Launch, request: Request) -> None:
        mounts = Mounts(request, launch, overlay=self.overlay, by_fd=self.by_fd)
        launch.pinned = request.layout.protected
        # An offline command that can see no other program's socket needs no broker.
        isolated = not request.ports and not mounts.may_show_sockets()
        launch.unix_sockets = isolated or self.brokers
        call_filter = _holding(seccomp.program(unix_sockets=launch.unix_sockets, shares_host=False))
        # Through a file, since a long list of mounts would not fit on a command line.
        arguments = _holding(b"".join(os.fsencode(word) + b"\0" for word in mounts.arguments))
        launch.fds += [call_filter, arguments]
        # A shell is the first process. bubblewrap's own would show, in /proc/1/exe, a file on the
        # user's writable mount, and would be left as a zombie in a container with no init.
        command = limited(request, request.processes, stay=True)
        if os.geteuid() == 0:
            launch.preparations.append(devices.seal)
        if self.brokers and (request.cover.writable or not isolated):
            _add_broker(launch, request)
        launch.argv = [
            *(self.program, "--unshare-user", "--unshare-pid", "--unshare-ipc", "--unshare-uts"),
            *(
                "--unshare-net",
                "--as-pid-1",
                "--die-with-parent",
                "--cap-drop",
                "ALL",
                "--seccomp",
                str(call_filter),
            ),
            *("--args", str(arguments), "--chdir", request.cwd, "--", *command),
        ]
        if len(launch.argv) + len(mounts.arguments) > MAX_ARGUMENTS:
            layout = request.layout
            paths = sum(map(len, (layout.readable, layout.writable, layout.hidden)))
            raise ToolError(
                f"The profile's `paths` name {paths:,} files and folders, and the command has "
                f"{len(request.argv):,} words. bubblewrap takes 1,000 to 3,000 of the one or "
                "9,000 of the other. Name folders in `paths`, or shorten the command."
            )


def _add_broker(launch: Launch, request: Request) -> None:
    from remit.sandbox.broker.sockets import Sockets
    from remit.sandbox.broker.thread import install, start_broker

    def is_writable(file: int) -> bool:
        return not os.fstatvfs(file).f_flag & os.ST_RDONLY

    renames = {}
    if request.cover.writable:
        from remit.sandbox.secrets.renames import Renames

        renames = Renames(request.cover, request.layout).handlers()
    call_filter = seccomp.for_broker(
        shares_host=False, online=bool(request.ports), keeps=False, copies=bool(renames)
    )
    launch.fds.append(
        broker := start_broker(Sockets(request.sockets, is_writable, keeps=False), renames)
    )
    launch.preparations.append(partial(install, call_filter, broker))


def _holding(data: bytes) -> int:
    # Through libc, since some builds of Python have no `os.memfd_create`.
    descriptor = call("memfd_create", b"remit", MFD_CLOEXEC)
    os.pwrite(descriptor, data, 0)
    return descriptor
