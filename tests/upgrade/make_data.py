"""Made `data.tar.xz`. Run it with the code of commit 67d7113, from an empty folder, with an empty
home folder: `PYTHONPATH=OLD/src python make_data.py`."""

import asyncio
import json
import subprocess
import sys
import tarfile
from pathlib import Path

from remit import Agent, App, Profile
from remit.core.messages import AssistantMessage, Image, Summary, Usage, UserMessage
from remit.testing import ScriptedModel, call

PROJECT = {
    ".remit/config.toml": 'model = "ollama:trusted"\n',
    "notes.txt": "Zebras are striped. é\n",
}


def remit(*arguments):
    command = [sys.executable, "-m", "remit", *arguments]
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout


async def converse():
    steps = [
        [call("file_read", path="notes.txt"), call("file_read", path="/etc/passwd")],
        call("memory_store", key="pet", text="A zebra called Zoë"),
        [call("agent_spawn", agent_id="kid", prompt="Help."), call("agent_wait")],
        "Helped.",
        AssistantMessage("They are striped.", usage=Usage(input=12, output=3)),
    ]
    profile = Profile("old", tools=["read", "subagent", "memory::*"])
    result = await Agent(profile, ScriptedModel(steps)).run("What about zebras?")
    async with App() as app:
        picture = UserMessage((Image(data=b"\x89PNG\0", media_type="image/png"),))
        for entry in (picture, AssistantMessage("A picture."), Summary("Zebras, so far.", 1)):
            await app.store.append("local", result.session_id, entry)
    return result.session_id


for name, text in PROJECT.items():
    Path(name).parent.mkdir(exist_ok=True)
    Path(name).write_text(text)
remit("trust")
shown = [json.loads(remit("sessions", "show", asyncio.run(converse()), "--json"))]
shown += [json.loads(remit("sessions", "show", each, "--json")) for each in shown[0]["children"]]
Path("shown.json").write_text(json.dumps(shown))
with tarfile.open(Path(__file__).with_name("data.tar.xz"), "w:xz") as archive:
    archive.add(Path.home() / ".local/share/remit", "data")
    archive.add(".", "project")
