import os
import subprocess

import pytest

from remit import App, Profile
from remit.tools.git import repository as git_repository
from tests.tools.file_support import commit, confined, failure, git, ok, pages, tree, write

GIT = ["tool::git_*"]
HIDE = {"hide": ["vault", "**/*.key"]}


@pytest.fixture
def gate(gate):
    return confined(gate)


@pytest.fixture
def repository(workspace):
    secrets = {"vault/a.txt": "SECRET 1\n", "src/é x.key": "SECRET 2\n"}
    commit(workspace, "Start", {"src/app.py": "one\ntwo\n", "README": "hello\n", **secrets})
    commit(workspace, "Go on\n\nA body.", {"src/app.py": "one\n2\n", "vault/a.txt": "SECRET 3\n"})
    return workspace


async def test_a_read_only_profile_reads_everything_and_changes_nothing(gate, repository):
    write(repository, {"README": "changed\n", "new/é file": "x\n"})
    git(repository, "mv", "src/app.py", "src/main app.py")
    index = (repository / ".git/index").read_bytes()
    g = await gate(tools=GIT, read_only=True)
    assert sorted(g.tools) == ["git_blame", "git_diff", "git_log", "git_show", "git_status"]
    status = ["## main", " M README", "R  src/app.py -> src/main app.py", "?? new/é file"]
    assert await pages(g, "git_status") == status
    assert await ok(g, "git_diff", path="README") + "\n" == git(repository, "diff")
    assert await ok(g, "git_diff", staged=True) + "\n" == git(repository, "diff", "--cached")
    assert await ok(g, "git_diff", rev="HEAD~..") + "\n" == git(repository, "diff", "HEAD~..")
    assert await ok(g, "git_diff", rev="HEAD~", path="vault", names_only=True) == "M vault/a.txt"
    shown = await ok(g, "git_show", path="src")
    assert "Go on\n\nA body." in shown and "-two\n+2" in shown and "vault" not in shown
    assert "+hello" in await ok(g, "git_show", rev="HEAD~")
    assert await ok(g, "git_show", rev="HEAD~:src/app.py") == "one\ntwo"
    assert "is a folder" in await failure(g, "git_show", rev="HEAD:src")
    assert (repository / ".git/index").read_bytes() == index


async def test_log(gate, repository):
    g = await gate(tools=GIT)
    rows = git(repository, "log", "--format=%h %as Tester: %s").splitlines()
    assert await pages(g, "git_log", limit=1) == rows
    assert await ok(g, "git_log", path="README") == rows[1]
    assert await ok(g, "git_log", grep="a BODY") == rows[0]
    assert await ok(g, "git_log", rev="HEAD~..main") == rows[0]
    assert "Did you mean 'README'?" in await ok(g, "git_log", path="REDME")
    assert "bad revision 'nope'" in await failure(g, "git_log", rev="nope")


async def test_blame(gate, repository):
    write(repository, {"src/app.py": "one\n2\n" + "more\n" * 500})
    g = await gate(tools=GIT)
    first, one, second, two = await pages(g, "git_blame", path="src/app.py", rev="HEAD")
    assert first.startswith(git(repository, "rev-parse", "HEAD~")[:8])
    assert first.endswith("Tester: Start") and second.endswith("Tester: Go on")
    assert (one, two) == ("  1: one", "  2: 2")
    rows = await pages(g, "git_blame", path="src/app.py", start=3)
    assert rows[0] == "Not committed"
    assert [row for row in rows if row[0] == " "] == [f"  {n}: more" for n in range(3, 503)]
    assert "only 502 lines" in await failure(g, "git_blame", path="src/app.py", start=900)


async def test_a_merge_shows_what_it_brought(gate, repository):
    git(repository, "switch", "-qc", "side", "HEAD~")
    commit(repository, "Side", {"side.txt": "from the side\n", "side.key": "SECRET\n"})
    git(repository, "switch", "-q", "main")
    git(repository, "merge", "-qm", "Merge", "side")
    shown = await ok(await gate(tools=GIT, paths=HIDE), "git_show")
    assert "+from the side" in shown and "app.py" not in shown and "SECRET" not in shown


