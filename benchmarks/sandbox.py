"""What the sandbox adds to a command, beside Codex's sandbox.

Codex comes from npm, into the peers' folder. Without npm it is left out.
"""

import asyncio
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Awaitable, Callable
from contextlib import chdir
from functools import partial
from pathlib import Path

from msgspec.structs import replace

from benchmarks.common import arguments, private_home, report
from remit import App, Profile
from remit.engine.session import Session
from remit.sandbox import gap, open_sandbox

TRUE = shutil.which("true") or "/bin/true"
# Files in the repository.
SMALL, LARGE = 5_000, 100_000
PROFILES = {
    "verifier": {"extends": "verifier"},
    "writing": {"tools": ["shell"]},
    "`**` hide": {"extends": "verifier", "paths": {"hide": ["**/.env"]}},
}
Step = Callable[[], Awaitable[object]]


async def medians(steps: dict[str, Step], rounds: int) -> dict[str, float]:
    """Take turns, so that a busy machine slows each alike. In milliseconds."""
    times: dict[str, list[float]] = {name: [] for name in steps}
    for _ in range(rounds):
        for name, step in steps.items():
            start = time.perf_counter()
            await step()
            times[name].append((time.perf_counter() - start) * 1000)
    return {name: statistics.median(each) for name, each in times.items()}


async def run(*argv: str | Path) -> None:
    process = await asyncio.create_subprocess_exec(*argv, stderr=subprocess.PIPE)
    _, said = await process.communicate()
    if process.returncode:
        raise SystemExit(f"{argv[0]} failed: {said.decode()}")


async def run_in(sandbox) -> None:
    process = await sandbox.spawn([TRUE])
    if await process.wait():
        raise SystemExit(f"the sandbox failed: {(await process.stderr.read()).decode()}")
    await sandbox.stop(process)


async def run_in_new(session: Session) -> None:
    """A whole sandbox: choosing, the scratch folder, one program, and cleaning up."""
    sandbox = open_sandbox(session)
    await run_in(sandbox)
    await sandbox.aclose()


async def call(gate, tool: str, **arguments: str) -> None:
    if (result := await gate.invoke(tool, arguments)).is_error:
        raise SystemExit(f"{tool} failed: {result.text}")


def install_codex(peers: Path) -> Path | None:
    """Return its native program, so that the start of Node is not counted against it."""
    folder = peers / "codex"
    if not folder.exists() and shutil.which("npm"):
        subprocess.run(["npm", "install", "--silent", "--prefix", folder, "@openai/codex"])
    found = folder.glob("node_modules/@openai/*/vendor/**/codex")
    return next((path for path in found if path.is_file()), None)


def app_with(backend: str, workspace: Path) -> App:
    settings = App(workspace).settings
    sandbox = replace(settings.sandbox, backend=backend)
    return App(workspace, settings=replace(settings, sandbox=sandbox))


async def time_starts(app: App, label: str, rounds: int, codex: Path | None = None) -> None:
    """What a sandbox adds to a bare `true`, and what a command then takes in a running shell."""
    for name, fields in PROFILES.items():
        async with app.open(Profile("timed", **fields), menu=False) as opened:
            session = opened
            steps: dict[str, Step] = {
                "bare": partial(run, TRUE),
                "new": partial(run_in_new, session),
                "another": partial(run_in, session.sandbox),
            }
            if codex and name == "verifier":
                steps["codex"] = partial(run, codex, "sandbox", "--", TRUE)
            took = await medians(steps, rounds)
            added = {step: each - took["bare"] for step, each in took.items()}
            report(f"{label}, {name}: a new sandbox adds, ms", added["new"], target=20)
            if "codex" in added:
                report(f"{label}, {name}: the same, beside Codex", added["new"], added["codex"], 3)
            report(f"{label}, {name}: another program adds, ms", added["another"], target=20)
            echo = partial(call, opened.gate, "shell_exec", command="echo 1")
            took = await medians({"echo": echo}, 100)
            report(f"{label}, {name}: in a running shell, ms", took["echo"], target=2)


async def time_persistent(app: App, label: str) -> None:
    async with app.open("verifier", menu=False) as opened:
        took = await medians({"one": partial(call, opened.gate, "python_exec", code="1")}, 300)
        report(f"{label}: in a running Python, ms", took["one"], target=2)
        flood = partial(call, opened.gate, "shell_exec", command="head -c 100000000 /dev/zero")
        report(f"{label}: 100 MB of output, ms", (await medians({"flood": flood}, 3))["flood"])


async def time_exec(label: str, rounds: int) -> None:
    command = partial(run, sys.executable, "-P", "-m", "remit", "exec", "-p")
    steps = {name: partial(command, name, TRUE) for name in ("verifier", "developer")}
    for name, took in (await medians(steps, rounds)).items():
        report(f"{label}: `remit exec -p {name}`, start to exit, ms", took)


async def measure(workspace: Path, files: int, codex: Path | None) -> None:
    small = files == SMALL
    for backend in ("bubblewrap", "landlock"):
        app, label = app_with(backend, workspace), f"{backend}, {files // 1000}k"
        async with app.open("verifier", menu=False) as opened:
            problem = gap(opened.grant, app.settings)
        if problem:
            print(f"{backend}: left out. {problem}")
            continue
        await time_starts(app, label, 30 if small else 7, codex if small else None)
        if small:
            await time_persistent(app, label)
    await time_exec(f"{files // 1000}k files", 7 if small else 3)


def make_repository(workspace: Path, files: int) -> None:
    """Ten files to a folder in the large one, and five in the small."""
    folders = min(files // 5, 10_000)
    for number in range(files):
        folder = workspace / f"p{number % 20}/m{number % folders}"
        if number < folders:
            folder.mkdir(parents=True)
        os.close(os.open(folder / f"f{number}.py", os.O_CREAT))
    subprocess.run(["git", "init", "-q", workspace], check=True)
    # Or the disk would still be busy with them.
    os.sync()


def main() -> None:
    peers = arguments(__doc__).parse_args().peers.resolve()
    codex = install_codex(peers)
    # Codex refuses a home in the temporary folder.
    codex_home = peers / "codex-home"
    codex_home.mkdir(parents=True, exist_ok=True)
    quiet = "check_for_update_on_startup = false\n[analytics]\nenabled = false\n"
    (codex_home / "config.toml").write_text(quiet)
    environment = private_home() | {"CODEX_HOME": str(codex_home)}
    os.environ.clear()
    os.environ.update(environment)
    # Most users have one, and each new sandbox asks git for the identity in it.
    (Path.home() / ".gitconfig").write_text("[user]\nname = Benchmark\n")
    for files in (SMALL, LARGE):
        with tempfile.TemporaryDirectory() as folder, chdir(folder):
            make_repository(Path(folder), files)
            asyncio.run(measure(Path(folder), files, codex))


if __name__ == "__main__":
    main()
