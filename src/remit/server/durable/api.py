"""The routes for durable runs and schedules, and the tools with which agents manage schedules."""

from starlette.requests import Request

from remit.context.session import CallContext
from remit.core.tool import Tool, tool
from remit.policy.granting import having_used
from remit.server.durable.queue import Queue
from remit.server.routing import USER, Endpoint, Page
from remit.server.shapes import ChatRequest, Done, RunView, ScheduleView


def durable_endpoints(queue: Queue) -> list[Endpoint]:
    async def queue_run(request: Request, body: ChatRequest) -> RunView:
        """Queue a run that outlives its worker. One `Idempotency-Key` header makes one run."""
        repeat_key = request.headers.get("idempotency-key", "")
        return await (await queue.runs()).add(request[USER], body, repeat_key)

    async def list_runs(request: Request, page: Page) -> list[RunView]:
        """List the user's queued and scheduled runs, the newest first."""
        return await (await queue.runs()).latest(request[USER], page.limit, page.offset)

    async def get_run(request: Request, run_id: str) -> RunView:
        """Read a run's status, and its answer once it is done."""
        return await (await queue.runs()).find(request[USER], run_id)

    async def cancel_run(request: Request, run_id: str) -> RunView:
        """Cancel a run, on whichever worker has it."""
        return await (await queue.runs()).cancel(request[USER], run_id)

    async def list_schedules(request: Request) -> list[ScheduleView]:
        """List the schedules that the user's agents have made."""
        return await (await queue.schedules()).of(request[USER].name)

    async def delete_schedule(request: Request, schedule_id: str) -> Done:
        """Delete a schedule."""
        await (await queue.schedules()).delete(request[USER].name, schedule_id)
        return Done()

    return [
        Endpoint("POST", "/runs", queue_run, RunView, ChatRequest, status=202),
        Endpoint("GET", "/runs", list_runs, list[RunView], Page),
        Endpoint("GET", "/runs/{run_id}", get_run, RunView),
        Endpoint("POST", "/runs/{run_id}/cancel", cancel_run, RunView),
        Endpoint("GET", "/schedules", list_schedules, list[ScheduleView]),
        Endpoint("DELETE", "/schedules/{schedule_id}", delete_schedule, Done),
    ]


def schedule_tools(queue: Queue) -> list[Tool]:
    @tool(effects={"write"})
    async def schedule_create(
        context: CallContext, cron: str, prompt: str, timezone: str = "UTC"
    ) -> str:
        """Run a prompt on a cron schedule ("0 9 * * 1-5"), each time in a new, unattended
        session with your present tools and limits."""
        schedules = await queue.schedules()
        grant = having_used(context.grant, context.session.used_tools)
        made = await schedules.create(context.user, grant, cron, prompt, timezone)
        return f"Scheduled as {made.id}. The first run is at {made.next_run}."

    @tool(effects={"read"})
    async def schedule_list(context: CallContext) -> list[ScheduleView]:
        """List the user's schedules."""
        return await (await queue.schedules()).of(context.user)

    @tool(effects={"write"})
    async def schedule_delete(context: CallContext, id: str) -> str:
        """Delete a schedule."""
        await (await queue.schedules()).delete(context.user, id)
        return "Deleted."

    return [schedule_create, schedule_list, schedule_delete]
