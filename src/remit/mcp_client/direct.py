"""Call a stdio server's tools past the SDK's client, whose layers cost more than the call itself.

Only for protocols before 2026-07-28, where a call is one request and one reply.
"""

import asyncio
import itertools
from collections.abc import Callable
from contextlib import suppress

from mcp import types
from mcp.shared.exceptions import ConnectionClosedError, MCPError

from remit.core.tool import to_json
from remit.mcp_client.program import Program
from remit.mcp_client.results import Json

type Report = Callable[[float, float | None, str | None], None]

# Far above the SDK's ids, which count from 1. Some servers take only 32-bit numbers.
_FIRST_ID = 1 << 30


class DirectCalls:
    def __init__(self, program: Program) -> None:
        self._program = program
        self._ids = itertools.count(_FIRST_ID)
        # The reply is `None` if the server's output ends first.
        self._waiting: dict[str, tuple[asyncio.Future[Json | None], Report]] = {}
        self._closed = False

    async def call(self, name: str, arguments: Json, report: Report) -> Json:
        number, future = next(self._ids), asyncio.get_running_loop().create_future()
        self._waiting[str(number)] = future, report
        params = {"name": name, "arguments": arguments, "_meta": {"progressToken": number}}
        reply = None
        try:
            if not self._closed:
                self._send(id=number, method="tools/call", params=params)
                reply = await future
        except asyncio.CancelledError:
            self._send(method="notifications/cancelled", params={"requestId": number})
            raise
        finally:
            del self._waiting[str(number)]
        if reply is None:
            raise ConnectionClosedError(types.CONNECTION_CLOSED, "Connection closed")
        if reply.get("error") is not None:
            raise MCPError.from_error_data(types.ErrorData.model_validate(reply["error"]))
        if not isinstance(reply.get("result"), dict):
            raise MCPError(types.INVALID_REQUEST, "Malformed message")
        result = types.CallToolResult.model_validate(reply["result"], by_name=False)
        return result.model_dump(mode="json", by_alias=True, exclude_none=True)

    def _send(self, **message: object) -> None:
        self._program.write_nowait(to_json({"jsonrpc": "2.0", **message}) + b"\n")

    def take(self, message: Json) -> bool:
        """Tell whether a server's message was for one of these calls."""
        match message:
            case {"method": "notifications/progress", "params": {"progressToken": token} as params}:
                if waiting := self._waiting.get(str(token)):
                    with suppress(ValueError):
                        step = types.ProgressNotificationParams.model_validate(params)
                        waiting[1](step.progress, step.total, step.message)
                    return True
            case {"id": number} if "method" not in message:
                if waiting := self._waiting.get(str(number)):
                    if not waiting[0].done():
                        waiting[0].set_result(message)
                    return True
        return False

    def close(self) -> None:
        self._closed = True
        for future, _ in self._waiting.values():
            if not future.done():
                future.set_result(None)
