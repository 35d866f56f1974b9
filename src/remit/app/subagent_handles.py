"""`subagent()`: start a child from a script, or from inside a tool."""

import asyncio
import concurrent.futures.thread  # noqa: F401
import os
import sys
import threading
import weakref
from collections.abc import Callable, Coroutine, Generator
from concurrent.futures import Future
from contextlib import AsyncExitStack
from typing import Any, Self

from remit.app.wiring import App
from remit.context.session import current_call
from remit.core.errors import ConfigError
from remit.core.events import Emit, discard
from remit.core.protocols import Approver, Model
from remit.core.spawner import Child, ChildResult, Spawner, Task
from remit.profiles.profile import Profile
from remit.subagents.tree import Children


class Handle:
    """A child that is running. Await it, or call `result()` where there is no event loop."""

    def __init__(self, spawner: Spawner, task: Task, loop: asyncio.AbstractEventLoop) -> None:
        spawner.check(task)
        self.agent_id = task.agent_id
        self._loop = loop
        self.started = asyncio.run_coroutine_threadsafe(spawner.spawn(task), loop)
        self.future = asyncio.run_coroutine_threadsafe(self._wait(), loop)

    async def _wait(self) -> ChildResult:
        child = await asyncio.wrap_future(self.started)
        return await asyncio.shield(child.finished)

    def __await__(self) -> Generator[Any, None, ChildResult]:
        return self._await().__await__()

    async def _await(self) -> ChildResult:
        try:
            return await asyncio.shield(asyncio.wrap_future(self.future))
        except asyncio.CancelledError:
            self.cancel()
            raise

    def result(self, timeout: float | None = None) -> ChildResult:
        """Wait for the child. One that fails, hangs or is cancelled still gives a result."""
        if asyncio._get_running_loop() is self._loop and not self.done():
            raise ConfigError("In an async tool, use `await handle`.")
        try:
            return self.future.result(timeout)
        except KeyboardInterrupt:
            self.cancel()
            raise

    def done(self) -> bool:
        return self.future.done()

    def send(self, text: str) -> None:
        """Give the child a message, which it reads before its next turn."""
        if self.done():
            raise ConfigError(f"{self.agent_id} has ended. Start another subagent.")
        self._with_child(lambda child: child.send(text))

    def cancel(self) -> None:
        self._with_child(lambda child: child.cancel())

    def _with_child(self, action: Callable[[Child], None]) -> None:
        async def act() -> None:
            action(await asyncio.wrap_future(self.started))

        if not self.done():
            asyncio.run_coroutine_threadsafe(act(), self._loop)


class Subagents:
    """A script's children, of which at most `concurrency` run at once. They run on a thread of
    their own. Leaving the `with` block waits for them, or on an error cancels them."""

    def __init__(
        self,
        concurrency: int | None = None,
        *,
        workspace: str | os.PathLike[str] | None = None,
        approver: Approver | None = None,
        emit: Emit = discard,
    ) -> None:
        if current_call.get():
            raise ConfigError("In a tool, use subagent(), so that the caller's limits bind.")
        if concurrency is not None and concurrency < 1:
            raise ConfigError("concurrency must be at least 1.")
        self._handles: list[Handle] = []
        self._stack = AsyncExitStack()
        self._closing: Future[None] | None = None
        app = App(workspace)
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._serve, name="remit-subagents", daemon=True)
        self._thread.start()

        async def open_children() -> Children:
            opening = app.open(Profile("script", tools=[]), approver=approver, emit=emit)
            session = await self._stack.enter_async_context(opening)
            children = Children(app, session, app.request(), None, concurrency)
            self._stack.push_async_callback(children.aclose)
            return children

        self._children = self._submit(open_children()).result()

    def start(self, agent_id: str, prompt: str, **options: Any) -> Handle:
        """The options are those of `subagent`."""
        task = Task(agent_id=agent_id, prompt=prompt, **options)
        self._handles.append(Handle(self._children, task, self._loop))
        return self._handles[-1]

    def close(self, cancel: bool = False) -> Future[None]:
        """Start to close, once every child has ended."""
        for handle in self._handles if cancel else ():
            handle.cancel()
        if self._closing is None:
            self._closing = self._submit(self._close())
            self._closing.add_done_callback(
                lambda _: self._loop.call_soon_threadsafe(self._loop.stop)
            )
        return self._closing

    async def _close(self) -> None:
        await asyncio.gather(*self._handles, return_exceptions=True)
        await self._stack.aclose()

    def _serve(self) -> None:
        self._loop.run_forever()
        self._loop.close()

    def _submit[T](self, coroutine: Coroutine[Any, Any, T]) -> Future[T]:
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None = None, *_: object) -> None:
        try:
            self.close(cancel=kind is not None).result()
        except KeyboardInterrupt:
            self.close(cancel=True).result()
            raise

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, kind: type[BaseException] | None, *_: object) -> None:
        try:
            await asyncio.shield(asyncio.wrap_future(self.close(cancel=kind is not None)))
        except asyncio.CancelledError:
            await asyncio.wrap_future(self.close(cancel=True))
            raise


def subagent(
    agent_id: str,
    prompt: str,
    profile: str | Profile | None = None,
    role: str | None = None,
    *,
    use_subprocess: bool | None = None,
    isolated: bool | None = None,
    output: Any = None,
    model: str | Model | None = None,
    timeout: float | None = None,
) -> Handle:
    """Start a child and return at once. In a tool, the calling agent is its parent and caps it.

    Args:
        role: `general`, `explore`, `implement` or `verify`, if no profile is given.
        use_subprocess: Run it in a process of its own. The default for `verify`.
        isolated: Run it in a throwaway copy of the workspace. The default for `verify`.
        output: A type, such as a dataclass, for the result's `output`.
    """
    options = {
        "profile": profile,
        "role": role,
        "use_subprocess": use_subprocess,
        "isolated": isolated,
        "output": output,
        "model": model,
        "timeout": timeout,
    }
    if context := current_call.get():
        task = Task(agent_id=agent_id, prompt=prompt, **options)
        return Handle(context.session.spawner, task, context.loop)
    if threading.current_thread() is not threading.main_thread():
        raise ConfigError(
            "subagent() cannot tell which agent this thread works for, so no limits would bind it. "
            "From a tool, submit `contextvars.copy_context().run`; elsewhere, use Subagents()."
        )
    group = Subagents()
    try:
        handle = group.start(agent_id, prompt, **options)
        # A script may never look at the result, so a child that cannot start fails here.
        handle.started.result()
    finally:
        group.close()
    # `atexit` runs too late: by then thread pools, which asyncio needs, refuse work. These hooks
    # run last to first, and the pools added theirs when this module imported them.
    threading._register_atexit(_outlive_script, weakref.ref(group))  # type: ignore[attr-defined]
    return handle


def _outlive_script(group: weakref.ref[Subagents]) -> None:
    """A script that ends without waiting for a child lets it finish, unless the script failed."""
    if running := group():
        running.__exit__(getattr(sys, "last_type", None))
