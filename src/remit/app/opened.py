"""One open session: its gate, its menu, its system prompt and its adapters."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from remit.app.resolver import Resolved
from remit.context.extensions import RequestContext
from remit.context.session import Session
from remit.core.calling import call_off_loop
from remit.core.errors import RemitError
from remit.core.events import Emit
from remit.core.protocols import Approver, Asker, Egress, Menu, Model, Sandbox
from remit.core.store import Store
from remit.engine.gate import Gate
from remit.engine.prompt import base_prompt
from remit.tools.catalogue import family

if TYPE_CHECKING:
    from remit.app.wiring import App
    from remit.core.spawner import Spawner

DEFAULT_TOOL_BUDGET = 4000


class Opened:
    def __init__(
        self,
        app: App,
        resolved: Resolved,
        request: RequestContext,
        emit: Emit,
        approver: Approver | None,
        asker: Asker | None,
    ) -> None:
        self.app = app
        self.resolved = resolved
        self.profile = resolved.profile
        self.request = request
        self.session = Session(
            request.session_id,
            request.user,
            resolved.grant,
            Adapters(app, self),
            emit=emit,
            approver=approver,
            asker=asker,
            context=request.context,
        )
        for bundle in resolved.capabilities:
            if bundle.cleanup:
                self.session.cleanup.push_async_callback(
                    call_off_loop, bundle.cleanup, self.session
                )
        self.gate = Gate(self.session, resolved.tools, resolved.plugins)
        self.menu: Menu = self.gate
        # Set only for a stored session. The gateway and `tools call` have no model.
        self.model: Model | None = None

    async def choose_menu(self, max_tools: int | None = None, offered: Sequence[str] = ()) -> None:
        """Put tool search in front of the gate, if the grant is too large to send whole."""
        from remit.search import open_menu

        budget = next(self.profile.inherited("tool_budget"), DEFAULT_TOOL_BUDGET)
        self.menu = await open_menu(
            self.gate,
            self.resolved.tools,
            budget=budget or None,
            max_tools=max_tools,
            pin=self.resolved.run_defaults["pin"],
            first_request=self.request.message,
            offered=offered,
            cache=self.app.settings.folders.cache,
        )

    async def instructions(self) -> str:
        """The system prompt: Remit's, the tool families', the profile's, and its context."""
        resolved = self.resolved
        on_files = not {"files", "edits", "shell", "python"}.isdisjoint(resolved.families)
        parts = [base_prompt(resolved.grant, on_files)]
        for module in map(family, resolved.families):
            if hasattr(module, "context"):
                parts.append(await call_off_loop(module.context, self.session))
        parts.append(resolved.system_prompt)
        for each in resolved.context:
            if not isinstance(each, str):
                each = await call_users(each, self.request, "context provider")
            parts.append(each)
        return "\n\n".join(str(part) for part in parts if part)


class Adapters:
    """Makes one session's adapters, importing each on first use."""

    def __init__(self, app: App, opened: Opened | None = None) -> None:
        self.settings = app.settings
        self._app = app
        self._opened = opened

    @property
    def store(self) -> Store:
        return self._app.store

    def sandbox(self, session: Session) -> Sandbox:
        for bundle in reversed(self._opened.resolved.capabilities if self._opened else []):
            if bundle.sandbox:
                return bundle.sandbox(session)
        from remit.sandbox import open_sandbox

        return open_sandbox(session)

    def egress(self, session: Session) -> Egress:
        from remit.sandbox.egress import open_egress

        return open_egress(session)

    def spawner(self, session: Session) -> Spawner:
        from remit.subagents.tree import Children

        if self._opened is None:
            raise RemitError("This session cannot start subagents.")
        return Children(self._app, self._opened)


async def call_users(function: Callable[..., Any], request: RequestContext, kind: str) -> Any:
    try:
        return await call_off_loop(function, request)
    except RemitError:
        raise
    except Exception as error:
        name = getattr(function, "__name__", getattr(function, "name", "function"))
        raise RemitError(f"The {kind} `{name}` failed: {type(error).__name__}: {error}") from error
