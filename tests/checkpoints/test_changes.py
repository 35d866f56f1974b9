import os
import shutil

from remit.checkpoints import changes
from remit.policy.grant import Grant
from tests.tools.file_support import write


def since(before, workspace):
    return changes.changes_since(before, Grant(profile="p", workspace=str(workspace)))


def test_made_changed_and_deleted_files_are_found(workspace):
    write(workspace, dict.fromkeys(["same", "edited", "gone/deep/a", "turned", ".git/index"], "1"))
    before = changes.snapshot(str(workspace))
    shutil.rmtree(workspace / "gone")
    os.unlink(workspace / "turned")
    made = ["edited", "turned/b", "node_modules/c", ".git/index", ".git/hooks/pre-push"]
    write(workspace, dict.fromkeys(made, "22"))
    found = since(before, workspace)
    assert found.protected == [".git/hooks/pre-push"]
    assert found.paths[1:] == ["edited", "gone/deep/a", "turned", "turned/b"]


def test_past_the_limit_new_files_near_the_top_are_still_found(workspace, monkeypatch):
    monkeypatch.setattr(changes, "MAX_FILES", 4)
    write(workspace, {f"a/{'b/' * depth}{n}": "" for depth in range(5) for n in range(2)})
    before = changes.snapshot(str(workspace))
    # These also move the place where the walk stops, which is no change to the files there.
    write(workspace, dict.fromkeys([".mcp.json", "x", "y", "a/z"], ""))
    found = since(before, workspace)
    assert found.paths == [".mcp.json", "a/z", "x", "y"]
    assert found.protected == [".mcp.json"]
