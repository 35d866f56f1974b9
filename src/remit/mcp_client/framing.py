"""MCP's stdio framing, one message a line, as the pair of streams that the SDK drives.

The SDK's own stdio transports cannot start a program in a sandbox, and cost a thread hop a line.
"""

import json
from asyncio import StreamReader
from collections import deque
from collections.abc import Awaitable, Callable
from typing import Any, Self

import anyio
from mcp import types
from mcp.shared.message import SessionMessage
from pydantic_core import from_json

MAX_MESSAGE = 64 * 1024 * 1024


class MessageStream:
    """Both the read stream and the write stream. Its owner closes the pipes."""

    def __init__(self, reader: StreamReader, write: Callable[[bytes], Awaitable[None]]) -> None:
        self._reader = reader
        self._write = write
        self._lines: deque[bytearray] = deque()
        self._rest = bytearray()
        self.overflowed = False
        self.on_close: Callable[[], None] = lambda: None
        # Sees each message first. If it returns true, the SDK does not get the message.
        self.intercept: Callable[[dict[str, Any]], bool] = lambda document: False

    async def send(self, item: SessionMessage, /) -> None:
        text = item.message.model_dump_json(by_alias=True, exclude_unset=True)
        try:
            await self._write(text.encode() + b"\n")
        except OSError:
            raise anyio.BrokenResourceError from None

    async def __anext__(self) -> SessionMessage:
        while (line := await self._next_line()) is not None:
            text = line.decode(errors="replace")
            try:
                # `validate_json` would convert the whole line once for each kind of message.
                document = from_json(text)
                if isinstance(document, dict) and self.intercept(document):
                    continue
                message = types.jsonrpc_message_adapter.validate_python(document, by_name=False)
            except ValueError:
                if failure := await self._reject(text):
                    return failure
            else:
                return SessionMessage(message)
        raise StopAsyncIteration

    async def _next_line(self) -> bytearray | None:
        while not self._lines:
            chunk = await self._reader.read(1 << 20)
            if not chunk:
                last, self._rest = self._rest, bytearray()
                return last or None
            self._rest += chunk
            if len(self._rest) > MAX_MESSAGE:
                self.overflowed = True
                return None
            if b"\n" in chunk:
                *lines, self._rest = self._rest.split(b"\n")
                self._lines.extend(lines)
        return self._lines.popleft()

    async def _reject(self, text: str) -> SessionMessage | None:
        """Fail the request that a bad line belongs to. Stray text, such as a banner, has none."""
        try:
            document = json.loads(text)
            error = types.ErrorData(code=types.INVALID_REQUEST, message="Malformed message")
            reply = types.JSONRPCError(jsonrpc="2.0", id=document["id"], error=error)
            if "method" in document:
                await self.send(SessionMessage(reply))
            elif "jsonrpc" in document:
                return SessionMessage(reply)
        except ValueError, LookupError, TypeError, RecursionError, anyio.BrokenResourceError:
            pass
        return None

    async def receive(self) -> SessionMessage:
        try:
            return await self.__anext__()
        except StopAsyncIteration:
            raise anyio.EndOfStream from None

    def __aiter__(self) -> Self:
        return self

    async def aclose(self) -> None:
        pass

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *error: object) -> None:
        self.on_close()
