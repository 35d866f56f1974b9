"""What reviewing profiles needs of the app."""

from collections.abc import Sequence
from contextlib import AbstractAsyncContextManager
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

from remit.context.session import Services
from remit.engine.session import Session
from remit.policy.limits import Limits
from remit.profiles.library import Library
from remit.profiles.plugins import Extensions
from remit.profiles.resolved import Resolved

if TYPE_CHECKING:
    from remit.mcp_client import McpServers


class ReviewedProject(Services, Protocol):
    workspace: Path
    library: Library
    extensions: Extensions
    warnings: list[str]

    @property
    def mcp_files(self) -> Sequence[Path]: ...

    @property
    def mcp_servers(self) -> McpServers: ...

    def host_limits(self, workspace: str) -> Limits: ...

    async def resolve(self, profile: Any, *, parent: Resolved | None = None) -> Resolved: ...

    def open(self, profile: Resolved, *, menu: bool) -> AbstractAsyncContextManager[Session]: ...
