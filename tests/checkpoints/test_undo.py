import os
import pty
import subprocess
import sys

import pytest

from remit.checkpoints.history import NoSuchRun
from tests.checkpoints.support import history, run, sh, tree, writing
from tests.support import require_backend, write


@pytest.mark.parametrize("backend", ["bubblewrap", "landlock"])
def test_the_worst_commands_are_undone(repository, cli, home, backend):
    require_backend(backend)
    write(home / ".config/remit/config.toml", f'[sandbox]\nbackend = "{backend}"\n')
    before = tree(repository)
    command = "git reset -q --hard; git clean -fdxq -e thesis.txt; mv thesis.txt ~/; rm -rf .git"
    cli("exec", "--", "bash", "-c", command)
    after = tree(repository)
    assert after.keys().isdisjoint({"thesis.txt", "notes.log", ".git/HEAD"})
    shown = cli("diff")
    assert "-unstaged\n+1\n" in shown.stdout
    assert "Not in the patch: .git" in shown.stderr
    undone = cli("undo")
    assert (undone.returncode, undone.stderr) == (0, "")
    assert tree(repository) == before
    assert cli("redo").returncode == 0
    assert tree(repository) == after


async def test_the_receipt_names_files_and_git_but_no_caches(repository):
    command = "rm -rf .git b; mkdir -p d/__pycache__; touch d/__pycache__/x d/y"
    receipt = (await run(command)).receipt
    assert [name for name in receipt.files_changed if ".git/" not in name] == [".git", "b", "d/y"]
    assert receipt.lost == []
    assert history().undo().is_complete
    assert not (repository / "d").exists()


async def test_runs_are_undone_and_redone_one_at_a_time(workspace):
    states = [tree(workspace)]
    for step in ("echo 1 > a", writing("d/e/f", "2"), "mv a d; chmod 700 d/e"):
        await run(step)
        await run("true")
        states.append(tree(workspace))
    for state in states[-2::-1]:
        assert history().undo().is_complete
        assert tree(workspace) == state
    with pytest.raises(NoSuchRun):
        history().undo()
    assert [each.undone for each in history().runs()] == [True] * 3
    for state in states[1:]:
        assert history().redo().is_complete
        assert tree(workspace) == state
    with pytest.raises(NoSuchRun):
        history().redo()


async def test_a_session_or_a_user_selects_its_own_run(workspace):
    first = await run("echo 1 > a", user="ann")
    await run("echo 2 > b", user="bob")
    with pytest.raises(NoSuchRun):
        history("bob").diff(first.session_id)
    assert history().undo(first.session_id).restored == ["a"]
    assert os.listdir() == ["b"]
    history().forget(first.session_id)
    assert [each.user for each in history().runs()] == ["bob"]


async def test_a_file_that_changed_since_is_left_until_forced(workspace, cli):
    sh("echo 0 > a; echo 0 > b")
    await run("echo 1 > a; echo 1 > b")
    sh("echo mine > a")
    undone = cli("undo")
    assert undone.returncode == 1
    assert "Left alone: a (it has changed since)" in undone.stderr
    assert sh("cat a b") == "mine\n0\n"
    assert cli("undo", "--force").returncode == 0
    assert sh("cat a b") == "0\n0\n"
    history().redo()
    assert sh("cat a b") == "mine\n1\n"


async def test_skip_moves_on_to_the_run_before(workspace):
    await run("echo 1 > a")
    await run("echo 1 > b")
    sh("echo mine > b")
    assert [*history().undo().conflicts] == [*history().undo(skip=True).conflicts] == ["b"]
    assert history().undo().restored == ["a"]
    assert sh("cat *") == "mine\n"


async def test_a_new_folder_stays_if_the_user_has_put_a_file_in_it(workspace):
    await run("mkdir d; touch d/a")
    sh("touch d/mine")
    assert history().undo().is_complete
    assert os.listdir("d") == ["mine"]


async def test_a_folder_in_a_files_place_is_forced_out_and_redone(workspace):
    sh("echo 1 > a")
    await run("rm a")
    sh("mkdir -p a/b; echo mine > a/b/c")
    mine = tree(workspace)
    assert [*history().undo().conflicts] == ["a"]
    assert history().undo(force=True).is_complete
    assert sh("cat a") == "1\n"
    history().redo()
    assert tree(workspace) == mine


