"""One session's part of the audit record. A subagent's session has a recorder of its own."""

import asyncio
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cached_property
from itertools import batched
from typing import Any, Protocol

from remit.audit.masking import keepable, mask_variables
from remit.context.session import SessionView
from remit.core.audit import AuditLog, AuditRecord, Kind, Verdict
from remit.core.errors import Refusal, RemitError
from remit.core.events import (
    Answered,
    Approval,
    Connection,
    Event,
    FilesChanged,
    Notice,
    Result,
    ToolFinished,
    ToolStarted,
)
from remit.policy.limits import BUILT_IN

_PATHS_A_RECORD = 50
# A model chooses call ids and may repeat one, but one task sees a call from start to end.
type _CallKey = tuple[str, asyncio.Task[Any] | None]


class RecordedSession(SessionView, Protocol):
    front: str


class Recorder:
    """`record` takes the session's events, and the gate awaits `commit` before a call runs."""

    def __init__(
        self, session: RecordedSession, reference: str, parent_id: str, keep_days: float
    ) -> None:
        self._session = session
        self._reference = reference
        self._parent_id = parent_id
        self._keep_days = keep_days
        self._log: AuditLog | None = None
        # Calls that wait for an answer, and calls that run, with their arguments as recorded.
        self._asking: dict[_CallKey, tuple[ToolStarted, Any]] = {}
        self._running: dict[_CallKey, tuple[ToolStarted, Any]] = {}
        # The latest question that a running call asked under each rule.
        self._questions: dict[tuple[_CallKey, str], Approval] = {}
        self._flushing: asyncio.Task[None] | None = None
        self._unflushed = False

    @cached_property
    def _mask_known(self) -> Callable[[str], str]:
        masker, mask = self._session.secrets.masker, mask_variables()
        return lambda text: masker.text(mask(text))

    def _keepable(self, value: Any) -> Any:
        """Every value that a model or a program chose passes here on its way to the record."""
        return keepable(value, self._mask_known)

    def record(self, event: Event) -> None:
        if isinstance(event, ToolStarted):
            self._started(event)
        elif isinstance(event, ToolFinished):
            self._finished(event)
        # A subagent's question passes through here, and its own session records the answer.
        elif isinstance(event, Approval) and not event.agent:
            self._questions[_key(event.call_id), event.rule] = event
        elif isinstance(event, Answered):
            self._answered(event)
        elif isinstance(event, Connection):
            verdict: Verdict = "approved" if event.rule == "approval" else "allowed"
            where = self._keepable({"host": event.host, "port": event.port})
            self._add(
                "connection",
                where,
                verdict if event.allowed else "refused",
                event.rule,
                event.source,
            )
        elif isinstance(event, FilesChanged):
            self._files(paths=event.paths, protected=event.protected, lost=event.lost)
        elif isinstance(event, Result):
            self._abandon_calls()

    def _started(self, call: ToolStarted) -> None:
        kept = call, self._keepable(call.arguments)
        if call.outcome == "ask":
            self._asking[_key(call.call_id)] = kept
        elif call.outcome == "deny":
            self._add_call(*kept, "refused")
        else:
            self._running[_key(call.call_id)] = kept
            # Tool search answers its own calls, and the gate commits only before a real tool.
            self._add_call(*kept, "allowed", flush=not call.tool)

    def _answered(self, answer: Answered) -> None:
        key = _key(answer.call_id)
        question = self._questions.pop((key, answer.rule), None)
        verdict: Verdict = "approved" if answer.approved else "refused"
        if kept := self._asking.pop(key, None):
            if answer.approved:
                self._running[key] = kept
            self._add_call(*kept, verdict, answer.by, flush=not answer.approved)
            return
        # No question is put where an earlier answer of "session" covers this one.
        about = self._keepable(question.arguments) if question else {}
        tool, source = (question.tool, question.source) if question else ("", "")
        self._add("approval", about, verdict, answer.rule, source, tool, answer.call_id, answer.by)

    def _finished(self, result: ToolFinished) -> None:
        key, refusal = _key(result.call_id), result.refusal
        if kept := self._asking.pop(key, None):
            self._add_call(*kept, "refused")
        elif (kept := self._running.pop(key, None)) and refusal:
            why = refusal.rule, refusal.source
            self._add("refusal", kept[1], "refused", *why, result.tool, result.call_id)
        if result.changed:
            self._files(result.call_id, result.tool, paths=result.changed)

    def _abandon_calls(self) -> None:
        """A call that was cancelled before anyone answered never ran."""
        for kept in self._asking.values():
            self._add_call(*kept, "refused")
        self._asking.clear()
        self._running.clear()
        self._questions.clear()

    def _files(self, call_id: str = "", by: str = "", **lists: Sequence[str]) -> None:
        for name, paths in lists.items():
            for some in batched(paths, _PATHS_A_RECORD, strict=False):
                self._add(
                    "files", self._keepable({name: some}), "allowed", source=by, call_id=call_id
                )

    def _add_call(
        self, call: ToolStarted, arguments: Any, verdict: Verdict, by: str = "", flush: bool = True
    ) -> None:
        tool = call.tool or self._keepable(call.name)
        # The gate names no rule for a call that is malformed.
        rule = call.rule or ("" if verdict == "allowed" else "arguments")
        self._add("call", arguments, verdict, rule, call.source, tool, call.call_id, by, flush)

    def _add(
        self,
        kind: Kind,
        arguments: Any,
        decision: Verdict,
        rule: str = "",
        source: str = "",
        tool: str = "",
        call_id: str = "",
        approver: str = "",
        flush: bool = True,
    ) -> None:
        session = self._session
        self._log = self._log or session.services.store.audit
        record = AuditRecord(
            time=time.time(),
            kind=kind,
            session_id=session.id,
            user=session.user,
            front=session.front,
            profile=session.grant.profile,
            tool=tool,
            arguments=arguments,
            decision=decision,
            rule=rule,
            source=source,
            approver=approver,
            call_id=call_id[:100],
            parent_id=self._parent_id,
            workspace=session.grant.project,
            reference=self._reference,
        )
        self._log.add(record)
        if flush:
            self._unflushed = True
            self._flushing = self._flushing or asyncio.create_task(self._flush_soon(self._log))

    async def _flush_soon(self, log: AuditLog) -> None:
        # What fails stays queued, and the next `commit` reports it.
        with suppress(RemitError):
            while self._unflushed:
                self._unflushed = False
                await log.flush()
        self._flushing = None

    async def commit(self) -> None:
        """Store all that has happened so far, or refuse the call that is about to run."""
        session = self._session
        try:
            await (self._log or session.services.store.audit).flush((session.user, session.id))
        except RemitError as error:
            reason = f"the call cannot be recorded, so it does not run. {error}"
            raise Refusal(reason, "audit", BUILT_IN) from None

    async def aclose(self) -> None:
        self._abandon_calls()
        if self._log is None:
            return
        try:
            if self._flushing:
                await self._flushing
            await self._log.flush()
            await self._log.expire(self._keep_days)
        except RemitError as error:
            self._session.emit(Notice(f"The audit record may lack the last events. {error}"))


def _key(call_id: str) -> _CallKey:
    return call_id, asyncio.current_task()
