"""`Agent`: the Python front. `run`, `run_sync` and `stream` all drain the one loop."""

import asyncio
import os
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from typing import Any, TypedDict, Unpack

from remit.app.project import ProfileLike
from remit.app.wiring import App
from remit.context.extensions import Plugin
from remit.core.errors import ConfigError, ToolError
from remit.core.events import Emit, Event, Result, discard
from remit.core.messages import Image
from remit.core.protocols import Approver, Asker, Model
from remit.core.store import LOCAL_USER
from remit.core.tool import Tool, ToolResult
from remit.engine.session import Session, user_message
from remit.policy.decisions import Decision


class RunOptions(TypedDict, total=False):
    # A stored session to go on with. Without it, each run is a new session.
    session_id: str | None
    # Whose sessions and memories these are.
    user: str
    # The caller's own values, for dynamic profiles, context providers, hooks and tools.
    context: Mapping[str, Any]
    images: Sequence[Image]


class Agent:
    """An agent under a profile. One agent serves any number of runs, also at once.

    Args:
        profile: A `Profile`, a name, a path, or a function from a `RequestContext` to a profile.
            Omitted, it is `default`, or a resumed session's own.
        model: `provider:name`, or a model object such as `ScriptedModel`.
        tools: Custom tools, which the profile's patterns may then grant.
        approver: Answers approvals with `True`, `False` or `"session"`. Without it, all are no.
        asker: Answers `ask_user`.
    """

    def __init__(
        self,
        profile: ProfileLike | None = None,
        model: str | Model | None = None,
        *,
        workspace: str | os.PathLike[str] | None = None,
        tools: Sequence[Tool] = (),
        plugins: Sequence[Plugin] = (),
        approver: Approver | None = None,
        asker: Asker | None = None,
        mcp_configs: Sequence[str | os.PathLike[str]] = (),
        max_turns: int | None = None,
    ) -> None:
        for given, kind in ((tools, Tool), (plugins, Plugin)):
            if wrong := [each for each in given if not isinstance(each, kind)]:
                raise ConfigError(f"{wrong[0]!r} is not a {kind.__name__} object.")
        self.app = App(workspace, mcp_configs=mcp_configs, extensions=[*tools, *plugins])
        # Read now, so that a wrong name fails here and a later change to the file does nothing.
        if isinstance(profile, str | os.PathLike):
            profile = self.app.library.find(profile)
        self.profile: ProfileLike | None = profile
        self.model = model
        self.approver = approver
        self.asker = asker
        self.max_turns = max_turns

    async def run(self, prompt: str, **options: Unpack[RunOptions]) -> Result:
        """Return the answer and its receipt, or raise `RemitError`."""
        return await self._run(prompt, discard, options)

    def run_sync(self, prompt: str, **options: Unpack[RunOptions]) -> Result:
        if asyncio._get_running_loop():
            raise ConfigError("An event loop is running here, so use `await agent.run(...)`.")
        return asyncio.run(self.run(prompt, **options))

    async def stream(self, prompt: str, **options: Unpack[RunOptions]) -> AsyncIterator[Event]:
        """Yield a run's events, of which the last is its `Result`. Closing this cancels the run."""
        events: asyncio.Queue[Event | None] = asyncio.Queue()
        run = asyncio.create_task(self._run(prompt, events.put_nowait, options))
        run.add_done_callback(lambda _: events.put_nowait(None))
        try:
            while (event := await events.get()) is not None:
                if isinstance(event, Result):
                    # A reader may stop at the result, so the session is closed first.
                    await asyncio.wait([run])
                yield event
            await run
        finally:
            run.cancel()
            await asyncio.gather(run, return_exceptions=True)

    def conversation(
        self, message: str = "", emit: Emit = discard, **options: Unpack[RunOptions]
    ) -> AbstractAsyncContextManager[Session]:
        """Keep one session open, shell and browser included, for several `send` calls."""
        if unknown := options.keys() - RunOptions.__annotations__.keys():
            raise TypeError(f"unexpected keyword argument '{unknown.pop()}'")
        return self.app.converse(
            self.profile,
            model=self.model,
            resume=options.get("session_id"),
            message=message,
            max_turns=self.max_turns,
            user=options.get("user", LOCAL_USER),
            context=options.get("context"),
            emit=emit,
            approver=self.approver,
            asker=self.asker,
        )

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

    async def _run(self, prompt: str, emit: Emit, options: RunOptions) -> Result:
        images = options.get("images", ())
        # An unusable prompt must not leave an empty session behind.
        user_message(prompt, images)
        async with self.conversation(prompt, emit, **options) as conversation:
            return await conversation.send(prompt, images)

    async def __aenter__(self) -> Agent:
        """Keep the store and MCP servers open between runs."""
        await self.app.__aenter__()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.app.__aexit__()
