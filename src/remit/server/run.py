"""One run in progress: its events, and the questions that wait for its user."""

import asyncio
import secrets
from collections.abc import AsyncIterator
from typing import Any

import msgspec

from remit.core.events import Approval, Event, Question, Receipt, Result
from remit.core.tool import to_json
from remit.server.errors import HttpError

# Proxies drop a connection that is silent for long.
HEARTBEAT_SECONDS = 15


class Asked(msgspec.Struct):
    """An approval or a question, under an id of the host's, since call ids are the model's."""

    id: str
    request: Approval | Question
    answer: asyncio.Future[Any]


News = Event | Asked


def encode(news: News) -> bytes:
    if isinstance(news, Asked):
        return to_json(news.request)[:-1] + b',"id":"%b"}' % news.id.encode()
    return to_json(news)


class HostedRun:
    task: asyncio.Task[Result]

    def __init__(self, user: str, session_id: str, listening: bool, patience: float) -> None:
        self.user = user
        self.session_id = session_id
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
            self._news.append(event)
            self._arrived.set()

    async def ask(self, request: Approval | Question) -> Any:
        asked = Asked(secrets.token_hex(12), request, asyncio.get_running_loop().create_future())
        self._asked[asked.id] = asked
        self._news.append(asked)
        self._arrived.set()
        try:
            return await asyncio.wait_for(asked.answer, self._patience)
        except TimeoutError:
            return None
        finally:
            del self._asked[asked.id]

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

    async def begun(self) -> None:
        """Wait for the first event, and raise if the run failed before it had any."""
        await self._arrived.wait()
        if not self._news and not self.task.cancelled():
            self.task.result()

    async def outcome(self) -> Result:
        """Wait until the session is released. Raises if the run failed."""
        if not self.task.done():
            await asyncio.wait([self.task])
        if self.task.cancelled():
            return self.result or Result("", self.session_id, Receipt(), "cancelled", "Cancelled.")
        return self.task.result()

    async def batches(self) -> AsyncIterator[list[News]]:
        """Yield all but the result, as much at a time as has come, or nothing as a heartbeat."""
        loop = asyncio.get_running_loop()
        while self._news or not self.task.done():
            if not self._news:
                self._arrived.clear()
                heartbeat = loop.call_later(HEARTBEAT_SECONDS, self._arrived.set)
                await self._arrived.wait()
                heartbeat.cancel()
            batch, self._news = self._news, []
            if batch or not self.task.done():
                yield batch
