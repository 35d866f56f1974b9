"""A part of the host that starts when it is first needed, and stops with the host."""

import asyncio
import contextvars
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager

from remit.server.errors import HttpError


class Lazy[T]:
    """It opens and closes in a task of its own, which outlives the request that started it."""

    def __init__(self, open_it: Callable[[], AbstractAsyncContextManager[T]]) -> None:
        self._open_it = open_it
        self._life: asyncio.Task[None] | None = None
        self._closed = False

    async def get(self) -> T:
        if self._closed:
            raise HttpError(503, "The server is stopping.")
        if self._life is None:
            self._opened: asyncio.Future[T] = asyncio.get_running_loop().create_future()
            self._stopping = asyncio.Event()
            self._life = asyncio.create_task(self._live(), context=contextvars.Context())
        return await asyncio.shield(self._opened)

    async def _live(self) -> None:
        async with AsyncExitStack() as stack:
            try:
                self._opened.set_result(await stack.enter_async_context(self._open_it()))
            except Exception as error:
                # The next request tries again, since the database may be up by then.
                self._life = None
                self._opened.set_exception(error)
            else:
                await self._stopping.wait()

    @asynccontextmanager
    async def available(self) -> AsyncIterator[None]:
        """Let it start, also after an earlier close, and close it at the end."""
        self._closed = False
        try:
            yield
        finally:
            await self.aclose()

    async def aclose(self) -> None:
        self._closed = True
        if life := self._life:
            self._life = None
            self._stopping.set()
            await life
