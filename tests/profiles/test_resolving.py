import pytest

from remit import App, ConfigError, Profile, Refusal, filesystem, filter_tools, tool
from remit.profiles.places import BUILT_IN_FOLDER

BUILT_INS = sorted(path.stem for path in BUILT_IN_FOLDER.iterdir())
READ = ["tool::file_read", "tool::file_list", "tool::file_glob", "tool::file_search"]


@pytest.fixture
def resolve(workspace):
    async def run(profile=None, **fields):
        return await App().resolve(profile or Profile("test", **fields))

    return run


@pytest.mark.parametrize("name", BUILT_INS)
async def test_no_built_in_has_a_dead_pattern(resolve, name):
    resolved = await resolve(name)
    assert resolved.tools
    assert not [warning for warning in resolved.warnings if "matches no" in warning]


async def test_ids_wire_names_groups_and_deny(resolve):
    resolved = await resolve(tools=["Read", "memory_store", "tool::time_*"], deny=["file_glob"])
    assert set(resolved.grant.tools) == {*READ, "memory::store", "tool::time_now"} - {READ[2]}


async def test_omitted_tools_is_the_parents_or_else_none_in_python(resolve):
    assert (await resolve()).tools == []
    assert list((await resolve(extends=Profile("p", tools=["read"]))).grant.tools) == READ
    assert (await resolve(extends="explorer", tools=[])).tools == []


async def test_extends_adds_tools_and_keeps_every_rule(resolve):
    resolved = await resolve(
        extends=["explorer", Profile("p", tools=["time_now"], deny=["chats"])],
        tools=["save", "uuid_generate", "file_read"],
        behavior={"read_only": False},
    )
    assert list(resolved.grant.tools) == [*READ, "tool::time_now", "tool::uuid_generate"]
    assert resolved.grant.removed["tool::file_write"].rule == "read_only"
    assert any("`file_read` adds nothing" in warning for warning in resolved.warnings)


async def test_unconfined_and_wide_paths_come_only_from_a_sole_parent(resolve):
    assert (await resolve(extends="ops")).grant.unconfined.endswith("ops.toml:4")
    devops = (await resolve(extends=["code", "ops"], tools=["tool::git_*"])).grant
    assert "ops.toml" not in devops.unconfined
    assert {"tool::file_write", "tool::disk_usage"} <= devops.tools.keys()
    with pytest.raises(Refusal):
        devops.check_read("/etc/hostname")


async def test_a_rule_that_only_the_sandbox_holds_cancels_unconfined(resolve):
    assert not (await resolve(extends="ops", behavior={"read_only": True})).grant.unconfined
    with pytest.raises(ConfigError, match="unconfined"):
        Profile("x", unconfined=True, behavior={"no_network": True})


async def test_paths_and_hosts_intersect(resolve, workspace):
    parent = Profile("p", tools=["read"], paths={"write": ["src", "docs"]}, hosts=["*.a.test"])
    child = await resolve(extends=parent, paths={"write": ["src", "x"]}, hosts=["b.a.test", "c"])
    grant = child.grant
    grant.check_write(f"{workspace}/src/a.py")
    grant.check_host("b.a.test", 443)
    for path in ("docs/a", "x/a", "src2"):
        with pytest.raises(Refusal, match=r"paths\.write"):
            grant.check_write(f"{workspace}/{path}")
    for host in ("c", "d.a.test"):
        with pytest.raises(Refusal, match="hosts"):
            grant.check_host(host, 443)


async def test_a_symlink_in_the_workspace_does_not_widen_paths(resolve, workspace, tmp_path):
    (workspace / "data").symlink_to(tmp_path)
    with pytest.raises(Refusal):
        (await resolve(tools=["read"], paths={"read": ["data"]})).grant.check_read(f"{tmp_path}/a")


async def test_credentials_stay_hidden_from_a_profile_that_reads_everything(resolve, home):
    grant = (await resolve(tools=["read"], paths={"read": ["/"]})).grant
    grant.check_read(f"{home}/notes.txt")
    for path in (f"{home}/.ssh/key", f"{home}/.local/share/remit/remit.db", "/proc/1/environ"):
        with pytest.raises(Refusal, match="hidden"):
            grant.check_read(path)


async def test_a_dead_pattern_is_reported_with_the_nearest_name(resolve):
    resolved = await resolve(tools=["tool::file_raed", "tool::fiel_*"])
    assert resolved.tools == []
    assert "`tool::file_read`" in resolved.warnings[0]
    assert "`tool::file_*`" in resolved.warnings[1]


@pytest.mark.parametrize("typo", ["tool::file_delte", "file_dlete", "tool:file_delete"])
async def test_a_misspelt_deny_gives_no_more_access(resolve, typo):
    resolved = await resolve(tools=["tool::file_*"], deny=[typo])
    assert "tool::file_delete" not in resolved.grant.tools
    assert "tool::file_write" in resolved.grant.tools
    assert typo in resolved.warnings[0]


async def test_a_tool_that_declares_nothing_has_every_effect(resolve):
    unknown, harmless = tool(dict, name="unknown"), tool(list, name="harmless", effects=())
    resolved = await resolve(tools=[unknown, harmless], behavior={"no_network": True})
    assert resolved.tools == [harmless]


async def test_a_clash_of_wire_names_renames_only_the_newcomer(resolve):
    newcomer = tool(lambda: "", name="file::read", effects=())
    names = [each.spec.name for each in (await resolve(tools=["file_read", newcomer])).tools]
    assert names[0] == "file_read"
    assert names[1].startswith("file_read_")


async def test_a_capability_brings_its_tools_and_its_folders(resolve, workspace):
    grant = (await resolve(capabilities=[filesystem("./policies", write=False)])).grant
    assert list(grant.tools) == READ
    grant.check_read(f"{workspace}/policies/refunds.md")
    with pytest.raises(Refusal):
        grant.check_read(f"{workspace}/other.md")


def test_a_misspelt_rule_in_python_is_an_error():
    with pytest.raises(ConfigError, match="Did you mean 'read_only'"):
        Profile("x", behavior={"readonly": True})


def test_filter_tools(workspace):
    definitions = [
        {"function_id": "tool::web_search"},
        {"id": "tool::file_read"},
        {"name": "memory_store"},
        {"name": "own"},
        {"name": "file_write"},
    ]
    assert filter_tools(definitions, "chat") == [definitions[0], definitions[2]]
    assert filter_tools(definitions, "full") == definitions
    assert (
        filter_tools(definitions, Profile("p", tools=["*"], behavior={"read_only": True}))
        == definitions[:2]
    )
    with pytest.raises(ConfigError, match="Did you mean 'chat'"):
        filter_tools(definitions, "caht")
