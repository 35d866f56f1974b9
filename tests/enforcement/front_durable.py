from remit.server import Host
from tests.enforcement.fronts import Rejected, scripted, seen_by
from tests.server.helpers import OWNER, finished, serving


async def attempt(workspace, profile, calls):
    model = scripted(calls)
    async with serving(Host(model=model, token=OWNER, workspace=workspace)) as http:
        response = await http.post("/runs", json={"message": "Go.", "profile": profile})
        if response.status_code in (400, 404):
            raise Rejected(response.json()["error"]["message"])
        assert (await finished(http, response.json()))["status"] == "done"
    return seen_by(model)
