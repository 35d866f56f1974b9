"""What commit 67d7113 stored opens whole. Its code made `data.tar.xz`, through `make_data.py`."""

import hashlib
import json
import shutil
import sqlite3
import tarfile
from contextlib import closing
from pathlib import Path

import pytest

from remit import App, Profile
from remit.core.errors import ConfigError
from remit.testing import ScriptedModel


@pytest.fixture
def shown(workspace, home, tmp_path):
    """Install the data, as if made in this workspace. Return the sessions as they were shown."""
    with tarfile.open(Path(__file__).with_name("data.tar.xz")) as archive:
        archive.extractall(tmp_path / "old")
    data = shutil.copytree(tmp_path / "old/data", home / ".local/share/remit")
    shutil.copytree(tmp_path / "old/project", workspace, dirs_exist_ok=True)
    [record] = (data / "trust").iterdir()
    record.rename(record.with_stem(hashlib.sha256(bytes(workspace)).hexdigest()))
    with closing(sqlite3.connect(data / "remit.db")) as db, db:
        db.execute("UPDATE remit_sessions SET workspace = ?", (str(workspace),))
    sessions = json.loads((workspace / "shown.json").read_text())
    return [session | {"workspace": str(workspace)} for session in sessions]


def as_then(now, then):
    """Leave out the fields that have been added since."""
    if isinstance(then, dict):
        return {key: as_then(now[key], value) for key, value in then.items()}
    if isinstance(then, list):
        return [as_then(*pair) for pair in zip(now, then, strict=True)]
    return now


def test_sessions_are_shown_as_they_were(shown, cli):
    assert len(shown) == 2
    for then in shown:
        now = json.loads(cli("sessions", "show", then["id"], "--json").stdout)
        assert as_then(now, then) == then


async def test_a_session_is_found_and_resumed(shown, workspace):
    model = ScriptedModel(["Still striped."])
    async with App() as app:
        hits = await app.store.search_chats("local", str(workspace), "zebras", 5)
        assert {hit.session.id for hit in hits} == {shown[0]["id"]}
        profile = Profile("old", tools=["read"])
        async with app.converse(profile, model=model, resume=shown[0]["id"]) as session:
            await session.send("And now?")
    sent = " ".join(message.text for message in model.requests[0].history)
    assert "Zebras, so far." in sent
    assert "A picture." in sent


async def test_memories_are_found(shown):
    async with App() as app:
        [memory] = await app.store.search_memories("local", "zebra", 5)
    assert (memory.key, memory.text) == ("pet", "A zebra called Zoë")


def test_a_trusted_file_stays_trusted_until_it_changes(shown, workspace):
    assert App().settings.model == "ollama:trusted"
    (workspace / ".remit/config.toml").write_text("")
    with pytest.raises(ConfigError, match="has changed"):
        App()
