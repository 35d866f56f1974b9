"""Run a child in a process of its own. This is the parent's side; `worker` is the child's."""

import asyncio
import contextlib
import os
import signal
import socket
import sys
from collections.abc import AsyncIterator, Callable
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct

from remit.core.errors import Expired, RemitError
from remit.core.events import Approval, Event, Question
from remit.core.protocols import Model
from remit.core.settings import Settings
from remit.core.tool import to_json
from remit.policy.grant import Grant
from remit.profiles.resolved import Resolved
from remit.subagents.job import Job, ParentLink
from remit.subagents.opener import Opener

MAX_MESSAGE_BYTES = 1 << 28
SECONDS_TO_CLOSE = 2


class Start(Struct, tag=True):
    """The child resolves nothing: it gets the very grant that it would have had in process."""

    settings: Settings
    project: str
    mcp_files: list[str]
    digests: dict[str, str]
    grant: Grant
    # The profile's fields that are not in the grant.
    profile: dict[str, Any]
    families: list[str]
    model: str
    job: Job


class Steer(Struct, tag=True):
    text: str


class Used(Struct, tag=True):
    """A tool has given another agent of the tree a result."""

    tool_id: str


class Answer(Struct, tag=True):
    number: int
    value: bool | str | None
    # The reason, if an approval expired. Without it, the child would report the user's no.
    expired: str = ""


class Happened(Struct, tag=True):
    event: Event


class Asked(Struct, tag=True):
    number: int
    request: Approval | Question


class Ended(Struct, tag=True):
    text: str
    error: str | None


def obstacles(app: Opener, resolved: Resolved, model: str | Model, job: Job) -> list[str]:
    """Name what exists only as an object in this process."""
    here = [*app.given, *resolved.profile_tools]
    own = {getattr(each, "id", None) for each in here}
    found = [f"the tool {tool.id}" for tool in resolved.tools if tool.id in own]
    loadable = [plugin for plugin in app.extensions.plugins if plugin not in here]
    found += [f"the hook {type(p).__name__}" for p in resolved.plugins if p not in loadable]
    for bundle in resolved.capabilities:
        if bundle.sandbox or bundle.cleanup or not all(isinstance(c, str) for c in bundle.context):
            found.append(f"the {bundle.name} capability")
    for profile in resolved.profile.lineage():
        if profile.own_delegates or not all(isinstance(each, str) for each in profile.context):
            found.append(f"the functions or delegates of the profile {profile.name}")
    if not isinstance(model, str):
        found.append(f"the model object '{model.name}'")
    if not _survives_json(job.context):
        found.append("the run's context")
    return found


def _survives_json(value: object) -> bool:
    try:
        return bool(msgspec.json.decode(to_json(value)) == value)
    except TypeError, ValueError, RecursionError:
        return False


class Worker:
    def __init__(
        self,
        process: asyncio.subprocess.Process,
        reader: asyncio.StreamReader,
        writer: asyncio.StreamWriter,
    ) -> None:
        self._process = process
        self._reader = reader
        self._writer = writer
        self._open = True

    def steer(self, text: str) -> None:
        self._send(Steer(text))

    async def run(
        self, app: Opener, resolved: Resolved, model: str, job: Job, parent: ParentLink
    ) -> str:
        fields = {
            "name": resolved.profile.name,
            "system_prompt": resolved.system_prompt,
            "context": resolved.context,
            **resolved.run_defaults,
        }
        start = Start(
            settings=app.settings,
            project=str(app.workspace),
            mcp_files=[str(path) for path in app.mcp_files],
            digests=app.digests,
            grant=resolved.grant,
            profile=fields,
            families=resolved.families,
            model=model,
            job=job,
        )

        def follow(tool_id: str) -> None:
            self._send(Used(tool_id))

        for tool_id in parent.used.ids:
            follow(tool_id)
        parent.used.followers.append(follow)
        self._send(start)
        while parent.inbox:
            self.steer(parent.inbox.pop(0))
        try:
            return await self._listen(parent)
        except asyncio.CancelledError:
            # The end of its input cancels the child, which then sends its receipt.
            with contextlib.suppress(OSError, RemitError):
                self._writer.write_eof()
                self._open = False
                await asyncio.wait_for(self._listen(parent), SECONDS_TO_CLOSE)
            raise
        finally:
            parent.used.followers.remove(follow)

    async def _listen(self, parent: ParentLink) -> str:
        async def answer(asked: Asked) -> None:
            reply = Answer(asked.number, None)
            try:
                value = await parent.ask(asked.request)
                reply.value = value if isinstance(value, bool | str) else None
            except Expired as expired:
                reply.expired = expired.reason
            finally:
                self._send(reply)

        decode: Callable[[bytes], Any] = msgspec.json.Decoder(Happened | Asked | Ended).decode
        asking: list[asyncio.Task[None]] = []
        try:
            while (data := await read_message(self._reader)) is not None:
                message = decode(data)
                if isinstance(message, Happened):
                    parent.emit(message.event)
                elif isinstance(message, Asked):
                    asking.append(asyncio.create_task(answer(message)))
                elif message.error is None:
                    return str(message.text)
                else:
                    raise RemitError(message.error)
        finally:
            for task in asking:
                task.cancel()
            await asyncio.gather(*asking, return_exceptions=True)
        status = await self._process.wait()
        cause = f"signal {-status}" if status < 0 else f"exit status {status}"
        raise RemitError(f"The subagent's process ended with {cause} before it answered.")

    def _send(self, message: Start | Steer | Used | Answer) -> None:
        if self._open and not self._writer.is_closing():
            self._writer.write(to_json(message) + b"\n")


async def read_message(reader: asyncio.StreamReader) -> bytes | None:
    try:
        return await reader.readuntil(b"\n")
    except asyncio.IncompleteReadError, ConnectionError:
        return None


@contextlib.asynccontextmanager
async def start_worker(temp: Path) -> AsyncIterator[Worker]:
    """`temp` takes the child's temporary files, so that they go even if it is killed."""
    ours, theirs = socket.socketpair()
    reader, writer = await asyncio.open_connection(sock=ours, limit=MAX_MESSAGE_BYTES)
    with theirs, contextlib.closing(writer):
        # -P, or a module in the workspace could stand in for one of ours.
        command = [sys.executable, "-P", "-m", "remit.app.subagent_worker", str(theirs.fileno())]
        process = await asyncio.create_subprocess_exec(
            *command,
            pass_fds=[theirs.fileno()],
            stdin=asyncio.subprocess.DEVNULL,
            stdout=2,
            env=os.environ | {"TMPDIR": str(temp)},
            start_new_session=True,
        )
        theirs.close()
        try:
            yield Worker(process, reader, writer)
        finally:
            # The child ends when its socket closes, as it does if this process is killed.
            writer.close()
            try:
                await asyncio.wait([asyncio.create_task(process.wait())], timeout=SECONDS_TO_CLOSE)
            finally:
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
            await process.wait()
