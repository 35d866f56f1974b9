"""What the broker needs to know to judge one program's sockets."""

import errno
from collections.abc import Callable

from msgspec import Struct, field

from remit.sandbox.broker.servers import Servers

# Given the address and port that a program asks for, and a way to tell that it is still waiting,
# return those to connect it to, or raise `OSError`. The broker's threads call this.
type Route = Callable[[str, int, Callable[[], bool]], tuple[str, int]]


def no_route(address: str, port: int, is_waiting: Callable[[], bool]) -> tuple[str, int]:
    raise PermissionError(errno.EACCES, "No connection is allowed")


class SocketPolicy(Struct, frozen=True, kw_only=True):
    """By default, a program can connect to nothing but its own unix sockets."""

    route: Route = no_route
    servers: Servers = field(default_factory=Servers)
    # Whether other machines may connect to the program's servers.
    reachable: bool = False
