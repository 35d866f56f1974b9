import json
from contextlib import asynccontextmanager

import pytest

from remit.app import App
from remit.core.events import Notice
from remit.profiles.profile import Profile


@pytest.fixture
def log(tmp_path):
    return tmp_path / "toy.log"


@pytest.fixture
def configure(tmp_path):
    """Write an `mcpServers` file, and return its path."""

    def write(**servers):
        file = tmp_path / "servers.json"
        file.write_text(json.dumps({"mcpServers": servers}))
        return file

    return write


@pytest.fixture
def session(workspace):
    """Open a profile that has these servers' tools, in an app of its own."""

    @asynccontextmanager
    async def open_it(config, emit=lambda event: None, **fields):
        profile = Profile(name="test", description="A test", **{"tools": ["mcp::*"], **fields})
        async with (
            App(workspace, mcp_configs=[config]) as app,
            app.open(profile, emit=emit) as opened,
        ):
            for warning in opened.warnings:
                emit(Notice(warning))
            yield opened.gate

    return open_it
