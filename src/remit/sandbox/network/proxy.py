"""A loopback HTTP proxy that connects only to addresses that the egress check returned."""

import asyncio
import re
import secrets
import socket
from contextlib import suppress
from typing import Protocol, Self

from remit.core.errors import Refusal, ToolError
from remit.sandbox.network.addresses import canonical_host
from remit.sandbox.network.dial import Streams, basic_login, dial, read_head

MAX_CONNECTIONS = 256
MAX_FAILURES = 100
HEAD_SECONDS = 30
# These concern one hop, so they are not passed on.
_HOP_HEADERS = ("connection", "keep-alive", "proxy-authorization", "proxy-connection", "upgrade")


class Resolve(Protocol):
    async def __call__(
        self, host: str, port: int, *, call_id: str | None = None, configured: bool = False
    ) -> list[str]: ...


class Interceptor(Protocol):
    """Reads and rewrites the traffic to some hosts. `early` is what the client has sent so far."""

    def applies(self, host: str, addresses: list[str], port: int) -> bool: ...

    async def relay(
        self,
        host: str,
        addresses: list[str],
        port: int,
        client: Streams,
        server: Streams,
        early: bytes,
    ) -> None: ...


class Proxy:
    """Takes CONNECT and plain requests. Its password keeps the machine's other users out."""

    def __init__(self, resolve: Resolve, interceptor: Interceptor | None = None) -> None:
        # Why the latest connections failed, by host and port. A client sees only a status code.
        self.failures: dict[tuple[str, int], ToolError] = {}
        self.url = ""
        self._resolve = resolve
        self._interceptor = interceptor
        self._admitted: dict[tuple[str, int], list[str]] = {}
        self._password = secrets.token_hex(16)
        self._tasks: set[asyncio.Task[None]] = set()
        self._relaying = 0

    def start(self) -> None:
        self._listener = socket.create_server(("127.0.0.1", 0), backlog=MAX_CONNECTIONS)
        self.url = f"http://remit:{self._password}@127.0.0.1:{self._listener.getsockname()[1]}"
        self._starting = asyncio.create_task(
            asyncio.start_server(self._accept, sock=self._listener, backlog=MAX_CONNECTIONS)
        )

    async def admit(self, host: str, port: int, call_id: str, *, configured: bool = False) -> None:
        """Check a host for a call, asking the user if need be, and keep to that answer."""
        host = canonical_host(host)
        self._admitted.pop((host, port), None)
        self._admitted[host, port] = await self._resolve(
            host, port, call_id=call_id, configured=configured
        )

    async def aclose(self) -> None:
        (await self._starting).close()
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    async def __aenter__(self) -> Self:
        self.start()
        return self

    async def __aexit__(self, *details: object) -> None:
        await self.aclose()

    def _accept(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        task = asyncio.create_task(self._serve(reader, writer))
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        task.add_done_callback(lambda _: writer.close())

    async def _serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with suppress(OSError):
            async with asyncio.timeout(HEAD_SECONDS):
                head = await read_head(reader)
            if not self._has_password(head):
                challenge = 'Proxy-Authenticate: Basic realm="Remit"'
                writer.write(_answer(407, "This proxy needs its password.", challenge))
            elif self._relaying >= MAX_CONNECTIONS:
                writer.write(_answer(503, f"More than {MAX_CONNECTIONS} connections are open."))
            else:
                self._relaying += 1
                try:
                    await self._relay(head, (reader, writer))
                except ToolError as error:
                    writer.write(_answer(403 if isinstance(error, Refusal) else 502, str(error)))
                finally:
                    self._relaying -= 1

    def _has_password(self, head: list[str]) -> bool:
        wanted = basic_login("remit", self._password).encode()
        return any(
            name.lower() == "proxy-authorization"
            and secrets.compare_digest(value.strip().encode(), wanted)
            for name, _, value in (line.partition(":") for line in head[1:])
        )

    async def _relay(self, head: list[str], client: Streams) -> None:
        host, port, forwarded = parse_request(head)
        try:
            addresses = self._admitted.get((host, port)) or await self._resolve(host, port)
            server = await dial(host, addresses, port)
        except ToolError as error:
            self.failures[host, port] = error
            if len(self.failures) > MAX_FAILURES:
                del self.failures[next(iter(self.failures))]
            raise
        self.failures.pop((host, port), None)
        if not forwarded:
            client[1].write(b"HTTP/1.1 200 Connected\r\n\r\n")
        try:
            if self._interceptor and self._interceptor.applies(host, addresses, port):
                await self._interceptor.relay(host, addresses, port, client, server, forwarded)
            else:
                server[1].write(forwarded)
                await copy_both_ways(client, server, one_request=bool(forwarded))
        finally:
            server[1].close()


async def copy_both_ways(client: Streams, server: Streams, *, one_request: bool = False) -> None:
    sending = asyncio.create_task(_copy(client[0], server[1]))
    try:
        if one_request:
            await _forward_response_head(server[0], client[1])
        await _copy(server[0], client[1])
    finally:
        sending.cancel()


def parse_request(head: list[str]) -> tuple[str, int, bytes]:
    """Return the host, the port, and the head to send there, which is empty for a tunnel."""
    from pyreqwest.http import Url

    if match := re.fullmatch(r"CONNECT (\S+):([0-9]{1,5}) HTTP/1\.[01]", head[0]):
        if int(match[2]) < 1 << 16:
            return canonical_host(match[1]), int(match[2]), b""
    elif match := re.fullmatch(r"([A-Z-]+) (http://[^\s/?#\\]+)([/?]\S*)? (HTTP/1\.[01])", head[0]):
        method, origin, path, version = match.groups("")
        if Url.is_valid(origin):
            url = Url(origin)
            # `Host` follows the address, so that a shared server gives the site that was checked.
            lines = [
                f"{method} {path if path.startswith('/') else '/' + path} {version}",
                f"Host: {url.origin_ascii.removeprefix('http://')}",
                *_end_to_end(head[1:], "host"),
                "Connection: close",
            ]
            return canonical_host(url.host_str or ""), url.port_or_known_default or 0, _join(lines)
    raise ToolError("This proxy takes CONNECT, or a request for a whole http:// address.")


async def _forward_response_head(
    server: asyncio.StreamReader, client: asyncio.StreamWriter
) -> None:
    head = await read_head(server)
    while re.match(r"\S+ 10[023]", head[0]):
        client.write(_join(head))
        await client.drain()
        head = await read_head(server)
    # A client that kept the connection would send this server its next request, for any host.
    client.write(_join([head[0], *_end_to_end(head[1:]), "Connection: close"]))


async def _copy(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    try:
        while chunk := await reader.read(1 << 18):
            writer.write(chunk)
            await writer.drain()
        if writer.can_write_eof():
            writer.write_eof()
    except OSError:
        writer.transport.abort()


def _end_to_end(headers: list[str], *also_dropped: str) -> list[str]:
    dropped = _HOP_HEADERS + also_dropped
    return [line for line in headers if line.partition(":")[0].strip().lower() not in dropped]


def _join(lines: list[str]) -> bytes:
    return "\r\n".join([*lines, "", ""]).encode("latin-1")


def _answer(status: int, reason: str, *headers: str) -> bytes:
    # After a failed CONNECT most clients show only the status line, so the reason goes there too.
    line = re.sub(r"[^ -~]", "?", reason)
    head = [
        f"HTTP/1.1 {status} {line}",
        "Content-Type: text/plain",
        "X-Content-Type-Options: nosniff",
        f"Content-Length: {len(line) + 1}",
        "Connection: close",
        *headers,
    ]
    return _join(head) + f"{line}\n".encode()