async def test_history_shows_no_hidden_file(gate, repository):
    write(repository, {"vault/a.txt": "SECRET 4\n", "vault/new": "SECRET 5", "README": "seen\n"})
    (repository / "alias").symlink_to("vault")
    blob, folder = git(repository, "rev-parse", "HEAD:vault/a.txt", "HEAD:vault").split()
    git(repository, "tag", "blob", blob)
    assert "SECRET" in await ok(await gate(tools=GIT), "git_show")
    g = await gate(tools=GIT, paths=HIDE)
    for tool, arguments, expected in [
        ("git_status", {}, "README"),
        ("git_diff", {}, "+seen"),
        ("git_diff", {"rev": "HEAD~"}, "+2"),
        ("git_diff", {"rev": "HEAD~..HEAD", "names_only": True}, "app.py"),
        ("git_show", {}, "left out"),
        ("git_show", {"rev": "HEAD~", "path": "src"}, "+two"),
        ("git_show", {"path": "*"}, "No changes"),
        ("git_show", {"path": ":(top)vault"}, "No changes"),
    ]:
        text = await ok(g, tool, **arguments)
        assert expected in text
        text = text.replace(":(top)vault does not exist", "")
        assert not any(word in text for word in ("SECRET", "vault", ".key")), text
    for tool, arguments in [
        *(("git_show", {"rev": rev}) for rev in (blob, folder, "blob", ":0:vault/a.txt")),
        *(("git_show", {"rev": f"HEAD:{p}"}) for p in ("vault/a.txt", "src/../vault/a.txt", ".")),
        *(("git_diff", {"rev": rev}) for rev in (folder, f"{folder}..HEAD", "HEAD:vault")),
        *(("git_blame", {"path": p, "rev": "HEAD"}) for p in ("vault/a.txt", "alias/a.txt")),
        ("git_log", {"path": "vault"}),
    ]:
        assert "SECRET" not in await failure(g, tool, **arguments)


async def test_a_hidden_file_does_not_get_in_the_way_of_other_changes(gate, repository):
    git(repository, "mv", "README", "READ.ME")
    write(repository, {"added.txt": "added\n", "src/app.py": "edited\n"})
    git(repository, "add", "added.txt")
    g = await gate(tools=GIT, paths=HIDE)
    text = await ok(g, "git_diff", rev="HEAD")
    assert "+added" in text and "rename to READ.ME" in text and "SECRET" not in text
    await ok(g, "git_commit", message="All", paths=["."])
    assert git(repository, "status", "--short") == ""
    assert git(repository, "show", "HEAD:src/é x.key") == "SECRET 2\n"


async def test_renames_and_a_file_turned_folder_show_no_hidden_file(gate, repository):
    commit(repository, "Add", {"conf": "plain\n", "old.txt": "SECRET\n" * 5})
    (repository / "conf").unlink()
    (repository / "old.txt").rename(repository / "vault/moved.txt")
    commit(repository, "Rearrange", {"conf/a.key": "SECRET 6\n"})
    shown = await ok(await gate(tools=GIT, paths=HIDE), "git_show")
    assert "-plain" in shown and "SECRET" not in shown


async def test_history_keeps_to_the_readable_paths(gate, repository):
    g = await gate(tools=GIT, paths={"read": ["src", ".git"]}, read_only=True)
    shown = await ok(g, "git_show")
    assert "+2" in shown and "SECRET" not in shown
    assert await pages(g, "git_status") == ["## main", "[No changes.]"]
    assert "paths.read" in await failure(g, "git_show", rev="HEAD:README")
    g = await gate(tools=GIT, paths={"hide": [".git"]})
    assert "paths.hide" in await failure(g, "git_log")


async def test_an_argument_is_never_an_option(gate, repository):
    option = "--output=written"
    g = await gate(tools=GIT)
    for tool in ("git_diff", "git_log", "git_show", "git_blame"):
        for rev in (option, f"HEAD..{option}"):
            assert "not a commit" in await failure(g, tool, rev=rev, path="README")
    assert await ok(g, "git_log", grep=option) == "[No commits.]"
    write(repository, {option: "text\n"})
    await ok(g, "git_commit", message="--amend", paths=[option])
    assert git(repository, "log", "--format=%s").splitlines() == ["--amend", "Go on", "Start"]
    assert "+text" in await ok(g, "git_show", path=option)
    assert "1: text" in await ok(g, "git_blame", path=option)
    assert not (repository / "written").exists()


async def test_the_repository_s_settings_do_not_change_the_output(gate, repository):
    write(repository, {"README": "changed\n", ".git/info/attributes": "* diff=odd\n"})
    expected = git(repository, "diff")
    settings = {"color.diff": "always", "diff.external": "false", "diff.odd.textconv": "rev"}
    for key, value in {**settings, "diff.noprefix": "true", "format.pretty": "raw"}.items():
        git(repository, "config", key, value)
    assert await ok(await gate(tools=GIT), "git_diff") + "\n" == expected


async def test_a_long_diff_comes_in_pages_and_a_wide_one_as_names(gate, repository):
    commit(repository, "Long", {"long": "".join(f"line {n}\n" for n in range(6000))})
    commit(repository, "Wide", {f"many/{n}": "x\n" for n in range(301)})
    g = await gate(tools=GIT)
    rows = await pages(g, "git_diff", rev="HEAD~2..HEAD~")
    assert rows == git(repository, "diff", "HEAD~2..HEAD~").splitlines()
    assert (await ok(g, "git_diff", rev="HEAD~")).startswith("[301 files changed.")


