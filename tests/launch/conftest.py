import os
import shlex
import shutil
import subprocess
import sys
import time
from pathlib import Path

import pytest

from tests.launch.agents import KEY
from tests.model_server import ModelServer
from tests.support import require, require_backend, write

REMIT = [sys.executable, "-P", "-m", "remit"]
RECIPE = """
command = "PROGRAM"
instructions = ["AGENTS.md", "TOY.md"]
env = { TOY_URL = "{{url}}", TOY_TOKEN = "{{token}}" }
files.".toy/settings.json".server = "{{url}}/mcp"
providers.openai = {}
"""


class Screen:
    """A shell in a real terminal emulator."""

    def __init__(self, socket):
        self._command = ["tmux", "-f", os.devnull, "-S", str(socket)]
        self.tmux("new-session", "-d", "-x", "120", "-y", "40", "bash", "--norc")

    def tmux(self, *words):
        env = os.environ | {"PS1": "shell> ", "LANG": "C.UTF-8"}
        return subprocess.check_output([*self._command, *words], text=True, env=env)

    def remit(self, *arguments):
        self.enter(shlex.join([*REMIT, *map(str, arguments)]))

    def enter(self, text):
        self.press("-l", text)
        self.press("Enter")

    def press(self, *keys):
        self.tmux("send-keys", *keys)

    def text(self, *options):
        return self.tmux("capture-pane", "-p", "-J", *options)

    def wait_for(self, text, seconds=60):
        deadline = time.monotonic() + seconds
        while text not in (shown := self.text()):
            assert time.monotonic() < deadline, f"{text!r} did not appear in:\n{shown}"
            time.sleep(0.2)
        return shown


@pytest.fixture
def open_screen(workspace, tmp_path_factory):
    """The shell gets the variables and the network of the moment at which this is called."""
    require(shutil.which("tmux"), "tmux is not installed")
    opened = []

    def open_it():
        opened.append(Screen(tmp_path_factory.mktemp("tmux") / "socket"))
        return opened[-1]

    yield open_it
    for screen in opened:
        screen.tmux("kill-server")


@pytest.fixture
def provider():
    with ModelServer() as server:
        yield server


@pytest.fixture
def toy(tmp_path, monkeypatch, provider):
    """Install `toy_agent.py`, and return its recipe."""
    require_backend("bubblewrap")
    source = Path(__file__).with_name("toy_agent.py").read_text()
    program = write(tmp_path / "toy", f"#!{os.path.realpath(sys.executable)} -IS\n{source}")
    program.chmod(0o755)
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    monkeypatch.setenv("OPENAI_BASE_URL", provider.url)
    return write(tmp_path / "toy.toml", RECIPE.replace("PROGRAM", str(program)))
