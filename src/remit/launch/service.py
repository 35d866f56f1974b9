"""The one port that a launched agent can reach: the gateway at `/mcp`, and the model proxy."""

import hmac
import socket
from collections.abc import Mapping

from mcp.server.streamable_http_manager import StreamableHTTPSessionManager
from starlette.requests import Request
from starlette.types import Receive, Scope, Send

from remit.app import App
from remit.engine.session import Session
from remit.gateway.handlers import Handlers
from remit.gateway.listener import serve_http
from remit.gateway.protocol import make_server
from remit.launch.proxy.budget import Budget
from remit.launch.proxy.forward import KEY_HEADERS, ModelProxy, error_reply
from remit.launch.proxy.upstream import Upstream
from remit.mcp_client.framing import MAX_MESSAGE


async def serve(
    app: App,
    session: Session,
    listener: socket.socket,
    token: str,
    upstreams: Mapping[str, Upstream],
    budget: Budget,
    *,
    with_prompt: bool,
) -> None:
    """Serve until cancelled. Without `with_prompt`, the agent has the prompt from elsewhere."""
    proxy = ModelProxy(session, upstreams, budget)
    async with Handlers.attached(app, session) as handlers:
        if not with_prompt:
            handlers.instructions = ""
        gateway = StreamableHTTPSessionManager(
            make_server(lambda request: handlers), max_request_body_size=MAX_MESSAGE
        )

        async def route(scope: Scope, receive: Receive, send: Send) -> None:
            request = Request(scope, receive)
            if not _has_token(request, token):
                await error_reply("this port is the launched agent's.", 403)(scope, receive, send)
            elif scope["path"] == "/mcp":
                await gateway.handle_request(scope, receive, send)
            else:
                await proxy.serve(request, send)

        await serve_http(route, gateway.run(), listener, lambda: None)


def _has_token(request: Request, token: str) -> bool:
    shown = (request.headers.get(name, "").removeprefix("Bearer ") for name in KEY_HEADERS)
    return any(hmac.compare_digest(each.encode(), token.encode()) for each in shown)
