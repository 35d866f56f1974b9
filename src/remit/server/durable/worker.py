"""This process as a DBOS worker. It takes queued runs and dead workers', and prunes old ones.

DBOS has threads and an event loop of its own. Runs happen on the host's loop, with its store.
"""

import asyncio
import contextvars
import secrets
import time
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import msgspec
from dbos import DBOS, DBOSClient, DBOSPortableJSONSerializer, WorkflowStatus
from sqlalchemy.exc import SQLAlchemyError

from remit.core.calling import call_off_loop
from remit.core.errors import ConfigError, RemitError
from remit.core.store import StoreError
from remit.server.access import Access
from remit.server.durable.jobs import Checkpoint, Job, Progress, attempt
from remit.server.errors import describe, logger
from remit.server.runner import Runner
from remit.server.shapes import Outcome

QUEUE = "remit-runs"
WORKFLOW = "remit.run"
# Change it only with the workflow's steps, since DBOS gives a run to workers of its version alone.
VERSION = "1"
SWEEP_SECONDS = 2
# A restart of PostgreSQL ends every hold, and living workers need this long to take theirs again.
SILENT_SECONDS = 5
PRUNE_SECONDS = 3600
_PRUNED_AT_ONCE = 500
# No user's name has a control character.
_WORKERS = "\x01workers"


