"""Call users' functions, sync or async, without blocking the event loop."""

import asyncio
import contextlib
import contextvars
import inspect
import os
import threading
from collections.abc import Callable
from queue import SimpleQueue
from typing import Any

from remit.core.errors import RemitError

# The standard pools join their threads at exit, so one stuck tool would defeat Ctrl-C, and
# asyncio's has so few that slow tools would starve it of DNS look-ups. These are daemons.
_idle: list[SimpleQueue[Any]] = []
os.register_at_fork(after_in_child=_idle.clear)


async def call_off_loop(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Await an async function; run a sync one in a thread."""
    if inspect.iscoroutinefunction(function):
        return await function(*args, **kwargs)
    try:
        jobs = _idle.pop()
    except IndexError:
        jobs = SimpleQueue()
        threading.Thread(target=_work, args=(jobs,), name="remit", daemon=True).start()
    future = asyncio.get_running_loop().create_future()
    jobs.put((future, contextvars.copy_context(), function, args, kwargs))
    return await settle(await future)


async def call_users(function: Callable[..., Any], request: Any, kind: str) -> Any:
    """Call a user's function on a request, and name the function if it fails."""
    try:
        return await call_off_loop(function, request)
    except RemitError:
        raise
    except Exception as error:
        name = getattr(function, "__name__", getattr(function, "name", "function"))
        raise RemitError(f"The {kind} `{name}` failed: {type(error).__name__}: {error}") from error


async def settle(value: Any) -> Any:
    """Await a value if it is awaitable."""
    return await value if inspect.isawaitable(value) else value


def _work(jobs: SimpleQueue[Any]) -> None:
    while True:
        future, context, function, args, kwargs = jobs.get()
        value: Any = None
        failure: BaseException | None = None
        try:
            value = context.run(function, *args, **kwargs)
        except StopIteration:  # A future cannot carry this one.
            failure = RuntimeError("StopIteration")
        except BaseException as error:
            failure = error
        _idle.append(jobs)
        with contextlib.suppress(RuntimeError):  # The loop has closed.
            future.get_loop().call_soon_threadsafe(_finish, future, value, failure)
        del future, context, function, args, kwargs, value, failure


def _finish(future: asyncio.Future[Any], value: Any, failure: BaseException | None) -> None:
    if future.cancelled():
        return
    if failure is None:
        future.set_result(value)
    else:
        future.set_exception(failure)
