import json

from tests.enforcement.fronts import Attempt, Reply, remit
from tests.model_server import ModelServer


async def attempt(workspace, profile, calls):
    with ModelServer([*([each] for each in calls), "Done."]) as server:
        done = remit(workspace, "-p", profile, "--json", "Go.", env=server.env)
    assert done.returncode == 0, done.stderr
    events = [json.loads(line) for line in done.stdout.splitlines()]
    replies = [
        Reply("\n".join(part["text"] for part in event["content"]), event["is_error"])
        for event in events
        if event["type"] == "tool_result"
    ]
    return Attempt(events[0]["tools"], replies)
