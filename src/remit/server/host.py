"""`Host`: the ASGI app. It wires the routes together and owns what they share."""

import asyncio
import os
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from typing import Any

from starlette.exceptions import HTTPException
from starlette.middleware.cors import CORSMiddleware
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route, Router
from starlette.types import ASGIApp, Receive, Scope, Send

from remit.context.extensions import Plugin
from remit.core.errors import ConfigError
from remit.core.protocols import Model
from remit.core.tool import Tool
from remit.server.access import Access, Authenticate, User
from remit.server.api import Api
from remit.server.audit import audit_endpoint
from remit.server.changes import Changes
from remit.server.completions import Completions
from remit.server.durable.api import durable_endpoints, schedule_tools
from remit.server.durable.queue import Queue
from remit.server.errors import json_response
from remit.server.guard import Guard
from remit.server.hosted import HostedApp
from remit.server.lazy import Lazy
from remit.server.limits import Limits
from remit.server.mcp_route import McpRoute
from remit.server.page.files import ASSETS, asset, page
from remit.server.page.markdown import MARKDOWN
from remit.server.profiles import Profiles
from remit.server.routing import openapi
from remit.server.runner import Runner
from remit.server.served import Given
from remit.server.sessions import Sessions
from remit.store import sqlite_path

type Place = str | os.PathLike[str]


class Host:
    """Serve profiles. Run it with any ASGI server, or mount it and enter `lifespan`.

    Args:
        profiles: Names, paths, `Profile` objects, or functions from a request to one. Omitted:
            every profile found, except those that act on the host.
        model: For every run. Omitted, it is each profile's own, else the default.
        token: The owner's, who works in `workspace`. The default is `REMIT_TOKEN`.
        tokens: From a token to its user, who works in a folder of their own under `workspaces`.
        authenticate: From any other token to its user, or to `None`.
        database: A SQLite file or a PostgreSQL address.
        hosts: Names that the `Host` header may have, besides loopback's.
        origins: Other sites whose pages may call the API.
        allow_tools: Desktop and process tools that profiles may have without listing them.
        hide: Files that no agent may read, such as the one that holds the tokens.
        durable: Offer `/runs` and schedules. DBOS allows one such host in a process.
    """

    def __init__(
        self,
        profiles: Sequence[Given] = (),
        model: str | Model | None = None,
        *,
        token: str | None = None,
        tokens: Mapping[str, User] | None = None,
        authenticate: Authenticate | None = None,
        workspace: Place | None = None,
        workspaces: Place | None = None,
        database: str | None = None,
        tools: Sequence[Tool] = (),
        plugins: Sequence[Plugin] = (),
        mcp_configs: Sequence[Place] = (),
        hosts: Sequence[str] = (),
        origins: Sequence[str] = (),
        allow_tools: Sequence[str] = (),
        hide: Sequence[Place] = (),
        limits: Limits | None = None,
        durable: bool = True,
    ) -> None:
        token = token or os.environ.get("REMIT_TOKEN", "").strip() or None
        if not (token or tokens or authenticate):
            raise ConfigError("A host needs `token`, `tokens`, `authenticate` or REMIT_TOKEN.")
        for given, kind in ((tools, Tool), (plugins, Plugin)):
            if not all(isinstance(each, kind) for each in given):
                raise ConfigError(f"`{kind.__name__.lower()}s` takes {kind.__name__} objects.")
        limits = limits or Limits()
        access = Access(token, tokens or {}, authenticate, hosts, origins)
        app = self.app = HostedApp(
            workspace, mcp_configs=mcp_configs, extensions=[*tools, *plugins], database=database
        )
        app.host(profiles, workspaces, allow_tools, hide)
        if tokens or authenticate:
            app.check_workspaces()
        self._runner = Runner(app, model, limits)
        self._mcp = McpRoute(self._runner)
        self._relay = self._queue = None
        if sqlite_path(app.settings) is None:
            from remit.server.relay import Relay

            self._relay = Relay(app.settings.database or "", self._runner)
        self._endpoints = Api(self._runner, self._relay).endpoints()
        self._endpoints += [*Profiles(app).endpoints(), MARKDOWN]
        self._endpoints += Completions(self._runner).endpoints()
        if durable:
            self._queue = Queue(self._runner, access)
            self._endpoints += durable_endpoints(self._queue)
            app.given += (added := schedule_tools(self._queue))
            app.extensions.add(added)
        self._endpoints += Sessions(self._runner, self._queue).endpoints()
        self._endpoints += [*Changes(self._runner).endpoints(), audit_endpoint(self._runner)]
        self._life = Lazy(self._open)
        self._asgi = self._assemble(access, limits, origins)

    def _assemble(self, access: Access, limits: Limits, origins: Sequence[str]) -> ASGIApp:
        routes = [endpoint.route() for endpoint in self._endpoints]
        routes += [Route("/", page), Route("/openapi.json", self._openapi)]
        routes += [Route(path, asset) for path in ASSETS]
        routes.append(Route("/mcp/{profile}", self._mcp))
        self._router = Router(routes, default=_not_found, lifespan=self.lifespan)
        public = {endpoint.path for endpoint in self._endpoints if endpoint.public} | set(ASSETS)
        guard = Guard(self._router, access, limits, public, self._life.get)
        if not origins:
            return guard
        return CORSMiddleware(guard, origins, ["*"], ["*"], expose_headers=["Mcp-Session-Id"])

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            await self._router(scope, receive, send)
        elif scope["type"] == "http":
            # With `app` set, the router raises its errors, so they get the API's shape.
            await self._asgi({**scope, "app": self}, receive, send)
        else:
            await send({"type": "websocket.close"})

    async def _openapi(self, request: Request) -> Response:
        return json_response(openapi(self._endpoints, request.scope.get("root_path", "")))

    @asynccontextmanager
    async def lifespan(self, _: Any = None) -> AsyncIterator[None]:
        """Start at once and stop cleanly. A mounted app gets no lifespan from its parent, so
        without this the host starts at its first request and stops with the process."""
        async with self._life.available():
            await self._life.get()
            yield

    @asynccontextmanager
    async def _open(self) -> AsyncIterator[None]:
        async with self.app, AsyncExitStack() as stack:
            await self.app.store.ping()
            stack.push_async_callback(self._runner.aclose)
            if self._relay:
                listening = asyncio.create_task(self._relay.listen())
                stack.push_async_callback(asyncio.wait, [listening])
                stack.callback(listening.cancel)
            if self._queue:
                await stack.enter_async_context(self._queue.running())
            # Requests get their answers first, since DBOS can be slow to stop.
            stack.push_async_callback(self._runner.cancel_all)
            async with self._mcp.gateway.available():
                yield

    async def aclose(self) -> None:
        """Cancel the runs in progress, and close every session. Durable runs go on elsewhere."""
        await self._life.aclose()


async def _not_found(scope: Scope, receive: Receive, send: Send) -> None:
    raise HTTPException(404, "There is no such route. /openapi.json lists them.")
