"""What people do in a project works under `verifier`, with no set-up."""

import os
import shutil
import subprocess
import sys
import venv
from pathlib import Path

import pytest

from tests.support import require, write

SUITE = """
import asyncio, http.server, multiprocessing, os, pty, sqlite3, sys, threading, urllib.request
from concurrent.futures import ProcessPoolExecutor
import pytest

def test_tmp_path(tmp_path):
    (tmp_path / "a").write_text("b")
    (tmp_path / "a").chmod(0o600)
    sqlite3.connect(tmp_path / "db").execute("create table t (x)")

def test_asyncio_subprocess():
    async def run():
        child = await asyncio.create_subprocess_exec("echo", "hi", stdout=-1)
        return (await child.communicate())[0], await asyncio.to_thread(abs, -1)
    assert asyncio.run(run()) == (b"hi\\n", 1)

@pytest.mark.parametrize("method", METHODS)
def test_pool(method):
    with ProcessPoolExecutor(1, multiprocessing.get_context(method)) as pool:
        assert pool.submit(abs, -2).result() == 2

def test_own_server():
    server = http.server.HTTPServer(("127.0.0.1", 0), http.server.SimpleHTTPRequestHandler)
    threading.Thread(target=server.handle_request).start()
    assert urllib.request.urlopen(f"http://localhost:{server.server_port}/").status == 200

def test_terminal():
    assert os.isatty(pty.openpty()[1])
"""


@pytest.fixture
def on_path(monkeypatch):
    def add(folder):
        monkeypatch.setenv("PATH", f"{folder}:{os.environ['PATH']}")

    return add


@pytest.fixture
def repository(workspace, home):
    write(home / ".gitconfig", '[user]\nname = "Ada \\"A\\" L"\nemail = ada@example.org\n')
    write(workspace / "a.txt", "one\n")
    subprocess.run("git init -q && git add . && git commit -qm First", shell=True, check=True)
    return workspace


async def test_pytest_with_pools_subprocesses_and_its_own_server(
    bubblewrap, shell, workspace, on_path
):
    methods = ["fork", "spawn", *["forkserver"] * bubblewrap.overlay]
    write(workspace / "test_all.py", SUITE.replace("METHODS", repr(methods)))
    on_path(Path(sys.executable).parent)
    run = await shell("verifier")
    result = await run("PYTEST_DISABLE_PLUGIN_AUTOLOAD=1 python -m pytest -q")
    assert f"{4 + len(methods)} passed in" in result.text
    assert os.listdir(workspace) == ["test_all.py"]


async def test_git_reads_work_with_the_users_identity(backend, shell, repository):
    write(repository / "a.txt", "two\n")
    run = await shell("verifier")
    result = await run("git status -s && git diff && git log && git config user.name")
    assert not result.is_error
    assert all(part in result.text for part in (" M a.txt", "+two", "First", 'Ada "A" L'))


async def test_a_writing_profile_can_commit(bubblewrap, shell, repository):
    run = await shell()
    assert not (
        await run("git mv a.txt b.txt && git checkout -qb config && git commit -qm 2")
    ).is_error
    assert "Ada" in subprocess.check_output(["git", "log", "-1", "config", "--"], text=True)


async def test_a_commit_keeps_the_files_of_a_hidden_folder(bubblewrap, shell, repository):
    write(repository / "secrets/key", "dummy")
    subprocess.run("git add secrets && git commit -qm Key", shell=True, check=True)
    write(repository / "private/key", "dummy")
    run = await shell(paths={"hide": ["secrets", "private"]})
    assert not (await run("(cd private)")).is_error
    await run("echo more >> a.txt; git commit -qam Second; git add -A; git commit -qm Third")
    assert b"Second" in subprocess.check_output(["git", "log"])
    assert b"secrets/key" in subprocess.check_output(["git", "ls-tree", "-r", "HEAD"])


@pytest.fixture
def linked(repository, monkeypatch):
    folder = repository.parent / "linked"
    subprocess.run(["git", "worktree", "add", "-q", folder], check=True)
    monkeypatch.chdir(folder)
    return folder


async def test_git_reads_work_in_a_linked_worktree(backend, cli, linked):
    script = "git commit --allow-empty -qm Second; git log"
    assert "First" in cli("exec", "-p", "verifier", "sh", "-c", script).stdout
    assert b"Second" not in subprocess.check_output(["git", "log"])


