"""Relay what is not a tool between a client and the profile's servers, each message by the gate."""

import itertools
import logging
from collections.abc import Awaitable, Callable
from functools import partial

from mcp import types
from mcp.shared.exceptions import MCPError
from mcp.shared.subscriptions import ResourceUpdated, event_from_wire

from remit.core.errors import ToolError
from remit.core.tool import RELAY, ToolResult
from remit.gateway.calls import ELICITATION, Calls, Request
from remit.gateway.notifications import Notifications
from remit.mcp_client.relay import FEATURES, LISTS, TO_CLIENT, Relayed, relay_id
from remit.mcp_client.results import Json
from remit.policy.grant import Grant

logger = logging.getLogger("remit.gateway")

# Each method that is relayed, with the features of which the profile must grant one.
METHODS = {
    **{method: (method.partition("/")[0],) for method in LISTS},
    **{f"resources/{verb}": ("resources",) for verb in ("read", "subscribe", "unsubscribe")},
    "prompts/get": ("prompts",),
    "completion/complete": ("resources", "prompts"),
    "subscriptions/listen": ("resources", "prompts"),
    "logging/setLevel": ("logging",),
}
# Remit does not declare these to servers. The first would give one the client's conversation.
_NOT_SAMPLED = ("includeContext", "tools", "toolChoice")

# From a tool's id, its arguments and a call's id.
type Invoke = Callable[[str, Json, str], Awaitable[ToolResult]]


