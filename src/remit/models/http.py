"""Post a request over HTTP and stream its reply to a reader."""

import os
from codecs import BOM_UTF8
from collections.abc import Callable
from datetime import timedelta
from functools import cached_property, lru_cache
from typing import Any
from urllib.parse import urlsplit

import msgspec
from pyreqwest.client import Client, ClientBuilder
from pyreqwest.exceptions import ConnectError, PyreqwestError, TransportError
from pyreqwest.http import Url
from pyreqwest.response import Response

from remit.core.errors import ConfigError
from remit.core.reqwest import settle_at_exit, watch_for_cancel
from remit.models import limits
from remit.models.credentials import Credentials
from remit.models.failures import LONGEST_ERROR, Failure, from_response, redact
from remit.models.reader import Reader
from remit.models.sse import LARGEST_EVENT, EventSplitter

_CONNECT_SECONDS = 20


class HttpTransport:
    """Its connections belong to pyreqwest's own thread, so any event loop may use it."""

    def __init__(self, url: str, credentials: Credentials) -> None:
        parts = urlsplit(url)
        self._host = parts.netloc.rpartition("@")[2]
        try:
            self._url = Url(url)
        except ValueError as error:
            raise ConfigError(f"The model's address, {self._host}, is not valid: {error}") from None
        self._loopback = parts.hostname in ("localhost", "127.0.0.1", "::1")
        self._headers = tuple({**credentials.headers, "content-type": "application/json"}.items())
        self._secrets = (*credentials.secrets, parts.password)
        self._key_variable = credentials.source
        self._timeout = limits.timeout()

    @cached_property
    def _client(self) -> Client:
        names = [n for n in os.environ if n.upper().endswith("_PROXY") or n.startswith("SSL_CERT_")]
        environment = tuple((name, os.environ[name]) for name in names)
        return _shared_client(self._headers, self._timeout, self._loopback, environment)

    async def send(self, body: bytes, reader: Reader, *, again: bool = True) -> None:
        response, check_cancel = None, watch_for_cancel()
        try:
            request = self._client.post(self._url).body_bytes(body)
            if reader.live:
                # pyreqwest's buffer halves the CPU of a turn, but holds deltas until it is full.
                request = request.streamed_read_buffer_limit(0)
            async with request.build_streamed() as response:
                if response.status != 200:
                    raise await self._refusal(response)
                await _read(response, reader, check_cancel)
        except PyreqwestError as error:
            check_cancel()
            if again and response is None and not isinstance(error, TimeoutError | ConnectError):
                # Servers close kept connections without warning; llama.cpp does after each stream.
                await self.send(body, reader, again=False)
            # A connection that breaks after the reply's end has lost nothing.
            elif not reader.finished:
                raise self._broken(error) from None
        finally:
            check_cancel()

    async def fetch(self, path: str, body: dict[str, Any] | None = None) -> Any:
        """Get JSON from a path relative to the model's address, or post `body` to it.

        Returns `None` if the server cannot be reached, or answers with anything else.
        """
        url, check_cancel = self._url.join(path), watch_for_cancel()
        request = self._client.post(url).body_json(body) if body else self._client.get(url)
        try:
            response = await request.timeout(timedelta(seconds=self._timeout)).build().send()
            data = bytes(await response.bytes())
            return msgspec.json.decode(data) if response.status == 200 else None
        except PyreqwestError, msgspec.DecodeError:
            return None
        finally:
            check_cancel()

    async def _refusal(self, response: Response) -> Failure:
        status = response.status
        if 300 <= status < 400:
            place = response.get_header("location")
            return Failure(f"HTTP {status}: redirected to {place}; use that address")
        body = bytes(await response.body_reader.read(LONGEST_ERROR) or b"")
        failure = from_response(status, body, response.get_header)
        if status == 401 and self._key_variable:
            failure.args = (f"{failure} (check {self._key_variable})",)
        elif status in (404, 405):
            failure.args = (f"{failure} (at {self._host}{self._url.path})",)
        return failure

    def _broken(self, error: PyreqwestError) -> Failure:
        if isinstance(error, TimeoutError):
            return Failure(f"{self._host} timed out (see REMIT_MODEL_TIMEOUT)", retry=True)
        causes = (getattr(error, "details", None) or {}).get("causes")
        cause = causes[-1]["message"] if causes else str(error)
        if isinstance(error, ConnectError):
            return Failure(f"cannot connect to {self._host}: {cause}", retry=True)
        retry = isinstance(error, TransportError)
        return Failure(f"the connection to {self._host} broke: {cause}", retry=retry)

    def redact(self, text: str) -> str:
        return redact(text, self._secrets)


@lru_cache(maxsize=16)
def _shared_client(
    headers: tuple[tuple[str, str], ...], timeout: float, direct: bool, _environment: object
) -> Client:
    """A new client loads the root certificates and connects anew, so alike models share one.

    It reads its proxies and certificates from the environment, which is why that is in the key.
    """
    settle_at_exit()
    builder = (
        ClientBuilder()
        .user_agent("remit")
        .default_headers(headers)
        # A redirect would carry the key to another host.
        .follow_redirects(False)
        .connect_timeout(timedelta(seconds=min(_CONNECT_SECONDS, timeout)))
        .read_timeout(timedelta(seconds=timeout))
    )
    return (builder.no_proxy() if direct else builder).build()


async def _read(response: Response, reader: Reader, check_cancel: Callable[[], None]) -> None:
    body = response.body_reader
    kind = response.get_header("content-type") or ""
    if "html" in kind:
        raise Failure("its address answered with a web page; does the address lack /v1?")
    # Servers mislabel both streams and documents, so the first character decides.
    start = b""
    while not start and (chunk := await body.read_chunk()) is not None:
        check_cancel()
        reader.count_bytes(len(chunk))
        start = chunk.to_bytes().removeprefix(BOM_UTF8).lstrip()
    if start.startswith(b"{"):
        reader.document(start + bytes(await body.read(LARGEST_EVENT) or b""))
        return
    splitter = EventSplitter()
    for data in splitter.feed(start):
        reader.event(data)
    while (chunk := await body.read_chunk()) is not None:
        check_cancel()
        reader.count_bytes(len(chunk))
        for data in splitter.feed(chunk.to_bytes()):
            reader.event(data)
    for data in splitter.close():
        reader.event(data)
