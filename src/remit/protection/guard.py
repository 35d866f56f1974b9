"""The observer that keeps a session from leaving anything in protected files unasked.

A change is taken back first, and made again if the user approves it. So nothing lies in wait while
the question is open, and what is written is exactly what the user was shown.
"""

import asyncio
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

from remit.context.extensions import Call
from remit.context.session import SessionView
from remit.core.errors import Refusal
from remit.core.events import Approval, FilesChanged, Notice
from remit.core.tool import ALL_EFFECTS, Tool
from remit.policy.limits import BUILT_IN
from remit.protection import report
from remit.protection.activity import Activity, activity, is_still, settled_activity
from remit.protection.judge import Change
from remit.protection.review import Review
from remit.protection.start import start_review

# How often the files are checked while programs are alive, unless a check is slow.
CHECK_SECONDS = 0.25
RULE = "protected files"


class Guard:
    """`programs` returns the ids of the processes that the session's sandbox has started."""

    def __init__(self, session: SessionView, programs: Callable[[], list[int]]) -> None:
        self._session = session
        self._programs = programs
        self._review: Review | None = None
        self._turn = asyncio.Lock()
        # A cancelled check runs on in its thread.
        self._thread_turn = threading.Lock()
        # The calls under way, each with its task, since a cancelled one never reports its end.
        self._calls: dict[int, asyncio.Task[Any] | None] = {}
        # As it was before the latest check. `None` once a call has run since.
        self._activity: Activity | None = {}
        self._pending: dict[str, Change] = {}
        self._watching: asyncio.Task[None] | None = None
        self._known_programs: list[int] | None = None
        self._closing = False

    async def before_change(self, call: Call) -> None:
        if self._session.grant.throwaway or not _is_watched(call.tool):
            return
        if self._review:
            await self._check()
        else:
            async with self._turn:
                self._review = self._review or await start_review(self._session)
        self._calls[id(call)] = asyncio.current_task()
        self._activity = None
        if (call.tool.uses_sandbox or self._programs()) and not (self._closing or self._watching):
            self._watching = asyncio.create_task(self._watch())

    async def after_change(self, call: Call) -> str | None:
        if id(call) not in self._calls:
            return None
        await self._check(ended=[id(call)])
        if (programs := self._programs()) != self._known_programs:
            # What is added last runs first, so this runs before these programs are ended.
            self._known_programs = programs
            self._session.cleanup.push_async_callback(self._before_close)
        return f"[{said}]" if (said := await self._settle(call)) else None

    async def run_ended(self) -> None:
        if self._review:
            await self._check(ended=list(self._calls))
            await self._settle(None)

    async def _before_close(self) -> None:
        """Accept the user's last edits. Ending the programs will count as their activity."""
        if not self._closing:
            self._closing = True
            await self._check()
            if self._watching:
                self._watching.cancel()

    async def _watch(self) -> None:
        try:
            pause = CHECK_SECONDS
            while self._calls or self._programs():
                await asyncio.sleep(pause)
                started = time.thread_time()
                new = await self._check()
                pause = max(CHECK_SECONDS, 10 * (time.thread_time() - started))
                if new and not self._calls:
                    said = report.taken_back(new, "a job was running", self._session.grant)
                    self._session.emit(Notice(said))
        finally:
            self._watching = None

    async def _check(self, ended: Sequence[int] = ()) -> list[Change]:
        """Return what was taken back. `ended` are the calls that have just ended.

        In the middle of a call only git's files are checked, since an editor runs git unasked.
        The others can wait, and a command may be about to remove them again.
        """
        async with self._turn:
            review, programs, earlier = self._review, self._programs(), self._activity
            assert review
            # Not before the lock is held, or another check could take their changes for the user's.
            calls = self._calls.items()
            self._calls = {k: t for k, t in calls if k not in ended and not (t and t.done())}
            only_git, taken = bool(self._calls) and not ended, list[Change]()
            if ended:
                now = await settled_activity(programs)
            else:
                # No process can start unless one that is known has run.
                now = earlier if earlier and is_still(earlier) else activity(programs)

            def work() -> None:
                if earlier is None or not review.accept_all(lambda: activity(programs) == earlier):
                    taken.extend(review.take_back(only_git=only_git))
                    self._hold(taken)

            with self._thread_turn:
                unchanged = review.is_unchanged()
            if not unchanged:
                await self._in_thread(work)
            self._activity = None if self._calls or only_git else now
            return taken

    async def _in_thread[T](self, work: Callable[[], T]) -> T:
        def locked() -> T:
            with self._thread_turn:
                return work()

        return await asyncio.to_thread(locked)

    def _hold(self, changes: list[Change]) -> None:
        pending = dict(self._pending)
        for change in changes:
            if change.keys and change.path in pending:
                change.keys = pending[change.path].keys | change.keys
            pending[change.path] = change
        self._pending = pending

    async def _settle(self, call: Call | None) -> str:
        """Ask about what has been taken back, and report the outcome."""
        if not self._pending:
            return ""
        async with self._turn:
            changes, self._pending = list(self._pending.values()), {}
        session, made, why = self._session, list[Change](), "the user did not approve"
        try:
            if asked := [change for change in changes if self._may_ask(change)]:
                with suppress(Refusal):
                    made = await self._ask(asked, call)
                    why = "they could not be made again"
        finally:
            if left := [change for change in changes if change not in made]:
                session.emit(Notice(report.taken_back(left, why, session.grant)))
            stayed, every = ([report.printable(c.name) for c in each] for each in (made, changes))
            session.emit(FilesChanged(stayed, every))
        if not made:
            return report.taken_back(left, why, session.grant)
        approved = f"The user approved the changes to {report.names(made)}."
        return f"{approved} {report.taken_back(left, why, session.grant)}".strip()

    def _may_ask(self, change: Change) -> bool:
        task = asyncio.current_task()
        if self._closing or (task and task.cancelling()) or change.problem:
            return False
        # No answer lifts a profile's own rule.
        is_built_in = self._session.grant.protected_by(change.path) in ("", BUILT_IN)
        return is_built_in and (change.wanted is None or change.wanted.has_copy)

    async def _ask(self, changes: list[Change], call: Call | None) -> list[Change]:
        reason = (
            f"{report.names(changes)} changed while a command ran. Git, an editor, a shell or an "
            "agent would later run this outside the sandbox"
        )
        preview, review = report.preview(changes), self._review
        about = (call.context.call_id, call.tool.id, call.arguments) if call else ("", "", {})
        # A yes covers this content, and never the next.
        scope = tuple((change.path, change.wanted) for change in changes)
        await self._session.require_approval(
            Approval(*about, reason, RULE, BUILT_IN, preview), scope
        )
        # The user may have edited a file while the question was open.
        await self._check()
        assert review
        async with self._turn:
            return await self._in_thread(lambda: review.approve(changes))


def _is_watched(tool: Tool) -> bool:
    """A Python function that declares no effects is the user's own, trusted code."""
    return tool.effects != ALL_EFFECTS or tool.id.startswith("mcp::")
