from remit.server import Host
from tests.enforcement.fronts import Rejected, scripted, seen_by
from tests.server.helpers import OWNER, finished, serving


async def attempt(workspace, profile, calls):
    model = scripted(calls)
    async with serving(Host(model=model, token=OWNER, workspace=workspace)) as http:
        response = await http.post("/runs", json={"message": "Go.", "profile": profile})
        if response.status_code in (400, 404):
            raise Rejected(response.json()["error"]["message"])
        if error := (await finished(http, response.json()))["error"]:
            raise Rejected(error)
    return seen_by(model)
