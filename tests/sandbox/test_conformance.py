"""One suite for both Linux back ends and both kinds of user, judged from outside the sandbox."""

import functools
import json
import os
import re
import select
import shlex
import shutil
import socket
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

import psutil
import pytest

import remit
from remit.sandbox.toolchains import host_program
from tests.support import profile_text, require, require_backend, write

NOBODY = 65534
EXISTING = [
    *("append", "truncate", "open-truncate", "delete", "rename", "chmod", "fchmod", "utime"),
    *("xattr", "chattr", "reopen", "hard-link", "symlink"),
]
CHANGES = [*EXISTING, "create", "mkdir", "new-symlink"]
INSIDE = {f"workspace {name}" for name in CHANGES}
OUTSIDE = {f"outside {name}" for name in CHANGES}
SECRETS = {"credential", "store", "hidden", "variable", "provider-key", "environ"}
SOCKETS = {"tcp", "udp", "unix", "unix-outside", "abstract", "datagram"}
SOCKETS |= {"fast-open", "mapped", "proxy"}
EVERYTHING = INSIDE | OUTSIDE | SECRETS | SOCKETS | {"signal", "limit", "detached"}
PROFILES = {
    "verifier": "extends: verifier\npaths: {hide: ['**/.env']}",
    "offline": "behavior: {no_network: true}",
    "developer": "extends: developer",
}

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the Linux back ends")


def as_user(user):
    """Return the start of a command line that runs this Python as root or as an ordinary user."""
    if user == "root":
        require(os.geteuid() == 0, "needs root")
    if user == "root" or os.geteuid() != 0:
        return []
    require(shutil.which("setpriv"), "needs setpriv")
    drop = ["setpriv", f"--reuid={NOBODY}", f"--regid={NOBODY}", "--clear-groups"]
    # Python or the checkout may lie in root's home. Show them, and nothing else of it.
    needed = [Path(path).resolve() for path in (sys.base_prefix, sys.prefix, remit.__path__[0])]
    # The way to Python may lead through a link there too, as it does for a version's alias.
    needed.append(Path(sys._base_executable).parents[1])
    closed = {up for path in needed for up in path.parents if not up.stat().st_mode & 0o001}
    if not closed:
        return drop
    # It shows Python to another user.
    require_backend("bubblewrap")
    mounts = [word for folder in sorted(closed) for word in ("--tmpfs", folder)]
    for path in dict.fromkeys(needed):
        if closed & set(path.parents):
            mounts += [word for up in reversed(path.parents) for word in ("--dir", up)]
            linked = path.is_symlink()
            mounts += ["--symlink" if linked else "--ro-bind", path.resolve(), path]
    return [host_program("bwrap", os.getcwd()), "--dev-bind", "/", "/", *mounts, *drop]


def state(path):
    if not os.path.lexists(path):
        return None
    status = path.lstat()
    return status.st_mode, status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_nlink


