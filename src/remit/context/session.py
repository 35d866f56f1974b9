"""A session as its tools and adapters see it, and the context that one call gets."""

import asyncio
import threading
from collections.abc import Callable, Collection, Hashable
from contextlib import AbstractAsyncContextManager, AsyncExitStack
from contextvars import ContextVar
from pathlib import Path
from typing import Any, Protocol

from remit.core.events import Approval, Event, ToolProgress
from remit.core.protocols import Approver, Asker, Egress, Sandbox
from remit.core.settings import Settings
from remit.core.spawner import Spawner
from remit.core.store import Store
from remit.masking.secrets import Secrets
from remit.policy.grant import Grant


class Services(Protocol):
    """What all the sessions of one app share."""

    settings: Settings

    @property
    def store(self) -> Store: ...


class SessionView(Protocol):
    """`engine.session.Session` is the one class behind this."""

    id: str
    user: str
    grant: Grant
    # The caller's own values, for tools and hooks.
    context: Any
    approver: Approver | None
    asker: Asker | None
    # Characters of one tool result.
    output_limit: int
    # The files that the agent has read or written: each one's version and checksum at that time.
    seen_files: dict[Path, tuple[Hashable, int | None]]
    # Closed when the session ends.
    cleanup: AsyncExitStack

    @property
    def services(self) -> Services: ...

    @property
    def sandbox(self) -> Sandbox: ...

    @property
    def secrets(self) -> Secrets: ...

    @property
    def egress(self) -> Egress: ...

    @property
    def spawner(self) -> Spawner: ...

    @property
    def root_run(self) -> tuple[str, str]:
        """The ids of the main agent's session and current run, which its subagents share."""

    @property
    def used_tools(self) -> Collection[str]:
        """The ids of the tools that have given a result to this agent, a parent or a child."""

    def emit(self, event: Event) -> None:
        """Put an event on the stream. Call it from the session's event loop."""

    def has_changed(self, name: str) -> bool:
        """Tell whether a file is on the current run's receipt."""

    async def resource[T](
        self, open_it: Callable[[SessionView], AbstractAsyncContextManager[T]]
    ) -> T:
        """Open something once for the session, such as a shell, and close it at the end."""

    async def require_approval(self, request: Approval, scope: Hashable = None) -> None:
        """Ask the user, one question at a time; raise `Refusal` unless the answer is yes.

        An answer of "session" covers later requests with the same tool, rule and `scope`.
        """


class CallContext:
    """What a tool gets when it has a parameter of this type. The model never sees it."""

    __slots__ = ("_loop", "_thread", "call_id", "changes", "session")

    def __init__(self, session: SessionView, call_id: str) -> None:
        self.session = session
        self.call_id = call_id
        # The files that this call has changed, as the receipt names them.
        self.changes: list[str] = []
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
        real = self.grant.real_path(path)
        self.grant.check_read(real)
        return Path(real)

    def writable(self, path: str | Path) -> Path:
        """Resolve a path, symlinks included, or raise `Refusal`."""
        real = self.grant.real_path(path)
        self.grant.check_write(real)
        return Path(real)

    def changed(self, *paths: str | Path) -> None:
        """Put files that the tool wrote, moved or deleted on the receipt."""
        self.changes += (self.grant.relative(str(path)) for path in paths)


# Set while a tool runs, so that `subagent()` inside it is bound by the caller's grant.
current_call: ContextVar[CallContext | None] = ContextVar("current_call", default=None)
