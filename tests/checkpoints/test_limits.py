"""What checkpoints leave out, how much they keep, and what happens when they cannot be taken."""

import os
import sqlite3
import stat
import subprocess
import sys
from contextlib import closing

import pytest

from remit import Agent, Profile
from remit.checkpoints.history import NoSuchRun
from remit.cli.display import describe_receipt, receipt_warnings
from remit.core.errors import RemitError
from remit.core.events import Notice, Receipt
from remit.testing import ScriptedModel, call
from tests.checkpoints.support import do, history, opened, run, sh, tree, writing
from tests.support import require


@pytest.fixture
def store(home):
    return home / ".local/share/remit/checkpoints"


async def run_with_notices(*steps, **options):
    events = []
    result = await run(*steps, emit=events.append, **options)
    return result.receipt, " ".join(each.text for each in events if isinstance(each, Notice))


async def test_only_the_user_can_read_them_and_the_workspace_has_no_trace(repository, store):
    before = tree(repository)
    await run("true")
    assert tree(repository) == before
    assert {stat.S_IMODE(p.stat().st_mode) & 0o77 for p in (store, *store.rglob("*"))} == {0}


async def test_a_run_that_only_reads_takes_none(workspace, store, gate):
    sh("echo 1 > a")
    await run(("file_read", {"path": "a"}))
    verifier = await gate("verifier")
    assert not (await verifier.invoke("shell_exec", {"command": "cat a"})).is_error
    assert not store.exists()


@pytest.mark.parametrize("harm", ["rm -r env node_modules", "rm env/lib/x node_modules/p/x"])
async def test_harm_to_a_dependency_folder_is_named(workspace, harm):
    sh("mkdir -p node_modules/p env/lib; touch env/{pyvenv.cfg,lib/x} node_modules/p/x a")
    assert (await run("touch node_modules/added")).receipt.lost == []
    receipt = (await run(f"{harm} a")).receipt
    assert receipt_warnings(receipt) == ["Undo cannot bring back: env, node_modules"]
    outcome = history().undo()
    assert (outcome.restored, [*outcome.lost]) == (["a"], ["env", "node_modules"])


async def test_a_marker_does_not_take_a_folder_out_of_the_checkpoint(workspace):
    sh("mkdir src; echo 1 > src/a")
    await run("touch src/CACHEDIR.TAG")
    await run("rm src/a")
    assert history().undo().restored == ["src/a"]


async def test_a_file_tools_change_in_a_dependency_folder_is_undone(workspace):
    sh("mkdir node_modules; echo 1 > node_modules/a")
    before = tree(workspace)
    await run(writing("node_modules/a", "2"), "true")
    assert history().undo().is_complete
    assert tree(workspace) == before


async def test_the_only_copy_of_a_large_file_is_never_deleted(workspace, configure):
    configure("max_file_mb = 1")
    sh("head -c 2000000 /dev/zero > large; echo 1 > small")
    assert (await run("mv large moved; cat moved >> small")).receipt.lost == ["large"]
    assert [*history().undo().conflicts] == ["small"]
    assert [*history().undo(force=True).left] == ["moved"]
    assert sh("wc -c < moved; cat small") == "2000000\n1\n"


async def test_in_a_huge_workspace_what_fits_is_covered_and_the_rest_is_named(workspace, configure):
    configure("max_files = 3\nmax_mb = 4")
    sh("mkdir -p d/e; touch a b c d/e/f; head -c 3000000 /dev/urandom > large")
    receipt, said = await run_with_notices("rm -r a d large")
    assert "checkpoints.max_files" in said
    assert "checkpoints.max_mb" in said
    assert receipt.lost == ["d", "large"]
    assert history().undo().restored == ["a"]


async def test_the_oldest_runs_make_room(workspace, configure, store):
    configure("max_mb = 3")
    for _ in range(6):
        last = tree(workspace)
        await run("head -c 900000 /dev/urandom > a")
    assert sum(path.stat().st_size for path in store.rglob("*.db*")) <= 3 << 20
    assert len(history().runs()) == 2
    assert history().undo().is_complete
    assert tree(workspace) == last


async def test_old_runs_and_unused_workspaces_are_deleted(workspace, tmp_path, store):
    (tmp_path / "other").mkdir()
    await run("true", workspace=tmp_path / "other")
    sh("echo dummy-secret > a")
    await run("rm a")
    for path in list(store.glob("*/*.db")):
        with closing(sqlite3.connect(path)) as db:
            db.executescript("UPDATE runs SET changed = 1; UPDATE totals SET collected = 1")
    sh(f"find {store} -exec touch -d '15 days ago' {{}} +")
    await run("touch b")
    assert [each.files for each in history().runs()] == [["b"]]
    [left] = store.glob("*/*.db")
    assert b"dummy-secret" not in left.read_bytes()


async def test_remits_own_files_in_the_workspace_are_left_out(workspace, monkeypatch):
    monkeypatch.setenv("HOME", str(workspace))
    sh("mkdir -p .local/share/remit")
    receipt = (await run("touch a .local/share/remit/remit.db")).receipt
    assert receipt.files_changed == history().undo().restored == ["a"]


