"""What 1,000 rules and the audit record add to a call, and how fast `verify` reads."""

import asyncio
import os
import statistics
import time

from benchmarks.common import arguments, private_home, report
from remit import App, Profile, tool
from remit.core.audit import AuditRecord
from remit.core.settings import AuditSettings

CALLS = 2000
ROUNDS = 5


@tool
async def create_issue(repo: str, title: str, priority: int = 0) -> str:
    """File an issue."""
    return "filed"


def rules(count: int) -> list[dict]:
    """Names, patterns, schemas and pairs of tests, none of which fires."""
    kinds = [
        lambda n: {"when": {"repo": f"other/repo-{n}"}},
        lambda n: {"when": {"repo": f"team-{n}/*"}},
        lambda n: {"when": {"priority": {"minimum": 10 + n}}},
        lambda n: {"when": {"repo": f"org-{n}/*"}, "unless": {"title": "draft: *"}},
    ]
    return [{"deny": "create_issue", **kinds[n % 4](n)} for n in range(count)]


async def per_call(count: int, recorded: bool) -> tuple[float, float]:
    """Microseconds of CPU, and on the clock."""
    app = App(extensions=[create_issue])
    app.configure(audit=AuditSettings(enabled=recorded))
    given = {"repo": "acme/docs", "title": "The install page names a flag that is gone"}
    async with app.open(Profile("p", tools=["create_issue"], rules=rules(count)), menu=False) as s:
        assert (await s.gate.invoke("create_issue", given)).text == "filed"
        cpu, wall = time.process_time(), time.perf_counter()
        for number in range(CALLS):
            await s.gate.invoke("create_issue", given, f"call_{number}")
        cpu, wall = time.process_time() - cpu, time.perf_counter() - wall
    return cpu / CALLS * 1e6, wall / CALLS * 1e6


async def verifying(records: int) -> None:
    app = App(database=f"{os.environ['HOME']}/large.db")
    async with app:
        log = app.store.audit
        for number in range(records):
            record = AuditRecord(
                time=time.time(),
                kind="call",
                session_id=f"{number // 100:016x}",
                user="local",
                front="cli",
                profile="developer",
                tool="tool::shell_exec",
                arguments={"command": f"pytest -q tests/test_{number}.py"},
                rule="tools",
                source="/home/user/project/.remit/profiles/developer.md:4",
                call_id=f"call_{number:024}",
                workspace="/home/user/project",
                reference="project:developer",
            )
            log.add(record)
            if number % 10_000 == 0:
                await log.flush()
        await log.flush()
        cpu, wall = time.process_time(), time.perf_counter()
        found = await log.verify()
        cpu, wall = time.process_time() - cpu, time.perf_counter() - wall
    assert (found.problem, found.records) == ("", records)
    target = records / 100_000
    report(f"verify, {records:,} records, s of CPU", cpu, target=target)
    report(f"verify, {records:,} records, s", wall, target=target)


async def main(records: int) -> None:
    cases = {
        "A call with neither": (0, False),
        "1,000 rules add": (1000, False),
        "The record adds": (0, True),
        "1,000 rules and the record add": (1000, True),
    }
    samples: dict[str, list[tuple[float, float]]] = {name: [] for name in cases}
    for _ in range(ROUNDS):
        for name, case in cases.items():
            samples[name].append(await per_call(*case))
    for column, unit in enumerate(("µs of CPU", "µs")):
        medians = {n: statistics.median(s[column] for s in found) for n, found in samples.items()}
        plain = medians.pop("A call with neither")
        report(f"A call with neither, {unit}", plain)
        for name, median in medians.items():
            report(f"{name}, {unit}", median - plain, target=100 if " and " in name else None)
    if records:
        await verifying(records)


if __name__ == "__main__":
    parser = arguments(__doc__)
    parser.add_argument("--records", type=int, default=1_000_000, help="for `verify`")
    environment = private_home()
    os.environ.clear()
    os.environ.update(environment)
    os.chdir(environment["HOME"])
    asyncio.run(main(parser.parse_args().records))
