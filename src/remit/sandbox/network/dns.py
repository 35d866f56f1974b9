"""Answer the DNS queries of confined programs, which come over TCP. The format is RFC 1035's.

A program then connects to an address, while a profile's rules name hosts. So the egress check does
each look-up, and remembers which name gave which address.
"""

import asyncio
import re
import socket
import struct
from collections.abc import Awaitable, Callable
from contextlib import suppress

from remit.core.errors import ToolError
from remit.core.folders import read_small

PORT = 53
IDLE_SECONDS = 30
MAX_CLIENTS = 64
_FAMILIES = {1: socket.AF_INET, 28: socket.AF_INET6}
_ANSWER, _BAD_QUERY, _NO_SUCH_NAME = 0x8180, 1, 3
_SECONDS_TO_KEEP = 10
# A name in an answer may point to the one in the question, which follows the header.
_HEADER, _SAME_NAME = 12, 0xC00C


def name_servers() -> list[str]:
    listed = re.findall(r"(?m)^nameserver\s+([^\s%]+)", read_small("/etc/resolv.conf"))
    return listed or ["127.0.0.1"]


def names_in_hosts_file(address: str) -> list[str]:
    """A program finds these with no query."""
    rows = (line.partition("#")[0].split() for line in read_small("/etc/hosts").splitlines())
    names = [name.lower() for row in rows if row[:1] == [address] for name in row[1:]]
    return [*names, "localhost"] if address in ("127.0.0.1", "::1") else names


class NameServer:
    """With `forwards`, a query for a record that is no address goes to the machine's server."""

    def __init__(self, look_up: Callable[[str], Awaitable[list[str]]], *, forwards: bool) -> None:
        self._look_up = look_up
        self.forwards = forwards
        self._clients: set[asyncio.Task[None]] = set()
        listener = socket.create_server(("127.0.0.1", 0))
        self.port: int = listener.getsockname()[1]
        self._starting = asyncio.create_task(asyncio.start_server(self._accept, sock=listener))

    async def aclose(self) -> None:
        (await self._starting).close()
        for task in self._clients:
            task.cancel()
        await asyncio.gather(*self._clients, return_exceptions=True)

    def _accept(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        if len(self._clients) >= MAX_CLIENTS:
            writer.close()
            return
        self._clients.add(task := asyncio.create_task(self._serve(reader, writer)))
        task.add_done_callback(self._clients.discard)
        task.add_done_callback(lambda _: writer.close())

    async def _serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with suppress(OSError, EOFError):
            while True:
                async with asyncio.timeout(IDLE_SECONDS):
                    writer.write(_framed(await self._answer(await _read(reader))))
                    await writer.drain()

    async def _answer(self, query: bytes) -> bytes:
        labels, at = [], _HEADER
        while at < len(query) and 0 < query[at] < 64:
            labels.append(query[at + 1 : at + 1 + query[at]].decode("latin-1"))
            at += 1 + query[at]
        if query[at : at + 1] != b"\0" or len(query) < at + 5:
            return query[:2] + struct.pack("!5H", _ANSWER | _BAD_QUERY, 0, 0, 0, 0)
        kind, status, records = int.from_bytes(query[at + 1 : at + 3]), 0, []
        if family := _FAMILIES.get(kind):
            try:
                found = await self._look_up(".".join(labels).lower())
            except ToolError:
                found, status = [], _NO_SUCH_NAME
            for address in found:
                with suppress(OSError):
                    data = socket.inet_pton(family, address)
                    head = struct.pack("!3HIH", _SAME_NAME, kind, 1, _SECONDS_TO_KEEP, len(data))
                    records.append(head + data)
        elif self.forwards:
            # Built anew, so that only a plain question reaches the server, and no update.
            question = struct.pack("!5H", 0x0100, 1, 0, 0, 0) + query[_HEADER : at + 5]
            return await _forward(query[:2] + question)
        header = query[:2] + struct.pack("!5H", _ANSWER | status, 1, len(records), 0, 0)
        return b"".join([header, query[_HEADER : at + 5], *records])


async def _forward(query: bytes) -> bytes:
    reader, writer = await asyncio.open_connection(name_servers()[0], PORT)
    try:
        writer.write(_framed(query))
        return await _read(reader)
    finally:
        writer.close()


async def _read(reader: asyncio.StreamReader) -> bytes:
    return await reader.readexactly(int.from_bytes(await reader.readexactly(2)))


def _framed(message: bytes) -> bytes:
    return len(message).to_bytes(2) + message
