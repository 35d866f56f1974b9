"""`/mcp/{profile}`. The SDK is slow to import, so the gateway starts when a client first comes."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from importlib import import_module
from typing import TYPE_CHECKING

from starlette.types import Receive, Scope, Send

from remit.core.calling import call_off_loop
from remit.server.lazy import Lazy
from remit.server.routing import USER
from remit.server.runner import Runner

if TYPE_CHECKING:
    from remit.gateway.http import HttpGateway


class McpRoute:
    def __init__(self, runner: Runner) -> None:
        self._runner = runner
        self.gateway = Lazy(self._open)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        user = scope[USER]
        offer = self._runner.app.served.choose(user, scope["path_params"]["profile"])
        gateway = await self.gateway.get()
        await gateway.handle(scope, receive, send, profile=offer.profile, user=user.name)

    @asynccontextmanager
    async def _open(self) -> AsyncIterator[HttpGateway]:
        await call_off_loop(import_module, "remit.gateway.http")
        from remit.gateway.handlers import GatewayOptions
        from remit.gateway.http import HttpGateway

        runner, limits = self._runner, self._runner.limits
        options = GatewayOptions(
            answer_seconds=limits.answer_seconds, slot=runner.slots.take, model=runner.model
        )
        async with HttpGateway(runner.app, options, limits.idle_seconds).run() as gateway:
            yield gateway
