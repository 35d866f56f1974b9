"""What children need of the app that opens their sessions."""

from collections.abc import Sequence
from contextlib import AbstractAsyncContextManager
from pathlib import Path
from typing import Any, Protocol

from remit.context.extensions import RequestContext
from remit.core.protocols import Model
from remit.core.settings import Settings
from remit.engine.session import Session
from remit.profiles.library import Library
from remit.profiles.plugins import Extensions
from remit.profiles.profile import Profile
from remit.profiles.resolved import Resolved


class Opener(Protocol):
    settings: Settings
    workspace: Path
    library: Library
    extensions: Extensions
    # The extensions that were given as objects, which another process cannot load.
    given: list[Any]
    # Of the plugin and MCP files, which another process must find unchanged.
    digests: dict[str, str]

    @property
    def mcp_files(self) -> Sequence[Path]: ...

    def model(self, chosen: str | Model | None, profile: Profile | None = None) -> Model: ...

    def name_of(self, model: Model) -> str | None: ...

    async def resolve(
        self, profile: Any, request: RequestContext | None = None, parent: Resolved | None = None
    ) -> Resolved: ...

    def converse(
        self, profile: Resolved, **options: Any
    ) -> AbstractAsyncContextManager[Session]: ...
