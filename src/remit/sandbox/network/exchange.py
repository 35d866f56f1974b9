"""Relay HTTP/1.1 to one host, with real values in the requests' headers and none in the answers."""

import asyncio
import base64
import re
import zlib
from collections.abc import Awaitable, Callable, Collection
from contextlib import suppress

import h11

from remit.core.errors import Refusal, ToolError
from remit.masking.masker import Masker
from remit.policy.limits import BUILT_IN
from remit.sandbox.network.addresses import canonical_host
from remit.sandbox.network.channel import Channel

# The answer must stay readable here, so it comes in no other protocol and with no compression.
_NOT_SENT = (b"accept-encoding", b"upgrade", b"http2-settings")
_PIECE = 1 << 18


class Peer:
    def __init__(self, role: type[h11.CLIENT | h11.SERVER], channel: Channel) -> None:
        self.http = h11.Connection(role, max_incomplete_event_size=_PIECE)
        self._channel = channel

    async def receive(self) -> object:
        while (event := self.http.next_event()) is h11.NEED_DATA:
            self.http.receive_data(await self._channel.read())
        return event

    async def send(self, event: h11.Event) -> None:
        await self._channel.write(self.http.send(event) or b"")

    @property
    def is_reusable(self) -> bool:
        return self.http.our_state is self.http.their_state is h11.DONE


class Exchange:
    """`values` may go to `host`. `masker` knows all the session's `secrets`, and no other value."""

    def __init__(self, host: str, values: Collection[bytes], masker: Masker) -> None:
        self._host = host
        self._values = values
        self._masker = masker

    async def serve(self, channel: Channel, connect: Callable[[], Awaitable[Channel]]) -> None:
        """A redirect goes back to the program, whose next request is judged by its own host."""
        client, server = Peer(h11.SERVER, channel), None
        try:
            while isinstance(request := await client.receive(), h11.Request):
                swapped = self._swapped(request)
                server = server or Peer(h11.CLIENT, await connect())
                await server.send(swapped)
                sending = asyncio.create_task(_send_body(client, server))
                try:
                    await self._answer(server, client, request.method)
                finally:
                    sending.cancel()
                if not (client.is_reusable and server.is_reusable):
                    break
                client.http.start_next_cycle()
                server.http.start_next_cycle()
        except (ToolError, h11.ProtocolError, zlib.error) as error:
            if client.http.our_state not in (h11.IDLE, h11.SEND_RESPONSE):
                return
            # A server may close a connection that lay idle, and the program then tries again.
            if not (isinstance(error, h11.RemoteProtocolError) and _was_idle(server)):
                await self._fail(client, error)
        await channel.finish()

    def _swapped(self, request: h11.Request) -> h11.Request:
        """Only headers get a value. In a path or a body, it could end up in a public comment."""
        named = dict(request.headers).get(b"host", b"").decode("latin-1")
        is_own = named and canonical_host(re.sub(r":\d+$", "", named)) == self._host
        # One server may hold many sites, and these choose among them.
        if not (is_own and request.target.startswith(b"/")) or request.method == b"TRACE":
            raise Refusal(f"this request is not one for {self._host}", "secrets", BUILT_IN)
        headers = [
            (name, self._swap(name.lower(), value))
            for name, value in request.headers.raw_items()
            if name.lower() not in _NOT_SENT
        ]
        headers.append((b"Accept-Encoding", b"identity"))
        return h11.Request(method=request.method, target=request.target, headers=headers)

    def _swap(self, name: bytes, value: bytes) -> bytes:
        scheme, _, encoded = value.partition(b" ")
        if name == b"authorization" and scheme.lower() == b"basic":
            with suppress(ValueError):
                login = base64.b64decode(encoded.strip(), validate=True)
                return b"Basic " + base64.b64encode(self._masker.unmask(login, self._values))
        return self._masker.unmask(value, self._values)

    async def _answer(self, server: Peer, client: Peer, method: bytes) -> None:
        mask = self._masker.mask
        while isinstance(head := await server.receive(), h11.InformationalResponse):
            if head.status_code == 100:
                await client.send(h11.InformationalResponse(status_code=100, headers=[]))
        if not isinstance(head, h11.Response):
            raise ToolError(f"{self._host} closed the connection with no answer.")
        has_body = method != b"HEAD" and head.status_code not in (204, 304)
        coding = b",".join(value for name, value in head.headers if name == b"content-encoding")
        inflater = _inflater(coding.lower()) if has_body else None
        # Masking changes the length, so the body goes out in chunks.
        dropped = (b"content-length", b"content-encoding") if has_body else ()
        headers = [
            (mask(n), mask(v)) for n, v in head.headers.raw_items() if n.lower() not in dropped
        ]
        await client.send(
            h11.Response(status_code=head.status_code, reason=mask(head.reason), headers=headers)
        )
        stream = self._masker.stream()
        while isinstance(event := await server.receive(), h11.Data):
            rest = bytes(event.data)
            while rest:
                piece = inflater.decompress(rest, _PIECE) if inflater else rest
                rest = inflater.unconsumed_tail if inflater else b""
                # An empty chunk would end the body.
                if piece := stream.feed(piece):
                    await client.send(h11.Data(piece))
        last = stream.feed(inflater.flush() if inflater else b"") + stream.flush()
        if last:
            await client.send(h11.Data(last))
        await client.send(h11.EndOfMessage())

    async def _fail(self, client: Peer, error: Exception) -> None:
        body = self._masker.mask(f"{error}\n".encode(errors="replace"))
        headers = [("Content-Length", str(len(body))), ("Connection", "close")]
        status = 403 if isinstance(error, Refusal) else 502
        with suppress(h11.ProtocolError):
            await client.send(h11.Response(status_code=status, headers=headers))
            await client.send(h11.Data(body))


def _was_idle(server: Peer | None) -> bool:
    return bool(server and server.http.their_http_version and server.http.trailing_data[1])


def _inflater(coding: bytes) -> zlib._Decompress | None:
    if coding in (b"", b"identity"):
        return None
    if coding in (b"gzip", b"x-gzip", b"deflate"):
        # This takes either header, gzip's or zlib's.
        return zlib.decompressobj(32 + zlib.MAX_WBITS)
    raise ToolError("The answer is compressed in a way that keeps secrets in it from being masked.")


async def _send_body(client: Peer, server: Peer) -> None:
    with suppress(OSError, h11.ProtocolError):
        while isinstance(event := await client.receive(), h11.Data):
            await server.send(event)
        await server.send(h11.EndOfMessage())
