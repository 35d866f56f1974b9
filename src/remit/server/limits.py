"""How much the host takes on. Each replica counts for itself."""

import math
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager

from msgspec import Struct

from remit.core.errors import ConfigError
from remit.server.errors import HttpError


class Limits(Struct, frozen=True, kw_only=True):
    body_bytes: int = 32 << 20
    # For each user. A whole minute's worth may come at once.
    requests_a_minute: int = 6000
    # Runs in progress on `/chat`, `/stream` and `/v1`, together with calls on `/mcp`.
    runs: int = 1024
    runs_a_user: int = 512
    # Durable runs: how many one replica works on at once, and how many a user may have waiting.
    workers: int = 16
    queued_a_user: int = 1000
    finished_run_days: float = 30
    schedules_a_user: int = 100
    # The shortest time between two runs of a schedule.
    schedule_seconds: float = 60
    # After this, an approval expires and a question has no answer.
    answer_seconds: float = 600
    # Sessions whose shell, Python or browser stays open between requests, and for how long.
    live_sessions: int = 64
    idle_seconds: float = 900

    def __post_init__(self) -> None:
        for name in self.__struct_fields__:
            value, may_be_zero = getattr(self, name), name in ("live_sessions", "schedules_a_user")
            if not (value > 0 or (may_be_zero and value == 0)):
                raise ConfigError(f"The limit `{name}` must be above zero, not {value}.")


def too_many(message: str, seconds: float = 1) -> HttpError:
    return HttpError(429, message, {"Retry-After": str(math.ceil(seconds))})


class Slots:
    """Counts the work in progress."""

    def __init__(self, limits: Limits) -> None:
        self._limits = limits
        self._taken: Counter[str] = Counter()

    @contextmanager
    def take(self, user: str) -> Iterator[None]:
        limits = self._limits
        if self._taken[user] >= limits.runs_a_user:
            raise too_many(f"The limit is {limits.runs_a_user:,} runs at once for each user.")
        if self._taken.total() >= limits.runs:
            raise too_many(f"The server is at its limit of {limits.runs:,} runs at once.")
        self._taken[user] += 1
        try:
            yield
        finally:
            self._taken[user] -= 1
            if not self._taken[user]:
                del self._taken[user]


class RateLimit:
    """A token bucket for each user, kept as the time at which it will be full again."""

    def __init__(self, a_minute: int) -> None:
        self._a_minute = a_minute
        self._full_at: dict[str, float] = {}
        self._swept = time.monotonic()

    def take(self, user: str) -> None:
        now = time.monotonic()
        if now - self._swept > 60:
            self._full_at = {name: at for name, at in self._full_at.items() if at > now}
            self._swept = now
        owed = max(self._full_at.get(user, now) - now, 0) + 60 / self._a_minute
        if owed > 60:
            raise too_many(f"The limit is {self._a_minute:,} requests a minute.", owed - 60)
        self._full_at[user] = now + owed
