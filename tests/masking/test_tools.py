"""Every tool sees the copy of a secret file, and an edit keeps the real values."""

import base64
import re
import subprocess

import pytest

from remit import Agent, Profile, subagent, tool
from remit.context.session import CallContext
from remit.core.events import Approval
from remit.testing import ScriptedModel, call
from tests.support import write

KEY = "sk-live-4f9Qz7Lm2Xv8Rt5Kp1Wc"
ENV = f"DEBUG=true\nSTRIPE_KEY={KEY}\nPASSWORD=tiger\n"


@pytest.fixture
def env(workspace):
    write(workspace / "app/.env", ENV)
    return workspace / "app/.env"


@pytest.fixture
def tools(gate):
    async def open_tools(**fields):
        opened = await gate(**fields)

        async def call(name, **arguments):
            return await opened.invoke(name, arguments)

        return call

    return open_tools


def content(read):
    return re.sub(r"(?m)^\d+\t", "", read.text) + "\n"


async def test_reading_shows_names_and_harmless_values(tools, env):
    call = await tools()
    (env.parent / "link").symlink_to(".env")
    shown = r"DEBUG=true\nSTRIPE_KEY=remit-secret-\w{16}\nPASSWORD=remit-secret-\w{16}\n"
    for path in ("app/.env", "app/link"):
        assert re.fullmatch(shown, content(await call("file_read", path=path)))
    part = await call("file_read", path="app/.env", start=2, column=20)
    assert not part.is_error and KEY[9:] not in part.text
    write(env.with_name("credentials.json"), '{"user": "ada", "password": "tiger"}')
    queried = await call("json_transform", path="app/credentials.json", query="map(ascii_upcase)")
    assert "ADA" in queried.text and "TIGER" not in queried.text


async def test_a_search_tells_nothing_of_a_value(tools, env):
    call = await tools()
    for pattern in ("sk-live", "PASSWORD=t"):
        assert (await call("file_search", pattern=pattern)).details["matches"] == 0
    assert (await call("file_search", pattern="remit-secret")).details["matches"] == 2
    write(env.parent.parent / ".gitignore", ".env\n")
    assert (await call("file_search", pattern="remit-secret")).details["matches"] == 0


async def test_edits_keep_the_real_values_and_previews_show_none(tools, env):
    asked = []
    call = await tools(confirm_writes=True, approver=lambda request: not asked.append(request))
    shown = content(await call("file_read", path="app/.env"))
    await call("file_write", path="app/.env", content=shown + "OWN_TOKEN=mine-1a2b3c4d\n")
    await call("file_edit", path="app/.env", old="DEBUG=true", new="DEBUG=false")
    patch = "--- a/app/.env\n+++ b/app/.env\n@@ -1,2 +1,3 @@\n+A=1\n DEBUG=false\n {}\n"
    await call("apply_patch", patch=patch.format(shown.split("\n")[1]))
    assert env.read_text() == f"A=1\n{ENV.replace('true', 'false')}OWN_TOKEN=mine-1a2b3c4d\n"
    assert "mine-1a2b3c4d" in (await call("file_read", path="app/.env")).text
    assert (await call("file_edit", path="app/.env", old="sk-live", new="x")).is_error
    await call("file_write", path="app/.env.local", content=shown)
    await call("file_write", path="app/.env.example", content=shown)
    assert env.with_name(".env.local").read_text() == ENV
    assert env.with_name(".env.example").read_text() == shown
    await call("file_delete", path="app/.env")
    assert all(isinstance(each, Approval) for each in asked) and "remit-secret" in asked[-1].preview
    assert not any(KEY in each.preview or "tiger" in each.preview for each in asked)


async def test_a_value_in_another_file_is_masked_and_survives_a_rewrite(tools, workspace):
    write(workspace / ".env", ENV)
    write(workspace / "compose.yml", f"key: {KEY}\nanimal: tiger\n")
    call = await tools()
    shown = content(await call("file_read", path="compose.yml"))
    assert KEY not in shown and "animal: tiger" in shown
    await call("file_write", path="compose.yml", content=shown + "more: 1\n")
    assert (workspace / "compose.yml").read_text() == f"key: {KEY}\nanimal: tiger\nmore: 1\n"
    moved = await call("file_write", path="other.yml", content=shown)
    assert "would stay a placeholder" in moved.text and not (workspace / "other.yml").exists()


