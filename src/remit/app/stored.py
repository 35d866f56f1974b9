"""Give an open session its menu, its model and its place in the store."""

import asyncio
from collections.abc import Sequence
from contextlib import AsyncExitStack

from remit.app.project import Project
from remit.app.prompt import follow_instructions
from remit.core.errors import ConfigError
from remit.core.events import Emit, Notice
from remit.core.messages import Entry, ToolMessage, Usage
from remit.core.protocols import Model
from remit.core.store import SessionInfo, Store
from remit.core.tool import to_json
from remit.engine.history import History
from remit.engine.session import Session
from remit.policy.history import read_limits
from remit.policy.limits import Cap
from remit.profiles.fields import Fields
from remit.profiles.profile import Profile
from remit.profiles.resolved import Resolved
from remit.profiles.trust import digest

DEFAULT_TOOL_BUDGET = 4000
DEFAULT_MAX_TURNS = 500
# Fingerprints are stored, so a field that came later counts only where a profile sets it.
_FIRST_FIELDS = (
    *("name", "description", "system_prompt", "tools", "deny", "behavior", "paths", "hosts"),
    *("private_hosts", "commands", "delegates", "unconfined", "model", "max_turns"),
    *("tool_budget", "pin"),
)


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
    caps: Sequence[Cap] = (),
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
    session.budget = _budget(session, profile, chosen, max_turns, caps)
    store = project.store if project.settings.keep_sessions else None
    history = History(store, session.user, session.id)
    if "shell" in resolved.families:
        from remit.tools.shell.output import KeptOutput

        session.gate.cut = KeptOutput(session).cut
    told = follow_instructions(session, resolved, chosen)
    await session.use_model(chosen, history, "\n\n".join(filter(None, (told, instructions))))
    if store is None:
        return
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
    await store.save_session(described)
    if stored:
        entries = await store.entries(session.user, session.id)
        history.restore(entries)
        # A subagent's profile may have such a rule where this one has none.
        if "subagents" in resolved.families or any(rule.after for rule in session.grant.rules):
            await _recall_used(store, session, session.id, entries)


def _budget(
    session: Session, profile: Profile, model: Model, max_turns: int | None, caps: Sequence[Cap]
) -> list[Cap]:
    """The caller's `max_turns` replaces the profile's. Every other cap only narrows."""
    turns = Cap("max_turns", DEFAULT_MAX_TURNS, "the default")
    for each in profile.lineage():
        if each.max_turns:
            turns = Cap("max_turns", each.max_turns, each.origin.where("max_turns"))
    budget = [Cap("max_turns", max_turns, "set for this run") if max_turns else turns]
    budget += [*session.grant.caps, *caps]
    for cap in budget:
        if cap.rule == "max_cost" and not (
            hasattr(model, "cost") and model.cost(Usage()) is not None
        ):
            raise ConfigError(
                f"The price of {model.name} is not known, so `max_cost` ({cap.source}) cannot be "
                "kept. Use `max_tokens`."
            )
    return budget


async def _recall_used(store: Store, session: Session, of: str, entries: Sequence[Entry]) -> None:
    """Rules with `after` hold across runs, also for what earlier subagents were given."""
    for entry in entries:
        if isinstance(entry, ToolMessage) and not entry.refused_by:
            session.used.add(entry.tool)
    for child in await store.sessions(session.user, parent_id=of, limit=2**31):
        await _recall_used(store, session, child.id, await store.entries(session.user, child.id))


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


def _as_first_released(profile: Profile, name: str) -> object:
    if name == "paths":
        return {key: getattr(profile.paths, key) for key in ("read", "write", "hide", "protect")}
    return getattr(profile, name)


def _later_fields(profile: Profile) -> dict[str, object]:
    later = (name for name in Fields.__struct_fields__ if name not in (*_FIRST_FIELDS, "extends"))
    return {name: getattr(profile, name) for name in later} | {"reveal": profile.paths.reveal}


def fingerprint(profile: Profile) -> str:
    """A file that is named by path is trusted for one run, and an untrusted one never."""
    fields = [
        [_as_first_released(each, name) for name in _FIRST_FIELDS]
        + [{name: value} for name, value in _later_fields(each).items() if value not in (None, ())]
        + [[parent.source for parent in each.parents]]
        for each in profile.lineage()
        if each.origin.scope == "path" or not each.origin.trusted
    ]
    return digest(to_json(fields)) if fields else ""