async def test_output_past_the_limit_is_refused(gate, repository, monkeypatch):
    monkeypatch.setattr(git_repository, "MAX_BYTES", 1 << 20)
    write(repository, {"README": ("x" * 999 + "\n") * 1100})
    assert "over 1 MB" in await failure(await gate(tools=GIT), "git_diff")


async def test_commit_takes_only_its_paths(gate, repository):
    write(repository, {"README": "staged by the user\n", "src/new/b.py": "b\n"})
    git(repository, "add", "README")
    (repository / "src/app.py").unlink()
    g = await gate(tools=GIT)
    assert "Committed 2 files" in await ok(g, "git_commit", message="Mine", paths=["src"])
    assert git(repository, "status", "--short") == "M  README\n"
    await ok(g, "git_commit", message="Staged")
    assert git(repository, "status", "--short") == ""
    assert "nothing to commit" in await failure(g, "git_commit", message="Again", paths=["."])
    assert "message" in await failure(g, "git_commit", message=" ")


async def test_commit_leaves_hidden_files_as_they_are(gate, repository):
    write(repository, {"vault/a.txt": "SECRET 4\n", "new.key": "SECRET 5\n", "README": "new\n"})
    before = tree(repository)
    g = await gate(tools=GIT, paths=HIDE)
    await ok(g, "git_commit", message="All", paths=["."])
    assert git(repository, "show", "--format=", "--name-only") == "README\n"
    git(repository, "add", "new.key")
    assert "may not change" in await failure(g, "git_commit", message="Staged")
    assert tree(repository) == before


async def test_commit_obeys_hooks_and_command_rules(gate, repository):
    write(repository, {"README": "new\n", ".git/hooks/pre-commit": "#!/bin/sh\necho untidy; false"})
    os.chmod(repository / ".git/hooks/pre-commit", 0o755)
    assert "untidy" in await failure(await gate(tools=GIT), "git_commit", message="A", paths=["."])
    g = await gate(tools=GIT, commands={"deny": ["git commit*"]})
    assert "commands" in await failure(g, "git_commit", message="A", paths=["."])


async def test_no_repository_a_new_one_and_one_in_a_folder(gate, workspace):
    g = await gate(tools=GIT)
    assert "not in a git repository" in await failure(g, "git_status")
    write(workspace, {"app/a.py": "a\n"})
    git(workspace / "app", "init", "-q")
    git(workspace / "app", "config", "user.name", "Tester")
    git(workspace / "app", "config", "user.email", "tester@example.com")
    assert "?? app/a.py" in await ok(g, "git_status", path="app")
    await ok(g, "git_commit", message="First", paths=["app"])
    assert "+++ b/app/a.py" in await ok(g, "git_show", path="app")


async def test_a_workspace_inside_a_repository_sees_only_its_own_part(gate, repository):
    await gate(tools=GIT)
    async with App(repository / "src") as app, app.open(Profile("git", tools=GIT)) as opened:
        shown = await ok(opened.gate, "git_show")
        assert "+++ b/app.py" in shown and "SECRET" not in shown
        assert await pages(opened.gate, "git_status") == ["## main", "[No changes.]"]


async def test_a_diff_says_what_it_cannot_show(gate, repository):
    write(repository, {"new.py": "x\n", "other.key": "SECRET\n"})
    g = await gate(tools=GIT, paths=HIDE)
    assert "Not shown: 1 untracked path." in await ok(g, "git_diff")
    assert "Did you mean 'src/app.py'?" in await ok(g, "git_diff", path="src/ap.py")
    assert "Did you mean 'src/app.py'?" in await ok(g, "git_status", path="src/ap.py")
    assert await ok(g, "git_diff", path="src/app.py") == "[No changes.]"


async def test_blame_takes_the_same_open_end_as_file_read(gate, repository):
    g = await gate(tools=GIT)
    assert (await ok(g, "git_blame", path="src/app.py", end=-1)).endswith("2: 2")


async def test_a_commit_with_a_misspelt_path_stages_nothing(gate, repository):
    write(repository, {"new.py": "x\n"})
    g = await gate(tools=GIT)
    assert "does not exist" in await failure(g, "git_commit", message="m", paths=["new.py", "no"])
    assert git(repository, "status", "--short") == "?? new.py\n"


