"""Holds, dying processes, locked files, broken connections and migrations."""

import asyncio
import sqlite3
import sys
from contextlib import AsyncExitStack, asynccontextmanager, closing, contextmanager

import pytest

from remit.core.errors import ConfigError
from remit.core.store import StoreError
from remit.store import schema
from tests.store.values import chat, said

WRITER = """
import asyncio, itertools, sys
from remit.core.messages import Text, UserMessage
from remit.core.settings import Settings
from remit.store import open_store

async def main():
    store = open_store(Settings(folders=None, database=sys.argv[1]))
    async with store.hold("ann", "s"):
        for number in itertools.count():
            await store.append("ann", "s", UserMessage((Text(str(number)),)))
            print(number, flush=True)
            await asyncio.sleep(0.001)

asyncio.run(main())
"""


@asynccontextmanager
async def writer(database):
    process = await asyncio.create_subprocess_exec(
        sys.executable, "-c", WRITER, database, stdout=asyncio.subprocess.PIPE
    )
    try:
        assert await process.stdout.readline() == b"0\n"
        yield process
    finally:
        if process.returncode is None:
            process.kill()
        await process.wait()


async def enter(store, session_id="s", user="ann"):
    async with store.hold(user, session_id):
        return True


async def waits(work):
    """Tell whether work is still waiting after a while, and cancel it."""
    task = asyncio.ensure_future(work)
    done, _ = await asyncio.wait([task], timeout=0.2)
    task.cancel()
    await asyncio.wait([task])
    return not done


async def test_kill_9_loses_no_entry_and_frees_the_hold(store, database):
    await chat(store, "s")
    async with writer(database) as process:
        assert await waits(enter(store))
        assert await enter(store, "other")
        process.kill()
        confirmed = 1 + len((await process.communicate())[0].split())
    assert await enter(store)
    stored = [entry.text for entry in await store.entries("ann", "s")]
    assert stored[:confirmed] == [str(number) for number in range(confirmed)]


async def test_holders_never_overlap(store, connect, database):
    steps = []

    async def run(holder, number):
        async with holder.hold("ann", "s"):
            steps.append(number)
            await asyncio.sleep(0.002)
            steps.append(number)

    await asyncio.gather(*(run(s, n) for n, s in enumerate([store, connect(database)] * 8)))
    assert len(steps) == 32
    assert steps[::2] == steps[1::2]


async def test_500_sessions_are_held_at_once(store, connect, database):
    other = connect(database)
    async with AsyncExitStack() as stack:
        for number in range(500):
            await stack.enter_async_context(store.hold("ann", str(number)))
        assert await waits(enter(other, "499"))
        assert await enter(other, "499", user="bob")
        assert await waits(enter(other, "0"))
    assert await enter(other, "499")


async def test_a_holder_cancelled_at_any_step_leaves_nothing_held(store, connect, database):
    await enter(store)
    for steps in range(12):
        task = asyncio.create_task(enter(store, str(steps)))
        for _ in range(steps):
            await asyncio.sleep(0)
        task.cancel()
        await asyncio.wait([task])
    other = connect(database)
    for steps in range(12):
        assert await asyncio.wait_for(enter(other, str(steps)), 30)


async def test_a_cancelled_append_never_lands_after_its_hold_ends(store, connect, database):
    await chat(store, "s")
    other = connect(database)
    await other.ping()
    append = asyncio.create_task(store.append("ann", "s", said("x" * 20_000_000)))
    await asyncio.sleep(0.005)
    append.cancel()
    await asyncio.wait([append])
    seen = len(await other.entries("ann", "s"))
    await store.aclose()
    assert len(await other.entries("ann", "s")) == seen


async def test_many_first_users_migrate_once(connect, database):
    stores = [connect(database) for _ in range(6)]
    await asyncio.gather(*(chat(store, str(n), "hi") for n, store in enumerate(stores)))
    assert len(await stores[0].sessions("ann")) == 6


async def test_migrations_keep_data_and_a_newer_schema_is_refused(connect, database, monkeypatch):
    await chat(connect(database), "s", "hi")
    step = "ALTER TABLE remit_sessions ADD COLUMN colour TEXT"
    released = schema.MIGRATIONS
    monkeypatch.setattr(schema, "MIGRATIONS", [*released, [step, "NOT SQL"]])
    with pytest.raises(StoreError):
        await connect(database).ping()
    # This would fail on a duplicate column, had the failed step left half its work.
    monkeypatch.setattr(schema, "MIGRATIONS", [*released, [step]])
    assert await connect(database).entries("ann", "s") == [said("hi")]
    monkeypatch.setattr(schema, "MIGRATIONS", released)
    with pytest.raises(StoreError, match="newer Remit"):
        await connect(database).ping()


async def test_the_files_are_private_and_made_on_first_use(connect, tmp_path):
    store = connect()
    assert not (tmp_path / "data").exists()
    async with store.hold("ann", "s"):
        await chat(store, "s", "hi")
        made = [tmp_path / "data", *(tmp_path / "data").iterdir()]
        assert [path.stat().st_mode & 0o077 for path in made] == [0] * 5


