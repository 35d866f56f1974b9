"""How long a child takes to start: in process, isolated in a subprocess, and 100 at once."""

import asyncio
import itertools
import os
import statistics
import subprocess
import sys
import time
from pathlib import Path

from benchmarks.common import arguments, private_home, report
from benchmarks.scripted_server import scripted_server
from remit import Agent, Profile, Subagents
from remit.core.events import TurnFinished
from remit.testing import ScriptedModel, call


def timed(*command) -> float:
    start = time.perf_counter()
    subprocess.run(command, check=True, input=b"", capture_output=True)
    return time.perf_counter() - start


def make_repository(files: int) -> None:
    for number in range(files):
        path = Path(f"package_{number % 100}/module_{number}.py")
        path.parent.mkdir(exist_ok=True)
        path.write_text(f"def function_{number}(value):\n    return value + {number}\n" * 40)
    timed("git", "init", "-q")
    timed("git", "add", ".")
    timed(
        "git", "-c", "user.name=Bench", "-c", "user.email=b@example.invalid", "commit", "-qm", "."
    )


async def in_process() -> float:
    """From the parent's decision to the child's first request."""
    marks: list[float] = []

    def mark(reply):
        return lambda _: marks.append(time.perf_counter()) or reply

    def spawn(number):
        # Each call differs, since the loop guard would stop a parent that only repeats itself.
        return [call("agent_spawn", agent_id="explore", prompt=f"Go {number}."), call("agent_wait")]

    steps = [mark(reply) for number in range(21) for reply in (spawn(number), "Done.")]
    model = ScriptedModel([*steps, "Done."])
    await Agent(Profile("parent", tools=["subagent", "read"]), model).run("Go.")
    return statistics.median(
        child - parent for parent, child in zip(marks[::2], marks[1::2], strict=True)
    )


def isolated() -> tuple[float, float]:
    """Seconds to the child's first reply, and to the end of its clean-up."""
    replies: list[float] = []

    def watch(event) -> None:
        if isinstance(event.event, TurnFinished):
            replies.append(time.perf_counter())

    with Subagents(emit=watch) as group:
        start = time.perf_counter()
        result = group.start("child", "Go.", role="verify", model="openai:turns-1").result()
        assert (result.text, result.notes) == ("Done.", []), result
        return replies[0] - start, time.perf_counter() - start


def hundred() -> float:
    start, barrier = time.perf_counter(), asyncio.Barrier(100)

    async def together(_) -> str:
        await barrier.wait()
        return "Done."

    model = ScriptedModel(itertools.repeat(together))
    with Subagents(concurrency=100) as group:
        handles = [group.start(f"c{n}", "Go.", profile="explorer", model=model) for n in range(100)]
    assert all(handle.result().text == "Done." for handle in handles)
    return time.perf_counter() - start


def main() -> None:
    arguments(__doc__).parse_args()
    with scripted_server() as variables:
        home = private_home()["HOME"]
        os.environ.update(variables, HOME=home)
        os.mkdir(f"{home}/project")
        os.chdir(f"{home}/project")
        report("An in-process child starts, ms", asyncio.run(in_process()) * 1000, target=5)
        report("100 children, all running at once, finish, ms", hundred() * 1000)
        make_repository(5000)
        remit = [Path(sys.executable).with_name("remit"), "-p", "verifier", "-m", "openai:turns-1"]
        floors, runs = [], []
        for number in range(5):
            worktree = timed("git", "worktree", "add", "-q", f"{home}/worktree_{number}")
            floors.append(worktree + timed(*remit, "Go."))
            runs.append(isolated())
        floor = statistics.median(floors) * 1000
        reply, end = (statistics.median(each) * 1000 for each in zip(*runs, strict=True))
        report("Isolated child's first reply, ms (git worktree add + a start)", reply, floor, 0.5)
        report("The same, to the end of its clean-up, ms", end, floor)


if __name__ == "__main__":
    main()
