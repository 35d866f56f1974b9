"""One child's life: its turn to run, its copy, its process, its time limit and its result."""

import asyncio
import json
import threading
from collections.abc import Callable
from contextlib import AsyncExitStack
from typing import Any

from msgspec.structs import replace

from remit.context.session import current_call
from remit.core.calling import call_off_loop
from remit.core.errors import ToolError, describe_error
from remit.core.events import (
    Approval,
    ChildEvent,
    Event,
    PatchStored,
    Question,
    Result,
    Status,
)
from remit.core.protocols import Model
from remit.core.receipts import ReceiptCounter
from remit.core.spawner import ChildResult, Task
from remit.engine.output import OutputType
from remit.policy.granting import in_copy
from remit.profiles.resolved import Resolved
from remit.subagents.job import Job, ParentLink, run_job
from remit.subagents.opener import Opener


class RunningChild:
    """`task` has every choice made. `up` leads to the parent."""

    def __init__(
        self,
        app: Opener,
        task: Task,
        resolved: Resolved,
        job: Job,
        up: ParentLink,
        slots: asyncio.Semaphore,
    ) -> None:
        # Counted as the events come, so that a child that dies still has a receipt.
        self._counter = ReceiptCounter()
        self.result = ChildResult(
            agent_id=task.agent_id,
            profile=resolved.grant.profile,
            receipt=self._counter.receipt,
            session_id=job.session_id,
        )
        self._app, self._task, self._resolved, self._job, self._up = app, task, resolved, job, up
        self._link = ParentLink(self._on_event, self._ask, [], up.used)
        self._deliver: Callable[[str], None] = self._link.inbox.append
        self._stopping = threading.Event()
        self._stored = False
        self._work = asyncio.create_task(self._run(slots))
        self.finished = asyncio.create_task(self._supervise())

    def send(self, text: str) -> None:
        if self._work.done() or self._stopping.is_set():
            raise ToolError(f"{self._task.agent_id} has ended. Start another subagent.")
        self._deliver(text)

    def cancel(self, reason: str = "Cancelled.") -> None:
        self._stop("cancelled", reason)

    def _stop(self, status: Status, reason: str) -> None:
        # Only once, since a second cancellation would interrupt the clean-up.
        if not self._stopping.is_set() and not self._work.done():
            self._stopping.set()
            self.result.status, self.result.error = status, reason
            self._work.cancel()

    async def _supervise(self) -> ChildResult:
        """Whatever happens to the work becomes a result."""
        result = self.result
        await asyncio.wait([self._work])
        if not self._work.cancelled() and (error := self._work.exception()):
            result.status, result.error = "failed", describe_error(error)
        if self._stored:
            self._on_event(PatchStored(result.session_id))
        last = Result(result.text, result.session_id, result.receipt, result.status, result.error)
        self._up.emit(ChildEvent(result.agent_id, last))
        return result

    async def _run(self, slots: asyncio.Semaphore) -> None:
        task = self._task
        current_call.set(None)
        async with slots, AsyncExitStack() as stack:
            late = f"It did not finish in {task.timeout or 0:g} seconds."
            clock = asyncio.get_running_loop().call_later(
                task.timeout or 0, self._stop, "failed", late
            )
            stack.callback(clock.cancel)
            try:
                text = await self._answer(stack, task.model)
            finally:
                # From here on there is only clean-up, which nothing may interrupt.
                self._stopping.set()
            self.result.text = text
            if task.output is not None:
                self.result.output = OutputType(task.output).parse(text)
            self.result.status = "done"

    async def _answer(self, stack: AsyncExitStack, model: str | Model) -> str:
        task, resolved = self._task, self._resolved
        if not (task.isolated or task.use_subprocess):
            return await run_job(self._app, resolved, model, self._job, self._link)
        from remit.sandbox.secrets.opening import open_secrets
        from remit.subagents.copies import Copy
        from remit.subagents.process import start_worker
        from remit.subagents.temp_folders import TempFolder, sweep

        temp = TempFolder()
        stack.push_async_callback(_to_the_end, temp.remove)
        stack.push_async_callback(_to_the_end, sweep)
        copy = Copy(resolved.grant, temp.path)
        stack.push_async_callback(_to_the_end, self._keep_patch, copy.patch)
        # The process starts up while the copy is made.
        worker = None
        if task.use_subprocess:
            worker = await stack.enter_async_context(start_worker(temp.path))
        if task.isolated:
            with open_secrets(resolved.grant, self._app.settings.folders) as secrets:
                await _to_the_end(lambda: copy.make(self._stopping.is_set, secrets.scan()))
            resolved = replace(resolved, grant=in_copy(resolved.grant, str(copy.path)))
        if not worker:
            return await run_job(self._app, resolved, model, self._job, self._link)
        self._deliver = worker.steer
        return await worker.run(self._app, resolved, str(model), self._job, self._link)

    def _keep_patch(self, make_patch: Callable[[], tuple[str, str]]) -> None:
        """The copy goes next, so the patch is stored whether or not anyone asks for it."""
        from remit.subagents.patches import Patches

        result = self.result
        result.patch, problem = make_patch()
        if problem:
            result.notes.append(f"Its patch may lack files. {problem}")
        if result.patch:
            patches = Patches(self._app.settings, self._resolved.grant.project, self._job.user)
            patches.add(result.session_id, result.agent_id, result.patch)
            self._stored = True
        written = result.receipt.files_changed if self._task.isolated else []
        if left := [n for n in written if n != ".git" and not _is_in(result.patch, n)]:
            names = ", ".join(left[:20])
            result.notes.append(f"Not in its patch, as ignored by git or unchanged: {names}.")

    def _on_event(self, event: Event) -> None:
        self._counter.count(event)
        # The parent announces questions when their turn comes, and one `Result` for all attempts.
        if not isinstance(event, Approval | Question | Result):
            self._up.emit(ChildEvent(self._task.agent_id, event, bool(self._task.isolated)))

    async def _ask(self, request: Approval | Question) -> Any:
        path = f"{self._task.agent_id}/{request.agent}".rstrip("/")
        return await self._up.ask(replace(request, agent=path))


def _is_in(patch: str, name: str) -> bool:
    # git quotes an unusual name much as JSON does.
    return f" b/{name}" in patch or json.dumps(f"b/{name}", ensure_ascii=False) in patch


async def _to_the_end(function: Callable[..., None], *arguments: Any) -> None:
    """A thread cannot be cancelled, so wait for it before anything removes its files."""
    work = asyncio.create_task(call_off_loop(function, *arguments))
    try:
        await asyncio.wait([work])
    except asyncio.CancelledError:
        await asyncio.gather(work, return_exceptions=True)
        raise
    work.result()
