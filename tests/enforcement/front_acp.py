from acp import RequestError

from tests.cli.editor import open_editor
from tests.enforcement.fronts import Attempt, Rejected, Reply
from tests.model_server import ModelServer


async def attempt(workspace, profile, calls):
    """The editor's user rejects every approval."""
    with ModelServer([*([each] for each in calls), "Done."]) as server:
        async with open_editor("-p", profile, env=server.env) as editor:
            try:
                new = await editor.agent.new_session(cwd=str(workspace), mcp_servers=[])
                assert await editor.say(new.session_id, "Go.") == "end_turn"
            except RequestError as error:
                raise Rejected(str(error)) from None
    offered = [tool["function"]["name"] for tool in server.requests[0].get("tools", [])]
    return Attempt(offered, [Reply(r.raw_output, r.status == "failed") for r in editor.results])
