"""The gateway on standard input and output."""

import asyncio
import os
import stat
import sys
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress

from mcp import types
from mcp.server.runner import serve_loop
from mcp.shared.message import SessionMessage

from remit.core.errors import RemitError
from remit.gateway.handlers import Handlers
from remit.gateway.protocol import make_server
from remit.mcp_client.framing import MAX_MESSAGE, MessageStream

# How long requests that came before the end of the input may take to finish.
_LAST_REQUESTS_SECONDS = 2


def claim_stdio() -> tuple[int, int]:
    """Take both streams for the protocol, so that no plugin's `print` can corrupt them."""
    sys.stdout.flush()
    claimed = os.dup(0), os.dup(1)
    with open(os.devnull) as nothing:
        os.dup2(nothing.fileno(), 0)
    os.dup2(2, 1)
    return claimed


class _ClientStream(MessageStream):
    """Holds the end of the input back a moment, so that `echo REQUEST | remit mcp` is answered."""

    def __init__(
        self, reader: asyncio.StreamReader, write: Callable[[bytes], Awaitable[None]]
    ) -> None:
        super().__init__(reader, write)
        self._open: set[object] = set()
        self._first: SessionMessage | None = None

    async def opens_with_handshake(self) -> bool:
        self._first = await anext(self, None)
        return bool(self._first and getattr(self._first.message, "method", "") == "initialize")

    async def send(self, item: SessionMessage, /) -> None:
        await super().send(item)
        if isinstance(item.message, types.JSONRPCResponse | types.JSONRPCError):
            self._open.discard(item.message.id)

    async def __anext__(self) -> SessionMessage:
        if first := self._first:
            self._first = None
            return first
        try:
            item = await super().__anext__()
        except StopAsyncIteration:
            await _wait_until(lambda: not self._open)
            raise
        message = item.message
        if isinstance(message, types.JSONRPCRequest):
            self._open.add(message.id)
        elif getattr(message, "method", "") == "notifications/cancelled":
            cancelled = (getattr(message, "params", None) or {}).get("requestId")
            self._open = {request for request in self._open if request != cancelled}
        return item


async def serve_stdio(handlers: Handlers, streams: tuple[int, int]) -> None:
    """Serve until the input ends. `streams` comes from `claim_stdio`."""
    server = make_server(lambda request: handlers)
    async with _reading(streams[0]) as reader, _writing(streams[1]) as write:
        stream = _ClientStream(reader, write)
        if await stream.opens_with_handshake():
            # `run` serves both kinds of protocol, but passes every message through a second task.
            await serve_loop(server, stream, stream, lifespan_state={})
        else:
            await server.run(stream, stream, server.create_initialization_options())
    if stream.overflowed:
        raise RemitError(f"The client sent a message of more than {MAX_MESSAGE >> 20} MB.")


def _is_pipe(descriptor: int) -> bool:
    mode = os.fstat(descriptor).st_mode
    return stat.S_ISFIFO(mode) or stat.S_ISSOCK(mode)


@asynccontextmanager
async def _reading(descriptor: int) -> AsyncIterator[asyncio.StreamReader]:
    loop, reader = asyncio.get_running_loop(), asyncio.StreamReader()

    def feed() -> bool:
        chunk = b""
        with suppress(OSError):
            chunk = os.read(descriptor, 1 << 16)
        if chunk:
            reader.feed_data(chunk)
        else:
            loop.remove_reader(descriptor)
            reader.feed_eof()
        return bool(chunk)

    if _is_pipe(descriptor) or os.isatty(descriptor):
        loop.add_reader(descriptor, feed)
    else:
        # A file cannot be waited on, and need not be.
        while feed():
            pass
    try:
        yield reader
    finally:
        loop.remove_reader(descriptor)


@asynccontextmanager
async def _writing(descriptor: int) -> AsyncIterator[Callable[[bytes], Awaitable[None]]]:
    with open(descriptor, "wb") as file:
        # A client that stops reading must not stop the event loop, and the signals with it.
        pipe = None
        if _is_pipe(descriptor):
            pipe, _ = await asyncio.get_running_loop().connect_write_pipe(asyncio.Protocol, file)

        async def write(data: bytes) -> None:
            if pipe is None:
                file.write(data)
                file.flush()
            elif not pipe.is_closing():
                pipe.write(data)

        try:
            yield write
            if pipe:
                await _wait_until(lambda: not pipe.get_write_buffer_size())
        finally:
            if pipe and not pipe.is_closing():
                pipe.abort()


async def _wait_until(done: Callable[[], bool]) -> None:
    with suppress(TimeoutError):
        async with asyncio.timeout(_LAST_REQUESTS_SECONDS):
            while not done():
                await asyncio.sleep(0.01)
