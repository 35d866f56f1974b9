"""Give an open session its menu, its model and its place in the store."""

import asyncio
from collections.abc import Sequence
from contextlib import AsyncExitStack

from remit.app.project import Project
from remit.core.errors import ConfigError
from remit.core.events import Emit, Notice
from remit.core.protocols import Model
from remit.core.store import SessionInfo
from remit.core.tool import to_json
from remit.engine.history import History
from remit.engine.run import Budget
from remit.engine.session import Session
from remit.policy.history import read_limits
from remit.profiles.fields import Fields
from remit.profiles.profile import Profile
from remit.profiles.resolved import Resolved
from remit.profiles.trust import digest

DEFAULT_TOOL_BUDGET = 4000


async def choose_menu(
    session: Session,
    resolved: Resolved,
    message: str,
    max_tools: int | None = None,
    offered: Sequence[str] = (),
) -> None:
    """Put tool search in front of the gate, if the grant is too large to send whole."""
    from remit.search import open_menu

    session.menu = await open_menu(
        session.gate,
        resolved.tools,
        budget=next(resolved.profile.inherited("tool_budget"), DEFAULT_TOOL_BUDGET) or None,
        max_tools=max_tools,
        pin=resolved.run_defaults["pin"],
        first_request=message,
        offered=offered,
        cache=session.services.settings.folders.cache,
    )


async def begin(
    project: Project,
    session: Session,
    resolved: Resolved,
    stored: SessionInfo | None,
    model: str | Model | None,
    *,
    message: str = "",
    max_turns: int | None = None,
    parent_id: str | None = None,
    reference: str = "",
    instructions: str = "",
) -> None:
    """Make a session ready for `send`. The caller must hold it in the store.

    `reference` is stored in place of the profile's own, and `instructions` end the system prompt.
    """
    profile = resolved.profile
    reference = reference or profile.reference
    chosen = project.model(model, profile)
    offered = stored.offered if stored and stored.profile == reference else ()
    await choose_menu(session, resolved, message, chosen.max_tools, offered)
    session.budget = Budget(max_turns or next(profile.inherited("max_turns"), Budget().turns))
    history = History(project.store, session.user, session.id)
    await session.use_model(chosen, history, instructions)
    searching = session.menu is not session.gate
    described = SessionInfo(
        id=session.id,
        user=session.user,
        workspace=session.grant.workspace,
        profile=reference,
        model=chosen.name,
        title=" ".join(message[:400].split())[:80].encode(errors="replace").decode(),
        parent_id=parent_id,
        offered=tuple(spec.name for spec in session.menu.specs) if searching else (),
        limits=read_limits(session.grant),
        fingerprint=fingerprint(profile),
    )
    await project.store.save_session(described)
    if stored:
        await history.load()


async def take_over(
    project: Project, user: str, session_id: str, emit: Emit, stack: AsyncExitStack
) -> SessionInfo:
    waiting = Notice(f"Waiting for another run of session {session_id} to end.")
    reminder = asyncio.get_running_loop().call_later(1, emit, waiting)
    try:
        await stack.enter_async_context(project.store.hold(user, session_id))
    finally:
        reminder.cancel()
    if not (stored := await project.store.session(user, session_id)):
        raise ConfigError(f"There is no session '{session_id}'. `remit sessions list` shows them.")
    if stored.parent_id:
        # Its own profile may be wider than the grant that its parent left it.
        raise ConfigError(f"Session {session_id} is a subagent's. Resume {stored.parent_id}.")
    return stored


def fingerprint(profile: Profile) -> str:
    """A file that is named by path is trusted for one run, and an untrusted one never."""
    fields = [
        [getattr(each, name) for name in Fields.__struct_fields__ if name != "extends"]
        + [[parent.source for parent in each.parents]]
        for each in profile.lineage()
        if each.origin.scope == "path" or not each.origin.trusted
    ]
    return digest(to_json(fields)) if fields else ""
