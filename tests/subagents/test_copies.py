from remit.subagents.copies import Copy
from tests.tools.file_support import write


async def test_a_copy_of_the_home_folder_holds_no_credentials(gate, workspace, monkeypatch):
    monkeypatch.setenv("HOME", str(workspace))
    write(workspace, dict.fromkeys([".ssh/work/id", ".netrc", "notes.txt"], "dummy"))
    grant = (await gate(tools=["read"], read_only=True)).session.grant
    copy = Copy(grant, workspace.parent / "temporary")
    copy.make(lambda: False)
    assert [path.name for path in copy.path.iterdir()] == ["notes.txt"]
