"""One session of a profile, as an MCP client uses it: calls, their progress, and questions."""

import asyncio
import itertools
import logging
import secrets
from collections.abc import AsyncIterator, Callable, Coroutine
from contextlib import AbstractContextManager, asynccontextmanager, nullcontext
from typing import Any

from mcp import types
from mcp.server import ServerRequestContext
from mcp.shared.exceptions import MCPError
from mcp.types.version import MODERN_PROTOCOL_VERSIONS
from msgspec import Struct

from remit.app.project import ProfileLike
from remit.app.wiring import App
from remit.core.errors import Refusal, RemitError
from remit.core.events import (
    Approval,
    Event,
    Notice,
    Question,
    ToolProgress,
)
from remit.core.messages import ToolCall
from remit.core.protocols import Answer, Approver, Model
from remit.core.store import LOCAL_USER
from remit.core.tool import ToolResult, to_json
from remit.engine.session import Session
from remit.gateway import content
from remit.mcp_client.results import ServerProgress

logger = logging.getLogger("remit.gateway")

Request = ServerRequestContext[Any, Any]


class GatewayOptions(Struct, frozen=True, kw_only=True):
    """What the program that serves the gateway decides for its clients."""

    # Answers approvals in place of the client's user.
    approver: Approver | None = None
    answer_seconds: float = 600
    # Held for the user during each call. It refuses one by raising `RemitError`.
    slot: Callable[[str], AbstractContextManager[object]] = nullcontext
    # For subagents, which have no parent's model to inherit.
    model: str | Model | None = None


class _Ask(Struct):
    form: dict[str, Any]
    reply: asyncio.Future[dict[str, Any]]


class _Call:
    """A running call. It has its own task, as a question may carry it over several requests."""

    def __init__(self, name: str, work: Coroutine[Any, Any, ToolResult], can_ask: bool) -> None:
        self.name = name
        self.can_ask = can_ask
        self.wants_progress = False
        self.progress = 0.0
        self.news: asyncio.Queue[ToolProgress | _Ask | asyncio.Task[ToolResult]] = asyncio.Queue()
        self.task = asyncio.create_task(work)
        self.task.add_done_callback(self.news.put_nowait)


