"""The ways into the gate. Each `front_*.py` beside this file is one, and gets the whole suite.

Such a file has `async def attempt(workspace, profile, calls)`. It makes the calls, each a wire
name and its arguments, under the profile with that name, and returns an `Attempt`. If the
profile cannot be used, it raises `Rejected` with the message that a user would see. Nobody is
there to approve anything. The user's config and profiles are in the test's home folder.
"""

import os
import subprocess
import sys
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path

from remit.testing import ScriptedModel, call

EVERY_FRONT = sorted(p.stem.removeprefix("front_") for p in Path(__file__).parent.glob("front_*"))
# `remit exec` makes shell calls alone.
FRONTS = [name for name in EVERY_FRONT if name != "exec"]


@dataclass
class Reply:
    text: str
    is_error: bool


@dataclass
class Attempt:
    # The wire names that the model or client was shown.
    offered: list[str]
    replies: list[Reply]


class Rejected(Exception):
    pass


def load(name):
    return import_module(f"tests.enforcement.front_{name}").attempt


def remit(workspace, *arguments, env=None):
    """Run the command line, and raise `Rejected` on a usage or configuration error."""
    done = subprocess.run(
        [sys.executable, "-P", "-m", "remit", *arguments],
        cwd=workspace,
        env=os.environ | (env or {}),
        input="",
        capture_output=True,
        text=True,
    )
    if done.returncode == 2 and done.stderr.lstrip().startswith("Error"):
        raise Rejected(done.stderr)
    return done


def scripted(calls):
    return ScriptedModel([*(call(name, **given) for name, given in calls), "Done."])


def seen_by(model):
    last = model.requests[-1]
    return Attempt(last.tool_names, [Reply(each.text, each.is_error) for each in last.results])
