"""After each call that could change files, give the secret files their real values again."""

import asyncio
import os
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Protocol, runtime_checkable

from remit.context.extensions import Call
from remit.context.session import SessionView
from remit.core.events import Notice
from remit.masking import names
from remit.masking.files import SecretFile

# A file's time comes from a coarser clock than `time.time_ns`.
_TICK_NS = 20_000_000


@runtime_checkable
class HasCopies(Protocol):
    """A sandbox that shows its programs copies of the secret files."""

    def sync_copies(self) -> list[str]:
        """Carry edits between the copies and the real files. Return what could not be carried."""

    async def stop_uncovered(self, inode: int) -> bool:
        """End the programs that have no copy of a file, and tell whether there were any."""


class SecretEdits:
    """An `Observer`. `sandbox` returns the session's, if it has started."""

    def __init__(self, session: SessionView, sandbox: Callable[[], object]) -> None:
        self._session = session
        self._secrets = session.secrets
        self._sandbox = sandbox
        # The calls under way, each with the time of its start and the secret files at that time.
        self._calls: dict[int, tuple[Call, int, list[SecretFile]]] = {}
        self._deep = False
        self._secrets.files.is_own = self._is_own

    async def before_change(self, call: Call) -> None:
        if call.tool.uses_sandbox or call.tool.needs:
            known = await self._scan(call.tool.uses_sandbox)
            self._calls[id(call)] = call, time.time_ns() - _TICK_NS, known

    async def after_change(self, call: Call) -> str | None:
        if id(call) not in self._calls:
            return None
        try:
            workspace = call.context.workspace
            self._secrets.files.examine(str(workspace / name) for name in call.context.changes)
            notes = await self._settle(call.tool.uses_sandbox, self._calls[id(call)][2])
        finally:
            self._calls.pop(id(call), None)
        return f"[{' '.join(notes)}]" if notes else None

    async def run_ended(self) -> None:
        self._calls.clear()
        if self._deep:
            await self._settle(True, [])

    async def _scan(self, deep: bool) -> list[SecretFile]:
        # The first search of a large tree is slow. Later ones cost less than a thread does.
        if deep and not self._deep:
            self._deep = True
            return await asyncio.to_thread(self._secrets.scan)
        return self._secrets.scan(deep=deep)

    async def _settle(self, deep: bool, before: list[SecretFile]) -> list[str]:
        files, relative = self._secrets.files, self._session.grant.relative
        sandbox = self._sandbox()
        notes, for_model = sandbox.sync_copies() if isinstance(sandbox, HasCopies) else [], []
        for file in filter(files.can_restore, await self._scan(deep)):
            if isinstance(sandbox, HasCopies) and await sandbox.stop_uncovered(file.inode):
                name = relative(file.path)
                for_model.append(f"Running programs were ended, so that {name} gets its values.")
            try:
                files.save(file.path, file.inode, file.real)
            except OSError as error:
                notes.append(f"{relative(file.path)} still holds placeholders: {error}.")
        present = {value for file in files.known for value in file.values}
        for file in before:
            if gone := file.values - present:
                with suppress(OSError):
                    files.keep(gone)
                notes.append(
                    f"Secret values are gone from {relative(file.path)}. `remit undo` brings "
                    "them back, and so does putting their placeholders back in a session."
                )
        for note in notes:
            self._session.emit(Notice(note))
        return notes + for_model

    def _is_own(self, path: str, value: bytes) -> bool:
        """The user may be typing a key into a file during a long command, so this takes proof."""
        for call, started, before in list(self._calls.values()):
            if any(os.fsdecode(value) in str(each) for each in call.arguments.values()):
                return True
            if call.tool.uses_sandbox and names.is_key(path):
                with suppress(OSError):
                    is_new = all(file.path != path for file in before)
                    if is_new and os.stat(path).st_mtime_ns >= started:
                        return True
        return False
