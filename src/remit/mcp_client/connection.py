"""The line to one server: started on demand, and again after it dies or hangs."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack, suppress
from importlib import import_module
from typing import TYPE_CHECKING, Any

from remit.context.session import CallContext
from remit.core.errors import RemitError, ToolError
from remit.core.protocols import Sandbox
from remit.core.settings import Settings
from remit.mcp_client.cache import Listed
from remit.mcp_client.config import Server
from remit.mcp_client.program import Program
from remit.mcp_client.tools import ServerProgress, ServerResult

if TYPE_CHECKING:
    from remit.mcp_client.session import ServerSession


# A first `npx` or `uvx` start downloads the server.
_LISTING_SECONDS = 300
_PROBE_SECONDS = 5
_CLOSE_SECONDS = 2


class _Life:
    """One run of a server. The SDK's client must open and close in one task, so it has its own."""

    def __init__(self, owner: Connection, mode: str) -> None:
        self._owner = owner
        self._server = owner.server
        self._program: Program | None = None
        self._session: ServerSession | None = None
        self._failure = self._server.say("was stopped.")
        self._settled = asyncio.Event()
        self._ending = asyncio.Event()
        self.mode = mode
        self.died_on_greeting = False
        self.task = asyncio.create_task(self._run())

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
            # A dead server's output stays open while something that it started holds it.
            while self.alive:
                with suppress(TimeoutError):
                    async with asyncio.timeout(1 if self._program else None):
                        await self._ending.wait()
            if self._session is None and self._program and not self._program.alive:
                self.died_on_greeting = True
                self._failure = self._server.say(await self._program.last_words())
            self.end()
            if self._session:
                await asyncio.wait([running], timeout=_CLOSE_SECONDS)
        finally:
            running.cancel()
            await asyncio.wait([running], timeout=_CLOSE_SECONDS)

    async def _hold_open(self, session: ServerSession) -> None:
        try:
            async with session.open(self.mode, lambda: self._owner.relist(self)):
                self._session = session
                self._settled.set()
                await self._ending.wait()
        except Exception as error:
            self._failure = await session.explain(error)
        finally:
            self.end()


class Connection:
    def __init__(
        self,
        server: Server,
        settings: Settings,
        sandbox: Sandbox | None,
        on_list: Callable[[list[Listed]], None],
    ) -> None:
        self.server = server
        self.settings = settings
        self.sandbox = sandbox
        self._on_list = on_list
        self._lives: list[_Life] = []
        self._relisting: asyncio.Task[None] | None = None
        self._listed: _Life | None = None
        self._closed = False

    def _life(self, mode: str) -> _Life:
        if self._closed:
            raise ToolError(self.server.say("was stopped."))
        if not self._lives or not self._lives[-1].alive:
            self._lives = [life for life in self._lives if not life.task.done()]
            self._lives.append(_Life(self, mode))
        return self._lives[-1]

    async def _ask[T](
        self, request: Callable[[ServerSession], Awaitable[T]], again: bool = True
    ) -> T:
        life = self._life("auto")
        try:
            session = await life.ready()
        except ToolError:
            if not (life.died_on_greeting and life.mode == "auto"):
                raise
            # Some older servers exit if their first message is not `initialize`.
            life = self._life("legacy")
            session = await life.ready()
        try:
            return await request(session)
        except Exception as error:
            explanation = await session.explain(error)
            if session.is_lost(error):
                life.end()
            if not (again and session.never_ran(error)):
                raise ToolError(explanation) from None
        return await self._ask(request, again=False)

    async def list_tools(self) -> list[Listed]:
        try:
            async with asyncio.timeout(_LISTING_SECONDS):
                return await self._ask(lambda session: session.list_tools())
        except TimeoutError:
            raise ToolError(self.server.say("did not list its tools.")) from None

    async def call(self, name: str, arguments: dict[str, Any], call: CallContext) -> ServerResult:
        async def report(progress: float, total: float | None, message: str | None) -> None:
            text = message or (f"{progress:g} of {total:g}" if total else f"{progress:g}")
            call.session.emit(ServerProgress(call.call_id, text, progress, total, message))

        seconds = self.server.config.options.timeout
        try:
            async with asyncio.timeout(seconds):
                return ServerResult(
                    await self._ask(lambda session: session.call(name, arguments, report))
                )
        except TimeoutError:
            self.relist(self._lives[-1], or_restart=True)
            raise ToolError(self.server.say(f"did not answer in {seconds:g} s.")) from None
        finally:
            if self._lives and self._listed is not self._lives[-1]:
                self.relist(self._lives[-1])

    def relist(self, life: _Life, or_restart: bool = False) -> None:
        """Refresh the cache in the background. Any answer also shows that the server works."""
        if self._closed:
            return
        if self._relisting:
            self._relisting.cancel()
        self._listed = life
        self._relisting = asyncio.create_task(self._relist(life, or_restart))

    async def _relist(self, life: _Life, or_restart: bool) -> None:
        seconds = min(_PROBE_SECONDS, self.server.config.options.timeout)
        try:
            async with asyncio.timeout(seconds if or_restart else _LISTING_SECONDS):
                self._on_list(await (await life.ready()).list_tools())
        except TimeoutError:
            if or_restart:
                life.end()
        except Exception:
            # The cached list stands, and the next call reports what is wrong.
            pass

    async def aclose(self) -> None:
        self._closed = True
        for life in self._lives:
            life.end()
        tasks = [life.task for life in self._lives]
        if self._relisting:
            self._relisting.cancel()
            tasks.append(self._relisting)
        if tasks:
            await asyncio.wait(tasks)
