"""Pick the back end for a grant. One counts only after it has passed the probes on this machine."""

import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path

import msgspec

from remit.core.errors import ConfigError, did_you_mean
from remit.core.folders import read_small
from remit.core.settings import Settings
from remit.policy.grant import Grant
from remit.sandbox import landlock, seatbelt, seccomp, toolchains
from remit.sandbox.backend import Backend
from remit.sandbox.bubblewrap import Bubblewrap
from remit.sandbox.layout import Layout, Planner

NAMES = ("bubblewrap", "landlock", "seatbelt")
INSTALL = "Install bubblewrap (on Debian and Ubuntu: `sudo apt install bubblewrap`)."
APPARMOR_SWITCH = "/proc/sys/kernel/apparmor_restrict_unprivileged_userns"
# A change to any of these can take user namespaces away.
_SWITCHES = (
    "/proc/sys/kernel/random/boot_id",
    "/proc/sys/kernel/unprivileged_userns_clone",
    "/proc/sys/user/max_user_namespaces",
    "/proc/self/attr/current",
    "/proc/self/uid_map",
    APPARMOR_SWITCH,
)


class Pass(msgspec.Struct):
    """A passed self-test. Failures are not kept, so that a fix counts at once."""

    machine: str
    overlay: bool = False
    brokers: bool = False
    by_fd: bool = False


def choose(
    grant: Grant, settings: Settings, planner: Planner | None = None
) -> tuple[Backend | None, str]:
    """Return the first back end that can hold the grant, or else why there is none."""

    def layout() -> Layout:
        return (planner or Planner(grant, settings.sandbox, settings.folders.listings)).layout()

    reasons = []
    for name, found in survey(grant.workspace, settings):
        if not isinstance(found, str):
            problem = found.cannot_hold(grant, layout)
            if not problem:
                return found, ""
            found = problem
        reasons.append(f"{name}: {found}")
    if settings.sandbox.backend != "auto":
        fix = "Change `sandbox.backend` in Remit's config.toml."
    elif sys.platform == "linux" and not toolchains.host_program("bwrap", grant.workspace):
        fix = INSTALL
    else:
        fix = "`remit doctor` says more."
    return None, f"No sandbox here can hold this profile ({'; '.join(reasons)}). {fix}"


def survey(workspace: str, settings: Settings) -> Iterator[tuple[str, Backend | str]]:
    """Yield each back end to try, best first, or in its place why it does not work."""
    wanted = settings.sandbox.backend
    if wanted == "none":
        yield "sandbox.backend", 'it is set to "none"'
        return
    if wanted not in (known := ("auto", *NAMES, "none")):
        hint = did_you_mean(wanted, known)
        raise ConfigError(f"sandbox.backend is one of {', '.join(known)}, not '{wanted}'.{hint}")
    native = ("seatbelt",) if sys.platform == "darwin" else ("bubblewrap", "landlock")
    for name in native if wanted == "auto" else (wanted,):
        yield name, _working(name, workspace, settings) if name in native else "not for this system"


def apparmor_blocks() -> bool:
    return _read(APPARMOR_SWITCH) == "1"


def _working(name: str, workspace: str, settings: Settings) -> Backend | str:
    if sys.platform not in ("linux", "darwin"):
        return "not for this system"
    program = seatbelt.PROGRAM if name == "seatbelt" else toolchains.OWN_PYTHON
    if name != "seatbelt" and (problem := seccomp.unsupported()):
        return problem
    if name == "bubblewrap":
        program = toolchains.host_program("bwrap", workspace) or ""
    if name == "landlock" and landlock.version() < landlock.OLDEST:
        return "it needs Linux 6.2 or later, with Landlock turned on"
    if not os.path.exists(program):
        return "it is not installed"
    machine = _describe_machine(program)
    record = settings.folders.cache / f"sandbox-{name}.json"
    passed = _recall(record, machine)
    if passed is None:
        result = _self_test(name, program, machine)
        if isinstance(result, str):
            return result
        passed = result
        with suppress(OSError):
            record.parent.mkdir(parents=True, exist_ok=True)
            record.write_bytes(msgspec.json.encode(passed))
    return _make(name, program, passed)


def _make(name: str, program: str, passed: Pass) -> Backend:
    if name == "bubblewrap":
        return Bubblewrap(
            program, overlay=passed.overlay, brokers=passed.brokers, by_fd=passed.by_fd
        )
    return landlock.Landlock(landlock.version()) if name == "landlock" else seatbelt.Seatbelt()


def _recall(record: Path, machine: str) -> Pass | None:
    with suppress(OSError, msgspec.DecodeError):
        passed = msgspec.json.decode(record.read_bytes(), type=Pass)
        if passed.machine == machine:
            return passed
    return None


@cache
def _self_test(name: str, program: str, machine: str) -> Pass | str:
    from remit.sandbox.probes import broker_failure, failure

    if name != "bubblewrap":
        backend = _make(name, program, Pass(machine))
        return (backend.brokers and broker_failure(backend)) or failure(backend) or Pass(machine)
    if problem := _start(program):
        blocked = ", as AppArmor restricts user namespaces" if apparmor_blocks() else ""
        return f"it cannot start{blocked}: {problem}"
    brokers = not broker_failure(_make(name, program, Pass(machine, brokers=True)))
    options = subprocess.run([program, "--help"], capture_output=True, env={}).stdout
    for overlay in (True, False) if b"--tmp-overlay" in options else (False,):
        passed = Pass(machine, overlay, brokers, by_fd=b"--ro-bind-fd" in options)
        if not (problem := failure(_make(name, program, passed))):
            return passed
    return problem


def _start(program: str) -> str:
    """Return what bubblewrap says if it cannot even start."""
    spaces = ("--unshare-user", "--unshare-pid", "--unshare-net")
    try:
        done = subprocess.run(
            [program, *spaces, "--ro-bind", "/", "/", "--proc", "/proc", "/bin/sh", "-c", ":"],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=20,
            env={},
        )
    except (OSError, subprocess.SubprocessError) as error:
        return str(error)
    said = done.stderr.decode(errors="replace").strip().partition("\n")[0]
    return (said or f"exit status {done.returncode}") if done.returncode else ""


def _describe_machine(program: str) -> str:
    """All that a self-test's result depends on, Remit's own code included."""
    files = [(path, os.stat(path).st_mtime_ns) for path in (program, os.path.dirname(__file__))]
    status = _read("/proc/self/status").splitlines()
    limits = [line for line in status if line.startswith(("Seccomp", "NoNewPrivs", "CapEff"))]
    return repr([*os.uname(), os.geteuid(), *files, *limits, *map(_read, _SWITCHES)])


def _read(path: str) -> str:
    return read_small(path).strip()
