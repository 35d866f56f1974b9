"""Everyday jobs work under the built-in profiles, and with no sandbox as a control."""

import os
import shlex
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

from tests.support import require, write

JOBS = tomllib.loads(Path(__file__).with_name("everyday_jobs.toml").read_text())
PROGRAMS = ("node", "npm", "cargo", "go", "gcc", "make", "git", "curl", "script")

pytestmark = [pytest.mark.slow, pytest.mark.timeout(600)]


@pytest.fixture(autouse=True)
def project(workspace, home, monkeypatch):
    missing = [program for program in PROGRAMS if not shutil.which(program)]
    require(not missing, f"needs {', '.join(missing)}")
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}:{os.environ['PATH']}")
    write(home / ".gitconfig", "[user]\nname = Tester\nemail = tester@example.org\n")
    for name, text in JOBS["files"].items():
        write(workspace / name, text)
    (workspace / "run.sh").chmod(0o755)
    (workspace / "out").mkdir()
    subprocess.run("git init -qb main && git add . && git commit -qm First", shell=True, check=True)


def commands(*, in_copy):
    def command(script):
        return shlex.join(["env", "PYTEST_DISABLE_PLUGIN_AUTOLOAD=1", "bash", "-ec", script])

    yield from ((name, command(script)) for name, script in JOBS["checks"].items())
    if in_copy:
        yield "copy the workspace", "cp -a . $TMPDIR/copy && cd $TMPDIR/copy"
    yield from ((name, command(script)) for name, script in JOBS["changes"].items())


def test_the_jobs_work_with_no_sandbox(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path_factory.mktemp("t")))
    failed = {}
    for name, command in commands(in_copy=False):
        done = subprocess.run(command, shell=True, input="", capture_output=True, text=True)
        if done.returncode:
            failed[name] = done.stderr
    assert not failed, "\n".join(f"{name}: {text}" for name, text in failed.items())


@pytest.mark.parametrize("profile", ["verifier", "developer"])
async def test_the_jobs_work(backend, shell, profile):
    run, failed = await shell(profile), {}
    for name, command in commands(in_copy=profile == "verifier"):
        if (result := await run(command)).is_error:
            failed[name] = result.text
    assert not failed, "\n".join(f"{name}: {text}" for name, text in failed.items())
