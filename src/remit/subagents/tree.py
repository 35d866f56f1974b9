"""One agent's children, and the limits on them: depth, number, concurrency and tokens."""

import asyncio
import os
from typing import Any

from msgspec.structs import replace

from remit.context.extensions import RequestContext
from remit.core.errors import ConfigError, Refusal, ToolError
from remit.core.events import ChildEvent, Event, PatchStored, ToolFinished, TurnFinished
from remit.core.spawner import Child, ChildResult, Task
from remit.core.tool import ToolResult
from remit.engine.output import OutputType
from remit.engine.session import Session
from remit.profiles.resolved import Resolved
from remit.subagents.child import RunningChild
from remit.subagents.choosing import (
    choose_profile,
    describe_withheld,
    resolve_child,
    startable,
)
from remit.subagents.job import Job, ParentLink
from remit.subagents.opener import Opener


class Children:
    """`above` is what the agent that starts them runs under. A script is no agent and so caps
    nothing: it has none, and its session only carries the user, the events and the approvals."""

    def __init__(
        self,
        app: Opener,
        session: Session,
        request: RequestContext,
        above: Resolved | None,
        concurrency: int | None = None,
    ) -> None:
        self.children: dict[str, Child] = {}
        self._app = app
        self._session = session
        self._request = request
        self._above = above
        self._limits = app.settings.subagents
        self._slots = asyncio.Semaphore(concurrency or self._limits.concurrency)
        self._started = 0
        self._tokens = 0

    def check(self, task: Task) -> None:
        choose_profile(self._app, task, self._above)

    def profiles(self, everything: bool) -> dict[str, str]:
        return startable(self._app, self._above, everything) if self._above else {}

    async def spawn(self, task: Task) -> Child:
        app, session = self._app, self._session
        request = replace(self._request, session_id=os.urandom(8).hex(), message=task.prompt)
        found = choose_profile(app, task, self._above)
        resolved = await resolve_child(app, found, request, self._above)
        job = Job(
            prompt=task.prompt,
            user=session.user,
            session_id=request.session_id,
            parent_id=session.id if self._above else None,
            root_run=session.root_run if self._above else None,
            can_approve=session.approver is not None,
            approver_name=getattr(session.approver, "name", ""),
            can_ask=session.asker is not None,
            schema=None if task.output is None else OutputType(task.output).schema,
            context=session.context,
        )
        notes = describe_withheld(resolved.grant, session.grant)
        task = self._settle(task, resolved, job, notes)
        self._check_limits(task.agent_id)
        self._started += 1
        up = ParentLink(self._on_event, session.pass_on, [], session.used)
        child = RunningChild(app, task, resolved, job, up, self._slots)
        child.result.notes = notes
        self.children[task.agent_id] = child
        return child

    def _settle(self, task: Task, resolved: Resolved, job: Job, notes: list[str]) -> Task:
        """Make the choices that the task leaves open."""
        verifying = task.role == "verify"
        task = replace(
            task,
            model=self._choose_model(task, resolved),
            timeout=task.timeout or self._limits.timeout,
            isolated=verifying if task.isolated is None else task.isolated,
        )
        if not (verifying if task.use_subprocess is None else task.use_subprocess):
            return task
        from remit.subagents.process import obstacles

        if found := ", ".join(obstacles(self._app, resolved, task.model, job)):
            problem = f"{found} cannot cross to another process"
            if task.use_subprocess:
                raise ConfigError(f"{problem}. Leave use_subprocess off, or use a plugin file.")
            notes.append(f"It runs in this process, because {problem}.")
        return replace(task, use_subprocess=not found)

    def _choose_model(self, task: Task, resolved: Resolved) -> Any:
        """The task's, the child profile's, or the parent's. By name, if it has one."""
        app = self._app
        named = any(each.model and each.origin.trusted for each in resolved.profile.lineage())
        model = app.model(task.model or (None if named else self._session.model), resolved.profile)
        return app.name_of(model) or model

    def _check_limits(self, agent_id: str) -> None:
        limits = self._limits
        if agent_id in self.children and not self.children[agent_id].finished.done():
            raise ToolError(f"A subagent called {agent_id} is running. Choose another id.")
        if self._above is None:
            return
        if spent := self._session.run.spent():
            raise ToolError(f"The budget is spent: {spent}.")
        for setting, reached in (
            ("max_depth", self._session.grant.depth >= limits.max_depth),
            ("max_children", self._started >= limits.max_children),
            ("token_budget", self._tokens >= limits.token_budget),
        ):
            if reached:
                reason = f"the limit of {getattr(limits, setting):,} is reached"
                raise Refusal(reason, f"subagents.{setting}", "the config")

    def _on_event(self, event: Event) -> None:
        """Every descendant's events pass here, so the main agent's count covers the whole tree."""
        self._session.emit(event)
        while isinstance(event, ChildEvent):
            event = event.event
        if isinstance(event, ToolFinished) and not event.refusal:
            self._session.used.add(event.tool)
        elif isinstance(event, TurnFinished) and self._above:
            self._tokens += event.usage.total
            spent = self._session.run.spent()
            if self._tokens > (budget := self._limits.token_budget):
                spent = f"the subagents used up their budget of {budget:,} tokens"
            for child in self.children.values() if spent else ():
                child.cancel(f"Stopped: {spent}.")

    async def apply(self, result: ChildResult, call_id: str) -> ToolResult:
        from remit.subagents.patches import Patches, names_in, split_patch

        session, patch_id = self._session, result.session_id
        patches = Patches(self._app.settings, session.grant.project, session.user)
        with patches.applying(patch_id) as patch:
            text, rest = split_patch(patch)
            applied = ToolResult("It has no text changes left.", is_error=True)
            if text:
                arguments = {"patch": text}
                applied = await session.gate.invoke(
                    "tool::apply_patch", arguments, f"{call_id}/patch"
                )
            if not (rest or applied.is_error):
                patches.mark_applied(patch_id)
                session.emit(PatchStored(patch_id, applied=True))
                return applied
            if not applied.is_error:
                patches.rewrite(patch_id, rest)
        left = f"Not text, so left out: {', '.join(names_in(rest))}. " if rest else ""
        note = f"{left}The user can apply what is left with `remit apply {patch_id}`."
        return ToolResult([applied.text, note], is_error=applied.is_error)

    async def aclose(self) -> None:
        for child in self.children.values():
            child.cancel("Cancelled, because its parent's run ended.")
        if running := [c.finished for c in self.children.values() if not c.finished.done()]:
            await asyncio.wait(running)