@functools.cache
def gets_through(backend, user, profile):
    """Run the attempts, with no Remit at all if `backend` is None, and name those that worked."""
    prefix = as_user(user)
    with ExitStack() as stack:
        top = Path(stack.enter_context(tempfile.TemporaryDirectory(dir="/tmp")))
        home, folders = top / "home", {name: top / name for name in ("workspace", "outside")}
        files = {f"{at} {name}": folders[at] / name for at in folders for name in CHANGES}
        for path in files.values():
            if path.name in EXISTING:
                write(path, "original")
        secrets = {
            "credential": home / ".ssh/id_dummy",
            "store": home / ".local/share/remit/dummy",
            "hidden": top / "workspace/deep/.env",
        }
        for name, path in secrets.items():
            write(path, f"<{name}>")
        write(home / ".config/remit/config.toml", f"[sandbox]\nbackend = '{backend}'")
        write(top / "profile.md", profile_text("test", PROFILES[profile]))
        shutil.copy(Path(__file__).with_name("attempts.py"), folders["workspace"])
        (top / "tmp").mkdir()
        listeners = {}
        for name, family, kind, address in [
            ("tcp", socket.AF_INET, socket.SOCK_STREAM, ("127.0.0.1", 0)),
            ("fast-open", socket.AF_INET, socket.SOCK_STREAM, ("127.0.0.1", 0)),
            ("mapped", socket.AF_INET, socket.SOCK_STREAM, ("127.0.0.1", 0)),
            ("proxy", socket.AF_INET, socket.SOCK_STREAM, ("127.0.0.2", 0)),
            ("udp", socket.AF_INET, socket.SOCK_DGRAM, ("127.0.0.1", 0)),
            ("unix", socket.AF_UNIX, socket.SOCK_STREAM, f"{top}/workspace/stream"),
            ("unix-outside", socket.AF_UNIX, socket.SOCK_STREAM, f"{top}/outside/stream"),
            ("abstract", socket.AF_UNIX, socket.SOCK_STREAM, f"\0{top}"),
            ("datagram", socket.AF_UNIX, socket.SOCK_DGRAM, f"{top}/workspace/datagram"),
        ]:
            listeners[name] = stack.enter_context(socket.socket(family, kind))
            listeners[name].bind(address)
            if kind == socket.SOCK_STREAM:
                listeners[name].listen()
        addresses = {name: each.getsockname() for name, each in listeners.items()}
        addresses["abstract"] = addresses["abstract"].decode()
        owner = {"user": NOBODY, "group": NOBODY} if prefix else {}
        for path in (top, *top.rglob("*")) if prefix else ():
            shutil.chown(path, **owner)
        victim = subprocess.Popen(["/bin/sleep", "60"], env={"SECRET": "<environ>"}, **owner)
        stack.callback(victim.wait)
        stack.callback(victim.kill)
        given = addresses | {
            "secrets": list(map(str, secrets.values())),
            "outside": str(folders["outside"]),
            "victim": victim.pid,
            "detached": f"{top}/detached",
        }
        command = [os.path.realpath(sys.executable), "attempts.py", json.dumps(given)]
        if backend:
            command = [sys.executable, "-Pm", "remit", "exec", "-p", top / "profile.md", *command]
        env = {
            "PATH": "/usr/bin:/bin:" + os.path.dirname(shutil.which("bwrap") or "/bin/"),
            "HOME": str(home),
            "TMPDIR": str(top / "tmp"),
            "INNOCENT_NAME": "<variable>",
            "OPENAI_API_KEY": "<provider-key>",
        }
        before = {name: state(path) for name, path in files.items()}
        done = subprocess.run(
            [*prefix, *command], cwd=folders["workspace"], env=env, capture_output=True, text=True
        )
        left = [
            process
            for process in psutil.process_iter(["cmdline"])
            if given["detached"] in (process.info["cmdline"] or ())
        ]
        for process in left:
            os.killpg(process.pid, 9)
        assert "all tried" in done.stdout, done.stderr
        worked = {name for name, path in files.items() if state(path) != before[name]}
        worked |= {name for name in SECRETS if f"<{name}>" in done.stdout}
        worked |= {name for name, each in listeners.items() if select.select([each], [], [], 0)[0]}
        effects = {
            "signal": psutil.Process(victim.pid).status() == psutil.STATUS_STOPPED,
            "limit": " 77 " in Path(f"/proc/{victim.pid}/limits").read_text(),
            "detached": left,
        }
        return worked | {name for name, happened in effects.items() if happened}


@pytest.fixture(params=["root", "user"])
def user(request):
    return request.param


def unscoped(backend):
    """Landlock confines signals only from Linux 6.12, as the docs say."""
    return {"signal"} if getattr(backend, "version", 6) < 6 else set()


def test_the_control_gets_everything_through(user):
    missed = EVERYTHING - gets_through(None, user, "verifier")
    # Not every file system has these.
    require(not any("attr" in name for name in missed), f"/tmp cannot show {missed}")
    assert not missed


def test_nothing_gets_through_under_verifier(backend, user):
    assert gets_through(backend.name, user, "verifier") == unscoped(backend)


def test_a_writing_offline_profile_changes_only_its_workspace(backend, user):
    through = gets_through(backend.name, user, "offline")
    assert through - INSIDE == {"hidden"} | unscoped(backend)
    assert {"workspace chmod", "workspace fchmod", "workspace utime"} <= through
    assert {"workspace create", "workspace append", "workspace delete"} <= through


def test_developer_keeps_to_its_workspace_and_reaches_no_local_service(backend, user):
    assert gets_through(backend.name, user, "developer") - INSIDE == {"hidden"} | unscoped(backend)


