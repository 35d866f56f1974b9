"""Requests in progress, and what goes to the client during one: progress, logs and questions."""

import asyncio
import itertools
import secrets
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any

from mcp import types
from mcp.server import ServerRequestContext
from mcp.shared.exceptions import MCPError
from mcp.shared.message import ServerMessageMetadata
from mcp.types.version import MODERN_PROTOCOL_VERSIONS
from msgspec import Struct

from remit.core.events import ToolProgress
from remit.mcp_client.results import Json, ServerProgress

Request = ServerRequestContext[Any, Any]
# Sends something on the request that is open for a call.
type Notification = Callable[[Request], Awaitable[None]]

ELICITATION = "elicitation/create"
SAMPLING = "sampling/createMessage"
# From 2026-07-28 on, only these can be answered with a question.
_RESUMABLE = ("tools/call", "prompts/get", "resources/read")


class _Question(Struct):
    method: str
    params: Json
    reply: asyncio.Future[Json]


class _Call:
    """It has its own task, as a question may carry it over several requests."""

    task: asyncio.Task[Json]

    def __init__(self, request: Request) -> None:
        self.request = request
        self.progress = 0.0
        self.ended: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self.outbox: asyncio.Queue[Notification | _Question | None] = asyncio.Queue()

    def client_answers(self, method: str) -> bool:
        request, offers = self.request, self.request.session.client_capabilities
        if offers is None or (is_modern(request) and request.method not in _RESUMABLE):
            return False
        if method == SAMPLING:
            return offers.sampling is not None
        # An empty declaration means forms.
        modes = offers.elicitation
        return modes is not None and (modes.form is not None or modes.url is None)


class Calls:
    def __init__(self, answer_seconds: float) -> None:
        self._answer_seconds = answer_seconds
        self._ids = itertools.count(1)
        self.running: dict[str, _Call] = {}
        # From 2026-07-28 on, a question ends the request, which the client repeats with the answer.
        self._suspended: dict[str, tuple[_Call, _Question, asyncio.TimerHandle]] = {}

    async def serve(
        self, request: Request, work: Callable[[str], Coroutine[Any, Any, Json]]
    ) -> Json:
        """Answer a request with `work`, which gets the call's id."""
        if state := (request.params or {}).get("requestState"):
            call = self._resume(request, state)
        else:
            call = self._start(request, work)
        try:
            while item := await call.outbox.get():
                if not isinstance(item, _Question):
                    await item(request)
                elif is_modern(request):
                    return self._suspend(call, item)
                else:
                    item.reply.set_result(await self._send_question(request, item))
        except BaseException:
            call.task.cancel()
            raise
        if call.task.cancelled():
            raise MCPError(types.INTERNAL_ERROR, "The call was cancelled.")
        return call.task.result()

    def _start(self, request: Request, work: Callable[[str], Coroutine[Any, Any, Json]]) -> _Call:
        call_id = f"mcp-{next(self._ids)}"
        call = self.running[call_id] = _Call(request)

        async def run() -> Json:
            try:
                return await work(call_id)
            finally:
                del self.running[call_id]
                call.ended.set_result(None)
                call.outbox.put_nowait(None)

        # Started at once, so that no cancellation can come before the `try`.
        call.task = asyncio.create_task(run(), eager_start=True)
        return call

    def _suspend(self, call: _Call, question: _Question) -> Json:
        state = secrets.token_urlsafe(24)

        def expire() -> None:
            del self._suspended[state]
            call.task.cancel()

        timer = asyncio.get_running_loop().call_later(self._answer_seconds, expire)
        self._suspended[state] = call, question, timer
        return {
            "resultType": "input_required",
            "inputRequests": {"user": {"method": question.method, "params": question.params}},
            "requestState": state,
        }

    def _resume(self, request: Request, state: str) -> _Call:
        """The call goes on with the arguments that the user saw, whatever the repeat holds."""
        found = self._suspended.get(state)
        if not found or _subject(found[0].request) != _subject(request):
            problem = "That question has expired or was already answered. Call the tool again."
            raise MCPError(types.INVALID_PARAMS, problem)
        call, question, timer = self._suspended.pop(state)
        timer.cancel()
        call.request = request
        replies = (request.params or {}).get("inputResponses") or {}
        question.reply.set_result(replies.get("user") or {})
        return call

    async def _send_question(self, request: Request, question: _Question) -> Json:
        reply_type = (
            types.CreateMessageResult if question.method == SAMPLING else types.ElicitResult
        )
        message: Any = types.Request[Json, str](method=question.method, params=question.params)
        related = ServerMessageMetadata(related_request_id=request.request_id)
        try:
            async with asyncio.timeout(self._answer_seconds):
                reply = await request.session.send_request(message, reply_type, metadata=related)
        except MCPError, TimeoutError, ValueError:
            return {}
        return reply.model_dump(mode="json", by_alias=True, exclude_none=True)

    async def ask(self, call_id: str, method: str, params: Json) -> Json | None:
        """Return the client's reply: empty if it gave none, and `None` if it cannot be asked.

        A message that a server sends during the call `mcp-1` has an id such as `mcp-1/2`.
        """
        # A subagent's question, or a browser's, travels with the newest open request.
        suspended = [call for call, _, _ in self._suspended.values()]
        still_open = (call for call in reversed(self.running.values()) if call not in suspended)
        call = self.running.get(call_id.partition("/")[0]) or next(still_open, None)
        if call is None or not call.client_answers(method):
            return None
        question = _Question(method, params, asyncio.get_running_loop().create_future())
        call.outbox.put_nowait(question)
        either: list[asyncio.Future[Any]] = [question.reply, call.ended]
        await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
        return question.reply.result() if question.reply.done() else {}

    def notify(self, call_id: str, notification: Notification) -> None:
        if call := self.running.get(call_id):
            call.outbox.put_nowait(notification)

    def report(self, event: ToolProgress) -> None:
        call = self.running.get(event.call_id)
        if not call or "progress_token" not in (call.request.meta or {}):
            return
        call.progress += 1
        step: tuple[float, float | None, str | None] = call.progress, None, event.text
        if isinstance(event, ServerProgress):
            step = event.progress, event.total, event.message
        call.outbox.put_nowait(lambda request: request.session.report_progress(*step))

    async def aclose(self) -> None:
        tasks = [call.task for call in self.running.values()]
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)


def is_modern(request: Request) -> bool:
    return request.protocol_version in MODERN_PROTOCOL_VERSIONS


def _subject(request: Request) -> tuple[object, ...]:
    params = request.params or {}
    return request.method, params.get("name"), params.get("uri")
