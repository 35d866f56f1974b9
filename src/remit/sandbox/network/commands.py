"""The network of a session's confined programs."""

import asyncio
from urllib.parse import urlsplit

from msgspec.structs import replace

from remit.context.session import SessionView
from remit.sandbox import environment
from remit.sandbox.backend import Backend, Launch, Request


class CommandNetwork:
    def __init__(self, session: SessionView, backend: Backend) -> None:
        self._session = session
        self._backend = backend
        self._relays: set[asyncio.Task[None]] = set()

    async def launch(self, request: Request) -> tuple[Launch, dict[str, str]]:
        """Return how to start a program, and the variables that it needs for the network."""
        grant = request.grant
        if grant.no_network or not grant.hosts:
            return self._backend.launch(request), {}
        url = await self._session.egress.proxy_url()
        port = urlsplit(url).port or 0
        launch = self._backend.launch(replace(request, proxy_port=port))
        if launch.listener_fd is not None:
            from remit.sandbox.network.relay import start_relay

            self._relays.add(start_relay(launch.listener_fd, port))
            launch.listener_fd = None
        return launch, environment.proxy_environment(grant, url)

    def next_command(self) -> None:
        """A program that is already running is about to get another command."""

    def explain(self) -> str:
        """Name the connection that was refused during the latest command, or nothing."""
        return ""
