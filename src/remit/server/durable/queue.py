"""The way to durable runs and schedules. DBOS is large, so it loads once there is work for it."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING

from remit.core.calling import call_off_loop
from remit.server.access import Access, User
from remit.server.hosted import user_key
from remit.server.lazy import Lazy
from remit.server.runner import Runner
from remit.store import sqlite_path

if TYPE_CHECKING:
    from remit.server.durable.runs import Runs
    from remit.server.durable.schedules import Schedules
    from remit.server.durable.worker import Worker


class Queue:
    def __init__(self, runner: Runner, access: Access) -> None:
        self._runner = runner
        self._access = access
        self._worker = Lazy(self._work)
        store, project = sqlite_path(runner.app.settings), ascii(str(runner.app.workspace))
        # Hosts of different projects share the store, and must not take each other's runs.
        self._file = store and Path(f"{store}-runs-{user_key(project)}")

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        async with self._worker.available():
            if self._may_have_runs():
                await self._worker.get()
            yield

    def _may_have_runs(self) -> bool:
        """Another replica, or an earlier start, may have queued something."""
        return self._file is None or self._file.exists()

    async def cancel_on(self, user: User, session_id: str) -> bool:
        return self._may_have_runs() and await (await self.runs()).cancel_on(user, session_id)

    @asynccontextmanager
    async def _work(self) -> AsyncIterator[Worker]:
        module = await call_off_loop(import_module, "remit.server.durable.worker")
        worker = module.Worker(self._runner, self._access, self._file)
        async with worker.running():
            yield worker

    async def runs(self) -> Runs:
        worker = await self._worker.get()
        from remit.server.durable.runs import Runs

        return Runs(self._runner, worker.client)

    async def schedules(self) -> Schedules:
        worker = await self._worker.get()
        from remit.server.durable.schedules import Schedules

        return Schedules(worker.client, self._runner.limits)
