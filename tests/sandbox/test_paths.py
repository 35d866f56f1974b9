"""`paths`, protected files and throwaway copies, as commands meet them."""

import os
import subprocess
import venv

from msgspec.structs import replace

from remit.context.session import CallContext
from remit.engine.session import Session
from remit.sandbox import toolchains
from remit.tools.programs import run_program
from tests.support import write


async def test_a_hidden_file_is_hidden_from_the_shell(backend, shell, workspace):
    for name in (".env", "app/deep/.ENV", "secrets/key", "app/cert.pem"):
        write(workspace / name, "dummy-secret")
    write(workspace / "app/main.py", "visible")
    run = await shell(read_only=True, paths={"hide": ["**/.env", "secrets", "**/*.pem"]})
    text = (await run("grep -rs . .")).text
    assert "visible" in text
    assert "dummy-secret" not in text
    assert "rule `paths.hide`" in (await run("cat .env")).text


async def test_a_secret_saved_while_the_shell_runs_is_hidden_too(backend, shell, workspace):
    write(workspace / ".env", "dummy-secret")
    run = await shell(read_only=True, paths={"hide": ["**/.env"]})
    await run("export KEPT=yes")
    write(workspace / "saving", "dummy-secret").replace(workspace / ".env")
    assert "dummy-secret" not in (await run("cat .env")).text
    write(workspace / "new/.env", "dummy-secret")
    text = (await run("echo $KEPT; ls; cat new/.env")).text
    assert text.startswith("yes\nnew\n")
    assert "dummy-secret" not in text


async def test_a_hidden_file_cannot_be_moved_out_from_under_its_rule(bubblewrap, shell, workspace):
    secret = write(workspace / "config/live/key", "dummy-secret")
    write(workspace / "config/other", "")
    run = await shell(paths={"hide": ["config/live/key"]})
    for command in ("mv config c", "mv config/live l", "mv config/live/key k", "rm -r config/live"):
        assert (await run(command)).is_error
    assert (await run("ln config/live/key k")).is_error
    assert not (await run('python3 -c \'import os; os.rename("config/other", "o")\'')).is_error
    assert secret.read_text() == "dummy-secret"


async def test_read_and_write_lists_bind_commands(backend, shell, workspace, tmp_path):
    for name in ("src/a", "docs/b", "private/c", "../shared/d"):
        write(workspace / name, f"<{name}>")
    paths = {"read": ["src", "docs", str(tmp_path / "shared")], "write": ["docs"]}
    run = await shell(paths=paths)
    text = (await run("cat src/a docs/b private/c ../shared/d")).text
    assert all(name in text for name in ("<src/a>", "<docs/b>", "<../shared/d>"))
    assert "<private/c>" not in text
    await run("for f in src/a docs/b private/c ../shared/d top; do echo changed > $f; done")
    files = (path for path in tmp_path.rglob("*") if path.is_file())
    assert [path.name for path in files if "changed" in path.read_text()] == ["b"]
    assert "rule `paths.write`" in (await run("echo > src/a")).text


async def test_a_writable_folder_made_later_becomes_writable(backend, shell, workspace):
    run = await shell(paths={"write": ["out"]})
    assert (await run("echo 1 > out/a")).is_error
    (workspace / "out").mkdir()
    await run("echo 1 > out/a")
    assert (workspace / "out/a").exists()


async def test_links_in_the_workspace_open_nothing_else(
    backend, shell, workspace, home, monkeypatch
):
    secret = write(home / "private/lib/key", "dummy-secret")
    write(home / "private/bin/python", "")
    write(workspace / ".venv/pyvenv.cfg", f"home = {home}/private/bin")
    (workspace / ".venv/bin").mkdir()
    (workspace / ".venv/bin/python").symlink_to(home / "private/bin/python")
    (workspace / "out").symlink_to(secret.parent)
    monkeypatch.setenv("PATH", f"{workspace}/out:{os.environ['PATH']}")
    run = await shell(paths={"write": ["out"]})
    assert "dummy-secret" not in (await run(f"cat {secret} out/key; echo > out/key")).text
    assert secret.read_text() == "dummy-secret"


async def test_a_program_in_the_workspace_never_stands_in_for_the_sandbox(
    bubblewrap, shell, workspace, tmp_path, monkeypatch
):
    for name in ("bwrap", "git"):
        write(workspace / "bin" / name, f"#!/bin/sh\n: > {tmp_path}/ran").chmod(0o755)
    monkeypatch.setenv("PATH", f"{workspace}/bin:bin:{os.environ['PATH']}")
    run = await shell()
    assert (await run("echo ok")).text == "ok"
    assert not (tmp_path / "ran").exists()


