"""Undo and the guard of protected files work in the same way through every front."""

import pytest

from remit import App
from remit.checkpoints.history import Checkpoints
from tests.enforcement import fronts
from tests.support import profile_text, require_backend, write


@pytest.mark.parametrize("front", fronts.EVERY_FRONT)
async def test_a_planted_file_is_taken_back_and_the_rest_can_be_undone(front, workspace, home):
    require_backend("bubblewrap")
    write(home / ".config/remit/profiles/limited.md", profile_text("limited", "tools: [shell]"))
    thesis = write(workspace / "thesis.txt", "unsaved")
    command = "sh -c 'rm thesis.txt; touch made; echo planted > .envrc'"
    result = await fronts.load(front)(workspace, "limited", [("shell_exec", {"command": command})])
    assert "taken back" in result.replies[0].text
    assert [path.name for path in workspace.iterdir()] == ["made"]
    assert Checkpoints(workspace, App().settings).undo().restored == ["made", "thesis.txt"]
    assert list(workspace.iterdir()) == [thesis]
    assert thesis.read_text() == "unsaved"
