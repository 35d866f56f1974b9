"""The bubblewrap back end: new namespaces, and a file system that shows only the layout."""

import os
import socket
from collections.abc import Callable

from remit.core.errors import ToolError
from remit.policy.grant import Grant
from remit.sandbox import devices, landlock, seccomp
from remit.sandbox.backend import Launch, Request, limited, python_script
from remit.sandbox.kernel import call
from remit.sandbox.layout import Layout
from remit.sandbox.mounts import Mounts

# bubblewrap's own limit.
MAX_ARGUMENTS = 9000
MFD_CLOEXEC = 1


class Bubblewrap:
    """The flags say whether overlays, Landlock's socket scope and `--bind-fd` work here."""

    name = "bubblewrap"
    supervised = False
    protects = True

    def __init__(self, program: str, *, overlay: bool, scope: bool, by_fd: bool) -> None:
        self.program = program
        self.overlay = overlay
        self.scope = scope
        self.by_fd = by_fd

    def cannot_hold(self, grant: Grant, layout: Callable[[], Layout]) -> str:
        return ""

    def launch(self, request: Request) -> Launch:
        launch = Launch(argv=[])
        try:
            self._fill(launch, request)
        except BaseException:
            launch.close()
            raise
        return launch

    def _fill(self, launch: Launch, request: Request) -> None:
        grant = request.grant
        mounts = Mounts(request, launch, overlay=self.overlay, by_fd=self.by_fd)
        launch.pinned = request.layout.protected
        own_network = bool(grant.no_network or grant.hosts)
        # Abstract sockets belong to the network, so on the user's network Landlock must bar them.
        launch.unix_sockets = (own_network or self.scope) and not mounts.may_show_sockets()
        families = (*seccomp.INTERNET, *([socket.AF_UNIX] if launch.unix_sockets else []))
        call_filter = _holding(seccomp.program(families, shares_host=False))
        # Through a file, since a long list of mounts would not fit on a command line.
        arguments = _holding(b"".join(os.fsencode(word) + b"\0" for word in mounts.arguments))
        launch.fds += [call_filter, arguments]
        # A shell is the first process. bubblewrap's own would show, in /proc/1/exe, a file on the
        # user's writable mount, and would be left as a zombie in a container with no init.
        command = limited(request, request.processes, stay=True)
        if request.proxy_port:
            ours, theirs = (end.detach() for end in socket.socketpair())
            launch.listener_fd = ours
            launch.fds.append(theirs)
            command = python_script("listener", theirs, request.proxy_port, *command)
        if os.geteuid() == 0:
            launch.preparations.append(devices.seal)
        if launch.unix_sockets and not own_network:
            launch.preparations.append(landlock.bar_abstract_sockets)
        launch.argv = [
            *(self.program, "--unshare-user", "--unshare-pid", "--unshare-ipc", "--unshare-uts"),
            *(["--unshare-net"] if own_network else []),
            *(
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


def _holding(data: bytes) -> int:
    # Through libc, since some builds of Python have no `os.memfd_create`.
    descriptor = call("memfd_create", b"remit", MFD_CLOEXEC)
    os.pwrite(descriptor, data, 0)
    return descriptor
