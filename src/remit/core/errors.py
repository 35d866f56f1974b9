"""Every error that Remit raises on purpose. The message is written for the person or model."""

from collections.abc import Iterable

from remit.core.events import Result, Stop


class RemitError(Exception):
    """A run or a tool failed."""

    exit_status = 1
    # If this ended a run: its last event, with the session's id and the receipt so far.
    result: Result | None = None


class ConfigError(RemitError):
    """Bad usage, a broken file or a missing setting."""

    exit_status = 2


class UnknownProfile(ConfigError):
    """No profile has the name. A broken one is a plain `ConfigError`."""


class Stopped(RemitError):
    """A budget or the loop guard ended the run, which can be resumed."""

    def __init__(self, message: str, stop: Stop = "budget") -> None:
        super().__init__(message)
        self.stop = stop


class ModelError(RemitError):
    """The provider refused a request, or its reply was broken."""


class ContextOverflow(ModelError):
    """The request is longer than the model's window."""


class ToolError(RemitError):
    """A tool failed. The model reads the message and the run goes on."""


class BadArguments(ToolError):
    """A call's arguments do not fit the tool's schema."""


class Precondition(ToolError):
    """Raised in a tool's `validate` to stop the call."""


class Refusal(ToolError):
    """A rule forbids the call. `source` says where the rule was written."""

    exit_status = 3

    def __init__(self, reason: str, rule: str, source: str) -> None:
        super().__init__(reason, rule, source)
        self.reason = reason
        self.rule = rule
        self.source = source

    def __str__(self) -> str:
        return f"Refused: {self.reason} (rule `{self.rule}`, {self.source})"


class Expired(Refusal):
    """An approver raises this when nobody has answered in time."""


def describe_error(error: BaseException) -> str:
    if isinstance(error, RemitError):
        return str(error)
    if isinstance(error, OSError) and error.strerror:
        return f"{error.strerror}: {error.filename}" if error.filename else error.strerror
    return f"{type(error).__name__}: {error}".removesuffix(": ")


def did_you_mean(name: str, known: Iterable[str]) -> str:
    """Return ` Did you mean 'x'?` for the nearest known name, or nothing if none is near."""
    from difflib import get_close_matches

    by_lower = {candidate.lower(): candidate for candidate in known}
    nearest = get_close_matches(name.lower()[:200], by_lower, n=1)
    return f" Did you mean '{by_lower[nearest[0]]}'?" if nearest else ""
