"""Time the data and ops tools on small and large inputs, beside a plain script for the same job.

python -m benchmarks.data [--megabytes 50]
"""

import asyncio
import json
import os
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.common import arguments, private_home, report
from remit import App, Profile

QUERY = 'map(select(.city == "Oslo")) | length'
ROWS = "json.load(open('in.json'))"
# Each call, and the Python that a person would write instead. jq's peer is its own program.
CALLS = [
    (
        "csv_parse",
        {"path": "in.csv", "save_to": "out.json"},
        "open('out.json', 'w').write(json.dumps(list(csv.DictReader(open('in.csv')))))",
    ),
    (
        "csv_stringify",
        {"path": "in.json", "save_to": "out.csv"},
        f"r = {ROWS}; w = csv.DictWriter(open('out.csv', 'w'), r[0]); w.writerows(r)",
    ),
    ("json_parse", {"path": "in.json"}, ROWS),
    (
        "json_stringify",
        {"path": "in.json", "save_to": "out.json"},
        f"json.dump({ROWS}, open('out.json', 'w'), indent=2)",
    ),
    ("json_query", {"path": "in.json", "query": QUERY}, ""),
    ("json_transform", {"path": "in.json", "query": "map({id})", "save_to": "out.json"}, ""),
    (
        "yaml_stringify",
        {"path": "tenth.json", "save_to": "out.yaml"},
        "import yaml; r = json.load(open('tenth.json'));"
        "yaml.dump(r, open('out.yaml', 'w'), yaml.CSafeDumper)",
    ),
    (
        "yaml_parse",
        {"path": "out.yaml", "save_to": "out.json"},
        "import yaml; json.dumps(yaml.load(open('out.yaml'), yaml.CSafeLoader))",
    ),
    (
        "regex_test",
        {"path": "in.csv", "pattern": r"\d+@nowhere"},
        r"re.search(r'\d+@nowhere', open('in.csv').read())",
    ),
    (
        "regex_match",
        {"path": "in.csv", "pattern": r"user(\d+7)@", "save_to": "out.json"},
        r"find = re.compile(r'user(\d+7)@').finditer; lines = enumerate(open('in.csv'), 1);"
        "found = [{'line': n, 'match': m[0], 'groups': m.groups()} for n, line in lines "
        "for m in find(line)]; open('out.json', 'w').write(json.dumps(found))",
    ),
    (
        "regex_replace",
        {"path": "in.csv", "pattern": r"user(\d+7)@", "replacement": r"\1@", "save_to": "out.txt"},
        r"open('out.txt', 'w').write(re.sub(r'user(\d+7)@', r'\1@', open('in.csv').read()))",
    ),
]


def make_inputs(folder: Path, size: int) -> None:
    def row(n: int) -> dict[str, object]:
        city, note = ("Oslo", "Zürich", "Lima")[n % 3], "Paid in full, by card"
        return {
            "id": f"{n:07}",
            "mail": f"user{n}@example.com",
            "city": city,
            "x": n / 4,
            "n": note,
        }

    with open(folder / "in.csv", "w") as file:
        file.write(",".join(row(0)) + "\n")
        file.writelines('{},{},{},{},"{}"\n'.format(*row(n).values()) for n in range(size // 70))
    for name, count in (("in.json", size // 120), ("tenth.json", size // 1200 + 1)):
        with open(folder / name, "w") as file:
            file.writelines(",["[n == 0] + json.dumps(row(n)) for n in range(count))
            file.write("]")


def measure(argv: list[str], folder: Path) -> tuple[float, float]:
    """Return CPU seconds, and the peak megabytes of the largest process."""
    process = subprocess.Popen(argv, cwd=folder, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"{argv} failed")
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024


def command(profile: str, name: str, given: dict[str, object]) -> list[str]:
    return [sys.executable, "-m", "remit", "tools", "call", "-p", profile, name, json.dumps(given)]


async def time_calls(folder: Path, calls: list[tuple[str, dict]], label: str) -> None:
    profile = Profile("timed", tools=[name for name, _ in calls], private_hosts=["127.0.0.1"])
    async with App(folder) as app, app.open(profile, menu=False) as opened:
        for name, given in calls:
            times = []
            for _ in range(3):
                started = time.perf_counter()
                result = await opened.gate.invoke(name, given)
                times.append(time.perf_counter() - started)
                if result.is_error:
                    raise SystemExit(result.text)
            report(f"{name}, {label}, Python, ms", min(times) * 1000)


def main() -> None:
    parser = arguments(__doc__)
    parser.add_argument("--megabytes", type=int, default=50)
    megabytes = parser.parse_args().megabytes
    environment = private_home()
    os.environ.clear()
    os.environ.update(environment)
    with tempfile.TemporaryDirectory() as name, socket.create_server(("127.0.0.1", 0)) as server:
        folder = Path(name).resolve()
        make_inputs(folder, 2000)
        local = {"host": "127.0.0.1", "port": server.getsockname()[1]}
        plain = ("system_info", "system_load", "process_list", "disk_usage", "network_ports")
        ops = [(tool, {}) for tool in plain] + [("process_info", {"pid": os.getpid()})]
        ops += [("network_check", local), ("network_dns", local)]
        asyncio.run(time_calls(folder, [call[:2] for call in CALLS] + ops, "small"))
        for tool, given, _ in CALLS:
            seconds, _ = measure(command("data", tool, given), folder)
            report(f"{tool}, small, command line, CPU ms", seconds * 1000)

        make_inputs(folder, megabytes * 1_000_000)
        for tool, given, script in CALLS:
            label = f"{tool}, {(folder / given['path']).stat().st_size / 1e6:.0f} MB"
            ours = measure(command("data", tool, given), folder)
            if script:
                peer = measure([sys.executable, "-c", f"import csv, json, re; {script}"], folder)
            elif jq := shutil.which("jq"):
                peer = measure([jq, "-c", given["query"], given["path"]], folder)
            else:
                peer = None, None
            report(f"{label}, CPU s", ours[0], peer[0])
            report(f"{label}, peak MB", ours[1], peer[1])

        for n in range(50_000):
            (folder / f"d{n // 100}").mkdir(exist_ok=True)
            (folder / f"d{n // 100}/{n}").touch()
        asyncio.run(time_calls(folder, [("disk_largest", {})], "50,000 files"))


if __name__ == "__main__":
    main()
