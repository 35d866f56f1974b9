"""The network of a session's confined programs: their variables, and the broker's questions."""

import asyncio
import errno
from collections.abc import Callable
from concurrent.futures import CancelledError
from contextlib import suppress
from typing import cast
from urllib.parse import urlsplit

from msgspec.structs import replace

from remit.context.session import SessionView
from remit.core.errors import Refusal, ToolError
from remit.home.private_home import PrivateHome
from remit.sandbox.backend import Backend, Launch, Request
from remit.sandbox.broker.policy import SocketPolicy
from remit.sandbox.network.egress import SessionEgress

# How soon a question is withdrawn once the program that caused it is gone.
POLL_SECONDS = 0.25


class CommandNetwork:
    def __init__(
        self,
        session: SessionView,
        backend: Backend,
        home: PrivateHome,
        exposed: Callable[[], str],
    ) -> None:
        self._backend = backend
        self._egress = cast(SessionEgress, session.egress)
        # The user's package registries are often on a private network.
        self._egress.configured.update(home.registries.addresses)
        self._egress.exposed = exposed
        if self._egress.swapper:
            self._egress.swapper.named_files = home.needs

    async def launch(self, request: Request) -> tuple[Launch, dict[str, str]]:
        """Return how to start a program, and the variables that it needs for the network."""
        self.next_command()
        self._loop = asyncio.get_running_loop()
        grant, egress, variables = request.grant, self._egress, {}
        if not grant.no_network:
            url = await egress.proxy_url()
            egress.services.add(urlsplit(url).port or 0)
            needs_proxy = grant.hosts or grant.secret_names or request.cover.exposed
            variables = _variables(url, direct=self._backend.brokers or not needs_proxy)
        if egress.swapper:
            variables |= egress.swapper.variables(request.scratch)
        reachable = not (grant.no_network or grant.hosts or request.cover.exposed)
        sockets = SocketPolicy(route=self._route, servers=egress.servers, reachable=reachable)
        request = replace(request, ports=sorted(egress.services), sockets=sockets)
        return self._backend.launch(request), variables

    def next_command(self) -> None:
        self._egress.next_command()

    def explain(self) -> str:
        """Name the first connection that was refused during the latest command, or nothing."""
        for refusal in self._egress.refusals:
            rule = f"rule `{refusal.rule}`, {refusal.source}"
            return f"The sandbox refused a connection: {refusal.reason} ({rule})."
        return ""

    def _route(self, address: str, port: int, is_waiting: Callable[[], bool]) -> tuple[str, int]:
        if not self._loop.is_closed():
            asked = asyncio.run_coroutine_threadsafe(self._egress.route(address, port), self._loop)
            try:
                while is_waiting() and not asked.cancelled():
                    with suppress(TimeoutError, CancelledError):
                        return asked.result(POLL_SECONDS)
                asked.cancel()
            except Refusal:
                pass
            except ToolError:
                raise OSError(errno.ECONNREFUSED, "Nothing listens there") from None
        raise OSError(errno.EACCES, "The connection is not allowed")


def _variables(proxy_url: str, *, direct: bool) -> dict[str, str]:
    """The proxy gives a refusal's reason, and serves programs whose resolver knows only UDP.

    With `direct`, programs can reach the loopback without it, as a test reaches its own server.
    """
    variables = dict.fromkeys(("http_proxy", "https_proxy", "all_proxy"), proxy_url)
    variables["no_proxy"] = "localhost,127.0.0.1,::1" if direct else ""
    variables |= {name.upper(): value for name, value in variables.items()}
    # `use-vc` makes the C library send DNS queries over TCP.
    return variables | {"NODE_USE_ENV_PROXY": "1", "RES_OPTIONS": "use-vc"}