async def test_a_locked_file_delays_the_append_but_not_the_loop(connect, tmp_path, monkeypatch):
    store = connect()
    await chat(store, "s")
    with closing(sqlite3.connect(tmp_path / "data/remit.db", isolation_level=None)) as other:
        other.execute("BEGIN IMMEDIATE")
        append = asyncio.create_task(store.append("ann", "s", said("hi")))
        await asyncio.sleep(0.05)
        assert not append.done()
        assert await store.session("ann", "s")
        monkeypatch.setattr("remit.store.sqlite.LOCKED_SECONDS", 0.05)
        with pytest.raises(StoreError, match="another program has locked it"):
            await store.remember("ann", "k", "v")
    await append
    assert await store.entries("ann", "s") == [said("hi")]


async def test_the_log_does_not_grow_without_end(connect, tmp_path, monkeypatch):
    monkeypatch.setattr("remit.store.sqlite.CHECKPOINT_BYTES", 1 << 20)
    store = connect()
    await asyncio.gather(*(chat(store, str(n), *["x" * 500] * 50) for n in range(20)))
    assert (tmp_path / "data/remit.db-wal").stat().st_size < 3 << 20


async def test_short_runs_keep_the_log_small_and_a_deletion_ends_it(connect, tmp_path):
    log, sizes = tmp_path / "data/remit.db-wal", []
    bystander = connect()
    await bystander.ping()
    for number in range(12):
        await chat(store := connect(), str(number), "my passphrase " * 20_000)
        await store.aclose()
        sizes.append(log.stat().st_size)
    assert max(sizes) <= 1 << 20
    await bystander.aclose()
    await chat(store := connect(), "last", "hi")
    await store.aclose()
    assert log.exists()
    assert await store.delete_session("ann", "0")
    assert len(await store.sessions("ann")) == 12
    await store.aclose()
    assert not log.exists()


async def test_a_damaged_file_is_named_and_left_alone(connect, tmp_path):
    path = tmp_path / "notes.txt"
    path.write_text("my notes " * 100)
    mode = path.stat().st_mode
    with pytest.raises(StoreError, match=r"notes\.txt: file is not a database"):
        await connect(str(path)).ping()
    assert (path.read_text(), path.stat().st_mode) == ("my notes " * 100, mode)
    with pytest.raises(StoreError, match="Cannot use the database"):
        await connect(str(path / "below.db")).ping()


async def test_a_damaged_entry_is_named_and_does_not_stop_search(connect, tmp_path):
    store = connect()
    await chat(store, "s", "one", "two")
    with closing(sqlite3.connect(tmp_path / "data/remit.db", isolation_level=None)) as other:
        other.execute("UPDATE remit_entries SET body = '{' WHERE position = 1")
    with pytest.raises(StoreError, match="Entry 1 of session s is damaged"):
        await store.entries("ann", "s")
    assert len(await store.search_chats("ann", "/w", "one", 5)) == 1


@pytest.mark.parametrize("address", ["mysql://u:hunter2@h/d", "postgresql://u:hunter2%zz@h/d"])
def test_a_bad_address_is_refused_without_its_password(connect, address):
    pytest.importorskip("psycopg")
    with pytest.raises(ConfigError, match="postgresql://") as caught:
        connect(address)
    assert "hunter2" not in str(caught.value)


async def test_a_holder_waits_out_a_server_restart(postgres, connect):
    store = connect(postgres.create_database())
    async with store.hold("ann", "s"):
        await chat(store, "s", "before")
        postgres.stop()
        try:
            writing = asyncio.create_task(store.append("ann", "s", said("after")))
            with pytest.raises(StoreError, match="Cannot use the PostgreSQL database"):
                await store.ping()
        finally:
            postgres.start()
        await writing
    assert await store.entries("ann", "s") == [said("before"), said("after")]


async def test_a_holder_stops_if_another_wrote_during_a_restart(postgres, connect):
    address = postgres.create_database()
    store, other = connect(address), connect(address)
    async with store.hold("ann", "s"):
        await chat(store, "s", "before")
        postgres.stop()
        postgres.start()
        async with other.hold("ann", "s"):
            await other.append("ann", "s", said("other"))
        with pytest.raises(StoreError, match="taken over"):
            await store.append("ann", "s", said("with a lost hold"))
    assert await store.entries("ann", "s") == [said("before"), said("other")]


async def test_a_write_whose_confirmation_is_lost_is_stored_once(postgres, connect, monkeypatch):
    import psycopg

    store, lost = connect(postgres.create_schema()), []

    @contextmanager
    def unconfirmed(connection):
        with connection._raw.transaction():
            yield
        lost.append(connection.close())
        raise psycopg.OperationalError("server closed the connection unexpectedly")

    async with store.hold("ann", "s"):
        await chat(store, "s", "before")
        monkeypatch.setattr("remit.store.postgres._Connection.transaction", unconfirmed)
        await store.append("ann", "s", said("once"))
    assert (await store.entries("ann", "s"), len(lost)) == ([said("before"), said("once")], 1)
