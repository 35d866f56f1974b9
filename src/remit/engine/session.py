"""The one session: an agent's grant, gate, loop and live resources, and its stream of events."""

import asyncio
from collections.abc import AsyncIterator, Callable, Collection, Hashable, Sequence
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import Any, Protocol

from remit.context.extensions import Plugin
from remit.context.observer import Observer
from remit.context.session import Services, SessionView
from remit.core.calling import call_off_loop
from remit.core.errors import ConfigError, Expired, Refusal, RemitError, Stopped, describe_error
from remit.core.events import (
    Answered,
    Approval,
    Emit,
    Event,
    Notice,
    Question,
    Receipt,
    Result,
    Started,
    Status,
    ToolProgress,
    discard,
)
from remit.core.messages import Image, Message, Text, ToolMessage, UserMessage
from remit.core.protocols import Approver, Asker, Deny, Egress, Menu, Model, Sandbox
from remit.core.spawner import Spawner
from remit.core.tool import Tool, ToolResult
from remit.core.truncate import DEFAULT_LIMIT
from remit.engine.gate import Gate
from remit.engine.history import History
from remit.engine.loop import Loop
from remit.engine.output import OutputType
from remit.engine.run import Run
from remit.engine.used import UsedTools
from remit.masking.secrets import Secrets
from remit.policy.grant import ANY_TOOL, Grant
from remit.policy.limits import Cap

MAX_PROMPT_CHARACTERS = 8 << 20
# A part of the system prompt: text, or a function, sync or async, from the session to text.
type PromptPart = str | Callable[[SessionView], Any]


class Adapters(Services, Protocol):
    """Makes a session's adapters, each on first use, so that a run loads only what it needs."""

    def sandbox(self, session: Session) -> Sandbox: ...

    def egress(self, session: Session) -> Egress: ...

    def secrets(self, session: Session) -> Secrets: ...

    def spawner(self, session: Session) -> Spawner: ...

    def observers(self, session: Session) -> Sequence[Observer]: ...