@pytest.mark.parametrize("force", [False, True])
async def test_undo_writes_through_no_link(workspace, tmp_path, force):
    outside = write(tmp_path / "outside/f", "outside").parent
    sh("mkdir d e; echo 1 | tee d/f e/f g h")
    before = tree(workspace)
    await run(f"rm -r d e/f g h; ln -s {outside} d; ln -s {outside}/f g; ln {outside}/f h")
    sh(f"rmdir e; ln -s {outside} e")
    assert [*history().undo(force=force).conflicts] == ([] if force else ["e"])
    assert tree(outside) == {"f": ("0o100644", b"outside")}
    assert (tree(workspace) == before) is force


async def test_the_repositorys_own_programs_never_run(repository, tmp_path):
    trap = f"touch {tmp_path}/ran"
    sh(
        f"git config filter.x.clean '{trap}'; git config filter.x.smudge '{trap}';"
        f"git config core.fsmonitor '{trap}'; git config diff.x.textconv '{trap}';"
        r"echo '* filter=x diff=x text eol=crlf' > .gitattributes; printf 'a\r\nb\n' > mixed"
    )
    before = tree(repository)
    await run(writing("new", ""), "rm mixed")
    assert b"-a\r\n-b\n" in history().diff().patch
    history().undo()
    assert tree(repository) == before
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("version", [2, 4])
async def test_git_status_is_no_change_and_no_conflict(repository, version):
    sh(f"git update-index --index-version {version}; git add -N thesis.txt")
    status = sh("git status --short")
    await run("git reset -q --hard")
    index = (repository / ".git/index").read_bytes()
    assert (await run("touch -d 2020-01-01 a; git status")).receipt.files_changed == []
    assert (repository / ".git/index").read_bytes() != index
    assert history().undo().is_complete
    assert sh("git status --short") == status


@pytest.mark.parametrize("later", ["git commit -qm Mine --allow-empty", "git branch mine"])
async def test_commits_that_the_user_has_built_on_stay_whole(repository, later):
    await run("git commit -qam Agent")
    sh(later)
    head = sh("git rev-parse HEAD").strip()
    assert [*history().undo().conflicts] == ([".git"] if "commit" in later else [])
    sh("git fsck --strict")
    if "commit" in later:
        assert history().undo(force=True).is_complete
    assert sh("git log --format=%s") == "Start\n"
    assert "Agent" in sh(f"git fsck --strict; git log {head}")
    history().redo()
    assert sh("git fsck --strict >&2; git rev-parse HEAD").strip() == head


async def test_a_new_repository_stays_once_the_user_has_committed_in_it(repository):
    await run("git init -q --template= inner")
    sh("git -C inner commit -q --allow-empty -m Mine")
    assert [*history().undo().conflicts] == ["inner/.git"]
    assert "Mine" in sh("git -C inner log")


async def test_a_linked_worktrees_branch_and_index_come_back(repository, tmp_path, monkeypatch):
    sh(f"git worktree add -q {tmp_path}/linked side")
    monkeypatch.chdir(tmp_path / "linked")
    sh("git commit -q --allow-empty -m Second; echo 2 > a; git add a")
    state = sh("git log --format=%H; git status --short")
    assert (await run("git reset -q --hard HEAD~")).receipt.files_changed == [".git", "a"]
    assert history().undo().is_complete
    assert sh("git log --format=%H; git status --short") == state


async def test_a_hidden_file_is_restored_but_not_shown(workspace):
    write(workspace / "private/key", "dummy-secret")
    await run("rm private/key", paths={"hide": ["key"]})
    found = history().diff()
    assert (found.patch, found.omitted) == (b"", {"private/key": "hidden by paths.hide"})
    history().undo()
    assert sh("cat private/key") == "dummy-secret"


async def test_a_terminal_gets_text_and_a_pipe_the_bytes(workspace, cli):
    await run(r"printf '\033[2Jhello\n' > a; printf '\0' > b")
    assert "+\x1b[2Jhello" in cli("diff").stdout
    ours, theirs = pty.openpty()
    subprocess.run([sys.executable, "-m", "remit", "diff"], stdout=theirs, timeout=60, check=True)
    shown = os.read(ours, 10_000)
    os.close(ours)
    os.close(theirs)
    assert rb"+\x1b[2Jhello" in shown
    assert b"Binary files /dev/null and b/b differ" in shown


def test_with_nothing_to_undo_it_says_so_and_stores_nothing(cli, home):
    done = cli("undo", "nonesuch")
    assert done.returncode == 1
    assert "No run of session 'nonesuch'" in done.stderr
    assert not (home / ".local/share/remit/checkpoints").exists()
