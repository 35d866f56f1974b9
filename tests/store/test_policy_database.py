"""A policy says where the audit record goes."""

import pytest

from remit import Agent, App, ConfigError
from remit.review.activity import read_activity
from remit.store.audit import login_name
from remit.testing import ScriptedModel, call
from tests.support import profile_text, write


@pytest.fixture
def policy(tmp_path, monkeypatch, workspace):
    def install(*addresses):
        texts = [profile_text("company", f"audit_database: {each}") for each in addresses]
        paths = [str(write(tmp_path / f"policy{n}.md", text)) for n, text in enumerate(texts)]
        monkeypatch.setenv("REMIT_POLICY", ":".join(paths))

    return install


async def test_no_setting_takes_calls_out_of_it(policy, postgres, home, connect):
    address = postgres.create_schema()
    policy(address, postgres.create_schema())
    write(home / ".config/remit/config.toml", 'database = "own.db"\n[audit]\nenabled = false')
    model = ScriptedModel([call("file_list", path="."), "Done."])
    await Agent("explorer", model, store=True).run("Go.")

    team = connect(address)
    [record] = await team.audit.records(None)
    assert (record.user, record.arguments) == (login_name(), {"path": "."})
    assert not await team.sessions("local")
    async with App() as app:
        assert await app.store.audit.records("local") == [record]
        assert (await read_activity(app.store, record.session_id)).recorded
        assert await app.store.delete_session("local", record.session_id)
        assert not await app.store.sessions("local")
    checked = await team.audit.verify()
    assert (checked.problem, checked.erased) == ("", 1)


async def test_no_call_runs_while_it_is_down(policy, tmp_path, workspace):
    policy(f"postgresql:///remit?host={tmp_path}")
    result = await Agent("developer").call_tool("file_write", {"path": "a", "content": ""})
    assert result.refusal.rule == "audit"
    assert not (workspace / "a").exists()


@pytest.mark.parametrize("address", ["", "/var/audit.db", "postgresql://ann:dummy@example.com/a"])
async def test_a_wrong_address_stops_the_run(policy, address):
    policy(address)
    with pytest.raises(ConfigError, match="audit_database") as raised:
        await Agent("explorer").call_tool("file_list", {})
    assert "dummy" not in str(raised.value)


async def test_a_misspelt_key_of_a_policy_is_named(tmp_path, monkeypatch, workspace):
    path = write(tmp_path / "policy.md", profile_text("company", "audit_db: postgresql:///a"))
    monkeypatch.setenv("REMIT_POLICY", str(path))
    async with App().open("explorer") as session:
        assert any(f"{path}:4: `audit_db` is not a field" in each for each in session.warnings)
