from remit.server import Host
from tests.enforcement.fronts import Rejected, scripted, seen_by
from tests.server.helpers import OWNER, serving


async def attempt(workspace, profile, calls):
    model = scripted(calls)
    body = {"model": profile, "messages": [{"role": "user", "content": "Go."}]}
    async with serving(Host(model=model, token=OWNER, workspace=workspace, durable=False)) as http:
        response = await http.post("/v1/chat/completions", json=body)
    if response.status_code in (400, 404):
        raise Rejected(response.json()["error"]["message"])
    return seen_by(model)
