"""Queue runs on DBOS and look them up. A run's id starts with its user's key."""

import secrets
from typing import Any

import msgspec
from dbos import DBOS, DBOSClient, WorkflowStatus

from remit.server.access import User
from remit.server.durable.jobs import Job
from remit.server.durable.worker import QUEUE, VERSION, WORKFLOW, ask_dbos
from remit.server.errors import HttpError
from remit.server.hosted import user_key
from remit.server.limits import too_many
from remit.server.runner import Runner, RunRequest
from remit.server.shapes import ChatRequest, Outcome, RunStatus, RunView

_UNFINISHED: dict[str, RunStatus] = {"ENQUEUED": "queued", "PENDING": "running"}


def _prefixes(user: User) -> tuple[str, str]:
    """DBOS names a scheduled run `sched-<schedule>-<time>`."""
    key = user_key(user.name)
    return f"{key}-", f"sched-{key}-"


class Runs:
    def __init__(self, runner: Runner, client: DBOSClient) -> None:
        self._client = client
        self._runner = runner

    async def add(self, user: User, body: ChatRequest, repeat_key: str) -> RunView:
        """Requests with one `repeat_key` make one run."""
        name = user_key(repeat_key) if repeat_key else secrets.token_hex(10)
        run_id = _prefixes(user)[0] + name
        if not (repeat_key and await self._list(user, workflow_ids=[run_id])):
            await self._enqueue(user, body, run_id)
        [run] = await self._list(user, workflow_ids=[run_id])
        if _job(run).request != body:
            message = f"That Idempotency-Key belongs to {run_id}, which has another body."
            raise HttpError(422, message)
        return _view(run)

    async def _enqueue(self, user: User, body: ChatRequest, run_id: str) -> None:
        offer, _ = await self._runner.check(RunRequest.of(user, body))
        job = msgspec.json.encode(Job(user.name, offer.profile.name, body)).decode()
        most = self._runner.limits.queued_a_user
        if await self._list(user, status="ENQUEUED", offset=most - 1, limit=1):
            raise too_many(f"The limit is {most:,} queued runs for each user.", 10)
        options = {
            "workflow_id": run_id,
            "workflow_name": WORKFLOW,
            "queue_name": QUEUE,
            "app_version": VERSION,
        }
        await ask_dbos(self._client.enqueue, options, None, job)
        DBOS.wake_queue(QUEUE)

    async def latest(self, user: User, limit: int, offset: int) -> list[RunView]:
        found = await self._list(user, limit=limit, offset=offset, sort_desc=True)
        return list(map(_view, found))

    async def find(self, user: User, run_id: str) -> RunView:
        if not (found := run_id.isprintable() and await self._list(user, workflow_ids=[run_id])):
            raise HttpError(404, f"There is no run '{run_id[:100]}'.")
        return _view(found[0])

    async def cancel(self, user: User, run_id: str) -> RunView:
        if (await self.find(user, run_id)).status in _UNFINISHED.values():
            await ask_dbos(self._client.cancel_workflow, run_id)
        return await self.find(user, run_id)

    async def cancel_on(self, user: User, session_id: str) -> bool:
        """Cancel a session's unfinished runs, and tell whether it had any."""
        unfinished = map(_view, await self._list(user, status=list(_UNFINISHED)))
        if ids := [run.id for run in unfinished if run.session_id == session_id]:
            await ask_dbos(self._client.cancel_workflows, ids)
        return bool(ids)

    async def _list(self, user: User, **filters: Any) -> list[WorkflowStatus]:
        found: list[WorkflowStatus] = await ask_dbos(
            self._client.list_workflows, workflow_id_prefix=list(_prefixes(user)), **filters
        )
        return found


def _job(run: WorkflowStatus) -> Job:
    assert run.input is not None
    return msgspec.json.decode(run.input["args"][1], type=Job)


def _view(run: WorkflowStatus) -> RunView:
    job = _job(run)
    if run.status == "SUCCESS":
        outcome = msgspec.convert(run.output, Outcome)
    elif run.status == "CANCELLED":
        outcome = Outcome("cancelled")
    elif run.status in _UNFINISHED:
        outcome = Outcome(_UNFINISHED[run.status])
    else:
        outcome = Outcome("failed", error="Its workers or its database failed too many times.")
    return RunView(
        **msgspec.structs.asdict(outcome),
        id=run.workflow_id,
        session_id=job.session_id(run.workflow_id),
        profile=job.profile,
        schedule_id=run.schedule_name and run.schedule_name.partition("-")[2],
        created=(run.created_at or 0) / 1000,
    )
