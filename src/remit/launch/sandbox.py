"""The sandbox of a launched agent's own process, which is not that of the profile's commands.

The agent needs none of the workspace, since its tools run outside. So it gets none: a tool, a hook
or a setting of its own finds nothing to read or change, whatever the agent's version.
"""

import errno
import os
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from msgspec.structs import replace

from remit.core.errors import Refusal
from remit.core.settings import SandboxSettings, Settings
from remit.policy.environment import is_provider_key
from remit.policy.grant import Grant, passes
from remit.policy.granting import narrow
from remit.policy.limits import BUILT_IN, NO_PERMISSIONS, Allowlist
from remit.sandbox.backend import Launch, Request
from remit.sandbox.broker.policy import SocketPolicy
from remit.sandbox.choose import choose
from remit.sandbox.environment import base_environment
from remit.sandbox.layout import Planner
from remit.sandbox.local import PlainSandbox

SOURCE = "remit launch"
# The broker leads this port to Remit's real one, so launches that share a home share its settings.
PORT_INSIDE = 47365
# Programs tell from these what the terminal can show.
_TERMINAL = (
    *("TERM_PROGRAM", "TERM_PROGRAM_VERSION", "VTE_VERSION", "KITTY_WINDOW_ID", "WT_SESSION"),
    *("COLORFGBG", "FORCE_COLOR", "CLICOLOR", "CLICOLOR_FORCE"),
)


class AgentSandbox(PlainSandbox):
    """It shows the system, the agent's installation and its instruction files, and one port."""

    def __init__(
        self,
        profile: Grant,
        settings: Settings,
        installation: str,
        instructions: Iterable[str],
        port: int,
    ) -> None:
        grant = _for_agent(profile, [installation, *_instruction_files(profile, instructions)])
        self._planner = Planner(grant, settings.sandbox, settings.folders.listings)
        self._planner.show([installation])
        backend, why_not = choose(grant, settings, self._planner)
        if not backend:
            raise Refusal(f"no agent can be launched. {why_not}", "sandbox", BUILT_IN)
        super().__init__(grant)
        self.name = backend.name
        self._supervised = backend.supervised
        self._backend = backend
        self._settings = settings.sandbox
        self._port = port
        self.url = f"http://127.0.0.1:{PORT_INSIDE if backend.brokers else port}"
        # The agent's home and login, which are hidden from the profile and so from `grant` too.
        self.writable: list[str] = []
        self.readable: list[str] = []
        # Where the agent starts.
        self.folder = grant.workspace
        for name in ("home", "tmp"):
            (self.scratch / name).mkdir()

    def sees_any(self, names: Sequence[str]) -> bool:
        """Only bubblewrap takes the project's files out of view. The others just deny them."""
        workspace = Path(self._grant.workspace)
        folders = [workspace, *(each for each in workspace.parents if each != Path.home())]
        paths = (folder / name for folder in folders for name in names)
        return self.name != "bubblewrap" and any(map(os.path.lexists, paths))

    async def _prepare(self, argv: Sequence[str], cwd: str) -> tuple[Launch, dict[str, str]]:
        planned = self._planner.layout()
        layout = replace(
            planned,
            caches={},
            readable=[*planned.readable, *self.readable, *self.writable],
            writable=self.writable,
            discardable=[],
        )
        request = Request(
            argv=argv,
            cwd=cwd,
            grant=self._grant,
            layout=layout,
            scratch=str(self.scratch),
            memory_mb=self._settings.memory_mb,
            processes=self._settings.processes,
            ports=[self._port],
            sockets=SocketPolicy(route=self._route),
        )
        env = base_environment(self._grant, SandboxSettings(), self.scratch, os.environ)
        return self._backend.launch(request), env | users_variables(["PATH", *_TERMINAL])

    def _route(self, address: str, port: int, _: Callable[[], bool]) -> tuple[str, int]:
        if (address, port) != ("127.0.0.1", PORT_INSIDE):
            raise OSError(errno.EACCES, "The connection is not allowed")
        return address, self._port

    def _clean_up(self) -> None:
        super()._clean_up()
        self._planner.close()


def users_variables(names: Iterable[str]) -> dict[str, str]:
    return {n: os.environ[n] for n in names if n in os.environ and not is_provider_key(n)}


def _for_agent(profile: Grant, readable: Iterable[str]) -> Grant:
    limits = replace(
        NO_PERMISSIONS,
        read_only=SOURCE,
        paths_limited=SOURCE,
        read=(Allowlist(tuple(map(profile.relative, readable)), SOURCE),),
        hosts=(Allowlist((), SOURCE),),
    )
    return narrow(profile, limits)


def _instruction_files(profile: Grant, names: Iterable[str]) -> Iterable[str]:
    """Those that the profile would let the model read with no question."""
    if "tool::file_read" not in profile.tools or profile.rules_by_tool.get("tool::file_read"):
        return
    for name in names:
        real = profile.real_path(name)
        # A cloned project can make the name a link to a file of secrets.
        if real.endswith(".md") and os.path.isfile(real) and passes(profile.check_read, real):
            yield profile.absolute(name)
