"""Open a connection to checked addresses, directly or through the user's own proxy."""

import asyncio
import os
from base64 import b64encode
from collections.abc import Mapping
from typing import TYPE_CHECKING
from urllib.parse import unquote

from remit.core.errors import ToolError
from remit.sandbox.network.addresses import is_public

if TYPE_CHECKING:
    from pyreqwest.http import Url

type Streams = tuple[asyncio.StreamReader, asyncio.StreamWriter]
CONNECT_SECONDS = 20
# For an address that has others after it, as a host's IPv6 address has where IPv6 is broken.
FALLBACK_SECONDS = 3


async def dial(host: str, addresses: list[str], port: int) -> Streams:
    """Try the addresses in order. The name is never resolved again, here or upstream."""
    cause = "no answer"
    try:
        async with asyncio.timeout(CONNECT_SECONDS):
            for address in _alternate_families(addresses):
                upstream = upstream_for(host, address, os.environ)
                try:
                    async with asyncio.timeout(FALLBACK_SECONDS if len(addresses) > 1 else None):
                        if upstream:
                            return await tunnel(upstream, address, port)
                        return await asyncio.open_connection(address, port)
                except OSError as error:
                    cause = os.strerror(n) if (n := error.errno or 0) > 0 else str(error) or cause
                    cause += ", through HTTPS_PROXY" if upstream else ""
    except TimeoutError:
        pass
    raise ToolError(f"Cannot connect to {host}:{port}: {cause}.")


def _alternate_families(addresses: list[str]) -> list[str]:
    def turn(index: int) -> int:
        return sum((":" in other) == (":" in addresses[index]) for other in addresses[:index])

    return [addresses[index] for index in sorted(range(len(addresses)), key=turn)]


def upstream_for(host: str, address: str, environ: Mapping[str, str]) -> Url | None:
    """Return the user's proxy, if this connection should use it."""
    from pyreqwest.http import Url

    setting = environ.get("https_proxy") or environ.get("HTTPS_PROXY")
    # At the proxy, a private address would mean some other machine.
    if not setting or not is_public(address):
        return None
    exempt = environ.get("no_proxy") or environ.get("NO_PROXY") or ""
    for name in exempt.lower().replace(",", " ").split():
        if name == "*" or f".{host}".endswith("." + name.lstrip("*.")):
            return None
    setting = setting if "://" in setting else f"http://{setting}"
    if not setting.startswith(("http://", "https://")) or not Url.is_valid(setting):
        raise ToolError("HTTPS_PROXY must be an http:// or https:// address.")
    return Url(setting)


async def tunnel(upstream: Url, address: str, port: int) -> Streams:
    reader, writer = await asyncio.open_connection(
        (upstream.host_str or "").strip("[]"),
        upstream.port_or_known_default,
        ssl=upstream.scheme == "https",
    )
    target = f"[{address}]:{port}" if ":" in address else f"{address}:{port}"
    head = f"CONNECT {target} HTTP/1.1\r\nHost: {target}\r\n"
    if upstream.username:
        login = basic_login(unquote(upstream.username), unquote(upstream.password or ""))
        head += f"Proxy-Authorization: {login}\r\n"
    try:
        writer.write(f"{head}\r\n".encode())
        status_line = (await read_head(reader))[0]
        if not status_line.partition(" ")[2].startswith("2"):
            raise ConnectionError(f"the answer was {status_line[:100]!r}")
    except BaseException:
        writer.close()
        raise
    return reader, writer


def basic_login(user: str, password: str) -> str:
    return "Basic " + b64encode(f"{user}:{password}".encode()).decode()


async def read_head(reader: asyncio.StreamReader) -> list[str]:
    """Read an HTTP message's first line and header lines."""
    lines: list[str] = []
    room = 1 << 18
    try:
        while (line := await reader.readuntil()) not in (b"\r\n", b"\n") or not lines:
            if (room := room - len(line)) < 0:
                raise ConnectionError("the headers are too long")
            lines.append(line.rstrip(b"\r\n").decode("latin-1"))
    except asyncio.LimitOverrunError:
        raise ConnectionError("a header is too long") from None
    except asyncio.IncompleteReadError:
        raise ConnectionError("the connection closed with no answer") from None
    return lines
