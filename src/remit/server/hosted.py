"""An `App` for several users. Every grant that it makes, for any front, has the host's limits."""

import hashlib
import os
import re
import secrets
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from remit.app.project import ProfileLike
from remit.app.wiring import App
from remit.context.extensions import RequestContext
from remit.core.calling import call_off_loop
from remit.core.errors import ConfigError, Refusal, RemitError
from remit.core.events import Approval
from remit.core.protocols import Answer, Approver
from remit.core.store import LOCAL_USER
from remit.core.tool import Tool
from remit.policy.grant import Grant
from remit.policy.granting import deny_tools, narrow, renamed
from remit.policy.limits import Limits, Rule
from remit.policy.protected import implicit_rules
from remit.policy.users import kept_apart
from remit.profiles.profile import DynamicProfile
from remit.profiles.resolved import Resolved
from remit.profiles.selection import select
from remit.sandbox import gap, toolchains
from remit.sandbox.scratch import short_temp
from remit.server.served import HOST_TOOLS, Given, Served, acts_on_host, host_tools_listed
from remit.tools.catalogue import BUILT_IN_NAMES, FAMILY_OF, Catalogue

SCHEDULE_TOOLS = ("tool::schedule_create", "tool::schedule_list", "tool::schedule_delete")
_SOURCE = "remit serve"


def user_key(user: str) -> str:
    """Stand for a user in a folder's name or an id."""
    return hashlib.sha256(user.encode()).hexdigest()[:20]


class HostedApp(App):
    def host(
        self,
        profiles: Sequence[Given],
        workspaces: str | os.PathLike[str] | None,
        allow_tools: Sequence[str],
        hide: Sequence[str | os.PathLike[str]],
    ) -> None:
        """Set what is served, and on what terms. Call it once, before any session opens."""
        self.served = Served(self.library, profiles)
        # Beside the data folder, which is hidden from every agent.
        default = self.settings.folders.data.with_name("remit-workspaces")
        self.workspaces = Path(os.path.realpath(workspaces or default))
        self._hide = [os.path.abspath(path) for path in hide]
        self._allowed: set[str] = set()
        for pattern in allow_tools:
            if not (found := HOST_TOOLS.intersection(select(pattern, BUILT_IN_NAMES))):
                raise ConfigError(f"'{pattern}' is none of {', '.join(sorted(HOST_TOOLS))}.")
            self._allowed |= found
        self._limited: dict[tuple[object, str], tuple[Resolved, Resolved]] = {}

    def check_workspaces(self) -> None:
        folders = self.settings.folders
        readable = (*toolchains.SYSTEM, *toolchains.EXTRAS, *self.settings.sandbox.read)
        for folder in map(str, (*readable, folders.data, folders.config, folders.cache)):
            if self.workspaces.is_relative_to(os.path.realpath(os.path.expanduser(folder))):
                why = "every command may read" if folder in readable else "no agent may change"
                raise ConfigError(
                    f"Users' workspaces cannot be in {folder}, which {why}. See --workspaces."
                )

    def workspace_of(self, user: str) -> str:
        if user == LOCAL_USER:
            return str(self.workspace)
        legible = re.sub(r"[^a-z0-9]+", "-", user.lower())[:32].strip("-")
        folder = self.workspaces / f"{legible or 'user'}-{user_key(user)}"
        return str(_private_folder(folder))

    def approver_of(self, user: str, approver: Approver | None) -> Approver | None:
        """The host's own network is for its owner to open."""
        if approver is None or user == LOCAL_USER:
            return approver

        async def guarded(request: Approval) -> Answer:
            if request.rule != "private_hosts":
                answer: Answer = await call_off_loop(approver, request)
                return answer
            if request.agent:
                # It came from another process, to which only an answer can go back.
                return False
            reason = f"{request.reason}, and only the host's owner can approve it"
            raise Refusal(reason, request.rule, request.source)

        return guarded

    async def resolve(
        self,
        profile: ProfileLike,
        request: RequestContext | None = None,
        parent: Resolved | None = None,
    ) -> Resolved:
        resolved = await super().resolve(profile, request, parent)
        if parent:
            return resolved
        user = request.user if request else LOCAL_USER
        # Good for as long as the app's own cache gives the same object.
        cached = self._limited.get((profile, user))
        if cached is None or cached[0] is not resolved:
            name = profile.name if isinstance(profile, DynamicProfile) else resolved.grant.profile
            if len(self._limited) > 1000:
                self._limited.clear()
            cached = self._limited[profile, user] = resolved, self._limit(resolved, name, user)
        return cached[1]

    def _limit(self, resolved: Resolved, name: str, user: str) -> Resolved:
        """These are denies, hidden paths and allowlists, so they bind every descendant too."""
        chosen = self.served.were_named and acts_on_host(resolved.profile)
        asked = host_tools_listed(resolved.profile) if chosen else frozenset()
        closed = sorted(HOST_TOOLS - self._allowed - asked)
        why = "acts on the host, so it needs --allow-tool"
        grant = deny_tools(resolved.grant, closed, why, _SOURCE)
        hidden = list(self._hide)
        if user == LOCAL_USER:
            if not self.workspace.is_relative_to(self.workspaces):
                hidden.append(str(self.workspaces))
        else:
            # They hold every session's scratch folder, and subagents' copies of workspaces.
            temporary = [Path(each).resolve() for each in (tempfile.gettempdir(), short_temp())]
            grant = narrow(grant, kept_apart(grant, self.workspaces, self.workspace, temporary))
            grant = self._only_sandboxed(grant, resolved)
        # Only for descendants. A schedule names a served profile, which a subagent does not have.
        scheduling = (tool.id for tool in self.extensions.tools if tool.id in SCHEDULE_TOOLS)
        deny = tuple(Rule(each, _SOURCE) for each in scheduling)
        grant = narrow(grant, Limits(deny=deny, hide=implicit_rules(hidden, grant.workspace)))
        return resolved.with_grant(renamed(grant, name))

    def _only_sandboxed(self, grant: Grant, resolved: Resolved) -> Grant:
        """With no sandbox, users would approve their own way into each other's files."""
        chosen = grant.unconfined and any(resolved.profile.inherited("unconfined"))
        runs_programs = grant.delegates or any(tool.uses_sandbox for tool in resolved.tools)
        if resolved.own_sandbox or chosen or not runs_programs:
            return grant
        grant = narrow(grant, Limits(unconfined=""))
        if not (problem := gap(grant, self.settings)):
            return grant
        known: list[Tool] = [*map(Catalogue().load, FAMILY_OF), *self.extensions.tools]
        running = [tool.id for tool in (*known, *resolved.tools) if tool.uses_sandbox]
        return deny_tools(
            grant, running, f"needs a sandbox to keep users apart. {problem}", _SOURCE
        )


def _private_folder(parent: Path) -> Path:
    """Find or make the one workspace in a user's folder.

    Its name is random, so that no other user can guess a path to link to.
    """
    if not (found := sorted(parent.glob("workspace-*"))):
        parent.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=parent.parent) as draft:
            os.mkdir(f"{draft}/workspace-{secrets.token_hex(12)}", 0o700)
            # It fails if another replica was first.
            with suppress(OSError):
                os.rename(draft, parent)
        if not (found := sorted(parent.glob("workspace-*"))):
            raise RemitError(f"Cannot make a workspace in {parent}, which must be empty or absent.")
    return found[0]