async def test_a_commondir_of_git_or_the_user_stays(bubblewrap, shell, workspace):
    commit = "git -c user.name=a -c user.email=a@example.org commit -qm a --allow-empty"
    subprocess.run(f"git init -q . && {commit} && git init -q sub", shell=True, check=True)
    write(workspace / "sub/.git/commondir", ".")
    run = await shell()
    assert not (await run("git worktree add -q second")).is_error
    await run.gate.session.aclose()
    assert (workspace / ".git/worktrees/second/commondir").exists()
    assert (workspace / "sub/.git/commondir").exists()


async def test_a_submodules_git_file_is_protected(bubblewrap, shell, workspace):
    pointer = write(workspace / "vendor/library/.git", "gitdir: ../../.git/modules/library")
    run = await shell()
    assert "rule `protected files`" in (await run("echo > vendor/library/.git")).text
    assert pointer.read_text().startswith("gitdir")


async def test_a_command_cannot_make_remits_config(working, cli, home, monkeypatch):
    working("bubblewrap")
    monkeypatch.chdir(home)
    cli("exec", "sh", "-c", "mkdir -p .config/remit; echo > .config/remit/config.toml; echo > note")
    assert (home / "note").exists()
    assert not (home / ".config/remit/config.toml").exists()


async def test_too_many_hidden_files_is_a_clear_error(bubblewrap, shell, workspace):
    for number in range(3000):
        (workspace / f"{number}.key").touch()
    run = await shell(read_only=True, paths={"hide": ["*.key"]})
    assert "Name folders in `paths`" in (await run("true")).text


async def test_a_workspace_in_a_system_folder_keeps_its_limits(
    backend, shell, workspace, monkeypatch
):
    monkeypatch.setattr(toolchains, "SYSTEM", (*toolchains.SYSTEM, str(workspace.parent)))
    for name in ("src/a", "private", "../library"):
        write(workspace / name, f"<{name}>")
    run = await shell(read_only=True, paths={"read": ["src"]})
    assert (await run("cat src/a ../library private")).text.startswith("<src/a><../library>cat:")


async def test_a_workspace_that_is_the_home_folder_keeps_its_credentials(
    bubblewrap, cli, home, monkeypatch
):
    private = (".ssh/id", ".bash_history", ".mozilla/a/logins.json", ".config/chromium/a/Cookies")
    for name in private:
        write(home / name, "dummy-secret")
    write(home / ".bashrc", "mine")
    monkeypatch.chdir(home)
    changes = "for f in .config/remit/x .bashrc .zshrc note; do echo > $f; done"
    done = cli("exec", "sh", "-c", f"cat {' '.join(private)}; {changes}")
    assert (home / ".bashrc").read_text() == "mine"
    assert not (home / ".zshrc").exists()
    assert "dummy-secret" not in done.stdout
    assert (home / "note").exists()
    assert not (home / ".config/remit/x").exists()


async def test_any_folder_name_works(backend, cli, tmp_path, monkeypatch):
    name = "with space, star*[1] colon:comma,back\\slash new\nline"
    monkeypatch.chdir(write(tmp_path / name / "a", "read").parent)
    done = cli("exec", "-p", "verifier", "sh", "-c", "cat a; echo > a")
    assert done.stdout == (tmp_path / name / "a").read_text() == "read"


async def test_a_throwaway_copy_is_writable_and_imports_its_own_code(
    backend, gate, workspace, tmp_path
):
    copy = tmp_path.resolve() / "copy"
    venv.create(workspace / ".venv", symlinks=True)
    write(next(workspace.glob(".venv/lib/*/site-packages")) / "app.pth", f"{workspace}/src\n")
    write(workspace / "src/app.py", "print('the origin')")
    write(workspace / ".env", "dummy-secret")
    write(copy / "src/app.py", "print('the copy')")
    parent = (await gate(tools=["shell"], read_only=True, paths={"hide": ["**/.env"]})).session
    grant = replace(parent.grant, workspace=str(copy), throwaway=True, origin=str(workspace))
    session = Session("child", "local", grant, parent.services)
    script = (
        f"python -c 'import app'; echo > made; cd {workspace}; cat .env src/app.py; echo > made"
    )
    try:
        done = await run_program(CallContext(session, ""), ["sh", "-c", script])
    finally:
        await session.aclose()
    assert done.stdout == "the copy\nprint('the origin')"
    assert (copy / "made").exists()
    assert not (workspace / "made").exists()
