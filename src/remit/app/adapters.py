"""Make one session's adapters. Each is imported on first use."""

from collections.abc import Callable, Sequence

from remit.context.observer import Observer
from remit.context.session import Services, SessionView
from remit.core.errors import RemitError
from remit.core.protocols import Egress, Sandbox
from remit.core.spawner import Spawner
from remit.core.store import Store
from remit.engine.session import Session
from remit.masking.secrets import Secrets


class SessionAdapters:
    def __init__(
        self,
        shared: Services,
        own_sandbox: Callable[[SessionView], Sandbox] | None = None,
        children: Callable[[Session], Spawner] | None = None,
    ) -> None:
        self.settings = shared.settings
        self._shared = shared
        self._own_sandbox = own_sandbox
        self._children = children
        self._sandbox: Sandbox | None = None

    @property
    def store(self) -> Store:
        return self._shared.store

    def sandbox(self, session: Session) -> Sandbox:
        if self._own_sandbox:
            return self._own_sandbox(session)
        from remit.sandbox import open_sandbox

        showing = (tool.shows for tool in session.gate.tools.values() if tool.shows)
        self._sandbox = open_sandbox(
            session, [path for shows in showing for path in shows(session)]
        )
        return self._sandbox

    def egress(self, session: Session) -> Egress:
        from remit.sandbox.network.egress import open_egress

        return open_egress(session)

    def secrets(self, session: Session) -> Secrets:
        from remit.sandbox.secrets.opening import open_secrets

        return session.cleanup.enter_context(open_secrets(session.grant, self.settings.folders))

    def spawner(self, session: Session) -> Spawner:
        if self._children is None:
            raise RemitError("This session cannot start subagents.")
        return self._children(session)

    def observers(self, session: Session) -> Sequence[Observer]:
        from remit.checkpoints.observer import CheckpointObserver
        from remit.protection.guard import Guard
        from remit.sandbox.git.folders import enclosing_top
        from remit.tools.files.secret_edits import SecretEdits
        from remit.tools.files.seen import OwnChanges

        grant = session.grant
        top = "" if grant.paths_limited or grant.apart else enclosing_top(grant.workspace)
        checkpoints = CheckpointObserver(session, top)
        secrets = SecretEdits(session, lambda: self._sandbox)
        # The last two are the innermost, so that the others see only the changes that stay.
        return [checkpoints, OwnChanges(), Guard(session, self._programs), secrets]

    def _programs(self) -> list[int]:
        return list(getattr(self._sandbox, "programs", list)())
