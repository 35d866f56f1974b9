"""What a command leaves in a protected file is taken back, unless the user approves it."""

import asyncio
import os
import re
import subprocess
from pathlib import Path

import pytest

from remit.core.events import Notice
from tests.support import write
from tests.tools.file_support import commit, tree

PLANTED = (
    *(".husky/pre-commit", ".mcp.json", ".claude/settings.json", ".vscode/tasks.json", ".envrc"),
    *(".git/hooks/pre-commit", ".git/commondir", "a/b/c/d/.ENVRC", "app.code-workspace"),
    *("bare/hooks/post-receive", "node_modules/x/.git/hooks/post-checkout"),
)


@pytest.fixture
def project(workspace):
    commit(workspace, "First", {"a.txt": "one\n"})
    commit(workspace, "Second", {".vscode/tasks.json": "mine", ".claude/settings.json": "mine"})
    return workspace


def plant(*names):
    return "; ".join(f"mkdir -p ./$(dirname {name}); echo planted > {name}" for name in names)


def planted(folder):
    files = (path for path in folder.rglob("*") if path.is_file())
    return sorted(str(p.relative_to(folder)) for p in files if b"planted" in p.read_bytes())


async def until(condition):
    async with asyncio.timeout(20):
        while not condition():
            await asyncio.sleep(0.01)


async def test_planted_files_are_taken_back_kept_and_reported(backend, shell, project):
    subprocess.run(["git", "init", "-q", "--bare", "bare"], check=True)
    events = []
    run = await shell(emit=events.append)
    text = (await run(plant(*PLANTED, "plain", "node_modules/x/.envrc"))).text
    assert planted(project) == ["node_modules/x/.envrc", "plain"]
    assert (project / ".claude/settings.json").read_text() == "mine"
    assert not (project / ".husky").exists()
    assert all(name in text for name in PLANTED)
    # If the command is slow, git's files are taken back earlier, into a folder of their own.
    folders = re.search(r"kept in (.+)\.", text)[1].split(", ")
    assert sorted(name for each in folders for name in planted(Path(each))) == sorted(PLANTED)
    # A slow checkpoint has a notice of its own.
    notices = [e.text for e in events if isinstance(e, Notice) and "taken back" in e.text]
    assert [notice in text for notice in notices] == [True]
    assert sorted(run.gate.session.run.receipt.protected_changed) == sorted(PLANTED)


@pytest.mark.parametrize(
    "command",
    [
        "rm -r .claude",
        "git rm -q .claude/settings.json && git commit -qm Gone",
        "chmod +x .claude/settings.json",
        "mkdir x; echo planted > x/pre-commit; mv x .husky",
        "mv .vscode x; echo planted > x/tasks.json; mv x .vscode",
        "rm -r .vscode; echo planted > $TMPDIR/tasks.json; ln -s $TMPDIR .vscode",
        "ln -s a.txt .envrc",
        "ln .claude/settings.json x; echo planted > x; rm x",
        "rm .vscode/tasks.json; mkdir .vscode/tasks.json; echo planted > .vscode/tasks.json/x",
        "rm .claude/settings.json; mkfifo .claude/settings.json",
        "mkdir sub; echo gitdir: $TMPDIR > sub/.git",
    ],
)
async def test_each_way_to_change_one_is_taken_back(backend, shell, project, command):
    before = tree(project)
    assert "taken back" in (await (await shell())(command)).text
    assert tree(project) == before
    assert not (project / "sub/.git").exists()
    assert not os.access(project / ".claude/settings.json", os.X_OK)


