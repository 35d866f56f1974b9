"""Carry an answer or a cancellation to the replica that has the run, by PostgreSQL's NOTIFY."""

import asyncio
import secrets
from collections.abc import Callable
from contextlib import suppress

import msgspec
import psycopg
from msgspec import Struct

from remit.core.store import StoreError
from remit.server.errors import HttpError, logger
from remit.server.live import Key

_CHANNEL = "remit_runs"
# PostgreSQL takes payloads under 8,000 bytes.
_PIECE = 7000
_MAX_ANSWER_BYTES = 1 << 20
# With no receipt by then, no replica has the run.
_RECEIPT_SECONDS = 1.5
type Deliver = Callable[[Key, str | None, bool | str | None], bool]


class _Signal(Struct, tag=True):
    id: str
    key: Key
    asked_id: str | None
    answer: bool | str | None


class _Taken(Struct, tag=True):
    id: str
    problem: str = ""


class Relay:
    def __init__(self, address: str, deliver: Deliver) -> None:
        self._address = address
        self._deliver = deliver
        self._waiting: dict[str, asyncio.Future[str]] = {}
        self._sender: psycopg.AsyncConnection | None = None
        self._sending = asyncio.Lock()

    async def signal(self, key: Key, asked_id: str | None, answer: bool | str | None) -> bool:
        signal = _Signal(secrets.token_hex(8), key, asked_id, answer)
        taken = self._waiting[signal.id] = asyncio.get_running_loop().create_future()
        try:
            await self._send(signal)
            if problem := await asyncio.wait_for(taken, _RECEIPT_SECONDS):
                raise HttpError(400, problem)
        except TimeoutError:
            return False
        except psycopg.Error:
            raise StoreError("Cannot reach the other replicas through PostgreSQL.") from None
        finally:
            del self._waiting[signal.id]
        return True

    async def _send(self, message: _Signal | _Taken) -> None:
        text = msgspec.json.encode(message).hex()
        if len(text) > 2 * _MAX_ANSWER_BYTES:
            raise HttpError(413, f"The limit for an answer is {_MAX_ANSWER_BYTES:,} bytes.")
        pieces = [f"{at} {text[at : at + _PIECE]}" for at in range(0, len(text), _PIECE)]
        pieces[-1] += "."
        # One transaction's notifications arrive together and in order.
        statement = "SELECT pg_notify(%s, piece) FROM unnest(%s::text[]) AS piece"
        async with self._sending:
            if self._sender:
                with suppress(psycopg.OperationalError):
                    await self._sender.execute(statement, (_CHANNEL, pieces))
                    return
            self._sender = await self._connect()
            await self._sender.execute(statement, (_CHANNEL, pieces))

    async def _connect(self) -> psycopg.AsyncConnection:
        return await psycopg.AsyncConnection.connect(
            self._address, autocommit=True, connect_timeout=10, keepalives_idle=15
        )

    async def listen(self) -> None:
        """Run until cancelled."""
        try:
            while True:
                try:
                    async with await self._connect() as connection:
                        await self._receive(connection)
                except (psycopg.Error, ValueError, msgspec.DecodeError) as error:
                    logger.warning("Lost touch with the other replicas: %s", error)
                    await asyncio.sleep(1)
        finally:
            if self._sender:
                await self._sender.close()

    async def _receive(self, connection: psycopg.AsyncConnection) -> None:
        await connection.execute(f"LISTEN {_CHANNEL}")
        text = ""
        async for notification in connection.notifies():
            text += notification.payload.partition(" ")[2]
            if text.endswith("."):
                whole, text = bytes.fromhex(text[:-1]), ""
                await self._handle(msgspec.json.decode(whole, type=_Signal | _Taken))

    async def _handle(self, message: _Signal | _Taken) -> None:
        if isinstance(message, _Taken):
            if (waiting := self._waiting.get(message.id)) and not waiting.done():
                waiting.set_result(message.problem)
            return
        try:
            if self._deliver(message.key, message.asked_id, message.answer):
                await self._send(_Taken(message.id))
        except HttpError as error:
            await self._send(_Taken(message.id, str(error)))
