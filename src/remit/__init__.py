"""Run AI agents under profiles. Each name is imported on first use, to keep start-up short."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from remit.app.agent import Agent as Agent
    from remit.app.capabilities import ask_user as ask_user
    from remit.app.capabilities import browser as browser
    from remit.app.capabilities import filesystem as filesystem
    from remit.app.capabilities import knowledge as knowledge
    from remit.app.capabilities import memory as memory
    from remit.app.capabilities import orchestration as orchestration
    from remit.app.capabilities import skills as skills
    from remit.app.capabilities import todo as todo
    from remit.app.capabilities import web as web
    from remit.app.filtering import filter_tools as filter_tools
    from remit.app.subagent_handles import Subagents as Subagents
    from remit.app.subagent_handles import subagent as subagent
    from remit.app.wiring import App as App
    from remit.context.extensions import Call as Call
    from remit.context.extensions import Capability as Capability
    from remit.context.extensions import Plugin as Plugin
    from remit.context.extensions import RequestContext as RequestContext
    from remit.context.session import CallContext as CallContext
    from remit.core.errors import ConfigError as ConfigError
    from remit.core.errors import ModelError as ModelError
    from remit.core.errors import Precondition as Precondition
    from remit.core.errors import Refusal as Refusal
    from remit.core.errors import RemitError as RemitError
    from remit.core.errors import ToolError as ToolError
    from remit.core.events import Approval as Approval
    from remit.core.events import Receipt as Receipt
    from remit.core.events import Result as Result
    from remit.core.messages import Image as Image
    from remit.core.messages import Message as Message
    from remit.core.messages import Text as Text
    from remit.core.patterns import matches as matches
    from remit.core.protocols import Deny as Deny
    from remit.core.tool import Needs as Needs
    from remit.core.tool import Tool as Tool
    from remit.core.tool import ToolResult as ToolResult
    from remit.core.tool import tool as tool
    from remit.policy.decisions import Decision as Decision
    from remit.profiles.profile import Profile as Profile
    from remit.profiles.profile import dynamic_profile as dynamic_profile
    from remit.search import ToolIndex as ToolIndex

_EXPORTS = {
    "app.agent": "Agent",
    "app.capabilities": (
        "ask_user browser filesystem knowledge memory orchestration skills todo web"
    ),
    "app.filtering": "filter_tools",
    "app.subagent_handles": "Subagents subagent",
    "app.wiring": "App",
    "core.errors": "ConfigError ModelError Precondition Refusal RemitError ToolError",
    "core.events": "Approval Receipt Result",
    "context.extensions": "Call Capability Plugin RequestContext",
    "core.messages": "Image Message Text",
    "core.protocols": "Deny",
    "core.patterns": "matches",
    "context.session": "CallContext",
    "core.tool": "Needs Tool ToolResult tool",
    "policy.decisions": "Decision",
    "profiles.profile": "Profile dynamic_profile",
    "search": "ToolIndex",
}
_MODULE_OF = {name: module for module, names in _EXPORTS.items() for name in names.split()}
__all__ = list(_MODULE_OF)

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name not in _MODULE_OF:
            raise AttributeError(f"module 'remit' has no attribute '{name}'")
        return getattr(import_module(f"remit.{_MODULE_OF[name]}"), name)

    def __dir__() -> list[str]:
        return __all__