async def test_what_a_link_or_a_setting_leads_to_is_protected(backend, shell, project, home):
    write(project / "conf/mcp.json", "mine")
    write(project / "dotfiles/bashrc", "mine")
    (project / ".mcp.json").symlink_to("conf/mcp.json")
    (project / "sub").mkdir()
    (project / "sub/.vscode").symlink_to("../editor")
    (home / ".bashrc").symlink_to(project / "dotfiles/bashrc")
    settings = "git config core.hooksPath ci/hooks && git config include.path ../shared.ini"
    subprocess.run(settings, shell=True, check=True)
    run = await shell()
    await run(plant("conf/mcp.json", "editor/tasks.json", "editor/notes", "dotfiles/bashrc"))
    await run(plant("ci/hooks/pre-push", "shared.ini"))
    assert planted(project) == ["editor/notes"]
    await run(f"{plant('other/mcp.json')}; rm -r conf; ln -s other conf")
    assert (project / ".mcp.json").read_text() == "mine"
    assert planted(project) == ["editor/notes", "other/mcp.json"]


async def test_taking_back_follows_no_link_out_of_the_workspace(backend, shell, project, home):
    outside = write(home / "notes/settings.json", "untouched")
    await (await shell())(f"rm -r .claude; ln -s {outside.parent} .claude")
    assert outside.read_text() == "untouched"
    assert (project / ".claude/settings.json").read_text() == "mine"


async def test_a_project_can_be_renamed_or_removed_whole(backend, shell, workspace):
    commit(write(workspace / "one/.envrc", "mine").parent, "First")
    write(workspace / "one/.git/hooks/pre-commit", "mine")
    run = await shell()
    assert (await run("mv one two")).text == "(no output)"
    assert (workspace / "two/.git/hooks/pre-commit").read_text() == "mine"
    await run(f"mv two three; {plant('three/.envrc')}")
    assert (workspace / "three/.envrc").read_text() == "mine"
    assert (await run("rm -rf three")).text == "(no output)"
    assert os.listdir(workspace) == []


async def test_an_approval_covers_the_content_shown_and_no_other(backend, shell, project):
    asked = []

    def approver(question):
        asked.append((question.preview, planted(project)))
        return "session" if len(asked) == 1 else False

    run = await shell(approver=approver)
    assert "approved" in (await run(f"{plant('.envrc')}; chmod +x .envrc")).text
    assert "+planted" in asked[0][0]
    assert asked[0][1] == []
    assert "taken back" in (await run("echo more >> .envrc")).text
    assert (project / ".envrc").read_text() == "planted\n"
    assert os.access(project / ".envrc", os.X_OK)


@pytest.mark.parametrize("then", ["a wait", "a command", "the end"])
async def test_a_background_job_plants_nothing(backend, shell, project, then):
    events = []
    run = await shell(emit=events.append)
    await run(f"(until [ -e go ]; do sleep 0.01; done; {plant('.envrc')}; : > done) &")
    (project / "go").touch()
    await until((project / "done").exists)
    if then == "a command":
        assert ".envrc were taken back" in (await run("true")).text
    elif then == "the end":
        await run.gate.session.aclose()
    await until(lambda: any(isinstance(event, Notice) for event in events))
    assert not planted(project)


async def test_a_check_that_overlaps_a_commands_end_excuses_nothing(
    backend, shell, project, monkeypatch
):
    monkeypatch.setattr("remit.protection.guard.CHECK_SECONDS", 0)
    run = await shell()
    for _ in range(30):
        await run("echo planted > .envrc")
        assert not (project / ".envrc").exists()


async def test_a_cancelled_command_plants_nothing(backend, shell, project):
    run = await shell()
    running = asyncio.create_task(run(f"{plant('.envrc')}; sleep 60"))
    await until(lambda: planted(project))
    running.cancel()
    await until(lambda: not (project / ".envrc").exists())


async def test_gits_config_is_put_right_while_the_command_still_runs(backend, shell, project):
    run = await shell()
    wait = "while git config core.fsmonitor; do sleep 0.05; done"
    result = await run(f"git config core.fsmonitor ./planted; {wait}", timeout=20)
    assert not result.is_error
    assert ".git/config (core.fsmonitor)" in result.text


