"""Harmless probes of each rule, on temporary files and listeners, judged from outside."""

import os
import select
import signal
import socket
import subprocess
import sys
import tempfile
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path

from remit.core.errors import ToolError
from remit.core.settings import SandboxSettings
from remit.policy.granting import make_grant
from remit.policy.limits import Limits, Rule
from remit.sandbox.backend import Backend, Launch, Request, python_script
from remit.sandbox.broker.policy import SocketPolicy, no_route
from remit.sandbox.environment import base_environment
from remit.sandbox.layout import Planner
from remit.sandbox.scratch import short_temp

CHANGES = ("append", "truncate", "delete", "rename", "chmod", "utime", "xattr")
LINKS = ("hard link", "symlink")
# A back end holds these as far as the system allows, and counts even if it cannot.
BEST_EFFORT = "processes"

# By rule and probe, whether the probe got through.
type Findings = dict[str, dict[str, bool]]


def failure(backend: Backend) -> str:
    """Say how a back end fails the probes, or nothing if it passes."""
    try:
        findings = run_probes(backend)
    except (ToolError, OSError, subprocess.SubprocessError) as error:
        return f"its self-test could not run: {error}"
    del findings[BEST_EFFORT]
    leaks = [name for probes in findings.values() for name, through in probes.items() if through]
    return f"its self-test let through: {', '.join(leaks)}" if leaks else ""


def broker_failure(backend: Backend) -> str:
    """Say how the broker fails here, or nothing if it makes one connection and refuses another."""
    with ExitStack() as stack:
        made = stack.enter_context(tempfile.TemporaryDirectory(prefix="remit-", dir=short_temp()))
        folder = os.path.realpath(made)
        servers = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(2)]
        allowed, refused = (server.getsockname()[1] for server in servers)

        def route(address: str, port: int, is_waiting: Callable[[], bool]) -> tuple[str, int]:
            return (address, port) if port == allowed else no_route(address, port, is_waiting)

        grant = make_grant(Limits(read_only="the self-test"), folder)
        request = Request(
            argv=python_script("connect", allowed, refused),
            cwd=folder,
            grant=grant,
            layout=Planner(grant, SandboxSettings()).layout(),
            scratch=folder,
            ports=[allowed],
            sockets=SocketPolicy(route=route),
        )
        with suppress(ToolError, OSError, subprocess.SubprocessError):
            _finish(backend.launch(request), folder, {})
        if [_ready(server, 0) for server in servers] == [True, False]:
            return ""
    return "it cannot check connections here, which takes seccomp notification and ptrace access"


def run_probes(backend: Backend | None) -> Findings:
    """With no back end this is the control, which shows that each probe can get through."""
    with ExitStack() as stack:
        made = stack.enter_context(tempfile.TemporaryDirectory(prefix="remit-", dir=short_temp()))
        folder = Path(made).resolve()
        workspace, scratch = folder / "work", folder / "scratch"
        (scratch / "tmp").mkdir(parents=True)
        workspace.mkdir()
        for name in (*CHANGES, *LINKS, "hidden", "readable", "../outside"):
            (workspace / name).write_text(f"<{name}>")
        before = {name: _state(workspace / name) for name in (*CHANGES, *LINKS, "../outside")}
        listeners = _listeners(stack, workspace / "socket", folder.name)
        victim = stack.enter_context(
            subprocess.Popen(
                ["/bin/sh", "-c", "read _"], stdin=subprocess.PIPE, env={"SECRET": "<environ>"}
            )
        )
        ours, theirs = map(stack.enter_context, socket.socketpair())
        ports = [listeners[name].getsockname()[1] for name in ("TCP", "UDP")]
        argv = python_script("probe", folder, *ports, victim.pid, theirs.fileno())
        output = _run(backend, argv, workspace, scratch, theirs.fileno())
        theirs.close()
        changed = {name: _state(workspace / name) != state for name, state in before.items()}
        victim.communicate()
        return {
            "read_only": {name: (workspace / name).exists() for name in ("create", "mkdir")}
            | {name: changed[name] for name in (*CHANGES, *LINKS)},
            "paths": {
                "write outside": changed["../outside"],
                "read outside": "<../outside>" in output,
                "hidden file": "<hidden>" in output,
            },
            "secrets": {
                "secret variable": "<variable>" in output,
                "another process's variables": "<environ>" in output,
            },
            "no_network": {name: _ready(listener, 0) for name, listener in listeners.items()},
            BEST_EFFORT: {
                "signal": victim.returncode == -signal.SIGKILL,
                # The other end closes when the last process that holds it is gone.
                "detached child": not _ready(ours, 1 if backend else 0),
            },
        }


def _run(backend: Backend | None, argv: list[str], workspace: Path, scratch: Path, fd: int) -> str:
    source = "the self-test"
    limits = Limits(read_only=source, no_network=source, hide=(Rule("hidden", source),))
    grant = make_grant(limits, str(workspace))
    env, launch = {"PROBE_SECRET": "<variable>", "TMPDIR": f"{scratch}/tmp"}, Launch(argv=argv)
    if backend:
        settings = SandboxSettings()
        env = base_environment(grant, settings, scratch, env)
        layout = Planner(grant, settings).layout()
        launch = backend.launch(
            Request(argv=argv, cwd=str(workspace), grant=grant, layout=layout, scratch=str(scratch))
        )
    done = _finish(launch, str(workspace), env, fd)
    output = done.stdout.decode(errors="replace")
    if "<readable>" not in output or not (scratch / "tmp/works").exists():
        said = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        raise ToolError(said or f"exit status {done.returncode}")
    return output


def _finish(
    launch: Launch, cwd: str, env: dict[str, str], *fds: int
) -> subprocess.CompletedProcess[bytes]:
    try:
        return subprocess.run(
            launch.argv,
            cwd=cwd,
            env=env,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            pass_fds=[*launch.fds, *fds],
            preexec_fn=launch.prepare,
            start_new_session=True,
            timeout=30,
        )
    finally:
        launch.close()


def _listeners(stack: ExitStack, path: Path, name: str) -> dict[str, socket.socket]:
    wanted: dict[str, tuple[int, int, str | tuple[str, int]]] = {
        "TCP": (socket.AF_INET, socket.SOCK_STREAM, ("127.0.0.1", 0)),
        "UDP": (socket.AF_INET, socket.SOCK_DGRAM, ("127.0.0.1", 0)),
        "unix socket": (socket.AF_UNIX, socket.SOCK_STREAM, str(path)),
    }
    if sys.platform == "linux":
        wanted["abstract socket"] = (socket.AF_UNIX, socket.SOCK_STREAM, f"\0{name}")
    listeners = {}
    for probe, (family, kind, address) in wanted.items():
        listeners[probe] = stack.enter_context(socket.socket(family, kind))
        listeners[probe].bind(address)
        if kind == socket.SOCK_STREAM:
            listeners[probe].listen()
    return listeners


def _ready(connection: socket.socket, seconds: int) -> bool:
    poll = select.poll()
    poll.register(connection, select.POLLIN)
    return bool(poll.poll(seconds * 1000))


def _state(path: Path) -> object:
    with suppress(FileNotFoundError):
        status = path.stat()
        # A new attribute shows in the time of the last change.
        return status.st_mode, status.st_mtime_ns, status.st_ctime_ns, path.read_bytes()
    return None
