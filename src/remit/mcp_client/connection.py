"""The connection to one server: started on demand, and again after it dies or hangs."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack, suppress
from contextvars import Context
from importlib import import_module
from typing import TYPE_CHECKING

from remit.context.session import CallContext, current_call
from remit.core.errors import RemitError, ToolError
from remit.core.protocols import Sandbox
from remit.core.settings import Settings
from remit.mcp_client.cache import ToolList
from remit.mcp_client.config import Server
from remit.mcp_client.program import Program
from remit.mcp_client.relay import Client
from remit.mcp_client.results import Json, ServerProgress

if TYPE_CHECKING:
    from remit.mcp_client.session import ServerSession


# A first `npx` or `uvx` start downloads the server.
_LISTING_SECONDS = 300
_PROBE_SECONDS = 5
_CLOSE_SECONDS = 2


class _Instance:
    """One start of a server, in its own task: the SDK's client must open and close in one."""

    def __init__(self, owner: Connection, mode: str) -> None:
        self._owner = owner
        self._server = owner.server
        self._program: Program | None = None
        self._session: ServerSession | None = None
        self._failure = self._server.say("was stopped.")
        self._settled = asyncio.Event()
        self._ending = asyncio.Event()
        self.mode = mode
        self.exited_in_handshake = False
        # It outlives the call that started it, so it must not inherit that call's context.
        self.task = asyncio.create_task(self._run(), context=Context())

    @property
    def alive(self) -> bool:
        return not self._ending.is_set() and (self._program is None or self._program.alive)

    def end(self) -> None:
        self._ending.set()

    async def ready(self) -> ServerSession:
        await self._settled.wait()
        if self._session is None:
            raise ToolError(self._failure)
        return self._session

    async def _run(self) -> None:
        try:
            async with AsyncExitStack() as stack:
                if self._server.config.command:
                    self._program = await Program.start(self._server, self._owner.sandbox)
                    stack.push_async_callback(self._program.stop)
                    await self._program.watch()
                # The SDK takes about as long to load as a server to start, so the two overlap.
                module = await asyncio.to_thread(import_module, "remit.mcp_client.session")
                session = module.ServerSession(self._server, self._owner.settings, self._program)
                await self._supervise(session)
        except (RemitError, ImportError, OSError) as error:
            self._failure = self._server.say(f"could not start: {error}")
        finally:
            self.end()
            self._settled.set()

    async def _supervise(self, session: ServerSession) -> None:
        running = asyncio.create_task(self._hold_open(session))
        try:
            # Poll, since a dead server's output stays open while one of its children holds it.
            while self.alive:
                with suppress(TimeoutError):
                    async with asyncio.timeout(1 if self._program else None):
                        await self._ending.wait()
            if self._session is None and self._program and not self._program.alive:
                self.exited_in_handshake = True
                self._failure = self._server.say(await self._program.describe_exit())
            self.end()
            if self._session:
                await asyncio.wait([running], timeout=_CLOSE_SECONDS)
        finally:
            running.cancel()
            await asyncio.wait([running], timeout=_CLOSE_SECONDS)

    async def _hold_open(self, session: ServerSession) -> None:
        try:
            async with session.open(self.mode, self._owner):
                # A server that was restarted has forgotten these.
                for uri in list(self._owner.subscribed):
                    with suppress(Exception):
                        await session.relay("resources/subscribe", {"uri": uri})
                self._session = session
                self._settled.set()
                await self._ending.wait()
        except Exception as error:
            self._failure = await session.explain(error)
        finally:
            self.end()


