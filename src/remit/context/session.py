"""A live session, and the view of it that one tool call gets."""

import asyncio
import os
import threading
from collections.abc import Callable, Hashable
from contextlib import AbstractAsyncContextManager, AsyncExitStack
from contextvars import ContextVar
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

from remit.core.calling import call_off_loop
from remit.core.errors import Refusal, ToolError
from remit.core.events import Approval, Emit, Question, Receipt, ToolProgress, discard
from remit.core.protocols import Approver, Asker, Egress, Sandbox
from remit.core.settings import Settings
from remit.core.store import Store
from remit.core.truncate import DEFAULT_LIMIT
from remit.policy.grant import Grant

if TYPE_CHECKING:
    from remit.core.spawner import Spawner


class Services(Protocol):
    """Makes a session's adapters, each on first use, so that a run loads only what it needs."""

    settings: Settings

    @property
    def store(self) -> Store: ...

    def sandbox(self, session: Session) -> Sandbox: ...

    def egress(self, session: Session) -> Egress: ...

    def spawner(self, session: Session) -> Spawner: ...


class Session:
    """One agent's identity, grant and live resources."""

    def __init__(
        self,
        session_id: str,
        user: str,
        grant: Grant,
        services: Services,
        *,
        emit: Emit = discard,
        approver: Approver | None = None,
        asker: Asker | None = None,
        context: dict[str, Any] | None = None,
    ) -> None:
        self.id = session_id
        self.user = user
        self.grant = grant
        self.services = services
        self.emit = emit
        self.approver = approver
        self.asker = asker
        # The caller's own values, for tools and hooks.
        self.context = context or {}
        # The current run's.
        self.receipt = Receipt()
        # Characters of one tool result.
        self.output_limit = DEFAULT_LIMIT
        self.cleanup = AsyncExitStack()
        self._adapters: dict[str, Any] = {}
        self._resources: dict[Hashable, Any] = {}
        self._opening: dict[Hashable, asyncio.Lock] = {}
        self._approved: set[Hashable] = set()
        # Held around each approval. A front that can show several at once may replace it.
        self.asking: AbstractAsyncContextManager[None] = asyncio.Lock()

    @property
    def sandbox(self) -> Sandbox:
        return self._adapter("sandbox", self.services.sandbox)

    @property
    def egress(self) -> Egress:
        return self._adapter("egress", self.services.egress)

    @property
    def spawner(self) -> Spawner:
        return self._adapter("spawner", self.services.spawner)

    @property
    def has_state(self) -> bool:
        """Tell whether closing would lose something, such as a shell or a standing approval."""
        return bool(self._resources or self._approved)

    def _adapter[T](self, name: str, make: Callable[[Session], T]) -> T:
        if name not in self._adapters:
            self._adapters[name] = make(self)
            self.cleanup.push_async_callback(self._adapters[name].aclose)
        adapter: T = self._adapters[name]
        return adapter

    async def resource[T](self, open_it: Callable[[Session], AbstractAsyncContextManager[T]]) -> T:
        """Open something once for the session, such as a shell, and close it at the end."""
        if open_it not in self._resources:
            async with self._opening.setdefault(open_it, asyncio.Lock()):
                if open_it not in self._resources:
                    opened = await self.cleanup.enter_async_context(open_it(self))
                    self._resources[open_it] = opened
        resource: T = self._resources[open_it]
        return resource

    async def require_approval(self, request: Approval, scope: Hashable = None) -> None:
        """Ask the user, one question at a time; raise `Refusal` unless the answer is yes.

        An answer of "session" covers later requests with the same tool, rule and `scope`.
        """
        if self.approver is None:
            reason = f"{request.reason}, and nobody is there to approve it"
            raise Refusal(reason, request.rule, request.source)
        key = (request.tool, request.rule, request.source, scope)
        async with self.asking:
            if key in self._approved:
                return
            self.emit(request)
            answer = await call_off_loop(self.approver, request)
            if answer == "session":
                self._approved.add(key)
            elif answer is not True:
                reason = f"{request.reason}, and the user said no"
                raise Refusal(reason, request.rule, request.source)

    async def pass_on(self, request: Approval | Question) -> Any:
        """Put a subagent's approval or question to this session's user, in its turn."""
        answerer = self.approver if isinstance(request, Approval) else self.asker
        if answerer is None:
            return None
        async with self.asking:
            self.emit(request)
            return await call_off_loop(answerer, request)

    async def end_children(self) -> None:
        if "spawner" in self._adapters:
            await self.spawner.aclose()

    async def aclose(self) -> None:
        await self.cleanup.aclose()


class CallContext:
    """What a tool gets when it has a parameter of this type. The model never sees it."""

    __slots__ = ("_loop", "_thread", "call_id", "session")

    def __init__(self, session: Session, call_id: str) -> None:
        self.session = session
        self.call_id = call_id
        self._loop = asyncio.get_running_loop()
        self._thread = threading.get_ident()

    @property
    def session_id(self) -> str:
        return self.session.id

    @property
    def user(self) -> str:
        return self.session.user

    @property
    def grant(self) -> Grant:
        return self.session.grant

    @property
    def workspace(self) -> Path:
        return Path(self.grant.workspace)

    @property
    def settings(self) -> Settings:
        return self.session.services.settings

    @property
    def store(self) -> Store:
        return self.session.services.store

    @property
    def loop(self) -> asyncio.AbstractEventLoop:
        """The session's event loop, for a sync tool, which runs in a thread."""
        return self._loop

    def progress(self, text: str) -> None:
        """Show the user how the call is going. Safe from any thread."""
        event = ToolProgress(self.call_id, text)
        if threading.get_ident() == self._thread:
            self.session.emit(event)
        elif not self._loop.is_closed():
            self._loop.call_soon_threadsafe(self.session.emit, event)

    def readable(self, path: str | Path) -> Path:
        """Resolve a path, symlinks included, or raise `Refusal`."""
        real = self._real(path)
        self.grant.check_read(real)
        return Path(real)

    def writable(self, path: str | Path) -> Path:
        """Resolve a path, symlinks included, or raise `Refusal`."""
        real = self._real(path)
        self.grant.check_write(real)
        return Path(real)

    def changed(self, *paths: str | Path) -> None:
        """Put files that the tool wrote, moved or deleted on the receipt."""
        files = self.session.receipt.files_changed
        known = set(files)
        names = dict.fromkeys(self.grant.relative(str(path)) for path in paths)
        files += [name for name in names if name not in known]

    def _real(self, path: str | Path) -> str:
        if "\0" in str(path):
            raise ToolError("A path cannot hold a NUL character.")
        return os.path.realpath(os.path.join(self.grant.workspace, os.path.expanduser(path)))


# Set while a tool runs, so that `subagent()` inside it is bound by the caller's grant.
current_call: ContextVar[CallContext | None] = ContextVar("current_call", default=None)
