"""One of an editor's sessions: its prompts, its approvals and its stream of updates."""

import asyncio
import base64
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from typing import Any
from urllib.parse import unquote, urlsplit

from acp import Client, RequestError, schema

from remit.acp.updates import MAX_TITLE, Updates, remark, verbatim
from remit.app import App
from remit.core.errors import ConfigError, Stopped
from remit.core.events import Approval, Event, Receipt, Result, TurnFinished
from remit.core.messages import Image
from remit.core.protocols import Answer
from remit.core.tool import to_json
from remit.interactive.conversation import Conversation

_ONCE = schema.PermissionOption(option_id="once", name="Allow", kind="allow_once")
_SESSION = schema.PermissionOption(
    option_id="session", name="Allow for this session", kind="allow_always"
)
_REJECT = schema.PermissionOption(option_id="reject", name="Reject", kind="reject_once")
# From a receipt to the lines on it that need the user's attention.
type Warnings = Callable[[Receipt], Iterable[str]]


class EditorSession:
    def __init__(self, session_id: str, app: App, client: Client, warnings: Warnings) -> None:
        self.id = session_id
        options = {"session_id": session_id, "front": "acp", "approver": self._approve}
        self.conversation = Conversation(app, self._show, options)
        self._client = client
        self._warnings = warnings
        self._updates = Updates(str(app.workspace))
        # Events come from plain calls, and must reach the editor in their order.
        self._outbox: asyncio.Queue[Any] = asyncio.Queue()
        self._sending = asyncio.create_task(self._send())
        self._run: asyncio.Task[None] | None = None
        self._cut_short = False

    async def prompt(self, blocks: Sequence[Any]) -> schema.PromptResponse:
        if self._run:
            raise ConfigError("This session is still answering. Wait, or cancel it first.")
        run = self._run = asyncio.create_task(self.conversation.send(*_read_prompt(blocks)))
        try:
            await run
        except asyncio.CancelledError:
            if (own := asyncio.current_task()) and own.cancelling():
                raise
            return schema.PromptResponse(stop_reason="cancelled")
        except Stopped as stopped:
            self._post([remark(str(stopped))])
            return schema.PromptResponse(stop_reason="max_turn_requests")
        finally:
            self._run = None
            await self._flush()
        return schema.PromptResponse(stop_reason="max_tokens" if self._cut_short else "end_turn")

    def cancel(self) -> None:
        if self._run and not self._run.cancelling():
            self._run.cancel()

    async def replay(self) -> None:
        session = self.conversation.session
        assert session
        entries = await self.conversation.app.store.entries(session.user, session.id)
        self._post(self._updates.replay(entries))
        await self._flush()

    async def aclose(self) -> None:
        self.cancel()
        try:
            if self._run:
                await asyncio.wait([self._run])
            await self.conversation.aclose()
        finally:
            self._outbox.shutdown(immediate=True)
            self._sending.cancel()

    def _show(self, event: Event) -> None:
        self._post(self._updates.of(event))
        if isinstance(event, Result):
            self._cut_short = event.stop == "output_limit"
            self._post([*self._updates.unfinished(), *map(remark, self._warnings(event.receipt))])
        elif isinstance(event, TurnFinished) and (session := self.conversation.session):
            loop, cost = session.loop, self.conversation.cost
            spent = None if cost is None else schema.Cost(amount=cost, currency="USD")
            used, size = loop.history.tokens, loop.model.context_window
            self._post([schema.UsageUpdate(used=used, size=size, cost=spent)])

    async def _approve(self, request: Approval) -> Answer:
        await self._flush()
        shown = self._updates.diffs.get(request.call_id) if not request.agent else None
        who = f"[{request.agent}] " if request.agent else ""
        call = schema.ToolCallUpdate(
            tool_call_id=who + (request.call_id or request.tool),
            content=[
                verbatim(f"{who}{request.reason} ({request.source})"),
                *(shown or [verbatim(request.preview or to_json(request.arguments).decode())]),
            ],
        )
        if call.tool_call_id not in self._updates.diffs:
            call.title = (who + request.reason)[:MAX_TITLE]
        # An editor may remember an "always" for good, and the policy wants a person each time.
        options = [_ONCE, _REJECT] if request.policy else [_ONCE, _SESSION, _REJECT]
        try:
            answer = await self._client.request_permission(
                session_id=self.id, tool_call=call, options=options
            )
        except RequestError, ConnectionError:
            return False
        chosen = getattr(answer.outcome, "option_id", "")
        return "session" if chosen == "session" and not request.policy else chosen == "once"

    def _post(self, updates: Iterable[Any]) -> None:
        with suppress(asyncio.QueueShutDown):
            for update in updates:
                self._outbox.put_nowait(update)

    async def _flush(self) -> None:
        await self._outbox.join()

    async def _send(self) -> None:
        while True:
            update = await self._outbox.get()
            try:
                # The editor may be gone, and the run must still end cleanly.
                with suppress(ConnectionError, ValueError):
                    await self._client.session_update(session_id=self.id, update=update)
            finally:
                self._outbox.task_done()


def _read_prompt(blocks: Sequence[Any]) -> tuple[str, list[Image], list[str]]:
    """Return the text, the images and the files. Remit reads the files, under the profile."""
    words, images, files = [], [], []
    for block in blocks:
        if isinstance(block, schema.TextContentBlock):
            words.append(block.text)
        elif isinstance(block, schema.ImageContentBlock):
            try:
                images.append(Image(base64.b64decode(block.data), block.mime_type))
            except ValueError:
                raise ConfigError("An image in the prompt is not base64.") from None
        elif uri := getattr(getattr(block, "resource", block), "uri", None):
            words.append(uri)
            if uri.startswith("file:///"):
                files.append(unquote(urlsplit(uri).path))
        else:
            raise ConfigError(f"A prompt cannot hold {block.type}.")
    return " ".join(words), images, files
