"""One side of an intercepted connection, with or without TLS."""

import ssl
from contextlib import suppress

from remit.sandbox.network.dial import Streams

_PIECE = 1 << 18


class Channel:
    """`early` is what has been read from the connection already."""

    def __init__(self, streams: Streams, early: bytes = b"") -> None:
        self._reader, self._writer = streams
        self._early = early

    async def read(self) -> bytes:
        early, self._early = self._early, b""
        return early or await self._reader.read(_PIECE)

    async def write(self, data: bytes) -> None:
        if data:
            self._writer.write(data)
            await self._writer.drain()

    async def finish(self) -> None:
        """Say that no more data will come, if the protocol has a way to."""


class TlsChannel(Channel):
    """The server's side. asyncio's own TLS cannot start once the first bytes have been read."""

    def __init__(self, streams: Streams, early: bytes, context: ssl.SSLContext) -> None:
        super().__init__(streams, early)
        self._incoming, self._outgoing = ssl.MemoryBIO(), ssl.MemoryBIO()
        self._tls = context.wrap_bio(self._incoming, self._outgoing, server_side=True)

    async def read(self) -> bytes:
        while True:
            # The first read also shakes hands.
            with suppress(ssl.SSLWantReadError):
                return self._tls.read(_PIECE)
            await super().write(self._outgoing.read())
            if not (data := await super().read()):
                return b""
            self._incoming.write(data)

    async def write(self, data: bytes) -> None:
        if data:
            self._tls.write(data)
            await super().write(self._outgoing.read())

    async def finish(self) -> None:
        with suppress(ssl.SSLError):
            self._tls.unwrap()
        await super().write(self._outgoing.read())
