"""Remember each file as the agent last saw it, so that it cannot replace a change it never saw."""

import zlib
from contextlib import suppress
from pathlib import Path

from remit.context.extensions import Call
from remit.context.session import CallContext
from remit.core.calling import call_off_loop
from remit.core.errors import ToolError
from remit.tools.files.fileio import open_unmasked, status, version

# A file up to this size is known by its content too, so saving it unchanged does not count.
_MAX_CHECKSUMMED = 1 << 20


def remember(context: CallContext, real: Path) -> None:
    """Call this before reading, so that a change in between counts as unseen."""
    context.session.seen_files.pop(real, None)
    with suppress(OSError):
        if found := version(status(real)):
            context.session.seen_files[real] = (found, _checksum(context, real))


def refuse_if_changed(context: CallContext, real: Path) -> None:
    """For a change that takes the whole file. One that replaces given text loses nothing else."""
    if _has_changed(context, real):
        name = context.grant.relative(str(real))
        raise ToolError(
            f"{name} was changed by someone else after you read it, so it was left alone. "
            "Read it again, and keep their change."
        )


def _has_changed(context: CallContext, real: Path) -> bool:
    seen = context.session.seen_files.get(real)
    if seen is None or (now := version(status(real))) is None or now == seen[0]:
        return False
    if seen[1] is None or seen[1] != _checksum(context, real):
        return True
    context.session.seen_files[real] = (now, seen[1])
    return False


def _checksum(context: CallContext, real: Path) -> int | None:
    with suppress(OSError, ToolError), open_unmasked(context, real) as file:
        if len(data := file.read(_MAX_CHECKSUMMED + 1)) <= _MAX_CHECKSUMMED:
            return zlib.crc32(data)
    return None


class OwnChanges:
    """An `Observer` that counts what changes during the agent's own calls as seen."""

    def __init__(self) -> None:
        # What others had changed before the current call began.
        self._unseen: set[Path] = set()

    async def before_change(self, call: Call) -> None:
        # With nothing to look at, the trip to a thread would be most of a fast call's time.
        seen = call.context.session.seen_files
        self._unseen = await call_off_loop(_changed, call.context) if seen else set()

    async def after_change(self, call: Call) -> None:
        if call.context.session.seen_files or call.context.changes:
            await call_off_loop(self._catch_up, call.context)

    async def run_ended(self) -> None:
        pass

    def _catch_up(self, context: CallContext) -> None:
        written = {context.workspace / name for name in context.changes}
        for real in (_changed(context) | written) - self._unseen:
            remember(context, real)


def _changed(context: CallContext) -> set[Path]:
    changed = set()
    for real in list(context.session.seen_files):
        with suppress(OSError):
            if _has_changed(context, real):
                changed.add(real)
    return changed
