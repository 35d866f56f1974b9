"""A subagent's own process. It talks to its parent in lines of JSON, on an inherited socket."""

import asyncio
import gc
import itertools
import socket
import sys
from typing import Any

import msgspec

from remit.app.config import file_digests
from remit.app.wiring import App
from remit.core.errors import Expired, RemitError, describe_error
from remit.core.events import Approval, Question
from remit.core.tool import to_json
from remit.engine.used import UsedTools
from remit.profiles.profile import Profile
from remit.profiles.resolved import Resolved
from remit.subagents.job import ParentLink, run_job
from remit.subagents.process import (
    MAX_MESSAGE_BYTES,
    Answer,
    Asked,
    Ended,
    Happened,
    Start,
    Steer,
    Used,
    read_message,
)


async def work(link: socket.socket) -> None:
    link.set_inheritable(False)
    reader, writer = await asyncio.open_connection(sock=link, limit=MAX_MESSAGE_BYTES)
    answers: dict[int, asyncio.Future[Any]] = {}
    numbers = itertools.count()

    def send(message: Happened | Asked | Ended) -> None:
        if not writer.is_closing():
            writer.write(to_json(message) + b"\n")

    async def ask(request: Approval | Question) -> Any:
        answers[number := next(numbers)] = asyncio.get_running_loop().create_future()
        send(Asked(number, request))
        answer = await answers[number]
        if answer.expired and isinstance(request, Approval):
            raise Expired(answer.expired, request.rule, request.source)
        return answer.value

    async def run(start: Start) -> None:
        try:
            send(Ended(await _run(start, parent), None))
        except Exception as error:
            send(Ended("", describe_error(error)))

    parent = ParentLink(lambda event: send(Happened(event)), ask, [], UsedTools())
    decoder = msgspec.json.Decoder(
        Start | Steer | Used | Answer, dec_hook=lambda kind, text: kind(text)
    )
    running: asyncio.Task[None] | None = None
    while (data := await read_message(reader)) is not None:
        message = decoder.decode(data)
        if isinstance(message, Start):
            running = asyncio.create_task(run(message))
        elif isinstance(message, Steer):
            parent.inbox.append(message.text)
        elif isinstance(message, Used):
            parent.used.add(message.tool_id)
        elif not (waiting := answers.pop(message.number)).done():
            waiting.set_result(message)
    if running:
        running.cancel()
        await asyncio.wait([running])


async def _run(start: Start, parent: ParentLink) -> str:
    for path, found in file_digests(start.digests).items():
        if found != start.digests[path]:
            raise RemitError(f"{path} has changed since the run began, so it is not loaded again.")
    async with App(start.project, mcp_configs=start.mcp_files, settings=start.settings) as app:
        app.warnings.clear()
        resolved = Resolved(
            profile=Profile(**start.profile),
            grant=start.grant,
            tools=await app.tools_by_id(start.grant),
            profile_tools=[],
            plugins=app.extensions.plugins,
            capabilities=[],
            families=start.families,
            warnings=[],
        )
        return await run_job(app, resolved, start.model, start.job, parent)


if __name__ == "__main__":
    gc.set_threshold(50_000)
    asyncio.run(work(socket.socket(fileno=int(sys.argv[1]))))
    gc.freeze()
