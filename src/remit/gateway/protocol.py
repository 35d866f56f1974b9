"""The SDK's server, with each request routed to a `Handlers`."""

from collections.abc import Awaitable, Callable
from importlib.metadata import version
from typing import Any

from mcp import types
from mcp.server import Server

from remit.gateway.calls import Request
from remit.gateway.handlers import Handlers
from remit.gateway.relay import METHODS


def make_server(handlers_of: Callable[[Request], Handlers]) -> Server[Any]:
    async def list_tools(request: Request, params: object) -> types.ListToolsResult:
        return types.ListToolsResult(tools=[])

    async def call_tool(request: Request, params: types.CallToolRequestParams) -> Any:
        return await handlers_of(request).call(request, params)

    async def relay(request: Request, params: object) -> Any:
        return await handlers_of(request).relay.handle(request)

    async def fill_in(ctx: Request, call_next: Callable[[Request], Awaitable[Any]]) -> Any:
        """Add what belongs to the session. The list is built once, not checked at each request."""
        result = await call_next(ctx)
        if ctx.method == "tools/list":
            result["tools"] = handlers_of(ctx).list_tools()
        elif ctx.method in ("initialize", "server/discover"):
            handlers = handlers_of(ctx)
            result["instructions"] = handlers.instructions
            # A session's tools never change.
            result["capabilities"] = {"tools": {"listChanged": False}} | handlers.relay.capabilities
        return result

    server: Server[Any] = Server(
        "remit",
        version=version("remit"),
        on_list_tools=list_tools,
        on_call_tool=call_tool,
        # The gate judges the arguments, and nothing here is routed by `Mcp-Param` headers.
        get_tool_input_schema=lambda name: None,
    )
    for method in METHODS:
        # The SDK checks the parameters against the protocol, whatever type is given here.
        server.add_request_handler(method, types.RequestParams, relay)
    # This replaces the SDK's tracing middleware too.
    server.middleware[:] = [fill_in]
    return server
