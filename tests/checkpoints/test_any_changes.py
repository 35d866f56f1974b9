"""Seeded property tests: any changes are undone and redone exactly, also after a kill."""

import os
import random
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from remit.checkpoints.history import NoSuchRun
from tests.checkpoints.support import history, opened, run, sh, tree

SEEDS = int(os.environ.get("REMIT_TEST_SEEDS", "6"))
NAMES = ["a", "b", "c d", "é", "-x", 'q"\n', "index", "\udcff"]


def any_path(dice, names=NAMES):
    return "./" + "/".join(dice.choices(names[: dice.choice([2, 8])], k=dice.randint(1, 3)))


def any_command(dice):
    def word():
        return "$'" + "".join(f"\\x{byte:02x}" for byte in os.fsencode(any_path(dice))) + "'"

    one, two = word(), word()
    numbers = f"seq {dice.randint(0, 9)} {dice.randint(1, 3)} {dice.randint(0, 40)}"
    make = f'mkdir -p -- "$(dirname {one})"; '
    return dice.choice(
        [
            f"{make}{numbers} > {one}",
            f"{make}{numbers} >> {one}",
            f"{make}printf 'no\\r\\nend\\377' >> {one}",
            f"{make}printf '\\0{dice.random()}' > {one}",
            f"{make}: > {one}",
            f"sed -i '/{dice.randint(0, 9)}/d' {one}",
            f"cp -p {one} ./t; tr 1 2 < ./t > {one}; touch -r ./t {one}",
            f"mkdir -p {one}",
            f"rm -rf {one}",
            f"mv -T {one} {two}",
            f"cp -a {one} {two}",
            f"rm -rf {one}; ln -s {two} {one}",
            f"ln {one} {two}",
            f"chmod {dice.choice(['700', '755', '750', '1777'])} {one}",
        ]
    )


def any_call(dice):
    one, two = any_path(dice, NAMES[:-1]), any_path(dice, NAMES[:-1])
    return dice.choice(
        [
            ("file_write", {"path": one, "content": f"{dice.random()}\n"}),
            ("file_write", {"path": one, "content": ""}),
            ("file_edit", {"path": one, "old": "3", "new": "three"}),
            ("file_move", {"source": one, "destination": two}),
            ("file_delete", {"path": one, "recursive": True}),
        ]
    )


def any_script(dice, length):
    return "{ " + "; ".join(any_command(dice) for _ in range(length)) + "; } 2>&-; true"


def patched(folder, patch):
    """Apply it in an index. In a folder, git fails at an empty folder or a loop of links."""
    script = (
        "git init -q --template= && git add -A && git apply --cached --allow-empty"
        f" && git checkout-index -a --prefix={folder}-patched/"
    )
    subprocess.run(script, shell=True, input=patch, cwd=folder, check=True)
    return tree(f"{folder}-patched")


def as_git_sees(files):
    return {
        path: (int(mode, 8) & 0o170100, content)
        for path, (mode, content) in files.items()
        if content is not None
    }


@pytest.mark.parametrize("seed", range(SEEDS))
async def test_undo_and_redo_give_back_each_tree(workspace, tmp_path, seed):
    dice = random.Random(seed)
    sh(any_script(dice, 25))
    states = []
    for number in range(4):
        before = tree(workspace)
        copy = shutil.copytree(workspace, tmp_path / str(number), symlinks=True)
        share = dice.choice([0, 0.3, 0.7])
        async with opened() as session, session.running():
            for _ in range(10):
                step = ("shell_exec", {"command": any_script(dice, 3)})
                await session.gate.invoke(*(step if dice.random() < share else any_call(dice)))
        if (after := tree(workspace)) == before:
            continue
        states.append((before, after))
        assert as_git_sees(patched(copy, history().diff().patch)) == as_git_sees(after)
    assert states
    for before, _ in reversed(states):
        assert history().undo().is_complete
        assert tree(workspace) == before
    for _, after in states:
        assert history().redo().is_complete
        assert tree(workspace) == after


def killed(seed, *arguments):
    """Run `victim.py`, which takes a real SIGKILL at a seeded point of the work."""
    victim = Path(__file__).with_name("victim.py")
    command = [sys.executable, "-P", victim, str(seed), *arguments]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert done.returncode == -signal.SIGKILL, done.stderr


@pytest.mark.parametrize("seed", range(SEEDS // 2))
@pytest.mark.parametrize("moment", ["before", "call", "after"])
async def test_a_run_that_is_killed_is_undone(workspace, seed, moment):
    dice = random.Random(seed)
    sh(any_script(dice, 30) + "; mkdir old; touch old/{1..20}")
    before = tree(workspace)
    script = any_script(dice, 20) + "; rm -r old; mkdir new; touch new/{1..20}"
    killed(dice.randint(1, 20), moment, script)
    if moment == "before":
        assert tree(workspace) == before
        with pytest.raises(NoSuchRun):
            history().undo()
        await run(script)
    after = tree(workspace)
    assert after != before
    assert history().undo().is_complete
    assert tree(workspace) == before
    assert history().redo().is_complete
    assert tree(workspace) == after


@pytest.mark.parametrize("seed", range(SEEDS // 2))
@pytest.mark.parametrize("then", ["undo", "redo"])
async def test_an_undo_that_is_killed_can_be_finished_or_taken_back(workspace, seed, then):
    dice = random.Random(seed)
    sh(any_script(dice, 30) + "; mkdir d{1..4}; touch f{1..4} d{1..4}/x")
    before = tree(workspace)
    await run(any_script(dice, 20) + "; rm -r d? f?; mkdir f{1..4}; touch d{1..4} f{1..4}/x")
    after = tree(workspace)
    killed(dice.randint(2, 32), "undo")
    assert tree(workspace) not in (before, after)
    for command in (then, "redo" if then == "undo" else "undo"):
        assert getattr(history(), command)().is_complete
        assert tree(workspace) == (before if command == "undo" else after)


async def test_what_the_user_changes_after_a_kill_is_left_alone(workspace):
    sh("echo 0 | tee a b")
    killed(0, "call", "echo 1 > a")
    sh("sleep 0.6; echo mine > b")
    await run("echo 2 > c")
    assert history().undo().restored == ["c"]
    assert [*history().undo().conflicts] == ["b"]
    assert sh("cat a b") == "0\nmine\n"
