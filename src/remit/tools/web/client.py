"""One HTTP exchange for a tool: every hop passes the egress check, and the body is bounded."""

import asyncio
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from urllib.parse import unquote

from msgspec import Struct
from msgspec.structs import replace
from pyreqwest.client import Client, ClientBuilder
from pyreqwest.exceptions import PyreqwestError
from pyreqwest.http import HeaderMap, Url
from pyreqwest.proxy import ProxyBuilder

from remit.context.session import CallContext
from remit.core.calling import call_off_loop
from remit.core.errors import ToolError
from remit.core.reqwest import settle_at_exit, watch_for_cancel

MAX_BYTES = 50 << 20
MAX_REDIRECTS = 10
MAX_URL = 16_000
SECONDS = 60
USER_AGENT = "Mozilla/5.0 (compatible; Remit)"
_REDIRECTS = (301, 302, 303, 307, 308)
# Any other header may hold a credential, under whatever name the service chose.
_HARMLESS_HEADERS = {"accept", "accept-language", "content-type", "range", "user-agent"}
_OWN_HEADERS = {"connection", "content-length", "host", "proxy-authorization", "transfer-encoding"}


class Reply(Struct, frozen=True):
    # After redirects.
    url: str
    status: int
    # Names are in lower case.
    headers: list[tuple[str, str]]
    body: bytes

    def header(self, name: str) -> str:
        return next((value for key, value in self.headers if key == name), "")

    @property
    def media_type(self) -> str:
        return self.header("content-type").partition(";")[0].strip().lower()


def parse_url(text: str, schemes: tuple[str, ...] = ("http", "https")) -> Url:
    """Read an address as a browser's address bar does."""
    text = text.strip().encode(errors="replace").decode()
    if len(text) > MAX_URL:
        raise ToolError(f"The address is longer than {MAX_URL:,} characters.")
    if re.match(r"(localhost|[0-9.]+|\[[0-9a-f:]+\])(:\d+)?([/?#]|$)", text):
        text = f"http://{text}"
    elif re.match(r"[\w-]+(\.[\w-]+)+(:\d+)?([/?#]|$)", text):
        text = f"https://{text}"
    if not Url.is_valid(text) or Url(text).scheme not in schemes:
        starts = " or ".join(f"{scheme}://" for scheme in schemes)
        raise ToolError(f"{text[:200]!r} is not a valid address that starts with {starts}.")
    return Url(text)


def endpoint(url: Url) -> tuple[str, int]:
    return url.host_str or "", url.port_or_known_default or 0


def file_path(url: Url) -> str:
    if url.host_str:
        raise ToolError("A file: address needs an absolute path, as in file:///folder/page.html.")
    return unquote(url.path, errors="surrogateescape")


async def request(
    context: CallContext,
    method: str,
    url: Url,
    headers: Mapping[str, str],
    body: bytes | None = None,
    *,
    configured: bool = False,
    forward: Callable[[Reply], str] | None = None,
) -> Reply:
    """Send a request and follow redirects. `configured` says that the user's settings name it.

    `forward` finds where any other reply leads, if anywhere.
    """
    headers = {name.lower(): value for name, value in headers.items()}
    for name in headers.keys() & _OWN_HEADERS:
        raise ToolError(f"The {name} header cannot be set.")
    seconds_left: float = SECONDS
    async with context.session.egress.proxy() as proxy, _client(proxy.url) as client:
        await proxy.admit(*endpoint(url), context.call_id, configured=configured)
        admitted = {endpoint(url)}
        for _ in range(MAX_REDIRECTS + 1):
            # The clock stops while the user is asked.
            started = context.loop.time()
            try:
                async with asyncio.timeout(seconds_left):
                    reply = await _send(client, method, url, headers, body)
            except TimeoutError:
                raise ToolError(f"{url.host_str} took more than {SECONDS} seconds.") from None
            except (PyreqwestError, ValueError) as error:
                failure = ToolError(f"The request to {url.host_str} failed: {_cause(error)}")
                raise proxy.failures.get(endpoint(url), failure) from None
            if endpoint(url) in proxy.failures:
                raise proxy.failures[endpoint(url)]
            seconds_left -= context.loop.time() - started
            location = reply.header("location") if reply.status in _REDIRECTS else ""
            if forward and not location:
                location = await call_off_loop(forward, reply)
            if not location:
                return reply
            target = _follow(url, location)
            if target.origin_ascii != url.origin_ascii:
                headers = {name: headers[name] for name in headers.keys() & _HARMLESS_HEADERS}
            if (reply.status == 303 and method != "HEAD") or (
                reply.status in (301, 302) and method == "POST"
            ):
                method, body = "GET", None
                headers.pop("content-type", None)
            url = target
            if endpoint(url) not in admitted:
                await proxy.admit(*endpoint(url), context.call_id)
                admitted.add(endpoint(url))
    raise ToolError(f"The address redirects more than {MAX_REDIRECTS} times.")


def _client(proxy_url: str) -> Client:
    settle_at_exit()
    builder = ClientBuilder().proxy(ProxyBuilder.all(proxy_url)).follow_redirects(False)
    return builder.user_agent(USER_AGENT).http2(True).build()


async def _send(
    client: Client, method: str, url: Url, headers: dict[str, str], body: bytes | None
) -> Reply:
    builder = client.request(method, url).streamed_read_buffer_limit(0)
    try:
        builder = builder.headers(headers)
    except ValueError as error:
        raise ToolError(f"A header cannot be sent: {error}.") from None
    if body is not None:
        builder = builder.body_bytes(body)
    async with builder.build_streamed() as response:
        head = Reply(str(url), response.status, _ascii_headers(response.headers), b"")
        if response.status in _REDIRECTS and "location" in list(response.headers):
            if not head.header("location"):
                raise ToolError(f"{url} redirects to an address that is empty or not ASCII.")
            return head
        received = bytearray()
        if method != "HEAD":
            _check_size(int(head.header("content-length") or 0))
            check_cancel = watch_for_cancel()
            # These chunks are already decompressed.
            while (chunk := await response.body_reader.read_chunk()) is not None:
                check_cancel()
                received += memoryview(chunk)
                _check_size(len(received))
        return replace(head, body=bytes(received))


def _ascii_headers(headers: HeaderMap) -> list[tuple[str, str]]:
    """The client cannot give out any other, such as a file name in raw UTF-8."""
    found: list[tuple[str, str]] = []
    for name in dict.fromkeys(headers):
        with suppress(ValueError):
            found += [(name, value) for value in headers.getall(name)]
    return found


def _check_size(size: int) -> None:
    if size > MAX_BYTES:
        raise ToolError(f"The response is larger than the limit of {MAX_BYTES >> 20} MB.")


def _follow(url: Url, location: str) -> Url:
    try:
        return parse_url(str(url.join(location)))
    except ValueError, ToolError:
        raise ToolError(f"{url} redirects to {location[:200]!r}, not a web address.") from None


def _cause(error: Exception) -> str:
    causes = getattr(error, "details", {}).get("causes")
    return str(causes[-1]["message"] if causes else getattr(error, "message", error))
