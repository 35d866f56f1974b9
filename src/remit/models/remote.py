"""A model behind an API: send a request, and try again if that can help."""

import asyncio
import os
from collections.abc import Callable, Sequence

import msgspec
from msgspec.structs import replace

from remit.core.errors import ContextOverflow, ModelError
from remit.core.events import Emit, Notice
from remit.core.messages import AssistantMessage, Message, ToolCall, Usage
from remit.core.tool import ToolSpec
from remit.models import limits
from remit.models.failures import Failure
from remit.models.offer import Offer
from remit.models.prices import ModelInfo
from remit.models.reader import Reader
from remit.models.request import RequestWriter
from remit.models.schemas import Schema
from remit.models.wire import Transport, Wire, new_call_id

FIRST_WAIT = 0.5
_LONGEST_BACK_OFF = 30
# If the provider asks for a longer wait, fail and say so: the user would not want to sit it out.
_LONGEST_WAIT = 300
_LONGEST_CAUSE = 1000
_OFFERS_KEPT = 32


class RemoteModel:
    takes_output_schema = True

    def __init__(
        self, name: str, wire: Wire, transport: Transport, info: ModelInfo, max_tools: int | None
    ) -> None:
        self.name = name
        self.wire = wire
        self.transport = transport
        self.info = info
        self.context_window = info.context_window
        self.max_tools = max_tools
        self.retries = limits.retries()
        self.total_timeout = limits.total_timeout()
        # Opens the Responses API at the same address, if the model may turn out to need it.
        self.open_responses: Callable[[], tuple[Wire, Transport]] | None = None
        self._offers: dict[tuple[str, ...], Offer] = {}

    def cost(self, usage: Usage) -> float | None:
        return self.info.cost(usage)

    def chat(
        self, system: str, tools: Sequence[ToolSpec], output_schema: Schema | None = None
    ) -> RemoteChat:
        if self.max_tools is not None and len(tools) > self.max_tools:
            raise ModelError(
                f"{self.name} takes at most {self.max_tools} tools, and was offered {len(tools)}."
            )
        return RemoteChat(
            self, lambda: RequestWriter(self.wire, system, self._offer(tools), output_schema)
        )

    def _offer(self, tools: Sequence[ToolSpec]) -> Offer:
        """Sessions of one profile share their encoded tools."""
        names = tuple([spec.name for spec in tools])
        offer = self._offers.get(names)
        if offer is None or offer.specs != list(tools):
            if len(self._offers) >= _OFFERS_KEPT:
                self._offers.clear()
            offer = self._offers[names] = Offer(self.wire, tools)
        return offer

    def switch_to_responses(self, complaint: str) -> None:
        """OpenAI's newer models refuse tools in Chat Completions, also behind a proxy."""
        if self.open_responses and "/responses" in complaint:
            self.wire, self.transport = self.open_responses()
            self.open_responses = None
            self._offers.clear()


class RemoteChat:
    def __init__(self, model: RemoteModel, new_writer: Callable[[], RequestWriter]) -> None:
        self._model = model
        self._new_writer = new_writer
        self._writer = new_writer()
        self._reported: set[str] = set()

    async def reply(self, history: Sequence[Message], emit: Emit) -> AssistantMessage:
        model = self._model
        try:
            async with asyncio.timeout(model.total_timeout):
                return await self._reply_with_retries(history, emit)
        except TimeoutError:
            raise ModelError(
                f"{model.name}: its reply took over {model.total_timeout:g} seconds "
                "(see REMIT_MODEL_TOTAL_TIMEOUT)"
            ) from None

    async def _reply_with_retries(self, history: Sequence[Message], emit: Emit) -> AssistantMessage:
        model, retries = self._model, 0
        while True:
            if self._writer.wire is not model.wire:
                self._writer = self._new_writer()
            self._report_set_aside(emit)
            reader = model.wire.reader(emit)
            try:
                return await self._attempt(self._writer.body(history), reader)
            except Failure as failure:
                cause = " ".join(model.transport.redact(str(failure)).split())
                cause = cause[:_LONGEST_CAUSE].rstrip(".")
                if failure.overflow:
                    raise ContextOverflow(f"{model.name}: {cause}") from None
                # Text that has been shown cannot be taken back, so a second try would repeat it.
                shown = reader.live and "".join(reader.text).strip()
                if not shown and failure.about_content and self._adjust(cause, emit):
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
        reader.close()
        calls, usage = reader.calls(), reader.usage
        if reader.cut_short and calls and calls[-1].arguments == "{}":
            # Cut off before its arguments, the call would run with its defaults.
            calls[-1] = replace(calls[-1], arguments="{")
        return AssistantMessage(
            "".join(reader.text),
            self._with_unique_ids(calls),
            self._writer.transcript.marked(reader.reasoning()),
            replace(usage, cost=self._model.cost(usage)) if usage.cost is None else usage,
            reader.cut_short,
        )

    def _adjust(self, cause: str, emit: Emit) -> bool:
        """Change what the provider refuses, and say whether to send the request again."""
        self._model.switch_to_responses(cause)
        if self._writer.wire is not self._model.wire:
            return True
        if change := self._writer.adjust(cause):
            emit(Notice(f"{self._model.name}: {cause}. {change}"))
        return change is not None

    def _report_set_aside(self, emit: Emit) -> None:
        for name, reason in self._writer.offer.set_aside.items():
            if name not in self._reported:
                self._reported.add(name)
                emit(Notice(f"Tool {name} is set aside for {self._model.name}: {reason}."))

    def _with_unique_ids(self, calls: list[ToolCall]) -> tuple[ToolCall, ...]:
        """Some servers give no ids, or the same ones every turn."""
        used = self._writer.transcript.call_ids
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
