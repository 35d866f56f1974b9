"""The audit record: what the gate decided, in a chain that shows later changes."""

from collections.abc import AsyncIterator
from typing import Any, Literal, Protocol

from msgspec import Struct
from msgspec.structs import replace

# "refusal" follows a call that the gate let through and that was refused while it ran, and
# "approval" is a question that such a call asked. The last two are the store's own.
Kind = Literal["call", "refusal", "approval", "connection", "files", "deletion", "expiry"]
Verdict = Literal["allowed", "approved", "refused"]
# Stands where a large value was cut.
CUT = "…[cut]"
# Stands for a secret.
MASK = "***"
_PAGE = 2000


class AuditRecord(Struct, kw_only=True):
    # Its place in the chain, from 1. The store sets it, and the last three fields.
    number: int = 0
    # Unix seconds.
    time: float
    kind: Kind
    session_id: str = ""
    user: str = ""
    front: str = ""
    profile: str = ""
    # The tool's id, or the name as called if it stands for no granted tool.
    tool: str = ""
    # Masked and cut. `None` once the session has been deleted.
    arguments: Any = None
    decision: Verdict = "allowed"
    # The rule that decided, and where it was written.
    rule: str = ""
    source: str = ""
    # Who answered the question, if there was one.
    approver: str = ""
    call_id: str = ""
    # For a subagent, its parent's session.
    parent_id: str = ""
    workspace: str = ""
    # What finds the profile again: a name or a path.
    reference: str = ""
    # The chain holds only a salted digest of the arguments, so that they can be deleted.
    salt: str | None = None
    digest: str = ""
    hash: str = ""


class AuditFilter(Struct, frozen=True, kw_only=True):
    """A record must fit every field that is set."""

    # With its subagents' sessions.
    session_id: str | None = None
    since: float | None = None
    until: float | None = None
    kind: Kind | None = None
    decision: Verdict | None = None
    # An id, a built-in or custom tool's name, or a pattern with `*`.
    tool: str | None = None
    front: str | None = None
    profile: str | None = None
    workspace: str | None = None
    # For paging: only numbers above `after`, and below `before`.
    after: int | None = None
    before: int | None = None


class Verification(Struct, frozen=True):
    # The first fault. Empty if the chain is whole.
    problem: str
    # How many records were found whole, and how many of those lack a deleted session's arguments.
    records: int
    erased: int
    # How many earlier records have expired.
    expired: int
    # `NUMBER:HASH` of the last whole record. Kept elsewhere, it vouches for all up to there.
    head: str


class AuditLog(Protocol):
    def add(self, record: AuditRecord) -> None:
        """Queue a record. `flush` stores it."""

    async def flush(self, run: tuple[str, str] | None = None) -> None:
        """Store what is queued, so that it survives `kill -9`. After a failure it stays queued.

        With the user and session of a `run`, it waits through an outage as that run's messages do.
        """

    async def records(
        self,
        user: str | None,
        wanted: AuditFilter | None = None,
        *,
        limit: int = 100,
        newest_first: bool = False,
    ) -> list[AuditRecord]:
        """List one user's records, or with `None` everybody's."""

    async def verify(self, head: str | None = None) -> Verification:
        """Check the chain, and that it holds the `head` of an earlier verification."""

    async def expire(self, days: float) -> None:
        """Delete the records that are older than this."""


async def every_record(
    log: AuditLog, user: str | None, wanted: AuditFilter
) -> AsyncIterator[AuditRecord]:
    """Yield any number of records, the oldest first."""
    while page := await log.records(user, wanted, limit=_PAGE):
        for record in page:
            yield record
        wanted = replace(wanted, after=page[-1].number)