class Session:
    """`SessionView` describes the part that tools use. With a model, `send` makes a run."""

    loop: Loop

    def __init__(
        self,
        session_id: str,
        user: str,
        grant: Grant,
        services: Adapters,
        *,
        tools: Sequence[Tool] = (),
        plugins: Sequence[Plugin] = (),
        prompt: Sequence[PromptPart] = (),
        context: Any = None,
        used: UsedTools | None = None,
        listener: Emit = discard,
        approver: Approver | None = None,
        asker: Asker | None = None,
    ) -> None:
        self.id = session_id
        self.user = user
        self.grant = grant
        self.services = services
        self.context = {} if context is None else context
        # The front's. A host gives these anew for each request.
        self.listener = listener
        self.approver = approver
        self.asker = asker
        # Its name in the audit record.
        self.front = "python"
        # Other folds over the events, such as tracing.
        self.recorders: list[Emit] = []
        # Shown at the start of the first run.
        self.warnings: list[str] = []
        self.output_limit = DEFAULT_LIMIT
        self.seen_files: dict[Path, tuple[Hashable, int | None]] = {}
        # For a subagent, its parent's `root_run`.
        self.parent_run: tuple[str, str] | None = None
        self.budget: Sequence[Cap] = grant.caps
        self.used = used or UsedTools()
        self.used.ids.update(grant.used)
        # The current or the latest one. Calls outside `running` count here too.
        self.run = Run(self.budget)
        self.gate = Gate(self, tools, plugins, self.used, lambda: services.observers(self))
        # The gate, or tool search in front of it.
        self.menu: Menu = self.gate
        # Subagents inherit it.
        self.model: Model | None = None
        # Held around each approval. A front that can show several at once may replace it.
        self.asking: AbstractAsyncContextManager[None] = asyncio.Lock()
        self.cleanup = AsyncExitStack()
        self._prompt = prompt
        self._adapters: dict[str, Any] = {}
        self._resources: dict[Hashable, Any] = {}
        self._opening: dict[Hashable, asyncio.Lock] = {}
        self._approved: set[Hashable] = set()

    def emit(self, event: Event) -> None:
        if isinstance(event, ToolProgress | Notice):
            event.text = self.secrets.masker.text(event.text)
        self.run.count(event)
        for record in self.recorders:
            record(event)
        self.listener(event)

    @property
    def receipt(self) -> Receipt:
        return self.run.receipt

    @property
    def root_run(self) -> tuple[str, str]:
        return self.parent_run or (self.id, self.run.id)

    @property
    def used_tools(self) -> Collection[str]:
        return self.used.ids

    def has_changed(self, name: str) -> bool:
        return name in self.run.files

    async def instructions(self) -> str:
        """The system prompt."""
        parts = [p if isinstance(p, str) else await call_off_loop(p, self) for p in self._prompt]
        return "\n\n".join(str(part) for part in parts if part)

    async def use_model(self, model: Model, history: History, instructions: str = "") -> None:
        """Start a loop over the present menu. `instructions` end the system prompt."""
        self.model = model
        if hasattr(model, "prepare"):
            # Only Ollama's server knows the window that it gives a model.
            await model.prepare()
        # About a quarter of the window, so that one result never fills a small one.
        self.output_limit = min(DEFAULT_LIMIT, model.context_window)
        system = "\n\n".join(filter(None, (await self.instructions(), instructions)))
        self.loop = Loop(model, self.menu, system, history, self.emit)

    async def add_history(self, messages: Sequence[Message]) -> None:
        """Take the earlier messages of a caller that keeps the conversation itself."""
        for message in messages:
            await self.loop.history.add(message)
            if isinstance(message, ToolMessage) and not message.refused_by:
                self.used.add(message.tool)
            if _hides_its_tools(message):
                self.used.add(ANY_TOOL)

    async def send(
        self, prompt: str | None, images: Sequence[Image] = (), *, output: Any = None
    ) -> Result:
        """Run to an answer. With no prompt, an interrupted run goes on from its stored messages.

        `output` is a type or a JSON Schema for the result's `output`.
        """
        message = None if prompt is None else user_message(prompt, images)
        wanted = None if output is None else OutputType(output)
        if message and wanted:
            message = UserMessage((*message.content, Text(wanted.request)))
        async with self.running() as run:
            tools = [spec.name for spec in self.loop.menu.specs]
            self.emit(Started(self.id, self.grant.profile, self.loop.model.name, tools))
            while self.warnings:
                self.emit(Notice(self.warnings.pop(0)))
            await self.loop.run(message, run, wanted)
        return run.result

    @asynccontextmanager
    async def running(self) -> AsyncIterator[Run]:
        """Make the calls in the block one run. Its last event is a `Result`, however it ends."""
        run = self.run = Run(self.budget)
        try:
            try:
                yield run
            finally:
                if "spawner" in self._adapters:
                    await self.spawner.aclose()
                await self.gate.run_ended()
        except asyncio.CancelledError as error:
            self._finish(run, "cancelled", error)
            raise
        except Exception as error:
            with suppress(Exception):  # It may be the listener that failed.
                self._finish(run, "failed", error)
            if isinstance(error, RemitError):
                error.result = run.result
            raise
        self._finish(run, "done", None)

    def _finish(self, run: Run, status: Status, error: BaseException | None) -> None:
        problem = (
            "Cancelled." if status == "cancelled" else describe_error(error) if error else None
        )
        problem = problem and self.secrets.masker.text(problem)
        run.error = error
        stop = error.stop if isinstance(error, Stopped) else run.stop
        text = "" if error else run.answer
        run.result = Result(text, self.id, run.receipt, status, problem, stop, run.output)
        self.emit(run.result)

    @property
    def sandbox(self) -> Sandbox:
        return self._adapter("sandbox", self.services.sandbox)

    @cached_property
    def secrets(self) -> Secrets:
        return self.services.secrets(self)

    @property
    def egress(self) -> Egress:
        return self._adapter("egress", self.services.egress)

    @property
    def spawner(self) -> Spawner:
        return self._adapter("spawner", self.services.spawner)

    @property
    def has_state(self) -> bool:
        """Tell whether closing would lose something, such as a shell or a standing approval."""
        return bool(self._resources or self._approved)

    def _adapter[T](self, name: str, make: Callable[[Session], T]) -> T:
        if name not in self._adapters:
            self._adapters[name] = make(self)
            self.cleanup.push_async_callback(self._adapters[name].aclose)
        adapter: T = self._adapters[name]
        return adapter

    async def resource[T](
        self, open_it: Callable[[SessionView], AbstractAsyncContextManager[T]]
    ) -> T:
        if open_it not in self._resources:
            async with self._opening.setdefault(open_it, asyncio.Lock()):
                if open_it not in self._resources:
                    opened = await self.cleanup.enter_async_context(open_it(self))
                    self._resources[open_it] = opened
        resource: T = self._resources[open_it]
        return resource

    async def require_approval(self, request: Approval, scope: Hashable = None) -> None:
        if self.approver is None:
            reason = f"{request.reason}, and nobody is there to approve it"
            raise Refusal(reason, request.rule, request.source)
        request.preview = self.secrets.masker.text(request.preview)
        key = (request.tool, request.rule, request.source, scope)
        # `--yes` has a name, and a person's approver has none.
        by = "" if request.policy else getattr(self.approver, "name", "")
        answered = Answered(request.call_id, request.rule, False, by or self.user)
        async with self.asking:
            answer: Any = True
            try:
                if key not in self._approved:
                    self.emit(request)
                    answer = await call_off_loop(self.approver, request)
                answered.approved = answer is True or answer == "session"
            except Refusal as refusal:
                answered.by, answered.expired = "", isinstance(refusal, Expired)
                self.emit(answered)
                raise
            self.emit(answered)
            if answer == "session":
                self._approved.add(key)
        if not answered.approved:
            why = f": {answer.reason}" if isinstance(answer, Deny) else ""
            raise Refusal(
                f"{request.reason}, and the user said no{why}", request.rule, request.source
            )

    async def pass_on(self, request: Approval | Question) -> Any:
        """Put a subagent's approval or question to this session's user, in its turn."""
        answerer = self.approver if isinstance(request, Approval) else self.asker
        if answerer is None:
            return None
        async with self.asking:
            self.emit(request)
            return await call_off_loop(answerer, request)

    async def aclose(self) -> None:
        try:
            await self.cleanup.aclose()
        finally:
            await self.gate.run_ended()


def _hides_its_tools(message: Message) -> bool:
    """A summary and a subagent's answer do not say which tools their text came from."""
    from remit.engine.compaction import HEADING

    if isinstance(message, ToolMessage):
        return message.tool.startswith("tool::agent_") and not message.refused_by
    return isinstance(message, UserMessage) and message.text.startswith(HEADING)


def user_message(prompt: str, images: Sequence[Image] = ()) -> UserMessage:
    if not prompt.strip() and not images:
        raise ConfigError("The prompt is empty.")
    if len(prompt) > MAX_PROMPT_CHARACTERS:
        raise ConfigError(f"The prompt is over the limit of {MAX_PROMPT_CHARACTERS:,} characters.")
    return UserMessage(ToolResult([prompt, *images] if prompt.strip() else images).content)
