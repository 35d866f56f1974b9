"""The route that reads a user's own part of the audit record."""

from typing import Annotated

from msgspec import Meta, Struct
from msgspec.structs import asdict
from starlette.requests import Request

from remit.core.audit import AuditFilter, AuditRecord, Kind, Verdict
from remit.server.routing import USER, Endpoint
from remit.server.runner import Runner
from remit.server.shapes import Name

UnixTime = Annotated[float, Meta(ge=0, le=1e11)]


class AuditQuery(Struct):
    """`tool` may have `*`. For the next page, `before` is the last record's `number`."""

    session_id: Name | None = None
    tool: Name | None = None
    profile: Name | None = None
    front: Name | None = None
    kind: Kind | None = None
    decision: Verdict | None = None
    since: UnixTime | None = None
    until: UnixTime | None = None
    before: Annotated[int, Meta(ge=1)] | None = None
    limit: Annotated[int, Meta(ge=1, le=500)] = 50


def audit_endpoint(runner: Runner) -> Endpoint:
    async def audit(request: Request, query: AuditQuery) -> list[AuditRecord]:
        """List the user's audit records, the newest first."""
        user, filters = request[USER], asdict(query)
        limit = filters.pop("limit")
        wanted = AuditFilter(**filters, workspace=runner.scope(user))
        log = runner.app.store.audit
        return await log.records(user.name, wanted, limit=limit, newest_first=True)

    return Endpoint("GET", "/audit", audit, list[AuditRecord], AuditQuery)
