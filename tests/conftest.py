import os
import subprocess
import sys
from contextlib import AsyncExitStack
from pathlib import Path

import pytest

from remit import App, Profile
from remit.core.events import discard
from remit.testing import ScriptedModel

SHARED = Path(__file__).parents[2] / "shared"
REAL_HOME = Path.home()
# Toolchains and the model cache find their files through HOME unless told otherwise.
KEPT = {"RUSTUP_HOME": ".rustup", "PYENV_ROOT": ".pyenv", "HF_HOME": ".cache/huggingface"}


@pytest.fixture(autouse=True)
def home(tmp_path_factory, monkeypatch):
    """No test sees the user's files, keys or settings."""
    folder = tmp_path_factory.mktemp("home")
    for name in list(os.environ):
        own = name.startswith("REMIT_") and not name.startswith("REMIT_TEST_")
        if own or name.startswith("XDG_") or name.endswith(("_API_KEY", "_BASE_URL")):
            monkeypatch.delenv(name)
    for name, default in KEPT.items():
        monkeypatch.setenv(name, os.environ.get(name, str(REAL_HOME / default)))
    monkeypatch.setenv("HOME", str(folder))
    monkeypatch.setenv("REMIT_EMBEDDINGS", "off")
    # This home is temporary already, and tests read the store through other fronts.
    monkeypatch.setattr(ScriptedModel, "is_scripted", False)
    return folder


@pytest.fixture
def workspace(tmp_path, monkeypatch):
    folder = tmp_path.resolve() / "workspace"
    folder.mkdir()
    monkeypatch.chdir(folder)
    return folder


@pytest.fixture
def shared():
    if not SHARED.is_dir():
        pytest.skip("the folder of third-party data is not beside the checkout")
    return SHARED


@pytest.fixture
def cli(workspace):
    def run(*arguments, input=None, env=None):
        return subprocess.run(
            [sys.executable, "-P", "-m", "remit", *map(str, arguments)],
            input=input or "",
            env=os.environ | (env or {}),
            capture_output=True,
            text=True,
            timeout=120,
        )

    return run


@pytest.fixture
async def gate(workspace):
    """Open a real gate, from a profile or from a profile's fields."""
    async with AsyncExitStack() as stack:

        async def open_gate(
            profile=None, *, approver=None, asker=None, emit=discard, user="local", **fields
        ):
            for rule in fields.keys() & {"read_only", "no_network", "confirm_writes"}:
                fields["behavior"] = {**fields.get("behavior", {}), rule: fields.pop(rule)}
            if not fields.keys() & {"extends", "capabilities"}:
                fields.setdefault("tools", ["*"])
            opening = App(workspace).open(
                profile or Profile("test", **fields),
                approver=approver,
                asker=asker,
                emit=emit,
                user=user,
                menu=False,
            )
            return (await stack.enter_async_context(opening)).gate

        yield open_gate
