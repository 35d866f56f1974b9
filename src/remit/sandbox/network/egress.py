"""The one check on where a session's web tools, browser and commands may connect."""

import asyncio
import re
import socket
from collections.abc import Awaitable, Callable, Hashable
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

from remit.context.session import SessionView
from remit.core.errors import Refusal, ToolError
from remit.core.events import Approval, Connection
from remit.core.patterns import host_matches
from remit.policy.grant import Grant
from remit.policy.limits import BUILT_IN
from remit.sandbox.broker.servers import Servers, listeners
from remit.sandbox.network import dns
from remit.sandbox.network.addresses import canonical_host, is_public, is_stand_in, literal_address
from remit.sandbox.network.proxy import Proxy

if TYPE_CHECKING:
    from remit.sandbox.network.swapper import Swapper

HTTPS = 443
OWN_SERVER = "own server"
MAX_REFUSALS, MAX_NAMES, MAX_ADDRESSES = 8, 16, 4096
# A command's connection belongs to no call: a background job can make it at any time.
_COMMAND = ""
# Connecting to one of these reaches the loopback.
_UNSPECIFIED = {"0.0.0.0": "127.0.0.1", "::": "::1"}

# From a host's name to its addresses. Raises `OSError` if it has none.
type Resolver = Callable[[str], Awaitable[list[str]]]


async def system_resolver(host: str) -> list[str]:
    found = await asyncio.get_running_loop().getaddrinfo(host, None, type=socket.SOCK_STREAM)
    return list(dict.fromkeys(str(entry[4][0]) for entry in found))


def open_egress(session: SessionView, resolver: Resolver | None = None) -> SessionEgress:
    return SessionEgress(session, resolver or system_resolver)


class Passed(NamedTuple):
    """Where a connection may go, the rule that says so, and where that was written."""

    addresses: list[str]
    rule: str = ""
    source: str = ""


