"""One session of a profile, as an MCP client uses it."""

from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AbstractContextManager, asynccontextmanager, nullcontext
from functools import partial

from mcp import types
from mcp.shared.exceptions import MCPError
from msgspec import Struct

from remit.app.project import ProfileLike
from remit.app.wiring import App
from remit.core.errors import Refusal, RemitError
from remit.core.events import Approval, Event, Notice, Question, ToolProgress
from remit.core.messages import ToolCall
from remit.core.protocols import Answer, Approver, Model
from remit.core.store import LOCAL_USER
from remit.core.tool import ToolResult, to_json
from remit.engine.session import Session
from remit.gateway import content
from remit.gateway.calls import ELICITATION, Calls, Request
from remit.gateway.relay import Relay, logger
from remit.mcp_client.relay import client_slot
from remit.mcp_client.results import Json


class GatewayOptions(Struct, frozen=True, kw_only=True):
    """What the program that serves the gateway decides for its clients."""

    # Answers approvals in place of the client's user.
    approver: Approver | None = None
    answer_seconds: float = 600
    # Held for the user during each call. It refuses one by raising `RemitError`.
    slot: Callable[[str], AbstractContextManager[object]] = nullcontext
    # For subagents, which have no parent's model to inherit.
    model: str | Model | None = None


class Handlers:
    """Make one with `open` or `attached`."""

    instructions: str
    relay: Relay
    _session: Session
    _listing: list[Json]
    # Why each of the profile's MCP servers that could not be listed is missing.
    _failures: list[str]

    def __init__(self, options: GatewayOptions) -> None:
        self._options = options
        self._calls = Calls(options.answer_seconds)
        # Set once a client was told that no server started. A new session tries them again.
        self.failed = False

    @classmethod
    @asynccontextmanager
    async def open(
        cls, app: App, profile: ProfileLike, options: GatewayOptions, user: str = LOCAL_USER
    ) -> AsyncIterator[Handlers]:
        handlers = cls(options)
        approver = options.approver or handlers._approve
        async with app.open(
            profile,
            user=user,
            approver=approver,
            asker=handlers._answer,
            emit=handlers._emit,
            front="gateway",
        ) as session:
            await handlers._prepare(app, session)
            async with session.running():
                try:
                    yield handlers
                finally:
                    await handlers._calls.aclose()

    @classmethod
    @asynccontextmanager
    async def attached(cls, app: App, session: Session) -> AsyncIterator[Handlers]:
        """Serve a session that the caller runs. Its approvals never go to the client."""
        handlers = cls(GatewayOptions())
        await handlers._prepare(app, session)
        session.recorders.append(handlers._report_progress)
        try:
            yield handlers
        finally:
            await handlers._calls.aclose()

    async def _prepare(self, app: App, session: Session) -> None:
        for warning in session.warnings:
            logger.warning("%s", warning)
        # A client may abandon a question without saying so, and that must hold up no other.
        session.asking = nullcontext()
        session.model = app.model(self._options.model) if self._options.model else None
        self._session = session
        self._listing = content.listing(session.menu)
        # The app's other profiles may use other servers.
        failures = app.mcp_servers.failures.values()
        self._failures = [each for each in failures if any(each in w for w in session.warnings)]
        missing = [f"Some tools are missing: {failure}" for failure in self._failures]
        self.instructions = "\n\n".join([await session.instructions(), *missing])
        self.relay = Relay(session.grant, self._invoke, self._calls)
        if any(self.relay.servers.values()):
            (await session.resource(client_slot)).client = self.relay

    @property
    def busy(self) -> bool:
        return bool(self._calls.running)

    def list_tools(self) -> list[Json]:
        if self._failures and not self._listing:
            self.failed = True
            raise MCPError(types.INTERNAL_ERROR, "\n".join(self._failures))
        return self._listing

    async def call(self, request: Request, params: types.CallToolRequestParams) -> Json:
        async def work(call_id: str) -> Json:
            call = ToolCall(call_id, params.name, to_json(params.arguments or {}).decode())
            result = await self._in_slot(lambda: self._session.menu.call(call))
            return content.call_result(result, request.protocol_version)

        return await self._calls.serve(request, work)

    async def _invoke(self, tool_id: str, arguments: Json, call_id: str) -> ToolResult:
        invoke = partial(self._session.gate.invoke, tool_id, arguments, call_id)
        # A server's own message comes during a call that holds a slot already.
        return await (self._in_slot(invoke) if call_id in self._calls.running else invoke())

    async def _in_slot(self, run: Callable[[], Awaitable[ToolResult]]) -> ToolResult:
        try:
            with self._options.slot(self._session.user):
                return await run()
        except RemitError as error:
            return ToolResult(str(error), is_error=True)

    async def _approve(self, request: Approval) -> Answer:
        reply = await self._calls.ask(request.call_id, ELICITATION, content.form(request))
        if reply is None:
            reason = f"{request.reason}, and this MCP client has no way to ask the user"
            raise Refusal(reason, request.rule, request.source)
        return content.approval_in(reply)

    async def _answer(self, question: Question) -> str | None:
        reply = await self._calls.ask(question.call_id, ELICITATION, content.form(question))
        return content.answer_in(reply or {})

    def _emit(self, event: Event) -> None:
        if isinstance(event, Notice):
            logger.warning("%s", event.text)
        self._report_progress(event)

    def _report_progress(self, event: Event) -> None:
        if isinstance(event, ToolProgress):
            self._calls.report(event)