async def test_a_commit_names_the_visible_files_that_it_left_out(gate, repository):
    write(repository, {"new.py": "x\n", ".mcp.json": "{}", "other.key": "SECRET\n"})
    text = await ok(await gate(tools=GIT, paths=HIDE), "git_commit", message="m", paths=["."])
    assert text.endswith("may not change them:\n?? .mcp.json") and "key" not in text


async def test_a_repository_with_no_commits_says_so(gate, workspace):
    write(workspace, {"a": "x\n"})
    git(workspace, "init", "-q")
    git(workspace, "add", "a")
    g = await gate(tools=GIT)
    assert await ok(g, "git_log") == await ok(g, "git_log", path="a") == "[No commits yet.]"
    assert "+x" in await ok(g, "git_diff", staged=True)
    for tool, arguments in [
        ("git_show", {}),
        ("git_show", {"rev": "HEAD:a"}),
        ("git_diff", {"rev": "HEAD"}),
        ("git_blame", {"path": "a"}),
    ]:
        assert await failure(g, tool, **arguments) == "The branch has no commits yet."


async def test_a_commit_does_not_bring_back_a_file_taken_out_of_git(gate, repository):
    commit(repository, "Oops", {"src/.env": "old\n"})
    git(repository, "rm", "-q", "--cached", "src/.env")
    write(repository, {"src/.env": "SECRET\n", "src/.gitignore": ".env\n", "README": "new\n"})
    git(repository, "add", "README")
    g = await gate(tools=GIT)
    assert "add it back" in await failure(g, "git_commit", message="m", paths=["src"])
    assert "Committed 3 files" in await ok(g, "git_commit", message="m", paths=["."])
    assert git(repository, "ls-tree", "HEAD", "src/.env") == ""


@pytest.mark.parametrize(("resolution", "paths"), [("both\n", ["."]), ("ours\n", [])])
async def test_a_commit_concludes_a_merge(gate, repository, resolution, paths):
    git(repository, "switch", "-qc", "side")
    commit(repository, "Side", {"README": "theirs\n"})
    git(repository, "switch", "-q", "main")
    commit(repository, "Main", {"README": "ours\n"})
    assert subprocess.run(["git", "merge", "side"], cwd=repository).returncode == 1
    g = await gate(tools=GIT)
    assert "conflict markers" in await failure(g, "git_commit", message="Merge", paths=["."])
    write(repository, {"README": resolution})
    if not paths:
        git(repository, "add", "README")
    await ok(g, "git_commit", message="Merge", paths=paths)
    assert git(repository, "rev-parse", "HEAD^2") == git(repository, "rev-parse", "side")
    assert git(repository, "show", "HEAD:README") == resolution


async def test_messages_and_names_reach_git_as_they_are(gate, repository):
    odd = 'it\'s `touch a` $(touch b) "%s\\0" \\ é; |\n!x'
    names = [odd, os.fsdecode(b"caf\xe9"), "-n", "*"]
    write(repository, dict.fromkeys(names, "x\n"))
    before = tree(repository)
    g = await gate(tools=GIT)
    assert f"?? {odd!r}" in await pages(g, "git_status")
    assert "Committed 4 files" in await ok(g, "git_commit", message=odd, paths=["."])
    assert git(repository, "log", "-1", "--format=%B").strip() == odd
    assert (await ok(g, "git_show")).count("\n+x") == 4
    assert "NUL" in await failure(g, "git_log", grep="a\0b")
    assert tree(repository) == before


async def test_a_hook_that_reads_input_or_lingers_does_not_hold_up_a_commit(gate, repository):
    hook = "#!/bin/sh\ncat; sleep 600 &\n"
    write(repository, {"README": "new\n", ".git/hooks/post-commit": hook})
    os.chmod(repository / ".git/hooks/post-commit", 0o755)
    text = await ok(await gate(tools=GIT), "git_commit", message="Mine", paths=["."])
    assert text.endswith("Tester: Mine")


async def test_a_large_repository_does_not_count_untracked_files(gate, repository, monkeypatch):
    monkeypatch.setattr(git_repository, "LARGE_INDEX_BYTES", 0)
    write(repository, {"src/new.py": "x\n"})
    g = await gate(tools=GIT)
    assert (await ok(g, "git_diff")).startswith("[Untracked paths are not shown.")
    assert (await ok(g, "git_diff", path="src")).startswith("[Not shown: 1 untracked path.")


@pytest.mark.parametrize("read_only", [False, True])
async def test_a_later_call_sees_what_the_user_has_staged_since(gate, repository, read_only):
    os.utime(repository / "README", (1, 1))
    g = await gate(tools=GIT, read_only=read_only)
    assert await ok(g, "git_diff") == "[No changes.]"
    write(repository, {"README": "staged\n"})
    git(repository, "add", "README")
    assert "+staged" in await ok(g, "git_diff", staged=True)
