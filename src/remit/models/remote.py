"""A model behind an API: put a request together, send it, and try again if that can help."""

import asyncio
import os
from collections.abc import Sequence

import msgspec
from msgspec.structs import replace

from remit.core.errors import ContextOverflow, ModelError
from remit.core.events import Emit, Notice
from remit.core.messages import AssistantMessage, Message, ToolCall
from remit.core.tool import ToolSpec
from remit.models import limits
from remit.models.failures import Failure
from remit.models.offer import Offer, encode
from remit.models.transcript import Transcript
from remit.models.wire import Reader, Transport, Wire, new_call_id

FIRST_WAIT = 0.5
_LONGEST_BACK_OFF = 30
# Told to wait for longer, a person would rather hear of it.
_LONGEST_WAIT = 300
_LONGEST_CAUSE = 1000
_OFFERS_KEPT = 32


class RemoteModel:
    def __init__(
        self, name: str, wire: Wire, transport: Transport, window: int, max_tools: int | None
    ) -> None:
        self.name = name
        self.context_window = window
        self.max_tools = max_tools
        self.wire = wire
        self.transport = transport
        self.retries = limits.retries()
        self._offers: dict[tuple[str, ...], Offer] = {}

    def chat(self, system: str, tools: Sequence[ToolSpec]) -> RemoteChat:
        if self.max_tools is not None and len(tools) > self.max_tools:
            raise ModelError(
                f"{self.name} takes at most {self.max_tools} tools, and was offered {len(tools)}."
            )
        # Sessions of one profile share their encoded tools.
        names = tuple([spec.name for spec in tools])
        offer = self._offers.get(names)
        if offer is None or offer.specs != list(tools):
            if len(self._offers) >= _OFFERS_KEPT:
                self._offers.clear()
            offer = self._offers[names] = Offer(self.wire, tools)
        return RemoteChat(self, system, offer)


class RemoteChat:
    def __init__(self, model: RemoteModel, system: str, offer: Offer) -> None:
        self._model = model
        self._offer = offer
        self._reported: set[str] = set()
        wire = model.wire
        self._options = encode(wire.options(system))[:-1]
        self._opening = f',"{wire.history_field}":['.encode()
        self._transcript = Transcript(wire, system)

    async def reply(self, history: Sequence[Message], emit: Emit) -> AssistantMessage:
        model, retries = self._model, 0
        while True:
            if len(self._reported) < len(self._offer.set_aside):
                self._report_set_aside(emit)
            reader = model.wire.reader(emit)
            try:
                return await self._attempt(self._body(history), reader)
            except Failure as failure:
                cause = " ".join(model.transport.redact(str(failure)).split())
                cause = cause[:_LONGEST_CAUSE].rstrip(".")
                if failure.overflow:
                    raise ContextOverflow(f"{model.name}: {cause}") from None
                # Text that has been shown cannot be taken back, so a second try would repeat it.
                shown = reader.live and "".join(reader.text).strip()
                if not shown and failure.about_content and self._leave_out(cause, emit):
                    continue
                if shown or not failure.retry or retries >= model.retries:
                    tries = f" ({retries + 1} tries)" if retries else ""
                    raise ModelError(f"{model.name}: {cause}{tries}") from None
                wait = _back_off(retries) if failure.wait is None else failure.wait
                if wait > _LONGEST_WAIT:
                    raise ModelError(f"{model.name}: {cause} (try in {wait:.0f} s)") from None
            retries += 1
            emit(Notice(f"{model.name}: {cause}. Trying again in {wait:.1f} s."))
            await asyncio.sleep(wait)

    async def _attempt(self, body: bytes, reader: Reader) -> AssistantMessage:
        try:
            await self._model.transport.send(body, reader)
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
            # Some proxies end every format's stream with `[DONE]`.
            if not reader.finished:
                raise Failure(f"its reply was broken: {error}", retry=True) from None
        if not reader.finished:
            raise Failure("its stream ended before the reply was complete", retry=True)
        calls = reader.calls()
        if reader.cut_short and calls and calls[-1].arguments == "{}":
            # Cut off before its arguments, the call would run with its defaults.
            calls[-1] = replace(calls[-1], arguments="{")
        return AssistantMessage(
            "".join(reader.text),
            self._with_unique_ids(calls),
            tuple(reader.reasoning()),
            reader.usage,
            reader.cut_short,
        )

    def _body(self, history: Sequence[Message]) -> bytes:
        items = self._transcript.encoded(history)
        return b"".join((self._options, self._offer.encoded, self._opening, items, b"]}"))

    def _leave_out(self, cause: str, emit: Emit) -> bool:
        """Drop what the provider refuses, or it would fail every later request too."""
        if name := self._offer.blamed(cause):
            self._offer = self._offer.without(name, cause)
        elif part := self._transcript.leave_out(cause):
            emit(Notice(f"{self._model.name}: {cause}. Going on without {part}."))
        else:
            return False
        return True

    def _report_set_aside(self, emit: Emit) -> None:
        for name, reason in self._offer.set_aside.items():
            if name not in self._reported:
                self._reported.add(name)
                emit(Notice(f"Tool {name} is set aside for {self._model.name}: {reason}."))

    def _with_unique_ids(self, calls: list[ToolCall]) -> tuple[ToolCall, ...]:
        """Some servers give no ids, or the same ones every turn."""
        used = self._transcript.call_ids
        for index, call in enumerate(calls):
            if not call.id or call.id in used:
                calls[index] = replace(call, id=new_call_id())
            used.add(calls[index].id)
        return tuple(calls)


def _back_off(retries: int) -> float:
    # The jitter keeps concurrent sessions from coming back all at once.
    return float(
        min(FIRST_WAIT * 2 ** min(retries, 10), _LONGEST_BACK_OFF) * (1 - os.urandom(1)[0] / 1024)
    )
