"""Time the file, git and code tools beside the bare program, and what a whole run adds to them.

python -m benchmarks.files [--files 100000]
"""

import asyncio
import json
import os
import shlex
import subprocess
import sys
import tempfile
import time
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

from benchmarks import common
from benchmarks.common import report
from remit import Agent, App
from remit.core.messages import ToolCall
from remit.testing import ScriptedModel, call

SCRIPTS = Path(sys.executable).parent
BODY = "".join(f"def helper_{n}(x):\n    return x + {n} if x else 0\n\n\n" for n in range(15))
FOLDER = "src/pkg0"
FILE = f"{FOLDER}/m0.py"
PATCH = f"--- a/{FILE}\n+++ b/{FILE}\n@@ -1,2 +1,2 @@\n-def helper_0(x):\n+def helper_0(x, y):\n"
PATCH += "     return x + 0 if x else 0\n"
RESET = f"cp ../body {FILE}"


class Case(NamedTuple):
    tool: str
    arguments: dict
    # The nearest that a plain program comes to the same work.
    bare: str
    # Runs before each timing.
    prepare: str = ""


CASES = [
    Case("file_read", {"path": FILE}, f"cat {FILE}"),
    Case("file_list", {"path": "src"}, "ls -l src"),
    Case("file_glob", {"pattern": "**/*.py"}, "rg --files -g '*.py'"),
    Case("file_glob", {"pattern": "src/*/m*.py"}, "rg --files -g 'src/*/m*.py'"),
    Case("file_search", {"pattern": "needle"}, "rg needle"),
    Case("file_search", {"pattern": "return"}, "rg return"),
    Case("file_write", {"path": FILE, "content": BODY}, f"{RESET} && sync {FILE}"),
    Case(
        "file_edit",
        {"path": FILE, "old": "helper_0", "new": "h"},
        f"sed -i s/helper_0/h/ {FILE}",
        RESET,
    ),
    Case("apply_patch", {"patch": PATCH}, "git apply --unidiff-zero ../patch", RESET),
    Case("git_status", {}, "git status --short"),
    Case("git_diff", {}, "git diff"),
    Case("git_log", {}, "git log --oneline"),
    Case("git_show", {}, "git show --name-status"),
    Case("git_blame", {"path": FILE}, f"git blame {FILE}"),
    Case(
        "git_commit",
        {"message": "Change", "paths": ["."]},
        "git add --all && git commit -qm Change",
        "echo more >> notes.txt",
    ),
    Case("code_analyze", {}, "rg --files -t py"),
    Case("code_analyze", {"path": FILE}, f"python -IS -m ast {FILE}"),
    Case("code_explain", {"symbol": "needle"}, "rg -w needle"),
    Case("code_explain", {"symbol": "helper_3"}, "rg -w helper_3"),
    Case("code_lint", {"path": FOLDER}, f"ruff check --no-cache {FOLDER}"),
    Case("code_format", {"path": FOLDER}, f"ruff format --no-cache {FOLDER}"),
    Case("code_test", {"path": "test_a.py"}, "pytest -q test_a.py"),
    Case("file_delete", {"path": "copy", "recursive": True}, "rm -r copy", f"cp -r {FOLDER} copy"),
    Case(
        "file_move",
        {"source": "moved", "destination": "src"},
        "mv moved src",
        "mv src moved",
    ),
]
# Only a run that may write compares the workspace, and only once it has started a program.
RUNS = [
    ("explorer", call("file_read", path=FILE)),
    ("verifier", call("shell_exec", command="true")),
    ("code", call("file_write", path="notes.txt", content="new")),
    ("code", call("shell_exec", command="echo more >> notes.txt")),
]


