"""All that a session needs from a profile: its grant, its tools and its hooks."""

from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from remit.context.extensions import Capability, ContextProvider, Plugin
from remit.core.tool import Tool
from remit.policy.grant import Grant
from remit.profiles.profile import Profile


class Resolved(Struct, frozen=True):
    profile: Profile
    grant: Grant
    tools: list[Tool]
    # Those that came as objects with this profile or an ancestor agent's.
    profile_tools: list[Tool]
    plugins: list[Plugin]
    capabilities: list[Capability]
    # The built-in families behind `tools`.
    families: list[str]
    warnings: list[str]

    @property
    def run_defaults(self) -> dict[str, Any]:
        """The lineage's settings for a run, as arguments for a `Profile`."""
        inherited = self.profile.inherited
        return {
            "max_turns": next(inherited("max_turns"), None),
            "tool_budget": next(inherited("tool_budget"), None),
            "model_settings": self.profile.chosen_model_settings,
            "pin": [pattern for pin in inherited("pin") for pattern in pin],
        }

    @property
    def context(self) -> list[str | ContextProvider]:
        bundled = [each for bundle in self.capabilities for each in bundle.context]
        return bundled + [each for profile in self.profile.lineage() for each in profile.context]

    @property
    def system_prompt(self) -> str:
        return "\n\n".join(filter(None, (each.system_prompt for each in self.profile.lineage())))

    @property
    def own_sandbox(self) -> Capability | None:
        """The capability that brings a sandbox in place of Remit's."""
        return next((bundle for bundle in reversed(self.capabilities) if bundle.sandbox), None)

    def with_grant(self, grant: Grant) -> Resolved:
        return replace(self, grant=grant, tools=[t for t in self.tools if t.id in grant.tools])