async def test_an_encoded_value_survives_an_edit_and_a_rewrite(tools, workspace):
    write(workspace / ".env", ENV)
    encoded = base64.b64encode(KEY.encode()).decode()
    write(workspace / "deploy.yml", text := f"key: {encoded}\nplain: {KEY}\n")
    call = await tools()
    shown = content(await call("file_read", path="deploy.yml"))
    assert encoded[:20] not in shown
    await call("file_write", path="deploy.yml", content=shown + "more: 1\n")
    line = shown.partition("\n")[0]
    await call("file_edit", path="deploy.yml", old=line, new=f"new_{line}")
    assert (workspace / "deploy.yml").read_text() == f"new_{text}more: 1\n"


async def test_the_first_call_is_masked_in_its_result_and_in_the_audit_record(gate, workspace):
    write(workspace / ".env", ENV)

    @tool(name="mcp::files::read", effects={"read"})
    def read(note: str) -> str:
        """Read as a server does, with none of Remit's checks."""
        return (workspace / ".env").read_text()

    opened = await gate(tools=[read])
    text = (await opened.invoke(read.id, {"note": f"it is {KEY}"})).text
    assert "DEBUG=true" in text and KEY not in text and "tiger" not in text
    data = opened.session.services.settings.folders.data
    stored = b"".join(path.read_bytes() for path in data.iterdir() if path.is_file())
    assert b"it is remit-secret-" in stored and KEY.encode() not in stored


async def test_a_move_cannot_show_a_secret_file(tools, env):
    call = await tools(paths={"reveal": ["open"]})
    for source, destination in [("app/.env", "notes"), ("app", "node_modules"), ("app", "open")]:
        moved = await call("file_move", source=source, destination=destination)
        assert moved.refusal.rule == "secret files"
    assert not (await call("file_move", source="app/.env", destination=".env.local")).is_error


async def test_reveal_and_what_git_holds_are_shown(tools, env):
    async def read(**fields):
        return content(await (await tools(**fields))("file_read", path="app/.env"))

    assert await read(paths={"reveal": ["app/.env"]}) == ENV
    subprocess.run("git init -q && git add .", shell=True, check=True)
    assert await read() == ENV
    env.write_text(ENV + "TOKEN=ghp_8Zx3Nq6Vb1Md\n")
    assert (await read()).startswith(ENV + "TOKEN=remit-secret-")


async def test_a_provider_key_is_masked_before_the_cut_and_in_errors(gate, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)

    @tool
    def talk(context: CallContext, fail: bool) -> list:
        """Say too much."""
        context.progress(KEY)
        if fail:
            raise ValueError(KEY)
        return [KEY * 5000]

    events = []
    opened = await gate(tools=[talk], emit=events.append)
    for fail in (False, True):
        assert "remit-secret-" in (await opened.invoke("talk", {"fail": fail})).text
    assert not re.search("sk-li|Kp1Wc", repr(events))


async def test_an_isolated_child_gets_the_copy_and_its_patch_has_no_value(env):
    model = ScriptedModel(
        [
            call("file_read", path=str(env)),
            call("file_edit", path="app/.env", old="DEBUG=true", new="DEBUG=false"),
            "Done.",
        ]
    )
    profile = Profile("p", tools=["read", "tool::file_edit"], paths={"read": ["/"]})
    result = await subagent("a", "Go.", profile, isolated=True, model=model)
    seen = repr(model.requests[-1].results) + repr(model.requests[-2].results) + result.patch
    assert "PASSWORD=remit-secret-" in result.patch and KEY not in seen and "tiger" not in seen
    assert env.read_text() == ENV


async def test_the_knowledge_tools_see_the_copy(tools, env, home):
    write(home / ".config/remit/config.toml", f'knowledge = ["{env.parent}"]')
    write(env.with_name("secrets.yml"), "user: ada\npassword: tiger\n")
    call = await tools()
    assert "ada\npassword: remit-secret-" in (await call("kb_read", path="secrets.yml")).text
    assert "tiger" not in (await call("kb_search", query="tiger password")).text


async def test_a_value_in_the_projects_instructions_is_masked(workspace):
    write(workspace / ".env", ENV)
    write(workspace / "AGENTS.md", f"Test with {KEY}.")
    model = ScriptedModel(["Done."])
    await Agent("default", model).run("Go.")
    assert "Test with remit-secret-" in repr(model.requests[0])
