"""Do a durable run's work, from wherever an earlier attempt stopped.

The session is the checkpoint: a call is stored before it runs, and its result after. So a new
attempt repeats no call, and the model is told of any whose result is missing.
"""

import asyncio
import hashlib
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager, suppress

from msgspec import Struct
from msgspec.structs import replace

from remit.core.errors import ConfigError
from remit.core.events import Event
from remit.core.messages import Entry, UserMessage
from remit.core.receipts import ReceiptCounter
from remit.core.store import StoreError
from remit.engine.session import Session
from remit.policy.grant import Grant
from remit.server.access import Access
from remit.server.attempts import count_stored, final_answer
from remit.server.runner import Runner, RunRequest
from remit.server.shapes import ChatRequest, Outcome

_AGAIN = (
    "This earlier request was interrupted, and other messages came in between. "
    "Finish it, and repeat nothing that already took effect:\n\n"
)


class Job(Struct, frozen=True):
    user: str
    # The served profile that the user was allowed when the run was queued.
    profile: str
    request: ChatRequest
    within: Grant | None = None

    def session_id(self, run_id: str) -> str:
        return self.request.session_id or hashlib.sha256(run_id.encode()).hexdigest()[:16]


class Progress(Struct):
    """What the session does not tell the next attempt."""

    # The position of the run's prompt in its session, saved before the prompt is.
    start: int | None = None
    files_changed: list[str] = []


type Save = Callable[[Progress], Awaitable[None]]


class Checkpoint(Struct):
    load: Callable[[], Awaitable[Progress]]
    save: Save


async def attempt(
    runner: Runner, access: Access, job: Job, run_id: str, checkpoint: Checkpoint
) -> Outcome:
    if not (user := access.user_named(job.user, job.profile)):
        raise ConfigError(f"The user no longer has a token for the profile '{job.profile}'.")
    store, session_id = runner.app.store, job.session_id(run_id)
    async with store.hold(user.name, session_id):
        progress = await checkpoint.load()
        begun = progress.start is not None
        if begun and not await store.session(user.name, session_id):
            raise ConfigError("The run was interrupted, and its session has since been deleted.")
        entries = await store.entries(user.name, session_id)
        own, overtaken = _own_entries(entries[progress.start :] if begun else [], job)
        if (answer := final_answer(own)) is not None:
            return _done(answer, count_stored(own, progress.files_changed), own)
        wanted = replace(RunRequest.of(user, job.request, session_id), front="durable")
        must_exist = wanted.must_exist or bool(entries)
        wanted = replace(wanted, profile=job.profile, within=job.within, must_exist=must_exist)
        async with runner.conversation(wanted) as session:
            prompt = None
            await session.loop.history.close_open_calls()
            added = await store.entries(user.name, session_id, len(entries))
            if overtaken or not own:
                progress.start = len(entries) + len(added)
                await checkpoint.save(progress)
                prompt = _AGAIN + wanted.message if own else wanted.message
            earlier = [*own, *added] if prompt is None else own
            counter = count_stored(earlier, progress.files_changed)
            async with _counting(session, counter, progress, checkpoint.save):
                result = await session.send(prompt, wanted.images)
    return _done(result.text, counter, own)


@asynccontextmanager
async def _counting(
    session: Session, counter: ReceiptCounter, progress: Progress, save: Save
) -> AsyncIterator[None]:
    """Count this attempt's events, and save changed files as they come. The run does not wait."""
    grown = asyncio.Event()

    def count(event: Event) -> None:
        counter.count(event)
        if len(counter.files) > len(progress.files_changed):
            progress.files_changed = list(counter.receipt.files_changed)
            grown.set()

    async def keep_saving() -> None:
        while await grown.wait():
            grown.clear()
            with suppress(StoreError):
                await save(progress)

    session.listener = count
    saving = asyncio.create_task(keep_saving())
    try:
        yield
    finally:
        saving.cancel()
        await asyncio.gather(saving, return_exceptions=True)


def _own_entries(entries: Sequence[Entry], job: Job) -> tuple[Sequence[Entry], bool]:
    """Return what earlier attempts stored, and whether another request has come since."""
    first = entries[0] if entries else None
    if not (isinstance(first, UserMessage) and job.request.message.strip() in first.text):
        return [], False
    later = (at for at, entry in enumerate(entries) if at and isinstance(entry, UserMessage))
    end = next(later, len(entries))
    return entries[:end], end < len(entries)


def _done(text: str, counter: ReceiptCounter, earlier: Sequence[Entry]) -> Outcome:
    return Outcome("done", text, counter.receipt, interrupted=bool(earlier))
