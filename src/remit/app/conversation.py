"""A stored session with a model. Each `send` is one run, and ends with a `Result`."""

import asyncio
from collections.abc import AsyncIterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from typing import Any

from remit.app.opened import Opened
from remit.app.resolver import Resolved
from remit.app.tracing import tracing
from remit.app.wiring import LOCAL_USER, App, ProfileLike
from remit.core.errors import ConfigError, RemitError, describe_error
from remit.core.events import Emit, Notice, Receipt, Result, Started, Status, discard
from remit.core.messages import Image, UserMessage
from remit.core.protocols import Model
from remit.core.store import SessionInfo, read_limits
from remit.core.tool import ToolResult, to_json
from remit.core.truncate import DEFAULT_LIMIT
from remit.engine.history import History
from remit.engine.loop import DEFAULT_MAX_TURNS, Loop
from remit.profiles.fields import Fields
from remit.profiles.profile import DynamicProfile, Profile
from remit.profiles.trust import digest

MAX_PROMPT_CHARACTERS = 8 << 20


class Conversation:
    def __init__(self, opened: Opened, loop: Loop) -> None:
        self.opened = opened
        self.session = opened.session
        self.loop = loop
        self._warnings = [*opened.app.warnings, *opened.resolved.warnings]

    async def send(self, prompt: str | None, images: Sequence[Image] = ()) -> Result:
        """Run to an answer. The last event is a `Result`, also when this raises or is cancelled.

        With no prompt, an interrupted run goes on from where its stored messages stop.
        """
        message = None if prompt is None else user_message(prompt, images)
        with tracing(self.session):
            return await self._run(message)

    async def _run(self, message: UserMessage | None) -> Result:
        session, loop = self.session, self.loop
        session.receipt = Receipt()
        tools = [spec.name for spec in loop.menu.specs]
        session.emit(Started(session.id, session.grant.profile, loop.model.name, tools))
        while self._warnings:
            session.emit(Notice(self._warnings.pop(0)))
        try:
            try:
                text = await loop.run(message)
            finally:
                await session.end_children()
            return self._finish(text, "done")
        except RemitError as error:
            error.result = self._finish("", "failed", str(error))
            raise
        except Exception as error:
            with suppress(Exception):  # It may be the listener that failed.
                self._finish("", "failed", describe_error(error))
            raise
        except asyncio.CancelledError:
            self._finish("", "cancelled", "Cancelled.")
            raise

    def _finish(self, text: str, status: Status, error: str | None = None) -> Result:
        result = Result(text, self.session.id, self.session.receipt, status, error)
        self.session.emit(result)
        return result


def user_message(prompt: str, images: Sequence[Image] = ()) -> UserMessage:
    if not prompt.strip() and not images:
        raise ConfigError("The prompt is empty.")
    if len(prompt) > MAX_PROMPT_CHARACTERS:
        raise ConfigError(f"The prompt is over the limit of {MAX_PROMPT_CHARACTERS:,} characters.")
    return UserMessage(ToolResult([prompt, *images] if prompt.strip() else images).content)