@pytest.mark.parametrize("cause", ["blocked", "damaged", "off"])
async def test_with_no_checkpoint_the_run_needs_approval(workspace, store, configure, cause):
    sh("touch a")
    if cause == "off":
        configure("enabled = false")
    elif cause == "blocked":
        sh(f"mkdir -p {store.parent}; touch {store}")
    else:
        await run("true")
        sh(f"yes | head -c 9000 | tee {store}/*/*.db")
    if cause != "off":
        async with opened() as session, session.running():
            for _ in range(2):
                refused = await session.gate.invoke("program", {"command": "rm a"})
                assert refused.refusal.rule == "checkpoints"
                assert "checkpoints.enabled = false" in refused.text
    receipt, said = await run_with_notices("mv a b", approver=lambda _: True)
    assert ("No checkpoint could be taken" in said) is (cause != "off")
    assert (receipt.files_changed, receipt.lost) == (["a", "b"], ["a"])
    with pytest.raises(RemitError if cause == "damaged" else NoSuchRun):
        history().undo()


FULL_DISK = """
set -e; mount -t tmpfs -o size=8m none "$DISK"; export XDG_DATA_HOME=$DISK/data
mkdir "$DISK/w"; cd "$DISK/w"; head -c 200000 /dev/urandom > a; cp a "$HOME/a"
remit() { "$PYTHON" -P -m remit "$@"; }
remit exec -- sh -c 'rm a; cat /dev/zero > filler; exit 0'
cat /dev/zero > more || true
if remit undo; then exit 9; fi
rm more; remit undo; cmp a "$HOME/a"
"""


def test_a_run_that_fills_the_disk_is_recorded_and_undone(workspace):
    private = ["unshare", "--mount", "--map-root-user"]
    probe = subprocess.run(
        [*private, "mount", "-t", "tmpfs", "none", workspace], capture_output=True
    )
    require(probe.returncode == 0, "no file system can be mounted here")
    env = os.environ | {"DISK": str(workspace), "PYTHON": sys.executable}
    done = subprocess.run(
        [*private, "bash", "-c", FULL_DISK], env=env, input="", capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    assert "could not be recorded" not in done.stderr
    assert "Left in place, since no copy is kept: filler" in done.stderr
    assert "Traceback" not in done.stderr


def test_closed_files_and_folders_conceal_nothing(workspace):
    """Root is bound by no mode, so this runs as another user, in a namespace."""
    as_user = ["unshare", "--map-user=1234", "--map-group=1234"]
    require(subprocess.run([*as_user, "true"]).returncode == 0, "no user namespace can be made")
    sh("mkdir -p d/e fixed; echo 1 | tee d/e/a d/b fixed/c; chmod 555 fixed")
    before = tree(workspace)
    harm = "rm d/e/a; echo 2 > d/b; chmod 0 d/b d/e d; chmod u+w fixed; rm fixed/c; chmod u-w fixed"
    for arguments in (["exec", "--", "sh", "-c", harm], ["undo"]):
        assert (arguments == ["undo"]) is not os.path.exists("fixed/c")
        subprocess.run([*as_user, sys.executable, "-m", "remit", *arguments], input=b"", check=True)
    assert tree(workspace) == before


@pytest.mark.parametrize("cost, shown", [(0.0123, " | $0.0123 | "), (12.5, " | $12.50 | ")])
def test_the_receipt_line_shows_a_known_cost(cost, shown):
    assert shown in describe_receipt(Receipt(cost=cost), "s")
    assert "$" not in describe_receipt(Receipt(cost=None), "s") + describe_receipt(Receipt(), "s")


async def test_ordinary_git_work_is_not_flagged(repository):
    receipt = (await run("git remote add up /a; git init -q inner")).receipt
    assert (receipt.files_changed, receipt.protected_changed) == ([".git", "inner/.git"], [])


@pytest.fixture
def subfolder(repository, monkeypatch):
    sh("mkdir part; echo 1 > part/c; git add part")
    monkeypatch.chdir(repository / "part")


@pytest.mark.parametrize(
    "command",
    [
        "git commit -qam Agent",
        "git branch -qD side; git stash clear; git reflog expire --expire=now --all;"
        "git gc -q --prune=now",
        "rm -r ../.git/*",
    ],
)
async def test_the_repository_above_a_subfolder_comes_back(repository, subfolder, command):
    before = tree(repository)
    receipt = (await run(f"echo 2 > c; {command}")).receipt
    after = tree(repository)
    assert receipt.files_changed == [".git", "c"]
    assert history().undo().is_complete
    assert tree(repository) == before
    history().redo()
    assert tree(repository) == after


async def test_a_later_branch_above_a_subfolder_keeps_its_commits(subfolder):
    await run("git commit -qam Agent")
    sh("git branch mine")
    assert history().undo().is_complete
    assert sh("git fsck --no-dangling && git log --format=%s mine") == "Agent\nStart\n"
    assert sh("git log --format=%s") == "Start\n"


@pytest.mark.parametrize("stored", [None, True])
async def test_a_scripted_model_leaves_none_unless_told_to(workspace, store, monkeypatch, stored):
    monkeypatch.setattr(ScriptedModel, "is_scripted", True)
    model = ScriptedModel([call("file_write", path="a", content="x"), "Done."])
    result = await Agent(Profile("p", tools=["save"]), model, store=stored).run("Go.")
    assert result.receipt.files_changed == ["a"]
    assert store.exists() is bool(stored)


async def test_deleting_a_session_deletes_its_checkpoints(workspace, cli, monkeypatch):
    await run("touch a")
    await run("touch b")
    checkpoints = history()
    monkeypatch.chdir(workspace.parent)
    assert cli("sessions", "delete", checkpoints.runs()[0].session_id).returncode == 0
    assert [each.files for each in checkpoints.runs()] == [["a"]]


async def test_the_repository_above_is_not_put_down_to_a_run_that_cannot_reach_it(subfolder):
    async with opened(paths={"write": ["."]}) as limited, limited.running() as running:
        await do(limited, "echo 2 > c")
        await run("true")
    assert running.result.receipt.files_changed == ["c"]
