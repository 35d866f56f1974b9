"""What checkpoints add to a run in a large repository, against `git status` in the same one."""

import asyncio
import os
import resource
import subprocess
import tempfile
import time
from collections.abc import Awaitable, Callable
from pathlib import Path
from statistics import median

from benchmarks import common
from benchmarks.common import report
from benchmarks.files import BODY
from remit import App
from remit.checkpoints.history import Checkpoints
from remit.checkpoints.observer import CheckpointObserver

TARGET = 2.5
SHELL = ("shell_exec", {"command": "echo more >> notes.txt"})


def make_repository(root: Path, files: int) -> None:
    """No two files are equal, since equal ones are stored once. Git packs them, as in a clone."""
    commit = ["commit refs/heads/main\ncommitter B <b@example.com> 0 +0000\ndata 0\n"]
    for number in range(files):
        name, text = f"src/pkg{number // 100}/m{number}.py", f"# {number}\n{BODY}"
        if number % 100 == 0:
            (root / name).parent.mkdir(parents=True)
        (root / name).write_text(text)
        commit.append(f"M 644 inline {name}\ndata {len(text.encode())}\n{text}\n")
    # Git reads a file again and again while it is as new as the index.
    time.sleep(1)
    commands = "git init -q -b main && git fast-import --quiet && git reset -q --refresh"
    subprocess.run(commands, shell=True, cwd=root, input="".join(commit).encode(), check=True)


def now() -> tuple[float, float]:
    """Wall time, and the CPU time of this process and its ended children, in milliseconds."""
    used = (resource.getrusage(who) for who in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
    return time.perf_counter() * 1000, sum(each.ru_utime + each.ru_stime for each in used) * 1000


def since(start: tuple[float, float]) -> tuple[float, float]:
    wall, cpu = now()
    return wall - start[0], cpu - start[1]


# Each span of time that the observer took. It does all the work of the checkpoint and receipt.
spans: list[tuple[float, float]] = []


def timed(method: Callable[..., Awaitable[None]]) -> Callable[..., Awaitable[None]]:
    async def wrapper(*arguments: object) -> None:
        start = now()
        await method(*arguments)
        spans.append(since(start))

    return wrapper


async def added_to_run(root: Path, profile: str, name: str, arguments: dict) -> tuple[float, float]:
    """Open a session, make one call and close it, as `remit exec` does."""
    spans.clear()
    async with App(root).open(profile, menu=False) as session, session.running() as run:
        result = await session.gate.invoke(name, arguments)
    if result.is_error or run.receipt.files_changed != (["notes.txt"] if profile == "code" else []):
        raise SystemExit(f"The run failed: {result.text} {run.receipt}")
    return sum(wall for wall, _ in spans), sum(cpu for _, cpu in spans)


def git_status(root: Path) -> tuple[float, float]:
    start = now()
    subprocess.run(["git", "status"], cwd=root, stdout=subprocess.DEVNULL, check=True)
    return since(start)


def megabytes(folder: Path) -> float:
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file()) / 1e6


async def measure(root: Path, data: Path, rounds: int) -> None:
    read = await added_to_run(root, "verifier", "shell_exec", {"command": "true"})
    report("A read-only run: ms added", read[0], target=0)
    wall, cpu = await added_to_run(root, "code", *SHELL)
    report("The first checkpoint: seconds", wall / 1000)
    report("The first checkpoint: CPU seconds", cpu / 1000)
    report("The first checkpoint: MB on disk", megabytes(data / "checkpoints"))
    report("The workspace, with .git: MB", megabytes(root))
    git_status(root)
    await added_to_run(root, "code", *SHELL)
    pairs = [(await added_to_run(root, "code", *SHELL), git_status(root)) for _ in range(rounds)]
    for column, clock in enumerate(("wall", "CPU")):
        ours, gits = (median(pair[side][column] for pair in pairs) for side in (0, 1))
        report(f"A warm run with a command: ms added, {clock}", ours)
        report(f"git status: ms, {clock}", gits)
        report(f"A warm run with a command: times git status, {clock}", ours / gits, target=TARGET)
    writes = [{"path": "notes.txt", "content": str(number)} for number in range(rounds)]
    added = [(await added_to_run(root, "code", "file_write", each))[0] for each in writes]
    report("A run with only a file tool: ms added", median(added))
    start = now()
    Checkpoints(root, App(root).settings).undo()
    report("Undoing it: ms", since(start)[0])


def main() -> None:
    parser = common.arguments(__doc__)
    parser.add_argument("--files", type=int, default=100_000)
    parser.add_argument("--rounds", type=int, default=7)
    given = parser.parse_args()
    for name in ("before_change", "after_change", "run_ended"):
        setattr(CheckpointObserver, name, timed(getattr(CheckpointObserver, name)))
    with tempfile.TemporaryDirectory() as scratch:
        for kind in ("CONFIG", "DATA", "CACHE"):
            os.environ[f"XDG_{kind}_HOME"] = f"{scratch}/{kind.lower()}"
        root = Path(scratch, "project").resolve()
        root.mkdir()
        make_repository(root, given.files)
        asyncio.run(measure(root, Path(scratch, "data/remit"), given.rounds))


if __name__ == "__main__":
    main()
