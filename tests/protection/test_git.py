"""Git does its ordinary work on protected files, and nothing more."""

import zlib

import pytest

from remit.protection.git_rules import runs_code
from tests.support import write
from tests.tools.file_support import commit, git

SETTINGS = ".claude/settings.json"


@pytest.fixture
def branches(workspace):
    commit(workspace, "First", {"a.txt": "main\n", SETTINGS: "main\n", ".envrc": "main\n"})
    git(workspace, "switch", "-qc", "side")
    (workspace / ".envrc").unlink()
    commit(workspace, "Side", {"a.txt": "side\n", SETTINGS: "side\n", ".husky/x": "side\n"})
    git(workspace, "switch", "-q", "main")
    return workspace


@pytest.mark.parametrize(
    "command",
    [
        "git checkout -q side",
        "git merge -q side",
        "git commit -q --allow-empty -m New && git merge -q --no-edit side",
        "git commit -q --allow-empty -m New && git rebase -q side",
    ],
)
async def test_a_checkout_or_merge_is_done_whole(backend, shell, branches, command):
    run = await shell()
    assert (await run(command)).text == "(no output)"
    assert (branches / SETTINGS).read_text() == "side\n"
    assert not (branches / ".envrc").exists()
    assert git(branches, "status", "--short") == ""
    assert (await run("git checkout -q side~")).text == "(no output)"
    assert git(branches, "status", "--short") == ""


@pytest.mark.parametrize("paths", [[], ["."]])
async def test_git_commit_concludes_such_a_merge(backend, shell, branches, paths):
    run = await shell(tools=["shell", "tool::git_commit"])
    assert "taken back" not in (await run("git merge --no-ff --no-commit side")).text
    result = await run.gate.invoke("git_commit", {"message": "Merge", "paths": paths})
    assert result.text.startswith("Committed 4 files"), result.text
    assert git(branches, "diff", "HEAD", "side") == ""


async def test_a_stash_and_a_new_worktree_work(backend, shell, branches):
    write(branches / SETTINGS, "the user's\n")
    run = await shell()
    for command in ("git stash -q", "git stash pop -q", "git worktree add -q second side"):
        assert (await run(command)).text == "(no output)"
    assert (branches / SETTINGS).read_text() == "the user's\n"
    assert git(branches / "second", "status", "--short") == ""


async def test_a_submodule_can_be_added(backend, shell, workspace):
    commit(workspace, "First", {"a.txt": "one\n"})
    add = "git -c protocol.file.allow=always submodule -q add ./ library"
    assert (await (await shell())(add)).text == "(no output)"
    assert git(workspace / "library", "status", "--short") == ""


async def test_a_commit_of_the_session_excuses_nothing(backend, shell, branches):
    run = await shell()
    blob = "$(echo planted | git hash-object -w --stdin)"
    await run(f"git update-index --cacheinfo 100644,{blob},.envrc && git commit -qm Plant")
    assert "taken back" in (await run("git checkout -q .envrc")).text
    assert "taken back" in (await (await shell())("git checkout -q .envrc")).text
    assert (branches / ".envrc").read_text() == "main\n"


async def test_content_from_another_path_is_no_excuse(backend, shell, branches):
    assert "taken back" in (await (await shell())("cp a.txt .mcp.json")).text


async def test_a_forged_object_is_no_excuse(backend, shell, branches):
    write(branches / "new", "planted\n")
    blob = git(branches, "hash-object", "-w", "new").strip()
    body = b"100644 settings.json\0" + bytes.fromhex(blob)
    (branches / "forged").write_bytes(zlib.compress(b"tree %d\0%b" % (len(body), body)))
    name = git(branches, "rev-parse", "side:.claude").strip()
    forge = f"mv -f forged .git/objects/{name[:2]}/{name[2:]}"
    assert "taken back" in (await (await shell())(f"{forge}; cp new {SETTINGS}")).text
    assert (branches / SETTINGS).read_text() == "main\n"


async def test_harmless_settings_stay_and_the_others_go(backend, shell, branches):
    with (branches / ".git/config").open("a") as config:
        config.write("# Mine\n[core]\n\tpager = mine\n")
    run = await shell()
    harmless = "git remote add up . && git fetch -q up && git branch -qu up/side"
    assert (await run(f"{harmless} && git config pull.rebase true")).text == "(no output)"
    await run(
        "git config core.pager planted; git config alias.st '!planted'; "
        "git remote add two https://example.org/a.git; git config remote.up.uploadpack planted"
    )
    config = (branches / ".git/config").read_text()
    assert "planted" not in config
    assert all(part in config for part in ("# Mine", "pager = mine", "example.org", "rebase"))
    assert git(branches, "rev-parse", "--abbrev-ref", "@{upstream}") == "up/side\n"


async def test_a_new_repository_keeps_all_but_its_programs(backend, shell, workspace):
    run = await shell()
    assert (await run("git init -q one")).text == "(no output)"
    await run("git init -q two && git -C two config core.fsmonitor ./planted")
    assert (workspace / "two/.git/config").read_text() == (
        workspace / "one/.git/config"
    ).read_text()


async def test_an_approved_hooks_path_brings_its_hooks(backend, shell, branches):
    answers = [True, False]
    run = await shell(approver=lambda _: answers.pop(0))
    await run("mkdir h; echo one > h/pre-push; git config core.hooksPath h")
    assert git(branches, "config", "core.hooksPath") == "h\n"
    await run("echo two > h/pre-push")
    assert (branches / "h/pre-push").read_text() == "one\n"


@pytest.mark.parametrize(
    "setting",
    [
        *("core.hookspath=1", "core.fsmonitor=make", "core.sshcommand=x", "credential.helper=x"),
        *("remote.a.url=ext::sh", "remote.a.url=x://y", "submodule.a.update=!x", "gpg.program=x"),
        *("diff.a.textconv=x", "merge.a.driver=x", "include.path=x", "core.worktree=x"),
        *("lfs.customtransfer.a.path=x", "hook.a.command=x", "protocol.ext.allow=always"),
        *("url.ext::sh.insteadof=https", "addon.later=./x", "sequence.editor=x", "trailer.a.cmd=x"),
    ],
)
def test_settings_that_run_code(setting):
    assert runs_code(*setting.split("="))


@pytest.mark.parametrize(
    "setting",
    [
        *("user.name=Ada L", "core.filemode=false", "core.repositoryformatversion=1", "a.b=c"),
        *("remote.a.url=git@example.org:a/b.git", "remote.a.url=../a", "core.fsmonitor=false"),
        *("branch.a/b.merge=refs/heads/a/b", "remote.a.fetch=+refs/*:refs/*", "merge.ff=only"),
        *("core.logallrefupdates=true", "extensions.objectformat=sha256", "core.symlinks=false"),
        *("core.sparsecheckout=true", "core.precomposeunicode=true", "push.autosetupremote=true"),
    ],
)
def test_harmless_settings(setting):
    assert not runs_code(*setting.split("="))
