"""Listen on a port and run an ASGI app there, for `remit mcp --http` and `remit serve`."""

import asyncio
import gc
import resource
import socket
from collections.abc import Callable, Iterator
from contextlib import AbstractAsyncContextManager, contextmanager, suppress

import uvicorn
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from remit.core.errors import ConfigError

# A stream takes two descriptors, and the usual soft limit is 1,024.
_DESCRIPTORS = 16384


def bind(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family)
    except OSError as error:
        raise ConfigError(f"Cannot listen on {host} port {port}: {error.strerror}.") from None
    # Accepted sockets inherit this. Without it each small reply waits 40 ms for an ACK.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def base_url(host: str, port: int) -> str:
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


class _EmbeddedServer(uvicorn.Server):
    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        """Signals stay with the caller, who must close the servers before the process ends."""
        yield


def _stoppable(app: ASGIApp) -> ASGIApp:
    """uvicorn cancels the requests that outlast a stop, and would log each as a crash."""

    async def stoppable(scope: Scope, receive: Receive, send: Send) -> None:
        answering = False

        async def noting(message: Message) -> None:
            nonlocal answering
            answering = True
            await send(message)

        try:
            await app(scope, receive, noting)
        except asyncio.CancelledError:
            if not answering:
                error = {"message": "The server is stopping.", "type": "service_unavailable"}
                await JSONResponse({"error": error}, 503)(scope, receive, send)

    return stoppable


async def serve_http(
    app: ASGIApp,
    lifespan: AbstractAsyncContextManager[object],
    listener: socket.socket,
    announce: Callable[[], None],
) -> None:
    """Serve until cancelled. Leaving `lifespan` ends the open streams, so the stop is quick."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError, OSError):
        wanted = _DESCRIPTORS if hard == resource.RLIM_INFINITY else min(_DESCRIPTORS, hard)
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, wanted), hard))
    config = uvicorn.Config(
        _stoppable(app),
        lifespan="off",
        ws="none",
        log_config=None,
        access_log=False,
        server_header=False,
        # Longer than a proxy's own, or it would send a request on a connection that is closing.
        timeout_keep_alive=75,
        timeout_graceful_shutdown=2,
    )
    server, serving = _EmbeddedServer(config), None
    try:
        async with lifespan:
            # What is loaded by now stays, so collections need not walk it.
            gc.freeze()
            serving = asyncio.create_task(server.serve([listener]))
            announce()
            try:
                await asyncio.shield(serving)
            finally:
                server.should_exit = True
    finally:
        if serving:
            await serving
