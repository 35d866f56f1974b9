"""Keep a running sandbox's overlays up to date.

An overlay remembers what it has looked up, so a shell would go on seeing a file that the user has
since replaced. Reconfiguring the overlay, with nothing changed, makes it forget.
"""

import asyncio
import os
import socket
from asyncio.subprocess import DEVNULL

from remit.sandbox import usage
from remit.sandbox.backend import python_script
from remit.sandbox.kernel import system_call

_FSCONFIG, _RECONFIGURE = 431, 7
# One message carries at most 253 descriptors.
_MOST = 250


class Overlays:
    def __init__(self, pid: int, paths: list[str]) -> None:
        self._pid = pid
        self._paths = paths
        self._handles: list[int] = []

    async def refresh(self) -> bool:
        """Return False if the overlays may be stale."""
        if len(self._paths) > _MOST:
            return False
        if self._paths and not self._handles:
            self._handles = await self._pick()
        try:
            for handle in self._handles:
                system_call(_FSCONFIG, handle, _RECONFIGURE, 0, 0, 0)
        except OSError:
            return False
        return len(self._handles) == len(self._paths)

    def close(self) -> None:
        while self._handles:
            os.close(self._handles.pop())

    async def _pick(self) -> list[int]:
        inside = usage.descendants(self._pid, most=1)
        if not inside:
            return []
        ours, theirs = socket.socketpair()
        with ours:
            with theirs:
                argv = python_script("picker", theirs.fileno(), inside[0], *self._paths)
                picker = await asyncio.create_subprocess_exec(
                    *argv, pass_fds=[theirs.fileno()], env={}, stdin=DEVNULL, stderr=DEVNULL
                )
            await picker.wait()
            handles = socket.recv_fds(ours, 1, _MOST)[1]
        for handle in handles:
            os.set_inheritable(handle, False)
        return handles
