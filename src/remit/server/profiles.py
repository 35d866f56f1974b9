"""The routes that describe the served profiles."""

from typing import Annotated

from msgspec import Meta, Struct
from starlette.requests import Request

from remit.context.extensions import RequestContext
from remit.core.calling import call_off_loop
from remit.core.errors import RemitError
from remit.core.tokens import spec_tokens
from remit.policy.decisions import decide_tool
from remit.profiles.profile import Profile
from remit.profiles.resolved import Resolved
from remit.server.access import User
from remit.server.errors import HttpError, describe
from remit.server.hosted import HostedApp
from remit.server.routing import USER, Endpoint
from remit.server.served import Offer
from remit.server.shapes import ProfileView, ToolCost, ToolDecision

_RULES = ("read_only", "no_network", "confirm_writes", "unconfined")


class WhichTool(Struct):
    # An id or a wire name.
    tool: Annotated[str, Meta(min_length=1, max_length=200)]


class Profiles:
    def __init__(self, app: HostedApp) -> None:
        self._app = app

    def endpoints(self) -> list[Endpoint]:
        return [
            Endpoint("GET", "/profiles", self.profiles, list[ProfileView]),
            Endpoint("GET", "/profiles/{name}/explain", self.explain, ToolDecision, WhichTool),
        ]

    async def profiles(self, request: Request) -> list[ProfileView]:
        """List the profiles that this token may use, with their tools as they are served."""
        user = request[USER]
        return [await self._describe(user, offer) for offer in self._app.served.usable(user)]

    async def explain(self, request: Request, asked: WhichTool, name: str) -> ToolDecision:
        """Say which rule gives a profile a tool or keeps it away, and where that is written."""
        profile = self._app.served.choose(request[USER], name).profile
        if not isinstance(profile, Profile):
            raise HttpError(409, f"'{name}' is dynamic, so each request decides its tools.")
        resolved = await self._resolve(request[USER], profile)
        tool = next((each.id for each in resolved.tools if each.name == asked.tool), asked.tool)
        decision = decide_tool(resolved.grant, tool, (each.name for each in resolved.tools))
        source = decision.source
        if (decision.outcome, decision.rule) == ("deny", "tools"):
            # No line leaves the tool out, so name the nearest list that lacks it.
            lineage = reversed(resolved.profile.lineage())
            listing = (each for each in lineage if "tools" in each.origin.lines)
            source = next((each.origin.where("tools") for each in listing), source)
        return ToolDecision(decision.outcome != "deny", decision.reason, decision.rule, source)

    async def _resolve(self, user: User, profile: Profile) -> Resolved:
        context = RequestContext(user=user.name, workspace=self._app.workspace_of(user.name))
        return await self._app.resolve(profile, context)

    async def _describe(self, user: User, offer: Offer) -> ProfileView:
        try:
            if not isinstance(offer.profile, Profile):
                return ProfileView(offer.name, offer.profile.description, dynamic=True)
            resolved = await self._resolve(user, offer.profile)
            costs = await call_off_loop(lambda: [spec_tokens(t.spec) for t in resolved.tools])
        except RemitError as error:
            return ProfileView(offer.name, error=describe(error))
        grant = resolved.grant
        tools = zip(resolved.tools, costs, strict=True)
        return ProfileView(
            offer.name,
            resolved.profile.description,
            rules=[rule for rule in _RULES if getattr(grant, rule)],
            tools=[ToolCost(tool.id, tool.name, sorted(tool.effects), n) for tool, n in tools],
            tokens=sum(costs),
            removed={key: f"{why.reason} ({why.rule})" for key, why in grant.removed.items()},
        )
