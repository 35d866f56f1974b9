"""Start-up and CPU a turn, beside agno and llm, on a scripted server."""

import json
import statistics
import subprocess
import sys
import time
from pathlib import Path

from benchmarks.common import arguments, peer_python, private_home, report
from benchmarks.scripted_server import scripted_server

AGENTS = Path(__file__).parent / "agents"


def run(command: list, env: dict[str, str]) -> tuple[float, str]:
    start = time.perf_counter()
    done = subprocess.run(
        command, env=env, cwd=env["HOME"], input="", capture_output=True, text=True
    )
    if done.returncode:
        raise SystemExit(f"{command} failed:\n{done.stderr}")
    return time.perf_counter() - start, done.stdout


def measure(
    pythons: dict[str, Path],
    env: dict[str, str],
    turns: int,
    sessions: int,
    repeats: int,
    *setup: str,
) -> dict[str, dict[str, float]]:
    """Take turns between the frameworks, so that a slow spell hits them all. Return medians."""
    samples: dict[str, list[dict[str, float]]] = {name: [] for name in pythons}
    for _ in range(repeats):
        for name, python in pythons.items():
            wall, output = run(
                [python, AGENTS / f"run_{name}.py", str(turns), str(sessions), *setup], env
            )
            samples[name].append(json.loads(output.splitlines()[-1]) | {"wall": wall})
    return {
        name: {key: statistics.median(each[key] for each in found) for key in found[0]}
        for name, found in samples.items()
    }


def against_best(figure: str, found: dict, key: str, scale: float, target: float | None) -> None:
    best = min((name for name in found if name != "remit"), key=lambda name: found[name][key])
    report(f"{figure} ({best})", found["remit"][key] * scale, found[best][key] * scale, target)


def main() -> None:
    peers = arguments(__doc__).parse_args().peers
    pythons = {
        "remit": Path(sys.executable),
        "agno": peer_python("agno", "agno[sqlite]", "openai", peers=peers),
        "llm": peer_python("llm", "llm", peers=peers),
    }
    with scripted_server() as variables:
        env = private_home() | variables
        measure(pythons, env, 1, 1, 1)
        start = measure(pythons, env, 1, 1, 7)
        against_best("Start to answer and exit, Python, ms", start, "wall", 1000, 6)
        remit = [Path(sys.executable).with_name("remit"), "-p", "explorer", "-m", "openai:turns-1"]
        start["remit"]["wall"] = statistics.median(run([*remit, "Go."], env)[0] for _ in range(7))
        against_best("Start to answer and exit, `remit -p explorer`, ms", start, "wall", 1000, 6)
        for turns, target, repeats in ((20, 10, 5), (200, 10, 3)):
            found = measure(pythons, env, turns, 1, repeats)
            against_best(f"CPU a turn over {turns} turns, ms", found, "cpu", 1000 / turns, target)
        for turns, target, repeats in ((20, 10, 5), (200, 20, 3)):
            pair = {name: pythons[name] for name in ("remit", "agno")}
            found = measure(pair, env, turns, 1, repeats, "cheapest")
            figure = f"The same over {turns} turns, async tools and no storage for the peer, ms"
            against_best(figure, found, "cpu", 1000 / turns, target)
        long = measure(
            {"remit": pythons["remit"]}, env | {"HOME": private_home()["HOME"]}, 2000, 1, 1
        )
        report("CPU a turn over 2,000 turns, ms", long["remit"]["cpu"] / 2)
        del pythons["llm"]
        many = measure(pythons, env, 10, 200, 3)
        rates = [2000 / many[name]["cpu"] for name in pythons]
        report("200 sessions at once: turns a CPU second (agno)", *rates, 4, higher_is_better=True)
        against_best("200 sessions at once: peak memory, MB", many, "mb", 1, 2)


if __name__ == "__main__":
    main()
