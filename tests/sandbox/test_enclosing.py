"""A workspace that is only a folder of a repository."""

import shutil

import pytest

from remit.sandbox.git import enclosing
from tests.support import require, write
from tests.tools.file_support import commit, git

FILES = {"workspace/a.txt": "one\n", "other/b.txt": "sibling\n", "README": "top\n"}


@pytest.fixture
def top(workspace):
    commit(workspace.parent, "First", FILES | {".gitignore": ".env\nnode_modules\n"})
    for name in (".env", "other/.env", "notes/private"):
        write(workspace.parent / name, "dummy-secret")
    return workspace.parent


async def test_git_works_and_leaves_the_rest_of_the_repository_alone(backend, shell, top):
    run = await shell(tools=["shell", "tool::git_*"])
    assert (await run("git status --short")).text == "(no output)"
    await run("git switch -qc side; echo two > a.txt; echo > c; git add -A; git commit -qam Shell")
    write(top / "workspace/d", "")
    await run.gate.invoke("git_commit", {"message": "Tool", "paths": ["."]})
    changed = git(top, "diff", "--name-only", "main", "side").split()
    assert changed == ["workspace/a.txt", "workspace/c", "workspace/d"]


@pytest.mark.parametrize("rules", [{}, {"read_only": True}])
async def test_only_tracked_files_show_and_none_can_be_changed(backend, shell, top, rules):
    run = await shell(**rules)
    text = (await run("grep -rs -e sibling -e dummy ..; echo > ../README; echo > ../new")).text
    assert "sibling" in text
    assert "dummy-secret" not in text
    assert (top / "README").read_text() == "top\n"
    assert not (top / "new").exists()
    write(top / "other/later.key", "dummy-secret")
    write(top / "saving", "saved").replace(top / "README")
    text = (await run("cat ../README ../other/later.key")).text
    assert text.startswith("saved")
    assert "dummy-secret" not in text


@pytest.mark.parametrize("name", [".env", "notes/private", "notes"])
async def test_a_name_in_the_index_uncovers_nothing(backend, shell, top, name):
    blob = "$(git hash-object -w a.txt)"
    await (await shell())(f"git -C .. update-index --add --cacheinfo 100644,{blob},{name}")
    assert name in git(top, "ls-files").split()
    write(top / "README", "edited\n")
    git(top, "add", write(top / "new", "added\n").name)
    text = (await (await shell())("cat ../README ../new ../.env ../notes/private")).text
    assert text.startswith("edited\nadded\n")
    assert "dummy-secret" not in text


async def test_a_crowd_of_untracked_files_is_hidden_by_its_folder(backend, shell, top, monkeypatch):
    monkeypatch.setattr(enclosing, "MAX_HIDDEN", 2)
    text = (await (await shell())("cat ../other/.env ../.env; git commit -qam None")).text
    assert "dummy-secret" not in text
    assert git(top, "log", "--format=%s") == "First\n"


async def test_the_repositorys_hooks_and_config_are_protected(backend, shell, top):
    run = await shell()
    await run("echo > ../.git/hooks/pre-commit; git config core.pager x; git remote add up /a")
    assert not (top / ".git/hooks/pre-commit").exists()
    assert "pager" not in git(top, "config", "--local", "--list")
    assert git(top, "remote") == "up\n"


async def test_a_profile_with_paths_sees_nothing_above(backend, shell, top):
    assert "top" not in (await (await shell(paths={"write": ["."]}))("cat ../README")).text


async def test_node_modules_above_are_found(backend, shell, top):
    require(shutil.which("node"), "needs node")
    write(top / "node_modules/answer/index.js", "module.exports = 42")
    assert (await (await shell())("""node -p 'require("answer")'""")).text == "42"


async def test_a_member_of_a_cargo_workspace_builds(backend, shell, top):
    require(shutil.which("cargo"), "needs cargo")
    package = '[package]\nname = "{}"\nversion.workspace = true\nedition = "2021"\n'.format
    files = {
        "Cargo.toml": '[workspace]\nmembers = ["workspace", "other"]\npackage.version = "1.0.0"\n',
        "workspace/Cargo.toml": package("a") + '[dependencies]\nb = {path = "../other"}\n',
        "workspace/src/main.rs": 'fn main() { println!("{}", b::ANSWER) }',
        "other/Cargo.toml": package("b"),
        "other/src/lib.rs": "pub const ANSWER: u8 = 42;",
    }
    commit(top, "Rust", files)
    idle = await shell()
    await idle("true")
    await idle.gate.session.aclose()
    assert not (top / "Cargo.lock").exists()
    assert (await (await shell())("cargo run -q --offline")).text.endswith("42")
    assert 'name = "b"' in (top / "Cargo.lock").read_text()


async def test_a_submodule_as_the_workspace_takes_commits(backend, cli, top, monkeypatch):
    git(top, "-c", "protocol.file.allow=always", "submodule", "-q", "add", "./", "library")
    monkeypatch.chdir(top / "library")
    cli(
        "exec",
        "git",
        "-c",
        "user.name=A",
        "-c",
        "user.email=a@b",
        "commit",
        "--allow-empty",
        "-mIn",
    )
    assert git(top / "library", "log", "-1", "--format=%s") == "In\n"
