"""The user's global git settings apply to commands and to `git_commit`, or stop the commit."""

import shutil

import pytest

from remit.home.git_config import dump, parse
from remit.home.logins import without_login
from tests.support import write
from tests.tools.file_support import commit, git

TOOLS = ["shell", "tool::git_commit"]


def script(path, text):
    write(path, f"#!/bin/sh\n{text}\n").chmod(0o755)
    return path


@pytest.fixture
def repository(workspace):
    commit(workspace, "First", {"a.txt": "one\n"})
    write(workspace / "a.txt", "two\n")
    return workspace


@pytest.fixture
def commit_both_ways(backend, shell, repository):
    """Return the results of a commit by the shell and of one by the tool."""

    async def attempt(**fields):
        run = await shell(tools=TOOLS, **fields)
        first = await run("git commit -qam Shell")
        write(repository / "a.txt", "three\n")
        return first, await run.gate.invoke("git_commit", {"message": "Tool", "paths": ["."]})

    return attempt


def refused(results, reason, repository):
    assert all(result.is_error and reason in result.text for result in results), results
    assert git(repository, "log", "--format=%s") == "First\n"


@pytest.mark.parametrize("where", [".gitconfig", ".config/git/config", "included", "local"])
async def test_a_failing_hook_stops_the_commit(commit_both_ways, repository, home, where):
    script(home / "dotfiles/pre-commit", "echo untidy; exit 1")
    (home / "hooks").mkdir()
    (home / "hooks/pre-commit").symlink_to("../dotfiles/pre-commit")
    if where == "local":
        git(repository, "config", "core.hooksPath", "~/hooks")
    else:
        write(home / where, "[core]\nhooksPath = ~/hooks\n")
    if where == "included":
        write(home / ".gitconfig", f'[includeIf "gitdir:{repository}/"]\npath = included\n')
    refused(await commit_both_ways(), "untidy", repository)


async def test_hooks_that_the_profile_hides_stop_the_commit(commit_both_ways, repository, home):
    script(home / "hooks/pre-commit", "true")
    write(home / ".gitconfig", "[core]\nhooksPath = ~/hooks\n")
    results = await commit_both_ways(paths={"hide": ["~/hooks"]})
    refused(results, "hides the user's git hooks", repository)


async def test_settings_that_git_cannot_read_stop_the_commit(commit_both_ways, repository, home):
    write(home / ".gitconfig", "[core\n")
    results = await commit_both_ways()
    (home / ".gitconfig").unlink()
    refused(results, f"{home}/.gitconfig", repository)


async def test_a_clean_filter_applies(commit_both_ways, repository, home):
    script(home / "bin/upper", "tr a-z A-Z")
    write(home / ".config/git/attributes", "*.txt filter=upper\n")
    write(home / ".gitconfig", '[filter "upper"]\nclean = ~/bin/upper\n')
    await commit_both_ways()
    assert git(repository, "show", "HEAD~:a.txt", "HEAD:a.txt") == "TWO\nTHREE\n"


async def test_a_filter_with_no_smudge_command_lets_a_checkout_through(
    backend, shell, repository, home
):
    write(repository / ".gitattributes", "*.txt filter=same\n")
    write(home / ".gitconfig", '[filter "same"]\nclean = cat\n')
    assert (await (await shell())("git checkout -q a.txt; cat a.txt")).text.startswith("one")


@pytest.mark.parametrize(
    ("command", "reason"),
    [("sed -f ~/rules.sed", "filter 'x' failed"), ("crypt --password=dummy", "a credential")],
)
async def test_a_filter_that_cannot_run_stops_the_commit(
    commit_both_ways, repository, home, command, reason
):
    write(home / "rules.sed", "s/t/T/")
    write(repository / ".git/info/attributes", "*.txt filter=x\n")
    write(home / ".gitconfig", f'[filter "x"]\nclean = {command}\n')
    refused(await commit_both_ways(), reason, repository)


@pytest.mark.parametrize("kind", ["openpgp", "ssh"])
async def test_a_commit_that_must_be_signed_is_refused(commit_both_ways, repository, home, kind):
    settings = f"[commit]\ngpgsign\n[gpg]\nformat = {kind}\n[user]\nsigningkey = ~/.ssh/id\n"
    write(home / ".gitconfig", settings)
    refused(await commit_both_ways(), "no signing key enters the sandbox", repository)


async def test_merge_ff_applies(backend, shell, repository, home):
    write(home / ".gitconfig", "[merge]\nff = false\n")
    run = await shell()
    await run("git switch -qc side && git commit -qam Side && git switch -q - && git merge side")
    assert git(repository, "log", "--merges", "--format=%s") == "Merge branch 'side'\n"


async def test_no_credential_comes_along(backend, shell, repository, home):
    script(home / "dotfiles/pre-commit", "true")
    settings = {
        "credential.helper": "!echo password=dummy-secret",
        "http.extraheader": "Authorization: dummy-secret",
        "http.https://dummy-secret@example.org.sslverify": "false",
        "url.https://me:dummy-secret@example.org/.insteadof": "https://example.com/",
        "remote.pushdefault": "https://dummy-secret@example.org/a",
        "github.token": "dummy-secret",
        "sendemail.smtppass": "7391",
        "alias.pr": "!curl -u dummy-secret",
        "core.sshcommand": "sshpass -p dummy-secret ssh",
        "filter.x.smudge": "openssl enc -d -k dummy-secret",
        "core.hookspath": "~/dotfiles",
        "hooks.strict": "true",
    }
    (home / "dotfiles/gitconfig").write_bytes(dump(settings.items()))
    (home / ".gitconfig").symlink_to("dotfiles/gitconfig")
    run = await shell()
    text = (await run(f"git config --global --list; grep -r secret ~ {home}/*/gitconfig")).text
    assert "hooks.strict=true" in text
    assert "url.https://example.org/.insteadof=https://example.com/" in text
    assert "dummy-secret" not in text
    assert "smtppass" not in text


def test_git_reads_back_what_is_written():
    settings = (("a.b", ' "x" \\ #;\n\t'), ('a.Sub "1".x\\.c', ""), ("a.b", "é"))
    assert parse(shutil.which("git"), dump(settings)) == settings


@pytest.mark.parametrize(
    ("address", "bare"),
    [
        ("https://me:p@s,s@host:8/simple/", "https://host:8/simple/"),
        ("sparse+https://t@host/index/?key=1", "sparse+https://host/index/"),
        ("https://a:b@one,https://c:d@two|direct", "https://one,https://two|direct"),
        ("https://host/a1B2c3D4e5F6g7H8/team/npm/", "https://host/token-withheld/team/npm/"),
        ("https://host/@scope/internalpackagesrepository", None),
    ],
)
def test_an_address_loses_only_its_login(address, bare):
    assert without_login(address) == (bare or address)
