"""Count a launched agent's model requests, and hold them to `max_tokens` and `max_cost`."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, nullcontext

from msgspec.structs import replace

from remit.core.calling import call_off_loop
from remit.core.errors import ConfigError, RemitError, Stopped
from remit.core.events import TurnFinished
from remit.core.messages import Usage
from remit.engine.session import Session
from remit.models.prices import ModelInfo, look_up


class Budget:
    def __init__(self, session: Session) -> None:
        # The error that ends the launch, once a cap has refused a request.
        self.stopped: asyncio.Future[RemitError] = asyncio.get_running_loop().create_future()
        self._session = session
        self._prices: dict[tuple[str, str], ModelInfo] = {}
        self._latest_input = 0
        # Requests that ran side by side would all pass the check before any was counted.
        self._turn = asyncio.Lock() if session.budget else nullcontext()

    @asynccontextmanager
    async def request(self, provider: str, model: str) -> AsyncIterator[None]:
        """Raise unless the run may send one more. Call `count` before the block ends."""
        async with self._turn:
            if not self.stopped.done() and (error := await self._refusal(provider, model)):
                self.stopped.set_result(error)
            if self.stopped.done():
                raise RemitError(str(self.stopped.result()))
            yield

    async def count(self, provider: str, model: str, usage: Usage) -> None:
        self._latest_input, cost = usage.input, None
        try:
            cost = (await self._info(provider, model)).cost(usage)
        finally:
            self._session.emit(TurnFinished(replace(usage, cost=cost)))

    async def _refusal(self, provider: str, model: str) -> RemitError | None:
        cap = self._session.grant.cap("max_cost")
        if cap and not (await self._info(provider, model)).prices:
            return ConfigError(
                f"The price of {provider}:{model} is not known, so `max_cost` ({cap.source}) "
                "cannot be kept. Use `max_tokens`."
            )
        # A conversation grows, so the next request is about as long as the last.
        reason = self._session.run.spent(self._latest_input)
        return Stopped(f"Stopped: {reason}.") if reason else None

    async def _info(self, provider: str, model: str) -> ModelInfo:
        if (provider, model) not in self._prices:
            cache = self._session.services.settings.folders.cache
            self._prices[provider, model] = await call_off_loop(look_up, provider, model, cache)
        return self._prices[provider, model]
