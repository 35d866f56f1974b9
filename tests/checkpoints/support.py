import os
import stat
import subprocess
from contextlib import asynccontextmanager

from remit import App, Profile
from remit.checkpoints.history import Checkpoints
from remit.core.events import discard
from remit.core.tool import tool


def tree(folder):
    """Every path with its kind, mode and bytes."""
    found = {}
    for above, folders, files in os.walk(folder):
        for name in folders + files:
            path = os.path.join(above, name)
            mode = os.lstat(path).st_mode
            content = os.readlink(path) if stat.S_ISLNK(mode) else None
            if stat.S_ISREG(mode):
                with open(path, "rb") as file:
                    content = file.read()
            found[os.path.relpath(path, folder)] = (oct(mode), content)
    return found


def sh(command):
    done = subprocess.run(["bash", "-c", command], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


@tool
def program(command: str) -> str:
    """A tool that declares nothing, and is far quicker to start than a sandbox."""
    return sh(command)


@asynccontextmanager
async def opened(emit=discard, paths=None, **about):
    profile = Profile(
        "p",
        tools=["tool::program", "tool::file_*", "shell", "patch"],
        **({"paths": paths} if paths else {}),
    )
    async with App(extensions=[program]).open(profile, emit=emit, menu=False, **about) as session:
        yield session


async def do(session, step):
    name, arguments = ("program", {"command": step}) if isinstance(step, str) else step
    result = await session.gate.invoke(name, arguments)
    assert not result.is_error, result.text


async def run(*steps, **options):
    """One run. A step is a command, or a tool's name with its arguments."""
    async with opened(**options) as session, session.running() as running:
        for step in steps:
            await do(session, step)
    return running.result


def writing(path, content):
    return "file_write", {"path": path, "content": content}


def history(user=None):
    return Checkpoints(".", App().settings, user)
