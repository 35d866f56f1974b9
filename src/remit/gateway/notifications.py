"""Tell a session's clients that a resource or a list has changed, and keep their log levels."""

import asyncio
from contextlib import suppress
from typing import get_args

from mcp import types
from mcp.server.session import ServerSession
from mcp.server.subscriptions import InMemorySubscriptionBus, ListenHandler
from mcp.shared.subscriptions import ResourceUpdated, ServerEvent, event_to_notification
from msgspec import Struct

from remit.gateway.calls import Request, is_modern

_LEVELS = get_args(types.LoggingLevel)
# A client on HTTP may leave without saying so.
_MAX_CLIENTS = 256


class Subscriber(Struct):
    """A client from before 2026-07-28, whose choices last as long as its connection."""

    connection: ServerSession
    uris: set[str] = set()
    level: str = "info"


class Notifications:
    def __init__(self) -> None:
        self._bus = InMemorySubscriptionBus()
        # Serves `subscriptions/listen`, which later clients use.
        self.listen = ListenHandler(self._bus)
        self._subscribers: dict[str | None, Subscriber] = {}
        self._tasks: set[asyncio.Task[None]] = set()

    def subscriber(self, request: Request) -> Subscriber:
        if is_modern(request):
            return Subscriber(request.session)
        key = request.request.headers.get("mcp-session-id") if request.request else None
        # Putting it back makes it the newest.
        self._subscribers[key] = self._subscribers.pop(key, Subscriber(request.session))
        if len(self._subscribers) > _MAX_CLIENTS:
            del self._subscribers[next(iter(self._subscribers))]
        return self._subscribers[key]

    def wants_log(self, request: Request, level: object) -> bool:
        least: object = self.subscriber(request).level
        if is_modern(request):
            least = (request.meta or {}).get(types.LOG_LEVEL_META_KEY)
        return least in _LEVELS and level in _LEVELS[_LEVELS.index(least) :]

    def publish(self, event: ServerEvent) -> None:
        task = asyncio.create_task(self._publish(event))
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    async def _publish(self, event: ServerEvent) -> None:
        await self._bus.publish(event)
        for each in list(self._subscribers.values()):
            if not isinstance(event, ResourceUpdated) or event.uri in each.uris:
                # It may have left.
                with suppress(Exception):
                    await each.connection.send_notification(event_to_notification(event, {}))
