"""A profile's `secrets`: programs get placeholders, and the listed hosts get the values."""

import asyncio
import ipaddress
import os
import re
import shlex
import ssl
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from remit.context.session import SessionView
from remit.core.errors import ToolError
from remit.core.events import Notice
from remit.masking.masker import Masker
from remit.sandbox.network.authority import Authority
from remit.sandbox.network.channel import Channel, TlsChannel
from remit.sandbox.network.dial import CONNECT_SECONDS, Streams, dial
from remit.sandbox.network.exchange import Exchange
from remit.sandbox.network.proxy import copy_both_ways
from remit.sandbox.paths import within
from remit.sandbox.toolchains import CERTIFICATES

_TRUST_FILES = (
    *(n for n in CERTIFICATES if n != "SSL_CERT_DIR"),
    *("CARGO_HTTP_CAINFO", "AWS_CA_BUNDLE", "DENO_CERT", "npm_config_cafile"),
)
_SYSTEM_TRUST = (
    "/etc/ssl/certs/ca-certificates.crt",
    "/etc/pki/tls/certs/ca-bundle.crt",
    "/etc/ssl/cert.pem",
)
_TLS_HANDSHAKE = b"\x16"


class Swapper:
    """`is_own` tells whether one of the agent's programs listens at an address and port."""

    def __init__(self, session: SessionView, is_own: Callable[[str, int], bool]) -> None:
        self._grant = grant = session.grant
        self._is_own = is_own
        # Files that the user's settings for git and package managers name, such as npm's `cafile`.
        self.named_files: list[str] = []
        self._values: dict[str, bytes] = {}
        for name in grant.secret_names:
            if value := os.environb.get(os.fsencode(name), b"").strip():
                self._values[name] = value
            else:
                session.emit(Notice(f"The profile's `secrets` names {name}, which is not set."))
        self._masker = Masker(session.secrets.records.digest)
        self._masker.add(((b"", value) for value in self._values.values()), everywhere=True)
        self._authority = Authority()
        self._tasks: set[asyncio.Task[None]] = set()

    def variables(self, scratch: str) -> dict[str, str]:
        """Return the placeholders, and the settings that make programs trust the proxy."""
        variables = {n: self._masker.placeholder(v).decode() for n, v in self._values.items()}
        bundle = f"{scratch}/certificates.pem"
        # A program can write in this folder, so nothing that is there already is followed.
        with suppress(FileExistsError), open(bundle, "xb") as file:
            file.write(self._authority.certificate + self._trusted)
        return variables | dict.fromkeys(_TRUST_FILES, bundle) | self._for_git(variables)

    def applies(self, host: str, addresses: list[str], port: int) -> bool:
        # A server that the agent started under a listed name would tell it the value.
        is_own = any(self._is_own(address, port) for address in addresses)
        return bool(self._for(host, port)) and not is_own

    async def relay(
        self,
        host: str,
        addresses: list[str],
        port: int,
        client: Streams,
        server: Streams,
        early: bytes = b"",
    ) -> None:
        """Take over a connection that `applies`. What is neither TLS nor HTTP passes as it is."""
        greeting = b""
        if not early:
            early, greeting = await _first_words(client[0], server[0])
        secure = early.startswith(_TLS_HANDSHAKE)
        if greeting or not (secure or re.match(rb"[A-Z]{3,10} /", early)):
            client[1].write(greeting)
            server[1].write(early)
            await copy_both_ways(client, server)
            return

        async def connect() -> Channel:
            if secure:
                try:
                    await server[1].start_tls(self._verifying, server_hostname=host.strip("[]"))
                except OSError as error:
                    raise ToolError(f"Cannot reach {host}:{port} over TLS: {error}") from None
            return Channel(server)

        if secure:
            channel: Channel = TlsChannel(client, early, self._authority.context_for(host))
        else:
            channel = Channel(client, early)
        values = self._for(host, port) if secure or all(map(_is_loopback, addresses)) else []
        await Exchange(host, values, self._masker).serve(channel, connect)

    async def listen_once(self, host: str, address: str, port: int) -> tuple[str, int]:
        """Return where to connect a program that goes to a listed host without the proxy."""
        server = await dial(host, [address], port)
        arrived: asyncio.Queue[Streams] = asyncio.Queue()
        listener = await asyncio.start_server(lambda *pair: arrived.put_nowait(pair), "127.0.0.1")

        async def serve() -> None:
            client = None
            try:
                with suppress(OSError):
                    client = await asyncio.wait_for(arrived.get(), CONNECT_SECONDS)
                    listener.close()
                    await self.relay(host, [address], port, client, server)
            finally:
                listener.close()
                for _, writer in filter(None, (client, server)):
                    writer.close()

        task = asyncio.create_task(serve())
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return "127.0.0.1", listener.sockets[0].getsockname()[1]

    async def aclose(self) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    def _for(self, host: str, port: int) -> list[bytes]:
        return [v for name, v in self._values.items() if self._grant.may_send(name, host, port)]

    def _for_git(self, placeholders: dict[str, str]) -> dict[str, str]:
        """Git asks a helper for a password. Hosts that take a token there accept any user name."""
        settings: dict[str, str] = {}
        for pattern in self._grant.secrets[-1].patterns:
            name, _, host = pattern.partition(" ")
            if name in placeholders:
                answer = shlex.quote(f"username=x-access-token\\npassword={placeholders[name]}\\n")
                key = f"credential.https://{host.removesuffix(':*')}.helper"
                settings.setdefault(key, f"!printf {answer} #")
        variables = {"GIT_CONFIG_COUNT": str(len(settings))}
        for number, (key, value) in enumerate(settings.items()):
            variables |= {f"GIT_CONFIG_KEY_{number}": key, f"GIT_CONFIG_VALUE_{number}": value}
        return variables

    @cached_property
    def _trusted(self) -> bytes:
        """The certificates that the system trusts, and those that the user's settings name."""
        system = filter(
            os.path.isfile, (*_SYSTEM_TRUST, ssl.get_default_verify_paths().cafile or "")
        )
        paths = {next(system, ""), *(os.environ.get(name, "") for name in _TRUST_FILES)}
        paths |= {path for path in self.named_files if not within(path, self._grant.workspace)}
        text = b"".join(Path(path).read_bytes() for path in sorted(paths) if os.path.isfile(path))
        pattern = rb"-----BEGIN CERTIFICATE-----[^-]+-----END CERTIFICATE-----"
        return b"".join(found + b"\n" for found in re.findall(pattern, text))

    @cached_property
    def _verifying(self) -> ssl.SSLContext:
        context = ssl.create_default_context(cadata=self._trusted.decode("ascii") or None)
        # Many company authorities fail the strict checks, and the programs themselves accept them.
        context.verify_flags &= ~ssl.VERIFY_X509_STRICT
        return context


def _is_loopback(address: str) -> bool:
    return ipaddress.ip_address(address).is_loopback


async def _first_words(*readers: asyncio.StreamReader) -> list[bytes]:
    """Wait until either side speaks. In SSH and SMTP the server is first."""
    reads = [asyncio.create_task(reader.read(1 << 16)) for reader in readers]
    try:
        await asyncio.wait(reads, return_when=asyncio.FIRST_COMPLETED)
    finally:
        for read in reads:
            read.cancel()
    said = await asyncio.gather(*reads, return_exceptions=True)
    return [words if isinstance(words, bytes) else b"" for words in said]