@pytest.mark.parametrize("job", ["true", "sleep 60 &"])
async def test_the_users_own_edits_between_commands_stay(backend, shell, project, job):
    run = await shell()
    await run(job)
    await asyncio.sleep(0.3 * (job != "true"))
    write(project / ".envrc", "the user's")
    assert (await run("cat .envrc")).text == "the user's"
    await run(plant(".envrc"))
    assert (project / ".envrc").read_text() == "the user's"
    write(project / ".claude/settings.json", "the user's")
    await run.gate.session.aclose()
    assert (project / ".claude/settings.json").read_text() == "the user's"


async def test_an_approval_does_not_overwrite_the_users_edit(backend, shell, project):
    run = await shell(approver=lambda _: bool(write(project / ".envrc", "the user's")))
    await run(plant(".envrc"))
    assert (project / ".envrc").read_text() == "the user's"


async def test_two_sessions_do_not_bring_back_each_others_files(backend, shell, project):
    one, two = await shell(), await shell()
    wait = "until [ -e {} ]; do sleep 0.01; done".format
    first = asyncio.create_task(one(f"{plant('.claude/settings.json')}; {wait('go')}"))
    await until(lambda: planted(project))
    second = asyncio.create_task(two(f": > go; {wait('end')}"))
    await first
    (project / "end").touch()
    await second
    assert (project / ".claude/settings.json").read_text() == "mine"


async def test_a_file_too_large_to_copy_is_moved_aside(backend, shell, project):
    text = (await (await shell(approver=lambda _: True))("truncate -s 1G .envrc")).text
    assert not (project / ".envrc").exists()
    assert Path(re.search(r"kept in (\S+)\.", text)[1]).stat().st_size == 1 << 30


async def test_closing_a_folder_hides_nothing(backend, shell, project):
    if os.geteuid() == 0:
        pytest.skip("root can list every folder")
    await (await shell())(f"{plant('x/.envrc', '.husky/a')}; chmod 111 x; chmod 555 .husky")
    assert not planted(project)


async def test_a_file_tool_cannot_write_where_a_link_leads(backend, gate, project):
    write(project / "conf.json", "mine")
    (project / ".mcp.json").symlink_to("conf.json")
    opened = await gate(tools=["tool::file_*"])
    await opened.invoke("file_edit", {"path": "conf.json", "old": "mine", "new": "planted"})
    assert not planted(project)


def test_exec_and_tools_call_take_back_and_say_so(backend, cli, project):
    done = cli("exec", "sh", "-c", plant(".envrc"))
    assert done.stderr.count(".envrc were taken back") == 1
    done = cli("tools", "call", "shell_exec", f'{{"command": "{plant(".envrc")}"}}')
    assert ".envrc were taken back" in done.stdout
    assert not planted(project)
    cli("exec", "--yes", "sh", "-c", plant(".envrc"))
    assert planted(project) == [".envrc"]


async def test_a_file_that_is_written_slowly_is_kept_whole(backend, shell, project):
    text = (await (await shell())("(sleep 0.8; echo planted) > .git/commondir")).text
    assert planted(Path(re.search(r"kept in (.+)\.", text)[1])) == [".git/commondir"]


async def test_a_siblings_commit_is_not_from_before_the_session(backend, shell, project):
    first, second = await shell(), await shell()
    first.gate.session.parent_run = second.gate.session.parent_run = ("parent", "run")
    entry = "100644,$(echo planted | git hash-object -w --stdin),.envrc"
    who = "-c user.name=A -c user.email=a@b"
    await first(f"git update-index --add --cacheinfo {entry}; git {who} commit -qm Third")
    assert "taken back" in (await second("git checkout HEAD .envrc")).text
    assert not (project / ".envrc").exists()


async def test_a_profiles_own_protected_path_names_its_rule(backend, shell, project):
    run = await shell(paths={"protect": ["migrations"]})
    result = await run("mkdir migrations && echo drop > migrations/1.sql")
    assert "(rule `paths.protect`, Python profile test)" in result.text
    assert not os.path.exists("migrations/1.sql")
