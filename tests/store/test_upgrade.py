"""A database of the first schema opens whole."""

from remit.store import schema
from tests.store.test_audit import add, run_sql
from tests.store.values import chat


async def test_the_first_schema_keeps_its_sessions_and_memories(connect, database, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(schema, "MIGRATIONS", schema.MIGRATIONS[:1])
        old = connect(database)
        await chat(old, "s", "the lighthouse")
        assert await old.search_chats("ann", "/w", "lighthouse", 5)
        await old.aclose()
    terms = "'{tea,green}'" if database.startswith("postgresql") else "'tea green'"
    run_sql(
        database,
        f"""INSERT INTO remit_memories (owner, key, updated, text)
        VALUES ('local', 'tea', 1, 'green');
        INSERT INTO remit_memories_terms (rowid, terms) VALUES (1, {terms})""",
    )

    store = connect(database)
    assert [entry.text for entry in await store.entries("ann", "s")] == ["the lighthouse"]
    assert await store.search_chats("ann", "/w", "lighthouse", 5)
    [memory] = await store.search_memories("local", "green", 5, project="/any")
    assert (memory.key, memory.text, memory.updated, memory.project) == ("tea", "green", 1, "")
    await store.remember("local", "tea", "black", project="/w")
    assert [each.text for each in await store.memories("local", project="/w")] == ["black"]
    assert not await store.search_memories("local", "green", 5, project="/w")
    assert [each.text for each in await store.memories("local", project="/other")] == ["green"]
    assert await store.forget("local", "tea")
    assert not await store.search_memories("local", "green", 5)
    await add(store)
    assert (await store.audit.verify()).records == 1
