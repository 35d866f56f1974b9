import json

from tests.enforcement.fronts import Attempt, Reply, remit


async def attempt(workspace, profile, calls):
    def run(*arguments):
        return json.loads(remit(workspace, "tools", *arguments, "-p", profile, "--json").stdout)

    offered = [tool["name"] for tool in run("list")]
    results = [run("call", name, json.dumps(given)) for name, given in calls]
    replies = [Reply("\n".join(p["text"] for p in r["content"]), r["is_error"]) for r in results]
    return Attempt(offered, replies)
