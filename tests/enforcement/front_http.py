from remit.server import Host
from remit.testing import ScriptedModel, call
from tests.enforcement.fronts import Attempt, Rejected, Reply
from tests.server.helpers import OWNER, events_of, results, serving


async def attempt(workspace, profile, calls):
    model = ScriptedModel([*(call(name, **given) for name, given in calls), "Done."])
    host = Host(model=model, token=OWNER, workspace=workspace, durable=False)
    body = {"message": "Go.", "profile": profile, "interactive": False}
    async with serving(host) as http, http.stream("POST", "/stream", json=body) as response:
        if response.status_code in (400, 404):
            await response.aread()
            raise Rejected(response.json()["error"]["message"])
        events = [event async for event in events_of(response)]
    errors = [event["is_error"] for event in events if event["type"] == "tool_result"]
    return Attempt(events[0]["tools"], list(map(Reply, results(events), errors, strict=True)))
