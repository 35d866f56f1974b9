"""`remit acp`, driven by the protocol's official client."""

import asyncio
import json
import sys

import pytest
from acp import RequestError, schema

from tests.cli.editor import open_editor
from tests.model_server import ModelServer
from tests.support import profile_text, require_backend, write

SERVER = """
from mcp.server import MCPServer
server = MCPServer("notes")
server.tool(name="first", description="First")(lambda: "from the editor's server")
server.tool(name="second", description="Second")(lambda: "withheld")
server.run()
"""


async def test_streaming_diffs_approvals_cancelling_and_resuming(workspace, cli):
    require_backend("bubblewrap")
    write(workspace / "q.sql", "-- old\nselect 1;\n")
    write(workspace / "hidden.txt", "HIDDEN")
    fields = "tools: ['tool::file_*', shell, tool::todo_write]\npaths: {hide: [hidden.txt]}\n"
    write(workspace / "p.md", profile_text("p", fields + "rules: [{ask: tool::file_edit}]"))
    edit = ("file_edit", {"path": "q.sql", "old": "old", "new": "new"})
    plan = ("todo_write", {"todos": [{"text": "Edit", "status": "done"}]})
    slow = ("shell_exec", {"command": "echo begun; sleep 600"})
    links = [
        schema.ResourceContentBlock(name=name, uri=(workspace / name).as_uri())
        for name in ("q.sql", "hidden.txt")
    ]
    folder = {"cwd": str(workspace), "mcp_servers": []}
    with ModelServer([[edit], [edit, plan], "It is edited now.", [slow], "Back."]) as server:
        answers = ["reject_once", "allow_once"]
        async with open_editor("-p", "p.md", env=server.env, answers=answers) as editor:
            session = (await editor.agent.new_session(**folder)).session_id
            assert await editor.say(session, "Edit it.", *links) == "end_turn"
            assert editor.text() == "It is edited now."
            assert len(editor.of("agent_message_chunk")) > 1
            _, _, refused, edited, _ = editor.results
            assert (refused.status, edited.status) == ("failed", "completed")
            [diff] = edited.content
            assert diff.path == str(workspace / "q.sql")
            assert (diff.old_text, diff.new_text) == ("-- old\nselect 1;\n", "-- new\nselect 1;\n")
            assert editor.questions[1][0].content[1] == diff
            assert editor.of("plan")[0].entries[0].status == "completed"
            assert editor.of("usage_update")[-1].used > 0

            running = asyncio.create_task(editor.say(session, "Wait."))
            await editor.wait_until(lambda: "begun" in str(editor.of("tool_call_update")))
            with pytest.raises(RequestError, match="still answering"):
                await editor.say(session, "And this.")
            await editor.agent.cancel(session_id=session)
            assert await running == "cancelled"
            assert editor.results[-1].status == "failed"

        async with open_editor(env=server.env) as editor:
            [listed] = (await editor.agent.list_sessions(cwd=str(workspace))).sessions
            await editor.agent.load_session(session_id=listed.session_id, **folder)
            assert editor.text("user_message_chunk").startswith("Edit it.")
            assert editor.of("tool_call")[0].title == "Edit q.sql"
            assert await editor.say(session, "Go on.") == "end_turn"
    first, last = json.dumps(server.requests[0]), json.dumps(server.requests[-1])
    assert ("select 1" in first, "HIDDEN" in first) == (True, False)
    assert "It is edited now." in last
    assert server.requests[-1]["tools"] == server.requests[0]["tools"]
    records = cli("audit", "list", "--json").stdout.splitlines()
    assert {json.loads(line)["front"] for line in records} == {"acp"}


async def test_the_profile_limits_the_editors_servers_and_errors_name_their_cause(workspace, home):
    write(workspace / "p.md", profile_text("p", "tools: [mcp::notes::first]\nmax_turns: 1"))
    script = str(write(home / "server.py", SERVER))
    notes = schema.McpServerStdio(name="notes", command=sys.executable, args=[script], env=[])
    with ModelServer([[("notes_first", {}), ("notes_second", {})]]) as server:
        async with open_editor("-p", "p.md", env=server.env) as editor:
            with pytest.raises(RequestError, match="is not a folder"):
                await editor.agent.new_session(cwd=str(workspace / "no"), mcp_servers=[])
            with pytest.raises(RequestError, match="no session 'x'"):
                await editor.agent.load_session(cwd=str(workspace), session_id="x", mcp_servers=[])
            new = await editor.agent.new_session(cwd=str(workspace), mcp_servers=[notes])
            assert await editor.say(new.session_id, "Go.") == "max_turn_requests"
            assert [each.status for each in editor.results] == ["completed", "failed"]
            with pytest.raises(RequestError, match="script has run out"):
                await editor.say(new.session_id, "More.")
