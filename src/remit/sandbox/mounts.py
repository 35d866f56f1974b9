"""bubblewrap's arguments for a file system that shows only the layout."""

import os
import re

from remit.sandbox.backend import Launch, Request, open_exactly
from remit.sandbox.git.folders import maybe_tracked
from remit.sandbox.kernel import is_local_tree, mount_table
from remit.sandbox.layout import TEMPORARY
from remit.sandbox.paths import inside_any, within

# A pattern in `paths.write` can match thousands of files.
MAX_DESCRIPTORS = 200


class Mounts:
    """The arguments that build a program's file system."""

    def __init__(self, request: Request, launch: Launch, *, overlay: bool, by_fd: bool) -> None:
        self._request = request
        self._launch = launch
        self._by_fd = by_fd
        self._table = mount_table() if overlay else {}
        self._holders = request.layout.holders(request.cover.copies)
        # Folders of the host that are shown as they are, sockets and all.
        self._bare: list[str] = []
        # Root needs no capability to write the kernel's settings in /proc/sys.
        self._sealed = ["/", "/proc"] if os.geteuid() == 0 else ["/"]
        self.arguments: list[str] = []
        # Outer folders first. Of two mounts at one place, the later one shows.
        for _, words in sorted(self._steps(), key=lambda step: step[0].rstrip("/").count("/")):
            self.arguments += words
        for path in self._sealed:
            if path not in request.layout.writable:
                self.arguments += ("--remount-ro", path)

    def may_show_sockets(self) -> bool:
        """Tell whether a socket of another program could be reached through its file.

        A read-only mount does not stop that, but an overlay does.
        """
        grant, layout = self._request.grant, self._request.layout
        if self._bare:
            return True
        # With no limit on the network, a socket in a writable folder is the agent's to use.
        if grant.read_only or grant.no_network or grant.hosts:
            private = [*layout.lasting, *[grant.workspace] * grant.throwaway]
            if not all(inside_any(path, private) for path in layout.writable):
                return True
        with open("/proc/net/unix", errors="replace") as table:
            bound = set(re.findall(r" (/.*)", table.read()))
        return any(inside_any(path, layout.system) for path in bound)

    def _steps(self) -> list[tuple[str, list[str]]]:
        request, layout = self._request, self._request.layout
        size = ["--size", str(request.memory_mb << 20)] if request.memory_mb and self._table else []
        # A bubblewrap that has overlays has these options too.
        size += ["--perms", "1777"] if self._table else []
        # Cargo writes its lock file at the top.
        discarded = layout.enclosing if layout.discardable else ""
        steps = [
            ("/tmp", [*size, "--tmpfs", "/tmp"]),
            ("/var/tmp", [*size, "--tmpfs", "/var/tmp"]),
            *((link, ["--symlink", target, link]) for link, target in layout.links.items()),
            *((path, ["--ro-bind", path, path]) for path in layout.system),
            *((path, self._show(path, path == discarded)) for path in layout.toolchains),
            *((path, self._show(path, discard=True)) for path in layout.caches.values()),
        ]
        if not inside_any(request.cwd, [*layout.visible, request.scratch]):
            steps.append((request.cwd, ["--dir", request.cwd]))
        readable, writable = layout.readable, layout.writable
        # The private /tmp would cover a workspace in it that is granted only as part of `/`.
        workspace = request.grant.workspace
        if "/" in readable and inside_any(workspace, TEMPORARY):
            if "/" in writable:
                writable = [*writable, workspace]
            elif not inside_any(workspace, [*writable, *layout.hidden]):
                readable = [*readable, workspace]
        for path in readable:
            if path not in layout.writable:
                # The agent's own edits must show at once, and an overlay would hold them back.
                live = any(within(inner, path) for inner in layout.writable)
                discard = inside_any(path, layout.discardable)
                steps.append((path, self._show(path, discard, live)))
        steps += [(path, self._bind("--ro-bind", path)) for path in layout.protected]
        steps += [(path, self._write(path)) for path in writable]
        for path, copy in request.cover.copies.items():
            takes_writes = path in request.cover.writable or inside_any(path, layout.discardable)
            option, source, _ = self._bind("--bind" if takes_writes else "--ro-bind", copy)
            steps.append((path, [option, source, path]))
        # Git takes an empty folder for deleted files, and would commit that. It leaves alone
        # those in a folder that it may not enter. Other programs fare better with an empty one.
        commits = [*layout.writable, *filter(None, [layout.enclosing])]
        in_writable = (path for path in layout.hidden if inside_any(path, commits))
        closed = set(maybe_tracked(filter(os.path.isdir, in_writable)))
        steps += [(path, self._hide(path, path in closed)) for path in layout.hidden]
        return [
            *steps,
            ("/proc", ["--proc", "/proc"]),
            ("/dev", ["--dev", "/dev"]),
            (request.scratch, ["--bind", request.scratch, request.scratch]),
        ]

    def _show(self, path: str, discard: bool = False, live: bool = False) -> list[str]:
        if not live and is_local_tree(path, self._table):
            self._launch.overlays.append(path)
            (self._launch.discarding if discard else self._sealed).append(path)
            return ["--overlay-src", path, "--tmp-overlay", path]
        if not os.path.isfile(path):
            self._bare.append(path)
        return ["--ro-bind", path, path]

    def _write(self, root: str) -> list[str]:
        # A mount point cannot be renamed, so each holder becomes one. The root is then mounted
        # over them again: they stay put, and files can still be moved in and out of them.
        inner = [path for path in reversed(self._holders) if within(path, root) and path != root]
        pins = [word for path in inner for word in ("--tmpfs", path)]
        return [*(self._bind("--bind", root) if pins else ()), *pins, *self._bind("--bind", root)]

    def _bind(self, option: str, path: str) -> list[str]:
        """Mount by descriptor what a running command could swap for a link in the meantime."""
        if not self._by_fd or (option == "--bind" and len(self._launch.fds) > MAX_DESCRIPTORS):
            return [option, path, path]
        self._launch.fds.append(open_exactly(path))
        return [f"{option}-fd", str(self._launch.fds[-1]), path]

    def _hide(self, path: str, closed: bool) -> list[str]:
        if os.path.isdir(path):
            self._sealed.append(path)
            return [*(("--perms", "0444") if closed else ()), "--tmpfs", path]
        # This mount allows no devices, so opening it fails, where an empty file would mislead.
        return ["--ro-bind", "/dev/null", path]
