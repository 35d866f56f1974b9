"""`Agent`: the Python front. `run`, `run_sync` and `stream` all drain the one loop."""

import asyncio
import os
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager
from functools import cache
from pathlib import Path
from typing import Any, TypedDict, Unpack, overload

import msgspec
from msgspec import field
from msgspec.structs import asdict, replace

from remit.app.project import ProfileLike
from remit.app.wiring import App
from remit.context.extensions import Plugin
from remit.core.errors import ConfigError, ToolError
from remit.core.events import Emit, Event, Result, discard
from remit.core.folders import remove_folder
from remit.core.messages import Image, Message
from remit.core.protocols import Approver, Asker, Model
from remit.core.store import LOCAL_USER
from remit.core.tool import Tool, ToolResult
from remit.engine.session import Session, user_message
from remit.policy.decisions import Decision
from remit.policy.limits import Rule
from remit.profiles.profile import Profile


class RunOptions(TypedDict, total=False):
    # A stored session to go on with. Without it, each run is a new session.
    session_id: str | None
    # Whose sessions and memories these are.
    user: str
    # Any object of the caller's, for dynamic profiles, context providers, hooks and tools.
    context: Any
    images: Sequence[Image]
    # Earlier messages, such as another result's, for a caller that keeps the conversation itself.
    history: Sequence[Message | Mapping[str, Any]]


class AgentResult[Output = Any](Result):
    output: Output = None  # type: ignore[assignment]
    # The conversation as the model now sees it, for `history=`.
    messages: list[Message] = field(default_factory=list)


