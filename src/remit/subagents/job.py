"""Run one child to its end. A child in its own process runs this same code."""

from collections.abc import Awaitable, Callable
from typing import Any

from msgspec import Struct

from remit.core.events import Approval, Emit, Question
from remit.core.protocols import Model
from remit.engine.used import UsedTools
from remit.profiles.resolved import Resolved
from remit.subagents.opener import Opener


class Job(Struct, frozen=True, kw_only=True):
    prompt: str
    user: str
    session_id: str
    parent_id: str | None
    # The main agent's session and run, to which this child's changes belong.
    root_run: tuple[str, str] | None
    can_approve: bool
    # That of an approver that is not a person, such as `--yes`.
    approver_name: str = ""
    can_ask: bool
    # The JSON Schema that the answer must fit.
    schema: dict[str, Any] | None = None
    context: Any = None


class ParentLink(Struct):
    """A child's ties to its parent."""

    emit: Emit
    ask: Callable[[Approval | Question], Awaitable[Any]]
    inbox: list[str]
    used: UsedTools


class _ParentsApprover(Struct):
    """It has the real approver's name, so that no answer of `--yes` is recorded as a person's."""

    parent: ParentLink
    name: str

    async def __call__(self, request: Approval) -> Any:
        return await self.parent.ask(request)


async def run_job(
    app: Opener, resolved: Resolved, model: str | Model, job: Job, parent: ParentLink
) -> str:
    opening = app.converse(
        resolved,
        model=model,
        message=job.prompt,
        user=job.user,
        session_id=job.session_id,
        parent_id=job.parent_id,
        context=job.context,
        workspace=resolved.grant.workspace,
        emit=parent.emit,
        used=parent.used,
        approver=_ParentsApprover(parent, job.approver_name) if job.can_approve else None,
        asker=parent.ask if job.can_ask else None,
    )
    async with opening as session:
        session.parent_run = job.root_run
        session.loop.inbox = parent.inbox
        return (await session.send(job.prompt, output=job.schema)).text
