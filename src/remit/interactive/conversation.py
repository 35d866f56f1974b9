"""What a chat is about: its profile, its model and its session, each of which can change."""

from collections.abc import Sequence
from contextlib import AsyncExitStack
from typing import Any

from remit.app import App
from remit.core.events import Emit, Event, Receipt, Result
from remit.core.messages import Image, Message
from remit.engine.session import Session
from remit.interactive.attachments import mentions, with_attachments


class Conversation:
    """A new session opens at its first prompt, which tool search needs."""

    def __init__(self, app: App, show: Emit, options: dict[str, Any]) -> None:
        """`options` are those of `App.converse`."""
        self.app = app
        self.show = show
        self.session: Session | None = None
        self.profile = self.model = ""
        self.tools: list[str] = []
        # For the model, with the next prompt: what the user did in between.
        self.news = ""
        self._options = options
        self._chosen: dict[str, Any] = {}
        self._stack = AsyncExitStack()
        self._finished: list[Receipt] = []

    @property
    def receipts(self) -> list[Receipt]:
        """Of each run since the chat began, and of the one under way."""
        current = [self.session.receipt] if self.session else []
        ended = self._finished[-1:] and current and self._finished[-1] is current[0]
        return self._finished + ([] if ended else current)

    @property
    def cost(self) -> float | None:
        costs = [each.cost for each in self.receipts]
        return None if None in costs else sum(filter(None, costs))

    async def start(self, profile: str | None, model: str | None, resume: str | None) -> None:
        """Change to a stored session, or to a new one. A mistake leaves things as they were."""
        if resume:
            stack = AsyncExitStack()
            chosen = {"profile": profile, "model": model}
            session = await self._open(stack, resume=resume, **chosen)
            await self.aclose()
            self._stack = stack
            self._take(session)
            if not profile and (info := await self.app.store.session(session.user, session.id)):
                chosen = {"profile": info.profile, "model": info.model}
            self._chosen = chosen
            return
        resolved = await self.app.resolve(profile or "default")
        self.model = self.app.model(model, resolved.profile).name
        await self.aclose()
        self.profile, self.tools = resolved.grant.profile, [tool.name for tool in resolved.tools]
        self._chosen = {"profile": profile, "model": model}

    async def clear(self) -> None:
        await self.start(**self._chosen, resume=None)

    async def change(self, **changes: str) -> None:
        """Go on with the same messages, under another profile or model."""
        before, wanted = self._chosen, self._chosen | changes
        if not (session := self.session):
            return await self.start(**wanted, resume=None)
        resolved = await self.app.resolve(wanted["profile"] or "default")
        self.app.model(wanted["model"], resolved.profile)
        await self.aclose()
        try:
            return await self._reopen(session, wanted)
        except Exception:
            await self.aclose()
            await self._reopen(session, before)
            raise

    async def send(self, prompt: str, images: Sequence[Image], files: Sequence[str] = ()) -> None:
        if not (session := self.session):
            session = await self._open(self._stack, message=prompt, **self._chosen)
            self._take(session)
        paths = [*files, *mentions(prompt, session.grant.workspace)]
        prompt, self.news = self.news + await with_attachments(session, prompt, paths), ""
        await session.send(prompt, images)

    async def aclose(self) -> None:
        self.session = None
        await self._stack.aclose()

    async def _reopen(self, closed: Session, chosen: dict[str, Any]) -> None:
        stored = self.app.settings.keep_sessions
        resume = closed.id if stored else None
        session = await self._open(self._stack, resume=resume, used=closed.used, **chosen)
        messages: Sequence[Message] = () if stored else closed.loop.history.messages
        await session.add_history(messages)
        self._chosen = chosen
        self._take(session)

    async def _open(self, stack: AsyncExitStack, **chosen: Any) -> Session:
        opening = self.app.converse(**self._options | chosen, emit=self._emit)
        return await stack.enter_async_context(opening)

    def _take(self, session: Session) -> None:
        self.session, self.tools = session, list(session.gate.tools)
        self.profile, self.model = session.grant.profile, session.loop.model.name

    def _emit(self, event: Event) -> None:
        if isinstance(event, Result):
            self._finished.append(event.receipt)
        self.show(event)