class SessionEgress:
    def __init__(self, session: SessionView, resolver: Resolver) -> None:
        self.servers = Servers()
        # The loopback ports of Remit's own services, which commands reach under any rule.
        self.services: set[int] = set()
        # Hosts and ports that the user's own settings give to commands, such as a package registry.
        self.configured: set[tuple[str, int]] = set()
        # What was refused to commands, and what the user answered for them, in the latest command.
        self.refusals: list[Refusal] = []
        # Names a secret file that commands can read, as their sandbox cannot hide it.
        self.exposed: Callable[[], str] = str
        self._answers: dict[Hashable, Refusal | None] = {}
        self._asking = asyncio.Lock()
        self._session = session
        self._resolver = resolver
        # By address, the names that commands looked up to get it, the latest first.
        self._names: dict[str, list[str]] = {}
        self._command_proxy: Proxy | None = None
        self._name_server: dns.NameServer | None = None

    @cached_property
    def swapper(self) -> Swapper | None:
        if not self._session.grant.secret_names:
            return None
        from remit.sandbox.network.swapper import Swapper

        return Swapper(
            self._session, lambda at, port: self.servers.serves(_UNSPECIFIED.get(at, at), port)
        )

    async def resolve(
        self, host: str, port: int, *, call_id: str | None = None, configured: bool = False
    ) -> list[str]:
        """Return the addresses for a tool to connect to.

        Args:
            call_id: The call that names the host. Without one, the user is never asked.
            configured: The user wrote this host down, so it may be private.
        """
        return await self._decide(canonical_host(host), port, call_id, configured)

    async def route(self, address: str, port: int) -> tuple[str, int]:
        """Return where to connect a command that asks for an address without the proxy."""
        address = _UNSPECIFIED.get(address, address)
        grant = self._session.grant
        if address == "127.0.0.1" and port in self.services:
            return address, port
        if port == dns.PORT and not grant.no_network and address in dns.name_servers():
            if self._name_server is None:
                self._name_server = dns.NameServer(self._answer_query, forwards=False)
            self._name_server.forwards = not (grant.hosts or self.exposed())
            return "127.0.0.1", self._name_server.port
        names = [*self._names.get(address, ()), canonical_host(address)]
        names += dns.names_in_hosts_file(address)
        # Of the names that lead to this address, take the one that the rules treat best.
        tests = (self._allows, grant.may_open_private, self._opens, self._takes_secret)
        host = max(names, key=lambda name: [test(name, port) for test in tests])
        await self._for_command(host, port, address)
        if self.swapper and self.swapper.applies(host, [address], port):
            return await self.swapper.listen_once(host, address, port)
        return address, port

    def next_command(self) -> None:
        self.refusals.clear()
        self._answers.clear()

    def proxy(self) -> Proxy:
        """Make a proxy for a tool, which opens and closes it with `async with`."""
        return Proxy(self.resolve)

    async def proxy_url(self) -> str:
        """Return the proxy for sandboxed commands. The address holds its password."""
        if self._command_proxy is None:
            self._command_proxy = Proxy(
                lambda host, port, **_: self._for_command(host, port), self.swapper
            )
            self._command_proxy.start()
        return self._command_proxy.url

    async def aclose(self) -> None:
        for service in (self._command_proxy, self._name_server, vars(self).get("swapper")):
            if service:
                await service.aclose()

    async def _for_command(self, host: str, port: int, address: str | None = None) -> list[str]:
        address = address or literal_address(host)
        # A command that waits for its server to start must not cause a question.
        if address and not self._opens(host, port) and listeners(address, port) == set():
            raise ToolError(f"Cannot connect to {host}:{port}: Connection refused.")
        try:
            return await self._decide(host, port, _COMMAND, self._is_named(host, port), address)
        except Refusal as refusal:
            self.refusals[MAX_REFUSALS:] = [refusal]
            raise

    async def _decide(
        self,
        host: str,
        port: int,
        call_id: str | None,
        configured: bool,
        address: str | None = None,
    ) -> list[str]:
        """Every connection of the session is allowed or refused here, and reported."""
        try:
            passed = await self._judge(host, port, call_id, configured, address)
        except Refusal as refusal:
            self._session.emit(Connection(host, port, False, refusal.rule, refusal.source))
            raise
        self._session.emit(Connection(host, port, True, passed.rule, passed.source))
        return passed.addresses

    async def _judge(
        self, host: str, port: int, call_id: str | None, configured: bool, address: str | None
    ) -> Passed:
        grant = self._session.grant
        # A command's own server is no part of the network, so `no_network` and `hosts` let it be.
        if address and self.servers.serves(address, port):
            return Passed([address], OWN_SERVER, BUILT_IN)
        # This comes before the look-up because a DNS query can itself carry data out.
        grant.check_host(host, port)
        if call_id == _COMMAND:
            await self._ask_if_exposed(host, port)
        addresses = [address] if address else await self._look_up(host)
        listed = ("hosts", grant.hosts[-1].source) if grant.hosts else ("", "")
        source = ", ".join(each.source for each in grant.private_hosts) or BUILT_IN
        if grant.may_open_private(host, port):
            if grant.allows_private(host, port):
                return Passed(addresses, "private_hosts", source)
            if configured:
                return Passed(addresses, *listed)
        by_name = port == HTTPS and not literal_address(host)
        if public := [a for a in addresses if is_public(a) or (by_name and is_stand_in(a))]:
            return Passed(public, *listed)
        if own := [a for a in addresses if self.servers.serves(_UNSPECIFIED.get(a, a), port)]:
            return Passed(own, OWN_SERVER, BUILT_IN)
        where = f"{host}:{port}"
        reason = f"{where} is a private address"
        if not literal_address(host):
            reason += f" ({addresses[0]})"
        if not grant.may_open_private(host, port):
            policies = ", ".join(each.source for each in grant.only_private_hosts)
            raise Refusal(reason, "private_hosts", policies)
        if call_id is None:
            raise Refusal(reason, "private_hosts", source)
        arguments = {"host": host, "port": port}
        question = Approval(call_id, "network", arguments, reason, "private_hosts", source, where)
        # A name that later points elsewhere is a new question.
        await self._ask(question, scope=(where, frozenset(addresses)))
        return Passed(addresses, "approval", "the user")

    async def _ask_if_exposed(self, host: str, port: int) -> None:
        # A server of the agent's own is known by the name only after the look-up.
        is_own = host == "localhost" and self.servers.serves("127.0.0.1", port)
        if not is_own and (name := self.exposed()):
            reason = f"this sandbox cannot hide {name}, which a command could send to {host}"
            arguments = {"host": host, "port": port}
            question = Approval(
                _COMMAND, "network", arguments, reason, "secret files", BUILT_IN, host
            )
            await self._ask(question, scope=host)

    async def _ask(self, question: Approval, scope: Hashable) -> None:
        if question.call_id != _COMMAND:
            await self._session.require_approval(question, scope)
            return
        # One command may connect many times, and the user's answer holds for all of them.
        async with self._asking:
            if scope not in self._answers:
                try:
                    await self._session.require_approval(question, scope)
                    self._answers[scope] = None
                except Refusal as refusal:
                    self._answers[scope] = refusal
            if refused := self._answers[scope]:
                raise refused.with_traceback(None)

    async def _answer_query(self, name: str) -> list[str]:
        host = canonical_host(name)
        # A query names no port, so it passes if a connection to any port would.
        patterns = " ".join(p for listed in self._session.grant.hosts for p in listed.patterns)
        if not any(self._allows(host, int(p)) for p in ["0", *re.findall(r":(\d+)", patterns)]):
            await self._for_command(host, 0)
        try:
            await self._ask_if_exposed(host, 0)
        except Refusal as refusal:
            self.refusals[MAX_REFUSALS:] = [refusal]
            raise
        addresses = await self._look_up(host)
        for address in addresses:
            others = [other for other in self._names.pop(address, ()) if other != host]
            self._names[address] = [host, *others[:MAX_NAMES]]
        while len(self._names) > MAX_ADDRESSES:
            del self._names[next(iter(self._names))]
        return addresses

    async def _look_up(self, host: str) -> list[str]:
        if address := literal_address(host):
            return [address]
        try:
            return await self._resolver(host)
        except OSError as error:
            raise ToolError(f"Cannot find the host {host}: {error.strerror or error}.") from None

    def _allows(self, host: str, port: int) -> bool:
        try:
            self._session.grant.check_host(host, port)
        except Refusal:
            return False
        return True

    def _takes_secret(self, host: str, port: int) -> bool:
        """A public address may serve many hosts, and there the latest name is the one meant."""
        grant = self._session.grant
        is_local = host == "localhost" or bool(literal_address(host))
        return is_local and any(grant.may_send(name, host, port) for name in grant.secret_names)

    def _is_named(self, host: str, port: int) -> bool:
        return (host, port) in self.configured or _named_exactly(self._session.grant, host, port)

    def _opens(self, host: str, port: int) -> bool:
        """Tell whether a command may reach the host unasked even if it is private."""
        named = self._is_named(host, port) or self._session.grant.allows_private(host, port)
        return named and self._allows(host, port)


def _named_exactly(grant: Grant, host: str, port: int) -> bool:
    """Every list must name the host, or a child could reach what its parent's `*` cannot."""
    return bool(grant.hosts) and all(
        any(
            "*" not in pattern.removesuffix(":*") and host_matches(pattern, host, port)
            for pattern in listed.patterns
        )
        for listed in grant.hosts
    )
