"""Makes a run or an undo, and kills itself at the Nth step of one moment of it."""

import asyncio
import os
import signal
import subprocess
import sys

from remit import App, Profile
from remit.checkpoints import capture, database
from remit.checkpoints.history import Checkpoints
from remit.core.tool import tool

steps, moment = int(sys.argv[1]), sys.argv[2]


def die():
    os.kill(os.getpid(), signal.SIGKILL)


def count(owner, name):
    real = getattr(owner, name)

    def counted(*arguments, **options):
        global steps
        if (steps := steps - 1) <= 0:
            die()
        return real(*arguments, **options)

    setattr(owner, name, counted)


@tool
def program() -> str:
    """Run the script."""
    subprocess.run(["bash", "-c", sys.argv[3]], check=True)
    if moment == "call":
        die()
    count(capture.Capturer, "file")
    return "Done."


async def run():
    opening = App(extensions=[program]).open(Profile("p", tools=[program.id]), menu=False)
    async with opening as session, session.running():
        await session.gate.invoke("program", {})


# As in a large workspace, the kill falls between commits.
database._BYTES_PER_COMMIT = 50
if moment == "undo":
    for name in ("unlink", "rmdir", "mkdir", "chmod", "rename"):
        count(os, name)
    steps += 4  # Opening the checkpoints makes sure of four folders.
    Checkpoints(".", App().settings).undo()
else:
    if moment == "before":
        count(capture.Capturer, "file")
    asyncio.run(run())
