"""Run a project's formatter, linter or tests in the sandbox, and say briefly how it went."""

import os
import re
import shlex
from contextlib import suppress
from pathlib import Path

from remit.context.session import CallContext
from remit.core.calling import call_off_loop
from remit.core.errors import Refusal
from remit.core.tool import ToolResult
from remit.core.truncate import truncate
from remit.tools.code.projects import Job, Project, plan
from remit.tools.files.fileio import status, walk
from remit.tools.programs import run_program
from remit.tools.rows import one_line

MAX_REPORT = 8000
MAX_NAMES = 30
_COLOURS = re.compile(r"\x1b\[[\d;]*[A-Za-z]")
_FAILED = re.compile(
    r"""^(?:
      (?:FAILED|ERROR)\ ([^\s(]\S*)                 # pytest
    | (?:FAIL|ERROR):\ (\S+\ \(\S+\))               # unittest
    | \ *---\ FAIL:\ (\S+)                          # go
    | ----\ (\S+)\ stdout\ ----                     # cargo
    | \ *not\ ok\ \d+\ -\ (.+)                      # TAP
    | \ *\u2716\ (.+)\ \([\d.]+ms\)                 # node
    | \ \ \u25cf\ (?!Console)(.+)                   # jest
    | \ FAIL\ \ (.+\ >\ .+)                         # vitest
    )""",
    re.M | re.X,
)
# Progress, tests that passed, and the runners' own stack frames.
_NOISE = re.compile(
    r"""^(?:
      [.sxXFE]+\ *\[\ *\d+%\] | \.+(?:\ \d+/\d+)? | \?\ +\t.*\[no\ test\ files\]
    | \ *ok\ \d+\ -\ .*(?:\n\ +---\n(?:\ +\w+:.*\n)*\ +\.\.\.)? | \ *\#\ Subtest:.*
    | \ *[\u2713\u2714].* | \ .*\bnode:(?:internal|async_hooks).*
    )\n""",
    re.M | re.X,
)


async def run_checks(context: CallContext, job: Job, path: str, name: str = "") -> ToolResult:
    # Models name one test as pytest does: `file.py::Class::test`.
    path, *inner = path.split("::")
    name = name or (inner[-1] if inner else "")
    project, argv = plan(context, job, context.readable(path), name)
    return await _run(context, job, project, argv)


async def run_formatter(context: CallContext, path: str) -> ToolResult:
    target = context.writable(path)
    project, argv = plan(context, "format", target)
    # Some formatters take no path, and rustfmt goes on to a file's modules.
    scope = target if project.target in argv and target.suffix != ".rs" else project.root
    before = await call_off_loop(_stamps, context, scope)
    try:
        result = await _run(context, "format", project, argv)
    finally:
        after = await call_off_loop(_stamps, context, scope)
        changed = sorted(path for path, _ in after.items() - before.items())
        context.changed(*changed)
    names = [context.grant.relative(file) for file in changed]
    text = f"{result.text}\n{_listed('Changed', names) if names else 'No file changed.'}"
    return ToolResult(text, {**result.details, "changed": names}, result.is_error)


def _stamps(context: CallContext, scope: Path) -> dict[str, tuple[int, int]]:
    if scope.is_dir():
        with suppress(Refusal):
            return {entry.path: (entry.size, entry.modified_ns) for entry in walk(context, scope)}
    found = status(scope)
    return {str(scope): (found.st_size, found.st_mtime_ns)} if found else {}


async def _run(context: CallContext, job: Job, project: Project, argv: list[str]) -> ToolResult:
    sandbox = context.session.sandbox
    command = shlex.join([os.path.basename(argv[0]), *argv[1:]])
    if project.root != context.workspace:
        command += f" (in {context.grant.relative(str(project.root))})"
    context.progress(command)
    # With CI set, runners neither watch for changes nor ask questions.
    env = {"CI": "1", "NO_COLOR": "1", "RUST_BACKTRACE": "0", "npm_config_update_notifier": "false"}
    if context.grant.read_only:
        env["CARGO_TARGET_DIR"] = str(sandbox.scratch / "cargo-target")
        env["PYTEST_ADDOPTS"] = shlex.join(["-o", f"cache_dir={sandbox.scratch}/pytest-cache"])
    done = await run_program(context, argv, cwd=project.root, env=env)
    output = _COLOURS.sub("", f"{done.stdout.strip()}\n{done.stderr.strip()}\n")
    output = context.session.secrets.masker.text(output)
    outcome = f"failed with status {done.status}" if done.status else "succeeded"
    rows, failed = [f"{command} {outcome}."], []
    if job == "test":
        output = _NOISE.sub("", output)
    if job == "test" and done.status:
        failed = list(dict.fromkeys("".join(groups) for groups in _FAILED.findall(output)))
        rows += [_listed("Failed", failed)] if failed else []
    limit = 1500 if job == "test" and not done.status else MAX_REPORT
    rows.append(truncate(output.strip(), limit, "Run a smaller part to see the rest."))
    rows.append(sandbox.explain(output) if done.status else "")
    details = {"command": argv, "status": done.status, "failed": failed}
    return ToolResult("\n".join(filter(None, rows)), details, is_error=bool(done.status))


def _listed(label: str, names: list[str]) -> str:
    more = f" and {len(names) - MAX_NAMES:,} more" if names[MAX_NAMES:] else ""
    return f"{label}: {', '.join(map(one_line, names[:MAX_NAMES]))}{more}"
