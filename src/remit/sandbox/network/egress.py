"""The one check on where a session's web tools, browser and commands may connect."""

import asyncio
import socket
from collections.abc import Awaitable, Callable

from remit.context.session import SessionView
from remit.core.errors import Refusal, ToolError
from remit.core.events import Approval
from remit.core.patterns import host_matches
from remit.policy.grant import Grant
from remit.policy.limits import BUILT_IN
from remit.sandbox.network.addresses import canonical_host, is_public, literal_address
from remit.sandbox.network.proxy import Proxy

# From a host's name to its addresses. Raises `OSError` if it has none.
type Resolver = Callable[[str], Awaitable[list[str]]]


async def system_resolver(host: str) -> list[str]:
    found = await asyncio.get_running_loop().getaddrinfo(host, None, type=socket.SOCK_STREAM)
    return list(dict.fromkeys(str(entry[4][0]) for entry in found))


def open_egress(session: SessionView, resolver: Resolver | None = None) -> SessionEgress:
    return SessionEgress(session, resolver or system_resolver)


class SessionEgress:
    def __init__(self, session: SessionView, resolver: Resolver) -> None:
        self._session = session
        self._resolver = resolver
        self._command_proxy: Proxy | None = None

    async def resolve(
        self, host: str, port: int, *, call_id: str | None = None, configured: bool = False
    ) -> list[str]:
        """Return the addresses to connect to.

        Args:
            call_id: The call that names the host. Without one, the user is never asked.
            configured: The user wrote this host down, so it may be private.
        """
        host, grant = canonical_host(host), self._session.grant
        addresses = await self._look_up(host, port)
        if configured or grant.allows_private(host, port):
            return addresses
        if public := [address for address in addresses if is_public(address)]:
            return public
        where = f"{host}:{port}"
        reason = f"{where} is a private address"
        if not literal_address(host):
            reason += f" ({addresses[0]})"
        source = ", ".join(listed.source for listed in grant.private_hosts) or BUILT_IN
        if call_id is None:
            raise Refusal(reason, "private_hosts", source)
        arguments = {"host": host, "port": port}
        question = Approval(call_id, "network", arguments, reason, "private_hosts", source, where)
        # A name that later points elsewhere is a new question.
        await self._session.require_approval(question, scope=(where, frozenset(addresses)))
        return addresses

    def proxy(self) -> Proxy:
        """Make a proxy for a tool, which opens and closes it with `async with`."""
        return Proxy(self.resolve)

    async def proxy_url(self) -> str:
        """Return the proxy for sandboxed commands. The address holds its password."""
        if self._command_proxy is None:
            self._command_proxy = Proxy(self._resolve_for_command)
            self._command_proxy.start()
        return self._command_proxy.url

    async def aclose(self) -> None:
        if self._command_proxy:
            await self._command_proxy.aclose()

    async def _resolve_for_command(self, host: str, port: int, **options: object) -> list[str]:
        named = _named_exactly(self._session.grant, host, port)
        return await self.resolve(host, port, configured=named)

    async def _look_up(self, host: str, port: int) -> list[str]:
        # This comes first because a DNS query can itself carry data out.
        self._session.grant.check_host(host, port)
        if address := literal_address(host):
            return [address]
        try:
            return await self._resolver(host)
        except OSError as error:
            raise ToolError(f"Cannot find the host {host}: {error.strerror or error}.") from None


def _named_exactly(grant: Grant, host: str, port: int) -> bool:
    """Every list must name the host, or a child could reach what its parent's `*` cannot."""
    return bool(grant.hosts) and all(
        any(
            "*" not in pattern.removesuffix(":*") and host_matches(pattern, host, port)
            for pattern in listed.patterns
        )
        for listed in grant.hosts
    )
