"""What is kept between runs. Every call is keyed by user, and sees no other user's rows."""

from collections.abc import Sequence
from contextlib import AbstractAsyncContextManager
from typing import Protocol

from msgspec import Struct

from remit.core.audit import AuditLog
from remit.core.errors import RemitError
from remit.core.messages import AssistantMessage, Entry, UserMessage

# The user of every front that has no users of its own.
LOCAL_USER = "local"


class StoreError(RemitError):
    """The database cannot be reached, read or written."""


class SessionInfo(Struct, frozen=True, kw_only=True):
    id: str
    user: str
    workspace: str
    # A name, or the absolute path of a file that was named by path.
    profile: str
    model: str
    # The start of the first prompt.
    title: str = ""
    parent_id: str | None = None
    # Wire names chosen by tool search, kept so that a resumed session sends the same tools.
    offered: tuple[str, ...] = ()
    # `read_limits` of the grant. Saving again keeps only the limits that held in every run.
    limits: tuple[str, ...] = ()
    # Of the profile's files that `remit trust` does not cover, so that a change is noticed.
    fingerprint: str = ""
    # Unix times, set by the store.
    created: float = 0
    updated: float = 0


def may_see(reader: Sequence[str], session: Sequence[str]) -> bool:
    """Tell from their limits whether a session could read nothing that the reader cannot."""

    def implies(held: str, wanted: str) -> bool:
        (kind, *patterns), (wanted_kind, *allowed) = held.split("\0"), wanted.split("\0")
        return kind == wanted_kind and set(patterns) <= set(allowed)

    return all(any(implies(held, wanted) for held in session) for wanted in reader)


def spoken_text(entry: Entry) -> str:
    """Return what the user or the model said. Tool calls and results are no part of a chat."""
    return entry.text if isinstance(entry, UserMessage | AssistantMessage) else ""


class ChatHit(Struct, frozen=True):
    session: SessionInfo
    position: int
    role: str
    excerpt: str


class Memory(Struct, frozen=True):
    key: str
    text: str
    updated: float
    # The workspace that it belongs to. Empty if it is for all of them.
    project: str = ""


class Store(Protocol):
    @property
    def audit(self) -> AuditLog: ...

    async def save_session(self, session: SessionInfo) -> None:
        """Create a session, or update its profile, model and offered tools."""

    async def session(self, user: str, session_id: str) -> SessionInfo | None: ...

    async def sessions(
        self,
        user: str,
        *,
        workspace: str | None = None,
        parent_id: str | None = None,
        limit: int = 50,
        offset: int = 0,
        reader: Sequence[str] = (),
    ) -> list[SessionInfo]:
        """List sessions, the last changed first: the main agents', or one session's children.

        `reader` holds an agent's `read_limits`, and leaves out what that agent may not see.
        """

    async def delete_session(self, user: str, session_id: str) -> bool:
        """Delete a session and its descendants, and their arguments in the audit record."""

    def hold(self, user: str, session_id: str) -> AbstractAsyncContextManager[None]:
        """Keep every other holder, in any process, waiting. A holder's death releases it."""

    async def append(self, user: str, session_id: str, entry: Entry) -> None:
        """Store one entry, so that it survives `kill -9` once this returns."""

    async def entries(self, user: str, session_id: str, start: int = 0) -> Sequence[Entry]:
        """Return the entries from position `start` on."""

    async def search_chats(
        self,
        user: str,
        workspace: str,
        query: str,
        limit: int,
        *,
        reader: Sequence[str] = (),
        skip: str = "",
    ) -> list[ChatHit]:
        """Rank what was said in the main agents' sessions, except the one with the id `skip`."""

    async def remember(self, user: str, key: str, text: str, *, project: str = "") -> None:
        """Save a memory for one project, or with none for all."""

    async def memories(
        self, user: str, *, key: str | None = None, limit: int = 10, project: str = ""
    ) -> list[Memory]:
        """Return one key's memory, or the latest ones: the project's, and those for all."""

    async def search_memories(
        self, user: str, query: str, limit: int, *, project: str = ""
    ) -> list[Memory]: ...

    async def forget(self, user: str, key: str, *, project: str = "") -> bool:
        """Delete the memory that was saved with exactly this `project`."""

    async def ping(self) -> None:
        """Raise `StoreError` unless the database answers."""

    async def aclose(self) -> None: ...