class Connection:
    """`on_list` gets each list of tools that the server sends."""

    def __init__(
        self,
        server: Server,
        settings: Settings,
        sandbox: Sandbox | None,
        on_list: Callable[[ToolList], None],
    ) -> None:
        self.server = server
        self.settings = settings
        self.sandbox = sandbox
        # Takes the server's own requests and notifications.
        self.client: Client | None = None
        self._on_list = on_list
        # The calls that wait for the server, the newest last, each with its time limit.
        self._waiting: dict[CallContext, asyncio.Timeout] = {}
        self.subscribed: set[str] = set()
        self._instances: list[_Instance] = []
        self._tasks: set[asyncio.Task[None]] = set()
        self._listing = asyncio.Lock()
        # The instance whose tools are known, until it says that they have changed.
        self._listed: _Instance | None = None
        self._changes = 0
        self._closed = False

    @property
    def is_running(self) -> bool:
        return bool(self._instances) and self._instances[-1].alive

    def _instance(self, mode: str) -> _Instance:
        if self._closed:
            raise ToolError(self.server.say("was stopped."))
        if not self.is_running:
            self._instances = [each for each in self._instances if not each.task.done()]
            self._instances.append(_Instance(self, mode))
        return self._instances[-1]

    async def _ask[T](
        self, request: Callable[[_Instance, ServerSession], Awaitable[T]], again: bool = True
    ) -> T:
        instance = self._instance("auto")
        try:
            session = await instance.ready()
        except ToolError:
            if not (instance.exited_in_handshake and instance.mode == "auto"):
                raise
            # Some older servers exit if their first message is not `initialize`.
            instance = self._instance("legacy")
            session = await instance.ready()
        try:
            return await request(instance, session)
        except RemitError:
            raise
        except Exception as error:
            explanation = await session.explain(error)
            if session.is_lost(error):
                instance.end()
            if not (again and session.never_ran(error)):
                raise ToolError(explanation) from None
        return await self._ask(request, again=False)

    async def list_tools(self) -> None:
        try:
            async with asyncio.timeout(_LISTING_SECONDS):
                await self._ask(self._list)
        except TimeoutError:
            raise ToolError(self.server.say("did not list its tools.")) from None

    async def _list(self, instance: _Instance, session: ServerSession) -> None:
        changes = self._changes
        self._on_list(await session.list_tools())
        if changes == self._changes:
            self._listed = instance

    async def _list_if_unknown(self, instance: _Instance, session: ServerSession) -> None:
        if self._listed is not instance:
            async with self._listing:
                if self._listed is not instance:
                    await self._list(instance, session)

    async def call(
        self, name: str, arguments: Json, call: CallContext, check: Callable[[], None]
    ) -> Json:
        """`check` runs once the server's present list has gone to `on_list`, and may refuse."""

        def report(progress: float, total: float | None, message: str | None) -> None:
            text = message or (f"{progress:g} of {total:g}" if total else f"{progress:g}")
            call.session.emit(ServerProgress(call.call_id, text, progress, total, message))

        async def send(instance: _Instance, session: ServerSession) -> Json:
            await self._list_if_unknown(instance, session)
            check()
            return await session.call(name, arguments, report)

        return await self._ask_in_time(send, call)

    async def relay(self, method: str, params: Json, call: CallContext) -> Json:
        if method == "resources/subscribe" and params["uri"] in self.subscribed and self.is_running:
            return {}
        result = await self._ask_in_time(lambda _, session: session.relay(method, params), call)
        if method == "resources/subscribe":
            self.subscribed.add(params["uri"])
        return result

    async def _ask_in_time(
        self, request: Callable[[_Instance, ServerSession], Awaitable[Json]], call: CallContext
    ) -> Json:
        seconds = self.server.config.options.timeout
        try:
            async with asyncio.timeout(seconds) as self._waiting[call]:
                return await self._ask(request)
        except TimeoutError:
            self._in_background(self._list, restart_after=min(_PROBE_SECONDS, seconds))
            raise ToolError(self.server.say(f"did not answer in {seconds:g} s.")) from None
        finally:
            del self._waiting[call]

    def _caller(self) -> CallContext | None:
        """The call that a server's message belongs to: the newest, where the protocol is silent."""
        call = current_call.get()
        return call if call in self._waiting else next(reversed(self._waiting), None)

    async def on_request(self, method: str, params: Json) -> Json:
        if not (self.client and (call := self._caller())):
            raise ToolError("No client is there to answer.")
        # The time that a person or the client's model takes is not the server's.
        self._set_limit(call, None)
        try:
            return await self.client.request(self.server.name, call.call_id, method, params)
        finally:
            seconds = self.server.config.options.timeout
            self._set_limit(call, asyncio.get_running_loop().time() + seconds)

    def _set_limit(self, call: CallContext, deadline: float | None) -> None:
        if (limit := self._waiting.get(call)) and not limit.expired():
            limit.reschedule(deadline)

    def on_notification(self, method: str, params: Json) -> None:
        if method == "notifications/tools/list_changed":
            self._changes += 1
            # While the list is unknown, the next call asks for it anyway.
            if self._listed:
                self._listed = None
                self._in_background(self._list_if_unknown)
        elif self.client:
            call = self._caller()
            self.client.notify(self.server.name, call.call_id if call else "", method, params)

    def _in_background(
        self,
        request: Callable[[_Instance, ServerSession], Awaitable[None]],
        restart_after: float | None = None,
    ) -> None:
        """Ask the running server. With `restart_after`, stop it if it takes longer than that."""

        async def ask(instance: _Instance) -> None:
            try:
                async with asyncio.timeout(restart_after):
                    await request(instance, await instance.ready())
            except TimeoutError:
                instance.end()
            except Exception:
                # The next call reports what is wrong.
                pass

        if self.is_running:
            task = asyncio.create_task(ask(self._instances[-1]))
            self._tasks.add(task)
            task.add_done_callback(self._tasks.discard)

    async def aclose(self) -> None:
        self._closed = True
        for instance in self._instances:
            instance.end()
        for task in self._tasks:
            task.cancel()
        if tasks := [*self._tasks, *(instance.task for instance in self._instances)]:
            await asyncio.wait(tasks)