@asynccontextmanager
async def converse(
    app: App,
    profile: ProfileLike | Resolved | None,
    *,
    model: str | Model | None = None,
    resume: str | None = None,
    message: str = "",
    max_turns: int | None = None,
    parent_id: str | None = None,
    user: str = LOCAL_USER,
    emit: Emit = discard,
    **options: Any,
) -> AsyncIterator[Conversation]:
    """Open a new session, or resume a stored one, which keeps its profile unless one is given.

    `message` is the first prompt. The other options are those of `App.open`.
    """
    async with app, AsyncExitStack() as stack:
        stored = None
        if resume is not None:
            stored = await _take_over(app, user, resume, emit, stack)
            options["session_id"] = resume
        chosen = profile or (stored.profile if stored else "default")
        opening = app.open(chosen, user=user, message=message, emit=emit, menu=False, **options)
        opened = await stack.enter_async_context(opening)
        session = opened.session
        if stored and stored.workspace != session.grant.workspace:
            raise ConfigError(f"Session {resume} belongs to {stored.workspace}. Resume it there.")
        if stored and not profile and _fingerprint(opened.profile) not in ("", stored.fingerprint):
            raise ConfigError(
                f"{opened.profile.source} has changed since session {resume} ran. Read it, and "
                "name it with -p to go on under it."
            )
        if not stored:
            await stack.enter_async_context(app.store.hold(user, session.id))
        if stored and not model and not profile and stored.model:
            model = stored.model
        # What a dynamic profile returns has no name by which it could be found again.
        found = app.library.find(chosen) if isinstance(chosen, str) else chosen
        reference = f"python:{found.name}" if isinstance(found, DynamicProfile) else ""
        yield await begin(
            opened, stored, model, max_turns=max_turns, parent_id=parent_id, reference=reference
        )


async def begin(
    opened: Opened,
    stored: SessionInfo | None,
    model: str | Model | None,
    *,
    max_turns: int | None = None,
    parent_id: str | None = None,
    reference: str = "",
    instructions: str = "",
) -> Conversation:
    """Give an open session its model and its stored messages. The caller must hold the session.

    `reference` is stored in place of the profile's own, and `instructions` end the system prompt.
    """
    app, session = opened.app, opened.session
    reference = reference or opened.profile.reference
    chosen = opened.model = app.model(model, opened.profile)
    offered = stored.offered if stored and stored.profile == reference else ()
    await opened.choose_menu(chosen.max_tools, offered)
    # About a quarter of the window, so that one result never fills a small one.
    session.output_limit = min(DEFAULT_LIMIT, chosen.context_window)
    history = History(app.store, session.user, session.id)
    turns = max_turns or next(opened.profile.inherited("max_turns"), DEFAULT_MAX_TURNS)
    system = "\n\n".join(filter(None, (await opened.instructions(), instructions)))
    loop = Loop(session, chosen, opened.menu, system, history, turns)
    await app.store.save_session(_describe(opened, chosen, reference, parent_id))
    if stored:
        await history.load()
    return Conversation(opened, loop)


async def _take_over(
    app: App, user: str, session_id: str, emit: Emit, stack: AsyncExitStack
) -> SessionInfo:
    waiting = Notice(f"Waiting for another run of session {session_id} to end.")
    reminder = asyncio.get_running_loop().call_later(1, emit, waiting)
    try:
        await stack.enter_async_context(app.store.hold(user, session_id))
    finally:
        reminder.cancel()
    if not (stored := await app.store.session(user, session_id)):
        raise ConfigError(f"There is no session '{session_id}'. `remit sessions list` shows them.")
    if stored.parent_id:
        # Its own profile may be wider than the grant that its parent left it.
        raise ConfigError(f"Session {session_id} is a subagent's. Resume {stored.parent_id}.")
    return stored


def _describe(opened: Opened, model: Model, reference: str, parent_id: str | None) -> SessionInfo:
    session = opened.session
    title = " ".join(opened.request.message[:400].split())[:80]
    return SessionInfo(
        id=session.id,
        user=session.user,
        workspace=session.grant.workspace,
        profile=reference,
        model=model.name,
        title=title.encode(errors="replace").decode(),
        parent_id=parent_id,
        offered=() if opened.menu is opened.gate else tuple(s.name for s in opened.menu.specs),
        limits=read_limits(session.grant),
        fingerprint=_fingerprint(opened.profile),
    )


def _fingerprint(profile: Profile) -> str:
    """A file that is named by path is trusted for one run, and an untrusted one never."""
    fields = [
        [getattr(each, name) for name in Fields.__struct_fields__ if name != "extends"]
        + [[parent.source for parent in each.parents]]
        for each in profile.lineage()
        if each.origin.scope == "path" or not each.origin.trusted
    ]
    return digest(to_json(fields)) if fields else ""