class Relay:
    def __init__(self, grant: Grant, invoke: Invoke, calls: Calls) -> None:
        self._invoke = invoke
        self._calls = calls
        self._ids = itertools.count(1)
        self._notifications = Notifications()
        granted = [tool_id.split("::") for tool_id in grant.tools if RELAY in tool_id]
        # For each feature, the servers that have it.
        self.servers = {f: [parts[1] for parts in granted if parts[-1] == f] for f in FEATURES}
        # The server of each listed resource and template, and of each prompt by its new name.
        self._owners: dict[str, dict[str, str]] = {method: {} for method in LISTS}
        self._subscribed: set[tuple[str, str]] = set()

    @property
    def capabilities(self) -> Json:
        offers: Json = {}
        if self.servers["resources"]:
            offers |= {"resources": {"subscribe": True, "listChanged": True}, "completions": {}}
        if self.servers["prompts"]:
            offers |= {"prompts": {"listChanged": True}, "completions": {}}
        return offers | ({"logging": {}} if self.servers["logging"] else {})

    async def handle(self, request: Request) -> Json:
        method, params = request.method, dict(request.params or {})
        if not any(self.servers[feature] for feature in METHODS[method]):
            needed = relay_id("SERVER", METHODS[method][0])
            raise MCPError(types.METHOD_NOT_FOUND, f"The profile grants no `{needed}`.")
        subscriber = self._notifications.subscriber(request)
        if method == "logging/setLevel":
            subscriber.level = params["level"]
            return {}
        if method == "resources/unsubscribe":
            # The server's subscription stays, as the session's other clients may share it.
            subscriber.uris.discard(params["uri"])
            return {}
        try:
            result = await self._calls.serve(request, partial(self._answer, method, params))
        except ToolError as error:
            raise MCPError(types.INVALID_PARAMS, str(error)) from None
        if method == "resources/subscribe":
            subscriber.uris.add(params["uri"])
        elif method == "subscriptions/listen":
            wanted = types.SubscriptionsListenRequestParams.model_validate(params)
            wanted.notifications.tools_list_changed = None
            ended = await self._notifications.listen(request, wanted)
            return ended.model_dump(by_alias=True, exclude_none=True)
        return result

    async def _answer(self, method: str, params: Json, call_id: str) -> Json:
        # The next request may be refused, so no answer is to be reused.
        complete = {"resultType": "complete", "ttlMs": 0, "cacheScope": "private"}
        if method in LISTS:
            return await self._list(method, call_id) | complete
        if method == "subscriptions/listen":
            for uri in params["notifications"].get("resourceSubscriptions") or ():
                await self._answer("resources/subscribe", {"uri": uri}, call_id)
            return {}
        subject = params["ref"] if method == "completion/complete" else params
        asked = {k: v for k, v in params.items() if k in ("arguments", "argument", "context")}
        if method == "prompts/get" or subject.get("type") == "ref/prompt":
            server = await self._prompt_owner(subject["name"], call_id)
            feature, asked["name"] = "prompts", subject["name"].removeprefix(f"{server}_")
        else:
            server = await self._resource_owner(subject["uri"], call_id)
            feature, asked["uri"] = "resources", subject["uri"]
        result = await self._pass(server, feature, {"method": method, **asked}, call_id)
        if method == "resources/subscribe":
            self._subscribed.add((server, subject["uri"]))
            return {}
        return result | complete

    async def _pass(self, server: str, feature: str, message: Json, call_id: str) -> Json:
        return Relayed.unwrap(await self._invoke(relay_id(server, feature), message, call_id))

    async def _list(self, method: str, call_id: str) -> Json:
        """Join the servers' lists. One that fails is left out, unless all do."""
        (feature,), (field, key) = METHODS[method], LISTS[method]
        items, failures = [], []
        owners: dict[str, str] = {}
        for server in self.servers[feature]:
            try:
                listed = await self._pass(server, feature, {"method": method}, call_id)
            except ToolError as error:
                logger.warning("%s", error)
                failures.append(str(error))
                continue
            for item in listed[field]:
                if feature == "prompts":
                    item["name"] = f"{server}_{item['name']}"
                if item[key] not in owners:
                    owners[item[key]] = server
                    items.append(item)
        if failures and len(failures) == len(self.servers[feature]):
            raise ToolError("\n".join(failures))
        self._owners[method] = owners
        return {field: items}

    async def _prompt_owner(self, name: str, call_id: str) -> str:
        fitting = [server for server in self.servers["prompts"] if name.startswith(f"{server}_")]
        if len(fitting) > 1:
            await self._list("prompts/list", call_id)
            fitting = [s for s in fitting if s == self._owners["prompts/list"].get(name)]
        if not fitting:
            raise ToolError(f"The profile grants no prompt named {name[:100]}.")
        return fitting[0]

    async def _resource_owner(self, uri: str, call_id: str) -> str:
        """The server that lists the address most like this one. No other server learns of it."""
        if len(servers := self.servers["resources"]) == 1:
            return servers[0]
        if uri not in self._owners["resources/list"]:
            await self._list("resources/list", call_id)
            await self._list("resources/templates/list", call_id)
        known = self._owners["resources/templates/list"] | self._owners["resources/list"]
        nearest = max(known, key=lambda k: (_common_length(k, uri), k == uri), default="")
        if not nearest.startswith(f"{uri.partition(':')[0]}:"):
            raise ToolError(f"No server that the profile grants has a resource like {uri[:200]}.")
        return known[nearest]

    def _inner_id(self, call_id: str) -> str:
        return f"{call_id}/{next(self._ids)}"

    async def request(self, server: str, call_id: str, method: str, params: Json) -> Json:
        """Put a server's question, or its request for a model's reply, to the client."""
        asked = {key: value for key, value in params.items() if key not in _NOT_SAMPLED}
        asked = await self._pass(server, TO_CLIENT[method], asked, self._inner_id(call_id))
        if method == ELICITATION:
            # Otherwise a server could pass its question off as one of Remit's approvals.
            asked["message"] = f"The MCP server '{server}' asks: {asked['message']}"
        if not (reply := await self._calls.ask(call_id, method, asked)):
            raise ToolError(f"The client did not answer `{method}`.")
        return reply

    def notify(self, server: str, call_id: str, method: str, params: Json) -> None:
        if method == "notifications/message" and server in self.servers["logging"]:
            self._calls.notify(call_id, partial(self._log, server, call_id, params))
        elif isinstance(event := event_from_wire(method, params), ResourceUpdated):
            if (server, event.uri) in self._subscribed:
                self._notifications.publish(event)
        elif event and server in self.servers.get(method.split("/")[1], ()):
            self._notifications.publish(event)

    async def _log(self, server: str, call_id: str, params: Json, request: Request) -> None:
        if not self._notifications.wants_log(request, params.get("level")):
            return
        name = "/".join(str(part) for part in (server, params.get("logger")) if part)
        message = {"level": params["level"], "logger": name, "data": params.get("data")}
        try:
            message = await self._pass(server, "logging", message, self._inner_id(call_id))
        except ToolError:
            return
        notification = types.LoggingMessageNotification.model_validate({"params": message})
        await request.session.send_notification(notification, request.request_id)


def _common_length(first: str, second: str) -> int:
    return sum(itertools.takewhile(bool, map(str.__eq__, first, second, strict=False)))