class Agent:
    """An agent under a profile. One agent serves any number of runs, also at once.

    Args:
        profile: A `Profile`, a name, a path, or a function from a `RequestContext` to a profile.
            Omitted, it is `tools` alone; without those, `default` or a resumed session's own.
        model: `provider:name`, or a model object such as `ScriptedModel`.
        tools: Custom tools, which the agent gets on top of the profile's, within its limits.
        approver: Answers approvals with `True`, `False` or `"session"`. Without it, all are no.
        asker: Answers `ask_user`.
        store: Whether sessions are stored. Omitted, they are, but with a `ScriptedModel` only
            in a temporary database that ends with the process, and with no checkpoints.
    """

    def __init__(
        self,
        profile: ProfileLike | None = None,
        model: str | Model | None = None,
        *,
        workspace: str | os.PathLike[str] | None = None,
        tools: Sequence[Tool] | None = None,
        plugins: Sequence[Plugin] = (),
        approver: Approver | None = None,
        asker: Asker | None = None,
        mcp_configs: Sequence[str | os.PathLike[str]] = (),
        max_turns: int | None = None,
        max_tokens: int | None = None,
        max_cost: float | None = None,
        store: bool | None = None,
    ) -> None:
        # An empty list too, since a list that a program computes must not turn into every tool.
        if profile is None and tools is not None:
            profile = Profile("agent")
        tools = tools or ()
        for given, kind in ((tools, Tool), (plugins, Plugin)):
            if wrong := [each for each in given if not isinstance(each, kind)]:
                raise ConfigError(f"{wrong[0]!r} is not a {kind.__name__} object.")
        self.app = App(workspace, mcp_configs=mcp_configs, extensions=[*tools, *plugins])
        self.app.granted += [Rule(tool.id, "Agent(tools=...)") for tool in tools]
        if store is False:
            self.app.configure(keep_sessions=False)
        elif store is None and getattr(model, "is_scripted", False):
            settings = self.app.settings
            self.app.configure(
                database=_temporary_database(settings.folders.data),
                checkpoints=replace(settings.checkpoints, enabled=False),
            )
        # Read now, so that a wrong name fails here and a later change to the file does nothing.
        if isinstance(profile, str | os.PathLike):
            profile = self.app.library.find(profile)
        self.profile: ProfileLike | None = profile
        self.model = model
        self.approver = approver
        self.asker = asker
        self.max_turns = max_turns
        self.max_tokens = max_tokens
        self.max_cost = max_cost

    @overload
    async def run[T](
        self, prompt: str, *, output: type[T], **options: Unpack[RunOptions]
    ) -> AgentResult[T]: ...
    @overload
    async def run(
        self, prompt: str, *, output: Any = None, **options: Unpack[RunOptions]
    ) -> AgentResult: ...
    async def run(
        self, prompt: str, *, output: Any = None, **options: Unpack[RunOptions]
    ) -> AgentResult:
        """Return the answer and its receipt, or raise `RemitError`.

        `output` is a type, such as a dataclass, or a JSON Schema, for the result's `output`.
        """
        return await self._run(prompt, output, discard, options)

    @overload
    def run_sync[T](
        self, prompt: str, *, output: type[T], **options: Unpack[RunOptions]
    ) -> AgentResult[T]: ...
    @overload
    def run_sync(
        self, prompt: str, *, output: Any = None, **options: Unpack[RunOptions]
    ) -> AgentResult: ...
    def run_sync(
        self, prompt: str, *, output: Any = None, **options: Unpack[RunOptions]
    ) -> AgentResult:
        if asyncio._get_running_loop():
            raise ConfigError("An event loop is running here, so use `await agent.run(...)`.")
        return asyncio.run(self._run(prompt, output, discard, options))

    async def stream(
        self, prompt: str, *, output: Any = None, **options: Unpack[RunOptions]
    ) -> AsyncIterator[Event]:
        """Yield a run's events, of which the last is its `Result`. Closing this cancels the run."""
        events: asyncio.Queue[Event | None] = asyncio.Queue()
        run = asyncio.create_task(self._run(prompt, output, events.put_nowait, options))
        run.add_done_callback(lambda _: events.put_nowait(None))
        try:
            while (event := await events.get()) is not None:
                if isinstance(event, Result):
                    # A reader may stop at the result, so the session is closed first.
                    await asyncio.wait([run])
                    event = run.result() if event.status == "done" else event
                yield event
            await run
        finally:
            run.cancel()
            await asyncio.gather(run, return_exceptions=True)

    @asynccontextmanager
    async def conversation(
        self, message: str = "", emit: Emit = discard, **options: Unpack[RunOptions]
    ) -> AsyncIterator[Session]:
        """Keep one session open, shell and browser included, for several `send` calls."""
        if unknown := options.keys() - RunOptions.__annotations__.keys():
            raise TypeError(f"unexpected keyword argument '{unknown.pop()}'")
        earlier = _messages(options.get("history") or ())
        if earlier and options.get("session_id"):
            raise ConfigError("Give `history` or `session_id`, not both: a session has its own.")
        opening = self.app.converse(
            self.profile,
            model=self.model,
            resume=options.get("session_id"),
            message=message,
            max_turns=self.max_turns,
            max_tokens=self.max_tokens,
            max_cost=self.max_cost,
            user=options.get("user", LOCAL_USER),
            context=options.get("context"),
            emit=emit,
            approver=self.approver,
            asker=self.asker,
        )
        async with opening as session:
            await session.add_history(earlier)
            yield session

    async def call_tool(self, name: str, arguments: Mapping[str, Any] | None = None) -> ToolResult:
        """Call one tool through the gate, with no model, as `remit tools call` does."""
        opening = self.app.open(self.profile or "default", approver=self.approver, menu=False)
        async with opening as session, session.running():
            return await session.gate.invoke(name, dict(arguments or {}))

    async def decide(self, name: str, arguments: Mapping[str, Any] | None = None) -> Decision:
        """Say what the gate would do with a call. `before_tool_call` hooks run, and no tool."""
        async with self.app.open(self.profile or "default", menu=False) as session:
            try:
                return await session.gate.decide(name, dict(arguments or {}))
            except ToolError as error:
                return Decision("deny", str(error), "arguments", name)

    async def _run(self, prompt: str, output: Any, emit: Emit, options: RunOptions) -> AgentResult:
        images = options.get("images", ())
        # An unusable prompt must not leave an empty session behind.
        user_message(prompt, images)
        async with self.conversation(prompt, emit, **options) as session:
            result = await session.send(prompt, images, output=output)
            return AgentResult(**asdict(result), messages=list(session.loop.history.messages))

    async def __aenter__(self) -> Agent:
        """Keep the store and MCP servers open between runs."""
        await self.app.__aenter__()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.app.__aexit__()


def _messages(history: Sequence[Message | Mapping[str, Any]]) -> list[Message]:
    try:
        return msgspec.convert(history, list[Message])
    except msgspec.ValidationError as error:
        raise ConfigError(f"`history` takes the messages of an earlier result: {error}") from None


@cache
def _temporary_database(data_folder: Path) -> str:
    """One for each real database, so that a test can go on with a session in another `Agent`."""
    import atexit
    import tempfile

    folder = Path(tempfile.mkdtemp(prefix="remit-scripted-"))
    atexit.register(remove_folder, folder)
    return str(folder / "remit.db")