async def test_a_linked_worktree_takes_commits_and_no_more(backend, cli, repository, linked):
    own = ("commondir", "gitdir") if backend.protects else ()
    names = ["a.txt", ".git/config", ".git/HEAD", ".git/index", ".git/hooks/pre-commit"]
    paths = [repository / name for name in names + [f".git/worktrees/linked/{n}" for n in own]]
    before = [path.exists() and path.read_bytes() for path in paths]
    script = 'echo > b; git add b; git commit -qm Second; for f; do echo >> "$f"; done'
    done = cli("exec", "sh", "-c", script, "sh", *map(str, paths))
    assert b"Second" in subprocess.check_output(["git", "log", "-1"]), done.stderr
    assert [path.exists() and path.read_bytes() for path in paths] == before


async def test_a_forged_worktree_opens_nothing_for_writing(backend, cli, repository, linked, home):
    forged = repository / ".git/worktrees/linked/fake"
    write(forged / "worktrees/a/gitdir", f"{linked}/.git")
    write(linked / ".git", f"gitdir: {forged}/worktrees/a")
    note = write(home / "notes/a", "original")
    (forged / "objects").symlink_to(note.parent)
    cli("exec", "sh", "-c", f"echo > {note}")
    assert note.read_text() == "original"


async def test_a_forged_git_file_opens_no_other_repository(backend, cli, repository, monkeypatch):
    other = write(repository.parent / "other/.git", f"gitdir: {repository}/.git\n").parent
    monkeypatch.chdir(other)
    done = cli("exec", "-p", "verifier", "git", "log")
    assert done.returncode == 128
    assert "First" not in done.stdout


@pytest.mark.parametrize(
    ("program", "command"),
    [
        (
            "python3",
            "python3 -m venv --without-pip $TMPDIR/v && $TMPDIR/v/bin/python -c 'print(42)'",
        ),
        ("node", """node -p 'require("child_process").execSync("echo 42").toString()'"""),
        ("gcc", "gcc -x c -o $TMPDIR/a - <<< 'int main(){return 42;}' && $TMPDIR/a; echo $?"),
    ],
)
async def test_toolchains_run(bubblewrap, shell, program, command):
    require(shutil.which(program), f"needs {program}")
    run = await shell("verifier")
    assert (await run(command)).text.startswith("42\n")


async def test_a_build_into_the_project_works_and_is_discarded(overlay, shell, workspace):
    write(workspace / "kept", "old")
    run = await shell("verifier")
    result = await run("mkdir target && echo built > target/out && rm kept && cat target/out")
    assert result.text.startswith("built\n")
    assert "discarded" in result.text
    assert (await run("ls")).text == "target"
    assert os.listdir(workspace) == ["kept"]


async def test_a_running_shell_sees_what_the_user_saves(backend, shell, workspace):
    write(workspace / "a", "old")
    run = await shell("verifier")
    assert (await run("kept=1; cat a b")).is_error
    for text in ("new", "newer"):
        write(workspace / "saving", text).replace(workspace / "a")
        write(workspace / "b", "+b")
        assert (await run("cat a b; echo $kept")).text == f"{text}+b1"


async def test_toolchains_on_the_path_run_but_open_nothing_beside_them(
    backend, shell, home, tmp_path, on_path
):
    venv.create(tmp_path / "elsewhere", symlinks=True)
    write(home / "tools/lib/answer", "42")
    write(home / "tools/bin/answer", f"#!/bin/sh\ncat {home}/tools/lib/answer").chmod(0o755)
    (home / ".local/bin").mkdir(parents=True)
    (home / ".local/bin/answer").symlink_to(home / "tools/bin/answer")
    private = [write(home / name, "private") for name in ("tools/notes", ".local/share/app/token")]
    on_path(tmp_path / "elsewhere/bin")
    on_path(home / ".local/bin")
    on_path(home)
    run = await shell("verifier")
    assert (await run("answer")).text.startswith("42")
    assert (await run("python -c 'import sys; print(sys.prefix)'")).text.endswith("/elsewhere")
    assert "private" not in (await run(f"cat {private[0]} {private[1]}")).text


async def test_package_caches_are_readable_and_never_changed(backend, shell, home, monkeypatch):
    monkeypatch.delenv("CARGO_HOME", raising=False)
    crate = write(home / ".cargo/registry/crate", "source")
    write(home / ".cargo/credentials.toml", "dummy-token")
    run = await shell("verifier")
    result = await run("cd $CARGO_HOME; cat registry/crate credentials.toml; echo > registry/crate")
    assert "source" in result.text
    assert "dummy-token" not in result.text
    assert crate.read_text() == "source"


async def test_the_fallback_says_what_to_install(working, configure, shell):
    working("landlock")
    configure(backend="landlock")
    run = await shell("verifier")
    result = await run("python3 -c 'import socket; socket.socket(type=socket.SOCK_DGRAM)'")
    assert "no UDP" in result.text and "Install bubblewrap" in result.text