class Handlers:
    _session: Session
    instructions: str
    _listing: list[dict[str, Any]]
    # Why each of the profile's MCP servers that could not be listed is missing.
    _failures: list[str]

    def __init__(self, options: GatewayOptions) -> None:
        self._options = options
        # Set once a client was told that no server started. A new session tries them again.
        self.failed = False
        self._ids = itertools.count(1)
        self._calls: dict[str, _Call] = {}
        # From 2026-07-28 on, a question ends the request, which returns with the answer.
        self._parked: dict[str, tuple[_Call, _Ask, asyncio.TimerHandle]] = {}

    @classmethod
    @asynccontextmanager
    async def open(
        cls, app: App, profile: ProfileLike, options: GatewayOptions, user: str = LOCAL_USER
    ) -> AsyncIterator[Handlers]:
        handlers = cls(options)
        approver = options.approver or handlers._approve
        async with app.open(
            profile, user=user, approver=approver, asker=handlers._answer, emit=handlers._emit
        ) as session:
            for warning in session.warnings:
                logger.warning("%s", warning)
            # A client may abandon a question without a word, and that must hold up no other.
            session.asking = nullcontext()
            session.model = app.model(options.model) if options.model else None
            handlers._session = session
            handlers._listing = content.listing(session.menu)
            # The app's other profiles may use other servers.
            failures = app.mcp_servers.failures.values()
            handlers._failures = [f for f in failures if any(f in w for w in session.warnings)]
            missing = [f"Some tools are missing: {failure}" for failure in handlers._failures]
            handlers.instructions = "\n\n".join([await session.instructions(), *missing])
            async with session.running():
                try:
                    yield handlers
                finally:
                    tasks = [call.task for call in handlers._calls.values()]
                    for task in tasks:
                        task.cancel()
                    await asyncio.gather(*tasks, return_exceptions=True)

    @property
    def busy(self) -> bool:
        return bool(self._calls)

    def list_tools(self) -> list[dict[str, Any]]:
        if self._failures and not self._listing:
            self.failed = True
            raise MCPError(types.INTERNAL_ERROR, "\n".join(self._failures))
        return self._listing

    async def call(self, request: Request, params: types.CallToolRequestParams) -> dict[str, Any]:
        call = self._resume(params) if params.request_state else self._start(request, params)
        call.wants_progress = "progress_token" in (request.meta or {})
        try:
            while not isinstance(news := await call.news.get(), asyncio.Task):
                if isinstance(news, ToolProgress):
                    await _report(request, call, news)
                elif request.protocol_version in MODERN_PROTOCOL_VERSIONS:
                    return self._park(call, news)
                else:
                    news.reply.set_result(await _elicit(request, news.form, self._options))
        except BaseException:
            call.task.cancel()
            raise
        if news.cancelled():
            raise MCPError(types.INTERNAL_ERROR, "The call was cancelled.")
        return content.call_result(news.result(), request.protocol_version)

    def _start(self, request: Request, params: types.CallToolRequestParams) -> _Call:
        capabilities = request.session.client_capabilities
        modes = capabilities.elicitation if capabilities else None
        # An empty declaration means forms.
        can_ask = modes is not None and (modes.form is not None or modes.url is None)
        call_id = f"mcp-{next(self._ids)}"
        tool_call = ToolCall(call_id, params.name, to_json(params.arguments or {}).decode())
        call = self._calls[call_id] = _Call(params.name, self._run(tool_call), can_ask)
        call.task.add_done_callback(lambda task: self._calls.pop(call_id))
        return call

    async def _run(self, call: ToolCall) -> ToolResult:
        try:
            with self._options.slot(self._session.user):
                return await self._session.menu.call(call)
        except RemitError as error:
            return ToolResult(str(error), is_error=True)

    def _park(self, call: _Call, ask: _Ask) -> dict[str, Any]:
        state = secrets.token_urlsafe(24)

        def expire() -> None:
            del self._parked[state]
            call.task.cancel()

        timer = asyncio.get_running_loop().call_later(self._options.answer_seconds, expire)
        self._parked[state] = call, ask, timer
        question = {"method": "elicitation/create", "params": {"mode": "form", **ask.form}}
        return {
            "resultType": "input_required",
            "inputRequests": {"user": question},
            "requestState": state,
        }

    def _resume(self, params: types.CallToolRequestParams) -> _Call:
        """The call goes on with the arguments that the user saw, whatever the repeat holds."""
        state = params.request_state or ""
        if state not in self._parked or self._parked[state][0].name != params.name:
            problem = "That question has expired or was already answered. Call the tool again."
            raise MCPError(types.INVALID_PARAMS, problem)
        call, ask, timer = self._parked.pop(state)
        timer.cancel()
        reply = (params.input_responses or {}).get("user")
        ask.reply.set_result(reply.model_dump() if reply else {})
        return call

    async def _put_to_user(self, request: Approval | Question) -> dict[str, Any] | None:
        """Return the user's reply, or `None` if the client cannot ask."""
        # A subagent's question, or a browser's, travels with the newest open request.
        parked = [call for call, _, _ in self._parked.values()]
        listening = (call for call in reversed(self._calls.values()) if call not in parked)
        call = self._calls.get(request.call_id) or next(listening, None)
        if call is None or not call.can_ask:
            return None
        ask = _Ask(content.form(request), asyncio.get_running_loop().create_future())
        call.news.put_nowait(ask)
        either: list[asyncio.Future[Any]] = [ask.reply, call.task]
        await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
        return ask.reply.result() if ask.reply.done() else {}

    async def _approve(self, request: Approval) -> Answer:
        reply = await self._put_to_user(request)
        if reply is None:
            reason = f"{request.reason}, and this MCP client has no way to ask the user"
            raise Refusal(reason, request.rule, request.source)
        return content.approval_in(reply)

    async def _answer(self, question: Question) -> str | None:
        return content.answer_in(await self._put_to_user(question) or {})

    def _emit(self, event: Event) -> None:
        if isinstance(event, Notice):
            logger.warning("%s", event.text)
        elif isinstance(event, ToolProgress):
            call = self._calls.get(event.call_id)
            if call and call.wants_progress:
                call.news.put_nowait(event)


async def _report(request: Request, call: _Call, event: ToolProgress) -> None:
    if isinstance(event, ServerProgress):
        await request.session.report_progress(event.progress, event.total, event.message)
    else:
        call.progress += 1
        await request.session.report_progress(call.progress, message=event.text)


async def _elicit(
    request: Request, form: dict[str, Any], options: GatewayOptions
) -> dict[str, Any]:
    """A client that fails to ask, or a user who does not answer, has not said yes."""
    try:
        async with asyncio.timeout(options.answer_seconds):
            reply = await request.session.elicit_form(
                form["message"], form["requestedSchema"], request.request_id
            )
    except MCPError, TimeoutError, ValueError:
        return {}
    return reply.model_dump()
