"""Cron schedules on self._client. A schedule keeps its creator's grant."""

import itertools
import re
import secrets
from datetime import datetime
from typing import Any
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

import msgspec
from croniter import CroniterBadDateError, croniter
from dbos import DBOSClient

from remit.core.errors import ToolError
from remit.policy.grant import Grant
from remit.server.durable.jobs import Job
from remit.server.durable.worker import QUEUE, WORKFLOW, ask_dbos
from remit.server.errors import HttpError
from remit.server.hosted import user_key
from remit.server.limits import Limits
from remit.server.shapes import ChatRequest, ScheduleView

MAX_PROMPT = 20_000


class Schedules:
    def __init__(self, client: DBOSClient, limits: Limits) -> None:
        self._client = client
        self._limits = limits

    async def of(self, user: str) -> list[ScheduleView]:
        found = await ask_dbos(
            self._client.list_schedules, schedule_name_prefix=f"{user_key(user)}-"
        )
        return list(map(_view, found))

    async def create(
        self, user: str, grant: Grant, cron: str, prompt: str, timezone: str
    ) -> ScheduleView:
        limits = self._limits
        if not prompt.strip() or len(prompt) > MAX_PROMPT:
            raise ToolError(f"prompt must have 1 to {MAX_PROMPT:,} characters.")
        if re.search(r"\br\b", cron, re.IGNORECASE):
            # Each replica would draw its own time, and run the prompt then.
            raise ToolError("cron needs fixed times, so it cannot have the random field R.")
        times = _next_times(cron, timezone, 8)
        gaps = (b.timestamp() - a.timestamp() for a, b in itertools.pairwise(times))
        if min(gaps) < limits.schedule_seconds:
            raise ToolError(f"Runs must be at least {limits.schedule_seconds:g} seconds apart.")
        if len(await self.of(user)) >= limits.schedules_a_user:
            raise ToolError(f"The limit is {limits.schedules_a_user} schedules. Delete one first.")
        job = Job(user, grant.profile, ChatRequest(prompt), grant)
        schedule_id = secrets.token_hex(4)
        await ask_dbos(
            self._client.create_schedule,
            schedule_name=f"{user_key(user)}-{schedule_id}",
            workflow_name=WORKFLOW,
            schedule=cron,
            context=msgspec.json.encode(job).decode(),
            cron_timezone=timezone,
            queue_name=QUEUE,
        )
        return ScheduleView(schedule_id, cron, timezone, job.profile, prompt, times[0].isoformat())

    async def delete(self, user: str, schedule_id: str) -> None:
        if schedule_id not in [each.id for each in await self.of(user)]:
            raise HttpError(404, f"There is no schedule '{schedule_id[:100]}'.")
        await ask_dbos(self._client.delete_schedule, f"{user_key(user)}-{schedule_id}")


def _view(schedule: dict[str, Any]) -> ScheduleView:
    job = msgspec.json.decode(schedule["context"], type=Job)
    cron, zone = schedule["schedule"], schedule["cron_timezone"]
    due = _next_times(cron, zone, 1)[0].isoformat()
    schedule_id = schedule["schedule_name"].partition("-")[2]
    return ScheduleView(schedule_id, cron, zone, job.profile, job.request.message, due)


def _next_times(cron: str, timezone: str, count: int) -> list[datetime]:
    try:
        now = datetime.now(ZoneInfo(timezone))
    except ZoneInfoNotFoundError, ValueError, OSError:
        raise ToolError(f"'{timezone[:100]}' is not a time zone such as Europe/Paris.") from None
    try:
        if len(cron) > 200 or len(cron.split()) > 6:
            raise ValueError("it is too long")
        times = croniter(cron, now, second_at_beginning=True)
        return [times.get_next(datetime) for _ in range(count)]
    except CroniterBadDateError:
        raise ToolError(f"cron needs a date that exists, and '{cron}' has none.") from None
    except ValueError as error:
        raise ToolError(f"cron needs minute, hour, day, month and weekday: {error}") from None