def make_repository(root: Path, files: int) -> None:
    for n in range(files):
        folder = root / f"src/pkg{n // 100}"
        if n % 100 == 0:
            folder.mkdir(parents=True)
        (folder / f"m{n}.py").write_text(BODY)
    (root / "test_a.py").write_text("def needle():\n    pass\n\n\ndef test_a():\n    needle()\n")
    (root / "pytest.ini").write_text("[pytest]\naddopts = --disable-plugin-autoload\n")
    (root / ".gitignore").write_text("__pycache__/\n*.log\n")
    # git reads a file again and again while it is as new as the index.
    time.sleep(1)
    identity = "git config user.name Benchmark && git config user.email benchmark@example.com"
    shell(f"git init -q && {identity} && git add --all && git commit -qm Start", root)


def shell(command: str, root: Path) -> float:
    start = time.perf_counter()
    quiet = {"stdin": subprocess.DEVNULL, "stdout": subprocess.DEVNULL}
    subprocess.run(command, shell=True, cwd=root, check=True, **quiet)
    return (time.perf_counter() - start) * 1000


async def measure_tools(root: Path) -> None:
    profile = root.parent / "agent.yaml"
    async with App(root) as app, app.open(str(profile)) as opened:

        async def through_python(case: Case) -> float:
            shell(case.prepare, root)
            start = time.perf_counter()
            result = await opened.gate.invoke(case.tool, case.arguments)
            if result.is_error:
                raise SystemExit(f"{case.tool} failed: {result.text}")
            return (time.perf_counter() - start) * 1000

        def through_shell(case: Case, command: str) -> float:
            shell(case.prepare, root)
            return shell(command, root)

        for case in CASES:
            text = json.dumps(case.arguments)
            label = f"{case.tool} {text}"[:48]
            python = min([await through_python(case) for _ in range(2)])
            bare = min(through_shell(case, case.bare) for _ in range(2))
            report(f"{label}, Python", python, bare)
            command = shlex.join(["remit", "tools", "call", "-p", str(profile), case.tool, text])
            report(f"{label}, CLI", through_shell(case, command))


async def time_run(root: Path, profile: str, step: ToolCall) -> dict[str, float]:
    """Split a run with one call at the model's two requests."""
    times = [time.perf_counter()]

    def stamped(reply):
        return lambda request: times.append(time.perf_counter()) or reply

    model = ScriptedModel([stamped(step), stamped("Done.")])
    result = await Agent(profile, model, workspace=root).run("Work.")
    times.append(time.perf_counter())
    expected = ["notes.txt"] if profile == "code" else []
    if model.requests[1].results[0].is_error or result.receipt.files_changed != expected:
        raise SystemExit(f"The {profile} run failed: {result.receipt}")
    spans = (1000 * (later - earlier) for earlier, later in pairwise(times))
    return dict(zip(("start", "call", "end"), spans, strict=True))


async def measure_runs(root: Path) -> None:
    for profile, step in RUNS:
        runs = [await time_run(root, profile, step) for _ in range(2)]
        for part in runs[0]:
            report(f"A run of {profile} with {step.name}: {part}", min(run[part] for run in runs))


def main() -> None:
    parser = common.arguments(__doc__)
    parser.add_argument("--files", type=int, default=100_000)
    large = parser.parse_args().files
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["PATH"] = f"{SCRIPTS}{os.pathsep}{os.environ['PATH']}"
        for kind in ("CONFIG", "DATA", "CACHE"):
            os.environ[f"XDG_{kind}_HOME"] = f"{scratch}/{kind.lower()}"
        profile = "name: agent\nprofile: code\ntools: [tool::git_*]\ninstructions: Work.\n"
        for name, text in {"agent.yaml": profile, "body": BODY, "patch": PATCH}.items():
            Path(scratch, name).write_text(text)
        for files in sorted({20, large}):
            make_repository(root := Path(scratch, str(files)), files)
            print(f"\n{files:,} files, in milliseconds")
            asyncio.run(measure_tools(root))
            asyncio.run(measure_runs(root))


if __name__ == "__main__":
    main()
