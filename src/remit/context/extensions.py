"""What users plug in: hooks, context providers and capabilities."""

from collections.abc import Awaitable, Callable, Sequence
from typing import Any

from msgspec import Struct

from remit.context.session import CallContext, SessionView
from remit.core.protocols import Sandbox
from remit.core.tool import Tool, ToolResult


class RequestContext(Struct, frozen=True, kw_only=True):
    """What a dynamic profile or a context provider knows of a request."""

    user: str
    workspace: str
    session_id: str = ""
    message: str = ""
    # The caller's own object.
    context: Any = {}


# Returns text for the system prompt.
type ContextProvider = Callable[[RequestContext], str | Awaitable[str | None] | None]


class Call(Struct, frozen=True):
    """A tool call as a hook sees it."""

    tool: Tool
    arguments: dict[str, Any]
    context: CallContext


class Plugin:
    """Subclass this and override either hook, as `def` or `async def`. A hook that raises
    fails the call."""

    def overrides(self, hook: str) -> bool:
        return getattr(getattr(self, hook), "__func__", None) is not getattr(Plugin, hook)

    def before_tool_call(self, call: Call) -> Any:
        """Return new arguments, a `Deny`, or `None` to go on."""

    def after_tool_call(self, call: Call, result: ToolResult) -> Any:
        """Return another result, or `None` to keep this one."""


class Capability(Struct, frozen=True, kw_only=True):
    """A bundle of tools, context and clean-up, for `Profile(capabilities=[...])`."""

    name: str
    tools: Sequence[str | Tool] = ()
    context: Sequence[str | ContextProvider] = ()
    # Runs when each session ends.
    cleanup: Callable[[SessionView], Any] | None = None
    # Folders that the profile's file tools and commands are limited to.
    read: Sequence[str] | None = None
    write: Sequence[str] | None = None
    # Folders that its own tools read. They join the profile's `read` list, if it has one.
    also_read: Sequence[str] = ()
    # Makes the session's sandbox, in place of Remit's own.
    sandbox: Callable[[SessionView], Sandbox] | None = None
