"""A server's features other than tools, each as a tool, so that the gate judges them too.

Their ids are `mcp::SERVER::relay::FEATURE`. The gateway calls them, and no model is offered them.
"""

from collections.abc import AsyncIterator, Iterable, Iterator
from contextlib import asynccontextmanager
from typing import Any, Protocol

from remit.context.session import SessionView
from remit.core.errors import ToolError
from remit.core.messages import Text
from remit.core.patterns import wildcard
from remit.core.tool import RELAY, ToolResult
from remit.mcp_client.results import Json

# What a client may ask of a server.
TO_SERVER = {
    "resources": (
        "resources/list",
        "resources/templates/list",
        "resources/read",
        "resources/subscribe",
        "completion/complete",
    ),
    "prompts": ("prompts/list", "prompts/get", "completion/complete"),
}
# For each list, the field that holds its items, and the key that tells them apart.
LISTS = {
    "resources/list": ("resources", "uri"),
    "resources/templates/list": ("resourceTemplates", "uriTemplate"),
    "prompts/list": ("prompts", "name"),
}
# What a server may send to a client.
TO_CLIENT = {
    "notifications/message": "logging",
    "elicitation/create": "elicitation",
    "sampling/createMessage": "sampling",
}
FEATURES = (*TO_SERVER, *TO_CLIENT.values())


def relay_id(server: str, feature: str) -> str:
    return f"mcp::{server}{RELAY}{feature}"


def named_features(server: str, patterns: Iterable[str]) -> frozenset[str]:
    explicit = [pattern for pattern in patterns if RELAY in pattern]
    return frozenset(
        feature
        for feature in FEATURES
        if any(wildcard(pattern, relay_id(server, feature)) for pattern in explicit)
    )


class Client(Protocol):
    """The MCP client behind a gateway. `call_id` is the call during which the server spoke."""

    async def request(self, server: str, call_id: str, method: str, params: Json) -> Json:
        """Raise `ToolError` if the profile or the client refuses."""

    def notify(self, server: str, call_id: str, method: str, params: Json) -> None: ...


class ClientSlot:
    """Where a session's connections find its client. Only a gateway puts one there."""

    client: Client | None = None


@asynccontextmanager
async def client_slot(session: SessionView) -> AsyncIterator[ClientSlot]:
    yield ClientSlot()


class Relayed(ToolResult):
    """A message on its way through the gate, whose hooks and masking see the message's texts."""

    __slots__ = ("_message",)

    def __init__(self, message: Json) -> None:
        super().__init__([holder[key] for holder, key in _texts(message)])
        self._message = message

    @staticmethod
    def unwrap(result: ToolResult) -> Json:
        """Return the message, with its texts as the gate left them, or raise `ToolError`."""
        if result.is_error or not isinstance(result, Relayed):
            # A hook that returns a result of its own has withheld the message.
            raise ToolError(result.text)
        # Cutting joins all the texts into the first.
        texts = (part.text for part in result.content if isinstance(part, Text))
        for holder, key in _texts(result._message):
            holder[key] = next(texts, "")
        return result._message


def _texts(value: Any, every_string: bool = False) -> Iterator[tuple[Any, Any]]:
    """Find the prose in a message, and leave out names, addresses and binary data."""
    if not isinstance(value, dict | list):
        return
    is_log = isinstance(value, dict) and "level" in value
    for key, inner in value.items() if isinstance(value, dict) else enumerate(value):
        wanted = every_string or (is_log and key == "data")
        if not isinstance(inner, str):
            yield from _texts(inner, wanted)
        elif wanted or key in ("text", "message", "systemPrompt"):
            yield value, key
