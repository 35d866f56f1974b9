"""The transport to a server at an address."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

import httpx2
from mcp.client._transport import TransportStreams
from mcp.client.oauth import OAuthError
from mcp.client.sse import sse_client
from mcp.client.streamable_http import streamable_http_client

from remit.core.settings import Settings
from remit.mcp_client.config import Server
from remit.mcp_client.framing import MAX_MESSAGE
from remit.mcp_client.oauth import user_auth


class Remote:
    def __init__(self, server: Server, settings: Settings) -> None:
        self._server = server
        self._settings = settings
        # The latest HTTP failure, which the SDK's errors leave out.
        self.status: int | None = None

    @asynccontextmanager
    async def streams(self) -> AsyncIterator[TransportStreams]:
        config = self._server.config
        headers = {name: value.strip() for name, value in config.headers.items()}
        auth = await self._auth()
        if config.type == "sse":
            async with sse_client(
                config.url,
                headers,
                auth=auth,
                sse_read_timeout=86_400,
                max_sse_event_size=MAX_MESSAGE,
            ) as streams:
                yield streams
            return
        async with (
            httpx2.AsyncClient(
                headers=headers,
                auth=auth,
                # Each call has its own time limit.
                timeout=httpx2.Timeout(30, read=None),
                event_hooks={"response": [self._note]},
            ) as http,
            streamable_http_client(
                config.url,
                http_client=http,
                max_sse_event_size=MAX_MESSAGE,
                keep_open_on_network_error=True,
            ) as streams,
        ):
            yield streams

    async def _auth(self) -> httpx2.Auth | None:
        """OAuth, once the user has signed in. It refuses addresses that work well without it."""
        if any(name.lower() == "authorization" for name in self._server.config.headers):
            return None
        if not (self._settings.folders.data / "mcp").exists():
            return None
        auth = user_auth(self._server, self._settings)
        with suppress(OAuthError):
            return auth if await auth.get_tokens() else None
        return None

    async def _note(self, response: httpx2.Response) -> None:
        if response.request.method == "POST":
            self.status = response.status_code if response.status_code >= 300 else None
