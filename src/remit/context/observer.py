"""The seam for what must see the workspace before and after it changes."""

from typing import Protocol

from remit.context.extensions import Call


class Observer(Protocol):
    """One session's. It is made at the first call that could change files, so a run that only
    reads pays nothing. It reports through `session.emit`."""

    async def before_change(self, call: Call) -> None:
        """The call is approved, and runs next. Raising `ToolError` stops it."""

    async def after_change(self, call: Call) -> str | None:
        """The call has ended, unless it was cancelled. Return a note for its result, if any."""

    async def run_ended(self) -> None:
        """Comes before each run's `Result`, and again once the session's programs have ended."""
