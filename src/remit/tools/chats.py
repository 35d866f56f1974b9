"""Tools over this user's past sessions in this workspace.

They show only what the user and the model said, never a tool's arguments or results. An answer can
still quote a file, so they also leave out each session that could read more than the caller can.
"""

from datetime import datetime

from remit.context.session import CallContext
from remit.core.errors import Refusal, ToolError
from remit.core.messages import UserMessage
from remit.core.store import SessionInfo, may_see, spoken_text
from remit.core.tool import Tool, ToolResult, tool
from remit.policy.history import read_limits
from remit.tools.web.paging import part, part_size

PAGE = 20
HITS = 10


@tool(effects={"read"})
async def chats_list(context: CallContext, offset: int = 0) -> ToolResult:
    """List past chats."""
    found = await context.store.sessions(
        context.user,
        workspace=context.grant.project,
        limit=PAGE + 1,
        offset=offset,
        reader=read_limits(context.grant),
    )
    shown = [session for session in found[:PAGE] if session.id != context.session_id]
    rows = [f"{s.id} {_day(s)} {' '.join(s.title.split())}" for s in shown]
    if len(found) > PAGE:
        rows.append(f"[For more use offset={max(offset, 0) + PAGE}.]")
    details = [{"id": s.id, "title": s.title, "updated": s.updated} for s in shown]
    return ToolResult("\n".join(rows) or "[No past chats that this profile may see.]", details)


@tool(effects={"read"})
async def chats_search(context: CallContext, query: str) -> ToolResult:
    """Search past chats."""
    hits = await context.store.search_chats(
        context.user,
        context.grant.project,
        query,
        HITS,
        reader=read_limits(context.grant),
        skip=context.session_id,
    )
    rows = [
        f"id={h.session.id} start={h.position} ({_day(h.session)}) {h.role}: {h.excerpt}"
        for h in hits
    ]
    details = [{"id": h.session.id, "start": h.position, "excerpt": h.excerpt} for h in hits]
    return ToolResult("\n".join(rows) or "[No match in the chats this profile may see.]", details)


@tool(effects={"read"})
async def chats_read(context: CallContext, id: str, start: int = 0, offset: int = 0) -> str:
    """Read a past chat."""
    grant = context.grant
    session = await context.store.session(context.user, id)
    if session is None or session.workspace != grant.project:
        raise ToolError(f"This workspace has no chat '{id[:80]}'. chats_list gives the ids.")
    if not may_see(read_limits(grant), session.limits):
        reason = "that chat could read files that this profile cannot"
        raise Refusal(reason, "paths", grant.paths_limited or grant.source or grant.profile)
    said = [
        f"{'user' if isinstance(entry, UserMessage) else 'assistant'}: {text}"
        for entry in await context.store.entries(context.user, id, start)
        if (text := spoken_text(entry))
    ]
    again = f"chats_read (start={start})"
    text = part("\n\n".join(said), max(offset, 0), part_size(context, again), again)
    return text or f"[Nothing was said from start={start} on.]"


def _day(session: SessionInfo) -> str:
    return datetime.fromtimestamp(session.updated).date().isoformat()


TOOLS: list[Tool] = [chats_list, chats_search, chats_read]
