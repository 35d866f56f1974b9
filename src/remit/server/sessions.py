"""The routes that list, search, read and delete sessions."""

import asyncio
from collections.abc import AsyncIterator, Sequence
from typing import Annotated

import msgspec
from msgspec import Meta, Struct
from starlette.requests import Request

from remit.checkpoints.history import Checkpoints
from remit.core.events import ChildEvent, TurnFinished
from remit.core.messages import AssistantMessage, Entry, ToolMessage, UserMessage
from remit.core.store import SessionInfo
from remit.server.access import User
from remit.server.attempts import count_stored
from remit.server.durable.queue import Queue
from remit.server.routing import USER, Endpoint, Page
from remit.server.runner import Runner
from remit.server.shapes import Done, SessionSummary, SessionView, StoredRun

# How many of the latest titles, and of the best-matching messages, a search looks at.
_SEARCHED = 500


class Search(Page):
    q: Annotated[str, Meta(max_length=1000)] = ""


class Window(Struct):
    """The `last` entries that come `before` a position. By default, all of them."""

    last: Annotated[int, Meta(ge=1)] | None = None
    before: Annotated[int, Meta(ge=0)] | None = None


class Sessions:
    def __init__(self, runner: Runner, queue: Queue | None) -> None:
        self._runner = runner
        self._app = runner.app
        self._queue = queue

    def endpoints(self) -> list[Endpoint]:
        return [
            Endpoint("GET", "/sessions", self.sessions, list[SessionSummary], Search),
            Endpoint("GET", "/sessions/{session_id}", self.session, SessionView, Window),
            Endpoint("DELETE", "/sessions/{session_id}", self.delete_session, Done),
        ]

    async def sessions(self, request: Request, page: Search) -> list[SessionSummary]:
        """List the user's sessions, the last changed first, or those that match `q`."""
        user = request[USER]
        if query := page.q.strip():
            return (await self._search(user, query))[page.offset :][: page.limit]
        found = await self._app.store.sessions(
            user.name, workspace=self._runner.scope(user), limit=page.limit, offset=page.offset
        )
        return list(map(self._summary, found))

    async def _search(self, user: User, query: str) -> list[SessionSummary]:
        """Titles come first, and match a part of a word too. Messages match by whole words."""
        store, part = self._app.store, query.casefold()
        latest = await store.sessions(
            user.name, workspace=self._runner.scope(user), limit=_SEARCHED
        )
        found = {s.id: self._summary(s) for s in latest if part in s.title.casefold()}
        workspace = self._app.workspace_of(user.name)
        for hit in await store.search_chats(user.name, workspace, query, _SEARCHED):
            found.setdefault(hit.session.id, self._summary(hit.session, hit.excerpt))
        return list(found.values())

    async def session(self, request: Request, window: Window, session_id: str) -> SessionView:
        """Read a session's messages, and list its runs and its subagents' sessions."""
        user, store = request[USER], self._app.store
        summary = self._summary(await self._runner.session(user, session_id))
        children = await store.sessions(user.name, parent_id=session_id, limit=10_000)
        children.sort(key=lambda child: child.created)
        entries = await store.entries(user.name, session_id)
        end = len(entries) if window.before is None else min(window.before, len(entries))
        start = max(end - window.last, 0) if window.last else 0
        # A result stays with its call.
        while 0 < start < end and isinstance(entries[start], ToolMessage):
            start -= 1
        prompts = [at for at, entry in enumerate(entries) if isinstance(entry, UserMessage)]
        spawned, runs = _spawned(entries, children), []
        for first, after in zip(prompts, [*prompts[1:], len(entries)], strict=False):
            if start < after <= end:
                counter = count_stored(entries[first:after])
                for child_id in (each for at, each in spawned.items() if first <= at < after):
                    async for turn in self._turns(user, child_id):
                        counter.count(turn)
                runs.append(StoredRun(first, after, counter.receipt))
        return SessionView(
            **msgspec.structs.asdict(summary),
            start=start,
            entries=list(entries[start:end]),
            runs=runs,
            children=list(map(self._summary, children)),
            spawned=spawned,
        )

    async def _turns(self, user: User, child_id: str) -> AsyncIterator[ChildEvent]:
        """Yield what a subagent and its descendants spent, as their parent was told of it."""
        store = self._app.store
        for entry in await store.entries(user.name, child_id):
            if isinstance(entry, AssistantMessage) and not entry.stopped:
                yield ChildEvent(child_id, TurnFinished(entry.usage))
        for below in await store.sessions(user.name, parent_id=child_id, limit=10_000):
            async for turn in self._turns(user, below.id):
                yield ChildEvent(child_id, turn)

    async def delete_session(self, request: Request, session_id: str) -> Done:
        """Delete a session and its subagents' sessions, and cancel its durable runs."""
        user, store = request[USER], self._app.store
        self._runner.check_at_rest(user, session_id)
        # A run that is still queued has not made its session yet.
        cancelled = self._queue and await self._queue.cancel_on(user, session_id)
        if not cancelled:
            await self._runner.session(user, session_id)
        # A worker takes about a second to notice that its run is cancelled.
        async with self._runner.at_rest(user, session_id, 15 if cancelled else 1):
            await store.delete_session(user.name, session_id)
        self._runner.live.drop((user.name, session_id))
        checkpoints = Checkpoints(self._app.workspace_of(user.name), self._app.settings, user.name)
        await asyncio.to_thread(checkpoints.forget, session_id)
        return Done()

    def _summary(self, stored: SessionInfo, excerpt: str = "") -> SessionSummary:
        profile = self._app.served.name_of(stored.profile) or stored.profile
        times = stored.created, stored.updated
        return SessionSummary(
            stored.id, profile, stored.model, stored.title, stored.parent_id, *times, excerpt
        )


def _spawned(entries: Sequence[Entry], children: Sequence[SessionInfo]) -> dict[int, str]:
    """Subagents' sessions come in the order in which they were started."""
    results = ((at, entry) for at, entry in enumerate(entries) if isinstance(entry, ToolMessage))
    starts = (at for at, each in results if each.tool == "tool::agent_spawn" and not each.is_error)
    return dict(zip(starts, (child.id for child in children), strict=False))
