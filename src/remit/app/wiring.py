"""`App` opens sessions, with the adapters that their profiles need."""

import os
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, aclosing, asynccontextmanager
from functools import partial
from typing import Any, Literal

from remit.app.adapters import SessionAdapters
from remit.app.auditing import audited
from remit.app.project import ProfileLike, Project
from remit.app.prompt import prompt_parts
from remit.app.stored import begin, choose_menu, fingerprint, take_over
from remit.app.tracing import trace
from remit.context.extensions import RequestContext
from remit.core.calling import call_off_loop
from remit.core.errors import ConfigError
from remit.core.events import Emit, discard
from remit.core.protocols import Approver, Asker, Model
from remit.core.spawner import Spawner
from remit.core.store import LOCAL_USER
from remit.engine.session import Session
from remit.engine.used import UsedTools
from remit.policy.limits import Cap
from remit.profiles.profile import DynamicProfile
from remit.profiles.resolved import Resolved


class App(Project):
    """Configuration, profiles, the store and MCP servers. Use it with `async with`.

    Args:
        workspace: The project's folder. The default is the current one.
        mcp_configs: `mcpServers` files, trusted because they are named.
        extensions: Tools, hooks and profiles for every session, as a plugin file would hold them.
        settings: In place of the config files.
        database: In place of the settings' own.
    """

    @asynccontextmanager
    async def open(
        self,
        profile: ProfileLike | Resolved = "default",
        *,
        emit: Emit = discard,
        approver: Approver | None = None,
        asker: Asker | None = None,
        menu: bool = True,
        front: str = "python",
        **about: Any,
    ) -> AsyncIterator[Session]:
        """Open a session with no model. Without `menu`, tool search is not set up.

        `front` names the way in, for the audit record. The other arguments are those of `request`.
        """
        request = self.request(**about)
        async with self:
            resolved = await self._resolve_once(profile, request)
            async with self._session(resolved, request, front, emit, approver, asker) as session:
                if menu:
                    await choose_menu(session, resolved, request.message)
                yield session

    @asynccontextmanager
    async def converse(
        self,
        profile: ProfileLike | Resolved | None,
        *,
        model: str | Model | None = None,
        resume: str | None = None,
        max_turns: int | None = None,
        max_tokens: int | None = None,
        max_cost: float | None = None,
        parent_id: str | None = None,
        used: UsedTools | None = None,
        front: str = "python",
        emit: Emit = discard,
        approver: Approver | None = None,
        asker: Asker | None = None,
        **about: Any,
    ) -> AsyncIterator[Session]:
        """Open a stored session with a model. A resumed one keeps its profile unless one is given.

        The other arguments are those of `request`.
        """
        _check_budget(max_turns=max_turns, max_tokens=max_tokens, max_cost=max_cost)
        request = self.request(**about if resume is None else about | {"session_id": resume})
        async with self, AsyncExitStack() as stack:
            stored = None
            if resume is not None:
                stored = await take_over(self, request.user, resume, emit, stack)
            chosen = profile or (stored.profile if stored else "default")
            resolved = await self._resolve_once(chosen, request)
            if not stored:
                if self.settings.keep_sessions:
                    await stack.enter_async_context(
                        self.store.hold(request.user, request.session_id)
                    )
            elif stored.workspace != resolved.grant.workspace:
                raise ConfigError(
                    f"Session {resume} belongs to {stored.workspace}. Resume it there."
                )
            elif not profile:
                if fingerprint(resolved.profile) not in ("", stored.fingerprint):
                    raise ConfigError(
                        f"{resolved.profile.source} has changed since session {resume} ran. Read "
                        "it, and name it with -p to go on under it."
                    )
                model = model or stored.model or None
            # What a dynamic profile returns has no name by which it could be found again.
            found = self.library.find(chosen) if isinstance(chosen, str) else chosen
            opening = self._session(
                resolved, request, front, emit, approver, asker, used, parent_id
            )
            session = await stack.enter_async_context(opening)
            await begin(
                self,
                session,
                resolved,
                stored,
                model,
                message=request.message,
                max_turns=max_turns,
                caps=[*_cap("max_tokens", max_tokens), *_cap("max_cost", max_cost)],
                parent_id=parent_id,
                reference=f"python:{found.name}" if isinstance(found, DynamicProfile) else "",
            )
            yield session

    def request(
        self,
        *,
        user: str = LOCAL_USER,
        session_id: str | None = None,
        message: str = "",
        context: Any = None,
        workspace: str | os.PathLike[str] | None = None,
    ) -> RequestContext:
        """Describe a session that is about to open. `message` is its first prompt, if known."""
        return RequestContext(
            user=user,
            workspace=os.path.realpath(workspace) if workspace else self.workspace_of(user),
            session_id=session_id or os.urandom(8).hex(),
            message=message,
            context={} if context is None else context,
        )

    async def _resolve_once(
        self, profile: ProfileLike | Resolved, request: RequestContext
    ) -> Resolved:
        return profile if isinstance(profile, Resolved) else await self.resolve(profile, request)

    @asynccontextmanager
    async def _session(
        self,
        resolved: Resolved,
        request: RequestContext,
        front: str,
        emit: Emit,
        approver: Approver | None,
        asker: Asker | None,
        used: UsedTools | None = None,
        parent_id: str | None = None,
    ) -> AsyncIterator[Session]:
        own = resolved.own_sandbox
        children = partial(self._children, resolved, request)
        session = Session(
            request.session_id,
            request.user,
            resolved.grant,
            SessionAdapters(self, own.sandbox if own else None, children),
            tools=resolved.tools,
            plugins=resolved.plugins,
            prompt=prompt_parts(resolved, request),
            context=request.context,
            used=used,
            listener=emit,
            approver=self.approver_of(request.user, approver),
            asker=asker,
        )
        session.warnings += [*self.warnings, *resolved.warnings]
        session.front = "subagent" if resolved.grant.depth else front
        async with audited(session, resolved.profile.reference, parent_id), aclosing(session):
            for bundle in resolved.capabilities:
                if bundle.cleanup:
                    session.cleanup.push_async_callback(call_off_loop, bundle.cleanup, session)
            trace(session)
            yield session

    def _children(self, resolved: Resolved, request: RequestContext, session: Session) -> Spawner:
        from remit.subagents.tree import Children

        return Children(self, session, request, resolved)


def _check_budget(**amounts: float | None) -> None:
    for name, amount in amounts.items():
        if amount is not None and not (isinstance(amount, int | float) and amount > 0):
            raise ConfigError(f"`{name}` must be a number above 0, not {amount!r}.")


def _cap(rule: Literal["max_tokens", "max_cost"], amount: float | None) -> list[Cap]:
    return [] if amount is None else [Cap(rule, amount, "set for this run")]
