from remit import Agent, App


async def test_a_memory_outlasts_its_session_and_belongs_to_its_user(gate):
    first = await gate(tools=["memory::*"], user="ann")
    await first.invoke("memory_store", {"key": "editor", "text": "Prefers Helix for editing"})
    later = await gate(tools=["memory::*"], user="ann")
    assert (await later.invoke("memory_recall", {"query": "editor"})).text == (
        "Prefers Helix for editing"
    )
    for arguments in ({}, {"query": "what do I prefer?"}):
        assert "Helix" in (await later.invoke("memory_recall", arguments)).text
    other = await gate(tools=["memory::*"], user="bob")
    assert (await other.invoke("memory_search", {"query": "helix"})).details == []
    assert (await other.invoke("memory_recall", {"user": "ann"})).is_error
    assert (await other.invoke("memory_forget", {"key": "editor"})).is_error


async def test_replacing_shows_the_old_fact_and_forgetting_suggests_a_key(gate):
    g = await gate(tools=["memory::*"])
    await g.invoke("memory_store", {"key": "home city", "text": "Lyon"})
    assert "Lyon" in (await g.invoke("memory_store", {"key": "home city", "text": "Oslo"})).text
    assert "'home city'" in (await g.invoke("memory_forget", {"key": "home_city"})).text
    assert not (await g.invoke("memory_forget", {"key": "home city"})).is_error
    assert (await g.invoke("memory_recall", {})).details == []


async def test_a_long_memory_is_cut_in_a_list_and_whole_by_key(gate):
    g = await gate(tools=["memory::*"])
    text = "filler " * 2000 + "the vault is in Bern"
    await g.invoke("memory_store", {"key": "notes", "text": text})
    found = (await g.invoke("memory_search", {"query": "vault"})).text
    assert "Bern" in found
    assert len(found) < 700
    assert (await g.invoke("memory_recall", {"query": "notes"})).text == text


async def test_what_cannot_be_stored_is_refused(gate):
    g = await gate(tools=["memory::*"])
    for key, text in ((" ", "x"), ("k" * 201, "x"), ("k", ""), ("k", "x" * 20_001)):
        assert "must" in (await g.invoke("memory_store", {"key": key, "text": text})).text
    assert (await g.invoke("memory_recall", {})).details == []


async def test_read_only_can_recall_but_not_store(gate):
    g = await gate(tools=["memory::*"], read_only=True)
    assert set(g.tools) == {"memory_recall", "memory_search"}


async def test_the_local_users_memories_stay_in_their_project(gate, tmp_path):
    here, there = await gate(tools=["memory::*"]), Agent("full", workspace=tmp_path)

    async def elsewhere(name, **arguments):
        return await there.call_tool(name, arguments)

    await here.invoke("memory_store", {"key": "deploy", "text": "Use the blue cluster"})
    assert (await elsewhere("memory_recall")).details == []
    assert (await elsewhere("memory_search", query="cluster")).details == []
    assert (await elsewhere("memory_forget", key="deploy")).is_error

    saved = await here.invoke(
        "memory_store", {"key": "deploy", "text": "Ask", "all_projects": True}
    )
    assert "blue" in saved.text
    assert (await elsewhere("memory_recall", query="deploy")).text == "Ask"
    await elsewhere("memory_store", key="deploy", text="Never")
    assert (await elsewhere("memory_recall", query="deploy")).text == "Never"
    assert (await here.invoke("memory_recall", {"query": "deploy"})).text == "Ask"
    assert "all projects" in (await elsewhere("memory_forget", key="deploy")).text
    assert (await elsewhere("memory_recall", query="deploy")).text == "Ask"


async def test_a_named_users_memories_follow_that_user(gate, tmp_path):
    here = await gate(tools=["memory::*"], user="ann")
    await here.invoke("memory_store", {"key": "city", "text": "Oslo"})
    async with App(tmp_path).open("full", user="ann", menu=False) as there:
        assert (await there.gate.invoke("memory_recall", {"query": "city"})).text == "Oslo"
