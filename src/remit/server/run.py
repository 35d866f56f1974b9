"""One run in progress: its events, and the questions that wait for its user."""

import asyncio
import secrets
from collections.abc import AsyncIterator
from contextlib import suppress
from typing import Any

import msgspec

from remit.core.errors import Expired
from remit.core.events import Approval, Event, Question, Receipt, Result
from remit.core.tool import to_json
from remit.server.errors import HttpError, describe
from remit.server.shapes import Joined, Settled

# Proxies drop a connection that is silent for long.
HEARTBEAT_SECONDS = 15
_EVENTS_AT_ONCE = 2000


class Asked(msgspec.Struct):
    """An approval or a question, under an id of the host's, since call ids are the model's."""

    id: str
    request: Approval | Question
    answer: asyncio.Future[Any]


News = Event | Asked | Joined | Settled


class Batch(msgspec.Struct):
    """Some of a detached run's events, as JSON. With `done`, the last is its result."""

    run_id: str
    events: list[msgspec.Raw]
    done: bool


def encode(news: News) -> bytes:
    if isinstance(news, Asked):
        return to_json(news.request)[:-1] + b',"id":"%b"}' % news.id.encode()
    return to_json(news)


class HostedRun:
    """An attended run has one reader, which takes its events. A detached one keeps them all, so
    that any number of readers can start from the first."""

    task: asyncio.Task[Result]

    def __init__(
        self, user: str, session_id: str, patience: float, *, listening: bool, detached: bool
    ) -> None:
        self.id = secrets.token_hex(8)
        self.user = user
        self.session_id = session_id
        self.detached = detached
        # Set once the session has the run's last event.
        self.result: Result | None = None
        self._listening = listening
        self._patience = patience
        self._news: list[News] = []
        self._arrived = asyncio.Event()
        self._asked: dict[str, Asked] = {}
        self._cancelled = False

    def emit(self, event: Event) -> None:
        if isinstance(event, Result):
            self.result = event
        elif self._listening and not isinstance(event, Approval | Question):
            self.add(event)

    def add(self, news: News) -> None:
        self._news.append(news)
        self.wake()

    async def ask(self, request: Approval | Question) -> Any:
        asked = Asked(secrets.token_hex(12), request, asyncio.get_running_loop().create_future())
        self._asked[asked.id] = asked
        self.add(asked)
        settled = Settled(asked.id)
        try:
            settled.answer = await asyncio.wait_for(asked.answer, self._patience)
        except TimeoutError:
            settled.expired = True
            if isinstance(request, Approval):
                why = f"the request expired with no answer after {self._patience:g} seconds"
                raise Expired(
                    f"{request.reason}, and {why}", request.rule, request.source
                ) from None
        finally:
            del self._asked[asked.id]
            if self.detached:
                self.add(settled)
        return settled.answer

    def answer(self, asked_id: str, answer: bool | str | None) -> bool:
        if not (asked := self._asked.get(asked_id)) or asked.answer.done():
            return False
        if isinstance(asked.request, Approval) and answer not in (True, False, "session"):
            raise HttpError(400, 'An approval\'s answer is true, false or "session".')
        if isinstance(asked.request, Question) and isinstance(answer, bool):
            raise HttpError(400, "A question's answer is text, or null for none.")
        asked.answer.set_result(answer)
        return True

    def cancel(self) -> None:
        # Only once, since a second cancellation would interrupt the clean-up.
        if not self._cancelled and self.result is None:
            self._cancelled = True
            self.task.cancel()

    def wake(self, _: object = None) -> None:
        self._arrived.set()
        self._arrived.clear()

    async def _wait(self, seen: int, seconds: float | None) -> None:
        if len(self._news) <= seen and not self.task.done():
            with suppress(TimeoutError):
                async with asyncio.timeout(seconds):
                    await self._arrived.wait()

    @property
    def has_begun(self) -> bool:
        return bool(self._news)

    async def begun(self) -> None:
        """Wait for the first event, and raise if the run failed before it had any."""
        await self._wait(0, None)
        if not self._news and not self.task.cancelled():
            self.task.result()

    async def outcome(self) -> Result:
        """Wait until the session is released. Raises if the run failed."""
        if not self.task.done():
            await asyncio.wait([self.task])
        if self.task.cancelled():
            return self.result or Result("", self.session_id, Receipt(), "cancelled", "Cancelled.")
        return self.task.result()

    async def last_event(self) -> Result:
        try:
            return await self.outcome()
        except Exception as error:
            failed = self.result or Result("", self.session_id, Receipt())
            return msgspec.structs.replace(failed, status="failed", error=describe(error))

    async def batches(self) -> AsyncIterator[list[News]]:
        """Yield all but the result, as much at a time as has come, or nothing as a heartbeat."""
        while self._news or not self.task.done():
            await self._wait(0, HEARTBEAT_SECONDS)
            batch, self._news = self._news, []
            if batch or not self.task.done():
                yield batch

    async def after(self, seen: int, seconds: float) -> Batch:
        """Return the events after the first `seen`, and wait that long if there are none."""
        await self._wait(seen, seconds)
        news = self._news[seen : seen + _EVENTS_AT_ONCE]
        if done := self.task.done() and len(news) < _EVENTS_AT_ONCE:
            news.append(await self.last_event())
        return Batch(self.id, [msgspec.Raw(encode(each)) for each in news], done)