async def ask_dbos(function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """DBOS's own async methods would replace the event loop's default executor."""
    try:
        return await call_off_loop(function, *args, **kwargs)
    except SQLAlchemyError as error:
        reason = str(getattr(error, "orig", error)).partition("\n")[0]
        raise StoreError(f"Cannot use the queue's database: {reason}") from None


class Worker:
    # While the database is down, this raises where `DBOS` would wait.
    client: DBOSClient

    def __init__(self, runner: Runner, access: Access, file: Path | None) -> None:
        """The queue is in `file`, or else in the store's PostgreSQL database."""
        self._runner = runner
        self._access = access
        self._file = file
        self._id = secrets.token_hex(8)
        self._attempts: set[asyncio.Task[Any]] = set()
        # When each worker that seems dead was first missed.
        self._missed: dict[str, float] = {}

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        alive = AsyncExitStack()
        await alive.enter_async_context(self._pulse(self._id, 0))
        async with AsyncExitStack() as stack:
            stack.push_async_callback(alive.aclose)
            await call_off_loop(self._configure, asyncio.get_running_loop())
            stack.push_async_callback(self._stop)
            await ask_dbos(self._launch)
            stack.push_async_callback(call_off_loop, self.client.destroy)
            for chore in map(asyncio.create_task, (self._sweep(alive), self._prune())):
                stack.push_async_callback(asyncio.wait, [chore])
                stack.callback(chore.cancel)
            yield

    def _configure(self, loop: asyncio.AbstractEventLoop) -> None:
        self._dbos = DBOS(
            config={
                "name": "remit",
                "system_database_url": self._address(),
                "application_version": VERSION,
                "executor_id": self._id,
                # The default is pickle, which would run whatever is written to the database.
                "serializer": DBOSPortableJSONSerializer(),
                "enable_otlp": False,
                "log_level": "ERROR",
                "sys_db_pool_size": 8,
                "scheduler_polling_interval_sec": 5,
            }
        )
        if DBOS.executor_id != self._id:
            raise ConfigError("DBOS already runs in this process. Give this host durable=False.")

        # Only a `StoreError` leaves the step, and a new attempt repeats nothing.
        @DBOS.step(name="remit.attempt", preemptible=True, retries_allowed=True, max_attempts=7)
        async def step(job: str, run_id: str) -> Any:
            # In an empty context, so that to DBOS a tool's calls are no part of this step.
            work = self._attempt(job, run_id)
            started = contextvars.Context().run(asyncio.run_coroutine_threadsafe, work, loop)
            return msgspec.to_builtins(await asyncio.wrap_future(started))

        # `due` is the time at which a schedule started it, and `job` is a `Job` as JSON.
        @DBOS.workflow(name=WORKFLOW, max_recovery_attempts=20)
        async def workflow(due: Any, job: str) -> Any:
            return await step(job, DBOS.workflow_id or "")

    def _address(self) -> str:
        if self._file is None:
            return "postgresql://" + (self._runner.app.settings.database or "").partition("://")[2]
        if not self._file.exists():
            self._file.touch(0o600)
        return f"sqlite:///{self._file}"

    def _launch(self) -> None:
        DBOS.launch()
        workers = self._runner.limits.workers
        DBOS.register_queue(QUEUE, worker_concurrency=workers, polling_interval_sec=0.25)
        self.client = DBOSClient(
            system_database_url=self._address(),
            serializer=DBOSPortableJSONSerializer(),
            application_name="remit",
            retry_connection_errors=False,
        )

    async def _outlines(self, **filters: Any) -> list[WorkflowStatus]:
        found: list[WorkflowStatus] = await ask_dbos(
            self.client.list_workflows,
            load_input=False,
            load_output=False,
            name=WORKFLOW,
            **filters,
        )
        return found

    async def _stop(self) -> None:
        """Unfinished runs stay pending, for the next worker."""
        # DBOS's threads wait without end for a database that is down, and would keep the process
        # alive. It has no public way to end that.
        if database := self._dbos._sys_db_field:
            database._retry_connection_errors = False
        await call_off_loop(DBOS.destroy, destroy_registry=True)
        await asyncio.gather(*self._attempts, return_exceptions=True)

    async def _attempt(self, job: str, run_id: str) -> Outcome:
        if task := asyncio.current_task():
            self._attempts.add(task)
            task.add_done_callback(self._attempts.discard)

        async def load() -> Progress:
            status = await ask_dbos(DBOS.get_workflow_status, run_id)
            return msgspec.convert(status.attributes or {}, Progress)

        async def save(progress: Progress) -> None:
            await ask_dbos(DBOS.update_workflow_attributes, run_id, msgspec.to_builtins(progress))

        try:
            decoded = msgspec.json.decode(job, type=Job)
            checkpoint = Checkpoint(load, save)
            return await attempt(self._runner, self._access, decoded, run_id, checkpoint)
        except StoreError:
            # An outage costs one of the step's attempts, however long it lasts.
            await self._until_store_answers()
            raise
        except Exception as error:
            result = error.result if isinstance(error, RemitError) else None
            return Outcome("failed", "", result.receipt if result else None, describe(error))

    async def _until_store_answers(self) -> None:
        while True:
            with suppress(StoreError):
                return await self._runner.app.store.ping()
            await asyncio.sleep(1)

    async def _prune(self) -> None:
        kept = self._runner.limits.finished_run_days * 86_400
        while True:
            try:
                before = datetime.fromtimestamp(max(time.time() - kept, 0), UTC).isoformat()
                while old := await self._outlines(completed_before=before, limit=_PRUNED_AT_ONCE):
                    await ask_dbos(self.client.delete_workflows, [run.workflow_id for run in old])
            except Exception as error:
                logger.warning("Cannot delete old runs: %s", error)
            await asyncio.sleep(PRUNE_SECONDS)

    async def _sweep(self, alive: AsyncExitStack) -> None:
        """A worker shows that it lives by a hold, which its death releases.

        It takes two by turns, so one that was lost with a connection is soon replaced.
        """
        turn = 0
        while True:
            try:
                async with AsyncExitStack() as fresh:
                    await fresh.enter_async_context(self._pulse(self._id, 1 - turn))
                    turn = 1 - turn
                    await alive.aclose()
                    alive.push_async_exit(fresh.pop_all())
                await self._recover()
            except Exception as error:
                self._missed.clear()
                logger.warning("Cannot look for the runs of dead workers: %s", error)
            await asyncio.sleep(SWEEP_SECONDS)

    def _pulse(self, worker: str, turn: int) -> AbstractAsyncContextManager[None]:
        return self._runner.app.store.hold(_WORKERS, f"{worker}/{turn}")

    async def _recover(self) -> None:
        pending = await self._outlines(status="PENDING")
        others = {run.executor_id for run in pending if run.executor_id} - {self._id}
        now = time.monotonic()
        self._missed = {w: self._missed.get(w, now) for w in others if await self._is_dead(w)}
        for worker, since in self._missed.items():
            if self._file or now - since >= SILENT_SECONDS:
                await ask_dbos(DBOS.recover_workflows, [worker])

    async def _is_dead(self, worker: str) -> bool:
        with suppress(TimeoutError):
            async with asyncio.timeout(0.25), self._pulse(worker, 0), self._pulse(worker, 1):
                return True
        return False
