"""Reach the replica that has a run, by PostgreSQL's NOTIFY: to answer, cancel or read it."""

import asyncio
import secrets
from contextlib import suppress

import msgspec
import psycopg
from msgspec import Struct

from remit.core.store import StoreError
from remit.server.errors import HttpError, logger
from remit.server.live import Key
from remit.server.run import Batch
from remit.server.runner import Runner

_CHANNEL = "remit_runs"
# PostgreSQL takes payloads under 8,000 bytes.
_PIECE = 7000
_MAX_ANSWER_BYTES = 1 << 20
# With no receipt by then, no replica has the run.
_RECEIPT_SECONDS = 1.5
# How long the replica waits for a run's next event before it answers with none.
_POLL_SECONDS = 5


class _Signal(Struct, tag=True):
    id: str
    key: Key
    asked_id: str | None
    answer: bool | str | None


class _Read(Struct, tag=True):
    id: str
    key: Key
    run_id: str
    seen: int


class _Taken(Struct, tag=True):
    id: str
    problem: str = ""
    batch: Batch | None = None


_Message = _Signal | _Read | _Taken


class Relay:
    def __init__(self, address: str, runner: Runner) -> None:
        self._address = address
        self._runner = runner
        self._waiting: dict[str, asyncio.Future[_Taken]] = {}
        self._reads: set[asyncio.Task[None]] = set()
        self._sender: psycopg.AsyncConnection | None = None
        self._sending = asyncio.Lock()

    async def signal(self, key: Key, asked_id: str | None, answer: bool | str | None) -> bool:
        if len(msgspec.json.encode(answer)) > _MAX_ANSWER_BYTES:
            raise HttpError(413, f"The limit for an answer is {_MAX_ANSWER_BYTES:,} bytes.")
        taken = await self._ask(_Signal(secrets.token_hex(8), key, asked_id, answer))
        if taken and taken.problem:
            raise HttpError(400, taken.problem)
        return taken is not None

    async def read(self, key: Key, run_id: str, seen: int) -> Batch | None:
        """Read a detached run's events after the first `seen`, if another replica has it."""
        read = _Read(secrets.token_hex(8), key, run_id, seen)
        taken = await self._ask(read, 2 * _POLL_SECONDS if run_id else _RECEIPT_SECONDS)
        return taken.batch if taken else None

    async def _ask(
        self, message: _Signal | _Read, seconds: float = _RECEIPT_SECONDS
    ) -> _Taken | None:
        taken = self._waiting[message.id] = asyncio.Future[_Taken]()
        try:
            await self._send(message)
            return await asyncio.wait_for(taken, seconds)
        except TimeoutError:
            return None
        except psycopg.Error:
            raise StoreError("Cannot reach the other replicas through PostgreSQL.") from None
        finally:
            del self._waiting[message.id]

    async def _send(self, message: _Message) -> None:
        text = msgspec.json.encode(message).hex()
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
            for task in self._reads:
                task.cancel()
            await asyncio.gather(*self._reads, return_exceptions=True)
            if self._sender:
                await self._sender.close()

    async def _receive(self, connection: psycopg.AsyncConnection) -> None:
        await connection.execute(f"LISTEN {_CHANNEL}")
        text = ""
        async for notification in connection.notifies():
            text += notification.payload.partition(" ")[2]
            if text.endswith("."):
                whole, text = bytes.fromhex(text[:-1]), ""
                await self._handle(msgspec.json.decode(whole, type=_Message))

    async def _handle(self, message: _Message) -> None:
        if isinstance(message, _Taken):
            if (waiting := self._waiting.get(message.id)) and not waiting.done():
                waiting.set_result(message)
        elif isinstance(message, _Read):
            task = asyncio.create_task(self._answer_read(message))
            self._reads.add(task)
            task.add_done_callback(self._reads.discard)
        else:
            try:
                if self._runner.signal(message.key, message.asked_id, message.answer):
                    await self._send(_Taken(message.id))
            except HttpError as error:
                await self._send(_Taken(message.id, str(error)))

    async def _answer_read(self, read: _Read) -> None:
        if run := self._runner.detached(read.key, read.run_id):
            # The reader's stream ends if no answer comes, and its client joins again.
            with suppress(psycopg.Error):
                await self._send(_Taken(read.id, batch=await run.after(read.seen, _POLL_SECONDS)))