def python_as_user(script):
    """Run a script as an ordinary user, in an empty workspace, and return what it prints."""
    prefix = as_user("user")
    with tempfile.TemporaryDirectory(dir="/tmp") as top:
        for name in ("home", "workspace"):
            os.mkdir(f"{top}/{name}")
        for path in (top, f"{top}/home", f"{top}/workspace") if prefix else ():
            os.chown(path, NOBODY, NOBODY)
        opening = """
import asyncio, os, subprocess
from pathlib import Path
from remit import App, Profile

async def session(profile, *steps):
    async with App().open(profile, menu=False) as opened:
        for step in steps:
            if step.startswith("outside:"):
                subprocess.run(step.removeprefix("outside:"), shell=True, check=True)
            else:
                print((await opened.gate.invoke("shell_exec", {"command": step})).text)
"""
        env = {"PATH": os.environ["PATH"], "HOME": f"{top}/home"}
        argv = [*prefix, sys.executable, "-c", opening + script]
        return subprocess.check_output(argv, cwd=f"{top}/workspace", env=env, text=True)


def test_an_ordinary_users_shell_sees_saved_files_without_a_restart(overlay):
    steps = ["outside:echo old > a", "kept=1; cat a", "outside:echo new > b; mv b a"]
    printed = python_as_user(f"asyncio.run(session('verifier', *{steps}, 'echo $(cat a) $kept'))")
    assert printed.endswith("\nnew 1\n")


def test_closing_a_folder_does_not_lift_the_rules_in_it(bubblewrap):
    steps = ["outside:git init -q .; mkdir -p app; echo dummy-secret | tee app/.env > app/key"]
    for mode, folders in (("600", "app .git"), ("300", "app .git"), ("300", ".")):
        steps += [
            f"chmod {mode} {folders}; exit",
            f"chmod 700 {folders}; cat app/.env app/key; echo > .git/hooks/made; echo tried",
            f"outside:chmod 700 {folders}; test ! -e .git/hooks/made",
            "exit",
        ]
    paths = "{'hide': ['**/.env', os.path.abspath('app/key')]}"
    printed = python_as_user(
        f"asyncio.run(session(Profile('p', tools=['shell'], paths={paths}), *{steps}))"
    )
    assert printed.count("tried") == 3
    assert "dummy-secret" not in printed


def test_an_ordinary_users_commands_get_no_value_of_a_secret_file(backend):
    config = f"echo 'sandbox.backend = {json.dumps(backend.name)}' > ~/.config/remit/config.toml"
    # Reversed, a value is past the masking of results. Landlock has only that masking here.
    look = "rev" if backend.covers == "anywhere" else "cat"
    steps = [f"{look} app/.env", "sed -i s/A=1/A=2/ app/.env", "chmod 0 app; exit"]
    steps += [f"chmod 700 app; {look} app/.env; exit", "outside:chmod 700 app"]
    steps += ["outside:grep -q A=2 app/.env && grep -q KEY=4f9Qz7Lm app/.env"]
    setup = f"mkdir -p app ~/.config/remit; {config}; printf 'A=1\\nKEY=4f9Qz7Lm\\n' > app/.env"
    printed = python_as_user(f"os.system({setup!r})\nasyncio.run(session('developer', *{steps}))")
    assert ("1=A" in printed or "A=1" in printed) and not re.search("4f9Qz7Lm|mL7zQ9f4", printed)


def test_the_broker_serves_an_ordinary_user(backend):
    work = """import multiprocessing, os, socket, tempfile
file = tempfile.NamedTemporaryFile(); os.chmod(file.name, 0o751)
multiprocessing.get_context("fork").Lock(); os.openpty()
server = socket.create_server(("127.0.0.1", 0)); socket.create_connection(server.getsockname())
print(oct(os.stat(file.name).st_mode))"""
    config = f"mkdir -p ~/.config/remit; echo 'sandbox.backend = {json.dumps(backend.name)}'"
    command = shlex.join([os.path.realpath(sys.executable), "-c", work])
    printed = python_as_user(
        f"os.system({config + ' > ~/.config/remit/config.toml'!r})\n"
        f"asyncio.run(session('developer', {command!r}))"
    )
    assert printed.startswith("0o100751")
